//! The ops whose kernels' properties give the values and the bounds together: LSTMs, row losses and images.

use ndarray::{ArrayRefD, Ix2, arr0};
use tilewright::kernels::Loss;
use tilewright::model::OpKind;
use tilewright::model::ops::Lstm;

use super::{Arithmetic, Expected, Step, Unevaluated, Value};
use crate::bound::Bounded;
use crate::device::{Device, values};
use crate::kernels::lstm::op::{Layer, Output};
use crate::kernels::{loss, normalise};

impl Step<'_> {
    /// `None` for any other op. An LSTM's steps start from the states that the device `got`.
    pub(super) fn composite(
        &self,
        got: Option<&[Value]>,
        arithmetic: Arithmetic,
    ) -> Result<Option<Vec<Expected>>, Unevaluated> {
        let stored = |bound: Bounded| bound.stored(arithmetic.rounding(self.output(0).dtype()));
        let floats = floats(&self.inputs);
        let outputs: Vec<Output> = match self.kind() {
            OpKind::Lstm(op) => {
                self.layer(op, &floats, arithmetic)?.forward(got.map(self::floats).as_deref())
            }
            OpKind::LstmGrad(op) => {
                let (forward, rest) = floats.split_at(6 + usize::from(op.lstm.peepholes));
                self.layer(&op.lstm, forward, arithmetic)?.backward(op, rest)
            }
            OpKind::NormaliseImage(op) => {
                let [offsets, scales] = [1, 2].map(|slot| [0, 1, 2].map(|c| self.inputs[slot].floats()[[c]]));
                let (values, bounds) =
                    normalise::expected(&self.inputs[0].to_f64(), op.in_scale, offsets, scales);
                vec![(values, bounds.mapv_into(stored))]
            }
            OpKind::RowLoss(op) => return self.row_loss(op.loss, stored).map(Some),
            _ => return Ok(None),
        };
        Ok(Some(outputs.into_iter().map(|(values, bounds)| (values.into(), Some(bounds))).collect()))
    }

    fn layer<'l>(
        &self,
        op: &'l Lstm,
        floats: &'l [&'l ArrayRefD<f64>],
        arithmetic: Arithmetic,
    ) -> Result<Layer<'l>, Unevaluated> {
        let lengths = op.lengths.then(|| self.inputs[6 + usize::from(op.peepholes)].integers());
        if let Some(&length) = lengths.into_iter().flatten().find(|&&len| len as usize > floats[0].shape()[0])
        {
            return Err(Unevaluated::TooLong(length));
        }
        let dtype = self.input(0).dtype();
        let [dtype, partials] =
            [dtype, arithmetic.partials(dtype)].map(|dtype| values::float(dtype).unwrap_or_default());
        let lengths = lengths.map(|lengths| lengths.iter().map(|&length| length as usize).collect());
        let device = Device::rounding_like(arithmetic.stochastic, arithmetic.overflow);
        Ok(Layer { op, floats, lengths, dtype, partials, device })
    }

    fn row_loss(
        &self,
        kind: Loss,
        stored: impl Fn(Bounded) -> Bounded,
    ) -> Result<Vec<Expected>, Unevaluated> {
        let outputs = self.inputs[0].floats().to_owned().into_dimensionality::<Ix2>();
        let (outputs, labels) = (outputs.expect("the outputs are rows"), self.inputs[1].integers().iter());
        let labels = labels.map(|&label| u32::try_from(label).map_err(|_| Unevaluated::NotAClass(label)));
        let (labels, dtype) = (labels.collect::<Result<Vec<_>, _>>()?, values::float(self.input(0).dtype()));
        let formula = loss::Formula::from(kind);
        let scores = formula.oracle(dtype.unwrap_or_default()).apply(&outputs, &labels)?;
        let (losses, deltas) =
            formula.bounds(dtype.unwrap_or_default(), &outputs, &labels, Default::default());
        Ok(vec![
            (scores.losses.into_dyn().into(), Some(losses.mapv(&stored).into_dyn())),
            (scores.deltas.into_dyn().into(), Some(deltas.mapv(&stored).into_dyn())),
            (arr0(i64::from(scores.correct)).into_dyn().into(), None),
        ])
    }
}

fn floats(values: &[Value]) -> Vec<&ArrayRefD<f64>> {
    values.iter().filter(|value| matches!(value, Value::Floats(_))).map(Value::floats).collect()
}
