//! The workers' generator: xoroshiro128aox, of Hanlon and Felix (IEEE Transactions on Computers, 2023).

/// One worker's generator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generator {
    /// The words `a` and `b`. If both are zero, so is every output.
    pub state: [u64; 2],
}

impl Generator {
    /// The generator of one worker of one tile, just after the device is seeded.
    pub fn seeded(seed: u64, modifier: u32, tile: u32, worker: u32) -> Self {
        let low = (tile << 4) ^ 0xAAAA_AAA0 | worker;
        let high = modifier ^ 0x5555_5555;
        let mut generator = Self { state: [seed, u64::from(high) << 32 | u64::from(low)] };
        for _ in 0..15 {
            generator.draw();
        }
        generator
    }

    /// The next 64 bits.
    pub fn draw(&mut self) -> u64 {
        let [a, b] = self.state;
        let (x, y) = (a ^ b, a & b);
        self.state = [a.rotate_left(55) ^ x ^ (x << 14), x.rotate_left(36)];
        x ^ (y.rotate_left(1) | y.rotate_left(2))
    }
}

/// A float in `[low, high]` from one output: its top 24 bits count steps from one end to the other.
pub fn uniform(bits: u64, low: f64, high: f64) -> f64 {
    let along = (bits >> 40) as f64 / f64::from((1 << 24) - 1);
    along * high + (1.0 - along) * low
}

/// A whole number in `low..=high` from one output, read as a fraction of 2^64.
pub fn uniform_integer(bits: u64, low: i64, high: i64) -> i64 {
    low + (i128::from(bits) * i128::from(high - low + 1) / (1 << 64)) as i64
}

/// A nearly standard normal value from one output: the sum of twelve 5-bit fields, centred and scaled.
pub fn normal(mut bits: u64) -> f64 {
    let mut sum = 0;
    for _ in 0..12 {
        sum += bits % 32;
        bits /= 32;
    }
    (sum as f64 - 186.0) / 32.0
}

/// Whether one output is a success: its top half, as a fraction, is under the probability to 32 bits.
pub fn bernoulli(bits: u64, probability: f64) -> bool {
    ((bits >> 32) as f64) < (probability * 2f64.powi(32)).round()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_outputs() {
        let mut generator = Generator { state: [1, 2] };
        let outputs = [(); 4].map(|()| generator.draw());
        assert_eq!(outputs, [0x3, 0x8000300000c003, 0x13840e038000363, 0xa080fed030c4c36e]);
    }

    #[test]
    fn seeding_mixes_in_the_place_and_warms_up() {
        let mut by_hand = Generator { state: [7, 0x5555_55AA_AAAA_AA95] };
        let sixteenth = [(); 16].map(|()| by_hand.draw())[15];
        assert_eq!(Generator::seeded(7, 0xFF, 3, 5).draw(), sixteenth);
    }
}
