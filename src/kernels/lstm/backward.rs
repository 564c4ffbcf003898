//! The backward pass: a loop over the steps, and then one product for the gradient of all the inputs.
//!
//! A step's `dh = dz U^T` needs the gate gradients of every unit, so it is left to the next round, after the
//! exchange. The loop therefore has T + 1 rounds, of which the first has no product and the last nothing else.

use super::clock::{live_runs, tick};
use super::forward::discard;
use super::slab::{Peepholes, SLAB, combine, divide, fill, keep, step_program, take};
use super::{Lstm, LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved, LstmWeights, as_columns, pick};
use crate::error::Result;
use crate::graph::{Codelet, Fault, Field, Fields, Floats, Graph, Program, Tensor, Worker};
use crate::kernels::{self, matmul, select_in_place};
use crate::numeric::DType;
use crate::target::Target;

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
        let plan = self.plan(graph)?;
        self.cell.check_differentiable()?;
        self.check_weights(graph, weights)?;
        self.check_inputs(graph, inputs)?;
        self.check_saved(graph, saved)?;
        self.check_output_gradients(graph, given)?;
        let clocks = self.start_clocks(graph, program, &plan, inputs)?;

        let initial = self.add_state_in(graph, &plan, "initial gradient", &[])?;
        for (given, carried) in [(&given.last_output, &initial.output), (&given.last_cell, &initial.cell)] {
            match given {
                Some(given) => program.copy(given, carried)?,
                None => kernels::fill(graph, program, carried, 0.0)?,
            }
        }
        let carried =
            self.add_state_in(graph, &plan, "carried", &[if self.saves_carried { steps } else { 0 }])?;
        let gates = plan.add(graph, "gate gradients", dtype, &[steps], 4)?;
        let latest = plan.add(graph, "latest gate gradients", dtype, &[], 4)?;
        let previous = plan.add_rows(graph, "previous gate gradients", dtype, 4)?;
        [&carried.output, &carried.cell, &gates, &previous].into_iter().for_each(|run| discard(program, run));

        let no_steps = saved.activated_cells.slice(0, 0..0)?;
        let transposed = as_columns(&weights.recurrent)?.transpose()?;
        let read = [
            ("recurrent weights", plan.columns(&transposed)?),
            ("peepholes", plan.columns(&weights.peepholes_or_empty()?)?),
            ("initial cell", plan.parts(&inputs.initial.cell)?),
            ("cells", plan.parts(&saved.states.cell)?),
            ("gates", plan.parts(&saved.gates)?),
            ("activated cells", plan.parts(&saved.activated_cells)?),
            ("clip slopes", plan.parts(saved.clip_slopes.as_ref().unwrap_or(&no_steps))?),
            ("sequence gradient", plan.parts(given.sequence.as_ref().unwrap_or(&no_steps))?),
        ];
        let mut fields = vec![clocks, plan.rows(&previous)?];
        for (name, views) in read {
            fields.push(plan.resident(graph, program, name, views)?);
        }
        for tensor in [&initial.output, &initial.cell, &carried.output, &carried.cell, &gates, &latest] {
            fields.push(plan.parts(tensor)?);
        }
        let mut body = step_program(graph, &plan, &fields, |units| Step { lstm: *self, units })?;
        body.copy(&latest, &previous)?;
        program.repeat(steps + 1, body)?;

        let wanted = self.gives_input_gradient;
        let sequence =
            wanted.then(|| self.through_inputs(graph, program, weights, inputs, &gates)).transpose()?;
        let by_slot = gates.reshape(&[steps, batch, hidden, 4])?.move_axis(3, 0)?;
        let gates = pick(&by_slot, &self.cell.slots())?;
        Ok(LstmGradients { sequence, initial, gates, carried: self.saves_carried.then_some(carried) })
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
struct Step {
    lstm: Lstm,
    units: usize,
}

impl Step {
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
        for (row, out) in (first_row..).zip(out.chunks_mut(self.units)) {
            match before.filter(|&before| before < lengths[row] as usize) {
                Some(before) => cells.read((before * lengths.len() + row) * self.units, out),
                None => initial.read(row * self.units, out),
            }
        }
    }
}

impl Codelet for Step {
    fn name(&self) -> String {
        format!("LstmBackward<{}, {}>", self.lstm.dtype, self.lstm.partials)
    }

