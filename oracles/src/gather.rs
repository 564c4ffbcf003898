//! Gather as ONNX defines it: the axes of the indices take the place of one axis of the table.
//!
//! A negative index counts from the end.
//!
//! # Errors
//! Both functions fail on an index outside `-size..size`, even if the result is empty.
//!
//! # Panics
//! Both panic if the axis is out of range.

use crate::OutOfRange;
use ndarray::{ArrayD, ArrayRef, Axis, Dimension};

/// `y[a.., i.., b..] = table[a.., indices[i..], b..]`, where `a..` are the axes before `axis`.
pub fn gather<T: Copy>(
    table: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<i64, impl Dimension>,
    axis: usize,
) -> Result<ArrayD<T>, OutOfRange> {
    let entries = resolve(indices, table.shape()[axis])?;
    let picked = table.view().into_dyn().select(Axis(axis), &entries);
    let shape = with_axis_replaced(table.shape(), axis, indices.shape());
    Ok(picked.to_shape(shape).expect("splitting an axis keeps the size").into_owned())
}

/// The gradient of a table of `table_shape`. An entry that is picked several times gets the sum.
///
/// # Panics
/// Unless `dy` has the output's shape.
pub fn gradient(
    table_shape: &[usize],
    indices: &ArrayRef<i64, impl Dimension>,
    axis: usize,
    dy: &ArrayRef<f64, impl Dimension>,
) -> Result<ArrayD<f64>, OutOfRange> {
    let y_shape = with_axis_replaced(table_shape, axis, indices.shape());
    assert_eq!(dy.shape(), y_shape, "the gradient must have the output's shape");
    let entries = resolve(indices, table_shape[axis])?;
    let flat_shape = with_axis_replaced(table_shape, axis, &[entries.len()]);
    let dy = dy.to_shape(flat_shape).expect("merging axes keeps the size");
    let mut d_table = ArrayD::zeros(table_shape);
    for (entry, dy) in entries.into_iter().zip(dy.axis_iter(Axis(axis))) {
        let mut d_entry = d_table.index_axis_mut(Axis(axis), entry);
        d_entry += &dy;
    }
    Ok(d_table)
}

fn resolve(indices: &ArrayRef<i64, impl Dimension>, size: usize) -> Result<Vec<usize>, OutOfRange> {
    let entry = |&index: &i64| {
        let from_start = if index < 0 { index + size as i64 } else { index };
        usize::try_from(from_start).ok().filter(|&entry| entry < size).ok_or(OutOfRange { index, size })
    };
    indices.iter().map(entry).collect()
}

fn with_axis_replaced(shape: &[usize], axis: usize, sizes: &[usize]) -> Vec<usize> {
    [&shape[..axis], sizes, &shape[axis + 1..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Data, assert_gradient, seeded};
    use ndarray::{arr0, array};
    use proptest::prelude::*;

    #[test]
    fn indices_of_any_rank_and_sign() {
        let table = array![[1, 2, 3], [4, 5, 6]];
        let picked = gather(&table, &array![[0, -1], [1, -3]], 1);
        assert_eq!(picked, Ok(array![[[1, 3], [2, 1]], [[4, 6], [5, 4]]].into_dyn()));
        assert_eq!(gather(&table, &arr0(-1), 0), Ok(array![4, 5, 6].into_dyn()));
        for index in [2, -3, i64::MIN] {
            assert_eq!(gather(&table, &arr0(index), 0), Err(OutOfRange { index, size: 2 }));
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn gradient_matches_finite_differences(
            shape in prop::collection::vec(1..4usize, 1..4),
            index_shape in prop::collection::vec(0..4usize, 0..3),
            axis in 0..3usize,
            seed: u64,
        ) {
            let mut data = Data::new(seed);
            let axis = axis % shape.len();
            let index = || data.below(2 * shape[axis]) as i64 - shape[axis] as i64;
            let indices = ArrayD::from_shape_simple_fn(index_shape, index);
            let table = data.array(&shape[..]);
            let dy = data.array(gather(&table, &indices, axis).unwrap().shape());
            let d_table = gradient(&shape, &indices, axis, &dy).unwrap();
            assert_gradient(|table| (gather(table, &indices, axis).unwrap() * &dy).sum(), &table, &d_table);
        }
    }
}
