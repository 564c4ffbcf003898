//! Gives each tile's share of an elementwise result a vertex, or several in turn if its operands would not fit.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::codelet::{Formula, Map, RepeatingMap};
use super::repeats::Repeats;
use crate::error::Result;
use crate::graph::{Binding, Graph, Program, Share, Tensor};
use crate::kernels::passes::{Passes, even_piece, pass_room};
use crate::threshold::threshold;

/// Pieces of a share start on whole vectors of every type.
const PIECE_GRAIN: usize = 8;

struct Operand {
    /// In the output's shape.
    stretched: Tensor,
    /// That, with the axes along which it repeats cut to length 1.
    distinct: Tensor,
    /// Whether the codelet can read it from a field without repeats.
    may_repeat: bool,
}

/// What one vertex receives of an operand.
enum Received {
    One,
    Everything,
    Distinct(Share, Repeats),
}

impl Operand {
    fn received(&self, share: &Share) -> Received {
        if self.distinct.len() == 1 {
            return Received::One;
        }
        let plan =
            || Repeats::plan(share, self.stretched.shape(), self.distinct.shape(), self.distinct.dtype());
        match self.may_repeat.then(plan).flatten() {
            Some((held, repeats)) => Received::Distinct(held, repeats),
            None => Received::Everything,
        }
    }

    fn bytes(&self, share: &Share) -> usize {
        self.distinct.dtype().size()
            * match self.received(share) {
                Received::One => 0,
                Received::Everything => share.len,
                Received::Distinct(held, _) => held.len,
            }
    }
}

/// With `in_place` the output is also the first operand, and `inputs` are the others.
pub(super) fn add_vertices(
    graph: &mut Graph,
    program: &mut Program,
    formula: Formula,
    output: &Tensor,
    in_place: bool,
    inputs: &[&Tensor],
) -> Result<()> {
    let mut types = in_place.then_some(output).into_iter().chain(inputs.iter().copied()).map(Tensor::dtype);
    let map = Map { formula, output: output.dtype(), operands: [(); 3].map(|()| types.next()), in_place };
    let operand = |input: &&Tensor| {
        let stretched = input.broadcast(output.shape())?;
        Ok(Operand { distinct: stretched.without_repeats(), stretched, may_repeat: map.reads_in_lanes() })
    };
    let operands = inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
    let shares = within_room(graph, output, &operands, pass_room(graph, &[&[output], inputs].concat()))?;

    let name = formula.name();
    let (mut passes, plain, mut repeating) = (Passes::new(graph, &name), Arc::new(map), HashMap::new());
    for share in &shares {
        let received: SmallVec<[_; 3]> = operands.iter().map(|operand| operand.received(share)).collect();
        let mut bindings: SmallVec<[_; 4]> = SmallVec::from_elem(Binding::Share(output, share), 1);
        let mut repeats: [Repeats; 3] = Default::default();
        for ((operand, received), repeats) in operands.iter().zip(&received).zip(&mut repeats) {
            bindings.push(match received {
                Received::One => Binding::Whole(&operand.distinct),
                Received::Everything => Binding::Share(&operand.stretched, share),
                Received::Distinct(held, own) => {
                    repeats.clone_from(own);
                    Binding::Share(&operand.distinct, held)
                }
            });
        }
        let set = passes.next(graph, share.tile);
        if repeats.iter().all(Repeats::is_none) {
            graph.bind_vertex(set, share.tile, &plain, &bindings)?;
        } else {
            let codelet = repeating
                .entry(repeats)
                .or_insert_with_key(|repeats| Arc::new(RepeatingMap { map, repeats: repeats.clone() }));
            graph.bind_vertex(set, share.tile, codelet, &bindings)?;
        }
    }
    threshold!("elementwise* scaled_add", passes.are_several());
    passes.finish(program, (!in_place).then_some(output).as_slice());
    Ok(())
}

/// The shares of the output, halved until the exchange buffers of each fit in `room`.
fn within_room(graph: &Graph, output: &Tensor, operands: &[Operand], room: usize) -> Result<Vec<Share>> {
    let shares = graph.shares(output)?;
    let size_of = |operands: &[&Operand]| operands.iter().map(|x| x.distinct.dtype().size()).sum::<usize>();
    let mut moving: Vec<_> = operands.iter().filter(|operand| operand.distinct.len() > 1).collect();
    if shares.iter().all(|share| share.len * (output.dtype().size() + size_of(&moving)) <= room) {
        return Ok(shares);
    }
    moving.retain(|operand| !graph.lie_alike(&operand.stretched, output));
    let output_size = if graph.whole_variable(output).is_some() { 0 } else { output.dtype().size() };
    let surely = room / (output_size + size_of(&moving)).max(1);
    let fits = |piece: &Share| {
        piece.len * output_size + moving.iter().map(|operand| operand.bytes(piece)).sum::<usize>() <= room
    };
    let cut = |share: &Share| {
        let mut most = share.len;
        loop {
            let pieces = share.pieces(even_piece(share.len, most).next_multiple_of(PIECE_GRAIN));
            if most <= surely || pieces.iter().all(fits) {
                return pieces;
            }
            most = most.div_ceil(2).max(surely);
        }
    };
    Ok(shares.iter().flat_map(cut).collect())
}
