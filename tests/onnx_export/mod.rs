//! Models saved as ONNX: through our importer, and through Python's checker and ONNX Runtime.

mod python;
mod samples;

use approx::relative_eq;
use samples::Sample;
use tilewright::kernels::{Activation, Distribution};
use tilewright::model::{
    Adam, Anchor, ClassLoss, Lowering, LstmCell, LstmInputs, Model, Operator, Options, Session, TensorId,
    TensorType, Training,
};
use tilewright::onnx::{File, ImportOptions, read_tensor};
use tilewright::{Array, DType, Result, Target, Tensor};

fn session(model: &Model) -> Result<Session> {
    Session::new(model, &Options::new(Target::mk2().with_tiles(4)?))
}

/// The anchors' values, in order.
fn run(model: &Model, inputs: &[(TensorId, Array)]) -> Result<Vec<Array>> {
    let outputs = session(model)?.run(inputs)?;
    model.anchors().iter().map(|&(tensor, _)| outputs.get(tensor).cloned()).collect()
}

/// Through the file's bytes.
fn run_file(file: &File, inputs: &[Array]) -> Result<Vec<Array>> {
    let imported = File::from_bytes(&file.to_bytes())?.import(&ImportOptions::default())?;
    let mut model = imported.model().clone();
    for &(_, output) in imported.outputs() {
        let copy = model.identity(output)?;
        model.anchor(copy, Anchor::Final)?;
    }
    run(&model, &Vec::from_iter(imported.inputs().iter().map(|input| input.1).zip(inputs.iter().cloned())))
}

/// The file, its inputs, and what the device makes of them.
fn exported(sample: &Sample) -> Result<(File, Vec<Array>, Vec<Array>)> {
    let file = File::from_model(&sample.model)?;
    let is_read = |input| {
        file.inputs().iter().any(|port| sample.model.tensor(input).unwrap().name() == Some(port.name()))
    };
    let inputs = sample.inputs.iter().filter(|input| is_read(input.0)).map(|input| input.1.clone()).collect();
    Ok((file, inputs, run(&sample.model, &sample.inputs)?))
}

/// An op that became several may round in other places.
fn agree(a: &Array, b: &Array) -> bool {
    let tolerance = match a.dtype() {
        DType::F32 => 2e-6,
        DType::F16 => 1e-3,
        _ => return a == b,
    };
    let close = |(&a, &b): (&f64, &f64)| {
        (a.is_nan() && b.is_nan()) || relative_eq!(a, b, epsilon = 0.0, max_relative = tolerance)
    };
    (a.dtype(), a.shape()) == (b.dtype(), b.shape()) && a.to_f64().iter().zip(&b.to_f64()).all(close)
}

#[test]
fn every_op_survives_a_round_trip() {
    let mut faults = Vec::new();
    for sample in samples::all() {
        let both = exported(&sample).and_then(|(file, inputs, ours)| Ok((run_file(&file, &inputs)?, ours)));
        let (theirs, ours) = both.unwrap_or_else(|error| panic!("{}: {error}", sample.name));
        assert_eq!(theirs.len(), ours.len());
        for (index, (a, b)) in ours.iter().zip(&theirs).enumerate().filter(|(_, (a, b))| !agree(a, b)) {
            faults.push(format!("{}, output {index}: {a:?} became {b:?}", sample.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// One folder for each output, so that a failure names its op.
#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn every_op_passes_the_checker_and_runs_in_onnx_runtime() -> Result<()> {
    let parent = tempfile::tempdir().unwrap();
    for sample in samples::all() {
        let (file, inputs, outputs) = exported(&sample)?;
        file.save_test_case(parent.path().join(&sample.name), &inputs, &outputs)?;
        for (index, (&(tensor, _), output)) in sample.model.anchors().iter().zip(outputs).enumerate() {
            let part = File::from_outputs(&sample.model, &[("y", tensor)])?;
            let read =
                file.inputs().into_iter().zip(&inputs).filter(|(port, _)| part.inputs().contains(port));
            let folder = parent.path().join(format!("{}-{index}", sample.name));
            part.save_test_case(folder, &Vec::from_iter(read.map(|(_, values)| values.clone())), &[output])?;
        }
    }
    python::assert_folders_pass(parent.path());
    Ok(())
}

#[test]
fn a_trained_model_is_saved_with_its_weights_and_without_its_training() -> Result<()> {
    let mut model = Model::new();
    let (x, labels) = (model.input("x", DType::F32, &[2, 1, 2])?, model.input("labels", DType::I32, &[1])?);
    let values =
        Array::from_f64(DType::F32, &[4, 2, 2], &Vec::from_iter((0..16).map(|i| f64::from(i).sin())))?;
    let layer = LstmInputs::new(x, model.weight("w", &values)?, model.weight("u", &values)?);
    let logits = model.lstm(&LstmCell::default(), &layer)?.last_output;
    let dropped = model.dropout(logits, 0.9)?;
    let loss = model.cross_entropy(dropped, labels, &ClassLoss::default())?;
    model.anchor(logits, Anchor::Final)?;
    model.train(loss, &Training::new(Adam::new(0.1)))?;
    let batch = [(x, Array::new(&[2, 1, 2], &[1.0f32, -1.0, 0.5, 2.0])?), (labels, Array::new(&[1], &[1])?)];
    let mut session = session(&model)?;
    let untrained = session.run(&batch)?.get(logits)?.clone();

    let mut file = File::from_outputs(&model, &[("logits", dropped)])?;
    assert_eq!(Vec::from_iter(file.inputs().iter().map(|port| port.name())), ["x"]);
    assert_eq!(run_file(&file, &[batch[0].1.clone()])?[0], untrained);
    file.set_weights(&mut session)?;
    let trained = session.run(&batch)?.get(logits)?.clone();
    assert_ne!(trained, untrained);
    assert_eq!(run_file(&file, &[batch[0].1.clone()])?, [trained]);
    Ok(())
}

#[derive(Debug)]
struct Mine;

impl Operator for Mine {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs.to_vec())
    }
}

#[test]
fn one_message_names_all_that_onnx_cannot_express() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[4, 2, 2])?;
    let y = model.named("act", |model| model.activation(Activation::Tanh, x))?;
    let y = model.activation(Activation::Tanh, y)?;
    let gradient = model.gradients(y, &[x])?.of(x).unwrap();
    let mine = model.named("own", |model| model.custom(Mine, &[gradient]))?[0];
    let noise = model.random(Distribution::Bernoulli { probability: 0.5 }, DType::F32, &[4, 2, 2])?;
    let mut cell = LstmCell::default();
    cell.output_activation = Activation::Gelu.into();
    let last = model.lstm(&cell, &LstmInputs::new(mine, noise, x))?.last_cell;

    assert!(File::from_outputs(&model, &[("y", y)]).is_ok(), "what no output needs does not count");
    assert_eq!(
        File::from_outputs(&model, &[("y", last)]).unwrap_err().to_string(),
        "ONNX cannot express: Lstm with the activation Gelu; Random; TanhGrad (2 times); \
         the custom op Mine (node 'own')"
    );
    Ok(())
}

