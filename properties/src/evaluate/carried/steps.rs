//! How each op passes on its inputs' errors, and what it adds.

use std::rc::Rc;

use ndarray::{ArrayD, Slice};
use tilewright::DType;
use tilewright::kernels::{Binary, Cumulation, Merge, Reduction, Unary};
use tilewright::model::{Op, OpKind};

use super::formulas;
use super::tensor::{Carried, Uncarried, shaped};
use super::term::Term;
use crate::bound::running::{Elementwise, Fold, Rules, Terms, Tracked, position_of_extreme, sorted};
use crate::bound::{Accuracy, Bounded, Leeway};
use crate::evaluate::products::taps;
use crate::evaluate::{Arithmetic, Step, Unevaluated, Value};
use crate::ops::Indexing;

/// Whether whole operands give whole results, however a kernel arranges the op.
pub(super) fn keeps_whole(op: &Op) -> bool {
    match op.kind() {
        OpKind::Unary(function) => matches!(function, Unary::Neg | Unary::Abs | Unary::Square),
        OpKind::Binary(function) => !matches!(function, Binary::Div | Binary::Pow),
        OpKind::Reduce(reduce) => reduce.reduction != Reduction::Mean,
        OpKind::Cast(_) | OpKind::Select(_) | OpKind::MatMul(_) | OpKind::Conv(_) => true,
        _ => false,
    }
}

/// One op, with its inputs' errors.
pub(super) struct Taken<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) inputs: &'a [Carried],
    pub(super) leeway: &'a Leeway,
    pub(super) trusting: bool,
}

