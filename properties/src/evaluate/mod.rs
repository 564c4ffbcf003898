//! A model in f64, op by op, and the bound that each op's output must keep on the device, both from the ops'
//! [descriptions](crate::ops).
//!
//! [`Step::values`] rounds nothing, so a cast between floats is the identity. [`Step::expected`] takes the inputs as
//! exact, which they are when they are the device's own: a bound is then as tight in the last layer as in the first.

pub(crate) mod carried;
pub(crate) mod products;
mod stored;
mod value;

use ndarray::{ArrayD, ArrayRefD};
pub(crate) use stored::Stored;
use tilewright::DType;
use tilewright::model::{Model, Op, Options, Origin, TensorId, TensorInfo};
use tilewright_oracles::OutOfRange;
pub(crate) use value::{Value, in_order, reshaped};

use crate::Float;
use crate::bound::{Accuracy, Bounded, Overflow, Rounding};
use crate::device::values;
use crate::ops::{self, Bound, Description, Ideal};

/// An output's ideal values and, for floats, their bounds. Integers must match.
pub(crate) type Expected = (Value, Option<ArrayD<Bounded>>);

/// The options of a session that bear on its errors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arithmetic {
    pub(crate) stochastic: bool,
    pub(crate) overflow: Overflow,
    /// The partial sums that the session asks for.
    pub(crate) half_partials: DType,
    /// If the op runs on another runtime rather than the device, what that claims for its library functions.
    pub(crate) runtime: Option<Accuracy>,
}

impl Arithmetic {
    /// Rounding to nearest, with sums in f32.
    pub(crate) const IEEE: Self =
        Self { stochastic: false, overflow: Overflow::Infinity, half_partials: DType::F32, runtime: None };

    pub(crate) fn of(options: &Options) -> Self {
        let (rounding, overflow, half_partials) = options.half_arithmetic();
        let same = [Overflow::Saturate, Overflow::Nan].into_iter().find(|&ours| overflow == ours.into());
        let stochastic = rounding == tilewright::Rounding::Stochastic;
        Self { stochastic, overflow: same.unwrap_or(Overflow::Infinity), half_partials, runtime: None }
    }

    pub(crate) fn partials(self, operands: DType) -> DType {
        let allowed = if operands.is_storage_only() { DType::F16 } else { operands };
        if self.half_partials == allowed { allowed } else { DType::F32 }
    }

    pub(crate) fn rounding(self, dtype: DType) -> Rounding {
        Rounding::new(values::float(dtype).unwrap_or_default(), self.stochastic, self.overflow)
    }
}

/// Why an op has no values in f64.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unevaluated {
    #[error("it has no oracle")]
    NoOracle,
    #[error("label {0} is not a class")]
    NotAClass(i128),
    #[error("length {0} exceeds the steps")]
    TooLong(i128),
    #[error("the loop does not end")]
    Endless,
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
}

