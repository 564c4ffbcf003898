//! An account as one self-contained web page, with no script: error and range along the model.

use std::fmt::{self, Formatter};
use std::path::Path;

use tilewright::files::page::{Text, save, write_head, write_key};

use super::text::{COLUMNS, figure, row};
use super::{Account, NodeAccount, Verdict};
use crate::Float;

const HEIGHT: f64 = 200.0;
const MOST_TICKS: f64 = 7.0;

impl Account {
    /// A web page that plots each node's error and largest magnitude against the limits of its formats.
    pub fn to_html(&self, title: &str) -> String {
        Page { account: self, title }.to_string()
    }

    /// Saves [the page](Account::to_html), whole or not at all.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save_html(&self, path: impl AsRef<Path>, title: &str) -> tilewright::Result<()> {
        save(path.as_ref(), &self.to_html(title))
    }
}

struct Page<'a> {
    account: &'a Account,
    title: &'a str,
}

type Series = (&'static str, fn(&NodeAccount) -> Option<f64>);

/// A level across a plot, and whether passing it is a failure.
struct Level {
    name: String,
    value: f64,
    is_limit: bool,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let account = self.account;
        write_head(f, self.title)?;
        let class = if account.passed() { "" } else { "alarm" };
        writeln!(f, r#"<p class="{class}">{}</p>"#, Text(&account.headline()))?;
        account.findings().lines().try_for_each(|line| writeln!(f, "<p>{}</p>", Text(line)))?;

        let nodes = Vec::from_iter(account.nodes.iter().filter(|node| node.is_float && !node.constant));
        let is_used =
            |float: &Float| nodes.iter().any(|node| node.narrow_types.contains(&float.dtype().to_string()));
        let narrow = Vec::from_iter(Float::ALL.iter().copied().filter(is_used));
        let formats = if narrow.is_empty() { vec![Float::F32] } else { narrow };
        let level = |name: String, value, is_limit| Level { name, value, is_limit };

        let tolerance = level(format!("tolerance, {}", account.tolerance), account.tolerance.value(), true);
        let roundings = formats.iter().map(|float| {
            level(
                format!("one rounding in {}", float.dtype()),
                float.least() / float.least_normal() / 2.0,
                false,
            )
        });
        let errors: [Series; 2] = [
            ("gathered error, against the f64 run", |node| node.gathered_error),
            ("own error, given the device's inputs", |node| Some(node.own_error)),
        ];
        plot(f, "Error along the model", &nodes, &errors, &Vec::from_iter(roundings.chain([tolerance])))?;

        let ends = formats.iter().flat_map(|float| {
            let name = |end: &str, value: f64| format!("{}'s {end}, {}", float.dtype(), figure(value));
            [
                level(name("largest", float.largest()), float.largest(), true),
                level(name("least normal", float.least_normal()), float.least_normal(), false),
            ]
        });
        let ranges: [Series; 2] = [
            ("largest magnitude in the f64 run", |node| node.largest_in_f64),
            ("largest finite magnitude on the device", |node| Some(node.largest)),
        ];
        plot(f, "Range along the model", &nodes, &ranges, &Vec::from_iter(ends))?;

        writeln!(f, "<h2>The nodes that matter</h2>")?;
        table(f, &account.notable())?;
        write!(f, "<details><summary>All {} nodes</summary>", account.nodes.len())?;
        table(f, &Vec::from_iter(&account.nodes))?;
        writeln!(f, "</details></html>")
    }
}

fn table(f: &mut Formatter<'_>, nodes: &[&NodeAccount]) -> fmt::Result {
    write!(f, r#"<div class="wide"><table><tr><th>{}"#, COLUMNS.join("<th>"))?;
    for node in nodes {
        write!(f, r#"<tr class="{}">"#, if node.verdict > Verdict::Unchecked { "alarm" } else { "" })?;
        row(node).iter().try_for_each(|cell| write!(f, "<td>{}", Text(cell)))?;
    }
    writeln!(f, "</table></div>")
}

/// Points on a logarithmic scale. Positions across are percentages, so that the text keeps its size at any width.
fn plot(
    f: &mut Formatter<'_>,
    title: &str,
    nodes: &[&NodeAccount],
    series: &[Series],
    levels: &[Level],
) -> fmt::Result {
    // Masks and exact results lie far outside the rest, and are drawn at the edges.
    let is_shown = |value: &f64| (1e-12..=1e12).contains(value);
    let values = series.iter().flat_map(|(_, of)| nodes.iter().filter_map(|node| of(node)));
    let decades =
        Vec::from_iter(values.chain(levels.iter().map(|level| level.value)).filter(is_shown).map(f64::log10));
    let [low, high] = [f64::min, f64::max].map(|end| decades.iter().copied().reduce(end).unwrap_or(0.0));
    let (low, high) = (low.floor(), high.floor() + 1.0);
    let y = |value: f64| HEIGHT * ((high - value.log10()) / (high - low)).clamp(0.0, 1.0);

    write!(f, r#"<h2>{title}</h2><svg class="plot" role="img" aria-label="{title}">"#)?;
    for decade in (low as i32..=high as i32).step_by(((high - low) / MOST_TICKS).ceil() as usize) {
        let y = y(10f64.powi(decade));
        write!(f, r#"<line class="grid" x2="100%" y1="{y:.1}" y2="{y:.1}"/>"#)?;
        write!(f, r#"<text x="-8" y="{:.1}" text-anchor="end">1e{decade}</text>"#, y + 4.0)?;
    }
    for (colour, (name, of)) in series.iter().enumerate().rev() {
        for (at, node) in nodes.iter().enumerate() {
            let Some(value) = of(node).filter(|&value| value > 0.0) else { continue };
            let (class, radius) = match node.verdict > Verdict::Unchecked && colour == 0 {
                true => ("alarm".to_owned(), 4.0),
                false => (format!("c{colour}"), 2.5),
            };
            let x = 100.0 * (at as f64 + 0.5) / nodes.len() as f64;
            write!(f, r#"<circle class="{class}" cx="{x:.2}%" cy="{:.1}" r="{radius}">"#, y(value))?;
            write!(
                f,
                "<title>{}\n{name}: {}\n{}</title></circle>",
                Text(&node.place()),
                figure(value),
                node.verdict
            )?;
        }
    }
    let mut beyond = Vec::new();
    for Level { name, value, is_limit } in levels {
        if !is_shown(value) {
            beyond.push(name.as_str());
            continue;
        }
        let (y, class) = (y(*value), if *is_limit { "limit" } else { "mark" });
        write!(f, r#"<line class="{class}" x2="100%" y1="{y:.1}" y2="{y:.1}"/>"#)?;
        write!(
            f,
            r#"<text class="note" x="100%" y="{:.1}" text-anchor="end">{}</text>"#,
            y - 5.0,
            Text(name)
        )?;
    }
    write!(
        f,
        r#"<text y="{0}">first node</text><text x="100%" y="{0}" text-anchor="end">last node</text>"#,
        HEIGHT + 20.0
    )?;
    writeln!(f, "</svg>")?;
    write_key(f, series.iter().map(|(name, _)| *name))?;
    write!(
        f,
        r#"<p class="faint">A red point is a node with an overflow, a NaN or a wrong value. Point at one for its name."#
    )?;
    if !beyond.is_empty() {
        write!(f, " Off the scale: {}.", Text(&beyond.join("; ")))?;
    }
    writeln!(f, "</p>")
}
