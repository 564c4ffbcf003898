//! Normalisations that work out their own statistics, and global poolings.

use super::layers::EPSILONS;
use super::operator;
use crate::importer::Family;
use crate::importer::bounds::Rule::AnyZero;
use crate::importer::case::Attribute;
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const NORMS: Family = Family {
    name: "onnx_norms",
    cases_per_operator: 60,
    operators: &[
        operator("GlobalLpPool", global_pool, BY_FORMULA),
        operator("GlobalMaxPool", global_pool, AnyZero),
        operator("GroupNormalization", group_norm, BY_FORMULA),
        operator("InstanceNormalization", instance_norm, BY_FORMULA),
        operator("LpNormalization", lp_norm, BY_FORMULA),
        operator("LRN", local_response, BY_FORMULA),
        operator("MeanVarianceNormalization", mean_variance, BY_FORMULA),
        operator("RMSNormalization", rms_norm, BY_FORMULA),
    ],
};

fn image(draw: &mut Draw) -> Vec<usize> {
    let shape = draw.full_shape(3..=5);
    draw.data(&shape);
    shape
}

fn global_pool(draw: &mut Draw) {
    image(draw);
    draw.int("p", &[1, 2, 3, 4]);
}

fn instance_norm(draw: &mut Draw) {
    let channels = image(draw)[1];
    (0..2).for_each(|_| draw.data(&[channels]));
    draw.float("epsilon", EPSILONS);
}

fn group_norm(draw: &mut Draw) {
    let (mut shape, groups) = (draw.full_shape(2..=4), draw.count(1..=3));
    shape[1] *= groups;
    draw.data(&shape);
    let parameters = if draw.case.opset < 21 { groups } else { shape[1] };
    (0..2).for_each(|_| draw.data(&[parameters]));
    draw.set("num_groups", Attribute::Int(groups as i64));
    draw.float("epsilon", EPSILONS);
    draw.int("stash_type", &[1]);
}

fn lp_norm(draw: &mut Draw) {
    let shape = draw.shape(1..=4);
    draw.data(&shape);
    draw.axis(shape.len(), shape.len(), Some(-1));
    draw.int("p", &[1, 2]);
}

fn local_response(draw: &mut Draw) {
    image(draw);
    let size = draw.between(1..=6);
    draw.set("size", Attribute::Int(size));
    draw.float("alpha", &[1.0, 0.3, 0.002]);
    draw.float("beta", &[0.5, 1.0, 0.6]);
    draw.float("bias", &[2.0, 0.1]);
}

fn mean_variance(draw: &mut Draw) {
    let shape = draw.full_shape(1..=5);
    draw.data(&shape);
    if shape.len() < 4 || draw.chance(50) {
        let count = draw.count(usize::from(draw.case.opset < 29)..=shape.len());
        let axes = draw.some_axes(count, shape.len());
        draw.axes(&axes, shape.len());
    }
    draw.float("epsilon", &[1e-3, 0.5]);
}

fn rms_norm(draw: &mut Draw) {
    let shape = draw.full_shape(1..=4);
    draw.data(&shape);
    let axis = draw.axis(shape.len(), shape.len(), Some(-1));
    let scale = if draw.chance(30) { draw.narrower(&shape) } else { shape[axis..].to_vec() };
    draw.data(&scale);
    draw.float("epsilon", EPSILONS);
    draw.int("stash_type", &[1, 11]);
}
