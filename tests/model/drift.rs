//! A draw that depends on the data must not split the replicas' weights.

use ndarray::{Array1, Axis};
use tilewright::kernels::{self, Binary, Distribution, Randomness};
use tilewright::model::{
    Anchor, LossReduction, Lowering, Model, Operator, Options, Session, Sgd, TensorType, Training,
};
use tilewright::{Array, DType, Program, Result, Rounding, Target, Tensor};

use super::{engine, uniform, values};

const SEED: u64 = 11583;

/// Gives its input, and draws if the first element is 0. It also gives the live generators before and after.
#[derive(Debug)]
struct DrawIfZero {
    tiles: usize,
}

impl Operator for DrawIfZero {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let state = TensorType::new(DType::U32, &[self.tiles, 6, 4]);
        Ok(vec![inputs[0].clone(), state.clone(), state])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (graph, program, x) = (&mut *device.graph, &mut *device.program, &inputs[0]);
        let (before, after) =
            (kernels::add_generator_state(graph, "before")?, kernels::add_generator_state(graph, "after")?);
        let zero = graph.add_scalar(x.dtype(), 0.0)?;
        let is_zero = kernels::binary(graph, program, Binary::Equal, &x.flatten().index(0, 0)?, &zero)?;
        let mut draw = Program::new();
        kernels::random(
            graph,
            &mut draw,
            Distribution::Uniform { low: 0.0, high: 1.0 },
            DType::F32,
            x,
            Randomness::Live,
        )?;
        kernels::save_generators(graph, program, &before)?;
        program.if_else(&is_zero, draw, Program::new())?;
        kernels::save_generators(graph, program, &after)?;
        Ok(vec![x.clone(), before, after])
    }
}

#[derive(Clone, Copy)]
struct Scenario {
    target: Target,
    managed: bool,
    seed: u64,
    /// The first element of `x` on each replica.
    first_elements: [f64; 2],
}

struct Outcome {
    x: Array,
    losses: Vec<f64>,
    weights: [Vec<f64>; 2],
    drew: [bool; 2],
    states: [ndarray::ArrayD<u32>; 2],
}

fn initial_weights() -> Array {
    uniform(DType::F16, &[1, 10, 5], SEED)
}

fn labels() -> Array {
    uniform(DType::F16, &[2, 5], SEED + 2)
}

impl Scenario {
    fn reference() -> Self {
        Self { target: Target::mk2(), managed: true, seed: SEED, first_elements: [0.0, 1.0] }
    }

    /// On one tile the draw is sure to disturb the worker that updates the weights.
    fn on_one_tile() -> Self {
        Self { target: Target::mk2().with_tiles(1).unwrap(), ..Self::reference() }
    }

    fn run(self) -> Result<Outcome> {
        let mut model = Model::new();
        let w = model.weight("w", &initial_weights())?;
        let (x, y) = (model.input("x", DType::F16, &[1, 1, 10])?, model.input("y", DType::F16, &[5])?);
        let f = model.custom(DrawIfZero { tiles: self.target.tiles() }, &[x])?;
        let product = model.matmul(f[0], w)?;
        let miss = model.sub(product, y)?;
        let loss = model.l1_loss(miss, 0.1, LossReduction::Mean)?;
        [loss, w, f[1], f[2]].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
        model.train(loss, &Training::new(Sgd::new(0.1)))?;

        let mut options =
            Options::new(self.target).replicas(2).engine(engine().rounding(Rounding::Stochastic));
        if !self.managed {
            options = options.manage_generators(false);
        }
        let mut session = Session::new(&model, &options)?;
        assert_eq!(session.plan().is_replica_equal(w)?, self.managed);
        session.set_seed(self.seed)?;
        let mut samples = values(&uniform(DType::F16, &[2, 1, 1, 10], SEED + 1));
        [samples[0], samples[10]] = self.first_elements;
        let samples = Array::from_f64(DType::F16, &[2, 1, 1, 10], &samples)?;
        let outputs = session.run(&[(x, samples.clone()), (y, labels())])?;

        let row = |tensor, replica| -> Vec<f64> {
            outputs.get(tensor).unwrap().to_f64().index_axis(Axis(0), replica).iter().copied().collect()
        };
        for replica in 0..2 {
            assert_eq!(row(w, replica), values(&session.weight_on(replica, w)?));
        }
        Ok(Outcome {
            x: samples,
            losses: values(outputs.get(loss)?),
            weights: [0, 1].map(|replica| row(w, replica)),
            drew: [0, 1].map(|replica| row(f[1], replica) != row(f[2], replica)),
            states: [0, 1].map(|replica| session.generator_states(replica).unwrap().to_ndarray().unwrap()),
        })
    }
}