impl Taken<'_> {
    pub(super) fn outputs(&self) -> Result<Vec<Carried>, Uncarried> {
        let name = || self.step.op.kind().operator().name().to_string();
        match self.bounded() {
            Ok(Some(outputs)) => Ok(outputs),
            Ok(None) => Err(Uncarried::NoBound(name())),
            Err(cause) => Err(Uncarried::Undefined(name(), cause)),
        }
    }

    fn bounded(&self) -> Result<Option<Vec<Carried>>, Unevaluated> {
        let (step, exact) = (self.step, self.inputs.iter().all(Carried::is_exact));
        if step.description().draws() || step.description().is_collective() {
            return Ok(None);
        }
        let gives_floats = (0..step.op.outputs().len()).any(|slot| step.output(slot).dtype().is_float());
        let as_exact =
            |values: Vec<Value>| Some(values.into_iter().map(|value| Carried::exact(value, true)).collect());
        if exact && (step.only_moves() || !gives_floats) {
            return step.values().map(as_exact);
        }
        let tracked = if let OpKind::BitCast(_) = step.op.kind() {
            return if exact { step.values().map(as_exact) } else { Ok(None) };
        } else if step.only_moves() {
            vec![self.moved()?]
        } else if let Some(sums) = self.sums()? {
            vec![sums]
        } else if let Some(results) = self.formula() {
            results
        } else if let OpKind::MaxPool(_) = step.op.kind() {
            self.pooled()?
        } else if exact {
            self.alone()?
        } else if !gives_floats {
            step.values()?.iter().map(|value| unbounded(value.shape())).collect()
        } else {
            return Ok(None);
        };
        let carried = |(slot, mut tracked): (usize, Tracked)| {
            tracked.errors.take_if(|errors| errors.iter().all(|&error| error == 0.0));
            let output = step.output(slot);
            let value = Value::typed(shaped(output.shape(), tracked.values.clone()), output.dtype());
            Carried {
                value,
                tracked: Rc::new(Tracked { shape: output.shape().to_vec(), ..tracked }),
                varies: true,
            }
        };
        Ok(Some(tracked.into_iter().take(step.op.outputs().len()).enumerate().map(carried).collect()))
    }

    fn rules(&self, dtype: DType) -> Rules {
        Rules::new(dtype, self.leeway, self.trusting)
    }

    /// The op's first output, with other elements in the inputs at these slots.
    fn again(&self, planes: impl IntoIterator<Item = (usize, Vec<f64>)>) -> Result<Vec<f64>, Unevaluated> {
        let mut inputs = self.step.inputs().to_vec();
        for (slot, plane) in planes {
            inputs[slot] = shaped(inputs[slot].shape(), plane).into();
        }
        let step = Step { inputs, on_replicas: None, ..*self.step };
        Ok(step.values()?[0].to_f64().iter().copied().collect())
    }

    /// The errors go where the values go.
    fn moved(&self) -> Result<Tracked, Unevaluated> {
        let step = self.step;
        let is_data = |&slot: &usize| {
            step.input(slot).dtype() == step.output(0).dtype()
                && !matches!(step.description().indexing(slot, step.input(0).shape()), Indexing::Below(_))
        };
        let (data, indices): (Vec<_>, Vec<_>) = (0..self.inputs.len()).partition(is_data);
        if indices.iter().any(|&slot| !self.inputs[slot].is_exact()) {
            return Ok(unbounded(step.shape()));
        }
        let errors = |slot: usize| {
            let Tracked { values, errors, .. } = &*self.inputs[slot].tracked;
            (slot, errors.clone().unwrap_or_else(|| vec![0.0; values.len()]))
        };
        let errors = self.again(data.into_iter().map(errors))?;
        Ok(Tracked { shape: step.shape().to_vec(), values: self.again([])?, errors: Some(errors) })
    }

    /// The result of an op that is linear in each of its first few inputs.
    fn sums(&self) -> Result<Option<Tracked>, Unevaluated> {
        let shape = |slot: usize| self.step.input(slot).shape();
        let (count, terms) = match self.step.op.kind() {
            OpKind::MatMul(_) => (2, Terms::Products(shape(0)[shape(0).len() - 1])),
            OpKind::Conv(conv) => (2, Terms::Products(shape(1)[1] * taps(&conv.windows))),
            OpKind::ConvDataGrad(op) => {
                (2, Terms::Products(shape(1)[0] / op.conv.groups * taps(&op.conv.windows)))
            }
            OpKind::ConvWeightGrad(_) => {
                (2, Terms::Products(shape(0)[0] * shape(0)[2..].iter().product::<usize>()))
            }
            OpKind::AveragePool(pool) => (1, Terms::Weighted(taps(&pool.windows))),
            OpKind::AveragePoolGrad(op) => (1, Terms::Weighted(taps(&op.pool.windows))),
            OpKind::ScatterNd(op) if op.merge == Merge::Add => return self.scattered().map(Some),
            OpKind::GatherGrad(_) | OpKind::MaxPoolGrad(_) => (1, Terms::Plain),
            _ => return Ok(None),
        };
        let (operands, places) = self.inputs.split_at(count);
        if !places.iter().all(Carried::is_exact) {
            return Ok(Some(unbounded(self.step.shape())));
        }
        let operands = Vec::from_iter(operands.iter().map(|operand| operand.tracked.view()));
        let step = |planes: Vec<Vec<f64>>| self.again(planes.into_iter().enumerate());
        self.rules(self.step.output(0).dtype())
            .multilinear(&operands, terms, self.step.shape(), step)
            .map(Some)
    }

    /// A scatter that adds is linear in its data and its updates together.
    fn scattered(&self) -> Result<Tracked, Unevaluated> {
        if !self.inputs[1].is_exact() {
            return Ok(unbounded(self.step.shape()));
        }
        let [data, updates] = [0, 2].map(|slot| self.inputs[slot].tracked.view());
        let elements = Vec::from_iter(data.iter().chain(updates.iter()));
        let (both, len) = (Tracked::collect(&[elements.len()], &elements), data.iter().count());
        let step = |planes: Vec<Vec<f64>>| {
            self.again([(0, planes[0][..len].to_vec()), (2, planes[0][len..].to_vec())])
        };
        self.rules(self.step.output(0).dtype()).multilinear(
            &[both.view()],
            Terms::Plain,
            self.step.shape(),
            step,
        )
    }

    /// The results of an op that works in f32, and then stores each in its type.
    fn formula(&self) -> Option<Vec<Tracked>> {
        let (step, to) = (self.step, self.step.output(0).dtype());
        let rules = self.rules(if to.is_float() && to != DType::F64 { DType::F32 } else { to });
        let terms =
            Vec::from_iter(self.inputs.iter().map(|input| Term { rules: &rules, x: input.tracked.clone() }));
        let (x, rest) = terms.split_first()?;
        let results = match step.op.kind() {
            OpKind::Unary(function) => vec![formulas::unary(*function, x)?],
            OpKind::Binary(Binary::Div | Binary::Pow) if !to.is_float() => return None,
            OpKind::Binary(function) => vec![formulas::binary(*function, x, &rest[0])?],
            OpKind::Select(_) => vec![x.apply(Elementwise::Select, &[&rest[0], &rest[1]])],
            OpKind::Cast(_) if to == DType::Bool => vec![x.apply(Elementwise::Unequal, &[&0.0])],
            OpKind::Cast(_) if to.is_integer() => vec![x.map(Elementwise::Trunc).map(Elementwise::Cast)],
            OpKind::Cast(_)
                if step.input(0).dtype().is_float() && to.size() > step.input(0).dtype().size() =>
            {
                vec![x.clone()]
            }
            OpKind::Cast(_) => vec![x.map(Elementwise::Cast)],
            OpKind::Activation(function) => vec![formulas::activation(*function, x)?],
            OpKind::ActivationGrad(op) => vec![x * formulas::slope(op.function, &rest[0], op.from_output)?],
            OpKind::Softmax(op) => vec![x.along(&[op.axis], |lanes| rules.softmax(lanes, op.log))],
            OpKind::SoftmaxGrad(op) => {
                vec![formulas::softmax_gradient(x, &rest[0], op.softmax.axis, op.softmax.log)]
            }
            OpKind::Reduce(op) => {
                let fold = match op.reduction {
                    Reduction::Sum => Fold::Sum,
                    Reduction::Mean if to.is_float() => Fold::Mean,
                    Reduction::Max => Fold::Max,
                    Reduction::Min => Fold::Min,
                    _ => return None,
                };
                vec![x.reduce(fold, &op.axes)]
            }
            OpKind::ArgSort(op) => {
                let len = x.x.shape[op.axis];
                let both = x.along(&[op.axis], |lanes| sorted(lanes, op.largest, true));
                vec![both.sliced(op.axis, Slice::from(len..len + op.k))]
            }
            OpKind::Cumulate(op) => {
                let fold = match op.cumulation {
                    Cumulation::Sum => Fold::Sum,
                    Cumulation::Product => Fold::Product,
                    _ => return None,
                };
                let order = Slice::new(0, None, if op.reverse { -1 } else { 1 });
                let scanned = x.sliced(op.axis, order).along(&[op.axis], |lanes| rules.scan(fold, lanes));
                vec![scanned.sliced(op.axis, order)]
            }
            OpKind::ArgMax(op) => vec![x.along(&[op.axis], |lanes| position_of_extreme(lanes, true))],
            OpKind::LayerNorm(op) => {
                let (z, _) =
                    formulas::standardised(x, &Vec::from_iter(op.axis..step.shape().len()), op.epsilon);
                vec![z * &rest[0] + &rest[1]]
            }
            OpKind::LayerNormGrad(op) => {
                formulas::layer_norm_gradients([x, &rest[0], &rest[1]], op.norm.axis, op.norm.epsilon).into()
            }
            OpKind::BatchNorm(op) => {
                vec![formulas::batch_norm(x, std::array::from_fn(|slot| &rest[slot]), op.epsilon)]
            }
            _ => return None,
        };
        let stored = |(slot, y): (usize, Term)| match step.output(slot).dtype() {
            dtype if dtype.is_float() && dtype.size() < DType::F32.size() => {
                self.rules(dtype).elementwise(Elementwise::Cast, &[y.x.view()], &y.x.shape)
            }
            _ => Rc::unwrap_or_clone(y.x),
        };
        Some(results.into_iter().enumerate().map(stored).collect())
    }

    /// A maximum moves no farther than the element of its window that moves most.
    fn pooled(&self) -> Result<Vec<Tracked>, Unevaluated> {
        if self.inputs[0].is_exact() {
            return self.alone();
        }
        let reach = self.inputs[0].bounds().iter().map(|x| x.reach()).collect();
        let errors = self.again([(0, reach)])?.into_iter().map(|error| error.max(0.0)).collect();
        let shape = self.step.shape();
        Ok(vec![
            Tracked { shape: shape.to_vec(), values: self.again([])?, errors: Some(errors) },
            unbounded(shape),
        ])
    }

    /// By the op's own description, which takes its inputs as exact.
    fn alone(&self) -> Result<Vec<Tracked>, Unevaluated> {
        let arithmetic = Arithmetic { runtime: Some(Accuracy::default().ulps(2.0)), ..Arithmetic::IEEE };
        let tracked = |(ideal, bounds): (Value, Option<ArrayD<Bounded>>)| {
            let ideal = ideal.to_f64();
            let bounds = bounds.unwrap_or_else(|| ideal.mapv(Bounded::exact));
            let around = ideal.iter().zip(&bounds).map(|(&ideal, bound)| bound.around(ideal));
            Tracked::collect(ideal.shape(), &Vec::from_iter(around))
        };
        Ok(self.step.expected(&[], arithmetic)?.into_iter().map(tracked).collect())
    }
}

fn unbounded(shape: &[usize]) -> Tracked {
    Tracked::collect(shape, &vec![Bounded::UNBOUNDED; shape.iter().product()])
}
