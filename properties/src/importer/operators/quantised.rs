//! Quantised tensors, and packed ones.

use tilewright::DType;

use super::windows::windows;
use super::{operator, to_list, unary};
use crate::data::Kind::{Exact, Moderate, Positive, Unit};
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::bounds::Rule::AnyZero;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const QUANTISED: Family = Family {
    name: "onnx_quantised",
    cases_per_operator: 70,
    operators: &[
        operator("ConvInteger", conv_integer, AnyZero),
        operator("DequantizeLinear", dequantize, BY_FORMULA),
        operator("DynamicQuantizeLinear", dynamic_quantize, AnyZero),
        operator("MatMulInteger", matmul_integer, AnyZero),
        operator("Pack", pack, AnyZero),
        operator("QLinearConv", qlinear_conv, AnyZero),
        operator("QLinearMatMul", qlinear_matmul, AnyZero),
        operator("QuantizeLinear", quantize, AnyZero),
        operator("Unpack", unpack, AnyZero),
    ],
};

/// A tensor with its scale and its zero point: for all of it, for each index of an axis, or for each block.
fn scaled(draw: &mut Draw) {
    let shape = draw.shape(1..=4);
    draw.data(&shape);
    let mut parameters = Vec::new();
    if draw.has("axis") && draw.chance(70) {
        let axis = draw.axis(shape.len(), shape.len(), Some(1));
        parameters = vec![shape[axis]];
        if let Some(block) = draw.int("block_size", &[0, 1, 2, 3, 40]).filter(|&block| block > 0) {
            parameters = shape.clone();
            parameters[axis] = shape[axis].div_ceil(block as usize);
        }
    }
    if parameters.is_empty() && draw.chance(70) {
        // A power of two makes ties of whole numbers.
        let scale = draw.pick(&[2.0, 0.0078125, 0.01, 1.3, 4.0]);
        draw.next(Elements::Real(scale));
    } else {
        draw.next(Elements::Magnitudes { shape: parameters.clone() });
    }
    draw.data(&parameters);
}

fn name_output_type(draw: &mut Draw, name: &str) {
    if draw.has(name) && draw.chance(60) {
        let code = elements::element(draw.output_type()).code();
        draw.set(name, Attribute::Int(code));
    }
}

fn quantize(draw: &mut Draw) {
    scaled(draw);
    name_output_type(draw, "output_dtype");
    draw.flag("saturate");
    draw.int("precision", &[0, 1, 10, 16]);
}

fn dequantize(draw: &mut Draw) {
    scaled(draw);
    name_output_type(draw, "output_dtype");
}

fn dynamic_quantize(draw: &mut Draw) {
    unary(draw);
    draw.outputs(3);
}

/// An operand of a product, with the shape that its scale and its zero point have.
struct Factor {
    shape: Vec<usize>,
    parameters: Vec<usize>,
}

impl Factor {
    /// In a long product the operands lie at one end of their range and the zero points at the other, so that the sums
    /// pass 2^24.
    fn give(&self, draw: &mut Draw, is_long: bool, slot: usize, zero: usize) {
        let (mut values, mut zeros) =
            (Elements::Data { shape: self.shape.clone() }, Elements::Data { shape: self.parameters.clone() });
        if is_long && draw.input_type(slot).is_integer() {
            let least = if draw.input_type(slot) == DType::I8 { -128 } else { 0 };
            values = Elements::Between { shape: self.shape.clone(), low: least + 250, high: least + 255 };
            zeros = Elements::Between { shape: self.parameters.clone(), low: least, high: least + 2 };
        }
        draw.put(slot, values);
        if draw.schema.input(zero).is_some_and(|formal| !formal.is_optional()) || draw.chance(75) {
            draw.put(zero, zeros);
        }
    }
}

/// The operands of a product, and its number of terms.
type Product = ([Factor; 2], usize);

fn matrices(draw: &mut Draw) -> Product {
    let batch = Vec::from_iter(draw.shape(0..=2).iter().map(|&length| length.min(2)));
    let depth = if draw.chance(40) { draw.pick(&[258, 259, 300, 516, 517, 1031]) } else { draw.size() };
    let [rows, columns] = [3, 4].map(|most| draw.count(1..=most));
    let factors = [([rows, depth], [rows, 1], rows), ([depth, columns], [1, columns], columns)];
    let factors = factors.map(|(matrix, each, listed)| {
        if draw.chance(15) {
            return Factor { shape: vec![depth], parameters: Vec::new() };
        }
        let batch = draw.narrower(&batch);
        let parameters = match draw.below(4) {
            0 => Vec::new(),
            1 => vec![1],
            _ if batch.is_empty() => vec![listed],
            _ => [&batch[..], &each].concat(),
        };
        Factor { shape: [&batch[..], &matrix].concat(), parameters }
    });
    (factors, depth)
}

