//! Collectives over one group of replicas, given as one array each. For several groups, call once per group.
//!
//! # Panics
//! Every function panics if there is no replica, or if their shapes differ.

use crate::elementwise::{Binary, to_bool};
use ndarray::{Array, Array1, Axis, Dimension, IntoDimension};

/// How the replicas' values of one element are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// The sum.
    Add,
    /// The mean.
    Mean,
    /// The product.
    Mul,
    /// The least; NaN if any is.
    Min,
    /// The greatest; NaN if any is.
    Max,
    /// 1 if none is zero, else 0.
    And,
    /// 0 if all are zero, else 1.
    Or,
    /// The sum of the squares.
    SumOfSquares,
}

impl Operator {
    fn combine(self, mut values: impl ExactSizeIterator<Item = f64>) -> f64 {
        let count = values.len() as f64;
        match self {
            Self::Add => values.sum(),
            Self::Mean => values.sum::<f64>() / count,
            Self::Mul => values.product(),
            Self::Min => values.fold(f64::INFINITY, |a, b| Binary::Min.apply(a, b)),
            Self::Max => values.fold(f64::NEG_INFINITY, |a, b| Binary::Max.apply(a, b)),
            Self::And => f64::from(values.all(to_bool)),
            Self::Or => f64::from(values.any(to_bool)),
            Self::SumOfSquares => values.map(|x| x * x).sum(),
        }
    }
}

/// The elementwise combination, which every replica gets.
pub fn all_reduce<D: Dimension>(replicas: &[Array<f64, D>], operator: Operator) -> Array<f64, D> {
    let shape = replicas[0].raw_dim();
    assert!(replicas.iter().all(|x| x.raw_dim() == shape), "the replicas must have one shape");
    Array::from_shape_fn(shape, |index| {
        let index = index.into_dimension();
        operator.combine(replicas.iter().map(|x| x[index.clone()]))
    })
}

/// Each replica's share of the flattened [`all_reduce`]: equal runs in order, filled up with zeros at the
/// end.
pub fn reduce_scatter<D: Dimension>(replicas: &[Array<f64, D>], operator: Operator) -> Vec<Array1<f64>> {
    let reduced = all_reduce(replicas, operator);
    let share = reduced.len().div_ceil(replicas.len());
    let mut elements = reduced.iter().copied().chain(std::iter::repeat(0.0));
    replicas.iter().map(|_| elements.by_ref().take(share).collect()).collect()
}

/// The replicas' arrays along a new first axis, which every replica gets.
pub fn all_gather<T: Clone, D: Dimension>(replicas: &[Array<T, D>]) -> Array<T, D::Larger> {
    let views: Vec<_> = replicas.iter().map(|x| x.view()).collect();
    ndarray::stack(Axis(0), &views).expect("the replicas must have one shape")
}

#[cfg(test)]
mod tests {
    use super::{Operator::*, *};
    use ndarray::array;

    #[test]
    fn every_operator() {
        let replicas = [array![2., 0., 0.], array![-4., 3., 0.]];
        for (operator, expected) in [
            (Add, array![-2., 3., 0.]),
            (Mean, array![-1., 1.5, 0.]),
            (Mul, array![-8., 0., 0.]),
            (Min, array![-4., 0., 0.]),
            (Max, array![2., 3., 0.]),
            (And, array![1., 0., 0.]),
            (Or, array![1., 1., 0.]),
            (SumOfSquares, array![20., 9., 0.]),
        ] {
            assert_eq!(all_reduce(&replicas, operator), expected, "{operator:?}");
        }
    }

    #[test]
    fn scattering_pads_and_gathering_stacks() {
        let shares = reduce_scatter(&[array![1., 2., 3.], array![10., 20., 30.]], Add);
        assert_eq!(all_gather(&shares), array![[11., 22.], [33., 0.]]);
    }
}
