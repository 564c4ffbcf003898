//! Max and average pooling, with their gradients.
//!
//! A tile takes a block of the result, channels last, and receives what the block depends on. A window is never
//! split, so no result depends on the tile count.

mod axis;
mod codelets;

use std::ops::Range;
use std::sync::Arc;

use axis::{Axis, BATCH, CHANNELS, POSITIONS, PoolBlock};
use codelets::{GradientFields, Kind, PoolFields, PoolGradient, PoolWindows};

use super::blocks::{Blocks, grid_index, only};
use super::operands::{check_float, check_operand, pieces};
use super::window::{SPATIAL, channels_last, check_spatial, in_three};
use super::{Window, fill};
use crate::error::Result;
use crate::graph::{ComputeSet, Graph, Program, Tensor};
use crate::numeric::{DType, element_count};
use crate::target::TileId;
use crate::threshold::threshold;

/// A tile's least share, in elements read and written. Below this, its launch costs more than its work.
const LEAST_ELEMENTS: usize = 256;
/// Channels stay together in runs of this length, for as long as there are positions to cut.
const CHANNEL_GRAIN: usize = 16;

/// Where the windows of a pooling of `[batch, channels, spatial...]` lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    windows: Vec<Window>,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl Pool {
    /// A pooling with one window for each of one to three spatial axes.
    pub fn new(windows: &[Window]) -> Self {
        Self { windows: windows.to_vec(), ceil_mode: false, count_include_pad: false }
    }

    /// Whether a last window may overhang the padding, provided that it starts before the input's end.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average counts padding as zeros. It never counts an overhang.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }
}

/// The maximum of each window of floats, u8 or i8. NaN is the largest value. Padding takes no part, and a window of
/// nothing else gives the least value of the type.
pub fn max_pool(graph: &mut Graph, program: &mut Program, x: &Tensor, pool: &Pool) -> Result<Tensor> {
    Ok(forward(graph, program, Kind::Max, x, pool)?.swap_remove(0))
}

/// [`max_pool`], and as i64 the row-major index in all of `x` of each first maximum, or -1 if there is none.
pub fn max_pool_with_indices(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    pool: &Pool,
) -> Result<(Tensor, Tensor)> {
    let mut results = forward(graph, program, Kind::MaxWithIndices, x, pool)?;
    Ok((results.remove(0), results.remove(0)))
}

/// The mean of each window: its sum in row-major order, in f32, over its count. The mean of nothing is NaN.
pub fn average_pool(graph: &mut Graph, program: &mut Program, x: &Tensor, pool: &Pool) -> Result<Tensor> {
    Ok(forward(graph, program, Kind::Average, x, pool)?.swap_remove(0))
}

/// The gradient of a [`max_pool`]'s input `x`: each window's `gradient` goes to its first maximum. An input adds
/// what it gets in the order of the windows, in f32.
pub fn max_pool_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &Tensor,
    pool: &Pool,
) -> Result<Tensor> {
    let layout = Layout::of_gradient("MaxPoolGradient", gradient, x.dtype(), x.shape(), pool)?;
    let (_, indices) = max_pool_with_indices(graph, program, x, pool)?;
    layout.backward(graph, program, gradient, Some(&indices))
}

/// The gradient of an [`average_pool`]'s input, of shape `x`. An input adds its windows' `gradient`s, each over its
/// count, in order and in f32.
pub fn average_pool_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &[usize],
    pool: &Pool,
) -> Result<Tensor> {
    Layout::of_gradient("AveragePoolGradient", gradient, gradient.dtype(), x, pool)?
        .backward(graph, program, gradient, None)
}

fn forward(
    graph: &mut Graph,
    program: &mut Program,
    kind: Kind,
    x: &Tensor,
    pool: &Pool,
) -> Result<Vec<Tensor>> {
    let (name, dtype) = (if kind == Kind::Average { "AveragePool" } else { "MaxPool" }, x.dtype());
    if kind == Kind::Average || !matches!(dtype, DType::U8 | DType::I8) {
        check_float(name, dtype)?;
    }
    graph.check_tensor(x)?;
    let layout = Layout::new(name, dtype, x.shape(), pool)?;
    let types = if kind == Kind::MaxWithIndices { &[dtype, DType::I64][..] } else { &[dtype] };
    let x = channels_last(x)?;
    layout.add_steps(
        graph,
        program,
        Side::Outputs,
        types,
        dtype.size(),
        |graph, set, tile, block, results| {
            let tensors =
                PoolFields { patch: &x.block(&block.inputs())?, out: &results[0], indices: results.get(1) };
            graph.add_named(set, tile, &Arc::new(PoolWindows { kind, dtype, block }), tensors)
        },
    )
}

/// Which side of the pooling a kernel writes.
#[derive(Clone, Copy)]
enum Side {
    Outputs,
    Inputs,
}

struct Layout {
    name: &'static str,
    x: Vec<usize>,
    y: Vec<usize>,
    axes: [Axis; SPATIAL],
}

impl Layout {
    fn new(name: &'static str, dtype: DType, x: &[usize], pool: &Pool) -> Result<Self> {
        check_spatial(name, x, &pool.windows)?;
        element_count(dtype, x)?;
        threshold!("pool*", [x[0], x[1]] > u16::MAX);
        threshold!("pool*", x[0] > 1 && x[1] > 1 && x[2..].iter().product::<usize>() > u16::MAX.into());
        let (mut y, mut axes) = (x.to_vec(), Vec::new());
        for (window, len) in pool.windows.iter().zip(&mut y[2..]) {
            let count = window.count(*len, pool.ceil_mode)?;
            axes.push(Axis::new(*window, *len, count, pool.count_include_pad));
            *len = count;
        }
        element_count(dtype, &y)?;
        Ok(Self { name, x: x.to_vec(), y, axes: in_three(&axes, Axis::new(Window::new(1), 1, 1, false)) })
    }

