//! The ops that training adds: sums over batches and replicas, and the optimisers' steps.

use ndarray::{ArrayD, ArrayRefD, Zip};
use tilewright::model::ops::{Accumulate, AdamUpdate, AllReduce, SgdUpdate};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::optimiser::{Adam, Sgd, shrink};

use super::reduce::reduced;
use super::{Bound, Description, Form, Values, one};
use crate::bound::{Bounded, update};
use crate::device::values::integer_type;
use crate::evaluate::{Step, Value};
use crate::kernels::reduce;

impl Description for Accumulate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let term = &step.inputs()[1];
        match &step.inputs()[0] {
            Value::Floats(sum) => one(zip(sum, term.floats(), |sum, term| sum + term)),
            Value::Integers(sum) => {
                let of = integer_type(step.input(0).dtype());
                one(zip(sum, term.integers(), |sum, term| of.wrap(sum + term)))
            }
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::rounded()
    }

    fn updates(&self) -> &'static [usize] {
        &[0]
    }
}

impl Description for AllReduce {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        match step.on_replicas() {
            Some(terms) => reduced(reduction(self), step, terms, &[0]),
            None => one(step.inputs()[0].clone()),
        }
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        match step.on_replicas() {
            Some(terms) => Bound::formula(|_| reduction(self).bounds(terms.floats(), &[0])),
            None => Bound::exact(),
        }
    }

    fn is_collective(&self) -> bool {
        true
    }
}

fn reduction(op: &AllReduce) -> reduce::Op {
    if op.mean { reduce::Op::Mean } else { reduce::Op::Sum }
}

/// The factors that an update gives its rate and its gradient.
struct Factors {
    gradient_scale: f32,
    /// If it is steered: the factors of its last input, and 0 if nothing is to change.
    controls: Option<[f64; 3]>,
}

impl Factors {
    fn of(step: &Step, gradient_scale: f32, steered: bool) -> Self {
        let last = step.inputs().last().filter(|_| steered);
        Self { gradient_scale, controls: last.map(|controls| [0, 1, 2].map(|at| controls.floats()[at])) }
    }

    fn is_skipped(&self) -> bool {
        self.controls.is_some_and(|[.., happens]| happens == 0.0)
    }

    fn on_rate(&self) -> Option<f64> {
        self.controls.map(|[factor, ..]| factor)
    }

    fn gradient(&self, step: &Step) -> ArrayD<f64> {
        step.inputs()[1].floats() * (f64::from(self.gradient_scale) * self.controls.map_or(1.0, |it| it[1]))
    }

    fn bounded_gradient(&self, g: f64) -> Bounded {
        let scale = Bounded::exact(self.gradient_scale.into());
        Bounded::exact(g) * self.controls.map_or(scale, |it| scale * Bounded::exact(it[1]))
    }
}

impl Description for SgdUpdate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let tilewright::model::Sgd { rate, momentum, weight_decay, .. } = self.sgd;
        let factors = Factors::of(step, self.gradient_scale, self.steered);
        let [mut weight, mut velocity] =
            [step.inputs()[0].floats(), velocity(self, step)].map(ArrayRefD::to_owned);
        if !factors.is_skipped() {
            let rate = rate * factors.on_rate().unwrap_or(1.0);
            Sgd { rate, momentum, weight_decay }.step(&mut weight, &mut velocity, &factors.gradient(step));
        }
        Ok([weight, velocity]
            .into_iter()
            .take(if momentum == 0.0 { 1 } else { 2 })
            .map(Value::from)
            .collect())
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([weight, gradient], factors) =
            (step.floats(), Factors::of(step, self.gradient_scale, self.steered));
        if factors.is_skipped() {
            return Bound::Copies;
        }
        let rate = update::rate(self.sgd.rate, factors.on_rate());
        Bound::formula(move |y| {
            Zip::from(weight).and(gradient).and(velocity(self, step)).map_collect(|&w, &g, &v| {
                update::sgd(self.sgd, rate, [w, v], factors.bounded_gradient(g))[y.slot]
            })
        })
    }

    fn updates(&self) -> &'static [usize] {
        if self.sgd.momentum == 0.0 { &[0] } else { &[0, 2] }
    }
}

/// Without momentum there is none, and any array of the shape will do.
fn velocity<'a>(op: &SgdUpdate, step: &'a Step) -> &'a ArrayRefD<f64> {
    step.inputs()[if op.sgd.momentum == 0.0 { 0 } else { 2 }].floats()
}

impl Description for AdamUpdate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let tilewright::model::Adam { rate, beta1, beta2, epsilon, mut weight_decay, decoupled, .. } =
            self.adam;
        let factors = Factors::of(step, self.gradient_scale, self.steered);
        let [mut weight, mut first, mut second] =
            [0, 2, 3].map(|slot| step.inputs()[slot].floats().to_owned());
        if !factors.is_skipped() {
            let (rate, taken) =
                (rate * factors.on_rate().unwrap_or(1.0), step.inputs()[4].integers().sum() as u32 - 1);
            if decoupled {
                shrink(&mut weight, rate, std::mem::take(&mut weight_decay));
            }
            let adam = Adam { rate, beta1, beta2, epsilon, weight_decay };
            adam.step(&mut weight, &mut first, &mut second, &factors.gradient(step), taken);
        }
        Ok(vec![weight.into(), first.into(), second.into()])
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([weight, gradient, first, second], count) =
            (step.floats(), step.inputs()[4].integers().sum() as f64);
        let factors = Factors::of(step, self.gradient_scale, self.steered);
        if factors.is_skipped() {
            return Bound::Copies;
        }
        let rate = update::rate(self.adam.rate, factors.on_rate());
        Bound::formula(move |y| {
            Zip::from(weight).and(gradient).and(first).and(second).map_collect(|&w, &g, &m, &v| {
                update::adam(self.adam, rate, [w, m, v], factors.bounded_gradient(g), count)[y.slot]
            })
        })
    }

    fn updates(&self) -> &'static [usize] {
        &[0, 2, 3]
    }
}
