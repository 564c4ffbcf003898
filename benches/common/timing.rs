//! Timing for benchmarks that compare with a peer.

use std::time::Instant;

/// The seconds that each contender takes at its quickest. They take turns, so that a busy spell on the machine
/// falls on all of them, and other work can only ever add time.
pub fn quickest<const N: usize>(rounds: usize, mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..rounds {
        for (contender, best) in contenders.iter_mut().zip(&mut best) {
            let start = Instant::now();
            contender();
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    best
}
