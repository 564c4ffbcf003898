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
        self.0.dispatch(work)
    }
}
