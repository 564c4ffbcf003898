//! Folders in ONNX's test layout: `model.onnx`, and `test_data_set_N/{input,output}_N.pb`.

use std::path::{Path, PathBuf};

use super::{File, ImportOptions, Inputs, Runner, read_tensor};
use crate::error::{Error, Result};
use crate::files::failure;
use crate::model::Options;
use crate::numeric::{Array, DType, rounded_to_odd};

const MODEL: &str = "model.onnx";
/// How far below the given folder cases are looked for.
const MAX_DEPTH: usize = 8;

/// A model with inputs and the outputs expected of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestCase {
    folder: PathBuf,
}

/// How far a float may be from the expected one: `absolute + relative |expected|`, or two steps of its
/// own type for an f16 or a bf16.
///
/// These are the terms of whoever wrote the case. The default is ONNX's: relative 1e-3, absolute 1e-7.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { relative: 1e-3, absolute: 1e-7 }
    }
}

impl Tolerance {
    /// Sets the part that grows with the expected value.
    pub fn relative(self, relative: f64) -> Self {
        Self { relative, ..self }
    }

    /// Sets the part that does not.
    pub fn absolute(self, absolute: f64) -> Self {
        Self { absolute, ..self }
    }

    /// How the actual array differs from the expected one, if it does.
    fn difference(self, actual: &Array, expected: &Array) -> Option<String> {
        let describe = |array: &Array| format!("{} {:?}", array.dtype(), array.shape());
        if describe(actual) != describe(expected) {
            return Some(format!("it is {}, but {} is expected", describe(actual), describe(expected)));
        }
        if actual == expected {
            return None;
        }
        let dtype = actual.dtype();
        let elements = actual.bytes().chunks(dtype.size()).zip(expected.bytes().chunks(dtype.size()));
        let (mut wrong, mut worst) = (0, (0, 0f64));
        for (position, ((got, wanted), (own, other))) in
            actual.iter_f64().zip(expected.iter_f64()).zip(elements).enumerate()
        {
            if own == other || (dtype.is_float() && self.accepts(got, wanted, dtype)) {
                continue;
            }
            let gap = match dtype.is_integer() && got.abs().max(wanted.abs()) >= 2f64.powi(53) {
                true => whole(actual, position).abs_diff(whole(expected, position)) as f64,
                false => (got - wanted).abs(),
            };
            wrong += 1;
            // A NaN sorts above every number.
            if gap.total_cmp(&worst.1).is_ge() {
                worst = (position, gap);
            }
        }
        let (position, gap) = (wrong > 0).then_some(worst)?;
        let (got, wanted) = (actual.element_text(position), expected.element_text(position));
        let (index, count) = (index_of(position, actual.shape()), actual.len());
        Some(format!(
            "{wrong} of {count} elements differ; the worst, at {index:?}, is {got} and should be {wanted} (off by {gap:.1e})"
        ))
    }

    fn accepts(self, got: f64, wanted: f64, dtype: DType) -> bool {
        if !got.is_finite() || !wanted.is_finite() {
            return got == wanted || (got.is_nan() && wanted.is_nan());
        }
        // Two steps of FP8 are half of the value, and all that gives it is exact.
        let steps = dtype.narrow().filter(|narrow| !narrow.storage_only).map(|narrow| {
            let rank = |x| narrow.encoding.rank(narrow.encoding.nearest(rounded_to_odd(x)));
            rank(got).abs_diff(rank(wanted))
        });
        (got - wanted).abs() <= self.absolute + self.relative * wanted.abs()
            || steps.is_some_and(|steps| steps <= 2)
    }
}

