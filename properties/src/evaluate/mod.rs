//! A model in f64, op by op, on the oracles, and the bound that each op's output must keep on the device.
//!
//! [`Step::values`] rounds nothing, so a cast between floats is the identity. [`Step::expected`] takes the inputs as
//! exact, which they are when they are the device's own: a bound is then as tight in the last layer as in the first.

mod bounds;
mod composite;
mod layers;
mod layout;
mod oracle;
mod products;
mod updates;
mod value;

use tilewright::DType;
use tilewright::model::{Model, Op, OpKind, Options, Origin, TensorId, TensorInfo};
use tilewright_oracles::OutOfRange;
pub(crate) use value::Value;

use crate::bound::{Bounded, Overflow, Rounding};
use crate::device::values;

/// An output's ideal values and, for floats, their bounds. Integers must match.
pub(crate) type Expected = (Value, Option<ndarray::ArrayD<Bounded>>);

/// The options of a session that bear on its errors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arithmetic {
    pub(crate) stochastic: bool,
    pub(crate) overflow: Overflow,
    /// The partial sums of products in f16.
    pub(crate) half_partials: DType,
}

impl Arithmetic {
    const IEEE: Self = Self { stochastic: false, overflow: Overflow::Infinity, half_partials: DType::F32 };

    pub(crate) fn of(options: &Options) -> Self {
        let (rounding, overflow, half_partials) = options.half_arithmetic();
        let same = [Overflow::Saturate, Overflow::Nan].into_iter().find(|&ours| overflow == ours.into());
        let stochastic = rounding == tilewright::Rounding::Stochastic;
        Self { stochastic, overflow: same.unwrap_or(Overflow::Infinity), half_partials }
    }

    fn partials(self, operands: DType) -> DType {
        if operands == DType::F16 { self.half_partials } else { DType::F32 }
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
    NotAClass(i64),
    #[error("length {0} exceeds the steps")]
    TooLong(i64),
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
}

/// One op, with values for its inputs.
pub(crate) struct Step<'a> {
    model: &'a Model,
    op: &'a Op,
    inputs: Vec<Value>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(model: &'a Model, op: &'a Op, value_of: impl FnMut(TensorId) -> Value) -> Self {
        Self { model, op, inputs: op.inputs().iter().copied().map(value_of).collect() }
    }

    /// What the device must give, if it `got` these outputs. They settle only what no oracle can know: which elements
    /// a dropout drops, and the state from which each step of an LSTM starts.
    pub(crate) fn expected(
        &self,
        got: &[Value],
        arithmetic: Arithmetic,
    ) -> Result<Vec<Expected>, Unevaluated> {
        if let Some(expected) = self.composite(Some(got), arithmetic)? {
            return Ok(expected);
        }
        let ideal = self.values_like(got)?;
        let bounds = self.bounds(&ideal, arithmetic);
        Ok(ideal.into_iter().zip(bounds).collect())
    }

    pub(crate) fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    fn kind(&self) -> &OpKind {
        self.op.kind()
    }

    fn input(&self, slot: usize) -> &TensorInfo {
        &self.model.tensors()[self.op.inputs()[slot].index()]
    }

    pub(crate) fn output(&self, slot: usize) -> &TensorInfo {
        &self.model.tensors()[self.op.outputs()[slot].index()]
    }

    fn floats<const N: usize>(&self) -> [&ndarray::ArrayRefD<f64>; N] {
        std::array::from_fn(|slot| self.inputs[slot].floats())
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
        Some(Step { model: self.model, op, inputs })
    }
}
