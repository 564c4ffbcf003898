//! The forward pass of an LSTM on the host.
//!
//! Such a kernel shows each step's output `h`, but of the cell `c` only the last. So each step is judged from the
//! kernel's own `h` of the step before, while `c` is carried along with its bound. That keeps the bound tight: an
//! error in `h` would be multiplied by the recurrent weights at every step, whereas one in `c` is multiplied by the
//! forget gate, which is usually at most 1.

use ndarray::{Array1, Array2, Array3, ArrayRef, Dimension, s};
use proptest::prelude::Strategy;
use tilewright::kernels::{Gate, LstmCell};

use super::arithmetic::{Arithmetic, exact};
use super::case::{Case, Problem, Variant};
use super::judge::{Expected, LAST, Named, SAVED, named};
use super::{Lstm, MOST_STEPS};
use crate::bound::{Accuracy, Bounded};
use crate::data::Data;
use crate::device::Device;
use crate::{Check, Failure, Float, Property};

type OnHost = dyn Fn(&LstmOperands) -> (Array3<f32>, Array2<f32>, Array2<f32>) + Send + Sync;

/// What an LSTM on the host is given, for `T` steps of `B` rows, `I` inputs and `H` hidden units. Any of the four
/// may be 0. The arrays are row-major.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmOperands {
    /// The equations. It is the usual cell, unless [`HostLstm::any_cell`] asks for others.
    pub cell: LstmCell,
    /// `[T, B, I]`. It is NaN past a row's length.
    pub sequence: Array3<f32>,
    /// `[4, I, H]`, in the cell's gate order.
    pub input_weights: Array3<f32>,
    /// `[4, H, H]`, in the cell's gate order.
    pub recurrent_weights: Array3<f32>,
    /// `[4, H]`, in the cell's gate order.
    pub biases: Array2<f32>,
    /// `[B, H]`
    pub initial_output: Array2<f32>,
    /// `[B, H]`
    pub initial_cell: Array2<f32>,
    /// `[3, H]`, for the forget, input and output gates; only under [`HostLstm::peepholes`].
    pub peepholes: Option<Array2<f32>>,
    /// One for each row; only under [`HostLstm::lengths`]. Past its length a row gives zeros and keeps its state.
    pub lengths: Option<Vec<usize>>,
}

/// The property `lstm_forward` of a function on the host, from [`Lstm::on_host`]. Its methods say what the kernel
/// can do beyond the usual cell.
pub struct HostLstm {
    types: (Float, Float),
    accuracy: Accuracy,
    features: Features,
    forward: Box<OnHost>,
}

#[derive(Clone, Copy, Default)]
struct Features {
    cell: LstmCell,
    any_cell: bool,
    peepholes: bool,
    lengths: bool,
}

impl Lstm {
    /// Checks `forward(operands)`, which gives the output of every step `[T, B, H]`, the last output and the last
    /// cell `[B, H]`. Its tensors hold values of `dtype`, the sums before each gate are held in `partials`, in any
    /// order, and the rest is computed in f32.
    ///
    /// ```
    /// use ndarray::{Array3, Axis};
    /// use tilewright_properties::kernels::Lstm;
    /// use tilewright_properties::{Accuracy, Float, assert_holds};
    ///
    /// let lstm = Lstm::on_host(Float::F32, Float::F32, |given| {
    ///     let (mut h, mut c) = (given.initial_output.clone(), given.initial_cell.clone());
    ///     let mut outputs = Array3::zeros((0, h.nrows(), h.ncols()));
    ///     for x in given.sequence.outer_iter() {
    ///         let weights = [&given.input_weights, &given.recurrent_weights];
    ///         let z = |gate| weights.map(|w| w.index_axis(Axis(0), gate));
    ///         let z = |gate| x.dot(&z(gate)[0]) + h.dot(&z(gate)[1]) + given.biases.row(gate);
    ///         let [f, i, o] = [0, 1, 3].map(|gate| 1.0 / (1.0 + (-z(gate)).exp()));
    ///         c = f * c + i * z(2).mapv(f32::tanh);
    ///         h = o * c.mapv(f32::tanh);
    ///         outputs.push(Axis(0), h.view()).unwrap();
    ///     }
    ///     (outputs, h, c)
    /// });
    /// // This sigmoid gives 0 once its exp overflows.
    /// assert_holds(lstm.accuracy(Accuracy::default().ulps(2.0).absolute(f32::MIN_POSITIVE.into())));
    /// ```
    pub fn on_host(
        dtype: Float,
        partials: Float,
        forward: impl Fn(&LstmOperands) -> (Array3<f32>, Array2<f32>, Array2<f32>) + Send + Sync + 'static,
    ) -> HostLstm {
        let (accuracy, features) = Default::default();
        HostLstm { types: (dtype, partials), accuracy, features, forward: Box::new(forward) }
    }
}

impl HostLstm {
    /// States how accurate the kernel's activations are.
    #[must_use]
    pub fn accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    /// The order of the gates in the weights and biases, in place of forget, input, candidate, output.
    #[must_use]
    pub fn gate_order(mut self, order: [Gate; 4]) -> Self {
        self.features.cell.gate_order = order;
        self
    }

    /// Varies all of [`LstmOperands::cell`]: gate order, activations, clip, coupling and direction.
    #[must_use]
    pub fn any_cell(mut self) -> Self {
        self.features.any_cell = true;
        self
    }

    /// Gives some cases [`LstmOperands::peepholes`].
    #[must_use]
    pub fn peepholes(mut self) -> Self {
        self.features.peepholes = true;
        self
    }

