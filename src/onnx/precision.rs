//! The precisions in which an f32 model can be computed.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::numeric::DType;

/// The type that [mixed precision](super::ImportOptions::precision) gives the operands of products. It prints and
/// parses as `f16`, `bf16`, `f8e4m3` or `f8e5m2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// IEEE binary16.
    F16,
    /// bfloat16.
    BF16,
    /// FP8 with 4 significant bits. Each operand has a scale, and what lies between products is bf16.
    F8E4M3,
    /// Likewise, with 3 significant bits.
    F8E5M2,
}

impl Precision {
    /// Every precision.
    pub const ALL: &[Self] = &[Self::F16, Self::BF16, Self::F8E4M3, Self::F8E5M2];

    fn row(self) -> (&'static str, DType, DType) {
        match self {
            Self::F16 => ("f16", DType::F16, DType::F16),
            Self::BF16 => ("bf16", DType::BF16, DType::BF16),
            Self::F8E4M3 => ("f8e4m3", DType::F8E4M3FN, DType::BF16),
            Self::F8E5M2 => ("f8e5m2", DType::F8E5M2, DType::BF16),
        }
    }

    /// Its name, as it prints.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// The type of a product's operands.
    pub fn operands(self) -> DType {
        self.row().1
    }

    /// The type of the other narrow tensors.
    pub fn activations(self) -> DType {
        self.row().2
    }

    pub(super) fn is_scaled(self) -> bool {
        self.operands() != self.activations()
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|precision| precision.name() == text).ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(Self::to_string)).join(", ");
            Error::invalid(
                format!("precision '{}'", text.escape_debug()),
                format!("it must be one of {names}"),
            )
        })
    }
}
