//! The LSTM: forward, backward and parameter update.

mod backward;
mod cell;
mod checks;
mod clock;
mod forward;
mod history;
mod plan;
mod slab;
mod tensors;
mod update;

pub use cell::{Gate, LstmActivation, LstmCell};
use forward::Keep;
use plan::LstmPlan;
pub use tensors::{LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved, LstmState, LstmWeights};
use update::Evidence;

use super::{Gemm, add_matmul_left, add_matmul_right};
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};
use crate::numeric::DType;

/// One direction of an LSTM layer, with T steps of B rows, I inputs and H hidden units. Any size may be 0.
///
/// Matrix products are summed as [`Gemm`]'s are, and the rest of a step is f32. Each gate, `c'`, `out(c')` and `h'`
/// is rounded to the layer's type before it is used, whether or not it is saved; so are the carried gradients, and the
/// gate gradients before their products. `docs/lstm.md` has the whole account.
///
/// ```
/// use tilewright::kernels::{Lstm, LstmInputs, fill};
/// use tilewright::{DType, Engine, Graph, Program, Target, compile};
///
/// let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(4)?), Program::new());
/// let lstm = Lstm::new(DType::F32, 1, 2, 3, 8);
/// let weights = lstm.add_weights(&mut graph, "weights", false)?;
/// let (x, initial) = (lstm.add_sequence(&mut graph, "x")?, lstm.add_state(&mut graph, "initial")?);
/// for zero in [&weights.input, &weights.recurrent, &weights.biases, &x, &initial.output] {
///     fill(&mut graph, &mut program, zero, 0.0)?;
/// }
/// fill(&mut graph, &mut program, &initial.cell, 3.0)?;
/// let last = lstm.last_state(&mut graph, &mut program, &weights, &LstmInputs::new(&x, &initial))?;
/// graph.add_host_read("cell", &last.cell)?;
///
/// let mut engine = Engine::new(&compile(&graph, &[program])?)?;
/// engine.run(0)?;
/// // The forget gate is sigmoid(0), and the candidate tanh(0).
/// assert_eq!(engine.read("cell")?.as_slice::<f32>()?, [1.5; 16]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lstm {
    dtype: DType,
    steps: usize,
    batch: usize,
    inputs: usize,
    hidden: usize,
    cell: LstmCell,
    partials: DType,
    splits: Option<[usize; 2]>,
    gives_input_gradient: bool,
    saves_carried: bool,
}

impl Lstm {
    /// A layer of the usual cell, in f32, f16 or bf16.
    pub fn new(dtype: DType, steps: usize, batch: usize, inputs: usize, hidden: usize) -> Self {
        let (cell, partials) = (LstmCell::default(), DType::F32);
        Self {
            dtype,
            steps,
            batch,
            inputs,
            hidden,
            cell,
            partials,
            splits: None,
            gives_input_gradient: true,
            saves_carried: false,
        }
    }

    /// The gate order, the activations and the direction.
    pub fn cell(self, cell: LstmCell) -> Self {
        Self { cell, ..self }
    }

    /// The type of the products' partial sums: f32, the default, f16 or bf16.
    pub fn partials(self, partials: DType) -> Self {
        Self { partials, ..self }
    }

    /// Overrides the planner: the rows and the units are cut into this many blocks. Where the tiles do not suffice,
    /// the units are served first. With a softmax they are never cut.
    pub fn splits(self, rows: usize, units: usize) -> Self {
        Self { splits: Some([rows, units]), ..self }
    }

    /// Whether the backward pass gives the gradient at the input sequence, as it does by default. A first layer has
    /// no use for it.
    pub fn input_gradient(self, gives_input_gradient: bool) -> Self {
        Self { gives_input_gradient, ..self }
    }

    /// Whether the backward pass saves the gradients carried into every step. It changes no bit of the others.
    pub fn save_carried(self, saves_carried: bool) -> Self {
        Self { saves_carried, ..self }
    }

    /// Variables for the weights, laid out where the passes use them.
    pub fn add_weights(&self, graph: &mut Graph, name: &str, peepholes: bool) -> Result<LstmWeights> {
        self.block_size(graph)?;
        graph.scoped(name, |graph| {
            let (input, recurrent) =
                (self.add_input_weights(graph, "input")?, self.add_recurrent_weights(graph, "recurrent")?);
            self.add_operand(graph, "LSTM's biases", |graph, plan| {
                let biases =
                    self.by_slot(plan.add_columns(graph, "biases", self.dtype, 1, 4)?)?.index(1, 0)?;
                let peepholes =
                    peepholes.then(|| plan.add_columns(graph, "peepholes", self.dtype, 3, 1)).transpose()?;
                Ok(LstmWeights { input, recurrent, biases, peepholes })
            })
        })
    }

    pub(crate) fn add_input_weights(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let (x, w) = ([self.steps * self.batch, self.inputs], [self.inputs, 4 * self.hidden]);
        self.by_slot(add_matmul_right(graph, name, self.dtype, &x, &w, self.gemm())?)
    }

    pub(crate) fn add_recurrent_weights(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let Self { dtype, batch, hidden, .. } = *self;
        let columns = if self.block_size(graph)?.multiplies(self, graph.target(), 1) {
            self.add_operand(graph, "recurrent weights", |graph, plan| {
                plan.add_columns(graph, name, dtype, hidden, 4)
            })
        } else {
            add_matmul_right(graph, name, dtype, &[batch, hidden], &[hidden, 4 * hidden], self.gemm())
        };
        self.by_slot(columns?)
    }

