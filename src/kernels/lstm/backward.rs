//! The backward pass: a loop over the steps, and then one product for the gradient of all the inputs.
//!
//! A step's `dh = dz U^T` needs the gate gradients of every unit, so it is left to the next round, after the
//! exchange. The loop therefore has T + 1 rounds, of which the first has no product and the last nothing else.

use super::clock::{live_runs, tick};
use super::history::{Histories, discard};
use super::slab::{Peepholes, Slab, combine, fill, keep, take};
use super::{
    Gate, Lstm, LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved, LstmState, LstmWeights,
    as_columns, pick,
};
use crate::error::Result;
use crate::graph::{Codelet, Fault, Field, Fields, Floats, Graph, Program, Tensor, Worker, working_room};
use crate::kernels::signature::{Signature, signature};
use crate::kernels::{self, gemm, matmul, select_in_place};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

impl Lstm {
    pub(super) fn add_backward(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
    ) -> Result<LstmGradients> {
        let Self { steps, batch, hidden, dtype, .. } = *self;
        let plan = self.plan(graph, &[&saved.states.cell, &weights.recurrent])?;
        self.cell.check_differentiable()?;
        self.check_weights(graph, weights)?;
        self.check_inputs(graph, inputs)?;
        self.check_saved(graph, saved)?;
        self.check_output_gradients(graph, given)?;
        let clocks = self.start_clocks(graph, program, &plan, inputs)?;

        let initial = self.add_state_in(graph, &plan, "initial gradient")?;
        for (given, carried) in [(&given.last_output, &initial.output), (&given.last_cell, &initial.cell)] {
            match given {
                Some(given) => program.copy(given, carried)?,
                None => kernels::fill(graph, program, carried, 0.0)?,
            }
        }
        let (target, columns, mut handing_on) =
            (graph.target(), as_columns(&weights.recurrent)?, Program::new());
        let (latest, multiplies) =
            (plan.add(graph, "latest gate gradients", dtype, &[], 4)?, plan.multiplies(self, target, 4));
        threshold!("lstm_backward", multiplies, plan.has_windows(), plan.has_windows() && self.cell.reverse);
        let (rows, transposed) = if multiplies {
            let previous = plan.add_rows(graph, "previous gate gradients", dtype, 4)?;
            discard(program, &previous);
            handing_on.copy(&latest, &previous)?;
            (plan.rows(&previous)?, columns.transpose()?)
        } else {
            let products = plan.add(graph, "recurrent products", DType::F32, &[], 1)?;
            discard(program, &products);
            gemm(graph, &mut handing_on, &latest, &columns, &products, self.gemm().transpose_b(true))?;
            (plan.parts(&products)?, columns.transpose()?.slice(0, 0..0)?)
        };
        let mut resident = |name, views| plan.resident(graph, program, name, views);
        let recurrent = resident("recurrent weights", plan.columns(&transposed)?)?;
        let peepholes = resident("peepholes", plan.columns(&weights.peepholes_or_empty()?)?)?;
        let initial_cell = resident("initial cell", plan.parts(&inputs.initial.cell)?)?;

        let (mut histories, no_steps) = (Histories::new(&plan), saved.activated_cells.slice(0, 0..0)?);
        let mut read = |name, all: &Tensor| histories.read(graph, program, name, all);
        let cells = read(
            "cells",
            &if plan.has_windows() { self.shifted(&saved.states.cell)? } else { saved.states.cell.clone() },
        )?;
        let (saved_gates, activated) =
            (read("gates", &saved.gates)?, read("activated cells", &saved.activated_cells)?);
        let slopes = read("clip slopes", saved.clip_slopes.as_ref().unwrap_or(&no_steps))?;
        let d_sequence = read("sequence gradient", given.sequence.as_ref().unwrap_or(&no_steps))?;
        let gates = plan.add_history(graph, "gate gradients", dtype, &[steps], 4)?;
        let d_gates = histories.fill(graph, program, "gate gradients", &gates)?;
        // This is planned before anything is saved, which would change the tiles that it is dealt, and so their noise.
        let (wanted, mut afterwards) = (self.gives_input_gradient, Program::new());
        let sequence = wanted
            .then(|| self.through_inputs(graph, &mut afterwards, weights, inputs, &gates))
            .transpose()?;
        let mut carry = |name, last: &Tensor| {
            let all =
                plan.add_history(graph, name, dtype, &[if self.saves_carried { steps } else { 0 }], 1)?;
            if !all.is_empty() {
                // What no live step overwrites is the result past a row's length.
                program.copy(&last.broadcast(all.shape())?, &all)?;
            }
            histories.update(graph, name, &all).map(|parts| (all, parts))
        };
        let (output, carried_outputs) = carry("carried output", &initial.output)?;
        let (cell, carried_cells) = carry("carried cell", &initial.cell)?;
        let (d_output, d_cell, latest_parts) =
            (plan.parts(&initial.output)?, plan.parts(&initial.cell)?, plan.parts(&latest)?);
        let tensors = |block: usize| BackwardFields {
            clock: &clocks[block],
            previous: &rows[block],
            weights: &recurrent[block],
            peepholes: &peepholes[block],
            initial_cell: &initial_cell[block],
            cells: &cells[block],
            gates: &saved_gates[block],
            activated_cells: &activated[block],
            clip_slopes: &slopes[block],
            d_sequence: &d_sequence[block],
            d_output: &d_output[block],
            d_cell: &d_cell[block],
            carried_outputs: &carried_outputs[block],
            carried_cells: &carried_cells[block],
            d_gates: &d_gates[block],
            latest: &latest_parts[block],
        };
        let step = |units| BackwardStep {
            lstm: *self,
            slab: Slab::new(units, target),
            window: plan.window,
            multiplies,
        };
        let mut body = plan.step_program(graph, step, tensors)?;
        body.append(handing_on);
        histories.add_loop(graph, program, body, !self.cell.reverse, 1)?;

        program.append(afterwards);
        let by_slot = gates.reshape(&[steps, batch, hidden, 4])?.move_axis(3, 0)?;
        let gates = pick(&by_slot, &self.cell.slots())?;
        Ok(LstmGradients {
            sequence,
            initial,
            gates,
            carried: self.saves_carried.then_some(LstmState { output, cell }),
        })
    }

