//! The fast algorithm: a few cheap searches, of which the smallest program wins.

use super::cuts::Cuts;
use super::layers::layers;
use super::pairing::{self, Sweep};
use super::prune::prune;
use super::wiring::Wiring;
use super::{CALL_COST, Outline, exhaustive};

/// Up to this many ops the exhaustive search takes about a millisecond, and so enters the contest too.
const SHORT_SCHEDULE: usize = 128;

pub(super) fn search(wiring: &Wiring, cuts: &Cuts, threshold: f64) -> Outline {
    let by_rank = (wiring.len() <= SHORT_SCHEDULE)
        .then(|| exhaustive::search(wiring, threshold))
        .filter(|repeats| repeats.iter().all(|repeat| cuts.discount(repeat) == 0.0));

    // Pairing that heeds the keep-together ranges finds the matches that stop short of them, and pairing
    // that does not finds those that are worth a cut.
    let (nothing, layers) = (Cuts::default(), Cuts::priced(&layers(wiring.kinds()), f64::INFINITY));
    let mut plans = vec![(cuts, Sweep::Forward), (cuts, Sweep::Backward)];
    plans.extend((!cuts.are_free()).then_some((&nothing, Sweep::Forward)));
    plans.extend((!layers.are_free()).then_some((&layers, Sweep::Forward)));
    let by_pairing = plans
        .into_iter()
        .map(|(heeded, sweep)| prune(wiring, pairing::symbols(wiring, heeded, sweep), cuts, threshold));

    // A tie goes to the first, so the two algorithms agree on a short schedule unless pairing does better.
    by_rank
        .into_iter()
        .chain(by_pairing)
        .map(|repeats| Outline::new(wiring, repeats))
        .min_by(|a, b| a.program_size(CALL_COST).total_cmp(&b.program_size(CALL_COST)))
        .expect("pairing always runs")
}
