//! A case of any of the LSTM's properties, and the arrays that it stands for.

use ndarray::{Array3, Array4, Ix2, Ix3, s};
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{Activation, Gate, LstmActivation, LstmCell};
use tilewright_oracles::lstm::{self as oracle, Inputs, Parameters, State};

use crate::data::Data;
use crate::device::Device;
use crate::kernels::nonlinearity;
use crate::{Float, strategy};

/// The most multiplications in a generated case's forward pass, for each gate.
const MOST_WORK: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lengths {
    /// This many steps fewer than there are, for every row.
    ShortBy(usize),
    /// Drawn from the data's seed.
    PerRow,
}

/// Which of a pass's entry points the case uses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Variant {
    /// Everything is saved, and the deltas are stored.
    Saving,
    /// A second run saves only the sequence, or no carried gradients; the update is in place.
    Lean,
    /// A second run gives only the last state; the update is fused with the backward pass.
    Leanest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub(super) steps: usize,
    pub(super) batch: usize,
    pub(super) inputs: usize,
    pub(super) hidden: usize,
    pub(super) dtype: Float,
    pub(super) partials: Float,
    pub(super) cell: LstmCell,
    pub(super) peepholes: bool,
    pub(super) lengths: Option<Lengths>,
    /// Whether there is a gradient at the sequence, at the last output and at the last cell.
    pub(super) gradients: [bool; 3],
    pub(super) rate: f32,
    pub(super) variant: Variant,
    /// Blocks of rows and of units, in place of the planner's.
    pub(super) splits: Option<[usize; 2]>,
    pub(super) data: Data,
    pub(super) device: Device,
}

fn any_activation(usual: Activation, differentiable: bool) -> impl Strategy<Value = LstmActivation> {
    let common = [Activation::Sigmoid, Activation::Tanh, Activation::HARD_SIGMOID, Activation::Relu];
    let rare = nonlinearity::any_activation()
        .prop_map(move |any| if differentiable && !any.has_gradient_from_output() { usual } else { any });
    prop_oneof![
        8 => Just(usual.into()),
        8 => select(common.to_vec()).prop_map_into(),
        3 => rare.prop_map_into(),
        1 => Just(LstmActivation::Softmax),
    ]
}

fn any_cell(differentiable: bool) -> impl Strategy<Value = LstmCell> {
    let order = Just(LstmCell::default().gate_order).prop_shuffle();
    let activations = [Activation::Sigmoid, Activation::Tanh, Activation::Tanh];
    let activations = activations.map(|usual| any_activation(usual, differentiable));
    let clip = weighted(0.2, select(&[1.0, 0.3, 4.0f32][..]));
    let flags = (proptest::bool::weighted(0.2), proptest::bool::weighted(0.3));
    (weighted(0.7, order), activations, clip, flags).prop_map(|(order, activations, clip, flags)| {
        let mut cell = LstmCell::default();
        cell.gate_order = order.unwrap_or(cell.gate_order);
        [cell.recurrent_activation, cell.candidate_activation, cell.output_activation] = activations;
        (cell.clip, (cell.coupled, cell.reverse)) = (clip, flags);
        cell
    })
}

impl Case {
    pub(super) fn any(
        types: strategy::Types,
        most_steps: usize,
        differentiable: bool,
        data: impl Strategy<Value = Data>,
    ) -> impl Strategy<Value = Self> {
        let sizes = [most_steps, 17, 33, 33].map(|most| strategy::size(0, most));
        let lengths = weighted(
            0.6,
            prop_oneof![1 => (0..4usize).prop_map(Lengths::ShortBy), 3 => Just(Lengths::PerRow)],
        );
        let layer = (any_cell(differentiable), proptest::bool::weighted(0.25), lengths);
        let training = ([0.7, 0.6, 0.6].map(proptest::bool::weighted), select(&[1.0, 0.5, 0.01f32][..]));
        let variant = select(&[Variant::Saving, Variant::Saving, Variant::Lean, Variant::Leanest][..]);
        let splits = weighted(0.4, [1..5usize, 1..7usize]);
        (sizes, types.working_float(), any::<bool>(), layer, training, variant, splits, data, Device::any(7))
            .prop_map(
                |(
                    mut sizes,
                    dtype,
                    narrow,
                    (cell, peepholes, lengths),
                    (gradients, rate),
                    variant,
                    splits,
                    data,
                    device,
                )| {
                    let width = sizes[2] + sizes[3];
                    let mut cut = [sizes[0], sizes[1]];
                    strategy::fit(&mut cut, (MOST_WORK / (width * sizes[3]).max(1)).max(6));
                    sizes[..2].copy_from_slice(&cut);
                    let ([steps, batch, inputs, hidden], partials) =
                        (sizes, if narrow { dtype } else { Float::F32 });
                    Self {
                        steps,
                        batch,
                        inputs,
                        hidden,
                        dtype,
                        partials,
                        cell,
                        peepholes,
                        lengths,
                        gradients,
                        rate,
                        variant,
                        splits,
                        data,
                        device,
                    }
                },
            )
    }

