//! Arithmetic that is looser than ours, but that a sound runtime may well use.
//!
//! These allowances are no bounds, and make nothing pass. They only decide whether a result that is already outside
//! its bound is reported as `precision` or as `wrong`. Each is put together from three things that every operator in
//! the importer's tables has: its ideal result, its bound in f32, and how far the oracle's result moves when the
//! operands are nudged.

use std::cell::Cell;

use tilewright_oracles::onnx::{Attribute, Node, Number, Tensor};

use super::problem::{Problem, Step, float_of, rounded};
use crate::Float;
use crate::data::hash;
use crate::float::pow2;
use crate::importer::bounds::{Output, Rule};

/// Nudges that are tried: all up, all down, and the rest at random.
const SAMPLES: u64 = 8;
/// The factor on what a few samples showed, or on a bound for another order of operations.
const MARGIN: f64 = 4.0;

/// Operators that call exp, log, erf, tanh, a power or the like.
const FUNCTIONS: &str = "\
    Acos Acosh Asin Asinh Atan Atanh Attention BlackmanWindow CausalConvWithState Celu Cos Cosh DFT Elu Erf \
    Exp Expm1 GRU GeGLU Gelu GlobalLpPool HammingWindow HannWindow LRN LSTM LinearAttention Log Log1p \
    LogCumSumExp LogSoftmax LpNormalization LpPool Mish Multinomial Pow RNN ReduceLogSum ReduceLogSumExp \
    STFT Selu Sigmoid Sin Sinh Softmax SoftmaxCrossEntropyLoss Softplus SwiGLU Swish Tan Tanh";
/// Operators that matrix units take over.
const PRODUCTS: &str = "Attention Conv ConvTranspose Einsum GRU Gemm GroupedMatMul LSTM MatMul RNN";

fn is_among(step: &Step, operators: &str) -> bool {
    operators.split_whitespace().any(|operator| operator == step.operator())
}

pub(super) fn has_functions(step: &Step) -> bool {
    is_among(step, FUNCTIONS)
}

