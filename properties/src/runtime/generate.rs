//! Draws cases from the importer's tables: single nodes, and models in which each node reads earlier ones.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tilewright::DType;
use tilewright_oracles::onnx::{Schema, Tensor};

use super::case::{Case, Link, NodeCase, first_operand, shape};
use super::corners;
use super::problem::{Problem, operator};
use crate::data::{Data, Kind, hash, key};
use crate::formats::elements;
use crate::importer::Operator;
use crate::importer::case::{Attribute, Elements, Operand, Source};
use crate::importer::draw::{CHOICES, Draw, Steer, TYPES};

/// Draws that may be thrown away for each that is kept.
const TRIES: usize = 200;
const TRIES_TO_JOIN: usize = 40;
/// A case in a corner cannot show a wrong result, so only one in so many is run.
const CORNERS_KEPT: usize = 3;
/// The most elements that one node of a model hands to the next.
const JOINED_ELEMENTS: usize = 2000;

/// Most cases get data on which a wrong result is plainly wrong.
const KINDS: [Kind; 12] = {
    use Kind::*;
    [Exact, Exact, Exact, Unit, Unit, Unit, Positive, Moderate, Moderate, Large, Wide, Special]
};

/// Neighbours that optimisers rewrite. Among all pairs of operators, chance would seldom bring them together.
const IDIOMS: &[&[&[&str]]] = &[
    &[&["Pad"], &["MaxPool", "AveragePool", "Conv"]],
    &[&["Conv", "ConvTranspose"], &["BatchNormalization", "Add", "Mul"], ACTIVATIONS],
    &[&["MatMul", "Gemm"], &["Add", "Mul", "Div", "BatchNormalization"], ACTIVATIONS],
    &[&["Transpose", "Mul", "Div", "Add"], &["MatMul", "Gemm", "Conv"], &["Transpose", "Mul", "Softmax"]],
    &[ACTIVATIONS, ACTIVATIONS],
    &[ARITHMETIC, ARITHMETIC, ARITHMETIC],
    &[MOVES, MOVES, MOVES],
    &[
        &["Transpose"],
        &["ReduceSum", "ReduceMax", "ArgMax", "Softmax", "Pad", "Split", "Add"],
        &["Transpose"],
    ],
    &[&["Cast"], &["Cast", "Not", "Add", "Relu"], &["Cast", "Where"]],
    &[&["Not", "Equal", "Less"], &["Where", "Not", "And"]],
    &[&["Add", "Sub", "Mul"], &["LayerNormalization", "ReduceMean", "Softmax"], &["Log", "Mul", "Sub"]],
];
const ACTIVATIONS: &[&str] = &["Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "Max", "Min"];
const ARITHMETIC: &[&str] =
    &["Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Reciprocal", "Sqrt", "Exp", "Log"];
const MOVES: &[&str] = &[
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Slice",
    "Concat",
    "Gather",
    "Expand",
    "Pad",
];

/// What cases may be made of.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) operators: Vec<&'static Operator>,
    pub(super) types: Vec<DType>,
    pub(super) kinds: Vec<Kind>,
    pub(super) newest_opset: u32,
}

impl Scope {
    /// The types of the data count, and not those of indices, lengths and conditions that go with it.
    pub(super) fn admits(&self, node: &NodeCase) -> bool {
        let stored = node.attributes.values().filter_map(|value| match value {
            Attribute::Tensor(operand) => Some(operand),
            _ => None,
        });
        let is_data =
            |operand: &&Operand| matches!(operand.elements, Elements::Data { .. } | Elements::Real(_));
        let data = node.inputs.iter().flatten().filter(is_data).chain(stored).map(|operand| operand.dtype);
        let is_target = |dtype: &DType| {
            node.attributes.get("to") == Some(&Attribute::Int(elements::element(*dtype).code()))
        };
        let mut types: Vec<DType> = data.chain(elements::all().filter(is_target)).collect();
        if types.iter().any(|&dtype| dtype != DType::Bool) {
            types.retain(|&dtype| dtype != DType::Bool);
        }
        types.iter().all(|dtype| self.types.contains(dtype)) && self.kinds.contains(&node.data.kind())
    }
}

