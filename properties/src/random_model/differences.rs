//! The backward pass of a random model against finite differences of its forward pass, both in f64.
//!
//! With the check of each op on the device, this ties the device's gradients to the forward pass.

use ndarray::{ArrayD, arr0};
use tilewright::Array;
use tilewright::model::{Op, Origin, TensorId};
use tilewright_oracles::finite_difference;

use super::build::Built;
use crate::bound::Bounded;
use crate::data::Data;
use crate::device::values;
use crate::evaluate::{Evaluation, Step, Unevaluated, Value};
use crate::ops::describe;
use crate::{Check, Failure, Float, regions};

const STEP: f64 = 1e-5;
/// As a share of the largest value in the model. Rounding in f64 moves a slope by 2^-53 / `STEP` of that for each
/// operation, which is 1e-4 of this.
const RESOLUTION: f64 = 1e-7;
/// Smoothness is judged at the scale of at most this many times the loss. Where far larger values cancel, what is left
/// is rounding noise, and at their scale any loss would pass for smooth.
const SMOOTHNESS_SCALE: f64 = 1e4;

pub(super) fn check(built: Built, data: Data, check: &mut Check) -> Result<(), Failure> {
    let Built { mut model, inputs, weights, loss, .. } = built;
    let loss = loss.expect("the model was built for gradients");
    let float_inputs = inputs.iter().filter(|(_, values)| values.dtype().is_float());
    let mut sources: Vec<TensorId> = float_inputs.map(|&(input, _)| input).chain(weights).collect();
    sources.retain(|source| model.ops().any(|op| op.inputs().contains(source)));
    let (forward_ops, forward_tensors) = (model.ops().count(), model.tensors().len());
    let gradients = model.gradients(loss, &sources)?;
    check.note(|| model.to_string());
    let ops: Vec<&Op> = model.ops().collect();
    let (forward, backward) = ops.split_at(forward_ops);

    let mut centre = Evaluation::new(&model);
    inputs.iter().for_each(|(input, values)| centre.set(*input, values.into()));
    for state in model.tensors().iter().filter(|tensor| *tensor.origin() == Origin::State) {
        centre.set(state.id(), (&Array::zeros(state.dtype(), state.shape())?).into());
    }
    run(&mut centre, &ops, data)?;
    let floats = model.tensors()[..forward_tensors].iter().filter(|tensor| tensor.dtype().is_float());
    let sizes = floats.filter_map(|tensor| centre.get(tensor.id())).flat_map(|value| value.to_f64());
    let largest = sizes.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    if !largest.is_finite() {
        check.count("models skipped for values that are not finite", 1);
        return Ok(());
    }

    // A gradient rule's constant, such as the 2 / sqrt(pi) of Erf, is rounded to its tensor's type. To first order
    // that moves a slope no farther than moving the constant by one rounding does.
    let mut nudged = Vec::new();
    for tensor in &model.tensors()[forward_tensors..] {
        let (Origin::Constant(constant), Some(float)) = (tensor.origin(), values::float(tensor.dtype()))
        else {
            continue;
        };
        if constant.to_f64().iter().any(|x| (2.0 * x).fract() != 0.0) {
            let mut moved = centre.clone();
            moved.set(tensor.id(), (constant.to_f64() * (1.0 + 0.5f64.powi(float.precision()))).into());
            run(&mut moved, backward, data)?;
            nudged.push(moved);
        }
    }

    let resolution = RESOLUTION * largest.max(1.0);
    let centre_loss = centre.get(loss).expect("the model was evaluated").floats().sum();
    let smoothness = resolution.min(RESOLUTION * SMOOTHNESS_SCALE * centre_loss.abs().max(1.0));
    let centre_levels = levels(&centre, forward);
    for source in sources {
        let (at, name) = (centre.get(source).expect("sources are set"), model.tensor(source)?.label());
        let direction: ArrayD<f64> =
            data.uniform(&format!("along {name}"), at.shape(), (-1.0, 1.0), Float::F32);
        let slope_in = |evaluation: &Evaluation| match gradients.of(source).and_then(|of| evaluation.get(of))
        {
            Some(gradient) => {
                gradient.floats().iter().zip(&direction).map(|(slope, along)| slope * along).sum()
            }
            None => 0.0,
        };
        let loss_at = |distance: &ndarray::Array0<f64>| {
            let mut moved = centre.clone();
            moved.set(source, Value::from(&direction * distance[()] + at.floats()));
            let is_smooth =
                run(&mut moved, forward, data).is_ok() && levels(&moved, forward) == centre_levels;
            moved.get(loss).filter(|_| is_smooth).map_or(f64::NAN, |loss| loss.floats().sum())
        };
        let slope: f64 = slope_in(&centre);
        if !slope.is_finite() && largest + 1.0 == largest {
            // The forms keep a function off its poles by adding 1, as in asin(x / (1 + |x|)), and here f64 loses that.
            check.count("slopes skipped at a pole", 1);
            continue;
        }
        let Some(estimate) = finite_difference::gradient(loss_at, &arr0(0.0), STEP, smoothness).slopes[()]
        else {
            check.count("slopes skipped at a kink or in noise", 1);
            continue;
        };
        check.count("slopes checked", 1);
        // A kink that passes for smooth moves the estimate by at most the resolution, and so does curvature.
        let constants: f64 = nudged.iter().map(|moved| (slope_in(moved) - slope).abs()).sum();
        let bound = Bounded::new(estimate, 2.0 * resolution + constants);
        check.note(|| {
            format!("The slope along a random change of {name} is {slope}; differences give {estimate}.")
        });
        check.within("slope", &arr0(slope), &arr0(estimate), &arr0(bound))?;
    }
    Ok(())
}

/// The values of the functions that only jump. Where a step of the differences spans many jumps, they look like a slope.
fn levels(evaluation: &Evaluation, ops: &[&Op]) -> Vec<f64> {
    let mut levels = Vec::new();
    for op in ops {
        let jumps = describe(op.kind()).1.jumps();
        let values = op.outputs().iter().filter_map(|&output| evaluation.get(output));
        levels.extend(
            values
                .filter(|value| jumps || matches!(value, Value::Integers(_)))
                .flat_map(|value| value.to_f64()),
        );
    }
    levels
}

/// Evaluates `ops` in turn.
fn run<'a>(evaluation: &mut Evaluation<'a>, ops: &[&'a Op], data: Data) -> Result<(), Unevaluated> {
    for op in ops {
        let step = evaluation.step(op).expect("the model's sources are set");
        let values = evaluated(&step, data)?;
        op.outputs().iter().zip(values).for_each(|(&output, value)| evaluation.set(output, value));
    }
    Ok(())
}

/// Any function of the seed will do for a random op, so long as its gradient has the same.
fn evaluated(step: &Step, data: Data) -> Result<Vec<Value>, Unevaluated> {
    match step.inputs().last().filter(|_| step.description().draws()) {
        Some(seed) => {
            let bits = data.integers(&seed.integers().to_string(), step.shape(), 0, 1);
            let drawn = vec![step.typed(bits.mapv(|bit| bit as f64))];
            Ok(step.values_like(&drawn).unwrap_or(drawn))
        }
        None if step.op().kind().bodies().is_empty() => step.values(),
        None => regions::in_f64(step, &mut |inner| evaluated(inner, data)),
    }
}
