//! A case's arrays, made from a kind and a seed.
//!
//! **Frozen.** Saved cases hold only the kind and the seed, so what these functions return may never change; add a
//! new kind instead. They use nothing but ChaCha8's raw words and correctly rounded arithmetic.

use ndarray::{Array, Dimension, ShapeBuilder};
use proptest::prelude::{Just, Strategy, prop_oneof};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::float::{Float, pow2};

/// What the elements look like, from the easiest to read to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Whole numbers from -4 to 4: sums are exact, and ties and kinks are common.
    Exact,
    /// Uniform in [-1, 1].
    Unit,
    /// Uniform in [0, 1]: nothing cancels, so sums grow and a bias shows.
    Positive,
    /// Either sign, with magnitudes from 1/16 to 16: the whole curved part of a nonlinearity.
    Moderate,
    /// Uniform in [-10000, 10000], or over the format's range if that is less.
    Large,
    /// Either sign and every exponent of the format, subnormals included.
    Wide,
    /// As `Moderate`, but a quarter are zeros, infinities, NaN and the format's limits.
    Special,
}

/// The source of all the arrays of one case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    kind: Kind,
    seed: u32,
}

impl Data {
    /// Data of the given kind.
    pub fn new(kind: Kind, seed: u32) -> Self {
        Self { kind, seed }
    }

    /// Every kind, mostly exact and well-scaled ones.
    pub fn any() -> impl Strategy<Value = Self> {
        Self::of(prop_oneof![
            4 => Just(Kind::Exact),
            3 => Just(Kind::Unit),
            2 => Just(Kind::Positive),
            3 => Just(Kind::Moderate),
            1 => Just(Kind::Large),
            1 => Just(Kind::Wide),
            2 => Just(Kind::Special),
        ])
    }

    /// The given kinds, with any seed.
    pub fn of(kinds: impl Strategy<Value = Kind>) -> impl Strategy<Value = Self> {
        (kinds, (0..=u32::MAX).no_shrink()).prop_map(|(kind, seed)| Self { kind, seed })
    }

    /// Another kind, from the same seed.
    pub(crate) fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// What the elements look like.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// Whether the elements are fractions of about unit size, on which a bound should lie well under the value.
    pub fn is_well_scaled(self) -> bool {
        matches!(self.kind, Kind::Unit | Kind::Positive)
    }

    /// The array called `name`, already rounded to `float`. Arrays of different names are independent.
    pub fn floats<S: ShapeBuilder>(self, name: &str, shape: S, float: Float) -> Array<f64, S::Dim> {
        self.words(name, shape).mapv(|word| float.round(element(self.kind, word, float)))
    }

    /// Whole numbers from `low` to `high` inclusive, whatever the kind.
    pub fn integers<S: ShapeBuilder>(self, name: &str, shape: S, low: i64, high: i64) -> Array<i64, S::Dim> {
        self.words(name, shape).mapv(|word| between(word, low.into(), high.into()) as i64)
    }

    /// Values of an integer type with these limits: small for `Exact`, anything for `Wide`, with the limits mixed
    /// in for `Special`, and otherwise up to 100, or 10000 for `Large`.
    pub(crate) fn of_integer_type(
        self,
        name: &str,
        shape: &[usize],
        least: i128,
        greatest: i128,
    ) -> ndarray::ArrayD<i128> {
        self.words(name, shape).mapv(|word| {
            let up_to = |most: i128| between(word, least.max(-most), greatest.min(most));
            match self.kind {
                Kind::Exact => up_to(4),
                Kind::Large => up_to(10000),
                Kind::Wide => {
                    between(word, least, greatest) >> if word & 1 == 0 { 0 } else { word >> 1 & 31 }
                }
                Kind::Special if word & 1 == 0 => [least, greatest, 0, least.max(-1)][word as usize >> 1 & 3],
                Kind::Unit | Kind::Positive | Kind::Moderate | Kind::Special => up_to(100),
            }
        })
    }

    /// Uniform in `[low, high]` and rounded to `float`, whatever the kind.
    pub fn uniform<S: ShapeBuilder>(
        self,
        name: &str,
        shape: S,
        (low, high): (f64, f64),
        float: Float,
    ) -> Array<f64, S::Dim> {
        self.words(name, shape).mapv(|word| float.round(low + (high - low) * fraction(word)))
    }

    /// Raw random bits, whatever the kind.
    pub fn words<S: ShapeBuilder<Dim: Dimension>>(self, name: &str, shape: S) -> Array<u64, S::Dim> {
        let mut rng = ChaCha8Rng::from_seed(key([self.seed.into(), hash(name), 0]));
        Array::from_shape_simple_fn(shape, || rng.next_u64())
    }
}

