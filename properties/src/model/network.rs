//! Random networks of repeated blocks, made to give the outliner and the generator states trouble: shared weights,
//! views that alias, ops on weights alone, and draws that depend on the data.

use ndarray::ArrayD;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Activation, Binary, Distribution, Randomness, Reduction};
use tilewright::model::{
    Adam, Backward, Lowering, Model, Operator, Options, Origin, Session, Sgd, TensorId, TensorType, Training,
    Traits,
};
use tilewright::{Array, DType, Program, Result, Tensor, outline};

use super::{MAX_TILES, within_limits};
use crate::data::{Data, Kind};
use crate::device::values;
use crate::{Float, strategy};

/// Each takes and gives `[rows, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Layer {
    Relu,
    Bias,
    Scale,
    Dense,
    /// A product with a view of its weight.
    DenseTransposed,
    /// A product with the one weight that all such layers use.
    DenseShared,
    /// Adds the block's input.
    Residual,
    Tanh,
    Softmax,
    Norm,
    /// Subtracts the mean of each column.
    Centre,
    /// Multiplies by a reversed view of itself.
    Mirror,
    /// Only a view: the first column moves to the end.
    Rotate,
    /// Multiplies by the tanh of a weight, which all replicas must round alike.
    Gate,
    /// Adds an input that all replicas share.
    Shift,
    Dropout,
    /// Draws if its first element is positive, and throws the values away.
    Draw,
    /// Adds a weight with a draw added to it.
    NoisyBias,
}

impl Layer {
    /// Those that treat each row alone, and are exact on whole numbers.
    pub(super) const EXACT: &[Self] = &[
        Self::Relu,
        Self::Bias,
        Self::Scale,
        Self::Dense,
        Self::DenseTransposed,
        Self::DenseShared,
        Self::Residual,
    ];

    /// All but the last give results that do not depend on the layout.
    pub(super) fn all() -> Vec<Self> {
        use Layer::*;
        let others = [Tanh, Softmax, Norm, Centre, Mirror, Rotate, Gate, Shift, Dropout, Draw, NoisyBias];
        [Self::EXACT, &others].concat()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Network {
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) block: Vec<Layer>,
    pub(super) repeats: usize,
    pub(super) float: Float,
    pub(super) data: Data,
}

/// A network as a model, with its last layer's output.
pub(super) struct Built {
    pub(super) model: Model,
    pub(super) output: TensorId,
}

impl Network {
    pub(super) fn any(layers: Vec<Layer>) -> impl Strategy<Value = Self> {
        let data = Data::of(proptest::prelude::Just(Kind::Unit));
        (
            strategy::size(1, 9),
            strategy::size(1, 17),
            vec(select(layers), 1..5),
            1..5usize,
            strategy::working_float(),
            data,
        )
            .prop_map(|(rows, width, block, repeats, float, data)| Self {
                rows,
                width,
                block,
                repeats,
                float,
                data,
            })
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let layers = ("block", self.block.len(), 16);
        within_limits(&[
            ("rows", self.rows, 256),
            ("width", self.width, 256),
            layers,
            ("repeats", self.repeats, 16),
        ])
    }

    pub(super) fn array(&self, name: &str, shape: &[usize]) -> Array {
        values::from_floats(&self.data.floats(name, shape, self.float), self.float)
    }

    /// `stray` may put one more layer before the layer with a given number.
    pub(super) fn build(&self, stray: &[(usize, Layer)]) -> Result<Built> {
        let (mut model, dtype) = (Model::new(), values::dtype(self.float));
        let mut x = model.input("x", dtype, &[self.rows, self.width])?;
        let shift = model.broadcast_input("shift", dtype, &[self.width])?;
        let shared = model.weight("shared", &self.array("shared", &[self.width; 2]))?;
        let count = self.repeats * self.block.len();
        let mut builder = Builder { network: self, model, shift, shared, block_input: x };
        for (number, &layer) in self.block.iter().cycle().take(count).enumerate() {
            for &(_, layer) in stray.iter().filter(|(place, _)| place % count == number) {
                x = builder.layer(layer, x)?;
            }
            if number.is_multiple_of(self.block.len()) {
                builder.block_input = x;
            }
            x = builder.layer(layer, x)?;
        }
        Ok(Built { model: builder.model, output: x })
    }
}

struct Builder<'a> {
    network: &'a Network,
    model: Model,
    shift: TensorId,
    shared: TensorId,
    block_input: TensorId,
}

impl Builder<'_> {
    fn layer(&mut self, layer: Layer, x: TensorId) -> Result<TensorId> {
        let (network, width, model) = (self.network, self.network.width, &mut self.model);
        let weight = |model: &mut Model, rank: usize| {
            let name = format!("w{}", model.tensors().len());
            model.weight(&name, &network.array(&name, &vec![width; rank]))
        };
        match layer {
            Layer::Relu => model.relu(x),
            Layer::Bias => weight(model, 1).and_then(|w| model.add(x, w)),
            Layer::Scale => weight(model, 1).and_then(|w| model.mul(w, x)),
            Layer::Dense => weight(model, 2).and_then(|w| model.matmul(x, w)),
            Layer::DenseTransposed => {
                weight(model, 2).and_then(|w| model.transpose(w, &[1, 0])).and_then(|w| model.matmul(x, w))
            }
            Layer::DenseShared => model.matmul(x, self.shared),
            Layer::Residual => model.add(x, self.block_input),
            Layer::Tanh => model.activation(Activation::Tanh, x),
            Layer::Softmax => model.softmax(x, 1),
            Layer::Norm => weight(model, 1).and_then(|w| model.layer_norm(x, w, None, 1, 0.125)),
            Layer::Centre => {
                model.reduce(Reduction::Mean, x, Some(&[0]), true).and_then(|mean| model.sub(x, mean))
            }
            Layer::Mirror => model.slice_step(x, 1, width - 1, width, -1).and_then(|view| model.mul(x, view)),
            Layer::Rotate => {
                let parts = [model.slice(x, 1, 1..width)?, model.slice(x, 1, 0..1)?];
                model.concat(&parts, 1)
            }
            Layer::Gate => weight(model, 1)
                .and_then(|w| model.activation(Activation::Tanh, w))
                .and_then(|w| model.mul(x, w)),
            Layer::Shift => model.add(x, self.shift),
            Layer::Dropout => model.dropout(x, 0.75),
            Layer::Draw => Ok(model.custom(Draw { keeps: false }, &[x])?[0]),
            Layer::NoisyBias => weight(model, 1)
                .and_then(|w| model.custom(Draw { keeps: true }, &[w]))
                .and_then(|w| model.add(x, w[0])),
        }
    }
}

