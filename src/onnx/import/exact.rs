//! Products of 8-bit integers on the matrix unit, exact at any length.
//!
//! f32 holds every whole number up to 2^24, and the difference of two 8-bit integers is at most 255. So a sum of 258
//! products of such differences is exact in any order. A longer one is cut into runs, whose sums are added as i32.

use super::node::Node;
use super::steps::{check_turns, padded, rearranged, with_length};
use crate::error::Result;
use crate::kernels::{Reduction, Window};
use crate::model::TensorId;
use crate::numeric::DType;

const EXACT_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);
/// The most sums of runs that are held at once, unless the result itself is larger.
const MOST_RUN_SUMS: usize = if cfg!(test) { 16 } else { 1 << 24 };

/// Sums over one axis of each operand, of which `run` indices are exact together. `product` gets a part of each with
/// that axis cut into runs, as two axes, and gives the sum of each run and the axis that counts them.
fn in_runs(
    node: &mut Node,
    operands: [(TensorId, usize); 2],
    run: usize,
    results: usize,
    product: impl Fn(&mut Node, [TensorId; 2], usize) -> Result<(TensorId, usize)>,
) -> Result<TensorId> {
    let depth = node.model.shape(operands[0].0)?[operands[0].1];
    let runs = depth.div_ceil(run).max(1);
    let (run, at_once) = (depth.div_ceil(runs), (MOST_RUN_SUMS / results.max(1)).max(1));
    check_turns(runs.div_ceil(at_once))?;
    let mut total = None;
    for first in (0..runs).step_by(at_once) {
        let count = at_once.min(runs - first);
        let mut part = |(x, axis): (TensorId, usize)| {
            let shape = node.model.shape(x)?.to_vec();
            let x = node.model.slice(x, axis, first * run..depth.min((first + count) * run))?;
            let x = with_length(node, x, axis, count * run)?;
            node.model.reshape(x, &[&shape[..axis], &[count, run], &shape[axis + 1..]].concat())
        };
        let parts = [part(operands[0])?, part(operands[1])?];
        let (sums, axis) = product(node, parts, count)?;
        let sums = node.model.cast(sums, DType::I32)?;
        let sum = node.model.reduce(Reduction::Sum, sums, Some(&[axis]), false)?;
        total = Some(total.map_or(Ok(sum), |total| node.model.add(total, sum))?);
    }
    Ok(total.expect("there is at least one run"))
}

/// NumPy's matrix product of differences in f32, as i32.
pub(super) fn matmul(node: &mut Node, a: TensorId, b: TensorId) -> Result<TensorId> {
    // The plain product checks the shapes, and is never run if it is too long.
    let plain = node.model.matmul(a, b)?;
    let [left, right, shape] = [a, b, plain].map(|x| node.model.shape(x).map(<[_]>::to_vec));
    let (left, right, shape) = (left?, right?, shape?);
    let depth = left[left.len() - 1];
    if depth <= EXACT_TERMS {
        return node.model.cast(plain, DType::I32);
    }
    // One matrix on the right meets all rows at once.
    let (left, right) = match (&left[..], &right[..]) {
        ([rows @ .., _], [_, columns @ ..]) if right.len() <= 2 => {
            (vec![rows.iter().product(), depth], vec![depth, columns.iter().product()])
        }
        ([_], _) => (vec![1, depth], right),
        _ => (left, right),
    };
    let (a, b) = (node.model.reshape(a, &left)?, node.model.reshape(b, &right)?);
    let (rank, operands) = (left.len(), [(a, left.len() - 1), (b, right.len() - 2)]);
    let runs_first = Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2, rank]));
    let sums = in_runs(node, operands, EXACT_TERMS, shape.iter().product(), |node, [a, b], _| {
        let a = node.model.transpose(a, &runs_first)?;
        let sums = node.model.matmul(a, b)?;
        Ok((sums, node.model.shape(sums)?.len() - 3))
    })?;
    node.model.reshape(sums, &shape)
}

/// The convolution of differences in f32, as i32. Each run of channels is a group of its own.
pub(super) fn conv(
    node: &mut Node,
    x: TensorId,
    weights: TensorId,
    windows: &[Window],
    groups: usize,
) -> Result<TensorId> {
    let plain = node.model.conv(x, weights, windows, groups)?;
    let [input, filters, shape] = [x, weights, plain].map(|x| node.model.shape(x).map(<[_]>::to_vec));
    let (input, filters, shape) = (input?, filters?, shape?);
    let taps: usize = filters[2..].iter().product();
    if filters[1] * taps <= EXACT_TERMS || shape.contains(&0) {
        return node.model.cast(plain, DType::I32);
    }
    if taps > EXACT_TERMS {
        check_turns(taps / EXACT_TERMS)?;
        return by_halves(node, x, weights, windows, groups);
    }
    let x = node.model.reshape(x, &[&[input[0], groups, filters[1]], &input[2..]].concat())?;
    let (each, area) = (filters[0] / groups, shape[2..].iter().product());
    let product = |node: &mut Node, [x, weights]: [TensorId; 2], runs: usize| {
        let run = node.model.shape(weights)?[2];
        let x = node.model.reshape(x, &[&[input[0], groups * runs * run], &input[2..]].concat())?;
        let regrouped = [&[groups * runs * each, run], &filters[2..]].concat();
        let weights =
            rearranged(node, weights, &[groups, each, runs, run * taps], &[0, 2, 1, 3], &regrouped)?;
        let sums = node.model.conv(x, weights, windows, groups * runs)?;
        Ok((node.model.reshape(sums, &[input[0], groups, runs, each, area])?, 2))
    };
    let sums = in_runs(node, [(x, 2), (weights, 1)], EXACT_TERMS / taps, shape.iter().product(), product)?;
    node.model.reshape(sums, &shape)
}

/// Cuts a window that is too large for one channel to be exact, along its longest axis.
fn by_halves(
    node: &mut Node,
    x: TensorId,
    weights: TensorId,
    windows: &[Window],
    groups: usize,
) -> Result<TensorId> {
    let axis = (0..windows.len()).max_by_key(|&axis| windows[axis].size).expect("there is a window");
    let Window { size, dilation, pad_before, pad_after, .. } = windows[axis];
    let x = padded(node, x, 2 + axis, (pad_before, pad_after), 0.0)?;
    let len = node.model.shape(x)?[2 + axis];
    let mut half = |taps: std::ops::Range<usize>| {
        let mut windows = windows.to_vec();
        windows[axis] = Window { size: taps.len(), pad_before: 0, pad_after: 0, ..windows[axis] };
        let x = node.model.slice(x, 2 + axis, taps.start * dilation..len - (size - taps.end) * dilation)?;
        let weights = node.model.slice(weights, 2 + axis, taps)?;
        conv(node, x, weights, &windows, groups)
    };
    let (first, second) = (half(0..size / 2)?, half(size / 2..size)?);
    node.model.add(first, second)
}
