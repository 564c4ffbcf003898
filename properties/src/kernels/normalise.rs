//! Normalising an image and padding it to four channels.

mod onnx;

use ndarray::{ArrayD, ArrayRefD, ArrayViewD, Dimension, arr1};
use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{Array, DType, Graph, Program, Result, Tensor, kernels};
use tilewright_oracles::image as oracle;

use crate::bound::Bounded;
use crate::data::{Data, Kind};
use crate::device::{Device, values};
use crate::large::{Family, Stretch};
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property, strategy};

type OnDevice =
    dyn Fn(&mut Graph, &mut Program, &Tensor, f32, &Tensor, &Tensor) -> Result<Tensor> + Send + Sync;
type OnHost = dyn Fn(ArrayViewD<f32>, f32, [f32; 3], [f32; 3]) -> ArrayD<f32> + Send + Sync;

enum Kernel {
    Device(Box<OnDevice>),
    Host(Float, Box<OnHost>),
}

/// The property `normalise`: `(x * in_scale - offset) * scale` on three channels, and a fourth that is exactly 0.
pub struct Normalise(Kernel, Types);

impl Default for Normalise {
    fn default() -> Self {
        Self::on_device(kernels::normalise_image)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// The axes before the channels.
    pixels: Vec<usize>,
    dtype: DType,
    in_scale: f32,
    data: Data,
    device: Option<Device>,
}

struct Operands {
    image: Array,
    in_scale: f32,
    offsets: [f64; 3],
    scales: [f64; 3],
}

impl Case {
    fn operands(&self) -> Operands {
        let image = values::generate(self.data, "image", &[&self.pixels[..], &[3]].concat(), self.dtype);
        let [offsets, scales] = ["offsets", "scales"].map(|name| {
            let channels = self.data.floats(name, 3, output_type(self.dtype));
            [channels[0], channels[1], channels[2]]
        });
        Operands { image, in_scale: self.in_scale, offsets, scales }
    }
}

fn output_type(input: DType) -> Float {
    values::float(input).unwrap_or(Float::F16)
}

impl Normalise {
    /// Checks a kernel that has the signature of [`tilewright::kernels::normalise_image`].
    pub fn on_device(
        kernel: impl Fn(&mut Graph, &mut Program, &Tensor, f32, &Tensor, &Tensor) -> Result<Tensor>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Kernel::Device(Box::new(kernel)), Types::Basic)
    }

    /// Checks `normalise(image, in_scale, offsets, scales)`, which computes in f32 on values of `dtype`. The image is
    /// `[..., 3]`, with up to three axes before the channels, and the result is `[..., 4]`.
    ///
    /// ```
    /// use ndarray::{ArrayD, Axis, Zip};
    /// use tilewright_properties::kernels::Normalise;
    /// use tilewright_properties::{Float, assert_holds};
    ///
    /// assert_holds(Normalise::on_host(Float::F32, |image, in_scale, offsets, scales| {
    ///     let last = image.ndim() - 1;
    ///     let mut out = ArrayD::zeros([&image.shape()[..last], &[4]].concat());
    ///     Zip::from(out.lanes_mut(Axis(last))).and(image.lanes(Axis(last))).for_each(|mut out, pixel| {
    ///         (0..3).for_each(|c| out[c] = pixel[c].mul_add(in_scale, -offsets[c]) * scales[c]);
    ///     });
    ///     out
    /// }));
    /// ```
    pub fn on_host(
        dtype: Float,
        normalise: impl Fn(ArrayViewD<f32>, f32, [f32; 3], [f32; 3]) -> ArrayD<f32> + Send + Sync + 'static,
    ) -> Self {
        Self(Kernel::Host(dtype, Box::new(normalise)), Types::Basic)
    }

    /// Gives a kernel on the device images in bf16 too, besides f32, f16 and u8.
    #[must_use]
    pub fn every_type(self) -> Self {
        Self(self.0, Types::All)
    }

    /// Runs the kernel, holds it to the bound of three f32 operations and a rounding, and gives its result.
    fn run(&self, operands: &Operands, device: &Device, check: &mut Check) -> Result<ArrayD<f64>, Failure> {
        let Operands { ref image, in_scale, offsets, scales } = *operands;
        let (float, pixels) = (output_type(image.dtype()), image.to_f64());
        let got = match &self.0 {
            Kernel::Host(_, normalise) => {
                let (image, [offsets, scales]) =
                    (pixels.mapv(|x| x as f32), [offsets, scales].map(|x| x.map(|x| x as f32)));
                check.input("image", &image);
                check.note(|| format!("offsets = {offsets:?}\nscales = {scales:?}"));
                normalise(image.view(), in_scale, offsets, scales).mapv(f64::from)
            }
            Kernel::Device(kernel) => {
                let outputs = device.run(check, |bench| {
                    bench.no_sum_is_rounded = true;
                    let create = |graph: &mut Graph| {
                        kernels::add_image_input(graph, "image", image.dtype(), image.shape())
                    };
                    let image = bench.input_or("image", image, create)?;
                    let offsets = bench.floats("offsets", &arr1(&offsets), float)?;
                    let scales = bench.floats("scales", &arr1(&scales), float)?;
                    let out =
                        kernel(&mut bench.graph, &mut bench.program, &image, in_scale, &offsets, &scales)?;
                    bench.output("out", &out)
                })?;
                outputs.floats("out", float)?
            }
        };

        let (expected, bounds) = expected(&pixels, in_scale, offsets, scales);
        let bounds = bounds.mapv_into(|bound| bound.stored(device.rounding(float)));
        check.within("out", &got, &expected, &bounds)?;
        Ok(got)
    }
}

