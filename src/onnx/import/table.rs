//! Every supported operator: its inputs, its attributes and what builds it.

use super::rule::{Known, any, flag, of, one_of, until};
pub(super) use super::rule::{Rule, Slot};
use super::{
    activations, arithmetic, bits, blocks, constants, einsum, indexing, layer_table, layout, masks, random,
    ranking, reductions, running,
};
use crate::kernels::{Activation, Binary, Cumulation, Reduction, Unary};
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
    let drawn = |slots, more: &[Known], build| Rule {
        draws: true,
        ..cast(slots, &[&[any("dtype"), any("seed")], more].concat(), build)
    };
    let extreme =
        |build| of(&[Data], &[any("axis"), flag("keepdims"), flag("select_last_index").since(12)], build);
    let cumulative = |build| of(&[Data, Setting], &[flag("exclusive"), flag("reverse")], build);
    let merge = one_of("reduction", &["none", "add", "mul", "max", "min", "mean"]).since(16);
    let block_order = one_of("mode", &["DCR", "CRD"]);
    // The second only bears on a type that is refused.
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
        "Erf" => one(arithmetic::erf).since(9),
        "Log1p" => one(|n| arithmetic::unary(n, Unary::Log1p)).since(29),
        "Expm1" => one(|n| arithmetic::unary(n, Unary::Expm1)).since(29),
        "Sign" => one(|n| arithmetic::unary(n, Unary::Sign)).since(9),
        "Floor" => one(|n| arithmetic::unary(n, Unary::Floor)),
        "Ceil" => one(|n| arithmetic::unary(n, Unary::Ceil)),
        "Round" => one(|n| arithmetic::unary(n, Unary::Round)).since(11),
        "Mean" => many(&[], arithmetic::mean),
        "Min" => many(&[], |n| arithmetic::variadic(n, Binary::Min)),
        "Max" => many(&[], |n| arithmetic::variadic(n, Binary::Max)),
        "Sum" => many(&[], arithmetic::sum),
        "Clip" => of(&[Data; 3], &[until(11, "min"), until(11, "max")], arithmetic::clip),
        "Where" => of(&[Data; 3], &[], arithmetic::select).since(9),
        "Cast" => cast(&[Data], &[any("to"), saturate, round_mode], arithmetic::cast),
        "CastLike" => cast(&[Data, Type], &[saturate, round_mode], arithmetic::cast_like).since(15),

        "Sin" => one(|n| arithmetic::unary(n, Unary::Sin)),
        "Cos" => one(|n| arithmetic::unary(n, Unary::Cos)),
        "Tan" => one(|n| arithmetic::unary(n, Unary::Tan)),
        "Asin" => one(|n| arithmetic::unary(n, Unary::Asin)),
        "Acos" => one(|n| arithmetic::unary(n, Unary::Acos)),
        "Atan" => one(|n| arithmetic::unary(n, Unary::Atan)),
        "Sinh" => one(|n| arithmetic::unary(n, Unary::Sinh)).since(9),
        "Cosh" => one(|n| arithmetic::unary(n, Unary::Cosh)).since(9),
        "Asinh" => one(|n| arithmetic::unary(n, Unary::Asinh)).since(9),
        "Acosh" => one(|n| arithmetic::unary(n, Unary::Acosh)).since(9),
        "Atanh" => one(|n| arithmetic::unary(n, Unary::Atanh)).since(9),

        "BitwiseNot" => one(|n| arithmetic::unary(n, Unary::BitNot)).since(18),
        "BitwiseAnd" => two(|n| arithmetic::binary(n, Binary::BitAnd)).since(18),
        "BitwiseOr" => two(|n| arithmetic::binary(n, Binary::BitOr)).since(18),
        "BitwiseXor" => two(|n| arithmetic::binary(n, Binary::BitXor)).since(18),
        "BitShift" => of(&[Data; 2], &[one_of("direction", &["LEFT", "RIGHT"])], bits::shift).since(11),
        "BitCast" => cast(&[Data], &[any("to")], bits::bit_cast).since(26),
        "IsNaN" => one(bits::is_nan).since(9),
        "IsInf" => {
            of(&[Data], &[flag("detect_negative"), flag("detect_positive")], bits::is_infinite).since(10)
        }

        "Equal" => two(|n| arithmetic::binary(n, Binary::Equal)),
        "Less" => two(|n| arithmetic::binary(n, Binary::Less)),
        "Greater" => two(|n| arithmetic::binary(n, Binary::Greater)),
        "LessOrEqual" => two(|n| arithmetic::binary(n, Binary::LessOrEqual)).since(12),
        "GreaterOrEqual" => two(|n| arithmetic::binary(n, Binary::GreaterOrEqual)).since(12),
        "Not" => one(|n| arithmetic::unary(n, Unary::Not)),
        "And" => two(|n| arithmetic::binary(n, Binary::And)),
        "Or" => two(|n| arithmetic::binary(n, Binary::Or)),
        "Xor" => two(|n| arithmetic::binary(n, Binary::Xor)),

        "ArgMax" => extreme(|n| ranking::position_of_extreme(n, false)),
        "ArgMin" => extreme(|n| ranking::position_of_extreme(n, true)),
        "Hardmax" => of(&[Data], &[any("axis")], ranking::hardmax),
        "TopK" => of(
            &[Data, Setting],
            &[any("axis"), until(10, "k"), flag("largest").since(11), flag("sorted").since(11)],
            ranking::top_k,
        ),

        "Tanh" => one(|n| arithmetic::activation(n, Activation::Tanh)),
        "Sigmoid" => one(|n| arithmetic::activation(n, Activation::Sigmoid)),
        "HardSwish" => one(|n| arithmetic::activation(n, Activation::HardSwish)).since(14),
        "Relu" => one(arithmetic::relu),
        "HardSigmoid" => of(&[Data], &[any("alpha"), any("beta")], arithmetic::hard_sigmoid),
        "LeakyRelu" => of(&[Data], &[any("alpha")], arithmetic::leaky_relu),
        "Gelu" => of(&[Data], &[one_of("approximate", &["none", "tanh"])], arithmetic::gelu).since(20),
        "Softplus" => one(|n| arithmetic::activation(n, Activation::Softplus)),
        "Softsign" => one(|n| arithmetic::activation(n, Activation::Softsign)),
        "Elu" => of(&[Data], &[any("alpha")], activations::elu),
        "Selu" => of(&[Data], &[any("alpha"), any("gamma")], activations::selu),
        "Celu" => of(&[Data], &[any("alpha")], activations::celu).since(12),
        "ThresholdedRelu" => of(&[Data], &[any("alpha")], activations::thresholded_relu).since(10),
        "PRelu" => two(activations::prelu),
        "Shrink" => of(&[Data], &[any("bias"), any("lambd")], activations::shrink).since(9),
        "Mish" => one(activations::mish).since(18),
        "Swish" => of(&[Data], &[any("alpha")], activations::swish).since(24),
        "SwiGLU" => of(&[Data; 2], &[any("alpha")], activations::swiglu).since(28),
        "GeGLU" => of(&[Data; 2], &[one_of("approximate", &["none", "tanh"])], activations::geglu).since(29),
        "Softmax" => of(&[Data], &[any("axis")], |n| reductions::softmax(n, false)),
        "LogSoftmax" => of(&[Data], &[any("axis")], |n| reductions::softmax(n, true)),

        "ReduceSum" => reduction(13, |n| reductions::reduce(n, Reduction::Sum)),
        "ReduceMean" => reduction(18, reductions::mean),
        "ReduceMax" => reduction(18, |n| reductions::reduce(n, Reduction::Max)),
        "ReduceMin" => reduction(18, |n| reductions::reduce(n, Reduction::Min)),
        "ReduceL2" => reduction(18, reductions::norm),
        "ReduceL1" => reduction(18, reductions::sum_of_magnitudes),
        "ReduceSumSquare" => reduction(18, reductions::sum_of_squares),
        "ReduceProd" => reduction(18, reductions::product),
        "ReduceLogSum" => reduction(18, reductions::log_sum),
        "ReduceLogSumExp" => reduction(18, reductions::log_sum_exp),
        "CumSum" => cumulative(|n| running::sum_or_product(n, Cumulation::Sum)).since(11),
        "CumProd" => cumulative(|n| running::sum_or_product(n, Cumulation::Product)).since(26),
        "LogCumSumExp" => of(&[Data], &[any("axis")], running::log_sum_exp).since(29),
        "Einsum" => many(&[any("equation")], einsum::einsum).since(12),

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
        "Expand" => of(&[Data, Setting], &[], layout::expand).since(8),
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
        "Tile" => of(&[Data, Setting], &[], blocks::tile),
        "DepthToSpace" => of(&[Data], &[any("blocksize"), block_order.since(11)], blocks::depth_to_space),
        "SpaceToDepth" => of(&[Data], &[any("blocksize"), block_order.since(28)], blocks::space_to_depth),

        "GatherND" => of(&[Data; 2], &[any("batch_dims").since(12)], indexing::gather_nd).since(11),
        "GatherElements" => of(&[Data; 2], &[any("axis")], indexing::gather_elements).since(11),
        "ScatterND" => of(&[Data; 3], &[merge], indexing::scatter_nd).since(11),
        "ScatterElements" => of(&[Data; 3], &[any("axis"), merge], indexing::scatter_elements).since(11),
        "Scatter" => of(&[Data; 3], &[any("axis")], indexing::scatter_elements).since(9),
        "TensorScatter" => {
            of(&[Data; 3], &[any("axis"), one_of("mode", &["linear", "circular"])], indexing::tensor_scatter)
                .since(24)
        }
        "ReverseSequence" => {
            of(&[Data; 2], &[flag("batch_axis"), flag("time_axis")], indexing::reverse_sequence).since(10)
        }
        "Trilu" => of(&[Data; 2], &[flag("upper")], masks::trilu).since(14),
        "OneHot" => cast(&[Data, Setting, Data], &[any("axis")], masks::one_hot).since(9),

        "RandomUniform" => drawn(&[], &[any("shape"), any("low"), any("high")], random::uniform),
        "RandomUniformLike" => drawn(&[Type], &[any("low"), any("high")], random::uniform),
        "RandomNormal" => drawn(&[], &[any("shape"), any("mean"), any("scale")], random::normal),
        "RandomNormalLike" => drawn(&[Type], &[any("mean"), any("scale")], random::normal),
        "Bernoulli" => drawn(&[Data], &[], random::bernoulli).since(15),
        "Multinomial" => drawn(&[Data], &[any("sample_size")], random::multinomial),
        "Dropout" => {
            of(&[Data, Setting, Setting], &[until(12, "ratio"), any("seed").since(12)], random::dropout)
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
        "ConstantOfShape" => of(&[Setting], &[any("value")], constants::constant_of_shape).since(9),
        "Shape" => of(&[Type], &[any("start").since(15), any("end").since(15)], constants::shape),
        "Size" => of(&[Type], &[], constants::size),
        "EyeLike" => of(&[Type], &[any("dtype"), any("k")], masks::eye_like).since(9),
        "Range" => of(&[Setting; 3], &[one_of("stash_type", &["1"]).since(27)], constants::range).since(11),

        "If" => of(&[Data], &[any("then_branch"), any("else_branch")], with_graphs),
        "Loop" => many(&[any("body")], with_graphs),
        "Scan" => many(
            &[
                any("body"),
                any("num_scan_inputs"),
                until(9, "directions"),
                any("scan_input_axes").since(9),
                any("scan_input_directions").since(9),
                any("scan_output_axes").since(9),
                any("scan_output_directions").since(9),
            ],
            with_graphs,
        )
        .since(8),

        "SoftmaxCrossEntropyLoss" => loss(reductions::cross_entropy),
        "NegativeLogLikelihoodLoss" => loss(reductions::likelihood),
        other => return layer_table::rule(other),
    })
}

fn with_graphs(_: &mut super::node::Node) -> super::node::Made {
    unreachable!("`control` builds a node that has graphs")
}

pub(super) fn slot_of(node: &NodeProto, slot: usize) -> Slot {
    rule(node).map_or(Slot::Data, |rule| rule.slot(slot))
}