    /// Gives some cases [`LstmOperands::lengths`].
    #[must_use]
    pub fn lengths(mut self) -> Self {
        self.features.lengths = true;
        self
    }

    /// The nearest case that the kernel can run. What bears only on the device or on training is at its simplest.
    fn confined(&self, case: Case) -> Case {
        let Features { cell, any_cell, peepholes, lengths } = self.features;
        Case {
            dtype: self.types.0,
            partials: self.types.1,
            cell: if any_cell { case.cell } else { cell },
            peepholes: case.peepholes && peepholes,
            lengths: case.lengths.filter(|_| lengths),
            gradients: [false; 3],
            rate: 1.0,
            variant: Variant::Saving,
            splits: None,
            device: Device::default(),
            ..case
        }
    }
}

impl Property for HostLstm {
    type Case = Case;

    fn name(&self) -> &str {
        "lstm_forward"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        Case::any(crate::strategy::Types::Basic, MOST_STEPS, false, Data::any())
            .prop_map(|case| self.confined(case))
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let asks = |case: &Case| (case.dtype, case.partials, case.cell, case.peepholes, case.lengths);
        if asks(case) != asks(&self.confined(case.clone())) {
            return Err("it has a type or a feature that this kernel does not state".into());
        }
        case.validate(false)
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        case.in_usual_gate_order().into_iter().collect()
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(format_args!("{}/{}", case.dtype, case.partials), case.data.is_well_scaled());
        let problem = Problem::new(case);
        let (sequence, last_output, last_cell) = (self.forward)(&problem.operands(check));
        let sequence = sequence.mapv(f64::from);
        // A wrong shape is reported by the comparison.
        let anchor = (sequence.dim() == (case.steps, case.batch, case.hidden)).then_some(&sequence);
        let expected = problem.expect_on_host(self.accuracy, anchor);
        let [last_output, last_cell] = [last_output, last_cell].map(|last| last.mapv(f64::from).into_dyn());
        let got = [sequence.into_dyn(), last_output, last_cell];
        (got.iter().zip(&expected))
            .try_for_each(|(got, (name, wanted))| check.within(name, got, &wanted.values, &wanted.bounds))
    }
}

impl Problem<'_> {
    fn operands(&self, check: &mut Check) -> LstmOperands {
        fn shown<D: Dimension>(
            check: &mut Check,
            name: &str,
            x: &ArrayRef<f64, D>,
        ) -> ndarray::Array<f32, D> {
            let narrow = x.mapv(|x| x as f32);
            check.input(name, &narrow);
            narrow
        }
        let Self { case, parameters, inputs, .. } = self;
        let lengths =
            case.lengths.map(|_| Vec::from_iter((0..case.batch).map(|row| self.live_steps(row).len())));
        lengths.iter().for_each(|lengths| check.input("lengths", &ndarray::aview1(lengths)));
        LstmOperands {
            cell: case.cell,
            sequence: shown(check, "sequence", &inputs.sequence),
            input_weights: shown(check, "input weights", &parameters.input_weights),
            recurrent_weights: shown(check, "recurrent weights", &parameters.recurrent_weights),
            biases: shown(check, "biases", &parameters.biases),
            initial_output: shown(check, "initial output", &inputs.initial.output),
            initial_cell: shown(check, "initial cell", &inputs.initial.cell),
            peepholes: parameters.peepholes.as_ref().map(|peepholes| shown(check, "peepholes", peepholes)),
            lengths,
        }
    }

    /// The output sequence, the last output and the last cell. Without the kernel's own sequence as an `anchor`,
    /// the output's error is carried from step to step as well.
    pub(super) fn expect_on_host(&self, accuracy: Accuracy, anchor: Option<&Array3<f64>>) -> Named {
        let Self { case, oracle, parameters, inputs, .. } = self;
        let arithmetic = Arithmetic::on_host(self, accuracy);
        let mut sequence = Expected::exactly(&Array3::zeros((case.steps, case.batch, case.hidden)));
        let mut last = [&inputs.initial.output, &inputs.initial.cell].map(Expected::exactly);
        for row in 0..case.batch {
            let mut state = inputs.initial.row(row);
            let [mut h, mut c] = [&state.output, &state.cell].map(|part| exact(part));
            for t in self.live_steps(row) {
                let x = inputs.sequence.slice(s![t, row, ..]);
                state = oracle.forward_step(parameters, &x, &state).state;
                let mut rows = arithmetic.forward_step(&exact(&x), &h, &c);
                (c, h) = (rows.swap_remove(1), rows.swap_remove(0));
                sequence.set(t, row, &state.output, h.clone());
                for (end, (values, bounds)) in last.iter_mut().zip([(&state.output, &h), (&state.cell, &c)]) {
                    end.values.row_mut(row).assign(values);
                    end.bounds.row_mut(row).assign(&Array1::from(bounds.clone()));
                }
                if let Some(own) = anchor {
                    state.output.assign(&own.slice(s![t, row, ..]));
                    h = state.output.iter().map(|&shown| before_storing(shown, case.dtype)).collect();
                }
            }
        }
        [named(&SAVED, [sequence]), named(&LAST, last)].concat()
    }
}

/// A kernel may go on with the f32 that it rounded to give `shown`.
fn before_storing(shown: f64, dtype: Float) -> Bounded {
    match dtype {
        Float::F32 => Bounded::exact(shown),
        _ if shown.is_infinite() => Bounded::UNBOUNDED,
        _ if shown.is_nan() => Bounded::exact(shown),
        _ => Bounded::new(
            shown,
            shown.abs().max(dtype.least_normal()) * crate::float::pow2(-dtype.precision()),
        ),
    }
}
