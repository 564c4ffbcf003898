//! Turns repeats that nest uniformly, and never cross, into a valid set of matches.
//!
//! Two passes run in opposite directions. From the outside in, a repeat is kept if it would be called from two
//! places: one with a single call site is exactly one that is subsumed. From the inside out, it is then kept
//! if its own value is enough. Dropping a match takes no call site from any other, so the second pass
//! cannot undo the first.

use std::cmp::Reverse;

use super::cuts::Cuts;
use super::nesting::Cover;
use super::repeat::Repeat;
use super::wiring::Wiring;

/// How often the passes run before no repeat may cut a keep-together range at all, which bounds the time.
const LENIENT_ROUNDS: usize = 3;

pub(super) fn prune(wiring: &Wiring, mut repeats: Vec<Repeat>, cuts: &Cuts, threshold: f64) -> Vec<Repeat> {
    repeats.sort_by_key(|repeat| Reverse(repeat.length));
    let forest = Forest::new(&repeats, wiring.len());
    let mut may_cut = vec![true; repeats.len()];
    let mut round = 0;
    loop {
        let affordable = |index: usize, repeat: &Repeat| {
            let discounted = wiring.value(repeat.first()) - cuts.discount(repeat);
            may_cut[index] && round < LENIENT_ROUNDS && discounted >= 0.0 && discounted > threshold
        };
        let (indices, called): (Vec<_>, Vec<_>) = forest.called_twice(cuts, affordable).into_iter().unzip();
        let passes = passes_threshold(wiring, &called, cuts, threshold);

        // A match that fails for its cuts may pass without them, or may have subsumed one that does.
        let mut settled = true;
        for ((index, repeat), &passed) in indices.into_iter().zip(&called).zip(&passes) {
            if !passed && cuts.discount(repeat) > 0.0 {
                may_cut[index] = false;
                settled = false;
            }
        }
        if settled {
            return select(called, &passes);
        }
        round += 1;
    }
}

/// For each repeat, whether its own value, less the cost of its cuts, is above the threshold. Own values
/// are reckoned against the inner repeats that pass, which must be listed after those that hold them.
pub(super) fn passes_threshold(
    wiring: &Wiring,
    repeats: &[Repeat],
    cuts: &Cuts,
    threshold: f64,
) -> Vec<bool> {
    let mut passes = vec![false; repeats.len()];
    let mut cover = Cover::new(wiring);
    for (index, repeat) in repeats.iter().enumerate().rev() {
        let (own_value, _) = cover.contents(repeat.first());
        if own_value - cuts.discount(repeat) > threshold {
            passes[index] = true;
            cover.add(index, repeat);
        }
    }
    passes
}

pub(super) fn select(repeats: Vec<Repeat>, passes: &[bool]) -> Vec<Repeat> {
    repeats.into_iter().zip(passes).filter_map(|(repeat, &passed)| passed.then_some(repeat)).collect()
}

/// The occurrences of all repeats, numbered in order, and how they nest.
struct Forest<'a> {
    /// Longest first.
    repeats: &'a [Repeat],
    /// For each occurrence, the smallest other that holds it.
    parents: Vec<Option<usize>>,
}

/// The function body that an occurrence lies in: its repeat, and where that body's occurrence starts.
#[derive(Clone, Copy, Default)]
struct Host {
    /// `None` for the top level.
    repeat: Option<usize>,
    start: usize,
}

impl<'a> Forest<'a> {
    fn new(repeats: &'a [Repeat], ops: usize) -> Self {
        let occurrences: Vec<_> = repeats.iter().flat_map(Repeat::occurrences).collect();
        let mut parents = vec![None; occurrences.len()];
        // Shortest first, each occurrence adopts the outermost of those before it that start within it.
        let mut outermost: Vec<Option<usize>> = vec![None; ops];
        for (parent, range) in occurrences.iter().enumerate().rev() {
            let mut op = range.start;
            while op < range.end {
                op = outermost[op].map_or(op + 1, |child| {
                    parents[child] = Some(parent);
                    occurrences[child].end
                });
            }
            outermost[range.start] = Some(parent);
        }
        Self { repeats, parents }
    }

    /// The repeats that have two call sites or more, each with its index.
    ///
    /// A repeat whose cuts are not `affordable` gives up the call sites that cause them. Nesting stays uniform,
    /// since a site within a body goes from every occurrence of that body.
    fn called_twice(&self, cuts: &Cuts, affordable: impl Fn(usize, &Repeat) -> bool) -> Vec<(usize, Repeat)> {
        let mut kept = Vec::new();
        // For each occurrence so far, the body that its contents end up in.
        let mut hosts: Vec<Host> = Vec::with_capacity(self.parents.len());
        for (index, repeat) in self.repeats.iter().enumerate() {
            let first = hosts.len();
            for parent in &self.parents[first..first + repeat.starts.len()] {
                hosts.push(parent.map_or(Host::default(), |parent| hosts[parent]));
            }
            let site = |&i: &usize| (hosts[first + i].repeat, repeat.starts[i] - hosts[first + i].start);
            let several_sites = |members: &[usize]| members.iter().any(|i| site(i) != site(&members[0]));
            let cuts_a_range =
                |&i: &usize| cuts.charge(&(repeat.starts[i]..repeat.starts[i] + repeat.length)) > 0;

            let mut members: Vec<_> = (0..repeat.starts.len()).collect();
            if !several_sites(&members) {
                continue;
            }
            let mut cutting: Vec<_> =
                members.iter().copied().filter(cuts_a_range).map(|i| site(&i)).collect();
            if !cutting.is_empty() && !affordable(index, repeat) {
                cutting.sort_unstable();
                members.retain(|i| cutting.binary_search(&site(i)).is_err());
                if !several_sites(&members) {
                    continue;
                }
            }
            for &i in &members {
                hosts[first + i] = Host { repeat: Some(index), start: repeat.starts[i] };
            }
            let starts = members.into_iter().map(|i| repeat.starts[i]).collect();
            kept.push((index, Repeat { length: repeat.length, starts }));
        }
        kept
    }
}
