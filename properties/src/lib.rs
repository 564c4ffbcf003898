//! Properties that diff tensor kernels against f64 oracles, and the harness that runs them.
//!
//! A [`Property`] says how to generate a small serialisable case and how to check it. The harness does the rest:
//! seeding, threads, panics, shrinking, statistics, reports and replay. Run one property from a test with
//! [`assert_holds`], or many with a [`Campaign`]. [`all`] lists those that guard tilewright itself.

pub mod bound;
pub mod compare;
pub mod data;
mod device;
mod evaluate;
mod float;
mod harness;
pub mod kernels;
mod model;
mod onnx;
mod outline;
mod program;
mod random_model;
pub mod strategy;

pub use bound::Accuracy;
pub use float::Float;
pub use harness::{
    AnyProperty, Campaign, Check, Error, Failure, OutputStats, Property, PropertyStats, Report, SavedCase,
    assert_holds,
};
pub use onnx::{Answer, OnnxCase, on_runtime};

/// Lists each property once, for [`all`] and as a `#[test]` of its own name.
macro_rules! register {
    ($($name:ident => $property:expr,)*) => {
        /// Every property that guards tilewright.
        pub fn all() -> Vec<AnyProperty> {
            vec![$(AnyProperty::built_in($property)),*]
        }

        #[cfg(test)]
        mod holds {
            use super::*;
            $(
                #[test]
                fn $name() {
                    let property = AnyProperty::built_in($property);
                    assert_eq!(property.name(), stringify!($name));
                    assert_holds(property);
                }
            )*
        }
    };
}

register! {
    bounds => bound::soundness::Soundness,
    views_and_copies => kernels::views::Views,
    random => kernels::random::Random,
    rounding_stochastic => kernels::rounding::Neighbours,
    collective => kernels::collective::Collectives,
    gemm => kernels::Gemm::default(),
    elementwise_unary => kernels::elementwise::Elementwise::Unary,
    elementwise_binary => kernels::elementwise::Elementwise::Binary,
    elementwise_select => kernels::elementwise::Elementwise::Select,
    elementwise_cast => kernels::elementwise::Elementwise::Cast,
    scaled_add => kernels::elementwise::Elementwise::ScaledAdd,
    reduce => kernels::reduce::Reduce::Values,
    reduce_argmax => kernels::reduce::Reduce::Argmax,
    nonlinearity => kernels::nonlinearity::Nonlinearities::Forward,
    nonlinearity_gradient => kernels::nonlinearity::Nonlinearities::Gradient,
    softmax => kernels::softmax::Softmax::Forward,
    softmax_gradient => kernels::softmax::Softmax::Gradient,
    loss => kernels::Loss::default(),
    normalise => kernels::Normalise::default(),
    conv => kernels::conv::Conv::Forward,
    conv_data_gradient => kernels::conv::Conv::DataGradient,
    conv_weight_gradient => kernels::conv::Conv::WeightGradient,
    pool_max => kernels::pool::Pool::Max,
    pool_max_gradient => kernels::pool::Pool::MaxGradient,
    pool_average => kernels::pool::Pool::Average,
    pool_average_gradient => kernels::pool::Pool::AverageGradient,
    layer_norm => kernels::norm::Norm::Layer,
    layer_norm_gradient => kernels::norm::Norm::LayerGradient,
    batch_norm => kernels::norm::Norm::Batch,
    batch_norm_gradient => kernels::norm::Norm::BatchGradient,
    gather => kernels::gather::Gather::Forward,
    gather_gradient => kernels::gather::Gather::Gradient,
    model_gradient => model::gradient::Gradients,
    model_optimiser => model::optimiser::Optimisers,
    model_outlining => model::outlining::Outlining,
    replica_weights => model::replica::Weights,
    replica_labels => model::replica::Labels,
    replica_batches => model::replica::Batches,
    lstm_forward => kernels::Lstm::forward(kernels::lstm::Ours),
    lstm_backward => kernels::Lstm::backward(kernels::lstm::Ours),
    lstm_update => kernels::Lstm::update(kernels::lstm::Ours),
    lstm_training => kernels::Lstm::training(kernels::lstm::Ours),
    outline_exhaustive => outline::Outlining::Exhaustive,
    outline_fast => outline::Outlining::Fast,
    outline_keep_together => outline::Outlining::KeepTogether,
    model_random_inference => random_model::Models::Inference,
    model_random_training => random_model::Models::Training,
    model_random_gradients => random_model::Gradients,
    program => program::Programs::Whole,
    program_races => program::Programs::Races,
}
