//! GRU and RNN. The inputs of all steps are projected in one product, and the state stays in f32.

use super::lstm::{activations, arranged, reversals};
use super::node::{Made, Node};
use super::recur::recur;
use super::steps::{clamped, float_type, of_rank, of_shape, optional_of_shape, or_zero, tabulated};
use crate::error::Result;
use crate::kernels::{Activation, Binary};
use crate::model::TensorId;
use crate::numeric::DType;

/// The weights of one direction that meet the state, in f32.
struct Cell<'a> {
    functions: &'a [Activation],
    hidden: usize,
    /// `[hidden, gates * hidden]`
    weights: TensorId,
    bias: Option<TensorId>,
}

impl Cell<'_> {
    fn gates(&self, node: &mut Node, x: TensorId, gates: std::ops::Range<usize>) -> Result<TensorId> {
        node.model.slice(x, 1, gates.start * self.hidden..gates.end * self.hidden)
    }

    /// What a state adds to these gates.
    fn fed_back(&self, node: &mut Node, state: TensorId, gates: std::ops::Range<usize>) -> Result<TensorId> {
        let weights = self.gates(node, self.weights, gates.clone())?;
        let sums = node.model.matmul(state, weights)?;
        let Some(bias) = self.bias else { return Ok(sums) };
        let bias = self.gates(node, bias, gates)?;
        node.model.add(sums, bias)
    }

    fn activated(
        &self,
        node: &mut Node,
        function: usize,
        given: TensorId,
        fed_back: TensorId,
    ) -> Result<TensorId> {
        let mut sum = node.model.add(given, fed_back)?;
        if let Some(clip) = node.float("clip")?.map(f64::from) {
            sum = clamped(node, sum, -clip, clip)?;
        }
        node.model.activation(self.functions[function], sum)
    }

    fn plain_step(&self, node: &mut Node, state: TensorId, given: TensorId) -> Result<TensorId> {
        let fed_back = self.fed_back(node, state, 0..1)?;
        self.activated(node, 0, given, fed_back)
    }

    /// The gates are update, reset and hidden.
    fn gated_step(&self, node: &mut Node, state: TensorId, given: TensorId) -> Result<TensorId> {
        let resets_late = node.flag("linear_before_reset", false)?;
        let fed_back = self.fed_back(node, state, 0..2 + usize::from(resets_late))?;
        let (front, fed_front) = (self.gates(node, given, 0..2)?, self.gates(node, fed_back, 0..2)?);
        let both = self.activated(node, 0, front, fed_front)?;
        let (update, reset) = (self.gates(node, both, 0..1)?, self.gates(node, both, 1..2)?);
        let recalled = if resets_late {
            let whole = self.gates(node, fed_back, 2..3)?;
            node.model.mul(reset, whole)?
        } else {
            let kept = node.model.mul(reset, state)?;
            self.fed_back(node, kept, 2..3)?
        };
        let last = self.gates(node, given, 2..3)?;
        let (candidate, one) = (self.activated(node, 1, last, recalled)?, node.scalar_like(update, 1)?);
        let share = node.model.sub(one, update)?;
        let (new, old) = (node.model.mul(share, candidate)?, node.model.mul(update, state)?);
        node.model.add(new, old)
    }
}

pub(super) fn gru(node: &mut Node) -> Made {
    layer(node, 3, &[Activation::Sigmoid, Activation::Tanh], |cell, node, state, given| {
        cell.gated_step(node, state, given)
    })
}

pub(super) fn rnn(node: &mut Node) -> Made {
    layer(node, 1, &[Activation::Tanh], |cell, node, state, given| cell.plain_step(node, state, given))
}

/// Whether each step of each row lies within that row's length, as `[steps, batch, 1]`, if lengths are given.
fn live_steps(node: &mut Node, steps: usize, batch: usize) -> Result<Option<TensorId>> {
    let Some(lengths) = optional_of_shape(node, 4, &[batch])? else { return Ok(None) };
    let lengths = node.converted(lengths, DType::I32)?;
    let lengths = node.model.reshape(lengths, &[batch, 1])?;
    let positions = tabulated(node, DType::I32, &[steps, 1, 1], |step| step as f64)?;
    node.model.binary(Binary::Less, positions, lengths).map(Some)
}

