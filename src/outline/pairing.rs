//! Builds a grammar for the schedule by fusing the most frequent pair of neighbours, again and again, after
//! Larsson and Moffat's Re-Pair.
//!
//! The schedule is a row of *pieces*, at first single ops. Pieces with the same *symbol* are isomorphic, and
//! two pairs of neighbours are alike if their symbols and their seams are. Fusing only ever joins whole
//! pieces, and all pieces of a symbol are built the same way, so the symbols never cross and nest uniformly.
//!
//! A fusion removes a piece and makes at most two new pairs, so there are fewer than 3n pairs in all. Every
//! new pair holds the new symbol: a class of pairs is therefore complete when it is made, and can only shrink.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cuts::Cuts;
use super::repeat::{Repeat, Starts};
use super::runs;
use super::wiring::Wiring;

/// Which end of the schedule goes first, among equally good classes and within a run of overlapping pairs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    Forward,
    Backward,
}

impl Sweep {
    /// Turns an ascending list into the order of the sweep, or back.
    fn orient(self, starts: &mut [usize]) {
        if self == Self::Backward {
            starts.reverse();
        }
    }
}

/// Every symbol that occurs twice or more. Subsumed ones are still among them.
///
/// No symbol straddles the edge of a range in `cuts`, though one may lie inside it.
pub(super) fn symbols(wiring: &Wiring, cuts: &Cuts, sweep: Sweep) -> Vec<Repeat> {
    let piece = |op: usize| Piece { symbol: wiring.class(op), previous: op.checked_sub(1), pair: None };
    let mut row = Row {
        wiring,
        cuts,
        sweep,
        symbols: wiring.ops_by_class().into_iter().map(|starts| Repeat { length: 1, starts }).collect(),
        pieces: (0..wiring.len()).map(piece).collect(),
        classes: Vec::new(),
        queue: BinaryHeap::new(),
    };
    row.enqueue_pairs(0..wiring.len());
    let mut since_purge = 0;
    while let Some(repeat) = row.best_pairs() {
        row.fuse(repeat);
        // Most queued classes are broken up before their turn, and one scan is cheaper than popping each.
        since_purge += 1;
        if 4 * since_purge > row.queue.len() {
            row.queue.retain(|entry| row.classes[entry.class].intact > 1);
            since_purge = 0;
        }
    }
    row.symbols.retain(|symbol| symbol.starts.len() > 1);
    row.symbols
}

struct Piece {
    symbol: usize,
    previous: Option<usize>,
    /// The class of the pair that this piece forms with the next, if that is repeated.
    pair: Option<usize>,
}

/// Isomorphic pairs of neighbours, which may overlap.
struct PairClass {
    /// Ascending. It may list pairs that have since been broken up.
    starts: Starts,
    intact: usize,
}

/// The greatest is fused first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// A keep-together range has to be one piece before it can join its neighbours.
    builds_range: bool,
    /// An upper bound on the disjoint pairs, corrected when the entry reaches the head of the queue.
    count: usize,
    /// Short first keeps the grammar balanced, and with it the seams cheap.
    length: Reverse<usize>,
    lead: usize,
    class: usize,
}

struct Row<'a> {
    wiring: &'a Wiring,
    cuts: &'a Cuts,
    sweep: Sweep,
    symbols: Vec<Repeat>,
    /// Indexed by a piece's first op. The entries of its other ops are dead.
    pieces: Vec<Piece>,
    classes: Vec<PairClass>,
    queue: BinaryHeap<Priority>,
}

impl Row<'_> {
    fn end(&self, piece: usize) -> usize {
        piece + self.symbols[self.pieces[piece].symbol].length
    }

    /// Classifies the pairs that begin with the given pieces, and queues the classes that repeat.
    fn enqueue_pairs(&mut self, pieces: impl IntoIterator<Item = usize>) {
        let (wiring, cuts) = (self.wiring, self.cuts);
        let pair_at = |start: usize| {
            let middle = self.end(start);
            let symbols = (self.pieces[start].symbol, self.pieces.get(middle)?.symbol);
            let ops = start..self.end(middle);
            (cuts.charge(&ops) == 0 || cuts.encloses(&ops)).then_some((symbols, start))
        };
        let mut pairs: Vec<_> = pieces.into_iter().filter_map(pair_at).collect();
        pairs.sort_by_key(|&(symbols, _)| symbols);
        for alike in pairs.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
            let ((left, right), _) = alike[0];
            let (left, right) = (self.symbols[left].length, self.symbols[right].length);
            let starts: Starts = alike.iter().map(|&(_, start)| start).collect();
            wiring.split_by_seam(&starts, left, right, |class| self.enqueue_class(class, left + right));
        }
    }

    fn enqueue_class(&mut self, starts: Starts, length: usize) {
        let class = self.classes.len();
        for &start in &starts {
            self.pieces[start].pair = Some(class);
        }
        self.queue.push(Priority {
            builds_range: starts.iter().any(|&start| self.cuts.encloses(&(start..start + length))),
            count: starts.len(),
            length: Reverse(length),
            lead: match self.sweep {
                Sweep::Forward => self.pieces.len() - starts[0],
                Sweep::Backward => starts[starts.len() - 1],
            },
            class,
        });
        self.classes.push(PairClass { intact: starts.len(), starts });
    }

    /// The pairs to fuse next, or `None` once no pair repeats.
    fn best_pairs(&mut self) -> Option<Repeat> {
        while let Some(head) = self.queue.pop() {
            let mut count = self.classes[head.class].intact;
            if count >= head.count {
                let repeat = self.disjoint_pairs(head.class, head.length.0);
                count = repeat.starts.len();
                if count >= head.count {
                    return Some(repeat);
                }
            }
            if count > 1 {
                self.queue.push(Priority { count, ..head });
            }
        }
        None
    }

    fn disjoint_pairs(&mut self, class: usize, length: usize) -> Repeat {
        self.classes[class].starts.retain(|&mut start| self.pieces[start].pair == Some(class));
        let mut starts = self.classes[class].starts.clone();
        self.sweep.orient(&mut starts);
        starts = runs::disjoint_pairs(&starts, length);
        self.sweep.orient(&mut starts);
        Repeat { length, starts }
    }

    /// Makes each of the pairs one piece of a new symbol.
    fn fuse(&mut self, pairs: Repeat) {
        let mut changed = Vec::with_capacity(2 * pairs.starts.len());
        for ops in pairs.occurrences() {
            let previous = self.pieces[ops.start].previous;
            for piece in previous.into_iter().chain([ops.start, self.end(ops.start)]) {
                if let Some(class) = self.pieces[piece].pair.take() {
                    self.classes[class].intact -= 1;
                }
            }
            self.pieces[ops.start].symbol = self.symbols.len();
            if let Some(next) = self.pieces.get_mut(ops.end) {
                next.previous = Some(ops.start);
            }
            changed.extend(previous.into_iter().chain([ops.start]));
        }
        changed.dedup();
        self.symbols.push(pairs);
        self.enqueue_pairs(changed);
    }
}
