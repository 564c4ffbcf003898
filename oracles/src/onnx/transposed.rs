//! Operators that spread each window's values back over an image.

use ndarray::{ArrayD, Axis, Dimension, IxDyn};

use super::real::Real;
use super::tensor::{check_size, reshaped, to_shape};
use super::{Node, Number, Result, Values, invalid, require};

/// A list with so many entries of at least `least`, which is also their default.
fn entries(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let items = node.list(name)?.unwrap_or(vec![least; count]);
    let suits = items.len() == count && items.iter().all(|item| (least..1 << 22).contains(item));
    require(suits, "a list does not suit").map(|()| items)
}

/// Where each pair of a block and a tap falls in an image, unless it is on the padding.
struct Spreading {
    strides: Vec<i64>,
    dilations: Vec<i64>,
    before: Vec<i64>,
}

impl Spreading {
    fn of(node: &Node, rank: usize) -> Result<Self> {
        let (strides, dilations) = (entries(node, "strides", rank, 1)?, entries(node, "dilations", rank, 1)?);
        Ok(Self { strides, dilations, before: entries(node, "pads", 2 * rank, 0)? })
    }

    fn place(&self, front: [usize; 2], block: &[usize], tap: &[usize]) -> Option<IxDyn> {
        let along = |axis: usize| {
            let padded = block[axis] as i64 * self.strides[axis] + tap[axis] as i64 * self.dilations[axis];
            usize::try_from(padded - self.before[axis]).ok()
        };
        let index: Option<Vec<_>> = front.map(Some).into_iter().chain((0..block.len()).map(along)).collect();
        index.map(|index| IxDyn(&index))
    }
}

/// A result that is to be longer than the windows reach has its zeros at the end.
pub(super) fn conv_transpose<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, w, groups, auto_pad) =
        (node.reals::<T>(0)?, node.reals::<T>(1)?, node.count("group")?, node.text("auto_pad")?);
    require(x.ndim() > 2 && w.ndim() == x.ndim() && w.shape()[0] == x.shape()[1], "the weights do not suit")?;
    require(x.shape()[1] % groups == 0 && !x.is_empty() && !w.is_empty(), "the groups do not fit")?;
    require(auto_pad == "NOTSET" || !node.sets("pads"), "pads and auto_pad exclude each other")?;
    let (rank, filters, sizes) = (x.ndim() - 2, w.shape()[1], &w.shape()[2..]);
    let is_own = |given: Vec<i64>| given.iter().map(|&size| size as usize).eq(sizes.iter().copied());
    require(node.list("kernel_shape")?.is_none_or(is_own), "kernel_shape must be W's")?;
    let (mut spreading, extra) = (Spreading::of(node, rank)?, entries(node, "output_padding", rank, 0)?);
    let stated = node.sets("output_shape").then(|| entries(node, "output_shape", rank, 1)).transpose()?;
    let mut shape = vec![x.shape()[0] as i128, (groups * filters) as i128];
    for axis in 0..rank {
        let (len, stride) = (x.shape()[2 + axis] as i64, spreading.strides[axis]);
        let whole =
            stride * (len - 1) + extra[axis] + (sizes[axis] as i64 - 1) * spreading.dilations[axis] + 1;
        let wanted =
            stated.as_ref().map(|it| it[axis]).or(auto_pad.starts_with("SAME").then_some(len * stride));
        shape.push(wanted.unwrap_or(whole - spreading.before[axis] - spreading.before[rank + axis]).into());
        if let Some(total) = wanted.map(|wanted| (whole - wanted).max(0)) {
            spreading.before[axis] = if auto_pad == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        }
    }
    check_size(&[x.len(), w.len() / x.shape()[1]])?;
    let (mut terms, bias) =
        (ArrayD::from_elem(to_shape(shape)?, Vec::new()), node.reals_of::<T>(2, &[groups * filters])?);
    for (at, &x_value) in x.indexed_iter() {
        for (tap, &weight) in w.index_axis(Axis(0), at[1]).indexed_iter() {
            let filter = at[1] / (x.shape()[1] / groups) * filters + tap[0];
            let place = spreading.place([at[0], filter], &at.slice()[2..], &tap.slice()[1..]);
            place
                .and_then(|place| terms.get_mut(place))
                .into_iter()
                .for_each(|terms| terms.push((x_value, weight)));
        }
    }
    Ok(ArrayD::from_shape_fn(terms.shape(), |at| T::dot(terms[&at].iter().copied()) + bias[at[1]]))
}

