//! The losses' formulas, and the codelets that score rows by them.

use crate::graph::{Codelet, Fault, Field, Fields, Worker};
use crate::kernels::lanes::{Accumulators, CHUNK, Numbers, beats};
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::{DType, math};
use crate::target::Target;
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

/// `ln a - ln b`. Within a factor of two the logarithms would cancel, while `a - b` is exact.
fn ln_of_ratio(a: f32, b: f32) -> f32 {
    if (0.5 * a..=2.0 * a).contains(&b) { libm::log1pf((a - b) / b) } else { math::ln(a) - math::ln(b) }
}

#[derive(Clone, Copy)]
pub(super) struct Score {
    pub loss: Loss,
    pub classes: usize,
    pub dtype: DType,
    pub labels: DType,
    /// Whether the count goes on from that of the tile's earlier rows.
    pub resumes: bool,
}

impl Score {
    /// What the output at the label should be, and the factor of the deltas.
    pub fn scales(&self) -> (f32, f32) {
        match self.loss {
            Loss::SumSquared => (1.0, 1.0),
            Loss::CrossEntropy { output_scale, delta_scale } => (output_scale, delta_scale / output_scale),
        }
    }

    /// A row's loss, from the sum of its squared deltas or else from the output at its label.
    fn loss_of(&self, total: f32) -> f32 {
        match self.loss {
            Loss::SumSquared => 0.5 * total,
            Loss::CrossEntropy { output_scale, .. } => ln_of_ratio(output_scale, total + self.dtype.tiny()),
        }
    }

    fn kind(&self) -> &'static str {
        if self.loss == Loss::SumSquared { "SumSquared" } else { "CrossEntropy" }
    }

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
    pub(super) struct ScoreFields for Score(self) {
        outputs: input(self.dtype),
        labels: input(self.labels),
        losses: output(self.dtype),
        deltas: output(self.dtype),
        correct: result(DType::U32, self.resumes),
    }
}

impl Codelet for Score {
    fn name(&self) -> String {
        format!("{}<{}, {}>", self.kind(), self.dtype, self.labels)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (outputs, labels) = (fields.floats(field.outputs)?, Numbers::of(fields, field.labels)?);
        let (mut losses, mut deltas) = (fields.floats_mut(field.losses)?, fields.floats_mut(field.deltas)?);
        let (correct, buffer) = (&mut fields.output::<u32>(field.correct)?[0], fields.staging());
        let (target, factor) = self.scales();
        if !self.resumes {
            *correct = 0;
        }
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
                Loss::SumSquared => self.loss_of(squares.finish(|a, b| a + b)),
                Loss::CrossEntropy { .. } => self.loss_of(outputs.get(start + class)),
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

/// Gives each row's class, or [`MASKED_LABEL`].
pub(super) struct CheckLabels(pub Score);

signature! {
    pub(super) struct LabelFields for CheckLabels(self) {
        labels: input(self.0.labels),
        classes: output(DType::U32),
    }
}

impl Codelet for CheckLabels {
    fn name(&self) -> String {
        format!("CheckLabels<{}>", self.0.labels)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let labels = Numbers::of(fields, field.labels)?;
        for (row, class) in fields.output::<u32>(field.classes)?.iter_mut().enumerate() {
            *class = self.0.class(labels.whole(row))?.map_or(MASKED_LABEL, |class| class as u32);
        }
        Ok(())
    }
}

/// Scores rows from what their segments gave.
pub(super) struct Finish(pub Score);

signature! {
    pub(super) struct FinishFields for Finish(self) {
        classes: input(DType::U32),
        /// What [`Score::loss_of`] takes.
        totals: input(DType::F32),
        /// The position of each first maximum.
        best: input(DType::U32),
        losses: output(self.0.dtype),
        correct: output(DType::U32),
    }
}

impl Codelet for Finish {
    fn name(&self) -> String {
        format!("Finish{}<{}>", self.0.kind(), self.0.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (classes, best) = (fields.input::<u32>(field.classes)?, fields.input::<u32>(field.best)?);
        let (totals, mut losses) = (fields.input::<f32>(field.totals)?, fields.floats_mut(field.losses)?);
        for (row, (&class, &total)) in classes.iter().zip(totals).enumerate() {
            losses.write(row, &[if class == MASKED_LABEL { 0.0 } else { self.0.loss_of(total) }], worker);
        }
        fields.output(field.correct)?[0] =
            classes.iter().zip(best).filter(|(class, best)| class == best).count() as u32;
        Ok(())
    }
}

pub(super) struct AddCounts;

signature! {
    pub(super) struct CountFields for AddCounts(self) {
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
