//! Products, normalisations, softmax, dropout and the losses.

use ndarray::{ArrayD, Axis, Dimension, IxDyn, arr0};

use super::tensor::{check_size, common_shape, from_floats, reshaped, stretched};
use super::{Node, Number, Result, Tensor, Values, invalid, require};
use crate::elementwise::zip;
use crate::norm::{Norm, Statistics};
use crate::softmax::log_softmax;

/// NumPy's `matmul`: a vector is a matrix for the while, and the axes before the last two broadcast.
pub(super) fn product(a: &Values, b: &Values) -> Result<Values> {
    require(a.ndim() > 0 && b.ndim() > 0, "a scalar is no matrix")?;
    if b.ndim() == 1 {
        let column = product(a, &b.clone().insert_axis(Axis(1)))?;
        let last = Axis(column.ndim() - 1);
        return Ok(column.remove_axis(last));
    }
    if a.ndim() == 1 {
        return Ok(product(&a.clone().insert_axis(Axis(0)), b)?.remove_axis(Axis(b.ndim() - 2)));
    }
    let [(a_batch, a_matrix), (b_batch, b_matrix)] = [a, b].map(|x| x.shape().split_at(x.ndim() - 2));
    require(a_matrix[1] == b_matrix[0], "the inner sizes differ")?;
    let (batch, m, k, n) = (common_shape(&[a_batch, b_batch])?, a_matrix[0], a_matrix[1], b_matrix[1]);
    let batched = |matrix: &[usize]| [&batch, matrix].concat();
    check_size(&batched(&[m, k, n]))?;
    let flat = |x, matrix| Ok(Vec::from_iter(stretched(x, &batched(matrix))?));
    let (a, b) = (flat(a, a_matrix)?, flat(b, b_matrix)?);
    let mut y = Vec::new();
    for (group, i, j) in ndarray::indices((batch.iter().product::<usize>(), m, n)) {
        let terms = (0..k).map(|t| a[(group * m + i) * k + t].times(b[(group * k + t) * n + j]));
        y.push(terms.fold(Number::Integer(0), Number::plus));
    }
    Ok(ArrayD::from_shape_vec(batched(&[m, n]), y).expect("there is one sum for each element"))
}

pub(super) fn matmul(node: &Node) -> Result<Values> {
    product(node.input(0)?.values(), node.input(1)?.values())
}

/// With beta 0, C is not read. On integers whole factors keep the result exact, and other factors cut it towards zero.
pub(super) fn gemm(node: &Node) -> Result<Values> {
    let matrix = |slot, transposed| {
        let mut x = node.input(slot)?.values().clone();
        require(x.ndim() == 2 || (slot == 0 && node.opset >= 29), "Gemm takes matrices")?;
        if node.flag(transposed)? && x.ndim() > 1 {
            x.swap_axes(x.ndim() - 2, x.ndim() - 1);
        }
        Ok(x)
    };
    let element = node.input(0)?.element();
    let factor = |name| {
        let value = node.float(name)?;
        Ok(if value.fract() == 0.0 { Number::Integer(value as i128) } else { Number::Float(value) })
    };
    let (alpha, beta) = (factor("alpha")?, factor("beta")?);
    let y = product(&matrix(0, "transA")?, &matrix(1, "transB")?)?;
    let c = node.optional(2).map(|c| stretched(c.values(), y.shape())).transpose()?;
    let c = c.filter(|_| beta.float() != 0.0).unwrap_or(arr0(Number::Integer(0)).into_dyn());
    let is_float = node.input(0)?.is_float();
    Ok(zip(&y, &c, |y, c| match alpha.times(y).plus(beta.times(c)) {
        Number::Float(_) if !is_float => {
            // In units of 2^-32, of which the usual factors are whole numbers.
            let term = |factor: Number, x: Number| {
                let units = factor.float() * libm::exp2(32.0);
                let is_exact = units.fract() == 0.0 && element.if_held(Some(x.integer())) == x;
                x.integer().checked_mul(units as i128).filter(|_| is_exact)
            };
            let units = term(alpha, y).zip(term(beta, c)).and_then(|(y, c)| y.checked_add(c));
            element.if_held(units.map(|units| units / (1 << 32)))
        }
        sum => sum,
    }))
}

impl Node {
    /// The shape under which Softmax or LogSoftmax sees its input, and the axis in that. Before opset 13 all the axes
    /// from the given one on count as one.
    pub fn softmax_rows(&self) -> Result<(Vec<usize>, usize)> {
        let (shape, axis) = (self.input(0)?.shape(), self.axis()?);
        let merged = [&shape[..axis], &[shape[axis..].iter().product()]].concat();
        Ok((if self.opset < 13 { merged } else { shape.to_vec() }, axis))
    }