impl TestCase {
    /// The folder itself if it is a case, and otherwise all cases below it, by name. There must be one.
    pub fn find(folder: impl AsRef<Path>) -> Result<Vec<Self>> {
        let (folder, mut found) = (folder.as_ref(), Vec::new());
        collect(folder, MAX_DEPTH, &mut found)?;
        match found.is_empty() {
            true => Err(failure(folder, format!("there is no {MODEL} in it or below it"))),
            false => Ok(found),
        }
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Compiles and runs the model for each data set, and describes each output that is not as expected.
    pub fn run(
        &self,
        import: &ImportOptions,
        options: &Options,
        tolerance: Tolerance,
    ) -> Result<Vec<String>> {
        let file = File::read(self.folder.join(MODEL))?;
        let sets = numbered(&self.folder, "test_data_set_", "")?;
        if sets.is_empty() {
            return Err(failure(&self.folder, "it has no folder test_data_set_0"));
        }
        let mut differences = Vec::new();
        for set in sets {
            let mut inputs = Inputs::new(&file);
            let ports: Vec<_> = file.inputs().iter().map(|port| port.name().to_owned()).collect();
            for (name, values) in tensors(&set, "input_", &ports, |name| inputs.is_optional(name))? {
                inputs.insert(&name, &values)?;
            }
            let expected = tensors(&set, "output_", &file.outputs(), |_| false)?;
            if expected.is_empty() {
                return Err(failure(&set, "it has no file output_0.pb"));
            }
            let imported = file.import(&import.clone().inputs(&inputs))?;
            inputs.check_complete()?;
            let outputs = Runner::new(imported, options)?.run(&inputs)?;
            for (name, expected) in expected {
                let actual = outputs.iter().find(|output| output.0 == name);
                let (_, actual) =
                    actual.ok_or_else(|| Error::Unknown { kind: "output", name: name.clone() })?;
                let set = set.file_name().unwrap_or_default().display();
                differences.extend(
                    tolerance.difference(actual, &expected).map(|how| format!("{set}, '{name}': {how}")),
                );
            }
        }
        Ok(differences)
    }
}

/// An integer element, which an f64 may not hold.
fn whole(array: &Array, position: usize) -> i128 {
    array.element_text(position).parse().expect("an integer prints as one")
}

/// The index along each axis of a row-major position.
fn index_of(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
        .collect()
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> =
        listing.map_err(|cause| failure(folder, format!("it cannot be listed: {cause}")))?;
    paths.sort();
    Ok(paths)
}

fn collect(folder: &Path, depth: usize, found: &mut Vec<TestCase>) -> Result<()> {
    let entries = entries(folder)?;
    if entries.contains(&folder.join(MODEL)) || !numbered(folder, "test_data_set_", "")?.is_empty() {
        found.push(TestCase { folder: folder.into() });
    } else if depth > 0 {
        // A link may name a case, but is not searched, since it could lead back here.
        let below = |path: &PathBuf| if path.is_symlink() { 0 } else { depth - 1 };
        entries.iter().filter(|path| path.is_dir()).try_for_each(|path| collect(path, below(path), found))?;
    }
    Ok(())
}

fn number_of(path: &Path, prefix: &str, suffix: &str) -> Option<usize> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

/// The entries named `{prefix}N{suffix}`, by rising N.
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| number_of(path, prefix, suffix).is_some());
    paths.sort_by_key(|path| number_of(path, prefix, suffix));
    Ok(paths)
}

/// A data set's inputs or outputs. A tensor goes by its own name if the model has that, and else by its number.
fn tensors(
    set: &Path,
    prefix: &str,
    names: &[String],
    is_also_known: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Array)>> {
    let read = |path: &PathBuf| {
        let (own, values) = read_tensor(path)?;
        if names.contains(&own) || is_also_known(&own) {
            return Ok((own, values));
        }
        let name = number_of(path, prefix, ".pb").and_then(|number| names.get(number));
        Ok((
            name.ok_or_else(|| failure(path, format!("the model has only {}", names.len())))?.clone(),
            values,
        ))
    };
    numbered(set, prefix, ".pb")?.iter().map(read).collect()
}
