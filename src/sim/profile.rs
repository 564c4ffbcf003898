//! Memory and cycles, as data.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::runs::{Run, Runs};
use crate::compile::ids::{ControlId, StepId};
use crate::compile::{Action, Code, Cycles, Executable, Image, MemoryUse, Op, Span};
use crate::error::{Error, Result};
use crate::target::Target;

/// Where the memory and the cycles go. `Display` prints a summary.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) target: Target,
    /// One for each chip.
    pub(super) executables: Vec<Executable>,
    pub(super) runs: Runs,
    pub(super) advice: String,
    steps: Vec<StepProfile>,
    modules: HashMap<String, String>,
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
    node: Option<String>,
}

/// All steps that work for one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeProfile {
    /// The node's name. For a graph it is the steps' [scope](crate::Graph::scoped), and a step without one is a node.
    pub name: String,
    /// The path of its module, if [that is known](Profile::with_modules).
    pub module: Option<String>,
    /// The cycles of all their runs.
    pub cycles: Cycles,
}

impl NodeProfile {
    pub(super) fn place(&self) -> String {
        self.module.as_ref().map_or_else(|| self.name.clone(), |module| format!("{module} ({})", self.name))
    }
}

impl StepProfile {
    fn node(&self) -> &str {
        let name = self.name.strip_prefix("copy to ").unwrap_or(&self.name);
        self.node.as_deref().unwrap_or_else(|| name.rsplit_once('/').map_or(&self.name, |(scope, _)| scope))
    }
}

/// How often each step runs, in the calls that have each [shift](crate::compile::Owners).
type Counts = BTreeMap<(StepId, i32), u64>;

impl Profile {
    fn new(executable: &Executable, counts: Counts, runs: Runs) -> Self {
        let Image { target, code, owners, .. } = &*executable.0;
        let run = counts
            .into_iter()
            .filter(|&((step, _), runs)| runs > 0 && !matches!(code.steps[step].action, Action::Discard));
        let steps = merged(run.map(|((step, shift), runs)| {
            let (node, name) = owners.of(&code.steps[step], shift);
            StepProfile { name, runs, cycles: code.steps[step].cycles * runs, node: node.map(String::from) }
        }));
        let (executables, (advice, modules, chips, elapsed)) = (vec![executable.clone()], Default::default());
        Self { target: *target, executables, runs, advice, steps, modules, chips, elapsed }
    }

    /// The profile of steps that have really run so often. A function's runs are shared among its calls as an estimate
    /// of these programs has them.
    pub(super) fn measured(
        executable: &Executable,
        programs: &[u64],
        runs: Runs,
        times: impl Fn(StepId) -> u64,
    ) -> Self {
        let code = &executable.0.code;
        let estimate =
            counts_of(code, programs.iter().copied().enumerate(), true).expect("the programs have run");
        let mut counts = Counts::new();
        for step in code.steps.keys() {
            let sites = || {
                estimate
                    .range((step, i32::MIN)..=(step, i32::MAX))
                    .map(|(&site, &times)| (site, u128::from(times)))
            };
            let (mut weight, mut left) = (sites().map(|(_, times)| times).sum::<u128>(), times(step));
            for (site, own) in sites().filter(|&(_, own)| own > 0) {
                let share = (u128::from(left) * own / weight) as u64;
                counts.insert(site, share);
                (weight, left) = (weight - own, left - share);
            }
        }
        Self::new(executable, counts, runs)
    }

    /// The profile of chips that work together for `elapsed` cycles.
    pub(crate) fn of_chips(mut each: Vec<Self>, elapsed: Cycles, runs: Runs) -> Self {
        let chip = |chip: &Self| {
            let idle_share =
                elapsed.total().saturating_sub(chip.busy().total()) as f64 / elapsed.total().max(1) as f64;
            ChipProfile { memory: chip.memory().clone(), busy: chip.busy(), idle_share }
        };
        let (chips, executables) = (
            each.iter().map(chip).collect(),
            each.iter().flat_map(|chip| chip.executables.clone()).collect(),
        );
        let steps = merged(each.iter_mut().flat_map(|chip| std::mem::take(&mut chip.steps)));
        Self { chips, executables, runs, steps, elapsed: Some(elapsed), ..each.swap_remove(0) }
    }

    /// The estimate for programs that each run so many times.
    pub(crate) fn of_runs(
        executable: &Executable,
        programs: impl IntoIterator<Item = (usize, u64)>,
    ) -> Result<Self> {
        Ok(Self::new(executable, counts_of(&executable.0.code, programs, false)?, Runs::default()))
    }

    /// The profile of one run of a program, without running it. A while loop counts as one round, and a
    /// branch as its first arm.
    pub fn estimate(executable: &Executable, program: usize) -> Result<Self> {
        let mut profile = Self::of_runs(executable, [(program, 1)])?;
        let cycles = profile.cycles().total();
        profile.runs.note(|| Run {
            chip: 0,
            program,
            start: 0,
            cycles,
            label: format!("program {program}"),
            stage: None,
            receives: false,
        });
        Ok(profile)
    }