/// One op, with values for its inputs.
pub(crate) struct Step<'a> {
    model: &'a Model,
    op: &'a Op,
    inputs: Vec<Value>,
    on_replicas: Option<Value>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(model: &'a Model, op: &'a Op, value_of: impl FnMut(TensorId) -> Value) -> Self {
        Self { model, op, inputs: op.inputs().iter().copied().map(value_of).collect(), on_replicas: None }
    }

    /// Gives a collective op its first input on every replica, along a new first axis.
    pub(crate) fn among_replicas(self, on_replicas: Option<Value>) -> Self {
        Self { on_replicas, ..self }
    }

    pub(crate) fn description(&self) -> &'a dyn Description {
        ops::describe(self.op.kind()).1
    }

    /// The op's outputs in f64.
    pub(crate) fn values(&self) -> Result<Vec<Value>, Unevaluated> {
        self.description().oracle(self)
    }

    /// [`values`](Self::values), where a dropout drops what the device dropped in the outputs that it `got`.
    pub(crate) fn values_like(&self, got: &[Value]) -> Result<Vec<Value>, Unevaluated> {
        self.description().oracle_given(self, got)
    }

    /// Whether its elements are copies, on which no overflow mode bears.
    pub(crate) fn only_moves(&self) -> bool {
        matches!(self.description().bound(self), Bound::Copies)
    }

    /// What the device must give, if it `got` these outputs. They settle only what no oracle can know: which elements
    /// a dropout drops, and the state from which each step of an LSTM starts. Without them, errors are carried along.
    pub(crate) fn expected(
        &self,
        got: &[Value],
        arithmetic: Arithmetic,
    ) -> Result<Vec<Expected>, Unevaluated> {
        let description = self.description();
        let formula = match description.bound(self) {
            Bound::Chain(links) => return links(got, arithmetic),
            Bound::Formula(formula) => Some(formula),
            Bound::Copies => None,
        };
        let storing = Arithmetic { stochastic: arithmetic.stochastic && !description.draws(), ..arithmetic };
        let bounds = |slot: usize, values: &ArrayRefD<f64>| {
            let Some(formula) = &formula else { return values.mapv(Bounded::exact) };
            let tensor =
                description.updates().get(slot).map_or_else(|| self.output(slot), |&at| self.input(at));
            let rounding = storing.rounding(tensor.dtype());
            formula(&Ideal { slot, values, arithmetic }).mapv_into(|bound| bound.stored(rounding))
        };
        let expected = |(slot, ideal): (usize, Value)| match &ideal {
            Value::Floats(values) => (ideal.clone(), Some(bounds(slot, values))),
            Value::Integers(_) => (ideal, None),
        };
        let ideal = if got.is_empty() { self.values() } else { self.values_like(got) }?;
        Ok(ideal.into_iter().enumerate().map(expected).collect())
    }
}

/// What descriptions read.
impl Step<'_> {
    pub(crate) fn op(&self) -> &Op {
        self.op
    }

    pub(crate) fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The first `N` inputs, which must be floats.
    pub(crate) fn floats<const N: usize>(&self) -> [&ArrayRefD<f64>; N] {
        std::array::from_fn(|slot| self.inputs[slot].floats())
    }

    /// The first input on every replica, along a new first axis. There is none if the model runs on one alone.
    pub(crate) fn on_replicas(&self) -> Option<&Value> {
        self.on_replicas.as_ref()
    }

    pub(crate) fn input(&self, slot: usize) -> &TensorInfo {
        &self.model.tensors()[self.op.inputs()[slot].index()]
    }

    pub(crate) fn output(&self, slot: usize) -> &TensorInfo {
        &self.model.tensors()[self.op.outputs()[slot].index()]
    }

    /// The first output's shape.
    pub(crate) fn shape(&self) -> &[usize] {
        self.output(0).shape()
    }

    /// The first input's format.
    pub(crate) fn float(&self) -> Float {
        values::float(self.input(0).dtype()).expect("the op's shape rule asks for floats")
    }

    /// Values for the first output, which were worked out as floats and may be truths or positions.
    pub(crate) fn typed(&self, values: ArrayD<f64>) -> Value {
        Value::typed(values, self.output(0).dtype())
    }
}

/// The values of a model's tensors. Those of weights and constants are the model's own unless they are set.
#[derive(Clone)]
pub(crate) struct Evaluation<'a> {
    model: &'a Model,
    values: Vec<Option<Value>>,
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(model: &'a Model) -> Self {
        Self { model, values: vec![None; model.tensors().len()] }
    }

    pub(crate) fn set(&mut self, tensor: TensorId, value: Value) {
        self.values[tensor.index()] = Some(value);
    }

    /// Frees a tensor that will not be read again.
    pub(crate) fn forget(&mut self, tensor: TensorId) {
        self.values[tensor.index()] = None;
    }

    pub(crate) fn get(&self, tensor: TensorId) -> Option<Value> {
        self.values[tensor.index()].clone().or_else(|| match self.model.tensors()[tensor.index()].origin() {
            Origin::Weight(values) | Origin::Constant(values) => Some(values.into()),
            _ => None,
        })
    }

    /// `op` on the present values, if all its inputs have some.
    pub(crate) fn step(&self, op: &'a Op) -> Option<Step<'a>> {
        let inputs = op.inputs().iter().map(|&input| self.get(input)).collect::<Option<_>>()?;
        Some(Step { model: self.model, op, inputs, on_replicas: None })
    }
}
