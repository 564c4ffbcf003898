//! The parameters' deltas. Those of W, U and b are one product over all steps and rows: `[x, h, 1]^T dz`.

use std::sync::Arc;

use super::slab::keep;
use super::{Gate, Lstm, LstmInputs, LstmState, LstmWeights, as_columns, pick};
use crate::error::Result;
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::kernels::lanes::CHUNK;
use crate::kernels::operands::pieces;
use crate::kernels::passes::{Passes, even_piece, pass_room};
use crate::kernels::signature::{Signature, signature};
use crate::kernels::{Gemm, gemm};
use crate::numeric::DType;
use crate::threshold::threshold;

/// What the deltas are made of.
pub(super) struct Evidence<'a> {
    pub inputs: &'a LstmInputs,
    pub states: &'a LstmState,
    pub gate_gradients: &'a Tensor,
}

impl Lstm {
    /// `into = alpha * deltas + beta * into`, by the factors in `options`.
    pub(super) fn add_deltas(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        Evidence { inputs, states, gate_gradients }: Evidence,
        into: &LstmWeights,
        options: Gemm,
    ) -> Result<()> {
        let Self { steps, batch, hidden, dtype, .. } = *self;
        let plan = self.plan(graph, &[&into.recurrent])?;
        self.check_weights(graph, into)?;
        self.check_inputs(graph, inputs)?;
        self.check_states(graph, states)?;
        self.check_tensor(graph, "the gate gradients", gate_gradients, &[4, steps, batch, hidden])?;
        if inputs.lengths.is_some() {
            // No loop follows, but this checks the lengths.
            self.start_clocks(graph, program, &plan, inputs)?;
        }
        let history = History { lstm: self, live: self.live_mask(graph, program, inputs)? };
        let options = options.transpose_a(true);

        let output_before = history.before(graph, program, &inputs.initial.output, &states.output)?;
        let ones = graph.add_scalar(dtype, 1.0)?.broadcast(&[steps, batch, 1])?;
        let factors = [history.masked(graph, program, &inputs.sequence)?, output_before, ones];
        let factors = self.by_rows(&Tensor::concat(&factors, 2)?)?;
        let by_slot = pick(gate_gradients, &self.cell.gate_order.map(|gate| gate as usize))?;
        let stacked = [as_columns(&into.input)?, as_columns(&into.recurrent)?, as_columns(&into.biases)?];
        gemm(graph, program, &factors, &as_columns(&by_slot)?, &Tensor::concat(&stacked, 0)?, options)?;

        if let Some(peepholes) = &into.peepholes {
            let cell_before = history.before(graph, program, &inputs.initial.cell, &states.cell)?;
            let seen = Tensor::concat(&[cell_before.clone(), cell_before, states.cell.clone()], 0)?;
            let dz =
                pick(gate_gradients, &[Gate::Forget, Gate::Input, Gate::Output].map(|gate| gate as usize))?;
            // A dot product for each gate and unit.
            let columns = |runs: Tensor| runs.reshape(&[3, steps * batch, hidden, 1])?.move_axis(2, 1);
            gemm(
                graph,
                program,
                &columns(seen)?,
                &columns(dz)?,
                &peepholes.reshape(&[3, hidden, 1, 1])?,
                options,
            )?;
        }
        Ok(())
    }
}

/// Views a run as its live steps saw it.
struct History<'a> {
    lstm: &'a Lstm,
    live: Option<Tensor>,
}

impl History<'_> {
    /// `run` with zeros past each row's length. The gate gradients are 0 there, but the padding may be NaN.
    fn masked(&self, graph: &mut Graph, program: &mut Program, run: &Tensor) -> Result<Tensor> {
        let Some(live) = &self.live else { return Ok(run.clone()) };
        let zero = graph.add_scalar(run.dtype(), 0.0)?;
        choose(graph, program, &live.slice(0, 0..self.lstm.steps)?, run, &zero)
    }

    /// The value that each live step started from.
    fn before(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        initial: &Tensor,
        run: &Tensor,
    ) -> Result<Tensor> {
        let Lstm { steps, batch, hidden, cell, .. } = *self.lstm;
        let initial = initial.reshape(&[1, batch, hidden])?;
        let mut shifted = if cell.reverse {
            Tensor::concat(&[run.clone(), initial.clone()], 0)?.slice(0, 1..steps + 1)?
        } else {
            Tensor::concat(&[initial.clone(), run.clone()], 0)?.slice(0, 0..steps)?
        };
        if let Some(live) = self.live.as_ref().filter(|_| cell.reverse) {
            shifted = choose(graph, program, &live.slice(0, 1..steps + 1)?, &shifted, &initial)?;
        }
        self.masked(graph, program, &shifted)
    }
}

/// `run` where `live` holds, and `other` elsewhere. Unlike [`select`](crate::kernels::select) it does not round
/// again, which under some overflow modes would change an infinity.
fn choose(
    graph: &mut Graph,
    program: &mut Program,
    live: &Tensor,
    run: &Tensor,
    other: &Tensor,
) -> Result<Tensor> {
    let chosen = graph.add_spread("masked", run.dtype(), run.shape())?;
    let (live, other) = (live.broadcast(run.shape())?, other.broadcast(run.shape())?);
    let (mut passes, codelet) = (Passes::new(graph, "mask"), Arc::new(Choose(run.dtype())));
    let most = pass_room(graph, &[run, &chosen]) / (live.dtype().size() + 2 * run.dtype().size());
    for share in graph.shares(&chosen)?.iter().flat_map(|share| share.pieces(even_piece(share.len, most))) {
        let [live, run, other, chosen] = [&live, run, &other, &chosen].map(|all| Binding::Share(all, &share));
        let set = passes.next(graph, share.tile);
        graph.bind_named(set, share.tile, &codelet, ChooseFields { live, run, other, chosen })?;
    }
    threshold!("lstm_update", passes.are_several());
    passes.finish(program, &[&chosen]);
    Ok(chosen)
}

struct Choose(DType);

signature! {
    struct ChooseFields for Choose(self) {
        live: input(DType::Bool),
        run: input(self.0),
        other: input(self.0),
        chosen: output(self.0),
    }
}

impl Codelet for Choose {
    fn name(&self) -> String {
        format!("LstmMask<{}>", self.0)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (live, run, other) =
            (fields.input::<u8>(field.live)?, fields.floats(field.run)?, fields.floats(field.other)?);
        let (mut chosen, mut buffer) = (fields.floats_mut(field.chosen)?, [0.0; CHUNK]);
        for range in pieces(live.len(), CHUNK) {
            let values = &mut buffer[..range.len()];
            run.read(range.start, values);
            for (value, at) in values.iter_mut().zip(range.clone()).filter(|(_, at)| live[*at] == 0) {
                *value = other.get(at);
            }
            keep(&mut chosen, range.start, values, worker);
        }
        Ok(())
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
