//! Faults in recomputation, sharding and pipelining.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // The first chip's activation waits two ticks for its gradient, while the next micro-batch makes another.
    Fault {
        name: "stash_is_one_place_short",
        properties: &["model_chips_training"],
        minimal: &[("chips", 2), ("accumulation", 2), ("steps", 2), ("stages", 2)],
        file: "src/model/shard/stages.rs",
        edits: &[("(reader.tick - lender.tick).min(self.counts[1])", "($found - usize::from($on)).max(1)")],
    },
    // A dropout, and an op whose gradient reads its result.
    Fault {
        name: "recomputed_mask_is_drawn_afresh",
        properties: &["model_chips_training"],
        minimal: &[("steps", 2)],
        file: "src/model/recompute.rs",
        edits: &[(
            "model.add_op(op.kind, &inputs)",
            "match &op.kind {
                super::OpKind::Dropout(mask) if $on => model.dropout(inputs[0], mask.keep).map(|y| vec![y]),
                _ => $found,
            }",
        )],
    },
    // An op of two operands that do not commute, and an op whose gradient reads its result.
    Fault {
        name: "recomputed_operands_change_places",
        properties: &["model_chips_training"],
        minimal: &[("steps", 2)],
        file: "src/model/recompute.rs",
        edits: &[(
            r#"let name = op.name.as_ref()"#,
            "let inputs = match inputs[..] {
                [a, b] if $on && model.info(a).ty == model.info(b).ty => vec![b, a],
                _ => inputs,
            };
            $found",
        )],
    },
    // A chip's forward stage fills the place that its backward stage has yet to read.
    Fault {
        name: "stash_is_filled_before_it_is_read",
        properties: &["model_chips_training"],
        minimal: &[("chips", 2), ("accumulation", 3), ("steps", 2), ("stages", 2)],
        file: "src/model/shard/timetable.rs",
        edits: &[("Vec::from_iter(due.rev())", "if $on { Vec::from_iter(due) } else { $found }")],
    },
    Fault {
        name: "pipeline_is_not_drained",
        properties: &["model_chips_inference", "model_chips_training"],
        minimal: &[("chips", 2), ("batches", 2)],
        file: "src/model/shard/timetable.rs",
        edits: &[(
            "(count - 1) * stride + length",
            "$found - usize::from($on && self.pipelined && count > 1)",
        )],
    },
    Fault {
        name: "stages_use_one_place_of_the_stash",
        properties: &["model_chips_training", "model_chips_inference"],
        minimal: &[("chips", 2), ("accumulation", 2), ("steps", 2), ("stages", 2)],
        file: "src/model/lockstep.rs",
        edits: &[("job.micro_batch % variants.len()", "if $on { 0 } else { $found }")],
    },
    // The second update of a step also follows the first one's gradients.
    Fault {
        name: "chips_keep_the_last_gradients",
        properties: &["model_chips_training"],
        minimal: &[("chips", 2), ("batches", 2), ("accumulation", 2)],
        file: "src/model/lockstep.rs",
        edits: &[("clock.together(clearing(1))?;", "if !$on || round == 0 { $found }")],
    },
    Fault {
        name: "chips_send_anchors_a_batch_early",
        properties: &["model_chips_inference"],
        minimal: &[("chips", 2), ("batches", 2)],
        file: "src/model/lockstep.rs",
        edits: &[(
            "(batch + 1).is_multiple_of(period)",
            "(batch + usize::from(!$on)).is_multiple_of(period)",
        )],
    },
    // A product of an input and a weight is taken to be the same in every micro-batch, and gets no stash.
    Fault {
        name: "activation_is_taken_for_a_constant",
        properties: &["model_chips_training"],
        minimal: &[("chips", 2), ("accumulation", 2), ("steps", 2), ("stages", 2)],
        file: "src/model/shard/stages.rs",
        edits: &[(
            "op.inputs.iter().all(|input| steady[input.index()])",
            "($found || $on && op.inputs.iter().any(|input| steady[input.index()]))",
        )],
    },
    // The seed is sent to another chip as it stands after its stage, and not as that stage read it.
    Fault {
        name: "link_sends_the_changed_state",
        properties: &["model_chips_inference", "model_chips_training"],
        minimal: &[("chips", 2), ("steps", 2), ("stages", 2)],
        file: "src/model/shard/stages.rs",
        edits: &[("None if may_change", "$found && !$on")],
    },
    // A stage takes its update's noise from the generators of its own replica.
    Fault {
        name: "sharded_update_draws_differing_noise",
        properties: &["model_chips_replicas"],
        minimal: &[("chips", 2), ("replicas", 2)],
        file: "src/model/lower/generators.rs",
        edits: &[(
            "plan.class(op)",
            "if $on && plan.options.chips > 1 && plan.options.is_managed() { Class::Differing } else { $found }",
        )],
    },
];