    /// At each step, the cell of the step before it. The first step, which has none, has any.
    fn shifted(&self, cells: &Tensor) -> Result<Tensor> {
        let last = self.steps - 1;
        let ranges = if self.cell.reverse { [1..self.steps, last..self.steps] } else { [0..1, 0..last] };
        Tensor::concat(&ranges.map(|steps| cells.slice(0, steps)).into_iter().collect::<Result<Vec<_>>>()?, 0)
    }

    /// `dx = dz W^T`, for all steps at once.
    fn through_inputs(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        gates: &Tensor,
    ) -> Result<Tensor> {
        let (dz, w) = (self.by_rows(gates)?, as_columns(&weights.input)?);
        let dx = matmul(graph, program, &dz, &w, self.gemm().transpose_b(true))?
            .reshape(inputs.sequence.shape())?;
        // Past a row's length dz is 0, but 0 times an infinite weight is not.
        if let Some(live) = self.live_mask(graph, program, inputs)? {
            let zero = graph.add_scalar(self.dtype, 0.0)?;
            select_in_place(graph, program, &live.slice(0, 0..self.steps)?, &dx, &zero)?;
        }
        Ok(dx)
    }
}

/// One round of one block.
struct BackwardStep {
    lstm: Lstm,
    slab: Slab,
    /// The steps in each field that has steps. If those are not all, the cells are [shifted](Lstm::shifted).
    window: usize,
    /// Whether it takes the product with the recurrent weights itself.
    multiplies: bool,
}

impl BackwardStep {
    /// Four slabs of interleaved gate gradients, and thirteen of saved values and their gradients.
    fn working_len(&self, rows: usize) -> usize {
        17 * self.slab.len(rows)
    }

