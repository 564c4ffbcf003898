//! For each differentiable op: inputs, the op in a model, its oracle, and how accurate its gradient is.
//!
//! Ops that are linear piece by piece get small whole numbers, on which their gradients are exact.

mod layers;

use ndarray::{ArrayD, Axis, Slice, Zip};
use serde::{Deserialize, Serialize};
use tilewright::kernels::{Activation, Binary, Reduction, Unary, Window};
use tilewright::model::{LossReduction, Model, TensorId};
use tilewright::{Array, DType, Result};
use tilewright_oracles::{self as oracles, elementwise, norm, reduce};

use super::gradient::Case;
use crate::Float;
use crate::bound::Bounded;
use crate::evaluate::products::oracle_windows;
use crate::evaluate::reshaped;
use crate::kernels::elementwise::{binary_oracle, unary_oracle};
use crate::kernels::nonlinearity;

type Values = ArrayD<f64>;
type Build = Box<dyn Fn(&mut Model, &[TensorId]) -> Result<TensorId>>;
type Oracle = Box<dyn Fn(&[Values]) -> Values>;
type Bounds = Box<dyn Fn(&[Values], &Values) -> Vec<ArrayD<Bounded>>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Op {
    Unary(Unary),
    Binary(Binary),
    Activation(Activation),
    Reduce(Reduction),
    /// Identity, casts, reshape, transpose and expand, one after another.
    Views,
    Slice,
    Concat,
    Pad,
    Select,
    Gather,
    MatMul,
    Conv,
    MaxPool,
    AveragePool,
    Softmax,
    LayerNorm,
    BatchNorm,
    NormaliseImage,
    L1,
    Likelihood,
    RowLoss,
    Lstm,
}

/// Each function with the roundings in its gradient. Exp, Log and Pow count twice, and an argument's
/// rounding counts as often as the function magnifies it: at most 4 times in Erf's `exp(-x x)`, and twice in Pow.
const UNARY: [(Unary, i32); 12] = [
    (Unary::Neg, 0),
    (Unary::Abs, 0),
    (Unary::Sign, 0),
    (Unary::Floor, 0),
    (Unary::Ceil, 0),
    (Unary::Square, 0),
    (Unary::Sqrt, 2),
    (Unary::Rsqrt, 4),
    (Unary::Reciprocal, 4),
    (Unary::Exp, 3),
    (Unary::Log, 1),
    (Unary::Erf, 9),
];
const BINARY: [(Binary, i32); 7] = [
    (Binary::Add, 0),
    (Binary::Sub, 0),
    (Binary::Mul, 0),
    (Binary::Min, 0),
    (Binary::Max, 0),
    (Binary::Div, 3),
    (Binary::Pow, 6),
];
const LOSS_REDUCTIONS: [LossReduction; 3] = [LossReduction::None, LossReduction::Sum, LossReduction::Mean];

impl Op {
    /// Whether its inputs are small whole numbers and its gradient is rounded once, so that its bound holds in any type.
    pub(super) fn suits_any_float(self) -> bool {
        use Op::*;
        matches!(
            self,
            Reduce(_)
                | Slice
                | Concat
                | Select
                | Gather
                | MatMul
                | Conv
                | MaxPool
                | AveragePool
                | L1
                | Likelihood
        ) || matches!(self, Binary(tilewright::kernels::Binary::Add | tilewright::kernels::Binary::Mul))
    }

    pub(super) fn all() -> Vec<Self> {
        use Activation::*;
        let (alpha, beta) = (0.5, 0.25);
        let plain = [Sigmoid, Tanh, Relu, HardSwish, Gelu, GeluTanh, Swish, Softsign, Softplus];
        let tuned = [
            LeakyRelu { alpha },
            HardSigmoid { alpha, beta },
            Affine { alpha, beta },
            ThresholdedRelu { alpha },
            ScaledTanh { alpha, beta },
            Elu { alpha },
        ];
        let layout = [
            Op::Views,
            Op::Slice,
            Op::Concat,
            Op::Pad,
            Op::Select,
            Op::Gather,
            Op::NormaliseImage,
            Op::L1,
            Op::RowLoss,
            Op::Likelihood,
        ];
        let layers = [
            Op::MatMul,
            Op::Conv,
            Op::MaxPool,
            Op::AveragePool,
            Op::Softmax,
            Op::LayerNorm,
            Op::BatchNorm,
            Op::Lstm,
        ];
        let functions =
            UNARY.map(|(f, ..)| Op::Unary(f)).into_iter().chain(BINARY.map(|(f, ..)| Op::Binary(f)));
        let reductions = [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min].map(Op::Reduce);
        // The layers have the most attributes, so they come twice.
        let others = reductions.into_iter().chain(layout).chain(layers).chain(layers);
        functions.chain(plain.into_iter().chain(tuned).map(Op::Activation)).chain(others).collect()
    }
}

