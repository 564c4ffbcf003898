//! The fixed tolerance that the derived bounds are compared with. Only the patched copy's harness calls it.

/// Whether `got` is near enough to `want`, for a case of `property` whose types are `precision`.
///
/// The relative figures for f16 are those of PopLibs' gemm and LSTM tests. The one for f32 and both floors, without
/// which every result near zero would fail, are our choice.
pub fn accepts(got: f64, want: f64, precision: &str, property: &str) -> bool {
    let (relative, floor) = match precision.contains("f16") {
        true if property.starts_with("lstm") => (0.3, 1e-2),
        true => (0.1, 1e-2),
        false => (0.01, 1e-5),
    };
    let is_near = want.is_finite() && (got - want).abs() <= (relative * want.abs()).max(floor);
    is_near || got == want || got.is_nan() && want.is_nan()
}

#[test]
fn the_tolerance_follows_the_type_and_the_kernel() {
    assert!(accepts(1.09, 1.0, "f16/f32", "gemm") && !accepts(1.11, 1.0, "f16/f32", "gemm"));
    assert!(accepts(1.29, 1.0, "f16", "lstm_forward") && !accepts(1.02, 1.0, "f32", "lstm_forward"));
    assert!(!accepts(f64::NAN, 1.0, "f16", "gemm") && !accepts(1.0, f64::INFINITY, "f16", "gemm"));
}
