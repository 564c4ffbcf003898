//! Preparing images.

use super::rules::{arity, has_shape, require, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Unary};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};

const CHANNELS: usize = 3;

/// [`kernels::normalise_image`] of an image `[..., 3]`, by offsets and scales `[3]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NormaliseImage {
    /// What the image is multiplied by first.
    pub in_scale: f32,
}

impl Operator for NormaliseImage {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [image, offsets, scales] = arity(inputs)?;
        require(image.shape.last() == Some(&CHANNELS), || "the last axis must be three channels".into())?;
        let dtype = kernels::normalised_type(image.dtype)?;
        require_type(
            [offsets.dtype, scales.dtype] == [dtype; 2],
            &format!("the offsets and scales must be {dtype}"),
        )?;
        has_shape("the offsets", offsets, &[CHANNELS])?;
        has_shape("the scales", scales, &[CHANNELS])?;
        Ok(vec![TensorType::new(dtype, &[&image.shape[..image.rank() - 1], &[CHANNELS + 1]].concat())])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (image, offsets, scales) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![kernels::normalise_image(
            device.graph,
            device.program,
            image,
            self.in_scale,
            offsets,
            scales,
        )?])
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        inputs: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        (slot == 0)
            .then(|| kernels::add_image_input(device.graph, name, inputs[0].dtype, &inputs[0].shape))
            .transpose()
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (image, offsets, scales) = (op.inputs[0], op.inputs[1], op.inputs[2]);
        let dy = model.slice(op.gradient(), model.shape(image)?.len() - 1, 0..CHANNELS)?;
        let centred_gradient = model.mul(dy, scales)?;
        op.each(|slot| {
            let stretched = match slot {
                0 => model.scale(centred_gradient, self.in_scale.into())?,
                1 => model.unary(Unary::Neg, centred_gradient)?,
                _ => {
                    let pixels = model.converted(image, model.dtype(scales)?)?;
                    let scaled = model.scale(pixels, self.in_scale.into())?;
                    let centred = model.sub(scaled, offsets)?;
                    model.mul(dy, centred)?
                }
            };
            model.sum_like(stretched, op.inputs[slot])
        })
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

impl Model {
    /// Turns an `image` `[..., 3]` of u8 or floats into `[..., 4]` of its own type, or of f16 for u8. Channel
    /// `c` becomes `(x * in_scale - offsets[c]) * scales[c]`, and the fourth is 0.
    pub fn normalise_image(
        &mut self,
        image: TensorId,
        in_scale: f32,
        offsets: TensorId,
        scales: TensorId,
    ) -> Result<TensorId> {
        self.apply(NormaliseImage { in_scale }, &[image, offsets, scales])
    }
}