/// The oracle's values, and their bounds before they are stored.
pub(crate) fn expected(
    pixels: &ArrayRefD<f64>,
    in_scale: f32,
    offsets: [f64; 3],
    scales: [f64; 3],
) -> (ArrayD<f64>, ArrayD<Bounded>) {
    let values = oracle::normalise(pixels, in_scale.into(), offsets, scales);
    let bounds = ArrayD::from_shape_fn(values.shape(), |index| match index[index.ndim() - 1] {
        3 => Bounded::exact(0.0),
        channel => {
            let [x, factor, offset, scale] =
                [pixels[index], in_scale.into(), offsets[channel], scales[channel]].map(Bounded::exact);
            (x * factor - offset) * scale
        }
    });
    (values, bounds)
}

impl Property for Normalise {
    type Case = Case;

    fn name(&self) -> &str {
        "normalise"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let host = if let Kernel::Host(float, _) = self.0 { Some(values::dtype(float)) } else { None };
        let any = self.1.floats(DType::is_working_float).into_iter().map(Float::dtype).chain([DType::U8]);
        let dtype = select(host.map_or(any.collect(), |dtype| vec![dtype]));
        let in_scale = select(&[1.0, 1.0 / 255.0, 0.5, -3.0f32][..]);
        (strategy::shape(3, 700), dtype, in_scale, Data::any(), super::device_unless(host.is_some(), 3))
            .prop_map(|(pixels, dtype, in_scale, data, device)| Case {
                pixels,
                dtype,
                in_scale,
                data,
                device,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !(case.dtype.is_working_float() || case.dtype == DType::U8) {
            return Err(format!("an image is of u8, f16, bf16 or f32, not {}", case.dtype));
        }
        case.device.clone().unwrap_or_default().validate(&[&case.pixels[..], &[4]].concat())
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        self.run(&case.operands(), &case.device.clone().unwrap_or_default(), check).map(drop)
    }
}

impl Stretch for Normalise {
    fn families(&self) -> Vec<Family<Case>> {
        let pixels = Family::axis(|case: &mut Case, turn| {
            turn.along_any(&mut case.pixels);
            case.data = case.data.with_kind(Kind::Moderate);
            turn.device(case.device.get_or_insert_default());
        });
        vec![pixels]
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    /// ImageNet's means and deviations, against the formula with its constants unrounded.
    #[test]
    fn the_reference_scenario_passes_at_every_size_and_type() {
        const DATA_PER_TILE: usize = 128 << 10;
        let (offsets, scales) = ([0.485, 0.456, 0.406], [1.0 / 0.229, 1.0 / 0.224, 1.0 / 0.225]);
        for dtype in [DType::U8, DType::F16, DType::F32] {
            let float = output_type(dtype);
            for (batch, side) in [1, 2, 4].into_iter().flat_map(|batch| [3, 4, 224].map(|side| (batch, side)))
            {
                let (shape, data) = (vec![batch, side, side, 3], Data::new(Kind::Positive, batch as u32));
                let pixels = match dtype {
                    DType::U8 => data.integers("image", &*shape, 0, 255).mapv(|x| x as f64),
                    _ => data.uniform("image", &*shape, (0.0, 10.0), float),
                };
                let operands = Operands {
                    image: Array::from_f64(dtype, &shape, pixels.as_slice().unwrap()).unwrap(),
                    in_scale: 1.0 / 255.0,
                    offsets: offsets.map(|x| float.round(x)),
                    scales: scales.map(|x| float.round(x)),
                };
                let bytes = batch * side * side * (3 * dtype.size() + 4 * values::dtype(float).size());
                let device = Device::preferred(bytes / DATA_PER_TILE + 1);
                let got = Normalise::default().run(&operands, &device, &mut Check::default());
                let got = got.unwrap_or_else(|failure| panic!("{dtype} {shape:?}: {failure}"));
                let tolerance = if float == Float::F32 { 1e-6 } else { 0.005 };
                let ideal = oracle::normalise(&pixels, 1.0 / 255.0, offsets, scales);
                assert_relative_eq!(got, ideal, epsilon = tolerance, max_relative = tolerance);
            }
        }
    }
}