    fn fields(&self) -> Vec<Field> {
        let dtype = self.lstm.dtype;
        let read = [
            "previous gate gradients",
            "weights",
            "peepholes",
            "initial cell",
            "cells",
            "gates",
            "activated cells",
            "clip slopes",
            "sequence gradient",
        ];
        let updated =
            ["output gradient", "cell gradient", "carried outputs", "carried cells", "gate gradients"];
        let mut fields = vec![Field::in_out("clock", DType::U32)];
        fields.extend(read.map(|name| Field::input(name, dtype)));
        fields.extend(updated.map(|name| Field::in_out(name, dtype)));
        fields.push(Field::output("latest gate gradients", dtype));
        fields
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let (Lstm { steps, hidden, dtype, cell, .. }, units, simd) = (self.lstm, self.units, worker.simd);
        let (round, lengths) = tick(fields.output(0)?);
        let mut read = |field| fields.floats(field);
        let [previous, weights, initial_cell, cells] = [read(1)?, read(2)?, read(4)?, read(5)?];
        let [gates, activated_cells, clip_slopes, d_sequence] = [read(6)?, read(7)?, read(8)?, read(9)?];
        let peepholes = Peepholes { weights: read(3)?, units };
        let mut written = |field| fields.floats_mut(field);
        let [mut d_output, mut d_cell, mut carried_outputs] = [written(10)?, written(11)?, written(12)?];
        let [mut carried_cells, mut d_gates, mut latest] = [written(13)?, written(14)?, written(15)?];
        let ((scratch, slabs), block) = (divide(fields.scratch()), lengths.len() * units);

        fill(&mut latest, 0.0, worker);
        if round == 0 {
            // What no live step overwrites is the result past a row's length.
            fill(&mut d_gates, 0.0, worker);
            for (from, to) in [(&d_output, &mut carried_outputs), (&d_cell, &mut carried_cells)] {
                for start in (0..to.current().len()).step_by(units) {
                    keep(to, start, from.current().load(start % block..start % block + units, slabs), worker);
                }
            }
        } else {
            for rows in live_runs(lengths, self.lstm.step_at(steps - round), usize::MAX) {
                let product = self.lstm.product(rows.len(), 4 * hidden, units, 0.0);
                let (dz, out) = ((previous, rows.start * 4 * hidden), (&mut d_output, rows.start * units));
                product.run(dz, (weights, 0), out, worker, scratch);
            }
        }
        let Some(position) = steps.checked_sub(round + 1) else { return Ok(()) };

        let step = self.lstm.step_at(position);
        for rows in live_runs(lengths, step, SLAB / units) {
            let (first, len, mut slabs) = (rows.start * units, rows.len() * units, &mut *slabs);
            let at = step * block + first;
            let [interleaved] = take(&mut slabs, 4 * len);
            let [f, i, g, o, df, di, dg, d_o, dh, dc, c, activated, room] = take(&mut slabs, len);
            for (index, gate) in [&mut *f, i, g, o].into_iter().enumerate() {
                gates.read(index * steps * block + at, gate);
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
            let unclip = |index: usize, dz: &mut [f32], room: &mut [f32]| {
                if cell.clip.is_some() {
                    let start = index * steps * block + at;
                    let slopes = clip_slopes.load(start..start + len, room);
                    dz.iter_mut().zip(slopes).for_each(|(dz, slope)| *dz *= slope);
                }
            };

            combine(d_o, dh, activated, |_, dh, activated| dh * activated);
            cell.recurrent_activation.chain(simd, units, o, d_o, room);
            unclip(3, d_o, room);
            dh.iter_mut().zip(&*o).for_each(|(dh, o)| *dh *= o);
            cell.output_activation.chain(simd, units, activated, dh, room);
            dc.iter_mut().zip(&*dh).for_each(|(dc, more)| *dc += more);
            peepholes.add(Peepholes::OUTPUT, d_o, dc, room);

            combine(dg, dc, i, |_, dc, i| dc * i);
            cell.candidate_activation.chain(simd, units, g, dg, room);
            unclip(2, dg, room);
            if cell.coupled {
                g.iter_mut().zip(&*c).for_each(|(g, c)| *g -= c);
                df.fill(0.0);
            } else {
                combine(df, dc, c, |_, dc, c| dc * c);
                cell.recurrent_activation.chain(simd, units, f, df, room);
                unclip(0, df, room);
            }
            combine(di, dc, g, |_, dc, g| dc * g);
            cell.recurrent_activation.chain(simd, units, i, di, room);
            unclip(1, di, room);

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
        let (lstm, rows) = (&self.lstm, lengths[0] - 1);
        lstm.product(rows, 4 * lstm.hidden, self.units, 0.0).cycles(lstm.dtype, target)
            + (rows * self.units) as u64 * CYCLES_PER_UNIT
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        3072
    }
}
