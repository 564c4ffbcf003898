//! Reshaping a transposed view without leaving it tangled.
//!
//! When a reshape cuts across the axes of a transposition, no few strides describe the result, and a further
//! transposition scatters it element by element. So a large one is copied into order. Done at once, that would have
//! each tile send to every other. It goes by way of blocks instead, each of which meets only a few tiles on either side.

use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};

/// With fewer elements than this for each tile, even a scattered view is cheap.
const UNTANGLED_PER_TILE: usize = 64;

/// [`Tensor::reshape`], or a copy of that.
pub(crate) fn reshaped(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    let tiles = graph.target().tiles();
    let Some(x) = x.tangled_by(shape).filter(|_| x.len() >= UNTANGLED_PER_TILE * tiles) else {
        return x.reshape(shape);
    };
    let (volume, last_first) = (x.len().div_ceil(2 * tiles), Vec::from_iter((0..x.rank()).rev()));
    let mut block = vec![1; x.rank()];
    lengthen(&mut block, x.shape(), &x.axes_by_stride(), volume.isqrt());
    lengthen(&mut block, x.shape(), &last_first, volume);
    let counts: Vec<_> = x.shape().iter().zip(&block).map(|(len, each)| len.div_ceil(*each)).collect();
    let dealt = graph.deal_tiles(counts.iter().product());
    let blocked = graph.add_blocked("Reshape blocks", x.dtype(), x.shape(), &block, |at| {
        vec![dealt.tile(at.iter().zip(&counts).fold(0, |number, (at, count)| number * count + at))]
    })?;
    program.copy(&x, &blocked)?;
    let ordered = graph.add_spread("Reshape", x.dtype(), x.shape())?;
    program.copy(&blocked, &ordered)?;
    ordered.reshape(shape)
}

/// Lengthens a block along each of `axes` in turn, until it holds about `volume` elements.
fn lengthen(block: &mut [usize], shape: &[usize], axes: &[usize], volume: usize) {
    for &axis in axes {
        let others = block.iter().product::<usize>() / block[axis];
        block[axis] = (volume / others).clamp(block[axis], shape[axis]);
    }
}
