//! The time loop's control. Each tile has a clock: the number of rounds done, and then its rows' lengths.

use std::ops::Range;
use std::sync::Arc;

use super::plan::LstmPlan;
use super::{Lstm, LstmInputs};
use crate::error::Result;
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::kernels::signature::{Signature, signature};
use crate::kernels::{Binary, binary};
use crate::numeric::{Array, DType};

impl Lstm {
    /// Each block's clock, set to 0.
    pub(super) fn start_clocks(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        plan: &LstmPlan,
        inputs: &LstmInputs,
    ) -> Result<Vec<Tensor>> {
        let sizes = plan.blocks.iter().map(|block| 1 + block.rows.len());
        let (whole, clocks) = plan.add_runs(graph, "clocks", DType::U32, sizes)?;
        let (set, none) = (graph.add_compute_set("start"), whole.slice(0, 0..0)?);
        let lengths = inputs.lengths.as_ref().map_or(none.clone(), Tensor::flatten);
        let start = |first_row| Arc::new(Start { steps: self.steps, first_row });
        let per_row = lengths.len() > 1;
        for (block, clock) in plan.blocks.iter().zip(&clocks) {
            let lengths = if per_row { lengths.slice(0, block.rows.clone())? } else { lengths.clone() };
            graph.add_named(
                set,
                block.tile,
                &start(per_row.then_some(block.rows.start)),
                StartFields { lengths: &lengths, clock },
            )?;
        }
        if plan.blocks.is_empty() && !lengths.is_empty() {
            // There is nothing to compute, but a bad length is still an error.
            graph.add_named(
                set,
                graph.tile_of(&lengths, 0)?,
                &start(per_row.then_some(0)),
                StartFields { lengths: &lengths, clock: &none },
            )?;
        }
        program.execute(set);
        Ok(clocks)
    }

    /// If there are lengths, a bool `[T + 1, B or 1, 1]` that says which steps are within them.
    pub(super) fn live_mask(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        inputs: &LstmInputs,
    ) -> Result<Option<Tensor>> {
        let Some(lengths) = &inputs.lengths else { return Ok(None) };
        let indices: Vec<u32> = (0..=self.steps as u32).collect();
        let steps = graph.add_constant("step indices", &Array::new(&[indices.len(), 1, 1], &indices)?)?;
        graph.spread(&steps)?;
        binary(graph, program, Binary::Less, &steps, &lengths.reshape(&[lengths.len(), 1])?).map(Some)
    }
}

/// Checks the lengths, of which there may be none, one or one per row, and sets a clock.
struct Start {
    steps: usize,
    first_row: Option<usize>,
}

signature! {
    struct StartFields for Start(self) {
        lengths: input(DType::U32),
        clock: output(DType::U32),
    }
}

impl Codelet for Start {
    fn name(&self) -> String {
        "LstmStart".into()
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (given, clock) = (fields.input::<u32>(field.lengths)?, fields.output::<u32>(field.clock)?);
        if let Some(row) = given.iter().position(|&length| length as usize > self.steps) {
            let whose = self.first_row.map_or("every row".into(), |first| format!("row {}", first + row));
            let (length, steps) = (given[row], self.steps);
            return Err(Fault::new(format!(
                "the length of {whose} is {length}, but there are {steps} steps"
            )));
        }
        if let Some((rounds, lengths)) = clock.split_first_mut() {
            *rounds = 0;
            lengths.fill(self.steps as u32);
            lengths.iter_mut().zip(given.iter().cycle()).for_each(|(length, &given)| *length = given);
        }
        Ok(())
    }
}

/// Advances a clock, and gives the round that begins, with the rows' lengths.
pub(super) fn tick(clock: &mut [u32]) -> (usize, &[u32]) {
    clock[0] += 1;
    (clock[0] as usize - 1, &clock[1..])
}

/// The rows that are live at `step`, in runs of at most `most`.
pub(super) fn live_runs(lengths: &[u32], step: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let is_live = move |length: &u32| step < *length as usize;
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + lengths[end..].iter().position(is_live)?;
        end = start + lengths[start..].iter().take(most).take_while(|length| is_live(length)).count();
        Some(start..end)
    })
}
