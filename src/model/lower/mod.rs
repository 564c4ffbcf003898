//! From a plan to an executable. Its one program is a step:
//!
//! ```text
//! for each batch:
//!     for each micro-batch:  stream inputs in, run the ops, stream anchors out
//!     run the updates that accumulation held back
//! stream the final anchors out
//! ```

mod anchors;
mod balance;
mod functions;
mod generators;
mod sources;

use std::ops::Range;

use anchors::Anchors;
pub(super) use anchors::anchor_stream;
use balance::Balance;
pub(super) use balance::Slack;
use functions::Callee;
use generators::Generators;
pub(super) use generators::state_name;
pub(super) use sources::host_name;

use super::ir::Phase;
use super::passes::Readers;
use super::replicas::Class;
use super::tensor::Lifetime;
use super::{Lowering, Op, Origin, Plan, TensorId, TensorType};
use crate::compile::{CompileOptions, Executable, compile_with};
use crate::error::{Error, Result};
use crate::graph::{Budget, Graph, Program, Tensor};
use crate::outline::Call;

/// An executable, and what the host can reach in it.
pub(super) struct Compiled {
    pub executable: Executable,
    /// The inputs that have a stream. Nothing reads the others.
    pub streamed: Vec<TensorId>,
    /// The weights and the state that last from step to step.
    pub stored: Vec<TensorId>,
    /// The generator states that are kept.
    pub classes: &'static [Class],
}

/// One way to put a plan on the tiles.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub budget: usize,
    pub slack: Slack,
}

/// The result need not fit the tiles.
pub(super) fn compile(plan: &Plan, attempt: Attempt) -> Result<Compiled> {
    let target = plan.options.target.with_memory_budget(attempt.budget);
    let mut graph = Graph::replicated(target, plan.options.replicas)?;
    // A model's user cannot cut a tensor into transfers, so here one step stands for as many as it takes.
    graph.transfer_limit = usize::MAX;
    graph.budget = Budget::new(plan.first_budget());
    let mut lowerer = Lowerer {
        plan,
        readers: Readers::new(&plan.model),
        values: vec![None; plan.model.tensors.len()],
        callees: functions::callees(plan),
        anchors: Anchors::new(plan, &mut graph)?,
        generators: Generators::new(plan, &mut graph)?,
        balance: Balance::new(plan, &graph, attempt.slack),
        followers: sources::followers(plan),
        streamed: Vec::new(),
        stored: Vec::new(),
        graph,
    };
    let step = lowerer.step()?;
    let options = CompileOptions::default()
        .allow_out_of_memory(true)
        .tile_bytes(plan.options.room())
        .check_plans(plan.options.checks);
    let Lowerer { graph, streamed, mut stored, generators, .. } = lowerer;
    stored.sort_unstable();
    Ok(Compiled {
        executable: compile_with(&graph, &[step], options)?,
        streamed,
        stored,
        classes: generators.classes,
    })
}

struct Lowerer<'a> {
    plan: &'a Plan,
    graph: Graph,
    readers: Readers,
    /// Each tensor of the model on the device. Sources are added when they are first needed.
    values: Vec<Option<Tensor>>,
    /// For each match of the outline.
    callees: Vec<Callee>,
    anchors: Anchors,
    generators: Generators,
    balance: Balance,
    followers: sources::Followers,
    streamed: Vec<TensorId>,
    stored: Vec<TensorId>,
}

/// A stretch of program without branches.
#[derive(Default)]
struct BasicBlock {
    program: Program,
    /// The generator state that is in the workers at its end.
    live: Option<Class>,
    /// Whether it is the body of a function, whose callers send its anchors.
    is_body: bool,
}

