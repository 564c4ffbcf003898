//! Models to ONNX files.
//!
//! Only operators that the importer reads are written, so every exported file can be imported again.

mod arithmetic;
mod control;
mod folder;
mod graph;
mod indexing;
mod layers;
mod losses;
mod lstm;
mod windows;
mod writer;

use std::collections::HashSet;

use super::File;
use crate::error::{Error, Result};
use crate::model::{Model, Op, OpKind, Origin, Session, TensorId, ops};
use crate::numeric::DType;
use writer::{Value, Writer, int};

/// Exporting.
impl File {
    /// The model as an ONNX file with its anchors as outputs. It is of opset 22, unless an op needs a newer one.
    ///
    /// ```
    /// use tilewright::model::{Anchor, Model, Options, Session, Sgd, Training};
    /// use tilewright::onnx::File;
    /// use tilewright::{Array, DType, Target};
    ///
    /// let mut model = Model::new();
    /// let x = model.input("x", DType::F32, &[])?;
    /// let w = model.weight("w", &Array::scalar(5.0f32))?;
    /// let y = model.mul(x, w)?;
    /// model.set_name(y, "y")?;
    /// model.anchor(y, Anchor::Final)?;
    /// model.train(y, &Training::new(Sgd::new(1.0)))?;
    /// let mut session = Session::new(&model, &Options::new(Target::mk2().with_tiles(2)?))?;
    /// session.run(&[(x, Array::scalar(2.0f32))])?;
    ///
    /// let mut file = File::from_model(&model)?;
    /// file.set_weights(&mut session)?;
    /// assert_eq!(file.outputs(), ["y"]);
    /// assert_eq!(file.initializer("w")?, Array::scalar(3.0f32));
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("trained.onnx");
    /// file.write(path)?;
    /// # Ok::<(), tilewright::Error>(())
    /// ```
    ///
    /// - The file holds what the outputs depend on, for one micro-batch on one replica. So a model that is being
    ///   trained gives its forward part, and an input that no output needs is left out.
    /// - Inputs and weights keep their names, and weights become initializers with their first values. An output has
    ///   its tensor's [name](Model::set_name), or else one such as `t7`. A name that is taken gets a suffix.
    /// - Dropout is written in inference mode, where it changes nothing.
    /// - Options of the session, such as f16 partial sums and stochastic rounding, are not part of the file.
    /// - Where ONNX leaves a result open, a runtime may differ from the device: an integer division by zero, a cast
    ///   or an integer power that is out of range, NaN in a maximum or a minimum, a window of nothing but padding,
    ///   a label that is not a class, and updates that replace the same element.
    ///
    /// # Errors
    /// One message names every op that an output needs and ONNX cannot express: gradient and update ops, custom ops,
    /// random draws, and an LSTM with an activation that ONNX's lacks. A file may hold at most 2 GiB.
    pub fn from_model(model: &Model) -> Result<Self> {
        let sources = model.tensors().iter().filter(|info| is_named_source(info.origin()));
        let mut names = super::names::Names::new(sources.filter_map(|info| info.name()));
        let mut outputs = Vec::new();
        for &(tensor, _) in model.anchors() {
            let info = model.tensor(tensor)?;
            let name = match info.name().filter(|name| !name.is_empty()) {
                Some(name) if is_named_source(info.origin()) => name.into(),
                Some(name) => names.fresh(name),
                None => names.fresh(&format!("{tensor:?}")),
            };
            outputs.push((name, tensor));
        }
        Self::from_outputs(model, &Vec::from_iter(outputs.iter().map(|(name, tensor)| (&**name, *tensor))))
    }

