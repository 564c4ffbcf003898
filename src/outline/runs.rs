//! Chooses which pairs to fuse where they overlap, in a run of one symbol.
//!
//! Always doubling is wasteful just below a power of two: 15 copies take 9 calls that way, and 8 as five threes.
//! Leaving one piece in three, or in five, unpaired lets the next fusions form groups of that size.

use std::collections::HashMap;

use super::repeat::Starts;

const GROUP_SIZES: [usize; 3] = [2, 3, 5];

/// Picks disjoint pairs from those at `starts`, which may ascend or descend. Each pair is `length` ops long.
pub(super) fn disjoint_pairs(starts: &[usize], length: usize) -> Starts {
    let runs = || starts.chunk_by(|a, b| a.abs_diff(*b) < length);
    // Runs of different lengths want different groups, so only one that outweighs the rest has a say.
    let dominant = runs().find(|run| run.len() > 2 && 2 * run.len() >= starts.len());
    let group = dominant.map_or(2, |run| fewest_calls(run.len() + 1, &mut HashMap::new()).1);
    let opens_pair =
        |&(index, _): &(usize, &usize)| (index % group).is_multiple_of(2) && index % group + 1 < group;
    runs().flat_map(|run| run.iter().enumerate().filter(opens_pair).map(|(_, &start)| start)).collect()
}

/// The fewest calls that spell out `copies` of a symbol by nested groups, and the innermost group's size.
fn fewest_calls(copies: usize, known: &mut HashMap<usize, (usize, usize)>) -> (usize, usize) {
    if copies < 4 {
        return (copies, 2);
    }
    if let Some(&best) = known.get(&copies) {
        return best;
    }
    // Each level at least halves `copies`, so this goes no deeper than its logarithm.
    let grouped = |group: usize| (group + copies % group + fewest_calls(copies / group, known).0, group);
    let best = GROUP_SIZES.into_iter().map(grouped).min().expect("there are group sizes");
    known.insert(copies, best);
    best
}
