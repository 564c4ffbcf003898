//! A comparison of an ONNX model, by the file's own names.

use std::collections::HashMap;

use tilewright::model::{Options, TensorId};
use tilewright::onnx::{File, ImportOptions, Imported, Inputs};
use tilewright::{Array, Result};

use super::reference::Original;
use super::{Account, Comparison, seeded_inputs};

/// A [`Comparison`] of the model that `import` makes of `file`, with [`progress`](Comparison::on_progress). If no
/// `inputs` are given, it runs on the [`seeded_inputs`] of `seed`.
///
/// The f64 run is of the file as it stands, so under [`ImportOptions::half`] or a precision the gathered error includes the rounding
/// of its weights and inputs. [`Account::with_tolerance`] holds the outputs to another tolerance than the default.
///
/// # Errors
/// If the file is refused, if only some inputs are given, or as [`Comparison::run`].
pub fn onnx(
    file: &File,
    import: &ImportOptions,
    options: &Options,
    inputs: &Inputs,
    seed: u64,
    progress: impl Fn(f64, &str) + Sync,
) -> Result<Account> {
    progress(0.0, "importing the model");
    let import = import.clone().inputs(inputs);
    let (imported, original) = match import.is_in_file_types() {
        true => file.import(&import).map(|imported| (imported.clone(), imported))?,
        false => (file.import(&import)?, file.import(&import.in_file_types())?),
    };
    let mut notices = imported.notices().to_vec();
    let values: Vec<Array> = if inputs.iter().next().is_none() && !imported.inputs().is_empty() {
        notices.push(format!(
            "no inputs are given, so they are made up from seed {seed}; real ones may fare otherwise"
        ));
        seeded_inputs(original.model(), seed)?.into_iter().map(|(_, values)| values).collect()
    } else {
        inputs.check_complete()?;
        imported.inputs().iter().filter_map(|(name, _)| inputs.get(name).cloned()).collect()
    };
    let bound = |imported: &Imported| -> Vec<(TensorId, Array)> {
        imported.inputs().iter().map(|&(_, input)| input).zip(values.iter().cloned()).collect()
    };

    let (model, original_inputs) = (imported.with_outputs_anchored()?, bound(&original));
    // A tensor that nodes pass on unchanged carries the first of its names, which need not be the same in both models.
    let find = |name, shape| original.tensor(name).filter(|&same| original.model().shape(same) == Ok(shape));
    let mut in_f64 = Original::paired(&model, original.model(), &original_inputs, find);
    let outputs = imported.outputs().iter().zip(original.outputs());
    in_f64.tensors.extend(outputs.map(|((_, output), (_, same))| (*output, *same)));
    let comparison = Comparison { original: Some(in_f64), ..Comparison::new(&model, options) };
    let mut account = comparison.on_progress(progress).run(&bound(&imported))?;
    let names: HashMap<_, _> = imported.outputs().iter().rev().map(|(name, tensor)| (tensor, name)).collect();
    for output in &mut account.outputs {
        output.name.clone_from(names[&output.tensor]);
    }
    let modules: HashMap<_, _> =
        file.nodes().filter_map(|node| Some((node.name(), node.module()?))).collect();
    for node in &mut account.nodes {
        node.module = modules.get(node.name.as_str()).cloned();
    }
    Ok(Account { notices, ..account })
}
