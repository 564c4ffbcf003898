//! Reading every op's inputs and outputs from the device.

use std::collections::HashMap;

use tilewright::model::{Anchor, Model, Op, Options, Origin, Outputs, Pass, Session, TensorId};
use tilewright::{Array, Error, Result};

use crate::evaluate::Value;

/// The most that one run sends to the host, unless a single node needs more.
const BYTES_PER_RUN: usize = 1 << 29;

pub(super) fn run(model: &Model, options: &Options, inputs: &[(TensorId, Array)]) -> Result<Outputs> {
    let with = |options: &Options| Session::new(model, options)?.run(inputs);
    with(options).map_err(|error| match error {
        // A function's steps carry the names of its first call, which need not be the one that stopped.
        Error::Fault { .. } | Error::Trap { .. } => match with(&options.clone().pass(Pass::Outline, false)) {
            Err(named @ (Error::Fault { .. } | Error::Trap { .. })) => named,
            _ => error,
        },
        _ => error,
    })
}

/// An input's values, without the leading axes of a step.
pub(super) fn one_batch(model: &Model, input: TensorId, values: &Array) -> Result<Array> {
    let input = model.tensor(input)?;
    values.reshape(input.shape()).map_err(|_| {
        let cause =
            format!("a comparison takes one micro-batch, {:?}, not {:?}", input.shape(), values.shape());
        Error::shape(format!("input '{}'", input.label()), cause)
    })
}

pub(super) fn same_bits(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Floats(a), Value::Floats(b)) => {
            a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()))
        }
        _ => a.integers() == b.integers(),
    }
}

/// Anchors take room on the tiles and on the host, so a large model is run several times, for a stretch of nodes
/// each. A node's inputs come from the same run as its outputs, which stochastic rounding needs.
pub(super) struct Observer<'a> {
    model: &'a Model,
    options: &'a Options,
    inputs: &'a [(TensorId, Array)],
    seen: HashMap<TensorId, Array>,
    /// The node after the present stretch.
    end: usize,
    most_nodes: usize,
}

impl<'a> Observer<'a> {
    pub(super) fn new(model: &'a Model, options: &'a Options, inputs: &'a [(TensorId, Array)]) -> Self {
        Self { model, options, inputs, seen: HashMap::new(), end: 0, most_nodes: usize::MAX }
    }

    pub(super) fn has_seen(&self, node: usize) -> bool {
        node < self.end
    }

    /// Reads a stretch of nodes from `start` on, as long as will fit.
    pub(super) fn observe(&mut self, nodes: &[&[&Op]], start: usize) -> Result<()> {
        self.seen.clear();
        let mut bytes = 0;
        let fitting = nodes[start..].iter().take(self.most_nodes).take_while(|ops| {
            let outputs =
                ops.iter().flat_map(|op| op.outputs()).map(|output| &self.model.tensors()[output.index()]);
            bytes += outputs
                .map(|output| output.shape().iter().product::<usize>() * output.dtype().size())
                .sum::<usize>();
            bytes <= BYTES_PER_RUN
        });
        let mut count = fitting.count().max(1);
        self.seen = loop {
            match self.read(&nodes[start..start + count]) {
                Err(Error::OutOfMemory { .. }) if count > 1 => {
                    (count, self.most_nodes) = (count / 2, count / 2)
                }
                seen => break seen?,
            }
        };
        self.end = start + count;
        Ok(())
    }

    fn read(&self, nodes: &[&[&Op]]) -> Result<HashMap<TensorId, Array>> {
        let mut observed = self.model.clone();
        let tensors = nodes.iter().copied().flatten().flat_map(|op| op.inputs().iter().chain(op.outputs()));
        let wanted: Vec<TensorId> = tensors.copied().filter(|&tensor| self.given(tensor).is_none()).collect();
        for &tensor in &wanted {
            if !self.model.anchors().iter().any(|&(anchor, _)| anchor == tensor) {
                observed.anchor(tensor, Anchor::All)?;
            }
        }
        let outputs = run(&observed, self.options, self.inputs)?;
        let read = |tensor| Ok((tensor, outputs.get(tensor)?.reshape(self.model.shape(tensor)?)?));
        wanted.into_iter().map(read).collect()
    }

    /// What the host gave. It is not read back, so that a source that arrives wrong shows in the op that reads it.
    fn given(&self, tensor: TensorId) -> Option<&Array> {
        match self.model.tensors()[tensor.index()].origin() {
            Origin::Weight(values) | Origin::Constant(values) => Some(values),
            _ => self.inputs.iter().find(|(input, _)| *input == tensor).map(|(_, values)| values),
        }
    }

    /// A source, or a tensor that the present stretch reads or makes.
    pub(super) fn get(&self, tensor: TensorId) -> Option<Value> {
        self.given(tensor).or_else(|| self.seen.get(&tensor)).map(Value::from)
    }

    pub(super) fn value(&self, tensor: TensorId) -> Value {
        self.get(tensor).expect("the node is in the present stretch")
    }
}
