//! Casts to and from each narrow format, on every value and every midpoint.

use tilewright::{Array, DType, Engine, EngineOptions, Graph, Program, Target, compile, kernels};
use tilewright_properties::Float;

fn narrow_formats() -> impl Iterator<Item = Float> {
    Float::ALL.iter().copied().filter(|&float| float != Float::F32)
}

fn cast_with(options: EngineOptions, values: &Array, to: DType) -> Array {
    let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(32).unwrap()), Program::new());
    let x = graph.add_spread("x", values.dtype(), values.shape()).unwrap();
    let y = kernels::cast(&mut graph, &mut program, &x, to).unwrap();
    graph.add_host_write("x", &x).unwrap();
    graph.add_host_read("y", &y).unwrap();
    let mut engine = Engine::with_options(&compile(&graph, &[program]).unwrap(), options.threads(1)).unwrap();
    engine.write("x", values).unwrap();
    engine.run(0).unwrap();
    engine.read("y").unwrap()
}

fn cast(values: &Array, to: DType) -> Array {
    cast_with(EngineOptions::default(), values, to)
}

/// Every pattern of bits, in rising order.
fn every_code(dtype: DType) -> Array {
    let bytes: Vec<u8> = match dtype.size() {
        1 => (0..=u8::MAX).collect(),
        _ => (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect(),
    };
    Array::from_bytes(dtype, &[bytes.len() / dtype.size()], &bytes).unwrap()
}

/// The oracle's finite values from 0 upwards.
fn ladder(float: Float) -> Vec<f64> {
    let (mut values, mut step) = (vec![0.0], float.least());
    while let Some(&last) = values.last().filter(|&&last| last < float.largest()) {
        if float.round(last + step) == last + step { values.push(last + step) } else { step *= 2.0 }
    }
    values
}

/// Each value and each midpoint, the one past the largest value too, with both signs and all that is not finite.
fn landmarks(float: Float) -> Vec<f64> {
    let mut values = ladder(float);
    let [.., below, largest] = values[..] else { unreachable!("a format has many values") };
    values.push(2.0 * largest - below);
    let between = values.windows(2).flat_map(|pair| [pair[0], (pair[0] + pair[1]) / 2.0]);
    between.chain([2.0 * largest - below, 1e300, f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x]).collect()
}

#[track_caller]
fn assert_gives(what: &str, inputs: impl IntoIterator<Item = f64>, got: &Array, oracle: impl Fn(f64) -> f64) {
    let inputs: Vec<_> = inputs.into_iter().collect();
    assert_eq!(inputs.len(), got.len());
    for (x, got) in inputs.into_iter().zip(got.to_f64()) {
        let wanted = oracle(x);
        let agree = got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan();
        assert!(agree, "{what}: {x:e} gives {got:e}, not {wanted:e}");
    }
}

#[test]
fn codes_count_the_values_upwards_and_the_rest_are_not_finite() {
    for float in narrow_formats() {
        let (codes, ladder) = (every_code(float.dtype()), ladder(float));
        let half = codes.len() / 2;
        let meaning = |code: f64| {
            let (sign, rank) = (if code < half as f64 { 1.0 } else { -1.0 }, code as usize % half);
            match ladder.get(rank) {
                // A format without -0 uses its code for NaN.
                Some(&value) if float.round(sign * value).is_sign_positive() && sign < 0.0 => f64::NAN,
                Some(&value) => sign * value,
                None if rank == ladder.len() => float.round(sign * f64::INFINITY),
                None => f64::NAN,
            }
        };
        let numbers = || (0..codes.len()).map(|code| code as f64);
        assert_gives(&format!("{float} on the host"), numbers(), &codes, meaning);
        assert_gives(&format!("{float} on the device"), numbers(), &cast(&codes, DType::F32), meaning);
    }
}

#[test]
fn an_f32_at_or_beside_each_value_and_midpoint_rounds_as_the_oracle_says() {
    for float in narrow_formats() {
        let singles = landmarks(float).into_iter().map(|x| x as f32);
        let singles: Vec<f32> = singles.flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
        let (array, inputs) =
            (Array::new(&[singles.len()], &singles).unwrap(), || singles.iter().map(|&x| x.into()));
        for portable in [false, true] {
            let got = cast_with(EngineOptions::default().portable(portable), &array, float.dtype());
            assert_gives(&format!("f32 to {float}"), inputs(), &got, |x| float.round(x));
        }
        let saturated = cast_with(
            EngineOptions::default().overflow(tilewright::Overflow::Saturate),
            &array,
            float.dtype(),
        );
        let largest = float.largest();
        assert_gives(&format!("f32 to {float}, saturating"), inputs(), &saturated, |x| {
            float.round(x.clamp(-largest, largest))
        });
    }
}

#[test]
fn the_host_rounds_an_f64_once() {
    for float in narrow_formats() {
        let doubles: Vec<_> =
            landmarks(float).into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
        let got = Array::from_f64(float.dtype(), &[doubles.len()], &doubles).unwrap();
        assert_gives(&format!("f64 to {float}"), doubles, &got, |x| float.round(x));
    }
}

#[test]
fn every_value_of_one_byte_or_two_casts_to_every_type() {
    let on_device = || DType::ALL.iter().copied().filter(|&dtype| dtype != DType::F64);
    for from in on_device().filter(|dtype| dtype.size() <= 2) {
        let values = every_code(from);
        for to in on_device() {
            let bits = 8 * to.size() as i32;
            let is_signed = Array::from_f64(to, &[], &[-1.0]).unwrap().to_f64().sum() < 0.0;
            let least = if is_signed { -(1i128 << (bits - 1)) } else { 0 };
            let oracle = |x: f64| match Float::ALL.iter().find(|float| float.dtype() == to) {
                Some(float) => float.round(x),
                None if to == DType::Bool => f64::from(x != 0.0),
                None if from.is_float() => (x as i128).clamp(least, least + (1 << bits) - 1) as f64,
                None => ((x as i128 - least).rem_euclid(1 << bits) + least) as f64,
            };
            assert_gives(&format!("{from} to {to}"), values.to_f64(), &cast(&values, to), oracle);
        }
    }
}

/// By way of an f32, an integer just past a midpoint would land on it, and then go to the even side.
#[test]
fn a_wide_integer_beside_a_midpoint_is_rounded_once() {
    let midpoints = landmarks(Float::BF16).into_iter().filter(|x| (1e4..2f64.powi(63)).contains(&x.abs()));
    let beside = |x: f64| [(x as i64 - 1, x.next_down()), (x as i64, x), (x as i64 + 1, x.next_up())];
    // An f64 on the same side of the midpoint rounds as the integer does.
    let (integers, alike): (Vec<i64>, Vec<f64>) = midpoints.flat_map(beside).unzip();
    let signed = Array::new(&[integers.len()], &integers).unwrap();
    assert_gives("i64 to bf16", alike.clone(), &cast(&signed, DType::BF16), |x| Float::BF16.round(x));

    let doubled: Vec<u64> = integers.iter().map(|x| 2 * x.unsigned_abs()).collect();
    let unsigned = Array::new(&[doubled.len()], &doubled).unwrap();
    assert_gives("u64 to bf16", alike, &cast(&unsigned, DType::BF16), |x| Float::BF16.round(2.0 * x.abs()));
}
