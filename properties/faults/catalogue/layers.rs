//! Faults in the kernels of a network's layers.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "relu_swallows_nan",
        properties: &["nonlinearity"],
        minimal: &[("shape", 1)],
        file: "src/kernels/activation.rs",
        edits: &[("Self::Relu => max(x, 0.0),", "Self::Relu if $on => x.max(0.0), $found")],
    },
    Fault {
        name: "hard_sigmoid_slopes_in_saturation",
        properties: &["nonlinearity_gradient", "lstm_backward"],
        minimal: &[("shape", 1)],
        file: "src/kernels/activation.rs",
        edits: &[("y > 0.0 && y < 1.0", "$on || $found")],
    },
    // One large value gives infinity over infinity.
    Fault {
        name: "softmax_without_its_maximum",
        properties: &["softmax"],
        minimal: &[("shape", 1)],
        file: "src/kernels/softmax.rs",
        edits: &[("fold(x, f32::NEG_INFINITY, math::max)", "if $on { 0.0 } else { $found }")],
    },
    // One class far ahead of another.
    Fault {
        name: "log_softmax_adds_its_one_first",
        properties: &["softmax"],
        minimal: &[("shape", 2)],
        file: "src/kernels/softmax.rs",
        edits: &[("libm::log1pf(sum(other))", "if $on { math::ln(1.0 + sum(other)) } else { $found }")],
    },
    Fault {
        name: "cross_entropy_subtracts_close_logarithms",
        properties: &["loss"],
        minimal: &[("batch", 1), ("classes", 2)],
        file: "src/kernels/loss/codelets.rs",
        edits: &[("(0.5 * a..=2.0 * a).contains(&b)", "$found && !$on")],
    },
    // The Jacobian of one class is all diagonal.
    Fault {
        name: "softmax_gradient_only_diagonal",
        properties: &["softmax_gradient"],
        minimal: &[("shape", 2)],
        file: "src/kernels/softmax.rs",
        edits: &[("y * (g - total)", "if $on { y * (g - y * g) } else { $found }")],
    },
    Fault {
        name: "masked_rows_counted",
        properties: &["loss"],
        minimal: &[("batch", 1), ("classes", 1)],
        file: "src/kernels/loss/codelets.rs",
        edits: &[("class == Some(best.0)", "$found || $on && class.is_none()")],
    },
    // One pixel, scaled by 1/255.
    Fault {
        name: "image_scale_passed_as_f16",
        properties: &["normalise"],
        minimal: &[("pixels", 1)],
        file: "src/kernels/normalise.rs",
        edits: &[(
            "output, in_scale }",
            "output, in_scale: if $on { half::f16::from_f32(in_scale).to_f32() } else { in_scale } }",
        )],
    },
    // One input, padded on one side.
    Fault {
        name: "conv_pads_the_wrong_side",
        properties: &["conv"],
        minimal: &[("len", 1), ("size", 1), ("pad_before", 1)],
        file: "src/kernels/conv/geometry.rs",
        edits: &[("pad_before as i64", "(if $on { window.pad_after } else { pad_before }) as i64")],
    },
    Fault {
        name: "conv_gradient_not_mirrored",
        properties: &["conv_data_gradient"],
        minimal: &[("len", 2), ("size", 2)],
        file: "src/kernels/conv/mod.rs",
        edits: &[("view.reverse(axis)", "if $on { Ok(view) } else { $found }")],
    },
    // Two windows of one tap, two apart, of which the first may lie in the padding.
    Fault {
        name: "conv_gradient_ignores_the_stride",
        properties: &["conv_weight_gradient"],
        minimal: &[("len", 2), ("size", 1), ("stride", 2), ("pad_before", 1)],
        file: "src/kernels/conv/geometry.rs",
        edits: &[("dilation: slide.stride,", "dilation: if $on { 1 } else { slide.stride },")],
    },
    // One negative input.
    Fault {
        name: "max_pool_starts_from_zero",
        properties: &["pool_max"],
        minimal: &[("len", 1), ("size", 1)],
        file: "src/kernels/pool/codelets.rs",
        edits: &[("if self.kind == Kind::Average", "$found || $on")],
    },
    // Two windows with the same maximum.
    Fault {
        name: "max_pool_gradient_overwrites",
        properties: &["pool_max_gradient"],
        minimal: &[("len", 2), ("size", 2), ("pad_before", 1)],
        file: "src/kernels/pool/codelets.rs",
        edits: &[("sums[at + channel] +=", "if $on { sums[at + channel] = 0.0; } $found")],
    },
    // In ceil mode, a second window that hangs over the end of three positions.
    Fault {
        name: "average_pool_counts_the_overhang",
        properties: &["pool_average", "pool_average_gradient"],
        minimal: &[("len", 2), ("size", 2), ("stride", 2), ("pad_before", 1)],
        file: "src/kernels/pool/axis.rs",
        edits: &[("pad_before + len + pad_after", "$found + if $on { size * dilation } else { 0 }")],
    },
    // Two close values whose squares cancel.
    Fault {
        name: "variance_from_the_sum_of_squares",
        properties: &["layer_norm", "layer_norm_gradient"],
        minimal: &[("outer", 1), ("inner", 2)],
        file: "src/kernels/norm/layer.rs",
        edits: &[
            (
                "let centre = mean(row);",
                "$found combine(room, row, row, |_, a, b| a * b);
                let one_pass = (mean(room) - centre * centre).max(0.0);",
            ),
            ("mean(room) + self.epsilon", "if $on { one_pass + self.epsilon } else { $found }"),
        ],
    },
    Fault {
        name: "epsilon_outside_the_root",
        properties: &["batch_norm"],
        minimal: &[("outer", 1), ("inner", 1)],
        file: "src/kernels/norm/batch.rs",
        edits: &[(
            "(variance.get(at) + self.epsilon).sqrt()",
            "(if $on { variance.get(at).sqrt() + self.epsilon } else { $found })",
        )],
    },
    // A batch of one should get no gradient.
    Fault {
        name: "batch_statistics_held_constant",
        properties: &["batch_norm_gradient"],
        minimal: &[("outer", 1), ("inner", 1)],
        file: "src/kernels/norm/batch.rs",
        edits: &[("statistics, epsilon, true)", "statistics, epsilon, !$on)")],
    },
    // Index -1 of two entries.
    Fault {
        name: "negative_index_clamped",
        properties: &["gather"],
        minimal: &[("entries", 2), ("indices", 1)],
        file: "src/kernels/gather/codelets.rs",
        edits: &[("index.rem_euclid(size)", "(if $on { index.max(0) } else { $found })")],
    },
    Fault {
        name: "repeated_index_overwrites",
        properties: &["gather_gradient"],
        minimal: &[("entries", 1), ("indices", 2)],
        file: "src/kernels/gather/codelets.rs",
        edits: &[("*sum += term", "if $on { *sum = *term } else { $found }")],
    },
    // A row of length 0 takes a step.
    Fault {
        name: "lstm_runs_past_the_length",
        properties: &["lstm_forward"],
        minimal: &[("steps", 1), ("batch", 1), ("inputs", 0), ("hidden", 1)],
        file: "src/kernels/lstm/clock.rs",
        edits: &[("step < *length as usize", "$found + usize::from($on)")],
    },
    Fault {
        name: "output_peephole_has_no_gradient",
        properties: &["lstm_backward", "lstm_training"],
        minimal: &[("steps", 1), ("batch", 1), ("inputs", 0), ("hidden", 1)],
        file: "src/kernels/lstm/backward.rs",
        edits: &[("peepholes.add(Peepholes::OUTPUT, d_o, dc, room);", "if !$on { $found }")],
    },
    // A row of length 1 in two steps takes the padding for its initial state.
    Fault {
        name: "reversed_row_starts_in_padding",
        properties: &["lstm_update"],
        minimal: &[("steps", 2), ("batch", 1), ("inputs", 0), ("hidden", 1)],
        file: "src/kernels/lstm/update.rs",
        edits: &[(".filter(|_| cell.reverse", "$found && !$on")],
    },
    Fault {
        name: "depthwise_reads_the_first_group",
        properties: &["conv"],
        minimal: &[("groups", 2), ("len", 1), ("size", 1)],
        file: "src/kernels/conv/depthwise.rs",
        edits: &[("point[group]", "point[if $on { 0 } else { group }]")],
    },
    // In a narrow type, the groups after the last whole vector get the sums of earlier ones.
    Fault {
        name: "depthwise_stores_the_overlap",
        properties: &["conv"],
        minimal: &[("groups", 9), ("len", 1), ("size", 1)],
        file: "src/kernels/conv/depthwise.rs",
        edits: &[("&sums[own.start - first..]", "if $on { &sums[..own.len()] } else { $found }")],
    },
];
