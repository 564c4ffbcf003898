//! The subjects that take more than a few lines.

use ndarray::{Axis, Dimension, Slice, Zip};
use tilewright::kernels::{Activation, Loss, LstmCell};
use tilewright::model::{ClassLoss, LstmInputs, Model, Padding, TensorId};
use tilewright::{Array, Result};
use tilewright_oracles::{self as oracles, elementwise, lstm, norm, reduce};

use super::{Case, LOSS_REDUCTIONS, Subject, Values, exact, integers, reduced, reshaped};
use crate::bound::Bounded;
use crate::bound::norm::Moments;
use crate::kernels::{nonlinearity, softmax};

fn fixed_rank<D: Dimension>(values: &Values) -> ndarray::Array<f64, D> {
    values.clone().into_dimensionality().expect("the rank is known")
}

pub(super) fn pad(case: &Case, x: Values) -> Subject {
    let (axis, [mode, before, after, _]) = (case.axis, case.choices);
    let (len, period) = (case.shape[axis] as isize, (2 * case.shape[axis] as isize - 2).max(1));
    // Position `len` holds the value.
    let source = |at: isize| match mode % 4 {
        0 if !(0..len).contains(&at) => len,
        0 | 1 => at.clamp(0, len - 1),
        2 => at.rem_euclid(period).min(period - at.rem_euclid(period)),
        _ => at.rem_euclid(len),
    };
    let picked: Vec<_> = (-(before as isize)..len + after as isize).map(|at| source(at) as usize).collect();
    let pads = [0, 1, 2].map(|own| if own == axis { (before, after) } else { (0, 0) });
    let build = move |m: &mut Model, x: &[TensorId]| {
        m.pad(x[0], &pads, [Padding::Value(x[1]), Padding::Edge, Padding::Reflect, Padding::Wrap][mode % 4])
    };
    exact(vec![x, case.whole("value", &[], 4)], build, move |x| {
        let filler = x[0].slice_axis(Axis(axis), Slice::from(..1)).mapv(|_| x[1].sum());
        ndarray::concatenate![Axis(axis), x[0], filler].select(Axis(axis), &picked)
    })
}

/// Either operand may be a vector, a matrix, or two groups or one of matrices.
pub(super) fn matmul(case: &Case) -> Subject {
    let ([m, k, n], [left, right, ..]) = (case.shape, case.choices.map(|choice| choice % 4));
    let shape = |form: usize, matrix: [usize; 2]| {
        [vec![k], matrix.to_vec(), [&[1], &matrix[..]].concat(), [&[2], &matrix[..]].concat()][form].clone()
    };
    let inputs = vec![case.whole("a", &shape(left, [m, k]), 4), case.whole("b", &shape(right, [k, n]), 4)];
    let (m, n, groups) =
        ((left > 0).then_some(m), (right > 0).then_some(n), left.max(right).saturating_sub(1));
    let result: Vec<_> = (groups > 0).then_some(groups).into_iter().chain(m).chain(n).collect();
    exact(
        inputs,
        |model, x| model.matmul(x[0], x[1]),
        move |x| {
            let a = reshaped(&x[0], &[1 + left / 3, m.unwrap_or(1), k, 1]);
            let b = reshaped(&x[1], &[1 + right / 3, 1, k, n.unwrap_or(1)]);
            reshaped(&reduce::sum(&elementwise::zip(&a, &b, |a, b| a * b), &[2]), &result)
        },
    )
}

pub(super) fn softmax_along(case: &Case) -> Subject {
    let (axis, log) = (case.axis, case.choices[0] % 2 == 1);
    let build = move |m: &mut Model, x: &[TensorId]| {
        if log { m.log_softmax(x[0], axis) } else { m.softmax(x[0], axis) }
    };
    let oracle = move |x: &[Values]| {
        if log { oracles::softmax::log_softmax(&x[0], axis) } else { oracles::softmax::softmax(&x[0], axis) }
    };
    exact(vec![case.between("x", &case.shape, (-4.0, 4.0))], build, oracle).bounded(move |x, dy| {
        let (mut bounds, dy) = (x[0].mapv(Bounded::exact), dy.mapv(Bounded::exact));
        Zip::from(bounds.lanes_mut(Axis(axis))).and(dy.lanes(Axis(axis))).for_each(|mut row, dy| {
            let y = softmax::row(&row.to_vec(), log);
            row.assign(&ndarray::arr1(&softmax::row_gradient(&y, &dy.to_vec(), log)));
        });
        vec![bounds]
    })
}