    /// The inverse of [`as_columns`].
    fn by_slot(&self, columns: Tensor) -> Result<Tensor> {
        columns.reshape(&[columns.shape()[0], self.hidden, 4])?.move_axis(2, 0)
    }

    /// A variable for the input sequence, laid out for the forward pass.
    pub fn add_sequence(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let (_, Self { dtype, steps, batch, inputs, hidden, .. }) = (self.block_size(graph)?, *self);
        let (x, w) = ([steps * batch, inputs], [inputs, 4 * hidden]);
        add_matmul_left(graph, name, dtype, &x, &w, self.gemm())?.reshape(&[steps, batch, inputs])
    }

    /// Variables for a state or its gradient, laid out where the passes keep theirs.
    pub fn add_state(&self, graph: &mut Graph, name: &str) -> Result<LstmState> {
        self.add_operand(graph, "LSTM's state", |graph, plan| self.add_state_in(graph, plan, name))
    }

    /// The forward pass, giving only the state after each row's last live step: the initial one, if it has none.
    pub fn last_state(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
    ) -> Result<LstmState> {
        graph.scoped("lstm forward", |graph| {
            Ok(self.add_forward(graph, program, weights, inputs, Keep::Nothing)?.0)
        })
    }

    /// The forward pass, giving the last state and the output sequence `[T, B, H]`, which is 0 past a row's length.
    pub fn forward(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
    ) -> Result<(LstmState, Tensor)> {
        let (last, saved) = graph.scoped("lstm forward", |graph| {
            self.add_forward(graph, program, weights, inputs, Keep::Output)
        })?;
        Ok((last, saved.states.output))
    }

    /// The forward pass, giving the last state and all that training needs. Saving changes no bit.
    pub fn forward_saving(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
    ) -> Result<(LstmState, LstmSaved)> {
        graph.scoped("lstm forward", |graph| self.add_forward(graph, program, weights, inputs, Keep::All))
    }

    /// The backward pass. Derivatives are taken from the saved activations.
    pub fn backward(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
    ) -> Result<LstmGradients> {
        graph
            .scoped("lstm backward", |graph| self.add_backward(graph, program, weights, inputs, saved, given))
    }

    /// Sets `deltas`, such as [`add_weights`](Self::add_weights) makes, to the gradient at the parameters, summed
    /// over rows and live steps. It takes the [saved states](LstmSaved::states) and the
    /// [gate gradients](LstmGradients::gates).
    pub fn deltas(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        deltas: &LstmWeights,
        inputs: &LstmInputs,
        states: &LstmState,
        gate_gradients: &Tensor,
    ) -> Result<()> {
        let evidence = Evidence { inputs, states, gate_gradients };
        graph.scoped("lstm deltas", |graph| self.add_deltas(graph, program, evidence, deltas, self.gemm()))
    }

    /// `weights -= rate * deltas`, rounded once, without storing the [deltas](Self::deltas).
    #[expect(clippy::too_many_arguments, reason = "those of `deltas`, and the rate")]
    pub fn update(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        states: &LstmState,
        gate_gradients: &Tensor,
        rate: f32,
    ) -> Result<()> {
        let (evidence, descent) =
            (Evidence { inputs, states, gate_gradients }, self.gemm().alpha(-rate).beta(1.0));
        graph.scoped("lstm update", |graph| self.add_deltas(graph, program, evidence, weights, descent))
    }

    /// [`backward`](Self::backward) and then [`update`](Self::update). The gradients are those of the old weights.
    #[expect(clippy::too_many_arguments, reason = "those of `backward`, and the rate")]
    pub fn backward_and_update(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        weights: &LstmWeights,
        inputs: &LstmInputs,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
        rate: f32,
    ) -> Result<LstmGradients> {
        let gradients = self.backward(graph, program, weights, inputs, saved, given)?;
        self.update(graph, program, weights, inputs, &saved.states, &gradients.gates, rate)?;
        Ok(gradients)
    }

    fn gemm(&self) -> Gemm {
        Gemm::default().partials(self.partials)
    }

    fn add_state_in(&self, graph: &mut Graph, plan: &LstmPlan, name: &str) -> Result<LstmState> {
        let mut part = |part| plan.add(graph, &format!("{name} {part}"), self.dtype, &[], 1);
        Ok(LstmState { output: part("output")?, cell: part("cell")? })
    }

    /// `[T, B, n]` as `[T * B, n]`.
    fn by_rows(&self, run: &Tensor) -> Result<Tensor> {
        run.reshape(&[self.steps * self.batch, run.shape()[2]])
    }
}

impl LstmWeights {
    /// Codelets take an empty field for no peepholes.
    fn peepholes_or_empty(&self) -> Result<Tensor> {
        self.peepholes.clone().map_or_else(|| self.biases.slice(0, 0..0), Ok)
    }
}

/// `[4, .., H]` as a matrix with the columns `4 * unit + slot`.
fn as_columns(by_slot: &Tensor) -> Result<Tensor> {
    let last = by_slot.rank() - 1;
    let height = by_slot.shape()[1..last].iter().product();
    by_slot.move_axis(0, last)?.reshape(&[height, 4 * by_slot.shape()[last]])
}

/// These indices of the first axis.
fn pick(tensor: &Tensor, indices: &[usize]) -> Result<Tensor> {
    let runs = indices.chunk_by(|a, b| a + 1 == *b).map(|run| tensor.slice(0, run[0]..run[0] + run.len()));
    Tensor::concat(&runs.collect::<Result<Vec<_>>>()?, 0)
}
