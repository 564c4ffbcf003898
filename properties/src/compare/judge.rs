//! One op's outputs on the device, against the oracle on the device's own inputs.

use ndarray::{ArrayRefD, Dimension, IntoDimension};
use tilewright::DType;
use tilewright::model::TensorInfo;

use super::{Element, Elements, NodeAccount, Verdict};
use crate::bound::{Bounded, Judgement, Range};
use crate::evaluate::Value;

/// The distance between two tensors.
#[derive(Clone, Copy, Default)]
pub(super) struct Distance {
    /// |got - ideal| / |ideal|, in the Euclidean norm.
    pub(super) relative: f64,
    pub(super) largest: f64,
}

impl Distance {
    /// It is infinite if one side has an infinity or a NaN that the other has not.
    pub(super) fn between(got: &Value, ideal: &Value) -> Self {
        Self::over(got.to_f64().iter().copied().zip(ideal.to_f64().iter().copied()))
    }

    fn over(pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let (mut error, mut size, mut largest) = (0.0, 0.0, 0.0f64);
        for (got, ideal) in pairs {
            let difference = match got.is_finite() && ideal.is_finite() {
                true => (got - ideal).abs(),
                false if got == ideal || (got.is_nan() && ideal.is_nan()) => continue,
                false => return Self { relative: f64::INFINITY, largest: f64::INFINITY },
            };
            (error, size) = (error + difference * difference, size + ideal * ideal);
            largest = largest.max(difference);
        }
        Self { relative: if error == 0.0 { 0.0 } else { (error / size).sqrt() }, largest }
    }
}

/// The elements that are finite in f64, and not on the device.
pub(super) fn lost(got: &Value, ideal: &Value) -> u64 {
    got.to_f64()
        .iter()
        .zip(&ideal.to_f64())
        .filter(|(got, ideal)| ideal.is_finite() && !got.is_finite())
        .count() as u64
}

/// One output of one op.
pub(super) struct Output<'a> {
    pub(super) op: &'a str,
    pub(super) tensor: &'a TensorInfo,
    pub(super) inputs: &'a [Value],
    pub(super) got: &'a Value,
}

/// Counts elements, and keeps the one with the highest rank.
#[derive(Default)]
struct Tally {
    count: u64,
    best: Option<(f64, usize, [f64; 3])>,
}

impl Tally {
    fn add(&mut self, rank: f64, position: usize, figures: [f64; 3]) {
        self.count += 1;
        if self.best.is_none_or(|(best, ..)| rank > best) {
            self.best = Some((rank, position, figures));
        }
    }

    fn add_to(self, elements: &mut Elements, output: &Output) {
        elements.count += self.count;
        let element = |(_, position, [device, oracle, bound]): (f64, usize, [f64; 3])| {
            let index = ndarray::indices(output.got.shape()).into_iter().nth(position).unwrap_or_default();
            let (op, dtype) = (output.op.to_owned(), output.tensor.dtype().to_string());
            Element { op, dtype, index: index.into_dimension().slice().to_vec(), device, oracle, bound }
        };
        elements.example = elements.example.take().or_else(|| self.best.map(element));
    }
}

impl NodeAccount {
    /// Takes in an output for which the oracle gives `ideal`. Integers have no `bounds`.
    pub(super) fn judge(&mut self, output: &Output, ideal: &Value, bounds: Option<&ArrayRefD<Bounded>>) {
        match (output.got, bounds) {
            (Value::Floats(got), Some(bounds)) => self.judge_floats(output, got, ideal.floats(), bounds),
            _ => {
                let mut wrong = Tally::default();
                let pairs = output.got.integers().iter().zip(ideal.integers()).enumerate();
                for (position, (&got, &ideal)) in pairs.filter(|(_, (got, ideal))| got != ideal) {
                    wrong.add(got.abs_diff(ideal) as f64, position, [got as f64, ideal as f64, 0.0]);
                    self.worst_error_over_bound = f64::INFINITY;
                }
                wrong.add_to(&mut self.wrong, output);
                self.own_error = self.own_error.max(Distance::between(output.got, ideal).relative);
            }
        }
        self.elements += output.got.shape().iter().product::<usize>() as u64;
    }

