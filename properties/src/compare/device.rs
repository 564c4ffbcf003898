//! Reading every op's inputs and outputs from the device.

use std::collections::{BTreeSet, HashMap};

use tilewright::model::{Anchor, Model, Options, Origin, Outputs, Pass, Session, TensorId};
use tilewright::{Array, Error, Result};

use super::nodes::{Node, anchors};
use crate::evaluate::{Stored, Value, in_order};

/// The most that one run sends to the host, unless a single node needs more.
const BYTES_PER_RUN: usize = 1 << 29;

/// The most that a tile can have. Runs that only observe get it, so that their anchors need no other plans.
pub(super) const AMPLE_TILE_BYTES: usize = 1 << 30;

/// The outputs, and the memory budget that the kernels were planned for.
pub(super) fn run(
    model: &Model,
    options: &Options,
    inputs: &[(TensorId, Array)],
) -> Result<(Outputs, usize)> {
    let with = |options: &Options| {
        let mut session = Session::new(model, options)?;
        Ok((session.run(inputs)?, session.memory_budget()))
    };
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
        (Value::Floats(a), Value::Floats(b)) => in_order(a)
            .iter()
            .zip(&*in_order(b))
            .all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())),
        _ => a.integers() == b.integers(),
    }
}

/// Anchors take room on the host, so a large model is run several times, for a stretch of nodes
/// each. A node's inputs come from the same run as its outputs, which stochastic rounding needs.
pub(super) struct Observer<'a> {
    model: &'a Model,
    nodes: &'a [Node<'a>],
    options: &'a Options,
    inputs: &'a [(TensorId, Array)],
    given: HashMap<TensorId, &'a Array>,
    /// These are not read back, so that one that the device rearranges wrongly shows in the op that reads it.
    pub(super) stored: Stored<'a>,
    seen: HashMap<TensorId, Array>,
    /// The tensors in use, as the oracles take them, so that one with many readers is converted once.
    converted: HashMap<TensorId, Value>,
    /// For each tensor, the last node that reads or makes it.
    last_use: HashMap<TensorId, usize>,
    /// The node after the present stretch.
    end: usize,
    most_nodes: usize,
}

impl<'a> Observer<'a> {
    pub(super) fn new(
        model: &'a Model,
        nodes: &'a [Node<'a>],
        options: &'a Options,
        inputs: &'a [(TensorId, Array)],
    ) -> Self {
        let given = inputs.iter().map(|(input, values)| (*input, values)).collect();
        let uses =
            nodes.iter().enumerate().flat_map(|(at, node)| node.tensors().map(move |tensor| (tensor, at)));
        let (last_use, seen, converted) = (uses.collect(), HashMap::new(), HashMap::new());
        Self {
            model,
            nodes,
            options,
            inputs,
            given,
            stored: Stored::of(model),
            seen,
            converted,
            last_use,
            end: 0,
            most_nodes: usize::MAX,
        }
    }

    /// Makes the next node's tensors ready. If that takes a run, it calls `before_run` first.
    pub(super) fn turn_to(&mut self, node: usize, before_run: impl FnOnce()) -> Result<()> {
        if node == self.end {
            before_run();
            self.observe(node)?;
        } else {
            for tensor in self.nodes[node - 1].tensors().filter(|tensor| self.last_use[tensor] < node) {
                self.converted.remove(&tensor);
            }
        }
        for tensor in self.nodes[node].tensors().filter(|&tensor| !self.stored.has(tensor)) {
            self.converted.insert(tensor, self.value(tensor));
        }
        Ok(())
    }

    /// Reads a stretch of nodes from `start` on, as long as will fit.
    fn observe(&mut self, start: usize) -> Result<()> {
        self.seen.clear();
        self.converted.clear();
        let mut bytes = 0;
        let fitting = self.nodes[start..].iter().take(self.most_nodes).take_while(|node| {
            let outputs = node.outputs().filter(|&output| !self.stored.has(output));
            let outputs = outputs.map(|output| &self.model.tensors()[output.index()]);
            bytes += outputs
                .map(|output| output.shape().iter().product::<usize>() * output.dtype().size())
                .sum::<usize>();
            bytes <= BYTES_PER_RUN
        });
        let mut count = fitting.count().max(1);
        self.seen = loop {
            match self.read(&self.nodes[start..start + count]) {
                Err(Error::OutOfMemory { .. } | Error::CompileLimit { .. }) if count > 1 => {
                    (count, self.most_nodes) = (count / 2, count / 2)
                }
                seen => break seen?,
            }
        };
        self.end = start + count;
        Ok(())
    }

    fn read(&self, nodes: &[Node]) -> Result<HashMap<TensorId, Array>> {
        let (mut observed, anchors) = (self.model.clone(), anchors(self.model));
        let tensors = nodes.iter().flat_map(Node::tensors);
        let wanted: BTreeSet<TensorId> =
            tensors.filter(|&tensor| self.given(tensor).is_none() && !self.stored.has(tensor)).collect();
        for &tensor in wanted.iter().filter(|tensor| !anchors.contains(tensor)) {
            observed.anchor(tensor, Anchor::All)?;
        }
        let (outputs, _) = run(&observed, self.options, self.inputs)?;
        let read = |tensor| Ok((tensor, outputs.get(tensor)?.reshape(self.model.shape(tensor)?)?));
        wanted.into_iter().map(read).collect()
    }

    /// What the host gave. It is not read back, so that a source that arrives wrong shows in the op that reads it.
    fn given(&self, tensor: TensorId) -> Option<&Array> {
        match self.model.tensors()[tensor.index()].origin() {
            Origin::Weight(values) | Origin::Constant(values) => Some(values),
            _ => self.given.get(&tensor).copied(),
        }
    }

    /// A source, or a tensor that the present stretch reads or makes.
    pub(super) fn get(&self, tensor: TensorId) -> Option<Value> {
        let convert = || self.given(tensor).or_else(|| self.seen.get(&tensor)).map(Value::from);
        self.converted.get(&tensor).cloned().or_else(|| self.stored.whole(tensor)).or_else(convert)
    }

    pub(super) fn value(&self, tensor: TensorId) -> Value {
        self.get(tensor).expect("the node is in the present stretch")
    }
}
