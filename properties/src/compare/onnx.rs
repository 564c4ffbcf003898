//! A comparison of an ONNX model, by the file's own names.

use tilewright::model::{Anchor, Model, Options, TensorId};
use tilewright::onnx::{File, ImportOptions, Imported};
use tilewright::{Array, Error, Result};

use super::{Account, Comparison, seeded_inputs};

/// What a model is compared on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Inputs<'a> {
    /// An array for each input, by name and in the file's type.
    Given(&'a [(String, Array)]),
    /// The [`seeded_inputs`] of this seed.
    Seeded(u64),
}

/// A [`Comparison`] of the model that `import` makes of `file`, with [`progress`](Comparison::on_progress).
///
/// The f64 run is of the file as it stands, so under [`ImportOptions::half`] the gathered error includes the rounding
/// of its weights and inputs.
///
/// # Errors
/// If the file or the inputs are refused, or as [`Comparison::run`].
pub fn onnx(
    file: &File,
    import: &ImportOptions,
    options: &Options,
    inputs: Inputs,
    progress: impl Fn(f64, &str) + Sync,
) -> Result<Account> {
    progress(0.0, "importing the model");
    let given = if let Inputs::Given(given) = inputs { given } else { &[] };
    let import =
        given.iter().fold(import.clone(), |import, (name, values)| import.input(name, values.clone()));
    let (imported, original) = (file.import(&import)?, file.import(&import.half(false))?);
    let values: Vec<Array> = match inputs {
        Inputs::Given(given) => {
            imported.inputs().iter().map(|(name, _)| named(given, name)).collect::<Result<_>>()?
        }
        Inputs::Seeded(seed) => {
            seeded_inputs(original.model(), seed)?.into_iter().map(|(_, values)| values).collect()
        }
    };
    let bound = |imported: &Imported| -> Vec<(TensorId, Array)> {
        imported.inputs().iter().map(|&(_, input)| input).zip(values.iter().cloned()).collect()
    };
    let (model, original_inputs) = (anchored(&imported)?, bound(&original));
    let comparison = Comparison::new(&model, options).original(original.model(), &original_inputs);
    let mut account = comparison.on_progress(progress).run(&bound(&imported))?;
    for output in &mut account.outputs {
        // A tensor that several nodes pass on unchanged carries the first of its names.
        let declared = imported.outputs().iter().find(|&&(_, tensor)| tensor == output.tensor);
        declared.inspect(|(name, _)| output.name.clone_from(name));
    }
    account.notices = imported.notices().to_vec();
    Ok(account)
}

fn named(given: &[(String, Array)], name: &str) -> Result<Array> {
    let missing = || Error::invalid(format!("input '{}'", name.escape_debug()), "no values are given for it");
    given.iter().rfind(|(other, _)| other == name).map(|(_, values)| values.clone()).ok_or_else(missing)
}

fn anchored(imported: &Imported) -> Result<Model> {
    let mut model = imported.model().clone();
    for (name, output) in imported.outputs() {
        // An output that is an input or an initializer has no node, and gets one.
        let made = match model.producer(*output) {
            Ok(_) => *output,
            Err(_) => {
                let copy = model.named(name, |model| model.identity(*output))?;
                model.set_name(copy, name).map(|()| copy)?
            }
        };
        model.anchor(made, Anchor::Final)?;
    }
    Ok(model)
}
