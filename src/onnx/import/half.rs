//! Computing an f32 model in f16.
//!
//! A tensor is narrowed when a node first uses it together with run-time data. So shape arithmetic that passes
//! through floats stays exact.

use half::f16;

use super::Importer;
use crate::error::Result;
use crate::model::{Origin, TensorId};
use crate::numeric::{Array, DType};

/// A computed constant with more elements is narrowed on the device, since it is usually a view of a few.
const MAX_EVALUATED: usize = 1 << 20;

impl Importer {
    /// The tensor called `name` in f16 if it is in f32, and else itself.
    pub(super) fn in_half(&mut self, tensor: TensorId, name: &str) -> Result<TensorId> {
        let info = self.result.model.tensor(tensor)?;
        if info.dtype() != DType::F32 {
            return Ok(tensor);
        }
        if let Some(&half) = self.halves.get(&tensor) {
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
        self.halves.insert(tensor, half);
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
