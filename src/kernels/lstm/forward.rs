//! The forward pass: one product of all the inputs, and then a loop over the steps.

use super::clock::{live_runs, tick};
use super::history::Histories;
use super::slab::{Peepholes, Slab, combine, fill, keep, take};
use super::{Gate, Lstm, LstmActivation, LstmInputs, LstmSaved, LstmState, LstmWeights, as_columns};
use crate::error::Result;
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker, working_room};
use crate::kernels::gemm;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::{DType, math};
use crate::target::Target;
use crate::threshold::threshold;

/// How much of each step is kept.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Keep {
    Nothing,
    Output,
    All,
}

impl Lstm {
    /// Gives the last state and the saved tensors, of which those not kept have no steps.
    pub(super) fn add_forward(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        kept: Keep,
    ) -> Result<(LstmState, LstmSaved)> {
        let Self { steps, dtype, .. } = *self;
        let plan = self.plan(graph, &[&weights.recurrent, &inputs.initial.output])?;
        self.check_weights(graph, weights)?;
        self.check_inputs(graph, inputs)?;
        let clocks = self.start_clocks(graph, program, &plan, inputs)?;

        let projected = plan.add_history(graph, "projected inputs", DType::F32, &[steps], 4)?;
        let (x, w) = (self.by_rows(&inputs.sequence)?, as_columns(&weights.input)?);
        gemm(graph, program, &x, &w, &self.by_rows(&projected)?, self.gemm())?;

        let last = self.add_state_in(graph, &plan, "last")?;
        program.copy(&inputs.initial.output, &last.output)?;
        program.copy(&inputs.initial.cell, &last.cell)?;
        let (target, columns, mut body) = (graph.target(), as_columns(&weights.recurrent)?, Program::new());
        let multiplies = plan.multiplies(self, target, 1);
        threshold!("lstm_forward", multiplies, plan.has_windows(), plan.has_windows() && self.cell.reverse);
        threshold!("lstm_forward", !multiplies && steps == 1);
        let (rows, columns) = if multiplies {
            // A compute set may not read what it writes, so the tiles exchange a copy of the output.
            let previous = plan.add_rows(graph, "previous output", dtype, 1)?;
            body.copy(&last.output, &previous)?;
            (plan.rows(&previous)?, columns)
        } else if steps == 1 {
            // The products would be as large as all the projected inputs, so they are added to those.
            gemm(
                graph,
                &mut body,
                &last.output,
                &columns,
                &self.by_rows(&projected)?,
                self.gemm().beta(1.0),
            )?;
            (plan.parts(&projected.slice(0, 0..0)?)?, columns.slice(0, 0..0)?)
        } else {
            let products = plan.add(graph, "recurrent products", DType::F32, &[], 4)?;
            gemm(graph, &mut body, &last.output, &columns, &products, self.gemm())?;
            (plan.parts(&products)?, columns.slice(0, 0..0)?)
        };

        let mut histories = Histories::new(&plan);
        let mut run = |name, wanted: bool, gates: &[usize]| {
            let leading = [gates, &[if wanted { steps } else { 0 }]].concat();
            let tensor = plan.add_history(graph, name, dtype, &leading, 1)?;
            histories.fill(graph, program, name, &tensor).map(|parts| (tensor, parts))
        };
        let all = kept == Keep::All;
        let ((all_outputs, outputs), (all_cells, cells)) =
            (run("outputs", kept >= Keep::Output, &[])?, run("cells", all, &[])?);
        let ((gates, gate_parts), (activated_cells, activated)) =
            (run("gates", all, &[4])?, run("activated cells", all, &[])?);
        let (clip_slopes, slopes) = run("clip slopes", all && self.cell.clip.is_some(), &[4])?;
        let projected = histories.read(graph, program, "projected inputs", &projected)?;
        graph.note_tiles(&all_cells, &plan.tiles);

        let mut resident = |name, matrix: &Tensor| plan.resident(graph, program, name, plan.columns(matrix)?);
        let recurrent = resident("recurrent weights", &columns)?;
        let biases = resident("biases", &as_columns(&weights.biases)?)?;
        let peepholes = resident("peepholes", &weights.peepholes_or_empty()?)?;
        let (output, cell) = (plan.parts(&last.output)?, plan.parts(&last.cell)?);
        let tensors = |block: usize| ForwardFields {
            clock: &clocks[block],
            previous_output: &rows[block],
            weights: &recurrent[block],
            biases: &biases[block],
            peepholes: &peepholes[block],
            projected_inputs: &projected[block],
            output: &output[block],
            cell: &cell[block],
            outputs: &outputs[block],
            cells: &cells[block],
            gates: &gate_parts[block],
            activated_cells: &activated[block],
            clip_slopes: &slopes[block],
        };
        let step = |units| ForwardStep {
            lstm: *self,
            slab: Slab::new(units, target),
            window: plan.window,
            multiplies,
        };
        body.append(plan.step_program(graph, step, tensors)?);
        histories.add_loop(graph, program, body, self.cell.reverse, 0)?;
        let (states, clip_slopes) =
            (LstmState { output: all_outputs, cell: all_cells }, self.cell.clip.map(|_| clip_slopes));
        Ok((last, LstmSaved { states, gates, activated_cells, clip_slopes }))
    }
}

