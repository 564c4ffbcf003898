//! An account as a table, and what it comes to.

use std::collections::BTreeSet;
use std::fmt;

use super::{Account, Element, Elements, NodeAccount, OutputAccount, Verdict};
use crate::harness::table;

/// The summary names this many nodes of a kind; the table has them all.
const NAMED: usize = 5;
const LATER: usize = 2;
/// A model of no more nodes is shown whole.
const SHORT_MODEL: usize = 20;

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Inherits => "inherits",
            Self::Unchecked => "unchecked",
            Self::Infinity => "INFINITY",
            Self::Nan => "NAN",
            Self::Overflow => "OVERFLOW",
            Self::Wrong => "WRONG",
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, dtype, index, device, oracle, .. } = self;
        write!(f, "{} gives {:?} in {dtype} at {index:?}", op.escape_debug(), *device as f32)?;
        let alike = device == oracle || (device.is_nan() && oracle.is_nan());
        if alike { Ok(()) } else { write!(f, ", for {oracle:.7e}") }
    }
}

pub(super) const COLUMNS: [&str; 9] =
    ["node", "ops", "type", "largest", "own error", "worst/bound", "gathered", "share", "verdict"];

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", self.headline(), self.findings())?;
        let shown = match f.alternate() || self.nodes.len() <= SHORT_MODEL {
            true => Vec::from_iter(self.nodes.iter().filter(|node| !node.is_dull())),
            false => self.notable(),
        };
        let (hidden, header) = (self.nodes.len() - shown.len(), COLUMNS.map(str::to_owned).to_vec());
        write!(f, "{}", table(&Vec::from_iter([header].into_iter().chain(shown.into_iter().map(row)))))?;
        match hidden {
            0 => {}
            _ if f.alternate() || self.nodes.len() <= SHORT_MODEL => {
                writeln!(f, "Not shown: {hidden} nodes on constant integers, such as shapes. All are exact.")?
            }
            _ => writeln!(f, "These nodes matter most. `--all` shows the other {hidden}.")?,
        }
        writeln!(f)?;
        self.write_checks(f)
    }
}

impl NodeAccount {
    fn is_dull(&self) -> bool {
        self.constant && !self.is_float && self.verdict == Verdict::Ok
    }

    /// Its module, which a user knows, and its name, which tells it from the module's other nodes.
    pub(super) fn place(&self) -> String {
        let name = self.name.escape_debug();
        self.module
            .as_ref()
            .map_or_else(|| name.to_string(), |module| format!("{} ({name})", module.escape_debug()))
    }
}

pub(super) fn row(node: &NodeAccount) -> Vec<String> {
    let seen = |figure: String| {
        if node.unchecked > 0 && node.unchecked == node.elements { "-".to_owned() } else { figure }
    };
    let largest =
        node.largest.max(node.overflows.example.as_ref().map_or(0.0, |example| example.oracle.abs()));
    vec![
        node.place(),
        node.ops.join("+").escape_debug().to_string(),
        node.dtype.clone(),
        if largest == 0.0 { "-".to_owned() } else { figure(largest) },
        seen(figure(node.own_error)),
        seen(if node.worst_error_over_bound == 0.0 {
            "exact".to_owned()
        } else {
            percent(node.worst_error_over_bound)
        }),
        node.gathered_error.map_or_else(|| "-".to_owned(), figure),
        percent(node.share_of_error),
        node.verdict.to_string(),
    ]
}

pub(crate) fn figure(x: f64) -> String {
    if x == 0.0 { "0".to_owned() } else { format!("{x:.1e}") }
}

pub(crate) fn percent(share: f64) -> String {
    match 100.0 * share {
        percent @ (0.05..1e5 | 0.0) => format!("{percent:.1}%"),
        ..0.05 => "<0.1%".to_owned(),
        percent => format!("{percent:.0e}%"),
    }
}

fn quoted(node: &NodeAccount) -> String {
    format!("'{}'", node.place())
}

