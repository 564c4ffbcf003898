//! A session of many steps, batches and replicas: what its anchors bring back, and where its generators start.

use std::collections::HashSet;

use ndarray::{Array1, Array4, ArrayD, Axis, s};
use proptest::option::weighted;
use proptest::prelude::{Strategy, any};
use serde::{Deserialize, Serialize};
use tilewright::kernels::Distribution;
use tilewright::model::{Anchor, Model, Options, Session, Sgd, TensorId, Training};
use tilewright::{DType, EngineOptions, Rounding, Target};
use tilewright_oracles::random::Generator;

use super::{MAX_TILES, within_limits};
use crate::data::{Data, Kind};
use crate::device::values;
use crate::large::{Family, HUGE, LONG, Stretch, Turn};
use crate::{Check, Failure, Float, Property, strategy};

/// The words of one draw. Two right draws are alike with a chance of 2^-128.
const DRAWN_WORDS: usize = 4;
const WORKERS: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    steps: usize,
    /// A step has `periods` times `period` batches, and one anchor reads the last of each period.
    periods: usize,
    period: usize,
    accumulation: usize,
    replicas: usize,
    tiles: usize,
    len: usize,
    /// The number of random ops.
    draws: usize,
    float: Float,
    /// With neither of these two, every option but the counts is left at its default.
    stochastic: bool,
    engine_seed: Option<u32>,
    seed: u32,
}

struct Built {
    model: Model,
    /// One input for each replica, and one that they share.
    inputs: [TensorId; 2],
    /// Multiples of their sum: once, twice and so on.
    anchored: [TensorId; 4],
    drawn: TensorId,
}

impl Case {
    fn batches(&self) -> usize {
        self.periods * self.period
    }

    fn build(&self) -> tilewright::Result<Built> {
        let (mut model, dtype) = (Model::new(), values::dtype(self.float));
        let inputs =
            [model.input("x", dtype, &[self.len])?, model.broadcast_input("shift", dtype, &[self.len])?];
        let sum = model.add(inputs[0], inputs[1])?;
        let mut anchored = [sum; 4];
        let anchors = [Anchor::All, Anchor::EveryN(self.period), Anchor::Final, Anchor::Sum];
        for (slot, anchor) in anchors.into_iter().enumerate() {
            let factor = model.scalar(dtype, (slot + 1) as f64)?;
            anchored[slot] = model.mul(sum, factor)?;
            model.anchor(anchored[slot], anchor)?;
        }
        let words = Distribution::Uniform { low: 0.0, high: u32::MAX.into() };
        let draws = (0..self.draws).map(|_| model.random(words, DType::U32, &[DRAWN_WORDS]));
        let draws = draws.collect::<Result<Vec<_>, _>>()?;
        let drawn = model.concat(&draws, 0)?;
        model.anchor(drawn, Anchor::All)?;
        // Only training has micro-batches.
        let weight = model.weight("w", &tilewright::Array::zeros(dtype, &[self.len])?)?;
        let loss = model.mul(weight, sum)?;
        model.train(loss, &Training::new(Sgd::new(0.0)).accumulation(self.accumulation))?;
        Ok(Built { model, inputs, anchored, drawn })
    }

    fn options(&self) -> tilewright::Result<Options> {
        let mut engine = EngineOptions::default();
        if self.stochastic {
            engine = engine.rounding(Rounding::Stochastic);
        }
        let options = Options::new(Target::mk2().with_tiles(self.tiles)?)
            .replicas(self.replicas)
            .batches_per_step(self.batches());
        Ok(match (self.engine_seed, self.stochastic) {
            (Some(seed), _) => options.engine(engine.seed(seed.into())),
            (None, true) => options.engine(engine),
            (None, false) => options,
        })
    }

    /// Each state is seeded for its own tile and worker, and a differing one for its replica too.
    fn check_generators(&self, session: &mut Session, check: &mut Check) -> Result<(), Failure> {
        for replica in 0..self.replicas {
            let got = session.generator_states(replica)?.to_ndarray::<u32>()?;
            let (seed, offset) = (self.engine_seed.unwrap_or(0), replica as u32);
            let seeds = [seed.into(), u64::from(offset) << 32 | u64::from(seed.wrapping_add(offset))];
            let shape = (got.shape()[0], self.tiles, WORKERS, 4);
            let expected = Array4::from_shape_fn(shape, |(class, tile, worker, word)| {
                let generator = Generator::seeded(seeds[class], 0, tile as u32, worker as u32);
                (generator.state[word / 2] >> (32 * (word % 2))) as u32
            });
            check.equal("generator states", &got, &expected.into_dyn())?;
        }
        Ok(())
    }
}

pub(crate) struct Sessions;

impl Property for Sessions {
    type Case = Case;

