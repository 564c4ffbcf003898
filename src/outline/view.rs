//! The schedule and its matches as text, made to be read in a diff.
//!
//! A match is named after its first occurrence and not its rank, the drawing stands to the right of the ops,
//! and its columns are as wide as the schedule could ever need. So a change to one match leaves the rows
//! of unrelated ops as they were.

use super::{CALL_COST, Match, Outline, Schedule};
use crate::files::one_line;

/// Longer labels push their own row to the right, and no other.
const WIDEST_ALIGNED_LABEL: usize = 60;

impl Outline {
    /// The review view: totals, a table of the matches, and the numbered ops with each occurrence drawn
    /// beside them, outermost on the left. `schedule` must be the one that was outlined.
    pub fn view(&self, schedule: &impl Schedule) -> String {
        let digits = self.op_count().to_string().len();
        let name_width = (2 * digits + 1).max("match".len());
        let size = self.program_size(CALL_COST);
        let mut lines = vec![
            format!("ops {}, matches {}, calls {}", self.op_count(), self.matches().len(), self.call_sites()),
            format!(
                "program size {}, unoutlined {}, saving {} (a call costs {CALL_COST})",
                figure(size),
                figure(self.total_value()),
                figure(self.total_value() - size)
            ),
        ];
        if !self.matches().is_empty() {
            lines.push(String::new());
            lines.extend(self.table(name_width));
        }
        lines.push(String::new());

        let labels: Vec<_> = (0..self.op_count()).map(|op| one_line(&schedule.label(op))).collect();
        let widths = labels.iter().map(|label| label.chars().count());
        let label_width = widths.filter(|&width| width <= WIDEST_ALIGNED_LABEL).max().unwrap_or(0);
        for (op, (label, drawing)) in labels.iter().zip(self.drawing(name_width)).enumerate() {
            lines.push(format!("{op:>digits$}  {label:label_width$}  {drawing}"));
        }
        lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }

    fn table(&self, name_width: usize) -> impl Iterator<Item = String> {
        let row = move |[name, value, own, calls, saving, starts]: [String; 6]| {
            format!("{name:name_width$} {value:>10} {own:>10} {calls:>6} {saving:>10}  {starts}")
        };
        let cells = |body: &Match| {
            [
                name(body),
                figure(body.value()),
                figure(body.own_value()),
                body.call_sites().to_string(),
                figure(body.saving(CALL_COST)),
                format!("{:?}", body.starts()),
            ]
        };
        let header = ["match", "value", "own value", "calls", "saving", "starts"].map(String::from);
        [header].into_iter().chain(self.matches().iter().map(cells)).map(row)
    }

    /// For each op, one cell for each occurrence that holds it. Rank order puts the outer ones first.
    fn drawing(&self, name_width: usize) -> Vec<String> {
        let mut rows = vec![String::new(); self.op_count()];
        for body in self.matches() {
            let name = name(body);
            let [single, top, side, bottom] = [('─', &*name), ('┌', &name), ('│', ""), ('└', "")]
                .map(|(stroke, text)| format!("{stroke} {text:name_width$} "));
            for ops in body.occurrences() {
                for op in ops.clone() {
                    rows[op] += match (op == ops.start, op + 1 == ops.end) {
                        (true, true) => &single,
                        (true, false) => &top,
                        (false, false) => &side,
                        (false, true) => &bottom,
                    };
                }
            }
        }
        rows
    }
}

/// The first start and the length, such as `10x5`.
fn name(body: &Match) -> String {
    format!("{}x{}", body.starts()[0], body.length())
}

/// Seven significant digits, which hides that values such as 0.1 were rounded to f32.
fn figure(number: f64) -> String {
    let rounded: f64 = format!("{number:.6e}").parse().unwrap_or(number);
    rounded.to_string()
}
