//! What became of each node on another runtime.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tilewright::files::one_line;
use tilewright::onnx::File;
use tilewright::{Array, Result};

use crate::compare::account::{Tolerance, number};
use crate::harness::table;

/// The most notes under the table.
const PRINTED_NOTES: usize = 20;

/// How one node fared on another runtime. The later, the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RuntimeVerdict {
    /// It keeps its bounds.
    Ok,
    /// tilewright cannot import it or bound it.
    Unchecked,
    /// It is outside its bounds, but looser arithmetic explains that.
    Precision,
    /// It differs only where NaN or an infinity is involved.
    Corner,
    /// Nothing explains its result, its type or its shape.
    Wrong,
}

/// One node of a [`RuntimeAccount`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuntimeNode {
    /// Its name, or that of its first output.
    pub name: String,
    /// Its ONNX type.
    pub operator: String,
    /// How it fared.
    pub verdict: RuntimeVerdict,
    /// The relative error that it adds, in the Euclidean norm.
    #[serde(serialize_with = "number")]
    pub own_error: f64,
    /// The largest error of one element, as a share of its bound.
    #[serde(serialize_with = "number")]
    pub worst_error_over_bound: f64,
    /// The elements of its outputs.
    pub elements: u64,
    /// Those that have no bound.
    pub unchecked: u64,
    /// Why the verdict is not `Ok`.
    pub note: Option<String>,
}

/// One output of a [`RuntimeAccount`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuntimeOutput {
    /// Its name.
    pub name: String,
    /// How far it is from the judged run's when no inner tensor is read, so that the runtime is free to fuse nodes.
    #[serde(serialize_with = "number")]
    pub unobserved_error: f64,
}

/// What [`on_runtime`](super::on_runtime) found. `Display` gives a table and a conclusion.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuntimeAccount {
    /// The runtime's name and version.
    pub runtime: String,
    /// The nodes, in the file's order.
    pub nodes: Vec<RuntimeNode>,
    /// The outputs, in the file's order.
    pub outputs: Vec<RuntimeOutput>,
    /// What the outputs' `unobserved_error` is held to.
    pub tolerance: Tolerance,
    /// What a user should be told about the inputs.
    pub notices: Vec<String>,
    /// Where [`save_first_wrong`](Self::save_first_wrong) has saved a node.
    pub folder: Option<PathBuf>,
    /// The first wrong node alone, its inputs and its expected outputs.
    #[serde(skip)]
    pub(super) test_case: Option<(File, Vec<Array>, Vec<Array>)>,
}

impl RuntimeAccount {
    /// Holds the outputs to another tolerance than the default.
    #[must_use]
    pub fn with_tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// The first node whose verdict is [`Wrong`](RuntimeVerdict::Wrong).
    pub fn first_wrong(&self) -> Option<&RuntimeNode> {
        self.nodes.iter().find(|node| node.verdict == RuntimeVerdict::Wrong)
    }

    /// Whether some node was checked, none is wrong, and the outputs keep the tolerance when nothing else is read.
    pub fn passed(&self) -> bool {
        self.first_wrong().is_none() && self.changed().next().is_none() && !self.is_blind()
    }

    fn changed(&self) -> impl Iterator<Item = &RuntimeOutput> {
        self.outputs.iter().filter(|output| !self.tolerance.admits(output.unobserved_error))
    }

    fn is_blind(&self) -> bool {
        !self.nodes.is_empty() && self.nodes.iter().all(|node| node.verdict == RuntimeVerdict::Unchecked)
    }

    /// Saves the first wrong node, if there is one, in ONNX's test layout, with the inputs that it had and the oracle's
    /// outputs. Its folder is within `parent`, and named after its contents.
    pub fn save_first_wrong(&mut self, parent: impl AsRef<Path>) -> Result<()> {
        if let Some((node, (file, inputs, outputs))) = self.first_wrong().zip(self.test_case.as_ref()) {
            let mut hasher = DefaultHasher::new();
            (file.to_bytes(), Vec::from_iter(inputs.iter().map(Array::bytes))).hash(&mut hasher);
            let operator = node.operator.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let folder = parent.as_ref().join(format!("wrong-{operator}-{:08x}", hasher.finish() >> 32));
            file.save_test_case(&folder, inputs, outputs)?;
            self.folder = Some(folder);
        }
        Ok(())
    }
}

impl fmt::Display for RuntimeAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |verdict| match verdict {
            RuntimeVerdict::Wrong => "WRONG".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        let row = |node: &RuntimeNode| {
            let figures = [format!("{:.1e}", node.own_error), format!("{:.2}", node.worst_error_over_bound)];
            let figures =
                figures.map(|it| if node.verdict == RuntimeVerdict::Unchecked { "-".into() } else { it });
            [one_line(&node.name), one_line(&node.operator)]
                .into_iter()
                .chain(figures)
                .chain([word(node.verdict)])
                .collect()
        };
        let header = ["node", "operator", "own error", "worst/bound", "verdict"].map(str::to_owned).to_vec();
        writeln!(f, "{}", table(&Vec::from_iter([header].into_iter().chain(self.nodes.iter().map(row)))))?;

        let mut noted =
            Vec::from_iter(self.nodes.iter().filter_map(|node| Some((node, node.note.as_deref()?))));
        noted.sort_by_key(|(node, note)| {
            (
                std::cmp::Reverse(node.verdict),
                (node.verdict < RuntimeVerdict::Corner).then_some((&node.operator, *note)),
            )
        });
        let groups = noted.chunk_by(|a, b| a.1 == b.1 && a.0.operator == b.0.operator);
        for group in groups.take(PRINTED_NOTES) {
            let (RuntimeNode { name, operator, verdict, .. }, note) = group[0];
            let more = if group.len() > 1 { format!(" and {} more", group.len() - 1) } else { String::new() };
            writeln!(f, "{}", one_line(&format!("{}: '{name}' ({operator}){more}: {note}", word(*verdict))))?;
        }
        for RuntimeOutput { name, unobserved_error } in self.changed() {
            let cause =
                "when no inner tensor is read, so the runtime's optimiser is at fault, or it is not steady";
            writeln!(f, "WRONG: output '{}' changes by {unobserved_error:.1e} {cause}", one_line(name))?;
        }
        if let Some(folder) = &self.folder {
            writeln!(f, "The first wrong node is saved in {}", one_line(&folder.to_string_lossy()))?;
        }
        let count = |verdict| {
            format!(
                "{} {}",
                self.nodes.iter().filter(|it| it.verdict == verdict).count(),
                word(verdict).to_lowercase()
            )
        };
        use RuntimeVerdict as V;
        let counts = [V::Ok, V::Precision, V::Corner, V::Wrong, V::Unchecked].map(count).join(", ");
        let verdict = if self.passed() {
            "Passed"
        } else if self.is_blind() {
            "Nothing was checked"
        } else {
            "FAILED"
        };
        writeln!(f, "{verdict} on {}. Of {} nodes: {counts}.", one_line(&self.runtime), self.nodes.len())
    }
}
