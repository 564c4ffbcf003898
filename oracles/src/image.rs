//! Normalising an image and padding its pixels to four channels.

use ndarray::{Array, ArrayRef, Axis, Dimension};

/// `(image * in_scale - offsets) * scales` on `[..., 3]`, giving `[..., 4]` with a last channel of 0.
///
/// # Panics
/// Unless the last axis has 3 channels.
pub fn normalise<D: Dimension>(
    image: &ArrayRef<f64, D>,
    in_scale: f64,
    offsets: [f64; 3],
    scales: [f64; 3],
) -> Array<f64, D> {
    assert_eq!(image.shape().last(), Some(&3), "an image must have 3 channels");
    let channels = image.ndim() - 1;
    let mut shape = image.raw_dim();
    shape[channels] = 4;
    let mut result = Array::zeros(shape);
    for (mut out, pixel) in result.lanes_mut(Axis(channels)).into_iter().zip(image.lanes(Axis(channels))) {
        for c in 0..3 {
            out[c] = (pixel[c] * in_scale - offsets[c]) * scales[c];
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::array;

    #[test]
    fn each_channel_has_its_own_offset_and_scale() {
        let result = normalise(&array![[2., 4., 6.], [8., 10., 12.]], 0.5, [0., 1., 5.], [1., 10., 100.]);
        assert_eq!(result, array![[1., 10., -200., 0.], [4., 40., 100., 0.]]);
    }
}
