//! A model's file and the arrays for its inputs.

use std::mem::take;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tilewright::Array;
use tilewright::model::{Anchor, Plan};
use tilewright::onnx::{File, ImportOptions, Imported, Inputs};

use crate::device::DeviceArgs;
use crate::host;
use crate::outputs::{Kind, Output};
use crate::terminal::notify;

#[derive(clap::Args)]
pub struct InputArgs {
    /// An archive whose arrays are named as the model's inputs
    #[arg(long, value_name = "IN.npz")]
    inputs: Vec<PathBuf>,
    /// One input, from a .npy or .pb file; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    input: Vec<String>,
}

/// A model as it was read, with the inputs that were given, which may not be all.
pub struct Loaded {
    pub file: File,
    pub inputs: Inputs,
}

/// Names the model's file in an error.
pub fn within<T>(model: &Path, result: Result<T, impl Into<anyhow::Error>>) -> anyhow::Result<T> {
    result.map_err(|error| error.into().context(model.display().to_string()))
}

impl InputArgs {
    /// Reads the model and the arrays, and prints the notices.
    pub fn load(&self, model: &Path) -> anyhow::Result<Loaded> {
        self.load_for(model, None)
    }

    /// As [`Self::load`], and refuses an output that would replace a file of another kind that is read here.
    pub fn load_for(&self, model: &Path, output: Option<&Output>) -> anyhow::Result<Loaded> {
        self.read(model, output, true)
    }

    /// As [`Self::load_for`], for a command that has several outputs, and reads the arrays in `further` too.
    pub fn load_for_all(
        &self,
        model: &Path,
        outputs: &[&Output],
        further: Option<&Path>,
    ) -> anyhow::Result<Loaded> {
        let loaded = self.load(model)?;
        let external = loaded.file.external_files().chain(loaded.inputs.external_files());
        let mut read =
            Vec::from_iter(external.map(|path| (path, Kind::ExternalData)).chain([(model, Kind::Model)]));
        read.extend(self.paths().chain(further).map(|path| (path, Kind::Arrays)));
        for (at, output) in outputs.iter().enumerate() {
            read.iter().try_for_each(|&(path, kind)| output.spare(path, kind))?;
            outputs[..at].iter().try_for_each(|earlier| earlier.avoid(output))?;
        }
        Ok(loaded)
    }

    /// The files that may hold arrays. Of `NAME=FILE`, either side may hold an equals sign of its own.
    fn paths(&self) -> impl Iterator<Item = &Path> {
        let single = self
            .input
            .iter()
            .flat_map(|pair| pair.match_indices('=').map(|(at, _)| Path::new(&pair[at + 1..])));
        self.inputs.iter().map(PathBuf::as_path).chain(single)
    }

    /// As [`Self::load_for`], with only the part of the model that these outputs need, if any are named.
    pub fn load_part(
        &self,
        model: &Path,
        output: Option<&Output>,
        names: &[String],
    ) -> anyhow::Result<Loaded> {
        let (mut file, hosted) = read_model(model, output, false)?;
        if !names.is_empty() {
            file = within(model, file.with_only_outputs(names.iter().map(String::as_str)))?;
        }
        within(model, file.check_supported())?;
        Ok(Loaded { inputs: self.read_inputs(&file, &hosted, &self.inputs, output)?, file })
    }

    /// As [`Self::load`], for another runtime, which may have operators that we lack.
    pub fn load_any(&self, model: &Path) -> anyhow::Result<Loaded> {
        self.read(model, None, false)
    }

    /// The model, and a set of inputs for each archive. Those that are given singly are in every set.
    pub fn load_samples(&self, model: &Path, output: Option<&Output>) -> anyhow::Result<(File, Vec<Inputs>)> {
        let (file, hosted) = read_model(model, output, true)?;
        let archives = if self.inputs.is_empty() { vec![&[][..]] } else { self.inputs.chunks(1).collect() };
        let samples = archives.into_iter().map(|archives| self.read_inputs(&file, &hosted, archives, output));
        let samples = samples.collect::<anyhow::Result<_>>()?;
        Ok((file, samples))
    }

