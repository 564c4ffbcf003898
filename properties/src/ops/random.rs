//! Ops that draw from a seed. The property `random` holds their kernels' draws to the oracle's generator.

use tilewright::kernels::Distribution;
use tilewright::model::ops::{Dropout, Random};
use tilewright_oracles::elementwise::zip;

use super::{Bound, Description, Form, Values, one};
use crate::bound::Bounded;
use crate::evaluate::{Step, Unevaluated, Value};

impl Description for Dropout {
    fn forms() -> Vec<Form> {
        let form = Form::new("dropout", |b, x| {
            let x = b.floats(x)?;
            if b.choose(4) == 3 {
                let noise = b.model.random(
                    Distribution::Uniform { low: -1.0, high: 1.0 },
                    b.dtype(x),
                    &b.shape(x),
                )?;
                return b.model.add(x, noise);
            }
            let keep = b.pick(&[0.5, 0.9, 1.0]);
            b.model.dropout(x, keep)
        });
        // No other runtime draws what the device does.
        vec![form.exported_by(Vec::new)]
    }

    fn oracle(&self, _: &Step) -> Values {
        Err(Unevaluated::NoOracle)
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x] = step.floats();
        Bound::formula(|y| {
            zip(x, y.values, |x, y| match y == 0.0 {
                true => Bounded::exact(0.0),
                false => Bounded::rounded(1.0 / self.keep) * Bounded::exact(x),
            })
        })
    }

    fn draws(&self) -> bool {
        true
    }

    fn oracle_given(&self, step: &Step, got: &[Value]) -> Values {
        let [x] = step.floats();
        one(zip(x, got[0].floats(), |x, got| if got == 0.0 && self.keep < 1.0 { 0.0 } else { x / self.keep }))
    }
}

/// Its output is nothing but draws, so only two builds of a model can be compared on it.
impl Description for Random {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, _: &Step) -> Values {
        Err(Unevaluated::NoOracle)
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }

    fn draws(&self) -> bool {
        true
    }
}
