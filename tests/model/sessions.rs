//! Steps, anchors, weights and random ops.

use ndarray::{Axis, array, s};
use tilewright::kernels::{Distribution, Reduction};
use tilewright::model::{Anchor, Combine, Model, Options, Padding, Plan, Session, Sgd, Training};
use tilewright::{Array, DType, Error, Result, Target};

use super::{engine, floats, options, uniform, values};

#[test]
fn each_kind_of_anchor_returns_its_micro_batches() -> Result<()> {
    let mut model = Model::new();
    let (x, shift) = (model.input("x", DType::F32, &[2])?, model.broadcast_input("shift", DType::F32, &[])?);
    let w = model.weight("w", &floats(&[], &[0.0]))?;
    let mut sums = Vec::new();
    for anchor in [Anchor::Final, Anchor::All, Anchor::EveryN(2), Anchor::Sum] {
        sums.push(model.add(x, shift)?);
        model.anchor(sums[sums.len() - 1], anchor)?;
    }
    model.anchor(w, Anchor::All)?;
    model.train(w, &Training::new(Sgd::new(1.0)).accumulation(3))?;
    let mut session = Session::new(&model, &options(3).batches_per_step(4).replicas(2))?;

    let samples =
        ndarray::Array::from_iter((0..48u8).map(f32::from)).into_shape_with_order((4, 3, 2, 2)).unwrap();
    let shifts = ndarray::Array::from_shape_fn((4, 3), |(batch, micro)| (100 * batch + 1000 * micro) as f32);
    let all = &samples + &shifts.to_shape((4, 3, 1, 1)).unwrap();
    for step in 0..2 {
        let outputs =
            session.run(&[(x, Array::from_ndarray(&samples)?), (shift, Array::from_ndarray(&shifts)?)])?;
        let got = |tensor| outputs.get(tensor).unwrap().to_ndarray::<f32>().unwrap();
        assert_eq!(got(sums[0]), all.slice(s![3, 2, .., ..]).into_dyn());
        assert_eq!(got(sums[1]), all.view().into_dyn());
        assert_eq!(got(sums[2]), all.slice(s![1..;2, .., .., ..]).into_dyn());
        assert_eq!(got(sums[3]), all.sum_axis(Axis(0)).sum_axis(Axis(0)).into_dyn());
        // Each update sums a gradient of 1 from three micro-batches on two replicas.
        let seen = ndarray::Array::from_shape_fn((4, 3, 2), |(batch, _, _)| -6.0 * (4 * step + batch) as f32);
        assert_eq!(got(w), seen.into_dyn());
    }
    Ok(())
}

#[test]
fn a_final_weight_is_read_after_the_update_and_its_view_before() -> Result<()> {
    for batches in [1, 2] {
        let mut model = Model::new();
        let w = model.weight("w", &floats(&[1, 2], &[1.0, 2.0]))?;
        let view = model.transpose(w, &[1, 0])?;
        [w, view].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
        model.train(view, &Training::new(Sgd::new(0.5)).loss_scale(8.0).combine(Combine::Mean))?;
        let outputs = Session::new(&model, &options(2).batches_per_step(batches))?.run(&[])?;
        let after = |updates: usize| [1.0, 2.0].map(|w| w - 0.5 * updates as f64);
        assert_eq!(values(outputs.get(w)?), after(batches));
        assert_eq!(values(outputs.get(view)?), after(batches - 1));
    }
    Ok(())
}

#[test]
fn the_host_sets_weights_and_a_frozen_one_stays() -> Result<()> {
    let mut model = Model::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| model.weight(name, &floats(&[], &[1.0])).unwrap());
    let product = model.mul(a, b)?;
    let loss = model.mul(product, c)?;
    let gradients =
        model.train(loss, &Training::new(Sgd::new(1.0)).freeze(b).optimiser_for(c, Sgd::new(0.5)))?;
    assert_eq!(gradients.trained(), [a, c]);
    let mut session = Session::new(&model, &options(2))?;
    session.set_weight(b, &floats(&[], &[4.0]))?;
    session.run(&[])?;
    assert_eq!([a, b, c].map(|weight| values(&session.weight(weight).unwrap())[0]), [-3.0, 4.0, -1.0]);
    Ok(())
}

