//! Replicas: their weights never drift, their labels are sound, and they train as one large batch does.

use ndarray::Axis;
use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::Array;
use tilewright::model::{Anchor, LossReduction, Model, Origin, Session, Sgd, Training};

use super::network::{Built, Layer, Network, Run, weights};
use super::outlining::describe;
use super::{options, within_limits};
use crate::data::{Data, Kind};
use crate::large::{Family, LONG, LONGER, Stretch, Turn};
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property, strategy};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    network: Network,
    run: Run,
    /// The layers, modulo their count, before which an op draws if the data tells it to.
    draws: Vec<usize>,
    stochastic: bool,
    managed: bool,
}

impl Case {
    fn any(settings: impl Strategy<Value = (Float, bool, bool)>) -> impl Strategy<Value = Self> {
        (Network::any(Layer::all()), Run::any(2), vec(0..16usize, 1..3), settings).prop_map(
            |(network, run, draws, (float, stochastic, managed))| Self {
                network: Network { float, ..network },
                run,
                draws,
                stochastic,
                managed,
            },
        )
    }

    fn validate(&self) -> Result<(), String> {
        self.network.validate().and(self.run.validate())
    }

    fn trained(&self) -> tilewright::Result<Model> {
        let draws: Vec<_> = self.draws.iter().map(|&place| (place, Layer::Draw)).collect();
        let Built { mut model, output } = self.network.build(&draws)?;
        let offset = model
            .weight("offset", &self.network.array("offset", &[self.network.rows, self.network.width]))?;
        let miss = model.sub(output, offset)?;
        let loss = model.l1_loss(miss, 1.0, LossReduction::Mean)?;
        model.train(loss, &self.run.training())?;
        Ok(model)
    }

    fn inputs(&self, model: &Model, step: usize) -> Vec<(tilewright::model::TensorId, Array)> {
        self.run.inputs(&self.network, model, self.run.accumulation, step)
    }
}

/// Under stochastic rounding, with every pass and the default management, all replicas keep the same weights.
pub(crate) struct Weights;

impl Property for Weights {
    type Case = Case;

    fn name(&self) -> &str {
        "replica_weights"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let narrow = Types::All.floats(|dtype| dtype.is_working_float() && dtype != Float::F32.dtype());
        Case::any((select(narrow), Just(true), Just(true)))
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let applies =
            case.stochastic && case.managed && case.network.float.is_narrow() && case.run.replicas > 1;
        case.validate().and(
            applies
                .then_some(())
                .ok_or("it is about several managed replicas that round stochastically".into()),
        )
    }

    fn default_cases(&self) -> u64 {
        100
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.network.float, false);
        let (model, options) = (case.trained()?, case.run.options(true)?);
        let mut managed = Session::new(&model, &options)?;
        let mut control = Session::new(&model, &options.manage_generators(false))?;
        describe(managed.plan(), check);
        let initial = weights(&mut managed, 0)?;
        for step in 0..case.run.steps {
            control.run(&case.inputs(&model, step))?;
            managed.run(&case.inputs(&model, step))?;
            let (first, states) = (weights(&mut managed, 0)?, managed.generator_states(0)?.to_f64());
            for replica in 1..case.run.replicas {
                for ((_, first), (_, other)) in first.iter().zip(weights(&mut managed, replica)?) {
                    check.same_bits("a weight", "the replica", first, &other)?;
                }
                let other = managed.generator_states(replica)?.to_f64();
                let [first, other] = [&states, &other].map(|states| states.index_axis(Axis(0), 0));
                check.same_bits("the identical state", "the replica", &first, &other)?;
            }
        }
        // How often the check could have failed.
        let trained = weights(&mut managed, 0)?;
        let finite = trained.iter().all(|(_, weight)| weight.iter().all(|x| x.is_finite()));
        check.count("runs whose weights moved and stayed finite", (finite && trained != initial).into());
        let drifted = finite && weights(&mut control, 0)? != weights(&mut control, 1)?;
        check.count("runs that drift without management", drifted.into());
        Ok(())
    }
}

/// A tensor that is labelled equal has the same bits on all replicas, with management or without.
pub(crate) struct Labels;

impl Property for Labels {
    type Case = Case;

    fn name(&self) -> &str {
        "replica_labels"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        Case::any((strategy::working_float(), any::<bool>(), any::<bool>()))
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.validate()
    }

    fn default_cases(&self) -> u64 {
        100
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.network.float, false);
        let mut model = case.trained()?;
        for tensor in model.tensors().to_vec() {
            model.anchor(tensor.id(), Anchor::Final)?;
        }
        let mut session =
            Session::new(&model, &case.run.options(case.stochastic)?.manage_generators(case.managed))?;
        check.note(|| session.plan().to_string());
        for step in 0..case.run.steps {
            let outputs = session.run(&case.inputs(&model, step))?;
            for tensor in model.tensors() {
                let values = outputs
                    .get(tensor.id())?
                    .reshape(&[&[case.run.replicas], tensor.shape()].concat())?
                    .to_f64();
                let first = values.index_axis(Axis(0), 0);
                if session.plan().is_replica_equal(tensor.id())? {
                    check.count("results labelled equal", matches!(tensor.origin(), Origin::Op(_)).into());
                    values.outer_iter().try_for_each(|other| {
                        check.same_bits("an equal tensor", "the replica", &first, &other)
                    })?;
                } else {
                    check.count("tensors labelled differing", 1);
                    check.count("of which do differ", values.outer_iter().any(|other| other != first).into());
                }
            }
        }
        Ok(())
    }
}