    /// [`File::from_model`] with these outputs in place of the anchors, such as the logits of a model that anchors
    /// its loss.
    pub fn from_outputs(model: &Model, outputs: &[(&str, TensorId)]) -> Result<Self> {
        if outputs.is_empty() {
            return Err(Error::invalid("ONNX export", "the model has no outputs; anchor a tensor"));
        }
        let writer = Writer::default();
        let mut values: Vec<_> = model.tensors().iter().map(|info| writer.source(info)).collect();
        for op in model.ops() {
            let inputs: Vec<_> = op.inputs().iter().filter_map(|input| values[input.index()]).collect();
            let shapes = |tensors: &[TensorId]| {
                tensors.iter().map(|tensor| model.tensors()[tensor.index()].shape()).collect::<Vec<_>>()
            };
            let output = shapes(op.outputs()).first().copied().unwrap_or_default();
            let shapes = Shapes { inputs: shapes(op.inputs()), output };
            writer.enter(op.name());
            // Few of ONNX's operators take FP8. An op on it gives the same in f32, since it moves or multiplies it.
            let widened = Vec::from_iter(inputs.iter().map(|&x| writer.cast(x, x.dtype.of_product())));
            let operands = if matches!(op.kind(), OpKind::BitCast(_)) { &inputs } else { &widened };
            let made = match op.kind().bodies() {
                [] => translate(&writer, op, operands, &shapes),
                _ => control::translate(&writer, op, &inputs, Self::from_outputs),
            };
            for (slot, &output) in op.outputs().iter().enumerate() {
                let info = model.tensor(output)?;
                let value = match &made {
                    Ok(made) if slot < made.len() && info.dtype().is_storage_only() => {
                        writer.cast(made[slot], info.dtype())
                    }
                    Ok(made) if slot < made.len() => made[slot],
                    Ok(_) => writer.refuse(format!("what {} saves for its gradient", name_of(op)), &inputs),
                    Err(what) => writer.refuse(what.clone(), &inputs),
                };
                writer.suggest_name(value, info.name());
                values[output.index()] = Some(Value { dtype: info.dtype(), ..value });
            }
        }
        let mut ports = Vec::new();
        for &(name, tensor) in outputs {
            let info = model.tensor(tensor)?;
            let removed =
                || Error::invalid(format!("output '{}'", info.label()), "a pass has removed its op");
            ports.push(graph::Output { name, info, value: values[tensor.index()].ok_or_else(removed)? });
        }
        Ok(Self { proto: graph::assemble(writer, &ports)?, external_files: Default::default() })
    }

    /// Gives each initializer the present values of the session's weight of that name. It serves an exported file,
    /// and one that was [imported for training](super::ImportOptions::train).
    pub fn set_weights(&mut self, session: &mut Session) -> Result<()> {
        let present: HashSet<_> = self.initializers().map(|tensor| tensor.name()).collect();
        let weights: Vec<_> = (session.plan().model().tensors().iter())
            .filter(|info| matches!(info.origin(), Origin::Weight(_)))
            .filter_map(|info| {
                Some((info.name().filter(|name| present.contains(name))?.to_owned(), info.id()))
            })
            .collect();
        for (name, weight) in weights {
            match session.weight(weight) {
                // Nothing in the session reads it, so it has not changed.
                Err(Error::Unknown { .. }) => {}
                values => self.set_initializer(&name, &values?)?,
            }
        }
        Ok(())
    }
}

fn is_named_source(origin: &Origin) -> bool {
    matches!(origin, Origin::Input | Origin::BroadcastInput | Origin::Weight(_))
}

/// Of an op's tensors.
struct Shapes<'a> {
    inputs: Vec<&'a [usize]>,
    /// The first output's.
    output: &'a [usize],
}

fn name_of(op: &Op) -> String {
    let name = op.kind().operator().name();
    if matches!(op.kind(), OpKind::Custom(_)) { format!("the custom op {name}") } else { name }
}

