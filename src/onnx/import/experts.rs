//! GroupedMatMul, the product of a mixture of experts.

use super::node::{Made, Node};
use super::steps::{float_type, of_rank, optional_of_shape, rearranged, tabulated};
use crate::numeric::DType;

/// Which expert a token meets is known only at run time. With fewer choices than experts, the chosen weights are
/// fetched. Otherwise every token meets every expert, and the chosen results are fetched.
pub(super) fn grouped_matmul(node: &mut Node) -> Made {
    let (dtype, (x, [tokens, depth]), (chosen, [choosers, choices])) =
        (float_type(node, 0)?, of_rank(node, 0)?, of_rank(node, 2)?);
    node.check_same_type([0, 1, 3])?;
    let (mut weights, [experts, mut rows, mut columns]) = of_rank(node, 1)?;
    if node.flag("transB", false)? {
        (weights, rows, columns) = (node.model.transpose(weights, &[0, 2, 1])?, columns, rows);
    }
    if rows != depth || choosers != tokens {
        let cause =
            format!("{tokens} tokens of {depth} meet weights of {rows} rows, and {choosers} rows of choices");
        return Err(node.misshapen(cause));
    }
    let shape = [tokens, choices, columns];
    let mut y = if tokens * choices <= experts {
        let (x, weights) =
            (node.model.reshape(x, &[tokens, 1, 1, depth])?, node.model.gather(weights, chosen, 0)?);
        let sums = node.model.unrounded_matmul(x, weights)?;
        node.model.reshape(sums, &shape)?
    } else {
        let all =
            rearranged(node, weights, &[experts, depth, columns], &[1, 0, 2], &[depth, experts * columns])?;
        let sums = node.model.unrounded_matmul(x, all)?;
        let sums = node.model.reshape(sums, &[tokens * experts, columns])?;
        // Looking the choices up stops the run at one that is out of range, which would reach another token's results.
        let numbers = tabulated(node, DType::I32, &[experts], |expert| expert as f64)?;
        let checked = node.model.gather(numbers, chosen, 0)?;
        let starts = tabulated(node, DType::I32, &[tokens, 1], |token| (token * experts) as f64)?;
        let places = node.model.add(checked, starts)?;
        node.model.gather(sums, places, 0)?
    };
    if let Some(biases) = optional_of_shape(node, 3, &[experts, columns])? {
        let biases = node.widened(biases)?;
        let bias = node.model.gather(biases, chosen, 0)?;
        y = node.model.add(y, bias)?;
    }
    Ok(vec![node.converted(y, dtype)?])
}
