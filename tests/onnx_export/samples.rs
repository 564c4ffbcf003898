//! Small models that between them have every forward op, option and element type.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tilewright::kernels::{Activation, Binary, Cumulation, Loss, MASKED_LABEL, Merge, Reduction, Unary};
use tilewright::model::{
    Anchor, ClassLoss, Gate, LossReduction, LstmCell, LstmInputs, Model, Padding, TensorId, Window,
};
use tilewright::{Array, DType, Result};

const FLOATS: [DType; 2] = [DType::F32, DType::F16];
const INTEGERS: [DType; 4] = [DType::U8, DType::I32, DType::U32, DType::I64];

pub struct Sample {
    pub name: String,
    pub model: Model,
    pub inputs: Vec<(TensorId, Array)>,
    random: ChaCha8Rng,
}

impl Sample {
    fn given(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Result<TensorId> {
        let input = self.model.input(&format!("x{}", self.inputs.len()), dtype, shape)?;
        self.inputs.push((input, Array::from_f64(dtype, shape, values)?));
        Ok(input)
    }

    /// Floats are eighths from -2 to 2, so that ties occur, and integers run from -8 to 8. Only a bool is ever 0.
    fn any(&mut self, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let mut element = || {
            let word = self.random.next_u32();
            let sign = if word & 1 == 0 || matches!(dtype, DType::U8 | DType::U32) { 1.0 } else { -1.0 };
            match dtype {
                DType::Bool => f64::from(word & 1),
                DType::F32 | DType::F16 => sign * f64::from(word / 2 % 16 + 1) / 8.0,
                _ => sign * f64::from(word / 2 % 8 + 1),
            }
        };
        let values: Vec<_> = (0..shape.iter().product()).map(|_| element()).collect();
        self.given(dtype, shape, &values)
    }

    fn show(&mut self, build: impl FnOnce(&mut Model) -> Result<TensorId>) -> Result<()> {
        let output = build(&mut self.model)?;
        self.model.anchor(output, Anchor::Final)
    }
}

type Build = fn(&mut Sample, DType) -> Result<()>;

pub fn all() -> Vec<Sample> {
    let every = [&FLOATS[..], &INTEGERS, &[DType::Bool]].concat();
    let families: [(&str, &[DType], Build); 17] = [
        ("views", &every, views),
        ("unary", &every, unary),
        ("binary", &every, binary),
        ("casts", &every, casts),
        ("reductions", &every, reductions),
        ("indexing", &every, indexing),
        ("along_axes", &every[..every.len() - 1], along_axes),
        ("of_newer_opsets", &every[..every.len() - 1], of_newer_opsets),
        ("activations", &FLOATS, activations),
        ("products", &FLOATS, products),
        ("windows", &[DType::F32, DType::F16, DType::U8], windows),
        ("norms", &FLOATS, norms),
        ("images", &[DType::F32, DType::F16, DType::U8], images),
        ("losses", &FLOATS, losses),
        ("lstm", &FLOATS, lstm),
        ("sources", &FLOATS, sources),
        ("control", &[DType::F32, DType::I64], control),
    ];
    let sample = |name: &str, dtype, build: Build| {
        let (name, random) = (format!("{name}-{dtype}"), ChaCha8Rng::seed_from_u64(0));
        let mut sample = Sample { name, model: Model::new(), inputs: Vec::new(), random };
        build(&mut sample, dtype).unwrap_or_else(|error| panic!("{}: {error}", sample.name));
        sample
    };
    let of_family = |&(name, types, build): &(_, &[DType], _)| {
        types.iter().map(|&dtype| sample(name, dtype, build)).collect::<Vec<_>>()
    };
    families.iter().flat_map(of_family).collect()
}

fn views(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, one, empty) = (s.any(dtype, &[2, 1, 5])?, s.any(dtype, &[])?, s.any(dtype, &[2, 0, 5])?);
    s.show(|m| m.identity(x))?;
    s.show(|m| m.reshape(x, &[5, 2]))?;
    s.show(|m| m.reshape(empty, &[0, 3]))?;
    s.show(|m| m.transpose(x, &[2, 0, 1]))?;
    s.show(|m| m.transpose(one, &[]))?;
    s.show(|m| m.expand(x, &[3, 2, 4, 5]))?;
    s.show(|m| m.concat(&[x, empty, x], 1))?;
    for (start, len, step) in
        [(1, 3, 1), (0, 3, 2), (4, 5, -1), (3, 2, -2), (4, 2, -3), (2, 1, -9), (9, 0, -1)]
    {
        s.show(|m| m.slice_step(x, 2, start, len, step))?;
    }
    for padding in [Padding::Value(one), Padding::Edge, Padding::Reflect, Padding::Wrap] {
        s.show(|m| m.pad(x, &[(1, 0), (0, 0), (2, 7)], padding))?;
    }
    for index_type in INTEGERS {
        let last = if matches!(index_type, DType::I32 | DType::I64) { -1.0 } else { 4.0 };
        let indices = s.given(index_type, &[2, 2], &[3.0, last, 0.0, 3.0])?;
        s.show(|m| m.gather(x, indices, 2))?;
    }
    Ok(())
}

