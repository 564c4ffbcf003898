//! Why a size in the library has no mark.

/// A reason, and the constants that it covers, by the start of their path. A name may start or end with `*`.
type Reason = (&'static str, &'static [(&'static str, &'static str)]);

const REASONS: &[Reason] = &[
    (
        "Past it the input is refused, so no result lies behind it. A test of misuse or of bad input checks that.",
        &[
            ("src/arrays", "MAX_*"),
            ("src/compile", "MAX_*"),
            ("src/files", "MAX_*"),
            ("src/graph", "MAX_*"),
            ("src/kernels/lstm/checks.rs", "MAX_*"),
            ("src/model", "MAX_*"),
            ("src/graph", "CODELET_BYTES STEP_BYTES INTERVAL_BYTES"),
            ("src/model/limits.rs", "COMPILE_* COMPUTED_*"),
            ("src/model", "EVALUATION_BYTES COMPILE_BYTES"),
            ("src/numeric", "MAX_*"),
            ("src/onnx", "MAX_*"),
            ("src/outline", "*_LIMIT"),
            ("src/sim", "MAX_*"),
            ("src/target.rs", "MAX_*"),
        ],
    ),
    (
        "It prices cycles or bytes. That can only choose another plan, and the marks are on what plans do.",
        &[
            ("src", "*_CYCLES *_SLOTS *_WORK"),
            ("src/compile/planner", "*_BYTES CONTROL_BYTES_PER_OP"),
            ("src/graph/ledger.rs", "FIELD_BYTES MOVE_BYTES"),
            ("src/kernels", "BYTES_PER_CYCLE_SAVED"),
            ("src/kernels/conv/plan.rs", "PASS_BYTES"),
            ("src/kernels/elementwise/repeats.rs", "PATTERN_BYTES LOOP_BYTES"),
            ("src/kernels/gather/plan.rs", "PASS_BYTES MESSAGE_BYTES *_PER_CYCLE_SAVED"),
            ("src/kernels/gemm/plan.rs", "VERTEX_BYTES DESCRIPTOR_BYTES"),
            ("src/kernels/lstm", "ARITHMETIC CYCLES_PER_UNIT MESSAGES_PER_CYCLE_SAVED"),
            ("src/model/shard/spread.rs", "RECOMPUTED_BYTES_PER_BYTE"),
            ("src/model/structure/nesting.rs", "OP_BYTES"),
            ("src/target.rs", "EXCHANGE_BYTES_PER_CYCLE"),
        ],
    ),
    (
        "It is a planner's preference for the size of a share. Either way the same code runs, on another share.",
        &[
            ("src/kernels", "LEAST_* *_GRAIN GRAINS"),
            ("src/model/lower/balance.rs", "LEAST_SLACK"),
            ("src/kernels/gemm/plan.rs", "UNEVEN_SHARE"),
            ("src/kernels/top_k.rs", "STRETCHES"),
            ("src/onnx/external.rs", "LEAST_EXTERNAL_BYTES"),
            ("src/kernels/conv/passes.rs", "PIECES_PER_TILE"),
            ("src/kernels/lstm/plan.rs", "WINDOW_SOURCES"),
            ("src/kernels/gather/plan.rs", "TABLE_TO_CANDIDATES"),
        ],
    ),
    (
        "It limits the effort of a search, of a check or of an optional rewrite, each of which may stop anywhere.",
        &[
            ("src/compile/checker", "REPEATED_DEPTH"),
            ("src/kernels/elementwise/repeats.rs", "MOST_PATTERNS"),
            ("src/compile/repack.rs", "MOST_PAIRS MOST_ORDERS"),
            ("src/kernels/gemm/plan.rs", "FEW_PASSES MANY_VERTICES"),
            ("src/model/fit.rs", "MOST_HALVINGS PATIENCE NARROW_MISS FINER_* SMALL_EXECUTABLE_BYTES"),
            ("src/model/lower/sources.rs", "READERS_ASKED"),
            ("src/model/ops/control", "COPIED_ELEMENTS"),
            ("src/model/passes", "ALLOWED_GROWTH MERGED_ELEMENTS"),
            ("src/model/recompute.rs", "MOST_SEGMENTS"),
            ("src/model/shard/verify.rs", "TICKS_FOLLOWED"),
            ("src/outline", "PERIODS GROUP_SIZES LENIENT_ROUNDS SHORT_SCHEDULE"),
        ],
    ),
    (
        "It takes more ops than a random model has, so a test beside this file crosses it.",
        &[("src/model/ops/view.rs", "MOST_PARTS")],
    ),
    (
        "It is shrunk under test, where the importer's tests of layers cross it.",
        &[("src/onnx/import", "MOST_SCORES MOST_RUN_SUMS LONGEST_DIRECT")],
    ),
    (
        "The cases of `onnx_quantised` lie on either side of it, and a planted fault moves it.",
        &[("src/onnx/import/exact.rs", "EXACT_TERMS")],
    ),
    (
        "It takes more trips than a generated loop has, so `tests/model/control.rs` crosses it.",
        &[("src/kernels/stack.rs", "BLOCKS_IN_A_BUDGET")],
    ),
    (
        "It takes a chain of views that random models seldom have, so `tests/model/tangles.rs` crosses it.",
        &[("src/kernels/rearrange.rs", "UNTANGLED_PER_TILE")],
    ),
    (
        "It cuts up values, not tensors. The importer's tests of integers cover their whole range.",
        &[("src/onnx/import", "DIGIT* BASE BITS_PER_STEP")],
    ),
    (
        "It bounds the memory of a search that runs only to word an error.",
        &[("src/onnx/trainer", "BYTES_PER_RUN")],
    ),
    (
        "It is a few elements or bytes, so that nearly every case lies on both sides of it.",
        &[("src/kernels/gemm/microkernel.rs", "ROWS PANELS"), ("src/target.rs", "VECTOR_BYTES WORD_BYTES")],
    ),
    (
        "It only hints at the host's caches.",
        &[("src/sim", "CACHE_LINE LOOKAHEAD PREFETCHED_BYTES STRETCHES_PER_THREAD")],
    ),
    (
        "The law of threads spreads every step, whatever its size.",
        &[("src/sim/replica.rs", "WAKING_STRETCHES")],
    ),
    (
        "It is room, and what fills the room is marked.",
        &[
            ("src/graph/fields.rs", "*STAGING_FLOATS"),
            ("src/kernels/lstm/slab.rs", "SLABS"),
            ("src/sim/multicast.rs", "SLOT_ROOM"),
        ],
    ),
    (
        "It shapes a message or a page, which has a snapshot or a test in a browser.",
        &[
            ("src", "SHOWN* LISTED_* DEBUG_ELEMENTS"),
            ("src/onnx", "NAMED_IN_CYCLE"),
            ("src/outline/view.rs", "WIDEST_ALIGNED_LABEL"),
            ("src/sim", "OPEN_ROWS HISTOGRAM_* ROW_HEIGHT COLOURS MOST_STEPS MOST"),
            ("src/compile/account.rs", "LARGEST"),
        ],
    ),
    (
        "It is no size, but a position, a code or a fixed count.",
        &[
            ("src/kernels", "BATCH GROUPS M K N FILTERS CHANNELS"),
            ("src/kernels", "SPATIAL COEFFICIENTS STATE_WORDS MASKED_LABEL"),
            ("src/kernels/lstm", "FORGET INPUT OUTPUT"),
            ("src/model/ops", "CHANNELS *_STRIDE"),
            ("src/numeric", "WARM_UP MODE SINGLE_*"),
            ("src/onnx", "*OPSET IR_VERSION EXTERNAL PEEPHOLE_ORDER"),
            ("src/onnx/proto.rs", "*"),
            ("src/outline", "FORMAT_VERSION BEYOND"),
            ("src/sim", "POISON LANDED"),
        ],
    ),
];

pub fn entries() -> impl Iterator<Item = (&'static str, &'static str)> {
    let places = REASONS.iter().flat_map(|(_, places)| *places);
    places.flat_map(|&(place, patterns)| patterns.split(' ').map(move |pattern| (place, pattern)))
}

pub fn covers(pattern: &str, name: &str) -> bool {
    super::matches(pattern, name) || pattern.strip_prefix('*').is_some_and(|end| name.ends_with(end))
}

pub fn of(file: &str, name: &str) -> Option<&'static str> {
    let applies = |&(place, patterns): &(&str, &str)| {
        file.starts_with(place) && patterns.split(' ').any(|pattern| covers(pattern, name))
    };
    REASONS.iter().find(|(_, places)| places.iter().any(applies)).map(|(reason, _)| *reason)
}
