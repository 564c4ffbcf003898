//! Lowers the stages of a sharded plan. Each chip has a graph of its own, with a program for each stage, for each end of
//! a transfer between chips, and for each anchor.

use std::collections::HashMap;

use super::anchors::{Anchors, anchor_stream};
use super::balance::Balance;
use super::generators::Generators;
use super::{Attempt, BasicBlock, Chip, Compiled, Lowerer, new_graph, sources};
use crate::error::Result;
use crate::graph::{Function, Graph, Label, Program, Tensor};
use crate::model::shard::Sharding;
use crate::model::tensor::Lifetime;
use crate::model::{Origin, Plan, TensorId, structure};

/// The numbers of the programs, each on the chip that it belongs to.
#[derive(Default)]
pub(in crate::model) struct Programs {
    /// For each chip, what starts a step and what starts a round.
    pub clearing: Vec<[usize; 2]>,
    /// For each stage, one for each place of its chip's stashes.
    pub stages: Vec<Vec<usize>>,
    /// For each stage, the transfers that leave its chip.
    pub links: Vec<Vec<Link>>,
    /// For each readback.
    pub anchors: Vec<usize>,
}

pub(in crate::model) struct Link {
    pub stream: String,
    pub chip: usize,
    pub send: usize,
    /// One for each place that the value may go to.
    pub receive: Vec<usize>,
}

/// One chip while its stages are lowered.
struct Builder {
    graph: Graph,
    generators: Generators,
    /// Its weights, state and constants, which its stages share.
    held: HashMap<TensorId, Tensor>,
    streamed: Vec<TensorId>,
    stored: Vec<TensorId>,
    programs: Vec<Program>,
}

impl Builder {
    fn add(&mut self, program: Program) -> usize {
        self.programs.push(program);
        self.programs.len() - 1
    }
}

/// A stage's code, and its tensors on its chip.
struct Lowered {
    function: Function,
    values: HashMap<TensorId, Tensor>,
}

struct Chips<'a> {
    plan: &'a Plan,
    sharding: &'a Sharding,
    attempt: Attempt,
    builders: Vec<Builder>,
    followers: sources::Followers,
    stages: Vec<Lowered>,
}

pub(super) fn compile(plan: &Plan, sharding: &Sharding, attempt: Attempt) -> Result<Compiled> {
    let builder = |_| {
        let mut graph = new_graph(plan, attempt)?;
        let (generators, (held, streamed, stored, programs)) =
            (Generators::new(plan, &mut graph)?, Default::default());
        Ok(Builder { graph, generators, held, streamed, stored, programs })
    };
    let builders = (0..plan.options.chips).map(builder).collect::<Result<_>>()?;
    let mut chips =
        Chips { plan, sharding, attempt, builders, followers: sources::followers(plan), stages: Vec::new() };
    (0..sharding.stages.len()).try_for_each(|stage| chips.lower(stage))?;
    let programs = chips.programs()?;
    let classes = chips.builders[0].generators.classes;
    let finish = |Builder { graph, programs, streamed, stored, .. }| {
        Chip::new(plan, &graph, &programs, streamed, stored)
    };
    Ok(Compiled { chips: chips.builders.into_iter().map(finish).collect::<Result<_>>()?, classes, programs })
}