pub(super) fn layer_norm(case: &Case) -> Subject {
    const EPSILON: f32 = 0.125;
    let (axis, shape) = (case.axis, case.shape);
    let inputs = [("x", &shape[..]), ("scale", &shape[axis..]), ("bias", &shape[axis..])]
        .map(|(name, shape)| case.between(name, shape, (-2.0, 2.0)));
    let oracle =
        move |x: &[Values]| norm::Norm::layer(3, axis, EPSILON.into()).apply(&x[0], &x[1], &x[2], None);
    exact(inputs.to_vec(), move |m, x| m.layer_norm(x[0], x[1], Some(x[2]), axis, EPSILON), oracle).bounded(
        move |inputs, dy| {
            let moments = Moments::new(&inputs[0], &Vec::from_iter(axis..3), None, EPSILON);
            let gradients = moments.gradients(&inputs[1], dy, &Vec::from_iter(0..axis));
            gradients.iter().zip(inputs).map(|(bounds, input)| reshaped(bounds, input.shape())).collect()
        },
    )
}

pub(super) fn likelihood(case: &Case, x: Values) -> Subject {
    let ([batch, classes, length], [a, b, ..]) = (case.shape, case.choices);
    let (reduction, ignore) = (LOSS_REDUCTIONS[a % 3], [None, Some(-1), Some(0)][b % 3]);
    let labels =
        case.data().integers("labels", &[batch, length][..], ignore.unwrap_or(0), classes as i64 - 1);
    let (weights, own) =
        (case.whole("weights", &[classes], 1).mapv(|w| if a < 6 { 1.0 } else { w + 2.0 }), labels.clone());
    let own_weights = crate::device::values::from_floats(&weights, case.float());
    let build = move |m: &mut Model, x: &[TensorId]| {
        let mut loss = ClassLoss::default();
        (loss.reduction, loss.ignore) = (reduction, ignore);
        loss.class_weights = (a >= 6).then(|| m.constant(&own_weights)).transpose()?;
        integers(m, &own).and_then(|labels| m.negative_log_likelihood(x[0], labels, &loss))
    };
    let weights = labels.mapv(|label| if Some(label) == ignore { 0.0 } else { weights[[label as usize]] });
    let oracle = move |x: &[Values]| {
        let picked =
            Values::from_shape_fn(labels.shape(), |at| x[0][[at[0], labels[&at].max(0) as usize, at[1]]]);
        reduced(-picked * &weights, reduction, weights.sum())
    };
    exact(vec![x], build, oracle).rounding(2)
}

pub(super) fn row_loss(case: &Case) -> Subject {
    let ([batch, classes, _], entropy) = (
        case.shape,
        oracles::loss::Loss::CrossEntropy {
            epsilon: f32::MIN_POSITIVE.into(),
            output_scale: 1.0,
            delta_scale: 1.0,
        },
    );
    let (loss, oracle) =
        [(Loss::SumSquared, oracles::loss::Loss::SumSquared), (Loss::CROSS_ENTROPY, entropy)]
            [case.choices[0] % 2];
    // -1 wraps to the label of a masked row.
    let labels: Vec<_> = case
        .data()
        .integers("labels", batch, -1, classes as i64 - 1)
        .iter()
        .map(|&label| label as u32)
        .collect();
    let own = labels.clone();
    let build = move |m: &mut Model, x: &[TensorId]| {
        let labels = m.constant(&Array::new(&[batch], &own)?)?;
        Ok(m.row_loss(loss, x[0], labels)?.0)
    };
    let oracle = move |x: &[Values]| {
        oracle.apply(&fixed_rank(&x[0]), &labels).expect("they are in range").losses.into_dyn()
    };
    exact(vec![case.between("p", &[batch, classes], (0.25, 1.0))], build, oracle).rounding(2)
}

