//! Checks and preparations that kernels share.

use std::ops::Range;

use super::passes::{Passes, even_piece, pass_room};
use crate::error::{Error, Result};
use crate::graph::{ComputeSet, Graph, Linear, Program, Tensor};
use crate::numeric::DType;
use crate::target::TileId;
use crate::threshold::threshold;

/// The shape that all of `shapes` stretch to, by NumPy's rule.
pub(crate) fn broadcast_shapes(what: &str, shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut common = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (common, &len) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = len;
            } else if len != 1 && len != *common {
                return Err(Error::shape(what, format!("the shapes {shapes:?} do not broadcast together")));
            }
        }
    }
    Ok(common)
}

pub(super) fn check_float(what: &str, dtype: DType) -> Result<()> {
    dtype.check_working_float(what)
}

/// The operands of a product may also be of a storage format.
pub(super) fn check_factor(what: &str, dtype: DType) -> Result<()> {
    dtype.of_product().check_working_float(what)
}

pub(super) fn check_same_type(what: &str, a: &Tensor, b: &Tensor) -> Result<()> {
    if a.dtype() != b.dtype() {
        return Err(Error::dtype(what, format!("the operands {a:?} and {b:?} differ in type")));
    }
    Ok(())
}

/// Refuses an operand, called `name`, that is not of this type and shape.
pub(super) fn check_operand(
    what: &str,
    name: &str,
    tensor: &Tensor,
    dtype: DType,
    shape: &[usize],
) -> Result<()> {
    let cause = || format!("{name} must be {dtype} {shape:?}, not {tensor:?}");
    if tensor.dtype() != dtype {
        return Err(Error::dtype(what, cause()));
    }
    if tensor.shape() != shape {
        return Err(Error::shape(what, cause()));
    }
    Ok(())
}

/// `operand`, or a copy of it if writing `written` would change it.
pub(super) fn apart_from(
    graph: &mut Graph,
    program: &mut Program,
    operand: &Tensor,
    written: &Tensor,
) -> Result<Tensor> {
    graph.check_tensor(operand)?;
    if !written.overlaps(operand) {
        return Ok(operand.clone());
    }
    let distinct = operand.without_repeats();
    let copy = graph.add_like("operand copy", operand.dtype(), &distinct)?;
    program.copy(&distinct, &copy)?;
    copy.broadcast(operand.shape())
}

/// Whole rows for each tile that takes part in a row-wise kernel.
#[derive(Debug)]
pub(super) struct RowSplit(pub Vec<(TileId, Range<usize>)>);

impl RowSplit {
    /// A tile's least share, in elements. Below this, its launch costs more than its work.
    const LEAST_ELEMENTS: usize = 128;

    pub fn new(graph: &mut Graph, rows: usize, row_len: usize) -> Self {
        let linear = Linear::default().grain(1).minimum(Self::LEAST_ELEMENTS.div_ceil(row_len.max(1)));
        Self(graph.spread_ranges(linear, DType::F32, rows))
    }

    /// A variable whose rows, of `row_len` elements, lie with their tiles.
    pub fn add_variable(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        shape: &[usize],
        row_len: usize,
    ) -> Result<Tensor> {
        let tensor = graph.add_variable(name, dtype, shape)?;
        graph.map_ranges(&tensor, self.0.iter().map(|(tile, rows)| (*tile, scaled(rows, row_len))))?;
        Ok(tensor)
    }

    /// Has `add_vertex` add the vertices that make the rows of `results` from those of `operands`. A tile takes its rows
    /// in several passes if it has no room to receive them all at once.
    pub fn add_passes(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        [operands, results]: [&[&Tensor]; 2],
        mut add_vertex: impl FnMut(&mut Graph, ComputeSet, TileId, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let count = self.0.last().map_or(1, |(_, rows)| rows.end);
        let row_bytes = |all: &&Tensor| all.len() / count * all.dtype().size();
        let (room, mut passes) = (pass_room(graph, &[operands, results].concat()), Passes::new(graph, name));
        for (tile, rows) in &self.0 {
            let mut bytes: usize = operands.iter().map(row_bytes).sum();
            if rows.len() * bytes > room {
                let own = |all: &Tensor| all.flatten().slice(0, scaled(rows, all.len() / count));
                let moves = |all: &&&Tensor| !own(all).is_ok_and(|view| graph.lies_on(&view, *tile));
                bytes = operands.iter().filter(moves).map(row_bytes).sum();
            }
            for piece in
                pieces(rows.len(), even_piece(rows.len(), room.checked_div(bytes).unwrap_or(rows.len())))
            {
                let set = passes.next(graph, *tile);
                add_vertex(graph, set, *tile, rows.start + piece.start..rows.start + piece.end)?;
            }
        }
        threshold!("softmax* layer_norm* loss normalise gather gather_gradient", passes.are_several());
        passes.finish(program, results);
        Ok(())
    }
}

/// The elements of a range of rows.
pub(super) fn scaled(rows: &Range<usize>, row_len: usize) -> Range<usize> {
    rows.start * row_len..rows.end * row_len
}

/// `0..len` in consecutive ranges of at most `step`.
pub(super) fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}
