//! Reading an image at coordinates that are computed at run time.

use super::node::{Made, Node};
use super::steps::{clamped, float_type, of_rank, or_zero, rearranged, tabulated, with_channels};
use crate::error::{Error, Result};
use crate::kernels::{Binary, Reduction, Unary};
use crate::model::TensorId;
use crate::numeric::DType;

/// The elements about a coordinate: each one's offset from its floor, and its weight as a polynomial in their
/// distance, from the highest power down.
type Kernel = &'static [(f64, &'static [f64])];

const LINEAR: Kernel = &[(0.0, &[-1.0, 1.0]), (1.0, &[-1.0, 1.0])];
/// Cubic convolution with a = -3/4.
const CUBIC: Kernel = {
    let (near, far): (&[f64], &[f64]) = (&[1.25, -2.25, 0.0, 1.0], &[-0.75, 3.75, -6.0, 3.0]);
    &[(-1.0, far), (0.0, near), (1.0, near), (2.0, far)]
};

/// What is read outside the image.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    /// The image, mirrored about the centres of its outer elements, or else about its edges.
    Mirror {
        about_centres: bool,
    },
}

/// The elements that are read for each point. The tensors are `[batch, taps, points]`.
#[derive(Clone, Copy)]
struct Reading {
    /// Row-major, over the axes so far.
    indices: TensorId,
    weights: Option<TensorId>,
    is_inside: Option<TensorId>,
}

#[derive(Clone, Copy)]
struct Sampler {
    /// Without one, the nearest element is read.
    kernel: Option<Kernel>,
    outside: Outside,
}

impl Sampler {
    /// Reads `image`, `[batch, channels, spatial...]`, at points that have a coordinate `[batch, 1, points]` in f32 for
    /// each spatial axis. Gives `[batch, points, channels]`, in f32 if it interpolates.
    fn sample(self, node: &mut Node, image: TensorId, coordinates: &[TensorId]) -> Result<TensorId> {
        let shape = node.model.shape(image)?.to_vec();
        let mut all = self.along(node, coordinates[0], shape[2])?;
        for (&coordinate, &len) in coordinates.iter().zip(&shape[2..]).skip(1) {
            let (next, rows) =
                (self.along(node, coordinate, len)?, node.model.scale(all.indices, len as f64)?);
            let mut both =
                |function, a: Option<_>, b| a.zip(b).map(|(a, b)| pairs(node, function, a, b)).transpose();
            let weights = both(Binary::Mul, all.weights, next.weights)?;
            let is_inside = both(Binary::And, all.is_inside, next.is_inside)?;
            all = Reading { indices: pairs(node, Binary::Add, rows, next.indices)?, weights, is_inside };
        }
        let (batch, channels, area) = (shape[0], shape[1], shape[2..].iter().product());
        let image = if self.kernel.is_some() { node.converted(image, DType::F32)? } else { image };
        let table = rearranged(node, image, &[batch, channels, area], &[0, 2, 1], &[batch * area, channels])?;
        let starts = tabulated(node, DType::I32, &[batch, 1, 1], |sample| (sample * area) as f64)?;
        let indices = node.model.add(all.indices, starts)?;
        let (mut terms, read) = (node.model.gather(table, indices, 0)?, node.model.shape(indices)?.to_vec());
        let for_all_channels = [&read[..], &[1]].concat();
        if let Some(is_inside) = all.is_inside {
            let is_inside = node.model.reshape(is_inside, &for_all_channels)?;
            terms = or_zero(node, is_inside, terms)?;
        }
        let Some(weights) = all.weights else {
            return node.model.reshape(terms, &[batch, read[2], channels]);
        };
        let weights = node.model.reshape(weights, &for_all_channels)?;
        let terms = node.model.mul(terms, weights)?;
        node.model.reduce(Reduction::Sum, terms, Some(&[1]), false)
    }

    fn along(self, node: &mut Node, coordinate: TensorId, len: usize) -> Result<Reading> {
        let last = len as f64 - 1.0;
        // Farther out nothing changes, and an infinite coordinate would make NaN of the weights.
        let at = match self.outside {
            Outside::Mirror { .. } => coordinate,
            _ => clamped(node, coordinate, -3.0, last + 3.0)?,
        };
        let (places, weights) = match self.kernel {
            None => (node.model.unary(Unary::Round, at)?, None),
            Some(kernel) => {
                weighted_places(node, at, kernel).map(|(places, weights)| (places, Some(weights)))?
            }
        };
        let mut places = node.model.cast(places, DType::I32)?;
        if let Outside::Mirror { about_centres } = self.outside {
            let period = if about_centres { (2.0 * last).max(1.0) } else { 2.0 * len as f64 };
            let ahead = node.with(Binary::Modulo, places, period)?;
            let mirror = node.scalar_like(ahead, if about_centres { period } else { period - 1.0 })?;
            let back = node.model.sub(mirror, ahead)?;
            places = node.model.binary(Binary::Min, ahead, back)?;
        }
        let indices = clamped(node, places, 0.0, last)?;
        let is_inside =
            (self.outside == Outside::Zeros).then(|| node.model.binary(Binary::Equal, places, indices));
        Ok(Reading { indices, weights, is_inside: is_inside.transpose()? })
    }
}