    pub(super) fn validate(&self, differentiable: bool) -> Result<(), String> {
        let LstmCell { gate_order, clip, .. } = self.cell;
        if LstmCell::default().gate_order.iter().any(|gate| !gate_order.contains(gate)) {
            return Err(format!("the gate order {gate_order:?} leaves out a gate"));
        }
        if clip.is_some_and(|clip| clip < 0.0) {
            return Err("the clip must not be negative".into());
        }
        for activation in self.activations() {
            if matches!(activation, LstmActivation::Pointwise(f) if differentiable && !f.has_gradient_from_output())
            {
                return Err(format!("the output of {activation:?} does not settle its derivative"));
            }
        }
        self.device.validate(&[self.steps, self.batch, self.inputs.max(self.hidden), self.hidden])
    }

    /// The same case with its gates in order, unless they are.
    pub(super) fn in_usual_gate_order(&self) -> Option<Self> {
        let mut cell = self.cell;
        cell.gate_order = LstmCell::default().gate_order;
        (cell != self.cell).then(|| Self { cell, ..self.clone() })
    }

    fn activations(&self) -> [LstmActivation; 3] {
        [self.cell.recurrent_activation, self.cell.candidate_activation, self.cell.output_activation]
    }

    pub(super) fn oracle(&self) -> oracle::Lstm {
        let [recurrent_activation, candidate_activation, output_activation] =
            self.activations().map(|activation| match activation {
                LstmActivation::Pointwise(function) => nonlinearity::oracle(function).into(),
                LstmActivation::Softmax => oracle::Activation::Softmax,
                _ => panic!("{activation:?} has no oracle"),
            });
        let gate_order = self.cell.gate_order.map(|gate| match gate {
            Gate::Forget => oracle::Gate::Forget,
            Gate::Input => oracle::Gate::Input,
            Gate::Candidate => oracle::Gate::Candidate,
            Gate::Output => oracle::Gate::Output,
        });
        let LstmCell { clip, coupled, reverse, .. } = self.cell;
        oracle::Lstm {
            gate_order,
            recurrent_activation,
            candidate_activation,
            output_activation,
            clip: clip.map(f64::from),
            coupled,
            reverse,
        }
    }
}

/// A case's arrays, rounded to its type.
pub(super) struct Problem<'a> {
    pub case: &'a Case,
    pub oracle: oracle::Lstm,
    pub parameters: Parameters,
    pub inputs: Inputs,
    /// The gradients at the results; zeros where the case has none.
    pub d_sequence: Array3<f64>,
    pub d_last: State<Ix2>,
}

impl<'a> Problem<'a> {
    pub fn new(case: &'a Case) -> Self {
        let Case { steps, batch, inputs, hidden, dtype, data, gradients, .. } = *case;
        let state = |name| data.floats(name, (batch, hidden), dtype);
        let lengths = case.lengths.map(|lengths| match lengths {
            Lengths::ShortBy(missing) => vec![steps.saturating_sub(missing)],
            Lengths::PerRow => data.integers("lengths", batch, 0, steps as i64).mapv(|n| n as usize).to_vec(),
        });
        let given = |index: usize| move |x: f64| if gradients[index] { x } else { 0.0 };
        let mut problem = Self {
            case,
            oracle: case.oracle(),
            parameters: Parameters {
                input_weights: data.floats("W", (4, inputs, hidden), dtype),
                recurrent_weights: data.floats("U", (4, hidden, hidden), dtype),
                biases: data.floats("b", (4, hidden), dtype),
                peepholes: case.peepholes.then(|| data.floats("P", (3, hidden), dtype)),
            },
            inputs: Inputs {
                sequence: data.floats("x", (steps, batch, inputs), dtype),
                initial: State { output: state("h"), cell: state("c") },
                lengths,
            },
            d_sequence: data.floats("dy", (steps, batch, hidden), dtype).mapv(given(0)),
            d_last: State { output: state("dh").mapv(given(1)), cell: state("dc").mapv(given(2)) },
        };
        // Padding must not be read, which NaN shows.
        problem.inputs.sequence = problem.padded(problem.inputs.sequence.clone(), f64::NAN);
        if gradients[0] {
            problem.d_sequence = problem.padded(problem.d_sequence.clone(), f64::NAN);
        }
        problem
    }

    fn padded(&self, mut run: Array3<f64>, padding: f64) -> Array3<f64> {
        (0..self.case.batch).for_each(|row| run.slice_mut(s![self.length(row).., row, ..]).fill(padding));
        run
    }

    fn length(&self, row: usize) -> usize {
        self.inputs.lengths.as_ref().map_or(self.case.steps, |lengths| lengths[row % lengths.len()])
    }

    /// A row's live steps, in the order of the forward pass.
    pub fn live_steps(&self, row: usize) -> Vec<usize> {
        let steps = 0..self.length(row);
        if self.case.cell.reverse { steps.rev().collect() } else { steps.collect() }
    }

    /// Saved states and gate gradients that come from no pass, so that on exact data every delta is exact.
    pub fn free_history(&self) -> (State<Ix3>, Array4<f64>) {
        let Case { steps, batch, hidden, dtype, data, .. } = *self.case;
        let run = |name| self.padded(data.floats(name, (steps, batch, hidden), dtype), 0.0);
        let gates = ["dz_f", "dz_i", "dz_g", "dz_o"].map(run);
        let gates = Array4::from_shape_fn((4, steps, batch, hidden), |(gate, t, row, unit)| {
            gates[gate][[t, row, unit]]
        });
        (State { output: run("outputs"), cell: run("cells") }, gates)
    }
}
