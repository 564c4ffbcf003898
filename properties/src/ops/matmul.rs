//! The matrix product.

use tilewright::model::ops::MatMul;

use super::{Bound, Description, Form, Values, one};
use crate::evaluate::Step;
use crate::evaluate::products::{self, Sums};
use crate::kernels::Gemm;

impl Description for MatMul {
    fn forms() -> Vec<Form> {
        let form = Form::new("mat_mul", |b, x| {
            let x = b.factor(x)?;
            let x = b.ranked(x)?;
            let (shape, on_the_left) = (b.shape(x), b.flag());
            let leading = shape.len().saturating_sub(2);
            let k = shape[if on_the_left { leading } else { shape.len() - 1 }];
            // A square operand keeps the shape, so that a repeated block needs no adapter.
            let free = b.pick(&[k.min(8), k.min(8), 1, 3, 7]);
            let groups = if b.choose(3) == 2 { &shape[..leading] } else { &[] };
            let matrix = if on_the_left { [free, k] } else { [k, free] };
            let other = b.other(b.dtype(x), &[groups, &matrix].concat())?;
            if on_the_left { b.model.matmul(other, x) } else { b.model.matmul(x, other) }
        });
        vec![form.weight(4).exported_by(|| vec![Box::new(Gemm::default().every_type())])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let [a, b] = step.floats();
        one(products::matmul(a, b))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        let [a, b] = step.floats();
        Bound::formula(move |y| {
            Sums::of_products(y, step, a.shape()[a.ndim() - 1])
                .bounds([a, b], |[a, b]| products::matmul(a, b))
        })
    }
}
