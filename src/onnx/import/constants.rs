//! Operators whose results are known at compile time.

use super::node::{Made, Node};
use crate::error::{Error, Result, check_limit};
use crate::numeric::{Array, DType};
use crate::onnx::proto::kind;

const MAX_RANGE: usize = 1 << 24;

fn tensor_value(node: &Node) -> Result<Option<Array>> {
    let attribute = node.attribute("value", kind::TENSOR)?;
    attribute
        .map(|attribute| {
            super::float64::on_device(node.required("the value's tensor", attribute.t.as_ref())?)
        })
        .transpose()
}

pub(super) fn constant(node: &mut Node) -> Made {
    let forms = [
        tensor_value(node)?,
        node.float("value_float")?.map(Array::scalar),
        node.int("value_int")?.map(Array::scalar),
        node.floats("value_floats")?.map(|values| Array::new(&[values.len()], &values)).transpose()?,
        node.ints("value_ints")?.map(|values| Array::new(&[values.len()], &values)).transpose()?,
    ];
    match &forms.into_iter().flatten().collect::<Vec<_>>()[..] {
        [values] => Ok(vec![node.model.constant(values)?]),
        forms => Err(node.invalid(format!("it has {} values, not one", forms.len()))),
    }
}

pub(super) fn constant_of_shape(node: &mut Node) -> Made {
    let shape = node.integers(0)?;
    let shape = node.sizes("the shape", &node.required("the shape", shape)?)?;
    let value = node.model.constant(&tensor_value(node)?.unwrap_or(Array::scalar(0f32)).reshape(&[])?)?;
    Ok(vec![node.model.expand(value, &shape)?])
}

pub(super) fn shape(node: &mut Node) -> Made {
    let shape = node.shaped(0)?.1;
    let rank = shape.len() as i64;
    let clamped = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (clamped(node.int("start")?.unwrap_or(0)), clamped(node.int("end")?.unwrap_or(rank)));
    let lengths: Vec<_> = shape[start..end.max(start)].iter().map(|&len| len as i64).collect();
    Ok(vec![node.model.constant(&Array::new(&[lengths.len()], &lengths)?)?])
}

pub(super) fn size(node: &mut Node) -> Made {
    let count = node.shaped(0)?.1.iter().product::<usize>();
    Ok(vec![node.model.constant(&Array::scalar(count as i64))?])
}

pub(super) fn range(node: &mut Node) -> Made {
    let mut scalar = |slot| {
        node.input(slot)?;
        node.setting(slot)?.expect("the input is there").reshape(&[])
    };
    let ends = [scalar(0)?, scalar(1)?, scalar(2)?];
    let dtype = ends[0].dtype();
    if dtype == DType::Bool || ends.iter().any(|end| end.dtype() != dtype) {
        return Err(Error::dtype(node.proto.describe(), "its inputs must be numbers of one type"));
    }
    let [start, limit, delta] = ends.each_ref().map(|end| end.to_f64().sum());
    if delta == 0.0 || ![start, limit, delta].iter().all(|end| end.is_finite()) {
        return Err(node.invalid(format!("it never gets from {start} to {limit} by steps of {delta}")));
    }
    let mut checked = |count: u128| {
        check_limit(count, MAX_RANGE, || "the number of elements".into())?;
        node.model.spend_on_constant(count as usize * dtype.size()).map(|()| count as usize)
    };
    let values = if dtype == DType::I64 {
        let [start, limit, delta] = ends.map(|end| i128::from(end.as_slice::<i64>().expect("it is i64")[0]));
        let count =
            checked((((limit - start) * delta.signum()).max(0) as u128).div_ceil(delta.unsigned_abs()))?;
        Array::new(&[count], &(0..count as i128).map(|i| (start + i * delta) as i64).collect::<Vec<_>>())?
    } else {
        let count = checked(((limit - start) / delta).ceil() as u128)?;
        Array::from_f64(dtype, &[count], &(0..count).map(|i| start + i as f64 * delta).collect::<Vec<_>>())?
    };
    Ok(vec![node.model.constant(&values)?])
}