/// One step of one block.
struct ForwardStep {
    lstm: Lstm,
    slab: Slab,
    /// The steps in each field that has steps.
    window: usize,
    /// Whether it takes the product with the recurrent weights itself.
    multiplies: bool,
}

impl ForwardStep {
    /// Four slabs of sums, seven of gates and cells, four of slopes, and the biases.
    fn working_len(&self, rows: usize) -> usize {
        15 * self.slab.len(rows) + 4 * self.slab.units
    }

    /// Replaces pre-activations by their gate, rounded, and leaves the clip's slopes in `slopes`.
    fn gate(
        &self,
        activation: LstmActivation,
        z: &mut [f32],
        slopes: &mut [f32],
        room: &mut [f32],
        worker: &mut Worker,
    ) {
        self.clip(z, slopes);
        activation.apply(worker.simd, self.slab.units, z, room);
        worker.round_to(self.lstm.dtype, z);
    }

    fn clip(&self, z: &mut [f32], slopes: &mut [f32]) {
        if let Some(limit) = self.lstm.cell.clip {
            for (z, slope) in z.iter_mut().zip(slopes) {
                (*z, *slope) = (math::clamp(*z, -limit, limit), f32::from(z.abs() < limit));
            }
        }
    }

    /// `out(0)`, which is the same for every unit.
    fn activated_zero(&self, mut room: &mut [f32], worker: &Worker) -> f32 {
        let [zeros, room] = take(&mut room, self.slab.units);
        zeros.fill(0.0);
        self.lstm.cell.output_activation.apply(worker.simd, self.slab.units, zeros, room);
        zeros[0]
    }
}

signature! {
    struct ForwardFields for ForwardStep(self) {
        clock: in_out(DType::U32),
        /// The whole rows of the last step's output; or their product with the weights, which are then empty. It is empty too
        /// if the projected inputs already include that product.
        previous_output: input(if self.multiplies { self.lstm.dtype } else { DType::F32 }),
        weights: input(self.lstm.dtype),
        biases: input(self.lstm.dtype),
        peepholes: input(self.lstm.dtype),
        projected_inputs: input(DType::F32),
        output: in_out(self.lstm.dtype),
        cell: in_out(self.lstm.dtype),
        /// This and the rest hold a window of steps, or are empty if they are not kept.
        outputs: in_out(self.lstm.dtype),
        cells: in_out(self.lstm.dtype),
        gates: in_out(self.lstm.dtype),
        activated_cells: in_out(self.lstm.dtype),
        clip_slopes: in_out(self.lstm.dtype),
    }
}