/// With zeros, halves and, for floats, the values that are not finite.
fn edges(s: &mut Sample, dtype: DType) -> Result<TensorId> {
    let mut values = vec![0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.75, -2.75, 3.0, -7.0, 1e-3, -1e-3];
    if dtype.is_float() {
        values.extend([f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
    }
    s.given(dtype, &[values.len()], &values)
}

fn unary(s: &mut Sample, dtype: DType) -> Result<()> {
    use Unary::*;
    let x = edges(s, dtype)?;
    let all = [Neg, Abs, Sign, Square, Floor, Ceil, Sqrt, Rsqrt, Reciprocal, Exp, Log, Erf, Not];
    let trigonometry = [Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh];
    let all = [&all[..], &trigonometry, &[Round, BitNot]].concat();
    all.into_iter().filter(|f| f.output_type(dtype).is_ok()).try_for_each(|f| s.show(|m| m.unary(f, x)))
}

fn binary(s: &mut Sample, dtype: DType) -> Result<()> {
    use Binary::*;
    let (a, b, condition) = (s.any(dtype, &[9, 1])?, s.any(dtype, &[8])?, s.any(DType::Bool, &[9, 8])?);
    let arithmetic = [Add, Sub, Mul, Div, Pow, Min, Max, Remainder, Modulo];
    let logic =
        [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual, And, Or, Xor, BitAnd, BitOr, BitXor];
    for function in arithmetic.into_iter().chain(logic).filter(|f| f.output_type(dtype).is_ok()) {
        s.show(|m| m.binary(function, a, b))?;
    }
    s.show(|m| m.select(condition, a, b))
}

fn indexing(s: &mut Sample, dtype: DType) -> Result<()> {
    let x = s.any(dtype, &[2, 3, 4])?;
    let (pairs, singles) =
        (s.given(DType::I32, &[2, 2], &[1.0, -1.0, 0.0, 2.0])?, s.given(DType::U8, &[2, 1], &[2.0, 0.0])?);
    let nothing = s.given(DType::I64, &[2, 0], &[])?;
    for (indices, batch_axes) in [(pairs, 0), (pairs, 1), (singles, 1), (nothing, 1)] {
        let read = s.model.gather_nd(x, indices, batch_axes)?;
        s.show(|_| Ok(read))?;
        let shape = s.model.shape(read)?.to_vec();
        let updates = s.any(dtype, &shape)?;
        for merge in [Merge::Replace, Merge::Add, Merge::Mul, Merge::Max, Merge::Min] {
            s.show(|m| m.scatter_nd(x, indices, updates, batch_axes, merge))?;
        }
    }
    Ok(())
}

fn along_axes(s: &mut Sample, dtype: DType) -> Result<()> {
    let x = s.any(dtype, &[5, 2, 3])?;
    for flag in [false, true] {
        s.show(|m| m.cumulate(Cumulation::Sum, x, 0, flag))?;
        let (values, positions) = s.model.top_k(x, 0, 3, flag)?;
        [values, positions].into_iter().try_for_each(|y| s.show(|_| Ok(y)))?;
    }
    Ok(())
}

/// The ops for which a file needs an opset after 22.
fn of_newer_opsets(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, row) = (s.any(dtype, &[3, 4])?, s.any(dtype, &[4])?);
    s.show(|m| m.cumulate(Cumulation::Product, x, 1, true))?;
    let same_width =
        [DType::I8, DType::I16, DType::U32, DType::U64].into_iter().find(|it| it.size() == dtype.size());
    s.show(|m| m.bit_cast(x, same_width.unwrap()))?;
    if dtype.is_integer() {
        return [Binary::ShiftLeft, Binary::ShiftRight]
            .into_iter()
            .try_for_each(|f| s.show(|m| m.binary(f, x, row)));
    }
    s.show(|m| m.cumulate(Cumulation::LogSumExp, x, 0, true))?;
    [Unary::Log1p, Unary::Expm1].into_iter().try_for_each(|f| s.show(|m| m.unary(f, x)))
}

fn casts(s: &mut Sample, dtype: DType) -> Result<()> {
    let x = s.given(dtype, &[4], &[0.0, 1.0, 2.75, 200.0])?;
    FLOATS.into_iter().chain(INTEGERS).chain([DType::Bool]).try_for_each(|to| s.show(|m| m.cast(x, to)))
}

fn reductions(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, empty) = (s.any(dtype, &[3, 2, 5])?, s.any(dtype, &[2, 0])?);
    let all = [Reduction::Max, Reduction::Min, Reduction::Sum, Reduction::Mean];
    for keep in [false, true] {
        for &reduction in &all[..if dtype == DType::Bool { 2 } else { 4 }] {
            for axes in [None, Some(&[][..]), Some(&[1]), Some(&[2, 0])] {
                s.show(|m| m.reduce(reduction, x, axes, keep))?;
            }
            s.show(|m| m.reduce(reduction, empty, Some(&[1]), keep))?;
        }
        [(x, 0), (x, 2), (empty, 1)]
            .into_iter()
            .try_for_each(|(x, axis)| s.show(|m| m.argmax(x, axis, keep)))?;
    }
    Ok(())
}

