//! The profile as text.

use std::fmt::{self, Formatter};

use super::Profile;
use crate::compile::{Cycles, Image, MemoryKind};
use crate::files::one_line;

const HISTOGRAM_ROWS: u64 = 8;
const HISTOGRAM_WIDTH: usize = 40;
const LISTED_NODES: usize = 20;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let target = self.target;
        writeln!(f, "Target")?;
        write!(f, "  {}: {} tiles of {} bytes", target.name(), target.tiles(), target.tile_bytes())?;
        writeln!(f, " at {} GHz; replicas: {}", target.clock_hz() / 1e9, self.executables[0].0.replicas)?;
        if target.memory_budget() < target.tile_bytes() {
            writeln!(f, "  planned under a memory budget of {} bytes", target.memory_budget())?;
        }
        let counts = self.executables.iter().map(|executable| {
            let Image { variables, code, .. } = &*executable.0;
            [variables.len(), code.steps.len(), code.vertices.len(), code.fields.len()]
        });
        let [variables, steps, vertices, edges] =
            counts.fold([0; 4], |sums, own| std::array::from_fn(|at| sums[at] + own[at]));
        writeln!(
            f,
            "Graph\n  {variables} variables, {steps} compiled steps, {vertices} vertices, {edges} edges"
        )?;
        self.write_chips(f)?;
        self.write_memory_by_kind(f)?;
        self.write_memory_by_tile(f)?;
        self.write_cycles(f)
    }
}

impl Profile {
    fn write_chips(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.chips().is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            "{:<10}{:>14}{:>14}{:>14}{:>9}",
            "Chips", "bytes", "fullest tile", "busy cycles", "idle"
        )?;
        for (number, chip) in self.chips().iter().enumerate() {
            let (need, bytes) = (chip.memory.need(), chip.memory.bytes_per_tile().into_iter().sum::<u64>());
            let (fullest, idle) = (percent(need.fullest.total(), need.tile_bytes), 100.0 * chip.idle_share);
            writeln!(f, "  {number:<8}{bytes:>14}{fullest:>12.1} %{:>14}{idle:>7.1} %", chip.busy.total())?;
        }
        writeln!(f, "  The memory below is that of the chip with the fullest tile.")
    }

    fn write_memory_by_kind(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fullest = self.memory().fullest_tile();
        writeln!(f, "{:<24}{:>14}{:>14}", "Memory by kind, bytes", "all tiles", fullest.to_string())?;
        let kinds = MemoryKind::ALL.iter().map(|&kind| (kind.to_string(), self.memory().of_kind(kind)));
        for (name, bytes) in kinds.chain([("total".into(), self.memory().bytes_per_tile())]) {
            writeln!(f, "  {name:<22}{:>14}{:>14}", bytes.iter().sum::<u64>(), bytes[fullest.index()])?;
        }
        Ok(())
    }

    fn write_memory_by_tile(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (bytes, fullest) = (self.memory().bytes_per_tile(), self.memory().fullest_tile());
        let (most, least) = (bytes[fullest.index()], bytes.iter().copied().min().unwrap_or(0));
        let width = ((most - least) / 1024 / HISTOGRAM_ROWS + 1).next_power_of_two();
        writeln!(f, "Memory by tile")?;
        for row in least / 1024 / width..=most / 1024 / width {
            let tiles = bytes.iter().filter(|&&used| used / 1024 / width == row).count();
            let bar = "#".repeat((tiles * HISTOGRAM_WIDTH).div_ceil(bytes.len()));
            let line = format!("  {:>6} - {:>6} KiB {tiles:>6} {bar}", row * width, (row + 1) * width);
            writeln!(f, "{}", line.trim_end())?;
        }
        let capacity = self.memory().need().tile_bytes;
        writeln!(f, "  tiles out of memory: {}", self.memory().need().tiles_over)?;
        write!(f, "  fullest: {fullest}, {most} bytes ({:.1} %)", percent(most, capacity))?;
        self.memory().need().step.iter().try_for_each(|step| write!(f, " during {}", one_line(step)))?;
        writeln!(f, ", of which")?;
        let largest = self.memory().largest();
        largest.iter().try_for_each(|(name, bytes)| writeln!(f, "  {bytes:>12}  {}", one_line(name)))?;
        match most - largest.iter().map(|(_, bytes)| bytes).sum::<u64>() {
            0 => Ok(()),
            rest => writeln!(f, "  {rest:>12}  all else"),
        }
    }

    fn write_cycles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let cycles = self.cycles();
        let total = cycles.total();
        writeln!(f, "Cycles by phase, estimated")?;
        for (phase, part) in phases(cycles) {
            writeln!(f, "  {phase:<10}{part:>14}{:>7.1} %", percent(part, total))?;
        }
        writeln!(
            f,
            "  {:<10}{total:>14}  = {:.1} microseconds",
            "total",
            total as f64 / self.target.clock_hz() * 1e6
        )?;
        writeln!(f, "{:<26}{:>9}", "Cycles by node", "share")?;
        let (nodes, busy) = (self.nodes(), self.busy().total());
        for (name, cycles) in nodes.iter().take(LISTED_NODES).map(|node| (node.place(), node.cycles)) {
            writeln!(
                f,
                "{:>26}{:>7.1} %  {}",
                cycles.total(),
                percent(cycles.total(), busy),
                one_line(&name)
            )?;
        }
        if nodes.len() > LISTED_NODES {
            writeln!(f, "  and {} more", nodes.len() - LISTED_NODES)?;
        }
        Ok(())
    }
}

pub(super) fn phases(cycles: Cycles) -> [(&'static str, u64); 4] {
    [("compute", cycles.compute), ("exchange", cycles.exchange), ("sync", cycles.sync), ("host", cycles.host)]
}

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