impl Codelet for ForwardStep {
    fn name(&self) -> String {
        format!("LstmForward<{}, {}>", self.lstm.dtype, self.lstm.partials)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let (Lstm { hidden, dtype, cell, .. }, units) = (self.lstm, self.slab.units);
        let field = self.positions();
        let (round, lengths) = tick(fields.output(field.clock)?);
        let previous = fields.floats(field.previous_output)?;
        let weights = fields.floats(field.weights)?;
        let biases = fields.floats(field.biases)?;
        let peepholes = Peepholes { weights: fields.floats(field.peepholes)?, units };
        let projected = fields.floats(field.projected_inputs)?;
        let mut output = fields.floats_mut(field.output)?;
        let mut last_cell = fields.floats_mut(field.cell)?;
        let mut outputs = fields.floats_mut(field.outputs)?;
        let mut cells = fields.floats_mut(field.cells)?;
        let mut gates = fields.floats_mut(field.gates)?;
        let mut activated_cells = fields.floats_mut(field.activated_cells)?;
        let mut clip_slopes = fields.floats_mut(field.clip_slopes)?;
        let (staging, slabs) = (fields.product_staging(), fields.working(self.working_len(lengths.len()))?);
        let (step, window) = (self.lstm.step_at(round), self.window);
        if round == 0 || step / window != self.lstm.step_at(round - 1) / window {
            // What no live step overwrites is the result past a row's length.
            for field in [&mut outputs, &mut cells, &mut gates, &mut clip_slopes] {
                fill(field, 0.0, worker);
            }
            fill(&mut activated_cells, self.activated_zero(slabs, worker), worker);
        }

        let (block, slots) = (lengths.len() * units, cell.slots());
        threshold!("lstm_forward", lengths.len() > self.slab.rows);
        for rows in live_runs(lengths, step, self.slab.rows) {
            let (first, len, mut slabs) = (rows.start * units, rows.len() * units, &mut *slabs);
            let at = step % window * block + first;
            let ([sums], [widened]) = (take(&mut slabs, 4 * len), take(&mut slabs, 4 * units));
            let [f, i, g, o, c, new, room] = take(&mut slabs, len);
            let slopes: [_; 4] = take(&mut slabs, len);

            projected.read(4 * at, sums);
            if self.multiplies {
                let product = self.lstm.product(rows.len(), hidden, 4 * units, 1.0);
                let (h, out) = ((previous, rows.start * hidden), (&mut (&mut *sums).into(), 0));
                product.run(h, (weights, 0), out, worker, staging);
            } else if !previous.is_empty() {
                sums.iter_mut().zip(4 * first..).for_each(|(sum, at)| *sum += previous.get(at));
            }
            let biases = biases.load(0..4 * units, widened);
            for row in sums.chunks_mut(4 * units) {
                row.iter_mut().zip(biases).for_each(|(sum, bias)| *sum += bias);
            }
            for (z, slot) in [&mut *f, i, g, o].into_iter().zip(slots) {
                z.iter_mut().zip(sums.as_chunks::<4>().0).for_each(|(z, unit)| *z = unit[slot % 4]);
            }

            last_cell.current().read(first, c);
            peepholes.add(Peepholes::FORGET, c, f, room);
            peepholes.add(Peepholes::INPUT, c, i, room);
            self.gate(cell.recurrent_activation, i, slopes[Gate::Input as usize], room, worker);
            if cell.coupled {
                self.clip(f, slopes[Gate::Forget as usize]);
                f.iter_mut().zip(&*i).for_each(|(f, i)| *f = 1.0 - i);
                worker.round_to(dtype, f);
            } else {
                self.gate(cell.recurrent_activation, f, slopes[Gate::Forget as usize], room, worker);
            }
            self.gate(cell.candidate_activation, g, slopes[Gate::Candidate as usize], room, worker);
            combine(new, i, g, |_, i, g| i * g);
            combine(c, f, new, |c, f, new| f * c + new);
            worker.round_to(dtype, c);
            keep(&mut last_cell, first, c, worker);
            keep(&mut cells, at, c, worker);

            peepholes.add(Peepholes::OUTPUT, c, o, room);
            self.gate(cell.recurrent_activation, o, slopes[Gate::Output as usize], room, worker);
            cell.output_activation.apply(worker.simd, units, c, room);
            worker.round_to(dtype, c);
            keep(&mut activated_cells, at, c, worker);
            combine(new, o, c, |_, o, activated| o * activated);
            worker.round_to(dtype, new);
            keep(&mut output, first, new, worker);
            keep(&mut outputs, at, new, worker);
            for (index, (gate, slopes)) in [f, i, g, o].into_iter().zip(slopes).enumerate() {
                keep(&mut gates, index * window * block + at, gate, worker);
                keep(&mut clip_slopes, index * window * block + at, slopes, worker);
            }
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let (lstm, rows) = (&self.lstm, lengths[self.positions().clock] - 1);
        u64::from(self.multiplies)
            * lstm.product(rows, lstm.hidden, 4 * self.slab.units, 1.0).cycles(lstm.dtype, target)
            + (rows * self.slab.units) as u64 * lstm.cell.cycles_per_unit()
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
