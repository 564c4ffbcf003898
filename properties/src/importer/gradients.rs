//! The gradients of imported layers.
//!
//! A layer's gradient follows from those of the ops that it is composed of. What can still go wrong is an op without a
//! gradient on the way, a branch that is not taken but makes NaN, or a kink that the layer itself does not have. So the
//! backward ops are worked out in f64, and held to finite differences of the ONNX oracle along a random direction for
//! each operand. The device then runs them, each against its own bound.

use ndarray::{Array1, ArrayD, arr0};
use proptest::prelude::{Just, Strategy, prop_oneof};
use tilewright::model::{Anchor, Model, Options, TensorId};
use tilewright::onnx::{File, ImportOptions, Inputs};
use tilewright::{DType, Target};
use tilewright_oracles::finite_difference;
use tilewright_oracles::onnx::{Node, Number, Tensor};

use super::case::{Case, Elements, Source, input_name};
use super::operators::{
    ACTIVATIONS, ATTENTION, IMAGES, INDEXING, LAYERS, NORMS, RECURRENT, REDUCTIONS, SIGNALS, WINDOWS,
};
use super::{Family, simpler};
use crate::bound::Bounded;
use crate::compare::{Comparison, Verdict};
use crate::data::{Data, Kind};
use crate::device::values;
use crate::evaluate::Evaluation;
use crate::formats::elements;
use crate::{Check, Failure, Float, Property};

const FAMILIES: [Family; 10] =
    [ACTIVATIONS, ATTENTION, IMAGES, INDEXING, LAYERS, NORMS, RECURRENT, REDUCTIONS, SIGNALS, WINDOWS];
const STEP: f64 = 1.0 / (1 << 22) as f64;
/// As a share of the slope's terms. The importer's constants are in f32, which moves a slope by some 2^-24 of those.
const RESOLUTION: f64 = 1.0 / (1 << 17) as f64;

pub(crate) struct Gradients;

/// The operands that hold the case's data, and are floats.
fn variables(case: &Case) -> impl Iterator<Item = usize> {
    (0..case.inputs.len()).filter(|&slot| {
        let operand = case.inputs[slot].as_ref().filter(|operand| operand.dtype == DType::F32);
        operand.is_some_and(|it| matches!(it.elements, Elements::Data { .. } | Elements::Magnitudes { .. }))
    })
}

/// The same node in f32, with its data as inputs.
fn differentiable(mut case: Case, data: Data) -> Case {
    (case.half, case.data) = (false, data);
    case.inputs.iter_mut().flatten().filter(|it| it.dtype.is_float()).for_each(|it| it.dtype = DType::F32);
    for slot in Vec::from_iter(variables(&case)) {
        case.inputs[slot].as_mut().expect("it is given").source = Source::Input;
    }
    case
}

/// The sum of the outputs under these weights, after an operand has moved by `change`. What is not finite, such as a
/// hidden key's score, has no weight.
fn weighted(node: &Node, weights: &[(usize, ArrayD<f64>)], slot: usize, change: &ArrayD<f64>) -> f64 {
    let x = node.optional(slot).expect("it is given");
    let moved = Tensor::new(x.element(), (x.floats() + change).mapv(Number::Float));
    let Ok(outputs) = node.with_input(slot, moved).evaluate() else { return f64::NAN };
    let term = |(&y, &weight): (&f64, &f64)| if weight == 0.0 { 0.0 } else { y * weight };
    weights
        .iter()
        .map(|(slot, weights)| outputs[*slot].floats().iter().zip(weights).map(term).sum::<f64>())
        .sum()
}

fn in_f64<'a>(model: &'a Model, inputs: &[(TensorId, tilewright::Array)]) -> Result<Evaluation<'a>, Failure> {
    let mut evaluation = Evaluation::new(model);
    inputs.iter().for_each(|(tensor, values)| evaluation.set(*tensor, values.into()));
    for op in model.ops() {
        let values = evaluation.step(op).expect("each op follows its inputs").values()?;
        op.outputs().iter().zip(values).for_each(|(&tensor, value)| evaluation.set(tensor, value));
    }
    Ok(evaluation)
}

impl Property for Gradients {
    type Case = Case;

