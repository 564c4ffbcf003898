//! A user's model on another runtime, node by node.
//!
//! The runtime runs the model with every tensor as an output. Each node is then imported alone and worked out in f64
//! from the inputs that the runtime itself gave it, so a fault shows at its own node and no error gathers.

mod account;
mod judge;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use account::{RuntimeAccount, RuntimeNode, RuntimeOutput, RuntimeVerdict};
use judge::{Tensors, judge, test_case};
use rayon::prelude::*;
use tilewright::onnx::{File, ImportOptions, Inputs, Node};
use tilewright::{Array, Error, Result};

use super::account::Tolerance;
use super::distance::Distance;
use super::inputs::seeded_inputs;
use crate::runtime::{Runtime, ask};

/// Runs `file` on `runtime`, and judges each node on its own inputs. `progress` gets the share that is done.
///
/// If no `inputs` are given, it runs on the [`seeded_inputs`] of `seed`, in the shapes that `import` settles.
///
/// # Errors
/// If only some inputs are given, or the runtime does not run the model. A node that tilewright cannot import is no
/// error, but unchecked.
pub fn on_runtime(
    file: &File,
    import: &ImportOptions,
    inputs: &Inputs,
    seed: u64,
    runtime: &mut dyn Runtime,
    progress: impl Fn(f64) + Sync,
) -> Result<RuntimeAccount> {
    let mut notices = Vec::new();
    let given = given(file, import, inputs, seed, &mut notices)?;
    let mut run = |file: &File, how: &str| {
        let what = format!("{} does not run the model{how}", runtime.name());
        let answer = ask(runtime, &file.to_bytes(), &given).map_err(|refusal| refusal.to_string());
        let names = file.outputs();
        let counted = answer.and_then(|outputs| match outputs.len() == names.len() {
            true => Ok(Tensors::from_iter(names.into_iter().zip(outputs))),
            false => Err(format!("it gives {} outputs, not {}", outputs.len(), names.len())),
        });
        counted.map_err(|cause| Error::invalid(what, cause))
    };
    let unobserved = run(file, "")?;
    let observed = file.with_further_outputs(file.nodes().flat_map(Node::outputs));
    let mut tensors = run(&observed, " with every tensor as an output")?;
    let output = |name: String| {
        let (judged, other) = (&tensors[&name], &unobserved[&name]);
        let is_alike = judged.shape() == other.shape() && judged.dtype() == other.dtype();
        let distance = || Distance::between(&other.into(), &judged.into()).relative;
        RuntimeOutput { unobserved_error: if is_alike { distance() } else { f64::INFINITY }, name }
    };
    let outputs = file.outputs().into_iter().map(output).collect();
    tensors.extend(given);

    let (all, done) = (Vec::from_iter(file.nodes()), AtomicUsize::new(0));
    let judge = |&node: &Node| {
        let account = judge(node, &tensors);
        progress((done.fetch_add(1, Ordering::Relaxed) + 1) as f64 / all.len() as f64);
        account
    };
    let nodes: Vec<_> = all.par_iter().map(judge).collect();
    let first_wrong = nodes.iter().position(|node| node.verdict == RuntimeVerdict::Wrong);
    let test_case = first_wrong.map(|index| test_case(all[index], &tensors)).transpose()?;
    let (runtime, tolerance) = (runtime.name(), Tolerance::default());
    Ok(RuntimeAccount { runtime, nodes, outputs, tolerance, notices, folder: None, test_case })
}

/// The inputs in the file's order and types, and then those that replace initializers.
fn given(
    file: &File,
    import: &ImportOptions,
    inputs: &Inputs,
    seed: u64,
    notices: &mut Vec<String>,
) -> Result<Vec<(String, Array)>> {
    let ports = file.inputs();
    let mut given = Vec::from_iter(inputs.iter().map(|(name, values)| (name.to_owned(), values.clone())));
    if given.is_empty() && !ports.is_empty() {
        notices.push(format!(
            "no inputs are given, so they are made up from seed {seed}; real ones may fare otherwise"
        ));
        let imported = file.import(&import.clone().half(false))?;
        let names = imported.inputs().iter().map(|input| input.0.clone());
        given = names.zip(seeded_inputs(imported.model(), seed)?.into_iter().map(|input| input.1)).collect();
    } else {
        inputs.check_complete()?;
    }
    given.sort_by_key(|(name, _)| ports.iter().position(|port| port.name() == name).unwrap_or(usize::MAX));
    given.into_iter().map(|(name, values)| Ok((name.clone(), file.as_declared(&name, &values)?))).collect()
}
