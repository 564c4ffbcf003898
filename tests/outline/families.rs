//! Large generated schedules, and what PopART's fast outliner (commit d2f20d7) makes of them.

use std::collections::HashMap;
use std::hash::Hash;

use sha2::{Digest, Sha256};
use tilewright::outline::Schedule;
use tilewright_oracles::outline::{self as oracle, Op};

/// A schedule that both the outliner and its oracle can read.
#[derive(Default)]
pub struct Plain(pub oracle::Schedule);

/// A way to make schedules of any size.
pub struct Family {
    pub name: &'static str,
    /// Takes a size, which is layers for a transformer and ops otherwise, and a seed.
    pub generate: fn(usize, u32) -> Plain,
    pub seed: u32,
    /// Sizes that give about 4,096 ops and 16 times as many.
    pub scaling: [usize; 2],
    /// The most that our program may measure, as a share of the reference's.
    pub size_target: f64,
    /// For each size, the reference's seconds and program size at threshold -1. Its time is user CPU time on
    /// one AMD EPYC core, 0 if under 10 ms. `None` means that it was stopped after a minute.
    pub reference: &'static [(usize, Option<(f64, f64)>)],
}

pub const FAMILIES: [Family; 6] = [
    Family {
        name: "one kind",
        generate: |ops, _| unwired((0..ops).map(|_| (0, 10.0))),
        seed: 0,
        scaling: [4096, 65536],
        size_target: 1.01,
        reference: &[(1024, Some((2.33, 30.0))), (4096, None)],
    },
    Family {
        name: "two halves",
        generate: |ops, _| unwired((0..ops / 2).chain(0..ops / 2).map(|kind| (kind, 10.0))),
        seed: 0,
        scaling: [4096, 65536],
        size_target: 1.01,
        reference: &[
            (1024, Some((0.0, 5122.0))),
            (4096, Some((0.0, 20482.0))),
            (16384, Some((0.04, 81922.0))),
            (65536, Some((0.18, 327682.0))),
        ],
    },
    Family {
        name: "random",
        generate: |ops, seed| unwired(draws(seed).take(ops).map(|draw| (draw % 3, 10.0 + (draw % 3) as f32))),
        seed: 1,
        scaling: [4096, 65536],
        size_target: 0.9,
        reference: &[
            (1024, Some((0.01, 518.0))),
            (4096, Some((0.20, 1641.0))),
            (16384, Some((2.78, 5511.0))),
            (65536, None),
        ],
    },
    Family {
        name: "period 37",
        generate: |ops, _| unwired((0..ops).map(|op| (op % 37, 10.0))),
        seed: 0,
        scaling: [4096, 65536],
        size_target: 1.01,
        reference: &[
            (1024, Some((0.0, 384.0))),
            (4096, Some((0.24, 388.0))),
            (16384, Some((34.70, 393.0))),
            (65536, None),
        ],
    },
    Family {
        name: "transformer",
        generate: transformer,
        seed: 0,
        scaling: [66, 1057],
        size_target: 1.01,
        reference: &[
            (4, Some((0.0, 1158.0))),
            (16, Some((0.01, 1166.0))),
            (64, Some((0.07, 1174.0))),
            (256, Some((1.04, 1182.0))),
        ],
    },
    Family {
        name: "irregular transformer",
        generate: transformer,
        seed: 1,
        scaling: [66, 1057],
        size_target: 1.01,
        reference: &[
            (4, Some((0.01, 1160.0))),
            (16, Some((0.38, 1173.0))),
            (32, Some((7.41, 1182.0))),
            (64, None),
        ],
    },
];

/// The first 32 bits of the SHA-256 of `seed:0`, `seed:1` and so on, from which the reference's schedules
/// were drawn.
fn draws(seed: u32) -> impl Iterator<Item = usize> {
    (0u64..).map(move |counter| {
        let digest = Sha256::digest(format!("{seed}:{counter}"));
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) as usize
    })
}

/// Ops without tensors, from their kinds and values.
pub fn unwired(ops: impl IntoIterator<Item = (usize, f32)>) -> Plain {
    let op = |(kind, value)| Op { kind: format!("k{kind}"), value, inputs: Vec::new(), outputs: Vec::new() };
    Plain(oracle::Schedule { ops: ops.into_iter().map(op).collect(), live_out: Vec::new() })
}

/// One training step. Any seed but 0 gives one layer in eight an anchor, and one in eight a swapped sum.
pub fn transformer(layers: usize, seed: u32) -> Plain {
    let mut step = Plain::default();
    let mut quirks = draws(seed).map(|draw| seed != 0 && draw % 8 == 0);
    let mut stream = step.push("Embed", &["tokens", "w.embed"]);
    for layer in 0..layers {
        let [anchored, swapped] = [(); 2].map(|()| quirks.next() == Some(true));
        stream = step.push_layer(layer, &stream, anchored, swapped);
    }
    let loss = step.push("Loss", &[&stream, "labels"]);
    step.0.live_out.push(loss.clone());
    step.push_backward_pass(loss);
    step
}

