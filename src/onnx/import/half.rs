//! Computing an f32 model in f16.
//!
//! A tensor is narrowed when a node first uses it together with run-time data. So shape arithmetic that passes
//! through floats stays exact.
//!
//! A model that has run-time data in a narrow float and makes f32 of it has chosen its precision. That f32 and all that
//! is computed from it is kept wide, until the model casts it to another type. A cast from f32 to f32 chooses nothing:
//! exporters leave such casts behind, and no cast back would end the wide part.

use std::collections::{HashMap, HashSet};

use half::f16;

use super::Importer;
use super::links::links;
use super::rule::{Half, Rule};
use crate::error::Result;
use crate::model::{Origin, TensorId};
use crate::numeric::{Array, DType};
use crate::onnx::proto::{GraphProto, NodeProto};
use crate::onnx::tensor::code_of;

/// A computed constant with more elements is narrowed on the device, since it is usually a view of a few.
const MAX_EVALUATED: usize = 1 << 20;

/// What has become of the file's f32 tensors. They go by name, since a cast can give one tensor two roles.
#[derive(Default)]
pub(super) struct Precisions {
    /// Those that the model holds in f16.
    narrowed: HashSet<String>,
    wide: HashSet<String>,
    /// The f16 stand-ins of f32 tensors.
    halves: HashMap<TensorId, TensorId>,
}

/// Values enter and leave a node's graphs in the file's own types.
impl Precisions {
    pub fn stand_ins(&self) -> HashMap<TensorId, TensorId> {
        self.halves.clone()
    }

    /// Forgets what was made in a graph, given the stand-ins that there were before it.
    pub fn leave(&mut self, graph: &GraphProto, stand_ins: HashMap<TensorId, TensorId>) {
        graph.defined().for_each(|name| _ = self.narrowed.remove(name));
        self.halves = stand_ins;
    }

    /// What is wide stays so on its way into or out of a node's graphs.
    pub fn pass_on(&mut self, node: &NodeProto) {
        for (target, source) in links(node) {
            if self.wide.contains(source) {
                self.wide.insert(target.into());
            }
        }
    }
}

