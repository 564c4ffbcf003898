//! Element types, host arrays, rounding, elementary functions and the random generator.

mod array;
mod dtype;
mod generator;
mod halves;
pub(crate) mod math;
mod rounding;
mod simd;

pub use array::Array;
pub(crate) use array::{element_count, swap_if_big_endian};
pub(crate) use dtype::with_element;
pub use dtype::{DType, Element};
pub use generator::Generator;
pub(crate) use halves::widen;
pub(crate) use rounding::narrow;
pub use rounding::{Overflow, Rounding};
pub(crate) use simd::Simd;
