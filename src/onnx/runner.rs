//! Inference by the file's names.

use std::collections::HashSet;

use super::{Imported, Inputs};
use crate::error::{Error, Result, check_limit};
use crate::model::{Options, Session, TensorId};
use crate::numeric::{Array, DType};

/// An output may be a broadcast, which takes no room on the tiles, so that fitting them sets no limit.
const MAX_OUTPUT_BYTES: u64 = 8 << 30;

/// An imported model, compiled to give all its outputs.
#[derive(Debug)]
pub struct Runner {
    session: Session,
    inputs: Vec<(String, TensorId)>,
    shapes: Vec<(String, Vec<usize>)>,
    built_in: Vec<(String, Array)>,
    outputs: Vec<(String, TensorId)>,
    float64_outputs: HashSet<String>,
}

impl Runner {
    /// Compiles the model and loads it.
    pub fn new(imported: Imported, options: &Options) -> Result<Self> {
        check_outputs(&imported)?;
        let session = Session::new(&imported.with_outputs_anchored()?, options)?;
        let shape = |(name, tensor): &(String, TensorId)| {
            Ok((name.clone(), imported.model().shape(*tensor)?.to_vec()))
        };
        let shapes = imported.inputs.iter().map(shape).collect::<Result<_>>()?;
        let Imported { inputs, built_in, mut outputs, float64_outputs, .. } = imported;
        let mut seen = HashSet::new();
        outputs.retain(|(name, _)| seen.insert(name.clone()));
        Ok(Self { session, inputs, shapes, built_in, outputs, float64_outputs })
    }

    /// Runs once, and gives the outputs in the file's order and types. An input that was built into the model
    /// must be as it was then.
    pub fn run(&mut self, inputs: &Inputs) -> Result<Vec<(String, Array)>> {
        let mut streamed = Vec::new();
        for (name, values) in inputs.iter() {
            if let Some(&(_, tensor)) = self.inputs.iter().find(|input| input.0 == name) {
                streamed.push((tensor, values.clone()));
            } else if !self.built_in.iter().any(|input| input.0 == name && input.1 == *values) {
                let cause = "other values for it were built into the model, so it must be imported again";
                return Err(Error::invalid(format!("input '{name}'"), cause));
            }
        }
        let results = self.session.run(&streamed)?;
        let output = |(name, tensor): &(String, TensorId)| {
            let values = results.get(*tensor)?;
            let widens = self.float64_outputs.contains(name) && values.dtype().is_float();
            Ok((name.clone(), if widens { values.rounded_to(DType::F64)? } else { values.clone() }))
        };
        self.outputs.iter().map(output).collect()
    }

    /// Whether [`run`](Self::run) takes these inputs, or the model must be imported for them: they are the ones that it
    /// was imported for, in the same shapes, and with the same values where those were built in.
    pub fn suits(&self, inputs: &Inputs) -> bool {
        let is_built_in = |(name, values): &(String, Array)| inputs.get(name) == Some(values);
        let has_shape =
            |(name, shape): &(String, Vec<usize>)| inputs.get(name).is_some_and(|it| it.shape() == shape);
        inputs.iter().count() == self.shapes.len() + self.built_in.len()
            && self.built_in.iter().all(is_built_in)
            && self.shapes.iter().all(has_shape)
    }

    /// The session, for its plan and its profile.
    pub fn session(&self) -> &Session {
        &self.session
    }
}

fn check_outputs(imported: &Imported) -> Result<()> {
    let mut bytes = 0;
    for tensor in imported.outputs.iter().map(|output| output.1).collect::<HashSet<_>>() {
        let info = imported.model().tensor(tensor)?;
        bytes += (info.shape().iter().product::<usize>() * info.dtype().size()) as u128;
    }
    let limit = MAX_OUTPUT_BYTES.try_into().unwrap_or(usize::MAX);
    check_limit(bytes, limit, || "the size in bytes of all outputs".into())
}
