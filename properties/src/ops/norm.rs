//! Layer and batch normalisation.

use ndarray::{ArrayD, ArrayRefD};
use tilewright::model::ops::{BatchNorm, LayerNorm, LayerNormGrad};
use tilewright_oracles::norm::{Norm, Statistics};

use super::{Bound, Description, Form, Values, one};
use crate::bound::norm::Moments;
use crate::evaluate::{Step, reshaped};
use crate::kernels;
use crate::random_model::MAX_RANK;

impl Description for LayerNorm {
    fn forms() -> Vec<Form> {
        let form = Form::new("layer_norm", |b, x| {
            let x = b.floats(x)?;
            let (x, axis) = b.with_axis(x)?;
            let (row, dtype) = (b.shape(x).split_off(axis), b.dtype(x));
            let (scale, bias) = (b.other(dtype, &row)?, b.flag().then(|| b.other(dtype, &row)).transpose()?);
            let epsilon = b.pick(&[0.1, 1e-5]);
            b.model.layer_norm(x, scale, bias, axis, epsilon)
        });
        vec![form.exported_by(|| vec![Box::new(kernels::norm::Norm::Layer)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [x, scale, bias] = step.floats();
        one(Norm::layer(x.ndim(), self.axis, self.epsilon.into()).apply(x, scale, bias, None))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x, scale, bias] = step.floats();
        Bound::formula(|y| y.of_library(moments(self, x).layer(scale, bias)))
    }
}

impl Description for LayerNormGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy, x, scale] = step.floats();
        let norm = Norm::layer(x.ndim(), self.norm.axis, self.norm.epsilon.into());
        let gradients = norm.gradients(x, scale, scale.shape(), None, dy);
        Ok(vec![gradients.input.into(), gradients.scale.into(), gradients.bias.into()])
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([dy, x, scale], repeated) = (step.floats(), Vec::from_iter(0..self.norm.axis));
        Bound::formula(move |y| {
            reshaped(&moments(&self.norm, x).gradients(scale, dy, &repeated)[y.slot], y.values.shape())
        })
    }
}

fn moments(norm: &LayerNorm, x: &ArrayRefD<f64>) -> Moments {
    Moments::new(x, &Vec::from_iter(norm.axis..x.ndim()), None, norm.epsilon)
}

impl Description for BatchNorm {
    fn forms() -> Vec<Form> {
        let form = Form::new("batch_norm", |b, x| {
            let x = b.floats(x)?;
            let x = b.of_rank(x, 2..=MAX_RANK)?;
            let (dtype, channels) = (b.dtype(x), [b.shape(x)[1]]);
            let [scale, bias, mean, variance] = [(); 4].map(|()| b.other(dtype, &channels));
            let variance = b.positive(variance?)?;
            b.model.batch_norm(x, scale?, bias?, mean?, variance, 1e-3)
        });
        vec![form.exported_by(|| vec![Box::new(kernels::norm::Norm::Batch)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let ([x], (scale, bias, fixed)) = (step.floats(), by_channel(step));
        one(Norm::batch(x.ndim(), self.epsilon.into()).apply(x, &scale, &bias, Some(&fixed)))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|y| {
            let ([x], (scale, bias, fixed)) = (step.floats(), by_channel(step));
            y.of_library(Moments::new(x, &[], Some(&fixed), self.epsilon).batch(&scale, &bias))
        })
    }
}

/// A batch normalisation's scale, bias and statistics, shaped to broadcast against its input.
fn by_channel(step: &Step) -> (ArrayD<f64>, ArrayD<f64>, Statistics) {
    let [x, parameters @ ..] = step.floats::<5>();
    let column = [vec![x.shape()[1]], vec![1; x.ndim() - 2]].concat();
    let [scale, bias, mean, variance] = parameters.map(|values| reshaped(values, &column));
    (scale, bias, Statistics { mean, variance })
}
