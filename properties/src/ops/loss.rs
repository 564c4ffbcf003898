//! Losses.

use ndarray::{Array2, ArrayD, ArrayRefD, Dimension, arr0};
use tilewright::Result;
use tilewright::kernels::{Loss, Unary};
use tilewright::model::ops::{L1, L1Grad, OneHot, RowLoss};
use tilewright::model::{ClassLoss, LossReduction, TensorId};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::{loss as oracle, reduce};

use super::{Bound, Description, Form, Indexing, Values, one};
use crate::bound::{Accumulator, Bounded};
use crate::evaluate::{Step, Unevaluated};
use crate::kernels::elementwise::unary_oracle;
use crate::kernels::{self, loss::Formula};
use crate::random_model::{Builder, MAX_RANK};

const REDUCTIONS: [LossReduction; 3] = [LossReduction::None, LossReduction::Sum, LossReduction::Mean];

impl Description for L1 {
    fn forms() -> Vec<Form> {
        vec![Form::new("l1", |b, x| {
            let (x, factor, reduction) = (b.floats(x)?, b.pick(&[1.0, 0.3]), b.pick(&REDUCTIONS));
            b.model.l1_loss(x, factor, reduction)
        })]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [x] = step.floats();
        one(reduce::sum(&oracle::l1(x, self.factor.into()), &axes(self, x)) / divisor(self, x))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x] = step.floats();
        Bound::formula(|y| {
            y.of_library(reduce::with(x, &axes(self, x), |terms| {
                let sum = Accumulator::F32.sum(terms.iter().map(|term| Bounded::exact(term.abs())));
                sum / divisor(self, x) * Bounded::exact(self.factor.into())
            }))
        })
    }
}

impl Description for L1Grad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [x, dy] = step.floats();
        let slopes = oracle::l1_gradient(x, f64::from(self.loss.factor) / divisor(&self.loss, x));
        one(zip(&slopes, dy, |slope, dy| slope * dy))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([x, dy], sign) = (step.floats(), unary_oracle(Unary::Sign));
        let factor = Bounded::rounded(f64::from(self.loss.factor) / divisor(&self.loss, x));
        Bound::formula(move |_| {
            zip(x, dy, |x, dy| Bounded::exact(sign.apply(x)) * Bounded::exact(dy) * factor)
        })
    }
}

fn axes(loss: &L1, x: &ArrayRefD<f64>) -> Vec<usize> {
    (0..x.ndim()).filter(|_| loss.reduction != LossReduction::None).collect()
}

fn divisor(loss: &L1, x: &ArrayRefD<f64>) -> f64 {
    if loss.reduction == LossReduction::Mean { x.len() as f64 } else { 1.0 }
}

impl Description for OneHot {
    fn forms() -> Vec<Form> {
        vec![Form::new("cross_entropy", add_cross_entropy)]
    }

    fn oracle(&self, step: &Step) -> Values {
        let labels = step.inputs()[0].integers();
        let counts = |label: i128| Some(label) != self.ignore.map(Into::into);
        let strays = |label: &&i128| counts(**label) && !(0..self.classes as i128).contains(label);
        if let Some(&label) = labels.iter().find(strays) {
            return Err(Unevaluated::NotAClass(label));
        }
        one(ArrayD::from_shape_fn(step.shape(), |at| {
            let (&class, row) = at.slice().split_last().expect("there is an axis of classes");
            i128::from(counts(labels[row]) && labels[row] == class as i128)
        }))
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }

    fn indexing(&self, _: usize, _: &[usize]) -> Indexing {
        Indexing::Below(self.classes)
    }
}

fn add_cross_entropy(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    let x = b.floats(x)?;
    let x = b.of_rank(x, 2..=MAX_RANK)?;
    let mut shape = b.shape(x);
    let classes = shape.remove(1);
    let mut loss = ClassLoss::default();
    loss.reduction = b.pick(&REDUCTIONS);
    loss.ignore = if classes == 0 { Some(-1) } else { b.pick(&[None, None, Some(-1), Some(0)]) };
    if b.flag() {
        let weights = b.other(b.dtype(x), &[classes])?;
        loss.class_weights = Some(b.positive(weights)?);
    }
    let labels = b.indices(&shape, loss.ignore.unwrap_or(0), classes as i64 - 1)?;
    b.model.cross_entropy(x, labels, &loss)
}

impl Description for RowLoss {
    fn forms() -> Vec<Form> {
        let form = Form::new("row_loss", |b, x| {
            let x = b.floats(x)?;
            let rows = if let [batch, classes] = b.shape(x)[..] { [batch, classes.max(1)] } else { [2, 3] };
            let mut outputs = b.fitted(x, b.dtype(x), &rows)?;
            let scaled = Loss::CrossEntropy { output_scale: 2.0, delta_scale: 3.0 };
            let loss = b.pick(&[Loss::SumSquared, Loss::CROSS_ENTROPY, scaled]);
            if loss != Loss::SumSquared {
                outputs = b.positive(outputs)?;
            }
            let labels = b.indices(&rows[..1], 0, rows[1] as i64 - 1)?;
            let (losses, correct) = b.model.row_loss(loss, outputs, labels)?;
            Ok(b.pick(&[losses, losses, losses, correct]))
        });
        vec![form.exported_by(|| vec![Box::new(kernels::Loss::default().every_type())])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let (outputs, labels) = rows(step)?;
        let scores = Formula::from(self.loss).oracle(step.float()).apply(&outputs, &labels)?;
        let correct = arr0(i128::from(scores.correct)).into_dyn();
        Ok(vec![scores.losses.into_dyn().into(), scores.deltas.into_dyn().into(), correct.into()])
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|y| {
            let (outputs, labels) = rows(step).expect("the op has values");
            let (losses, deltas) = match y.arithmetic.runtime {
                None => Formula::from(self.loss).own_bounds(step.float(), &outputs, &labels),
                Some(accuracy) => Formula::from(self.loss).bounds(step.float(), &outputs, &labels, accuracy),
            };
            if y.slot == 0 { losses.into_dyn() } else { deltas.into_dyn() }
        })
    }

    fn indexing(&self, _: usize, outputs: &[usize]) -> Indexing {
        Indexing::Below(outputs[1])
    }
}

fn rows(step: &Step) -> Result<(Array2<f64>, Vec<u32>), Unevaluated> {
    let outputs = step.inputs()[0].floats().to_owned().into_dimensionality().expect("the outputs are rows");
    let class = |&label: &i128| u32::try_from(label).map_err(|_| Unevaluated::NotAClass(label));
    Ok((outputs, step.inputs()[1].integers().iter().map(class).collect::<Result<_, _>>()?))
}
