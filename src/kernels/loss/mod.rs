//! Classification losses, with their deltas and the count of correct rows.

mod codelets;

use std::sync::Arc;

use codelets::{AddCounts, CheckLabels, CountFields, Finish, FinishFields, LabelFields, Score, ScoreFields};
pub use codelets::{Loss, MASKED_LABEL};

use super::argmax;
use super::operands::{RowSplit, check_float, scaled};
use super::segments::{Segments, Sweep};
use crate::error::{Error, Result};
use crate::graph::{Binding, Graph, Program, Tensor};
use crate::numeric::DType;
use crate::target::TileId;
use crate::threshold::threshold;

/// What [`loss`] gives, in the type of its outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LossOutputs {
    /// `[batch]`.
    pub losses: Tensor,
    /// `[batch, classes]`.
    pub deltas: Tensor,
}

/// Scores `outputs`, which are `[batch, classes]`, against integer `labels` `[batch]`.
///
/// The number of rows whose first maximum is at the label is added to the u32 `counter`. A label that is neither
/// a class nor [`MASKED_LABEL`] stops the run.
pub fn loss(
    graph: &mut Graph,
    program: &mut Program,
    loss: Loss,
    outputs: &Tensor,
    labels: &Tensor,
    counter: Option<&Tensor>,
) -> Result<LossOutputs> {
    let [batch, classes] = check(loss, outputs, labels, counter)?;
    [outputs, labels].into_iter().try_for_each(|operand| graph.check_tensor(operand))?;
    let score = Score { loss, classes, dtype: outputs.dtype(), labels: labels.dtype(), resumes: false };
    let is_long = batch > 0 && 8 * classes * score.dtype.size() > graph.target().memory_budget();
    threshold!("loss", is_long);
    threshold!("loss", [batch, classes] > u16::MAX);
    let split = RowSplit::new(graph, batch, if is_long { 1 } else { classes });
    let losses = split.add_variable(graph, "losses", score.dtype, &[batch], 1)?;
    let counts = graph.add_variable("correct rows", DType::U32, &[split.0.len()])?;
    graph.map_ranges(
        &counts,
        split.0.iter().enumerate().map(|(index, (tile, _))| (*tile, index..index + 1)),
    )?;
    let rows = Rows { split, outputs, labels, losses: &losses, counts: &counts };
    let deltas =
        if is_long { rows.in_segments(graph, program, score) } else { rows.whole(graph, program, score) }?;
    if let Some(counter) = counter {
        let (set, tile): (_, TileId) = (graph.add_compute_set("accuracy"), graph.tile_of(counter, 0)?);
        graph.add_named(set, tile, &Arc::new(AddCounts), CountFields { counts: &counts, counter })?;
        program.execute(set);
    }
    Ok(LossOutputs { losses, deltas })
}

/// The rows that each tile scores, and where it puts their losses and its count of correct ones.
struct Rows<'a> {
    split: RowSplit,
    outputs: &'a Tensor,
    labels: &'a Tensor,
    losses: &'a Tensor,
    counts: &'a Tensor,
}

