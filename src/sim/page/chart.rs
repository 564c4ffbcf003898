//! A chart of bytes in stacked columns, as inline SVG. Only the columns stretch with the page, so text keeps its size.

use std::fmt::{self, Formatter};

use super::kibibytes;
use crate::files::page::{Text, write_key};

const HEIGHT: f64 = 200.0;
/// With more columns than this, each run of neighbours is shown by its tallest.
const MAX_COLUMNS: usize = 2048;

pub(super) struct Chart<'a> {
    pub title: &'a str,
    /// What a column stands for. The script finds its details by this word.
    pub noun: &'a str,
    /// The number of the first column.
    pub first: usize,
    /// From the bottom up, with a value for each column.
    pub layers: &'a [(String, Vec<u64>)],
    pub limit: u64,
    /// The column that is marked and first shown, and what it is called.
    pub peak: (usize, &'a str),
}

impl Chart<'_> {
    fn columns(&self) -> usize {
        self.layers.first().map_or(0, |(_, values)| values.len())
    }

    fn height(&self, column: usize, layers: usize) -> u64 {
        self.layers[..layers].iter().map(|(_, values)| values[column]).sum()
    }

    fn write_columns(&self, f: &mut Formatter<'_>, y: impl Fn(u64) -> f64) -> fmt::Result {
        let (count, all) = (self.columns(), self.layers.len());
        let run = count.div_ceil(MAX_COLUMNS);
        write!(
            f,
            r#"<svg class="columns" height="{HEIGHT}" viewBox="0 0 {count} {HEIGHT}" preserveAspectRatio="none">"#
        )?;
        // Each layer is an outline down to the axis, and the lower ones are painted over it.
        for layer in (0..all).rev() {
            write!(f, r#"<path class="c{layer}" d="M0 {HEIGHT}"#)?;
            for start in (0..count).step_by(run) {
                let end = count.min(start + run);
                let tallest = (start..end).max_by_key(|&column| self.height(column, all)).unwrap_or(start);
                write!(f, "V{:.1}H{end}", y(self.height(tallest, layer + 1)))?;
            }
            write!(f, r#"V{HEIGHT}Z"/>"#)?;
        }
        write!(f, "</svg>")
    }
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { noun, first, limit, peak: (peak, peak_name), .. }, count) = (self, self.columns());
        if count == 0 {
            return Ok(());
        }
        let tallest =
            (0..count).map(|column| self.height(column, self.layers.len())).max().unwrap_or(0).max(1);
        // A limit far above everything would flatten the columns, so it is then left off the chart.
        let shows_limit = *limit <= tallest + tallest / 4;
        let top = if shows_limit { tallest.max(*limit) } else { tallest };
        let y = |bytes: u64| HEIGHT * (1.0 - bytes as f64 / top as f64);

        write!(
            f,
            r#"<figure data-noun="{noun}"><svg class="plot" role="img" aria-label="{}">"#,
            Text(self.title)
        )?;
        let tick = (top / 5).next_power_of_two();
        for bytes in (0..=top / tick).map(|index| index * tick) {
            write!(f, r#"<line class="grid" x2="100%" y1="{0:.1}" y2="{0:.1}"/>"#, y(bytes))?;
            write!(
                f,
                r#"<text x="-6" y="{:.1}" text-anchor="end">{}</text>"#,
                y(bytes) + 4.0,
                kibibytes(bytes)
            )?;
        }
        self.write_columns(f, y)?;
        if shows_limit {
            let level = y(*limit);
            for class in ["halo", "limit"] {
                write!(f, r#"<line class="{class}" x2="100%" y1="{level:.1}" y2="{level:.1}"/>"#)?;
            }
            write!(
                f,
                r#"<text class="note alarm" x="100%" y="{:.1}" text-anchor="end">limit, {}</text>"#,
                level + 16.0,
                kibibytes(*limit)
            )?;
        }
        let x = 100.0 * (*peak as f64 + 0.5) / count as f64;
        let (level, anchor) =
            (y(self.height(*peak, self.layers.len())), if x < 50.0 { "start" } else { "end" });
        write!(f, r#"<circle class="peak" cx="{x:.2}%" cy="{level:.1}" r="4"/>"#)?;
        write!(
            f,
            r#"<text class="note" x="{x:.2}%" y="{:.1}" text-anchor="{anchor}">{peak_name}</text>"#,
            level - 8.0
        )?;
        write!(f, r#"<line class="cursor" x1="{x:.2}%" x2="{x:.2}%" y2="{HEIGHT}"/>"#)?;
        let (last, below) = (first + count - 1, HEIGHT + 18.0);
        write!(
            f,
            r#"<text y="{below}">{noun} {first}</text><text x="100%" y="{below}" text-anchor="end">{noun} {last}</text></svg>"#
        )?;
        write_key(f, self.layers.iter().map(|(name, _)| name.as_str()))?;
        if !shows_limit {
            write!(f, r#"<p class="faint">The limit of {} lies above the chart.</p>"#, kibibytes(*limit))?;
        }
        write!(
            f,
            r#"<label>Point at the chart, or choose {noun} <input type="number" min="{first}" max="{last}" value="{}"></label>"#,
            first + peak
        )?;
        writeln!(f, r#"<div class="chosen" aria-live="polite"></div></figure>"#)
    }
}
