//! The fast outliner on the large families: how its time grows, and how it compares with PopART's.
//! An argument picks the families that have it in their name.

#[path = "../tests/outline/families.rs"]
mod families;

use std::hint::black_box;
use std::time::Instant;

use families::{FAMILIES, Family, Plain};
use tilewright::outline::{self, CALL_COST, Options};

/// The quickest of this many runs counts, since other work on the machine can only add time.
const RUNS: usize = 7;

/// A run repeats a small schedule up to about this many ops. A shorter run would slip between the interruptions
/// that a long one has to bear, and exaggerate the growth.
const OPS_PER_RUN: usize = 65_536;

/// The reference was stopped after this many seconds.
const PATIENCE: f64 = 60.0;

struct Measurement {
    ops: usize,
    seconds: f64,
    program_size: f64,
}

/// The sizes take turns, so that a busy spell falls on them all.
fn measure<const N: usize>(family: &Family, sizes: [usize; N]) -> [Measurement; N] {
    let options = Options::default().threshold(-1.0);
    let find =
        |schedule: &Plain| outline::find(black_box(&schedule), &options).expect("a family is well formed");
    let schedules = sizes.map(|size| (family.generate)(size, family.seed));
    let mut measurements = schedules.each_ref().map(find).map(|outline| Measurement {
        ops: outline.op_count(),
        seconds: f64::INFINITY,
        program_size: outline.program_size(CALL_COST),
    });
    for _ in 0..RUNS {
        for (schedule, best) in schedules.iter().zip(&mut measurements) {
            let repeats = (OPS_PER_RUN as f64 / best.ops as f64).round().max(1.0);
            let start = Instant::now();
            for _ in 0..repeats as usize {
                black_box(find(schedule));
            }
            best.seconds = best.seconds.min(start.elapsed().as_secs_f64() / repeats);
        }
    }
    measurements
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let chosen = || FAMILIES.iter().filter(|family| family.name.contains(&filter));
    println!("Against PopART's recorded figures (target: 10x faster wherever it takes 1 s or more)\n");
    let row = |[name, ops, ms, their_ms, faster, size, their_size, share, target]: [&str; 9]| {
        println!(
            "{name:22}{ops:>6}{ms:>9}{their_ms:>9}{faster:>9}{size:>9}{their_size:>9}{share:>8}{target:>8}"
        );
    };
    row(["family", "ops", "ms", "theirs", "faster", "size", "theirs", "share", "target"]);
    for family in chosen() {
        for &(size, reference) in family.reference {
            let [ours] = measure(family, [size]);
            let [their_ms, faster] = match reference {
                None => ["stopped".into(), format!(">{:.0}x", PATIENCE / ours.seconds)],
                Some((0.0, _)) => ["<10".into(), "-".into()],
                Some((seconds, _)) => {
                    [format!("{:.0}", seconds * 1e3), format!("{:.1}x", seconds / ours.seconds)]
                }
            };
            let [their_size, share, target] = reference.map_or(["-"; 3].map(String::from), |(_, theirs)| {
                [
                    theirs.to_string(),
                    format!("{:.3}", ours.program_size / theirs),
                    family.size_target.to_string(),
                ]
            });
            let (ops, ms, size) =
                (ours.ops.to_string(), format!("{:.2}", ours.seconds * 1e3), ours.program_size.to_string());
            row([family.name, &ops, &ms, &their_ms, &faster, &size, &their_size, &share, &target]);
        }
    }

    println!("\nGrowth (target: 16x the ops in at most 32x the time)\n");
    println!("{:22}{:>6}{:>9}{:>9}{:>9}{:>9}", "family", "ops", "ms", "ops", "ms", "growth");
    for family in chosen() {
        let [small, large] = measure(family, family.scaling);
        let (small_ms, large_ms) = (small.seconds * 1e3, large.seconds * 1e3);
        let growth = large_ms / small_ms;
        println!(
            "{:22}{:>6}{small_ms:>9.2}{:>9}{large_ms:>9.2}{growth:>8.1}x",
            family.name, small.ops, large.ops
        );
    }
}
