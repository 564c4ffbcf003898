//! The random operators. A result is open unless its distribution has a single value.

use ndarray::{ArrayD, Axis};

use super::tensor::to_shape;
use super::{Node, Number, Result, Values, require};

fn filled(node: &Node, certain: Option<f64>) -> Result<Values> {
    let shape = match node.optional(0) {
        Some(like) => like.shape().to_vec(),
        None => to_shape(node.required_list("shape")?.into_iter().map(i128::from))?,
    };
    Ok(ArrayD::from_elem(shape, certain.map_or(Number::Open, Number::Float)))
}

pub(super) fn uniform(node: &Node) -> Result<Values> {
    let (low, high) = (node.float("low")?, node.float("high")?);
    require(low <= high, "the interval is empty")?;
    filled(node, (low == high).then_some(low))
}

pub(super) fn normal(node: &Node) -> Result<Values> {
    filled(node, (node.float("scale")? == 0.0).then_some(node.float("mean")?))
}

pub(super) fn bernoulli(node: &Node) -> Result<Values> {
    let chances = node.floats(0)?;
    require(chances.iter().all(|chance| (0.0..=1.0).contains(chance)), "a probability is out of range")?;
    Ok(chances.mapv(|chance| if chance.fract() == 0.0 { Number::Float(chance) } else { Number::Open }))
}

/// A class counts as certain if each other is less likely by a factor of e^100.
pub(super) fn multinomial(node: &Node) -> Result<Values> {
    let logits = node.floats(0)?;
    require(logits.ndim() == 2 && logits.shape()[1] > 0, "it takes rows of classes")?;
    let shape = to_shape([logits.shape()[0] as i128, node.int("sample_size")?.into()])?;
    Ok(ArrayD::from_shape_fn(shape, |at| {
        let row = logits.index_axis(Axis(0), at[0]);
        let is_certain = |&class: &usize| {
            row[class].is_finite()
                && (0..row.len()).all(|other| other == class || row[other] < row[class] - 100.0)
        };
        (0..row.len()).find(is_certain).map_or(Number::Open, |class| Number::Integer(class as i128))
    }))
}
