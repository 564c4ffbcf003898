//! Convolution and its gradients.
//!
//! All three are one operation on rearranged views. The data gradient convolves the incoming gradient, spaced out
//! by the stride, with the mirrored weights. The weight gradient convolves the input with the incoming gradient,
//! the batch and the channels having changed places.

mod codelet;
mod depthwise;
mod geometry;
mod passes;
mod patch;
mod plan;

use geometry::{Geometry, Slide};
use passes::Placed;
use plan::{BATCH, ConvPlan, FILTERS, GROUPS, POSITIONS, Problem};

use super::cost::STEP_SHARE;
use super::operands::{check_factor, check_float, check_operand, check_same_type};
use super::window::{SPATIAL, channels_last, check_spatial, in_three};
use super::{Window, fill};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor};
use crate::numeric::{DType, element_count};
use crate::threshold::threshold;

/// A filter is wide if it has this many taps, and this many for each output.
const WIDE_TAPS: usize = 256;
const WIDE_RATIO: usize = 16;

/// The settings of a convolution of `[batch, channels, spatial...]` with weights
/// `[filters, channels / groups, window sizes...]`, as ONNX defines it.
///
/// The terms of a sum are cut into shares, and are summed as [`Gemm`](super::Gemm) describes. Padding is zeros,
/// which are multiplied like any other input.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    windows: Vec<Window>,
    input_dilation: Vec<usize>,
    groups: usize,
    partials: DType,
    unrounded: bool,
    memory_share: f64,
}

impl Conv {
    /// A convolution with one window for each of one to three spatial axes.
    pub fn new(windows: &[Window]) -> Self {
        let input_dilation = vec![1; windows.len()];
        Self {
            windows: windows.to_vec(),
            input_dilation,
            groups: 1,
            partials: DType::F32,
            unrounded: false,
            memory_share: STEP_SHARE,
        }
    }

    /// Cuts channels and filters into this many runs, and lets a filter see only its own run's channels.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets the inputs this far apart along each spatial axis, with zeros between them, before padding. That
    /// makes a transposed convolution.
    pub fn input_dilation(self, distances: &[usize]) -> Self {
        Self { input_dilation: distances.to_vec(), ..self }
    }

    /// The type of the partial sums: f32, the default, f16 or bf16. Sums that are carried from pass to pass stay in f32.
    pub fn partials(self, partials: DType) -> Self {
        Self { partials, ..self }
    }

    /// Whether the result is f32, whatever the operands' type.
    pub(crate) fn unrounded(self, unrounded: bool) -> Self {
        Self { unrounded, ..self }
    }

    fn output(&self, input: DType) -> DType {
        if self.unrounded { DType::F32 } else { input.of_product() }
    }

    /// The share of a tile's memory that temporary blocks may take before the work is done in several passes.
    /// The default is 0.4.
    pub fn memory_share(self, memory_share: f64) -> Self {
        Self { memory_share, ..self }
    }

    /// Checks the settings against the operands' shapes. Gives the geometry, and the shape of the result.
    fn geometry(&self, dtype: DType, x: &[usize], weights: &[usize]) -> Result<(Geometry, Vec<usize>)> {
        let Self { windows, input_dilation, groups, memory_share, .. } = self;
        check_factor("Conv", dtype)?;
        check_float("Conv's partial sums", self.partials)?;
        if !(*memory_share > 0.0 && *memory_share <= 1.0) {
            return Err(Error::invalid("Conv", format!("a memory share of {memory_share} is not in (0, 1]")));
        }
        for shape in [x, weights] {
            check_spatial("Conv", shape, windows)?;
            element_count(dtype, shape)?;
        }
        if input_dilation.len() != windows.len() || input_dilation.contains(&0) {
            let cause =
                format!("the input dilation {input_dilation:?} is not a positive number for each window");
            return Err(Error::shape("Conv", cause));
        }
        let (channels, filters) = (x[1], weights[0]);
        if *groups == 0 || channels % groups != 0 || filters % groups != 0 {
            let cause = format!("{groups} groups do not divide {channels} channels and {filters} filters");
            return Err(Error::shape("Conv", cause));
        }
        threshold!("conv*", [x[0], *groups, channels / groups, filters / groups] > u16::MAX);
        let expected: Vec<_> = [filters, channels / groups]
            .into_iter()
            .chain(windows.iter().map(|window| window.size))
            .collect();
        if weights != expected {
            return Err(Error::shape("Conv", format!("the weights must be {expected:?}, not {weights:?}")));
        }
        let slides = (0..windows.len())
            .map(|axis| Slide::new(windows[axis], x[2 + axis], input_dilation[axis]))
            .collect::<Result<Vec<_>>>()?;
        let result: Vec<_> = [x[0], filters].into_iter().chain(slides.iter().map(|s| s.outputs)).collect();
        element_count(dtype, &result)?;
        let geometry = Geometry {
            batch: x[0],
            groups: *groups,
            channels: channels / groups,
            filters: filters / groups,
            slides: in_three(&slides, Slide::POINT),
        };
        Ok((geometry, result))
    }

