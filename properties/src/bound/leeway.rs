//! What a kernel may do beyond what its reference states.

use serde::Deserialize;

use super::Accuracy;
use crate::float::{Float, pow2};

/// A family of functions that libraries approximate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Function {
    /// The exponentials, also inside a sigmoid, a softmax or a power, and sinh and cosh.
    Exp,
    /// The logarithms, and the inverse hyperbolic functions.
    Log,
    /// erf and erfc.
    Erf,
    /// tanh.
    Tanh,
    /// Quotients, reciprocals and square roots.
    Division,
    /// sin, cos, tan and their inverses.
    Trigonometry,
}

impl Function {
    pub(super) const ALL: [Self; 6] =
        [Self::Exp, Self::Log, Self::Erf, Self::Tanh, Self::Division, Self::Trigonometry];
}

/// The shortcuts that a kernel takes, each declared alone. The default allows none.
///
/// ```
/// use tilewright_properties::Accuracy;
/// use tilewright_properties::bound::{Function, Leeway};
///
/// let leeway = Leeway::default().tf32_products().function(Function::Exp, Accuracy::default().ulps(20.0));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Leeway {
    pub(super) functions: [Accuracy; Function::ALL.len()],
    pub(super) factors: Option<Factors>,
    pub(super) sums: Option<Float>,
    pub(super) intermediates: Option<Float>,
}

/// What the operands of a matrix product or a convolution are cut down to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Factors {
    Tf32,
    Rounded(Float),
}

impl Leeway {
    /// These functions have this error, on top of the two ulps that each has anyway.
    #[must_use]
    pub fn function(mut self, function: Function, accuracy: Accuracy) -> Self {
        self.functions[function as usize] = accuracy;
        self
    }

    /// Matrix products and convolutions keep 11 bits of each operand, rounded or cut off.
    #[must_use]
    pub fn tf32_products(self) -> Self {
        Self { factors: Some(Factors::Tf32), ..self }
    }

    /// Matrix products and convolutions round their operands to this format.
    #[must_use]
    pub fn products_in(self, float: Float) -> Self {
        Self { factors: Some(Factors::Rounded(float)), ..self }
    }

    /// A running sum is rounded to this format, as often as after every term.
    #[must_use]
    pub fn sums_in(self, float: Float) -> Self {
        Self { sums: Some(float), ..self }
    }

    /// What the reference holds in f32 or f64 is rounded to this format after every op.
    #[must_use]
    pub fn intermediates_in(self, float: Float) -> Self {
        Self { intermediates: Some(float), ..self }
    }

    /// This with one more shortcut, for each that might explain a failure. Of each kind, the mildest comes first.
    pub(crate) fn looser(self) -> Vec<Shortcut> {
        let shortcut =
            |claim: &str, call: &str, leeway| Shortcut { claim: claim.into(), call: call.into(), leeway };
        let mut all = vec![shortcut("the products are TF32", "tf32_products()", self.tf32_products())];
        for function in Function::ALL {
            let name = format!("{function:?}").to_lowercase();
            for bits in [20, 16, 12] {
                let (ulps, error) = (pow2(23 - bits), pow2(-bits));
                let kinds = [
                    ("a relative", format!("ulps({ulps:?})"), Accuracy::default().ulps(ulps)),
                    ("an absolute", format!("absolute({error:e})"), Accuracy::default().absolute(error)),
                ];
                all.extend(kinds.map(|(kind, call, accuracy)| {
                    shortcut(
                        &format!("{name} has {kind} error of 2^-{bits}"),
                        &format!("function(Function::{function:?}, Accuracy::default().{call})"),
                        self.function(function, accuracy),
                    )
                }));
            }
        }
        for float in [Float::F16, Float::BF16] {
            let kinds = [
                ("products", self.products_in(float)),
                ("intermediates", self.intermediates_in(float)),
                ("sums", self.sums_in(float)),
            ];
            all.extend(kinds.map(|(what, leeway)| {
                shortcut(&format!("the {what} are {float}"), &format!("{what}_in(Float::{float:?})"), leeway)
            }));
        }
        all
    }
}

/// A looser arithmetic, in words that follow "within bounds if", and as the call that declares it.
pub(crate) struct Shortcut {
    pub(crate) claim: String,
    pub(crate) call: String,
    pub(crate) leeway: Leeway,
}