impl Account {
    pub(super) fn headline(&self) -> String {
        let wrong = self.nodes.iter().filter(|node| node.verdict == Verdict::Wrong).count();
        let count = |is: fn(&OutputAccount) -> bool| self.outputs.iter().filter(|output| is(output)).count();
        let of_outputs = |count: usize| match self.outputs.len() {
            1 => "the output".to_owned(),
            all => format!("{count} of {all} outputs"),
        };
        let (lost, beyond, tolerance) =
            (count(|it| it.lost > 0), count(|it| it.beyond_tolerance), self.tolerance);
        match () {
            _ if wrong > 0 || count(|it| it.same_unobserved == Some(false)) > 0 => {
                "FAILED: the device gives a wrong value, which is a fault in tilewright.".to_owned()
            }
            _ if lost > 0 => format!("FAILED: an infinity or a NaN reaches {}.", of_outputs(lost)),
            _ if beyond > 0 => {
                format!("FAILED: the error of {} is beyond the tolerance of {tolerance}.", of_outputs(beyond))
            }
            _ => format!("PASSED: no output's error is beyond the tolerance of {tolerance}."),
        }
    }

    /// The outputs' errors, and what left the range of its type.
    pub(super) fn findings(&self) -> String {
        fmt::from_fn(|f| self.write_outputs(f).and_then(|()| self.write_range(f))).to_string()
    }

    /// The first few nodes of each bad verdict, those that a bad output goes back to, and the largest shares of the error.
    pub(super) fn notable(&self) -> Vec<&NodeAccount> {
        let all = || 0..self.nodes.len();
        let bad = [Verdict::Wrong, Verdict::Overflow, Verdict::Nan, Verdict::Infinity];
        let faulty = bad
            .into_iter()
            .flat_map(|bad| all().filter(move |&at| self.nodes[at].verdict == bad).take(NAMED));
        let origins =
            self.outputs.iter().take(NAMED).flat_map(|output| [&output.lost_since, &output.beyond_since]);
        let origins = origins.flatten().filter_map(|name| all().find(|&at| self.nodes[at].name == *name));
        let mut by_share = Vec::from_iter(all().filter(|&at| self.nodes[at].share_of_error >= 0.005));
        by_share.sort_by(|&a, &b| self.nodes[b].share_of_error.total_cmp(&self.nodes[a].share_of_error));
        let chosen = BTreeSet::from_iter(faulty.chain(origins).chain(by_share.into_iter().take(NAMED)));
        chosen.into_iter().map(|at| &self.nodes[at]).collect()
    }

    fn fate(&self, output: &OutputAccount) -> String {
        let origin = |name: &Option<String>| {
            let node = self.nodes.iter().find(|node| Some(&node.name) == name.as_ref());
            format!("which goes back to {}", node.map(quoted).unwrap_or_default())
        };
        if output.lost > 0 {
            let (lost, origin) = (output.lost, origin(&output.lost_since));
            return format!("LOST. {lost} elements are finite in f64 and not on the device, {origin}");
        }
        let Some((error, largest)) = output.gathered_error.zip(output.largest_difference) else {
            return "the f64 run has no value for it, so it is not held to the tolerance".to_owned();
        };
        let mut fate = match (error.is_finite(), largest.is_finite()) {
            (true, _) => {
                format!("error {} against f64, and at most {} in an element", figure(error), figure(largest))
            }
            (false, true) => format!("zero throughout in f64, and up to {} on the device", figure(largest)),
            (false, false) => "f64 has an infinity or a NaN that the device has not".to_owned(),
        };
        if let Some(differing @ 1..) = output.differing {
            fate += &format!("; {differing} of its {} elements differ", output.elements);
        }
        if let Some([agreeing, rows]) = output.top_1 {
            fate += &format!("; top-1 agrees in {agreeing} of {rows} rows");
        }
        if output.beyond_tolerance {
            fate +=
                &format!(". BEYOND the tolerance of {}, {}", self.tolerance, origin(&output.beyond_since));
        }
        fate
    }