/// An op's outputs, or what it is that ONNX cannot express.
fn translate(w: &Writer, op: &Op, x: &[Value], shapes: &Shapes) -> Result<Vec<Value>, String> {
    let output = shapes.output;
    let in_f32 = || x.iter().map(|&operand| w.cast(operand, DType::F32)).collect::<Vec<_>>();
    let one = match op.kind() {
        OpKind::Identity(_) | OpKind::Duplicate(_) => w.op("Identity", x),
        OpKind::Reshape(_) => w.reshape(x[0], output),
        OpKind::Transpose(transpose) => w.transpose(x[0], &transpose.order),
        OpKind::Expand(_) => w.op("Expand", &[x[0], w.sizes(output)]),
        OpKind::Slice(ops::Slice { axis, start, len, step }) => w.slice(x[0], *axis, *start, *len, *step),
        OpKind::Concat(concat) => w.node("Concat", x, [int("axis", concat.axis)]),
        OpKind::Gather(gather) => {
            let indices = if x[1].dtype == DType::I32 { x[1] } else { w.cast(x[1], DType::I64) };
            w.node("Gather", &[x[0], indices], [int("axis", gather.axis)])
        }
        OpKind::GatherNd(gather) => indexing::gather_nd(w, gather.batch_axes, x, shapes),
        OpKind::ScatterNd(scatter) => indexing::scatter_nd(w, scatter, x, shapes),
        OpKind::Cumulate(cumulate) => indexing::cumulate(w, cumulate, x[0], output),
        OpKind::ArgSort(sort) => indexing::arg_sort(w, sort, x[0], output),
        OpKind::BitCast(cast) => w.bit_cast(x[0], cast.to),
        OpKind::Unary(function) => arithmetic::unary(w, *function, x[0]),
        OpKind::Binary(function) => arithmetic::binary(w, *function, x[0], x[1]),
        OpKind::Select(_) => w.select(x[0], x[1], x[2]),
        OpKind::Cast(cast) => w.cast(x[0], cast.to),
        OpKind::Activation(function) => arithmetic::activation(w, *function, x[0]),
        OpKind::Softmax(softmax) => {
            w.node(if softmax.log { "LogSoftmax" } else { "Softmax" }, x, [int("axis", softmax.axis)])
        }
        OpKind::Reduce(reduce) => layers::reduce(w, reduce, x[0], shapes.inputs[0]),
        OpKind::ArgMax(argmax) if shapes.inputs[0][argmax.axis] == 0 => w.full(DType::I64, output, 0.0),
        OpKind::ArgMax(argmax) => layers::argmax(w, x[0], argmax.axis, argmax.keep_axis),
        OpKind::MatMul(product) if product.unrounded => w.op("MatMul", &in_f32()),
        OpKind::MatMul(_) => w.op("MatMul", x),
        OpKind::Conv(conv) if conv.unrounded => windows::conv(w, conv, &in_f32(), shapes),
        OpKind::Conv(conv) => windows::conv(w, conv, x, shapes),
        OpKind::ConvDataGrad(op) if op.conv.unrounded => {
            windows::conv_transpose(w, &op.conv, &in_f32(), shapes)
        }
        OpKind::ConvDataGrad(op) => windows::conv_transpose(w, &op.conv, x, shapes),
        OpKind::MaxPool(pool) => return Ok(windows::max_pool(w, pool, x[0], shapes)),
        OpKind::AveragePool(pool) => windows::average_pool(w, pool, x[0], shapes),
        OpKind::LayerNorm(norm) => layers::layer_norm(w, norm, x, output),
        OpKind::BatchNorm(norm) => layers::batch_norm(w, norm, x, output),
        OpKind::NormaliseImage(normalise) => layers::normalise_image(w, normalise.in_scale, x, output),
        OpKind::Lstm(lstm) => return lstm::lstm(w, lstm, x, shapes),
        OpKind::L1(loss) => losses::l1(w, loss, x[0], shapes.inputs[0]),
        OpKind::OneHot(hot) => losses::one_hot(w, x[0], shapes.inputs[0], hot.classes, hot.ignore),
        OpKind::RowLoss(row) => return Ok(losses::row_loss(w, row.loss, x, shapes.inputs[0])),
        // ONNX's ratio is below 1.
        OpKind::Dropout(dropout) if (1.0 - dropout.keep) as f32 == 1.0 => w.op("Dropout", &x[..1]),
        OpKind::Dropout(dropout) => w.op("Dropout", &[x[0], w.scalar(DType::F32, 1.0 - dropout.keep)]),
        // Its seed need not be named too.
        OpKind::Random(random) => Value { dtype: random.output.dtype, ..w.refuse(name_of(op), &[]) },
        OpKind::If(_) | OpKind::Scan(_) | OpKind::While(_) => unreachable!("it has bodies"),
        OpKind::SliceGrad(_)
        | OpKind::ActivationGrad(_)
        | OpKind::SoftmaxGrad(_)
        | OpKind::FlipWeights(_)
        | OpKind::ConvWeightGrad(_)
        | OpKind::MaxPoolGrad(_)
        | OpKind::AveragePoolGrad(_)
        | OpKind::LayerNormGrad(_)
        | OpKind::GatherGrad(_)
        | OpKind::LstmGrad(_)
        | OpKind::L1Grad(_)
        | OpKind::Accumulate(_)
        | OpKind::AllReduce(_)
        | OpKind::SgdUpdate(_)
        | OpKind::AdamUpdate(_)
        | OpKind::Custom(_) => return Err(name_of(op)),
    };
    Ok(vec![one])
}
