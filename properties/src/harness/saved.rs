//! The case file: a version, a property's name and a case, in JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

use super::{AnyProperty, Error, Report};
use crate::OnnxCase;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Contents<C> {
    version: u64,
    property: String,
    case: C,
}

/// A case read from a file.
#[derive(Clone, Debug)]
pub struct SavedCase {
    path: PathBuf,
    property: String,
    case: Value,
}

impl SavedCase {
    /// Reads a case file of at most 16 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bad = |reason: String| Error::BadCase { path: path.to_owned(), reason };
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        if read.map_err(Error::io(path))? as u64 > MAX_BYTES {
            return Err(bad(format!("a case file may hold at most {} MiB", MAX_BYTES >> 20)));
        }
        let not_a_case = |error| bad(format!("not a case file: {error}"));
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(not_a_case)?;
        // A later version may have other fields, so its number is looked at first.
        if let Some(version) = json.get("version").filter(|version| **version != VERSION) {
            return Err(bad(format!(
                "the file has version {version}, and this release reads version {VERSION}"
            )));
        }
        let Contents { property, case, .. } = serde_json::from_value(json).map_err(not_a_case)?;
        Ok(Self { path: path.to_owned(), property, case })
    }

    /// The name of the property that the case belongs to.
    pub fn property(&self) -> &str {
        &self.property
    }

    /// The case as an ONNX model with the oracle's outputs, or why ONNX cannot express it.
    pub fn to_onnx(&self) -> Result<OnnxCase, Error> {
        crate::onnx::export(&self.property, &self.case)
            .map_err(|error| Error::BadCase { path: self.path.clone(), reason: error.to_string() })
    }

    /// Runs the case under the one of `properties` that it names. There is a report if it fails.
    pub fn replay(&self, properties: &[AnyProperty]) -> Result<Option<Report>, Error> {
        let name = &self.property;
        let bad = |reason: String| Error::BadCase { path: self.path.clone(), reason };
        let property = properties.iter().find(|property| property.name() == name);
        let property = property.ok_or_else(|| bad(format!("there is no property named {name:?}")))?;
        let outcome = property.inner.replay(&self.case);
        let mut report = outcome.map_err(|reason| bad(format!("not a valid `{name}` case: {reason}")))?;
        if let Some(report) = &mut report {
            report.path = Some(self.path.clone());
            report.built_in = property.built_in;
        }
        Ok(report)
    }
}

pub(super) fn to_text(property: &str, case: &impl Serialize) -> String {
    let contents = Contents { version: VERSION, property: property.to_owned(), case };
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, LinePerField { depth: 0 });
    contents.serialize(&mut serializer).expect("a case serialises to JSON");
    String::from_utf8_lossy(&bytes).into_owned() + "\n"
}

/// Gives each of the case's own fields one line, however much is in it.
struct LinePerField {
    depth: usize,
}

impl LinePerField {
    const BROKEN_LEVELS: usize = 2;
}

impl Formatter for LinePerField {
    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        write!(out, "{{")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        if self.depth < Self::BROKEN_LEVELS {
            write!(out, "\n{}}}", "  ".repeat(self.depth))
        } else {
            write!(out, "}}")
        }
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        if self.depth <= Self::BROKEN_LEVELS {
            write!(out, "{}\n{}", if first { "" } else { "," }, "  ".repeat(self.depth))
        } else {
            self.begin_array_value(out, first)
        }
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        write!(out, ": ")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        write!(out, "{}", if first { "" } else { ", " })
    }
}