#[test]
fn weights_and_inner_tensors_keep_their_names() -> Result<()> {
    let mut model = Model::new();
    let (x, gain) =
        (model.input("x", DType::F32, &[2])?, model.weight("gain", &Array::new(&[2], &[2f32, 3.0])?)?);
    let scaled = model.mul(x, gain)?;
    model.set_name(scaled, "scaled")?;
    let y = model.relu(scaled)?;
    model.anchor(y, Anchor::Final)?;
    let imported = File::from_model(&model)?.import(&ImportOptions::default())?;
    assert!(imported.tensor("gain").is_some() && imported.tensor("scaled").is_some(), "{}", imported.model());
    Ok(())
}

#[test]
fn outputs_need_names_of_their_own() -> Result<()> {
    let mut model = Model::new();
    let x = model.input("x", DType::F32, &[])?;
    let (y, foreign) = (model.relu(x)?, Model::new().input("x", DType::F32, &[])?);
    let message = |outputs: &[_]| File::from_outputs(&model, outputs).unwrap_err().to_string();
    for outputs in [&[("x", y)][..], &[("", y)], &[("y", y), ("y", y)], &[("y", y), ("y", x)]] {
        assert!(message(outputs).contains("it needs a name"), "{outputs:?}");
    }
    assert!(message(&[("y", foreign)]).contains("another model"));
    assert!(File::from_model(&model).unwrap_err().to_string().contains("anchor a tensor"));
    assert_eq!(File::from_outputs(&model, &[("a", y), ("b", y), ("x", x)])?.outputs(), ["a", "b", "x"]);
    Ok(())
}

#[test]
fn a_test_case_replaces_an_earlier_one_and_nothing_else() -> Result<()> {
    let (folder, mut model, one) = (tempfile::tempdir().unwrap(), Model::new(), Array::scalar(1.0f32));
    let (a, b) = (model.input("a", DType::F32, &[])?, model.input("b", DType::F32, &[])?);
    let (sum, path, ones) = (model.add(a, b)?, |name| folder.path().join(name), [one.clone(), one.clone()]);
    std::fs::write(path("notes.txt"), "mine").unwrap();
    File::from_outputs(&model, &[("sum", sum)])?.save_test_case(&folder, &ones, &ones[..1])?;
    let second = File::from_outputs(&model, &[("y", b)])?;
    assert!(second.save_test_case(&folder, &ones, &ones[..1]).is_err());
    assert!(path("test_data_set_0/input_1.pb").exists());

    second.save_test_case(&folder, &ones[..1], &ones[..1])?;
    assert_eq!(read_tensor(path("test_data_set_0/input_0.pb"))?, ("b".into(), one));
    assert_eq!(File::read(path("model.onnx"))?.outputs(), ["y"]);
    let count = |name| std::fs::read_dir(path(name)).unwrap().count();
    assert_eq!([count(""), count("test_data_set_0")], [3, 2]);
    Ok(())
}
