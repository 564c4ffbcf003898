//! The tensors that have every step, as the loop's tiles see them.
//!
//! A tile usually holds all steps of its block. If those would fill it while other tiles stand empty, they are kept
//! across the machine, and the loop runs once for each window of steps, between copies to and from its tiles.

use super::plan::LstmPlan;
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};
use crate::kernels::operands::pieces;

pub(super) struct Histories<'a> {
    plan: &'a LstmPlan,
    /// Each whole history, `[.., T, B, n]`, with the variable for one window of it.
    loaded: Vec<[Tensor; 2]>,
    stored: Vec<[Tensor; 2]>,
}

impl<'a> Histories<'a> {
    pub fn new(plan: &'a LstmPlan) -> Self {
        Self { plan, loaded: Vec::new(), stored: Vec::new() }
    }

    /// A variable for one window, unless the loop can use all of the history.
    fn add_window(&self, graph: &mut Graph, name: &str, all: &Tensor) -> Result<Option<[Tensor; 2]>> {
        if !self.plan.has_windows() || all.is_empty() {
            return Ok(None);
        }
        let leading = [&all.shape()[..all.rank() - 3], &[self.plan.window]].concat();
        let per_unit = all.shape()[all.rank() - 1] / self.plan.hidden;
        let window = self.plan.add(graph, &format!("{name} window"), all.dtype(), &leading, per_unit)?;
        Ok(Some([all.clone(), window]))
    }

    /// Each block's field for a history that the loop reads.
    pub fn read(
        &mut self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        all: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let Some(pair) = self.add_window(graph, name, all)? else {
            return self.plan.resident(graph, program, name, self.plan.parts(all)?);
        };
        self.loaded.push(pair.clone());
        self.plan.parts(&pair[1])
    }

    /// Likewise for one from [`LstmPlan::add_history`] that the loop fills.
    pub fn fill(
        &mut self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        all: &Tensor,
    ) -> Result<Vec<Tensor>> {
        discard(program, all);
        let Some(pair) = self.add_window(graph, name, all)? else { return self.plan.parts(all) };
        self.stored.push(pair.clone());
        self.plan.parts(&pair[1])
    }

    /// Likewise for one of which it overwrites a part.
    pub fn update(&mut self, graph: &mut Graph, name: &str, all: &Tensor) -> Result<Vec<Tensor>> {
        let Some(pair) = self.add_window(graph, name, all)? else { return self.plan.parts(all) };
        self.loaded.push(pair.clone());
        self.stored.push(pair.clone());
        self.plan.parts(&pair[1])
    }

    /// Runs `round` for each step, from the last if it goes `backwards`, and then `extra` times more.
    pub fn add_loop(
        self,
        graph: &mut Graph,
        program: &mut Program,
        round: Program,
        backwards: bool,
        extra: usize,
    ) -> Result<()> {
        if !self.plan.has_windows() {
            return program.repeat(self.plan.steps + extra, round);
        }
        let mut call = Program::new();
        call.call(graph.add_function(round)?);
        let mut windows = Vec::from_iter(pieces(self.plan.steps, self.plan.window));
        if backwards {
            windows.reverse();
        }
        for (number, steps) in windows.iter().enumerate() {
            let views = |[all, window]: &[Tensor; 2]| -> Result<_> {
                Ok((all.slice(all.rank() - 3, steps.clone())?, window.slice(all.rank() - 3, 0..steps.len())?))
            };
            // A short window leaves the end of its variable unwritten.
            let is_short = steps.len() < self.plan.window;
            self.loaded
                .iter()
                .filter(|_| is_short)
                .chain(&self.stored)
                .for_each(|[_, window]| program.discard(window));
            for pair in &self.loaded {
                views(pair).and_then(|(kept, held)| program.copy(&kept, &held))?;
            }
            program
                .repeat(steps.len() + if number + 1 == windows.len() { extra } else { 0 }, call.clone())?;
            for pair in &self.stored {
                views(pair).and_then(|(kept, held)| program.copy(&held, &kept))?;
            }
        }
        Ok(())
    }
}

/// Frees a tensor that a loop fills step by step until the loop begins.
pub(super) fn discard(program: &mut Program, tensor: &Tensor) {
    if !tensor.is_empty() {
        program.discard(tensor);
    }
}