pub(super) enum Accuracy {
    /// Each element is a product or quotient with this many roundings to f32, so nothing cancels.
    Roundings(i32),
    /// The bounds of each input's gradient, from the inputs and the output's gradient.
    Derived(Bounds),
}

pub(super) struct Subject {
    pub(super) inputs: Vec<Values>,
    pub(super) build: Build,
    pub(super) oracle: Oracle,
    pub(super) accuracy: Accuracy,
}

fn exact(
    inputs: Vec<Values>,
    build: impl Fn(&mut Model, &[TensorId]) -> Result<TensorId> + 'static,
    oracle: impl Fn(&[Values]) -> Values + 'static,
) -> Subject {
    Subject { inputs, build: Box::new(build), oracle: Box::new(oracle), accuracy: Accuracy::Roundings(0) }
}

fn integers(model: &mut Model, values: &ArrayD<i64>) -> Result<TensorId> {
    model.constant(&Array::from_ndarray(values)?)
}

impl Case {
    fn whole(&self, name: &str, shape: &[usize], most: i64) -> Values {
        self.data().integers(name, shape, -most, most).mapv(|x| x as f64)
    }

    fn between(&self, name: &str, shape: &[usize], limits: (f64, f64)) -> Values {
        self.data().uniform(name, shape, limits, Float::F32)
    }

    /// The shape with some axes cut to length 1, and perhaps without the first.
    fn stretching(&self, choice: usize) -> Vec<usize> {
        (0..3)
            .map(|axis| if choice >> axis & 1 == 1 { 1 } else { self.shape[axis] })
            .skip(choice / 8)
            .collect()
    }

    /// Two windows that fit an input of `[shape[1] + 2, shape[2] + 2]`, and the oracle's.
    fn windows(&self, most_padding: usize) -> (Vec<Window>, Vec<oracles::Window>) {
        let ours = [0, 1].map(|axis| {
            let (first, second) = (self.choices[2 * axis], self.choices[2 * axis + 1]);
            let (size, stride, dilation) = (1 + first % 2, 1 + first / 2 % 3 / 2, 1 + first / 6);
            let [pad_before, pad_after] =
                [second % 3, second / 4].map(|pad| pad.min(most_padding * size - 1));
            Window::new(size).with_stride(stride).with_dilation(dilation).with_padding(pad_before, pad_after)
        });
        (ours.to_vec(), oracle_windows(&ours))
    }
}

