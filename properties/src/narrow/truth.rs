//! What a run in f64 shows of one sample.

use std::collections::HashMap;

use tilewright::model::TensorId;
use tilewright::onnx::{File, ImportOptions, Inputs};
use tilewright::{Error, Result};

use crate::compare::run_in_f64;
use crate::evaluate::Value;

pub(super) struct Truth<'a> {
    pub inputs: &'a Inputs,
    pub outputs: HashMap<String, Value>,
    /// The largest finite magnitude of each float that is given or computed outside branches and loops.
    pub largest: HashMap<String, f64>,
}

impl<'a> Truth<'a> {
    pub fn of(file: &File, import: &ImportOptions, inputs: &'a Inputs) -> Result<Self> {
        inputs.check_complete()?;
        let imported = file.import(&import.clone().in_file_types().inputs(inputs))?;
        let given =
            imported.inputs().iter().filter_map(|(name, input)| Some((*input, inputs.get(name)?.clone())));
        let (mut largest, mut results) = (HashMap::<TensorId, f64>::new(), HashMap::new());
        run_in_f64(&imported.with_outputs_anchored()?, &Vec::from_iter(given), |tensor, value| {
            if let Value::Floats(values) = &value {
                largest.insert(
                    tensor,
                    values.fold(0.0, |most, x| if x.is_finite() { x.abs().max(most) } else { most }),
                );
            }
            if imported.outputs().iter().any(|&(_, output)| output == tensor) {
                results.insert(tensor, value);
            }
        })?;
        let mut outputs = HashMap::new();
        for (name, tensor) in
            imported.outputs().iter().filter(|(_, tensor)| imported.model().producer(*tensor).is_ok())
        {
            let cause = "it has no value in f64 to be held to, as it follows from a random draw or an index out of range";
            let value =
                results.get(tensor).ok_or_else(|| Error::invalid(format!("output '{name}'"), cause))?;
            outputs.insert(name.clone(), value.clone());
        }
        let names = file.nodes().flat_map(|node| node.inputs().chain(node.outputs()));
        let largest = names
            .filter_map(|name| Some((name.to_owned(), *largest.get(&imported.tensor(name)?)?)))
            .collect();
        Ok(Self { inputs, outputs, largest })
    }
}
