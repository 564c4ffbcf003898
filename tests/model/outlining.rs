//! From the builder to matches, and from matches to less code.

use std::collections::HashMap;

use tilewright::kernels::{Activation, Reduction};
use tilewright::model::{
    Anchor, LossReduction, Model, OpKind, Options, Pass, Plan, Session, Sgd, TensorId, TieBreak, Training,
    Window,
};
use tilewright::outline::{self, Algorithm, Schedule, ScheduleFile};
use tilewright::{DType, Result, Rounding};

use super::{engine, named, options, snapshot, uniform};

fn training() -> Training {
    Training::new(Sgd::new(0.01))
}

fn l1(model: &mut Model, out: TensorId) -> TensorId {
    let loss = model.l1_loss(out, 0.1, LossReduction::Mean);
    named(model, "loss", loss)
}

/// Four layers of Mul and Relu. It gives the loss, and each layer's input, weight and output.
fn mul_relu() -> Result<(Model, TensorId, Vec<[TensorId; 3]>)> {
    let (mut model, mut layers) = (Model::new(), Vec::new());
    let mut x = model.input("x", DType::F32, &[4, 4])?;
    for i in 0..4 {
        let w = model.weight(&format!("w{i}"), &uniform(DType::F32, &[4, 4], i))?;
        let m = model.mul(x, w);
        let m = named(&mut model, &format!("m{i}"), m);
        let r = model.relu(m);
        let r = named(&mut model, &format!("r{i}"), r);
        layers.push([x, w, r]);
        x = r;
    }
    let out = model.reduce(Reduction::Sum, x, Some(&[]), false);
    let out = named(&mut model, "out", out);
    model.anchor(out, Anchor::All)?;
    let loss = l1(&mut model, out);
    Ok((model, loss, layers))
}

fn mul_relu_training() -> Result<Model> {
    let (mut model, loss, layers) = mul_relu()?;
    let gradients = model.train(loss, &training())?;
    let is_last_reader = |kind: &OpKind| matches!(kind, OpKind::SgdUpdate(_) | OpKind::ActivationGrad(_));
    let mut constraints = Vec::new();
    for last in model.ops().filter(|op| is_last_reader(op.kind())) {
        let others = model
            .ops()
            .filter(|op| op.id() != last.id() && op.inputs().iter().any(|x| last.inputs().contains(x)));
        constraints.extend(others.map(|op| (op.id(), last.id())));
    }
    for (layer, weight_first) in [(3, true), (2, false), (1, true)] {
        let [data, weight] =
            [0, 1].map(|slot| model.producer(gradients.of(layers[layer][slot]).unwrap()).unwrap().id());
        constraints.push(if weight_first { (weight, data) } else { (data, weight) });
    }
    constraints.into_iter().try_for_each(|(first, then)| model.order(first, then))?;
    Ok(model)
}

fn conv_anchors() -> Result<Model> {
    let mut model = Model::new();
    let mut chain = vec![model.input("x", DType::F32, &[2, 3, 5, 5])?];
    for (i, name) in ["o0", "o1", "o2", "o3", "o4", "out"].into_iter().enumerate() {
        let w = model.input(&format!("w{i}"), DType::F32, &[3, 3, 1, 1])?;
        let y = model.conv(chain[i], w, &[Window::new(1); 2], 1);
        chain.push(named(&mut model, name, y));
    }
    let (x, o2, out) = (chain[0], chain[3], chain[6]);
    let loss = l1(&mut model, out);
    let gradients = model.train(loss, &training().gradient_of(x))?;
    let anchors = [out, o2].into_iter().chain([out, o2, x].map(|tensor| gradients.of(tensor).unwrap()));
    anchors.into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::All))?;
    Ok(model)
}

fn plain() -> Options {
    options(4).pass(Pass::InPlace, false)
}

/// A schedule with its kinds and tensors numbered in order of first mention, and its anchors.
fn wiring<S: Schedule>(schedule: &S) -> (Vec<String>, Vec<usize>) {
    let (mut kinds, mut tensors) = (HashMap::new(), HashMap::new());
    let mut number = |tensor: S::Tensor| {
        let next = tensors.len();
        *tensors.entry(tensor).or_insert(next)
    };
    let ops = (0..schedule.op_count()).map(|op| {
        let inputs: Vec<_> = schedule.inputs(op).into_iter().map(&mut number).collect();
        let outputs: Vec<_> = schedule.outputs(op).into_iter().map(&mut number).collect();
        format!(
            "{outputs:?} = {}{inputs:?} worth {}",
            kinds.entry(schedule.kind(op)).or_insert(op),
            schedule.value(op)
        )
    });
    let ops = ops.collect();
    let mut anchors: Vec<_> = schedule.anchors().into_iter().map(number).collect();
    anchors.sort_unstable();
    (ops, anchors)
}

