//! The same expectations for the LSTM ops of a model, on arrays that come from other ops.

use ndarray::{Array, Array3, ArrayD, ArrayRefD, ArrayView, Axis, Dimension, Ix3, stack};
use tilewright::model::ops::{Lstm, LstmGrad};
use tilewright_oracles::lstm::{Inputs, Parameters, State};

use super::case::{Case, Problem, Variant};
use super::judge::Expected;
use crate::Float;
use crate::bound::Bounded;
use crate::data::{Data, Kind};
use crate::device::Device;

/// The oracle's values for an op's output, and the bounds of what is stored.
pub(crate) type Output = (ArrayD<f64>, ArrayD<Bounded>);

/// The operands of a forward op, and how it rounds.
pub(crate) struct Layer<'a> {
    pub(crate) op: &'a Lstm,
    /// In the op's order.
    pub(crate) floats: &'a [&'a ArrayRefD<f64>],
    pub(crate) lengths: Option<Vec<usize>>,
    pub(crate) dtype: Float,
    pub(crate) partials: Float,
    pub(crate) device: Device,
}

impl Layer<'_> {
    /// The outputs of the forward op. Each step starts from the output that the device `got` in the step before,
    /// and from its cell too if the op saves that. Otherwise the cell's error is carried along.
    pub(crate) fn forward(&self, got: Option<&[&ArrayRefD<f64>]>) -> Vec<Output> {
        let case = self.case();
        let anchors = [0, 3].map(|slot| got?.get(slot).map(|run| fixed(run)));
        let forward = self.problem(&case).expect_forward_from(anchors.each_ref().map(Option::as_ref));
        let (saved, [last_output, last_cell]) = (&forward.saved, &forward.last);
        let mut outputs = vec![output(&saved[0]), output(last_output), output(last_cell)];
        if self.op.saves {
            outputs.extend([output(&saved[1]), stacked(&saved[3..7]), output(&saved[2])]);
            outputs.extend(self.op.cell.clip.map(|_| stacked(&saved[7..])));
        }
        outputs
    }

    /// The outputs of the gradient `op`, from the `rest` of its inputs. Errors are carried from step to step.
    pub(crate) fn backward(&self, op: &LstmGrad, rest: &[&ArrayRefD<f64>]) -> Vec<Output> {
        let (case, (kept, given)) =
            (self.case(), rest.split_at(4 + usize::from(self.op.cell.clip.is_some())));
        let mut problem = self.problem(&case);
        let mut given = given.iter();
        let [sequence, output_gradient, cell] = op.given.map(|is| is.then(|| given.next()).flatten());
        sequence.inspect(|dy| problem.d_sequence = fixed(dy));
        output_gradient.inspect(|dh| problem.d_last.output = fixed(dh));
        cell.inspect(|dc| problem.d_last.cell = fixed(dc));

        let gates =
            kept[2].outer_iter().chain(kept.get(4).into_iter().flat_map(|slopes| slopes.outer_iter()));
        let runs = [kept[0], kept[1], kept[3]].map(|run| run.view()).into_iter().chain(gates);
        let saved: Vec<_> = runs.map(|run| Expected::exactly(&fixed(&run))).collect();
        let backward = problem.expect_backward(&saved, None);
        let deltas = problem.expect_update(&saved, &backward.steps[1..], None);
        let mut outputs: Vec<_> = deltas.iter().map(|(_, delta)| output(delta)).collect();
        outputs.splice(3..3, backward.initial.iter().map(output));
        outputs.splice(..0, op.sequence.then(|| output(&backward.steps[0])));
        outputs
    }

    /// Only the sizes, the cell and the rounding bear on what is expected.
    fn case(&self) -> Case {
        let (sequence, hidden) = (self.floats[0].shape(), self.floats[2].shape()[2]);
        Case {
            steps: sequence[0],
            batch: sequence[1],
            inputs: sequence[2],
            hidden,
            dtype: self.dtype,
            partials: self.partials,
            cell: self.op.cell,
            peepholes: self.op.peepholes,
            lengths: None,
            gradients: [false; 3],
            rate: 0.0,
            variant: Variant::Saving,
            splits: None,
            data: Data::new(Kind::Exact, 0),
            device: self.device.clone(),
        }
    }

    fn problem<'c>(&self, case: &'c Case) -> Problem<'c> {
        let (floats, zeros) = (self.floats, || Array::zeros((case.batch, case.hidden)));
        Problem {
            case,
            oracle: case.oracle(),
            parameters: Parameters {
                input_weights: fixed(floats[1]),
                recurrent_weights: fixed(floats[2]),
                biases: fixed(floats[3]),
                peepholes: floats.get(6).map(|peepholes| fixed(peepholes)),
            },
            inputs: Inputs {
                sequence: fixed(floats[0]),
                initial: State { output: fixed(floats[4]), cell: fixed(floats[5]) },
                lengths: self.lengths.clone(),
            },
            d_sequence: Array3::zeros((case.steps, case.batch, case.hidden)),
            d_last: State { output: zeros(), cell: zeros() },
        }
    }
}

fn fixed<D: Dimension>(values: &ArrayRefD<f64>) -> Array<f64, D> {
    values.to_owned().into_dimensionality().expect("the op's shape rule settles the rank")
}

fn output<D: Dimension>(expected: &Expected<D>) -> Output {
    (expected.values.clone().into_dyn(), expected.bounds.clone().into_dyn())
}

fn stacked(gates: &[Expected<Ix3>]) -> Output {
    fn joined<'a, T: Clone + 'a>(runs: impl Iterator<Item = ArrayView<'a, T, Ix3>>) -> ArrayD<T> {
        stack(Axis(0), &runs.collect::<Vec<_>>()).expect("the gates have one shape").into_dyn()
    }
    (joined(gates.iter().map(|gate| gate.values.view())), joined(gates.iter().map(|gate| gate.bounds.view())))
}
