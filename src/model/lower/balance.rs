//! Keeps the tiles level while a plan is lowered.
//!
//! Kernels take the emptiest tiles, but whatever is laid out like something else stays where that is: the weights of
//! a function's later calls, their results, a chain of elementwise ops and its code. So each new source and result is
//! settled, and the ledger is told when a value dies.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use crate::error::Result;
use crate::graph::{Graph, Tensor, VariableId};
use crate::model::passes::Timing;
use crate::model::{Plan, TensorId};

/// Less slack than this would cost more in descriptors than it saves.
const LEAST_SLACK: u64 = 256;

/// How far above the mean a tile may rise before things are moved off it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Slack {
    /// Most things stay where their kernel wants them.
    Generous,
    Tight,
    /// As tight, and the result of a product is spread in plain rows. One that is made in many passes would lie in many
    /// blocks, each of which costs its readers a descriptor.
    Plain,
}

pub(super) struct Balance {
    lasting_slack: u64,
    passing_slack: u64,
    /// For each tensor, the position after that of its last reader.
    needed_until: Vec<usize>,
    /// The same for each variable, from all the tensors that view it.
    held_until: Vec<usize>,
    /// The variables that the ledger may still count, with positions that are no later than those.
    held: BinaryHeap<Reverse<(usize, VariableId)>>,
}

impl Balance {
    pub fn new(plan: &Plan, graph: &Graph, slack: Slack) -> Self {
        let mut needed_until = vec![0; plan.model.tensors.len()];
        for (position, op) in plan.ops().enumerate() {
            op.inputs.iter().for_each(|input| needed_until[input.index()] = position + 1);
        }
        for readback in plan.readbacks.iter().filter(|readback| readback.timing == Timing::EndOfStep) {
            needed_until[readback.source.index()] = usize::MAX;
        }
        let tile = graph.target().tile_bytes() as u64;
        let [lasting_slack, passing_slack] = match slack {
            Slack::Generous => {
                let mean = plan.lasting_bytes() / graph.target().tiles() as u64;
                [tile / 64 + mean.min(tile) / 4, tile / 4]
            }
            Slack::Tight | Slack::Plain => [tile / 64, tile / 24],
        }
        .map(|slack| slack.max(LEAST_SLACK));
        Self { lasting_slack, passing_slack, needed_until, held_until: Vec::new(), held: BinaryHeap::new() }
    }

    /// Settles a new weight, constant or state, with the states that are laid out like it.
    pub fn settle_lasting(&self, graph: &mut Graph, together: &[Tensor]) -> Result<()> {
        graph.settle_lasting(together, self.lasting_slack)
    }

    /// Settles those of the variables after the graph's first `older` that `results` view. The others were partial
    /// results, and are dead.
    pub fn settle(&self, graph: &mut Graph, results: &[Tensor], older: usize) -> Result<()> {
        if graph.variables.len() == older {
            return Ok(());
        }
        let mut viewed = BTreeSet::new();
        for result in results {
            viewed.extend(variables_of(result)?);
        }
        let new = (older..graph.variables.len()).map(|index| VariableId(index as u32));
        let (kept, dead): (Vec<_>, Vec<_>) = new.partition(|variable| viewed.contains(variable));
        dead.into_iter().for_each(|variable| graph.release(variable));
        kept.into_iter().try_for_each(|variable| graph.settle_passing(variable, self.passing_slack))
    }

    /// Whether an op should write a new output rather than this input, so that a chain of small ops can take its
    /// code to another tile.
    pub fn should_leave(&self, graph: &Graph, input: &Tensor) -> bool {
        (input.len() * input.dtype().size()) as u64 <= self.passing_slack
            && graph.is_crowded(input, self.passing_slack)
    }

    /// Keeps a tensor's variables in the ledger up to its last reader.
    pub fn hold(&mut self, graph: &Graph, tensor: TensorId, value: &Tensor) -> Result<()> {
        self.notice(graph);
        for variable in variables_of(value)? {
            let until = &mut self.held_until[variable.index()];
            *until = self.needed_until[tensor.index()].max(*until);
        }
        Ok(())
    }

    /// Once the ops at `positions` are lowered, holds what they made and releases all that no later op reads.
    pub fn retire(
        &mut self,
        graph: &mut Graph,
        plan: &Plan,
        positions: Range<usize>,
        values: &[Option<Tensor>],
    ) -> Result<()> {
        let now = positions.end;
        for &output in positions.flat_map(|position| &plan.op_at(position).outputs) {
            if let Some(value) = values[output.index()].as_ref()
                && self.needed_until[output.index()] > now
            {
                self.hold(graph, output, value)?;
            }
        }
        self.notice(graph);
        while let Some(&Reverse((_, variable))) = self.held.peek().filter(|Reverse((due, _))| *due <= now) {
            self.held.pop();
            match self.held_until[variable.index()] {
                until if until > now => self.held.push(Reverse((until, variable))),
                _ => graph.release(variable),
            }
        }
        Ok(())
    }

    /// In the body of a branch or a loop, leaves what exists already to the plan around it.
    pub fn leave_older_variables(&mut self, graph: &Graph) {
        self.held_until.resize(graph.variables.len(), 0);
    }

    fn notice(&mut self, graph: &Graph) {
        let new = self.held_until.len()..graph.variables.len();
        self.held.extend(new.map(|index| Reverse((0, VariableId(index as u32)))));
        self.held_until.resize(graph.variables.len(), 0);
    }
}

fn variables_of(tensor: &Tensor) -> Result<Vec<VariableId>> {
    let mut variables: Vec<_> = tensor.regions()?.into_iter().map(|(variable, _)| variable).collect();
    variables.sort_unstable();
    variables.dedup();
    Ok(variables)
}