    /// Reads the cell that `step` started from, for the rows from `first_row` on.
    fn read_cell_before(
        &self,
        [initial, cells]: [Floats; 2],
        lengths: &[u32],
        step: usize,
        first_row: usize,
        out: &mut [f32],
    ) {
        let before = if self.lstm.cell.reverse { Some(step + 1) } else { step.checked_sub(1) };
        for (row, out) in (first_row..).zip(out.chunks_mut(self.slab.units)) {
            match before.filter(|&before| before < lengths[row] as usize) {
                Some(before) => {
                    let held = if self.window < self.lstm.steps { step % self.window } else { before };
                    cells.read((held * lengths.len() + row) * self.slab.units, out)
                }
                None => initial.read(row * self.slab.units, out),
            }
        }
    }
}

signature! {
    struct BackwardFields for BackwardStep(self) {
        clock: in_out(DType::U32),
        /// The last round's gate gradients, in whole rows; or their product with the weights, which are then empty.
        previous: input(if self.multiplies { self.lstm.dtype } else { DType::F32 }),
        weights: input(self.lstm.dtype),
        peepholes: input(self.lstm.dtype),
        initial_cell: input(self.lstm.dtype),
        cells: input(self.lstm.dtype),
        gates: input(self.lstm.dtype),
        activated_cells: input(self.lstm.dtype),
        clip_slopes: input(self.lstm.dtype),
        d_sequence: input(self.lstm.dtype),
        /// The gradients at the state, which go from round to round.
        d_output: in_out(self.lstm.dtype),
        d_cell: in_out(self.lstm.dtype),
        /// What those two were at each step, or empty if that is not kept.
        carried_outputs: in_out(self.lstm.dtype),
        carried_cells: in_out(self.lstm.dtype),
        /// The gate gradients of each step.
        d_gates: in_out(self.lstm.dtype),
        /// This round's gate gradients.
        latest: output(self.lstm.dtype),
    }
}

