//! Layer and batch normalisation, `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with their gradients.
//!
//! All of it is worked in f32. The variance is the mean of the squared distances from the mean, taken in a second
//! pass, so it keeps its accuracy when the mean is large.

mod batch;
mod composed;
mod layer;

pub use batch::{
    Statistics, batch_norm, batch_norm_gradient, batch_norm_training_gradient, batch_statistics,
};
pub use layer::{layer_norm, layer_norm_gradient};

use super::operands::{check_float, check_operand};
use crate::error::{Error, Result};
use crate::graph::{Graph, Tensor};

/// The gradients of a normalisation's operands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NormGradients {
    /// Of `x`, in its type.
    pub input: Tensor,
    /// Of the scale, in its type.
    pub scale: Tensor,
    /// Of the bias, in the type of the scale.
    pub bias: Tensor,
}

/// Refuses a bad `epsilon`, and named parameters that are not floats of this shape.
fn check_parameters(
    graph: &Graph,
    what: &str,
    epsilon: f32,
    shape: &[usize],
    parameters: &[(&str, &Tensor)],
) -> Result<()> {
    if !(epsilon >= 0.0 && epsilon.is_finite()) {
        return Err(Error::invalid(
            what,
            format!("epsilon must be finite and not negative, but is {epsilon}"),
        ));
    }
    parameters.iter().try_for_each(|&(name, tensor)| {
        graph.check_tensor(tensor)?;
        check_float(what, tensor.dtype())?;
        check_operand(what, name, tensor, tensor.dtype(), shape)
    })
}
