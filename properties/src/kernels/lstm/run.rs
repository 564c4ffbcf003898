//! Runs passes of the kernel under test on the bench.

use ndarray::{Array3, Ix3};
use tilewright::kernels::{
    self, LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved, LstmState, LstmWeights,
};
use tilewright::{Array, Result, Tensor};
use tilewright_oracles::lstm::State;

use super::case::{Case, Problem};
use super::judge::{CARRIED, DELTAS, INITIAL, LAST, SAVED, STEP_GRADIENTS, WEIGHTS, arrays};
use super::{LstmCall, LstmKernel};
use crate::device::{Bench, Outputs, values};
use crate::{Check, Failure};

/// The passes of one run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passes {
    LastState,
    Sequence,
    Forward,
    Backward {
        save_carried: bool,
    },
    /// Forward, and then backward fused with the update.
    Training,
    /// These two read [`Problem::free_history`].
    Deltas,
    Update,
}

/// Outputs to read back.
#[derive(Default)]
struct Wanted(Vec<(&'static str, Tensor)>);

impl Wanted {
    fn add(&mut self, names: &[&'static str], tensors: impl IntoIterator<Item = Tensor>) {
        self.0.extend(names.iter().copied().zip(tensors));
    }

    fn state(&mut self, names: &[&'static str], state: &LstmState) {
        self.add(names, [state.output.clone(), state.cell.clone()]);
    }

    fn by_gate(&mut self, names: &[&'static str], gates: &Tensor) -> Result<()> {
        self.add(names, (0..4).map(|gate| gates.index(0, gate)).collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn saved(&mut self, saved: &LstmSaved) -> Result<()> {
        self.state(&SAVED, &saved.states);
        self.add(&SAVED[2..], [saved.activated_cells.clone()]);
        self.by_gate(&SAVED[3..], &saved.gates)?;
        saved.clip_slopes.iter().try_for_each(|slopes| self.by_gate(&SAVED[7..], slopes))
    }

    fn gradients(&mut self, gradients: &LstmGradients) -> Result<()> {
        self.add(&STEP_GRADIENTS, gradients.sequence.clone());
        self.state(&INITIAL, &gradients.initial);
        gradients.carried.iter().for_each(|carried| self.state(&CARRIED, carried));
        self.by_gate(&STEP_GRADIENTS[1..], &gradients.gates)
    }

    fn weights(&mut self, names: &[&'static str], weights: &LstmWeights) {
        self.add(names, listed_weights(weights.clone()));
    }
}

fn listed_weights(weights: LstmWeights) -> impl Iterator<Item = Tensor> {
    [weights.input, weights.recurrent, weights.biases].into_iter().chain(weights.peepholes)
}

impl Problem<'_> {
    pub(super) fn run(
        &self,
        kernel: &dyn LstmKernel,
        passes: Passes,
        check: &mut Check,
    ) -> Result<Outputs, Failure> {
        self.case.device.run(check, |bench| {
            let wanted = self.build(kernel, passes, bench)?;
            wanted.0.iter().try_for_each(|(name, tensor)| bench.output(name, tensor))
        })
    }

    fn build(&self, kernel: &dyn LstmKernel, passes: Passes, bench: &mut Bench) -> Result<Wanted> {
        let (&Case { dtype, rate, .. }, mut wanted) = (self.case, Wanted::default());
        if let Passes::Deltas | Passes::Update = passes {
            let (states, gates) = self.free_history();
            let output = bench.floats("outputs", &states.output, dtype)?;
            let states = LstmState::new(&output, &bench.floats("cells", &states.cell, dtype)?);
            let gates = bench.floats("gate gradients", &gates, dtype)?;
            let call = &mut self.call(bench)?;
            if passes == Passes::Deltas {
                wanted.weights(&DELTAS, &kernel.deltas(call, &states, &gates)?);
            } else {
                kernel.update(call, &states, &gates, rate)?;
                wanted.weights(&WEIGHTS, &call.weights);
            }
            return Ok(wanted);
        }

        let goes_back = matches!(passes, Passes::Backward { .. } | Passes::Training);
        let given = if goes_back { self.output_gradients(bench)? } else { LstmOutputGradients::default() };
        let call = &mut self.call(bench)?;
        let last = match passes {
            Passes::LastState => kernel.last_state(call)?,
            Passes::Sequence => {
                let (last, sequence) = kernel.forward(call)?;
                wanted.add(&SAVED, [sequence]);
                last
            }
            _ => {
                let (last, saved) = kernel.forward_saving(call)?;
                wanted.saved(&saved)?;
                if let Passes::Backward { save_carried } = passes {
                    wanted.gradients(&kernel.backward(call, &saved, &given, save_carried)?)?;
                } else if passes == Passes::Training {
                    wanted.gradients(&kernel.backward_and_update(call, &saved, &given, rate)?)?;
                    wanted.weights(&WEIGHTS, &call.weights);
                }
                last
            }
        };
        wanted.state(&LAST, &last);
        Ok(wanted)
    }

    /// Puts the weights and the inputs on the bench.
    fn call<'b>(&self, bench: &'b mut Bench) -> Result<LstmCall<'b>> {
        let Case { steps, batch, inputs, hidden, dtype, cell, splits, .. } = *self.case;
        let partials = values::dtype(self.case.partials);
        let layer = kernels::Lstm::new(values::dtype(dtype), steps, batch, inputs, hidden)
            .cell(cell)
            .partials(partials);
        let layer = splits.map_or(layer, |[rows, units]| layer.splits(rows, units));

        let mut tensors = Vec::new();
        for (index, array) in arrays(&self.parameters).iter().enumerate() {
            tensors.push(bench.input_or(WEIGHTS[index], &values::from_floats(array, dtype), |graph| {
                let all: Vec<_> = listed_weights(layer.add_weights(graph, "weights", true)?).collect();
                Ok(all[index].clone())
            })?);
        }
        let mut weights = LstmWeights::new(&tensors[0], &tensors[1], &tensors[2]);
        weights.peepholes = tensors.get(3).cloned();

        let x = values::from_floats(&self.inputs.sequence, dtype);
        let x = bench.input_or("x", &x, |graph| layer.add_sequence(graph, "x"))?;
        let [h, c] = [&self.inputs.initial.output, &self.inputs.initial.cell]
            .map(|part| values::from_floats(part, dtype));
        let h =
            bench.input_or("initial output", &h, |graph| Ok(layer.add_state(graph, "initial")?.output))?;
        let c = bench.input_or("initial cell", &c, |graph| Ok(layer.add_state(graph, "initial")?.cell))?;
        let mut inputs = LstmInputs::new(&x, &LstmState::new(&h, &c));
        if let Some(lengths) = &self.inputs.lengths {
            let lengths: Vec<u32> = lengths.iter().map(|&length| length as u32).collect();
            inputs.lengths = Some(bench.input("lengths", &Array::new(&[lengths.len()], &lengths)?)?);
        }
        Ok(LstmCall {
            graph: &mut bench.graph,
            program: &mut bench.program,
            cell,
            partials,
            layer,
            weights,
            inputs,
        })
    }

    fn output_gradients(&self, bench: &mut Bench) -> Result<LstmOutputGradients> {
        let Case { dtype, gradients: [sequence, output, cell], .. } = *self.case;
        let mut given = LstmOutputGradients::default();
        given.sequence = sequence.then(|| bench.floats("dy", &self.d_sequence, dtype)).transpose()?;
        given.last_output = output.then(|| bench.floats("dh", &self.d_last.output, dtype)).transpose()?;
        given.last_cell = cell.then(|| bench.floats("dc", &self.d_last.cell, dtype)).transpose()?;
        Ok(given)
    }

    /// Outputs of shape `[T, B, H]`.
    pub(super) fn read(&self, outputs: &Outputs, names: &[&str]) -> Result<Vec<Array3<f64>>, Failure> {
        let Case { steps, batch, hidden, dtype, .. } = *self.case;
        let read = |name: &&str| {
            let run = outputs.floats(name, dtype)?;
            if run.shape() != [steps, batch, hidden] {
                return Err(Failure::new(
                    format!("`{name}` has the wrong shape"),
                    format!("It is {:?}.", run.shape()),
                ));
            }
            Ok(run.into_dimensionality()?)
        };
        names.iter().map(read).collect()
    }

    pub(super) fn read_states(&self, outputs: &Outputs, names: &[&str]) -> Result<State<Ix3>, Failure> {
        let mut runs = self.read(outputs, &names[..2])?;
        Ok(State { cell: runs.remove(1), output: runs.remove(0) })
    }
}
