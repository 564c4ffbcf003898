//! The profile as one self-contained web page, with no script.

mod chart;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use chart::Chart;

use super::Profile;
use super::summary::{percent, phases};
use crate::compile::{Cycles, LiveData, MemoryKind};
use crate::files::page::{Text, save, write_head, write_key};
use crate::target::TileId;

/// Further ops are folded away.
const OPEN_ROWS: usize = 15;

impl Profile {
    /// Saves [the page](Profile::to_html), whole or not at all.
    pub fn save_html(&self, path: impl AsRef<std::path::Path>, title: &str) -> crate::Result<()> {
        save(path.as_ref(), &self.to_html(title))
    }

    /// A web page with memory by tile against the limit, live memory over the steps, and cycles by op and phase.
    /// Steps count as one op when they were added in the same [scope](crate::Graph::scoped).
    pub fn to_html(&self, title: &str) -> String {
        Page { profile: self, title }.to_string()
    }
}

fn kibibytes(bytes: u64) -> String {
    format!("{} KiB", (bytes as f64 / 102.4).round() / 10.0)
}

struct Page<'a> {
    profile: &'a Profile,
    title: &'a str,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let target = self.profile.target;
        write_head(f, self.title)?;
        write!(f, r#"<p class="faint">{}: {} tiles of "#, target.name(), target.tiles())?;
        write!(f, "{} at {} GHz; ", kibibytes(target.tile_bytes() as u64), target.clock_hz() / 1e9)?;
        writeln!(f, "{}</p>", self.profile.counts.map(|(noun, count)| format!("{count} {noun}")).join(", "))?;
        self.write_tiles(f)?;
        self.write_timeline(f)?;
        self.write_cycles(f)?;
        writeln!(f, "</html>")
    }
}

impl Page<'_> {
    fn limit(&self) -> u64 {
        self.profile.memory().need().tile_bytes
    }

    fn write_tiles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let memory = self.profile.memory();
        let (bytes, fullest) = (memory.bytes_per_tile(), memory.fullest_tile());
        f.write_str("<h2>Memory by tile</h2><p>")?;
        match bytes.iter().filter(|&&used| used > self.limit()).count() {
            0 => f.write_str("It fits.")?,
            over => write!(
                f,
                r#"<span class="alarm">It does not fit: {over} of {} tiles are over.</span>"#,
                bytes.len()
            )?,
        }
        let most = bytes[fullest.index()];
        let largest = memory.largest().iter().map(|(name, bytes)| format!("{name} ({})", kibibytes(*bytes)));
        write!(
            f,
            " The fullest is {fullest}, with {} ({:.0} %).</p>",
            kibibytes(most),
            percent(most, self.limit())
        )?;
        writeln!(
            f,
            r#"<p class="faint">Largest there: {}</p>"#,
            Text(&largest.collect::<Vec<_>>().join(", "))
        )?;

        let (code, data): (Vec<_>, Vec<_>) = MemoryKind::ALL.iter().copied().partition(|kind| kind.is_code());
        let mut layers: Vec<_> =
            data.into_iter().map(|kind| (kind.to_string(), memory.of_kind(kind))).collect();
        let add =
            |sums: Vec<u64>, kind| sums.into_iter().zip(memory.of_kind(kind)).map(|(a, b)| a + b).collect();
        layers.push(("code".into(), code.into_iter().fold(vec![0; bytes.len()], add)));
        self.write_chart(f, "Memory by tile", &layers, &|tile| TileId::new(tile).to_string())
    }

    fn write_timeline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Profile { target, step_names, .. } = self.profile;
        let memory = self.profile.memory();
        let series = |name: String, bytes: &dyn Fn(&LiveData) -> u64| {
            (name, memory.timeline.iter().map(bytes).collect())
        };
        let mean = |live: &LiveData| live.all_tiles / target.tiles() as u64;
        let layers = [
            series("on the average tile".into(), &mean),
            series(format!("what {} holds beyond that", memory.fullest_tile()), &|live| {
                live.fullest_tile.saturating_sub(mean(live))
            }),
        ];
        writeln!(f, "<h2>Live data over the steps</h2>")?;
        let label = |time: usize| format!("step {time}, {}", step_names[memory.timeline[time].step]);
        self.write_chart(f, "Live data over the steps", &layers, &label)
    }

    fn write_chart(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        layers: &[(String, Vec<u64>)],
        label: &dyn Fn(usize) -> String,
    ) -> fmt::Result {
        write!(f, "{}", Chart { title, layers, limit: self.limit(), label })?;
        write_key(f, layers.iter().map(|(name, _)| name.as_str()))
    }

    fn write_cycles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = self.profile.cycles();
        let microseconds = all.total() as f64 / self.profile.target.clock_hz() * 1e6;
        writeln!(
            f,
            "<h2>Cycles by op and phase</h2><p>An estimated {} cycles, or {microseconds:.1} µs.</p>",
            all.total()
        )?;
        let shares = phases(all).map(|(phase, part)| format!("{phase} {:.0} %", percent(part, all.total())));
        write_key(f, shares.iter().map(String::as_str))?;

        let mut by_op = BTreeMap::<_, Cycles>::new();
        for step in self.profile.steps() {
            let cycles = by_op.entry(step.op()).or_default();
            *cycles = *cycles + step.cycles;
        }
        let mut ops: Vec<_> = by_op.into_iter().collect();
        ops.sort_by_key(|(_, cycles)| Reverse(cycles.total()));
        let longest = ops.first().map_or(0, |(_, cycles)| cycles.total());
        let table = |f: &mut Formatter<'_>, rows: &[(&str, Cycles)]| {
            f.write_str("<table><tr><th>op<th>cycles<th>share<th>")?;
            for &(op, cycles) in rows {
                let share = percent(cycles.total(), all.total());
                write!(
                    f,
                    r#"<tr><td>{}<td>{}<td>{share:.1} %<td><div class="bar">"#,
                    Text(op),
                    cycles.total()
                )?;
                for (colour, (phase, part)) in phases(cycles).into_iter().enumerate() {
                    let width = percent(part, longest);
                    write!(
                        f,
                        r#"<i class="c{colour}" style="width:{width:.2}%" title="{phase}: {part}"></i>"#
                    )?;
                }
                writeln!(f, "</div>")?;
            }
            writeln!(f, "</table>")
        };
        let (open, folded) = ops.split_at(ops.len().min(OPEN_ROWS));
        table(f, open)?;
        if !folded.is_empty() {
            write!(f, "<details><summary>{} more</summary>", folded.len())?;
            table(f, folded)?;
            writeln!(f, "</details>")?;
        }
        Ok(())
    }
}
