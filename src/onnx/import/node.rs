//! One node while it is being built: checked access to its inputs and attributes.

use crate::error::{Error, Result};
use crate::kernels::Binary;
use crate::model::{Model, TensorId};
use crate::numeric::{Array, DType, Number};
use crate::onnx::proto::{Attribute, NodeProto, kind};

/// The most values in a list of axes, sizes or pads. A Split has one for each output.
const MAX_LIST: usize = 1 << 20;

/// An operator's outputs.
pub(super) type Made = Result<Vec<TensorId>>;

pub(super) struct Node<'a> {
    pub model: &'a mut Model,
    pub proto: &'a NodeProto,
    /// None where an input is skipped.
    pub inputs: Vec<Option<TensorId>>,
    pub opset: i64,
    /// The type that the file gives each input, which under `half` may be wider than the tensor's.
    pub file_types: Vec<Option<DType>>,
    /// Whether f16 stands for the file's f32 in the results.
    pub narrows: bool,
}

impl<'a> Node<'a> {
    pub fn invalid(&self, cause: impl Into<String>) -> Error {
        Error::invalid(self.proto.describe(), cause)
    }

    pub fn misshapen(&self, cause: impl Into<String>) -> Error {
        Error::shape(self.proto.describe(), cause)
    }

    pub fn optional(&self, slot: usize) -> Option<TensorId> {
        self.inputs.get(slot).copied().flatten()
    }

    pub fn input(&self, slot: usize) -> Result<TensorId> {
        self.optional(slot).ok_or_else(|| self.invalid(format!("input {slot} is missing")))
    }

    /// Every input; there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<TensorId>> {
        (0..self.inputs.len().max(1)).map(|slot| self.input(slot)).collect()
    }

    /// An input with its shape.
    pub fn shaped(&self, slot: usize) -> Result<(TensorId, Vec<usize>)> {
        let tensor = self.input(slot)?;
        Ok((tensor, self.model.shape(tensor)?.to_vec()))
    }

    pub fn wants_output(&self, slot: usize) -> bool {
        self.proto.output.get(slot).is_some_and(|name| !name.is_empty())
    }

    /// `x` in a type, without an op if it has it already.
    pub fn converted(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        if self.model.dtype(x)? == dtype { Ok(x) } else { self.model.cast(x, dtype) }
    }

    /// A scalar of the type of `like`.
    pub fn scalar_like(&mut self, like: TensorId, value: impl Into<f64>) -> Result<TensorId> {
        self.model.scalar(self.model.dtype(like)?, value.into())
    }

    /// `function(x, value)`, with the value in the type of `x`.
    pub fn with(&mut self, function: Binary, x: TensorId, value: impl Into<f64>) -> Result<TensorId> {
        let value = self.scalar_like(x, value)?;
        self.model.binary(function, x, value)
    }

    /// A float in f32, for steps whose results must not be rounded; any other tensor itself.
    pub fn widened(&mut self, x: TensorId) -> Result<TensorId> {
        if self.model.dtype(x)?.is_float() { self.converted(x, DType::F32) } else { Ok(x) }
    }

    /// Refuses these inputs unless those that are present have one type.
    pub fn check_same_type(&self, slots: impl IntoIterator<Item = usize>) -> Result<()> {
        let present = slots.into_iter().filter_map(|slot| self.optional(slot));
        let types = present.map(|tensor| self.model.dtype(tensor)).collect::<Result<Vec<_>>>()?;
        match types.iter().find(|&&dtype| dtype != types[0]) {
            Some(other) => {
                let cause = format!("its inputs must have one type, not {} and {other}", types[0]);
                Err(Error::dtype(self.proto.describe(), cause))
            }
            None => Ok(()),
        }
    }

    pub fn attribute(&self, name: &str, kind: i32) -> Result<Option<&'a Attribute>> {
        match self.proto.attribute.iter().filter(|attribute| attribute.name == name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [attribute] if attribute.kind == kind => Ok(Some(attribute)),
            _ => Err(self.invalid(format!("attribute {name} has the wrong type, or is given twice"))),
        }
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, kind::INT)?.map(Attribute::i))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, kind::FLOAT)?.map(Attribute::f))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, kind::INTS)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, kind::FLOATS)?.map(|attribute| attribute.floats.clone()))
    }

    /// A string attribute, or "" if it is absent. The support check has seen that its value is a known one.
    pub fn choice(&self, name: &str) -> Result<&'a str> {
        Ok(self
            .attribute(name, kind::STRING)?
            .and_then(|attribute| str::from_utf8(attribute.s()).ok())
            .unwrap_or(""))
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.invalid(format!("{name} is missing")))
    }

    /// The values of an input that is needed at compile time.
    pub fn setting(&mut self, slot: usize) -> Result<Option<Array>> {
        let Some(tensor) = self.optional(slot) else { return Ok(None) };
        let (name, shape) = (&self.proto.input[slot], self.model.shape(tensor)?);
        if shape.iter().product::<usize>() > MAX_LIST {
            return Err(self.misshapen(format!("'{name}' has shape {shape:?}, but should be a short list")));
        }
        let values = self.model.evaluate(tensor)?;
        values
            .map(Some)
            .ok_or_else(|| self.invalid(format!("the values of '{name}' are not known at compile time")))
    }

    /// The integers of such an input.
    pub fn integers(&mut self, slot: usize) -> Result<Option<Vec<i64>>> {
        let Some(values) = self.setting(slot)? else { return Ok(None) };
        let dtype = values.dtype();
        let integers = values.numbers().map(|number| match number {
            Number::Integer(value) if dtype.is_integer() => Ok(value.try_into().unwrap_or(i64::MAX)),
            _ => Err(Error::dtype(
                self.proto.describe(),
                format!("input {slot} must hold integers, not {dtype}"),
            )),
        });
        integers.collect::<Result<_>>().map(Some)
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub fn list(&mut self, name: &str, slot: usize) -> Result<Option<Vec<i64>>> {
        match self.ints(name)? {
            Some(_) if self.optional(slot).is_some() => {
                Err(self.invalid(format!("{name} is both an attribute and an input")))
            }
            Some(values) => Ok(Some(values)),
            None => self.integers(slot),
        }
    }

    pub fn sizes(&self, what: &str, values: &[i64]) -> Result<Vec<usize>> {
        let sizes = values
            .iter()
            .map(|&value| u32::try_from(value).map(|size| size as usize))
            .collect::<Result<_, _>>();
        sizes.map_err(|_| {
            self.misshapen(format!(
                "{what} {values:?} has a size that is negative, or above the limit of 2^32"
            ))
        })
    }

    /// An axis, of which a negative one counts from the end.
    pub fn axis(&self, axis: i64, rank: usize) -> Result<usize> {
        let counted = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
        counted
            .ok()
            .filter(|&axis| axis < rank)
            .ok_or_else(|| self.misshapen(format!("there is no axis {axis} among {rank}")))
    }

    /// The attribute `axis`.
    pub fn own_axis(&self, default: i64, rank: usize) -> Result<usize> {
        self.axis(self.int("axis")?.unwrap_or(default), rank)
    }

    /// Distinct axes, in the order given.
    pub fn axes(&self, axes: &[i64], rank: usize) -> Result<Vec<usize>> {
        let counted = axes.iter().map(|&axis| self.axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        if counted.iter().collect::<std::collections::HashSet<_>>().len() < counted.len() {
            return Err(self.misshapen(format!("the axes {axes:?} are not distinct")));
        }
        Ok(counted)
    }
}
