//! The rows of the table of operators for layers.

use super::node::{Made, Node};
use super::rule::Slot::{Data, Setting, Statistic};
use super::rule::{Half, Known, Rule, Slot, any, flag, of, one_of, until};
use super::{
    attention, experts, layers, lstm, norms, packing, pools, quantised, recurrent, reductions, resize,
    sampling, signal, stateful, transposed,
};

type Build = fn(&mut Node) -> Made;

pub(super) fn rule(operator: &str) -> Option<Rule> {
    [products, windows, normalisations, recurrences, images, quantisation, signals]
        .into_iter()
        .find_map(|family| family(operator))
}

fn windowed(slots: &'static [Slot], more: &[Known], build: Build) -> Rule {
    let auto_pad = one_of("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);
    of(slots, &[&[auto_pad, any("kernel_shape"), any("pads"), any("strides")], more].concat(), build)
}

const FILTERING: &[Known] = &[any("dilations"), any("group")];

/// A float to compute in. All are computed in f32.
const fn precision(name: &'static str) -> Known {
    one_of(name, &["1", "10", "11", "16"])
}

fn products(operator: &str) -> Option<Rule> {
    Some(match operator {
        "MatMul" => of(&[Data; 2], &[], layers::matmul),
        "Gemm" => of(&[Data; 3], &[any("alpha"), any("beta"), any("transA"), any("transB")], layers::gemm),
        "GroupedMatMul" => of(&[Data; 4], &[any("transB")], experts::grouped_matmul).since(29),
        "Attention" => {
            let attributes = [
                flag("is_causal"),
                any("kv_num_heads"),
                any("left_window_size").since(25),
                any("q_num_heads"),
                one_of("qk_matmul_output_mode", &["0", "1", "2", "3"]),
                any("right_window_size").since(25),
                any("scale"),
                any("softcap"),
                precision("softmax_precision"),
            ];
            of(&[Data; 7], &attributes, attention::attention).since(23).half(Half::UnlessMixed)
        }
        "RotaryEmbedding" => {
            let attributes = [flag("interleaved"), any("num_heads"), any("rotary_embedding_dim")];
            of(&[Data; 4], &attributes, attention::rotary_embedding).since(23)
        }
        _ => return None,
    })
}

fn windows(operator: &str) -> Option<Rule> {
    let pool = |ceil_since, dilations_since, own, build| {
        let attributes = [flag("ceil_mode").since(ceil_since), any("dilations").since(dilations_since), own];
        windowed(&[Data], &attributes, build)
    };
    Some(match operator {
        "Conv" => windowed(&[Data; 3], FILTERING, layers::conv),
        "ConvTranspose" => {
            let attributes = [FILTERING, &[any("output_padding"), any("output_shape")]].concat();
            windowed(&[Data; 3], &attributes, transposed::conv_transpose)
        }
        "Col2Im" => {
            let attributes = [any("dilations"), any("pads"), any("strides")];
            of(&[Data, Setting, Setting], &attributes, transposed::col2im).since(18)
        }
        "MaxPool" => pool(10, 10, flag("storage_order").since(8), layers::max_pool),
        "AveragePool" => pool(10, 19, flag("count_include_pad"), layers::average_pool),
        "LpPool" => pool(18, 18, any("p"), pools::lp_pool),
        "MaxUnpool" => {
            let attributes = [any("kernel_shape"), any("pads"), any("strides")];
            of(&[Data, Data, Setting], &attributes, pools::max_unpool).since(9)
        }
        "GlobalAveragePool" => of(&[Data], &[], reductions::global_average),
        "GlobalMaxPool" => of(&[Data], &[], pools::global_max_pool),
        "GlobalLpPool" => of(&[Data], &[any("p")], pools::global_lp_pool),
        _ => return None,
    })
}

fn normalisations(operator: &str) -> Option<Rule> {
    let (axis, epsilon, stash_type) = (any("axis"), any("epsilon"), precision("stash_type"));
    Some(match operator {
        "BatchNormalization" => {
            let attributes = [epsilon, any("momentum"), until(9, "spatial"), flag("training_mode").since(14)];
            let rule = of(&[Data, Data, Data, Statistic, Statistic], &attributes, layers::batch_norm);
            rule.half(Half::UnlessMixed)
        }
        "LayerNormalization" => of(&[Data; 3], &[axis, epsilon, stash_type], layers::layer_norm).since(17),
        "RMSNormalization" => {
            of(&[Data; 2], &[axis, epsilon, stash_type], norms::rms_norm).since(23).half(Half::UnlessMixed)
        }
        "InstanceNormalization" => of(&[Data; 3], &[epsilon], norms::instance_norm),
        "GroupNormalization" => {
            of(&[Data; 3], &[epsilon, any("num_groups"), stash_type.since(21)], norms::group_norm).since(18)
        }
        "LpNormalization" => of(&[Data], &[axis, one_of("p", &["1", "2"])], norms::lp_norm),
        "MeanVarianceNormalization" => {
            of(&[Data], &[any("axes"), epsilon.since(29)], norms::mean_variance_norm).since(9)
        }
        "LRN" => of(&[Data], &["alpha", "beta", "bias", "size"].map(any), norms::local_response_norm),
        _ => return None,
    })
}

fn recurrences(operator: &str) -> Option<Rule> {
    let recurrent = |slots, own: &[Known], build| {
        let shared = ["activation_alpha", "activation_beta", "activations", "clip", "hidden_size"].map(any);
        let direction = one_of("direction", &["forward", "reverse", "bidirectional"]);
        of(slots, &[&shared[..], &[direction, flag("layout").since(14)], own].concat(), build)
    };
    Some(match operator {
        "LSTM" => recurrent(&[Data; 8], &[flag("input_forget")], lstm::lstm),
        "GRU" => recurrent(&[Data; 6], &[any("linear_before_reset")], recurrent::gru),
        "RNN" => recurrent(&[Data; 6], &[], recurrent::rnn),
        "LinearAttention" => {
            let attributes = [
                any("chunk_size"),
                any("kv_num_heads"),
                any("q_num_heads"),
                any("scale"),
                one_of("update_rule", &["linear", "gated", "delta", "gated_delta"]),
                any("v_num_heads").since(29),
            ];
            of(&[Data; 6], &attributes, stateful::linear_attention).since(27).half(Half::UnlessMixed)
        }
        "CausalConvWithState" => {
            let attributes = [one_of("activation", &["none", "silu", "swish"]), any("dilation").since(29)];
            of(&[Data; 4], &attributes, stateful::causal_conv).since(27)
        }
        _ => return None,
    })
}

fn images(operator: &str) -> Option<Rule> {
    const COORDINATES: &[&str] = &[
        "align_corners",
        "asymmetric",
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_crop_and_resize",
        "tf_half_pixel_for_nn",
    ];
    Some(match operator {
        "Resize" => {
            let attributes = [
                flag("antialias").since(18),
                any("axes").since(18),
                one_of("coordinate_transformation_mode", COORDINATES).since(11),
                any("cubic_coeff_a").since(11),
                flag("exclude_outside").since(11),
                any("extrapolation_value").since(11),
                one_of("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"]).since(18),
                one_of("mode", &["nearest", "linear", "cubic"]),
                one_of("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
                    .since(11),
            ];
            of(&[Data, Setting, Setting, Setting], &attributes, resize::resize).since(10)
        }
        "Upsample" => of(
            &[Data, Setting],
            &[one_of("mode", &["nearest", "linear"]), until(9, "scales")],
            resize::resize,
        ),
        "CenterCropPad" => of(&[Data, Setting], &[any("axes")], resize::center_crop_pad).since(18),
        "GridSample" => {
            let attributes = [
                flag("align_corners"),
                one_of("mode", &["nearest", "linear", "bilinear", "cubic", "bicubic"]),
                one_of("padding_mode", &["zeros", "border", "reflection"]),
            ];
            of(&[Data; 2], &attributes, sampling::grid_sample).since(16)
        }
        "AffineGrid" => of(&[Data, Setting], &[flag("align_corners")], sampling::affine_grid).since(20),
        _ => return None,
    })
}

fn quantisation(operator: &str) -> Option<Rule> {
    let (axis, block_size) = (any("axis").since(13), any("block_size").since(21));
    let codes = ["axis", "bits", "group_size", "radix"].map(any);
    let rule = match operator {
        "QuantizeLinear" => {
            let own = [any("output_dtype").since(21), any("precision").since(23), flag("saturate").since(19)];
            of(&[Data; 3], &[&[axis, block_size], &own[..]].concat(), quantised::quantize).since(10)
        }
        "DequantizeLinear" => {
            of(&[Data; 3], &[axis, block_size, any("output_dtype").since(23)], quantised::dequantize)
                .since(10)
        }
        "DynamicQuantizeLinear" => of(&[Data], &[], quantised::dynamic_quantize).since(11),
        "MatMulInteger" => of(&[Data; 4], &[], quantised::matmul_integer).since(10),
        "QLinearMatMul" => of(&[Data; 8], &[], quantised::qlinear_matmul).since(10),
        "ConvInteger" => windowed(&[Data; 4], FILTERING, quantised::conv_integer).since(10),
        "QLinearConv" => windowed(&[Data; 9], FILTERING, quantised::qlinear_conv).since(10),
        "Pack" => of(&[Data], &[&codes[..], &[any("output_type")]].concat(), packing::pack).since(29),
        "Unpack" => of(&[Data, Setting], &codes, packing::unpack).since(29),
        _ => return None,
    };
    // Scales are often below f16's normal range.
    Some(rule.half(Half::Never))
}

fn signals(operator: &str) -> Option<Rule> {
    let window = |own: &[Known], build| {
        of(&[Setting], &[&[any("output_datatype"), flag("periodic")], own].concat(), build)
    };
    let rule = match operator {
        "HannWindow" => window(&[], signal::hann_window),
        "HammingWindow" => window(&[any("alpha").since(29), any("beta").since(29)], signal::hamming_window),
        "BlackmanWindow" => window(&[], signal::blackman_window),
        "DFT" => of(
            &[Data, Setting, Setting],
            &[until(20, "axis"), flag("inverse"), flag("onesided")],
            signal::dft,
        ),
        "STFT" => of(&[Data, Setting, Data, Setting], &[flag("onesided")], signal::stft),
        _ => return None,
    };
    Some(rule.since(17))
}
