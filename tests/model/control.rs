//! Branches and loops. The properties `op_branch`, `op_scan` and `op_repeat_while` check their values at small sizes.

use std::collections::HashSet;

use tilewright::kernels::{Binary, Distribution};
use tilewright::model::{Anchor, Model, Session, TensorId};
use tilewright::{Array, DType, Result};

use super::{options, snapshot, values};

/// The running sums of the rows of an input, and the input's gradient for the sum of those.
fn running_sums(trips: usize, width: usize) -> Result<(Model, [TensorId; 3])> {
    let mut model = Model::new();
    let (x, zeros) = (model.input("x", DType::F32, &[trips, width])?, model.full(DType::F32, &[width], 0.0)?);
    let (_, sums) = model.scan(trips, &[zeros], &[x], |model, held, row| {
        let sum = model.add(held[0], row[0])?;
        Ok((vec![sum], vec![sum]))
    })?;
    let gradient = model.gradients(sums[0], &[x])?.of(x).unwrap();
    [sums[0], gradient].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
    Ok((model, [x, sums[0], gradient]))
}

#[test]
fn a_sequence_that_is_longer_than_a_tile_is_read_and_written_in_bands() -> Result<()> {
    for (trips, width) in [(70_000, 1), (6000, 33)] {
        let (model, [x, sums, gradient]) = running_sums(trips, width)?;
        let terms = Vec::from_iter((0..trips * width).map(|at| (at * at % 7) as f64));
        let given = Array::from_f64(DType::F32, &[trips, width], &terms)?;
        let outputs = Session::new(&model, &options(24))?.run(&[(x, given)])?;
        let mut expected = terms;
        (width..expected.len()).for_each(|at| expected[at] += expected[at - width]);
        assert!(values(outputs.get(sums)?) == expected);
        let readers = (0..trips * width).map(|at| (trips - at / width) as f64);
        assert!(readers.eq(values(outputs.get(gradient)?)));
    }
    Ok(())
}

#[test]
fn a_loop_and_its_gradient_are_written_with_their_bodies() -> Result<()> {
    snapshot("scan", &running_sums(3, 2)?.0.to_string());
    Ok(())
}

#[test]
fn every_trip_of_nested_loops_draws_afresh_in_every_step() -> Result<()> {
    let mut model = Model::new();
    let (_, draws) = model.scan(3, &[], &[], |model, _, _| {
        let uniform = Distribution::Uniform { low: 0.0, high: 1.0 };
        let (_, draws) = model
            .scan(3, &[], &[], |model, _, _| Ok((vec![], vec![model.random(uniform, DType::F32, &[2])?])))?;
        Ok((vec![], draws))
    })?;
    model.anchor(draws[0], Anchor::All)?;
    let outputs = Session::new(&model, &options(2).replicas(2).batches_per_step(2))?.run(&[])?;
    let distinct: HashSet<_> = values(outputs.get(draws[0])?).into_iter().map(f64::to_bits).collect();
    assert_eq!(distinct.len(), 2 * 2 * 3 * 3 * 2);
    Ok(())
}

#[test]
fn a_loop_that_never_ends_is_stopped_by_name() -> Result<()> {
    let mut model = Model::new();
    let holds = model.scalar(DType::Bool, 1.0)?;
    let last = model
        .named("spin", |model| model.repeat_while(holds, &[holds], |_, held| Ok((holds, held.to_vec()))))?;
    model.anchor(last[0], Anchor::Final)?;
    let error = Session::new(&model, &options(1))?.run(&[]).unwrap_err().to_string();
    assert!(error.contains("the loop 'spin' has not ended within the limit of 1048576 trips"), "{error}");
    Ok(())
}

#[test]
fn misuse_is_refused_and_leaves_the_model_as_it_was() -> Result<()> {
    fn nested(model: &mut Model, holds: TensorId, depth: usize) -> Result<Vec<TensorId>> {
        model.branch(holds, |model, taken| {
            if taken && depth > 1 { nested(model, holds, depth - 1) } else { Ok(vec![holds]) }
        })
    }
    let mut model = Model::new();
    let (x, holds) = (model.input("x", DType::F32, &[2])?, model.input("holds", DType::Bool, &[])?);
    let (before, mut leaked) = (model.to_string(), x);
    let errors = [
        model.branch(x, |_, _| Ok(vec![x])).map(drop),
        model.branch(holds, |_, taken| Ok(vec![if taken { x } else { holds }])).map(drop),
        model.branch(holds, |model, _| Ok(vec![model.weight("w", &Array::scalar(1.0f32))?])).map(drop),
        model.branch(holds, |model, _| model.anchor(x, Anchor::Final).map(|()| vec![x])).map(drop),
        model.scan(3, &[], &[x], |_, _, _| Ok((vec![], vec![]))).map(drop),
        model.scan(1 << 30, &[x], &[], |_, held, _| Ok((held.to_vec(), vec![]))).map(drop),
        model
            .scan(2, &[x], &[], |model, held, _| Ok((vec![model.concat(&[held[0], x], 0)?], vec![])))
            .map(drop),
        model
            .scan(2, &[x], &[], |model, held, _| {
                leaked = model.relu(held[0])?;
                Ok((vec![], vec![leaked]))
            })
            .map(drop),
        nested(&mut model, holds, 33).map(drop),
    ];
    assert_eq!(model.to_string(), before);
    // Other tensors now have the places of the body's.
    nested(&mut model, holds, 32)?;
    let last = model.repeat_while(holds, &[x], |model, held| {
        Ok((model.binary(Binary::And, holds, holds)?, held.to_vec()))
    })?;
    (0..4).try_for_each(|_| model.relu(x).map(drop))?;
    let further = [model.relu(leaked).map(drop), model.gradients(last[0], &[x]).map(drop)];
    let lines = errors.into_iter().chain(further).map(|outcome| outcome.unwrap_err().to_string());
    snapshot("control-misuse", &Vec::from_iter(lines).join("\n"));
    Ok(())
}