/// On exact data, replicas and micro-batches give the weights of one replica that takes all their rows at once.
pub(crate) struct Batches;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BatchCase {
    rows: usize,
    width: usize,
    layers: Vec<Layer>,
    replicas: usize,
    accumulation: usize,
    tiles: usize,
    /// The rate is 2 to minus this.
    rate_exponent: u8,
    seed: u32,
}

impl BatchCase {
    /// The weights after one update, for the loss `sum(output * target)`.
    fn weights(
        &self,
        replicas: usize,
        accumulation: usize,
    ) -> tilewright::Result<Vec<(String, ndarray::ArrayD<f64>)>> {
        let (all_rows, width, data) =
            (self.rows * self.replicas * self.accumulation, self.width, Data::new(Kind::Exact, self.seed));
        let rows = all_rows / replicas / accumulation;
        let network =
            Network { rows, width, block: self.layers.clone(), repeats: 1, float: Float::F32, data };
        let Built { mut model, output } = network.build(&[])?;
        let (x, target) =
            (model.tensors()[0].id(), model.input("target", tilewright::DType::F32, &[rows, width])?);
        let loss = model.mul(output, target)?;
        model.train(
            loss,
            &Training::new(Sgd::new(0.5f64.powi(self.rate_exponent.into()))).accumulation(accumulation),
        )?;
        let mut session = Session::new(&model, &options(self.tiles, false)?.replicas(replicas))?;
        let samples =
            |name| network.array(name, &[all_rows, width]).reshape(&[1, accumulation, replicas, rows, width]);
        session.run(&[(x, samples("x")?), (target, samples("target")?)])?;
        weights(&mut session, replicas - 1)
    }
}

impl Property for Batches {
    type Case = BatchCase;

    fn name(&self) -> &str {
        "replica_batches"
    }

    fn strategy(&self) -> impl Strategy<Value = BatchCase> {
        let layers = vec(proptest::sample::select(Layer::EXACT), 1..4);
        (1..4usize, 1..5usize, layers, 1..5usize, 1..4usize, strategy::size(1, 16), 0..8u8, any::<u32>())
            .prop_map(|(rows, width, layers, replicas, accumulation, tiles, rate_exponent, seed)| BatchCase {
                rows,
                width,
                layers,
                replicas,
                accumulation,
                tiles,
                rate_exponent,
                seed,
            })
    }

    /// Elements are at most 4, so a layer multiplies magnitudes by at most 16. A gradient is then at most 4 x 4 x 16
    /// to the power of the layers, for each row and each of 3 uses of its weight. That must stay within 2^24.
    fn validate(&self, case: &BatchCase) -> Result<(), String> {
        if !case.layers.iter().all(|layer| Layer::EXACT.contains(layer)) {
            return Err("only exact layers that treat each row alone will do".into());
        }
        let most_rows = (1 << 24) / (48 << (4 * case.layers.len().min(4)));
        within_limits(&[
            ("rows", case.rows, most_rows),
            ("width", case.width, 4),
            ("layers", case.layers.len(), 3),
            ("replicas", case.replicas, 1024),
            ("accumulation", case.accumulation, most_rows),
            ("tiles", case.tiles, super::MAX_TILES),
            ("the rows in all", strategy::volume(&[case.rows, case.replicas, case.accumulation]), most_rows),
        ])
    }

    fn default_cases(&self) -> u64 {
        150
    }

    fn check(&self, case: &BatchCase, check: &mut Check) -> Result<(), Failure> {
        let (together, apart) = (case.weights(1, 1)?, case.weights(case.replicas, case.accumulation)?);
        together
            .iter()
            .zip(&apart)
            .try_for_each(|((_, together), (_, apart))| check.equal("a weight", apart, together))
    }
}

impl Stretch for Batches {
    fn families(&self) -> Vec<Family<BatchCase>> {
        let long = |count: fn(&mut BatchCase) -> &mut usize| {
            move |case: &mut BatchCase, turn: Turn| {
                (case.rows, case.replicas, case.accumulation, case.tiles) = (1, 2, 1, case.tiles.min(2));
                case.layers = vec![[Layer::Dense, Layer::Scale][turn.number % 2]];
                *count(case) = turn.len;
            }
        };
        vec![
            Family::new(2, LONGER, long(|case| &mut case.rows)),
            Family::new(2, LONG, long(|case| &mut case.accumulation)).and(2, LONGER),
            Family::new(2, 257..=300, long(|case| &mut case.replicas)),
        ]
    }
}

impl Stretch for Weights {
    fn families(&self) -> Vec<Family<Case>> {
        let long = |count: fn(&mut Run) -> &mut usize| {
            move |case: &mut Case, turn: Turn| {
                let Case { network, run, .. } = case;
                (network.repeats, network.rows, network.width) =
                    (1, network.rows.min(2), network.width.min(4));
                (run.tiles, run.replicas, run.batches, run.steps) = (run.tiles.min(2), 2, 1, 2);
                *count(run) = turn.len;
            }
        };
        vec![
            Family::new(2, 257..=300, long(|run| &mut run.tiles)),
            Family::new(1, 257..=260, long(|run| &mut run.replicas)),
            Family::new(2, 257..=300, long(|run| &mut run.steps)),
        ]
    }
}