    fn name(&self) -> &str {
        "model_session"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let counts = proptest::array::uniform6(1..4usize);
        let settings = (strategy::working_float(), any::<bool>(), weighted(0.4, any::<u32>()), any::<u32>());
        (counts, strategy::size(1, 16), strategy::size(1, 40), settings).prop_map(
            |(counts, tiles, len, settings)| {
                let [steps, periods, period, accumulation, replicas, draws] = counts;
                let (float, stochastic, engine_seed, seed) = settings;
                Case {
                    steps,
                    periods,
                    period,
                    accumulation,
                    replicas,
                    tiles,
                    len,
                    draws,
                    float,
                    stochastic,
                    engine_seed,
                    seed,
                }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let Case { steps, periods, period, accumulation, replicas, tiles, len, draws, .. } = *case;
        let factors = [steps, periods, period, accumulation, replicas, len.max(draws)];
        within_limits(&factors.map(|count| ("a count", count, 1 << 17)))?;
        within_limits(&[
            ("the product of the counts", strategy::volume(&factors), 1 << 22),
            ("replicas", replicas, 1024),
            ("tiles", tiles, MAX_TILES),
            ("len", len, 1 << 14),
            ("draws", draws, 1024),
        ])
    }

    fn default_cases(&self) -> u64 {
        60
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.float, false);
        let Built { model, inputs, anchored, drawn } = case.build()?;
        let mut session = Session::new(&model, &case.options()?)?;
        case.check_generators(&mut session, check)?;

        let (data, mut seen) = (Data::new(Kind::Exact, case.seed), HashSet::new());
        let shape = |replicas| (case.batches(), case.accumulation, replicas, case.len);
        for step in 0..case.steps {
            let x = data.floats(&format!("x{step}"), shape(case.replicas), case.float);
            let shift = data.floats(&format!("shift{step}"), shape(1), case.float);
            let outputs = session.run(&[
                (inputs[0], values::from_floats(&x, case.float)),
                (inputs[1], values::from_floats(&shift.index_axis(Axis(2), 0), case.float)),
            ])?;
            let all = x + shift;
            let expected: [(_, ArrayD<f64>); 4] = [
                ("all", all.clone().into_dyn()),
                ("every n", all.slice(s![case.period - 1..;case.period, .., .., ..]).into_dyn().to_owned()),
                ("final", all.slice(s![-1, -1, .., ..]).into_dyn().to_owned()),
                ("sum", all.sum_axis(Axis(0)).sum_axis(Axis(0)).into_dyn()),
            ];
            for (slot, (name, expected)) in expected.into_iter().enumerate() {
                let expected = expected.iter().map(|x| case.float.round(x * (slot + 1) as f64));
                let got = outputs.get(anchored[slot])?.to_f64();
                check.equal(name, &Array1::from_iter(got), &Array1::from_iter(expected))?;
            }
            let draws = outputs.get(drawn)?.as_slice::<u32>()?.as_chunks::<DRAWN_WORDS>().0;
            if let Some(position) = draws.iter().position(|&draw| !seen.insert(draw)) {
                let detail = format!("It is number {position} of step {step}, by batch, replica and op.");
                return Err(Failure::new("a draw repeats an earlier one", detail));
            }
        }
        let rounds = (case.steps * case.batches() * case.accumulation) as u64;
        match session.profile().steps().iter().any(|step| step.runs == rounds) {
            true => Ok(()),
            false => Err(Failure::new("the profile lost count", format!("No step ran {rounds} times."))),
        }
    }
}

impl Stretch for Sessions {
    fn families(&self) -> Vec<Family<Case>> {
        let long = |count: fn(&mut Case) -> &mut usize| {
            move |case: &mut Case, turn: Turn| {
                let Case { steps, periods, period, accumulation, replicas, draws, len, tiles, .. } = case;
                for other in [steps, periods, period, accumulation, replicas, draws, len, tiles] {
                    *other = if turn.is_huge() { 1 } else { (*other).min(1 + turn.number % 2) };
                }
                *count(case) = turn.len;
                // Only these have generator states.
                (case.stochastic, case.float) = (true, turn.narrow(0));
                case.engine_seed = case.engine_seed.filter(|_| !turn.every(2));
            }
        };
        vec![
            Family::new(2, 1000..=1100, long(|case| &mut case.steps)),
            Family::new(2, LONG, long(|case| &mut case.periods)).and(1, HUGE),
            Family::new(2, LONG, long(|case| &mut case.period)).and(1, HUGE),
            Family::new(2, LONG, long(|case| &mut case.accumulation)).and(1, HUGE),
            Family::new(2, 257..=300, long(|case| &mut case.replicas)),
            Family::new(3, 257..=MAX_TILES, long(|case| &mut case.tiles)),
            Family::new(2, 257..=280, long(|case| &mut case.draws)),
        ]
    }
}