impl Codelet for BackwardStep {
    fn name(&self) -> String {
        format!("LstmBackward<{}, {}>", self.lstm.dtype, self.lstm.partials)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let (Lstm { steps, hidden, dtype, cell, .. }, units, simd) =
            (self.lstm, self.slab.units, worker.simd);
        let field = self.positions();
        let (round, lengths) = tick(fields.output(field.clock)?);
        let previous = fields.floats(field.previous)?;
        let weights = fields.floats(field.weights)?;
        let peepholes = Peepholes { weights: fields.floats(field.peepholes)?, units };
        let initial_cell = fields.floats(field.initial_cell)?;
        let cells = fields.floats(field.cells)?;
        let gates = fields.floats(field.gates)?;
        let activated_cells = fields.floats(field.activated_cells)?;
        let clip_slopes = fields.floats(field.clip_slopes)?;
        let d_sequence = fields.floats(field.d_sequence)?;
        let mut d_output = fields.floats_mut(field.d_output)?;
        let mut d_cell = fields.floats_mut(field.d_cell)?;
        let mut carried_outputs = fields.floats_mut(field.carried_outputs)?;
        let mut carried_cells = fields.floats_mut(field.carried_cells)?;
        let mut d_gates = fields.floats_mut(field.d_gates)?;
        let mut latest = fields.floats_mut(field.latest)?;
        let (staging, slabs) = (fields.product_staging(), fields.working(self.working_len(lengths.len()))?);
        let block = lengths.len() * units;

        fill(&mut latest, 0.0, worker);
        threshold!("lstm_backward", lengths.len() > self.slab.rows);
        for rows in (round > 0)
            .then(|| live_runs(lengths, self.lstm.step_at(steps - round), usize::MAX))
            .into_iter()
            .flatten()
        {
            if let Some(products) = previous.as_f32().filter(|_| !self.multiplies) {
                d_output.write(rows.start * units, &products[rows.start * units..rows.end * units], worker);
            } else {
                let product = self.lstm.product(rows.len(), 4 * hidden, units, 0.0);
                let (dz, out) = ((previous, rows.start * 4 * hidden), (&mut d_output, rows.start * units));
                product.run(dz, (weights, 0), out, worker, staging);
            }
        }
        let Some(position) = steps.checked_sub(round + 1) else { return Ok(()) };

        let (step, window) = (self.lstm.step_at(position), self.window);
        if round == 0 || step / window != self.lstm.step_at(position + 1) / window {
            // What no live step overwrites is the result past a row's length.
            fill(&mut d_gates, 0.0, worker);
        }
        for rows in live_runs(lengths, step, self.slab.rows) {
            let (first, len, mut slabs) = (rows.start * units, rows.len() * units, &mut *slabs);
            let at = step % window * block + first;
            let [interleaved] = take(&mut slabs, 4 * len);
            let [f, i, g, o, df, di, dg, d_o, dh, dc, c, activated, room] = take(&mut slabs, len);
            for (index, gate) in [&mut *f, i, g, o].into_iter().enumerate() {
                gates.read(index * window * block + at, gate);
            }
            activated_cells.read(at, activated);
            self.read_cell_before([initial_cell, cells], lengths, step, rows.start, c);
            d_output.current().read(first, dh);
            d_cell.current().read(first, dc);
            keep(&mut carried_outputs, at, dh, worker);
            keep(&mut carried_cells, at, dc, worker);
            if !d_sequence.is_empty() {
                dh.iter_mut().zip(d_sequence.load(at..at + len, room)).for_each(|(dh, more)| *dh += more);
            }
            let unclip = |gate: Gate, dz: &mut [f32], room: &mut [f32]| {
                if cell.clip.is_some() {
                    let start = gate as usize * window * block + at;
                    let slopes = clip_slopes.load(start..start + len, room);
                    dz.iter_mut().zip(slopes).for_each(|(dz, slope)| *dz *= slope);
                }
            };

            combine(d_o, dh, activated, |_, dh, activated| dh * activated);
            cell.recurrent_activation.chain(simd, units, o, d_o, room);
            unclip(Gate::Output, d_o, room);
            dh.iter_mut().zip(&*o).for_each(|(dh, o)| *dh *= o);
            cell.output_activation.chain(simd, units, activated, dh, room);
            dc.iter_mut().zip(&*dh).for_each(|(dc, more)| *dc += more);
            peepholes.add(Peepholes::OUTPUT, d_o, dc, room);

            combine(dg, dc, i, |_, dc, i| dc * i);
            cell.candidate_activation.chain(simd, units, g, dg, room);
            unclip(Gate::Candidate, dg, room);
            if cell.coupled {
                g.iter_mut().zip(&*c).for_each(|(g, c)| *g -= c);
                df.fill(0.0);
            } else {
                combine(df, dc, c, |_, dc, c| dc * c);
                cell.recurrent_activation.chain(simd, units, f, df, room);
                unclip(Gate::Forget, df, room);
            }
            combine(di, dc, g, |_, dc, g| dc * g);
            cell.recurrent_activation.chain(simd, units, i, di, room);
            unclip(Gate::Input, di, room);

            dc.iter_mut().zip(&*f).for_each(|(dc, f)| *dc *= f);
            peepholes.add(Peepholes::FORGET, df, dc, room);
            peepholes.add(Peepholes::INPUT, di, dc, room);
            d_cell.write(first, dc, worker);
            for (dz, slot) in [df, di, dg, d_o].into_iter().zip(cell.slots()) {
                let units = interleaved.as_chunks_mut::<4>().0;
                units.iter_mut().zip(&*dz).for_each(|(unit, &dz)| unit[slot % 4] = dz);
            }
            worker.round_to(dtype, interleaved);
            keep(&mut latest, 4 * first, interleaved, worker);
            keep(&mut d_gates, 4 * at, interleaved, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        /// The derivatives are a few multiplications each.
        const CYCLES_PER_UNIT: u64 = 16;
        let (lstm, rows) = (&self.lstm, lengths[self.positions().clock] - 1);
        u64::from(self.multiplies)
            * lstm.product(rows, 4 * lstm.hidden, self.slab.units, 0.0).cycles(lstm.dtype, target)
            + (rows * self.slab.units) as u64 * CYCLES_PER_UNIT
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        working_room::<f32>(self.working_len(lengths[self.positions().clock] - 1))
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        3072
    }
}