impl Subject {
    pub(super) fn new(case: &Case) -> Self {
        let (shape, axis, [a, b, c, _]) = (case.shape, case.axis, case.choices);
        let (x, len) = (case.whole("x", &shape, 4), shape[axis]);
        match case.op {
            Op::Unary(function) => {
                let (_, roundings) = *UNARY.iter().find(|entry| entry.0 == function).expect("it is listed");
                let oracle = unary_oracle(function);
                let x = case.between("x", &shape, (if roundings == 0 { -2.0 } else { 0.25 }, 2.0));
                exact(vec![x], move |m, x| m.unary(function, x[0]), move |x| x[0].mapv(|x| oracle.apply(x)))
                    .rounding(roundings)
            }
            Op::Binary(function) => {
                let (_, roundings) = *BINARY.iter().find(|entry| entry.0 == function).expect("it is listed");
                let oracle = binary_oracle(function);
                let inputs = match roundings {
                    0 => {
                        vec![case.whole("a", &case.stretching(a), 4), case.whole("b", &case.stretching(b), 4)]
                    }
                    _ => ["a", "b"].map(|name| case.between(name, &shape, (0.25, 2.0))).to_vec(),
                };
                let oracle = move |x: &[Values]| elementwise::zip(&x[0], &x[1], |a, b| oracle.apply(a, b));
                exact(inputs, move |m, x| m.binary(function, x[0], x[1]), oracle).rounding(roundings)
            }
            Op::Activation(function) => {
                let oracle = move |x: &[Values]| x[0].mapv(|x| nonlinearity::oracle(function).apply(x));
                let slope = move |x| match function {
                    Activation::Sigmoid | Activation::Tanh => {
                        nonlinearity::slope_from_value(function, nonlinearity::value(function, x))
                    }
                    _ => nonlinearity::slope(function, x),
                };
                exact(
                    vec![case.between("x", &shape, (-4.0, 4.0))],
                    move |m, x| m.activation(function, x[0]),
                    oracle,
                )
                .bounded(move |x, dy| {
                    vec![Zip::from(&x[0]).and(dy).map_collect(|&x, &dy| slope(Bounded::exact(x)) * dy)]
                })
            }
            Op::Reduce(reduction) => {
                let axes: Vec<_> = (0..3).filter(|axis| a >> axis & 1 == 1).collect();
                let kept: Vec<_> = (0..3)
                    .filter_map(|axis| {
                        if axes.contains(&axis) { (b % 2 == 1).then_some(1) } else { Some(shape[axis]) }
                    })
                    .collect();
                let (own_axes, functions) =
                    (axes.clone(), [reduce::sum, reduce::mean, reduce::max, reduce::min]);
                let oracle =
                    move |x: &[Values]| reshaped(&functions[reduction as usize](&x[0], &axes), &kept);
                exact(vec![x], move |m, x| m.reduce(reduction, x[0], Some(&own_axes), b % 2 == 1), oracle)
                    .rounding(1)
            }
            Op::Views => {
                let (order, turned) =
                    ([axis, (axis + 1 + a % 2) % 3, (axis + 2 - a % 2) % 3], [shape[2], shape[0], shape[1]]);
                let stretched = [2, turned[order[0]], turned[order[1]], turned[order[2]]];
                let build = move |m: &mut Model, x: &[TensorId]| {
                    let half = m
                        .identity(x[0])
                        .and_then(|x| m.cast(x, DType::F16))
                        .and_then(|x| m.reshape(x, &turned))?;
                    m.transpose(half, &order)
                        .and_then(|x| m.cast(x, DType::F32))
                        .and_then(|x| m.expand(x, &stretched))
                };
                exact(vec![x], build, move |x| {
                    reshaped(&x[0], &turned).permuted_axes(&order[..]) + Values::zeros(&stretched[..])
                })
            }
            Op::Slice => {
                let (start, step) = (a % len, [1, 2, -1, -2][b % 4]);
                let picked: Vec<_> = (0..=c)
                    .map_while(|k| start.checked_add_signed(k as isize * step).filter(|&i| i < len))
                    .collect();
                let count = picked.len();
                exact(
                    vec![x],
                    move |m, x| m.slice_step(x[0], axis, start, count, step),
                    move |x| x[0].select(Axis(axis), &picked),
                )
            }
            Op::Concat => {
                let other = x.slice_axis(Axis(axis), Slice::from(..a % (len + 1))).to_owned();
                let oracle = move |x: &[Values]| ndarray::concatenate![Axis(axis), x[0], x[1], x[0]];
                exact(vec![x, other], move |m, x| m.concat(&[x[0], x[1], x[0]], axis), oracle)
            }
            Op::Pad => layers::pad(case, x),
            Op::Select => {
                let condition = case.whole("condition", &case.stretching(c), 1).mapv(|x| x > 0.0);
                let (own, inputs) = (
                    condition.clone(),
                    vec![case.whole("a", &case.stretching(a), 4), case.whole("b", &case.stretching(b), 4)],
                );
                let build = move |m: &mut Model, x: &[TensorId]| {
                    m.constant(&Array::from_ndarray(&own)?)
                        .and_then(|condition| m.select(condition, x[0], x[1]))
                };
                exact(inputs, build, move |x| elementwise::select(&condition, &x[0], &x[1]))
            }
            Op::Gather => {
                let indices =
                    case.data().integers("indices", &case.stretching(a)[1..], -(len as i64), len as i64 - 1);
                let own = indices.clone();
                let oracle = move |x: &[Values]| {
                    oracles::gather::gather(&x[0], &indices, axis).expect("they are in range")
                };
                exact(
                    vec![x],
                    move |m, x| integers(m, &own).and_then(|indices| m.gather(x[0], indices, axis)),
                    oracle,
                )
            }
            Op::MatMul => layers::matmul(case),
            Op::Conv => {
                let ((ours, windows), groups) = (case.windows(3), 1 + axis % 2);
                let x = case.whole("x", &[1 + axis / 2, groups * shape[0], shape[1] + 2, shape[2] + 2], 2);
                let w = case.whole("w", &[groups * 2, shape[0], windows[0].size, windows[1].size], 2);
                let conv = oracles::conv::Conv { windows, groups };
                exact(
                    vec![x, w],
                    move |m, x| m.conv(x[0], x[1], &ours, groups),
                    move |x| conv.apply(&x[0], &x[1]),
                )
            }
            Op::MaxPool | Op::AveragePool => {
                // A window has one, two or four taps, so its mean is exact.
                let ((ours, windows), ceil_mode, padding) =
                    (case.windows(1), axis > 0, axis > 1 || shape[0] == 1);
                let (x, pool) = (
                    vec![case.whole("x", &[1, shape[0], shape[1] + 2, shape[2] + 2], 20)],
                    oracles::pool::Pool { windows, ceil_mode },
                );
                match case.op {
                    Op::MaxPool => {
                        exact(x, move |m, x| m.max_pool(x[0], &ours, ceil_mode), move |x| pool.max(&x[0]))
                    }
                    _ => exact(
                        x,
                        move |m, x| m.average_pool(x[0], &ours, ceil_mode, padding),
                        move |x| pool.average(&x[0], padding),
                    ),
                }
            }
            Op::Softmax => layers::softmax_along(case),
            Op::LayerNorm => layers::layer_norm(case),
            Op::BatchNorm => {
                // With these variances the deviations are 1 and 2, and all is exact.
                let mut inputs = vec![x];
                inputs.extend(
                    ["scale", "bias", "mean", "variance"].map(|name| case.whole(name, &shape[1..2], 2)),
                );
                inputs[4].mapv_inplace(|x| if x > 0.0 { 3.75 } else { 0.75 });
                exact(
                    inputs,
                    |m, x| m.batch_norm(x[0], x[1], x[2], x[3], x[4], 0.25),
                    move |x| {
                        let [scale, bias, mean, variance] =
                            [1, 2, 3, 4].map(|slot| reshaped(&x[slot], &[shape[1], 1]));
                        norm::Norm::batch(3, 0.25).apply(
                            &x[0],
                            &scale,
                            &bias,
                            Some(&norm::Statistics { mean, variance }),
                        )
                    },
                )
            }
            Op::NormaliseImage => {
                let inputs = vec![
                    case.whole("x", &[shape[0], 3], 4),
                    case.whole("offsets", &[3], 4),
                    case.whole("scales", &[3], 4),
                ];
                let oracle = move |x: &[Values]| {
                    ndarray::concatenate![
                        Axis(1),
                        (&x[0] * 0.5 - &x[1]) * &x[2],
                        Values::zeros(&[shape[0], 1][..])
                    ]
                };
                exact(inputs, |m, x| m.normalise_image(x[0], 0.5, x[1], x[2]), oracle)
            }
            Op::L1 => {
                let (reduction, count) = (LOSS_REDUCTIONS[a % 3], x.len() as f64);
                let oracle = move |x: &[Values]| reduced(oracles::loss::l1(&x[0], 0.75), reduction, count);
                exact(vec![x], move |m, x| m.l1_loss(x[0], 0.75, reduction), oracle).rounding(2)
            }
            Op::Likelihood => layers::likelihood(case, x),
            Op::RowLoss => layers::row_loss(case),
            Op::Lstm => layers::lstm(case),
        }
    }

    fn rounding(self, roundings: i32) -> Self {
        Self { accuracy: Accuracy::Roundings(roundings), ..self }
    }

    fn bounded(self, bounds: impl Fn(&[Values], &Values) -> Vec<ArrayD<Bounded>> + 'static) -> Self {
        Self { accuracy: Accuracy::Derived(Box::new(bounds)), ..self }
    }
}

fn reduced(terms: Values, reduction: LossReduction, count: f64) -> Values {
    match reduction {
        LossReduction::None => terms,
        _ => {
            ndarray::arr0(terms.sum() / if reduction == LossReduction::Mean { count } else { 1.0 }).into_dyn()
        }
    }
}
