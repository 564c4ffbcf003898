//! The positions of the greatest or least elements along an axis, in order.
//!
//! Each element becomes an *item*: a few u32 words that hold a key and then its position, so that items sort as their
//! words do and no two are equal. The result therefore does not depend on how a row is cut.
//!
//! If `k` is small, tiles keep the first `k` items of their shares, and further rounds do so among the survivors.
//! Otherwise tiles sort blocks, and Batcher's odd-even merge sort then works on these: where it would compare two
//! elements, a tile sorts two blocks together.

use std::ops::Range;
use std::sync::Arc;

use super::cast;
use super::jobs::{Grid, Jobs, room, useful_tiles};
use super::lanes::{CHUNK, Lane, Numbers};
use super::operands::pieces;
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

const NAME: &str = "TopK";
/// A long row is merged in at most so many stretches.
const STRETCHES: usize = 8;

/// The i64 positions of the `k` greatest elements along `axis`, the greatest first, or else of the `k` least. Equal
/// elements keep their order, and NaN is the largest value.
pub fn top_k(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    axis: usize,
    k: usize,
    largest: bool,
) -> Result<Tensor> {
    graph.check_tensor(x)?;
    x.dtype().check_computable(NAME)?;
    let Some(&len) = x.shape().get(axis).filter(|&&len| k <= len) else {
        return Err(Error::shape(NAME, format!("{x:?} has no axis {axis} of at least {k} elements")));
    };
    let moved = x.move_axis(axis, x.rank() - 1)?;
    let shape = [&moved.shape()[..x.rank() - 1], &[k]].concat();
    if shape.contains(&0) {
        return graph.add_spread(NAME, DType::I64, &shape)?.move_axis(x.rank() - 1, axis);
    }
    let (rows, words) = (x.len() / len, if x.dtype().size() > DType::U32.size() { 3 } else { 2 });
    let capacity = (room(graph.target()) / (words * DType::U32.size())).max(2);
    let sieve = Sieve { words, capacity, source: Source::Terms { dtype: x.dtype(), largest } };
    let terms = moved.reshape(&[rows, len, 1])?;
    threshold!("top_k", 2 * k > capacity && len > capacity, len > u16::MAX.into());
    let items = if 2 * k <= capacity || len <= capacity {
        let mut items = sieve.narrow(graph, program, &terms, k)?;
        while items.shape()[1] > k {
            items = Sieve { source: Source::Items, ..sieve }.narrow(graph, program, &items, k)?;
        }
        items
    } else {
        sieve.merge_in_turn(graph, program, &terms, k)?
    };
    let positions = cast(graph, program, &items.index(2, words - 1)?, DType::I64)?;
    positions.reshape(&shape)?.move_axis(x.rank() - 1, axis)
}

#[derive(Clone, Copy)]
enum Source {
    Terms { dtype: DType, largest: bool },
    Items,
}

#[derive(Clone, Copy)]
struct Sieve {
    words: usize,
    /// The most items or terms that a tile takes at once.
    capacity: usize,
    source: Source,
}

impl Sieve {
    /// One round, which leaves `k` items of each row or else fewer than there were.
    fn narrow(self, graph: &mut Graph, program: &mut Program, given: &Tensor, k: usize) -> Result<Tensor> {
        let (rows, len) = (given.shape()[0], given.shape()[1]);
        let wanted = useful_tiles(graph.target(), rows * len);
        // Past this root, the next round would be the longer one.
        let sharers = (wanted / rows).min((len / k).isqrt()).max(1);
        let share = len.div_ceil(sharers).max(2 * k).min(self.capacity).min(len);
        let block = rows.div_ceil(wanted).min(self.capacity / share);
        threshold!("top_k", share < len, block > 1, share < len && matches!(self.source, Source::Items));
        self.keep(graph, program, given, 0, [block, share], k)
    }

    /// Sorts enough blocks to hold `k` items, and then merges the rest of each row into them a stretch at a time, since
    /// the items of a whole row would take twice the room of its terms.
    fn merge_in_turn(
        self,
        graph: &mut Graph,
        program: &mut Program,
        terms: &Tensor,
        k: usize,
    ) -> Result<Tensor> {
        let (len, block) = (terms.shape()[1], self.capacity / 2);
        let sorted = |graph: &mut Graph, program: &mut Program, range: Range<usize>| {
            self.keep(graph, program, &terms.slice(1, range.clone())?, range.start, [1, block], block)
        };
        let held = k.next_multiple_of(block).min(len);
        let best = sorted(graph, program, 0..held)?;
        let stretch = (len / STRETCHES).max(held / 2).next_multiple_of(block);
        threshold!("top_k", held < len, held + stretch < len);
        if held == len {
            merge_blocks(graph, program, &best, block)?;
        }
        for rest in pieces(len - held, stretch) {
            let more = sorted(graph, program, held + rest.start..held + rest.end)?;
            merge_blocks(graph, program, &Tensor::concat(&[best.clone(), more], 1)?, block)?;
        }
        best.slice(1, 0..k)
    }

