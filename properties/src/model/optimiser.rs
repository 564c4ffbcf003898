//! SGD and Adam against the oracles', one step at a time from the device's own state.

use ndarray::{Array1, ArrayD, Axis, Ix1};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Adam, Combine, Model, Optimiser, Session, Sgd, Training};
use tilewright_oracles::optimiser as oracle;

use super::{MAX_TILES, options, roomy_options, within_limits};
use crate::bound::{Accumulator, Bounded, Overflow, Rounding, update};
use crate::data::{Data, Kind};
use crate::device::values;
use crate::large::{Family, HUGE, LONG, LONGER, Stretch, Turn};
use crate::{Check, Failure, Float, Property, strategy};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    len: usize,
    tiles: usize,
    replicas: usize,
    accumulation: usize,
    steps: usize,
    /// The count that Adam starts from, as if from a checkpoint.
    #[serde(default)]
    steps_taken: usize,
    float: Float,
    rate: f64,
    momentum: f64,
    weight_decay: f64,
    adam: bool,
    mean: bool,
    scales_loss: bool,
    stochastic: bool,
    #[serde(default)]
    decoupled: bool,
    #[serde(default)]
    clip_norm: Option<f64>,
    /// Whether a run-time factor changes the rate from step to step.
    #[serde(default)]
    decays_rate: bool,
    data: Data,
}

pub(crate) struct Optimisers;

impl Case {
    fn optimiser(&self) -> Optimiser {
        match self.adam {
            true if self.decoupled => Adam::new(self.rate).weight_decay(self.weight_decay).decoupled().into(),
            true => Adam::new(self.rate).weight_decay(self.weight_decay).into(),
            false => Sgd::new(self.rate).momentum(self.momentum).weight_decay(self.weight_decay).into(),
        }
    }

    fn rate_factor(&self, taken: usize) -> Option<f64> {
        self.decays_rate.then(|| 0.75f64.powi(taken as i32 % 8))
    }

    fn rounding(&self) -> Rounding {
        Rounding::new(self.float, self.stochastic, Overflow::Infinity)
    }

    /// The weight and its two moments after a step, by the oracle.
    fn expected(
        &self,
        [mut w, mut first, mut second]: [Array1<f64>; 3],
        gradient: &Array1<f64>,
        taken: usize,
    ) -> [Array1<f64>; 3] {
        let Self { rate, momentum, mut weight_decay, .. } = *self;
        let rate = rate * self.rate_factor(taken).unwrap_or(1.0);
        let norm = gradient.dot(gradient).sqrt();
        let gradient = &(gradient * self.clip_norm.map_or(1.0, |most| oracle::clip_factor(norm, most)));
        if self.adam {
            if self.decoupled {
                oracle::shrink(&mut w, rate, std::mem::take(&mut weight_decay));
            }
            oracle::Adam { rate, weight_decay, ..Default::default() }.step(
                &mut w,
                &mut first,
                &mut second,
                gradient,
                taken as u32,
            );
        } else {
            oracle::Sgd { rate, momentum, weight_decay }.step(&mut w, &mut first, gradient);
        }
        [w, first, second]
    }

    /// One element's gradient on bounded numbers. The loss scale is a power of two, so scaling a term is exact. The terms are summed
    /// in f32, divided twice at most, and narrowed unless they were accumulated.
    fn gradient(&self, terms: impl Iterator<Item = f64>) -> Bounded {
        let mut g = Accumulator::F32.sum(terms.map(Bounded::exact))
            / if self.mean { self.replicas as f64 } else { 1.0 };
        if self.accumulation == 1 {
            g = g.stored(self.rounding());
        }
        g * if self.mean { 1.0 / self.accumulation as f64 } else { 1.0 }
    }

    /// The gradients after clipping. The device scales the norm where this scales its terms, and joins two factors.
    fn clipped(&self, gradients: Array1<Bounded>) -> Array1<Bounded> {
        let Some(most) = self.clip_norm else { return gradients };
        let squares = Accumulator::F32.sum(gradients.iter().map(|&g| g * g));
        let norm = squares.monotone(|x| if x < 0.0 { 0.0 } else { x.sqrt() }, 1.0);
        let ratio = Bounded::rounded(most) / (norm + 1e-6);
        let factor = ratio.monotone(|x| if x > 1.0 { 1.0 } else { x }, 1.0);
        gradients.mapv(|g| g * factor)
    }

