//! An activation over the hidden axis.

use crate::nonlinearity::Nonlinearity;
use crate::softmax::{softmax, softmax_gradient};
use ndarray::Array1;

/// A function of one row's hidden units.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Each unit on its own. The backward pass needs [`Nonlinearity::derivative_from_output`] to have an
    /// answer.
    Pointwise(Nonlinearity),
    /// A softmax over the units.
    Softmax,
}

impl From<Nonlinearity> for Activation {
    fn from(function: Nonlinearity) -> Self {
        Self::Pointwise(function)
    }
}

impl Activation {
    pub(super) fn apply(self, z: &Array1<f64>) -> Array1<f64> {
        match self {
            Self::Pointwise(function) => z.mapv(|z| function.apply(z)),
            Self::Softmax => softmax(z, 0),
        }
    }

    /// The gradient at the argument, from the saved result `y` and the gradient there.
    pub(super) fn back(self, y: &Array1<f64>, dy: &Array1<f64>) -> Array1<f64> {
        match self {
            Self::Pointwise(function) => {
                dy * y.mapv(|y| function.derivative_from_output(y).expect("the output must settle the slope"))
            }
            Self::Softmax => softmax_gradient(y, dy, 0),
        }
    }
}
