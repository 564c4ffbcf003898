//! Models that fit the machine only if their weights, results and code are spread over it.

use tilewright::kernels::{Activation, Reduction, Unary};
use tilewright::model::{Adam, Anchor, Pass, Plan, Session, Training};
use tilewright::{Error, Result};

use super::*;

fn small_tiles(tiles: usize, bytes: usize) -> Options {
    let target = Target::mk2().with_tiles(tiles).and_then(|target| target.with_tile_bytes(bytes));
    Options::new(target.unwrap()).checks(true).engine(engine())
}

/// A model of products with these widths, each followed by a tanh, and its result.
fn stack(rows: usize, widths: &[usize]) -> Result<(Model, TensorId)> {
    let mut model = Model::new();
    let mut x = model.weight("x", &uniform(DType::F32, &[rows, widths[0]], 0))?;
    for (layer, pair) in widths.windows(2).enumerate() {
        let weights = model.weight(&format!("w{layer}"), &uniform(DType::F32, pair, 1 + layer as u64))?;
        let product = model.matmul(x, weights)?;
        x = model.activation(Activation::Tanh, product)?;
    }
    model.anchor(x, Anchor::Final)?;
    Ok((model, x))
}

fn fullest_over_mean(session: &Session) -> f64 {
    let bytes = session.profile().memory().bytes_per_tile();
    *bytes.iter().max().unwrap() as f64 * bytes.len() as f64 / bytes.iter().sum::<u64>() as f64
}

#[test]
fn weights_that_fill_half_the_machine_are_spread_with_or_without_functions_and_change_no_bit() -> Result<()> {
    let (model, y) = stack(1, &[37; 200])?;
    let mut results = Vec::new();
    for outline in [true, false] {
        let mut session = Session::new(&model, &small_tiles(64, 32 << 10).pass(Pass::Outline, outline))?;
        assert_eq!(session.memory_budget(), 32 << 10);
        assert_eq!(session.plan().outline().is_some_and(|found| !found.matches().is_empty()), outline);
        assert!(fullest_over_mean(&session) < 1.6, "{}", session.profile());
        results.push(session.run(&[])?.get(y)?.clone());
    }
    assert_eq!(results[0], results[1]);
    Ok(())
}

#[test]
fn the_code_of_a_long_chain_moves_on_from_tile_to_tile() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[4])?;
    let y = (0..2001).try_fold(x, |x, _| model.unary(Unary::Neg, x))?;
    model.anchor(y, Anchor::Final)?;
    let mut session = Session::new(&model, &small_tiles(16, 40 << 10).pass(Pass::Outline, false))?;
    let outputs = session.run(&[(x, floats(&[4], &[1.0, 2.0, 3.0, 4.0]))])?;
    assert_eq!(values(outputs.get(y)?), [-1.0, -2.0, -3.0, -4.0]);
    Ok(())
}

#[test]
fn moments_and_saved_activations_are_spread_too() -> Result<()> {
    let (mut model, y) = stack(16, &[16; 120])?;
    let loss = model.reduce(Reduction::Mean, y, None, false)?;
    model.train(loss, &Training::new(Adam::new(0.01)))?;
    let mut crowded = Session::new(&model, &small_tiles(40, 32 << 10))?;
    let alike = small_tiles(40, 32 << 10).memory_budget(crowded.memory_budget());
    let mut roomy = Session::new(&model, &alike.tile_bytes(1 << 24).pass(Pass::Outline, false))?;
    let before = crowded.run(&[])?;
    assert_eq!(before, roomy.run(&[])?);
    let after = crowded.run(&[])?;
    assert!(after != before && after == roomy.run(&[])?);
    Ok(())
}

#[test]
fn an_update_fetches_a_large_gradient_in_passes() -> Result<()> {
    let (mut model, y) = stack(3, &[200, 190])?;
    let turned = model.tensors().iter().find(|info| info.name() == Some("w0")).unwrap().id();
    let turned = model.transpose(turned, &[1, 0])?;
    let back = model.matmul(y, turned)?;
    let loss = model.reduce(Reduction::Mean, back, None, false)?;
    model.train(loss, &Training::new(Adam::new(0.01)))?;
    let mut session = Session::new(&model, &small_tiles(3, 1 << 20).memory_budget(32 << 10))?;
    session.run(&[])?;
    let profile = session.profile();
    assert!(profile.steps().iter().any(|step| step.name.ends_with("/update") && step.runs > 1), "{profile}");
    Ok(())
}

#[test]
fn an_overflow_is_answered_with_a_tighter_budget_unless_the_budget_is_fixed() -> Result<()> {
    let widths = Vec::from_iter(100..114);
    let ((model, y), options) = (stack(96, &widths)?, small_tiles(8, 128 << 10));
    let mut session = Session::new(&model, &options)?;
    let budget = session.memory_budget();
    assert!(budget < 128 << 10, "{}", session.profile());
    assert_eq!(Plan::new(&model, &options)?.profile()?.target().memory_budget(), budget);

    let fixed = Session::new(&model, &options.clone().memory_budget(128 << 10));
    assert!(matches!(fixed, Err(Error::OutOfMemory { .. })));
    let mut again = Session::new(&model, &options.memory_budget(budget).tile_bytes(1 << 24))?;
    assert_eq!(session.run(&[])?.get(y)?, again.run(&[])?.get(y)?);
    Ok(())
}

#[test]
fn functions_are_written_out_if_the_copies_of_their_arguments_do_not_fit() -> Result<()> {
    let (model, _) = stack(1, &[320; 3])?;
    let options = small_tiles(8, 128 << 10);
    assert!(!Plan::new(&model, &options)?.outline().unwrap().matches().is_empty());
    assert!(Session::new(&model, &options)?.plan().outline().is_none());
    Ok(())
}

#[test]
fn a_refusal_accounts_for_the_machine_and_for_all_of_the_worst_tile() -> Result<()> {
    let (model, _) = stack(1, &[64; 41])?;
    let Err(Error::OutOfMemory { needed, need, .. }) = Session::new(&model, &small_tiles(4, 64 << 10)) else {
        panic!("it should not fit");
    };
    assert_eq!(
        (need.machine.lasting, need.capacity(), need.tiles_over),
        (4 * 64 * (1 + 64 * 40), 256 << 10, 4)
    );
    assert_eq!(need.fullest.total(), needed);
    assert!(need.to_string().contains("655.6 kB of weights and state"), "{need}");
    Ok(())
}
