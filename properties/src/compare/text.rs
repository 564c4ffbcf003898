//! An account as a table, and what it comes to.

use std::fmt;

use super::{Account, Element, Elements, NodeAccount, OutputAccount, Verdict};
use crate::harness::table;

/// The summary names this many nodes of a kind; the table has them all.
const NAMED: usize = 5;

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

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["node", "ops", "type", "largest", "own error", "worst/bound", "gathered", "verdict"];
        let is_dull = |node: &&NodeAccount| node.constant && !node.is_float && node.verdict == Verdict::Ok;
        let (dull, shown): (Vec<_>, Vec<_>) = self.nodes.iter().partition(is_dull);
        let rows: Vec<Vec<String>> =
            [header.map(str::to_owned).to_vec()].into_iter().chain(shown.into_iter().map(row)).collect();
        writeln!(f, "{}", table(&rows))?;
        if !dull.is_empty() {
            writeln!(
                f,
                "Not shown: {} nodes on constant integers, such as shapes. All are exact.",
                dull.len()
            )?;
        }
        self.write_outputs(f)?;
        self.write_range(f)?;
        self.write_checks(f)
    }
}

fn row(node: &NodeAccount) -> Vec<String> {
    let seen = |figure: String| {
        if node.unchecked > 0 && node.unchecked == node.elements { "-".to_owned() } else { figure }
    };
    vec![
        node.name.escape_debug().to_string(),
        node.ops.join("+").escape_debug().to_string(),
        node.dtype.clone(),
        if node.largest == 0.0 { "-".to_owned() } else { figure(node.largest) },
        seen(figure(node.own_error)),
        seen(if node.worst_error_over_bound == 0.0 {
            "exact".to_owned()
        } else {
            percent(node.worst_error_over_bound)
        }),
        node.gathered_error.map_or_else(|| "-".to_owned(), figure),
        node.verdict.to_string(),
    ]
}

fn figure(x: f64) -> String {
    if x == 0.0 { "0".to_owned() } else { format!("{x:.1e}") }
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        percent @ (0.05..1e5 | 0.0) => format!("{percent:.1}%"),
        ..0.05 => "<0.1%".to_owned(),
        percent => format!("{percent:.0e}%"),
    }
}

fn quoted(node: &NodeAccount) -> String {
    format!("'{}'", node.name.escape_debug())
}

impl Account {
    fn fate(&self, output: &OutputAccount) -> String {
        let origin = |node: &Option<String>| {
            format!("which goes back to '{}'", node.as_deref().unwrap_or_default().escape_debug())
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
        let later: Vec<_> = nodes.by_ref().take(NAMED).map(|(node, _)| quoted(node)).collect();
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
