//! Where a difference from the oracle proves no fault: at special values, at a type's limits, and where ONNX's text is
//! silent and the oracle has only tilewright's choice.

use tilewright::DType;
use tilewright_oracles::onnx::{Attribute, Node, Number, Tensor};

use super::looseness::{computes, has_functions};
use super::problem::{Step, float_of};
use crate::device::values;
use crate::formats::elements;

const EMPTY: &str = "it needs an empty tensor or list";
const NOT_FINITE: &str = "it needs NaN or an infinity";
const LIMITS: &str = "it needs values near or past a type's limits";
const OVERFLOW: &str = "a value on the way may overflow";
const UNSAID: &str = "ONNX leaves the result open";
const ROUNDING: &str = "ONNX does not say how an integer result is rounded";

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
        Some(_) => computes(step) && step.largest() > 8.0,
        None => has_functions(step) && step.largest() > 16.0,
    };
    first.or_else(|| left_open(step)).or(may_overflow.then_some(OVERFLOW))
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
    add(&mut open_elements(step, slot).into_iter());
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

fn list(node: &Node, name: &str) -> Vec<i64> {
    node.list(name).ok().flatten().unwrap_or_default()
}

/// What the text leaves open about a whole node.
fn left_open(step: &Step) -> Option<&'static str> {
    let (node, opset) = (&step.node, step.spelt.opset);
    let flag = |name| node.flag(name).unwrap_or(false);
    let is_float = node.optional(0).and_then(float_of).is_some();
    let open = |applies: bool, reason| applies.then_some(reason);
    match step.operator() {
        "AveragePool" | "LpPool" | "MaxPool" => pooling(step),
        "GRU" | "LSTM" | "RNN" => recurrence(step),
        "Mod" => open(is_float && !flag("fmod") && opset < 28, "ONNX asks for `fmod` on floats"),
        "Gemm" => {
            let is_whole = |name| node.float(name).is_ok_and(|x| x.fract() == 0.0);
            open(!(is_float || is_whole("alpha") && is_whole("beta")), ROUNDING)
        }
        "Pad" => padding(node),
        "Clip" => {
            let limit =
                |name, slot| node.optional(slot).map(|it| it.floats().sum()).or(node.float(name).ok());
            let cross = limit("min", 1).zip(limit("max", 2)).is_some_and(|(low, high)| low > high);
            open(cross && opset < 13, "before opset 13, ONNX does not say what limits that cross give")
        }
        _ => None,
    }
}

fn padding(node: &Node) -> Option<&'static str> {
    let (pads, shape, mode) = (list(node, "pads"), node.input(0).ok()?.shape(), node.text("mode").ok()?);
    let listed = list(node, "axes");
    let length =
        |at: usize| shape[listed.get(at).map_or(at, |axis| axis.rem_euclid(shape.len() as i64) as usize)];
    let (before, after) = pads.split_at(pads.len() / 2);
    before.iter().zip(after).enumerate().find_map(|(at, (&before, &after))| {
        let (length, least, most) = (length(at) as i64, before.min(after), before.max(after));
        match mode {
            _ if least < 0 && most > 0 && (mode != "constant" || -least >= length) => {
                Some("ONNX does not say whether an axis is cut before it is padded")
            }
            "reflect" if most >= length => {
                Some("ONNX does not say how a reflection goes on past the far end")
            }
            _ => None,
        }
    })
}

fn pooling(step: &Step) -> Option<&'static str> {
    let (node, output) = (&step.node, step.ideals[0].shape());
    let (input, sizes) = (node.input(0).ok()?.shape(), list(node, "kernel_shape"));
    let (ceil_mode, auto_pad) = (node.flag("ceil_mode").ok()?, node.text("auto_pad").ok()?);
    if ceil_mode && auto_pad != "NOTSET" {
        return Some("ONNX's text and its shape inference disagree on `ceil_mode` with `auto_pad`");
    }
    let [strides, dilations, pads] = ["strides", "dilations", "pads"].map(|name| list(node, name));
    (0..sizes.len()).find_map(|axis| {
        let at = |items: &[i64], at: usize, default| items.get(at).copied().unwrap_or(default);
        let (stride, span) = (at(&strides, axis, 1), (sizes[axis] - 1) * at(&dilations, axis, 1) + 1);
        let (before, after) = (at(&pads, axis, 0), at(&pads, sizes.len() + axis, 0));
        let (length, count) = (input[axis + 2] as i64, output[axis + 2] as i64);
        let room = before + length + after - span;
        if before.max(after) >= sizes[axis] {
            Some("a pad is as long as the kernel, so a window may hold nothing else")
        } else if room < 0 && auto_pad == "NOTSET" {
            Some("the kernel is longer than the padded input")
        } else if auto_pad.starts_with("SAME") && (count - 1) * stride + span < length {
            Some("ONNX's formula for `auto_pad` gives a negative pad")
        } else if ceil_mode && step.spelt.opset < 22 && (room + stride - 1) / stride + 1 != count {
            Some("before opset 22, ONNX does not say that a window which starts in the padding is dropped")
        } else {
            None
        }
    })
}

fn recurrence(step: &Step) -> Option<&'static str> {
    let node = &step.node;
    if !node.sets("hidden_size") {
        return Some("ONNX gives `hidden_size` no default");
    }
    let attribute = |name: &str| step.attributes.iter().find(|it| it.0 == name).map(|it| &it.1);
    let names = if let Some(Attribute::Texts(names)) = attribute("activations") { &names[..] } else { &[] };
    let takes_two = |name: &String| ["HardSigmoid", "Affine", "ScaledTanh"].contains(&&**name);
    let takes_one =
        |name: &String| takes_two(name) || ["LeakyRelu", "ThresholdedRelu", "Elu"].contains(&&**name);
    let skips = |list, takes: &dyn Fn(&String) -> bool| {
        attribute(list).is_some() && names.iter().skip_while(|name| takes(name)).any(takes)
    };
    if skips("activation_alpha", &takes_one) || skips("activation_beta", &takes_two) {
        return Some("ONNX does not say whether an activation without factors uses one up");
    }
    let clip = node.float("clip").ok().filter(|_| step.operator() == "LSTM")?;
    let mut cells =
        node.lstm_runs().ok()?.into_iter().flat_map(|it| it.0.forward(&it.1, &it.2).saved.state.cell);
    cells.any(|cell| cell.abs() > clip).then_some("ONNX does not say whether `clip` bears on the cell")
}

/// What the text leaves open about some elements. The list may be empty.
fn open_elements(step: &Step, slot: usize) -> Vec<Option<&'static str>> {
    let (node, ideal) = (&step.node, &step.ideals[slot]);
    match (step.operator(), slot) {
        ("MaxPool", 1) => {
            let x = Vec::from_iter(node.operands().flat_map(Tensor::values));
            let ties = |maximum: &Number| x.iter().filter(|&&x| x == maximum).count() > 1;
            let maxima = step.ideals[0].values().iter();
            maxima
                .map(|y| ties(y).then_some("ONNX does not say which of two equal maxima is meant"))
                .collect()
        }
        ("GRU" | "LSTM" | "RNN", 0) if node.optional(4).is_some() => {
            let reason = "ONNX does not say what follows the end of a short sequence";
            ideal.values().iter().map(|y| (y.float() == 0.0).then_some(reason)).collect()
        }
        _ => Vec::new(),
    }
}
