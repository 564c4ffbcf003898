//! The functions of [`tilewright::kernels::math`], with the errors that it documents, and those that IEEE 754 defines.

use super::Bounded;

impl Bounded {
    /// As [`math::exp`](tilewright::kernels::math::exp) computes it.
    pub fn exp(self) -> Self {
        self.monotone_and_exact_at(0.0, libm::exp, 2.0)
    }

    /// As [`math::ln`](tilewright::kernels::math::ln) computes it.
    pub fn ln(self) -> Self {
        self.monotone_and_exact_at(1.0, libm::log, 2.0)
    }

    /// As [`math::sigmoid`](tilewright::kernels::math::sigmoid) computes it.
    pub fn sigmoid(self) -> Self {
        self.monotone(|x| 1.0 / (1.0 + libm::exp(-x)), 4.0)
    }

    /// As [`math::tanh`](tilewright::kernels::math::tanh) computes it.
    pub fn tanh(self) -> Self {
        self.monotone(libm::tanh, 4.0)
    }

    /// As [`math::erf`](tilewright::kernels::math::erf) computes it.
    pub fn erf(self) -> Self {
        self.monotone(libm::erf, 3.0)
    }

    /// The correctly rounded square root.
    pub fn sqrt(self) -> Self {
        self.monotone(f64::sqrt, 1.0)
    }

    /// The magnitude, which adds no error.
    pub fn abs(self) -> Self {
        self.lipschitz(f64::abs, 1.0, 0.0)
    }
}