/// Those that ONNX's LSTM has too.
fn lstm_activations() -> [Activation; 11] {
    use Activation::*;
    let (alpha, beta) = (0.3, 0.6);
    [
        Sigmoid,
        Tanh,
        Relu,
        Softsign,
        Softplus,
        LeakyRelu { alpha },
        HardSigmoid { alpha, beta },
        Affine { alpha: 0.25, beta: 0.1 },
        ThresholdedRelu { alpha },
        ScaledTanh { alpha: 0.9, beta },
        Elu { alpha },
    ]
}

fn activations(s: &mut Sample, dtype: DType) -> Result<()> {
    use Activation::*;
    let x = s.given(dtype, &[2, 5], &[0.0, 0.25, -0.25, 1.0, -1.0, 2.5, -2.5, 4.0, -9.0, -1e-3])?;
    for function in lstm_activations().into_iter().chain([HardSwish, Gelu, GeluTanh, Swish]) {
        s.show(|m| m.activation(function, x))?;
    }
    for axis in 0..2 {
        s.show(|m| m.softmax(x, axis))?;
        s.show(|m| m.log_softmax(x, axis))?;
    }
    s.show(|m| m.dropout(x, 1.0))
}

fn products(s: &mut Sample, dtype: DType) -> Result<()> {
    let shapes: [(&[usize], &[usize]); 5] = [
        (&[3, 4], &[4, 2]),
        (&[2, 1, 3, 4], &[3, 4, 2]),
        (&[4], &[4]),
        (&[3, 0], &[0, 2]),
        (&[0, 4], &[4, 2]),
    ];
    for (a, b) in shapes {
        let (a, b) = (s.any(dtype, a)?, s.any(dtype, b)?);
        s.show(|m| m.matmul(a, b))?;
    }
    Ok(())
}