fn reference(name: &str) -> ScheduleFile {
    ScheduleFile::read(format!("{}/tests/outline/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn expect(name: &str, model: &Model, ops: usize, threshold: f32, matches: &str) -> Result<()> {
    for algorithm in [Algorithm::Fast, Algorithm::Exhaustive] {
        let outlining = outline::Options::default().algorithm(algorithm).threshold(threshold);
        let plan = Plan::new(model, &plain().outlining(outlining))?;
        let outline = plan.outline().unwrap();
        snapshot(&format!("{name}-at-{threshold}"), &outline.view(&plan));
        assert_eq!(plan.ops().len(), ops);
        assert_eq!(wiring(&plan), wiring(&reference(name)));
        let listed: Vec<_> = outline
            .matches()
            .iter()
            .map(|found| format!("{:?}x{}", found.starts(), found.length()))
            .collect();
        assert_eq!(listed.join("; ").replace(", ", ","), matches, "{algorithm:?}");
    }
    Ok(())
}

#[test]
fn mul_relu_inference_has_one_body() -> Result<()> {
    expect("mul-relu-inference", &mul_relu()?.0, 9, 0.01, "[0,2,4,6]x2")
}

#[test]
fn mul_relu_training_shares_muls_between_the_passes() -> Result<()> {
    let model = mul_relu_training()?;
    let singles = "[0,2,4,6,11,12,15,16,19,20,23]x1; [13,17,21,24]x1; [10,14,18,22]x1";
    expect("mul-relu-training", &model, 25, 0.01, &format!("[0,2,4,6]x2; {singles}"))?;
    expect(
        "mul-relu-training",
        &model,
        25,
        -1.0,
        &format!("[10,18]x5; [0,4]x4; [0,2,4,6]x2; [11,15,19]x2; {singles}"),
    )
}

#[test]
fn the_other_tie_break_delays_the_updates() -> Result<()> {
    let plan = Plan::new(&mul_relu_training()?, &plain().tie_break(TieBreak::Oldest))?;
    assert_eq!(
        [plan.label(13), plan.label(14)],
        ["d_m2 = ReluGrad(d_r2, r2)", "new_w3 = SgdUpdate(w3, d_w3)"]
    );
    Ok(())
}

#[test]
fn backward_convolutions_share_the_forward_body() -> Result<()> {
    let matches = "[7,13]x6; [0,3]x3; [7,9,11,13,15,17]x2; [0,1,2,3,4,5,8,10,12,14,16,18]x1";
    expect("conv-anchors", &conv_anchors()?, 19, -1.0, matches)
}

/// Residual blocks of two products. It gives the input and the output.
fn blocks(model: &mut Model, layers: u64, dtype: DType) -> Result<(TensorId, TensorId)> {
    let input = model.input("x", dtype, &[16, 32])?;
    let mut x = input;
    for layer in 0..layers {
        let mut hidden = x;
        for (part, shape) in [[32, 64], [64, 32]].into_iter().enumerate() {
            let w = model
                .weight(&format!("w{layer}.{part}"), &uniform(dtype, &shape, 2 * layer + part as u64))?;
            let b = model.weight(&format!("b{layer}.{part}"), &uniform(dtype, &shape[1..], layer))?;
            let product = model.matmul(hidden, w)?;
            let sum = model.add(product, b)?;
            hidden = model.activation(Activation::Tanh, sum)?;
        }
        x = model.add(x, hidden)?;
    }
    Ok((input, x))
}

#[test]
fn twenty_four_equal_blocks_need_a_quarter_of_the_code() -> Result<()> {
    let mut model = Model::new();
    let (x, y) = blocks(&mut model, 24, DType::F32)?;
    model.anchor(y, Anchor::Final)?;
    let run = |outline| {
        let mut session = Session::new(&model, &options(16).pass(Pass::Outline, outline))?;
        Result::Ok((
            session.profile().memory().code_bytes(),
            session.run(&[(x, uniform(DType::F32, &[16, 32], 99))])?,
        ))
    };
    let ((outlined, result), (written_out, expected)) = (run(true)?, run(false)?);
    assert_eq!(result, expected);
    println!("code bytes: {outlined} outlined, {written_out} written out");
    assert!(outlined * 4 <= written_out, "{outlined} bytes against {written_out}");
    Ok(())
}

#[test]
fn ops_on_different_generator_states_never_share_a_body() -> Result<()> {
    let mut model = Model::new();
    let (x, w) =
        (model.input("x", DType::F16, &[4, 4])?, model.weight("w", &uniform(DType::F16, &[4, 4], 0))?);
    for operand in [x, w] {
        let square = model.matmul(operand, operand)?;
        model.anchor(square, Anchor::Final)?;
    }
    let matches = |rounding| {
        let plan = Plan::new(&model, &options(4).replicas(2).engine(engine().rounding(rounding))).unwrap();
        plan.outline().unwrap().matches().len()
    };
    assert_eq!([matches(Rounding::Nearest), matches(Rounding::Stochastic)], [1, 0]);
    Ok(())
}
