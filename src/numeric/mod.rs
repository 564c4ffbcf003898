//! Element types, host arrays, rounding, elementary functions and the random generator.

mod array;
mod dtype;
mod element;
mod encoding;
mod generator;
mod halves;
pub(crate) mod math;
mod number;
mod rounding;
mod simd;

pub use array::Array;
pub(crate) use array::{element_count, swap_if_big_endian};
pub use dtype::DType;
pub(crate) use dtype::{Integer, Kind};
pub use element::{Element, fp8};
pub(crate) use element::{with_element, with_integer};
pub(crate) use encoding::{Encoding, integer_rounded_to_odd, rounded_to_odd};
pub use generator::Generator;
pub(crate) use number::Number;
pub(crate) use rounding::{Narrowing, widen, widen_one};
pub use rounding::{Overflow, Rounding};
pub(crate) use simd::Simd;
