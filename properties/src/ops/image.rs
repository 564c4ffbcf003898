//! Normalising an image.

use ndarray::ArrayD;
use tilewright::DType;
use tilewright::model::ops::NormaliseImage;

use super::{Bound, Description, Form, Values, one};
use crate::bound::Bounded;
use crate::evaluate::Step;
use crate::kernels::{Normalise, normalise};

impl Description for NormaliseImage {
    fn forms() -> Vec<Form> {
        let form = Form::new("normalise_image", |b, x| {
            let (given, pixels) = (b.dtype(x), b.shape(x).iter().product::<usize>().div_ceil(4));
            let (of_image, dtype) =
                if given.is_working_float() { (given, given) } else { (DType::U8, DType::F16) };
            let image = b.fitted(x, of_image, &[pixels, 3])?;
            let (offsets, scales, in_scale) =
                (b.other(dtype, &[3])?, b.other(dtype, &[3])?, b.pick(&[1.0, 0.3]));
            b.model.normalise_image(image, in_scale, offsets, scales)
        });
        vec![form.exported_by(|| vec![Box::new(Normalise::default().every_type())])]
    }

    fn oracle(&self, step: &Step) -> Values {
        one(expected(self, step).0)
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|_| expected(self, step).1)
    }
}

fn expected(op: &NormaliseImage, step: &Step) -> (ArrayD<f64>, ArrayD<Bounded>) {
    let [offsets, scales] = [1, 2].map(|slot| [0, 1, 2].map(|c| step.inputs()[slot].floats()[[c]]));
    normalise::expected(&step.inputs()[0].to_f64(), op.in_scale, offsets, scales)
}
