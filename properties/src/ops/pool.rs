//! Pooling and its gradients.

use ndarray::ArrayD;
use tilewright::model::Window;
use tilewright::model::ops::{AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad};
use tilewright_oracles::pool::Pool;

use super::conv::windowed;
use super::{Bound, Description, Form, Values, one};
use crate::device::values;
use crate::evaluate::products::oracle_windows;
use crate::evaluate::{Step, Value};
use crate::kernels;
use crate::kernels::pool::bounds::{self, Pooling};
use crate::onnx::NAN_IN_AN_EXTREME;

const ONLY_PADDING: &str = "a window holds nothing but padding";

impl Description for MaxPool {
    fn forms() -> Vec<Form> {
        let form = Form::new("max_pool", |b, x| {
            let x = b.floats(x)?;
            let (x, windows) = windowed(b, x)?;
            match (b.flag(), b.choose(4)) {
                (ceil_mode, 0 | 1) => b.model.max_pool(x, &windows, ceil_mode),
                (ceil_mode, 2) => Ok(b.model.max_pool_with_indices(x, &windows, ceil_mode)?.0),
                (ceil_mode, _) => Ok(b.model.max_pool_with_indices(x, &windows, ceil_mode)?.1),
            }
        });
        vec![form.exported_by(|| vec![Box::new(kernels::pool::Pool::Max)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let (pool, x) = (pool(&self.windows, self.ceil_mode), &step.inputs()[0]);
        let indices = || pool.max_indices(&x.to_f64());
        let largest = match x {
            Value::Floats(x) => pool.max(x).into(),
            Value::Integers(x) => {
                let (elements, least) = (x.flatten(), values::limits(step.input(0).dtype()).0);
                indices().mapv(|index| index.map_or(least, |index| elements[index])).into()
            }
        };
        let indices =
            self.indices.then(|| indices().mapv(|index| index.map_or(-1, |index| index as i128)).into());
        Ok([largest].into_iter().chain(indices).collect())
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let x = &step.inputs()[0];
        let places = pool(&self.windows, self.ceil_mode).max_indices(&x.to_f64());
        places
            .iter()
            .any(Option::is_none)
            .then_some(ONLY_PADDING)
            .or(x.has_nan().then_some(NAN_IN_AN_EXTREME))
    }
}

impl Description for MaxPoolGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let [dy, x] = step.floats();
        one(pool(&self.pool.windows, self.pool.ceil_mode).max_gradient(x, dy))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let ([dy, x], MaxPool { windows, ceil_mode, .. }) = (step.floats(), &self.pool);
        Bound::formula(move |_| bounds::max_gradient(x.shape(), pool(windows, *ceil_mode).max_indices(x), dy))
    }
}

impl Description for AveragePool {
    fn forms() -> Vec<Form> {
        let form = Form::new("average_pool", |b, x| {
            let x = b.floats(x)?;
            let (x, windows) = windowed(b, x)?;
            let (ceil_mode, count_padding) = (b.flag(), b.flag());
            b.model.average_pool(x, &windows, ceil_mode, count_padding)
        });
        vec![form.exported_by(|| vec![Box::new(kernels::pool::Pool::Average)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [x] = step.floats();
        one(pool(&self.windows, self.ceil_mode).average(x, self.count_padding))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [x] = step.floats();
        Bound::formula(|y| pooling(self, x.shape()).average(x, step.shape(), y.arithmetic.runtime))
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let ones = ArrayD::ones(step.inputs()[0].shape());
        let means = pool(&self.windows, self.ceil_mode).average(&ones, self.count_padding);
        means.iter().any(|mean| mean.is_nan()).then_some(ONLY_PADDING)
    }
}

impl Description for AveragePoolGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        let ([dy], AveragePool { windows, ceil_mode, count_padding, .. }) = (step.floats(), &self.pool);
        one(pool(windows, *ceil_mode).average_gradient(step.shape(), dy, *count_padding))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [dy] = step.floats();
        Bound::formula(|_| pooling(&self.pool, step.shape()).average_gradient(dy))
    }
}

fn pool(windows: &[Window], ceil_mode: bool) -> Pool {
    Pool { windows: oracle_windows(windows), ceil_mode }
}

fn pooling<'a>(op: &'a AveragePool, x: &'a [usize]) -> Pooling<'a> {
    Pooling { x, windows: &op.windows, count_padding: op.count_padding }
}