    fn of_gradient(
        name: &'static str,
        gradient: &Tensor,
        dtype: DType,
        x: &[usize],
        pool: &Pool,
    ) -> Result<Self> {
        check_float(name, dtype)?;
        let layout = Self::new(name, dtype, x, pool)?;
        check_operand(name, "the gradient", gradient, dtype, &layout.y)?;
        Ok(layout)
    }

    /// Only a maximum has `indices`.
    fn backward(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        gradient: &Tensor,
        indices: Option<&Tensor>,
    ) -> Result<Tensor> {
        graph.check_tensor(gradient)?;
        let (dtype, by_index) = (gradient.dtype(), indices.is_some());
        if gradient.is_empty() {
            let zeros = graph.add_spread(self.name, dtype, &self.x)?;
            fill(graph, program, &zeros, 0.0)?;
            return Ok(zeros);
        }
        let (gradient, indices) = (channels_last(gradient)?, indices.map(channels_last).transpose()?);
        let size = dtype.size() + indices.as_ref().map_or(0, |indices| indices.dtype().size());
        let mut results =
            self.add_steps(graph, program, Side::Inputs, &[dtype], size, |graph, set, tile, block, out| {
                let gradient = &gradient.block(&block.outputs())?;
                let indices = indices.as_ref().map(|all| all.block(&block.outputs())).transpose()?;
                let tensors = GradientFields { out: &out[0], gradient, indices: indices.as_ref() };
                graph.add_named(set, tile, &Arc::new(PoolGradient { by_index, dtype, block }), tensors)
            })?;
        Ok(results.swap_remove(0))
    }

    /// The finest cut that gives every tile enough to do, or a finer one if that is what fits. Each element that a
    /// block reads takes `read_size` bytes.
    fn cut(&self, graph: &Graph, side: Side, sizes: [usize; 5], read_size: usize) -> Blocks<5> {
        const STAGES: [(Range<usize>, usize); 4] =
            [(only(BATCH), 1), (only(CHANNELS), CHANNEL_GRAIN), (POSITIONS, 1), (only(CHANNELS), 1)];
        let reads = |cut: &Blocks<5>| {
            let reach = |(axis, &len): (&Axis, &usize)| match side {
                Side::Outputs => axis.most_inputs(len),
                Side::Inputs => axis.most_outputs(len),
            };
            let [batch, positions @ .., channels] = &cut.block;
            batch * channels * self.axes.iter().zip(positions).map(reach).product::<usize>()
        };
        let fits = |cut: &Blocks<5>| {
            cut.volume() * DType::F32.size() + reads(cut) * read_size <= graph.target().tile_bytes() / 4
        };
        let pays = |cut: &Blocks<5>| {
            cut.count() <= graph.target().tiles() && reads(cut) + cut.volume() >= LEAST_ELEMENTS
        };
        let mut cut = Blocks::whole(sizes);
        while let Some(finer) = cut.finer(&STAGES).filter(|finer| !fits(&cut) || pays(finer)) {
            cut = finer;
        }
        cut
    }

    /// Makes a result of each type, and has `add_vertex` fill each block of them.
    fn add_steps(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        side: Side,
        types: &[DType],
        read_size: usize,
        add_vertex: impl Fn(&mut Graph, ComputeSet, TileId, PoolBlock, &[Tensor]) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let shape = match side {
            Side::Outputs => &self.y,
            Side::Inputs => &self.x,
        };
        if shape.contains(&0) {
            return types.iter().map(|&dtype| graph.add_spread(self.name, dtype, shape)).collect();
        }
        let (batch, channels) = (shape[0], shape[1]);
        let [depth, height, width] = in_three(&shape[2..], 1);
        let cut = self.cut(graph, side, [batch, depth, height, width, channels], read_size);
        let (tiles, first) = (graph.target().tiles(), graph.take_tiles(cut.count()));
        let tile = |number: usize| TileId::new((first + number) % tiles);
        let home = |at: &[usize]| vec![tile(cut.number(grid_index(at)))];
        let results = types
            .iter()
            .map(|&dtype| graph.add_blocked(self.name, dtype, &cut.sizes, &cut.block, home))
            .collect::<Result<Vec<_>>>()?;
        threshold!("pool*", cut.count() > tiles);
        if cut.count() > tiles {
            results.iter().for_each(|result| program.discard(result));
        }
        for pass in pieces(cut.count(), tiles) {
            let set = graph.add_compute_set(self.name);
            for number in pass {
                let ranges = cut.ranges(number);
                let axes = std::array::from_fn(|axis| match side {
                    Side::Outputs => self.axes[axis].for_outputs(&ranges[POSITIONS][axis]),
                    Side::Inputs => self.axes[axis].for_inputs(&ranges[POSITIONS][axis]),
                });
                let block = PoolBlock::new(&ranges[BATCH], axes, &ranges[CHANNELS], channels);
                let blocks =
                    results.iter().map(|result| result.block(&ranges)).collect::<Result<Vec<_>>>()?;
                add_vertex(graph, set, tile(number), block, &blocks)?;
            }
            program.execute(set);
        }
        results.iter().map(|result| result.move_axis(CHANNELS, 1)?.reshape(shape)).collect()
    }
}
