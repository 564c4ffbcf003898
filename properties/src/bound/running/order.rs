//! Sorting, and the position of an extreme, along the last axis. A position that may go either way has no bound.

use std::cmp::Ordering;

use super::lanes::between;
use super::{Tracked, View};
use crate::bound::Bounded;

/// NaN is above everything, and the zeros are equal.
fn rising(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

fn position(index: usize, in_doubt: bool) -> Bounded {
    Bounded::new(index as f64, if in_doubt { f64::INFINITY } else { 0.0 })
}

/// Where each lane's first maximum or minimum is, on a last axis of length 1. NaN counts as both.
pub fn position_of_extreme(x: View, greatest: bool) -> Tracked {
    let sign = if greatest { 1.0 } else { -1.0 };
    x.map_lanes(1, |lane, mut slots| {
        let keys = lane.values.iter().map(|&value| sign * value).enumerate();
        let Some((index, key)) =
            keys.reduce(|best, next| if rising(next.1, best.1).is_gt() { next } else { best })
        else {
            return;
        };
        let error = lane.get(index).reach();
        let rivals = |(other, x): (usize, Bounded)| {
            let slack = error + x.reach();
            other != index
                && slack > 0.0
                && (key.is_nan() && x.is_unbounded() || key - sign * x.value <= slack)
        };
        slots.set(0, position(index, lane.errors.is_some() && lane.iter().enumerate().any(rivals)));
    })
}

/// Each lane in order, followed on the same axis by where its elements came from. Equal elements keep their order
/// only if the sort is `stable`.
///
/// However the elements move within their bounds, the kth lies between the kth of their lower ends and the kth of
/// their upper ends.
pub fn sorted(x: View, descending: bool, stable: bool) -> Tracked {
    let (width, sign) = (x.width(), if descending { -1.0 } else { 1.0 });
    let compare = |a: f64, b: f64| if descending { rising(b, a) } else { rising(a, b) };
    x.map_lanes(2 * width, |lane, mut slots| {
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| compare(lane.values[a], lane.values[b]));
        let ends = |side: f64| {
            Vec::from_iter(order.iter().map(|&at| lane.values[at] + side * sign * lane.get(at).reach()))
        };
        let (mut earliest, mut latest) = (ends(-1.0), ends(1.0));
        earliest.sort_by(|&a, &b| compare(a, b));
        latest.sort_by(|&a, &b| compare(a, b));
        // The first k elements are surely the first k if all of them end before any other begins.
        let settled = stable && lane.iter().all(|x| x.error == 0.0);
        let is_cut =
            |k: usize| settled || k == 0 || k == width || compare(latest[k - 1], earliest[k]).is_lt();
        let lost = lane.iter().any(|x| x.operand().is_unbounded());
        for (k, &at) in order.iter().enumerate() {
            let value = lane.values[at];
            let kth = between(value, sign * (value - earliest[k]), sign * (latest[k] - value));
            slots.set(k, if lost { Bounded::UNBOUNDED } else { kth });
            slots.set(width + k, position(at, lost || !is_cut(k) || !is_cut(k + 1)));
        }
    })
}
