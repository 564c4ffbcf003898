//! The Reduce operators and global pooling.

use ndarray::Axis;

use super::arithmetic::binary;
use super::tensor::{Class, distinct_axes};
use super::{Element, Node, Number, Result, Values, require};
use crate::cumulate::log_add_exp;
use crate::elementwise::Binary;
use crate::reduce::with;

/// One result from its terms.
type Reduction = fn(Element, &[Number]) -> Number;

impl Node {
    /// The axes that a Reduce operator works along. With `noop_with_empty_axes` there may be none: each element is then
    /// the only term of its result, so ReduceL2 still takes magnitudes.
    pub fn reduced_axes(&self) -> Result<Vec<usize>> {
        let rank = self.input(0)?.rank();
        let axes = distinct_axes(&self.list("axes")?.unwrap_or_default(), rank)?;
        Ok(if axes.is_empty() && !self.flag("noop_with_empty_axes")? { (0..rank).collect() } else { axes })
    }
}

pub(super) fn reduce(node: &Node, reduction: Reduction) -> Result<Values> {
    let x = node.input(0)?;
    Ok(over(x.values(), node.reduced_axes()?, node.flag("keepdims")?, &|terms| reduction(x.element(), terms)))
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

pub(super) fn l1(element: Element, terms: &[Number]) -> Number {
    let size = |&x: &Number| if x.float() < 0.0 { x.times(Number::Integer(-1)) } else { x };
    sum(element, &Vec::from_iter(terms.iter().map(size)))
}

pub(super) fn sum_of_squares(element: Element, terms: &[Number]) -> Number {
    sum(element, &Vec::from_iter(terms.iter().map(|&x| x.times(x))))
}

pub(super) fn product(_: Element, terms: &[Number]) -> Number {
    terms.iter().fold(Number::Integer(1), |product, &term| product.times(term))
}

/// `whole + logarithm`, cut towards zero. It is open where an error in the logarithm of the size of f32's could
/// change that.
fn truncated(element: Element, whole: i128, logarithm: f64) -> Number {
    let cut = |logarithm: f64| {
        let floor = whole + logarithm.floor() as i128;
        floor + i128::from(floor < 0 && logarithm.fract() != 0.0)
    };
    let slack = if logarithm == 0.0 && whole >= 0 { 0.0 } else { libm::exp2(-14.0) };
    let is_settled = logarithm.is_finite() && cut((logarithm - slack).max(0.0)) == cut(logarithm + slack);
    element.if_held(is_settled.then(|| cut(logarithm)))
}

pub(super) fn log_sum(element: Element, terms: &[Number]) -> Number {
    match sum(element, terms) {
        Number::Integer(total) => truncated(element, 0, libm::log(element.if_held(Some(total)).float())),
        total => Number::Float(libm::log(total.float())),
    }
}

pub(super) fn log_sum_exp(element: Element, terms: &[Number]) -> Number {
    let total = |terms: Vec<f64>| terms.into_iter().fold(f64::NEG_INFINITY, log_add_exp);
    match max(element, terms) {
        Number::Integer(_) if terms.len() == 1 => terms[0],
        Number::Integer(top) => {
            truncated(element, top, total(terms.iter().map(|x| (x.integer() - top) as f64).collect()))
        }
        _ => Number::Float(total(terms.iter().map(|x| x.float()).collect())),
    }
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

pub(super) fn global_average_pool(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    require(x.rank() > 2, "pooling needs a spatial axis")?;
    Ok(over(x.values(), (2..x.rank()).collect(), true, &|terms| mean(x.element(), terms)))
}
