//! The distributions of the random operators.

use super::{Sample, list, shaped};
use crate::numeric::{Array, DType};

const DRAWS: usize = 20_000;

/// Asserts that the draws fall below each limit as often as they should, to within five standard errors.
#[track_caller]
fn assert_shares_below(draws: &[f64], expected: &[(f64, f64)]) {
    for &(limit, chance) in expected {
        let count = draws.len() as f64;
        let share = draws.iter().filter(|&&x| x < limit).count() as f64 / count;
        let error = (chance * (1.0 - chance) / count).sqrt();
        assert!((share - chance).abs() <= 5.0 * error, "{share} lie below {limit}, not {chance}");
    }
}

fn drawn(sample: &Sample) -> Vec<f64> {
    sample.run().iter_f64().collect()
}

fn of_shape(operator: &str) -> Sample {
    Sample::of(operator, []).ints("shape", &[DRAWS as i64])
}

#[test]
fn uniform_values_fill_their_interval() {
    let draws = drawn(&of_shape("RandomUniform").float("low", -2.0).float("high", 6.0));
    assert_shares_below(&draws, &[(-2.0, 0.0), (-1.0, 0.125), (2.0, 0.5), (5.0, 0.875), (6.001, 1.0)]);
}

#[test]
fn normal_values_have_the_right_tails_and_seldom_repeat() {
    let mut draws = drawn(&of_shape("RandomNormal").float("mean", 1.0).float("scale", 2.0));
    let below = |deviations: f64| (1.0 + 2.0 * deviations, 0.5 * libm::erfc(-deviations / 2f64.sqrt()));
    assert_shares_below(&draws, &[-3.0, -2.0, -1.0, -0.3, 0.0, 0.6, 1.5, 3.0].map(below));
    draws.sort_by(f64::total_cmp);
    draws.dedup();
    assert!(draws.len() > DRAWS * 99 / 100);
}

#[test]
fn each_element_succeeds_by_its_own_probability() {
    let chances = [0.0f32, 0.1, 0.7, 1.0];
    let draws = drawn(&Sample::of("Bernoulli", [list(&chances.map(|it| [it; DRAWS / 4]).concat())]));
    for (draws, chance) in draws.chunks(DRAWS / 4).zip(chances) {
        assert_shares_below(draws, &[(1.0, 1.0 - f64::from(chance))]);
    }
}

#[test]
fn classes_are_drawn_by_their_weights_and_masked_ones_never() {
    let weights = [[0.0f32, 1.0, 0.0, 3.0, 0.0], [2.0, 1.0, 1.0, 0.0, 4.0]];
    let logits = Vec::from_iter(weights.concat().iter().map(|weight| weight.ln() + 500.0));
    let draws =
        drawn(&Sample::of("Multinomial", [shaped(&[2, 5], &logits)]).int("sample_size", DRAWS as i64 / 4));
    let (first, second) = draws.split_at(DRAWS / 4);
    assert_shares_below(first, &[(1.0, 0.0), (2.0, 0.25), (4.0, 1.0)]);
    assert_shares_below(second, &[(1.0, 0.25), (2.0, 0.375), (3.0, 0.5), (5.0, 1.0)]);
    assert!(!first.contains(&2.0) && !second.contains(&3.0));
}

#[test]
fn dropout_in_training_mode_scales_what_it_keeps_and_so_does_its_gradient() {
    let sample = Sample::of("Dropout", [list(&[1f32; DRAWS]), Array::scalar(0.75f32), Array::scalar(true)]);
    let draws = drawn(&sample);
    assert!(draws.iter().all(|y| [0.0, 4.0].contains(y)));
    assert_shares_below(&draws, &[(1.0, 0.75)]);
    assert_eq!(sample.gradient("a"), sample.run());
}

#[test]
fn nodes_draw_alike_only_if_they_have_the_same_seed() {
    let are_alike = |seeds: [Option<f32>; 2]| {
        let node = |sample: Sample, (name, seed): (&str, Option<f32>)| {
            let sample = sample.node(&format!("{name} = RandomNormal")).ints("shape", &[8]);
            seed.into_iter().fold(sample, |sample, seed| sample.float("seed", seed))
        };
        drawn(&["a", "b"].into_iter().zip(seeds).fold(Sample::new(), node).node("y = Sub a b")) == [0.0; 8]
    };
    let pairs = [[Some(3.0), Some(3.0)], [Some(3.0), Some(4.0)], [Some(0.0), None], [None, None]];
    assert_eq!(pairs.map(are_alike), [true, false, false, false]);
}

#[test]
fn every_bit_of_an_integer_seed_counts() {
    let inputs = || [list(&[1f32; 64]), Array::scalar(0.5f32), Array::scalar(true)];
    let masks =
        [5, 5 + (1 << 32), -3, -4].map(|seed| Sample::of("Dropout", inputs()).int("seed", seed).run());
    assert_eq!(std::collections::HashSet::<_>::from_iter(&masks).len(), masks.len());
}

#[test]
fn under_half_a_draw_or_a_one_hot_does_not_keep_the_model_wide() {
    let noise = Sample::new().node("z = RandomNormal").ints("shape", &[2]);
    let classes = Sample::new().input("i", Array::scalar(1i64)).constant("depth", Array::scalar(2i64));
    let one_hot = classes.constant("pair", list(&[0f32, 1.0])).node("z = OneHot i depth pair");
    for sample in [noise, one_hot] {
        let imported = sample.node("y = Relu z").half().import().unwrap();
        assert_eq!(imported.model().dtype(imported.tensor("y").unwrap()).unwrap(), DType::F16);
        assert_eq!(imported.notices(), [""; 0]);
    }
}
