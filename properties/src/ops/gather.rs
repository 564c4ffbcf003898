//! Gather and its gradient.

use tilewright::model::ops::{Gather, GatherGrad};
use tilewright_oracles::gather as oracle;

use super::{Bound, Description, Form, Indexing, Values, one};
use crate::evaluate::{Step, Value};
use crate::kernels;
use crate::random_model::MAX_RANK;

impl Description for Gather {
    fn forms() -> Vec<Form> {
        let form = Form::new("gather", |b, x| {
            let (x, axis) = b.with_axis(x)?;
            let shape = b.shape(x);
            let len = shape[axis] as i64;
            if len == 0 {
                return b.model.identity(x);
            }
            let rank = b.choose(3).min(MAX_RANK + 1 - shape.len());
            let picks: Vec<usize> = (0..rank).map(|_| 1 + b.choose(3)).collect();
            let indices = b.indices(&picks, -len, len - 1)?;
            b.model.gather(x, indices, axis)
        });
        vec![form.exported_by(|| vec![Box::new(kernels::gather::Gather::Forward)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let at = step.inputs()[1].indices();
        match &step.inputs()[0] {
            Value::Floats(table) => one(oracle::gather(table, &at, self.axis)?),
            Value::Integers(table) => one(oracle::gather(table, &at, self.axis)?),
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::Copies
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        self.oracle(step).is_err().then_some("an index is out of range")
    }

    fn indexing(&self, slot: usize, table: &[usize]) -> Indexing {
        if slot == 1 { Indexing::Below(table[self.axis]) } else { Indexing::HandsOn }
    }
}

impl Description for GatherGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy] = step.floats();
        one(oracle::gradient(step.shape(), &step.inputs()[1].indices(), self.axis, dy)?)
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let at = step.inputs()[1].indices();
        let [dy] = step.floats();
        Bound::formula(move |_| kernels::gather::gradient_bounds(step.shape(), &at, self.axis, dy))
    }
}
