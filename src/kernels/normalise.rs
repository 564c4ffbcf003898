//! Normalises three-channel images, and pads them to four channels.

use std::sync::Arc;

use super::lanes::{CHUNK, Lane, Numbers};
use super::operands::{RowSplit, check_operand, pieces, scaled};
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Linear, Program, Tensor, Worker};
use crate::numeric::{DType, element_count};
use crate::target::Target;
use crate::threshold::threshold;

const WHAT: &str = "normalise image";

/// An input for [`normalise_image`], of shape `[..., 3]`, with whole pixels on the tiles that will work on them.
pub fn add_image_input(graph: &mut Graph, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    split_pixels(graph, dtype, shape)?.add_variable(graph, name, dtype, shape, 3)
}

/// Turns an `image` `[..., 3]` of u8 or floats into `[..., 4]` of its own type, or of f16 for u8.
///
/// Channel c becomes `fma(x, in_scale, -offsets[c]) * scales[c]`, and the fourth is 0. `offsets` and `scales`
/// are `[3]`, of the output type.
pub fn normalise_image(
    graph: &mut Graph,
    program: &mut Program,
    image: &Tensor,
    in_scale: f32,
    offsets: &Tensor,
    scales: &Tensor,
) -> Result<Tensor> {
    let split = split_pixels(graph, image.dtype(), image.shape())?;
    let output = normalised_type(image.dtype())?;
    check_operand(WHAT, "the offsets", offsets, output, &[3])?;
    check_operand(WHAT, "the scales", scales, output, &[3])?;
    let shape = [&image.shape()[..image.rank() - 1], &[4]].concat();
    let result = split.add_variable(graph, "normalised image", output, &shape, 4)?;
    let codelet = Arc::new(Normalise { input: image.dtype(), output, in_scale });
    graph.check_tensor(image)?;
    split.add_passes(graph, program, WHAT, [&[image], &[&result]], |graph, set, tile, pixels| {
        let parts = NormaliseFields {
            image: Binding::range(image, &scaled(&pixels, 3)),
            offsets: Binding::Whole(offsets),
            scales: Binding::Whole(scales),
            out: Binding::range(&result, &scaled(&pixels, 4)),
        };
        graph.bind_named(set, tile, &codelet, parts)
    })?;
    Ok(result)
}

pub(crate) fn normalised_type(image: DType) -> Result<DType> {
    match image {
        DType::U8 => Ok(DType::F16),
        _ if image.is_working_float() => Ok(image),
        _ => Err(Error::dtype(WHAT, format!("it takes u8, f16, bf16 or f32, not {image}"))),
    }
}

fn split_pixels(graph: &Graph, dtype: DType, shape: &[usize]) -> Result<RowSplit> {
    normalised_type(dtype)?;
    if shape.last() != Some(&3) {
        return Err(Error::shape(WHAT, format!("the last axis of {shape:?} is not three channels")));
    }
    // Four pixels are whole words in every type.
    let pixels =
        Linear::default().grain(4).minimum(8).cut(graph.target(), dtype, element_count(dtype, shape)? / 3);
    Ok(RowSplit(pixels.collect()))
}

struct Normalise {
    input: DType,
    output: DType,
    in_scale: f32,
}

signature! {
    struct NormaliseFields for Normalise(self) {
        image: input(self.input),
        offsets: input(self.output),
        scales: input(self.output),
        out: output(self.output),
    }
}

impl Codelet for Normalise {
    fn name(&self) -> String {
        format!("NormaliseImage<{}>", self.input)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (image, mut out) = (Numbers::of(fields, field.image)?, fields.floats_mut(field.out)?);
        let (mut offsets, mut scales) = ([0.0; 3], [0.0; 3]);
        fields.floats(field.offsets)?.read(0, &mut offsets);
        fields.floats(field.scales)?.read(0, &mut scales);
        let (raw, padded) = fields.staging().split_at_mut(3 * CHUNK);
        threshold!("normalise", image.len() / 3 > CHUNK, image.len() / 3 > u16::MAX.into());
        for pixels in pieces(image.len() / 3, CHUNK) {
            let raw = f32::load(&image, 3 * pixels.start, &mut raw[..3 * pixels.len()]);
            let padded = &mut padded[..4 * pixels.len()];
            worker.simd.dispatch(
                #[inline(always)]
                || {
                    for (pixel, out) in raw.as_chunks::<3>().0.iter().zip(padded.as_chunks_mut::<4>().0) {
                        for c in 0..3 {
                            out[c] = pixel[c].mul_add(self.in_scale, -offsets[c]) * scales[c];
                        }
                        out[3] = 0.0;
                    }
                },
            );
            out.write(4 * pixels.start, padded, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        3 * lengths[self.positions().out].div_ceil(target.vector_width(self.output)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
