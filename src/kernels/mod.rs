//! Planners and codelets for the common operations.
//!
//! A kernel adds variables and compute sets to a graph, and steps to a program. Its operands may be any mapped
//! views; it chooses the layout of what it returns. Floating-point codelets widen to f32, compute in f32 and
//! round once to the output type. How a sum is split depends on shapes, types and the target, never on where
//! the operands lie.

mod activation;
pub(crate) mod bit_cast;
mod blocks;
pub(crate) mod collective;
pub(crate) mod conv;
mod cost;
mod cumulate;
mod descent;
pub(crate) mod elementwise;
pub(crate) mod gather;
pub(crate) mod gemm;
mod indexing;
mod jobs;
mod lanes;
mod long_rows;
pub(crate) mod loss;
pub(crate) mod lstm;
pub(crate) mod norm;
pub(crate) mod normalise;
mod operands;
mod passes;
pub(crate) mod pool;
pub(crate) mod random;
mod rearrange;
pub(crate) mod reduce;
mod segments;
mod sharing;
mod signature;
pub(crate) mod softmax;
mod stack;
mod top_k;
mod window;

pub use activation::Activation;
pub use collective::{Collective, Groups, all_gather, all_reduce, reduce_scatter};
pub use conv::{Conv, add_conv_input, add_conv_weights, conv, conv_data_gradient, conv_weight_gradient};
pub use cumulate::{Cumulation, cumulate};
pub(crate) use descent::{Decay, Descent, DescentFields, Rule, descend};
pub use elementwise::{
    Binary, Scale, Unary, activate, activate_in_place, activation_gradient, activation_gradient_from_output,
    binary, binary_in_place, cast, cast_into, fill, scaled_add, select, select_in_place, unary,
    unary_in_place,
};
pub use gather::{add_gather_table, gather, gather_gradient};
pub use gemm::{Gemm, add_matmul_left, add_matmul_right, gemm, matmul};
pub(crate) use indexing::Indexed;
pub use indexing::{Merge, gather_nd, scatter_nd};
pub use loss::{Loss, LossOutputs, MASKED_LABEL, loss};
pub use lstm::{
    Gate, Lstm, LstmActivation, LstmCell, LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved,
    LstmState, LstmWeights,
};
pub use norm::{
    NormGradients, Statistics, batch_norm, batch_norm_gradient, batch_norm_training_gradient,
    batch_statistics, layer_norm, layer_norm_gradient,
};
pub(crate) use normalise::normalised_type;
pub use normalise::{add_image_input, normalise_image};
pub(crate) use operands::broadcast_shapes;
pub use pool::{
    Pool, average_pool, average_pool_gradient, max_pool, max_pool_gradient, max_pool_with_indices,
};
pub use random::{
    Distribution, Randomness, add_generator_state, dropout, load_generators, random, save_generators,
    seed_generators,
};
pub(crate) use rearrange::reshaped;
pub use reduce::{Reduction, argmax, reduce};
pub use sharing::{RowShares, add_elementwise_vertices};
pub use softmax::{log_softmax, log_softmax_gradient, softmax, softmax_gradient};
pub(crate) use stack::Stack;
pub use top_k::top_k;
pub use window::Window;

/// Elementary functions for codelets. Unlike the standard library's, they give the same bits on every host.
///
/// Each states its error in u, which is 2^-24 of the result; a subnormal result may be off by 2^-149 more.
pub mod math {
    pub use crate::numeric::math::{erf, exp, ln, sigmoid, tanh};
}
