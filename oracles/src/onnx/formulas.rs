//! The layers: those that have a formula on real numbers, and those that move or count exactly.

use ndarray::ArrayD;

use super::real::{Real, Reals};
use super::tensor::from_floats;
use super::{
    Node, Number, Result, Values, attention, invalid, norms, packing, quantised, resize, sampling, signal,
    stateful, transposed, windows,
};

impl Node {
    /// The outputs by the formula of the specification's text, in any arithmetic.
    ///
    /// # Errors
    /// If the node means nothing, or its operator has no formula here, as one that only moves elements has not.
    pub fn formula<T: Real>(&self) -> Reals<T> {
        let only = match self.schema().operator() {
            "AffineGrid" => sampling::affine_grid(self),
            "Attention" => return attention::attention(self),
            "BatchNormalization" if self.flag("training_mode")? => return norms::batch_in_training(self),
            "BlackmanWindow" | "HammingWindow" | "HannWindow" => signal::window(self),
            "CausalConvWithState" => return stateful::causal_conv(self),
            "Col2Im" => transposed::col2im(self, &self.reals(0)?, |terms| T::sum(terms.iter().copied())),
            "ConvTranspose" => transposed::conv_transpose(self),
            "DequantizeLinear" => quantised::dequantize(self),
            "DFT" => signal::dft(self),
            "GlobalLpPool" => norms::global_lp_pool(self),
            "GridSample" if !self.picks() => sampling::interpolated(self),
            "GroupedMatMul" => attention::grouped_matmul(self),
            "GroupNormalization" => norms::by_group(self, self.count("num_groups")?),
            "GRU" | "RNN" => return stateful::recurrent(self),
            "InstanceNormalization" => norms::by_group(self, *self.input(0)?.shape().get(1).unwrap_or(&0)),
            "LinearAttention" => return stateful::linear_attention(self),
            "LpNormalization" => norms::lp(self),
            "LpPool" => windows::lp_pool(self),
            "LRN" => norms::local_response(self),
            "MeanVarianceNormalization" => norms::mean_variance(self),
            "Resize" | "Upsample" if !self.picks() => resize::interpolated(self),
            "RMSNormalization" => norms::rms(self),
            "RotaryEmbedding" => attention::rotary_embedding(self),
            "STFT" => signal::stft(self),
            other => Err(invalid(format!("{other} has no oracle"))),
        };
        Ok(vec![only?])
    }

    /// Whether it reads the nearest element, and so only moves values.
    pub fn picks(&self) -> bool {
        self.text("mode") == Ok("nearest")
    }
}

/// The text does not say how precisely an integer result is worked out. So it is open where an error of a small share
/// of the `largest` term would change it.
fn settled(node: &Node, largest: f64, whole: fn(f64) -> f64) -> Result<Values> {
    let (values, slack): (ArrayD<f64>, _) = (node.formula()?.remove(0), largest * libm::exp2(-14.0));
    Ok(values
        .mapv(|x| if whole(x - slack) == whole(x + slack) { Number::Float(whole(x)) } else { Number::Open }))
}

pub(super) fn apply(node: &Node) -> Result<Vec<Values>> {
    let is_whole = !node.output_type(0)?.is_float();
    let largest = || Ok(node.floats(0)?.fold(0.0, |most: f64, x| most.max(x.abs())));
    let only = match node.schema().operator() {
        "BlackmanWindow" | "HammingWindow" | "HannWindow" if is_whole => settled(node, 1.0, f64::trunc),
        "CenterCropPad" => resize::center_crop_pad(node),
        "Col2Im" if is_whole => {
            let sum = |terms: &[Number]| terms.iter().copied().fold(Number::Integer(0), Number::plus);
            transposed::col2im(node, node.input(0)?.values(), sum)
        }
        "ConvInteger" => quantised::conv_integer(node),
        "DynamicQuantizeLinear" => return quantised::dynamic_quantize(node),
        "GlobalMaxPool" => norms::global_max_pool(node),
        "GridSample" if node.picks() => sampling::nearest(node),
        "GridSample" if is_whole => settled(node, largest()?, f64::trunc),
        "MatMulInteger" => quantised::matmul_integer(node),
        "MaxUnpool" => transposed::max_unpool(node),
        "Pack" => packing::pack(node),
        "QLinearConv" => quantised::qlinear_conv(node),
        "QLinearMatMul" => quantised::qlinear_matmul(node),
        "QuantizeLinear" => quantised::quantize(node),
        "Resize" | "Upsample" if node.picks() => resize::nearest(node),
        "Resize" | "Upsample" if is_whole => settled(node, largest()?, f64::round),
        "Unpack" => packing::unpack(node),
        _ => return Ok(node.formula()?.iter().map(from_floats).collect()),
    };
    Ok(vec![only?])
}
