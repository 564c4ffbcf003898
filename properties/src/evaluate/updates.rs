//! The optimisers' steps. After the new weight they give the new moments, which the op leaves in its inputs.

use ndarray::{ArrayD, ArrayRefD, Zip};
use tilewright::model::ops::{AdamUpdate, SgdUpdate};
use tilewright_oracles::optimiser::{Adam, Sgd};

use super::{Step, Value};
use crate::bound::{Bounded, update};

impl Step<'_> {
    pub(super) fn sgd(&self, op: &SgdUpdate) -> Vec<Value> {
        let tilewright::model::Sgd { rate, momentum, weight_decay, .. } = op.sgd;
        let [mut weight, mut velocity] = [self.inputs[0].floats(), self.velocity()].map(ArrayRefD::to_owned);
        Sgd { rate, momentum, weight_decay }.step(
            &mut weight,
            &mut velocity,
            &self.unscaled(op.gradient_scale),
        );
        [weight, velocity].into_iter().take(self.inputs.len() - 1).map(Value::from).collect()
    }

    pub(super) fn adam(&self, op: &AdamUpdate) -> Vec<Value> {
        let tilewright::model::Adam { rate, beta1, beta2, epsilon, weight_decay, .. } = op.adam;
        let [mut weight, mut first, mut second] = [0, 2, 3].map(|slot| self.inputs[slot].floats().to_owned());
        let (gradient, taken) =
            (self.unscaled(op.gradient_scale), self.inputs[4].integers().sum() as u32 - 1);
        Adam { rate, beta1, beta2, epsilon, weight_decay }.step(
            &mut weight,
            &mut first,
            &mut second,
            &gradient,
            taken,
        );
        vec![weight.into(), first.into(), second.into()]
    }

    pub(super) fn sgd_bounds(&self, op: &SgdUpdate, slot: usize) -> ArrayD<Bounded> {
        let [weight, gradient] = self.floats();
        Zip::from(weight).and(gradient).and(self.velocity()).map_collect(|&w, &g, &v| {
            update::sgd(op.sgd, [w, v], Bounded::exact(g) * f64::from(op.gradient_scale))[slot]
        })
    }

    pub(super) fn adam_bounds(&self, op: &AdamUpdate, slot: usize) -> ArrayD<Bounded> {
        let ([weight, gradient, first, second], step) =
            (self.floats(), self.inputs[4].integers().sum() as f64);
        Zip::from(weight).and(gradient).and(first).and(second).map_collect(|&w, &g, &m, &v| {
            update::adam(op.adam, [w, m, v], Bounded::exact(g) * f64::from(op.gradient_scale), step)[slot]
        })
    }

    /// Without momentum there is none, and any array of the shape will do.
    fn velocity(&self) -> &ArrayRefD<f64> {
        self.inputs[self.inputs.len() - 1].floats()
    }

    fn unscaled(&self, scale: f32) -> ArrayD<f64> {
        self.inputs[1].floats() * f64::from(scale)
    }
}