impl Outcome {
    fn differing_weights(&self) -> usize {
        self.weights[0].iter().zip(&self.weights[1]).filter(|(a, b)| a.to_bits() != b.to_bits()).count()
    }
}

#[test]
fn the_weights_agree_although_one_replica_draws() -> Result<()> {
    for scenario in [Scenario::reference(), Scenario::on_one_tile()] {
        let outcome = scenario.run()?;
        assert_eq!((outcome.weights[0].len(), outcome.differing_weights()), (50, 0));
        assert_eq!(outcome.drew, [true, false]);
        let [first, second] = &outcome.states;
        assert_eq!(first.index_axis(Axis(0), 0), second.index_axis(Axis(0), 0));
        assert_ne!(first.index_axis(Axis(0), 1), second.index_axis(Axis(0), 1));
    }
    Ok(())
}

#[test]
fn without_management_the_weights_drift() -> Result<()> {
    let outcome = Scenario { managed: false, ..Scenario::on_one_tile() }.run()?;
    assert!(outcome.differing_weights() >= 5, "only {} differ", outcome.differing_weights());
    Ok(())
}

#[test]
fn without_the_draw_they_do_not() -> Result<()> {
    let outcome = Scenario { managed: false, first_elements: [0.5, 1.0], ..Scenario::on_one_tile() }.run()?;
    assert_eq!((outcome.drew, outcome.differing_weights()), ([false, false], 0));
    Ok(())
}

#[test]
fn the_weights_take_the_step_of_the_summed_gradient() -> Result<()> {
    let outcome = Scenario::reference().run()?;
    let w = initial_weights().to_f64().into_shape_with_order((10, 5)).unwrap();
    let x = outcome.x.to_f64().into_shape_with_order((2, 10)).unwrap();
    let miss = x.dot(&w) - labels().to_f64().into_shape_with_order((2, 5)).unwrap();
    // One stochastic rounding moves a value by less than this share of it.
    let unit = 2f64.powi(-10);
    assert!(miss.iter().all(|miss| miss.abs() > 16.0 * unit), "rounding could change a sign");
    let slopes = miss.mapv(|miss| 0.1 / 5.0 * miss.signum());
    let expected = &w - 0.1 * x.t().dot(&slopes);
    // The gradient is rounded as a slope, a product and a sum, and the weight once; f32 adds less than a fourth.
    let bounds = unit * (4.0 * 0.1 * x.t().abs().dot(&slopes.abs()) + expected.abs());
    let got = Array1::from(outcome.weights[0].clone()).into_shape_with_order((10, 5)).unwrap();
    assert!(
        (&got - &expected).abs().iter().zip(&bounds).all(|(error, bound)| error <= bound),
        "{got} is not {expected}"
    );
    assert!(got.iter().zip(&w).filter(|(new, old)| new != old).count() > 40);
    assert_ne!(outcome.losses[0], outcome.losses[1]);
    Ok(())
}

#[test]
fn the_seed_decides_the_bits() -> Result<()> {
    let run = |seed| Scenario { seed, ..Scenario::on_one_tile() }.run().map(|outcome| outcome.weights);
    assert_eq!(run(SEED)?, run(SEED)?);
    assert_ne!(run(SEED)?, run(SEED + 1)?);
    Ok(())
}
