//! The table of number formats. Code asks a type's row, and never compares it with one narrow type.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::encoding::{Encoding, Specials};
use crate::error::{Error, Result};

/// All that the library knows of an element type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    name: &'static str,
    /// The name in NumPy, or in `ml_dtypes` for a type that NumPy lacks.
    pub numpy_name: &'static str,
    /// The number in ONNX's `TensorProto.DataType`.
    pub onnx_code: i32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// The float that codelets compute in.
    Single,
    /// A float that is widened to f32 for computing, and rounded again as the engine's options say.
    Narrow(Narrow),
    /// A float that only the host's arrays hold.
    Double,
    Integer(Integer),
    Bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Narrow {
    pub encoding: Encoding,
    /// Whether it can only be moved, cast and multiplied in a product, whose result is f32.
    pub storage_only: bool,
    /// The type, besides f32, that a model may ask to have its products' partial sums in.
    pub partials: DType,
    /// The type whose vector width and matrix rates it is charged.
    pub charged_as: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl Integer {
    /// How a bool is read.
    pub const BYTE: Self = Self { bits: 8, signed: false };

    /// The least value and the greatest.
    pub fn limits(self) -> [i128; 2] {
        let least = if self.signed { -(1 << (self.bits - 1)) } else { 0 };
        [least, least + (1 << self.bits) - 1]
    }
}

const fn half(encoding: Encoding, partials: DType) -> Kind {
    Kind::Narrow(Narrow { encoding, storage_only: false, partials, charged_as: DType::F16 })
}

const fn quarter(encoding: Encoding) -> Kind {
    Kind::Narrow(Narrow { encoding, storage_only: true, partials: DType::F16, charged_as: DType::F16 })
}

const fn signed(bits: u32) -> Kind {
    Kind::Integer(Integer { bits, signed: true })
}

const fn unsigned(bits: u32) -> Kind {
    Kind::Integer(Integer { bits, signed: false })
}

macro_rules! formats {
    ($($(#[$doc:meta])* $dtype:ident: $name:literal, $numpy_name:literal, $onnx_code:literal, $kind:expr;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* #[serde(rename = $name)] $dtype,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$dtype),*];

            #[inline]
            pub(crate) const fn format(self) -> &'static Format {
                const ROWS: &[Format] =
                    &[$(Format { name: $name, numpy_name: $numpy_name, onnx_code: $onnx_code, kind: $kind }),*];
                &ROWS[self as usize]
            }
        }
    };
}

// The variant, its name, NumPy's name, ONNX's code, and its values. A new row goes last, as types have an order.
formats! {
    /// IEEE binary32.
    F32: "f32", "float32", 1, Kind::Single;
    /// IEEE binary16.
    F16: "f16", "float16", 10, half(Encoding::BINARY16, DType::F16);
    /// An unsigned byte.
    U8: "u8", "uint8", 2, unsigned(8);
    /// A signed 32-bit integer.
    I32: "i32", "int32", 6, signed(32);
    /// An unsigned 32-bit integer.
    U32: "u32", "uint32", 12, unsigned(32);
    /// A signed 64-bit integer.
    I64: "i64", "int64", 7, signed(64);
    /// A truth value, stored as a byte that is 0 or 1.
    Bool: "bool", "bool", 9, Kind::Bool;
    /// bfloat16: the range of f32, with 8 significant bits.
    BF16: "bf16", "bfloat16", 16, half(Encoding::new(8, 7, 127, Specials::Ieee), DType::BF16);
    /// FP8 with 4 significant bits, up to 448. It has no infinity.
    F8E4M3FN: "f8e4m3fn", "float8_e4m3fn", 17, quarter(Encoding::new(4, 3, 7, Specials::NanAtTop));
    /// FP8 with 4 significant bits, up to 240. It has no infinity and no -0.
    F8E4M3FNUZ: "f8e4m3fnuz", "float8_e4m3fnuz", 18, quarter(Encoding::new(4, 3, 8, Specials::NanForMinusZero));
    /// FP8 with 3 significant bits, up to 57344.
    F8E5M2: "f8e5m2", "float8_e5m2", 19, quarter(Encoding::new(5, 2, 15, Specials::Ieee));
    /// FP8 with 3 significant bits, up to 57344. It has no infinity and no -0.
    F8E5M2FNUZ: "f8e5m2fnuz", "float8_e5m2fnuz", 20, quarter(Encoding::new(5, 2, 16, Specials::NanForMinusZero));
    /// A signed byte.
    I8: "i8", "int8", 3, signed(8);
    /// A signed 16-bit integer.
    I16: "i16", "int16", 5, signed(16);
    /// An unsigned 16-bit integer.
    U16: "u16", "uint16", 4, unsigned(16);
    /// An unsigned 64-bit integer.
    U64: "u64", "uint64", 13, unsigned(64);
    /// IEEE binary64, for the host's arrays alone. Graphs and models refuse it.
    F64: "f64", "float64", 11, Kind::Double;
}

impl DType {
    /// Its short name, as it prints.
    pub const fn name(self) -> &'static str {
        self.format().name
    }

    /// Its name in NumPy, or in `ml_dtypes` for a type that NumPy lacks.
    pub const fn numpy_name(self) -> &'static str {
        self.format().numpy_name
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self.format().kind {
            Kind::Single => 4,
            Kind::Narrow(narrow) => narrow.encoding.size(),
            Kind::Double => 8,
            Kind::Integer(integer) => integer.bits as usize / 8,
            Kind::Bool => 1,
        }
    }

    /// Whether this is a floating type, of any width.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.format().kind, Kind::Single | Kind::Narrow(_) | Kind::Double)
    }

    /// Whether this is an integer type. `Bool` is not one.
    pub fn is_integer(self) -> bool {
        matches!(self.format().kind, Kind::Integer(_))
    }

    /// Whether this is a float that the device can only move, cast and multiply in a product, as FP8 is.
    pub fn is_storage_only(self) -> bool {
        self.narrow().is_some_and(|narrow| narrow.storage_only)
    }

    /// Whether this is a float that every floating kernel takes: f32, f16 or bf16.
    pub fn is_working_float(self) -> bool {
        self.is_float() && !self.is_storage_only() && self.on_device() == self
    }

    /// Set for the floats to which results are rounded as the engine's options say.
    #[inline]
    pub(crate) const fn narrow(self) -> Option<&'static Narrow> {
        match &self.format().kind {
            Kind::Narrow(narrow) => Some(narrow),
            Kind::Single | Kind::Double | Kind::Integer(_) | Kind::Bool => None,
        }
    }

    /// The least and the greatest value of an integer type, or of bool.
    pub(crate) fn integer_limits(self) -> Option<[i128; 2]> {
        match self.format().kind {
            Kind::Integer(integer) => Some(integer.limits()),
            Kind::Bool => Some([0, 1]),
            Kind::Single | Kind::Narrow(_) | Kind::Double => None,
        }
    }

    /// The type that stands for this one on the device.
    pub(crate) fn on_device(self) -> Self {
        if matches!(self.format().kind, Kind::Double) { Self::F32 } else { self }
    }

    /// Refuses a type that only the host has.
    pub(crate) fn check_on_device(self, what: impl fmt::Display) -> Result<()> {
        if self.on_device() != self {
            return Err(Error::dtype(
                what.to_string(),
                format!("the device has no {self}; use {}", self.on_device()),
            ));
        }
        Ok(())
    }

    /// Refuses a type that can only be stored.
    pub(crate) fn check_computable(self, what: impl fmt::Display) -> Result<()> {
        if self.is_storage_only() {
            let cause = format!("{self} is only for storing and for the operands of products; cast it first");
            return Err(Error::dtype(what.to_string(), cause));
        }
        Ok(())
    }

    /// Refuses any type but a [working float](Self::is_working_float).
    pub(crate) fn check_working_float(self, what: &str) -> Result<()> {
        if !self.is_float() {
            return Err(Error::dtype(what, format!("it takes f32, f16 or bf16, not {self}")));
        }
        self.check_computable(what)
    }

    /// The type of a product of such operands.
    pub(crate) fn of_product(self) -> Self {
        if self.is_storage_only() { Self::F32 } else { self }
    }

    /// The type whose rates this one is charged.
    pub(crate) fn charged_as(self) -> Self {
        self.narrow().map_or(self, |narrow| narrow.charged_as)
    }

    /// The greatest finite value on the device.
    pub(crate) fn largest(self) -> f64 {
        match (self.narrow(), self.integer_limits()) {
            (Some(narrow), _) => narrow.encoding.largest().into(),
            (_, Some([_, greatest])) => greatest as f64,
            _ => f32::MAX.into(),
        }
    }

    /// The least positive value that a float holds with all its bits.
    pub(crate) fn least_normal(self) -> f64 {
        self.narrow().map_or(f32::MIN_POSITIVE, |narrow| narrow.encoding.least_normal()).into()
    }

    /// The least positive value of a float that is not subnormal in f32.
    pub(crate) fn tiny(self) -> f32 {
        self.narrow().map_or(0.0, |narrow| narrow.encoding.decode(1)).max(f32::MIN_POSITIVE)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.format().name)
    }
}