/// A distance gets its sign from the tap, since the slope of a magnitude would be 0 on an element's centre.
fn weighted_places(node: &mut Node, at: TensorId, kernel: Kernel) -> Result<(TensorId, TensorId)> {
    let by_tap = |node: &mut Node, value: &dyn Fn(usize) -> f64| {
        tabulated(node, DType::F32, &[kernel.len(), 1], value)
    };
    let (floor, offsets) = (node.model.unary(Unary::Floor, at)?, by_tap(node, &|tap| kernel[tap].0)?);
    let places = node.model.add(floor, offsets)?;
    // Beyond 2^24 a place is rounded, but a fraction and an offset are not.
    let fraction = node.model.sub(at, floor)?;
    let signs = by_tap(node, &|tap| if kernel[tap].0 > 0.0 { -1.0 } else { 1.0 })?;
    let distances = node.model.sub(fraction, offsets)?;
    let distances = node.model.mul(distances, signs)?;
    let mut weights = by_tap(node, &|tap| kernel[tap].1[0])?;
    for power in 1..kernel[0].1.len() {
        let (higher, coefficients) =
            (node.model.mul(weights, distances)?, by_tap(node, &|tap| kernel[tap].1[power])?);
        weights = node.model.add(higher, coefficients)?;
    }
    Ok((places, weights))
}

/// A function of each tap of `a` with each tap of `b`.
fn pairs(node: &mut Node, function: Binary, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (shape, taps) = (node.model.shape(a)?.to_vec(), node.model.shape(b)?[1]);
    let a = node.model.reshape(a, &[shape[0], shape[1], 1, shape[2]])?;
    let b = node.model.reshape(b, &[shape[0], 1, taps, shape[2]])?;
    let all = node.model.binary(function, a, b)?;
    node.model.reshape(all, &[shape[0], shape[1] * taps, shape[2]])
}

pub(super) fn grid_sample(node: &mut Node) -> Made {
    let ((image, shape), (grid, grid_shape)) = (with_channels(node, 0)?, node.shaped(1)?);
    let (dtype, _, rank) = (node.model.dtype(image)?, float_type(node, 1)?, shape.len() - 2);
    let suits = grid_shape.len() == rank + 2 && [grid_shape[0], grid_shape[rank + 1]] == [shape[0], rank];
    if !suits || rank == 0 || shape[2..].contains(&0) {
        return Err(node.misshapen(format!("a grid of {grid_shape:?} cannot sample an input of {shape:?}")));
    }
    let aligned = node.flag("align_corners", false)?;
    let outside = match node.choice("padding_mode")? {
        "border" => Outside::Border,
        "reflection" => Outside::Mirror { about_centres: aligned },
        _ => Outside::Zeros,
    };
    let sampler = match node.choice("mode")? {
        "nearest" => Sampler { kernel: None, outside },
        _ if dtype == DType::Bool => {
            return Err(Error::dtype(node.proto.describe(), "bool cannot be interpolated"));
        }
        "cubic" | "bicubic" => Sampler { kernel: Some(CUBIC), outside },
        _ => Sampler { kernel: Some(LINEAR), outside },
    };
    let (batch, sides) = (shape[0], &grid_shape[1..=rank]);
    let (grid, points) = (node.widened(grid)?, sides.iter().product());
    let grid = rearranged(node, grid, &[batch, points, rank], &[0, 2, 1], &[batch, rank, points])?;
    // The grid lists the innermost axis first.
    let coordinate = |axis: usize| {
        let (len, own) = (shape[2 + axis] as f64, node.model.slice(grid, 1, rank - 1 - axis..rank - axis)?);
        let from_centre = node.model.scale(own, if aligned { len - 1.0 } else { len } / 2.0)?;
        node.with(Binary::Add, from_centre, (len - 1.0) / 2.0)
    };
    let coordinates = (0..rank).map(coordinate).collect::<Result<Vec<_>>>()?;
    let y = sampler.sample(node, image, &coordinates)?;
    let y = node.converted(y, dtype)?;
    Ok(vec![rearranged(node, y, &[batch, points, shape[1]], &[0, 2, 1], &[&shape[..2], sides].concat())?])
}

pub(super) fn affine_grid(node: &mut Node) -> Made {
    let ((theta, [batch, rank, columns]), dtype, size) =
        (of_rank(node, 0)?, float_type(node, 0)?, node.integers(1)?);
    let size = node.sizes("the size", &node.required("the size", size)?)?;
    if columns != rank + 1 || size.len() != rank + 2 || size[0] != batch {
        let cause = format!("theta, {:?}, does not suit images of {size:?}", [batch, rank, columns]);
        return Err(node.misshapen(cause));
    }
    let (theta, aligned) = (node.widened(theta)?, node.flag("align_corners", false)?);
    let column = |node: &mut Node, index: usize| {
        let column = node.model.slice(theta, 2, index..index + 1)?;
        node.model.reshape(column, &[vec![batch], vec![1; rank], vec![rank]].concat())
    };
    let mut grid = column(node, rank)?;
    for (axis, &len) in size[2..].iter().enumerate() {
        let (span, first) = if aligned { (len.max(2) as f64 - 1.0, 0.0) } else { (len as f64, 1.0) };
        let position = |index: usize| (2.0 * index as f64 + first - span) / span;
        let positions = tabulated(node, DType::F32, &[vec![len], vec![1; rank - axis]].concat(), position)?;
        let factors = column(node, rank - 1 - axis)?;
        let moved = node.model.mul(factors, positions)?;
        grid = node.model.add(grid, moved)?;
    }
    Ok(vec![node.converted(grid, dtype)?])
}
