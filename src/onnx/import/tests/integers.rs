//! Integers of every magnitude, against 128-bit arithmetic.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::{Sample, list, shaped};
use crate::numeric::{Array, DType};

const ROWS: usize = 400;

/// Signed numbers whose lengths are spread evenly up to `bits`.
fn numbers(seed: u64, count: usize, bits: u32) -> Vec<i64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| (rng.next_u64() as i64) >> (63 - rng.next_u32() % bits)).collect()
}

/// Values of an i32 or an i64, by their low bits.
fn typed(bits: u32, shape: &[usize], values: impl IntoIterator<Item = i128>) -> Array {
    let values: Vec<_> = values.into_iter().map(|value| value as i64).collect();
    match bits {
        32 => shaped(shape, &values.iter().map(|&value| value as i32).collect::<Vec<_>>()),
        _ => shaped(shape, &values),
    }
}

fn wide(values: &[i64]) -> impl Iterator<Item = i128> + Clone {
    values.iter().map(|&value| value.into())
}

#[test]
fn an_integer_to_a_float_power() {
    assert_eq!(Sample::of("Pow", [list(&[3i32]), list(&[16f32])]).run(), list(&[43046721i32]));
    let root = (1i64 << 31) + 1;
    let cases = [
        (3, 39.0, 3i64.pow(39)),
        (i64::MAX, 1.0, i64::MAX),
        (-1, 1e30, 1),
        (-1, -3.0, -1),
        (2, -1.0, 0),
        (root * root, 0.5, root),
        (root * root - 1, 0.5, root - 1),
        (2_000_003i64.pow(2), 1.5, 2_000_003i64.pow(3)),
        (3i64.pow(32), 39.0 / 32.0, 3i64.pow(39)),
        (1_000_000_007, 0.75, 5_623_413),
        (4, -0.5, 0),
        (-4, 0.5, 0),
        (4, f32::NAN, 0),
        (4, f32::NEG_INFINITY, 0),
    ];
    let power = Sample::of("Pow", [list(&cases.map(|case| case.0)), list(&cases.map(|case| case.1))]);
    assert_eq!(power.run(), list(&cases.map(|case| case.2)));
    assert_eq!(power.run_exported(), power.run());
}

#[test]
fn a_float_to_an_integer_power() {
    let exponents = list(&[16777217i64, 16777218, i64::MAX, i64::MIN, -3]);
    let power = |base: f32| Sample::of("Pow", [Array::scalar(base), exponents.clone()]).run();
    assert_eq!(power(-1.0), list(&[-1f32, 1.0, -1.0, 1.0, -1.0]));
    assert_eq!(power(-2.0), list(&[f32::NEG_INFINITY, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.125]));

    // Rounding this exponent would move the result by 16 steps.
    let (base, exponent) = (1.0 + f32::EPSILON, (1i32 << 29) + 31);
    let result = Sample::of("Pow", [list(&[base]), list(&[exponent])]).run().to_f64().sum();
    approx::assert_relative_eq!(result, f64::from(base).powf(exponent.into()), max_relative = 3e-7);

    let constant = Sample::new().input("x", list(&[-1f32])).constant("n", Array::scalar(16777217i64));
    assert_eq!(constant.node("y = Pow x n").run(), list(&[-1f32]));
}

#[test]
fn gemm_is_exact_with_any_factors() {
    let single = |value: i32| shaped(&[1, 1], &[value]);
    assert_eq!(
        Sample::of("Gemm", [single(4097), single(4097)]).float("alpha", -1.0).run(),
        single(-16785409)
    );
    Sample::of("Gemm", [single(1), single(1)]).float("alpha", f32::NAN).refused("NaN");

    // Each pair of factors is two whole numbers over a power of two.
    let factors = [(-1, 3, 0), (1 << 40, -5, 0), (1, 2, 1), (-3, 0, 40), (13421773, -(1 << 27), 27)];
    for (bits, (alpha, beta, shift)) in [32, 64].into_iter().flat_map(|bits| factors.map(|f| (bits, f))) {
        let (a, b, c) = (numbers(1, 2 * ROWS, bits), [-(1 << 30) + 3, 77], numbers(2, ROWS, bits));
        let exact = a.chunks(2).zip(wide(&c)).map(|(row, c)| {
            let sum: i128 = wide(row).zip(b).map(|(a, b)| a * b).sum();
            (sum.wrapping_mul(alpha) + beta * c) / (1 << shift)
        });
        let operands =
            [typed(bits, &[ROWS, 2], wide(&a)), typed(bits, &[2, 1], b), typed(bits, &[ROWS, 1], wide(&c))];
        let [alpha, beta] = [alpha, beta].map(|whole| whole as f32 / 2f32.powi(shift));
        let gemm = Sample::of("Gemm", operands).float("alpha", alpha).float("beta", beta);
        assert_eq!(gemm.run(), typed(bits, &[ROWS, 1], exact), "{bits} bits, alpha {alpha}, beta {beta}");
    }

    let least = shaped(&[1, 4], &[i64::MIN; 4]);
    let huge = Sample::of("Gemm", [least.clone(), least]).int("transB", 1).float("alpha", 2f32.powi(-100));
    assert_eq!(huge.run(), shaped(&[1, 1], &[1i64 << 28]));
}

