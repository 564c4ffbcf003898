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
        let mut steps: Vec<StepProfile> = Vec::new();
        let mut by_name = HashMap::new();
        for (id, step) in &image.code.steps {
            let runs = runs(id);
            if runs == 0 || matches!(step.action, Action::Discard) {
                continue;
            }
            let entry = *by_name.entry(&step.name).or_insert_with(|| {
                steps.push(StepProfile { name: step.name.clone(), runs: 0, cycles: Cycles::default() });
                steps.len() - 1
            });
            steps[entry].runs = steps[entry].runs.saturating_add(runs);
            steps[entry].cycles = steps[entry].cycles + step.cycles * runs;
        }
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
        }
    }

    /// The profile of one run of a program, without running it. A while loop counts as one round, and a
    /// branch as its first arm.
    pub fn estimate(executable: &Executable, program: usize) -> Result<Self> {
        let runs = runs_of(&executable.0.code, program)?;
        Ok(Self::new(&executable.0, |step| runs[step]))
    }

    /// The cycles of all tiles together in one run of a program, which the host's time follows.
    pub(crate) fn estimate_work(executable: &Executable, program: usize) -> Result<u64> {
        let code = &executable.0.code;
        let work = code.steps.values().zip(Vec::from(runs_of(code, program)?)).map(|(step, runs)| match step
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

    /// Memory by tile and by kind.
    pub fn memory(&self) -> &MemoryUse {
        &self.memory
    }

    /// Cycles by phase.
    pub fn cycles(&self) -> Cycles {
        self.steps.iter().fold(Cycles::default(), |total, step| total + step.cycles)
    }

    /// Cycles by named step, in the order of compilation.
    pub fn steps(&self) -> &[StepProfile] {
        &self.steps
    }
}

/// How often a program runs each step.
fn runs_of(code: &Code, program: usize) -> Result<PrimaryMap<StepId, u64>> {
    let unknown = || Error::Unknown { kind: "program", name: program.to_string() };
    let mut runs = PrimaryMap::from(vec![0; code.steps.len()]);
    count_runs(code, *code.entries.get(program).ok_or_else(unknown)?, 1, &mut runs);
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
