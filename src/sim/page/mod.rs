//! The profile as one self-contained web page.

mod chart;
mod chips;
mod memory;

use std::fmt::{self, Formatter};

use super::summary::{percent, phases};
use super::{NodeProfile, Profile};
use crate::files::page::{Text, save, write_head, write_key};

/// Further nodes are folded away.
const OPEN_ROWS: usize = 15;

impl Profile {
    /// Saves [the page](Profile::to_html), whole or not at all.
    pub fn save_html(&self, path: impl AsRef<std::path::Path>, title: &str) -> crate::Result<()> {
        save(path.as_ref(), &self.to_html(title))
    }

    /// A web page with memory by tile against the limit, live memory over the steps, each chip's time, and cycles by
    /// [node](Profile::nodes) and phase. Any tile or step can be chosen, to see what it holds.
    pub fn to_html(&self, title: &str) -> String {
        Page { profile: self, title }.to_string()
    }

    /// The same profile, whose page gives this advice if the program does not fit.
    #[must_use]
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.advice = advice.into();
        self
    }
}

fn kibibytes(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..10_240_000 => format!("{} KiB", (bytes as f64 / 102.4).round() / 10.0),
        _ => format!("{:.0} MiB", bytes as f64 / 1_048_576.0),
    }
}

struct Page<'a> {
    profile: &'a Profile,
    title: &'a str,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Profile { target, executables, .. } = self.profile;
        write_head(f, self.title)?;
        let chips =
            if executables.len() > 1 { format!("{} chips of ", executables.len()) } else { String::new() };
        let steps: usize = executables.iter().map(|executable| executable.memory().timeline.len()).sum();
        write!(f, r#"<p class="faint">{}: {chips}{} tiles of "#, target.name(), target.tiles())?;
        writeln!(
            f,
            "{} at {} GHz; {steps} steps</p>",
            kibibytes(target.tile_bytes() as u64),
            target.clock_hz() / 1e9
        )?;
        self.write_verdict(f)?;
        if let [only] = &executables[..] {
            memory::write(f, &only.0)?;
        } else {
            chips::write(f, self.profile)?;
            for (number, executable) in executables.iter().enumerate() {
                let open = if number == self.profile.fullest_chip() { " open" } else { "" };
                write!(f, "<details{open}><summary>The memory of chip {number}</summary>")?;
                memory::write(f, &executable.0)?;
                writeln!(f, "</details>")?;
            }
        }
        self.write_cycles(f)?;
        writeln!(f, "<script>{}</script></html>", include_str!("inspect.js"))
    }
}

impl Page<'_> {
    fn write_verdict(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (need, advice) = (self.profile.memory().need(), &self.profile.advice);
        if need.tiles_over == 0 {
            return writeln!(f, "<p>It fits.</p>");
        }
        let excess = kibibytes(need.fullest.total() - need.tile_bytes);
        write!(
            f,
            r#"<p class="alarm">It does not fit: {} of {} tiles are over, the fullest by {excess}.</p>"#,
            need.tiles_over, need.tiles
        )?;
        writeln!(f, "<p>{}.</p><p>{}</p>", Text(&need.to_string()), Text(advice))
    }

    fn write_cycles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (all, nodes) = (self.profile.cycles(), self.profile.nodes());
        let microseconds = all.total() as f64 / self.profile.target.clock_hz() * 1e6;
        writeln!(
            f,
            "<h2>Cycles by node and phase</h2><p>An estimated {} cycles, or {microseconds:.1} µs.</p>",
            all.total()
        )?;
        let shares = phases(all).map(|(phase, part)| format!("{phase} {:.0} %", percent(part, all.total())));
        write_key(f, shares.iter().map(String::as_str))?;

        let (longest, busy) =
            (nodes.first().map_or(0, |node| node.cycles.total()), self.profile.busy().total());
        let table = |f: &mut Formatter<'_>, rows: &[NodeProfile]| {
            f.write_str(r#"<table class="cycles"><tr><th>node<th>cycles<th>share<th>"#)?;
            for (name, cycles) in rows.iter().map(|node| (node.place(), node.cycles)) {
                write!(
                    f,
                    r#"<tr><td>{}<td>{}<td>{:.1} %<td><div class="bar">"#,
                    Text(&name),
                    cycles.total(),
                    percent(cycles.total(), busy)
                )?;
                for (colour, (phase, part)) in phases(cycles).into_iter().enumerate() {
                    write!(
                        f,
                        r#"<i class="c{colour}" style="width:{:.2}%" title="{phase}: {part}"></i>"#,
                        percent(part, longest)
                    )?;
                }
                writeln!(f, "</div>")?;
            }
            writeln!(f, "</table>")
        };
        let (open, folded) = nodes.split_at(nodes.len().min(OPEN_ROWS));
        table(f, open)?;
        if !folded.is_empty() {
            write!(f, "<details><summary>{} more</summary>", folded.len())?;
            table(f, folded)?;
            writeln!(f, "</details>")?;
        }
        Ok(())
    }
}
