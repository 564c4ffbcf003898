//! FP8 operands. A tensor is divided by a scale that brings its largest magnitude just within range, rounded to FP8,
//! and multiplied by the scale again in bf16. The scale is a power of two, so that last step is exact.

use std::f64::consts::LOG2_E;

use super::stored;
use crate::error::Result;
use crate::numeric::{Array, DType};

/// A tensor of zeros needs some scale too. Under this magnitude, the values are normal in bf16.
const LEAST_MAGNITUDE: f32 = 1e-25;

/// Adds nodes to a graph. Each method gives the name of the tensor that it makes.
pub(super) trait Nodes {
    fn node(&mut self, op_type: &str, inputs: &[&str], attribute: Option<(&str, i64)>) -> String;
    fn constant(&mut self, values: &Array) -> String;

    fn cast(&mut self, op_type: &str, x: &str, to: DType) -> String {
        self.node(op_type, &[x], Some(("to", to.format().onnx_code.into())))
    }

    fn with(&mut self, op_type: &str, x: &str, value: f64) -> String {
        let value = self.constant(&Array::scalar(value as f32));
        self.node(op_type, &[x, &value], None)
    }
}

/// Stored values in FP8, and their scale in bf16.
pub(super) fn stored(values: &Array, dtype: DType) -> Result<[Array; 2]> {
    let largest = f64::from(stored::largest(values)?.max(LEAST_MAGNITUDE));
    let scale = libm::exp2(libm::log2(largest / dtype.largest()).ceil());
    let steps = Vec::from_iter(values.as_slice::<f32>()?.iter().map(|&x| f64::from(x) / scale));
    Ok([Array::from_f64(dtype, values.shape(), &steps)?, Array::from_f64(DType::BF16, &[], &[scale])?])
}

/// The f32 tensor `x` after rounding, in bf16. Its scale follows its values on each run.
pub(super) fn rounded(nodes: &mut impl Nodes, x: &str, dtype: DType) -> Result<String> {
    let magnitudes = nodes.node("Abs", &[x], None);
    let largest = nodes.node("ReduceMax", &[&magnitudes], Some(("keepdims", 0)));
    let largest = nodes.with("Max", &largest, LEAST_MAGNITUDE.into());
    let ratio = nodes.with("Div", &largest, dtype.largest());
    let logarithm = nodes.node("Log", &[&ratio], None);
    let exponent = nodes.with("Mul", &logarithm, LOG2_E);
    let (exponent, two) = (nodes.node("Ceil", &[&exponent], None), nodes.constant(&Array::scalar(2.0f32)));
    let (scale, zero) =
        (nodes.node("Pow", &[&two, &exponent], None), nodes.constant(&Array::zeros(dtype, &[])?));
    let steps = nodes.node("QuantizeLinear", &[x, &scale, &zero], None);
    let scale = nodes.cast("Cast", &scale, DType::BF16);
    Ok(nodes.node("DequantizeLinear", &[&steps, &scale], None))
}

/// Likewise, with a gradient that passes the rounding unchanged. No gradient flows through integers, so the rounding is
/// of a copy made through them, and `x` enters as the zero that it differs from that copy by.
pub(super) fn rounded_for_training(nodes: &mut impl Nodes, x: &str, dtype: DType) -> Result<String> {
    let bits = nodes.cast("BitCast", x, DType::U32);
    let copy = nodes.cast("BitCast", &bits, DType::F32);
    let (rounded, zero) = (rounded(nodes, &copy, dtype)?, nodes.node("Sub", &[x, &copy], None));
    let zero = nodes.cast("Cast", &zero, DType::BF16);
    Ok(nodes.node("Add", &[&rounded, &zero], None))
}