#[test]
fn a_norm_is_the_exact_floor() {
    assert_eq!(Sample::of("ReduceL2", [list(&[4232i32, 92])]).run(), list(&[4232i32]));
    assert_eq!(Sample::of("ReduceL2", [list(&[u32::MAX - 1, 5])]).run(), list(&[u32::MAX - 1]));
    for bits in [32, 64] {
        let greatest = i64::MAX >> (64 - bits);
        let mut rows = numbers(3, 2 * ROWS, bits);
        rows.extend([0, 0, greatest, 0, greatest, greatest, -greatest - 1, 0, greatest - 1, 1]);
        // These sums of squares are one less than a square.
        rows.extend(numbers(4, ROWS, bits / 2 - 1).into_iter().flat_map(|n| [2 * n * n, 2 * n]));
        let floor = |row: &[i64]| {
            wide(row).map(|x| (x * x) as u128).sum::<u128>().isqrt().min(greatest as u128) as i128
        };
        let count = rows.len() / 2;
        let norms = Sample::of("ReduceL2", [typed(bits, &[count, 2], wide(&rows)), list(&[1i64])]);
        assert_eq!(norms.run(), typed(bits, &[count, 1], rows.chunks(2).map(floor)), "{bits} bits");
    }
}

#[test]
fn a_mean_does_not_overflow() {
    for bits in [32, 64] {
        let mut rows = numbers(5, 3 * ROWS, bits);
        rows.extend(
            [[i64::MAX >> (64 - bits); 3], [i64::MIN >> (64 - bits); 3], [6, -1, -1], [-6, 1, 1]].concat(),
        );
        let (count, mean) = (rows.len() / 3, |row: &[i64]| wide(row).sum::<i128>() / 3);
        let means = Sample::of("ReduceMean", [typed(bits, &[count, 3], wide(&rows)), list(&[1i64])]);
        assert_eq!(means.run(), typed(bits, &[count, 1], rows.chunks(3).map(mean)), "{bits} bits");
    }
}

#[test]
fn other_operators_keep_every_bit() {
    let odd = (1i64 << 62) + 1;
    let scalar = Array::scalar::<i64>;
    assert_eq!(
        Sample::of("Clip", [list(&[0, i64::MAX]), scalar(odd), scalar(odd + 2)]).run(),
        list(&[odd, odd + 2])
    );
    assert_eq!(Sample::of("Pad", [list(&[1i64]), list(&[1i64, 0]), scalar(odd)]).run(), list(&[odd, 1]));
    assert_eq!(Sample::of("Range", [odd, odd + 3, 2].map(scalar)).run(), list(&[odd, odd + 2]));
    assert_eq!(Sample::of("Mod", [scalar(-odd), scalar(odd + 2)]).run(), scalar(2));
    assert_eq!(Sample::of("MatMul", [list(&[odd, 1]), list(&[1i64, 2])]).run(), scalar(odd + 2));
    assert_eq!(Sample::of("ArgMax", [list(&[odd - 1, odd])]).run(), list(&[1i64]));
}

#[test]
fn a_product_that_would_take_too_many_parts_is_refused() {
    // In tests each part is one run of 258 terms.
    let depth = 258 * (1 << 14) + 1;
    let operands = [[3, depth], [depth, 3]].map(|shape| Array::zeros(DType::U8, &shape).unwrap());
    Sample::of("MatMulInteger", operands).refused("the number of parts");
}
