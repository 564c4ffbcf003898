//! Device programs as small values.
//!
//! Every number is read modulo whatever it chooses among, so any edit of a case, such as taking out a step or a
//! variable, gives another valid case.

use proptest::collection::vec;
use proptest::prelude::{BoxedStrategy, Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::DType;

use crate::strategy;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub tiles: u8,
    pub replicas: u8,
    pub threaded: bool,
    /// Only two, so that most variables have others to be copied to.
    pub dtypes: [DType; 2],
    pub variables: Vec<Variable>,
    /// Each may call those before it.
    pub functions: Vec<Vec<Step>>,
    pub programs: Vec<Vec<Step>>,
    pub runs: Vec<Run>,
    pub seed: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variable {
    pub role: Role,
    pub second_dtype: bool,
    pub rows: u8,
    pub columns: u8,
    pub mapping: Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// Each program loads it before reading it, so it may share memory.
    Temporary,
    /// Nothing is done for it: a program may read what an earlier run left, or poison.
    Plain,
    Initialised,
    Constant,
    /// The host reads it after every run, and writes it before some.
    Host,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mapping {
    Tile(u8),
    Rows { grain: u8, first: u8 },
    Columns { grain: u8, first: u8 },
    Scattered { run: u8 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct View {
    pub variable: u8,
    pub ops: Vec<ViewOp>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ViewOp {
    Reverse { axis: u8 },
    Transpose,
    Slice { axis: u8, start: u8, len: u8, skip: u8 },
    Reshape { rows: u8 },
    Roll { axis: u8, by: u8 },
    Join { variable: u8 },
    Broadcast { times: u8 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Send(View),
    Load(View),
    Discard(View),
    Copy {
        from: View,
        to: View,
    },
    /// A copy within one variable, which usually overlaps.
    Shuffle {
        from: Vec<ViewOp>,
        to: View,
    },
    Execute(Vec<Vertices>),
    /// A compute set that some earlier step runs too.
    Rerun(u8),
    Call(u8),
    Abort,
    Repeat {
        count: u8,
        body: Vec<Step>,
    },
    If {
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    While {
        condition: Vec<Step>,
        body: Vec<Step>,
    },
}

/// One vertex for each of `parts` equal pieces of the fields' views.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vertices {
    pub fields: Vec<(Access, View)>,
    pub parts: u8,
    /// Without one, a vertex goes where its first field starts.
    pub tile: Option<u8>,
    pub tile_step: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Input,
    Output,
    InOut,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Run {
    pub program: u8,
    pub write_first: bool,
}

/// Several programs with control flow, run in any order.
pub(super) fn whole_programs() -> impl Strategy<Value = Case> {
    let programs = |variables, view: BoxedStrategy<View>| {
        cases(variables, vec(vec(step(1, &view), 0..4), 0..4), vec(vec(step(2, &view), 0..9), 1..4))
    };
    // Liveness only has work to do where variables are overwritten whole, so half of the cases do nothing else.
    let whole = (0..8u8).prop_map(|variable| View { variable, ops: Vec::new() });
    let role = select(&[Role::Temporary, Role::Plain][..]);
    let unpinned = (variable(), role).prop_map(|(variable, role)| Variable { role, ..variable });
    prop_oneof![
        programs(vec(variable().boxed(), 1..9), view()),
        programs(vec(unpinned.boxed(), 1..9), whole.boxed())
    ]
}

/// A few steps crowded onto one or two variables, so that their views often meet or nearly do.
pub(super) fn crowded_steps() -> impl Strategy<Value = Case> {
    let narrow = || (0..2u8, vec(slice(), 1..3), vec(view_op(), 0..3));
    let narrow = || narrow().prop_map(|(variable, a, b)| View { variable, ops: [b, a].concat() });
    let step = prop_oneof![
        3 => vec(vertices(narrow().boxed()), 1..4).prop_map(Step::Execute),
        1 => (vec(view_op(), 0..3), narrow()).prop_map(|(from, to)| Step::Shuffle { from, to }),
    ];
    let read_back = variable().prop_map(|variable| Variable { role: Role::Host, ..variable });
    cases(vec(read_back, 1..3), Just(Vec::new()), vec(vec(step, 1..4), 1))
}

fn cases(
    variables: impl Strategy<Value = Vec<Variable>>,
    functions: impl Strategy<Value = Vec<Vec<Step>>>,
    programs: impl Strategy<Value = Vec<Vec<Step>>>,
) -> impl Strategy<Value = Case> {
    let dtype = || select(crate::device::values::device_types());
    let run = (0..6u8, any::<bool>()).prop_map(|(program, write_first)| Run { program, write_first });
    let machine = (
        prop_oneof![4 => 1..=4u8, 1 => 5..=64u8],
        prop_oneof![5 => Just(1u8), 1 => 2..=3u8],
        proptest::bool::weighted(0.15),
    );
    (programs, functions, vec(run, 1..6), variables, machine, [dtype(), dtype()], any::<u32>()).prop_map(
        |(programs, functions, runs, variables, (tiles, replicas, threaded), dtypes, seed)| Case {
            tiles,
            replicas,
            threaded,
            dtypes,
            variables,
            functions,
            programs,
            runs,
            seed,
        },
    )
}

fn variable() -> impl Strategy<Value = Variable> {
    use Role::*;
    let role = prop_oneof![4 => Just(Temporary), 3 => select(&[Plain, Initialised, Constant, Host][..])];
    let mapping = prop_oneof![
        (0..8u8).prop_map(Mapping::Tile),
        (1..9u8, 0..8u8).prop_map(|(grain, first)| Mapping::Rows { grain, first }),
        (1..9u8, 0..8u8).prop_map(|(grain, first)| Mapping::Columns { grain, first }),
        (1..9u8).prop_map(|run| Mapping::Scattered { run }),
    ];
    let side = || strategy::size(0, 13).prop_map(|side| side as u8);
    (role, proptest::bool::weighted(0.3), side(), side(), mapping).prop_map(
        |(role, second_dtype, rows, columns, mapping)| Variable {
            role,
            second_dtype,
            rows,
            columns,
            mapping,
        },
    )
}

fn slice() -> impl Strategy<Value = ViewOp> {
    (0..3u8, 0..13u8, 0..13u8, prop_oneof![2 => Just(0), 1 => 1..4u8])
        .prop_map(|(axis, start, len, skip)| ViewOp::Slice { axis, start, len, skip })
}

fn view_op() -> impl Strategy<Value = ViewOp> {
    prop_oneof![
        2 => (0..3u8).prop_map(|axis| ViewOp::Reverse { axis }),
        3 => Just(ViewOp::Transpose),
        5 => slice(),
        3 => (1..9u8).prop_map(|rows| ViewOp::Reshape { rows }),
        2 => (0..3u8, 0..8u8).prop_map(|(axis, by)| ViewOp::Roll { axis, by }),
        2 => (0..8u8).prop_map(|variable| ViewOp::Join { variable }),
        1 => (0..4u8).prop_map(|times| ViewOp::Broadcast { times }),
    ]
}

fn view() -> BoxedStrategy<View> {
    let ops = prop_oneof![1 => Just(Vec::new()), 2 => vec(view_op(), 1..5)];
    (0..8u8, ops).prop_map(|(variable, ops)| View { variable, ops }).boxed()
}

fn vertices(view: BoxedStrategy<View>) -> impl Strategy<Value = Vertices> {
    let access = select(&[Access::Input, Access::Output, Access::InOut][..]);
    (vec((access, view), 1..4), 1..9u8, proptest::option::of(0..8u8), 0..3u8)
        .prop_map(|(fields, parts, tile, tile_step)| Vertices { fields, parts, tile, tile_step })
}

fn step(depth: usize, views: &BoxedStrategy<View>) -> BoxedStrategy<Step> {
    let view = || views.clone();
    let leaf = prop_oneof![
        24 => view().prop_map(Step::Send),
        12 => view().prop_map(Step::Load),
        3 => view().prop_map(Step::Discard),
        16 => (view(), view()).prop_map(|(from, to)| Step::Copy { from, to }),
        8 => (vec(view_op(), 0..3), view()).prop_map(|(from, to)| Step::Shuffle { from, to }),
        20 => vec(vertices(view()), 0..3).prop_map(Step::Execute),
        4 => (0..8u8).prop_map(Step::Rerun),
        12 => (0..3u8).prop_map(Step::Call),
        1 => Just(Step::Abort),
    ];
    if depth == 0 {
        return leaf.boxed();
    }
    let inner = step(depth - 1, views);
    let body = || vec(inner.clone(), 0..4);
    prop_oneof![
        9 => leaf,
        1 => (0..4u8, body()).prop_map(|(count, body)| Step::Repeat { count, body }),
        1 => (body(), body()).prop_map(|(then, otherwise)| Step::If { then, otherwise }),
        1 => (body(), body()).prop_map(|(condition, body)| Step::While { condition, body }),
    ]
    .boxed()
}
