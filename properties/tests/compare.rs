//! What a comparison says of models whose faults are known.

use tilewright::kernels::{self, Activation, Binary, Reduction, Unary};
use tilewright::model::{
    Adam, Anchor, Lowering, LstmCell, LstmInputs, Model, Operator, Options, Plan, TensorId, TensorType,
    Training, Traits,
};
use tilewright::{Array, DType, EngineOptions, Overflow, Result, Rounding, Target, Tensor};
use tilewright_properties::Float;
use tilewright_properties::bound::Bounded;
use tilewright_properties::compare::{Account, Comparison, Tolerance, Verdict, seeded_inputs};
use tilewright_properties::data::{Data, Kind};

fn options() -> Options {
    Options::new(Target::mk2().with_tiles(8).unwrap())
}

fn weight(model: &mut Model, name: &str, shape: &[usize], scale: f64) -> Result<TensorId> {
    let values = Data::new(Kind::Unit, 1).floats(name, shape, Float::F16) * scale;
    model.weight(name, &Array::from_f64(DType::F16, shape, values.as_slice().unwrap())?)
}

fn with_verdict(account: &Account, verdict: Verdict) -> Vec<&str> {
    account.nodes.iter().filter(|node| node.verdict == verdict).map(|node| &*node.name).collect()
}

/// Meant to triple its input.
#[derive(Debug)]
struct Triple {
    factor: f64,
}

