//! Lowers the functions that outlining found, and their calls.
//!
//! A body is lowered from the first occurrence that is met. Its parameters are variables of their own, laid out
//! like that occurrence's arguments, and every call copies in and out. So arguments may alias each other or lie
//! anywhere, and an op in the body may overwrite one. A weight that the body updates is copied back. The scheduler
//! has put all readers of the weight's views before the update, so none of those copies is read when stale.

use std::collections::HashSet;
use std::rc::Rc;

use super::generators::class_used;
use super::{BasicBlock, Lowerer};
use crate::error::Result;
use crate::graph::{Function, Graph, Label, Program, Tensor};
use crate::model::replicas::Class;
use crate::model::{Plan, TensorId};
use crate::outline::{Match, Slot};

pub(super) struct Callee {
    function: Function,
    /// The position of the occurrence that it was lowered from.
    start: usize,
    /// For each argument of the match. One that every call shares needs none.
    parameters: Vec<Option<Parameter>>,
    results: Vec<Tensor>,
    /// The generator state that must be live at the start, and the one that is at the end.
    entry: Option<Class>,
    exit: Option<Class>,
}

struct Parameter {
    variable: Tensor,
    updated: bool,
}

fn argument(plan: &Plan, start: usize, slot: Slot) -> TensorId {
    plan.op_at(start + slot.offset).inputs[slot.index]
}

fn result(plan: &Plan, start: usize, slot: Slot) -> TensorId {
    plan.op_at(start + slot.offset).outputs[slot.index]
}

impl Lowerer<'_> {
    /// Lowers the occurrence of a match at `start`.
    pub(super) fn call(&mut self, block: &mut BasicBlock, callee: usize, start: usize) -> Result<()> {
        let plan = self.plan;
        let matched = &plan.outline().expect("calls come from the outline").matches()[callee];
        let body = match self.callees[callee].clone() {
            Some(body) => body,
            None => {
                let body = Rc::new(self.build(block, callee, matched, start)?);
                self.callees[callee].insert(body).clone()
            }
        };

        let (mut inward, mut outward) = (Vec::new(), Vec::new());
        for (&slot, parameter) in matched.arguments().iter().zip(&body.parameters) {
            if let Some(Parameter { variable, updated }) = parameter {
                let value = self.value(block, argument(plan, start, slot), Some(variable))?;
                outward.extend(updated.then(|| (variable.clone(), value.clone())));
                inward.push((value, variable.clone()));
            }
        }
        for (&slot, inner) in matched.results().iter().zip(&body.results) {
            let (id, op) = (result(plan, start, slot), plan.op_at(start + slot.offset));
            let name = op.name().map_or_else(|| plan.model.info(id).label(), |node| format!("{node}/result"));
            let older = self.graph.variables.len();
            let value = self.graph.add_like(&name, inner.dtype(), inner)?;
            self.balance.settle(self.graph, std::slice::from_ref(&value), older)?;
            outward.push((inner.clone(), value.clone()));
            self.values[id.index()] = Some(value);
        }
        let copies = |name| Label { copies: Some(name), ..Label::default() };
        self.label(block, None, copies("copying the arguments of outlined functions"));
        copy_together(self.graph, &mut block.program, &inward)?;
        self.label(block, None, Label::default());
        self.generators.switch(block, body.entry);
        self.label(block, None, Label { shift: start as i32 - body.start as i32, ..Label::default() });
        block.program.call(body.function);
        block.live = body.exit.or(block.live);
        self.label(block, None, copies("copying the results of outlined functions"));
        copy_together(self.graph, &mut block.program, &outward)?;
        self.label(block, None, Label::default());
        Ok(())
    }

    fn build(
        &mut self,
        caller: &mut BasicBlock,
        callee: usize,
        matched: &Match,
        start: usize,
    ) -> Result<Callee> {
        let (plan, positions) = (self.plan, start..start + matched.length());
        let ops = || positions.clone().map(|position| plan.op_at(position));
        let modified: HashSet<_> = ops().flat_map(|op| op.modified()).collect();
        let ids: Vec<_> = matched.arguments().iter().map(|&slot| argument(plan, start, slot)).collect();
        let arguments = ids.iter().map(|&id| self.value(caller, id, None)).collect::<Result<Vec<_>>>()?;

        let mut parameters = Vec::new();
        for ((&slot, &id), value) in matched.arguments().iter().zip(&ids).zip(&arguments) {
            if matched.starts().iter().all(|&other| argument(plan, other, slot) == id) {
                parameters.push(None);
            } else {
                let name = format!("argument of {}", super::scope_of(plan.op_at(start + slot.offset)));
                let variable = self.graph.add_like(&name, value.dtype(), value)?;
                self.values[id.index()] = Some(variable.clone());
                parameters.push(Some(Parameter { variable, updated: modified.contains(&id) }));
            }
        }
        let entry = ops().find_map(|op| class_used(plan, op));
        let mut block = BasicBlock { live: entry, ..BasicBlock::default() };
        self.region(&mut block, &self.structure.functions[callee])?;
        let results =
            matched.results().iter().map(|&slot| self.value(&mut block, result(plan, start, slot), None));
        let results = results.collect::<Result<_>>()?;
        ids.into_iter().zip(arguments).for_each(|(id, value)| self.values[id.index()] = Some(value));
        Ok(Callee {
            function: self.graph.add_function(block.program)?,
            start,
            parameters,
            results,
            entry,
            exit: block.live,
        })
    }
}

/// Makes the copies of each element type in one step, since every step costs all tiles code and a sync.
pub(super) fn copy_together(graph: &Graph, program: &mut Program, copies: &[(Tensor, Tensor)]) -> Result<()> {
    let mut sides: Vec<_> = copies.iter().map(|(from, to)| graph.flatten_alike(from, to)).collect();
    sides.sort_by_key(|[from, _]| from.dtype());
    for alike in sides.chunk_by(|a, b| a[0].dtype() == b[0].dtype()) {
        let joined =
            |side: usize| Tensor::concat(&alike.iter().map(|pair| pair[side].clone()).collect::<Vec<_>>(), 0);
        match (joined(0), joined(1)) {
            (Ok(from), Ok(to)) => program.copy(&from, &to)?,
            // Together they are too large for one view.
            _ => alike.iter().try_for_each(|[from, to]| program.copy(from, to))?,
        }
    }
    Ok(())
}
