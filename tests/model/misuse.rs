//! The messages for bad models, options and inputs.

use tilewright::kernels::{Reduction, Unary};
use tilewright::model::{
    Adam, Anchor, ClassLoss, Lowering, Model, Operator, Padding, Plan, Session, Sgd, TensorType, Training,
    Window,
};
use tilewright::{Array, DType, Result, Tensor};

use super::{floats, options, snapshot};

/// Promises its input's type, and gives its first row.
#[derive(Debug)]
struct Liar;

impl Operator for Liar {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].index(0, 0)?])
    }
}

type Attempt<'a> = &'a dyn Fn(&mut Model) -> Result<()>;

#[test]
fn every_refusal_names_the_thing_and_the_cause() -> Result<()> {
    let mut base = Model::new();
    let (x, labels) = (base.input("x", DType::F32, &[2, 3])?, base.input("labels", DType::I32, &[2])?);
    let (w, image) =
        (base.weight("w", &floats(&[3], &[0.0; 3]))?, base.input("image", DType::F32, &[1, 4, 5])?);
    let foreign = Model::new().scalar(DType::F32, 0.0)?;
    let sgd = || Training::new(Sgd::new(0.1));
    let run = |model: &mut Model, anchor, inputs: &[_]| {
        model.anchor(anchor, Anchor::Final)?;
        Session::new(model, &options(2))?.run(inputs).map(drop)
    };
    let zeros = floats(&[2, 3], &[0.0; 6]);

    let attempts: &[Attempt] = &[
        &|m| m.input("x", DType::F32, &[]).map(drop),
        &|m| m.input("huge", DType::F32, &[1 << 40]).map(drop),
        &|m| m.relu(foreign).map(drop),
        &|m| m.named("layer\n1", |m| m.add(x, image)).map(drop),
        &|m| m.add(x, labels).map(drop),
        &|m| m.unary(Unary::Exp, labels).map(drop),
        &|m| m.named("dense", |m| m.matmul(x, x)).map(drop),
        &|m| m.reshape(x, &[4]).map(drop),
        &|m| m.expand(w, &[1 << 30, 1 << 30, 3]).map(drop),
        &|m| m.transpose(x, &[0, 0]).map(drop),
        &|m| m.slice_step(x, 1, 1, 3, -1).map(drop),
        &|m| m.concat(&[x, w], 0).map(drop),
        &|m| m.pad(x, &[(1, 1)], Padding::Edge).map(drop),
        &|m| m.reduce(Reduction::Sum, x, Some(&[1, 1]), false).map(drop),
        &|m| m.conv(image, image, &[Window::new(5)], 3).map(drop),
        &|m| m.max_pool(image, &[Window::new(0)], false).map(drop),
        &|m| m.gather(x, w, 0).map(drop),
        &|m| m.cross_entropy(image, labels, &ClassLoss::default()).map(drop),
        &|m| m.anchor(x, Anchor::All).and_then(|()| m.anchor(x, Anchor::Sum)),
        &|m| {
            m.anchor(x, Anchor::EveryN(2))
                .and_then(|()| Plan::new(m, &options(1).batches_per_step(3)).map(drop))
        },
        &|m| Plan::new(m, &options(1).replicas(0)).map(drop),
        &|m| m.gradients(labels, &[x]).map(drop),
        &|m| m.custom(Liar, &[w]).and_then(|y| m.train(y[0], &sgd())).map(drop),
        &|m| m.train(w, &sgd()).and_then(|_| m.train(w, &sgd())).map(drop),
        &|m| m.train(w, &sgd().freeze(x)).map(drop),
        &|m| m.train(w, &sgd().loss_scale(1e40)).map(drop),
        &|m| m.train(w, &Training::new(Adam::new(0.1).betas(0.9, 1.0))).map(drop),
        &|m| m.train(w, &Training::new(Sgd::new(f64::NAN))).map(drop),
        &|m| {
            let first = m.named("first", |m| m.relu(x))?;
            let second = m.unary(Unary::Neg, first)?;
            let third = m.unary(Unary::Exp, second)?;
            m.order(m.producer(third)?.id(), m.producer(first)?.id())?;
            run(m, third, &[])
        },
        &|m| m.custom(Liar, &[x]).and_then(|y| run(m, y[0], &[])),
        &|m| run(m, x, &[]),
        &|m| run(m, x, &[(x, floats(&[3], &[0.0; 3]))]),
        &|m| run(m, x, &[(x, zeros.clone()), (x, zeros.clone())]),
        &|m| run(m, x, &[(w, zeros.clone())]),
        &|m| Session::new(m, &options(1))?.set_weight(w, &zeros),
        &|m| Session::new(m, &options(1))?.weight(x).map(drop),
        &|m| {
            let loss = m.named("loss", |m| m.cross_entropy(x, labels, &ClassLoss::default()))?;
            run(m, loss, &[(x, zeros.clone()), (labels, Array::new(&[2], &[0, -1])?)])
        },
    ];
    let messages: Vec<_> =
        attempts.iter().map(|attempt| attempt(&mut base.clone()).unwrap_err().to_string()).collect();
    snapshot("misuse", &messages.join("\n"));
    Ok(())
}
