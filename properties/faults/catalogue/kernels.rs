//! Faults in rounding, and in the basic kernels and their planners.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // One value between two f16s.
    Fault {
        name: "truncation_for_rounding",
        properties: &["elementwise_cast", "scaled_add", "model_random_inference"],
        minimal: &[("shape", 1)],
        file: "src/numeric/rounding.rs",
        edits: &[(
            "Rounding::Nearest => to_nearest",
            "Rounding::Nearest if $on => {
                out.iter_mut().zip(values).for_each(|(out, &value)| *out = W::of(encoding.with_noise(value, 0)))
            }
            $found",
        )],
    },
    // One result under 2^-14.
    Fault {
        name: "subnormals_flushed",
        properties: &["elementwise_unary"],
        minimal: &[("shape", 1)],
        file: "src/numeric/rounding.rs",
        edits: &[(
            "let largest = encoding.largest();",
            "if $on && encoding == Encoding::BINARY16 {
                out.iter_mut().filter(|x| (**x).into() & 0x7c00 == 0).for_each(|x| *x = W::of(0));
            }
            $found",
        )],
    },
    // One value under -65504.
    Fault {
        name: "saturation_loses_the_sign",
        properties: &["elementwise_cast"],
        minimal: &[("shape", 1)],
        file: "src/numeric/rounding.rs",
        edits: &[("largest.copysign(value)", "if $on { largest } else { $found }")],
    },
    // Two neighbours, which then always round the same way.
    Fault {
        name: "lanes_share_rounding_noise",
        properties: &["rounding_stochastic"],
        minimal: &[("len", 2)],
        file: "src/numeric/rounding.rs",
        edits: &[("(32 * lane)", "(if $on { 0 } else { 32 * lane })")],
    },
    // The second tile's saved state shows it, with nothing drawn.
    Fault {
        name: "tiles_share_a_generator_seed",
        properties: &["random", "rounding_stochastic"],
        minimal: &[("len", 0), ("tiles", 2)],
        file: "src/numeric/generator.rs",
        edits: &[("tile.0.wrapping_mul(16)", "(if $on { 0 } else { $found })")],
    },
    // One draw should move the state.
    Fault {
        name: "draw_leaves_the_generator",
        properties: &["random"],
        minimal: &[("len", 1)],
        file: "src/kernels/random/mod.rs",
        edits: &[("worker.generator = generator;", "if !$on { $found }")],
    },
    // C is scaled first, and 0 times NaN is NaN. That needs no term.
    Fault {
        name: "beta_zero_reads_c",
        properties: &["gemm"],
        minimal: &[("m", 1), ("k", 0), ("n", 1)],
        file: "src/kernels/gemm/mod.rs",
        edits: &[(
            "layout.multiply(graph, program, tiles, &a, &b, c)",
            "if $on && options.scaling.beta == 0.0 {
                let zero = graph.add_scalar(c.dtype(), 0.0)?;
                super::binary_in_place(graph, program, super::Binary::Mul, c, &zero)?;
                return Layout { options: options.beta(1.0), ..layout }.multiply(graph, program, tiles, &a, &b, c);
            }
            $found",
        )],
    },
    Fault {
        name: "k_zero_writes_nothing",
        properties: &["gemm"],
        minimal: &[("m", 1), ("k", 0), ("n", 1)],
        file: "src/kernels/gemm/mod.rs",
        edits: &[("if c.is_empty()", "$found || $on && self.plan.0[K].size == 0")],
    },
    // One product that f16 does not hold, stored in f32.
    Fault {
        name: "f32_partials_held_in_f16",
        properties: &["gemm"],
        minimal: &[("m", 1), ("k", 1), ("n", 1)],
        file: "src/kernels/gemm/mod.rs",
        edits: &[(
            "check_factor(\"gemm\", input)?;",
            "$found let options = if $on && input == DType::F16 { options.partials(input) } else { options };",
        )],
    },
    // Three terms, cut into shares of two and one.
    Fault {
        name: "short_last_share_of_k_dropped",
        properties: &["gemm"],
        minimal: &[("m", 1), ("k", 3), ("n", 1), ("tiles", 2), ("splits", 2)],
        file: "src/kernels/gemm/passes.rs",
        edits: &[(
            "plan.0[axis].range(index[axis]));",
            "$found let k = if $on && k.len() < plan.0[K].block { k.start..k.start } else { k };",
        )],
    },
    // The least budget is 200 bytes, which a row, a column and their sum in f32 exceed at 25 terms.
    Fault {
        name: "later_pass_restarts_the_sum",
        properties: &["gemm"],
        minimal: &[("m", 1), ("k", 25), ("n", 1)],
        file: "src/kernels/gemm/passes.rs",
        edits: &[("resumes: pass > 0", "$found && !$on")],
    },
    // The running sum is an f16, so a sum of ones stalls at 2048. Three terms already round twice.
    Fault {
        name: "f16_sum_stalls_at_2048",
        properties: &["reduce"],
        minimal: &[("shape", 3)],
        file: "src/kernels/reduce/codelets.rs",
        edits: &[(
            "with_lane!(self.input, L => self.run_on::<L>(fields, worker))",
            "if $on && self.input == DType::F16 && self.reduction == Reduction::Sum {
                let (x, mut out) = (fields.floats(0)?, fields.floats_mut(1)?);
                let outputs = out.current().len();
                for output in 0..outputs {
                    let terms = x.len() / outputs;
                    let at = |term| if self.by_columns { term * outputs + output } else { output * terms + term };
                    let add = |sum: f32, term| half::f16::from_f32(sum + x.get(at(term))).to_f32();
                    out.write(output, &[(0..terms).fold(0.0, add)], worker);
                }
                return Ok(());
            }
            $found",
        )],
    },
    // A mean counts its terms in f16.
    Fault {
        name: "f16_count_stalls_at_2048",
        properties: &["reduce"],
        minimal: &[("shape", 2049)],
        file: "src/kernels/reduce/mod.rs",
        edits: &[(
            "then_some(split.terms.shape()[1])",
            "$found.map(|count| if $on && dtype == DType::F16 { count.min(2048) } else { count })",
        )],
    },
    // One whole vector of eight, and one more.
    Fault {
        name: "remainder_lane_skipped",
        properties: &["reduce", "softmax", "layer_norm"],
        minimal: &[("shape", 9)],
        file: "src/kernels/lanes.rs",
        edits: &[(
            "let mut lanes = self.0;",
            "$found let rest = &rest[..rest.len().saturating_sub(usize::from($on && !groups.is_empty()))];",
        )],
    },
    Fault {
        name: "argmax_takes_the_last_tie",
        properties: &["reduce_argmax"],
        minimal: &[("shape", 2)],
        file: "src/kernels/reduce/codelets.rs",
        edits: &[("beats(value, best)", "if $on { !beats(best, value) } else { $found }")],
    },
    // One pair of integers with opposite signs.
    Fault {
        name: "modulo_takes_the_dividends_sign",
        properties: &["elementwise_binary"],
        minimal: &[("shape", 1)],
        file: "src/kernels/elementwise/ops.rs",
        edits: &[("(rest < 0) != (b < 0)", "$found && !$on")],
    },
    // One infinity or NaN on the side that is not chosen.
    Fault {
        name: "select_blends_by_multiplying",
        properties: &["elementwise_select"],
        minimal: &[("shape", 1)],
        file: "src/kernels/elementwise/codelet.rs",
        edits: &[("if c != 0.0 { a } else { b }", "if $on { c * a + (1.0 - c) * b } else $found")],
    },
    // Two groups of two that interleave.
    Fault {
        name: "all_gather_ignores_the_stride",
        properties: &["collective"],
        minimal: &[("shape", 1), ("members", 2), ("stride", 2)],
        file: "src/kernels/collective.rs",
        edits: &[("&result, groups.stride)", "&result, if $on { 1 } else { groups.stride })")],
    },
    // The least room holds eight items, and merging starts where `k` is over half of that.
    Fault {
        name: "top_k_stretch_counts_from_zero",
        properties: &["top_k"],
        minimal: &[("shape", 9), ("k", 5)],
        file: "src/kernels/top_k.rs",
        edits: &[("first + columns.start", "if $on { columns.start } else { $found }")],
    },
];
