//! Activation functions and the softmax.

use proptest::prelude::Strategy;
use tilewright::kernels::Activation;
use tilewright::model::ops::{ActivationGrad, Softmax, SoftmaxGrad};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::softmax as oracle;

use super::{Bound, Description, Form, Values, one};
use crate::bound::Bounded;
use crate::evaluate::Step;
use crate::kernels::nonlinearity::{self, Nonlinearities, any_activation};
use crate::kernels::softmax;
use crate::random_model::Builder;

impl Description for Activation {
    fn forms() -> Vec<Form> {
        let add = |b: &mut Builder, function, x| {
            let x = b.floats(x)?;
            b.model.activation(function, x)
        };
        let form = Form::with_setting("activation", || any_activation().boxed(), add);
        vec![form.weight(5).exported_by(|| vec![Box::new(Nonlinearities::Forward)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let ([x], function) = (step.floats(), nonlinearity::oracle(*self));
        one(x.mapv(|x| function.apply(x)))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x] = step.floats();
        Bound::formula(|y| y.of_library(x.mapv(|x| nonlinearity::value(*self, Bounded::exact(x)))))
    }
}

impl Description for ActivationGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let ([dy, saved], function) = (step.floats(), nonlinearity::oracle(self.function));
        let slope = |saved| match self.from_output {
            true => function.derivative_from_output(saved).expect("the output settles the slope"),
            false => function.derivative(saved),
        };
        one(zip(dy, saved, |dy, saved| dy * slope(saved)))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [dy, saved] = step.floats();
        let slope = if self.from_output { nonlinearity::slope_from_value } else { nonlinearity::slope };
        Bound::formula(move |_| {
            zip(dy, saved, |dy, saved| Bounded::exact(dy) * slope(self.function, Bounded::exact(saved)))
        })
    }
}

impl Description for Softmax {
    fn forms() -> Vec<Form> {
        let form = Form::new("softmax", |b, x| {
            let x = b.floats(x)?;
            let (x, axis) = b.with_axis(x)?;
            if b.flag() { b.model.log_softmax(x, axis) } else { b.model.softmax(x, axis) }
        });
        vec![form.exported_by(|| vec![Box::new(softmax::Softmax::Forward)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [x] = step.floats();
        one(if self.log { oracle::log_softmax(x, self.axis) } else { oracle::softmax(x, self.axis) })
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x] = step.floats();
        Bound::formula(|y| match y.arithmetic.runtime {
            None => softmax::bounds(x, None, self.axis, self.log),
            Some(_) => y.of_library(softmax::plain_bounds(x, self.axis, self.log)),
        })
    }
}

impl Description for SoftmaxGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy, y] = step.floats();
        let gradient = if self.softmax.log { oracle::log_softmax_gradient } else { oracle::softmax_gradient };
        one(gradient(y, dy, self.softmax.axis))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [dy, y] = step.floats();
        Bound::formula(|_| softmax::bounds(y, Some(dy), self.softmax.axis, self.softmax.log))
    }
}
