//! Classification losses, with their deltas and the count of correct rows.

use std::sync::Arc;

use super::lanes::{Accumulators, CHUNK, Numbers, beats};
use super::operands::{RowSplit, check_float, pieces, scaled};
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::{DType, math};
use crate::target::{Target, TileId};
use crate::threshold::threshold;

/// The label of a row that has no loss and no deltas, and is not counted.
pub const MASKED_LABEL: u32 = u32::MAX;

/// The loss of a row of outputs `p` against its one-hot label `t`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// `sum((p - t)^2) / 2`, with deltas `p - t`.
    SumSquared,
    /// `ln S - ln(p[label] + eps)`, with deltas `(D / S) (p - S t)`, which is D times the gradient at the logits.
    /// `eps` is 2^-126 for f32 and bf16, and 2^-24 for f16.
    CrossEntropy {
        /// S: the outputs are a softmax times this.
        output_scale: f32,
        /// D.
        delta_scale: f32,
    },
}

impl Loss {
    /// Cross entropy with both scales 1.
    pub const CROSS_ENTROPY: Self = Self::CrossEntropy { output_scale: 1.0, delta_scale: 1.0 };
}

/// What [`loss`] gives, in the type of its outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LossOutputs {
    /// `[batch]`.
    pub losses: Tensor,
    /// `[batch, classes]`.
    pub deltas: Tensor,
}

/// Scores `outputs`, which are `[batch, classes]`, against integer `labels` `[batch]`. A row and its deltas must
/// fit on one tile.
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
    let (dtype, split) = (outputs.dtype(), RowSplit::new(graph, batch, classes));
    threshold!("loss", [batch, classes] > u16::MAX);
    let losses = split.add_variable(graph, "losses", dtype, &[batch], 1)?;
    let deltas = split.add_variable(graph, "deltas", dtype, &[batch, classes], classes)?;
    let counts = graph.add_variable("correct rows", DType::U32, &[split.0.len()])?;
    graph.map_ranges(
        &counts,
        split.0.iter().enumerate().map(|(index, (tile, _))| (*tile, index..index + 1)),
    )?;

    let (set, codelet) =
        (graph.add_compute_set("loss"), Arc::new(Score { loss, classes, dtype, labels: labels.dtype() }));
    for (index, (tile, rows)) in split.0.iter().enumerate() {
        let elements = scaled(rows, classes);
        let parts = ScoreFields {
            outputs: Binding::range(outputs, &elements),
            labels: Binding::range(labels, rows),
            losses: Binding::range(&losses, rows),
            deltas: Binding::range(&deltas, &elements),
            correct: Binding::Range(&counts, index, index + 1),
        };
        graph.bind_named(set, *tile, &codelet, parts)?;
    }
    program.execute(set);
    if let Some(counter) = counter {
        let (set, tile): (_, TileId) = (graph.add_compute_set("accuracy"), graph.tile_of(counter, 0)?);
        graph.add_named(set, tile, &Arc::new(AddCounts), CountFields { counts: &counts, counter })?;
        program.execute(set);
    }
    Ok(LossOutputs { losses, deltas })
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

/// `ln a - ln b`. Within a factor of two the logarithms would cancel, while `a - b` is exact.
fn ln_of_ratio(a: f32, b: f32) -> f32 {
    if (0.5 * a..=2.0 * a).contains(&b) { libm::log1pf((a - b) / b) } else { math::ln(a) - math::ln(b) }
}

struct Score {
    loss: Loss,
    classes: usize,
    dtype: DType,
    labels: DType,
}

impl Score {
    /// The class, or none for a masked row.
    fn class(&self, label: i128) -> Result<Option<usize>, Fault> {
        match usize::try_from(label) {
            _ if label == i128::from(MASKED_LABEL) => Ok(None),
            Ok(class) if class < self.classes => Ok(Some(class)),
            _ => Err(Fault::new(format!("label {label} is out of range for {} classes", self.classes))),
        }
    }
}

signature! {
    struct ScoreFields for Score(self) {
        outputs: input(self.dtype),
        labels: input(self.labels),
        losses: output(self.dtype),
        deltas: output(self.dtype),
        correct: output(DType::U32),
    }
}

impl Codelet for Score {
    fn name(&self) -> String {
        let kind = if self.loss == Loss::SumSquared { "SumSquared" } else { "CrossEntropy" };
        format!("{kind}<{}, {}>", self.dtype, self.labels)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (outputs, labels) = (fields.floats(field.outputs)?, Numbers::of(fields, field.labels)?);
        let (mut losses, mut deltas) = (fields.floats_mut(field.losses)?, fields.floats_mut(field.deltas)?);
        let (correct, buffer) = (&mut fields.output::<u32>(field.correct)?[0], fields.staging());
        let (target, factor) = match self.loss {
            Loss::SumSquared => (1.0, 1.0),
            Loss::CrossEntropy { output_scale, delta_scale } => (output_scale, delta_scale / output_scale),
        };
        let epsilon = self.dtype.tiny();
        *correct = 0;
        for row in 0..labels.len() {
            let (start, class) = (row * self.classes, self.class(labels.whole(row))?);
            let (mut squares, mut best) = (Accumulators::new(0.0), (0, f32::NEG_INFINITY));
            for part in pieces(self.classes, CHUNK) {
                let values = &mut buffer[..part.len()];
                outputs.read(start + part.start, values);
                for (value, at) in values.iter_mut().zip(part.clone()) {
                    best = if beats(*value, best.1) { (at, *value) } else { best };
                    *value =
                        class.map_or(0.0, |class| factor * (*value - if at == class { target } else { 0.0 }));
                }
                deltas.write(start + part.start, values, worker);
                if self.loss == Loss::SumSquared {
                    values.iter_mut().for_each(|delta| *delta *= *delta);
                    squares.add(values, |a, b| a + b);
                }
            }
            let loss = class.map_or(0.0, |class| match self.loss {
                Loss::SumSquared => 0.5 * squares.finish(|a, b| a + b),
                Loss::CrossEntropy { .. } => ln_of_ratio(target, outputs.get(start + class) + epsilon),
            });
            threshold!("loss", self.classes > CHUNK && row > 0, best.0 >= CHUNK && Some(best.0) == class);
            threshold!("loss", [*correct, class.unwrap_or(0)] > u16::MAX);
            losses.write(row, &[loss], worker);
            *correct += u32::from(class == Some(best.0));
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        let field = self.positions();
        (4 * lengths[field.outputs] + 20 * lengths[field.labels]) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        512
    }
}

struct AddCounts;

signature! {
    struct CountFields for AddCounts(self) {
        counts: input(DType::U32),
        counter: in_out(DType::U32),
    }
}

impl Codelet for AddCounts {
    fn name(&self) -> String {
        "AddCounts".into()
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (counts, counter) =
            (fields.input::<u32>(field.counts)?, &mut fields.output::<u32>(field.counter)?[0]);
        *counter = counts.iter().fold(*counter, |total, &count| total.wrapping_add(count));
        Ok(())
    }
}