impl Importer<'_> {
    /// Notes the initializers that became f16 weights.
    pub(super) fn note_narrowed_weights(&mut self, graph: &GraphProto) {
        for stored in graph.initializer.iter().filter(|stored| stored.data_type != code_of(DType::F16)) {
            if self.file_type(stored.name()) == Some(DType::F16) {
                self.precisions.narrowed.insert(stored.name().into());
            }
        }
    }

    /// The type that a tensor would have without `half`.
    pub(super) fn file_type(&self, name: &str) -> Option<DType> {
        let dtype = self.result.model.dtype(self.result.tensor(name)?).ok()?;
        Some(if self.precisions.narrowed.contains(name) { DType::F32 } else { dtype })
    }

    /// The tensor in the type that it would have without `half`.
    pub(super) fn as_in_file(&mut self, tensor: TensorId, name: &str) -> Result<TensorId> {
        if !self.precisions.narrowed.contains(name) {
            return Ok(tensor);
        }
        self.result.model.named(name, |model| model.cast(tensor, DType::F32))
    }

    /// Whether a node is to compute in f16 what the file has in f32.
    pub(super) fn narrows(&self, node: &NodeProto, rule: &Rule) -> bool {
        let data = || {
            node.input.iter().enumerate().filter(|(slot, _)| rule.computes_with(*slot)).map(|(_, name)| name)
        };
        // The result has the type of the first input that is not a condition.
        let leading = data().filter_map(|name| self.file_type(name)).find(|&dtype| dtype != DType::Bool);
        let makes_f32 = leading == Some(DType::F32) || rule.is_cast && !leading.is_some_and(DType::is_float);
        let is_allowed = match rule.half {
            Half::Always => true,
            Half::UnlessMixed => data().all(|name| self.file_type(name) != Some(DType::F16)),
            Half::Never => false,
        };
        self.half
            && is_allowed
            && makes_f32
            && (rule.draws
                || data().filter_map(|name| self.result.tensor(name)).any(|tensor| !self.is_fixed(tensor)))
            && !node.input.iter().any(|name| self.precisions.wide.contains(name))
    }

    /// A node's inputs, in the types that it computes in.
    pub(super) fn operands(
        &mut self,
        node: &NodeProto,
        rule: &Rule,
        narrows: bool,
    ) -> Result<Vec<Option<TensorId>>> {
        let operand = |(slot, name): (usize, &String)| {
            let tensor = self.result.tensor(name)?;
            Some(match (rule.computes_with(slot) && !rule.is_cast, narrows) {
                (false, _) => Ok(tensor),
                (true, false) => self.as_in_file(tensor, name),
                (true, true) => self.in_half(tensor, name),
            })
        };
        node.input.iter().enumerate().map(operand).map(Option::transpose).collect()
    }

    /// Notes what a node has made.
    pub(super) fn note_precision(&mut self, name: &str, tensor: TensorId, narrowed: bool) -> Result<()> {
        let dtype = self.result.model.dtype(tensor)?;
        if narrowed && dtype == DType::F16 {
            self.precisions.narrowed.insert(name.into());
        } else if self.half && !narrowed && dtype == DType::F32 && !self.is_fixed(tensor) {
            if self.precisions.wide.is_empty() {
                let notice = format!(
                    "the model itself widens to f32, first in '{name}', and what it computes so stays in f32"
                );
                self.result.notices.push(notice);
            }
            self.precisions.wide.insert(name.into());
        }
        Ok(())
    }

    fn is_fixed(&self, tensor: TensorId) -> bool {
        self.result.model.tensor(tensor).is_ok_and(|info| info.is_fixed())
    }

    /// The tensor called `name` in f16 if it is in f32, and else itself.
    fn in_half(&mut self, tensor: TensorId, name: &str) -> Result<TensorId> {
        let info = self.result.model.tensor(tensor)?;
        if info.dtype() != DType::F32 {
            return Ok(tensor);
        }
        if let Some(&half) = self.precisions.halves.get(&tensor) {
            return Ok(half);
        }
        let is_small = matches!(info.origin(), Origin::Constant(_))
            || info.shape().iter().product::<usize>() <= MAX_EVALUATED;
        let values = if is_small { self.result.model.evaluate(tensor)? } else { None };
        let half = match values {
            Some(values) => {
                let values = self.narrowed(&values, name)?;
                let constant = self.result.model.constant(&values)?;
                self.result.model.set_name(constant, name)?;
                constant
            }
            None => self.result.model.named(name, |model| model.cast(tensor, DType::F16))?,
        };
        self.precisions.halves.insert(tensor, half);
        Ok(half)
    }

    /// f32 values in f16, with a notice if that does more than round them.
    pub(super) fn narrowed(&mut self, values: &Array, name: &str) -> Result<Array> {
        let (largest, wide) = (f16::MAX.to_f32(), values.as_slice::<f32>()?);
        let beyond = wide.iter().filter(|x| x.is_finite() && x.abs() > largest);
        if let Some(worst) = beyond.max_by(|a, b| a.abs().total_cmp(&b.abs())) {
            self.result
                .notices
                .push(format!("'{name}' holds {worst:e}, beyond f16's range, and is clamped to ±65504"));
        }
        if let [tiny] = wide
            && *tiny != 0.0
            && f16::from_f32(*tiny) == f16::ZERO
        {
            self.result.notices.push(format!("'{name}' is {tiny:e}, which is 0 in f16"));
        }
        let clamped = |&x: &f32| f16::from_f32(if x.is_finite() { x.clamp(-largest, largest) } else { x });
        Array::new(values.shape(), &wide.iter().map(clamped).collect::<Vec<_>>())
    }
}
