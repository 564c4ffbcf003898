//! An i64 to the power of an f32. Neither type holds all values of the other, so it has a formula of its own.

use super::Binary;
use crate::graph::{Fault, Fields};
use crate::kernels::lanes::Numbers;

/// Runs on the fields of a [`Map`](super::codelet::Map).
pub(super) fn run(fields: &mut Fields, in_place: bool) -> Result<(), Fault> {
    let results = fields.output::<i64>(0)?;
    let bases = (!in_place).then(|| fields.input::<i64>(1)).transpose()?;
    let exponents = Numbers::of(fields, if in_place { 1 } else { 2 })?;
    for (at, result) in results.iter_mut().enumerate() {
        let base = bases.map_or(*result, |bases| bases[at % bases.len()]);
        *result = power(base, exponents.get(at % exponents.len()));
    }
    Ok(())
}

fn power(mut base: i64, mut exponent: f32) -> i64 {
    // An f32 is a fraction over a power of two, so the result is whole only if square roots clear that denominator.
    while exponent.fract() != 0.0 && base > 1 && (exponent == 0.5 || base.isqrt().pow(2) == base) {
        (base, exponent) = (base.isqrt(), 2.0 * exponent);
    }
    if exponent.fract() != 0.0 {
        return libm::pow(base as f64, exponent.into()) as i64;
    }
    // Every f32 this large is even, and saturating would make it odd.
    let exponent = exponent.clamp(-(2f32.powi(62)), 2f32.powi(62)) as i64;
    Binary::Pow.of_integers(base.into(), exponent.into()) as i64
}
