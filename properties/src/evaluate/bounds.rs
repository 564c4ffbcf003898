//! Which kernel's bound holds for which op.

use ndarray::{ArrayD, ArrayRefD};
use tilewright::DType;
use tilewright::model::{OpKind, Window, ops};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::{gather, reduce};

use super::layers::{conv, pool};
use super::oracle::{l1_axes, l1_divisor};
use super::products::{self, Sums};
use super::value::reshaped;
use super::{Arithmetic, Step, Value};
use crate::bound::norm::Moments;
use crate::bound::{Accumulator, Bounded};
use crate::kernels::{elementwise, gemm, nonlinearity, reduce as reductions, softmax};

impl Step<'_> {
    /// How far the device may be from each of the op's [`values`](Self::values). Integers have `None`, and must match.
    pub(super) fn bounds(&self, values: &[Value], arithmetic: Arithmetic) -> Vec<Option<ArrayD<Bounded>>> {
        let bound = |(slot, value): (usize, &Value)| {
            let Value::Floats(value) = value else { return None };
            if self.only_moves() {
                return Some(value.mapv(Bounded::exact));
            }
            // An optimiser's moments follow the op's outputs.
            let dtype = if slot < self.op.outputs().len() { self.output(slot).dtype() } else { DType::F32 };
            let stochastic = arithmetic.stochastic && !matches!(self.kind(), OpKind::Dropout(_));
            let rounding = Arithmetic { stochastic, ..arithmetic }.rounding(dtype);
            Some(self.in_f32(slot, value, arithmetic).mapv_into(|bound| bound.stored(rounding)))
        };
        values.iter().enumerate().map(bound).collect()
    }

    /// Whether its elements are copies, on which no overflow mode bears.
    pub(crate) fn only_moves(&self) -> bool {
        use OpKind::*;
        matches!(
            self.kind(),
            Identity(_)
                | Duplicate(_)
                | Reshape(_)
                | Transpose(_)
                | Expand(_)
                | Slice(_)
                | SliceGrad(_)
                | Concat(_)
                | FlipWeights(_)
                | Gather(_)
        )
    }

    /// The bounds of the output in `slot`, whose ideal is `value`, before it is stored.
    fn in_f32(&self, slot: usize, value: &ArrayRefD<f64>, arithmetic: Arithmetic) -> ArrayD<Bounded> {
        let (exact, shape) = (Bounded::exact, value.shape());
        match (self.kind(), &self.inputs[..]) {
            (&OpKind::Unary(op), [x]) => zip(x.floats(), value, |x, value| {
                elementwise::unary_bound(op, x, value).unwrap_or_else(|| Bounded::rounded(value))
            }),
            (&OpKind::Binary(op), _) => value.mapv(|value| {
                elementwise::binary_bound(op, value).unwrap_or_else(|| Bounded::rounded(value))
            }),
            (OpKind::Cast(_) | OpKind::Accumulate(_) | OpKind::AllReduce(_), _) => {
                value.mapv(Bounded::rounded)
            }
            (OpKind::Select(_) | OpKind::MaxPool(_), _) => value.mapv(exact),
            (&OpKind::Activation(op), [x]) => x.floats().mapv(|x| nonlinearity::value(op, exact(x))),
            (OpKind::ActivationGrad(op), [dy, saved]) => {
                let slope = if op.from_output { nonlinearity::slope_from_value } else { nonlinearity::slope };
                zip(dy.floats(), saved.floats(), |dy, saved| exact(dy) * slope(op.function, exact(saved)))
            }
            (OpKind::Softmax(op), [x]) => softmax::bounds(x.floats(), None, op.axis, op.log),
            (OpKind::SoftmaxGrad(op), [dy, y]) => {
                softmax::bounds(y.floats(), Some(dy.floats()), op.softmax.axis, op.softmax.log)
            }
            (OpKind::Reduce(op), [x]) => {
                reshaped(&reductions::Op::from(op.reduction).bounds(x.floats(), &op.axes), shape)
            }
            (OpKind::L1(op), [x]) => reduce::with(x.floats(), &l1_axes(op, x), |terms| {
                let sum = Accumulator::F32.sum(terms.iter().map(|term| exact(term.abs())));
                sum / l1_divisor(op, x) * exact(op.factor.into())
            }),
            (OpKind::L1Grad(op), [x, dy]) => {
                let factor = Bounded::rounded(f64::from(op.loss.factor) / l1_divisor(&op.loss, x));
                let sign = elementwise::unary_oracle(tilewright::kernels::Unary::Sign);
                zip(x.floats(), dy.floats(), |x, dy| exact(sign.apply(x)) * exact(dy) * factor)
            }
            (OpKind::Dropout(op), [x, _]) => zip(x.floats(), value, |x, value| match value == 0.0 {
                true => exact(0.0),
                false => Bounded::rounded(1.0 / op.keep) * exact(x),
            }),
            (OpKind::SgdUpdate(op), _) => self.sgd_bounds(op, slot),
            (OpKind::AdamUpdate(op), _) => self.adam_bounds(op, slot),
            (OpKind::LayerNorm(op), [x, scale, bias]) => {
                layer_moments(op, x).layer(scale.floats(), bias.floats())
            }
            (OpKind::LayerNormGrad(op), [dy, x, scale]) => {
                let repeated: Vec<usize> = (0..op.norm.axis).collect();
                reshaped(
                    &layer_moments(&op.norm, x).gradients(scale.floats(), dy.floats(), &repeated)[slot],
                    shape,
                )
            }
            (OpKind::BatchNorm(op), [x, ..]) => {
                let (scale, bias, fixed) = self.by_channel();
                Moments::new(x.floats(), &[], Some(&fixed), op.epsilon).batch(&scale, &bias)
            }
            _ => self.of_sums(value, arithmetic),
        }
    }

    fn of_sums(&self, value: &ArrayRefD<f64>, arithmetic: Arithmetic) -> ArrayD<Bounded> {
        let shape = value.shape();
        let plain = |terms| Sums { value, terms, accumulator: Accumulator::F32, divided: false };
        let multiplied = |terms| {
            let partials = arithmetic.rounding(arithmetic.partials(self.input(0).dtype()));
            Sums {
                accumulator: Accumulator::rounding_every(gemm::TERMS_PER_ROUNDING, partials),
                ..plain(terms)
            }
        };
        let taps = |windows: &[Window]| windows.iter().map(|window| window.size).product::<usize>();
        match self.kind() {
            OpKind::MatMul(_) => {
                let [a, b] = self.floats();
                multiplied(a.shape()[a.ndim() - 1]).bounds([a, b], |[a, b]| products::matmul(a, b, shape))
            }
            OpKind::Conv(op) => {
                let [x, w] = self.floats();
                multiplied(w.shape()[1] * taps(&op.windows))
                    .bounds([x, w], |[x, w]| products::conv(&op.windows, op.groups, [x, w], shape))
            }
            OpKind::ConvDataGrad(ops::ConvDataGrad { conv: op, .. }) => {
                let [dy, w] = self.floats();
                // The kernel multiplies the weights by padding too, which the oracle does not.
                if w.iter().any(|w| !w.is_finite()) {
                    return value.mapv(|_| Bounded::UNBOUNDED);
                }
                let terms = w.shape()[0] / op.groups * taps(&op.windows);
                multiplied(terms).bounds([dy, w], |[dy, w]| conv(op).data_gradient(shape, w, dy))
            }
            OpKind::ConvWeightGrad(op) => {
                let [dy, x] = self.floats();
                let terms = dy.len() / dy.shape()[1].max(1);
                multiplied(terms).bounds([dy, x], |[dy, x]| conv(&op.conv).weight_gradient(x, shape, dy))
            }
            OpKind::GatherGrad(op) => {
                let at = self.inputs[1].integers();
                let add = |[dy]: [&ArrayD<f64>; 1]| {
                    gather::gradient(shape, at, op.axis, dy).expect("the op has values")
                };
                plain(at.len()).bounds(self.floats(), add)
            }
            OpKind::MaxPoolGrad(ops::MaxPoolGrad { pool: op, .. }) => {
                let [dy, x] = self.floats();
                plain(taps(&op.windows))
                    .bounds([dy], |[dy]| pool(&op.windows, op.ceil_mode).max_gradient(x, dy))
            }
            OpKind::AveragePool(op) => Sums { divided: true, ..plain(taps(&op.windows)) }
                .bounds(self.floats(), |[x]| pool(&op.windows, op.ceil_mode).average(x, op.count_padding)),
            OpKind::AveragePoolGrad(ops::AveragePoolGrad { pool: op, .. }) => {
                let pool = pool(&op.windows, op.ceil_mode);
                Sums { divided: true, ..plain(taps(&op.windows)) }
                    .bounds(self.floats(), |[dy]| pool.average_gradient(shape, dy, op.count_padding))
            }
            kind => panic!("{kind:?} has values, and no bound"),
        }
    }
}

fn layer_moments(op: &ops::LayerNorm, x: &Value) -> Moments {
    Moments::new(x.floats(), &(op.axis..x.shape().len()).collect::<Vec<_>>(), None, op.epsilon)
}
