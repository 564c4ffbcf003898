//! The Reduce operators, ArgMax and global pooling.

use ndarray::Axis;

use super::arithmetic::binary;
use super::tensor::{Class, distinct_axes};
use super::{Element, Node, Number, Result, Values, require};
use crate::elementwise::Binary;
use crate::reduce::{first_maximum, with};

/// One result from its terms.
type Reduction = fn(Element, &[Number]) -> Number;

/// With `noop_with_empty_axes` each element is the only term of its result, so ReduceL2 still takes magnitudes.
pub(super) fn reduce(node: &Node, reduction: Reduction) -> Result<Values> {
    let x = node.input(0)?;
    let mut axes = distinct_axes(&node.list("axes")?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes")? {
        axes.extend(0..x.rank());
    }
    Ok(over(x.values(), axes, node.flag("keepdims")?, &|terms| reduction(x.element(), terms)))
}

fn over(x: &Values, mut axes: Vec<usize>, keep: bool, reduction: &dyn Fn(&[Number]) -> Number) -> Values {
    axes.sort_unstable();
    let results = with(x, &axes, reduction);
    axes.iter().filter(|_| keep).fold(results, |results, &axis| results.insert_axis(Axis(axis)))
}

pub(super) fn sum(element: Element, terms: &[Number]) -> Number {
    terms.iter().fold(element.cast(Number::Integer(0)), |sum, &term| sum.plus(term))
}

/// A mean of integers is cut towards zero.
pub(super) fn mean(element: Element, terms: &[Number]) -> Number {
    match sum(element, terms) {
        _ if terms.is_empty() => Number::Open,
        Number::Integer(sum) => Number::Integer(sum / terms.len() as i128),
        sum => Number::Float(sum.float() / terms.len() as f64),
    }
}

/// So is a norm of integers.
pub(super) fn l2(element: Element, terms: &[Number]) -> Number {
    if let Class::Float(_) = element.class {
        return Number::Float(terms.iter().fold(0.0, |sum, x| sum + x.float() * x.float()).sqrt());
    }
    let add_square = |sum: i128, x: &Number| sum.checked_add(x.integer().checked_pow(2)?);
    let root = terms.iter().try_fold(0, add_square).map(i128::isqrt);
    element.if_held(root)
}

pub(super) fn max(element: Element, terms: &[Number]) -> Number {
    extreme(element, terms, Binary::Max, f64::NEG_INFINITY)
}

pub(super) fn min(element: Element, terms: &[Number]) -> Number {
    extreme(element, terms, Binary::Min, f64::INFINITY)
}

/// Of nothing it is `infinity`, or what the type has nearest to that.
fn extreme(element: Element, terms: &[Number], op: Binary, infinity: f64) -> Number {
    let of_nothing = match element.class {
        Class::Float(_) => Number::Float(infinity),
        _ => element.limits()[usize::from(infinity > 0.0)],
    };
    terms.iter().fold(of_nothing, |best, &term| binary(element, op, best, term))
}

pub(super) fn argmax(node: &Node) -> Result<Values> {
    let (x, axis, last) = (node.input(0)?, node.axis()?, node.flag("select_last_index")?);
    require(x.shape()[axis] > 0, "nothing has no maximum")?;
    let best = |terms: &[Number]| {
        let mut order: Vec<usize> = (0..terms.len()).collect();
        if last {
            order.reverse();
        }
        let found = match max(x.element(), terms) {
            top @ Number::Integer(_) => order.iter().position(|&at| terms[at] == top).unwrap_or(0),
            _ => first_maximum(&order.iter().map(|&at| terms[at].float()).collect::<Vec<_>>()),
        };
        Number::Integer(order[found] as i128)
    };
    Ok(over(x.values(), vec![axis], node.flag("keepdims")?, &best))
}

pub(super) fn global_average_pool(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    require(x.rank() > 2, "pooling needs a spatial axis")?;
    Ok(over(x.values(), (2..x.rank()).collect(), true, &|terms| mean(x.element(), terms)))
}
