//! One model for each kind of op, with its gradient.

use tilewright::kernels::{Cumulation, Distribution, Reduction};
use tilewright::model::{Anchor, ClassLoss, LstmCell, LstmInputs, Model, TensorId, Window};
use tilewright::{DType, Result};

pub type Build = fn(&mut Model, &[TensorId]) -> Result<TensorId>;

const IMAGE: &[usize] = &[2, 16, 21, 21];

/// A name, the shapes of the float inputs, and the op.
pub const WORK: &[(&str, &[&[usize]], Build)] = &[
    ("matmul", &[&[200, 300], &[300, 250]], |m, x| m.matmul(x[0], x[1])),
    ("matmul, long sums", &[&[3, 5000], &[5000, 7]], |m, x| m.matmul(x[0], x[1])),
    ("matmul, batched", &[&[12, 40, 32], &[12, 32, 40]], |m, x| m.matmul(x[0], x[1])),
    ("conv", &[IMAGE, &[24, 16, 3, 3]], |m, x| m.conv(x[0], x[1], &[padded(); 2], 1)),
    ("conv, strided", &[IMAGE, &[24, 16, 3, 3]], |m, x| m.conv(x[0], x[1], &[strided(); 2], 1)),
    ("conv, depthwise", &[IMAGE, &[16, 1, 3, 3]], |m, x| m.conv(x[0], x[1], &[padded(); 2], 16)),
    ("max pool", &[IMAGE], |m, x| m.max_pool(x[0], &[strided(); 2], false)),
    ("average pool", &[IMAGE], |m, x| m.average_pool(x[0], &[padded(); 2], false, false)),
    ("lstm", &[&[5, 6, 40], &[4, 40, 48], &[4, 48, 48]], |m, x| {
        Ok(m.lstm(&LstmCell::default(), &LstmInputs::new(x[0], x[1], x[2]))?.sequence)
    }),
    ("layer norm", &[&[50, 384], &[384], &[384]], |m, x| m.layer_norm(x[0], x[1], Some(x[2]), 1, 1e-5)),
    ("batch norm", &[IMAGE, &[16], &[16]], |m, x| {
        let ones = m.full(m.dtype(x[0])?, &[16], 1.0)?;
        m.batch_norm(x[0], x[1], x[2], ones, ones, 1e-5)
    }),
    ("softmax", &[&[60, 500]], |m, x| m.softmax(x[0], 1)),
    ("cross entropy", &[&[60, 500]], |m, x| {
        let labels = m.input("labels", DType::I32, &[60])?;
        m.cross_entropy(x[0], labels, &ClassLoss::default())
    }),
    ("sum of columns", &[&[3000, 10]], |m, x| m.reduce(Reduction::Sum, x[0], Some(&[0]), false)),
    ("bias and relu", &[&[100, 300], &[300]], |m, x| m.add(x[0], x[1]).and_then(|sum| m.relu(sum))),
    ("gather", &[&[2000, 48]], |m, x| {
        let indices = m.input("indices", DType::I32, &[30])?;
        m.gather(x[0], indices, 0)
    }),
    ("running sum", &[&[20, 3000]], |m, x| m.cumulate(Cumulation::Sum, x[0], 1, false)),
    ("top k", &[&[20, 3000]], |m, x| Ok(m.top_k(x[0], 1, 10, true)?.0)),
    ("noise and dropout", &[&[100, 300]], |m, x| {
        let normal = Distribution::Normal { mean: 0.0, deviation: 1.0 };
        let noise = m.random(normal, m.dtype(x[0])?, &[100, 300])?;
        m.add(x[0], noise).and_then(|noisy| m.dropout(noisy, 0.5))
    }),
];

fn padded() -> Window {
    Window::new(3).with_padding(1, 1)
}

fn strided() -> Window {
    Window::new(3).with_stride(2)
}

pub fn with_gradients(shapes: &[&[usize]], build: Build, dtype: DType) -> Result<Model> {
    let mut model = Model::new();
    let inputs =
        shapes.iter().enumerate().map(|(slot, shape)| model.input(&format!("x{slot}"), dtype, shape));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let output = build(&mut model, &inputs)?;
    let shape = model.shape(output)?.to_vec();
    let seed = model.input("dy", model.dtype(output)?, &shape)?;
    let gradients = model.backpropagate(&[(output, seed)], &inputs)?;
    for tensor in inputs.iter().filter_map(|&input| gradients.of(input)).chain([output]) {
        model.anchor(tensor, Anchor::Final)?;
    }
    Ok(model)
}