fn windows(s: &mut Sample, dtype: DType) -> Result<()> {
    let strided = Window::new(3).with_stride(2).with_padding(1, 0);
    let dilated = Window::new(2).with_dilation(2).with_padding(0, 1);
    let widely_padded = Window::new(2).with_stride(2).with_dilation(3).with_padding(2, 2);
    // Rounding up would add a window that starts in the padding.
    let dropping = Window::new(2).with_stride(3).with_padding(0, 1);
    let all: [&[Window]; 6] = [
        &[strided],
        &[dropping],
        &[dilated, Window::new(3).with_stride(2)],
        &[widely_padded, Window::new(3).with_stride(2)],
        &[Window::new(1), strided, dilated],
        &[Window::new(9)],
    ];
    for windows in all {
        let x = s.any(dtype, &[&[2, 4][..], &[6, 4, 3][..windows.len()]].concat())?;
        for ceil_mode in [false, true] {
            s.show(|m| m.max_pool(x, windows, ceil_mode))?;
            s.show(|m| Ok(m.max_pool_with_indices(x, windows, ceil_mode)?.1))?;
            for count_padding in [false, true].into_iter().filter(|_| dtype.is_float()) {
                s.show(|m| m.average_pool(x, windows, ceil_mode, count_padding))?;
            }
        }
        for groups in [1, 2].into_iter().filter(|_| dtype.is_float()) {
            let shape = [6, 4 / groups].into_iter().chain(windows.iter().map(|window| window.size));
            let weights = s.any(dtype, &Vec::from_iter(shape))?;
            s.show(|m| m.conv(x, weights, windows, groups))?;
        }
    }
    Ok(())
}

fn norms(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, scale, bias) = (s.any(dtype, &[2, 3, 4])?, s.any(dtype, &[4])?, s.any(dtype, &[3, 4])?);
    for (axis, bias) in [(2, None), (1, Some(bias)), (2, Some(bias))] {
        s.show(|m| m.layer_norm(x, scale, bias, axis, 0.1))?;
    }
    let (scale, bias, mean) = (s.any(dtype, &[3])?, s.any(dtype, &[3])?, s.any(dtype, &[3])?);
    let variance = s.given(dtype, &[3], &[0.25, 1.0, 3.0])?;
    let rows = s.any(dtype, &[5, 3])?;
    [x, rows].into_iter().try_for_each(|x| s.show(|m| m.batch_norm(x, scale, bias, mean, variance, 0.1)))
}

fn images(s: &mut Sample, dtype: DType) -> Result<()> {
    let result = if dtype == DType::F32 { dtype } else { DType::F16 };
    let (image, offsets, scales) = (s.any(dtype, &[2, 5, 3])?, s.any(result, &[3])?, s.any(result, &[3])?);
    s.show(|m| m.normalise_image(image, 0.3, offsets, scales))
}

fn losses(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, weights) = (s.any(dtype, &[4, 3])?, s.given(dtype, &[3], &[0.5, 1.0, 2.0])?);
    let labels = s.given(DType::I32, &[4], &[2.0, 0.0, 1.0, 1.0])?;
    for reduction in [LossReduction::Mean, LossReduction::Sum, LossReduction::None] {
        s.show(|m| m.l1_loss(x, 0.3, reduction))?;
        for (class_weights, ignore) in [(None, None), (Some(weights), Some(1))] {
            let mut loss = ClassLoss::default();
            (loss.reduction, loss.class_weights, loss.ignore) = (reduction, class_weights, ignore);
            s.show(|m| m.cross_entropy(x, labels, &loss))?;
        }
    }
    let outputs = s.given(dtype, &[4, 2], &[0.25, 0.75, 0.5, 0.5, 1.0, 0.0, 0.875, 0.125])?;
    let labels = s.given(DType::U32, &[4], &[1.0, 0.0, 1.0, MASKED_LABEL.into()])?;
    for loss in [Loss::SumSquared, Loss::CrossEntropy { output_scale: 2.0, delta_scale: 3.0 }] {
        let (losses, _) = s.model.row_loss(loss, outputs, labels)?;
        let all = s.model.producer(losses)?.outputs().to_vec();
        all.into_iter().try_for_each(|output| s.show(|_| Ok(output)))?;
    }
    Ok(())
}

