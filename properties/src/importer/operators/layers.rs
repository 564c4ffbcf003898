//! Products, normalisations and softmax.

use ndarray::{ArrayD, Ix2, arr0};
use tilewright_oracles::norm::Statistics;
use tilewright_oracles::onnx::Tensor;

use super::operator;
use crate::bound::norm::Moments;
use crate::bound::{Accumulator, Bounded};
use crate::importer::Family;
use crate::importer::bounds::Rule::Within;
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::Elements;
use crate::importer::draw::Draw;
use crate::importer::formula::by_formula;
use crate::kernels::softmax;

pub(crate) const LAYERS: Family = Family {
    name: "onnx_layers",
    cases_per_operator: 130,
    operators: &[
        operator("BatchNormalization", batch_norm, Within(by_channel)),
        operator("Gemm", gemm, Within(scaled_products)),
        operator("LayerNormalization", layer_norm, Within(by_row)),
        operator("LogSoftmax", rows, Within(|y| powers(y, true))),
        operator("MatMul", matmul, Within(|y| y.sums(*y.node.input(0)?.shape().last().unwrap_or(&0), 1))),
        operator("Softmax", rows, Within(|y| powers(y, false))),
    ],
};

pub(super) const EPSILONS: &[f32] = &[1e-3, 0.5, 1e-12];

fn gemm(draw: &mut Draw) {
    let sizes = draw.shape(3..=3);
    let (m, k, n) = (sizes[0], sizes[1], sizes[2]);
    let rows = if draw.case.opset >= 29 && draw.chance(50) { draw.full_shape(0..=2) } else { vec![m] };
    let mut a = [&rows[..], &[k]].concat();
    if draw.flag("transA") && !rows.is_empty() {
        a.swap(rows.len() - 1, rows.len());
    }
    draw.data(&a);
    let b = if draw.flag("transB") { [n, k] } else { [k, n] };
    draw.data(&b);
    let c = draw.narrower(&[&rows[..], &[n]].concat());
    draw.data(&c);
    for name in ["alpha", "beta"] {
        draw.float(name, &[1.0, 2.0, -1.0, 0.0, 0.125, 0.3]);
    }
}

fn scaled_products(y: &Output) -> Bounds {
    let (node, shape) = (y.node, y.ideal.shape());
    let matrix = |slot, transposed| {
        let mut x = node.floats(slot)?.mapv(Bounded::exact);
        if node.flag(transposed)? && x.ndim() > 1 {
            x.swap_axes(x.ndim() - 2, x.ndim() - 1);
        }
        let (columns, rows) = x.shape().split_last().expect("it is no scalar");
        Ok(x.to_shape(Ix2(rows.iter().product(), *columns))
            .expect("merging axes keeps the size")
            .into_owned())
    };
    let (a, b, alpha, beta) =
        (matrix(0, "transA")?, matrix(1, "transB")?, node.float("alpha")?, node.float("beta")?);
    let c = node.optional(2).filter(|_| beta != 0.0).map_or(arr0(0.0).into_dyn(), Tensor::floats);
    let bound = |((i, j), &c): ((usize, usize), &f64)| {
        let product = Accumulator::F32.dot(a.row(i).iter().copied().zip(b.column(j).iter().copied()));
        product * alpha + Bounded::exact(c) * beta
    };
    let places = ndarray::indices((a.nrows(), b.ncols())).into_iter();
    Ok(places.zip(c.broadcast(shape).expect("C broadcasts")).map(bound).collect())
}

/// Either operand may be a vector, and the batch axes broadcast.
fn matmul(draw: &mut Draw) {
    let batch: Vec<_> = draw.shape(0..=2).iter().map(|&length| length.min(3)).collect();
    let sizes = draw.shape(3..=3);
    for matrix in [&sizes[..2], &sizes[1..]] {
        let shape = if draw.chance(20) { vec![sizes[1]] } else { [&draw.narrower(&batch), matrix].concat() };
        draw.data(&shape);
    }
}

fn rows(draw: &mut Draw) {
    let shape = draw.shape(1..=4);
    draw.data(&shape);
    draw.axis(shape.len(), shape.len(), Some(if draw.case.opset < 13 { 1 } else { -1 }));
}

fn powers(y: &Output, log: bool) -> Bounds {
    let (x, (shape, axis)) = (y.node.floats(0)?, y.node.softmax_rows()?);
    let rows = x.to_shape(shape).expect("merging axes keeps the size");
    Ok(softmax::bounds(&rows, None, axis, log).into_iter().collect())
}

fn batch_norm(draw: &mut Draw) {
    let shape = draw.shape(2..=5);
    draw.data(&shape);
    let own = if draw.int("spatial", &[0, 1]) == Some(0) { &shape[1..] } else { &shape[1..2] };
    (0..3).for_each(|_| draw.data(own));
    draw.next(Elements::Magnitudes { shape: own.to_vec() });
    draw.float("epsilon", EPSILONS);
    draw.float("momentum", &[0.5]);
    if !shape.contains(&0) && draw.int("training_mode", &[0, 1]) == Some(1) {
        draw.outputs(3);
    }
}

fn by_channel(y: &Output) -> Bounds {
    if y.node.flag("training_mode")? {
        return by_formula(y);
    }
    let (x, own) = (y.node.floats(0)?, y.node.input(1)?.shape());
    let shape = [own, &vec![1; x.ndim() - 1 - own.len()]].concat();
    let operand =
        |slot| Ok(y.node.floats(slot)?.into_shape_with_order(&*shape).expect("one for each channel"));
    let fixed = Statistics { mean: operand(3)?, variance: operand(4)? };
    let moments = Moments::new(&x, &[], Some(&fixed), y.node.float("epsilon")? as f32);
    let (scale, bias): (ArrayD<f64>, ArrayD<f64>) = (operand(1)?, operand(2)?);
    Ok(moments.batch(&scale, &bias).into_iter().collect())
}

/// The scale and the bias usually have the shape of a row, but may be anything that broadcasts to the input.
fn layer_norm(draw: &mut Draw) {
    let shape = draw.full_shape(1..=4);
    draw.data(&shape);
    let axis = draw.axis(shape.len(), shape.len(), Some(-1));
    for _ in 0..2 {
        let shape = if draw.chance(30) { draw.narrower(&shape) } else { shape[axis..].to_vec() };
        draw.data(&shape);
    }
    draw.float("epsilon", EPSILONS);
    draw.int("stash_type", &[1, 1, 16]);
    draw.outputs(3);
}

fn by_row(y: &Output) -> Bounds {
    let (x, epsilon) = (y.node.floats(0)?, y.node.float("epsilon")?);
    let moments = Moments::new(&x, &Vec::from_iter(y.node.axis()?..x.ndim()), None, epsilon as f32);
    let bias = y.node.optional(2).map_or(arr0(0.0).into_dyn(), Tensor::floats);
    let bounds = match y.slot {
        0 => moments.layer(&y.node.floats(1)?, &bias),
        1 => moments.mean,
        _ => moments.variance.mapv(|it| Bounded::exact(1.0) / (it + epsilon).monotone(f64::sqrt, 1.0)),
    };
    Ok(bounds.into_iter().collect())
}
