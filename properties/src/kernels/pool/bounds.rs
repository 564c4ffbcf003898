//! The bounds of pooling and its gradients, term by term and before the last rounding.

use ndarray::{ArrayD, ArrayRefD};
use tilewright::kernels::Window;

use super::Spatial;
use crate::bound::{Accumulator, Accuracy, Bounded};

/// Windows over an input of some shape.
pub(crate) struct Pooling<'a> {
    pub(crate) x: &'a [usize],
    pub(crate) windows: &'a [Window],
    pub(crate) count_padding: bool,
}

impl Pooling<'_> {
    /// Each window's average, for an output of the shape `y`: on the device, or on a `runtime` of this accuracy.
    pub(crate) fn average(
        &self,
        x: &ArrayRefD<f64>,
        y: &[usize],
        runtime: Option<Accuracy>,
    ) -> ArrayD<Bounded> {
        let inputs = Vec::from_iter(x.iter().copied().map(Bounded::exact));
        let taps = self.windows.iter().map(|window| window.size).product::<usize>() as f64;
        let pads_widely =
            self.windows.iter().any(|window| window.pad_before.max(window.pad_after) >= window.size);
        let means = self.under_each(y).into_iter().map(|(under, count)| {
            let mean = Accumulator::F32.sum(under.iter().map(|&at| inputs[at])) / count;
            let Some(accuracy) = runtime else { return mean };
            // Such a pooling is exported as the mean of all taps, over the share of them that count.
            let share = Bounded::exact(count) / taps;
            accuracy.of(if pads_widely { accuracy.of(mean * share) / accuracy.of(share) } else { mean })
        });
        ArrayD::from_shape_vec(y, means.collect()).expect("one bound for each element")
    }

    pub(crate) fn average_gradient(&self, dy: &ArrayRefD<f64>) -> ArrayD<Bounded> {
        let windows = self.under_each(dy.shape()).into_iter().zip(dy.iter().copied().map(Bounded::exact));
        let sent = windows.flat_map(|((under, count), dy)| under.into_iter().map(move |at| (at, dy / count)));
        Accumulator::F32.scatter(self.x, sent)
    }

    /// For each element of an output of this shape, the indices of the inputs under it, and its average's divisor.
    fn under_each(&self, y: &[usize]) -> Vec<(Vec<usize>, f64)> {
        let axes = Vec::from_iter(
            self.x[2..].iter().zip(self.windows).map(|(&len, window)| Spatial::new(len, window)),
        );
        let area: usize = self.x[2..].iter().product();
        let (taps, padded) = (Spatial::taps(&axes, &y[2..]), Spatial::padded_counts(&axes, &y[2..]));
        let of_image = |image: usize| {
            taps.iter().zip(&padded).map(move |(taps, &padded)| {
                let inputs: Vec<_> = taps.iter().flatten().map(|at| image * area + at).collect();
                let count = if self.count_padding { padded } else { inputs.len() };
                (inputs, count as f64)
            })
        };
        (0..self.x[0] * self.x[1]).flat_map(of_image).collect()
    }
}

/// For an input of the shape `x`, whose `maxima` lie at these indices.
pub(crate) fn max_gradient(
    x: &[usize],
    maxima: ArrayD<Option<usize>>,
    dy: &ArrayRefD<f64>,
) -> ArrayD<Bounded> {
    let sent = maxima.into_iter().zip(dy).filter_map(|(index, &dy)| Some((index?, Bounded::exact(dy))));
    Accumulator::F32.scatter(x, sent)
}