impl Plain {
    /// Appends an op and returns its one output.
    fn push(&mut self, kind: &str, inputs: &[&str]) -> String {
        let sizes = [("MatMul", 64.0), ("Norm", 16.0), ("Softmax", 16.0)];
        let value =
            sizes.iter().find(|(prefix, _)| kind.starts_with(prefix)).map_or(4.0, |&(_, value)| value);
        let output = format!("t{}", self.0.ops.len());
        let inputs = inputs.iter().map(ToString::to_string).collect();
        self.0.ops.push(Op { kind: kind.into(), value, inputs, outputs: vec![output.clone()] });
        output
    }

    /// Feeds `tensor` through ops that each take it first, and may take one more input.
    fn push_chain(&mut self, tensor: &str, chain: &[(&str, Option<&str>)]) -> String {
        chain.iter().fold(tensor.into(), |tensor: String, &(kind, other)| {
            self.push(kind, &[&*tensor].into_iter().chain(other).collect::<Vec<_>>())
        })
    }

    fn push_layer(&mut self, layer: usize, input: &str, anchored: bool, swapped: bool) -> String {
        let [norm1, wq, wk, wv, wo, norm2, up, bias, down] =
            ["norm1", "q", "k", "v", "o", "norm2", "up", "b", "down"].map(|name| format!("w{layer}.{name}"));
        let normed = self.push("Norm", &[input, &norm1]);
        let [q, k, v] =
            [wq, wk, wv].map(|w| self.push_chain(&normed, &[("MatMul.dd", Some(&w)), ("Split", None)]));
        let attend = [("MatMul.qk", Some(&*k)), ("Scale", None), ("Mask", Some("mask")), ("Softmax", None)];
        let weights = self.push_chain(&q, &attend);
        let mixed =
            self.push_chain(&weights, &[("MatMul.av", Some(&v)), ("Merge", None), ("MatMul.dd", Some(&wo))]);
        let residual = self.push("Add", &[input, &mixed]);
        let widened = self.push_chain(&residual, &[("Norm", Some(&norm2)), ("MatMul.up", Some(&up))]);
        let fed =
            self.push_chain(&widened, &[("Bias", Some(&bias)), ("Gelu", None), ("MatMul.down", Some(&down))]);
        self.0.live_out.extend(anchored.then_some(weights));
        self.push("Add", &if swapped { [&*fed, &residual] } else { [&*residual, &fed] })
    }

    fn push_backward_pass(&mut self, loss: String) {
        let mut gradients = HashMap::from([(loss, "one".to_string())]);
        for op in self.0.ops.clone().iter().rev() {
            let incoming = gradients[&op.outputs[0]].clone();
            for (slot, input) in op.inputs.iter().enumerate() {
                if matches!(&**input, "tokens" | "mask" | "labels") {
                    continue;
                }
                let mut gradient = self.push_gradient(op, slot, &incoming);
                if input.starts_with('w') {
                    self.push(&format!("Update.{}", op.kind), &[input, &gradient]);
                    continue;
                }
                if let Some(so_far) = gradients.get(input) {
                    gradient = self.push("Add", &[so_far, &gradient]);
                }
                gradients.insert(input.clone(), gradient);
            }
        }
    }

    fn push_gradient(&mut self, op: &Op, slot: usize, incoming: &str) -> String {
        let saved = match &*op.kind {
            "Add" | "Mask" | "Bias" if op.inputs[slot].starts_with('t') => return incoming.into(),
            "Split" | "Merge" | "Scale" | "Bias" => {
                return self.push(&format!("{}.grad", op.kind), &[incoming]);
            }
            "Softmax" => &op.outputs[..],
            kind if kind.starts_with("MatMul") => &op.inputs[1 - slot..2 - slot],
            _ => &op.inputs[..],
        };
        let inputs: Vec<_> = [incoming].into_iter().chain(saved.iter().map(String::as_str)).collect();
        self.push(&format!("{}.grad{slot}", op.kind), &inputs)
    }
}

impl<'a> Schedule for &'a Plain {
    type Tensor = &'a String;

    fn op_count(&self) -> usize {
        self.0.ops.len()
    }

    fn kind(&self, op: usize) -> impl Eq + Hash {
        &self.0.ops[op].kind
    }

    fn value(&self, op: usize) -> f32 {
        self.0.ops[op].value
    }

    fn inputs(&self, op: usize) -> impl IntoIterator<Item = &'a String> {
        &self.0.ops[op].inputs
    }

    fn outputs(&self, op: usize) -> impl IntoIterator<Item = &'a String> {
        &self.0.ops[op].outputs
    }

    fn anchors(&self) -> impl IntoIterator<Item = &'a String> {
        &self.0.live_out
    }

    fn label(&self, op: usize) -> String {
        self.0.ops[op].kind.clone()
    }
}