    /// For each sample of a loss, in row-major order: the index of its class in the scores, and its weight. An
    /// ignored sample has neither.
    pub fn samples(&self) -> Result<Vec<Option<(IxDyn, f64)>>> {
        let (scores, labels) = (self.input(0)?, self.input(1)?);
        require(scores.rank() >= 2, "the scores need an axis of classes")?;
        let (classes, mut samples) = (scores.shape()[1], scores.shape().to_vec());
        samples.remove(1);
        require(labels.shape() == samples, "each sample needs a label")?;
        let weights = self.optional(2).map_or(ArrayD::ones(vec![classes]), Tensor::floats);
        require(weights.shape() == [classes], "each class needs a weight")?;
        let ignored = self.sets("ignore_index").then(|| self.int("ignore_index")).transpose()?;
        let sample = |(index, label): (IxDyn, &Number)| {
            if Some(label.integer()) == ignored.map(i128::from) {
                return Ok(None);
            }
            let class = usize::try_from(label.integer()).ok().filter(|&class| class < classes);
            let (class, mut index) = (class.ok_or(invalid("a label is no class"))?, index.slice().to_vec());
            index.insert(1, class);
            Ok(Some((IxDyn(&index), weights[class])))
        };
        labels.values().indexed_iter().map(sample).collect()
    }
}

pub(super) fn softmax(node: &Node, log: bool) -> Result<Values> {
    let (x, (shape, axis)) = (node.floats(0)?, node.softmax_rows()?);
    let rows = reshaped(&x, &shape)?;
    let y = if log { log_softmax(&rows, axis) } else { crate::softmax::softmax(&rows, axis) };
    reshaped(&from_floats(&y), x.shape())
}

/// A mean divides by the weights of the samples that are not ignored.
pub(super) fn likelihood_loss(node: &Node, scores: &ArrayD<f64>) -> Result<Values> {
    let samples = node.samples()?;
    let losses = samples.iter().map(|it| it.as_ref().map_or(0.0, |(at, weight)| -scores[at] * weight));
    let total = |sum: f64| Ok(arr0(Number::Float(sum)).into_dyn());
    match node.text("reduction")? {
        "none" => {
            let losses = ndarray::Array1::from_iter(losses.map(Number::Float));
            reshaped(&losses.into_dyn(), node.input(1)?.shape())
        }
        "sum" => total(losses.sum()),
        "mean" => total(losses.sum::<f64>() / samples.iter().flatten().map(|it| it.1).sum::<f64>()),
        other => Err(invalid(format!("there is no reduction {other:?}"))),
    }
}

pub(super) fn cross_entropy_loss(node: &Node) -> Result<Vec<Values>> {
    node.samples()?;
    let logarithms = log_softmax(&node.floats(0)?, 1);
    Ok(vec![likelihood_loss(node, &logarithms)?, from_floats(&logarithms)])
}

/// In inference mode.
pub(super) fn batch_norm(node: &Node) -> Result<Values> {
    let x = node.floats(0)?;
    require(x.ndim() >= 2, "it needs channels")?;
    let is_spatial = !node.sets("spatial") || node.flag("spatial")?;
    let own = if is_spatial { &x.shape()[1..2] } else { &x.shape()[1..] };
    let by_channel = |slot| {
        require(node.input(slot)?.shape() == own, "each channel needs a value")?;
        reshaped(&node.floats(slot)?, &[own, &vec![1; x.ndim() - 1 - own.len()]].concat())
    };
    let fixed = Statistics { mean: by_channel(3)?, variance: by_channel(4)? };
    let norm = Norm::batch(x.ndim(), node.float("epsilon")?);
    Ok(from_floats(&norm.apply(&x, &by_channel(1)?, &by_channel(2)?, Some(&fixed))))
}

pub(super) fn layer_norm(node: &Node) -> Result<Vec<Values>> {
    let (x, epsilon) = (node.floats(0)?, node.float("epsilon")?);
    node.operands().try_for_each(|operand| stretched(operand.values(), x.shape()).map(drop))?;
    require(!x.shape()[node.axis()?..].contains(&0), "nothing has no mean")?;
    let bias = node.optional(2).map_or(arr0(0.0).into_dyn(), Tensor::floats);
    let norm = Norm::layer(x.ndim(), node.axis()?, epsilon);
    let Statistics { mean, variance } = norm.statistics(&x);
    let y = norm.apply(&x, &node.floats(1)?, &bias, None);
    Ok([y, mean, 1.0 / (variance + epsilon).sqrt()].iter().map(from_floats).collect())
}

/// In inference mode, where all is kept. The text says so of the mask from opset 12 on.
pub(super) fn dropout(node: &Node) -> Result<Vec<Values>> {
    let [ratio, training] =
        [1, 2].map(|slot| node.optional(slot).map_or(Ok(Number::Integer(0)), Tensor::scalar));
    require((0.0..1.0).contains(&ratio?.float()), "the ratio must be at least 0, and below 1")?;
    require(training?.integer() == 0, "training mode is random")?;
    let x = node.input(0)?.values();
    Ok(vec![x.clone(), x.mapv(|_| if node.opset < 12 { Number::Open } else { Number::Integer(1) })])
}