#[test]
fn random_ops_differ_by_op_replica_and_batch_and_follow_the_seed() -> Result<()> {
    let mut model = Model::new();
    let draws = [(); 2]
        .map(|()| model.random(Distribution::Uniform { low: 0.0, high: 1.0 }, DType::F32, &[8]).unwrap());
    let both = model.concat(&draws, 0)?;
    model.anchor(both, Anchor::All)?;
    let mut session =
        Session::new(&model, &options(2).replicas(2).batches_per_step(2).engine(engine().seed(5)))?;
    let mut step = || values(session.run(&[]).unwrap().get(both).unwrap());
    let (first, second) = (step(), step());
    let mut all = [first.clone(), second].concat();
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 128);
    session.set_seed(5)?;
    assert_eq!(values(session.run(&[])?.get(both)?), first);
    Ok(())
}

#[test]
fn dropout_passes_the_gradient_through_the_same_mask() -> Result<()> {
    let mut model = Model::new();
    let x = model.weight("x", &floats(&[64], &[1.0; 64]))?;
    let y = model.dropout(x, 0.5)?;
    let dx = model.gradients(y, &[x])?.of(x).unwrap();
    [y, dx].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::All))?;
    let outputs = Session::new(&model, &options(3).batches_per_step(2))?.run(&[])?;
    assert_eq!(outputs.get(y)?, outputs.get(dx)?);
    let kept = values(outputs.get(y)?);
    assert!(kept.contains(&0.0) && kept.contains(&2.0) && kept[..64] != kept[64..]);
    Ok(())
}

#[test]
fn padding_may_be_longer_than_the_axis() -> Result<()> {
    let mut model = Model::new();
    let (x, nine) =
        (model.constant(&Array::from_ndarray(&array![1, 2, 3])?)?, model.scalar(DType::I32, 9.0)?);
    let mut padded = |padding| {
        let y = model.pad(x, &[(5, 2)], padding).unwrap();
        model.evaluate(y).unwrap().unwrap().as_slice::<i32>().unwrap().to_vec()
    };
    assert_eq!(padded(Padding::Value(nine)), [9, 9, 9, 9, 9, 1, 2, 3, 9, 9]);
    assert_eq!(padded(Padding::Edge), [1, 1, 1, 1, 1, 1, 2, 3, 3, 3]);
    assert_eq!(padded(Padding::Reflect), [2, 1, 2, 3, 2, 1, 2, 3, 2, 1]);
    assert_eq!(padded(Padding::Wrap), [2, 3, 1, 2, 3, 1, 2, 3, 1, 2]);
    Ok(())
}

#[test]
fn a_model_that_does_not_fit_still_has_a_profile_with_its_node_names() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[512, 512])?;
    let total = model.named("head", |model| model.reduce(Reduction::Sum, x, None, false))?;
    model.anchor(total, Anchor::Final)?;
    let options = Options::new(Target::mk2().with_tiles(1)?);
    assert!(matches!(Session::new(&model, &options), Err(Error::OutOfMemory { .. })));
    let profile = Plan::new(&model, &options)?.profile()?;
    assert!(!profile.memory().fits());
    assert!(profile.steps().iter().any(|step| step.name == "head/ReduceSum" && step.cycles.compute > 0));
    Ok(())
}

#[test]
fn a_weight_behind_views_lies_where_its_product_wants_it() -> Result<()> {
    let exchange = |through_views: bool| {
        let mut model = Model::new();
        let x = model.input("x", DType::F32, &[2, 256])?;
        let mut w = model
            .weight("w", &uniform(DType::F32, if through_views { &[128 * 256] } else { &[256, 128] }, 0))?;
        if through_views {
            w = model.reshape(w, &[128, 256])?;
            w = model.transpose(w, &[1, 0])?;
        }
        let y = model.matmul(x, w)?;
        model.anchor(y, Anchor::Final)?;
        Result::Ok(Plan::new(&model, &options(16))?.profile()?.cycles().exchange)
    };
    assert_eq!(exchange(true)?, exchange(false)?);
    Ok(())
}
