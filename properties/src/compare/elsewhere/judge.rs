//! One node's outputs on another runtime, against what our importer makes of that node.

use std::collections::HashMap;

use ndarray::{Dimension, IntoDimension};
use tilewright::onnx::{File, ImportOptions, Node};
use tilewright::{Array, DType, Error, Result};

use super::account::{RuntimeNode, RuntimeVerdict};
use crate::bound::{Accuracy, Function, Judgement, Leeway};
use crate::compare::distance::Distance;
use crate::device::values;
use crate::evaluate::Value;
use crate::evaluate::carried::{Carried, carry};
use crate::float::{Float, pow2};

/// All that the runtime was given or gave, by name.
pub(super) type Tensors = HashMap<String, Array>;

/// A node's outputs in f64, with their types.
fn evaluate(node: Node, tensors: &Tensors, leeway: &Leeway) -> Result<Vec<(Carried, DType)>, String> {
    let is_input = |name: &str| node.inputs().any(|input| input == name);
    let given = || node.inputs().filter_map(|name| Some((name, tensors.get(name)?)));
    if node
        .inputs()
        .chain(node.outputs())
        .any(|name| tensors.get(name).is_some_and(|it| it.dtype() == DType::F64))
    {
        return Err("float64 has no bounds".into());
    }
    let import =
        given().fold(ImportOptions::default(), |import, (name, values)| import.input(name, values.clone()));
    let imported =
        node.alone(|name| tensors.get(name).filter(|_| is_input(name))).and_then(|it| it.import(&import));
    let imported = imported.map_err(|error| error.to_string())?;
    let inputs =
        Vec::from_iter(imported.inputs().iter().map(|(name, input)| (*input, tensors[name].clone())));
    let (model, outputs) =
        (imported.model(), Vec::from_iter(imported.outputs().iter().map(|output| output.1)));
    let carried = carry(model, &inputs, &outputs, leeway).map_err(|cause| cause.to_string())?;
    Ok(carried
        .into_iter()
        .zip(outputs.iter().map(|output| model.tensors()[output.index()].dtype()))
        .collect())
}

/// The elements of one output, against their bounds.
#[derive(Default)]
struct Score {
    worst: f64,
    unchecked: u64,
    outside: u64,
    /// Of those, the ones whose ideal is finite.
    finite: u64,
    /// The position, the result and the ideal of the worst.
    example: (usize, f64, f64),
}

impl Score {
    /// Each element may also be off by this share of the tensor's largest.
    fn new(got: &Value, expected: &Carried, share: f64) -> Self {
        let (mut score, ideal, bounds) = (Self::default(), expected.value.to_f64(), expected.bounds());
        let slack =
            share * ideal.iter().filter(|y| y.is_finite()).fold(0.0, |most: f64, y| most.max(y.abs()));
        // Past 2^53, two integers can be one f64.
        let differs = match (got, &expected.value) {
            (Value::Integers(got), Value::Integers(ideal)) if expected.is_exact() => {
                Vec::from_iter(got.iter().zip(ideal).map(|(got, ideal)| got != ideal))
            }
            _ => Vec::new(),
        };
        for (position, ((&got, &ideal), bound)) in got.to_f64().iter().zip(&*ideal).zip(&bounds).enumerate() {
            match if differs.get(position) == Some(&true) {
                Judgement::Outside(f64::INFINITY)
            } else {
                bound.judge(got, ideal)
            } {
                Judgement::Unchecked => score.unchecked += 1,
                Judgement::Within(share) => score.worst = score.worst.max(share),
                Judgement::Outside(share)
                    if slack == 0.0 || !(0.0..=slack).contains(&(got - ideal).abs()) =>
                {
                    let share = if share.is_nan() { f64::INFINITY } else { share };
                    if score.outside == 0 || share > score.worst {
                        score.example = (position, got, ideal);
                    }
                    score.worst = score.worst.max(share);
                    (score.outside, score.finite) =
                        (score.outside + 1, score.finite + u64::from(ideal.is_finite()));
                }
                _ => {}
            }
        }
        score
    }
}

/// Looser arithmetic, the mildest first.
struct Explanation {
    claim: String,
    leeway: Leeway,
    /// For [`Score::new`].
    share: f64,
    /// The largest error in the Euclidean norm that it makes plausible. Roundings do not all fall one way, as a bound
    /// has them, so without this a long product's bound in bf16 would excuse a lost bias.
    most: f64,
}

fn explanations(narrow: Option<Float>) -> Vec<Explanation> {
    let accuracy = Accuracy::default().ulps(128.0).absolute(pow2(-18));
    let functions = [Function::Exp, Function::Log, Function::Erf, Function::Tanh, Function::Trigonometry];
    let loose =
        functions.into_iter().fold(Leeway::default(), |leeway, function| leeway.function(function, accuracy));
    let loose = loose.function(Function::Division, Accuracy::default().ulps(8.0));
    let explanation =
        |claim: &str, leeway, share, most| Explanation { claim: claim.into(), leeway, share, most };
    let mut all = vec![
        explanation("its library functions are approximate", loose, 0.0, f64::INFINITY),
        explanation(
            "the formula is rearranged so that terms cancel, as in a folded norm",
            loose,
            pow2(-16),
            f64::INFINITY,
        ),
        explanation("the products are TF32", loose.tf32_products(), 0.0, pow2(-9)),
        explanation("the products are bf16", loose.products_in(Float::BF16), 0.0, pow2(-7)),
    ];
    all.extend(narrow.map(|float| {
        let (claim, unit) = (format!("the values on the way are held in {float}"), pow2(-float.precision()));
        explanation(&claim, loose.intermediates_in(float).sums_in(float), 4.0 * unit, 32.0 * unit)
    }));
    all
}