/// A ChaCha key that holds three words.
pub(crate) fn key(words: [u64; 3]) -> [u8; 32] {
    let mut key = [0; 32];
    key[..24].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    key
}

/// FNV-1a, since the standard library's hashes may change between releases.
pub(crate) fn hash(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// In [0, 1), from the high 40 bits.
fn fraction(word: u64) -> f64 {
    (word >> 24) as f64 * pow2(-40)
}

fn between(word: u64, low: i128, high: i128) -> i128 {
    low + ((u128::from(word) * (high - low + 1) as u128) >> 64) as i128
}

fn element(kind: Kind, word: u64, float: Float) -> f64 {
    // The low 24 bits, which `fraction` ignores, make the other choices.
    let sign = if word & 1 == 0 { 1.0 } else { -1.0 };
    let choice = (word >> 3 & 0x1f_ffff) as i32;
    let with_exponent = |low: i32, high: i32| (1.0 + fraction(word)) * pow2(low + choice % (high - low + 1));
    match kind {
        Kind::Exact => between(word, -4, 4) as f64,
        Kind::Unit => sign * fraction(word),
        Kind::Positive => fraction(word),
        Kind::Large => sign * float.largest().min(10000.0) * fraction(word),
        Kind::Wide => {
            let (bottom, top) = float.exponents();
            sign * with_exponent(bottom, top).min(float.largest())
        }
        Kind::Special if word & 6 == 0 => {
            let limits = [float.least(), float.least_normal(), float.largest()];
            let specials = [0.0, 0.0, 1.0, f64::INFINITY, f64::NAN, limits[0], limits[1], limits[2]];
            sign * specials[choice as usize % specials.len()]
        }
        Kind::Moderate | Kind::Special => sign * with_exponent(-4, 3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest<T: Clone + std::fmt::Debug>(array: ndarray::Array1<T>) -> u64 {
        hash(&format!("{:?}", array.to_vec()))
    }

    /// If this fails, saved cases no longer mean what they did. Mend the code, never the figures.
    #[test]
    fn data_is_frozen() {
        use Kind::*;
        let mut digests = Vec::new();
        for kind in [Exact, Unit, Positive, Moderate, Large, Wide, Special] {
            let bits = |float| {
                Data::new(kind, 7).floats("a", 500, float).mapv(|x| (!x.is_nan()).then(|| x.to_bits()))
            };
            digests.push(digest(bits(Float::F32)) ^ digest(bits(Float::F16)).rotate_left(1));
        }
        let data = Data::new(Exact, u32::MAX);
        digests.push(digest(data.words("b", 100)));
        digests.push(digest(data.integers("b", 100, -3, 255)));
        digests.push(digest(data.integers("b", 100, i64::MIN, i64::MAX)));
        digests.push(digest(data.uniform("b", 100, (0.0, 10.0), Float::F16).mapv(f64::to_bits)));
        let pinned = [
            10219067512095526391,
            12389022599046931669,
            1160085707061464176,
            7681754982058201274,
            2410986559245836521,
            13140087523984594267,
            17465492607174361000,
            18295107686376341875,
            12103319330272103554,
            10326198188293840065,
            9320602101093464038,
        ];
        assert_eq!(digests, pinned);
    }

    #[test]
    fn data_of_integer_types_is_frozen() {
        use Kind::*;
        let arrays = [Exact, Unit, Large, Wide, Special].map(|kind| {
            let of = |least, greatest| Data::new(kind, 7).of_integer_type("a", &[100], least, greatest);
            of(i64::MIN.into(), i64::MAX.into()).into_iter().chain(of(0, 255))
        });
        assert_eq!(digest(arrays.into_iter().flatten().collect()), 11634139756209010884);
    }

    #[test]
    fn kinds_reach_their_extremes() {
        for float in [Float::F32, Float::F16] {
            let wide = Data::new(Kind::Wide, 0).floats("a", 5000, float);
            assert!(wide.iter().all(|x| x.is_finite()));
            assert!(wide.iter().any(|x| x.abs() < float.least_normal()));
            assert!(wide.iter().any(|x| x.abs() > float.largest() / 2.0));
            let special = Data::new(Kind::Special, 0).floats("a", 500, float);
            assert!(special.iter().any(|x| x.is_nan()));
            assert!(special.iter().any(|&x| x == f64::NEG_INFINITY));
        }
    }
}