    /// `None` if there is no product to take.
    fn plan(&self, graph: &Graph, input: DType, geometry: Geometry) -> Option<ConvPlan> {
        let Self { partials, memory_share, .. } = *self;
        Problem {
            geometry,
            input,
            partials,
            output: self.output(input),
            target: graph.target(),
            memory_share,
        }
        .plan()
    }

    /// Convolves operands in the axis order of [`Geometry`].
    fn run(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        geometry: Geometry,
        [x, weights]: [&Tensor; 2],
    ) -> Result<Tensor> {
        [x, weights].into_iter().try_for_each(|operand| graph.check_tensor(operand))?;
        let (geometry, x) = geometry.skipping_unread(x)?;
        if let Some(plan) = self.plan(graph, x.dtype(), geometry) {
            let tiles = graph.tiles_near(plan.tiles(), &[weights, &x]);
            return Placed { plan: &plan, tiles: &tiles }.add_passes(graph, program, name, &x, weights);
        }
        let zeros = graph.add_spread(name, self.output(x.dtype()), &geometry.output_shape())?;
        fill(graph, program, &zeros, 0.0)?;
        Ok(zeros)
    }
}

/// Convolves `x` with `weights`, of the same floating type, which the result has too; for FP8 it is f32. Any size but a window's may be 0.
///
/// ```
/// use tilewright::kernels::{Conv, Window, add_conv_weights, conv};
/// use tilewright::{Array, DType, Engine, Graph, Program, Target, compile};
///
/// let mut graph = Graph::new(Target::mk2().with_tiles(4)?);
/// let settings = Conv::new(&[Window::new(2).with_padding(1, 0)]);
/// let x = graph.add_spread("x", DType::F32, &[1, 1, 4])?;
/// let weights = add_conv_weights(&mut graph, "weights", DType::F32, x.shape(), &[1, 1, 2], &settings)?;
/// graph.initialise(&weights, &Array::new(&[1, 1, 2], &[-1.0f32, 1.0])?, true)?;
/// let mut program = Program::new();
/// let differences = conv(&mut graph, &mut program, &x, &weights, &settings)?;
/// graph.add_host_write("x", &x)?;
/// graph.add_host_read("differences", &differences)?;
///
/// let mut engine = Engine::new(&compile(&graph, &[program])?)?;
/// engine.write("x", &Array::new(&[1, 1, 4], &[1.0f32, 4.0, 9.0, 16.0])?)?;
/// engine.run(0)?;
/// assert_eq!(engine.read("differences")?.as_slice::<f32>()?, [1.0, 3.0, 5.0, 7.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
pub fn conv(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    weights: &Tensor,
    settings: &Conv,
) -> Result<Tensor> {
    check_same_type("Conv", x, weights)?;
    let (geometry, shape) = settings.geometry(x.dtype(), x.shape(), weights.shape())?;
    let (x, weights) = (grouped(x, settings)?, grouped_weights(weights, settings)?);
    ungrouped(&settings.run(graph, program, "Conv", geometry, [&x, &weights])?, &shape)
}

/// The gradient of a [`conv`]'s input, of shape `x`, from the `gradient` at its output.
///
/// It is a convolution of the padded gradient, so a weight that is not finite also gives NaN at inputs that it
/// never met. With 256 taps or more, and 16 times as many taps as outputs, the two change places to spare the zeros,
/// and the same holds of the gradient instead.
pub fn conv_data_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    weights: &Tensor,
    x: &[usize],
    settings: &Conv,
) -> Result<Tensor> {
    let name = "ConvDataGradient";
    let (geometry, shape) = settings.geometry(weights.dtype(), x, weights.shape())?;
    check_operand(name, "the gradient", gradient, weights.dtype(), &shape)?;
    let [taps, outputs] = [weights.shape(), &shape].map(|shape| shape[2..].iter().product::<usize>());
    let is_wide = taps >= WIDE_TAPS && (1..=taps / WIDE_RATIO).contains(&outputs);
    threshold!("conv_data_gradient", is_wide);
    if is_wide {
        let signal =
            grouped_weights(weights, settings)?.permute(&around_spatial([GROUPS], [BATCH, FILTERS]))?;
        let filter = grouped(gradient, settings)?.permute(&around_spatial([GROUPS], [FILTERS, BATCH]))?;
        let filter = (1..=SPATIAL).try_fold(filter, |mirrored, axis| mirrored.reverse(axis))?;
        let result =
            settings.run(graph, program, name, geometry.of_exchanged_data_gradient(), [&signal, &filter])?;
        return ungrouped(&result.permute(&around_spatial([FILTERS], [GROUPS, BATCH]))?, x);
    }
    let swapped = grouped_weights(weights, settings)?.transpose()?;
    let flipped = (1..=SPATIAL).try_fold(swapped, |view, axis| view.reverse(axis))?;
    let operands = [&grouped(gradient, settings)?, &flipped];
    ungrouped(&settings.run(graph, program, name, geometry.of_data_gradient(), operands)?, x)
}

