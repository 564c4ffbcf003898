//! Faults in autodiff, the optimisers, the model's passes and outlining.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // One value stretched to two, of which only the first hands its gradient back.
    Fault {
        name: "broadcast_gradient_not_summed",
        properties: &["model_gradient"],
        minimal: &[("shape", 2)],
        file: "src/model/ops/reduce.rs",
        edits: &[(
            "if axes.is_empty() { x }",
            "if $on { axes.iter().try_fold(x, |x, &axis| self.slice(x, axis, 0..1))? } else $found",
        )],
    },
    // One value that is read twice.
    Fault {
        name: "fan_out_keeps_one_gradient",
        properties: &["model_gradient", "model_random_gradients"],
        minimal: &[("shape", 1)],
        file: "src/model/autodiff.rs",
        edits: &[("self.add(earlier, part)?", "if $on { part } else { $found }")],
    },
    Fault {
        name: "adam_step_off_by_one",
        properties: &["model_optimiser", "model_random_training"],
        minimal: &[("len", 1), ("steps", 1)],
        file: "src/kernels/descent.rs",
        edits: &[("step as f32 * self.log", "(step + u32::from($on)) as f32 * self.log")],
    },
    Fault {
        name: "replicas_averaged_not_summed",
        properties: &["replica_batches"],
        minimal: &[("replicas", 2), ("layers", 1)],
        file: "src/model/ops/update.rs",
        edits: &[("if self.mean", "$found || $on")],
    },
    // A layer's result, and a second layer whose backward pass reads both it and a view of it.
    Fault {
        name: "in_place_ignores_views",
        properties: &["model_outlining", "model_random_training"],
        minimal: &[("block", 2), ("repeats", 1)],
        file: "src/model/passes/in_place.rs",
        edits: &[("filter(|_| op.traits().view", "$found && !$on")],
    },
    // Two weights, whose updates share a function.
    Fault {
        name: "call_drops_a_weight_update",
        properties: &["model_outlining"],
        minimal: &[("block", 1), ("repeats", 2)],
        file: "src/model/lower/functions.rs",
        edits: &[("modified.contains(&id)", "$found && !$on")],
    },
    // Two calls, one of them entered with the other class's generator state.
    Fault {
        name: "call_keeps_the_wrong_generator",
        properties: &["replica_weights"],
        minimal: &[("replicas", 2), ("block", 1), ("repeats", 2), ("draws", 1)],
        file: "src/model/lower/functions.rs",
        edits: &[("self.generators.switch(block, body.entry);", "if !$on { $found }")],
    },
    // A sum of two micro-batches' gradients is taken to be the same on two replicas.
    Fault {
        name: "written_state_labelled_equal",
        properties: &["replica_labels"],
        minimal: &[("replicas", 2), ("accumulation", 2), ("block", 1), ("draws", 1)],
        file: "src/model/replicas.rs",
        edits: &[("chain(op.modified())", "chain(op.modified().into_iter().filter(|_| !$on))")],
    },
    // A chain of five ops, in which only one of two pairs has its inner tensor anchored.
    Fault {
        name: "match_ignores_what_escapes",
        properties: &["outline_exhaustive"],
        minimal: &[("most_ops", 5), ("layers", 3), ("layer", 2), ("quirks", 1)],
        file: "src/outline/wiring.rs",
        edits: &[("last < right.end", "$found && !$on")],
    },
    // Two like ops, one of them anchored.
    Fault {
        name: "anchor_not_a_result",
        properties: &["outline_fast"],
        minimal: &[("most_ops", 2), ("layers", 2), ("quirks", 1)],
        file: "src/outline/wiring.rs",
        edits: &[("self.links[slot].last = BEYOND;", "if !$on { $found }")],
    },
    // Three like ops, of which the last two are to stay together.
    Fault {
        name: "cut_at_a_matchs_end_is_free",
        properties: &["outline_keep_together"],
        minimal: &[("most_ops", 3), ("layers", 2), ("layer", 2), ("ranges", 1)],
        file: "src/outline/cuts.rs",
        edits: &[("ops.end < range.end", "$found && !$on")],
    },
];