/// A long sum has many channels, or a window too large for even one.
fn convolution(draw: &mut Draw) -> Product {
    let (mut channels, (lengths, sizes)) = match draw.chance(15) {
        true => {
            let sizes = draw.pick(&[&[259][..], &[17, 16], &[600], &[2, 300]]).to_vec();
            let [strides, dilations] = ["strides", "dilations"].map(|name| {
                let items = Vec::from_iter(sizes.iter().map(|_| draw.count(1..=2)));
                draw.list(name, to_list(&items));
                items
            });
            let pads = (0..2 * sizes.len()).map(|_| draw.between(0..=1)).collect();
            draw.list("pads", pads);
            let length = |axis: usize| (sizes[axis] - 1) * dilations[axis] + 1 + strides[axis];
            (draw.count(1..=2), ((0..sizes.len()).map(length).collect(), sizes))
        }
        false => (draw.count(1..=3), windows(draw)),
    };
    let (taps, area): (usize, usize) = (sizes.iter().product(), lengths.iter().product());
    if area < 40 && draw.chance(50) {
        channels = draw.pick(&[258usize, 259, 600]).div_ceil(taps);
    }
    let groups = draw.int("group", &[1, 2]).unwrap_or(1) as usize;
    let [batch, filters] = [2, 2].map(|most| draw.count(1..=most));
    let image =
        Factor { shape: [&[batch, groups * channels], &lengths[..]].concat(), parameters: Vec::new() };
    let parameters = if draw.chance(50) { vec![groups * filters] } else { Vec::new() };
    (
        [image, Factor { shape: [&[groups * filters, channels], &sizes[..]].concat(), parameters }],
        channels * taps,
    )
}

fn integer_product(draw: &mut Draw, (factors, terms): Product) {
    for (slot, factor) in factors.iter().enumerate() {
        factor.give(draw, terms > 200, slot, 2 + slot);
    }
}

fn matmul_integer(draw: &mut Draw) {
    let product = matrices(draw);
    integer_product(draw, product);
}

fn conv_integer(draw: &mut Draw) {
    let product = convolution(draw);
    integer_product(draw, product);
}

/// The result's scale is such that few results saturate.
fn linear_product(draw: &mut Draw, (factors, terms): &Product) {
    draw.data_among(&[Unit, Positive, Moderate, Exact]);
    for (slot, factor) in [0, 3].into_iter().zip(factors) {
        factor.give(draw, false, slot, slot + 2);
        draw.put(slot + 1, Elements::Magnitudes { shape: factor.parameters.clone() });
    }
    let is_small = draw.case.data.kind() == Exact || !draw.input_type(0).is_integer();
    let scale = draw.pick(&[1.0, 0.7, 4.0]) * if is_small { 2.0 } else { 64.0 * (*terms as f32).sqrt() };
    draw.put(6, Elements::Real(scale));
    draw.put(7, Elements::Data { shape: Vec::new() });
}

fn qlinear_matmul(draw: &mut Draw) {
    let product = matrices(draw);
    linear_product(draw, &product);
}

fn qlinear_conv(draw: &mut Draw) {
    let product = convolution(draw);
    linear_product(draw, &product);
    draw.next(Elements::Between { shape: product.0[1].shape[..1].to_vec(), low: -3000, high: 3000 });
}

/// Sets how codes are packed. Gives their radix, their number in a group, and the bits of a group.
fn packing(draw: &mut Draw) -> (i64, usize, usize) {
    if draw.chance(50) {
        let bits = draw.count(1..=8);
        draw.set("bits", Attribute::Int(bits as i64));
        return (1 << bits, 1, bits);
    }
    let (radix, group) =
        draw.pick(&[(3, 5), (5, 3), (2, 8), (3, 1), (256, 4), (16, 4), (7, 11), (3, 39), (256, 7), (2, 62)]);
    draw.set("radix", Attribute::Int(radix));
    draw.set("group_size", Attribute::Int(group.into()));
    (radix, group as usize, (radix.pow(group) - 1).ilog2() as usize + 1)
}

fn pack(draw: &mut Draw) {
    let ((radix, ..), shape) = (packing(draw), draw.shape(1..=3));
    draw.axis(shape.len(), shape.len(), Some(-1));
    draw.next(Elements::Between { shape, low: 0, high: radix - 1 });
    name_output_type(draw, "output_type");
}

fn unpack(draw: &mut Draw) {
    let ((_, group, bits), mut shape) = (packing(draw), draw.shape(1..=3));
    let (axis, word) = (draw.axis(shape.len(), shape.len(), Some(-1)), 8 * draw.input_type(0).size());
    let count = shape[axis];
    shape[axis] = (count.div_ceil(group) * bits).div_ceil(word);
    draw.next(Elements::Between { shape, low: 0, high: (1 << word) - 1 });
    draw.next(Elements::Integer(count as i64));
}