impl Lowerer<'_> {
    fn step(&mut self) -> Result<Program> {
        let (plan, model) = (self.plan, &self.plan.model);
        let split = plan.order.partition_point(|op| model.ops[op.index()].phase == Phase::MicroBatch);
        let calls = plan.outline().map_or(&[][..], |outline| outline.top_level());
        let (early_calls, late_calls) = calls.split_at(calls.partition_point(|call| call.offset < split));

        let mut micro_batch = BasicBlock::default();
        self.stretch(&mut micro_batch, 0..split, 0, early_calls)?;
        // Whatever else the host sends or wants back goes once per micro-batch too.
        for info in model.tensors.iter().filter(|info| info.producer().is_none()) {
            let weight = matches!(info.origin, Origin::Weight(_));
            if weight || self.anchors.has(info.id) || !self.readers.of(info.id).is_empty() {
                let value = self.value(&mut micro_batch, info.id, None)?;
                self.anchors.send(&mut micro_batch.program, info.id, &value)?;
            }
        }
        let mut update = BasicBlock::default();
        self.stretch(&mut update, split..plan.order.len(), 0, late_calls)?;

        let mut batch = self.clear(Lifetime::Batch)?;
        self.anchors.count_batch(&mut self.graph, &mut batch)?;
        batch.repeat(model.accumulation.unwrap_or(1), self.generators.finish(micro_batch))?;
        batch.append(self.generators.finish(update));

        let mut step = self.clear(Lifetime::Step)?;
        self.anchors.begin_step(&mut self.graph, &mut step)?;
        step.repeat(plan.options.batches, batch)?;
        self.anchors.end_step(plan, &mut step, &self.values);
        Ok(step)
    }

    /// Lowers the ops at these positions. The offsets of `calls` count from `origin`.
    fn stretch(
        &mut self,
        block: &mut BasicBlock,
        positions: Range<usize>,
        origin: usize,
        calls: &[Call],
    ) -> Result<()> {
        let (plan, mut calls) = (self.plan, calls.iter().peekable());
        let mut position = positions.start;
        while position < positions.end {
            let start = position;
            if let Some(call) = calls.next_if(|call| origin + call.offset == position) {
                self.call(block, call.callee, position)?;
                position += call.length;
            } else {
                self.op(block, plan.op_at(position))?;
                position += 1;
            }
            self.balance.retire(&mut self.graph, plan, start..position, &self.values)?;
            if !block.is_body {
                for &output in (start..position).flat_map(|made| &plan.op_at(made).outputs) {
                    if let Some(value) = &self.values[output.index()] {
                        self.anchors.send(&mut block.program, output, value)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn op(&mut self, block: &mut BasicBlock, op: &Op) -> Result<()> {
        self.graph.budget.grant(self.plan.budget_of(op));
        let inputs =
            op.inputs.iter().map(|&input| self.value(block, input, None)).collect::<Result<Vec<_>>>()?;
        self.generators.switch(block, generators::class_used(self.plan, op));
        let scope = op.name().map_or_else(|| format!("{:?}", op.id), String::from);
        let (types, half_partials) = (self.plan.model.types(&op.outputs), self.plan.options.partials);
        let (older, steps) = (self.graph.variables.len(), block.program.steps.len());
        let outputs = self.graph.scoped(&scope, |graph| {
            // A custom op may have returned a constant or a broadcast, which cannot be overwritten.
            let in_place = self
                .plan
                .in_place
                .slot(op.id)
                .filter(|&slot| graph.check_writable("", &inputs[slot]).is_ok())
                .filter(|&slot| !self.balance.should_leave(graph, &inputs[slot]));
            lower_op(
                &mut Lowering { graph, program: &mut block.program, half_partials, in_place },
                op,
                &inputs,
                &types,
            )
        });
        let outputs = outputs.map_err(|error| error.within(&op.describe()))?;
        // A loop would exchange a moved result in every round.
        if !block.program.loops_after(steps) {
            self.balance.settle(&mut self.graph, &outputs, older)?;
        }
        op.outputs.iter().zip(outputs).for_each(|(id, value)| self.values[id.index()] = Some(value));
        Ok(())
    }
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