/// Whether it may take more than one correctly rounded operation.
pub(super) fn computes(step: &Step) -> bool {
    matches!(step.rule, Rule::Within(_))
        || is_among(step, "DequantizeLinear Div DynamicQuantizeLinear Mod Reciprocal Sqrt")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Looseness {
    Flushing,
    Roundings,
    Functions,
    Rearranged,
    Intermediates(Float),
    Tf32Products,
    Bf16Products,
    Ties,
}

impl Looseness {
    /// Those that could bear on this output, the mildest first.
    pub(super) fn all_for(step: &Step, slot: usize) -> Vec<Self> {
        let (is_float, narrow) = (float_of(&step.ideals[slot]).is_some(), step.narrow());
        let (computes, multiplies) = (is_float && computes(step), is_float && is_among(step, PRODUCTS));
        let options = [
            is_float.then_some(Self::Flushing),
            is_float.then_some(Self::Roundings),
            (is_float && has_functions(step)).then_some(Self::Functions),
            narrow.filter(|_| computes).map(Self::Intermediates),
            computes.then_some(Self::Rearranged),
            multiplies.then_some(Self::Tf32Products),
            multiplies.then_some(Self::Bf16Products),
            (!is_float && (step.operator().contains("Quantize") || step.operator().starts_with("QLinear")))
                .then_some(Self::Ties),
        ];
        options.into_iter().flatten().collect()
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Flushing => "subnormal numbers are flushed to zero".into(),
            Self::Roundings => "there are a few more roundings, as in a product with a reciprocal".into(),
            Self::Functions => "its library functions are approximate".into(),
            Self::Rearranged => "the formula is rearranged so that terms cancel, as in a folded norm".into(),
            Self::Intermediates(float) => format!("the values on the way are held in {float}"),
            Self::Tf32Products => "the products are TF32".into(),
            Self::Bf16Products => "the products are bf16".into(),
            Self::Ties => "a quotient is rounded before it is quantised".into(),
        }
    }

    /// How far each element may be from the ideal, in row-major order.
    pub(super) fn allowance(self, step: &Step, slot: usize) -> Vec<f64> {
        let ideal = &step.ideals[slot];
        let Some(float) = float_of(ideal) else { return vec![1.0; ideal.values().len()] };
        let (single, own) = (unit(Float::F32), unit(float));
        let in_f32 = || bounds_in_f32(step, slot);
        let moved = |by: f64, spares: &dyn Fn(f64) -> bool| movement(step, slot, by, spares);
        // A share of the result, a distance, and what differs from one element to the next.
        let (relative, absolute, each) = match self {
            Self::Flushing => (0.0, float.least_normal(), Vec::new()),
            Self::Roundings if computes(step) => {
                (2.0 * MARGIN * single + 2.0 * own, float.least(), scaled(in_f32(), MARGIN))
            }
            Self::Roundings => {
                let is_held = |y: &Number| float.round(y.float()) == y.float();
                let each =
                    |y: &Number| if is_held(y) { 0.0 } else { 2.0 * own * y.float().abs() + float.least() };
                (0.0, 0.0, ideal.values().iter().map(each).collect())
            }
            // Two thirds of f32's digits. A polynomial's error near a zero is absolute, and may be multiplied by the input.
            Self::Functions => (pow2(-16) + own, pow2(-18) * (1.0 + step.largest()), scaled(in_f32(), 64.0)),
            Self::Rearranged => {
                (own, float.least(), scaled(sum(in_f32(), moved(2.0 * single, &|_| false)), 16.0))
            }
            Self::Intermediates(narrow) => {
                let each = sum(scaled(in_f32(), unit(narrow) / single), moved(unit(narrow), &|_| false));
                // A square that underflows is lost, and 1 + x is as coarse as 1.
                let coarse = if has_functions(step) { MARGIN * unit(narrow) } else { 0.0 };
                (MARGIN * unit(narrow), narrow.least().sqrt() + coarse, scaled(each, MARGIN / 2.0))
            }
            Self::Tf32Products | Self::Bf16Products => {
                // TF32 has the digits of f16.
                let digits = if self == Self::Tf32Products { Float::F16 } else { Float::BF16 };
                let each = sum(in_f32(), moved(unit(digits), &|x| digits.round(x) == x));
                (own, float.least(), scaled(each, MARGIN))
            }
            Self::Ties => (0.0, 0.0, Vec::new()),
        };
        let each = each.into_iter().chain(std::iter::repeat(0.0));
        ideal
            .values()
            .iter()
            .zip(each)
            .map(|(y, each)| relative * y.float().abs() + absolute + each)
            .collect()
    }
}

fn unit(float: Float) -> f64 {
    pow2(-float.precision())
}

fn scaled(errors: Vec<f64>, factor: f64) -> Vec<f64> {
    errors.into_iter().map(|error| error * factor).collect()
}

fn sum(a: Vec<f64>, b: Vec<f64>) -> Vec<f64> {
    a.into_iter().zip(b).map(|(a, b)| a + b).collect()
}

/// The operator's own bound before its last rounding. The operands are moved off the whole numbers first, on which
/// the bound would count on f32 to be exact.
fn bounds_in_f32(step: &Step, slot: usize) -> Vec<f64> {
    let (count, node) = (step.ideals[slot].values().len(), step.node.map_floats(&|x| x * (1.0 + pow2(-40))));
    let bounds = || {
        let Rule::Within(bounds) = step.rule else { return None };
        let ideal = node.evaluate().ok().map(|mut all| all.swap_remove(slot));
        let moved = ideal.as_ref().filter(|ideal| ideal.shape() == step.ideals[slot].shape());
        bounds(&moved.map_or(step.output(slot), |ideal| Output { node: &node, slot, ideal, half: false }))
            .ok()
    };
    bounds().map_or(vec![0.0; count], |bounds| bounds.iter().map(|bound| bound.error()).collect())
}