fn layer(
    node: &mut Node,
    gates: usize,
    usual: &[Activation],
    step: fn(&Cell, &mut Node, TensorId, TensorId) -> Result<TensorId>,
) -> Made {
    let (dtype, reversals, functions) = (float_type(node, 0)?, reversals(node)?, activations(node, usual)?);
    node.check_same_type([0, 1, 2, 3, 5])?;
    let ((mut sequence, [mut steps, mut batch, width]), (_, [_, _, hidden])) =
        (of_rank(node, 0)?, of_rank(node, 2)?);
    if let Some(stated) = node.int("hidden_size")?.filter(|&stated| stated != hidden as i64) {
        let cause = format!("hidden_size is {stated}, but the recurrent weights have {hidden} units");
        return Err(node.misshapen(cause));
    }
    let (directions, units) = (reversals.len(), gates * hidden);
    let initial = if node.flag("layout", false)? {
        (sequence, steps, batch) = (node.model.transpose(sequence, &[1, 0, 2])?, batch, steps);
        let initial = optional_of_shape(node, 5, &[batch, directions, hidden])?;
        initial.map(|initial| node.model.transpose(initial, &[1, 0, 2])).transpose()?
    } else {
        optional_of_shape(node, 5, &[directions, batch, hidden])?
    };
    let initial = initial.map_or_else(|| node.model.full(dtype, &[directions, batch, hidden], 0.0), Ok)?;
    let weights =
        [of_shape(node, 1, &[directions, units, width])?, of_shape(node, 2, &[directions, units, hidden])?];
    let biases =
        optional_of_shape(node, 3, &[directions, 2 * units])?.map(|it| node.widened(it)).transpose()?;
    let is_live = live_steps(node, steps, batch)?;

    let mut outputs = [Vec::new(), Vec::new()];
    for (direction, (&reverse, functions)) in reversals.iter().zip(functions.chunks(usual.len())).enumerate()
    {
        let mut own = |x, shape: &[usize]| {
            let own = node.model.slice(x, 0, direction..direction + 1)?;
            node.model.reshape(own, shape)
        };
        let (of_input, of_state) = (own(weights[0], &[units, width])?, own(weights[1], &[units, hidden])?);
        let (state, biases) =
            (own(initial, &[batch, hidden])?, biases.map(|it| own(it, &[2, units])).transpose()?);
        let (of_input, of_state) =
            (node.model.transpose(of_input, &[1, 0])?, node.model.transpose(of_state, &[1, 0])?);
        let mut given = node.model.unrounded_matmul(sequence, of_input)?;
        let mut cell = Cell { functions, hidden, weights: node.widened(of_state)?, bias: None };
        if let Some(biases) = biases {
            let bias = node.model.slice(biases, 0, 0..1)?;
            (given, cell.bias) = (node.model.add(given, bias)?, Some(node.model.slice(biases, 0, 1..2)?));
        }
        // Past its length, a row keeps its state and gives zeros.
        let advance = |node: &mut Node, state, elements: &[TensorId]| {
            let next = step(&cell, node, state, elements[0])?;
            let next =
                elements.get(1).map_or(Ok(next), |&is_live| node.model.select(is_live, next, state))?;
            Ok((next, vec![next]))
        };
        let state = node.widened(state)?;
        let (last, all) = match steps {
            0 => (state, vec![node.model.full(DType::F32, &[0, batch, hidden], 0.0)?]),
            _ => recur(node, state, &Vec::from_iter([given].into_iter().chain(is_live)), reverse, advance)?,
        };
        let all = is_live.map_or(Ok(all[0]), |is_live| or_zero(node, is_live, all[0]))?;
        for (outputs, made) in outputs.iter_mut().zip([all, last]) {
            outputs.push(node.converted(made, dtype)?);
        }
    }
    outputs.iter().map(|parts| arranged(node, parts)).collect()
}
