//! Every supported operator: its inputs, its attributes and what builds it.

use std::ops::Range;

use super::node::{Made, Node};
use super::{arithmetic, constants, layers, layout, lstm, reductions};
use crate::kernels::{Activation, Binary, Reduction, Unary};
use crate::onnx::proto::{NodeProto, is_standard};

/// The newest opset whose definitions of these operators the table follows.
pub(super) const NEWEST_OPSET: i64 = 29;

/// How an operator uses an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// It computes with the values.
    Data,
    /// Likewise, but training leaves them alone.
    Statistic,
    /// It needs the values at compile time.
    Setting,
    /// It looks only at the type and the shape.
    Type,
}

/// An attribute, the opsets that have it, and the values that are supported. An older opset gets a notice, and a
/// newer one is refused.
#[derive(Clone, Debug)]
pub(super) struct Known {
    pub name: &'static str,
    pub opsets: Range<i64>,
    /// Any, if there are none. An integer is written in decimal.
    pub values: &'static [&'static str],
}

const fn any(name: &'static str) -> Known {
    one_of(name, &[])
}

const fn one_of(name: &'static str, values: &'static [&'static str]) -> Known {
    Known { name, opsets: 0..i64::MAX, values }
}

const fn flag(name: &'static str) -> Known {
    one_of(name, &["0", "1"])
}

/// An attribute that became an input in this opset.
const fn until(opset: i64, name: &'static str) -> Known {
    Known { name, opsets: 0..opset, values: &[] }
}

impl Known {
    const fn since(self, opset: i64) -> Self {
        Self { opsets: opset..self.opsets.end, ..self }
    }
}

pub(super) struct Rule {
    /// The first opset that has the operator, if we read older ones.
    pub since: i64,
    /// Whether it only changes the type of its first input.
    pub is_cast: bool,
    /// None stands for any number of data inputs.
    pub slots: Option<&'static [Slot]>,
    pub attributes: Vec<Known>,
    pub build: fn(&mut Node) -> Made,
}

impl Rule {
    fn since(self, opset: i64) -> Self {
        Self { since: opset, ..self }
    }

    pub fn slot(&self, index: usize) -> Slot {
        self.slots.and_then(|slots| slots.get(index).copied()).unwrap_or(Slot::Data)
    }

    pub fn computes_with(&self, index: usize) -> bool {
        matches!(self.slot(index), Slot::Data | Slot::Statistic)
    }
}

pub(super) fn rule(node: &NodeProto) -> Option<Rule> {
    use Slot::{Data, Setting, Statistic, Type};
    let of = |slots: &'static [Slot], attributes: &[Known], build| Rule {
        since: 0,
        is_cast: false,
        slots: Some(slots),
        attributes: attributes.to_vec(),
        build,
    };
    let one = |build| of(&[Data], &[], build);
    let two = |build| of(&[Data, Data], &[], build);
    let many = |attributes: &[Known], build| Rule { slots: None, ..of(&[], attributes, build) };
    let reduction = |axes_until, build| {
        of(
            &[Data, Setting],
            &[until(axes_until, "axes"), flag("keepdims"), flag("noop_with_empty_axes").since(axes_until)],
            build,
        )
    };
    let windowed = |slots, more: &[Known], build| {
        let auto_pad = one_of("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);
        of(slots, &[&[auto_pad, any("kernel_shape"), any("pads"), any("strides")], more].concat(), build)
    };
    let ceil_mode = flag("ceil_mode").since(10);
    let loss = |build| {
        of(&[Data; 3], &[any("ignore_index"), one_of("reduction", &["mean", "sum", "none"])], build).since(12)
    };
    let cast = |slots, attributes: &[Known], build| Rule { is_cast: true, ..of(slots, attributes, build) };
    // These two only bear on float8, which is refused as a type.
    let (saturate, round_mode) = (any("saturate").since(19), any("round_mode").since(24));

    if !is_standard(node.domain()) {
        return None;
    }
    Some(match node.op_type.as_str() {
        "Add" => two(|n| arithmetic::binary(n, Binary::Add)),
        "Sub" => two(|n| arithmetic::binary(n, Binary::Sub)),
        "Mul" => two(|n| arithmetic::binary(n, Binary::Mul)),
        "Div" => two(|n| arithmetic::binary(n, Binary::Div)),
        "Mod" => of(&[Data; 2], &[flag("fmod")], arithmetic::modulo).since(10),
        "Pow" => two(arithmetic::power),
        "Neg" => one(|n| arithmetic::unary(n, Unary::Neg)),
        "Abs" => one(|n| arithmetic::unary(n, Unary::Abs)),
        "Sqrt" => one(|n| arithmetic::unary(n, Unary::Sqrt)),
        "Reciprocal" => one(|n| arithmetic::unary(n, Unary::Reciprocal)),
        "Exp" => one(|n| arithmetic::unary(n, Unary::Exp)),
        "Log" => one(|n| arithmetic::unary(n, Unary::Log)),
        "Erf" => one(arithmetic::erf),
        "Min" => many(&[], |n| arithmetic::variadic(n, Binary::Min)),
        "Max" => many(&[], |n| arithmetic::variadic(n, Binary::Max)),
        "Sum" => many(&[], arithmetic::sum),
        "Clip" => of(&[Data; 3], &[until(11, "min"), until(11, "max")], arithmetic::clip),
        "Where" => of(&[Data; 3], &[], arithmetic::select),
        "Cast" => cast(&[Data], &[any("to"), saturate, round_mode], arithmetic::cast),
        "CastLike" => cast(&[Data, Type], &[saturate, round_mode], arithmetic::cast_like).since(15),

        "Equal" => two(|n| arithmetic::binary(n, Binary::Equal)),
        "Less" => two(|n| arithmetic::binary(n, Binary::Less)),
        "Greater" => two(|n| arithmetic::binary(n, Binary::Greater)),
        "LessOrEqual" => two(|n| arithmetic::binary(n, Binary::LessOrEqual)).since(12),
        "GreaterOrEqual" => two(|n| arithmetic::binary(n, Binary::GreaterOrEqual)).since(12),
        "Not" => one(|n| arithmetic::unary(n, Unary::Not)),
        "And" => two(|n| arithmetic::binary(n, Binary::And)),
        "Or" => two(|n| arithmetic::binary(n, Binary::Or)),
        "ArgMax" => of(
            &[Data],
            &[any("axis"), flag("keepdims"), flag("select_last_index").since(12)],
            reductions::argmax,
        ),

        "Tanh" => one(|n| arithmetic::activation(n, Activation::Tanh)),
        "Sigmoid" => one(|n| arithmetic::activation(n, Activation::Sigmoid)),
        "HardSwish" => one(|n| arithmetic::activation(n, Activation::HardSwish)).since(14),
        "Relu" => one(arithmetic::relu),
        "HardSigmoid" => of(&[Data], &[any("alpha"), any("beta")], arithmetic::hard_sigmoid),
        "LeakyRelu" => of(&[Data], &[any("alpha")], arithmetic::leaky_relu),
        "Gelu" => of(&[Data], &[one_of("approximate", &["none", "tanh"])], arithmetic::gelu).since(20),
        "Softmax" => of(&[Data], &[any("axis")], |n| reductions::softmax(n, false)),
        "LogSoftmax" => of(&[Data], &[any("axis")], |n| reductions::softmax(n, true)),

        "MatMul" => two(layers::matmul),
        "Gemm" => of(&[Data; 3], &[any("alpha"), any("beta"), any("transA"), any("transB")], layers::gemm),
        "Conv" => windowed(&[Data; 3], &[any("dilations"), any("group")], layers::conv),
        "MaxPool" => windowed(
            &[Data],
            &[ceil_mode, any("dilations").since(10), flag("storage_order")],
            layers::max_pool,
        ),
        "AveragePool" => windowed(
            &[Data],
            &[ceil_mode, any("dilations").since(19), flag("count_include_pad")],
            layers::average_pool,
        ),
        "GlobalAveragePool" => one(reductions::global_average),
        // The momentum only bears on training mode.
        "BatchNormalization" => of(
            &[Data, Data, Data, Statistic, Statistic],
            &[any("epsilon"), any("momentum"), one_of("training_mode", &["0"]).since(14)],
            layers::batch_norm,
        ),
        "LayerNormalization" => {
            of(&[Data; 3], &[any("axis"), any("epsilon"), one_of("stash_type", &["1"])], layers::layer_norm)
                .since(17)
        }
        "LSTM" => of(
            &[Data; 8],
            &[
                any("activation_alpha"),
                any("activation_beta"),
                any("activations"),
                any("clip"),
                one_of("direction", &["forward", "reverse", "bidirectional"]),
                any("hidden_size"),
                flag("input_forget"),
                flag("layout").since(14),
            ],
            lstm::lstm,
        ),

        "ReduceSum" => reduction(13, |n| reductions::reduce(n, Reduction::Sum)),
        "ReduceMean" => reduction(18, reductions::mean),
        "ReduceMax" => reduction(18, |n| reductions::reduce(n, Reduction::Max)),
        "ReduceMin" => reduction(18, |n| reductions::reduce(n, Reduction::Min)),
        "ReduceL2" => reduction(18, reductions::norm),

        "Reshape" => of(&[Data, Setting], &[flag("allowzero").since(14)], layout::reshape),
        "Flatten" => of(&[Data], &[any("axis")], layout::flatten),
        "Transpose" => of(&[Data], &[any("perm")], layout::transpose),
        "Concat" => many(&[any("axis")], layout::concat),
        "Split" => of(
            &[Data, Setting],
            &[any("axis"), until(13, "split"), any("num_outputs").since(18)],
            layout::split,
        ),
        "Slice" => of(
            &[Data, Setting, Setting, Setting, Setting],
            &[until(10, "starts"), until(10, "ends"), until(10, "axes")],
            layout::slice,
        ),
        "Squeeze" => of(&[Data, Setting], &[until(13, "axes")], layout::squeeze),
        "Unsqueeze" => of(&[Data, Setting], &[until(13, "axes")], layout::unsqueeze),
        "Expand" => of(&[Data, Setting], &[], layout::expand),
        "Pad" => of(
            &[Data, Setting, Data, Setting],
            &[
                one_of("mode", &["constant", "reflect", "edge", "wrap"]),
                until(11, "pads"),
                until(11, "value"),
            ],
            layout::pad,
        ),
        "Gather" => of(&[Data; 2], &[any("axis")], layout::gather),
        "Identity" => one(|n| Ok(vec![n.input(0)?])),
        // The ratio and the seed only bear on training mode.
        "Dropout" => {
            of(&[Data, Setting, Setting], &[until(12, "ratio"), any("seed").since(12)], layout::dropout)
        }

        "Constant" => of(
            &[],
            &[
                any("value"),
                any("value_float").since(12),
                any("value_floats").since(12),
                any("value_int").since(12),
                any("value_ints").since(12),
            ],
            constants::constant,
        ),
        "ConstantOfShape" => of(&[Setting], &[any("value")], constants::constant_of_shape),
        "Shape" => of(&[Type], &[any("start").since(15), any("end").since(15)], constants::shape),
        "Range" => of(&[Setting; 3], &[one_of("stash_type", &["1"]).since(27)], constants::range).since(11),

        "SoftmaxCrossEntropyLoss" => loss(reductions::cross_entropy),
        "NegativeLogLikelihoodLoss" => loss(reductions::likelihood),
        _ => return None,
    })
}

pub(super) fn slot_of(node: &NodeProto, slot: usize) -> Slot {
    rule(node).map_or(Slot::Data, |rule| rule.slot(slot))
}
