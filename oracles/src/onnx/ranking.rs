//! Operators that look for the greatest or least elements along an axis.

use ndarray::{ArrayD, Axis, Dimension};

use super::tensor::{reshaped, to_shape};
use super::{Node, Number, Result, Tensor, Values, invalid, require};
use crate::reduce::{first_maximum, with};
use crate::top_k::positions;

/// ArgMax, or ArgMin if it seeks the `least`. The text says nothing of NaN, which here wins both.
pub(super) fn position_of_extreme(node: &Node, least: bool) -> Result<Values> {
    let (x, axis, last) = (node.input(0)?, node.axis()?, node.flag("select_last_index")?);
    require(x.shape()[axis] > 0, "nothing has no extreme")?;
    let is_better = |a: Number, b: Number| match (a, b) {
        (Number::Integer(a), Number::Integer(b)) => {
            if least {
                a < b
            } else {
                a > b
            }
        }
        _ => first_maximum(&[b, a].map(|it| if least { -it.float() } else { it.float() })) == 1,
    };
    let found = with(x.values(), &[axis], |terms| {
        let displaces = |at: usize, best: usize| {
            if last { !is_better(terms[best], terms[at]) } else { is_better(terms[at], terms[best]) }
        };
        Number::Integer(
            (0..terms.len()).fold(0, |best, at| if displaces(at, best) { at } else { best }) as i128
        )
    });
    Ok(if node.flag("keepdims")? { found.insert_axis(Axis(axis)) } else { found })
}

/// Before opset 13, the axes from `axis` on count as one.
pub(super) fn hardmax(node: &Node) -> Result<Values> {
    let (x, axis) = (node.floats(0)?, node.axis()?);
    let merged = [&x.shape()[..axis], &[x.shape()[axis..].iter().product()]].concat();
    let mut rows = if node.opset < 13 { reshaped(&x, &merged)? } else { x.clone() };
    for mut row in rows.lanes_mut(Axis(axis)) {
        let best = first_maximum(&row.to_vec());
        row.iter_mut().enumerate().for_each(|(at, y)| *y = f64::from(at == best));
    }
    reshaped(&rows.mapv(Number::Float), x.shape())
}

/// The order is open unless it is `sorted`; this gives the sorted one.
pub(super) fn top_k(node: &Node) -> Result<Vec<Values>> {
    let (x, axis): (&Tensor, _) = (node.input(0)?, node.axis()?);
    let k = match node.list("K")?.as_deref() {
        Some(&[k]) => k,
        Some(_) => return Err(invalid("K must hold one number")),
        None => node.int("k")?,
    };
    let (k, largest) = (to_shape([k.into()])?[0], node.opset < 11 || node.flag("largest")?);
    require((1..=x.shape()[axis]).contains(&k), "k must be positive, and within the axis")?;
    let found = match x.is_float() {
        true => positions(&x.floats(), axis, k, largest),
        false => positions(&x.values().mapv(Number::integer), axis, k, largest),
    };
    let values = ArrayD::from_shape_fn(found.raw_dim(), |mut at| {
        at.slice_mut()[axis] = found[&at];
        x.values()[at]
    });
    Ok(vec![values, found.mapv(|position| Number::Integer(position as i128))])
}