fn lstm(s: &mut Sample, dtype: DType) -> Result<()> {
    let plain =
        LstmInputs::new(s.any(dtype, &[3, 3, 2])?, s.any(dtype, &[4, 2, 3])?, s.any(dtype, &[4, 3, 3])?);
    let mut full = plain;
    (full.biases, full.peepholes) = (Some(s.any(dtype, &[4, 3])?), Some(s.any(dtype, &[3, 3])?));
    (full.initial_output, full.initial_cell) = (Some(s.any(dtype, &[3, 3])?), Some(s.any(dtype, &[3, 3])?));
    let (mut ragged, mut short, mut stepless, mut featureless) = (full, full, full, full);
    ragged.lengths = Some(s.given(DType::I64, &[3], &[2.0, 0.0, 3.0])?);
    short.lengths = Some(s.given(DType::U32, &[], &[2.0])?);
    stepless.sequence = s.any(dtype, &[0, 3, 2])?;
    (featureless.sequence, featureless.input_weights) =
        (s.any(dtype, &[2, 3, 0])?, s.any(dtype, &[4, 0, 3])?);

    let usual = LstmCell::default();
    let cell = |change: &dyn Fn(&mut LstmCell)| {
        let mut cell = usual;
        change(&mut cell);
        cell
    };
    let mut layers =
        [plain, full, ragged, short, stepless, featureless].map(|inputs| (usual, inputs)).to_vec();
    layers.extend([
        (cell(&|cell| cell.reverse = true), ragged),
        (cell(&|cell| cell.coupled = true), full),
        (cell(&|cell| cell.clip = Some(0.5)), full),
        (cell(&|cell| cell.gate_order = [Gate::Output, Gate::Candidate, Gate::Forget, Gate::Input]), full),
    ]);
    // Each function once as the candidate's, and once as the output's.
    let functions = lstm_activations();
    for (index, &function) in functions.iter().enumerate() {
        let next = functions[(index + 1) % functions.len()];
        let change = |cell: &mut LstmCell| {
            cell.recurrent_activation = Activation::HARD_SIGMOID.into();
            (cell.candidate_activation, cell.output_activation) = (function.into(), next.into());
        };
        layers.push((cell(&change), plain));
    }
    for (cell, inputs) in layers {
        let made = s.model.lstm(&cell, &inputs)?;
        [made.sequence, made.last_output, made.last_cell].into_iter().try_for_each(|y| s.show(|_| Ok(y)))?;
    }
    Ok(())
}

/// Outputs that no op makes, and names that collide.
fn sources(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, values) = (s.any(dtype, &[2])?, Array::from_f64(dtype, &[2], &[3.0, 4.0])?);
    let (weight, constant) = (s.model.weight("constant", &values)?, s.model.constant(&values)?);
    [x, weight, constant].into_iter().try_for_each(|source| s.show(|_| Ok(source)))?;
    for name in ["x0", "twice", "twice", "twice_1", "", "layer_output", "a\n\"b\""] {
        s.show(|m| {
            let product = m.named("layer", |m| m.mul(x, weight))?;
            let sum = m.named("layer", |m| m.add(product, constant))?;
            [product, sum].into_iter().try_for_each(|tensor| m.set_name(tensor, name))?;
            Ok(sum)
        })?;
    }
    Ok(())
}

/// A loop in a branch in a loop, which read tensors from every level around them.
fn control(s: &mut Sample, dtype: DType) -> Result<()> {
    let (x, rows, switches) =
        (s.any(dtype, &[2])?, s.any(dtype, &[3, 2])?, s.given(DType::Bool, &[3], &[1., 0., 1.])?);
    let (last, stacked) = s.model.scan(3, &[x], &[rows, switches], |model, held, row| {
        let next = model.branch(row[1], |model, holds| match holds {
            true => {
                Ok(model.scan(2, held, &[], |model, inner, _| Ok((vec![model.add(inner[0], x)?], vec![])))?.0)
            }
            false => Ok(vec![row[0]]),
        })?;
        Ok((next, held.to_vec()))
    })?;
    let (start, limit) = (s.given(dtype, &[], &[3.0])?, s.given(dtype, &[], &[20.0])?);
    let starts = s.model.binary(Binary::Less, start, limit)?;
    let doubled = s.model.repeat_while(starts, &[start], |model, held| {
        let next = model.add(held[0], held[0])?;
        Ok((model.binary(Binary::Less, next, limit)?, vec![next]))
    })?;
    [last, stacked, doubled].concat().into_iter().try_for_each(|output| s.show(|_| Ok(output)))
}