impl Chips<'_> {
    fn chip_of(&self, stage: usize) -> usize {
        self.sharding.stages[stage].slot.chip
    }

    fn lower(&mut self, stage: usize) -> Result<()> {
        let (plan, chip) = (&self.plan.stages[stage], self.chip_of(stage));
        let arriving = Vec::from_iter(self.sharding.transfers.iter().filter(|transfer| transfer.to == stage));
        let (structure, builder) = (structure::of_stage(plan)?, &mut self.builders[chip]);
        let generators = std::mem::take(&mut builder.generators);
        let mut lowerer =
            Lowerer::new(&structure, &mut builder.graph, Anchors::default(), generators, self.attempt.slack);
        lowerer.own_steps();
        lowerer.balance.leave_older_variables(lowerer.graph);
        lowerer.followers = std::mem::take(&mut self.followers);
        builder.held.iter().for_each(|(id, value)| lowerer.values[id.index()] = Some(value.clone()));
        for transfer in &arriving {
            let (id, is_local) = (transfer.tensor, self.sharding.stages[transfer.from].slot.chip == chip);
            let sent = &self.stages[transfer.from].values[&transfer.sent];
            lowerer.arriving.insert(id);
            lowerer.values[id.index()] = match (is_local, transfer.depth) {
                (true, 1) => Some(sent.clone()),
                (true, _) => {
                    Some(lowerer.graph.add_like(&plan.model.info(id).label(), sent.dtype(), sent)?)
                }
                (false, _) => None,
            };
        }
        let (mut block, mut values) = (BasicBlock::default(), HashMap::new());
        lowerer.region(&mut block, &structure.main)?;
        for id in
            self.sharding.stages[stage].results.iter().copied().chain(arriving.iter().map(|it| it.tensor))
        {
            values.insert(id, lowerer.value(&mut block, id, None)?);
        }
        for (info, value) in plan.model.tensors.iter().zip(lowerer.values) {
            let is_held = info.is_stored() || matches!(info.origin, Origin::Constant(_));
            builder.held.extend(value.filter(|_| is_held).map(|value| (info.id, value)));
        }
        builder.streamed.extend(lowerer.streamed);
        builder.stored.extend(lowerer.stored);
        (self.followers, builder.generators) = (lowerer.followers, lowerer.generators);
        let function = builder.graph.add_function(builder.generators.finish(block))?;
        self.stages.push(Lowered { function, values });
        Ok(())
    }

    /// For each transfer, the variables in which it waits. There are none if the reader takes it where it is.
    fn stashes(&mut self) -> Result<Vec<Vec<Tensor>>> {
        let mut stashes = Vec::new();
        for transfer in &self.sharding.transfers {
            let (chip, value) =
                (self.chip_of(transfer.to), &self.stages[transfer.to].values[&transfer.tensor]);
            let (graph, name) =
                (&mut self.builders[chip].graph, self.plan.model.info(transfer.tensor).label());
            let count = if transfer.depth == 1 { 0 } else { self.sharding.stash_places(chip) };
            let places =
                (0..count).map(|_| graph.add_like(&format!("stash of {name}"), value.dtype(), value));
            let places = places.collect::<Result<Vec<_>>>()?;
            if !places.is_empty() {
                Balance::new(&self.plan.stages[transfer.to], graph, self.attempt.slack)
                    .settle_lasting(graph, &places)?;
            }
            stashes.push(places);
        }
        Ok(stashes)
    }

    fn programs(&mut self) -> Result<Programs> {
        let (stashes, mut programs) = (self.stashes()?, Programs::default());
        for builder in &mut self.builders {
            let mut clear = |lifetime| {
                let held = self
                    .plan
                    .model
                    .tensors
                    .iter()
                    .filter_map(|info| Some((info, builder.held.get(&info.id)?)));
                let program = sources::clear(&mut builder.graph, held, lifetime)?;
                Ok::<_, crate::Error>(builder.add(program))
            };
            programs.clearing.push([clear(Lifetime::Step)?, clear(Lifetime::Batch)?]);
        }
        for stage in 0..self.stages.len() {
            let chip = self.chip_of(stage);
            let is_stashed = |(transfer, stash): (&crate::model::shard::Transfer, &Vec<Tensor>)| {
                (transfer.to == stage || transfer.from == stage) && !stash.is_empty()
            };
            let has_stashes = self.sharding.transfers.iter().zip(&stashes).any(is_stashed);
            let places = 0..if has_stashes { self.sharding.stash_places(chip) } else { 1 };
            let variants =
                places.map(|place| self.run(stage, place, &stashes)).collect::<Result<Vec<_>>>()?;
            programs
                .stages
                .push(variants.into_iter().map(|program| self.builders[chip].add(program)).collect());
            let leaving = self.sharding.transfers.iter().enumerate().filter(|(_, it)| it.from == stage);
            let leaving =
                Vec::from_iter(leaving.filter(|(_, it)| self.chip_of(it.to) != chip).map(|(index, _)| index));
            programs.links.push(
                leaving.into_iter().map(|index| self.link(index, &stashes[index])).collect::<Result<_>>()?,
            );
        }
        for (readback, &stage) in self.plan.readbacks.iter().zip(&self.sharding.senders) {
            let (value, chip) = (&self.stages[stage].values[&readback.source], self.chip_of(stage));
            let (builder, name, mut program) =
                (&mut self.builders[chip], anchor_stream(self.plan, readback.anchor), Program::new());
            program.stream_out(value, builder.graph.add_output_stream(&name, value.dtype(), value.len())?);
            programs.anchors.push(builder.add(program));
        }
        Ok(programs)
    }

    /// A stage, which takes from one place of its chip's stashes and fills the same place of others.
    fn run(&self, stage: usize, place: usize, stashes: &[Vec<Tensor>]) -> Result<Program> {
        let (lowered, graph) = (&self.stages[stage], &self.builders[self.chip_of(stage)].graph);
        let (mut taken, mut left) = (Vec::new(), Vec::new());
        for (transfer, stash) in
            self.sharding.transfers.iter().zip(stashes).filter(|(_, stash)| !stash.is_empty())
        {
            if transfer.to == stage {
                taken.push((stash[place].clone(), lowered.values[&transfer.tensor].clone()));
            } else if transfer.from == stage && self.chip_of(transfer.to) == self.chip_of(stage) {
                left.push((lowered.values[&transfer.sent].clone(), stash[place].clone()));
            }
        }
        let mut program = Program::new();
        let stashing =
            Label { copies: Some("copying to and from the pipeline's stashes"), ..Label::default() };
        program.work_for(stashing);
        super::functions::copy_together(graph, &mut program, &taken)?;
        program.work_for(Label::default());
        program.call(lowered.function);
        program.work_for(stashing);
        super::functions::copy_together(graph, &mut program, &left)?;
        Ok(program)
    }

    fn link(&mut self, index: usize, stash: &[Tensor]) -> Result<Link> {
        let transfer = &self.sharding.transfers[index];
        let (from, chip) = (self.chip_of(transfer.from), self.chip_of(transfer.to));
        let sent = &self.stages[transfer.from].values[&transfer.sent];
        let stream = format!(
            "link {index} from chip {from} to chip {chip}, {}",
            self.plan.model.info(transfer.tensor).label()
        );
        let mut send = Program::new();
        send.stream_out(sent, self.builders[from].graph.add_link_out(&stream, sent.dtype(), sent.len())?);
        let inward = self.builders[chip].graph.add_link_in(&stream, sent.dtype(), sent.len())?;
        let direct = std::slice::from_ref(&self.stages[transfer.to].values[&transfer.tensor]);
        let receive = if stash.is_empty() { direct } else { stash }.iter().map(|place| {
            let mut program = Program::new();
            program.stream_in(inward, place);
            self.builders[chip].add(program)
        });
        Ok(Link { receive: receive.collect(), send: self.builders[from].add(send), stream, chip })
    }
}
