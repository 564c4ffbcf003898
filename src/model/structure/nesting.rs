//! Which matches of an outline are better written out than called.

use std::cmp::Reverse;

use crate::model::Plan;
use crate::outline::{Match, Slot};
use crate::threshold::threshold;

/// Matches that nest deeper than this are written out, which leaves the kernels room within the device's limit.
const MAX_NESTING: usize = 64;
/// About the code that an op takes on a tile.
const OP_BYTES: usize = 32;

/// For each match, whether it is written out wherever it occurs.
///
/// Every level of calls copies a function's weights once more. So of heavy matches that lie within each other, only the
/// one that spares the most ops becomes a function. A plan that nests no calls treats every match so.
pub(super) fn written_out(plan: &Plan, matches: &[Match]) -> Vec<bool> {
    // A match comes before those within it.
    let (mut heights, mut callers) = (vec![0; matches.len()], vec![Vec::new(); matches.len()]);
    for (index, body) in matches.iter().enumerate().rev() {
        heights[index] = 1 + body.children().iter().map(|call| heights[call.callee]).max().unwrap_or(0);
        body.children().iter().for_each(|call| callers[call.callee].push(index));
    }
    let callees =
        Vec::from_iter(matches.iter().map(|body| body.children().iter().map(|call| call.callee).collect()));
    let mut written_out = Vec::from_iter(heights.iter().map(|&height| height > MAX_NESTING));
    let counts_as_heavy = |at: usize| !plan.nests_calls || is_heavy(plan, &matches[at]);
    let mut heavy = Vec::from_iter((0..matches.len()).filter(|&at| !written_out[at] && counts_as_heavy(at)));
    heavy.sort_by_key(|&at| Reverse((matches[at].starts().len() - 1) * matches[at].length()));

    let (mut around_kept, mut within_kept) = (vec![false; matches.len()], vec![false; matches.len()]);
    for index in heavy {
        written_out[index] = around_kept[index] || within_kept[index];
        threshold!("model_memory_inference", written_out[index]);
        if !written_out[index] {
            mark_reachable(index, &callers, &mut around_kept);
            mark_reachable(index, &callees, &mut within_kept);
        }
    }
    written_out
}

/// Whether the weights and constants that a call copies outweigh the code that it spares.
fn is_heavy(plan: &Plan, matched: &Match) -> bool {
    let copied_bytes = |slot: &Slot| {
        let mut arguments =
            matched.starts().iter().map(|start| plan.op_at(start + slot.offset).inputs[slot.index]);
        let first = arguments.next()?;
        let info = plan.model.info(first);
        let lasts = info.producer().is_none() && !info.is_input();
        (lasts && arguments.any(|other| other != first)).then(|| info.ty.bytes())
    };
    let bytes: usize = matched.arguments().iter().filter_map(copied_bytes).sum();
    bytes > matched.length() * OP_BYTES * plan.options.target.tiles()
}

fn mark_reachable(start: usize, edges: &[Vec<usize>], marks: &mut [bool]) {
    let mut pending = vec![start];
    while let Some(index) = pending.pop() {
        pending.extend(edges[index].iter().filter(|&&next| !std::mem::replace(&mut marks[next], true)));
    }
}