pub(super) fn judge(node: Node, tensors: &Tensors) -> RuntimeNode {
    let got = Vec::from_iter(node.outputs().map(|name| (name, &tensors[name])));
    let elements = got.iter().map(|(_, values)| values.len() as u64).sum();
    let mut account = RuntimeNode {
        name: node.name().into(),
        operator: node.operator().into(),
        verdict: RuntimeVerdict::Ok,
        own_error: 0.0,
        worst_error_over_bound: 0.0,
        elements,
        unchecked: 0,
        note: None,
    };
    let with = |account, verdict, note| RuntimeNode { verdict, note: Some(note), ..account };
    let expected = match evaluate(node, tensors, &Leeway::default()) {
        Ok(expected) => expected,
        Err(cause) => {
            return with(RuntimeNode { unchecked: elements, ..account }, RuntimeVerdict::Unchecked, cause);
        }
    };
    let (mut complaint, mut is_finite) = (None, false);
    for ((name, values), (expected, dtype)) in got.iter().zip(&expected) {
        let (shape, ideal) = (values.shape(), expected.value.shape());
        if shape != ideal || values.dtype() != *dtype {
            let note = format!("'{name}' is {} {shape:?}, not {dtype} {ideal:?}", values.dtype());
            return with(account, RuntimeVerdict::Wrong, note);
        }
        let values = Value::from(*values);
        let Score { worst, unchecked, outside, finite, example: (position, y, ideal) } =
            Score::new(&values, expected, 0.0);
        account.own_error = account.own_error.max(Distance::between(&values, &expected.value).relative);
        account.worst_error_over_bound = account.worst_error_over_bound.max(worst);
        (account.unchecked, is_finite) = (account.unchecked + unchecked, is_finite || finite > 0);
        if outside > 0 && complaint.is_none() {
            let index =
                ndarray::indices(shape).into_iter().nth(position).unwrap_or_default().into_dimension();
            let (index, total) = (index.slice(), shape.iter().product::<usize>());
            let [y, ideal] =
                [y, ideal].map(|x| if dtype.is_float() { format!("{:?}", x as f32) } else { x.to_string() });
            complaint = Some(format!(
                "'{name}'{index:?} is {y}, not {ideal}, and {outside} of {total} elements are off"
            ));
        }
    }
    let Some(complaint) = complaint else {
        let is_blind = elements > 0 && account.unchecked == elements;
        return if is_blind {
            with(account, RuntimeVerdict::Unchecked, "no element has a bound".into())
        } else {
            account
        };
    };
    let operands = || node.inputs().chain(node.outputs()).filter_map(|name| tensors.get(name));
    let narrow = operands()
        .filter_map(|it| values::float(it.dtype()))
        .find(|it| it.is_narrow() && it.dtype().is_working_float());
    let explains = |it: &Explanation| {
        let keeps = |((_, got), (expected, _)): (&(&str, &Array), &(Carried, DType))| {
            let score =
                Score::new(&(*got).into(), expected, if got.dtype().is_float() { it.share } else { 0.0 });
            score.outside == 0 && score.unchecked * 2 <= got.len() as u64
        };
        account.own_error <= it.most
            && evaluate(node, tensors, &it.leeway).is_ok_and(|all| got.iter().zip(&all).all(keeps))
    };
    let has_nan =
        || node.inputs().filter_map(|name| tensors.get(name)).any(|it| it.iter_f64().any(f64::is_nan));
    match explanations(narrow).into_iter().find(explains) {
        Some(it) => with(account, RuntimeVerdict::Precision, format!("within bounds if {}", it.claim)),
        None if !is_finite || has_nan() => with(account, RuntimeVerdict::Corner, complaint),
        None => with(account, RuntimeVerdict::Wrong, complaint),
    }
}

/// The node alone, with its inputs and the oracle's outputs.
pub(super) fn test_case(node: Node, tensors: &Tensors) -> Result<(File, Vec<Array>, Vec<Array>)> {
    let expected =
        evaluate(node, tensors, &Leeway::default()).map_err(|cause| Error::invalid(node.name(), cause))?;
    let stored = |(expected, dtype): (Carried, DType)| match values::float(dtype) {
        Some(float) => values::from_floats(&expected.value.to_f64().mapv(|y| float.round(y)), float),
        None => values::from_integers(&expected.value.integers().to_owned(), dtype),
    };
    let outputs = Vec::from_iter(expected.into_iter().map(stored));
    let output = |name: &str| node.outputs().position(|output| output == name).map(|slot| &outputs[slot]);
    let file = node.alone(|name| output(name).or(tensors.get(name)))?;
    let inputs = file.inputs().iter().map(|port| tensors[port.name()].clone()).collect();
    Ok((file, inputs, outputs))
}