/// 1 or -1 for each call: the same in the first two samples, and at random in the others.
fn signs(sample: u64) -> impl Fn() -> f64 {
    let state = Cell::new(hash(&sample.to_string()));
    move || {
        state.set(state.get().wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        if (if sample < 2 { sample } else { state.get() >> 63 }) == 0 { 1.0 } else { -1.0 }
    }
}

/// Widens `spread` to the distance of each element of `other` from the ideal.
fn widen(spread: &mut [f64], ideal: &Tensor, other: &Tensor) {
    if other.shape() == ideal.shape() {
        for ((spread, y), moved) in spread.iter_mut().zip(ideal.values()).zip(other.values()) {
            let distance = (moved.float() - y.float()).abs();
            *spread = spread.max(if distance.is_nan() { f64::INFINITY } else { distance });
        }
    }
}

/// How far each element moves when each floating operand that is not spared moves by this share of itself.
fn movement(step: &Step, slot: usize, share: f64, spares: &dyn Fn(f64) -> bool) -> Vec<f64> {
    let nudged = (0..SAMPLES).map(|sample| {
        let sign = signs(sample);
        step.node.map_floats(&|x| if spares(x) { x } else { x * (1.0 + share * sign()) })
    });
    let mut spread = vec![0.0; step.ideals[slot].values().len()];
    for results in nudged.chain(with_one_pass_variance(step, share)).filter_map(|node| node.evaluate().ok()) {
        widen(&mut spread, &step.ideals[slot], &results[slot]);
    }
    spread
}

/// A variance taken as the mean square less the squared mean is off by a share of the largest square, which comes to
/// the same as another epsilon.
fn with_one_pass_variance(step: &Step, share: f64) -> Vec<Node> {
    let is_fixed =
        step.operator() == "BatchNormalization" && !step.node.flag("training_mode").unwrap_or(false);
    let Some((epsilon, x)) =
        step.node.float("epsilon").ok().zip(step.node.floats(0).ok()).filter(|_| !is_fixed)
    else {
        return Vec::new();
    };
    let error = share * x.iter().fold(0.0, |most: f64, x| most.max(x * x));
    let with = |epsilon: f64| {
        let others = step.attributes.iter().filter(|it| it.0 != "epsilon").cloned();
        let attributes = Vec::from_iter(others.chain([("epsilon".into(), Attribute::Float(epsilon as f32))]));
        step.varied(&attributes, step.operands())
    };
    [epsilon - error, epsilon + error].into_iter().filter_map(with).collect()
}

/// The widest allowance of each element.
fn widest(step: &Step, slot: usize) -> Vec<f64> {
    let all = Looseness::all_for(step, slot).into_iter().filter(|&it| it != Looseness::Flushing);
    let larger = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
    all.map(|it| it.allowance(step, slot)).fold(vec![0.0; step.ideals[slot].values().len()], larger)
}

/// For an output of a model of several nodes, whose inner values are not seen: its node's widest allowance, and what
/// those of the nodes before it can do to it.
pub(super) fn through_model(problem: &Problem, [last, slot]: [usize; 2]) -> Vec<f64> {
    let (steps, links) = (&problem.steps, &problem.case.links);
    let slack: Vec<_> = links.iter().map(|link| widest(&steps[link.from[0]], link.from[1])).collect();
    let ideal = &steps[last].ideals[slot];
    let mut spread = vec![0.0; ideal.values().len()];
    for sample in 0..2 * SAMPLES {
        let (sign, mut results) = (signs(sample), Vec::<Vec<Tensor>>::new());
        for (index, step) in steps[..=last].iter().enumerate() {
            let mut operands = step.operands();
            for (link, slack) in links.iter().zip(&slack).filter(|(link, _)| link.to[0] == index) {
                let (value, mut slack) = (&results[link.from[0]][link.from[1]], slack.iter());
                let moved = value.values().map(|&x| match slack.next() {
                    Some(&slack) if slack > 0.0 => Number::Float(x.float() + slack * sign()),
                    _ => x,
                });
                operands[link.to[1]] = Some(rounded(&Tensor::new(value.element(), moved)));
            }
            // An optimiser may combine constants or reorder sums, so even a value that is exact here need not be formed.
            let share =
                2.0 * unit(step.narrow().filter(|it| it.dtype().is_working_float()).unwrap_or(Float::F32));
            let node = step
                .varied(&step.attributes, operands)
                .map(|it| it.map_floats(&|x| x * (1.0 + share * sign())));
            match node.and_then(|node| node.evaluate().ok()) {
                Some(all) if all.iter().map(Tensor::shape).eq(step.ideals.iter().map(Tensor::shape)) => {
                    results.push(all)
                }
                _ => return vec![f64::INFINITY; spread.len()],
            }
        }
        widen(&mut spread, ideal, &results[last][slot]);
    }
    sum(widest(&steps[last], slot), scaled(spread, MARGIN))
}