    /// The cycles of all tiles together in one run of a program, which the host's time follows.
    pub(crate) fn estimate_work(executable: &Executable, program: usize) -> Result<u64> {
        let code = &executable.0.code;
        let work = counts_of(code, [(program, 1)], false)?.into_iter().map(|((step, _), runs)| {
            match code.steps[step].action {
                Action::Tasks { work, .. } => work.saturating_mul(runs),
                _ => 0,
            }
        });
        Ok(work.fold(0, u64::saturating_add))
    }

    /// The same profile, which knows the module of each of these nodes, as an ONNX file's [nodes](crate::onnx::Node) do.
    #[must_use]
    pub fn with_modules(self, modules: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { modules: modules.into_iter().collect(), ..self }
    }

    /// The machine of each replica, or of each of its chips.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Memory by tile and by kind. Of several chips, it is that of the one with the fullest tile.
    pub fn memory(&self) -> &MemoryUse {
        self.executables[self.fullest_chip()].memory()
    }

    pub(super) fn fullest_chip(&self) -> usize {
        let fullest_tile = |&chip: &usize| self.executables[chip].memory().need().fullest.total();
        (0..self.executables.len()).rev().max_by_key(fullest_tile).unwrap_or(0)
    }

    /// Cycles by phase. Several chips may work at once, and then it is less than the sum over the steps.
    pub fn cycles(&self) -> Cycles {
        self.elapsed.unwrap_or_else(|| self.busy())
    }

    pub(super) fn busy(&self) -> Cycles {
        self.steps.iter().fold(Cycles::default(), |total, step| total + step.cycles)
    }

    /// Each chip of a replica, if there are several.
    pub fn chips(&self) -> &[ChipProfile] {
        &self.chips
    }

    /// Cycles by named step, in the order of compilation.
    pub fn steps(&self) -> &[StepProfile] {
        &self.steps
    }

    /// Cycles by node, from the most. Nodes that share a function's code each have the cycles of their own calls.
    pub fn nodes(&self) -> Vec<NodeProfile> {
        let mut by_node = BTreeMap::<_, Cycles>::new();
        for step in &self.steps {
            let cycles = by_node.entry(step.node()).or_default();
            *cycles = *cycles + step.cycles;
        }
        // A gradient or an update goes by its node's name, and then a word after a slash.
        let module = |name: &str| {
            self.modules.get(name).or_else(|| self.modules.get(name.rsplit_once('/')?.0)).cloned()
        };
        let node =
            |(name, cycles): (&str, Cycles)| NodeProfile { name: name.into(), module: module(name), cycles };
        let mut nodes = Vec::from_iter(by_node.into_iter().map(node));
        nodes.sort_by_key(|node| Reverse(node.cycles.total()));
        nodes
    }
}

/// Joins the steps that share a name and a node.
fn merged(all: impl Iterator<Item = StepProfile>) -> Vec<StepProfile> {
    let (mut steps, mut by_name) = (Vec::<StepProfile>::new(), HashMap::new());
    for step in all {
        let at = *by_name.entry((step.name.clone(), step.node.clone())).or_insert(steps.len());
        match steps.get_mut(at) {
            Some(same) => {
                (same.runs, same.cycles) = (same.runs.saturating_add(step.runs), same.cycles + step.cycles)
            }
            None => steps.push(step),
        }
    }
    steps
}

/// For programs that each run so many times. A branch takes its first arm, or `both_arms`.
fn counts_of(
    code: &Code,
    programs: impl IntoIterator<Item = (usize, u64)>,
    both_arms: bool,
) -> Result<Counts> {
    let mut counter = Counter { code, both_arms, counts: Counts::new() };
    for (program, times) in programs.into_iter().filter(|&(_, times)| times > 0) {
        let unknown = || Error::Unknown { kind: "program", name: program.to_string() };
        counter.sequence(*code.entries.get(program).ok_or_else(unknown)?, times, 0);
    }
    Ok(counter.counts)
}

struct Counter<'a> {
    code: &'a Code,
    both_arms: bool,
    counts: Counts,
}

impl Counter<'_> {
    fn step(&mut self, step: StepId, times: u64, shift: i32) {
        let count = self.counts.entry((step, shift)).or_default();
        *count = count.saturating_add(times);
    }

    fn sequence(&mut self, ops: Span<ControlId>, times: u64, shift: i32) {
        for op in ops.of(&self.code.ops) {
            match *op {
                Op::Step(step) => self.step(step, times, shift),
                Op::Repeat { count, body } => self.sequence(body, times.saturating_mul(count), shift),
                Op::While { condition, test, body } => {
                    self.step(test, times.saturating_mul(2), shift);
                    self.sequence(condition, times.saturating_mul(2), shift);
                    self.sequence(body, times, shift);
                }
                Op::If { test, then, otherwise } => {
                    self.step(test, times, shift);
                    self.sequence(then, times, shift);
                    self.sequence(if self.both_arms { otherwise } else { Span::default() }, times, shift);
                }
                Op::Call(body, further) => self.sequence(body, times, shift.wrapping_add(further)),
                Op::Abort(_) => {}
            }
        }
    }
}
