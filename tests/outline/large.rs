//! How small the fast algorithm's programs are on long schedules. The benchmark shows its speed.

use sha2::{Digest, Sha256};
use tilewright::outline::{self, Algorithm, CALL_COST, EXHAUSTIVE_LIMIT, Error, Options};
use tilewright_oracles::outline as oracle;

use super::families::{FAMILIES, Plain, transformer, unwired};
use super::{find, for_oracle};

fn size(schedule: &Plain, algorithm: Algorithm, threshold: f32) -> f64 {
    find(&schedule, algorithm, threshold).program_size(CALL_COST)
}

/// The digests are of the schedules that the reference was given.
#[test]
fn the_generators_give_the_schedules_of_the_recorded_figures() {
    let digests = [
        (1024, "1f73c3a27a60ebc1"),
        (1024, "28132ca906e4e333"),
        (1024, "e679e659f852ca86"),
        (1024, "78a33cf2343d34fb"),
        (16, "dd5add68c12a3915"),
        (16, "b5e10770d22892fb"),
    ];
    for (family, (size, expected)) in FAMILIES.iter().zip(digests) {
        let Plain(schedule) = (family.generate)(size, family.seed);
        let line = |op: &oracle::Op| {
            format!("{} {} {} {}\n", op.kind, op.value, op.inputs.join(","), op.outputs.join(","))
        };
        let text = schedule.ops.iter().map(line).collect::<String>() + &schedule.live_out.join(",");
        assert_eq!(&format!("{:x}", Sha256::digest(text))[..16], expected, "{}", family.name);
    }
}

#[test]
fn every_family_meets_its_size_target() {
    for family in &FAMILIES {
        for &(length, reference) in family.reference {
            let Some((_, theirs)) = reference else { continue };
            let ours = size(&(family.generate)(length, family.seed), Algorithm::Fast, -1.0);
            assert!(
                ours <= theirs * family.size_target,
                "{} at {length}: {ours} against {theirs}",
                family.name
            );
        }
    }
}

#[test]
fn the_oracle_accepts_the_matches_and_sizes_of_every_family() {
    for family in &FAMILIES {
        let schedule = (family.generate)(family.scaling[0] / 4, family.seed);
        for threshold in [-1.0, 1.0] {
            let outline = find(&&schedule, Algorithm::Fast, threshold);
            let matches = for_oracle(&outline);
            assert_eq!(oracle::check(&schedule.0, &matches, threshold, &Default::default()), Ok(()));
            assert_eq!(outline.program_size(CALL_COST), schedule.0.program_size(&matches, CALL_COST));
        }
    }
}

/// The reference has no figures here, so the exhaustive algorithm stands in: it too takes matches by rank.
#[test]
fn the_targets_hold_at_other_sizes_and_seeds() {
    for family in &FAMILIES {
        for (seed, percent) in [(2, 5), (3, 9), (4, 14), (5, 19)] {
            let length = family.scaling[0] * percent / 100;
            let schedule = (family.generate)(length, family.seed * seed);
            for (threshold, target) in [(-1.0, family.size_target), (1.0, 1.01)] {
                let [fast, by_rank] =
                    [Algorithm::Fast, Algorithm::Exhaustive].map(|a| size(&schedule, a, threshold));
                assert!(
                    fast <= by_rank * target,
                    "{} at {length}, {threshold}: {fast} to {by_rank}",
                    family.name
                );
            }
        }
    }
}

#[test]
fn at_the_default_threshold_a_layer_is_one_call_forward_and_one_back() {
    let calls = |layers| find(&&transformer(layers, 0), Algorithm::Fast, 1.0).call_sites();
    assert_eq!(calls(48) - calls(24), 2 * 24);
}

#[test]
fn a_run_is_grouped_in_threes_and_fives_where_that_takes_fewer_calls() {
    for (copies, calls) in [(243, 5 * 3), (375, 3 + 3 * 5), (256, 8 * 2)] {
        let outline = find(&&unwired(vec![(0, 10.0); copies]), Algorithm::Fast, -1.0);
        assert!(outline.call_sites() <= calls, "{copies} copies take {} calls", outline.call_sites());
    }
}

#[test]
fn deep_nesting_needs_no_deep_stack() {
    // Every prefix of a row of different kinds, so that each match holds the one before.
    let schedule = unwired((1..=400).flat_map(|length| 0..length).map(|kind| (kind, 10.0)));
    let small_stack = std::thread::Builder::new().stack_size(64 << 10);
    let outline = small_stack.spawn(move || find(&&schedule, Algorithm::Fast, 1.0)).unwrap().join().unwrap();
    let depth =
        std::iter::successors(Some(0), |&index| Some(outline.matches()[index].children().first()?.callee));
    assert_eq!(depth.count(), 399);
}

#[test]
fn the_exhaustive_algorithm_stops_at_its_limit() {
    let options = Options::default().algorithm(Algorithm::Exhaustive);
    let run = |ops| outline::find(&&unwired((0..ops).map(|kind| (kind, 1.0))), &options);
    assert!(run(EXHAUSTIVE_LIMIT).is_ok());
    assert!(matches!(run(EXHAUSTIVE_LIMIT + 1), Err(Error::TooLongForExhaustive { ops: 2049 })));
}
