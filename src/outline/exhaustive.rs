//! The exhaustive algorithm: every repeated range is a candidate, and they are taken greedily by rank.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::cuts::Cuts;
use super::prune;
use super::repeat::{Repeat, Starts, sort_by_rank};
use super::wiring::Wiring;

pub(super) fn search(wiring: &Wiring, threshold: f64) -> Vec<Repeat> {
    let mut candidates = candidates(wiring);
    sort_by_rank(&mut candidates);
    let mut accepted = Vec::new();
    for (_, candidate) in candidates {
        if accepted.iter().all(|higher| fits_under(higher, &candidate)) {
            accepted.push(candidate);
        }
    }
    let passes = prune::passes_threshold(wiring, &accepted, &Cuts::default(), threshold);
    prune::select(accepted, &passes)
}

/// Every candidate, with its value. A range is isomorphic to another only if it still is without its last
/// op, so the classes of each length come from splitting those of the length before.
fn candidates(wiring: &Wiring) -> Vec<(f64, Repeat)> {
    let mut candidates = Vec::new();
    let mut classes: Vec<_> = wiring
        .ops_by_class()
        .into_iter()
        .map(|starts| (wiring.value(starts[0]..starts[0] + 1), starts))
        .collect();
    for length in 1..=wiring.len() / 2 {
        for (value, mut starts) in std::mem::take(&mut classes) {
            let groups = disjoint_groups(&starts, length).into_iter().filter(|group| group.len() > 1);
            candidates.extend(groups.map(|starts| (value, Repeat { length, starts })));

            starts.retain(|start| *start + length < wiring.len());
            let next_op = |start: &usize| wiring.class(start + length);
            starts.sort_by_key(next_op);
            for alike in starts.chunk_by(|a, b| next_op(a) == next_op(b)) {
                let value = value + wiring.value(alike[0] + length..alike[0] + length + 1);
                wiring.split_by_seam(alike, length, 1, |class| classes.push((value, class)));
            }
        }
    }
    candidates
}

/// Puts each range, by ascending start, in the oldest group that it does not overlap.
fn disjoint_groups(starts: &[usize], length: usize) -> Vec<Starts> {
    let mut groups: Vec<Starts> = Vec::new();
    let mut free = BinaryHeap::new();
    let mut busy_until = VecDeque::new();
    for &start in starts {
        while let Some((_, group)) = busy_until.pop_front_if(|&mut (end, _)| end <= start) {
            free.push(Reverse(group));
        }
        let Reverse(group) = free.pop().unwrap_or_else(|| {
            groups.push(Starts::new());
            Reverse(groups.len() - 1)
        });
        groups[group].push(start);
        busy_until.push_back((start + length, group));
    }
    groups
}

/// Whether two matches may stand in one set. A match outranks any that lies in it, so only `lower` can be
/// the inner one.
fn fits_under(higher: &Repeat, lower: &Repeat) -> bool {
    // For each occurrence of `lower` inside one of `higher`: which one, and the offset.
    let mut nested = Vec::new();
    for ops in lower.occurrences() {
        let host = higher.starts.partition_point(|start| start + higher.length <= ops.start);
        match higher.starts.get(host) {
            Some(&start) if start <= ops.start && ops.end <= start + higher.length => {
                nested.push((host, ops.start - start));
            }
            Some(&start) if start < ops.end => return false,
            _ => {}
        }
    }
    let hosts = higher.starts.len();
    let per_host = nested.len() / hosts;
    let uniform = nested.len() == per_host * hosts
        && nested.iter().enumerate().all(|(i, &place)| place == (i / per_host, nested[i % per_host].1));
    let subsumed = per_host == 1 && lower.starts.len() == hosts;
    uniform && !subsumed
}
