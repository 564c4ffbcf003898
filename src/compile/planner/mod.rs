//! Turns programs into code that addresses blocks: control flow here, and each kind of step in a submodule.

mod copy;
mod execute;
mod moves;
mod transfer;

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_entity::PrimaryMap;

use super::ids::{ControlId, DownloadId, StepId, UploadId};
use super::memory::{MemoryKind, TileBytes};
use super::placement::{Placement, Slot};
use super::{Action, Code, CompiledStep, Cycles, HostTensor, Initial, Op, Span};
use crate::error::Result;
use crate::graph::{Graph, Label, Program, ProgramStep, Tensor, VariableId};
use crate::target::TileId;

/// Every tile follows the control program, so every tile stores this much for each op.
const CONTROL_BYTES_PER_OP: u64 = 8;

/// What a step does to the variables that it uses.
#[derive(Default)]
pub(super) struct Effects(pub BTreeMap<VariableId, Effect>);

#[derive(Clone, Copy, Default)]
pub(super) struct Effect {
    pub reads: bool,
    /// A step writes no element twice, so a count tells whether it writes them all.
    pub written: usize,
}

impl Effects {
    fn add(&mut self, variable: VariableId, reads: bool, written: usize) {
        let effect = self.0.entry(variable).or_default();
        effect.reads |= reads;
        effect.written += written;
    }

    fn reading(mut self, tensor: &Tensor) -> Result<Self> {
        tensor.regions()?.into_iter().for_each(|(variable, _)| self.add(variable, true, 0));
        Ok(self)
    }

    fn writing(mut self, tensor: &Tensor) -> Result<Self> {
        tensor.regions()?.into_iter().for_each(|(variable, region)| self.add(variable, false, region.len()));
        Ok(self)
    }
}

pub(super) struct PlannedCode {
    pub placement: Placement,
    pub code: Code<Slot>,
    pub effects: PrimaryMap<StepId, Effects>,
    /// The code on each tile.
    pub code_bytes: Vec<TileBytes>,
    pub initials: Vec<Initial>,
    pub host_reads: HashMap<String, HostTensor<DownloadId>>,
    pub host_writes: HashMap<String, HostTensor<UploadId>>,
}

struct Planner<'a> {
    graph: &'a Graph,
    plan: PlannedCode,
    label: Label,
    /// Compute sets and functions are compiled once, wherever they are used.
    compiled_sets: HashMap<usize, StepId>,
    compiled_functions: HashMap<usize, Span<ControlId>>,
    /// For each codelet name, the tiles that hold its code.
    codelet_tiles: HashMap<String, HashSet<TileId>>,
}

pub(super) fn plan(graph: &Graph, placement: Placement, programs: &[Program]) -> Result<PlannedCode> {
    let plan = PlannedCode {
        placement,
        code: Code::new(),
        effects: PrimaryMap::new(),
        code_bytes: vec![TileBytes::default(); graph.target().tiles()],
        initials: Vec::new(),
        host_reads: HashMap::new(),
        host_writes: HashMap::new(),
    };
    let mut planner = Planner {
        graph,
        plan,
        label: Label::default(),
        compiled_sets: HashMap::new(),
        compiled_functions: HashMap::new(),
        codelet_tiles: HashMap::new(),
    };
    for program in programs {
        let entry = planner.sequence(program)?;
        planner.plan.code.entries.push(entry);
    }
    planner.host_access()?;
    let mut plan = planner.plan;
    let control = plan.code.ops.len() as u64 * CONTROL_BYTES_PER_OP;
    plan.code_bytes.iter_mut().for_each(|tile| tile[MemoryKind::Control] = control);
    Ok(plan)
}

impl Planner<'_> {
    fn sequence(&mut self, program: &Program) -> Result<Span<ControlId>> {
        let (outer, mut ops) = (self.label, Vec::new());
        self.label.shift = 0;
        for step in &program.steps {
            ops.extend(self.op(step)?);
        }
        self.label = outer;
        Ok(Span::append(&mut self.plan.code.ops, ops))
    }

    fn op(&mut self, step: &ProgramStep) -> Result<Option<Op>> {
        Ok(Some(match step {
            ProgramStep::Label(label) => {
                self.label = *label;
                return Ok(None);
            }
            ProgramStep::Execute(set) => {
                self.graph.check_owner(set.graph, "compute set")?;
                let step = match self.compiled_sets.get(&set.index) {
                    Some(&step) => step,
                    None => self.execute(&self.graph.compute_sets[set.index])?,
                };
                self.compiled_sets.insert(set.index, step);
                Op::Step(step)
            }
            ProgramStep::Copy { from, to } => Op::Step(self.copy(from, to)?),
            ProgramStep::StreamIn { stream, to } => Op::Step(self.stream_in(*stream, to)?),
            ProgramStep::StreamOut { from, stream } => Op::Step(self.stream_out(from, *stream)?),
            ProgramStep::AllToAll { from, to, stride } => Op::Step(self.all_to_all(from, to, *stride)?),
            ProgramStep::Discard(tensor) => {
                self.graph.check_writable("discard", tensor)?;
                let effects = Effects::default().writing(tensor)?;
                Op::Step(self.finish_step("discard".into(), Action::Discard, Cycles::default(), effects))
            }
            ProgramStep::Repeat { count, body } => Op::Repeat { count: *count, body: self.sequence(body)? },
            ProgramStep::While { condition, predicate, body } => Op::While {
                condition: self.sequence(condition)?,
                test: self.test(predicate)?,
                body: self.sequence(body)?,
            },
            ProgramStep::If { predicate, then, otherwise } => Op::If {
                test: self.test(predicate)?,
                then: self.sequence(then)?,
                otherwise: self.sequence(otherwise)?,
            },
            ProgramStep::Call(function) => {
                self.graph.check_owner(function.graph, "function")?;
                let body = match self.compiled_functions.get(&function.index) {
                    Some(&body) => body,
                    None => self.sequence(&self.graph.functions[function.index])?,
                };
                self.compiled_functions.insert(function.index, body);
                Op::Call(body, self.label.shift)
            }
            ProgramStep::Abort(message) => Op::Abort(message.clone()),
        }))
    }

    /// Records a step, which owns the blocks added since the last one.
    fn finish_step(&mut self, name: String, action: Action, cycles: Cycles, effects: Effects) -> StepId {
        let overwritten = |(&id, effect): (&VariableId, &Effect)| {
            (!effect.reads && effect.written == self.graph.variable(id).len).then_some(id)
        };
        let born = effects.0.iter().filter_map(overwritten).collect();
        let Placement { owners, blocks, .. } = &mut self.plan.placement;
        let last = owners.last().map(|(_, owned)| *owned).unwrap_or_default();
        owners.push(Span::since(last.end, blocks));
        self.plan.effects.push(effects);
        self.plan.code.steps.push(CompiledStep { name, owner: self.label.owner, action, cycles, born })
    }

    /// Fails unless the budget has room for the code so far and for these lists of regions, which a step holds while
    /// it is planned.
    fn check_budget(&self, held_bytes: usize) -> Result<()> {
        // A list that grows is copied, and so is one that is sorted.
        self.graph.budget.check(self.plan.code.host_bytes() + 2 * held_bytes)
    }

    fn add_code(&mut self, tile: TileId, kind: MemoryKind, bytes: u64) {
        self.plan.code_bytes[tile.index()][kind] += bytes;
    }
}
