//! Memory and cycles, as data.

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;

use crate::compile::ids::{ControlId, StepId};
use crate::compile::{Action, Code, Cycles, Executable, Image, MemoryUse, Op, Span};
use crate::error::{Error, Result};
use crate::target::Target;

/// Where the memory and the cycles go. `Display` prints a summary.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) target: Target,
    pub(super) replicas: usize,
    /// What the executable holds, as nouns and counts.
    pub(super) counts: [(&'static str, usize); 4],
    /// The name of each compiled step.
    pub(super) step_names: PrimaryMap<StepId, String>,
    memory: MemoryUse,
    steps: Vec<StepProfile>,
    /// If there are several chips, each one's part, and the cycles from start to end.
    chips: Vec<ChipProfile>,
    elapsed: Option<Cycles>,
}

/// One of the several chips of a replica.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChipProfile {
    /// What its tiles hold.
    pub memory: MemoryUse,
    /// The cycles in which it works.
    pub busy: Cycles,
    /// The share of all cycles in which it waits for another chip.
    pub idle_share: f64,
}

/// All steps that share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepProfile {
    /// The name of the compute set, or a description of the copy, stream or test.
    pub name: String,
    /// How often they ran.
    pub runs: u64,
    /// The cycles of all those runs.
    pub cycles: Cycles,
}

impl StepProfile {
    /// The scope that the step was added in, or its own name if there was none.
    pub(super) fn op(&self) -> &str {
        let name = self.name.strip_prefix("copy to ").unwrap_or(&self.name);
        name.rsplit_once('/').map_or(&self.name, |(scope, _)| scope)
    }
}

impl Profile {
    pub(super) fn new(image: &Image, runs: impl Fn(StepId) -> u64) -> Self {
        let run = image.code.steps.iter().map(|(id, step)| (step, runs(id)));
        let run = run.filter(|(step, runs)| *runs > 0 && !matches!(step.action, Action::Discard));
        let steps = merged(run.map(|(step, runs)| StepProfile {
            name: step.name.clone(),
            runs,
            cycles: step.cycles * runs,
        }));
        let step_names = image.code.steps.values().map(|step| step.name.clone()).collect();
        let counts = [
            ("variables", image.variables.len()),
            ("steps", image.code.steps.len()),
            ("vertices", image.code.vertices.len()),
            ("edges", image.code.fields.len()),
        ];
        Self {
            target: image.target,
            replicas: image.replicas,
            counts,
            step_names,
            memory: image.memory.clone(),
            steps,
            chips: Vec::new(),
            elapsed: None,
        }
    }

    /// The profile of chips that work together for `elapsed` cycles. Its memory is that of the fullest.
    pub(crate) fn of_chips(mut each: Vec<Self>, elapsed: Cycles) -> Self {
        let chip = |chip: &Self| {
            let idle = elapsed.total().saturating_sub(chip.cycles().total());
            ChipProfile {
                memory: chip.memory.clone(),
                busy: chip.cycles(),
                idle_share: idle as f64 / elapsed.total().max(1) as f64,
            }
        };
        let chips = each.iter().map(chip).collect();
        let mut counts = each[0].counts;
        counts
            .iter_mut()
            .enumerate()
            .for_each(|(at, (_, count))| *count = each.iter().map(|chip| chip.counts[at].1).sum());
        let steps = merged(each.iter_mut().flat_map(|chip| std::mem::take(&mut chip.steps)));
        let fullest = each.into_iter().rev().max_by_key(|chip| chip.memory.need().fullest.total());
        Self { chips, counts, steps, elapsed: Some(elapsed), ..fullest.expect("there is a chip") }
    }

    /// The estimate for programs that each run so many times.
    pub(crate) fn of_runs(
        executable: &Executable,
        programs: impl IntoIterator<Item = (usize, u64)>,
    ) -> Result<Self> {
        let runs = runs_of(&executable.0.code, programs)?;
        Ok(Self::new(&executable.0, |step| runs[step]))
    }

