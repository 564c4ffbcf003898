//! Random draws and the generators' states, against the oracle's generator output for output.

use std::cell::RefCell;

use ndarray::{Array1, Array3};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Distribution, Randomness};
use tilewright::{Array, DType, Linear, TileId};
use tilewright_oracles::random::{self as oracle, Generator};

use crate::bound::Bounded;
use crate::data::{Data, Kind};
use crate::device::{Bench, Device, values};
use crate::large::{Family, Stretch};
use crate::{Check, Failure, Float, Property, strategy};

const WORKERS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Draw {
    Bernoulli,
    Integers,
    Uniform,
    Normal,
    Dropout,
}

/// Where the live generators get their states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Start {
    /// They stay as an engine with default options makes them.
    Default,
    EngineSeed,
    #[default]
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    draw: Draw,
    len: usize,
    float: Float,
    /// In eighths: minus the low end, or the mean.
    offset: u8,
    /// In eighths: the interval's width or the deviation. In 255ths: the probability.
    spread: u8,
    /// Whether the draw has a seed of its own.
    seeded: bool,
    modifier: u32,
    /// The reference's layout, which an unseeded draw follows.
    grain: usize,
    first_tile: usize,
    #[serde(default)]
    start: Start,
    data: Data,
    device: Device,
}

pub(crate) struct Random;

impl Case {
    fn dtype(&self) -> DType {
        if self.draw == Draw::Integers { DType::I32 } else { values::dtype(self.float) }
    }

    fn eighths(&self) -> (f64, f64) {
        (-f64::from(self.offset) / 8.0, f64::from(self.spread) / 8.0)
    }

    fn integer_range(&self) -> (i64, i64) {
        (-i64::from(self.offset), i64::from(self.spread).pow(3))
    }

    fn probability(&self) -> f64 {
        f64::from(self.spread) / 255.0
    }

    /// The seeds of the live generators, and of the draw.
    fn seeds(&self) -> Array1<u64> {
        self.data.words("seeds", 2)
    }

    fn x(&self) -> Array1<f64> {
        self.data.floats("x", self.len, self.float)
    }

    /// Gives the tile of each element drawn.
    fn build(&self, bench: &mut Bench) -> tilewright::Result<Vec<usize>> {
        let halves = |seed: u64| Array::new(&[2], &[seed as u32, (seed >> 32) as u32]);
        let live = bench.input("live seed", &halves(self.seeds()[0])?)?;
        let seed = bench.input("seed", &halves(self.seeds()[1])?)?;
        if self.start == Start::EngineSeed {
            bench.options = bench.options.seed(self.seeds()[0]);
        }
        let Bench { graph, program, .. } = bench;
        let x = graph.add_constant("x", &values::from_floats(&self.x(), self.float))?;
        let layout = Linear::default()
            .grain(self.grain)
            .minimum(0)
            .first_tile(TileId::new(self.first_tile % graph.target().tiles()));
        graph.map_linearly_with(&x, layout)?;

        // The states go out to memory and come back, with other ones live in between.
        let state = kernels::add_generator_state(graph, "state")?;
        if self.start == Start::Kernel {
            kernels::seed_generators(graph, program, &live, !self.modifier)?;
        }
        kernels::save_generators(graph, program, &state)?;
        kernels::seed_generators(graph, program, &seed, 0)?;
        kernels::load_generators(graph, program, &state)?;

        let randomness = if self.seeded {
            Randomness::Seeded { seed: &seed, modifier: self.modifier }
        } else {
            Randomness::Live
        };
        let ((offset, spread), (low, high)) = (self.eighths(), self.integer_range());
        let distribution = match self.draw {
            Draw::Bernoulli | Draw::Dropout => Distribution::Bernoulli { probability: self.probability() },
            Draw::Integers => Distribution::Uniform { low: low as f64, high: high as f64 },
            Draw::Uniform => Distribution::Uniform { low: offset, high: offset + spread },
            Draw::Normal => Distribution::Normal { mean: offset as f32, deviation: spread as f32 },
        };
        let drawn = match self.draw {
            Draw::Dropout => kernels::dropout(graph, program, &x, self.probability(), randomness)?,
            _ => kernels::random(graph, program, distribution, self.dtype(), &x, randomness)?,
        };
        kernels::save_generators(graph, program, &state)?;

        let model = graph.add_variable("linear", self.dtype(), &[self.len])?;
        graph.map_linearly(&model)?;
        let model = if self.seeded { model } else { x };
        let tiles = (0..self.len).map(|at| Ok(graph.tile_of(&model, at)?.index())).collect();
        bench.output("drawn", &drawn)?;
        bench.output("state", &state)?;
        tiles
    }

