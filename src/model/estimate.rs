//! The profile of a step that is compiled and not run.

use std::collections::HashMap;

use super::Plan;
use super::lockstep::{self, Chips, Timeline};
use super::lower::Compiled;
use crate::compile::Cycles;
use crate::error::Result;
use crate::sim::Profile;

pub(super) fn profile(plan: &Plan, compiled: &Compiled) -> Result<Profile> {
    let Some(sharding) = &plan.sharding else { return Profile::estimate(&compiled.chips[0].executable, 0) };
    let mut counter = Counter { compiled, runs: vec![HashMap::new(); compiled.chips.len()] };
    let mut timeline = Timeline::default();
    lockstep::step(plan, sharding, &compiled.programs, &mut counter, &mut timeline)?;
    let each = compiled.chips.iter().zip(counter.runs).map(|(chip, runs)| {
        Profile::of_runs(&chip.executable, runs.into_iter().map(|(program, (times, _))| (program, times)))
    });
    Ok(Profile::of_chips(each.collect::<Result<_>>()?, timeline.elapsed, timeline.runs))
}

struct Counter<'a> {
    compiled: &'a Compiled,
    /// For each chip and program, how often it has run and what one run takes.
    runs: Vec<HashMap<usize, (u64, Cycles)>>,
}

impl Chips for Counter<'_> {
    fn run(&mut self, chip: usize, program: usize) -> Result<Cycles> {
        let (times, cycles) = match self.runs[chip].get(&program) {
            Some(&known) => known,
            None => (0, Profile::estimate(&self.compiled.chips[chip].executable, program)?.cycles()),
        };
        self.runs[chip].insert(program, (times + 1, cycles));
        Ok(cycles)
    }

    fn carry(&mut self, _: &str, _: usize, _: usize) -> Result<()> {
        Ok(())
    }
}
