//! The model compiler through its public API.

mod checkpoints;
mod chips;
mod control;
mod costs;
mod debug;
mod drift;
mod formats;
mod large;
mod memory;
mod misuse;
mod outlining;
mod passes;
mod replicas;
mod sessions;
mod tangles;
mod work;

use tilewright::model::{Model, Options, TensorId};
use tilewright::{Array, DType, EngineOptions, Target};

/// Every check on: the verifier, the plan checker and poisoned memory.
fn options(tiles: usize) -> Options {
    Options::new(Target::mk2().with_tiles(tiles).unwrap()).checks(true).engine(engine())
}

fn engine() -> EngineOptions {
    EngineOptions::default().poison(true).threads(1)
}

fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::new(shape, values).unwrap()
}

/// Uniform in [-1, 1).
fn uniform(dtype: DType, shape: &[usize], seed: u64) -> Array {
    use rand_chacha::rand_core::{Rng, SeedableRng};
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let values: Vec<_> =
        (0..shape.iter().product()).map(|_| f64::from(rng.next_u32() as i32) / 2f64.powi(31)).collect();
    Array::from_f64(dtype, shape, &values).unwrap()
}

fn values(array: &Array) -> Vec<f64> {
    array.to_f64().into_iter().collect()
}

fn named(model: &mut Model, name: &str, tensor: tilewright::Result<TensorId>) -> TensorId {
    let tensor = tensor.unwrap();
    model.set_name(tensor, name).unwrap();
    tensor
}

fn snapshot(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("model-{name}"), text);
    });
}