    /// The first `k` items of each share of each row, as `[rows, items, words]`. The rows' terms count from `first`.
    fn keep(
        self,
        graph: &mut Graph,
        program: &mut Program,
        given: &Tensor,
        first: usize,
        [block, share]: [usize; 2],
        k: usize,
    ) -> Result<Tensor> {
        let (rows, len) = (given.shape()[0], given.shape()[1]);
        let grid = Grid::new(graph, [rows, len, 1], [block, share, 1]);
        let shape = [rows, len / share * k + (len % share).min(k), self.words];
        let items = grid.add_variable(graph, "TopK items", DType::U32, [shape, [block, k, self.words]])?;
        program.discard(&items);
        grid.jobs.run(graph, program, NAME, |graph, set, tile, job| {
            let ([rows, columns, _], [_, place, _]) = (grid.ranges(job), grid.place(job));
            let codelet = Arc::new(Keep { sieve: self, rows: rows.len(), first: first + columns.start });
            let kept =
                items.block(&[rows.clone(), place * k..place * k + k.min(columns.len()), 0..self.words])?;
            let given = given.block(&[rows, columns, 0..given.shape()[2]])?;
            graph.add_named(set, tile, &codelet, KeepFields { given: &given, kept: &kept })
        })?;
        Ok(items)
    }
}

/// Sorts each row of `[rows, items, words]`, whose blocks are sorted. The last block may be short: the network only
/// ever gives it the later items of a pair, so it acts as if it were filled up with items beyond all others.
fn merge_blocks(graph: &mut Graph, program: &mut Program, items: &Tensor, block: usize) -> Result<()> {
    let &[rows, len, words] = items.shape() else { unreachable!("items have three axes") };
    let (blocks, codelet) = (Vec::from_iter(pieces(len, block)), Arc::new(Sort { words }));
    for pairs in odd_even_stages(blocks.len()) {
        Jobs::new(graph, rows * pairs.len()).run(graph, program, "TopK merge", |graph, set, tile, job| {
            let row = items.index(0, job / pairs.len())?;
            let [low, high] = pairs[job % pairs.len()].map(|at| row.slice(0, blocks[at].clone()));
            graph.add_named(set, tile, &codelet, SortFields { items: &Tensor::concat(&[low?, high?], 0)? })
        })?;
    }
    Ok(())
}

/// The pairs that each stage of Batcher's network for so many inputs puts in order.
fn odd_even_stages(count: usize) -> impl Iterator<Item = Vec<[usize; 2]>> {
    let runs = std::iter::successors(Some(1usize), |run| Some(2 * run)).take_while(move |&run| run < count);
    runs.flat_map(move |run| {
        (0..=run.ilog2()).map(move |halvings| {
            let gap = run >> halvings;
            let is_pair = |low: &usize| {
                (low / gap).is_multiple_of(2) == (gap == run) && low / (2 * run) == (low + gap) / (2 * run)
            };
            (0..count - gap).filter(is_pair).map(|low| [low, low + gap]).collect()
        })
    })
}

/// Keeps the first few items of each row, in order.
struct Keep {
    sieve: Sieve,
    rows: usize,
    /// The position of a row's first term.
    first: usize,
}

signature! {
    struct KeepFields for Keep(self) {
        given: input(self.given_type()),
        kept: output(DType::U32),
    }
}

/// Takes an item into a heap that has the last of the kept items at its root. It is the `seen`th.
#[inline]
fn offer<const W: usize>(heap: &mut [[u32; W]], seen: usize, item: [u32; W]) {
    if seen < heap.len() {
        heap[seen] = item;
        if seen + 1 == heap.len() {
            heap.sort_unstable_by(|a, b| b.cmp(a));
        }
    } else if item < heap[0] {
        let mut at = 0;
        let later_child = |heap: &[[u32; W]], at: usize| {
            (2 * at + 1..heap.len().min(2 * at + 3)).max_by_key(|&child| heap[child])
        };
        while let Some(child) = later_child(heap, at).filter(|&child| heap[child] > item) {
            (heap[at], at) = (heap[child], child);
        }
        heap[at] = item;
    }
}

