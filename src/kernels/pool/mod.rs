//! Max and average pooling, with their gradients.
//!
//! A tile takes a block of the result, channels last, and receives what the block depends on. If one window is
//! too large for that, it arrives in slabs, one after another. So no result depends on the tile count or the budget.

mod axis;
mod codelets;

use std::ops::Range;
use std::sync::Arc;

use axis::{Axis, BATCH, CHANNELS, POSITIONS, PoolBlock, Side};
use codelets::{GradientFields, Kind, PoolFields, PoolGradient, PoolWindows, Turn};

use super::blocks::{Blocks, grid_index, only};
use super::cost::room;
use super::operands::{check_float, check_operand, pieces};
use super::window::{SPATIAL, channels_last, check_spatial, in_three};
use super::{Window, cast, fill};
use crate::error::Result;
use crate::graph::{ComputeSet, Graph, Program, Tensor};
use crate::numeric::{DType, element_count};
use crate::target::TileId;
use crate::threshold::threshold;

/// A tile's least share, in elements read and written. Below this, its launch costs more than its work.
const LEAST_ELEMENTS: usize = 256;
/// In smaller steps, the code would outweigh the buffers that they spare.
const LEAST_BYTES: usize = 96;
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
        |graph, set, tile, (block, turn), results| {
            let tensors =
                PoolFields { patch: &x.block(&block.inputs())?, out: &results[0], indices: results.get(1) };
            graph.add_named(set, tile, &Arc::new(PoolWindows { kind, dtype, block, turn }), tensors)
        },
    )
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
        let mut results = self.add_steps(
            graph,
            program,
            Side::Inputs,
            &[dtype],
            size,
            |graph, set, tile, (block, turn), out| {
                let gradient = &gradient.block(&block.outputs())?;
                let indices = indices.as_ref().map(|all| all.block(&block.outputs())).transpose()?;
                let tensors = GradientFields { out: &out[0], gradient, indices: indices.as_ref() };
                graph.add_named(set, tile, &Arc::new(PoolGradient { by_index, dtype, block, turn }), tensors)
            },
        )?;
        Ok(results.swap_remove(0))
    }

    /// The elements that a block of the result reads, at most.
    fn reads(&self, side: Side, [batch, positions @ .., channels]: [usize; 5]) -> usize {
        let reach = |(axis, len): (&Axis, usize)| match side {
            Side::Outputs => axis.most_inputs(len),
            Side::Inputs => axis.most_outputs(len),
        };
        batch * channels * self.axes.iter().zip(positions).map(reach).product::<usize>()
    }

    /// The finest cut that gives every tile enough to do, or a finer one if that is what fits. A tile has room to
    /// receive `most` elements, and `room` bytes for its sums.
    fn cut(&self, graph: &Graph, side: Side, sizes: [usize; 5], [most, room]: [usize; 2]) -> Blocks<5> {
        const STAGES: [(Range<usize>, usize); 4] =
            [(only(BATCH), 1), (only(CHANNELS), CHANNEL_GRAIN), (POSITIONS, 1), (only(CHANNELS), 1)];
        let reads = |cut: &Blocks<5>| self.reads(side, cut.block);
        // Blocks that read less than two windows' worth would mostly read the same again.
        let most = most.max(2 * self.reads(side, [1; 5]));
        let fits = |cut: &Blocks<5>| {
            reads(cut) <= most && (cut.volume() + cut.block[CHANNELS]) * DType::F32.size() <= room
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
        add_vertex: impl Fn(&mut Graph, ComputeSet, TileId, (PoolBlock, Turn), &[Tensor]) -> Result<()>,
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
        let room = (room(graph.target()) / 2).max(LEAST_BYTES);
        let most = room / read_size;
        let cut = self.cut(graph, side, [batch, depth, height, width, channels], [most, room]);
        let slabs = self.reads(side, cut.block).div_ceil(most);
        let output = if slabs > 1 { DType::F32 } else { types[0] };
        let tiles = graph.deal_tiles(cut.count().saturating_mul(slabs));
        let home = |at: &[usize]| vec![tiles.tile(cut.number(grid_index(at)))];
        let mut results = ([output].iter().chain(&types[1..]))
            .map(|&dtype| graph.add_blocked(self.name, dtype, &cut.sizes, &cut.block, home))
            .collect::<Result<Vec<_>>>()?;
        let per_pass = graph.target().tiles();
        threshold!("pool*", cut.count() > per_pass, slabs > 1, slabs > 1 && cut.count() > 1);
        if cut.count() > per_pass {
            results.iter().for_each(|result| program.discard(result));
        }
        for pass in pieces(cut.count(), per_pass) {
            let mut sets = Vec::new();
            for number in pass {
                let ranges = cut.ranges(number);
                let axes = std::array::from_fn(|axis| match side {
                    Side::Outputs => self.axes[axis].for_outputs(&ranges[POSITIONS][axis]),
                    Side::Inputs => self.axes[axis].for_inputs(&ranges[POSITIONS][axis]),
                });
                let slabs =
                    PoolBlock::new(&ranges[BATCH], axes, &ranges[CHANNELS], channels).slabs(side, most);
                let blocks =
                    results.iter().map(|result| result.block(&ranges)).collect::<Result<Vec<_>>>()?;
                sets.resize_with(sets.len().max(slabs.len()), || graph.add_compute_set(self.name));
                for (index, (&slab, &set)) in slabs.iter().zip(&sets).enumerate() {
                    let turn = Turn { output, resumes: index > 0, finishes: index + 1 == slabs.len() };
                    // Where tiles are idle, they take turns, so that the code does not pile up on a few.
                    let shift = if cut.count() < per_pass { index * cut.count() } else { 0 };
                    add_vertex(graph, set, tiles.tile(number + shift), (slab, turn), &blocks)?;
                }
            }
            sets.into_iter().for_each(|set| program.execute(set));
        }
        if output != types[0] {
            results[0] = cast(graph, program, &results[0], types[0])?;
        }
        results.iter().map(|result| result.move_axis(CHANNELS, 1)?.reshape(shape)).collect()
    }
}
