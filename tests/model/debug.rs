//! The `Debug` forms, which say what a value is without listing all that it holds.

use tilewright::model::{Anchor, Model, Session, TensorType};
use tilewright::onnx::File;
use tilewright::{DType, Engine, Graph, Program, Result, Sink, Source, Target, compile};

use super::{floats, options, snapshot};

#[test]
fn debug_forms_are_short() -> Result<()> {
    let (array, mut model) = (floats(&[2], &[1.0, -2.5]), Model::new());
    let x = model.input("x", DType::F32, &[2])?;
    let y = model.relu(x)?;
    model.anchor(y, Anchor::Final)?;
    let mut graph = Graph::new(Target::mk1());
    let tensor = graph.add_spread("tensor", DType::F16, &[3, 4])?;
    let executable = compile(&graph, &[Program::new()])?;
    let values: [&dyn std::fmt::Debug; 11] = [
        &array,
        &tensor,
        &executable,
        &Engine::new(&executable)?,
        &Source::fixed(&array),
        &Sink::fixed(),
        &y,
        &model.producer(y)?.id(),
        &TensorType::new(DType::I32, &[5]),
        &model,
        &File::from_model(&model)?,
    ];
    snapshot("debug", &values.map(|value| format!("{value:?}")).join("\n"));
    assert!(format!("{:?}", Session::new(&model, &options(2))?).starts_with("Session { options: "));
    Ok(())
}
