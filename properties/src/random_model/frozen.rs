//! Saved recipes must build the same models, on the same data, for ever.

use std::fmt::Write;

use serde_json::{Value, json};
use tilewright::model::Origin;

use super::Recipe;
use crate::data::{Data, Kind, hash};

/// Steps as the first release wrote them. This is a record, to which no new op is added.
fn released_steps() -> Value {
    json!([
        "identity", "reshape", "transpose", "expand", "slice", "concat", "pad", "select", "softmax", "reduce",
        "arg_max", "mat_mul", "gather", "l1", "cross_entropy", "row_loss", "normalise_image", "dropout",
        "layer_norm", "batch_norm", "max_pool", "average_pool", "conv", "lstm", "source",
        {"cast": "f16"}, {"cast": "i32"}, {"cast": "bool"}, {"unary": "log"}, {"unary": "not"},
        {"binary": "pow"}, {"binary": "modulo"}, {"binary": "xor"}, {"binary": "add"},
        {"activation": "tanh"}, {"activation": {"elu": {"alpha": 0.5}}},
        {"repeat": {"steps": 2, "times": 2, "shared": true}},
    ])
}

fn saved_recipe(seed: u32) -> Value {
    let data = Data::new(Kind::Unit, seed);
    let numbers = |name: &str, count: usize, low, high| data.integers(name, count, low, high).to_vec();
    let pick = |name: &str, options: Value| {
        let last = options.as_array().unwrap().len() as i64 - 1;
        options[numbers(name, 1, 0, last)[0] as usize].clone()
    };
    let step = |n: usize| {
        let others = json!(["input", "weight", "constant", "shared_weight", {"result": 1}]);
        json!({
            "op": pick(&format!("op {n}"), released_steps()),
            "back": pick(&format!("back {n}"), json!([0, 0, 1])),
            "others": pick(&format!("others {n}"), others),
            "choices": numbers(&format!("choices {n}"), 24, 0, 59),
            "anchored": n == 1,
        })
    };
    json!({
        "dtype": pick("dtype", json!(["f32", "f16"])),
        "shape": numbers("shape", seed as usize % 5, i64::from(!seed.is_multiple_of(7)), 5),
        "steps": Vec::from_iter((0..4).map(step)),
        "wild": seed.is_multiple_of(3),
        "data": data,
    })
}

/// A source's name, and so its data, follows from the number of tensors before it. So this also fails if a method of
/// `Model` comes to add another number of ops. Mend the code, never the figure.
#[test]
fn released_recipes_keep_their_models_and_data() {
    let mut text = String::new();
    for seed in 0..400 {
        let saved = saved_recipe(seed);
        let recipe: Recipe = serde_json::from_value(saved.clone()).unwrap();
        assert_eq!(json!(recipe), saved);
        let built = recipe.build(seed % 2 == 0, &[2]).unwrap();
        let stored = built.model.tensors().iter().filter_map(|tensor| match tensor.origin() {
            Origin::Weight(values) | Origin::Constant(values) => Some((tensor.id(), values.clone())),
            _ => None,
        });
        for (source, values) in stored.chain(built.inputs) {
            write!(text, "{} {} {:?}", source.index(), values.dtype(), values.shape()).unwrap();
            values.to_f64().iter().for_each(|x| write!(text, " {x}").unwrap());
        }
        for op in built.model.ops() {
            let inputs = Vec::from_iter(op.inputs().iter().map(|input| input.index()));
            let output = built.model.tensor(op.outputs()[0]).unwrap();
            write!(
                text,
                "{} {inputs:?} {} {:?}",
                op.kind().operator().name(),
                output.dtype(),
                output.shape()
            )
            .unwrap();
        }
    }
    assert_eq!(hash(&text), 6895900519406265041);
}
