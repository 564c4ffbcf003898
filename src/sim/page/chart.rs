//! A chart of bytes in stacked columns, as inline SVG.

use std::fmt::{self, Formatter};

use super::{Text, kibibytes};

const LEFT: f64 = 80.0;
const WIDTH: f64 = 1010.0;
const TOP: f64 = 16.0;
const HEIGHT: f64 = 170.0;
/// With more columns than this, each run of neighbours is shown by its tallest.
const MAX_COLUMNS: usize = 2048;

pub(super) struct Chart<'a> {
    pub title: &'a str,
    /// From the bottom up, with a value for each column.
    pub layers: &'a [(String, Vec<u64>)],
    pub limit: u64,
    /// What a column stands for, on the axis and when pointed at.
    pub label: &'a dyn Fn(usize) -> String,
}

impl Chart<'_> {
    fn total(&self, column: usize) -> u64 {
        self.layers.iter().map(|(_, values)| values[column]).sum()
    }

    fn shown_columns(&self) -> Vec<usize> {
        let all: Vec<_> = (0..self.layers.first().map_or(0, |(_, values)| values.len())).collect();
        let runs = all.chunks(all.len().div_ceil(MAX_COLUMNS).max(1));
        runs.filter_map(|run| run.iter().copied().max_by_key(|&column| self.total(column))).collect()
    }
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let columns = self.shown_columns();
        let tallest = columns.iter().map(|&column| self.total(column)).max().unwrap_or(0).max(1024);
        // A limit far above everything would flatten the columns, so it is then left off the chart.
        let shows_limit = self.limit <= 8 * tallest;
        let top = if shows_limit { tallest.max(self.limit) } else { tallest };
        let y = |bytes: u64| TOP + HEIGHT * (1.0 - bytes as f64 / top as f64);
        let step = WIDTH / columns.len().max(1) as f64;
        let (right, bottom) = (LEFT + WIDTH, TOP + HEIGHT);

        write!(
            f,
            r#"<svg viewBox="0 0 1100 {}" role="img" aria-label="{}">"#,
            bottom + 22.0,
            Text(self.title)
        )?;
        let tick = (top / 5).next_power_of_two();
        for bytes in (0..=top / tick).map(|index| index * tick) {
            write!(f, r#"<path class="grid" d="M{LEFT} {:.1}H{right}"/>"#, y(bytes))?;
            write!(
                f,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
                LEFT - 6.0,
                y(bytes) + 4.0,
                kibibytes(bytes)
            )?;
        }
        // Each layer is an outline down to the axis, and the lower ones are painted over it.
        for layer in (0..self.layers.len()).rev() {
            write!(f, r#"<path class="c{layer}" d="M{LEFT} {bottom}"#)?;
            for (place, &column) in columns.iter().enumerate() {
                let height = self.layers[..=layer].iter().map(|(_, values)| values[column]).sum();
                write!(f, "V{:.1}H{:.2}", y(height), LEFT + step * (place + 1) as f64)?;
            }
            write!(f, r#"V{bottom}Z"/>"#)?;
        }
        if shows_limit {
            let level = y(self.limit);
            write!(f, r#"<path class="limit" d="M{LEFT} {level:.1}H{right}"/>"#)?;
            write!(
                f,
                r#"<text class="alarm" x="{right}" y="{:.1}" text-anchor="end">limit</text>"#,
                level - 4.0
            )?;
        }
        for (place, &column) in columns.iter().enumerate() {
            let x = LEFT + step * place as f64;
            write!(
                f,
                r#"<rect class="probe" x="{x:.2}" y="{TOP}" width="{step:.2}" height="{HEIGHT}"><title>"#
            )?;
            write!(f, "{}: {}</title></rect>", Text(&(self.label)(column)), kibibytes(self.total(column)))?;
        }
        for (column, x, anchor) in [(columns.first(), LEFT, "start"), (columns.last(), right, "end")] {
            let label: String =
                column.map(|&column| (self.label)(column)).unwrap_or_default().chars().take(70).collect();
            write!(
                f,
                r#"<text x="{x}" y="{}" text-anchor="{anchor}">{}</text>"#,
                bottom + 16.0,
                Text(&label)
            )?;
        }
        writeln!(f, "</svg>")
    }
}
