//! Statistics of stochastic rounding and of the distributions.
//!
//! The tests are seeded. Each comparison allows what Hoeffding's inequality gives at a false-alarm rate of 1e-9,
//! and there are fewer than 100, so a correct device would fail on fewer than one seed in ten million.

use ndarray::ArrayD;
use tilewright::kernels::{self, Binary, Distribution, Randomness};
use tilewright::{Array, DType, EngineOptions, Graph, Program, Result, Rounding, Tensor};
use tilewright_oracles::rounding::Precision;

use super::{graph, run};

const FALSE_ALARM_RATE: f64 = 1e-9;

/// How far the mean of `count` independent values in [0, 1] may stray from its expectation.
fn allowance(count: usize) -> f64 {
    ((2.0 / FALSE_ALARM_RATE).ln() / (2.0 * count as f64)).sqrt()
}

#[track_caller]
fn assert_share(events: impl IntoIterator<Item = bool>, probability: f64) {
    let events: Vec<_> = events.into_iter().collect();
    let share = events.iter().filter(|&&event| event).count() as f64 / events.len() as f64;
    assert!((share - probability).abs() <= allowance(events.len()), "{share} is far from {probability}");
}

fn stochastic() -> EngineOptions {
    EngineOptions::default().rounding(Rounding::Stochastic).seed(11)
}

/// The values of the tensors that `build` gives, on seven tiles.
fn results<const N: usize>(
    options: EngineOptions,
    build: impl FnOnce(&mut Graph, &mut Program) -> Result<[Tensor; N]>,
) -> [ArrayD<f64>; N] {
    let (mut graph, mut program) = (graph(7), Program::new());
    let tensors = build(&mut graph, &mut program).unwrap();
    tensors
        .iter()
        .enumerate()
        .for_each(|(index, tensor)| graph.add_host_read(&index.to_string(), tensor).unwrap());
    let mut engine = run(&graph, program, options).unwrap();
    std::array::from_fn(|index| engine.read(&index.to_string()).unwrap().to_f64())
}

fn rounded_copies(graph: &mut Graph, program: &mut Program, value: f64, count: usize) -> Result<Tensor> {
    let copies = graph.add_scalar(DType::F32, value)?.broadcast(&[count])?;
    kernels::cast(graph, program, &copies, DType::F16)
}

#[test]
fn stochastic_rounding_is_unbiased() {
    // Around 1, at the top of the range, across the least normal, and among and under the subnormals.
    for start in [1.0, -1.0, 65472.0, 2f64.powi(-14) - 2f64.powi(-24), -3.0 * 2f64.powi(-24), 0.0] {
        for fraction in [1.0 / 64.0, 0.25, 0.5, 0.7, 63.0 / 64.0] {
            let value = f64::from((start + fraction * Precision::F16.spacing(start).copysign(start)) as f32);
            let [rounded] =
                results(stochastic(), |graph, program| Ok([rounded_copies(graph, program, value, 100_000)?]));
            let (below, above) = Precision::F16.neighbours(value);
            assert!(rounded.iter().all(|&x| x == below || x == above));
            let chance = if value.abs() < 2f64.powi(-25) { 0.0 } else { (value - below) / (above - below) };
            assert_share(rounded.iter().map(|&x| x == above), chance);
        }
    }
}

#[test]
fn tensors_neighbours_and_tiles_do_not_share_their_noise() {
    const PER_TILE: usize = 8000;
    let tie = 1.0 + 2f64.powi(-11);
    let [a, b] = results(stochastic(), |graph, program| {
        Ok([
            rounded_copies(graph, program, tie, 7 * PER_TILE)?,
            rounded_copies(graph, program, tie, 7 * PER_TILE)?,
        ])
    });
    assert_share(a.iter().zip(&b).map(|(a, b)| a == b), 0.5);
    let a = a.as_slice().unwrap();
    assert_share(a.chunks(2).map(|pair| pair[0] == pair[1]), 0.5);
    assert_share((0..PER_TILE).map(|at| a[at] == a[at + PER_TILE]), 0.5);
}