impl Operator for Triple {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, device: &mut Lowering, x: &[Tensor]) -> Result<Vec<Tensor>> {
        let factor = device.graph.add_scalar(x[0].dtype(), self.factor)?;
        Ok(vec![kernels::binary(device.graph, device.program, Binary::Mul, &x[0], &factor)?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// One block for each factor, which the compiler outlines.
fn blocks(factors: &[f64]) -> Result<Model> {
    let mut model = Model::new();
    let mut x = model.input("x", DType::F16, &[4, 16])?;
    for (index, &factor) in factors.iter().enumerate() {
        let w = weight(&mut model, &format!("w{index}"), &[16, 16], 0.25)?;
        x = model.named(&format!("dense{index}"), |model| model.matmul(x, w))?;
        x = model.named(&format!("tanh{index}"), |model| model.activation(Activation::Tanh, x))?;
        x = model.named(&format!("triple{index}"), |model| model.custom(Triple { factor }, &[x]))?[0];
    }
    model.anchor(x, Anchor::Final)?;
    assert!(!Plan::new(&model, &options())?.outline().unwrap().matches().is_empty());
    Ok(model)
}

fn with_oracle(model: &Model) -> Result<Account> {
    let triple = |_: &Triple, x: &[ndarray::ArrayD<f64>]| vec![x[0].mapv(|x| Bounded::exact(x) * 3.0)];
    Comparison::new(model, &options()).oracle(triple).run(&seeded_inputs(model, 0)?)
}

#[test]
fn an_op_that_is_off_by_one_place_is_wrong_and_the_nodes_after_it_only_inherit() -> Result<()> {
    assert!(with_oracle(&blocks(&[3.0; 4])?)?.passed());

    let account = with_oracle(&blocks(&[3.0, 3.0, 3.002, 3.0])?)?;
    assert!(!account.passed());
    assert_eq!(with_verdict(&account, Verdict::Wrong), ["triple2"]);
    assert!(
        with_verdict(&account, Verdict::Inherits).ends_with(&["dense3", "tanh3", "triple3"]),
        "{account}"
    );
    assert!(account.to_string().contains("elements of 'triple2'. Triple gives"), "{account}");
    Ok(())
}

#[test]
fn an_op_without_an_oracle_is_reported_as_unchecked() -> Result<()> {
    let model = blocks(&[3.0, 3.0])?;
    let account = Comparison::new(&model, &options()).run(&seeded_inputs(&model, 0)?)?;
    assert_eq!(with_verdict(&account, Verdict::Unchecked), ["triple0", "triple1"]);
    assert!(account.to_string().contains("as Triple has no oracle"), "{account}");
    Ok(())
}

#[test]
fn a_harmless_overflow_is_told_from_the_one_that_loses_the_output() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F16, &[2])?;
    let exp = model.named("exp", |model| model.unary(Unary::Exp, x))?;
    let gate = model.named("gate", |model| model.activation(Activation::Tanh, exp))?;
    let square = model.named("square", |model| model.mul(x, x))?;
    let mean = model.named("mean", |model| model.reduce(Reduction::Mean, square, None, false))?;
    let centred = model.named("centre", |model| model.sub(square, mean))?;
    let y = model.named("gated", |model| model.mul(gate, centred))?;
    model.anchor(y, Anchor::Final)?;
    let compare = |x_0, overflow| {
        let options = options().engine(EngineOptions::default().overflow(overflow));
        Comparison::new(&model, &options).run(&[(x, Array::from_f64(DType::F16, &[2], &[x_0, 1.0])?)])
    };

    let harmless = compare(20.0, Overflow::Infinity)?;
    assert!(harmless.passed());
    assert_eq!(with_verdict(&harmless, Verdict::Overflow), ["exp"]);

    let lost = compare(300.0, Overflow::Infinity)?;
    assert!(!lost.passed());
    assert_eq!(with_verdict(&lost, Verdict::Overflow), ["exp", "square"]);
    assert_eq!(lost.first_nan().unwrap().name, "centre");
    assert_eq!((lost.outputs[0].lost, lost.outputs[0].lost_since.as_deref()), (2, Some("square")));

    let saturated = compare(300.0, Overflow::Saturate)?;
    assert_eq!(with_verdict(&saturated, Verdict::Overflow), ["exp", "square"]);
    assert!(!saturated.passed() && saturated.outputs[0].gathered_error.unwrap() > 0.25);
    Ok(())
}

#[test]
fn a_fault_in_a_later_call_of_a_function_names_its_own_node() -> Result<()> {
    let (mut model, mut inputs) = (Model::new(), Vec::new());
    let mut x = weight(&mut model, "x", &[8, 8], 1.0)?;
    for (index, row) in [0, 1, 8].into_iter().enumerate() {
        let rows = model.input(&format!("rows{index}"), DType::I32, &[8])?;
        inputs.push((rows, Array::new(&[8], &[row; 8])?));
        x = model.named(&format!("block{index}"), |model| {
            let product = model.matmul(x, x)?;
            model.gather(product, rows, 0)
        })?;
    }
    model.anchor(x, Anchor::Final)?;
    assert!(!Plan::new(&model, &options())?.outline().unwrap().matches().is_empty());
    let error = Comparison::new(&model, &options()).run(&inputs).unwrap_err().to_string();
    assert!(error.contains("block2"), "{error}");
    Ok(())
}

#[test]
fn a_long_lstm_keeps_tight_bounds_on_made_up_tokens_and_lengths_with_or_without_training() -> Result<()> {
    let mut model = Model::new();
    let (tokens, lengths) =
        (model.input("tokens", DType::I64, &[200, 3])?, model.input("lengths", DType::I64, &[3])?);
    let table = weight(&mut model, "table", &[50, 6], 1.0)?;
    let x = model.named("embed", |model| model.gather(table, tokens, 0))?;
    let (w, u) = (weight(&mut model, "w", &[4, 6, 8], 0.5)?, weight(&mut model, "u", &[4, 8, 8], 0.5)?);
    let mut operands = LstmInputs::new(x, w, u);
    operands.lengths = Some(lengths);
    let y = model.named("lstm", |model| model.lstm(&LstmCell::default(), &operands))?.last_output;
    model.anchor(y, Anchor::Final)?;
    let inputs = seeded_inputs(&model, 3)?;
    let greatest: Vec<_> =
        inputs.iter().map(|(_, values)| values.to_f64().fold(0.0, |a, &b| b.max(a))).collect();
    assert!(greatest[0] == 49.0 && greatest[1] > 20.0, "{greatest:?}");

    let mut trained = model.clone();
    trained.train(y, &Training::new(Adam::new(0.1)))?;
    for (model, rounding) in
        [(&model, Rounding::Nearest), (&model, Rounding::Stochastic), (&trained, Rounding::Nearest)]
    {
        let options = options().engine(EngineOptions::default().rounding(rounding));
        let account = Comparison::new(model, &options).run(&inputs)?;
        let lstm = account.nodes.iter().find(|node| node.name == "lstm").unwrap();
        assert!(account.passed() && lstm.unchecked == 0, "{account}");
        assert!(
            lstm.worst_error_over_bound > 0.25 && lstm.bound_over_value * 20 < lstm.elements,
            "{account}"
        );
    }
    Ok(())
}

/// A comparison of what `build` makes of an f16 input.
fn compared(x: &[f64], build: impl FnOnce(&mut Model, TensorId) -> Result<TensorId>) -> Result<Account> {
    let mut model = Model::new();
    let input = model.input("x", DType::F16, &[x.len()])?;
    let y = build(&mut model, input)?;
    model.anchor(y, Anchor::Final)?;
    Comparison::new(&model, &options()).run(&[(input, Array::from_f64(DType::F16, &[x.len()], x)?)])
}

#[test]
fn an_overflow_that_ends_as_zeros_is_beyond_the_tolerance_since_the_node_that_overflows() -> Result<()> {
    let norm = |model: &mut Model, x| {
        let square = model.named("square", |model| model.mul(x, x))?;
        let mean = model.named("mean", |model| model.reduce(Reduction::Mean, square, None, false))?;
        let root = model.named("root", |model| model.unary(Unary::Sqrt, mean))?;
        model.named("divide", |model| model.div(x, root))
    };
    let zeros = compared(&[500.0, 1.0, 2.0], norm)?;
    let output = &zeros.outputs[0];
    assert!(!zeros.passed() && output.beyond_tolerance && output.lost == 0);
    assert_eq!((output.gathered_error, output.beyond_since.as_deref()), (Some(1.0), Some("square")));
    assert!(!zeros.clone().with_tolerance(Tolerance::new(0.999)?).passed());
    assert!(zeros.with_tolerance(Tolerance::new(1.0)?).passed());

    let sound = compared(&[5.0, 1.0, 2.0], norm)?;
    assert!(sound.passed() && sound.outputs[0].beyond_since.is_none());
    assert!(!sound.with_tolerance(Tolerance::new(0.0)?).passed());
    Ok(())
}

/// `(x + 2048) - 2048`, which in f16 rounds `x` to an even number.
fn coarse(model: &mut Model, x: TensorId) -> Result<TensorId> {
    let offset = model.scalar(DType::F16, 2048.0)?;
    let raised = model.add(x, offset)?;
    model.named("lower", |model| model.sub(raised, offset))
}

#[test]
fn an_output_that_is_zero_in_f64_must_be_zero_unless_the_tolerance_is_infinite() -> Result<()> {
    let residue = |model: &mut Model, x| coarse(model, x).and_then(|coarse| model.sub(coarse, x));
    assert!(compared(&[2.0, 4.0], residue)?.with_tolerance(Tolerance::new(0.0)?).passed());

    let account = compared(&[2.0, 0.5], residue)?.with_tolerance(Tolerance::new(1e300)?);
    assert!(!account.passed());
    assert!(account.to_string().contains("zero throughout in f64, and up to 5.0e-1"), "{account}");
    assert!(account.with_tolerance(Tolerance::new(f64::INFINITY)?).passed());
    Ok(())
}

#[test]
fn integers_and_bools_keep_the_tolerance_both_in_size_and_in_the_share_that_differs() -> Result<()> {
    let through = |dtype| move |model: &mut Model, x| coarse(model, x).and_then(|x| model.cast(x, dtype));
    let near_labels = compared(&[1001.0, 1000.0], through(DType::I32))?;
    let output = &near_labels.outputs[0];
    assert!(!near_labels.passed() && output.gathered_error < Some(0.001));
    assert!(near_labels.to_string().contains("1 of its 2 elements differ"), "{near_labels}");

    let one_flip = |others| compared(&[vec![0.5], vec![others; 199]].concat(), through(DType::Bool));
    assert!(one_flip(2.0)?.passed());
    let only_truth_lost = one_flip(0.0)?;
    assert!(!only_truth_lost.passed());
    assert_eq!(only_truth_lost.outputs[0].differing, Some(1));
    Ok(())
}

#[test]
fn no_name_forges_a_line_or_widens_the_other_rows() -> Result<()> {
    let text = |name: &str| {
        let account = compared(&[300.0], |model, x| {
            let square = model.named(name, |model| model.mul(x, x))?;
            let y = model.named("after", |model| model.unary(Unary::Sqrt, square))?;
            model.set_name(y, name).map(|()| y)
        });
        account.map(|account| account.to_string())
    };
    let forged = text("a\nNo overflow or NaN.\r\u{1b}[2K\u{2028}")?;
    assert_eq!(forged.lines().count(), text("a")?.lines().count());
    assert!(!forged.contains(['\r', '\u{1b}', '\u{2028}']), "{forged}");

    let long = text(&"n".repeat(70_000))?;
    assert!(long.lines().any(|row| row.starts_with("after") && row.len() < 100));
    Ok(())
}

#[test]
fn a_model_that_was_planned_again_is_observed_under_the_same_budget() -> Result<()> {
    let mut model = Model::new();
    let mut x = model.input("x", DType::F32, &[96, 100])?;
    for width in 100..113 {
        let values = Data::new(Kind::Unit, 1).floats("w", vec![width, width + 1], Float::F32) * 0.1;
        let weights =
            model.weight(&format!("w{width}"), &Array::from_ndarray(&values.mapv(|x| x as f32))?)?;
        x = model.matmul(x, weights)?;
    }
    model.anchor(x, Anchor::Final)?;
    let on_tiles_of = |kibibytes: usize| {
        Options::new(Target::mk2().with_tiles(8).unwrap().with_tile_bytes(kibibytes << 10).unwrap())
    };
    let is_planned_again = |&kibibytes: &usize| {
        tilewright::model::Session::new(&model, &on_tiles_of(kibibytes))
            .is_ok_and(|it| it.memory_budget() < kibibytes << 10)
    };
    let options = on_tiles_of(
        (100..160).rev().step_by(2).find(is_planned_again).expect("some size takes a second plan"),
    );
    let account = Comparison::new(&model, &options).run(&seeded_inputs(&model, 0)?)?;
    assert!(account.passed(), "{account}");
    Ok(())
}
