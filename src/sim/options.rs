use crate::numeric::{Overflow, Rounding};

/// Choices for [`Engine::with_options`](crate::Engine::with_options).
///
/// Results depend on the seed, the rounding and the overflow mode. The other options change no bit.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineOptions {
    pub(crate) seed: u64,
    pub(crate) rounding: Rounding,
    pub(crate) overflow: Overflow,
    pub(crate) traps: bool,
    pub(crate) poison: bool,
    pub(crate) threads: usize,
    pub(crate) always_parallel: bool,
    pub(crate) portable: bool,
    pub(crate) round_limit: Option<u64>,
}

impl EngineOptions {
    /// Seeds every worker's generator, alike on all replicas. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How results are rounded to the narrow floats.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// What narrow results become instead of infinity.
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Stops with [`Error::Trap`](crate::Error::Trap) at the first vertex that writes a NaN or overflows.
    pub fn traps(self, traps: bool) -> Self {
        Self { traps, ..self }
    }

    /// Fills memory with ones (NaN, to a float) at the start, and each variable again whenever it becomes
    /// live, so that reading something never written shows. Otherwise memory starts as zeros.
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Stops a run with [`Error::Runaway`](crate::Error::Runaway) rather than let the loops of one replica, all
    /// together, go round more often than this. By default there is no limit.
    pub fn round_limit(self, rounds: u64) -> Self {
        Self { round_limit: Some(rounds), ..self }
    }

    /// The host threads to use, at most 1024. The default, 0, is rayon's global pool.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Shares even small steps among the threads. This is slower, and is for tests of the threaded path.
    pub fn always_parallel(self, always_parallel: bool) -> Self {
        Self { always_parallel, ..self }
    }

    /// Leaves the host's vector extensions unused, as on a machine without them.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }
}
