//! How wrong an output is. A slip in the last place and a wrong formula are different bugs, though one heading fits both.

use std::fmt;

/// An error of up to this many bounds is one of rounding.
const NEAR: f64 = 10.0;
/// A gross error is at least this share of the value, or of 1 if the value is smaller. One step of bf16 is less.
const GROSS: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Severity {
    NearBound,
    Small,
    Gross,
    NotFinite,
}

/// One wrong element. The greatest of an output's stands for them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Miss {
    /// First, so that the handling of a NaN in the data does not hide that ordinary elements are wrong too.
    finite_is_due: bool,
    pub(super) severity: Severity,
}

impl Miss {
    pub(super) fn new(got: f64, due: f64, bound: f64) -> Self {
        let error = (got - due).abs();
        let severity = if !(got.is_finite() && due.is_finite()) {
            Severity::NotFinite
        } else if error <= NEAR * bound && bound > 0.0 {
            Severity::NearBound
        } else if error < GROSS * due.abs().max(1.0) {
            Severity::Small
        } else {
            Severity::Gross
        };
        Self { finite_is_due: due.is_finite(), severity }
    }

    /// For elements of any type that had to be equal, as `Debug` prints them. Only floats differ by degrees.
    pub(super) fn of_printed(got: &str, due: &str) -> Option<Self> {
        let float = |text: &str| text.parse().ok().filter(|_| text.parse::<i128>().is_err());
        Some(Self::new(float(got)?, float(due)?, 0.0))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NearBound => "near the bound",
            Self::Small => "small",
            Self::Gross => "gross",
            Self::NotFinite => "NaN or infinity",
        })
    }
}
