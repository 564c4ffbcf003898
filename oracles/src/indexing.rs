//! Gathering and scattering by tuples of indices, which lie along the last axis of `indices`.
//!
//! The first `batch_axes` of the data and of the indices go together. A tuple indexes the data's next axes, and so
//! names a slice of the rest. A negative index counts from the end.
//!
//! # Errors
//! Each function fails on an index outside `-size..size`, even if the slices are empty.

use ndarray::{ArrayD, ArrayRefD, Axis, Dimension};

use crate::OutOfRange;

/// For each element of the named slices, its position in data of this `shape`, counted in row-major order.
pub fn places(
    shape: &[usize],
    indices: &ArrayRefD<i64>,
    batch_axes: usize,
) -> Result<ArrayD<usize>, OutOfRange> {
    let (&depth, tuples) = indices.shape().split_last().expect("the indices have a last axis");
    let slice = &shape[batch_axes + depth..];
    let (slice_len, mut places) = (slice.iter().product::<usize>(), Vec::new());
    for (at, tuple) in ndarray::indices(tuples).into_iter().zip(indices.lanes(Axis(tuples.len()))) {
        let batch = at.slice()[..batch_axes].iter().map(|&index| index as i64);
        let mut first = 0;
        for (index, &size) in batch.chain(tuple.iter().copied()).zip(shape) {
            let from_start = usize::try_from(if index < 0 { index + size as i64 } else { index });
            first =
                first * size + from_start.ok().filter(|&at| at < size).ok_or(OutOfRange { index, size })?;
        }
        places.extend(first * slice_len..(first + 1) * slice_len);
    }
    Ok(ArrayD::from_shape_vec([tuples, slice].concat(), places).expect("each tuple names one slice"))
}

/// The named slices.
pub fn gather<T: Copy>(
    data: &ArrayRefD<T>,
    indices: &ArrayRefD<i64>,
    batch_axes: usize,
) -> Result<ArrayD<T>, OutOfRange> {
    let elements = Vec::from_iter(data.iter().copied());
    Ok(places(data.shape(), indices, batch_axes)?.mapv(|place| elements[place]))
}

/// The data, where each element of the named slices has become `merge` of itself and its update, in the updates' order.
///
/// # Panics
/// Unless the updates have the shape of the named slices.
pub fn scatter<T: Copy>(
    data: &ArrayRefD<T>,
    indices: &ArrayRefD<i64>,
    updates: &ArrayRefD<T>,
    batch_axes: usize,
    merge: impl Fn(T, T) -> T,
) -> Result<ArrayD<T>, OutOfRange> {
    let (places, mut elements) =
        (places(data.shape(), indices, batch_axes)?, Vec::from_iter(data.iter().copied()));
    assert_eq!(updates.shape(), places.shape(), "each named element needs an update");
    for (&place, &update) in places.iter().zip(updates.iter()) {
        elements[place] = merge(elements[place], update);
    }
    Ok(ArrayD::from_shape_vec(data.shape(), elements).expect("the size is the same"))
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn tuples_name_elements_or_slices_within_their_batch() {
        let data = array![[1, 2, 3], [4, 5, 6]].into_dyn();
        assert_eq!(gather(&data, &array![[1, -1], [0, 1]].into_dyn(), 0), Ok(array![6, 2].into_dyn()));
        assert_eq!(gather(&data, &array![[-2]].into_dyn(), 0), Ok(array![[1, 2, 3]].into_dyn()));
        assert_eq!(gather(&data, &array![[2], [0]].into_dyn(), 1), Ok(array![3, 4].into_dyn()));
        assert_eq!(gather(&data, &ArrayD::zeros(vec![0]), 0), Ok(data.clone()));
        assert_eq!(gather(&data, &array![0, 3].into_dyn(), 0), Err(OutOfRange { index: 3, size: 3 }));
    }

    #[test]
    fn updates_land_in_order() {
        let (data, at, updates) =
            (array![1, 2].into_dyn(), array![[1], [-1]].into_dyn(), array![3, 4].into_dyn());
        assert_eq!(
            scatter(&data, &at, &updates, 0, |old, new| 10 * old + new),
            Ok(array![1, 234].into_dyn())
        );
    }
}
