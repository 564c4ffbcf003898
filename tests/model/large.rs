//! Vertices with more elements than 2^18, which the properties' cases never reach.

use tilewright::model::{Model, Options, Origin, Session};
use tilewright::{Array, DType, Result, Target};

use super::work::{WORK, with_gradients};
use super::{engine, uniform, values};

const IMAGE: &[usize] = &[1, 16, 140, 140];
const LONG: usize = 300_000;
/// The classes, and the entries of the table.
const CHOICES: usize = 5000;

const SHAPES: &[(&str, &[&[usize]])] = &[
    ("matmul", &[&[560, 520], &[520, 540]]),
    ("matmul, long sums", &[&[2, LONG], &[LONG, 3]]),
    ("matmul, batched", &[&[12, 160, 150], &[12, 150, 160]]),
    ("conv", &[IMAGE, &[16, 16, 3, 3]]),
    ("conv, depthwise", &[IMAGE, &[16, 1, 3, 3]]),
    ("max pool", &[IMAGE]),
    ("average pool", &[IMAGE]),
    ("lstm", &[&[2, 2100, 4], &[4, 4, 32], &[4, 32, 32]]),
    ("layer norm", &[&[2, LONG], &[LONG], &[LONG]]),
    ("batch norm", &[IMAGE, &[16], &[16]]),
    ("softmax", &[&[2, LONG]]),
    ("cross entropy", &[&[60, CHOICES]]),
    ("sum of columns", &[&[3, LONG]]),
    ("bias and relu", &[&[1000, 300], &[300]]),
    ("gather", &[&[CHOICES, 64]]),
];

fn anchors_on(tiles: usize, model: &Model) -> Result<Vec<Vec<f64>>> {
    let mut inputs = Vec::new();
    for (input, seed) in model.tensors().iter().filter(|tensor| *tensor.origin() == Origin::Input).zip(0..) {
        let mut noise = values(&uniform(DType::F32, input.shape(), seed));
        if !input.dtype().is_float() {
            noise.iter_mut().for_each(|x| *x = (x.abs() * (CHOICES - 1) as f64).floor());
        }
        inputs.push((input.id(), Array::from_f64(input.dtype(), input.shape(), &noise)?));
    }
    let target = Target::mk2().with_tiles(tiles)?.with_tile_bytes(1 << 28)?;
    let outputs = Session::new(model, &Options::new(target).engine(engine()))?.run(&inputs)?;
    model.anchors().iter().map(|&(tensor, _)| outputs.get(tensor).map(values)).collect()
}

#[test]
fn one_huge_tile_agrees_with_many() -> Result<()> {
    for &(name, shapes) in SHAPES {
        let &(.., build) = WORK.iter().find(|work| work.0 == name).expect("the work has this name");
        // Only the order of the f32 sums differs, and then perhaps a rounding to f16. A lost piece is far more.
        for (dtype, relative, absolute) in [(DType::F32, 1e-3, 0.0), (DType::F16, 4e-3, 2f64.powi(-24))] {
            let model = with_gradients(shapes, build, dtype)?;
            for (one, many) in anchors_on(1, &model)?.iter().zip(anchors_on(16, &model)?) {
                let allowed = relative * many.iter().fold(0.0, |most, x| x.abs().max(most)) + absolute;
                let agrees = one.iter().zip(&many).all(|(x, y)| (x - y).abs() <= allowed);
                assert!(agrees, "{name} in {dtype}");
            }
        }
    }
    Ok(())
}
