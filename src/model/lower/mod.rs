//! From the structured form of a plan to an executable for each chip.

mod anchors;
mod balance;
mod bodies;
mod chips;
mod functions;
mod generators;
mod sources;

use std::collections::HashSet;
use std::rc::Rc;

use anchors::Anchors;
pub(super) use anchors::anchor_stream;
use balance::Balance;
pub(super) use balance::Slack;
use bodies::Bodies;
pub(super) use chips::{Link, Programs};
use generators::Generators;
pub(super) use generators::state_name;
pub(super) use sources::host_name;

use super::passes::Readers;
use super::replicas::Class;
use super::structure::{self, Statement, Structure};
use super::tensor::Lifetime;
use super::{Lowering, Op, Plan, TensorId, TensorType};
use crate::compile::{CompileOptions, Executable, compile_with};
use crate::error::{Error, Result};
use crate::graph::{Budget, Graph, Label, Program, Tensor};

/// A plan on its chips.
pub(super) struct Compiled {
    pub chips: Vec<Chip>,
    /// The generator states that each keeps.
    pub classes: &'static [Class],
    /// It is empty for one chip, whose one program is a step.
    pub programs: Programs,
}

/// An executable, and what the host can reach in it.
pub(super) struct Chip {
    pub executable: Executable,
    /// The inputs that have a stream. Nothing reads the others.
    pub streamed: Vec<TensorId>,
    /// The weights and the state that last from step to step, in ascending order.
    pub stored: Vec<TensorId>,
}

impl Chip {
    fn new(
        plan: &Plan,
        graph: &Graph,
        programs: &[Program],
        streamed: Vec<TensorId>,
        mut stored: Vec<TensorId>,
    ) -> Result<Self> {
        let options = CompileOptions::default()
            .allow_out_of_memory(true)
            .tile_bytes(plan.options.room())
            .check_plans(plan.options.checks);
        stored.sort_unstable();
        Ok(Self { executable: compile_with(graph, programs, options)?, streamed, stored })
    }
}

/// One way to put a plan on the tiles.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub budget: usize,
    pub slack: Slack,
}

/// The result need not fit the tiles.
pub(super) fn compile(plan: &Plan, attempt: Attempt) -> Result<Compiled> {
    if let Some(sharding) = &plan.sharding {
        return chips::compile(plan, sharding, attempt);
    }
    let (mut graph, structure) = (new_graph(plan, attempt)?, structure::of_step(plan)?);
    let (anchors, generators) = (Anchors::new(plan, &mut graph)?, Generators::new(plan, &mut graph)?);
    let (mut lowerer, mut step) =
        (Lowerer::new(&structure, &mut graph, anchors, generators, attempt.slack), BasicBlock::default());
    lowerer.own_steps();
    lowerer.region(&mut step, &structure.main)?;
    let Lowerer { streamed, stored, generators, .. } = lowerer;
    let chip = Chip::new(plan, &graph, &[step.program], streamed, stored)?;
    Ok(Compiled { chips: vec![chip], classes: generators.classes, programs: Programs::default() })
}

fn new_graph(plan: &Plan, attempt: Attempt) -> Result<Graph> {
    let target = plan.options.target.with_memory_budget(attempt.budget);
    let mut graph = Graph::replicated(target, plan.options.replicas)?;
    // A model's user cannot cut a tensor into transfers, so here one step stands for as many as it takes.
    graph.transfer_limit = usize::MAX;
    graph.spreads_products = attempt.slack == Slack::Plain;
    graph.budget = Budget::new(plan.first_budget());
    Ok(graph)
}

struct Lowerer<'a> {
    plan: &'a Plan,
    structure: &'a Structure<'a>,
    graph: &'a mut Graph,
    readers: Readers,
    /// Each tensor of the model on the device. Sources are added when they are first needed.
    values: Vec<Option<Tensor>>,
    /// For each function of the structure, once it has been called.
    callees: Vec<Option<Rc<functions::Callee>>>,
    anchors: Anchors,
    generators: Generators,
    balance: Balance,
    slack: Slack,
    followers: sources::Followers,
    /// The inputs that come from another stage, and not from the host.
    arriving: HashSet<TensorId>,
    /// Where its ops start among the graph's owners. Those of a body have none, and work for the op that has the body.
    first_owner: Option<usize>,
    streamed: Vec<TensorId>,
    stored: Vec<TensorId>,
}

/// A stretch of program without branches.
#[derive(Default)]
struct BasicBlock {
    program: Program,
    /// The generator state that is in the workers at its end.
    live: Option<Class>,
}

impl<'a> Lowerer<'a> {
    fn new(
        structure: &'a Structure<'a>,
        graph: &'a mut Graph,
        anchors: Anchors,
        generators: Generators,
        slack: Slack,
    ) -> Self {
        let plan = structure.plan;
        Self {
            plan,
            structure,
            readers: Readers::new(&plan.model),
            values: vec![None; plan.model.tensors.len()],
            callees: vec![None; structure.functions.len()],
            anchors,
            generators,
            balance: Balance::new(plan, graph, slack),
            slack,
            followers: sources::followers(plan),
            arriving: HashSet::new(),
            first_owner: None,
            streamed: Vec::new(),
            stored: Vec::new(),
            graph,
        }
    }

