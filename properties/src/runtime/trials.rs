//! Puts cases to a runtime, and remembers what it can do.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tilewright::DType;
use tilewright_oracles::onnx::Formal;

use super::case::{Case, NodeCase, first_operand, schema};
use super::contract::{Runtime, ask};
use super::generate::{Aim, Generator, Scope};
use super::judge::{Fault, Symptom, Verdict, judge};
use super::problem::{Problem, operator};
use crate::formats::elements;
use crate::importer::LAST_OPSET;
use crate::importer::case::Attribute;
use crate::importer::draw::Steer;

/// Draws, and runs of those that suit, to learn whether the runtime has an operator for some types at all.
const DRAWS: usize = 300;
const PROBES: usize = 8;
const TIMED_RUNS: usize = 63;

/// An operator, the opset of its signature, the types that its operands have where there is a choice, and the type that it casts to.
type Signature = (String, u32, Vec<DType>, Option<i64>);

fn signature(node: &NodeCase) -> Signature {
    let has_a_choice =
        |formal: &Formal| elements::all().filter(|&it| formal.allows(elements::element(it))).count() > 1;
    let chosen = node
        .inputs
        .iter()
        .enumerate()
        .filter(|&(slot, _)| schema(node).input(slot).is_some_and(has_a_choice));
    let mut types: Vec<_> = chosen.filter_map(|(_, operand)| Some(operand.as_ref()?.dtype)).collect();
    types.sort_unstable();
    types.dedup();
    let to = if let Some(&Attribute::Int(to)) = node.attributes.get("to") { Some(to) } else { None };
    (node.operator.clone(), schema(node).since(), types, to)
}

pub(super) struct Trials<'a> {
    pub(super) runtime: &'a mut dyn Runtime,
    pub(super) scope: Scope,
    stop: &'a AtomicBool,
    runs: HashMap<Signature, bool>,
    /// How long each of the latest runs took.
    times: VecDeque<Duration>,
}

impl<'a> Trials<'a> {
    /// Lowers the scope's newest opset to the runtime's.
    pub(super) fn new(runtime: &'a mut dyn Runtime, scope: Scope, stop: &'a AtomicBool) -> Self {
        let mut trials = Self { runtime, scope, stop, runs: HashMap::new(), times: VecDeque::new() };
        let mut loads = |opset: &u32| {
            let x = serde_json::json!({ "dtype": "f32", "elements": { "data": { "shape": [1] } }, "source": "input" });
            let node = serde_json::json!({
                "operator": "Identity", "opset": opset, "attributes": {}, "inputs": [x], "outputs": [true],
                "half": false, "tiles": 1, "data": { "kind": "exact", "seed": 0 },
            });
            let problem =
                serde_json::from_value(node).ok().and_then(|node| Problem::new(&Case::of(node)).ok());
            problem.map(|problem| trials.run(&problem)).is_some_and(|verdict| match verdict {
                Some(Verdict::Failed(fault)) => !matches!(fault.symptom, Symptom::Error(_)),
                Some(Verdict::Declined(_)) => false,
                _ => true,
            })
        };
        trials.scope.newest_opset = (0..=LAST_OPSET).rev().find(&mut loads).unwrap_or(LAST_OPSET);
        trials
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// How many runs of the usual length fit in this time.
    pub(super) fn runs_in(&self, time: Duration) -> usize {
        let mut times = Vec::from(self.times.clone());
        times.sort_unstable();
        times.get(times.len() / 2).map_or(usize::MAX, |&median| time.div_duration_f64(median) as usize)
    }

    /// There is no verdict once the survey is stopped, as the signal may have reached the runtime too.
    pub(super) fn run(&mut self, problem: &Problem) -> Option<Verdict> {
        if self.is_stopped() {
            return None;
        }
        let (model, inputs) = problem.model();
        let start = Instant::now();
        let answer = ask(self.runtime, &model, &inputs);
        self.times.truncate(TIMED_RUNS - 1);
        self.times.push_front(start.elapsed());
        if answer.is_ok() && problem.steps.len() == 1 {
            self.runs.insert(signature(&problem.case.nodes[0]), true);
        }
        (!self.is_stopped()).then(|| judge(problem, answer))
    }

    /// Whether the fault is an error that only says, in other words, that the runtime lacks an operator or a type.
    pub(super) fn is_a_lack(&mut self, case: &Case, fault: &Fault) -> bool {
        matches!(fault.symptom, Symptom::Error(_)) && !case.nodes.iter().all(|node| self.otherwise_runs(node))
    }

    fn otherwise_runs(&mut self, node: &NodeCase) -> bool {
        let (wanted, scope) = (signature(node), self.scope.clone());
        if !self.runs.contains_key(&wanted) {
            self.runs.insert(wanted.clone(), false);
            let steer = Steer { opset: Some(node.opset), shape: None };
            let aim = Aim { steer, dtype: first_operand(node).map(|operand| operand.dtype), plain: false };
            let mut generator = Generator::new(&scope, 0, &node.operator, 0);
            let others = (0..DRAWS).filter_map(|_| generator.node(operator(&node.operator)?, aim));
            let alike = others.filter(|other| signature(other) == wanted);
            let mut probes = alike.filter_map(|other| Problem::new(&Case::of(other)).ok()).take(PROBES);
            probes.any(|probe| self.run(&probe).is_none() || self.runs[&wanted]);
        }
        self.runs[&wanted]
    }
}
