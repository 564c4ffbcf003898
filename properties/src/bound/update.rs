//! The optimisers' steps on one element, before the weight is stored.

use tilewright::model::{Adam, Sgd};

use super::Bounded;

/// A learning rate, which the device holds in f32 and may multiply by a run-time factor.
pub(crate) fn rate(rate: f64, factor: Option<f64>) -> Bounded {
    factor.map_or(Bounded::rounded(rate), |factor| Bounded::rounded(rate) * Bounded::exact(factor))
}

/// The weight and the velocity after a step.
pub(crate) fn sgd(sgd: Sgd, rate: Bounded, [weight, velocity]: [f64; 2], gradient: Bounded) -> [Bounded; 2] {
    let g = decayed(gradient, weight, sgd.weight_decay);
    let velocity = if sgd.momentum == 0.0 { g } else { Bounded::exact(velocity) * sgd.momentum + g };
    [Bounded::exact(weight) - velocity * rate, velocity]
}

/// The weight and the two moments after a `step`, which counts from 1.
pub(crate) fn adam(
    adam: Adam,
    rate: Bounded,
    [weight, first, second]: [f64; 3],
    gradient: Bounded,
    step: f64,
) -> [Bounded; 3] {
    // The device takes 1 - beta^t as -expm1(t ln beta), with expm1 within 2u.
    let correction = |beta: f64| -(Bounded::rounded(libm::log(beta)) * step).monotone(libm::expm1, 2.0);
    let root = |x: Bounded| x.monotone(|x| if x < 0.0 { 0.0 } else { x.sqrt() }, 1.0);
    let [within, beside] = if adam.decoupled { [0.0, adam.weight_decay] } else { [adam.weight_decay, 0.0] };
    let g = decayed(gradient, weight, within);
    let first = Bounded::exact(first) * adam.beta1 + g * (1.0 - adam.beta1);
    let second = Bounded::exact(second) * adam.beta2 + g * (1.0 - adam.beta2) * g;
    let direction =
        first / correction(adam.beta1) / (root(second) / root(correction(adam.beta2)) + adam.epsilon);
    [Bounded::exact(weight) - decayed(direction, weight, beside) * rate, first, second]
}

fn decayed(gradient: Bounded, weight: f64, decay: f64) -> Bounded {
    if decay == 0.0 { gradient } else { gradient + Bounded::exact(weight) * decay }
}
