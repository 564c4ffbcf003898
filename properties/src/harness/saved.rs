//! The case file: a version, a property's name and a case, in JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

use super::diagnosis::Diagnosis;
use super::erased::naming_the_field;
use super::watchdog::Watchdog;
use super::{AnyProperty, Error, Report};
use crate::OnnxCase;
use crate::runtime::{self, Runtime};

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Contents<C> {
    /// Set in a generated case that failed for lack of room. Any other case that does is too large.
    #[serde(default, skip_serializing)]
    must_fit: bool,
    version: u64,
    property: String,
    /// Set in a case that another runtime failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    runtime: Option<String>,
    case: C,
}

/// A case read from a file.
#[derive(Clone, Debug)]
pub struct SavedCase {
    path: PathBuf,
    property: String,
    runtime: Option<String>,
    case: Value,
    must_fit: bool,
    watchdog: Watchdog,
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
        let Contents { property, runtime, case, must_fit, .. } = serde_path_to_error::deserialize(&json)
            .map_err(|error| bad(format!("not a case file: {}", naming_the_field(error))))?;
        Ok(Self { path: path.to_owned(), property, runtime, case, must_fit, watchdog: Watchdog::default() })
    }

    /// Sets the [patience](crate::Campaign::patience) of [`replay`](Self::replay).
    #[must_use]
    pub fn patience(mut self, patience: Duration) -> Self {
        self.watchdog.patience = patience;
        self
    }

    /// The name of the property that the case belongs to.
    pub fn property(&self) -> &str {
        &self.property
    }

    /// The other runtime that failed the case, if it was not tilewright.
    pub fn runtime(&self) -> Option<&str> {
        self.runtime.as_deref()
    }

    /// Runs a case that ONNX can express on another runtime, and gives a report if it fails. It is an error if the
    /// runtime declines the case, which then shows nothing.
    pub fn replay_on(&self, runtime: &mut dyn Runtime) -> Result<Option<String>, Error> {
        let report = match &*self.property {
            runtime::PROPERTY => {
                runtime::replay(&self.case, runtime).map(|found| found.map(|it| it.to_string()))
            }
            _ => self.to_onnx()?.try_on(runtime),
        };
        report.map_err(|error| Error::BadCase { path: self.path.clone(), reason: error.to_string() })
    }

    /// The case as an ONNX model with the oracle's outputs, or why ONNX cannot express it.
    pub fn to_onnx(&self) -> Result<OnnxCase, Error> {
        crate::onnx::export(&self.property, &self.case)
            .map_err(|error| Error::BadCase { path: self.path.clone(), reason: error.to_string() })
    }

    /// Runs the case under the one of `properties` that it names. There is a report if it fails, and an error if
    /// it is not valid or is too large to run.
    pub fn replay(&self, properties: &[AnyProperty]) -> Result<Option<Report>, Error> {
        let name = &self.property;
        let bad = |reason: String| Error::BadCase { path: self.path.clone(), reason };
        let property = properties.iter().find(|property| property.name() == name);
        if let Some(runtime) = &self.runtime
            && !property.is_some_and(|property| property.inner.is_of_another_runtime())
        {
            return Err(bad(format!(
                "this case failed on {runtime}, and not on tilewright; `tilewright replay --runtime NAME` runs it there"
            )));
        }
        let property = property.ok_or_else(|| bad(format!("there is no property named {name:?}")))?;
        let valid = property.inner.parse(&self.case).and_then(|case| case.validate());
        valid.map_err(|reason| bad(format!("not a valid `{name}` case: {reason}")))?;
        let diagnosis = Diagnosis { property: &property.inner, watchdog: &self.watchdog };
        let mut report = diagnosis.explain(self.case.clone());
        if let Some(report) = &mut report {
            if report.failure.is_for_lack_of_room() && !self.must_fit {
                let cause = report.summary().trim_start_matches("error: ");
                return Err(bad(format!("the `{name}` case is too large for its device: {cause}")));
            }
            report.path = Some(self.path.clone());
            report.built_in = property.built_in;
        }
        Ok(report)
    }
}

pub(super) fn to_text(property: &str, runtime: Option<&str>, case: &impl Serialize) -> String {
    let (property, runtime) = (property.to_owned(), runtime.map(str::to_owned));
    let contents = Contents { must_fit: false, version: VERSION, property, runtime, case };
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, LinePerField { depth: 0 });
    contents.serialize(&mut serializer).expect("a case serialises to JSON");
    String::from_utf8_lossy(&bytes).into_owned() + "\n"
}

pub(super) fn that_must_fit(case_file: &str) -> String {
    case_file.replacen("\n  \"case\":", "\n  \"must_fit\": true,\n  \"case\":", 1)
}

pub(super) fn case_in(case_file: &str) -> Value {
    serde_json::from_str::<Value>(case_file).unwrap_or_default()["case"].take()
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