    fn write_outputs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for output in &self.outputs {
            writeln!(f, "Output '{}': {}.", output.name.escape_debug(), self.fate(output))?;
        }
        let inexact = self.nodes.iter().rev().filter(|node| node.own_error > 0.0);
        inexact.max_by(|a, b| a.own_error.total_cmp(&b.own_error)).map_or(Ok(()), |node| {
            writeln!(f, "The largest own error is {}, in {}.", figure(node.own_error), quoted(node))
        })
    }

    fn write_range(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = [
            self.write_first(f, "overflow", |node| &node.overflows)?,
            self.write_first(f, "infinity from finite inputs", |node| &node.infinities)?,
            self.write_first(f, "NaN", |node| &node.nans)?,
        ];
        self.write_flushed(f)?;
        if found.contains(&true) {
            return Ok(());
        }
        let halves = self.nodes.iter().rev().filter(|node| node.largest_in_f16 > 0.0);
        match halves.max_by(|a, b| a.largest_in_f16.total_cmp(&b.largest_in_f16)) {
            Some(node) => {
                let (largest, name) = (node.largest_in_f16 as f32, quoted(node));
                writeln!(f, "No overflow or NaN. The largest value in f16 is {largest}, of 65504, in {name}.")
            }
            None => writeln!(f, "No overflow or NaN."),
        }
    }

    fn write_flushed(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flushing = Vec::from_iter(self.nodes.iter().filter(|node| node.flushed.count > 0));
        let share = |node: &NodeAccount| node.flushed.count as f64 / node.elements as f64;
        let worst = flushing.iter().rev().max_by(|a, b| share(a).total_cmp(&share(b)));
        let Some((node, example)) = worst.and_then(|node| Some((node, node.flushed.example.as_ref()?)))
        else {
            return Ok(());
        };
        let all: u64 = flushing.iter().map(|node| node.flushed.count).sum();
        writeln!(
            f,
            "Flushed to zero: {all} elements in {} nodes. The worst is {}, with {} of them, up to {} in {}.",
            flushing.len(),
            quoted(node),
            node.flushed.count,
            figure(example.oracle.abs()),
            example.dtype
        )
    }

    /// Says whether any node has such elements.
    fn write_first(
        &self,
        f: &mut fmt::Formatter<'_>,
        kind: &str,
        of: fn(&NodeAccount) -> &Elements,
    ) -> Result<bool, fmt::Error> {
        let mut nodes = self.nodes.iter().filter_map(|node| Some((node, of(node).example.as_ref()?)));
        let Some((first, example)) = nodes.next() else { return Ok(false) };
        writeln!(f, "First {kind}: {}, in {} of its elements. {example}.", quoted(first), of(first).count)?;
        let largest = self.nodes.iter().filter(|node| of(node).count > 0 && node.overflows.count > 0);
        let largest =
            largest.filter_map(|node| Some((node.largest_in_f64?, node))).max_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((largest, node)) = largest.filter(|_| std::ptr::eq(of(first), &first.overflows)) {
            writeln!(f, "  In f64, the nodes that overflow reach {}, in {}.", figure(largest), quoted(node))?;
        }
        let later: Vec<_> = nodes.by_ref().take(LATER).map(|(node, _)| quoted(node)).collect();
        match nodes.count() {
            _ if later.is_empty() => {}
            0 => writeln!(f, "  Later: {}.", later.join(", "))?,
            more => writeln!(f, "  Later: {} and {more} more.", later.join(", "))?,
        }
        Ok(true)
    }

    fn write_checks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = |of: fn(&NodeAccount) -> u64| self.nodes.iter().map(of).sum::<u64>();
        let (elements, unchecked, loose) =
            (total(|node| node.elements), total(|node| node.unchecked), total(|node| node.bound_over_value));
        let share = percent(loose as f64 / (elements - unchecked).max(1) as f64);
        writeln!(
            f,
            "Checked {} of {elements} elements. The bound exceeds the value in {share} of them.",
            elements - unchecked
        )?;
        for node in self.nodes.iter().filter(|node| node.unchecked > 0).take(NAMED) {
            let because = node.unchecked_because.as_deref().unwrap_or_default().escape_debug();
            writeln!(f, "Unchecked: {} elements of {}, as {because}.", node.unchecked, quoted(node))?;
        }
        let wrong: Vec<_> =
            self.nodes.iter().filter_map(|node| Some((node, node.wrong.example.as_ref()?))).collect();
        for (node, example) in wrong.iter().take(NAMED) {
            let bound = figure(example.bound);
            writeln!(
                f,
                "Wrong: {} elements of {}. {example}, with a bound of {bound}.",
                node.wrong.count,
                quoted(node)
            )?;
        }
        for output in self.outputs.iter().filter(|output| output.same_unobserved == Some(false)) {
            writeln!(
                f,
                "Wrong: '{}' changes when the tensors before it are not read.",
                output.name.escape_debug()
            )?;
        }
        match wrong.len() {
            0 => writeln!(f, "No node is outside its bound."),
            count => writeln!(f, "Outside their bounds: {count} of {} nodes.", self.nodes.len()),
        }?;
        match self.outputs.iter().filter(|output| output.beyond_tolerance).count() {
            0 => Ok(()),
            count => {
                writeln!(
                    f,
                    "Beyond the tolerance of {}: {count} of {} outputs.",
                    self.tolerance,
                    self.outputs.len()
                )
            }
        }
    }
}
