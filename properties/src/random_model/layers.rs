//! Models that are large enough for their data, rather than their code, to fill small tiles.
//!
//! Each layer takes a matrix of floats and gives one, so every list of layers is valid.

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::strategy::Union;
use serde::{Deserialize, Serialize};
use tilewright::Result;
use tilewright::kernels::{Activation, Reduction, Unary};
use tilewright::model::{ClassLoss, LstmCell, LstmInputs, TensorId, Window};

use super::build::{Builder, Built};
use super::recipe::Operand;
use crate::data::{Data, Kind};
use crate::device::values;
use crate::ops::{Chosen, Form};
use crate::{Float, strategy};

/// No tensor is much larger, since a layer cuts its sizes down to this.
const MAX_ELEMENTS: usize = 24_000;
const MAX_LAYERS: usize = 64;
const MAX_STEPS: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Layer {
    /// Times a weight for each column.
    Scale,
    /// Less the mean of each column.
    Centre,
    Transpose,
    Softmax,
    Norm,
    Dropout,
    /// A product, a bias and a tanh.
    Dense {
        width: usize,
    },
    /// Two of those, added to the input.
    Residual {
        width: usize,
    },
    /// The rows attend to each other.
    Attention,
    /// Plus a row of a table for each row.
    Lookup {
        entries: usize,
    },
    /// Along the rows, with the columns as channels.
    Conv {
        filters: usize,
        taps: usize,
    },
    Pool {
        taps: usize,
        max: bool,
    },
    Lstm {
        hidden: usize,
        steps: usize,
    },
    /// Any op's form.
    Form {
        op: Chosen,
        choices: Vec<usize>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Repeated {
    layer: Layer,
    times: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stack {
    dtype: Float,
    rows: usize,
    columns: usize,
    layers: Vec<Repeated>,
    /// Whether the loss is a cross entropy, or else the mean square.
    classifies: bool,
    data: Data,
}

/// From 1 to `most`, with each order of magnitude about as likely.
fn size(most: usize) -> impl Strategy<Value = usize> {
    prop_oneof![1 => 1..=8usize, 2 => 9..=64usize, 2 => 65..=300usize, 1 => 301..=most]
}

fn layer() -> impl Strategy<Value = Layer> {
    let plain = [Layer::Scale, Layer::Centre, Layer::Transpose, Layer::Softmax, Layer::Norm, Layer::Dropout];
    let forms = Form::all().iter().map(|form| (form.weight, form.any_setting().boxed()));
    let form = (Union::new_weighted(forms.collect()), vec(0..60usize, 0..24));
    prop_oneof![
        6 => proptest::sample::select(plain.to_vec()),
        5 => size(4000).prop_map(|width| Layer::Dense { width }),
        3 => size(4000).prop_map(|width| Layer::Residual { width }),
        1 => Just(Layer::Attention),
        2 => size(20_000).prop_map(|entries| Layer::Lookup { entries }),
        2 => (size(400), prop_oneof![3 => 1..6usize, 1 => size(4000)])
            .prop_map(|(filters, taps)| Layer::Conv { filters, taps }),
        1 => (size(4000), proptest::bool::ANY).prop_map(|(taps, max)| Layer::Pool { taps, max }),
        1 => (prop_oneof![1..=3usize, 4..=70usize], prop_oneof![Just(1), 2..=MAX_STEPS]).prop_map(|(hidden, steps)| Layer::Lstm { hidden, steps }),
        4 => form.prop_map(|(op, choices)| Layer::Form { op, choices }),
    ]
}

impl Stack {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        let times = prop_oneof![6 => Just(1usize), 2 => 2..=4usize, 1 => 5..=10usize];
        let layers = vec((layer(), times).prop_map(|(layer, times)| Repeated { layer, times }), 1..6);
        let dtype = prop_oneof![2 => Just(Float::F32), 1 => strategy::working_float()];
        (dtype, size(20_000), size(20_000), layers, proptest::bool::ANY, Data::of(Just(Kind::Unit))).prop_map(
            |(dtype, rows, columns, layers, classifies, data)| Self {
                dtype,
                rows,
                columns,
                layers,
                classifies,
                data,
            },
        )
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        if self.layers.iter().map(|repeated| repeated.times).fold(0, usize::saturating_add) > MAX_LAYERS {
            return Err(format!("a model may have {MAX_LAYERS} layers, with their repeats"));
        }
        values::require_working(&[self.dtype])
    }

    pub(super) fn build(&self, has_gradients: bool) -> Result<Built> {
        let mut b = Builder::for_layers(self.dtype, self.data, has_gradients);
        let rows = within(self.rows, 1);
        let mut x =
            b.source(Operand::Input, values::dtype(self.dtype), &[rows, within(self.columns, rows)])?;
        // With a weight ahead of them, all layers lie on the way of some gradient.
        let first = Layer::Scale.add(&mut b, x)?;
        x = first;
        for Repeated { layer, times } in &self.layers {
            x = (0..*times).try_fold(x, |x, _| layer.add(&mut b, x))?;
        }
        if !has_gradients {
            return Ok(b.finish(vec![x], None));
        }
        let [rows, columns] = sides(&b, x);
        let mut loss = if self.classifies {
            let labels = b.indices(&[rows], 0, columns as i64 - 1)?;
            b.model.cross_entropy(x, labels, &ClassLoss::default())?
        } else {
            let squares = b.model.unary(Unary::Square, x)?;
            b.model.reduce(Reduction::Mean, squares, None, false)?
        };
        // A form may cut every other path to a weight, and training refuses a loss that depends on none.
        if self.layers.iter().any(|repeated| matches!(repeated.layer, Layer::Form { .. })) {
            let mean = b.model.reduce(Reduction::Mean, first, None, false)?;
            loss = b.model.add(loss, mean)?;
        }
        Ok(b.finish(vec![loss], Some(loss)))
    }
}

/// `len`, or as much of it as leaves room for another side of this length.
fn within(len: usize, other: usize) -> usize {
    len.min(MAX_ELEMENTS / other.max(1)).max(1)
}

fn sides(b: &Builder, x: TensorId) -> [usize; 2] {
    b.shape(x).try_into().expect("a layer gives a matrix")
}

fn dense(b: &mut Builder, x: TensorId, width: usize) -> Result<TensorId> {
    let (weights, bias) = (b.other(b.dtype(x), &[sides(b, x)[1], width])?, b.other(b.dtype(x), &[width])?);
    let product = b.model.matmul(x, weights)?;
    let sum = b.model.add(product, bias)?;
    b.model.activation(Activation::Tanh, sum)
}

/// Applies `along` to the matrix as `[1, columns, rows]`.
fn as_signal(
    b: &mut Builder,
    x: TensorId,
    along: impl FnOnce(&mut Builder, TensorId) -> Result<TensorId>,
) -> Result<TensorId> {
    let [rows, columns] = sides(b, x);
    let turned = b.model.transpose(x, &[1, 0])?;
    let signal = b.model.reshape(turned, &[1, columns, rows])?;
    let result = along(b, signal)?;
    let matrix = b.model.reshape(result, &b.shape(result)[1..])?;
    b.model.transpose(matrix, &[1, 0])
}

impl Layer {
    fn add(&self, b: &mut Builder, x: TensorId) -> Result<TensorId> {
        let ([rows, columns], dtype) = (sides(b, x), b.dtype(x));
        match *self {
            Self::Scale => {
                let factors = b.other(dtype, &[columns])?;
                b.model.mul(x, factors)
            }
            Self::Centre => {
                let means = b.model.reduce(Reduction::Mean, x, Some(&[0]), true)?;
                b.model.sub(x, means)
            }
            Self::Transpose => b.model.transpose(x, &[1, 0]),
            Self::Softmax => b.model.softmax(x, 1),
            Self::Norm => {
                let (scale, bias) = (b.other(dtype, &[columns])?, b.other(dtype, &[columns])?);
                b.model.layer_norm(x, scale, Some(bias), 1, 1e-3)
            }
            Self::Dropout => b.model.dropout(x, 0.75),
            Self::Dense { width } => dense(b, x, within(width, rows.max(columns))),
            Self::Residual { width } => {
                let hidden = dense(b, x, within(width, rows.max(columns)))?;
                let change = dense(b, hidden, columns)?;
                b.model.add(x, change)
            }
            Self::Attention => {
                let keys = b.model.slice(x, 0, 0..within(rows, rows))?;
                let turned = b.model.transpose(keys, &[1, 0])?;
                let scores = b.model.matmul(x, turned)?;
                let shares = b.model.softmax(scores, 1)?;
                b.model.matmul(shares, keys)
            }
            Self::Lookup { entries } => {
                let entries = within(entries, columns);
                let (table, indices) =
                    (b.other(dtype, &[entries, columns])?, b.indices(&[rows], 0, entries as i64 - 1)?);
                let found = b.model.gather(table, indices, 0)?;
                b.model.add(x, found)
            }
            Self::Conv { filters, taps } => {
                let taps = within(taps.min(rows), columns);
                let weights = b.other(dtype, &[within(filters, rows.max(columns * taps)), columns, taps])?;
                let window = Window::new(taps).with_stride(1 + taps / 8);
                let sums = as_signal(b, x, |b, signal| b.model.conv(signal, weights, &[window], 1))?;
                b.model.activation(Activation::Tanh, sums)
            }
            Self::Pool { taps, max } => {
                let taps = taps.clamp(1, rows);
                let window = [Window::new(taps).with_stride(taps.div_ceil(2))];
                as_signal(b, x, |b, signal| match max {
                    true => b.model.max_pool(signal, &window, false),
                    false => b.model.average_pool(signal, &window, false, false),
                })
            }
            Self::Lstm { hidden, steps } => {
                let steps = steps.clamp(1, rows.min(MAX_STEPS));
                let (batch, hidden) =
                    (rows / steps, within(hidden, 4 * rows.max(columns).max(hidden.min(77))));
                let sequence = b.fitted(x, dtype, &[steps, batch, columns])?;
                let (input, recurrent) =
                    (b.other(dtype, &[4, columns, hidden])?, b.other(dtype, &[4, hidden, hidden])?);
                let outputs =
                    b.model.lstm(&LstmCell::default(), &LstmInputs::new(sequence, input, recurrent))?;
                b.model.reshape(outputs.sequence, &[steps * batch, hidden])
            }
            Self::Form { ref op, ref choices } => {
                let result = b.with_choices(choices, |b| op.add(b, x))?;
                let shape = b.shape(result);
                let columns = within(shape.last().copied().unwrap_or(1), 1);
                let rows = within(shape.iter().product::<usize>() / columns, columns);
                b.fitted(result, dtype, &[rows, columns])
            }
        }
    }
}
