//! The oracles of convolution, pooling and normalisation.

use ndarray::ArrayD;
use tilewright::model::{OpKind, Window, ops};
use tilewright_oracles::conv::Conv;
use tilewright_oracles::norm::{Norm, Statistics};
use tilewright_oracles::pool::Pool;

use super::value::reshaped;
use super::{Arithmetic, Step, Unevaluated, Value, products};
use crate::device::values;

impl Step<'_> {
    pub(super) fn layer_values(&self) -> Result<Vec<Value>, Unevaluated> {
        let shape = self.output(0).shape();
        let outputs: Vec<ArrayD<f64>> = match self.kind() {
            OpKind::Conv(op) => vec![products::conv(&op.windows, op.groups, self.floats(), shape)],
            OpKind::ConvDataGrad(op) => {
                let [dy, w] = self.floats();
                vec![conv(&op.conv).data_gradient(shape, w, dy)]
            }
            OpKind::ConvWeightGrad(op) => {
                let [dy, x] = self.floats();
                vec![conv(&op.conv).weight_gradient(x, shape, dy)]
            }
            OpKind::MaxPool(op) => return Ok(self.max_pool(op)),
            OpKind::MaxPoolGrad(op) => {
                let [dy, x] = self.floats();
                vec![pool(&op.pool.windows, op.pool.ceil_mode).max_gradient(x, dy)]
            }
            OpKind::AveragePool(op) => {
                vec![pool(&op.windows, op.ceil_mode).average(self.inputs[0].floats(), op.count_padding)]
            }
            OpKind::AveragePoolGrad(ops::AveragePoolGrad { pool: op, .. }) => {
                let [dy] = self.floats();
                vec![pool(&op.windows, op.ceil_mode).average_gradient(shape, dy, op.count_padding)]
            }
            OpKind::LayerNorm(op) => {
                let [x, scale, bias] = self.floats();
                vec![Norm::layer(x.ndim(), op.axis, op.epsilon.into()).apply(x, scale, bias, None)]
            }
            OpKind::LayerNormGrad(op) => {
                let [dy, x, scale] = self.floats();
                let norm = Norm::layer(x.ndim(), op.norm.axis, op.norm.epsilon.into());
                let gradients = norm.gradients(x, scale, scale.shape(), None, dy);
                vec![gradients.input, gradients.scale, gradients.bias]
            }
            OpKind::BatchNorm(op) => {
                let (x, (scale, bias, fixed)) = (self.inputs[0].floats(), self.by_channel());
                vec![Norm::batch(x.ndim(), op.epsilon.into()).apply(x, &scale, &bias, Some(&fixed))]
            }
            _ => {
                let expected = self.composite(None, Arithmetic::IEEE)?.ok_or(Unevaluated::NoOracle)?;
                return Ok(expected.into_iter().map(|(values, _)| values).collect());
            }
        };
        Ok(outputs.into_iter().map(Value::from).collect())
    }

    /// A batch normalisation's scale, bias and statistics, shaped to broadcast against its input.
    pub(super) fn by_channel(&self) -> (ArrayD<f64>, ArrayD<f64>, Statistics) {
        let [x, parameters @ ..] = self.floats::<5>();
        let column = [vec![x.shape()[1]], vec![1; x.ndim() - 2]].concat();
        let [scale, bias, mean, variance] = parameters.map(|values| reshaped(values, &column));
        (scale, bias, Statistics { mean, variance })
    }

    fn max_pool(&self, op: &ops::MaxPool) -> Vec<Value> {
        let (pool, x) = (pool(&op.windows, op.ceil_mode), &self.inputs[0]);
        let indices = || pool.max_indices(&x.to_f64());
        let largest = match x {
            Value::Floats(x) => pool.max(x).into(),
            Value::Integers(x) => {
                let (elements, least) = (x.flatten(), values::limits(self.input(0).dtype()).0);
                indices().mapv(|index| index.map_or(least, |index| elements[index])).into()
            }
        };
        let indices =
            op.indices.then(|| indices().mapv(|index| index.map_or(-1, |index| index as i64)).into());
        [largest].into_iter().chain(indices).collect()
    }
}

pub(super) fn conv(op: &ops::Conv) -> Conv {
    Conv { windows: windows(&op.windows), groups: op.groups }
}

pub(super) fn pool(of: &[Window], ceil_mode: bool) -> Pool {
    Pool { windows: windows(of), ceil_mode }
}

pub(super) fn windows(windows: &[Window]) -> Vec<tilewright_oracles::Window> {
    let namesake = |&Window { size, stride, dilation, pad_before, pad_after, .. }: &Window| {
        tilewright_oracles::Window { size, stride, dilation, pad_before, pad_after }
    };
    windows.iter().map(namesake).collect()
}
