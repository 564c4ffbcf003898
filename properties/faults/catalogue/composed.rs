//! Faults in the layers that the ONNX importer composes.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // One cached key, which the one query must see besides its own.
    Fault {
        name: "causal_mask_forgets_the_cache",
        properties: &["onnx_attention"],
        minimal: &[("inputs", 6)],
        file: "src/onnx/import/attention.rs",
        edits: &[("(self.cached + rows.start) as f64", "if $on { rows.start as f64 } else { $found }")],
    },
    // The values are right, but the gradient of a query that sees no key is NaN.
    Fault {
        name: "hidden_query_runs_its_softmax",
        properties: &["onnx_gradients"],
        minimal: &[("inputs", 4)],
        file: "src/onnx/import/attention.rs",
        edits: &[("or_zero(node, sees, bias)?", "if $on { bias } else { $found }")],
    },
    // A window of two channels looks back, not ahead.
    Fault {
        name: "even_response_window_leans_back",
        properties: &["onnx_norms"],
        minimal: &[("shape", 2), ("size", 2)],
        file: "src/onnx/import/norms.rs",
        edits: &[(
            "((size - 1) / 2, size / 2)",
            "(size / 2 - usize::from(!$on && size % 2 == 0), size / 2 - usize::from($on && size % 2 == 0))",
        )],
    },
    // Two steps, of which a row has one.
    Fault {
        name: "state_runs_on_past_its_length",
        properties: &["onnx_recurrent"],
        minimal: &[("shape", 2), ("inputs", 5)],
        file: "src/onnx/import/recurrent.rs",
        edits: &[("select(is_live, next, state)", "select(is_live, next, if $on { next } else { state })")],
    },
    // Two elements shrink to one, which lies halfway between them.
    Fault {
        name: "nearest_tie_goes_up",
        properties: &["onnx_images"],
        minimal: &[("shape", 2), ("inputs", 4)],
        file: "src/onnx/import/resize.rs",
        edits: &[("(at - 0.5).ceil()", "if $on { (at + 0.5).floor() } else { $found }")],
    },
    // Of two bins, the last is its own mirror image.
    Fault {
        name: "last_bin_counts_twice",
        properties: &["onnx_signals"],
        minimal: &[("shape", 4)],
        file: "src/onnx/import/signal.rs",
        edits: &[("2 * bin % len == 0", "$on && bin == 0 || !$on && $found")],
    },
    // The first sum of products of 255 to pass 2^24.
    Fault {
        name: "integer_product_is_summed_in_f32",
        properties: &["onnx_quantised"],
        minimal: &[("shape", 259), ("inputs", 2)],
        file: "src/onnx/import/exact.rs",
        edits: &[("depth <= EXACT_TERMS", "$found || $on")],
    },
];
