//! Planners and codelets for the common operations.
//!
//! A kernel adds variables and compute sets to a graph, and steps to a program. Its operands may be any mapped
//! views; it chooses the layout of what it returns. Floating-point codelets widen to f32, compute in f32 and
//! round once to the output type. How a sum is split depends on shapes, types and the target, never on where
//! the operands lie.

mod activation;
mod collective;
mod elementwise;
mod gemm;
mod lanes;
mod loss;
mod normalise;
mod operands;
mod random;
mod reduce;
mod softmax;

pub use activation::Activation;
pub use collective::{Collective, Groups, all_gather, all_reduce, reduce_scatter};
pub use elementwise::{
    Binary, Scale, Unary, activate, activate_in_place, activation_gradient, activation_gradient_from_output,
    binary, binary_in_place, cast, cast_into, fill, scaled_add, select, select_in_place, unary,
    unary_in_place,
};
pub use gemm::{Gemm, add_matmul_left, add_matmul_right, gemm, matmul};
pub use loss::{Loss, LossOutputs, MASKED_LABEL, loss};
pub use normalise::{add_image_input, normalise_image};
pub(crate) use operands::broadcast_shapes;
pub use random::{
    Distribution, Randomness, add_generator_state, dropout, load_generators, random, save_generators,
    seed_generators,
};
pub use reduce::{Reduction, argmax, reduce};
pub use softmax::{log_softmax, log_softmax_gradient, softmax, softmax_gradient};