impl Rows<'_> {
    /// Gives the deltas.
    fn whole(&self, graph: &mut Graph, program: &mut Program, score: Score) -> Result<Tensor> {
        let Self { split, outputs, labels, losses, counts } = self;
        let deltas = split.add_variable(graph, "deltas", score.dtype, outputs.shape(), score.classes)?;
        let codelets = [false, true].map(|resumes| Arc::new(Score { resumes, ..score }));
        let results = [losses, &deltas, counts];
        split.add_passes(
            graph,
            program,
            "loss",
            [&[outputs, labels], &results],
            |graph, set, tile, rows| {
                let index = split.0.partition_point(|(_, own)| own.end <= rows.start);
                let elements = scaled(&rows, score.classes);
                let parts = ScoreFields {
                    outputs: Binding::range(outputs, &elements),
                    labels: Binding::range(labels, &rows),
                    losses: Binding::range(losses, &rows),
                    deltas: Binding::range(&deltas, &elements),
                    correct: Binding::Range(counts, index, index + 1),
                };
                graph.bind_named(
                    set,
                    tile,
                    &codelets[usize::from(rows.start > split.0[index].1.start)],
                    parts,
                )
            },
        )?;
        Ok(deltas)
    }

    /// Likewise for rows that no tile can take whole.
    fn in_segments(&self, graph: &mut Graph, program: &mut Program, score: Score) -> Result<Tensor> {
        let &Self { ref split, outputs, labels, losses, counts } = self;
        let classes = split.add_variable(graph, "classes", DType::U32, labels.shape(), 1)?;
        let (set, check) = (graph.add_compute_set("check labels"), Arc::new(CheckLabels(score)));
        for (tile, rows) in &split.0 {
            let [labels, classes] = [labels, &classes].map(|all| Binding::range(all, rows));
            graph.bind_named(set, *tile, &check, LabelFields { labels, classes })?;
        }
        program.execute(set);

        let (segments, (target, factor)) =
            (Segments::new(graph, labels.len(), score.classes), score.scales());
        let (statistics, operands) = ([&classes], [outputs]);
        let deltas = segments.add_variable(graph, "deltas", score.dtype, outputs.shape())?;
        let formula = move |[class]: [f32; 1]| {
            let class = class.to_bits();
            move |[p]: [f32; 1], at| {
                let difference = p - if at as u32 == class { target } else { 0.0 };
                [if class == MASKED_LABEL { 0.0 } else { factor * difference }]
            }
        };
        segments.store(
            graph,
            program,
            Sweep { name: "Deltas", statistics, operands, slots: 4, formula },
            [&deltas],
        )?;
        let [totals] = if score.loss == Loss::SumSquared {
            let formula = move |class: [f32; 1]| {
                let delta = formula(class);
                move |p: [f32; 1], at: usize| delta(p, at).map(|delta| delta * delta)
            };
            segments.sums(
                graph,
                program,
                Sweep { name: "SquaredDeltas", statistics, operands, slots: 5, formula },
            )?
        } else {
            let formula = |[class]: [f32; 1]| {
                move |[p]: [f32; 1], at| [if at as u32 == class.to_bits() { p } else { 0.0 }]
            };
            segments.sums(
                graph,
                program,
                Sweep { name: "AtLabel", statistics, operands, slots: 2, formula },
            )?
        };
        let best = argmax(graph, program, outputs, &[1])?;

        let (set, finish) = (graph.add_compute_set("loss"), Arc::new(Finish(score)));
        for (index, (tile, rows)) in split.0.iter().enumerate() {
            let [classes, totals, best, losses] =
                [&classes, &totals, &best, losses].map(|all| Binding::range(all, rows));
            let correct = Binding::Range(counts, index, index + 1);
            graph.bind_named(set, *tile, &finish, FinishFields { classes, totals, best, losses, correct })?;
        }
        program.execute(set);
        Ok(deltas)
    }
}

fn check(loss: Loss, outputs: &Tensor, labels: &Tensor, counter: Option<&Tensor>) -> Result<[usize; 2]> {
    check_float("loss", outputs.dtype())?;
    if !labels.dtype().is_integer() {
        return Err(Error::dtype("loss", format!("the labels must be integers, not {}", labels.dtype())));
    }
    if let Some(counter) = counter {
        super::operands::check_operand("loss", "the counter", &counter.flatten(), DType::U32, &[1])?;
    }
    if let Loss::CrossEntropy { output_scale, .. } = loss
        && !(output_scale > 0.0 && output_scale.is_finite())
    {
        return Err(Error::invalid("loss", format!("the output scale must be positive, not {output_scale}")));
    }
    match (outputs.shape(), labels.shape()) {
        (&[batch, classes], &[count]) if batch == count => Ok([batch, classes]),
        (outputs, labels) => Err(Error::shape(
            "loss",
            format!("outputs {outputs:?} and labels {labels:?} are not [batch, classes] and [batch]"),
        )),
    }
}
