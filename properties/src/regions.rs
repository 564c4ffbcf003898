//! Branches and loops, followed on the host one body at a time.
//!
//! In f64 that gives their oracle. On the device, with each body as a model by itself, it shows every op inside, so that
//! each can be held to its own bound. The branch or loop must then give the bits that its bodies gave.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use ndarray::{ArrayD, Axis};
use tilewright::Array;
use tilewright::model::ops::{Body, While};
use tilewright::model::{Anchor, OpKind, Options, Origin, Session, TensorId, TensorInfo};

use crate::device::values;
use crate::evaluate::{Evaluation, Step, Unevaluated, Value};

/// The outputs of a branch or a loop. `run` gets one of its bodies, by its number, and that body's arguments.
pub(crate) fn follow<E: From<Unevaluated>>(
    step: &Step,
    run: &mut dyn FnMut(usize, Vec<Value>) -> Result<Vec<Value>, E>,
) -> Result<Vec<Value>, E> {
    let (kind, inputs) = (step.op().kind(), step.inputs());
    let holds = |condition: &Value| condition.integers().sum() != 0;
    match kind {
        OpKind::Scan(scan) => {
            let (sequences, captured) = inputs[scan.states..].split_at(scan.sequences);
            let (mut states, mut rows) = (inputs[..scan.states].to_vec(), vec![Vec::new(); scan.trips]);
            for trip in 0..scan.trips {
                let at = if scan.reverse { scan.trips - 1 - trip } else { trip };
                states.extend(
                    sequences.iter().map(|sequence| sequence.index(at)).chain(captured.iter().cloned()),
                );
                states = run(0, states)?;
                rows[at] = states.split_off(scan.states);
            }
            let stack =
                |slot: usize| stacked(rows.iter().map(|row| &row[slot - scan.states]), step.output(slot));
            Ok(states.into_iter().chain((scan.states..step.op().outputs().len()).map(stack)).collect())
        }
        OpKind::While(_) => {
            let (first, captured) = inputs.split_at(step.op().outputs().len());
            let mut states = first.to_vec();
            for _ in 0..=While::MAX_TRIPS {
                if !holds(&states[0]) {
                    return Ok(states);
                }
                states = run(0, [&states, captured].concat())?;
            }
            Err(Unevaluated::Endless.into())
        }
        _ => {
            let (then, otherwise) = inputs[1..].split_at(kind.bodies()[0].parameters().len());
            if holds(&inputs[0]) { run(0, then.to_vec()) } else { run(1, otherwise.to_vec()) }
        }
    }
}

fn stacked<'a>(rows: impl Iterator<Item = &'a Value>, whole: &TensorInfo) -> Value {
    let mut all = Value::typed(ArrayD::zeros(whole.shape()), whole.dtype());
    for (at, row) in rows.enumerate() {
        match &mut all {
            Value::Floats(all) => all.index_axis_mut(Axis(0), at).assign(row.floats()),
            Value::Integers(all) => all.index_axis_mut(Axis(0), at).assign(row.integers()),
        }
    }
    all
}

/// The outputs of a branch or a loop in f64, where `evaluate` gives those of each op inside.
pub(crate) fn in_f64(
    step: &Step,
    evaluate: &mut dyn FnMut(&Step) -> Result<Vec<Value>, Unevaluated>,
) -> Result<Vec<Value>, Unevaluated> {
    follow(step, &mut |index, arguments| {
        let body = &step.op().kind().bodies()[index];
        let mut values = Evaluation::new(body.model());
        body.parameters().iter().zip(arguments).for_each(|(&parameter, value)| values.set(parameter, value));
        for op in body.model().ops() {
            let outputs = evaluate(&values.step(op).expect("the body's parameters are set"))?;
            op.outputs().iter().zip(outputs).for_each(|(&output, value)| values.set(output, value));
        }
        Ok(body.results().iter().map(|&result| values.get(result).expect("the body has run")).collect())
    })
}

/// Takes an op of a body, and its outputs.
type Visit<'a, E> = dyn FnMut(&Step, &[Value]) -> Result<(), E> + 'a;

/// The outputs that a branch or a loop must have on the device, unless rounding is stochastic. `visit` sees each op of
/// each body that runs, with the outputs that it gave.
pub(crate) fn on_device<E: From<Unevaluated> + From<tilewright::Error>>(
    step: &Step,
    options: &Options,
    visit: &mut Visit<E>,
) -> Result<Vec<Value>, E> {
    let mut sessions = HashMap::new();
    follow(step, &mut |index, arguments| {
        let body = &step.op().kind().bodies()[index];
        let model = body.model();
        let session = match sessions.entry(index) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(observing(body, options)?),
        };
        let given: HashMap<_, _> = body.parameters().iter().copied().zip(arguments).collect();
        let arrays = given.iter().map(|(&id, value)| (id, as_array(value, &model.tensors()[id.index()])));
        let outputs = session.run(&Vec::from_iter(arrays))?;
        let value = |tensor: TensorId| match model.tensors()[tensor.index()].origin() {
            Origin::Constant(values) => values.into(),
            Origin::Op(_) => outputs.get(tensor).expect("every op's outputs are anchored").into(),
            _ => given[&tensor].clone(),
        };
        for op in model.ops() {
            visit(&Step::new(model, op, value), &Vec::from_iter(op.outputs().iter().copied().map(value)))?;
        }
        Ok(body.results().iter().copied().map(value).collect())
    })
}

fn observing(body: &Body, options: &Options) -> tilewright::Result<Session> {
    let mut model = body.model().clone();
    body.model()
        .ops()
        .flat_map(|op| op.outputs())
        .try_for_each(|&output| model.anchor(output, Anchor::Final))?;
    Session::new(&model, &options.clone().replicas(1).batches_per_step(1))
}

fn as_array(value: &Value, tensor: &TensorInfo) -> Array {
    match values::float(tensor.dtype()) {
        Some(float) => values::from_floats(value.floats(), float),
        None => values::from_integers(&value.integers().to_owned(), tensor.dtype()),
    }
}
