//! What each pass and the scheduler do to a model.

use tilewright::kernels::{Reduction, Unary};
use tilewright::model::{Adam, Anchor, Model, Pass, Plan, Session, Training};
use tilewright::{DType, Result};

use super::{floats, named, options, snapshot, uniform, values};

/// A model with work for every pass.
fn wasteful() -> Result<Model> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[2, 3])?;
    let w = model.weight("w", &uniform(DType::F32, &[3, 2], 0))?;
    let (there, four) = (model.transpose(x, &[1, 0])?, model.scalar(DType::F32, 4.0)?);
    let back = model.transpose(there, &[1, 0])?;
    let two = model.unary(Unary::Sqrt, four)?;
    model.unary(Unary::Exp, x)?;
    let y = model.named("dense", |model| {
        let product = model.matmul(back, w)?;
        let scaled = model.mul(product, two)?;
        model.relu(scaled)
    });
    let y = named(&mut model, "y", y);
    model.anchor(y, Anchor::Final)?;
    Ok(model)
}

#[test]
fn the_text_form_shows_what_the_passes_did() -> Result<()> {
    let mut model = wasteful()?;
    let mut text = format!("Built:\n{model}\nPlanned:\n{}", Plan::new(&model, &options(2))?);
    model.train(model.anchors()[0].0, &Training::new(Adam::new(0.5)).accumulation(2))?;
    text += &format!("\nTrained on two replicas:\n{}", Plan::new(&model, &options(2).replicas(2))?);
    snapshot("text", &text);
    Ok(())
}

#[test]
fn each_pass_can_be_switched_off() -> Result<()> {
    let model = wasteful()?;
    let inputs = [(model.tensors()[0].id(), uniform(DType::F32, &[2, 3], 1))];
    let expected = Session::new(&model, &options(2))?.run(&inputs)?;
    let traces = [
        (Pass::Fold, "] = 2\n"),
        (Pass::Simplify, "MatMul(x, w)"),
        (Pass::Prune, "Exp"),
        (Pass::InPlace, " over "),
    ];
    for (pass, _) in traces {
        let mut session = Session::new(&model, &options(2).pass(pass, false))?;
        let text = session.plan().to_string();
        for (other, trace) in traces {
            assert_eq!(
                text.contains(trace),
                (other == pass) != (other != Pass::Prune),
                "{other:?} in\n{text}"
            );
        }
        assert_eq!(session.run(&inputs)?, expected);
    }
    Ok(())
}

#[test]
fn only_what_follows_from_constants_is_evaluated() -> Result<()> {
    let mut model = Model::new();
    let (c, w) = (model.constant(&floats(&[2], &[1.0, 2.0]))?, model.weight("w", &floats(&[], &[3.0]))?);
    let (double, scaled) = (model.add(c, c)?, model.mul(c, w)?);
    assert_eq!(model.evaluate(double)?, Some(floats(&[2], &[2.0, 4.0])));
    assert_eq!(model.evaluate(scaled)?, None);
    let total = model.reduce(Reduction::Sum, double, None, false)?;
    assert_eq!(model.evaluate(total)?, Some(floats(&[], &[6.0])));
    Ok(())
}

#[test]
fn a_tensor_is_not_overwritten_while_a_view_of_it_is_needed() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[2])?;
    let double = model.add(x, x)?;
    let (view, negated) = (model.slice(double, 0, 0..1)?, model.unary(Unary::Neg, double)?);
    let late = model.mul(view, negated)?;
    model.anchor(late, Anchor::Final)?;
    let outputs = Session::new(&model, &options(1))?.run(&[(x, floats(&[2], &[1.0, 2.0]))])?;
    assert_eq!(values(outputs.get(late)?), [-4.0, -8.0]);
    Ok(())
}

#[test]
fn branches_built_side_by_side_run_one_after_another() -> Result<()> {
    let peak = |branches: usize| {
        let mut model = Model::new();
        let x = model.input("x", DType::F32, &[16_384])?;
        let large: Vec<_> = (0..branches).map(|i| model.scale(x, i as f64)).collect::<Result<_>>()?;
        let small: Vec<_> =
            large.into_iter().map(|y| model.reduce(Reduction::Max, y, None, true)).collect::<Result<_>>()?;
        let all = model.concat(&small, 0)?;
        model.anchor(all, Anchor::Final)?;
        Result::Ok(Plan::new(&model, &options(1))?.profile()?.memory().bytes_per_tile()[0])
    };
    assert!(peak(16)? < peak(1)? + 4 * 16_384);
    Ok(())
}

#[test]
fn a_constraint_passes_through_a_pruned_op() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[2])?;
    let [a, unused, b] =
        [Unary::Neg, Unary::Abs, Unary::Exp].map(|function| model.unary(function, x).unwrap());
    [a, b].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
    let [a, unused, b] = [a, unused, b].map(|tensor| model.producer(tensor).unwrap().id());
    for [first, then] in [[a, b], [b, a]] {
        let mut model = model.clone();
        model.order(first, unused)?;
        model.order(unused, then)?;
        assert_eq!(
            Plan::new(&model, &options(1))?.ops().map(|op| op.id()).collect::<Vec<_>>(),
            [first, then]
        );
    }
    Ok(())
}

#[test]
fn a_very_deep_model_needs_little_stack() {
    let plan = || {
        let mut model = Model::new();
        let w = model.weight("w", &floats(&[], &[1.0]))?;
        let loss = (0..10_000).try_fold(w, |x, _| model.mul(x, w))?;
        model.train(loss, &Training::new(Adam::new(0.1)))?;
        Plan::new(&model, &options(1)).map(|plan| plan.ops().len())
    };
    let ops = std::thread::Builder::new().stack_size(128 << 10).spawn(plan).unwrap().join().unwrap();
    assert!(ops.unwrap() > 39_000);
}
