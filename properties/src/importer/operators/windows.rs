//! Convolution and pooling. Their attributes are drawn apart, so each pair of them meets.

use super::{operator, to_list};
use crate::bound::Bounded;
use crate::importer::Family;
use crate::importer::bounds::Rule::{AnyZero, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::draw::Draw;
use crate::importer::formula::{BY_FORMULA, by_formula};

pub(crate) const WINDOWS: Family = Family {
    name: "onnx_windows",
    cases_per_operator: 250,
    operators: &[
        operator("AveragePool", average_pool, Within(averages)),
        operator("Conv", conv, Within(products)),
        operator("ConvTranspose", conv_transpose, Within(spread_products)),
        operator("LpPool", lp_pool, BY_FORMULA),
        operator("MaxPool", max_pool, AnyZero),
    ],
};

/// Sets the attributes that place the windows, and gives the spatial sizes of the input and the kernel.
pub(super) fn windows(draw: &mut Draw) -> (Vec<usize>, Vec<usize>) {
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

fn conv_transpose(draw: &mut Draw) {
    let rank = draw.pick(&[1, 1, 2, 2, 2, 3]);
    let auto_pad = draw.text("auto_pad", &["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);
    let [lengths, sizes] = [6, 5].map(|most| Vec::from_iter((0..rank).map(|_| draw.count(1..=most - rank))));
    let mut list = |name, options: &[usize]| {
        let (is_given, items) = (draw.chance(65), Vec::from_iter((0..rank).map(|_| draw.pick(options))));
        is_given.then(|| draw.list(name, to_list(&items))).map_or(vec![options[0]; rank], |()| items)
    };
    let (strides, dilations) = (list("strides", &[1, 2, 2, 3]), list("dilations", &[1, 2, 3]));
    let mut whole =
        Vec::from_iter((0..rank).map(|i| (lengths[i] - 1) * strides[i] + (sizes[i] - 1) * dilations[i] + 1));
    if draw.chance(40) {
        let extra = Vec::from_iter((0..rank).map(|axis| draw.below(strides[axis].max(dilations[axis]))));
        whole.iter_mut().zip(&extra).for_each(|(whole, extra)| *whole += extra);
        draw.list("output_padding", to_list(&extra));
    }
    if draw.chance(25) {
        let stated = whole.iter().map(|&whole| (whole as i64 + draw.between(-3..=2)).max(1)).collect();
        draw.list("output_shape", stated);
    } else if matches!(auto_pad, None | Some("NOTSET")) && draw.chance(70) {
        let pads = Vec::from_iter((0..2 * rank).map(|i| draw.count(0..=3).min((whole[i % rank] - 1) / 2)));
        draw.list("pads", to_list(&pads));
    }
    let groups = draw.int("group", &[1, 2, 3]).unwrap_or(1) as usize;
    let [batch, channels, filters] = [2, 3, 2].map(|most| draw.count(1..=most));
    draw.data(&[&[batch, groups * channels], &lengths[..]].concat());
    draw.data(&[&[groups * channels, filters], &sizes[..]].concat());
    draw.data(&[groups * filters]);
    if draw.chance(50) {
        draw.list("kernel_shape", to_list(&sizes));
    }
}

/// The kernel multiplies the weights by the zeros between the inputs too, which the oracle does not.
fn spread_products(y: &Output) -> Bounds {
    if y.node.floats(1)?.iter().all(|w| w.is_finite()) {
        by_formula(y)
    } else {
        y.each(&|_| Bounded::UNBOUNDED)
    }
}

fn lp_pool(draw: &mut Draw) {
    pool(draw);
    draw.int("p", &[1, 2, 3]);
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
