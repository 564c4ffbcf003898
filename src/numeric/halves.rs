//! Slices between f32 and f16. Both directions are IEEE's, so the host's instructions change only the speed.

use half::f16;
use half::slice::HalfFloatSliceExt;

/// The slices are of one length.
pub(super) fn widen(halves: &[f16], out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V4::try_new() {
        return simd.vectorize(
            #[inline(always)]
            move || {
                by_sixteen(halves, out, |x| bytemuck::cast(simd.avx512f._mm512_cvtph_ps(bytemuck::cast(x))))
            },
        );
    }
    halves.convert_to_f32_slice(out)
}

/// Likewise, to nearest with ties to even.
pub(super) fn narrow_to_nearest(values: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V4::try_new() {
        use std::arch::x86_64::{_MM_FROUND_NO_EXC, _MM_FROUND_TO_NEAREST_INT};
        const MODE: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
        return simd.vectorize(
            #[inline(always)]
            move || {
                by_sixteen(values, out, |x| {
                    bytemuck::cast(simd.avx512f._mm512_cvtps_ph::<MODE>(bytemuck::cast(x)))
                })
            },
        );
    }
    out.convert_from_f32_slice(values)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn by_sixteen<A: Copy + Default, B: Copy>(from: &[A], to: &mut [B], convert: impl Fn([A; 16]) -> [B; 16]) {
    assert_eq!(from.len(), to.len());
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = convert(*from);
    }
    if let Some((from, to)) = from.last_chunk().zip(to.last_chunk_mut()) {
        // The last sixteen overlap those before, which is quicker than padding them.
        *to = convert(*from);
    } else {
        let mut padded = [A::default(); 16];
        padded[..from.len()].copy_from_slice(from);
        to.copy_from_slice(&convert(padded)[..from.len()]);
    }
}

#[test]
fn every_half_and_every_tie_converts_as_in_software() {
    let halves: Vec<_> = (0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()).collect();
    for len in [1, 15, 16, 37] {
        for halves in halves.chunks(len) {
            let (mut wide, mut back) = (vec![0.0; halves.len()], halves.to_vec());
            widen(halves, &mut wide);
            assert!(halves.iter().zip(&wide).all(|(x, y)| x.to_f32_const().to_bits() == y.to_bits()));
            wide.iter_mut()
                .filter(|x| x.is_finite())
                .for_each(|x| *x = f32::from_bits(x.to_bits() | 1 << 12));
            narrow_to_nearest(&wide, &mut back);
            assert!(wide.iter().zip(back).all(|(&x, y)| f16::from_f32_const(x).to_bits() == y.to_bits()));
        }
    }
}