    /// Takes in an output that has no oracle. An infinity or a NaN that starts there is still worth pointing at.
    pub(super) fn accept(&mut self, output: &Output, because: String) {
        self.unchecked_because.get_or_insert(because);
        let (got, before) = (output.got.to_f64(), self.bound_over_value);
        self.judge_floats(output, &got, &got, &got.mapv(|_| Bounded::UNBOUNDED));
        (self.elements, self.bound_over_value) = (self.elements + got.len() as u64, before);
    }

    fn judge_floats(
        &mut self,
        output: &Output,
        got: &ArrayRefD<f64>,
        ideal: &ArrayRefD<f64>,
        bounds: &ArrayRefD<Bounded>,
    ) {
        let given = |is: fn(f64) -> bool| {
            output
                .inputs
                .iter()
                .any(|input| matches!(input, Value::Floats(input) if input.iter().any(|&x| is(x))))
        };
        let all_finite = got.iter().all(|x| x.is_finite());
        let (given_nan, given_infinity) =
            if all_finite { (false, false) } else { (given(f64::is_nan), given(f64::is_infinite)) };
        let [mut wrong, mut overflows, mut nans, mut infinities] = std::array::from_fn(|_| Tally::default());
        for (position, ((&got, &ideal), &bound)) in got.iter().zip(ideal).zip(bounds).enumerate() {
            let (figures, judgement) = ([got, ideal, bound.error()], bound.judge(got, ideal));
            let saturated = matches!((judgement, bound.range), (Judgement::Overflowed, Range::Overflows(_)));
            match judgement {
                Judgement::Unchecked => {
                    self.unchecked += 1;
                    self.unchecked_because
                        .get_or_insert_with(|| "a value on the way may have overflowed".to_owned());
                }
                Judgement::Overflowed => {}
                Judgement::Within(share) => {
                    self.bound_over_value += u64::from(ideal != 0.0 && bound.error() > ideal.abs());
                    self.worst_error_over_bound = self.worst_error_over_bound.max(share);
                }
                Judgement::Outside(share) => {
                    let share = if share.is_nan() { f64::INFINITY } else { share };
                    self.worst_error_over_bound = self.worst_error_over_bound.max(share);
                    wrong.add(share, position, figures);
                }
            }
            // In f64 too an exponential can overflow.
            let too_large = ideal.is_finite() || (output.op == "Exp" && !given_infinity);
            if too_large && (saturated || !got.is_finite()) && !matches!(judgement, Judgement::Outside(_)) {
                overflows.add(ideal.abs(), position, figures);
            } else if got.is_infinite() && !given_infinity {
                infinities.add(0.0, position, figures);
            }
            if got.is_nan() && !given_nan {
                nans.add(0.0, position, figures);
            }
            if got.is_finite() && output.tensor.dtype().is_float() {
                self.largest = self.largest.max(got.abs());
            }
            if got.is_finite() && output.tensor.dtype() == DType::F16 {
                self.largest_in_f16 = self.largest_in_f16.max(got.abs());
            }
        }
        wrong.add_to(&mut self.wrong, output);
        overflows.add_to(&mut self.overflows, output);
        nans.add_to(&mut self.nans, output);
        infinities.add_to(&mut self.infinities, output);
        let pairs = got.iter().copied().zip(ideal.iter().copied());
        let finite = pairs.filter(|(got, ideal)| got.is_finite() && ideal.is_finite());
        self.own_error = self.own_error.max(Distance::over(finite).relative);
    }

    pub(super) fn conclude(&mut self) {
        let grounds = [
            (Verdict::Wrong, self.wrong.count > 0),
            (Verdict::Overflow, self.overflows.count > 0),
            (Verdict::Nan, self.nans.count > 0),
            (Verdict::Infinity, self.infinities.count > 0),
            (Verdict::Unchecked, self.unchecked > 0),
            (Verdict::Inherits, self.gathered_error.is_some_and(|gathered| gathered > 2.0 * self.own_error)),
        ];
        self.verdict =
            grounds.into_iter().find(|&(_, holds)| holds).map_or(Verdict::Ok, |(verdict, _)| verdict);
    }
}