/// What a draw must keep to, besides the scope.
#[derive(Clone, Copy, Default)]
pub(super) struct Aim<'a> {
    pub(super) steer: Steer<'a>,
    pub(super) dtype: Option<DType>,
    /// Makes most choices the plainest.
    pub(super) plain: bool,
}

pub(super) struct Generator<'a> {
    scope: &'a Scope,
    random: ChaCha8Rng,
}

impl<'a> Generator<'a> {
    /// Each case has random numbers of its own.
    pub(super) fn new(scope: &'a Scope, seed: u64, name: &str, index: u64) -> Self {
        Self { scope, random: ChaCha8Rng::from_seed(key([seed, hash(name), index])) }
    }

    pub(super) fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        (!options.is_empty()).then(|| options[self.below(options.len())])
    }

    /// Half the time f32, which every runtime has, and most often one of the other usual types.
    fn dtype(&mut self) -> DType {
        let usual = [DType::F32, DType::F32, DType::F32, DType::F32, DType::F16, DType::I64, DType::I32];
        let drawn = usual.get(self.below(usual.len() + 2)).copied();
        let types = &self.scope.types;
        drawn.filter(|dtype| types.contains(dtype)).or_else(|| self.pick(types)).unwrap_or(DType::F32)
    }

    fn data(&mut self, kinds: &[Kind]) -> Option<Data> {
        let kinds = Vec::from_iter(kinds.iter().copied().filter(|kind| self.scope.kinds.contains(kind)));
        Some(Data::new(self.pick(&kinds)?, self.random.next_u32()))
    }

    /// One node, unless this draw is outside the scope.
    pub(super) fn node(&mut self, operator: &Operator, aim: Aim) -> Option<NodeCase> {
        // With many choices at their plainest, a node has few features, so that one fault seldom hides another.
        let plainness = self.pick(if aim.plain { &[40, 60, 80] } else { &[0, 0, 25, 50] })?;
        let mut choice = || if self.below(100) < plainness { 0 } else { self.random.next_u32() as u16 };
        let choices: [u16; CHOICES] = std::array::from_fn(|_| choice());
        let mut types: [DType; TYPES] = std::array::from_fn(|_| self.dtype());
        types[0] = aim.dtype.unwrap_or(types[0]);
        let data = self.data(&KINDS)?;
        let draw = |steer| Draw::case(operator, &choices, &types, data, 1, steer);
        let opset = aim.steer.opset.unwrap_or_else(|| self.opset(operator));
        Schema::find(operator.name, opset)?;
        let mut node = NodeCase { half: false, ..draw(Steer { opset: Some(opset), ..aim.steer }) };
        // Whether an initializer can be replaced is a matter for the runtime's interface, and not for each operator.
        for operand in node.inputs.iter_mut().flatten() {
            operand.source = match operand.source {
                Source::Default => Source::Initializer,
                Source::Replacement => Source::Input,
                other => other,
            };
        }
        if !self.scope.kinds.contains(&node.data.kind()) {
            node.data = data;
        }
        self.scope.admits(&node).then_some(node)
    }

    /// The newest, any, or one in which the operator's signature changed.
    fn opset(&mut self, operator: &Operator) -> u32 {
        let newest = self.scope.newest_opset;
        let changes =
            Vec::from_iter(Schema::history(operator.name).map(Schema::since).filter(|&it| it <= newest));
        let Some(change) = self.pick(&changes) else { return newest };
        let any = changes[0] + self.below((newest + 1 - changes[0]) as usize) as u32;
        self.pick(&[newest, any, any, change, changes[changes.len() - 1]]).unwrap_or(newest)
    }

    /// A case of one node, and if possible one that is `wanted`.
    pub(super) fn single(&mut self, operator: &Operator, wanted: &dyn Fn(&Case) -> bool) -> Option<Problem> {
        let mut fallbacks = Vec::new();
        for _ in 0..TRIES {
            let Some(case) = self.node(operator, Aim::default()).map(Case::of) else { continue };
            if !wanted(&case) {
                fallbacks.push(case);
            } else if let Ok(problem) = Problem::new(&case) {
                if self.below(CORNERS_KEPT) == 0 || corners::of_node(&problem.steps[0]).is_none() {
                    return Some(problem);
                }
                fallbacks.insert(0, case);
            }
        }
        fallbacks.iter().find_map(|case| Problem::new(case).ok())
    }

    /// A `wanted` model of two to four nodes, none of which is in a corner.
    pub(super) fn model(&mut self, wanted: &dyn Fn(&Case) -> bool) -> Option<Problem> {
        (0..TRIES_TO_JOIN).find_map(|_| {
            let (operators, newest) = (self.sequence()?, self.scope.newest_opset);
            let opset =
                self.pick(&[newest, newest.min(13), newest.min(17), newest.min(18), newest.min(21)])?;
            let mut problem = None;
            for operator in operators {
                let mut joined =
                    (0..TRIES_TO_JOIN).filter_map(|_| self.join(problem.as_ref(), operator, opset));
                let Some(longer) = joined.find(|longer| wanted(&longer.case)) else { break };
                problem = Some(longer);
            }
            problem.filter(|problem| problem.steps.len() > 1)
        })
    }

    fn sequence(&mut self) -> Option<Vec<&'static Operator>> {
        let all = &self.scope.operators;
        if self.below(3) == 0 {
            return (0..2 + self.below(3)).map(|_| self.pick(all)).collect();
        }
        let idiom = self.pick(IDIOMS)?;
        let in_scope =
            |name: &&str| operator(name).filter(|found| all.iter().any(|it| it.name == found.name));
        Some(
            idiom
                .iter()
                .filter_map(|names| self.pick(&Vec::from_iter(names.iter().filter_map(in_scope))))
                .collect(),
        )
    }

    /// The model with one more node, which reads the last one's result, and perhaps another.
    fn join(&mut self, before: Option<&Problem>, operator: &Operator, opset: u32) -> Option<Problem> {
        let last = before.and_then(|before| result(before, before.steps.len() - 1));
        let steer = Steer { opset: Some(opset), shape: last.map(|(_, value)| value.shape()) };
        let dtype = last.map(|(_, value)| elements::dtype(value.element()));
        let mut node = self.node(operator, Aim { steer, dtype, plain: false })?;
        node.data = self.data(&[Kind::Exact, Kind::Unit, Kind::Unit, Kind::Positive])?;
        // Optimisers act on what is constant.
        for operand in node.inputs.iter_mut().skip(1).flatten() {
            operand.source = if self.below(5) == 0 { operand.source } else { Source::Initializer };
        }
        let mut case = before.map_or(Case { nodes: Vec::new(), links: Vec::new() }, |it| it.case.clone());
        let index = case.nodes.len();
        if let Some((before, (from, value))) = before.zip(last) {
            let slots = slots_for(&node, value);
            let exact = slots
                .iter()
                .filter(|&&slot| node.inputs[slot].as_ref().map(shape).as_deref() == Some(value.shape()));
            let slot = self.pick(&Vec::from_iter(exact.copied())).filter(|_| self.below(3) == 0);
            let slot = slot.or(slots.first().copied())?;
            case.links.push(Link { from, to: [index, slot] });
            let (from, value) = result(before, self.below(index))?;
            let other = slots_for(&node, value).into_iter().find(|&other| other != slot);
            case.links
                .extend(other.filter(|_| self.below(5) == 0).map(|slot| Link { from, to: [index, slot] }));
        } else if let Some(operand) = first_operand(&node).filter(|it| it.source != Source::Symbolic).cloned()
        {
            node.inputs[0] = Some(Operand { source: Source::Input, ..operand });
        }
        case.nodes.push(node);
        let problem = Problem::new(&case).ok()?;
        let step = &problem.steps[index];
        let is_small = step.ideals.iter().all(|value| value.values().len() <= JOINED_ELEMENTS);
        (is_small && corners::of_whole(step).is_none()).then_some(problem)
    }
}

/// A node's first output that is used.
fn result(problem: &Problem, index: usize) -> Option<([usize; 2], &Tensor)> {
    let slot = problem.steps[index].spelt.used_outputs().next()?;
    Some(([index, slot], &problem.steps[index].ideals[slot]))
}

/// The operands that take any data of this type.
fn slots_for(node: &NodeCase, value: &Tensor) -> Vec<usize> {
    let suits = |operand: &Operand| {
        operand.dtype == elements::dtype(value.element()) && matches!(operand.elements, Elements::Data { .. })
    };
    (0..node.inputs.len()).filter(|&slot| node.inputs[slot].as_ref().is_some_and(suits)).collect()
}
