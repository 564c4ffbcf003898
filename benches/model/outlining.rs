//! Networks of the shapes of MiniLM and ResNet-18 on a whole Mk2, with and without outlining.

use std::time::Instant;

use tilewright::kernels::{Activation, Reduction, Window};
use tilewright::model::{Anchor, Model, Options, Pass, Session, TensorId};
use tilewright::{Array, DType, EngineOptions, Result, Target};

const RUNS: usize = 5;

/// A model, its input, and values for that.
type Network = (Model, TensorId, Array);

fn pattern(shape: &[usize], size: f32) -> Result<Array> {
    let values: Vec<_> = (0..shape.iter().product())
        .map(|i: usize| (i * 7919 % 201) as f32 / 100.0 - 1.0)
        .map(|x| x * size)
        .collect();
    Array::new(shape, &values)
}

fn parameter(model: &mut Model, shape: &[usize]) -> Result<TensorId> {
    model.constant(&pattern(shape, 0.03)?)
}

fn dense(model: &mut Model, x: TensorId, outputs: usize) -> Result<TensorId> {
    let (w, b) = (parameter(model, &[model.shape(x)?[1], outputs])?, parameter(model, &[outputs])?);
    let product = model.matmul(x, w)?;
    model.add(product, b)
}

fn encoder(layers: usize) -> Result<Network> {
    const TOKENS: usize = 128;
    const WIDTH: usize = 384;
    const HEADS: usize = 12;
    let add_and_normalise = |model: &mut Model, x, y| {
        let (sum, scale, bias) = (model.add(x, y)?, parameter(model, &[WIDTH])?, parameter(model, &[WIDTH])?);
        model.layer_norm(sum, scale, Some(bias), 1, 1e-12)
    };
    let mut model = Model::new();
    let (tokens, table) =
        (model.input("tokens", DType::I64, &[TOKENS])?, parameter(&mut model, &[30_522, WIDTH])?);
    let (words, positions) = (model.gather(table, tokens, 0)?, parameter(&mut model, &[TOKENS, WIDTH])?);
    let mut x = add_and_normalise(&mut model, words, positions)?;
    for _ in 0..layers {
        let mut heads = |order: &[usize]| {
            let projected = dense(&mut model, x, WIDTH)?;
            let split = model.reshape(projected, &[TOKENS, HEADS, WIDTH / HEADS])?;
            model.transpose(split, order)
        };
        let (queries, keys, values) = (heads(&[1, 0, 2])?, heads(&[1, 2, 0])?, heads(&[1, 0, 2])?);
        let scores = model.matmul(queries, keys).and_then(|scores| model.scale(scores, 0.177))?;
        let mixed = model.softmax(scores, 2).and_then(|shares| model.matmul(shares, values))?;
        let joined =
            model.transpose(mixed, &[1, 0, 2]).and_then(|mixed| model.reshape(mixed, &[TOKENS, WIDTH]))?;
        x = dense(&mut model, joined, WIDTH).and_then(|y| add_and_normalise(&mut model, x, y))?;
        let hidden = dense(&mut model, x, 4 * WIDTH).and_then(|y| model.activation(Activation::Gelu, y))?;
        x = dense(&mut model, hidden, WIDTH).and_then(|y| add_and_normalise(&mut model, x, y))?;
    }
    model.anchor(x, Anchor::Final)?;
    Ok((model, tokens, Array::new(&[TOKENS], &std::array::from_fn::<_, TOKENS, _>(|i| i as i64 * 211))?))
}

fn conv(model: &mut Model, x: TensorId, filters: usize, size: usize, stride: usize) -> Result<TensorId> {
    let (w, b) =
        (parameter(model, &[filters, model.shape(x)?[1], size, size])?, parameter(model, &[filters, 1, 1])?);
    let y =
        model.conv(x, w, &[Window::new(size).with_stride(stride).with_padding(size / 2, size / 2); 2], 1)?;
    model.add(y, b)
}

fn residual_network() -> Result<Network> {
    let (mut model, image) = (Model::new(), pattern(&[1, 3, 224, 224], 1.0)?);
    let input = model.input("image", DType::F32, image.shape())?;
    let stem = conv(&mut model, input, 64, 7, 2).and_then(|y| model.relu(y))?;
    let mut x = model.max_pool(stem, &[Window::new(3).with_stride(2).with_padding(1, 1); 2], false)?;
    for filters in [64, 64, 128, 128, 256, 256, 512, 512] {
        let stride = filters / model.shape(x)?[1];
        let hidden = conv(&mut model, x, filters, 3, stride).and_then(|y| model.relu(y))?;
        let shortcut = if stride == 1 { x } else { conv(&mut model, x, filters, 1, stride)? };
        x = conv(&mut model, hidden, filters, 3, 1)
            .and_then(|y| model.add(y, shortcut))
            .and_then(|y| model.relu(y))?;
    }
    let pooled = model.reduce(Reduction::Mean, x, Some(&[2, 3]), false)?;
    let logits = dense(&mut model, pooled, 1000)?;
    model.anchor(logits, Anchor::Final)?;
    Ok((model, input, image))
}

pub fn report() -> Result<()> {
    println!(
        "{:<12} {:<9} {:>10} {:>13} {:>11} {:>10} {:>8}",
        "network", "outlined", "code KiB", "fullest KiB", "cycles", "compile s", "run ms"
    );
    for (name, (model, input, values)) in [("encoder, 6", encoder(6)?), ("residual, 18", residual_network()?)]
    {
        for outlined in [false, true] {
            let options = Options::new(Target::mk2())
                .pass(Pass::Outline, outlined)
                .engine(EngineOptions::default().threads(1));
            let start = Instant::now();
            let mut session = Session::new(&model, &options)?;
            let (compile, mut run) = (start.elapsed().as_secs_f64(), f64::INFINITY);
            for _ in 0..RUNS {
                let start = Instant::now();
                session.run(&[(input, values.clone())])?;
                run = run.min(start.elapsed().as_secs_f64() * 1e3);
            }
            let profile = session.profile();
            let (code, fullest) = (
                profile.memory().code_bytes() >> 10,
                profile.memory().bytes_per_tile().into_iter().max().unwrap_or(0) >> 10,
            );
            let cycles = profile.cycles().total() / RUNS as u64;
            println!(
                "{name:<12} {outlined:<9} {code:>10} {fullest:>13} {cycles:>11} {compile:>10.2} {run:>8.0}"
            );
        }
    }
    Ok(())
}