    fn name(&self) -> &str {
        "onnx_gradients"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let operators = Vec::from_iter(FAMILIES.iter().flat_map(|family| family.operators));
        // Whole numbers put rows of zeros, and points on an element's centre, among the cases.
        let data = Data::of(prop_oneof![3 => Just(Kind::Unit), 1 => Just(Kind::Exact)]);
        (super::cases(operators), data).prop_map(|(case, data)| differentiable(case, data))
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let family = FAMILIES.into_iter().find(|family| family.operator(&case.operator).is_ok());
        family.ok_or("the operator is not among this property's")?.validate(case)?;
        let is_tame = matches!(case.data.kind(), Kind::Unit | Kind::Exact);
        let suits = is_tame && differentiable(case.clone(), case.data) == *case;
        suits.then_some(()).ok_or("the data must be unit or exact, in f32, and given as inputs".into())
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        simpler::than(case)
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let node = case.node().expect("the case is valid");
        let ideals = node.evaluate()?;
        if case.operator == "ReduceLogSum" && ideals[0].floats().iter().any(|y| !y.is_finite()) {
            check.count("logarithms skipped at their pole", 1);
            return Ok(());
        }
        let (bytes, given) = case.to_model(&node, &ideals);
        let file = File::from_bytes(&bytes)?;
        let mut inputs = Inputs::new(&file);
        given.iter().try_for_each(|(name, tensor)| inputs.insert(name, &elements::to_array(tensor)?))?;
        let imported = file.import(&ImportOptions::default().inputs(&inputs))?;

        let (mut model, mut weights, mut seeds) = (imported.model().clone(), Vec::new(), Vec::new());
        for (slot, &(_, y)) in case.used_outputs().zip(imported.outputs()) {
            if model.dtype(y)? == DType::F32 {
                let mut dy =
                    case.data.uniform(&format!("dy{slot}"), ideals[slot].shape(), (-1.0, 1.0), Float::F32);
                dy.zip_mut_with(&ideals[slot].floats(), |dy, y| *dy = if y.is_finite() { *dy } else { 0.0 });
                seeds.push((y, model.weight(&format!("dy{slot}"), &values::from_floats(&dy, Float::F32))?));
                weights.push((slot, dy));
            }
        }
        let tensor = |slot| imported.tensor(&input_name(slot)).expect("each input has a tensor");
        let gradients = model.backpropagate(&seeds, &Vec::from_iter(variables(case).map(tensor)))?;
        let fed = |(name, tensor): &(String, TensorId)| {
            let (_, values) = given.iter().find(|given| given.0 == *name).expect("each input is given");
            Ok((*tensor, elements::to_array(values)?))
        };
        let fed = imported.inputs().iter().map(fed).collect::<tilewright::Result<Vec<_>>>()?;
        let evaluation = in_f64(&model, &fed)?;

        let terms = weights.iter().flat_map(|(slot, dy)| ideals[*slot].floats() * dy);
        let weighted_size: f64 = terms.filter(|term| term.is_finite()).map(f64::abs).sum();

        check.classify("f64", false);
        for slot in variables(case) {
            let x = node.floats(slot)?;
            check.input(&input_name(slot), &x);
            let direction = case.data.uniform(&format!("v{slot}"), x.shape(), (-1.0, 1.0), Float::F32);
            let dx = gradients.of(tensor(slot)).and_then(|dx| evaluation.get(dx));
            let terms = dx.map_or(ArrayD::zeros(x.shape()), |dx| &direction * &dx.to_f64());
            let size: f64 = terms.iter().filter(|term| term.is_finite()).map(|term| term.abs()).sum();
            let (along, resolution) = (
                |t: &Array1<f64>| weighted(&node, &weights, slot, &direction.mapv(|v| v * t[0])),
                RESOLUTION * (1.0 + size),
            );
            // The rounded sum is then a staircase, whose steps can be so even that it passes for smooth.
            if f64::EPSILON * weighted_size > resolution * STEP {
                check.count("slopes skipped in the rounding of huge outputs", 1);
                continue;
            }
            let Some(slope) =
                finite_difference::gradient(along, &Array1::zeros(1), STEP, resolution).slopes[0]
            else {
                check.count("slopes skipped at a kink", 1);
                continue;
            };
            let bound = arr0(Bounded::new(slope, 2.0 * resolution));
            check.within(&format!("{}:{slot}", case.operator), &arr0(terms.sum()), &arr0(slope), &bound)?;
        }

        let found = Vec::from_iter(variables(case).filter_map(|slot| gradients.of(tensor(slot))));
        if found.is_empty() {
            return Ok(());
        }
        found.into_iter().try_for_each(|dx| model.anchor(dx, Anchor::Final))?;
        let account =
            Comparison::new(&model, &Options::new(Target::mk2().with_tiles(case.tiles)?)).run(&fed)?;
        match account.nodes.iter().any(|node| node.verdict == Verdict::Wrong) {
            true => Err(Failure::new("a backward op is wrong on the device", account.to_string())),
            false => Ok(()),
        }
    }

    fn default_cases(&self) -> u64 {
        16 * FAMILIES.iter().map(|family| family.operators.len() as u64).sum::<u64>()
    }
}