    /// The estimate for one run of a program.
    pub(crate) fn cycles_of(executable: &Executable, program: usize) -> Result<Cycles> {
        let code = &executable.0.code;
        let runs = runs_of(code, [(program, 1)])?;
        Ok(code.steps.iter().fold(Cycles::default(), |total, (id, step)| total + step.cycles * runs[id]))
    }

    /// The profile of one run of a program, without running it. A while loop counts as one round, and a
    /// branch as its first arm.
    pub fn estimate(executable: &Executable, program: usize) -> Result<Self> {
        Self::of_runs(executable, [(program, 1)])
    }

    /// The cycles of all tiles together in one run of a program, which the host's time follows.
    pub(crate) fn estimate_work(executable: &Executable, program: usize) -> Result<u64> {
        let code = &executable.0.code;
        let work =
            code.steps.values().zip(Vec::from(runs_of(code, [(program, 1)])?)).map(|(step, runs)| match step
                .action
            {
                Action::Tasks { work, .. } => work.saturating_mul(runs),
                _ => 0,
            });
        Ok(work.fold(0, u64::saturating_add))
    }

    /// The machine of each replica.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Memory by tile and by kind. Of several chips, it is that of the one with the fullest tile.
    pub fn memory(&self) -> &MemoryUse {
        &self.memory
    }

    /// Cycles by phase. Several chips may work at once, and then it is less than the sum over the steps.
    pub fn cycles(&self) -> Cycles {
        self.elapsed
            .unwrap_or_else(|| self.steps.iter().fold(Cycles::default(), |total, step| total + step.cycles))
    }

    /// Each chip of a replica, if there are several.
    pub fn chips(&self) -> &[ChipProfile] {
        &self.chips
    }

    /// Cycles by named step, in the order of compilation.
    pub fn steps(&self) -> &[StepProfile] {
        &self.steps
    }
}

/// Joins the steps that share a name.
fn merged(all: impl Iterator<Item = StepProfile>) -> Vec<StepProfile> {
    let (mut steps, mut by_name) = (Vec::<StepProfile>::new(), HashMap::new());
    for step in all {
        match by_name.get(&step.name).map(|&at: &usize| &mut steps[at]) {
            Some(same) => {
                (same.runs, same.cycles) = (same.runs.saturating_add(step.runs), same.cycles + step.cycles)
            }
            None => {
                by_name.insert(step.name.clone(), steps.len());
                steps.push(step);
            }
        }
    }
    steps
}

/// How often each step runs, when each of these programs runs so many times.
fn runs_of(code: &Code, programs: impl IntoIterator<Item = (usize, u64)>) -> Result<PrimaryMap<StepId, u64>> {
    let mut runs = PrimaryMap::from(vec![0; code.steps.len()]);
    for (program, times) in programs {
        let unknown = || Error::Unknown { kind: "program", name: program.to_string() };
        count_runs(code, *code.entries.get(program).ok_or_else(unknown)?, times, &mut runs);
    }
    Ok(runs)
}

fn count_runs(code: &Code, ops: Span<ControlId>, times: u64, runs: &mut PrimaryMap<StepId, u64>) {
    for op in ops.of(&code.ops) {
        match *op {
            Op::Step(step) => runs[step] = runs[step].saturating_add(times),
            Op::Repeat { count, body } => count_runs(code, body, times.saturating_mul(count), runs),
            Op::While { condition, test, body } => {
                runs[test] = runs[test].saturating_add(times.saturating_mul(2));
                count_runs(code, condition, times.saturating_mul(2), runs);
                count_runs(code, body, times, runs);
            }
            Op::If { test, then, .. } => {
                runs[test] = runs[test].saturating_add(times);
                count_runs(code, then, times, runs);
            }
            Op::Call(body) => count_runs(code, body, times, runs),
            Op::Abort(_) => {}
        }
    }
}
