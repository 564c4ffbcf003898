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

mod activations;
mod arithmetic;
mod attention;
mod bits;
mod einsum;
mod formulas;
mod indexing;
mod layers;
mod layout;
mod node;
mod norms;
mod packing;
mod positions;
mod quantised;
mod random;
mod ranking;
mod real;
mod recurrent;
mod reductions;
mod resize;
mod running;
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
        "Acos" => unary(node, Unary::Acos),
        "Acosh" => unary(node, Unary::Acosh),
        "Add" | "Sum" => fold(node, Binary::Add),
        "And" => fold(node, Binary::And),
        "ArgMax" => ranking::position_of_extreme(node, false),
        "ArgMin" => ranking::position_of_extreme(node, true),
        "Asin" => unary(node, Unary::Asin),
        "Asinh" => unary(node, Unary::Asinh),
        "Atan" => unary(node, Unary::Atan),
        "Atanh" => unary(node, Unary::Atanh),
        "AveragePool" => windows::average_pool(node),
        "BatchNormalization" if !node.flag("training_mode")? => layers::batch_norm(node),
        "Bernoulli" => random::bernoulli(node),
        "BitCast" => bits::bit_cast(node),
        "BitShift" => bits::shift(node),
        "BitwiseAnd" => fold(node, Binary::BitAnd),
        "BitwiseNot" => unary(node, Unary::BitNot),
        "BitwiseOr" => fold(node, Binary::BitOr),
        "BitwiseXor" => fold(node, Binary::BitXor),
        "Cast" | "CastLike" => arithmetic::cast(node),
        "Ceil" => unary(node, Unary::Ceil),
        "Celu" => activations::celu(node),
        "Clip" => arithmetic::clip(node),
        "Concat" => layout::concat(node),
        "Constant" => Ok(node.constant()?.values().clone()),
        "ConstantOfShape" => layout::constant_of_shape(node),
        "Conv" => windows::conv(node),
        "Cos" => unary(node, Unary::Cos),
        "Cosh" => unary(node, Unary::Cosh),
        "CumProd" => node.running(Number::Integer(1), Number::times),
        "CumSum" => node.running(Number::Integer(0), Number::plus),
        "DepthToSpace" => positions::depth_to_space(node),
        "Div" => fold(node, Binary::Div),
        "Dropout" => return layers::dropout(node),
        "Einsum" => einsum::einsum(node),
        "Elu" => activation(node, Nonlinearity::Elu { alpha: alpha()? }),
        "Equal" => fold(node, Binary::Equal),
        "Erf" => arithmetic::erf(node),
        "Exp" => unary(node, Unary::Exp),
        "Expand" => layout::expand(node),
        "Expm1" => unary(node, Unary::Expm1),
        "EyeLike" => positions::eye_like(node),
        "Flatten" => layout::flatten(node),
        "Floor" => unary(node, Unary::Floor),
        "Gather" => layout::gather(node),
        "GatherElements" => indexing::gather(node, &indexing::of_elements(node)?),
        "GatherND" => indexing::gather(node, &indexing::of_tuples(node)?),
        "GeGLU" => activations::gated(node, activations::gelu),
        "Gelu" => activations::gelu(node),
        "Gemm" => layers::gemm(node),
        "GlobalAveragePool" => reductions::global_average_pool(node),
        "Greater" => fold(node, Binary::Greater),
        "GreaterOrEqual" => fold(node, Binary::GreaterOrEqual),
        "Hardmax" => ranking::hardmax(node),
        "HardSigmoid" => {
            activation(node, Nonlinearity::HardSigmoid { alpha: alpha()?, beta: node.float("beta")? })
        }
        "HardSwish" => activation(node, Nonlinearity::HardSwish),
        "Identity" => Ok(node.input(0)?.values().clone()),
        "IsInf" => bits::is_infinite(node),
        "IsNaN" => bits::is_nan(node),
        "LayerNormalization" => return layers::layer_norm(node),
        "LeakyRelu" => activation(node, Nonlinearity::LeakyRelu { alpha: alpha()? }),
        "Less" => fold(node, Binary::Less),
        "LessOrEqual" => fold(node, Binary::LessOrEqual),
        "Log" => unary(node, Unary::Log),
        "Log1p" => unary(node, Unary::Log1p),
        "LogCumSumExp" => running::log_sum_exp(node),
        "LogSoftmax" => layers::softmax(node, true),
        "LSTM" => return recurrent::lstm(node),
        "MatMul" => layers::matmul(node),
        "Max" => fold(node, Binary::Max),
        "MaxPool" => return windows::max_pool(node),
        "Mean" => arithmetic::mean(node),
        "Min" => fold(node, Binary::Min),
        "Mish" => activations::mish(node),
        "Mod" => fold(node, if node.flag("fmod")? { Binary::Remainder } else { Binary::Modulo }),
        "Mul" => fold(node, Binary::Mul),
        "Multinomial" => random::multinomial(node),
        "Neg" => unary(node, Unary::Neg),
        "NegativeLogLikelihoodLoss" => layers::likelihood_loss(node, &node.floats(0)?),
        "Not" => unary(node, Unary::Not),
        "OneHot" => positions::one_hot(node),
        "Or" => fold(node, Binary::Or),
        "Pad" => layout::pad(node),
        "Pow" => arithmetic::pow(node),
        "PRelu" => activations::prelu(node),
        "RandomNormal" | "RandomNormalLike" => random::normal(node),
        "RandomUniform" | "RandomUniformLike" => random::uniform(node),
        "Range" => arithmetic::range(node),
        "Reciprocal" => unary(node, Unary::Reciprocal),
        "ReduceL1" => reductions::reduce(node, reductions::l1),
        "ReduceL2" => reductions::reduce(node, reductions::l2),
        "ReduceLogSum" => reductions::reduce(node, reductions::log_sum),
        "ReduceLogSumExp" => reductions::reduce(node, reductions::log_sum_exp),
        "ReduceMax" => reductions::reduce(node, reductions::max),
        "ReduceMean" => reductions::reduce(node, reductions::mean),
        "ReduceMin" => reductions::reduce(node, reductions::min),
        "ReduceProd" => reductions::reduce(node, reductions::product),
        "ReduceSum" => reductions::reduce(node, reductions::sum),
        "ReduceSumSquare" => reductions::reduce(node, reductions::sum_of_squares),
        "Relu" => arithmetic::relu(node),
        "Reshape" => layout::reshape(node),
        "ReverseSequence" => indexing::reverse_sequence(node),
        "Round" => unary(node, Unary::Round),
        "Scatter" | "ScatterElements" | "ScatterND" => indexing::scatter(node),
        "Selu" => activations::selu(node),
        "Shape" => layout::shape(node),
        "Shrink" => activations::shrink(node),
        "Sigmoid" => activation(node, Nonlinearity::Sigmoid),
        "Sign" => unary(node, Unary::Sign),
        "Sin" => unary(node, Unary::Sin),
        "Sinh" => unary(node, Unary::Sinh),
        "Size" => layout::size(node),
        "Slice" => layout::slice(node),
        "Softmax" => layers::softmax(node, false),
        "SoftmaxCrossEntropyLoss" => return layers::cross_entropy_loss(node),
        "Softplus" => activation(node, Nonlinearity::Softplus),
        "Softsign" => activation(node, Nonlinearity::Softsign),
        "SpaceToDepth" => positions::space_to_depth(node),
        "Split" => return layout::split(node),
        "Sqrt" => unary(node, Unary::Sqrt),
        "Squeeze" => layout::squeeze(node),
        "Sub" => fold(node, Binary::Sub),
        "SwiGLU" => activations::gated(node, activations::swish),
        "Swish" => activations::swish(node),
        "Tan" => unary(node, Unary::Tan),
        "Tanh" => activation(node, Nonlinearity::Tanh),
        "TensorScatter" => indexing::tensor_scatter(node),
        "ThresholdedRelu" => activation(node, Nonlinearity::ThresholdedRelu { alpha: alpha()? }),
        "Tile" => positions::tile(node),
        "TopK" => return ranking::top_k(node),
        "Transpose" => layout::transpose(node),
        "Trilu" => positions::trilu(node),
        "Unsqueeze" => layout::unsqueeze(node),
        "Where" => arithmetic::choose(node),
        "Xor" => fold(node, Binary::Xor),
        _ => return formulas::apply(node),
    };
    Ok(vec![only?])
}