/// The activations are linear piece by piece, with slopes of 1/2 and 1, and the values are -1, 0 and 1. In two steps,
/// or one with peepholes or a clip, every gradient is then a multiple of 2^-14 below 2^10, and exact.
pub(super) fn lstm(case: &Case) -> Subject {
    let ([batch, width, hidden], [a, b, c, _]) = (case.shape.map(|len| len.min(2)), case.choices);
    let (peepholes, reverse, coupled, clip) = (a % 3 == 0, b % 2 == 1, b % 3 == 2, (a >= 9).then_some(1.5));
    let steps = if peepholes || clip.is_some() { 1 } else { 2 };
    let lengths = (c % 2 == 1).then(|| case.data().integers("lengths", &[batch][..], 0, steps as i64));
    let (state, used) = ([batch, hidden], 1 + case.choices[3] % 7);
    let shapes = [
        &[steps, batch, width][..],
        &[4, width, hidden],
        &[4, hidden, hidden],
        &[4, hidden],
        &state,
        &state,
        &[3, hidden],
    ];
    let inputs = shapes
        .iter()
        .take(6 + usize::from(peepholes))
        .enumerate()
        .map(|(slot, shape)| case.whole(&format!("x{slot}"), shape, 1));
    let (gate, linear) =
        (Activation::HardSigmoid { alpha: 0.5, beta: 0.25 }, Activation::Affine { alpha: 1.0, beta: 0.0 });
    let mut cell = LstmCell::default();
    (cell.recurrent_activation, cell.candidate_activation, cell.output_activation) =
        (gate.into(), linear.into(), linear.into());
    (cell.reverse, cell.coupled, cell.clip) = (reverse, coupled, clip);
    let [gate, linear] =
        [gate, linear].map(|function| lstm::Activation::from(nonlinearity::oracle(function)));
    let reference = lstm::Lstm {
        recurrent_activation: gate,
        candidate_activation: linear,
        output_activation: linear,
        reverse,
        coupled,
        clip: clip.map(f64::from),
        ..Default::default()
    };

    let own_lengths = lengths.clone();
    let build = move |m: &mut Model, x: &[TensorId]| {
        let mut inputs = LstmInputs::new(x[0], x[1], x[2]);
        [inputs.biases, inputs.initial_output, inputs.initial_cell, inputs.peepholes] =
            [3, 4, 5, 6].map(|slot| x.get(slot).copied());
        inputs.lengths = own_lengths.as_ref().map(|lengths| integers(m, lengths)).transpose()?;
        let y = m.lstm(&cell, &inputs)?;
        let outputs = [(y.sequence, steps), (y.last_output, 1), (y.last_cell, 1)].into_iter().enumerate();
        let flat = outputs
            .filter(|(slot, _)| used >> slot & 1 == 1)
            .map(|(_, (y, steps))| m.reshape(y, &[steps * batch * hidden]));
        flat.collect::<Result<Vec<_>>>().and_then(|flat| m.concat(&flat, 0))
    };
    exact(inputs.collect(), build, move |x| {
        let parameters = lstm::Parameters {
            input_weights: fixed_rank(&x[1]),
            recurrent_weights: fixed_rank(&x[2]),
            biases: fixed_rank(&x[3]),
            peepholes: x.get(6).map(fixed_rank),
        };
        let initial = lstm::State { output: fixed_rank(&x[4]), cell: fixed_rank(&x[5]) };
        let lengths = lengths.as_ref().map(|lengths| lengths.iter().map(|&length| length as usize).collect());
        let y =
            reference.forward(&parameters, &lstm::Inputs { sequence: fixed_rank(&x[0]), initial, lengths });
        let outputs = [y.saved.state.output.into_dyn(), y.last.output.into_dyn(), y.last.cell.into_dyn()]
            .into_iter()
            .enumerate();
        ndarray::Array1::from_iter(outputs.filter(|(slot, _)| used >> slot & 1 == 1).flat_map(|(_, y)| y))
            .into_dyn()
    })
}
