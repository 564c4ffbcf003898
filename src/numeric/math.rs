//! Elementary functions of f32 that give the same bits on every host.
//!
//! They are straight-line IEEE arithmetic, so the compiler can vectorise a loop over them without changing a
//! result. An error is stated in units of u = 2^-24, relative to the true value; where that is subnormal, add
//! 2^-149. The tests measure the errors.

/// The polynomial with these coefficients, the highest first.
#[inline(always)]
fn horner<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `x` held within `low..=high`; a NaN stays.
#[inline(always)]
pub(crate) fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

/// Splits e^x into 2^n * (1 + p), and gives n and p.
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    // Adding 1.5 * 2^23 rounds to a whole number, which then stands in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const LN_2_REST: f32 = (std::f64::consts::LN_2 - std::f32::consts::LN_2 as f64) as f32;
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-std::f32::consts::LN_2, x));
    let taylor = horner(r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, (r * r).mul_add(taylor, r))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

/// Within 2u.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (n, p) = exp_parts(clamp(x, -104.0, 89.0));
    // Two factors, as 2^n itself may be out of range.
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

/// Within 4u.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (n, p) = exp_parts(2.0 * clamp(x.abs(), 0.0, 10.0));
    let exp_minus_one = p.mul_add(power_of_two(n), power_of_two(n) - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// Within 4u.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x >= 0.0 { 1.0 } else { small }) / (1.0 + small)
}

/// Within 3u. Both polynomials are Chebyshev-like fits: of erf(x) / x - 1 below 1, and of ln erfc(x) above.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    const NEAR: [f32; 7] =
        [7.875875e-5, -8.0168643e-4, 5.189087e-3, -2.6854211e-2, 0.11283594, -0.37612626, 0.12837917];
    const FAR: [f32; 8] = [
        -1.9735742e-5,
        2.7925326e-4,
        -1.991865e-3,
        1.0027949e-2,
        -4.1555136e-2,
        -0.84310883,
        -2.6389673,
        -1.8496056,
    ];
    let near = horner(x * x, NEAR).mul_add(x, x);
    let far = 1.0 - exp(horner(clamp(x.abs(), 1.0, 4.0) - 1.0, FAR));
    if x.abs() < 1.0 { near } else { far.copysign(x) }
}

/// Within 2u.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    libm::logf(x)
}

/// One of `libm`'s functions of f64, rounded to f32. Its own error is some 2^-28 u, so the result is within 2u.
#[inline(always)]
pub(crate) fn through_f64(function: fn(f64) -> f64, x: f32) -> f32 {
    function(x.into()) as f32
}

/// The larger; NaN if either is.
#[inline(always)]
pub(crate) fn max(a: f32, b: f32) -> f32 {
    if a >= b || a.is_nan() { a } else { b }
}

/// The smaller; NaN if either is.
#[inline(always)]
pub(crate) fn min(a: f32, b: f32) -> f32 {
    if a <= b || a.is_nan() { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The worst error in units of u, over f32s spread through the whole range and the special values.
    /// `TILEWRIGHT_EXHAUSTIVE=1` tries every f32.
    fn worst_error(ours: impl Fn(f32) -> f32, exact: impl Fn(f64) -> f64) -> f64 {
        let step = if std::env::var_os("TILEWRIGHT_EXHAUSTIVE").is_some() { 1 } else { 4099 };
        let inputs =
            (0..=u32::MAX).step_by(step).map(f32::from_bits).chain([f32::INFINITY, f32::NEG_INFINITY]);
        let error = |x: f32| {
            let (ours, exact) = (ours(x), exact(x.into()));
            if ours == exact as f32 || (ours.is_nan() && exact.is_nan()) {
                return 0.0;
            }
            let allowance = if exact.abs() < f32::MIN_POSITIVE.into() { 2f64.powi(-149) } else { 0.0 };
            let error = ((f64::from(ours) - exact).abs() - allowance) / exact.abs() * 2f64.powi(24);
            if error.is_nan() { f64::INFINITY } else { error }
        };
        inputs.map(error).fold(0.0, f64::max)
    }

    #[test]
    fn errors_are_as_stated() {
        let worst = [
            worst_error(exp, libm::exp),
            worst_error(tanh, libm::tanh),
            worst_error(sigmoid, |x| 1.0 / (1.0 + libm::exp(-x))),
            worst_error(erf, libm::erf),
            worst_error(ln, libm::log),
        ];
        println!("{worst:?}");
        assert!(worst.iter().zip([2.0, 4.0, 4.0, 3.0, 2.0]).all(|(&found, stated)| found <= stated));
    }
}
