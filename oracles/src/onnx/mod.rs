//! ONNX's operators, written from the specification's text.
//!
//! A [`Node`] is one operator with its attributes and the values of its inputs. Its [`Schema`] comes from ONNX's own
//! table, so an operator's function here holds only what the text adds: no default, no type rule, and no difference
//! between a list that is an attribute in one opset and an input in the next.
//!
//! Unlike the other oracles these never panic on operands that do not fit together: such a node is [`Invalid`].
//!
//! ```
//! use ndarray::arr1;
//! use tilewright_oracles::onnx::{Element, Node, Number, Tensor};
//!
//! let int64 = Element::named("int64").unwrap();
//! let list = |items: &[i128]| Some(Tensor::new(int64, arr1(items).mapv(Number::Integer).into_dyn()));
//! let pad = Node::new("Pad", 18, [], vec![list(&[1, 2, 3]), list(&[-1, 2])], 1)?;
//! assert_eq!(pad.evaluate()?.pop(), list(&[2, 3, 0, 0]));
//! # Ok::<(), tilewright_oracles::onnx::Invalid>(())
//! ```

mod arithmetic;
mod attention;
mod formulas;
mod layers;
mod layout;
mod node;
mod norms;
mod packing;
mod quantised;
mod real;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod schema;
mod signal;
mod stateful;
mod tensor;
mod transposed;
mod windows;

use std::fmt;

use ndarray::ArrayD;

use crate::elementwise::{Binary, Unary};
use crate::nonlinearity::Nonlinearity;
pub use node::{Attribute, Node};
pub use real::Real;
pub use schema::{Formal, Schema};
pub use tensor::{Element, Number, Tensor};

/// Why a node means nothing under the specification, or is too large to work out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

type Result<T> = std::result::Result<T, Invalid>;
type Values = ArrayD<Number>;

fn invalid(cause: impl Into<String>) -> Invalid {
    Invalid(cause.into())
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(rule)) }
}

/// The node's outputs, before they are converted to their types.
fn apply(node: &Node) -> Result<Vec<Values>> {
    use arithmetic::{activation, fold, unary};
    let alpha = || node.float("alpha");
    let only = match node.schema().operator() {
        "Abs" => unary(node, Unary::Abs),
        "Add" | "Sum" => fold(node, Binary::Add),
        "And" => fold(node, Binary::And),
        "ArgMax" => reductions::argmax(node),
        "AveragePool" => windows::average_pool(node),
        "BatchNormalization" if !node.flag("training_mode")? => layers::batch_norm(node),
        "Cast" | "CastLike" => arithmetic::cast(node),
        "Clip" => arithmetic::clip(node),
        "Concat" => layout::concat(node),
        "Constant" => Ok(node.constant()?.values().clone()),
        "ConstantOfShape" => layout::constant_of_shape(node),
        "Conv" => windows::conv(node),
        "Div" => fold(node, Binary::Div),
        "Dropout" => return layers::dropout(node),
        "Equal" => fold(node, Binary::Equal),
        "Erf" => arithmetic::erf(node),
        "Exp" => unary(node, Unary::Exp),
        "Expand" => layout::expand(node),
        "Flatten" => layout::flatten(node),
        "Gather" => layout::gather(node),
        "Gelu" => match node.text("approximate")? {
            "none" => activation(node, Nonlinearity::Gelu),
            "tanh" => activation(node, Nonlinearity::GeluTanh),
            other => Err(invalid(format!("there is no approximation {other:?}"))),
        },
        "Gemm" => layers::gemm(node),
        "GlobalAveragePool" => reductions::global_average_pool(node),
        "Greater" => fold(node, Binary::Greater),
        "GreaterOrEqual" => fold(node, Binary::GreaterOrEqual),
        "HardSigmoid" => {
            activation(node, Nonlinearity::HardSigmoid { alpha: alpha()?, beta: node.float("beta")? })
        }
        "HardSwish" => activation(node, Nonlinearity::HardSwish),
        "Identity" => Ok(node.input(0)?.values().clone()),
        "LayerNormalization" => return layers::layer_norm(node),
        "LeakyRelu" => activation(node, Nonlinearity::LeakyRelu { alpha: alpha()? }),
        "Less" => fold(node, Binary::Less),
        "LessOrEqual" => fold(node, Binary::LessOrEqual),
        "Log" => unary(node, Unary::Log),
        "LogSoftmax" => layers::softmax(node, true),
        "LSTM" => return recurrent::lstm(node),
        "MatMul" => layers::matmul(node),
        "Max" => fold(node, Binary::Max),
        "MaxPool" => return windows::max_pool(node),
        "Min" => fold(node, Binary::Min),
        "Mod" => fold(node, if node.flag("fmod")? { Binary::Remainder } else { Binary::Modulo }),
        "Mul" => fold(node, Binary::Mul),
        "Neg" => unary(node, Unary::Neg),
        "NegativeLogLikelihoodLoss" => layers::likelihood_loss(node, &node.floats(0)?),
        "Not" => unary(node, Unary::Not),
        "Or" => fold(node, Binary::Or),
        "Pad" => layout::pad(node),
        "Pow" => arithmetic::pow(node),
        "Range" => arithmetic::range(node),
        "Reciprocal" => unary(node, Unary::Reciprocal),
        "ReduceL2" => reductions::reduce(node, reductions::l2),
        "ReduceMax" => reductions::reduce(node, reductions::max),
        "ReduceMean" => reductions::reduce(node, reductions::mean),
        "ReduceMin" => reductions::reduce(node, reductions::min),
        "ReduceSum" => reductions::reduce(node, reductions::sum),
        "Relu" => arithmetic::relu(node),
        "Reshape" => layout::reshape(node),
        "Shape" => layout::shape(node),
        "Sigmoid" => activation(node, Nonlinearity::Sigmoid),
        "Slice" => layout::slice(node),
        "Softmax" => layers::softmax(node, false),
        "SoftmaxCrossEntropyLoss" => return layers::cross_entropy_loss(node),
        "Split" => return layout::split(node),
        "Sqrt" => unary(node, Unary::Sqrt),
        "Squeeze" => layout::squeeze(node),
        "Sub" => fold(node, Binary::Sub),
        "Tanh" => activation(node, Nonlinearity::Tanh),
        "Transpose" => layout::transpose(node),
        "Unsqueeze" => layout::unsqueeze(node),
        "Where" => arithmetic::choose(node),
        _ => return formulas::apply(node),
    };
    Ok(vec![only?])
}
