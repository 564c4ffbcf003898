use crate::tile::TileId;

/// A worker's random generator, xoroshiro128aox (Hanlon and Felix, 2023).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generator {
    a: u64,
    b: u64,
}

impl Generator {
    /// Outputs thrown away after seeding, so that neighbouring workers have drifted apart.
    const WARM_UP: usize = 15;

    /// The generator that a worker has after seeding.
    pub(crate) fn seeded(seed: u64, modifier: u32, tile: TileId, worker: usize) -> Self {
        let place = (tile.0.wrapping_mul(16) ^ 0xAAAA_AAA0) | worker as u32;
        let mut generator = Self { a: seed, b: u64::from(modifier ^ 0x5555_5555) << 32 | u64::from(place) };
        for _ in 0..Self::WARM_UP {
            generator.next_u64();
        }
        generator
    }

    /// The generator with this state: two 64-bit words, each with its low half first.
    pub(crate) fn from_state(state: [u32; 4]) -> Self {
        let join = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        Self { a: join(state[0], state[1]), b: join(state[2], state[3]) }
    }

    pub(crate) fn state(&self) -> [u32; 4] {
        [self.a as u32, (self.a >> 32) as u32, self.b as u32, (self.b >> 32) as u32]
    }

    /// The next 64 random bits.
    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        let (x, y) = (self.a ^ self.b, self.a & self.b);
        self.a = self.a.rotate_left(55) ^ x ^ (x << 14);
        self.b = x.rotate_left(36);
        x ^ (y.rotate_left(1) | y.rotate_left(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_known_outputs() {
        let mut generator = Generator::from_state([1, 0, 2, 0]);
        let outputs = [(); 4].map(|()| generator.next_u64());
        assert_eq!(outputs, [0x3, 0x8000300000c003, 0x13840e038000363, 0xa080fed030c4c36e]);
    }
}
