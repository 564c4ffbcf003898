//! Which oracle stands for which op.

use ndarray::{ArrayD, Dimension};
use tilewright::DType;
use tilewright::kernels::Reduction;
use tilewright::model::ops::{L1, OneHot};
use tilewright::model::{LossReduction, OpKind};
use tilewright_oracles::elementwise::{select, to_bool, zip};
use tilewright_oracles::{gather, loss, reduce, softmax};

use super::{Step, Unevaluated, Value, layout, products};
use crate::device::values::integer_type;
use crate::kernels::elementwise::{binary_oracle, unary_oracle};
use crate::kernels::{nonlinearity, reduce as reductions};

impl Step<'_> {
    /// The op's outputs in f64.
    pub(crate) fn values(&self) -> Result<Vec<Value>, Unevaluated> {
        if let OpKind::Custom(_) = self.kind() {
            return Err(Unevaluated::NoOracle);
        }
        let (inputs, shape) = (&self.inputs, self.output(0).shape());
        if let Some(moved) = layout::rearrange(self.kind(), inputs, shape) {
            return Ok(vec![moved]);
        }
        Ok(vec![match (self.kind(), &inputs[..]) {
            (&OpKind::Unary(op), [Value::Floats(x)]) => self.typed(x.mapv(|x| unary_oracle(op).apply(x))),
            (&OpKind::Unary(op), [Value::Integers(x)]) => {
                let of = integer_type(self.input(0).dtype());
                x.mapv(|x| of.unary(unary_oracle(op), x.into()) as i64).into()
            }
            (&OpKind::Binary(op), [Value::Floats(a), Value::Floats(b)]) => {
                self.typed(zip(a, b, |a, b| binary_oracle(op).apply(a, b)))
            }
            (&OpKind::Binary(op), [Value::Integers(a), Value::Integers(b)]) => {
                let of = integer_type(self.input(0).dtype());
                zip(a, b, |a, b| of.binary(binary_oracle(op), a.into(), b.into()) as i64).into()
            }
            (OpKind::Select(_), [condition, a, b]) => {
                let condition = condition.integers().mapv(|holds| holds != 0);
                match a {
                    Value::Floats(a) => select(&condition, a, b.floats()).into(),
                    Value::Integers(a) => select(&condition, a, b.integers()).into(),
                }
            }
            (OpKind::Cast(op), [x]) => cast(x, op.to),
            (&OpKind::Activation(op), [x]) => x.floats().mapv(|x| nonlinearity::oracle(op).apply(x)).into(),
            (OpKind::ActivationGrad(op), [dy, saved]) => {
                let function = nonlinearity::oracle(op.function);
                let slope = |saved| match op.from_output {
                    true => function.derivative_from_output(saved).expect("the output settles the slope"),
                    false => function.derivative(saved),
                };
                zip(dy.floats(), saved.floats(), |dy, saved| dy * slope(saved)).into()
            }
            (OpKind::Softmax(op), [x]) if op.log => softmax::log_softmax(x.floats(), op.axis).into(),
            (OpKind::Softmax(op), [x]) => softmax::softmax(x.floats(), op.axis).into(),
            (OpKind::SoftmaxGrad(op), [dy, y]) => {
                let gradient =
                    if op.softmax.log { softmax::log_softmax_gradient } else { softmax::softmax_gradient };
                gradient(y.floats(), dy.floats(), op.softmax.axis).into()
            }
            (OpKind::Reduce(op), [x]) => self.reduced(op.reduction.into(), x, &op.axes),
            (OpKind::ArgMax(op), [x]) => self.reduced(reductions::Op::Argmax, x, &[op.axis]),
            (OpKind::MatMul(_), [a, b]) => products::matmul(a.floats(), b.floats(), shape).into(),
            (OpKind::Gather(op), [Value::Floats(table), at]) => {
                gather::gather(table, at.integers(), op.axis)?.into()
            }
            (OpKind::Gather(op), [Value::Integers(table), at]) => {
                gather::gather(table, at.integers(), op.axis)?.into()
            }
            (OpKind::GatherGrad(op), [dy, at]) => {
                gather::gradient(shape, at.integers(), op.axis, dy.floats())?.into()
            }
            (OpKind::L1(op), [x]) => {
                let (terms, axes) = (loss::l1(x.floats(), op.factor.into()), l1_axes(op, x));
                Value::from(reduce::sum(&terms, &axes) / l1_divisor(op, x))
            }
            (OpKind::L1Grad(op), [x, dy]) => {
                let slopes =
                    loss::l1_gradient(x.floats(), f64::from(op.loss.factor) / l1_divisor(&op.loss, x));
                zip(&slopes, dy.floats(), |slope, dy| slope * dy).into()
            }
            (OpKind::OneHot(op), [labels]) => one_hot(op, labels, shape)?,
            (OpKind::Accumulate(_), [Value::Floats(sum), term]) => {
                zip(sum, term.floats(), |sum, term| sum + term).into()
            }
            (OpKind::Accumulate(_), [sum, term]) => {
                let of = integer_type(self.input(0).dtype());
                zip(sum.integers(), term.integers(), |sum, term| {
                    of.wrap(i128::from(sum) + i128::from(term)) as i64
                })
                .into()
            }
            // One replica's values are all that a step has.
            (OpKind::AllReduce(_), [x]) => x.clone(),
            (OpKind::SgdUpdate(op), _) => return Ok(self.sgd(op)),
            (OpKind::AdamUpdate(op), _) => return Ok(self.adam(op)),
            _ => return self.layer_values(),
        }])
    }

    /// [`values`](Self::values), where a dropout drops what the device dropped in the outputs that it `got`.
    pub(crate) fn values_like(&self, got: &[Value]) -> Result<Vec<Value>, Unevaluated> {
        let OpKind::Dropout(op) = self.kind() else { return self.values() };
        let kept = |x: f64, got: f64| if got == 0.0 && op.keep < 1.0 { 0.0 } else { x / op.keep };
        Ok(vec![zip(self.inputs[0].floats(), got[0].floats(), kept).into()])
    }

    fn typed(&self, values: ArrayD<f64>) -> Value {
        Value::typed(values, self.output(0).dtype())
    }

    fn reduced(&self, op: reductions::Op, x: &Value, axes: &[usize]) -> Value {
        let value = match x {
            Value::Floats(x) => self.typed(op.of_floats(x, axes)),
            Value::Integers(x) => op.of_integers(x, self.input(0).dtype(), axes).into(),
        };
        value.reshaped(self.output(0).shape())
    }
}