    /// The oracle's value for one output of a generator, and its bound.
    fn expected(&self, bits: u64, x: f64) -> (f64, Bounded) {
        let (offset, spread) = self.eighths();
        let exact = |value: f64| (value, Bounded::exact(value));
        let nearest = self.device.rounding_to_nearest(self.float);
        let stored = |value: f64, bound: Bounded| (value, bound.stored(nearest));
        match self.draw {
            Draw::Bernoulli => exact(oracle::bernoulli(bits, self.probability()).into()),
            Draw::Integers => {
                exact(oracle::uniform_integer(bits, self.integer_range().0, self.integer_range().1) as f64)
            }
            Draw::Uniform => {
                let along = Bounded::rounded(oracle::uniform(bits, 0.0, 1.0));
                let bound = along * (offset + spread) + (Bounded::exact(1.0) - along) * offset;
                stored(oracle::uniform(bits, offset, offset + spread), bound)
            }
            Draw::Normal => {
                let value = oracle::normal(bits) * spread + offset;
                stored(value, Bounded::rounded(value))
            }
            Draw::Dropout if oracle::bernoulli(bits, self.probability()) => {
                stored(x / self.probability(), Bounded::rounded(1.0 / self.probability()) * x)
            }
            Draw::Dropout => exact(0.0),
        }
    }
}

impl Property for Random {
    type Case = Case;

    fn name(&self) -> &str {
        "random"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let draw = select(&[Draw::Bernoulli, Draw::Integers, Draw::Uniform, Draw::Normal, Draw::Dropout][..]);
        let spread = proptest::prop_oneof![4 => any::<u8>(), 1 => select(&[0, 255][..])];
        let parameters = (any::<u8>(), spread, any::<bool>(), any::<u32>());
        (
            draw,
            strategy::size(0, 1500),
            strategy::working_float(),
            parameters,
            1..20usize,
            0..64usize,
            Data::any(),
            Device::any(2),
            select(&[Start::Default, Start::EngineSeed, Start::Kernel][..]),
        )
            .prop_map(
                |(
                    draw,
                    len,
                    float,
                    (offset, spread, seeded, modifier),
                    grain,
                    first_tile,
                    data,
                    device,
                    start,
                )| {
                    Case {
                        draw,
                        len,
                        float,
                        offset,
                        spread,
                        seeded,
                        modifier,
                        grain,
                        first_tile,
                        start,
                        data,
                        device,
                    }
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.device.validate(&[case.len])
    }

    fn default_cases(&self) -> u64 {
        200
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let tiles = RefCell::new(Vec::new());
        let outputs =
            case.device.run(check, |bench| case.build(bench).map(|found| drop(tiles.replace(found))))?;

        let seed_all = |seed, modifier| -> Vec<_> {
            let place = |worker: usize| {
                Generator::seeded(seed, modifier, (worker / WORKERS) as u32, (worker % WORKERS) as u32)
            };
            (0..case.device.tiles * WORKERS).map(place).collect()
        };
        let mut live = match case.start {
            Start::Default => seed_all(0, 0),
            Start::EngineSeed => seed_all(case.seeds()[0], 0),
            Start::Kernel => seed_all(case.seeds()[0], !case.modifier),
        };
        let mut own = seed_all(case.seeds()[1], case.modifier);
        let drawing = if case.seeded { &mut own } else { &mut live };
        let draws = tiles
            .take()
            .into_iter()
            .zip(case.x())
            .map(|(tile, x)| case.expected(drawing[tile * WORKERS].draw(), x));
        let (oracle, bounds): (Vec<_>, Vec<_>) = draws.unzip();
        check.classify(case.dtype(), case.data.is_well_scaled());
        let drawn = outputs.typed("drawn", case.dtype())?.to_f64();
        check.within("drawn", &drawn, &Array1::from(oracle).into_dyn(), &Array1::from(bounds).into_dyn())?;

        let word = |(tile, worker, word): (usize, usize, usize)| {
            (live[tile * WORKERS + worker].state[word / 2] >> (32 * (word % 2))) as u32
        };
        let state = Array3::from_shape_fn((case.device.tiles, WORKERS, 4), word).into_dyn();
        check.equal("state", &outputs.array("state").to_ndarray::<u32>()?, &state)
    }
}

impl Stretch for Random {
    fn families(&self) -> Vec<Family<Case>> {
        let elements = |seeded| {
            Family::axis(move |case: &mut Case, turn| {
                (case.len, case.seeded, case.spread) = (turn.len, seeded, case.spread.clamp(1, 254));
                case.data = case.data.with_kind(Kind::Moderate);
                turn.tiles(&mut case.device.tiles);
            })
        };
        let tiles = Family::new(6, 257..=1472, |case: &mut Case, turn| {
            case.device.tiles = turn.len;
            case.start = [Start::Default, Start::EngineSeed, Start::Kernel][turn.number % 3];
        });
        let dropout = Family::new(4, 513..=1100, |case: &mut Case, turn| {
            (case.draw, case.len, case.spread, case.device.tiles) = (Draw::Dropout, turn.len, 128, 1);
            case.data = case.data.with_kind(Kind::Moderate);
        });
        // No tile has room to receive its share of the input.
        let copied = Family::new(3, 513..=1100, |case: &mut Case, turn| {
            (case.draw, case.len, case.spread, case.seeded) = (Draw::Dropout, turn.len, 128, true);
            (case.first_tile, case.device.tiles, case.device.memory_budget) = (1, 3, Some(1024));
            case.data = case.data.with_kind(Kind::Moderate);
        });
        vec![elements(false), elements(true), dropout, tiles, copied]
    }
}
