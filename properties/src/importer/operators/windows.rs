//! Convolution and pooling. Their attributes are drawn apart, so each pair of them meets.

use super::{operator, to_list};
use crate::importer::Family;
use crate::importer::bounds::Rule::{AnyZero, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::draw::Draw;

pub(crate) const WINDOWS: Family = Family {
    name: "onnx_windows",
    cases_per_operator: 250,
    operators: &[
        operator("AveragePool", average_pool, Within(averages)),
        operator("Conv", conv, Within(products)),
        operator("MaxPool", max_pool, AnyZero),
    ],
};

/// Sets the attributes that place the windows, and gives the spatial sizes of the input and the kernel.
fn windows(draw: &mut Draw) -> (Vec<usize>, Vec<usize>) {
    let rank = draw.pick(&[1, 1, 2, 2, 2, 3]);
    let auto_pad = draw.text("auto_pad", &["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);
    let (explicit, same) =
        (matches!(auto_pad, None | Some("NOTSET")), auto_pad.is_some_and(|it| it.starts_with("SAME")));
    let overhangs = draw.flag("ceil_mode") && explicit;
    let sizes: Vec<_> = (0..rank).map(|_| draw.count(1..=5 - rank)).collect();
    // A pad as long as the kernel can make a window of padding alone, whose result is open.
    let long_pads = draw.chance(15);
    let mut list = |name: &str, count: usize, options: &[usize], allowed: bool| {
        if !(allowed && draw.has(name) && draw.chance(70)) {
            return vec![options[0]; count];
        }
        let most = |i: usize| if name == "pads" && !long_pads { sizes[i % rank] - 1 } else { usize::MAX };
        let items: Vec<_> = (0..count).map(|i| draw.pick(options).min(most(i))).collect();
        draw.list(name, to_list(&items));
        items
    };
    let strides = list("strides", rank, &[1, 2, 2, 3, 4], true);
    let dilations = list("dilations", rank, &[1, 2, 3], true);
    let pads = list("pads", 2 * rank, &[0, 1, 1, 2, 3], explicit);
    let length = |axis: usize| {
        let span = (sizes[axis] - 1) * dilations[axis] + 1;
        let help = pads[axis] + pads[rank + axis] + if overhangs { strides[axis] - 1 } else { 0 };
        let least = if same { 1 } else { span.saturating_sub(help).max(1) };
        least + draw.below(12 / rank + 1)
    };
    ((0..rank).map(length).collect(), sizes)
}

fn conv(draw: &mut Draw) {
    let (lengths, sizes) = windows(draw);
    let groups = draw.int("group", &[1, 2, 3]).unwrap_or(1) as usize;
    let [batch, channels, filters] = [2, 3, 2].map(|most| draw.count(1..=most));
    draw.data(&[&[batch, groups * channels], &lengths[..]].concat());
    draw.data(&[&[groups * filters, channels], &sizes[..]].concat());
    draw.data(&[groups * filters]);
    if draw.chance(50) {
        draw.list("kernel_shape", to_list(&sizes));
    }
}

fn pool(draw: &mut Draw) {
    let (lengths, sizes) = windows(draw);
    let planes = [2, 2].map(|most| draw.count(1..=most));
    draw.data(&[&planes, &lengths[..]].concat());
    draw.list("kernel_shape", to_list(&sizes));
}

fn average_pool(draw: &mut Draw) {
    pool(draw);
    draw.flag("count_include_pad");
}

fn max_pool(draw: &mut Draw) {
    pool(draw);
    draw.flag("storage_order");
    draw.outputs(2);
}

/// The bias is one more term.
fn products(y: &Output) -> Bounds {
    let taps: usize = y.node.input(1)?.shape()[1..].iter().product();
    y.sums(taps + usize::from(y.node.optional(2).is_some()), 1)
}

fn averages(y: &Output) -> Bounds {
    let taps = y.node.list("kernel_shape")?.unwrap_or_default().iter().product::<i64>() as usize;
    y.sums(taps - 1, taps)
}