#[test]
fn small_additions_stall_under_nearest_rounding_but_add_up_under_stochastic() {
    const SUMS: usize = 256;
    let sums = |options| {
        let [sums] = results(options, |graph, program| {
            let sums = graph.add_spread("sums", DType::F16, &[SUMS])?;
            kernels::fill(graph, program, &sums, 1.0)?;
            let (step, mut body) = (graph.add_scalar(DType::F16, 2f64.powi(-12))?, Program::new());
            kernels::binary_in_place(graph, &mut body, Binary::Add, &sums, &step)?;
            program.repeat(10_000, body)?;
            Ok([sums])
        });
        sums
    };
    assert!(sums(EngineOptions::default()).iter().all(|&sum| sum == 1.0));
    // Below 4, each rounding errs within a range of 2^-9, with mean 0 whatever came before (Azuma's inequality).
    let (sums, exact) = (sums(stochastic()), 1.0 + 10_000.0 / 4096.0);
    let limit = 10_000.0 * 2f64.powi(-9) * allowance(10_000 * SUMS);
    assert!(sums.iter().all(|&sum| sum < 4.0));
    assert!((sums.mean().unwrap() - exact).abs() <= limit, "{:?} is not about 3.44", sums.mean());
}

#[test]
fn only_an_unseeded_draw_disturbs_later_roundings() {
    let rounded_after = |draw: Option<bool>| {
        let [rounded] = results(stochastic(), |graph, program| {
            let x = graph.add_constant("x", &Array::new(&[700], &[1.0f32 + 1.0 / 2048.0; 700])?)?;
            let seed = graph.add_constant("seed", &Array::new(&[2], &[5u32, 6])?)?;
            [&x, &seed].into_iter().try_for_each(|tensor| graph.map_linearly(tensor))?;
            if let Some(seeded) = draw {
                let randomness =
                    if seeded { Randomness::Seeded { seed: &seed, modifier: 1 } } else { Randomness::Live };
                kernels::random(
                    graph,
                    program,
                    Distribution::Uniform { low: 0.0, high: 1.0 },
                    DType::F16,
                    &x,
                    randomness,
                )?;
            }
            Ok([kernels::cast(graph, program, &x, DType::F16)?])
        });
        rounded
    };
    assert_eq!(rounded_after(None), rounded_after(Some(true)));
    assert_ne!(rounded_after(None), rounded_after(Some(false)));
}

#[test]
fn draws_follow_their_distributions() {
    let [uniform, dice, normal, coins, kept] = results(EngineOptions::default(), |graph, program| {
        let ones = graph.add_scalar(DType::F32, 1.0)?.broadcast(&[50_000])?;
        let mut draw = |distribution, dtype| {
            kernels::random(graph, program, distribution, dtype, &ones, Randomness::Live)
        };
        Ok([
            draw(Distribution::Uniform { low: -1.0, high: 3.0 }, DType::F32)?,
            draw(Distribution::Uniform { low: 1.0, high: 6.0 }, DType::I32)?,
            draw(Distribution::Normal { mean: 10.0, deviation: 2.0 }, DType::F32)?,
            draw(Distribution::Bernoulli { probability: 0.3 }, DType::Bool)?,
            kernels::dropout(graph, program, &ones, 0.8, Randomness::Live)?,
        ])
    });
    for (limit, probability) in [(-0.9, 0.025), (0.0, 0.25), (2.0, 0.75)] {
        assert_share(uniform.iter().map(|&x| x < limit), probability);
    }
    (1..=6).for_each(|face| assert_share(dice.iter().map(|&x| x == f64::from(face)), 1.0 / 6.0));
    // The draws are multiples of 1/32 deviations, so the limits lie halfway between two.
    for limit in [-2.0, -1.0, 0.0, 0.5, 2.0].map(|deviations| deviations + 1.0 / 64.0) {
        let probability = (1.0 + libm::erf(limit / 2f64.sqrt())) / 2.0;
        assert_share(normal.iter().map(|&x| x < 10.0 + 2.0 * limit), probability);
    }
    assert_share(coins.iter().map(|&x| x == 1.0), 0.3);
    assert_share(kept.iter().map(|&x| x == 1.25), 0.8);
    assert_share(kept.iter().map(|&x| x == 0.0), 0.2);
}

#[test]
fn a_uniform_draw_stays_inside_ends_that_f16_does_not_hold() {
    let (low, high) = (-1.0008, -0.9988);
    let [drawn] = results(EngineOptions::default(), |graph, program| {
        let shape = graph.add_scalar(DType::F16, 0.0)?.broadcast(&[1000])?;
        Ok([kernels::random(
            graph,
            program,
            Distribution::Uniform { low, high },
            DType::F16,
            &shape,
            Randomness::Live,
        )?])
    });
    let range = drawn.iter().fold((0.0, -2.0), |(least, most), &x| (x.min(least), x.max(most)));
    assert_eq!(range, (-1.0, -1.0 + 2f64.powi(-10)));
}
