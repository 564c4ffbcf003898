//! The ops that training adds: sums over batches and replicas, and the optimisers' steps.

use ndarray::{ArrayD, ArrayRefD, Zip};
use tilewright::model::ops::{Accumulate, AdamUpdate, AllReduce, SgdUpdate};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::optimiser::{Adam, Sgd};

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

impl Description for SgdUpdate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let tilewright::model::Sgd { rate, momentum, weight_decay, .. } = self.sgd;
        let [mut weight, mut velocity] = [step.inputs()[0].floats(), velocity(step)].map(ArrayRefD::to_owned);
        let gradient = unscaled(step, self.gradient_scale);
        Sgd { rate, momentum, weight_decay }.step(&mut weight, &mut velocity, &gradient);
        Ok([weight, velocity].into_iter().take(step.inputs().len() - 1).map(Value::from).collect())
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [weight, gradient] = step.floats();
        Bound::formula(move |y| {
            Zip::from(weight).and(gradient).and(velocity(step)).map_collect(|&w, &g, &v| {
                update::sgd(self.sgd, [w, v], Bounded::exact(g) * f64::from(self.gradient_scale))[y.slot]
            })
        })
    }

    fn updates(&self) -> &'static [usize] {
        &[0, 2]
    }
}

/// Without momentum there is none, and any array of the shape will do.
fn velocity<'a>(step: &'a Step) -> &'a ArrayRefD<f64> {
    step.inputs()[step.inputs().len() - 1].floats()
}

impl Description for AdamUpdate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let tilewright::model::Adam { rate, beta1, beta2, epsilon, weight_decay, .. } = self.adam;
        let [mut weight, mut first, mut second] =
            [0, 2, 3].map(|slot| step.inputs()[slot].floats().to_owned());
        let (gradient, taken) =
            (unscaled(step, self.gradient_scale), step.inputs()[4].integers().sum() as u32 - 1);
        Adam { rate, beta1, beta2, epsilon, weight_decay }.step(
            &mut weight,
            &mut first,
            &mut second,
            &gradient,
            taken,
        );
        Ok(vec![weight.into(), first.into(), second.into()])
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([weight, gradient, first, second], count) =
            (step.floats(), step.inputs()[4].integers().sum() as f64);
        Bound::formula(move |y| {
            Zip::from(weight).and(gradient).and(first).and(second).map_collect(|&w, &g, &m, &v| {
                update::adam(self.adam, [w, m, v], Bounded::exact(g) * f64::from(self.gradient_scale), count)
                    [y.slot]
            })
        })
    }

    fn updates(&self) -> &'static [usize] {
        &[0, 2, 3]
    }
}

fn unscaled(step: &Step, scale: f32) -> ArrayD<f64> {
    step.inputs()[1].floats() * f64::from(scale)
}