    /// Has the profile bill each step to its op.
    fn own_steps(&mut self) {
        self.first_owner = Some(self.graph.owners.len());
        self.graph.owners.extend(self.plan.ops().map(scope_of));
    }

    fn label(&self, block: &mut BasicBlock, position: Option<usize>, label: Label) {
        if let Some(first) = self.first_owner {
            block
                .program
                .work_for(Label { owner: position.map(|position| (first + position) as u32), ..label });
        }
    }

    fn region(&mut self, block: &mut BasicBlock, region: &[Statement]) -> Result<()> {
        for statement in region {
            match statement {
                Statement::Op { position, bodies } => self.op(block, *position, bodies)?,
                Statement::Call { function, positions } => self.call(block, *function, positions.start)?,
                Statement::Receive(source) => drop(self.value(block, *source, None)?),
                Statement::Send(tensor) => {
                    let value = self.value(block, *tensor, None)?;
                    self.anchors.send(&mut block.program, *tensor, &value)?;
                }
                Statement::Repeat { lifetime, count, body } => self.repeat(block, *lifetime, *count, body)?,
            }
            if let Some(positions) = statement.positions() {
                self.balance.retire(self.graph, self.plan, positions, &self.values)?;
            }
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        block: &mut BasicBlock,
        lifetime: Lifetime,
        count: usize,
        body: &[Statement],
    ) -> Result<()> {
        // The body comes first, since it decides where the state lies.
        let mut round = BasicBlock::default();
        self.region(&mut round, body)?;
        let values = self
            .plan
            .model
            .tensors
            .iter()
            .zip(&self.values)
            .filter_map(|(info, value)| Some((info, value.as_ref()?)));
        block.program.append(sources::clear(self.graph, values, lifetime)?);
        match lifetime {
            Lifetime::Batch => self.anchors.count_batch(self.graph, &mut block.program)?,
            Lifetime::Step | Lifetime::Session => self.anchors.begin_step(self.graph, &mut block.program)?,
        }
        block.program.repeat(count, self.generators.finish(round))
    }

    fn op(&mut self, block: &mut BasicBlock, position: usize, structures: &[Structure]) -> Result<()> {
        let op = self.plan.op_at(position);
        self.graph.budget.grant(self.plan.budget_of(op));
        let inputs =
            op.inputs.iter().map(|&input| self.value(block, input, None)).collect::<Result<Vec<_>>>()?;
        self.generators.switch(block, generators::class_used(self.plan, op));
        self.label(block, Some(position), Label::default());
        let scope = scope_of(op);
        let (types, half_partials) = (self.plan.model.types(&op.outputs), self.plan.options.partials);
        let (older, steps) = (self.graph.variables.len(), block.program.steps.len());
        let bodies = Bodies { bodies: op.kind.bodies(), structures, slack: self.slack };
        let outputs = self.graph.scoped(&scope, |graph| {
            // A custom op may have returned a constant or a broadcast, which cannot be overwritten.
            let in_place = self
                .plan
                .in_place
                .slot(op.id)
                .filter(|&slot| graph.check_writable("", &inputs[slot]).is_ok())
                .filter(|&slot| !self.balance.should_leave(graph, &inputs[slot]));
            lower_op(
                &mut Lowering {
                    graph,
                    program: &mut block.program,
                    half_partials,
                    in_place,
                    regions: Some(&bodies),
                },
                op,
                &inputs,
                &types,
            )
        });
        let outputs = outputs.map_err(|error| error.within(&op.describe()))?;
        self.label(block, None, Label::default());
        // A loop would exchange a moved result in every round.
        if !block.program.loops_after(steps) {
            self.balance.settle(self.graph, &outputs, older)?;
        }
        op.outputs.iter().zip(outputs).for_each(|(id, value)| self.values[id.index()] = Some(value));
        Ok(())
    }
}

fn scope_of(op: &Op) -> String {
    op.name().map_or_else(|| format!("{:?}", op.id), String::from)
}

/// Lowers an op, and holds it to its shape rule and its traits.
fn lower_op(device: &mut Lowering, op: &Op, inputs: &[Tensor], types: &[&TensorType]) -> Result<Vec<Tensor>> {
    let (traits, older) = (op.traits(), device.graph.variables.len());
    let mut outputs = op.operator().lower(device, inputs)?;
    let given: Vec<_> =
        outputs.iter().map(|output| TensorType::new(output.dtype(), output.shape())).collect();
    if !given.iter().eq(types.iter().copied()) {
        return Err(Error::shape("", format!("its lowering gives {given:?}, but its shape rule {types:?}")));
    }
    let may_alias = traits.view || !traits.modifies.is_empty() || device.in_place.is_some();
    for output in &mut outputs {
        device.graph.check_tensor(output)?;
        if !may_alias && output.regions()?.iter().any(|(variable, _)| variable.index() < older) {
            *output = device.duplicate("output", output)?;
        }
    }
    Ok(outputs)
}
