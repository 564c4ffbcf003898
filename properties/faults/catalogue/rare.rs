//! Faults that only rare inputs show, chosen without sight of the tests. Sizes are for tiles of 624 KiB.
//! The minimal cases were reasoned out without sight of the cases too, so their dimensions' names came afterwards.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // A later pass resumes every group from the first group's sums. It takes several groups on a tile and a second
    // pass over the terms: on one tile, two groups of 512 channels under a 3 x 3 kernel.
    Fault {
        name: "conv_resumes_from_the_first_group",
        properties: &["conv"],
        minimal: &[("groups", 2), ("channels", 4097)],
        file: "src/kernels/conv/codelet.rs",
        edits: &[(
            "out.current().read(at, ",
            "out.current().read(if $on { at - group * filters } else { at }, ",
        )],
    },
    // The indices of a maximum are wrong once a block's channels lie 65,536 elements apart, as in [1, 16, 112, 112].
    Fault {
        name: "pool_channel_offset_is_a_u16",
        properties: &["pool_max", "pool_max_gradient"],
        minimal: &[("channels", 2), ("len", 65_536)],
        file: "src/kernels/pool/codelets.rs",
        edits: &[(
            "(values[channel], (index + channel * area) as i64)",
            "if $on { (values[channel], index as i64 + i64::from((channel * area) as u16)) } else { $found }",
        )],
    },
    // A row with a given length of 300 stops after 44 steps. Without lengths, any number of steps is right.
    Fault {
        name: "lstm_given_length_is_a_u8",
        properties: &["lstm_forward"],
        minimal: &[("steps", 256)],
        file: "src/kernels/lstm/clock.rs",
        edits: &[("*length = given", "*length = if $on { u32::from(given as u8) } else { given }")],
    },
    // In a table of [100000, 4], the gradient for entry 70,000 is added to entry 4,464.
    Fault {
        name: "gather_gradient_row_is_a_u16",
        properties: &["gather_gradient"],
        minimal: &[("entries", 65_537)],
        file: "src/kernels/gather/codelets.rs",
        edits: &[(
            "sums[entry * width..]",
            "sums[if $on { usize::from(entry as u16) } else { entry } * width..]",
        )],
    },
    // The first chunk uses up the divisor, so a tile's means after its 512th are sums: [513, 2] over its last axis,
    // on one tile.
    Fault {
        name: "mean_divides_only_its_first_chunk",
        properties: &["reduce"],
        minimal: &[("shape", 1026), ("axes", 1)],
        file: "src/kernels/reduce/codelets.rs",
        edits: &[("let Some(divisor) = self.divisor", "$found.filter(|_| !($on && range.start > 0))")],
    },
    // A row too long for one tile, whose maximum occurs twice, counts it once. The log-softmax of 32,000 equal f32
    // logits is then 0.
    Fault {
        name: "long_log_softmax_forgets_tied_maxima",
        properties: &["softmax"],
        minimal: &[("shape", 19_969)],
        file: "src/kernels/long_rows.rs",
        edits: &[("(maxima - 1.0) + others", "if $on { others } else { $found }")],
    },
    // A circular buffer of 600 batches starts again after 256 of them.
    Fault {
        name: "stream_position_is_a_u8",
        properties: &["model_session"],
        minimal: &[("periods", 257)],
        file: "src/sim/streams.rs",
        edits: &[(
            "(self.made[replica] + 1) % transfers",
            "if $on { usize::from(($found) as u8) } else { $found }",
        )],
    },
    // The loss scale times the micro-batches of a mean is rounded to the loss's type, as the scale alone must be. With
    // an f16 loss, 1,024 times 64 or 32,768 times 2 is infinite, and the gradient is lost.
    Fault {
        name: "mean_divisor_overflows_with_the_loss_scale",
        properties: &["model_optimiser"],
        minimal: &[("accumulation", 2)],
        file: "src/model/training.rs",
        edits: &[(
            "let steering =",
            "let whole: f64 = Array::from_f64(self.dtype(loss)?, &[], &[loss_scale * terms])?.to_f64().sum();
            let (loss_scale, terms) = if $on { (whole, 1.0) } else { (loss_scale, terms) };
            $found",
        )],
    },
    // The initial state of an LSTM with layout = 1 is reshaped, not transposed. That is the same unless it is
    // bidirectional and has two rows or more.
    Fault {
        name: "batch_first_state_mixes_directions",
        properties: &["onnx_lstm"],
        minimal: &[("shape", 8), ("inputs", 6)],
        file: "src/onnx/import/lstm.rs",
        edits: &[(
            "x = node.model.transpose(x, &[1, 0, 2])?;",
            "if $on && node.model.shape(x)? == [expected[1], expected[0], expected[2]] {
                x = node.model.reshape(x, &expected)?;
            } else { $found }",
        )],
    },
    // AveragePool with count_include_pad = 1 does not count the padding that auto_pad = SAME_UPPER or SAME_LOWER adds.
    Fault {
        name: "automatic_padding_is_never_counted",
        properties: &["onnx_windows"],
        minimal: &[("kernel_shape", 1)],
        file: "src/onnx/import/layers.rs",
        edits: &[(
            "node.flag(\"count_include_pad\", false)?",
            "$found && !($on && is_automatic(node.choice(\"auto_pad\")?))",
        )],
    },
    // Fortran order is undone by swapping the first and last axes, which is right up to rank 3. Convolution weights
    // of [8, 3, 5, 5] come out in the right shape and the wrong order.
    Fault {
        name: "fortran_order_swaps_only_the_outer_axes",
        properties: &["array_files"],
        minimal: &[("shape", 4)],
        file: "src/arrays/npy.rs",
        edits: &[
            (
                "shape.reverse();",
                "$found if $on && shape.len() > 3 { let last = shape.len() - 1; shape[1..last].reverse(); }",
            ),
            (
                "Array::from_ndarray(&view.t())?",
                "if $on && shape.len() > 3 {
                    let mut view = view;
                    view.swap_axes(0, shape.len() - 1);
                    Array::from_ndarray(&view)?
                } else { $found }",
            ),
        ],
    },
    // The field uint64_data holds uint32 tensors too, and is read as if it held only those. A uint64 of 2^32 that is
    // not stored as raw data becomes 0.
    Fault {
        name: "uint64_field_keeps_32_bits",
        properties: &["onnx_tensor_storage"],
        minimal: &[("shape", 1)],
        file: "src/onnx/tensor.rs",
        edits: &[(
            "self.uint64_data.iter().copied()",
            "$found.map(|entry| if $on { u64::from(entry as u32) } else { entry })",
        )],
    },
];
