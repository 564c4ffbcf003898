//! Faults that show only past a block size or a counter's width, or in state that nothing has set.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // A second block of rows, and two grains of K for two passes. Only a plan for little memory makes them.
    Fault {
        name: "gemm_resumes_from_the_first_rows",
        properties: &["gemm"],
        minimal: &[("m", 145), ("k", 17)],
        file: "src/kernels/gemm/product.rs",
        edits: &[(
            "out.current().read(row_start(row),",
            "out.current().read(row_start(row) - if $on { rows.start * self.n } else { 0 },",
        )],
    },
    // One row of channels, one more than a chunk.
    Fault {
        name: "batch_norm_loses_its_chunk_offset",
        properties: &["batch_norm"],
        minimal: &[("outer", 513)],
        file: "src/kernels/norm/batch.rs",
        edits: &[("part.start * step", "if $on { 0 } else { $found }")],
    },
    // Tile 256 starts like tile 0, whether or not anything is drawn.
    Fault {
        name: "generators_seeded_with_a_narrow_tile",
        properties: &["random"],
        minimal: &[("tiles", 257), ("len", 0)],
        file: "src/sim/replica.rs",
        edits: &[("TileId::new(tile)", "TileId::new(if $on { usize::from(tile as u8) } else { tile })")],
    },
    Fault {
        name: "session_seeded_with_a_narrow_tile",
        properties: &["model_session"],
        minimal: &[("tiles", 257)],
        file: "src/model/session.rs",
        edits: &[("TileId::new(tile)", "TileId::new(if $on { usize::from(tile as u8) } else { tile })")],
    },
    Fault {
        name: "adam_step_stops_at_255",
        properties: &["model_optimiser"],
        minimal: &[("steps", 256)],
        file: "src/kernels/descent.rs",
        edits: &[(
            "fn correction(self, step: u32) -> f32 {",
            "$found let step = if $on { step.min(255) } else { step };",
        )],
    },
    // The first count that f16 does not hold.
    Fault {
        name: "mean_gradient_counts_in_f16",
        properties: &["model_gradient"],
        minimal: &[("shape", 2049)],
        file: "src/model/ops/reduce.rs",
        edits: &[(
            "model.scalar(DType::F32, count as f64)?",
            "if $on { model.scalar(x.dtype, count as f64).and_then(|count| model.converted(count, DType::F32))? } \
             else { $found }",
        )],
    },
];