/// Draws from the live generators if the input's first element is positive, and may add the draw to the input.
#[derive(Debug)]
struct Draw {
    keeps: bool,
}

impl Operator for Draw {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (graph, x, mut draw) = (&mut *device.graph, &inputs[0], Program::new());
        let (y, zero) =
            (kernels::cast(graph, device.program, x, x.dtype())?, graph.add_scalar(x.dtype(), 0.0)?);
        let positive =
            kernels::binary(graph, device.program, Binary::Greater, &x.flatten().index(0, 0)?, &zero)?;
        let uniform = Distribution::Uniform { low: 0.0, high: 1.0 };
        let noise = kernels::random(graph, &mut draw, uniform, DType::F32, x, Randomness::Live)?;
        if self.keeps {
            kernels::scaled_add(graph, &mut draw, &y, kernels::Scale::Constant(1.0), &noise)?;
        }
        device.program.if_else(&positive, draw, Program::new())?;
        Ok(vec![y])
    }

    fn gradient(&self, _: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Ok(vec![Some(op.gradient())])
    }

    fn traits(&self) -> Traits {
        Traits::default().value(2.0)
    }

    fn equivalence(&self) -> Option<String> {
        Some(self.keeps.to_string())
    }
}

/// How a network is trained and run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    pub(super) tiles: usize,
    pub(super) replicas: usize,
    pub(super) batches: usize,
    pub(super) accumulation: usize,
    pub(super) steps: usize,
    momentum: bool,
    adam: bool,
    /// Outlines every repeat, rather than those that are worth it.
    outline_all: bool,
    exhaustive: bool,
}

impl Run {
    pub(super) fn any(least_replicas: usize) -> impl Strategy<Value = Self> {
        let counts =
            (strategy::size(1, 16), least_replicas..least_replicas + 3, 1..3usize, 1..3usize, 1..4usize);
        (counts, any::<[bool; 4]>()).prop_map(|((tiles, replicas, batches, accumulation, steps), flags)| {
            let [momentum, adam, outline_all, exhaustive] = flags;
            Self { tiles, replicas, batches, accumulation, steps, momentum, adam, outline_all, exhaustive }
        })
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        within_limits(&[
            ("tiles", self.tiles, MAX_TILES),
            ("replicas", self.replicas, 512),
            ("batches", self.batches, 16),
            ("accumulation", self.accumulation, 16),
            ("steps", self.steps, 1024),
        ])
    }

    pub(super) fn training(&self) -> Training {
        let sgd = Sgd::new(0.02).momentum(if self.momentum { 0.9 } else { 0.0 }).weight_decay(0.01);
        if self.adam { Training::new(Adam::new(0.02)) } else { Training::new(sgd) }
            .accumulation(self.accumulation)
    }

    pub(super) fn options(&self, stochastic: bool) -> Result<Options> {
        let algorithm =
            if self.exhaustive { outline::Algorithm::Exhaustive } else { outline::Algorithm::Fast };
        let outlining = outline::Options::default().algorithm(algorithm).threshold(if self.outline_all {
            -1.0
        } else {
            1.0
        });
        Ok(super::options(self.tiles, stochastic)?
            .replicas(self.replicas)
            .batches_per_step(self.batches)
            .outlining(outlining))
    }

    /// Fresh values for every input of a model whose batches have this many micro-batches.
    pub(super) fn inputs(
        &self,
        network: &Network,
        model: &Model,
        accumulation: usize,
        step: usize,
    ) -> Vec<(TensorId, Array)> {
        let axes = [self.batches, accumulation, self.replicas];
        let arrays = model.tensors().iter().filter_map(|tensor| {
            let leading = match tensor.origin() {
                Origin::Input => &axes[..],
                Origin::BroadcastInput => &axes[..2],
                _ => return None,
            };
            Some((
                tensor.id(),
                network.array(
                    &format!("{} in step {step}", tensor.label()),
                    &[leading, tensor.shape()].concat(),
                ),
            ))
        });
        arrays.collect()
    }
}

/// The weights of a session's model, and their values on one replica.
pub(super) fn weights(session: &mut Session, replica: usize) -> Result<Vec<(String, ArrayD<f64>)>> {
    let tensors = session.plan().model().tensors().to_vec();
    let weights = tensors.iter().filter(|tensor| matches!(tensor.origin(), Origin::Weight(_)));
    weights.map(|weight| Ok((weight.label(), session.weight_on(replica, weight.id())?.to_f64()))).collect()
}