/// A number that orders floats, with the zeros equal and NaN above all.
fn float_key(x: f32) -> u64 {
    let key = match x {
        _ if x.is_nan() => u32::MAX,
        _ if x < 0.0 => !x.to_bits(),
        _ => x.to_bits() | (-0f32).to_bits(),
    };
    key.into()
}

impl Keep {
    fn given_type(&self) -> DType {
        if let Source::Terms { dtype, .. } = self.sieve.source { dtype } else { DType::U32 }
    }

    fn run_on<const W: usize>(&self, fields: &mut Fields) -> Result<(), Fault> {
        let field = self.positions();
        let kept = fields.output::<u32>(field.kept)?.as_chunks_mut::<W>().0;
        let k = kept.len() / self.rows;
        match self.sieve.source {
            Source::Items => {
                let items = fields.input::<u32>(field.given)?.as_chunks::<W>().0;
                for (heap, row) in kept.chunks_mut(k).zip(items.chunks(items.len() / self.rows)) {
                    row.iter().enumerate().for_each(|(seen, &item)| offer(heap, seen, item));
                }
            }
            Source::Terms { dtype, largest } => match dtype.integer_limits() {
                None => self.offer_terms(fields, kept, largest, float_key)?,
                // Counted from the least value, every integer is a u64 in the same order.
                Some([least, _]) => {
                    self.offer_terms(fields, kept, largest, |x: u64| x.wrapping_sub(least as u64))?
                }
            },
        }
        kept.chunks_mut(k).for_each(<[_]>::sort_unstable);
        Ok(())
    }

    fn offer_terms<L: Lane, const W: usize>(
        &self,
        fields: &mut Fields,
        kept: &mut [[u32; W]],
        largest: bool,
        key: impl Fn(L) -> u64,
    ) -> Result<(), Fault> {
        let (terms, buffer) = (Numbers::of(fields, self.positions().given)?, L::buffers(fields.staging()));
        let len = terms.len() / self.rows;
        for (row, heap) in kept.chunks_mut(kept.len() / self.rows).enumerate() {
            for part in pieces(len, CHUNK) {
                threshold!("top_k", part.start > 0);
                for (&term, at) in
                    L::load(&terms, row * len + part.start, &mut buffer[..part.len()]).iter().zip(part)
                {
                    let key = if largest { !key(term) } else { key(term) };
                    let words = [(key >> u32::BITS) as u32, key as u32, (self.first + at) as u32];
                    offer(heap, at, *words.last_chunk().expect("an item has at most three words"));
                }
            }
        }
        Ok(())
    }
}

/// The slots that it takes to sort so many items.
fn sorting_cycles(items: usize) -> u64 {
    4 * items as u64 * u64::from(items.max(2).ilog2())
}

impl Codelet for Keep {
    fn name(&self) -> String {
        match self.sieve.source {
            Source::Terms { dtype, .. } => format!("KeepTerms<{dtype}>"),
            Source::Items => format!("KeepItems<{} words>", self.sieve.words),
        }
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        if self.sieve.words == 2 { self.run_on::<2>(fields) } else { self.run_on::<3>(fields) }
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        let field = self.positions();
        let k = lengths[field.kept] / self.sieve.words / self.rows;
        4 * lengths[field.given] as u64 + 2 * self.rows as u64 * sorting_cycles(k)
    }

    fn uses_all_workers(&self) -> bool {
        self.rows > 1
    }
}

/// Sorts items where they are.
struct Sort {
    words: usize,
}

signature! {
    struct SortFields for Sort(self) {
        items: in_out(DType::U32),
    }
}

impl Codelet for Sort {
    fn name(&self) -> String {
        format!("SortItems<{} words>", self.words)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let items = fields.output::<u32>(self.positions().items)?;
        if self.words == 2 {
            items.as_chunks_mut::<2>().0.sort_unstable();
        } else {
            items.as_chunks_mut::<3>().0.sort_unstable();
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        sorting_cycles(lengths[self.positions().items] / self.words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network that sorts every list of zeros and ones sorts all lists.
    #[test]
    fn the_network_sorts_any_number_of_inputs_and_its_stages_share_none() {
        for count in 1..=11 {
            let stages = Vec::from_iter(odd_even_stages(count));
            for pairs in &stages {
                let touched = std::collections::BTreeSet::from_iter(pairs.iter().flatten());
                assert_eq!(touched.len(), 2 * pairs.len());
            }
            for bits in 0..1 << count {
                let mut list = Vec::from_iter((0..count).map(|at| bits >> at & 1));
                for &[low, high] in stages.iter().flatten() {
                    if list[low] > list[high] {
                        list.swap(low, high);
                    }
                }
                assert!(list.is_sorted(), "{count} inputs, {bits:b}");
            }
        }
    }
}
