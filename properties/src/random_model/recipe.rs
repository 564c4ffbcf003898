//! A model as a list of steps. Every list is valid, since each step adapts whatever it is given.

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright::kernels::{Activation, Binary, Unary};

use crate::data::{Data, Kind};
use crate::kernels::elementwise::{BINARY, UNARY};
use crate::kernels::nonlinearity::any_activation;
use crate::{Float, strategy};

const MAX_STEPS: usize = 64;
/// A step cuts its operand down to this many elements, so that sizes cannot compound.
pub(super) const MAX_ELEMENTS: usize = 96;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Op {
    Identity,
    Reshape,
    Transpose,
    Expand,
    Slice,
    Concat,
    Pad,
    Cast(DType),
    Unary(Unary),
    Binary(Binary),
    Select,
    Activation(Activation),
    Softmax,
    Reduce,
    ArgMax,
    MatMul,
    Gather,
    L1,
    CrossEntropy,
    RowLoss,
    NormaliseImage,
    Dropout,
    LayerNorm,
    BatchNorm,
    MaxPool,
    AveragePool,
    Conv,
    Lstm,
    /// Starts a branch from a new source, which may be a constant for the compiler to fold.
    Source,
    /// The `steps` before this one, `times` more, on operands of the same types. Their weights may be `shared`.
    Repeat {
        steps: usize,
        times: usize,
        shared: bool,
    },
}

/// Where a step's further operands come from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operand {
    Input,
    Weight,
    Constant,
    /// A weight that another step reads too, if there is one.
    SharedWeight,
    /// The result this many steps before the latest.
    Result(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub(super) op: Op,
    /// The first operand is the result this many steps before the latest.
    pub(super) back: usize,
    pub(super) others: Operand,
    /// Settles axes, sizes and attributes, in turn. Those that are missing are 0, which is the plainest.
    pub(super) choices: Vec<usize>,
    pub(super) anchored: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    /// Of the first input.
    pub(super) dtype: Float,
    pub(super) shape: Vec<usize>,
    pub(super) steps: Vec<Step>,
    /// Whether roots, logarithms, powers and quotients may meet operands outside their domains.
    pub(super) wild: bool,
    pub(super) data: Data,
}

impl Recipe {
    pub(super) fn any(
        wild: impl Strategy<Value = bool>,
        kinds: impl Strategy<Value = Kind>,
    ) -> impl Strategy<Value = Self> {
        let shape = prop_oneof![3 => vec(1..6usize, 1..5), 1 => strategy::shape(4, MAX_ELEMENTS)];
        (strategy::float(), shape, vec(step(), 1..10), wild, Data::of(kinds))
            .prop_map(|(dtype, shape, steps, wild, data)| Self { dtype, shape, steps, wild, data })
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let repeats = |step: &Step| match step.op {
            Op::Repeat { steps, times, .. } => steps.saturating_mul(times).max(times),
            _ => 1,
        };
        if self.steps.iter().map(repeats).fold(0, usize::saturating_add) > 2 * MAX_STEPS
            || self.steps.len() > MAX_STEPS
        {
            return Err(format!("a model may have {MAX_STEPS} steps, and twice that with their repeats"));
        }
        if self.shape.len() > 5 || strategy::volume(&self.shape) > 1 << 12 {
            return Err(format!("{:?} has more than 5 axes or 4096 elements", self.shape));
        }
        Ok(())
    }

    /// The recipes with one step cut out, whose readers then read what it read.
    pub(super) fn without_a_step(&self) -> impl Iterator<Item = Self> {
        (0..self.steps.len()).rev().map(|cut| {
            let mut shorter = self.clone();
            let removed = shorter.steps.remove(cut);
            for (between, step) in shorter.steps[cut..].iter_mut().enumerate() {
                let rewire = |back: &mut usize| match (*back).cmp(&between) {
                    std::cmp::Ordering::Less => {}
                    std::cmp::Ordering::Equal => *back = back.saturating_add(removed.back),
                    std::cmp::Ordering::Greater => *back -= 1,
                };
                rewire(&mut step.back);
                if let Operand::Result(back) = &mut step.others {
                    rewire(back);
                }
                if let Op::Repeat { steps, .. } = &mut step.op {
                    *steps -= usize::from(*steps > between);
                }
            }
            shorter
        })
    }
}

fn step() -> impl Strategy<Value = Step> {
    let back = || prop_oneof![3 => Just(0), 1 => 1..5usize];
    let others = prop_oneof![
        1 => Just(Operand::Input),
        3 => Just(Operand::Weight),
        1 => Just(Operand::Constant),
        2 => Just(Operand::SharedWeight),
        3 => (0..4usize).prop_map(Operand::Result),
    ];
    (op(), back(), others, vec(0..60usize, 0..24), proptest::bool::weighted(0.2))
        .prop_map(|(op, back, others, choices, anchored)| Step { op, back, others, choices, anchored })
}

fn op() -> impl Strategy<Value = Op> {
    use DType::*;
    use Op::*;
    let layout = [Identity, Reshape, Transpose, Transpose, Expand, Slice, Slice, Concat, Pad, Source];
    let rows =
        [Select, Softmax, Reduce, Reduce, ArgMax, Gather, L1, CrossEntropy, Dropout, LayerNorm, BatchNorm];
    let arithmetic = [self::Binary::Add, self::Binary::Sub, self::Binary::Mul];
    prop_oneof![
        6 => select(layout.to_vec()),
        2 => select(&[F32, F16, F32, F16, F32, F16, I32, I64, U8, U32, Bool][..]).prop_map(Cast),
        3 => select(UNARY).prop_map(Unary),
        3 => select(BINARY).prop_map(Binary),
        2 => select(arithmetic.to_vec()).prop_map(Binary),
        3 => any_activation().prop_map(Activation),
        7 => select(rows.to_vec()),
        1 => select(vec![RowLoss, NormaliseImage]),
        6 => select(vec![MatMul, MatMul, MatMul, Conv, Conv, MaxPool, AveragePool, Lstm]),
        3 => (1..5usize, 1..4usize, proptest::bool::ANY).prop_map(|(steps, times, shared)| Repeat { steps, times, shared }),
    ]
}