pub(super) fn col2im<T: Copy>(node: &Node, x: &ArrayD<T>, sum: impl Fn(&[T]) -> T) -> Result<ArrayD<T>> {
    let sizes = |name| to_shape(node.required_list(name)?.into_iter().map(i128::from));
    let ([batch, rows, _], image, block) = (node.lengths(0)?, sizes("image_shape")?, sizes("block_shape")?);
    require(image.len() == block.len() && !block.contains(&0), "each axis needs a size of block")?;
    let (rank, spreading) = (image.len(), Spreading::of(node, image.len())?);
    let count = |axis: usize| {
        let padded = image[axis] as i64 + spreading.before[axis] + spreading.before[rank + axis];
        let room = padded - (block[axis] as i64 - 1) * spreading.dilations[axis] - 1;
        i128::from(room.div_euclid(spreading.strides[axis]) + 1)
    };
    let front = [batch, rows / block.iter().product::<usize>()];
    let counts = to_shape((0..rank).map(count))?;
    require(x.shape()[2] == counts.iter().product::<usize>() && !x.is_empty(), "each block needs a column")?;
    let shape = to_shape(front.iter().chain(&image).map(|&len| len as i128))?;
    let mut terms = ArrayD::from_elem(shape, Vec::new());
    for (at, &value) in reshaped(x, &[&front[..], &block, &counts].concat())?.indexed_iter() {
        let (tap, block) = at.slice()[2..].split_at(rank);
        let place = spreading.place([at[0], at[1]], block, tap);
        place.and_then(|place| terms.get_mut(place)).into_iter().for_each(|terms| terms.push(value));
    }
    Ok(terms.map(|terms| sum(terms)))
}

/// An element that is given two different values is open.
pub(super) fn max_unpool(node: &Node) -> Result<Values> {
    let (x, places, rank) = (node.input(0)?, node.input(1)?, node.input(0)?.rank().saturating_sub(2));
    require(
        rank > 0 && places.shape() == x.shape() && node.sets("kernel_shape"),
        "each element needs an index",
    )?;
    let (sizes, Spreading { strides, before: pads, .. }) =
        (entries(node, "kernel_shape", rank, 1)?, Spreading::of(node, rank)?);
    let unpooled = |axis: usize| {
        (x.shape()[2 + axis] as i64 - 1) * strides[axis] + sizes[axis] - pads[axis] - pads[rank + axis]
    };
    let inferred = x.shape()[..2].iter().map(|&len| len as i64).chain((0..rank).map(unpooled)).collect();
    let shape = to_shape(node.list("output_shape")?.unwrap_or(inferred).into_iter().map(i128::from))?;
    require(
        shape.len() == x.rank() && shape[..2] == x.shape()[..2],
        "the result has other samples or channels",
    )?;
    let mut y = vec![None; shape.iter().product()];
    for (&value, place) in x.values().iter().zip(places.values()) {
        let y = usize::try_from(place.integer()).ok().and_then(|place| y.get_mut(place));
        let y = y.ok_or(invalid("an index is out of range"))?;
        let differs = y.is_some_and(|earlier: Number| {
            earlier.float().to_bits() != value.float().to_bits() || earlier == Number::Open
        });
        *y = Some(if differs { Number::Open } else { value });
    }
    reshaped(
        &ndarray::Array1::from_iter(y.into_iter().map(|y| y.unwrap_or(Number::Integer(0)))).into_dyn(),
        &shape,
    )
}