impl From<Reduction> for reductions::Op {
    fn from(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::Sum,
            Reduction::Mean => Self::Mean,
            Reduction::Max => Self::Max,
            Reduction::Min => Self::Min,
            _ => panic!("{reduction:?} has no oracle"),
        }
    }
}

fn cast(x: &Value, to: DType) -> Value {
    match (x, to) {
        (_, DType::F32 | DType::F16) => Value::Floats(x.to_f64()),
        (_, DType::Bool) => x.to_f64().mapv(|x| i64::from(to_bool(x))).into(),
        (Value::Floats(x), _) => x.mapv(|x| integer_type(to).truncate(x) as i64).into(),
        (Value::Integers(x), _) => x.mapv(|x| integer_type(to).wrap(x.into()) as i64).into(),
    }
}

pub(super) fn l1_axes(op: &L1, x: &Value) -> Vec<usize> {
    (0..x.shape().len()).filter(|_| op.reduction != LossReduction::None).collect()
}

pub(super) fn l1_divisor(op: &L1, x: &Value) -> f64 {
    if op.reduction == LossReduction::Mean { x.floats().len() as f64 } else { 1.0 }
}

fn one_hot(op: &OneHot, labels: &Value, shape: &[usize]) -> Result<Value, Unevaluated> {
    let labels = labels.integers();
    let counts = |label: i64| Some(label) != op.ignore;
    if let Some(&index) =
        labels.iter().find(|&&label| counts(label) && !(0..op.classes as i64).contains(&label))
    {
        return Err(Unevaluated::NotAClass(index));
    }
    Ok(Value::from(ArrayD::from_shape_fn(shape, |at| {
        let (&class, row) = at.slice().split_last().expect("there is an axis of classes");
        i64::from(counts(labels[row]) && labels[row] == class as i64)
    })))
}
