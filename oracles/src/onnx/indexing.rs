//! Operators that read or write where indices say.

use ndarray::{ArrayD, Dimension, IxDyn};

use super::arithmetic::binary;
use super::reductions::sum;
use super::tensor::{Class, check_size, position};
use super::{Node, Number, Result, Values, invalid, require};
use crate::elementwise::Binary;

/// For each element that is read or written, its index in the data.
type Places = ArrayD<IxDyn>;

fn places(shape: &[usize], place: impl Fn(&[usize]) -> Result<Vec<usize>>) -> Result<Places> {
    check_size(shape)?;
    let all = ndarray::indices(shape).into_iter().map(|at| place(at.slice()).map(|place| IxDyn(&place)));
    Ok(ArrayD::from_shape_vec(shape, all.collect::<Result<_>>()?).expect("each element has a place"))
}

fn index_at(node: &Node, slot: usize, at: &[usize]) -> Result<i64> {
    Ok(node.input(slot)?.values()[at].integer() as i64)
}

/// Those of GatherND and ScatterND.
pub(super) fn of_tuples(node: &Node) -> Result<Places> {
    let (data, indices) = (node.input(0)?.shape(), node.input(1)?.shape());
    let batch = if node.sets("batch_dims") { node.int("batch_dims")? } else { 0 };
    require((0..data.len().min(indices.len()) as i64).contains(&batch), "there are too few axes")?;
    let (batch, (&depth, tuples)) = (batch as usize, indices.split_last().expect("there is an axis"));
    require(data[..batch] == tuples[..batch], "the batch axes differ")?;
    let least = usize::from(node.schema().operator() == "GatherND");
    require((least..=data.len() - batch).contains(&depth), "the tuples are too short or too long")?;
    for (at, index) in node.input(1)?.values().indexed_iter() {
        position(index.integer() as i64, data[batch + at[tuples.len()]])?;
    }
    places(&[tuples, &data[batch + depth..]].concat(), |at| {
        let (tuple, within) = at.split_at(tuples.len());
        let part = |part| position(index_at(node, 1, &[tuple, &[part]].concat())?, data[batch + part]);
        Ok([&tuple[..batch], &(0..depth).map(part).collect::<Result<Vec<_>>>()?, within].concat())
    })
}

/// Those of GatherElements, ScatterElements and Scatter.
pub(super) fn of_elements(node: &Node) -> Result<Places> {
    let (data, indices, axis) = (node.input(0)?.shape(), node.input(1)?.shape(), node.axis()?);
    require(data.len() == indices.len(), "the ranks differ")?;
    require(
        (0..data.len()).all(|other| other == axis || indices[other] <= data[other]),
        "the indices are too large",
    )?;
    places(indices, |at| {
        Ok([&at[..axis], &[position(index_at(node, 1, at)?, data[axis])?], &at[axis + 1..]].concat())
    })
}

pub(super) fn gather(node: &Node, places: &Places) -> Result<Values> {
    let data = node.input(0)?.values();
    Ok(places.map(|place| data[place]))
}

impl Node {
    /// For a scatter, each element of the data followed by the updates that land on it, in order.
    pub fn landings(&self) -> Result<ArrayD<Vec<Number>>> {
        let places = if self.schema().has_attribute("axis") { of_elements(self) } else { of_tuples(self) }?;
        require(places.shape() == self.input(2)?.shape(), "the updates have the wrong shape")?;
        let mut groups = self.input(0)?.values().mapv(|x| vec![x]);
        places.iter().zip(self.input(2)?.values()).for_each(|(place, &update)| groups[place].push(update));
        Ok(groups)
    }
}

pub(super) fn scatter(node: &Node) -> Result<Values> {
    let reduction = if node.schema().has_attribute("reduction") { node.text("reduction")? } else { "none" };
    let (element, groups) = (node.input(0)?.element(), node.landings()?);
    let is_bool = element.class == Class::Bool;
    let op = match (reduction, node.opset) {
        ("none", _) => {
            return Ok(
                groups.map(|group| if group.len() > 2 { Number::Open } else { group[group.len() - 1] })
            );
        }
        ("mean", 29..) if !is_bool => {
            return Ok(groups.map(|group| match sum(element, group) {
                Number::Integer(total) => Number::Integer(total.div_euclid(group.len() as i128)),
                _ if group.len() == 1 => group[0],
                total => Number::Float(total.float() / group.len() as f64),
            }));
        }
        ("add", _) if is_bool => Binary::Or,
        ("add", _) => Binary::Add,
        ("mul", _) => Binary::Mul,
        ("max", 18..) => Binary::Max,
        ("min", 18..) => Binary::Min,
        _ => return Err(invalid(format!("there is no reduction {reduction:?} here"))),
    };
    Ok(groups
        .map(|group| group[1..].iter().fold(group[0], |so_far, &update| binary(element, op, so_far, update))))
}

pub(super) fn tensor_scatter(node: &Node) -> Result<Values> {
    let (mut cache, update, axis) = (node.input(0)?.values().clone(), node.input(1)?, node.axis()?);
    let (mut expected, room) = (cache.shape().to_vec(), cache.shape()[axis]);
    expected[axis] = update.shape().get(axis).map_or(0, |&len| len.min(room));
    require(axis > 0 && update.shape() == expected, "the update does not fit the cache")?;
    require(
        node.optional(2).is_none_or(|starts| starts.shape() == [expected[0]]),
        "each sample needs an index",
    )?;
    let starts = node.list("write_indices")?.unwrap_or(vec![0; expected[0]]);
    let is_circular = node.text("mode")? == "circular";
    let fits = |&start: &i64| start >= 0 && (is_circular || start as usize + expected[axis] <= room);
    require(
        starts.iter().all(fits) && (is_circular || node.text("mode")? == "linear"),
        "the update runs over",
    )?;
    for (mut at, &value) in update.values().indexed_iter() {
        at[axis] = (starts[at[0]] as usize + at[axis]) % room;
        cache[at] = value;
    }
    Ok(cache)
}

pub(super) fn reverse_sequence(node: &Node) -> Result<Values> {
    let (x, lengths) = (node.input(0)?, node.required_list("sequence_lens")?);
    let [batch, time] = [node.flag("batch_axis")?, node.flag("time_axis")?].map(usize::from);
    require(x.rank() >= 2 && batch != time && lengths.len() == x.shape()[batch], "the axes do not fit")?;
    require(
        lengths.iter().all(|len| (0..=x.shape()[time] as i64).contains(len)),
        "a length is out of range",
    )?;
    Ok(ArrayD::from_shape_fn(x.shape(), |mut at| {
        let len = lengths[at[batch]] as usize;
        if at[time] < len {
            at[time] = len - 1 - at[time];
        }
        x.values()[at]
    }))
}