    fn bounds(&self, state: [f64; 3], g: Bounded, taken: usize) -> [Bounded; 3] {
        let rate = update::rate(self.rate, self.rate_factor(taken));
        let [w, first, second] = match self.optimiser() {
            Optimiser::Adam(adam) => update::adam(adam, rate, state, g, (taken + 1) as f64),
            Optimiser::Sgd(sgd) => {
                let [w, velocity] = update::sgd(sgd, rate, [state[0], state[1]], g);
                [w, velocity, Bounded::exact(state[2])]
            }
            other => panic!("{other:?} has no bound"),
        };
        [w.stored(self.rounding()), first, second]
    }
}

impl Property for Optimisers {
    type Case = Case;

    fn name(&self) -> &str {
        "model_optimiser"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let counts = (strategy::size(1, 600), strategy::size(1, 16), 1..4usize, 1..4usize, 1..5usize);
        let settings =
            (select(&[0.5, 0.1, 0.001][..]), select(&[0.0, 0.5, 0.9][..]), select(&[0.0, 0.01, 0.25][..]));
        let data = Data::of(select(&[Kind::Exact, Kind::Unit, Kind::Moderate][..]));
        let steering = (any::<[bool; 2]>(), select(&[None, None, Some(0.1), Some(3.0), Some(1e4)][..]));
        (counts, strategy::working_float(), settings, any::<[bool; 4]>(), data, steering).prop_map(
            |(counts, float, settings, flags, data, ([decoupled, decays_rate], clip_norm))| {
                let ((len, tiles, replicas, accumulation, steps), (rate, momentum, weight_decay)) =
                    (counts, settings);
                let [adam, mean, scales_loss, stochastic] = flags;
                Case {
                    len,
                    tiles,
                    replicas,
                    accumulation,
                    steps,
                    steps_taken: 0,
                    float,
                    rate,
                    momentum,
                    weight_decay,
                    adam,
                    mean,
                    scales_loss,
                    stochastic,
                    decoupled,
                    clip_norm,
                    decays_rate,
                    data,
                }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if ![case.rate, case.momentum, case.weight_decay].iter().all(|setting| (0.0..1.0).contains(setting)) {
            return Err("the rate, the momentum and the decay must be from 0 to 1".into());
        }
        if case.clip_norm.is_some_and(|norm| !(1e-3..=1e6).contains(&norm)) {
            return Err("`clip_norm` must be from 0.001 to a million".into());
        }
        if !matches!(case.data.kind(), Kind::Exact | Kind::Unit | Kind::Moderate) {
            return Err("larger data would overflow when it is scaled".into());
        }
        let Case { len, replicas, accumulation, steps, .. } = *case;
        within_limits(&[
            ("len", len, 1 << 17),
            ("tiles", case.tiles, MAX_TILES),
            ("replicas", replicas, 1024),
            ("accumulation", accumulation, 1 << 17),
            ("steps", steps, 1 << 17),
            ("steps_taken + 1", case.steps_taken.saturating_add(1), 1 << 30),
            ("the product of the counts", strategy::volume(&[len, replicas, accumulation, steps]), 1 << 26),
        ])
    }

    fn default_cases(&self) -> u64 {
        250
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        // The gradient of this loss is `x`.
        let (mut model, dtype) = (Model::new(), values::dtype(case.float));
        let w = model
            .weight("w", &values::from_floats(&case.data.floats("w", case.len, case.float), case.float))?;
        let x = model.input("x", dtype, &[case.len])?;
        let loss = model.mul(w, x)?;
        let training = Training::new(case.optimiser())
            .accumulation(case.accumulation)
            .loss_scale(if case.scales_loss { 16.0 } else { 1.0 });
        let factor = model.weight("factor", &tilewright::Array::scalar(1.0f32))?;
        let training = if case.decays_rate { training.rate_factor(factor) } else { training };
        let training = case.clip_norm.into_iter().fold(training, Training::clip_norm);
        model.train(loss, &training.combine(if case.mean { Combine::Mean } else { Combine::Sum }))?;
        let options = if case.len > 1 << 14 { roomy_options } else { options };
        let mut session =
            Session::new(&model, &options(case.tiles, case.stochastic)?.replicas(case.replicas))?;

        let names =
            ["w", if case.adam { "first moment of w" } else { "velocity of w" }, "second moment of w"];
        let stored = names.map(|name| {
            model.tensors().iter().find(|tensor| tensor.name() == Some(name)).map(|tensor| tensor.id())
        });
        let state = |session: &mut Session| -> Result<[Array1<f64>; 3], Failure> {
            let mut state = [(); 3].map(|()| Array1::zeros(case.len));
            for (values, tensor) in
                state.iter_mut().zip(stored).filter_map(|(values, tensor)| Some((values, tensor?)))
            {
                *values = session.weight(tensor)?.to_f64().into_dimensionality::<Ix1>()?;
            }
            Ok(state)
        };
        check.classify(dtype, false);
        let counter = model.tensors().iter().find(|tensor| tensor.name() == Some("steps taken"));
        if let Some(counter) = counter.filter(|_| case.steps_taken > 0) {
            session.set_weight(counter.id(), &tilewright::Array::scalar(case.steps_taken as u32))?;
        }
        for step in case.steps_taken..case.steps_taken + case.steps {
            let (before, count) = (state(&mut session)?, case.accumulation * case.replicas);
            let terms = case.data.floats(&format!("x{step}"), (count, case.len), case.float);
            let given: ArrayD<f64> =
                terms.to_shape(&[1, case.accumulation, case.replicas, case.len][..])?.into_owned();
            session.set_weight(
                factor,
                &tilewright::Array::scalar(case.rate_factor(step).unwrap_or(0.0) as f32),
            )?;
            session.run(&[(x, values::from_floats(&given, case.float))])?;
            let gradient = terms.sum_axis(Axis(0)) / if case.mean { count as f64 } else { 1.0 };
            let gradients =
                case.clipped(terms.map_axis(Axis(0), |terms| case.gradient(terms.iter().copied())));
            let bounds = Array1::from_shape_fn(case.len, |i| {
                case.bounds(before.each_ref().map(|state| state[i]), gradients[i], step)
            });
            let (after, expected) = (state(&mut session)?, case.expected(before, &gradient, step));
            for part in (0..3).filter(|&part| stored[part].is_some()) {
                check.within(
                    names[part],
                    &after[part],
                    &expected[part],
                    &bounds.mapv(|bounds| bounds[part]),
                )?;
            }
        }
        Ok(())
    }
}

impl Stretch for Optimisers {
    fn families(&self) -> Vec<Family<Case>> {
        let long = |count: fn(&mut Case) -> &mut usize, adam: Option<bool>| {
            move |case: &mut Case, turn: Turn| {
                let most = if turn.is_huge() { 1 } else { 2 };
                for other in [
                    &mut case.len,
                    &mut case.tiles,
                    &mut case.replicas,
                    &mut case.accumulation,
                    &mut case.steps,
                ] {
                    *other = (*other).min(most);
                }
                *count(case) = turn.len;
                (case.adam, case.mean) = (adam.unwrap_or(case.adam), turn.number % 4 < 2);
                turn.float(&mut case.float);
                turn.exact(&mut case.data);
            }
        };
        let (weights, resumed) =
            (long(|case| &mut case.len, None), long(|case| &mut case.steps_taken, Some(true)));
        let weights = move |case: &mut Case, turn: Turn| {
            weights(case, turn);
            case.adam = turn.number % 4 < 2;
            case.momentum = if turn.number == 2 { 0.5 } else { case.momentum };
            turn.tiles(&mut case.tiles);
        };
        // These go over a counter's edge, and the last over the end of f32's run of integers.
        let resumed = move |case: &mut Case, turn: Turn| {
            resumed(case, turn);
            case.steps = 8;
        };
        vec![
            Family::new(6, 513..=1100, weights).and(2, HUGE),
            Family::new(4, 1000..=1100, long(|case| &mut case.steps, Some(true))),
            Family::new(2, 1000..=1100, long(|case| &mut case.steps, Some(false))),
            Family::new(4, LONGER, resumed)
                .and(2, 32_762..=32_766)
                .and(2, 65_530..=65_534)
                .and(1, (1 << 24) - 4..=1 << 24),
            Family::new(4, LONG, long(|case| &mut case.accumulation, Some(false)))
                .and(4, LONGER)
                .and(2, HUGE),
            // The loss scale times the count of a mean is beyond f16.
            Family::new(2, 4096..=4500, move |case: &mut Case, turn: Turn| {
                long(|case| &mut case.accumulation, Some(false))(case, turn);
                (case.float, case.mean, case.scales_loss, case.clip_norm) = (Float::F16, true, true, None);
            }),
            Family::new(3, 257..=300, long(|case| &mut case.replicas, Some(false))),
        ]
    }
}
