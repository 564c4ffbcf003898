//! The part of the page that shows how several chips share the time.

use std::fmt::{self, Formatter};

use super::kibibytes;
use crate::files::page::Text;
use crate::sim::Profile;
use crate::sim::summary::percent;

const ROW_HEIGHT: usize = 22;
/// The colours that the style sheet has for layers, of which the last two are grey and brown.
const COLOURS: usize = 4;

pub(super) fn write(f: &mut Formatter<'_>, profile: &Profile) -> fmt::Result {
    let chips = profile.chips();
    write!(
        f,
        r#"<h2>Chips</h2><div class="wide"><table><tr><th>chip<th>memory<th>fullest tile<th>busy cycles<th>idle"#
    )?;
    for (number, chip) in chips.iter().enumerate() {
        let (need, bytes) = (chip.memory.need(), chip.memory.bytes_per_tile().into_iter().sum());
        let (fullest, idle) = (percent(need.fullest.total(), need.tile_bytes), 100.0 * chip.idle_share);
        write!(
            f,
            "<tr><td>{number}<td>{}<td>{fullest:.0} %<td>{}<td>{idle:.0} %",
            kibibytes(bytes),
            chip.busy.total()
        )?;
    }
    let runs = &profile.runs.0;
    let end = runs.iter().map(|run| run.start + run.cycles).max().unwrap_or(0);
    let height = chips.len() * ROW_HEIGHT;
    write!(
        f,
        r#"</table></div><svg class="plot" style="height:{}px" role="img" aria-label="The chips in time">"#,
        height + 22
    )?;
    for chip in 0..chips.len() {
        write!(f, r#"<text x="-6" y="{}" text-anchor="end">chip {chip}</text>"#, chip * ROW_HEIGHT + 14)?;
    }
    for run in runs.iter().filter(|run| run.cycles > 0) {
        let (colour, y) = (run.stage.map_or(COLOURS, |stage| stage % COLOURS), run.chip * ROW_HEIGHT);
        let [x, width] = [run.start, run.cycles].map(|cycles| percent(cycles, end));
        write!(
            f,
            r#"<rect class="c{colour}" x="{x:.3}%" y="{y}" width="{width:.3}%" height="{}">"#,
            ROW_HEIGHT - 4
        )?;
        write!(f, "<title>{}: {} cycles</title></rect>", Text(&run.label), run.cycles)?;
    }
    write!(
        f,
        r#"<text y="{0}">0</text><text x="100%" y="{0}" text-anchor="end">{end} cycles</text></svg>"#,
        height + 14
    )?;
    writeln!(
        f,
        r#"<p class="faint">Each coloured bar is one stage at work on one batch. Transfers are grey, and a gap is idle time.</p>"#
    )
}
