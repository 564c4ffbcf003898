//! Running sums, products and log-sum-exps.

use super::node::{Made, Node};
use crate::kernels::Cumulation;

pub(super) fn sum_or_product(node: &mut Node, cumulation: Cumulation) -> Made {
    let ((mut x, shape), axis) = (node.shaped(0)?, node.integer("the axis", 1)?);
    let (axis, reverse) = (node.axis(axis, shape.len())?, node.flag("reverse", false)?);
    if node.flag("exclusive", false)? {
        x = node.model.shifted(x, axis, 1, reverse, f64::from(cumulation == Cumulation::Product))?;
    }
    Ok(vec![node.model.cumulate(cumulation, x, axis, reverse)?])
}

pub(super) fn log_sum_exp(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    Ok(vec![node.model.cumulate(Cumulation::LogSumExp, x, node.own_axis(0, shape.len())?, false)?])
}
