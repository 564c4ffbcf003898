//! What another library promises of its functions.

use super::Bounded;

/// How accurate a kernel's library functions are: exp, ln, an activation or a softmax as a whole.
///
/// A result `y` may be off by the relative and the absolute error together. That is on top of the 2 to 4 times
/// 2^-24 |y| that tilewright's own functions get, so the default suits a library that is about correctly rounded.
///
/// ```
/// use tilewright_properties::Accuracy;
///
/// // A sigmoid within 4 ulps, and an erf that is only within 7e-7.
/// let accuracy = Accuracy::default().ulps(4.0).absolute(7e-7);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accuracy {
    pub(super) relative: f64,
    pub(super) absolute: f64,
}

impl Accuracy {
    /// Allows this many units in the last place of f32, each of which is at most 2^-23 |y|.
    ///
    /// # Panics
    /// If the number is negative or not finite, which would leave nothing to check.
    #[must_use]
    #[track_caller]
    pub fn ulps(self, ulps: f64) -> Self {
        Self { relative: checked(ulps) * f64::from(f32::EPSILON), ..self }
    }

    /// Allows this error whatever the size of the result, as a polynomial or a table needs near a zero, and as
    /// flushing subnormal results does.
    ///
    /// # Panics
    /// Like [`Accuracy::ulps`].
    #[must_use]
    #[track_caller]
    pub fn absolute(self, error: f64) -> Self {
        Self { absolute: checked(error), ..self }
    }

    /// A function's result, with this further error.
    pub(crate) fn of(self, y: Bounded) -> Bounded {
        let further = self.absolute + self.relative * (y.value.abs() + y.error);
        if further > 0.0 && further.is_finite() { Bounded { error: y.error + further, ..y } } else { y }
    }
}

#[track_caller]
fn checked(error: f64) -> f64 {
    assert!(error.is_finite() && error >= 0.0, "an accuracy must be finite and not negative, not {error}");
    error
}
