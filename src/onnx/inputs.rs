//! Values for a file's inputs, from arrays as people save them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::file::decode_tensor;
use super::{File, Port};
use crate::arrays::{ArrayFile, Converted, convert_array};
use crate::error::{Error, Result};
use crate::files::{self, failure};
use crate::numeric::{Array, DType};

/// The most names that a message lists.
const LISTED_NAMES: usize = 12;

/// Arrays for a file's inputs, each in its input's type.
///
/// One floating type is converted to another with a notice, and so is one integer type to another. An integer
/// that would change is refused, as is a finite float that would overflow.
#[derive(Clone, Debug)]
pub struct Inputs {
    required: Vec<Port>,
    /// Inputs that have an initializer to fall back on.
    optional: Vec<Port>,
    arrays: BTreeMap<String, Array>,
    notices: Vec<String>,
    external_files: Vec<PathBuf>,
}

pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> =
        names.into_iter().take(LISTED_NAMES + 1).map(|name| format!("'{name}'")).collect();
    if let Some(last) = names.get_mut(LISTED_NAMES) {
        *last = "and more".into();
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl Inputs {
    /// No arrays yet.
    pub fn new(file: &File) -> Self {
        let (required, optional) = (file.inputs(), file.overridable_inputs());
        Self { required, optional, arrays: BTreeMap::new(), notices: Vec::new(), external_files: Vec::new() }
    }

    /// Reads the arrays of a `.npz` file that are named after inputs, and leaves the rest with a notice. A `.npy`
    /// or `.pb` file serves if the model has one input.
    pub fn read(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let bytes = files::read(path)?;
        if !bytes.starts_with(b"PK")
            && let [only] = &self.required[..]
        {
            return self.decode(only.name().to_owned().as_str(), path, bytes);
        }
        let mut file = ArrayFile::new(path, bytes)?;
        let (known, unknown): (Vec<_>, Vec<_>) =
            file.names().into_iter().partition(|name| self.dtype(name).is_ok());
        let unknown_names = listed(unknown.iter().map(String::as_str));
        if unknown == [""] {
            return Err(failure(path, format!("its array has no name, and {}", self.describe())));
        }
        if known.is_empty() && !self.required.is_empty() {
            return Err(failure(
                path,
                format!("it holds the arrays {unknown_names}, but {}", self.describe()),
            ));
        }
        if !unknown.is_empty() {
            self.notices.push(format!("{}: no input is named {unknown_names}; left unread", path.display()));
        }
        known.iter().try_for_each(|name| {
            let dtype = self.dtype(name)?;
            self.add(name, file.read(name, &|_| dtype)?)
        })
    }

    /// Reads one input from a `.npy` or `.pb` file, or from a `.npz` file that holds its name or only one array.
    pub fn read_one(&mut self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        self.dtype(name)?;
        self.decode(name, path.as_ref(), files::read(path.as_ref())?)
    }

    /// Gives one input.
    pub fn insert(&mut self, name: &str, values: &Array) -> Result<()> {
        let converted = convert_array(values, self.dtype(name)?);
        self.add(name, converted.map_err(|error| error.within(&format!("input '{name}'")))?)
    }

    /// The values given for an input.
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.arrays.get(name)
    }

    /// The inputs given so far, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.arrays.iter().map(|(name, values)| (name.as_str(), values))
    }

    /// Fails with the names of the inputs that still lack values.
    pub fn check_complete(&self) -> Result<()> {
        let missing: Vec<_> =
            self.required.iter().map(Port::name).filter(|name| self.get(name).is_none()).collect();
        match missing.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(format!("missing input {}", listed(missing)), self.describe())),
        }
    }

    /// What a user should be told about the arrays.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The files that the external data of `.pb` files was read from.
    pub fn external_files(&self) -> impl Iterator<Item = &Path> {
        self.external_files.iter().map(PathBuf::as_path)
    }

    pub(super) fn is_optional(&self, name: &str) -> bool {
        self.optional.iter().any(|port| port.name() == name)
    }

    fn decode(&mut self, name: &str, path: &Path, bytes: Vec<u8>) -> Result<()> {
        let is_numpy = path.extension().is_some_and(|suffix| suffix == "npy" || suffix == "npz");
        if !is_numpy && !ArrayFile::recognises(&bytes) {
            let (_, values) = decode_tensor(path, bytes, &mut self.external_files)?;
            return self.insert(name, &values).map_err(|error| error.within(&path.display().to_string()));
        }
        let mut file = ArrayFile::new(path, bytes)?;
        let names = file.names();
        let Some(stored) = names.iter().find(|&stored| stored == name || names.len() == 1) else {
            let names = listed(names.iter().map(String::as_str));
            return Err(failure(path, format!("it holds the arrays {names}, but none named '{name}'")));
        };
        let dtype = self.dtype(name)?;
        let converted = file.read(stored, &|_| dtype);
        self.add(name, converted.map_err(|error| error.within(&format!("input '{name}'")))?)
    }

    fn add(&mut self, name: &str, Converted { array, from }: Converted) -> Result<()> {
        if self.arrays.contains_key(name) {
            return Err(Error::invalid(format!("input '{name}'"), "it is given twice"));
        }
        self.notices
            .extend(from.map(|from| format!("input '{name}' is converted from {from} to {}", array.dtype())));
        self.arrays.insert(name.into(), array);
        Ok(())
    }

    fn dtype(&self, name: &str) -> Result<DType> {
        let port = self.required.iter().chain(&self.optional).find(|port| port.name() == name);
        port.map(Port::dtype)
            .ok_or_else(|| Error::invalid(format!("there is no input '{name}'"), self.describe()))
    }

    fn describe(&self) -> String {
        format!("the model's inputs are {}", listed(self.required.iter().map(Port::name)))
    }
}
