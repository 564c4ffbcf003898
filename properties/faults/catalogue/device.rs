//! Faults in exchange, liveness, allocation and the simulator.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // Two elements that change places.
    Fault {
        name: "overlapping_copy_not_staged",
        properties: &["views_and_copies"],
        minimal: &[("shape", 2), ("from", 1)],
        file: "src/compile/planner/copy.rs",
        edits: &[("to.overlaps(from)", "$found && !$on")],
    },
    Fault {
        name: "reversed_run_copied_forwards",
        properties: &["views_and_copies"],
        minimal: &[("shape", 2), ("from", 1)],
        file: "src/compile/planner/moves.rs",
        edits: &[("dim.there == 1", "($found || $on && dim.there == -1)")],
    },
    // One vertex, whose one field is on another tile.
    Fault {
        name: "in_out_field_not_fetched",
        properties: &["program", "gemm"],
        minimal: &[("tiles", 2), ("programs", 1), ("execute", 1), ("fields", 1)],
        file: "src/compile/planner/execute.rs",
        edits: &[("if access.reads()", "$found && !($on && access.writes())")],
    },
    // Two vertices on one tile, which each write one of two bytes.
    Fault {
        name: "workers_store_into_one_word",
        properties: &["program_races"],
        minimal: &[("columns", 2), ("execute", 1), ("fields", 1), ("parts", 2), ("ops", 1)],
        file: "src/compile/planner/execute.rs",
        edits: &[("whole_words || !writes", "$on || $found")],
    },
    // One field reads an element and a second writes it. Each of this property's views has an op.
    Fault {
        name: "write_after_read_not_a_race",
        properties: &["program_races"],
        minimal: &[("execute", 1), ("fields", 2), ("ops", 2)],
        file: "src/graph/overlap.rs",
        edits: &[("Some((_, reader)) if used.writes", "$found && !$on")],
    },
    // A load into one of two elements that the host reads.
    Fault {
        name: "partial_write_kills_a_variable",
        properties: &["program"],
        minimal: &[("variables", 1), ("columns", 2), ("programs", 1), ("ops", 1)],
        file: "src/compile/planner/mod.rs",
        edits: &[("effect.written == self.graph.variable(id).len", "($found || $on && effect.written > 0)")],
    },
    // Twice: send a, then load b over it.
    Fault {
        name: "value_dies_inside_its_loop",
        properties: &["program"],
        minimal: &[("variables", 2), ("programs", 1), ("count", 2), ("body", 2)],
        file: "src/compile/liveness.rs",
        edits: &[("self.lifetimes[variable].include(written, end);", "if !$on { $found }")],
    },
    // A load in one branch, and then a send, which finds the predicate in that memory.
    Fault {
        name: "one_branch_counts_as_both",
        properties: &["program"],
        minimal: &[("variables", 1), ("programs", 2), ("then", 1)],
        file: "src/compile/liveness.rs",
        edits: &[("otherwise.contains_key(v)", "$on || $found")],
    },
    // Load a, load b, load a, send b.
    Fault {
        name: "dormant_memory_given_away",
        properties: &["program"],
        minimal: &[("variables", 2), ("programs", 4)],
        file: "src/compile/allocate.rs",
        edits: &[("dormant.contains(other)", "$found && !$on")],
    },
    Fault {
        name: "repeat_of_zero_runs_once",
        properties: &["program"],
        minimal: &[("programs", 1), ("count", 0), ("body", 1)],
        file: "src/sim/control.rs",
        edits: &[("left: count", "left: count.max(u64::from($on))")],
    },
    // One loop or load on two replicas. A loop whose predicate never gets its 0 does not end.
    Fault {
        name: "stream_chunks_out_of_order",
        properties: &["program"],
        minimal: &[("replicas", 2), ("programs", 1)],
        file: "src/sim/streams.rs",
        edits: &[(
            "start..start + bytes",
            "let replica_first = replica % chunks * transfers + (self.made[replica] + transfers - 1) % transfers;
            let start = if $on && self.stream.direction != Direction::Output { replica_first * bytes } else { start };
            $found",
        )],
    },
    Fault {
        name: "replicas_share_a_stream_chunk",
        properties: &["program"],
        minimal: &[("replicas", 2), ("programs", 1)],
        file: "src/sim/streams.rs",
        edits: &[("replica % chunks", "if $on { 0 } else { $found }")],
    },
    // Four tiles in a square, each of whose operands two of them receive.
    Fault {
        name: "slot_keeps_an_earlier_multicast",
        properties: &["gemm"],
        minimal: &[("m", 2), ("k", 1), ("n", 2), ("tiles", 4), ("splits", 4)],
        file: "src/sim/memory/mod.rs",
        edits: &[(
            "self.held[slot.index as usize].replace(moves.start) != Some(moves.start)",
            "if $on { self.held[slot.index as usize].replace(moves.start).is_none() } else { $found }",
        )],
    },
];
