//! The host's vector unit, chosen at run time.

/// Compiles loops for the host's vector extensions. That changes their speed and none of their results.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd(pub pulp::Arch);

impl Simd {
    pub fn new(portable: bool) -> Self {
        Self(if portable { pulp::Arch::Scalar } else { pulp::Arch::new() })
    }

    /// Runs `work`, which must be marked `#[inline(always)]`, as must what it calls in its loops.
    ///
    /// The `FnOnce` bound matters: a closure that could be called twice is reached through a shim that may stay
    /// out of line, and is then compiled without the extensions.
    #[inline(always)]
    pub fn dispatch<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        {
            // Given AVX-512, the compiler turns some loops into gathers, which are far slower on many processors.
            // So only code that is written for it uses that.
            let avx2 = match self.0 {
                pulp::Arch::V4(simd) => *simd,
                pulp::Arch::V3(simd) => simd,
                _ => return work(),
            };
            avx2.vectorize(work)
        }
        #[cfg(not(target_arch = "x86_64"))]
        self.0.dispatch(work)
    }
}