    fn read(&self, model: &Path, output: Option<&Output>, must_be_supported: bool) -> anyhow::Result<Loaded> {
        let (file, hosted) = read_model(model, output, must_be_supported)?;
        Ok(Loaded { inputs: self.read_inputs(&file, &hosted, &self.inputs, output)?, file })
    }

    fn read_inputs(
        &self,
        file: &File,
        hosted: &[(String, Array)],
        archives: &[PathBuf],
        output: Option<&Output>,
    ) -> anyhow::Result<Inputs> {
        let spare = |input: &Path, kind| spare(output, input, kind);
        let mut inputs = Inputs::new(file);
        hosted.iter().try_for_each(|(name, values)| inputs.insert(name, values))?;
        for path in archives {
            spare(path, Kind::Arrays)?;
            inputs.read(path)?;
        }
        let ports = file.inputs();
        for pair in &self.input {
            // Either side may hold an equals sign of its own.
            let declared = ports
                .iter()
                .find_map(|port| Some((port.name(), pair.strip_prefix(port.name())?.strip_prefix('=')?)));
            let parts = declared.or(pair.split_once('='));
            let (name, path) = parts.with_context(|| format!("--input {pair}: expected NAME=FILE"))?;
            spare(Path::new(path), Kind::Arrays)?;
            inputs.read_one(name, path)?;
        }
        file.external_files()
            .chain(inputs.external_files())
            .try_for_each(|path| spare(path, Kind::ExternalData))?;
        notify(inputs.notices());
        Ok(inputs)
    }
}

fn spare(output: Option<&Output>, input: &Path, kind: Kind) -> anyhow::Result<()> {
    output.map_or(Ok(()), |output| output.spare(input, kind))
}

/// The model, and the arrays that a host has handed over.
fn read_model(
    model: &Path,
    output: Option<&Output>,
    must_be_supported: bool,
) -> anyhow::Result<(File, Vec<(String, Array)>)> {
    spare(output, model, Kind::Model)?;
    let (given, arrays) = host::with(|host| (host.model.take(), take(&mut host.arrays))).unwrap_or_default();
    let file = given.map_or_else(|| File::read(model), Ok)?;
    if must_be_supported {
        within(model, file.check_supported())?;
    }
    Ok((file, arrays))
}

/// What a page about a model is called. Most exports are `model.onnx`, so the folder is named too.
pub fn title(model: &Path) -> String {
    let path = std::path::absolute(model).unwrap_or(model.into());
    let parts = Vec::from_iter(path.iter().skip(1).map(|part| part.to_string_lossy()));
    parts[parts.len().saturating_sub(2)..].join("/")
}

impl Loaded {
    /// Imports the model for the shapes of the given inputs, and prints the notices.
    pub fn import(&self, device: &DeviceArgs) -> tilewright::Result<Imported> {
        let imported = self.file.import(&device.import_options().inputs(&self.inputs))?;
        notify(imported.notices());
        Ok(imported)
    }

    /// The options of `device`, with this many samples in a batch of each given input.
    pub fn options_for_batches(&self, device: &DeviceArgs, batch: Option<NonZeroUsize>) -> ImportOptions {
        self.inputs.iter().fold(device.import_options(), |options, (name, samples)| {
            match batch.zip(samples.shape().get(1..)) {
                Some((batch, rest)) => options.input_shape(name, &[&[batch.get()], rest].concat()),
                None => options,
            }
        })
    }

    /// The model as it would run on so many batches at a time.
    pub fn plan(&self, device: &DeviceArgs, batches: usize) -> anyhow::Result<Plan> {
        let imported = self.import(device)?;
        let mut model = imported.model().clone();
        let anchor = if batches == 1 { Anchor::Final } else { Anchor::All };
        imported.outputs().iter().try_for_each(|&(_, output)| model.anchor(output, anchor))?;
        Ok(Plan::new(&model, &device.options()?.batches_per_step(batches))?)
    }
}
