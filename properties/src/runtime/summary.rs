//! What a survey found, and what became of its cases.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tilewright::files::one_line;

use super::finding::Finding;
use super::judge::Severity;

/// What became of some cases. Only those that passed were run and found right.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Cases whose results keep their bounds.
    pub passed: u64,
    /// Cases that came down to a finding, or to a known fault.
    pub failed: u64,
    /// Cases that the runtime says it does not support, or that raise an error as all of their operator and types do.
    pub unsupported: u64,
    /// What it said of the first of those.
    pub first_refusal: Option<String>,
}

impl Tally {
    /// All of them.
    pub fn cases(&self) -> u64 {
        self.passed + self.failed + self.unsupported
    }
}

/// The result of a [`Survey`](super::Survey). `Display` gives a line or two for each serious finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The runtime's name and version.
    pub runtime: String,
    /// The survey's seed.
    pub seed: u64,
    /// The newest opset that the runtime loads, and so the newest in any case.
    pub opset: u32,
    /// Each fault once, the most severe first.
    pub findings: Vec<Finding>,
    /// Those that were listed as known.
    pub known: Vec<Finding>,
    /// All cases, not counting those run to shrink.
    pub total: Tally,
    /// The cases of each operator alone, and under `models` those of several nodes.
    pub operators: BTreeMap<String, Tally>,
    /// Whether it was stopped early.
    pub interrupted: bool,
}

impl Summary {
    /// Whether no finding is a crash or a wrong result.
    pub fn passed(&self) -> bool {
        !self.findings.iter().any(|finding| finding.severity.is_serious())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut minor: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for Finding { severity, id, summary, reason, folder, operators, .. } in &self.findings {
            if severity.is_serious() {
                writeln!(f, "{severity}  {id}\n       {summary}")?;
                folder.iter().try_for_each(|it| writeln!(f, "       {}", one_line(&it.to_string_lossy())))?;
            } else {
                minor.entry((severity, reason)).or_default().extend(operators.iter().map(String::as_str));
            }
        }
        for ((severity, reason), operators) in minor {
            writeln!(
                f,
                "{severity}: {}\n       {}",
                reason.as_deref().unwrap_or_default(),
                operators.join(", ")
            )?;
        }
        if !self.known.is_empty() {
            writeln!(f, "known: {}", Vec::from_iter(self.known.iter().map(|it| it.id.as_str())).join(" "))?;
        }
        let never = self.operators.iter().filter(|(_, tally)| tally.passed + tally.failed == 0);
        let never = Vec::from_iter(never.map(|(name, _)| name.as_str()));
        if !never.is_empty() {
            writeln!(f, "never run, so not checked: {}", never.join(", "))?;
        }
        let Tally { passed, failed, unsupported, .. } = self.total;
        let ending = if self.interrupted { ", interrupted" } else { "" };
        writeln!(f, "\n{}, up to opset {}, seed {}{ending}", one_line(&self.runtime), self.opset, self.seed)?;
        writeln!(
            f,
            "{} cases: {passed} passed, {failed} failed, {unsupported} unsupported",
            self.total.cases()
        )?;
        let count = |severity| {
            format!(
                "{} {severity}",
                self.findings.iter().filter(|finding| finding.severity == severity).count()
            )
        };
        let counts = [Severity::Wrong, Severity::Crash, Severity::Corner, Severity::Precision].map(count);
        writeln!(f, "{} findings: {}", self.findings.len(), counts.join(", "))
    }
}
