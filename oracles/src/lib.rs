//! Double-precision references for tilewright's kernels.
//!
//! Each module states one kernel in plain loops, to be read against its equations; none is written for speed.
//! They share these conventions:
//!
//! - Arrays are taken by reference, in any memory order, and results are new arrays.
//! - Nothing is rounded to a device type. Pass inputs that are rounded already, and see [`rounding`].
//! - A `gradient` function takes `dy`, the gradient of some scalar at the output, and gives that scalar's
//!   gradient at the inputs.
//! - Shapes that do not fit together panic, as in ndarray. Bad *data*, such as a label, is an [`OutOfRange`].
//! - Corner cases follow ONNX. Transcendentals are `libm`'s, so every host gives the same bits.
//!
//! ```
//! use ndarray::array;
//! use tilewright_oracles::{gemm, rounding::Precision};
//!
//! let product = gemm::matmul(&array![[1.0, 2048.0]], &array![[1.0], [1.0]]);
//! assert_eq!(product, array![[2049.0]]);
//! assert_eq!(Precision::F16.round(product[[0, 0]]), 2048.0);
//! ```

pub mod collective;
pub mod conv;
pub mod cumulate;
pub mod elementwise;
mod error;
pub mod finite_difference;
pub mod gather;
pub mod gemm;
pub mod image;
pub mod indexing;
pub mod integer;
pub mod loss;
pub mod lstm;
pub mod nonlinearity;
pub mod norm;
#[doc(hidden)]
pub mod onnx;
pub mod optimiser;
pub mod outline;
pub mod pool;
pub mod random;
pub mod reduce;
pub mod rounding;
pub mod softmax;
#[cfg(test)]
mod testing;
pub mod top_k;
mod window;

pub use error::OutOfRange;
pub use window::Window;
