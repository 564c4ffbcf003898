//! One fault of a runtime: its report, its folder, and its replay.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use tilewright::files::one_line;
use tilewright::onnx::File;
use tilewright::{Array, Error, Result};

use super::case::Case;
use super::cause::Cause;
use super::contract::{Runtime, ask};
use super::judge::{Fault, Severity, Verdict, judge};
use super::problem::Problem;
use crate::data::hash;
use crate::harness::{for_the_shell, write_whole};

/// What a case file names in place of a property.
pub(crate) const PROPERTY: &str = "runtime";
/// The most of a runtime's message that goes into a summary.
const SUMMARY_CHARACTERS: usize = 240;

/// A fault of a runtime, shrunk. `Display` gives the whole report, in Markdown.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// The ONNX types of the nodes of its model, in order.
    pub operators: Vec<String>,
    /// The operators and the features that it needs, such as `LSTM:P`, as [`Survey::known`](super::Survey::known)
    /// takes them.
    pub id: String,
    /// The model and what goes wrong, in a line.
    pub summary: String,
    /// For a corner, which one. For precision, the looser arithmetic that explains it.
    pub reason: Option<String>,
    /// Where it is saved in ONNX's test layout, with `report.md` and `case.json`.
    pub folder: Option<PathBuf>,
    /// How many cases came down to it.
    pub cases: u64,
    #[serde(skip)]
    runtime: String,
    #[serde(skip)]
    account: String,
    #[serde(skip)]
    listing: String,
    #[serde(skip)]
    pub(super) case: Case,
    #[serde(skip)]
    pub(super) cause: Cause,
}

impl Finding {
    pub(super) fn new(runtime: String, problem: &Problem, fault: Fault, cause: Cause) -> Self {
        let Fault { severity, reason, account, .. } = fault;
        let what: String =
            account.lines().next().unwrap_or_default().chars().take(SUMMARY_CHARACTERS).collect();
        let why = reason.as_ref().map(|reason| format!("; {reason}")).unwrap_or_default();
        Self {
            severity,
            operators: problem.case.operators(),
            id: cause.to_string(),
            summary: one_line(&format!("{}: {what}{why}", problem.outline())),
            reason,
            folder: None,
            cases: 1,
            runtime,
            account,
            listing: problem.listing(),
            case: problem.case.clone(),
            cause,
        }
    }

    /// Writes a folder in `parent` that is named after its contents, so that it replaces no other finding.
    pub(super) fn save(&mut self, parent: &Path) -> Result<()> {
        let case = json!({ "version": 1, "property": PROPERTY, "runtime": self.runtime, "case": self.case });
        let case = format!("{case:#}\n");
        let folder =
            parent.join(format!("{}-{}-{:08x}", self.severity, self.operators.join("-"), hash(&case) >> 32));
        let (file, inputs, outputs) = problem_of(&self.case)?.test_case()?;
        file.save_test_case(&folder, &inputs, &outputs)?;
        self.folder = Some(folder.clone());
        let write = |name, text: &str| {
            write_whole(&folder, &folder.join(name), text)
                .map_err(|cause| Error::invalid(folder.join(name).display().to_string(), cause.to_string()))
        };
        write("case.json", &case).and_then(|()| write("report.md", &self.to_string()))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = |f: &mut fmt::Formatter<'_>, text: &str| {
            text.lines().try_for_each(|line| writeln!(f, "{}", format!("    {}", one_line(line)).trim_end()))
        };
        writeln!(f, "## {}: {} on {}\n", self.severity, self.id, one_line(&self.runtime))?;
        block(f, &self.account)?;
        if let Some(reason) = &self.reason {
            writeln!(f, "\nNote that {reason}.")?;
        }
        writeln!(f, "\nThe model (tilewright {}):\n", env!("CARGO_PKG_VERSION"))?;
        block(f, &self.listing)?;
        self.folder.as_ref().map_or(Ok(()), |folder| {
            writeln!(f, "\nIts folder holds it with its inputs and the expected outputs. To replay it:\n")?;
            block(
                f,
                &format!("tilewright replay {} --runtime NAME", for_the_shell(&folder.join("case.json"))),
            )
        })
    }
}

fn problem_of(case: &Case) -> Result<Problem> {
    Problem::new(case).map_err(|cause| Error::invalid(format!("not a valid `{PROPERTY}` case"), cause))
}

fn parse(case: &Value) -> Result<Problem> {
    let case = serde_path_to_error::deserialize(case);
    problem_of(
        &case.map_err(|cause| Error::invalid(format!("not a valid `{PROPERTY}` case"), cause.to_string()))?,
    )
}

/// Runs a saved case, and gives its finding if it fails.
pub(crate) fn replay(case: &Value, runtime: &mut dyn Runtime) -> Result<Option<Finding>> {
    let problem = parse(case)?;
    let (model, inputs) = problem.model();
    match judge(&problem, ask(runtime, &model, &inputs)) {
        Verdict::Passed => Ok(None),
        Verdict::Declined(message) => {
            Err(Error::unsupported(format!("{} declines it", runtime.name()), message))
        }
        Verdict::Failed(fault) => {
            let (operators, symptom) = (problem.case.operators(), fault.symptom.clone());
            let cause = Cause { operators, needs: Default::default(), symptom };
            Ok(Some(Finding::new(runtime.name(), &problem, fault, cause)))
        }
    }
}

/// A saved case's model, inputs and expected outputs.
pub(crate) fn to_onnx(case: &Value) -> Result<(File, Vec<Array>, Vec<Array>)> {
    parse(case)?.test_case()
}