/// The gradient of a [`conv`]'s weights, from the `gradient` at its output and from its input.
pub fn conv_weight_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &Tensor,
    settings: &Conv,
) -> Result<Tensor> {
    let name = "ConvWeightGradient";
    [gradient, x]
        .into_iter()
        .try_for_each(|operand| check_spatial(name, operand.shape(), &settings.windows))?;
    let front = [gradient.shape()[1], x.shape()[1] / settings.groups.max(1)];
    let weights: Vec<_> =
        front.into_iter().chain(settings.windows.iter().map(|window| window.size)).collect();
    let (geometry, shape) = settings.geometry(x.dtype(), x.shape(), &weights)?;
    check_operand(name, "the gradient", gradient, x.dtype(), &shape)?;
    // The last axis of `x` holds its channels, which become the batch.
    let x = grouped(x, settings)?.permute(&around_spatial([FILTERS], [GROUPS, BATCH]))?;
    let gradient = grouped(gradient, settings)?.permute(&around_spatial([GROUPS], [BATCH, FILTERS]))?;
    let result = settings.run(graph, program, name, geometry.of_weight_gradient(), [&x, &gradient])?;
    result.permute(&around_spatial([GROUPS, FILTERS, BATCH], []))?.reshape(&weights)
}

/// A variable of shape `x`, laid out to be the input of a [`conv`] with weights of the shape given.
pub fn add_conv_input(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    x: &[usize],
    weights: &[usize],
    settings: &Conv,
) -> Result<Tensor> {
    let (geometry, _) = settings.geometry(dtype, x, weights)?;
    match settings.plan(graph, dtype, geometry.dense()) {
        Some(plan) if !x.contains(&0) => {
            graph.add_operand(plan.tiles(), "convolution's input", |graph, tiles| {
                ungrouped(&Placed { plan: &plan, tiles }.add_input(graph, name, &geometry)?, x)
            })
        }
        _ => graph.add_spread(name, dtype, x),
    }
}

/// A variable of shape `weights`, laid out to be the weights of a [`conv`] of an input of shape `x`.
pub fn add_conv_weights(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    x: &[usize],
    weights: &[usize],
    settings: &Conv,
) -> Result<Tensor> {
    let (geometry, _) = settings.geometry(dtype, x, weights)?;
    match settings.plan(graph, dtype, geometry.dense()) {
        Some(plan) => graph.add_operand(plan.tiles(), "convolution's weights", |graph, tiles| {
            ungrouped_weights(&Placed { plan: &plan, tiles }.add_weights(graph, name)?, weights)
        }),
        None => graph.add_spread(name, dtype, weights),
    }
}

/// Activations as `[batch, depth, height, width, groups, channels]`.
fn grouped(x: &Tensor, settings: &Conv) -> Result<Tensor> {
    let view = channels_last(x)?;
    view.reshape(&[&view.shape()[..=SPATIAL], &[settings.groups, x.shape()[1] / settings.groups]].concat())
}

/// The inverse of [`grouped`].
fn ungrouped(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    x.permute(&around_spatial([BATCH, GROUPS, FILTERS], []))?.reshape(shape)
}

/// Weights as `[groups, depth, height, width, channels, filters]`.
fn grouped_weights(weights: &Tensor, settings: &Conv) -> Result<Tensor> {
    let view = channels_last(weights)?;
    let front = [settings.groups, weights.shape()[0] / settings.groups];
    view.reshape(&[&front, &view.shape()[1..]].concat())?.move_axis(1, FILTERS)
}

/// The inverse of [`grouped_weights`].
fn ungrouped_weights(weights: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let [groups, depth, height, width, channels, filters] = std::array::from_fn(|axis| axis);
    weights.permute(&[groups, filters, channels, depth, height, width])?.reshape(shape)
}

/// An order of the axes of [`grouped`] activations, in which the spatial ones stay together.
fn around_spatial<const B: usize, const A: usize>(before: [usize; B], after: [usize; A]) -> Vec<usize> {
    before.into_iter().chain(POSITIONS).chain(after).collect()
}
