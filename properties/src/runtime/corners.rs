//! Where a difference from the oracle proves no fault: at special values, at a type's limits, and where ONNX's text is
//! silent and the oracle has only tilewright's choice.

use tilewright::DType;
use tilewright_oracles::onnx::{Attribute, Number, Tensor};

use super::looseness::{computes, has_functions};
use super::problem::{Step, float_of};
use super::silences::{self, ROUNDING};
use crate::device::values;
use crate::formats::elements;

const EMPTY: &str = "it needs an empty tensor or list";
const NOT_FINITE: &str = "it needs NaN or an infinity";
const LIMITS: &str = "it needs values near or past a type's limits";
const OVERFLOW: &str = "a value on the way may overflow";
const UNSAID: &str = "ONNX leaves the result open";

/// Past this, a runtime that takes integers through f32 is off.
const EXACT_IN_F32: f64 = (1 << 24) as f64;
/// Within these, squares and their sums stay well inside the range of f32.
const ORDINARY: std::ops::RangeInclusive<f64> = 1e-12..=1e12;

fn of_value(x: Number, tensor: &Tensor) -> Option<&'static str> {
    let size = x.float().abs();
    let is_extreme = match (x, float_of(tensor)) {
        (Number::Open, _) => return Some(UNSAID),
        _ if !size.is_finite() => return Some(NOT_FINITE),
        (_, Some(float)) => {
            size != 0.0
                && !(ORDINARY.contains(&size) && (float.least_normal()..float.largest()).contains(&size))
        }
        _ => size > EXACT_IN_F32,
    };
    is_extreme.then_some(LIMITS)
}

/// What puts all of a node's results in a corner.
pub(super) fn of_node(step: &Step) -> Option<&'static str> {
    let operands = || step.node.operands();
    let has_empty_list = step.attributes.iter().any(|it| it.1 == Attribute::Ints(Vec::new()));
    if has_empty_list || operands().chain(&step.ideals).any(|tensor| tensor.values().is_empty()) {
        return Some(EMPTY);
    }
    let special =
        |tensor: &'_ Tensor| Vec::from_iter(tensor.values().iter().filter_map(|&x| of_value(x, tensor)));
    let special: Vec<_> = operands().flat_map(special).collect();
    let first = [NOT_FINITE, UNSAID, LIMITS].into_iter().find(|reason| special.contains(reason));
    // exp leaves f16's range at 11 and f32's at 88, and the formulas in ONNX's text do nothing against that.
    let may_overflow = match step.narrow() {
        _ if step.operator() == "QuantizeLinear" => {
            let least_scale =
                step.node.floats(1).ok()?.iter().fold(f64::INFINITY, |least, it| least.min(it.abs()));
            step.largest() > least_scale * EXACT_IN_F32
        }
        Some(_) => (computes(step) || has_functions(step)) && step.largest() > 8.0,
        None => has_functions(step) && step.largest() > 16.0,
    };
    first.or_else(|| silences::of_node(step)).or(may_overflow.then_some(OVERFLOW))
}

/// What puts each element of one output in a corner, in row-major order.
pub(super) fn of_elements(step: &Step, slot: usize) -> Vec<Option<&'static str>> {
    let ideal = &step.ideals[slot];
    let mut reasons: Vec<_> = ideal.values().iter().map(|&y| of_value(y, ideal)).collect();
    let mut add = |more: &mut dyn Iterator<Item = Option<&'static str>>| {
        reasons.iter_mut().zip(more).for_each(|(reason, more)| *reason = reason.or(more));
    };
    if let Some(real) = in_real_numbers(step, slot) {
        let (least, greatest) = values::limits(elements::dtype(ideal.element()));
        let truncates = ["Div", "Cast", "CastLike"].contains(&step.operator());
        add(&mut real.into_iter().map(|y| match y {
            _ if !y.is_finite() => Some(UNSAID),
            _ if y.abs() > EXACT_IN_F32 || y < least as f64 || y > greatest as f64 => Some(LIMITS),
            _ => (y.fract() != 0.0 && !truncates).then_some(ROUNDING),
        }));
    }
    add(&mut silences::of_elements(step, slot).into_iter());
    reasons
}

/// Any corner of the node or of an element. That bears on an error or a wrong shape, which belong to no element.
pub(super) fn of_whole(step: &Step) -> Option<&'static str> {
    let of_output = |slot| of_elements(step, slot).into_iter().flatten().next();
    of_node(step).or_else(|| step.spelt.used_outputs().find_map(of_output))
}

/// What an integer output would be if nothing wrapped or were cut off.
fn in_real_numbers(step: &Step, slot: usize) -> Option<Vec<f64>> {
    let (element, schema) = (step.ideals[slot].element(), step.node.schema());
    if !elements::dtype(element).is_integer() {
        return None;
    }
    if step.operator().starts_with("Cast") {
        return Some(step.node.floats(0).ok()?.into_iter().collect());
    }
    let (variable, mut operands) = (schema.output(slot)?.variable(), step.operands());
    for (_, operand) in operands
        .iter_mut()
        .enumerate()
        .filter(|it| schema.input(it.0).is_some_and(|it| it.variable() == variable))
    {
        *operand = operand.as_ref().map(|it| Tensor::new(elements::element(DType::F32), it.values().clone()));
    }
    let real = step.varied(&step.attributes, operands)?.evaluate().ok()?.swap_remove(slot);
    (real.shape() == step.ideals[slot].shape()).then(|| real.floats().into_iter().collect())
}
