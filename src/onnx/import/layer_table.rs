//! The rows of the table of operators for layers.

use super::rule::Slot::{Data, Statistic};
use super::rule::{Known, Rule, any, flag, of, one_of};
use super::{layers, lstm, reductions};

pub(super) fn rule(operator: &str) -> Option<Rule> {
    let windowed = |slots, more: &[Known], build| {
        let auto_pad = one_of("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);
        of(slots, &[&[auto_pad, any("kernel_shape"), any("pads"), any("strides")], more].concat(), build)
    };
    let ceil_mode = flag("ceil_mode").since(10);
    Some(match operator {
        "MatMul" => of(&[Data; 2], &[], layers::matmul),
        "Gemm" => of(&[Data; 3], &[any("alpha"), any("beta"), any("transA"), any("transB")], layers::gemm),
        "Conv" => windowed(&[Data; 3], &[any("dilations"), any("group")], layers::conv),
        "MaxPool" => windowed(
            &[Data],
            &[ceil_mode, any("dilations").since(10), flag("storage_order")],
            layers::max_pool,
        ),
        "AveragePool" => windowed(
            &[Data],
            &[ceil_mode, any("dilations").since(19), flag("count_include_pad")],
            layers::average_pool,
        ),
        "GlobalAveragePool" => of(&[Data], &[], reductions::global_average),
        // The momentum only bears on training mode.
        "BatchNormalization" => of(
            &[Data, Data, Data, Statistic, Statistic],
            &[any("epsilon"), any("momentum"), one_of("training_mode", &["0"]).since(14)],
            layers::batch_norm,
        ),
        "LayerNormalization" => {
            of(&[Data; 3], &[any("axis"), any("epsilon"), one_of("stash_type", &["1"])], layers::layer_norm)
                .since(17)
        }
        "LSTM" => of(
            &[Data; 8],
            &[
                any("activation_alpha"),
                any("activation_beta"),
                any("activations"),
                any("clip"),
                one_of("direction", &["forward", "reverse", "bidirectional"]),
                any("hidden_size"),
                flag("input_forget"),
                flag("layout").since(14),
            ],
            lstm::lstm,
        ),
        _ => return None,
    })
}
