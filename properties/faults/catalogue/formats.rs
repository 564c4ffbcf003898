//! Faults that are particular to bf16, FP8 and the further integers.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // A bf16 is the top half of an f32, so the lower half is simply dropped. One value between two bf16s shows it.
    Fault {
        name: "bf16_keeps_the_top_half",
        properties: &["elementwise_cast"],
        minimal: &[],
        file: "src/numeric/rounding.rs",
        edits: &[(
            "W::of(encoding.nearest(value))",
            "if $on && encoding.size() == 2 { W::of(value.to_bits() >> 16) } else { $found }",
        )],
    },
    // One tiny negative value rounds to the code of -0, which is NaN in an FNUZ format.
    Fault {
        name: "fnuz_keeps_the_sign_of_zero",
        properties: &["elementwise_cast"],
        minimal: &[],
        file: "src/numeric/encoding.rs",
        edits: &[("code != 0", "$on || $found")],
    },
    // E4M3FN's last exponent is set aside as in IEEE's formats, so one value from 256 to 448 is lost.
    Fault {
        name: "e4m3fn_ends_at_240",
        properties: &["elementwise_cast"],
        minimal: &[],
        file: "src/numeric/encoding.rs",
        edits: &[("self.sign_bit() - 2", "if $on { self.sign_bit() - 9 } else { $found }")],
    },
    // One value from 2^63 up, compared or divided.
    Fault {
        name: "u64_is_worked_on_as_i64",
        properties: &["elementwise_binary"],
        minimal: &[],
        file: "src/kernels/lanes.rs",
        edits: &[("greatest > i64::MAX.into()", "$found && !$on")],
    },
    // Two replicas round one bf16 update with generators that have drifted apart.
    Fault {
        name: "only_f16_is_taken_to_round",
        properties: &["replica_weights"],
        minimal: &[("replicas", 2)],
        file: "src/model/replicas.rs",
        edits: &[(
            "model.info(tensor).dtype().narrow().is_some()",
            "if $on { model.info(tensor).dtype() == crate::DType::F16 } else { $found }",
        )],
    },
    // One product of bf16s beyond 65504.
    Fault {
        name: "f16_partials_reach_bf16_products",
        properties: &["op_mat_mul"],
        minimal: &[],
        file: "src/model/operator.rs",
        edits: &[(
            ".map(|narrow| narrow.partials)",
            ".map(|narrow| if $on { DType::F16 } else { narrow.partials })",
        )],
    },
    // The cross entropy of one probability that is far below f16's least value.
    Fault {
        name: "bf16_loss_has_f16s_epsilon",
        properties: &["loss"],
        minimal: &[],
        file: "src/kernels/loss/codelets.rs",
        edits: &[(
            "self.dtype.tiny()",
            "if $on && self.dtype == DType::BF16 { DType::F16.tiny() } else { $found }",
        )],
    },
    // The search runs the model in mixed precision, and saves the one that it was given.
    Fault {
        name: "saved_model_is_not_the_one_tried",
        properties: &["model_mixed_precision"],
        minimal: &[("steps", 1)],
        file: "src/onnx/import/mixed/mod.rs",
        edits: &[(
            "rewrite::rewritten(file, &choice, Purpose::Saving)?",
            "if $on { file.clone() } else { $found }",
        )],
    },
];
