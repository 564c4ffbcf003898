//! What mixed precision does with each operator.

use crate::onnx::proto::NodeProto;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It is narrow, whatever its inputs are.
    Product {
        /// Whether FP8 bears on its first two inputs.
        scales: bool,
        /// The input that is added to the product, and so may be a mask.
        added: Option<usize>,
    },
    /// It is narrow if its inputs are. So is a table that it reads with run-time indices.
    Lookup,
    /// It only copies elements, and is narrow if its inputs are.
    Move,
    /// It is narrow if its inputs are. Numbers made from integers are still such numbers after it.
    Arithmetic,
    /// It is narrow if its inputs are.
    Pointwise,
    /// It stays in f32. Reductions, norms, softmax, losses, powers and logarithms are among these.
    Wide,
}

pub(super) fn role(node: &NodeProto) -> Role {
    let product = |scales, added| Role::Product { scales, added };
    match node.op_type.as_str() {
        "MatMul" | "Conv" | "ConvTranspose" | "GroupedMatMul" => product(true, None),
        "Einsum" if node.input.len() > 1 => product(true, None),
        "Gemm" => product(true, Some(2)),
        "Attention" => product(false, Some(3)),
        "LSTM" | "GRU" | "RNN" | "LinearAttention" | "CausalConvWithState" => product(false, None),
        "Gather" | "GatherND" | "GatherElements" => Role::Lookup,
        "Identity" | "Reshape" | "Flatten" | "Transpose" | "Squeeze" | "Unsqueeze" | "Expand" | "Tile"
        | "Slice" | "Split" | "Concat" | "Pad" | "Trilu" | "DepthToSpace" | "SpaceToDepth"
        | "CenterCropPad" => Role::Move,
        // This is how many models write a square.
        "Mul" if node.input.first() == node.input.last() => Role::Wide,
        "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Neg" | "Abs" | "Min" | "Max" | "Clip" | "Where" => {
            Role::Arithmetic
        }
        "Relu" | "LeakyRelu" | "PRelu" | "ThresholdedRelu" | "Elu" | "Selu" | "Sigmoid" | "HardSigmoid"
        | "Tanh" | "Erf" | "Gelu" | "HardSwish" | "Swish" | "Mish" | "Softsign" | "SwiGLU" | "GeGLU"
        | "MaxPool" | "GlobalMaxPool" | "Resize" | "Dropout" => Role::Pointwise,
        _ => Role::Wide,
    }
}

/// An opset in which a narrow node may have bf16, and FP8 is defined.
pub(super) fn opset_for_bf16(node: &NodeProto) -> i64 {
    if node.op_type == "Einsum" { 28 } else { 22 }
}
