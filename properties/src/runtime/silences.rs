//! Where ONNX's text is silent or of two minds, and the oracle has only tilewright's choice.

use tilewright_oracles::onnx::{Attribute, Node, Number, Tensor};

use super::problem::{Step, float_of};

pub(super) const ROUNDING: &str = "ONNX does not say how an integer result is rounded";
const NEGATIVE_PAD: &str = "ONNX's formula gives a negative pad";
const NO_BEARING: &str = "ONNX does not say whether an attribute that has no bearing may be set";
const ONE_POINT: &str = "ONNX does not say where a single point lies between two ends";

fn list(node: &Node, name: &str) -> Vec<i64> {
    node.list(name).ok().flatten().unwrap_or_default()
}

/// What the text leaves open about a whole node.
pub(super) fn of_node(step: &Step) -> Option<&'static str> {
    let (node, opset) = (&step.node, step.spelt.opset);
    let flag = |name| node.flag(name).unwrap_or(false);
    let is_float = node.optional(0).and_then(float_of).is_some();
    let open = |applies: bool, reason| applies.then_some(reason);
    match step.operator() {
        "AveragePool" | "LpPool" | "MaxPool" => pooling(step),
        "GRU" | "LSTM" | "RNN" => recurrence(step),
        "Mod" => open(is_float != flag("fmod") && opset < 28, "before opset 28, ONNX ties `fmod` to floats"),
        "TopK" => open(node.int("sorted") == Ok(0), "ONNX leaves the order open unless it is `sorted`"),
        "Shrink" => open(
            node.float("lambd").is_ok_and(|it| it < 0.0),
            "ONNX's two cases overlap under a negative `lambd`",
        ),
        name if name.starts_with("Random") => {
            Some("ONNX does not say whether a distribution may be a single point")
        }
        "ConvTranspose" => transposed_convolution(step),
        "Resize" | "Upsample" => resizing(step),
        "Cast" | "CastLike" => {
            open(node.sets("saturate") && !step.ideals[0].element().name().starts_with("float8"), NO_BEARING)
        }
        "AffineGrid" => open(flag("align_corners") && list(node, "size")[2..].contains(&1), ONE_POINT),
        "BlackmanWindow" | "HammingWindow" | "HannWindow" => open(step.ideals[0].shape() == [1], ONE_POINT),
        "Attention" => {
            open(node.float("scale").is_ok_and(|it| it < 0.0), "ONNX takes the root of a negative `scale`")
        }
        "DFT" if flag("inverse") && flag("onesided") => {
            let lengths = node.input(0).ok()?.shape().iter().zip(step.ideals[0].shape()).rev().skip(1);
            let differs =
                lengths.filter(|(given, made)| given != made).any(|(given, made)| made / 2 + 1 != *given);
            open(differs, "ONNX does not say how half a spectrum is cut or padded")
        }
        name if name.contains("Quantize") || name.starts_with("QLinear") || name.ends_with("Integer") => {
            quantising(step)
        }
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

fn transposed_convolution(step: &Step) -> Option<&'static str> {
    let (node, output) = (&step.node, step.ideals[0].shape());
    let (input, kernel) = (node.input(0).ok()?.shape(), node.input(1).ok()?.shape());
    let is_worked_out = node.sets("output_shape") || node.text("auto_pad").ok()?.starts_with("SAME");
    if is_worked_out && step.spelt.opset < 11 {
        return Some("before opset 11, ONNX's text contradicts itself on the pads that it works out");
    }
    (2..input.len()).find_map(|axis| {
        let at = |name, default| list(node, name).get(axis - 2).map_or(default, |&it| it as usize);
        let (stride, further) = (at("strides", 1), at("output_padding", 0));
        let whole = stride * (input[axis] - 1) + further + (kernel[axis] - 1) * at("dilations", 1) + 1;
        match () {
            () if further >= stride => {
                Some("ONNX does not say whether `output_padding` may reach the stride")
            }
            () if is_worked_out && whole < output[axis] => Some(NEGATIVE_PAD),
            () if is_worked_out && further > 0 && !node.sets("output_shape") => {
                Some("ONNX's text and its shape inference disagree on `output_padding` with `auto_pad`")
            }
            () => None,
        }
    })
}

fn resizing(step: &Step) -> Option<&'static str> {
    let (node, mode) = (&step.node, step.node.text("mode").ok()?);
    let given = |name| node.schema().slot(name).and_then(|slot| node.floats(slot).ok()).unwrap_or_default();
    let scales = if node.sets("scales") { Default::default() } else { given("scales") };
    let are_whole = scales.iter().all(|scale| scale.fract() == 0.0);
    if step.spelt.opset < 11 {
        return (mode != "nearest" || !are_whole)
            .then_some("before opset 11, ONNX does not say where the samples lie");
    }
    let is_on = |name| node.flag(name).unwrap_or(false);
    if mode != "cubic" && is_on("exclude_outside") || mode == "nearest" && is_on("antialias") {
        return Some(NO_BEARING);
    }
    let by_length = ["align_corners", "pytorch_half_pixel", "tf_crop_and_resize"];
    let by_length = by_length.contains(&node.text("coordinate_transformation_mode").ok()?);
    let keeps_aspect = node.text("keep_aspect_ratio_policy").is_ok_and(|policy| policy != "stretch");
    (keeps_aspect || by_length && !are_whole)
        .then_some("ONNX does not say whether a resized length is rounded first")
}

fn quantising(step: &Step) -> Option<&'static str> {
    let (node, schema) = (&step.node, step.node.schema());
    let named = |end| {
        let slots = (0..step.spelt.inputs.len())
            .filter(move |&slot| schema.input(slot).is_some_and(|it| it.name().ends_with(end)));
        slots.filter_map(|slot| node.optional(slot))
    };
    if named("zero_point")
        .any(|point| float_of(point).is_some() && point.floats().iter().any(|&it| it != 0.0))
    {
        return Some("ONNX says that an 8-bit float usually has no zero point");
    }
    if named("_scale").any(|scale| scale.floats().iter().any(|&it| it <= 0.0)) {
        return Some("ONNX does not say what a scale that is not positive means");
    }
    let has_vector = ["a", "b", "A", "B"]
        .iter()
        .filter_map(|name| node.optional(schema.slot(name)?))
        .any(|it| it.shape().len() == 1);
    let by_rows = named("zero_point").any(|point| !point.shape().is_empty());
    (has_vector && by_rows).then_some("ONNX does not say what the rows and columns of a vector are")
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
            Some(NEGATIVE_PAD)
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
    let miscounts = |list, takes: &dyn Fn(&String) -> bool| matches!(attribute(list), Some(Attribute::Floats(given)) if given.len() != names.iter().filter(|it| takes(it)).count());
    if miscounts("activation_alpha", &takes_one) || miscounts("activation_beta", &takes_two) {
        return Some(
            "ONNX does not say whether the activations may have more or fewer factors than they take",
        );
    }
    let clip = node.float("clip").ok().filter(|_| step.operator() == "LSTM")?;
    let mut cells =
        node.lstm_runs().ok()?.into_iter().flat_map(|it| it.0.forward(&it.1, &it.2).saved.state.cell);
    cells.any(|cell| cell.abs() > clip).then_some("ONNX does not say whether `clip` bears on the cell")
}

/// What the text leaves open about some elements. The list may be empty.
pub(super) fn of_elements(step: &Step, slot: usize) -> Vec<Option<&'static str>> {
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
