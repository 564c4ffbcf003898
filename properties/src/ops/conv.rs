//! Convolution and its gradients.

use ndarray::{ArrayD, ArrayRefD, Dimension};
use tilewright::Result;
use tilewright::model::ops::{Conv, ConvDataGrad, ConvWeightGrad, FlipWeights};
use tilewright::model::{TensorId, Window};
use tilewright_oracles::conv as oracle;

use super::view::Moves;
use super::{Bound, Description, Form, Values, one};
use crate::bound::Bounded;
use crate::evaluate::Step;
use crate::evaluate::products::{self, Sums, oracle_windows, taps};
use crate::kernels;
use crate::random_model::{Builder, MAX_RANK};

impl Description for Conv {
    fn forms() -> Vec<Form> {
        let form = Form::new("conv", |b, x| {
            let x = b.factor(x)?;
            let (x, windows) = windowed(b, x)?;
            let all_channels = b.shape(x)[1];
            let groups =
                b.pick(&Vec::from_iter((1..=4).filter(|&groups| all_channels.is_multiple_of(groups))));
            let channels = all_channels / groups;
            let filters = groups * b.pick(&[channels.min(4), 1, 2]);
            let sizes = windows.iter().map(|window| window.size);
            let weights =
                b.other(b.dtype(x), &Vec::from_iter([filters, channels].into_iter().chain(sizes)))?;
            b.model.conv(x, weights, &windows, groups)
        });
        vec![form.weight(3).exported_by(|| vec![Box::new(kernels::conv::Conv::Forward)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        one(products::conv(&self.windows, self.groups, step.floats(), step.shape()))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x, w] = step.floats();
        Bound::formula(move |y| {
            Sums::of_products(y, step, w.shape()[1] * taps(&self.windows))
                .bounds([x, w], |[x, w]| products::conv(&self.windows, self.groups, [x, w], step.shape()))
        })
    }
}

impl Moves for FlipWeights {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], shape: &[usize]) -> ArrayD<T> {
        ArrayD::from_shape_fn(shape, |at| {
            let (channels, filters) = (shape[0] / self.groups, shape[1]);
            let mut from = at.clone();
            (from[0], from[1]) = (at[0] / channels * filters + at[1], at[0] % channels);
            (2..at.ndim()).for_each(|axis| from[axis] = shape[axis] - 1 - at[axis]);
            inputs[0][from]
        })
    }
}

impl Description for ConvDataGrad {
    fn forms() -> Vec<Form> {
        vec![Form::new("conv_transpose", |b, x| {
            let x = b.floats(x)?;
            let (x, mut windows) = windowed(b, x)?;
            let (shape, mut lengths) = (b.shape(x), Vec::new());
            for (window, &len) in windows.iter_mut().zip(&shape[2..]) {
                // A result of many times the size would soon outgrow a random model.
                window.stride = window.stride.min(if len > 16 { 1 } else { 2 });
                let reach = (window.size - 1) * window.dilation;
                let padded = (len * window.stride + reach).saturating_sub(b.choose(window.stride));
                window.pad_before = window.pad_before.min(padded);
                window.pad_after = window.pad_after.min(padded - window.pad_before);
                lengths.push(padded - window.pad_before - window.pad_after);
            }
            let groups = b.pick(&Vec::from_iter((1..=4).filter(|&groups| shape[1].is_multiple_of(groups))));
            let (filters, sizes) = (1 + b.choose(2), windows.iter().map(|window| window.size));
            let weights =
                b.other(b.dtype(x), &Vec::from_iter([shape[1], filters].into_iter().chain(sizes)))?;
            b.model.conv_transpose(x, weights, &windows, groups, &lengths)
        })]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy, w] = step.floats();
        one(oracle_of(&self.conv).data_gradient(step.shape(), w, dy))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [dy, w] = step.floats();
        Bound::formula(move |y| {
            // The kernel multiplies the weights by padding too, which the oracle does not.
            if w.iter().any(|w| !w.is_finite()) {
                return y.values.mapv(|_| Bounded::UNBOUNDED);
            }
            Sums::of_products(y, step, w.shape()[0] / self.conv.groups * taps(&self.conv.windows))
                .bounds([dy, w], |[dy, w]| oracle_of(&self.conv).data_gradient(step.shape(), w, dy))
        })
    }
}

impl Description for ConvWeightGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy, x] = step.floats();
        one(oracle_of(&self.conv).weight_gradient(x, step.shape(), dy))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [dy, x] = step.floats();
        Bound::formula(move |y| {
            Sums::of_products(y, step, dy.len() / dy.shape()[1].max(1))
                .bounds([dy, x], |[dy, x]| oracle_of(&self.conv).weight_gradient(x, step.shape(), dy))
        })
    }
}

fn oracle_of(conv: &Conv) -> oracle::Conv {
    oracle::Conv { windows: oracle_windows(&conv.windows), groups: conv.groups }
}

/// `x` as a batch of images, and a window for each spatial axis that fits at least once, unless the axis is empty.
pub(super) fn windowed(b: &mut Builder, x: TensorId) -> Result<(TensorId, Vec<Window>)> {
    let x = b.of_rank(x, 3..=MAX_RANK)?;
    let lengths = b.shape(x).split_off(2);
    let window = |len: usize| {
        let mut window = Window::new(1 + b.choose(3));
        (window.stride, window.dilation) = b.pick(&[(1, 1), (1, 1), (2, 1), (1, 2), (3, 2)]);
        window.pad_before = b.choose(window.size);
        let reach = (window.size - 1) * window.dilation + 1;
        window.pad_after = b.choose(window.size).max(reach.saturating_sub(len.max(1) + window.pad_before));
        window
    };
    Ok((x, lengths.into_iter().map(window).collect()))
}
