//! Every supported operator: its inputs, its attributes and what builds it.

use super::rule::{Known, any, flag, of, one_of, until};
pub(super) use super::rule::{Rule, Slot};
use super::{arithmetic, constants, layer_table, layout, reductions};
use crate::kernels::{Activation, Binary, Reduction, Unary};
use crate::onnx::proto::{NodeProto, is_standard};

/// The newest opset whose definitions of these operators the table follows.
pub(super) const NEWEST_OPSET: i64 = 29;

pub(super) fn rule(node: &NodeProto) -> Option<Rule> {
    use Slot::{Data, Setting, Type};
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
        other => return layer_table::rule(other),
    })
}

pub(super) fn slot_of(node: &NodeProto, slot: usize) -> Slot {
    rule(node).map_or(Slot::Data, |rule| rule.slot(slot))
}
