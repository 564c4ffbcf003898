//! Refuses operands that do not fit the layer.

use super::plan::{BlockSize, LstmPlan};
use super::{Lstm, LstmInputs, LstmOutputGradients, LstmSaved, LstmState, LstmWeights};
use crate::error::{Error, Result, check_limit};
use crate::graph::{Graph, Tensor};
use crate::kernels::operands::{check_float, check_operand};
use crate::numeric::{DType, element_count};

const WHAT: &str = "LSTM";
/// A clock is a u32, and counts one round more than there are steps.
const MAX_STEPS: usize = 1 << 24;

impl Lstm {
    /// Checks the settings, and plans for the tiles that one of these operands was laid out for, or for the emptiest.
    pub(super) fn plan(&self, graph: &Graph, operands: &[&Tensor]) -> Result<LstmPlan> {
        let block = self.block_size(graph)?;
        Ok(LstmPlan::new(self, graph.target(), block, &graph.tiles_near(block.count(self), operands)))
    }

    /// Has `lay_out` create operands by a plan, which a pass then finds again.
    pub(super) fn add_operand<T>(
        &self,
        graph: &mut Graph,
        role: &'static str,
        lay_out: impl FnOnce(&mut Graph, &LstmPlan) -> Result<T>,
    ) -> Result<T> {
        let (block, target) = (self.block_size(graph)?, graph.target());
        graph.add_operand(block.count(self), role, |graph, tiles| {
            lay_out(graph, &LstmPlan::new(self, target, block, tiles))
        })
    }

    /// Checks the settings, and cuts the layer for the graph's target.
    pub(super) fn block_size(&self, graph: &Graph) -> Result<BlockSize> {
        let Self { steps, batch, inputs, hidden, dtype, .. } = *self;
        check_float(WHAT, dtype)?;
        check_float("LSTM's partial sums", self.partials)?;
        self.cell.check()?;
        check_limit(steps as u128, MAX_STEPS, || "the number of an LSTM's steps".into())?;
        // With these in range, no product of sizes overflows.
        for shape in
            [[steps, batch, inputs], [steps, batch, hidden], [4, inputs, hidden], [4, hidden, hidden]]
        {
            element_count(dtype, &shape.map(|len| len.max(1)))?;
        }
        Ok(BlockSize::new(self, graph.target()))
    }

    pub(super) fn check_tensor(
        &self,
        graph: &Graph,
        name: &str,
        tensor: &Tensor,
        shape: &[usize],
    ) -> Result<()> {
        graph.check_tensor(tensor)?;
        check_operand(WHAT, name, tensor, self.dtype, shape)
    }

    fn check_optional(
        &self,
        graph: &Graph,
        name: &str,
        tensor: &Option<Tensor>,
        shape: &[usize],
    ) -> Result<()> {
        tensor.iter().try_for_each(|tensor| self.check_tensor(graph, name, tensor, shape))
    }

    pub(super) fn check_weights(&self, graph: &Graph, weights: &LstmWeights) -> Result<()> {
        let Self { inputs, hidden, .. } = *self;
        self.check_tensor(graph, "the input weights", &weights.input, &[4, inputs, hidden])?;
        self.check_tensor(graph, "the recurrent weights", &weights.recurrent, &[4, hidden, hidden])?;
        self.check_tensor(graph, "the biases", &weights.biases, &[4, hidden])?;
        self.check_optional(graph, "the peepholes", &weights.peepholes, &[3, hidden])
    }

    pub(super) fn check_inputs(&self, graph: &Graph, inputs: &LstmInputs) -> Result<()> {
        let Self { steps, batch, hidden, .. } = *self;
        self.check_tensor(graph, "the sequence", &inputs.sequence, &[steps, batch, self.inputs])?;
        self.check_tensor(graph, "the initial output", &inputs.initial.output, &[batch, hidden])?;
        self.check_tensor(graph, "the initial cell", &inputs.initial.cell, &[batch, hidden])?;
        let Some(lengths) = &inputs.lengths else { return Ok(()) };
        graph.check_tensor(lengths)?;
        let shape = if lengths.len() == 1 { lengths.shape() } else { &[batch] };
        check_operand(WHAT, "the lengths, unless there is one for all rows,", lengths, DType::U32, shape)
    }

    pub(super) fn check_states(&self, graph: &Graph, states: &LstmState) -> Result<()> {
        let run = [self.steps, self.batch, self.hidden];
        self.check_tensor(graph, "the saved outputs", &states.output, &run)?;
        self.check_tensor(graph, "the saved cells", &states.cell, &run)
    }

    pub(super) fn check_saved(&self, graph: &Graph, saved: &LstmSaved) -> Result<()> {
        let gates = [4, self.steps, self.batch, self.hidden];
        self.check_states(graph, &saved.states)?;
        self.check_tensor(graph, "the saved gates", &saved.gates, &gates)?;
        self.check_tensor(graph, "the saved activated cells", &saved.activated_cells, &gates[1..])?;
        if self.cell.clip.is_some() != saved.clip_slopes.is_some() {
            return Err(Error::invalid(WHAT, "clip slopes must be saved if there is a clip, and only then"));
        }
        self.check_optional(graph, "the saved clip slopes", &saved.clip_slopes, &gates)
    }

    pub(super) fn check_output_gradients(&self, graph: &Graph, given: &LstmOutputGradients) -> Result<()> {
        let run = [self.steps, self.batch, self.hidden];
        self.check_optional(graph, "the sequence's gradient", &given.sequence, &run)?;
        self.check_optional(graph, "the last output's gradient", &given.last_output, &run[1..])?;
        self.check_optional(graph, "the last cell's gradient", &given.last_cell, &run[1..])
    }
}
