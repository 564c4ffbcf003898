//! Codelets that reduce a block of terms.

use super::Reduction;
use crate::graph::{Codelet, Fault, Field, Fields, Worker};
use crate::kernels::lanes::{Accumulators, CHUNK, Lane, Numbers, NumbersMut, beats, lane_type, with_lane};
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// Reduces `[outputs, terms]`, or `[terms, outputs]` if `by_columns`.
#[derive(Clone, Copy)]
pub(super) struct Reduce {
    pub reduction: Reduction,
    pub by_columns: bool,
    pub input: DType,
    pub output: DType,
    /// What a finished mean is divided by.
    pub divisor: Option<usize>,
}

impl Reduce {
    fn run_on<L: Lane>(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let [least, greatest] = L::limits(self.input);
        let field = self.positions();
        let (input, mut output) = (Numbers::of(fields, field.terms)?, NumbersMut::of(fields, field.results)?);
        let (results, buffer) = L::buffers(fields.staging()).split_at_mut(CHUNK);
        let outputs = output.current().len();
        // Only -0 leaves every term as it is, so that the sum of one term is that term.
        let zero = if input.len() == 0 { L::default() } else { L::NO_TERM };
        for range in pieces(outputs, CHUNK) {
            let results = &mut results[..range.len()];
            let block = Terms { input, outputs, first: range.start, by_columns: self.by_columns };
            match self.reduction {
                Reduction::Sum | Reduction::Mean => block.fold(results, buffer, zero, L::plus),
                Reduction::Max => block.fold(results, buffer, least, L::greater),
                Reduction::Min => block.fold(results, buffer, greatest, L::lesser),
            }
            if let Some(divisor) = self.divisor {
                results.iter_mut().for_each(|sum| *sum = sum.over(divisor));
            }
            L::write(&mut output, range.start, results, worker);
        }
        Ok(())
    }
}

struct Terms<'a> {
    input: Numbers<'a>,
    outputs: usize,
    first: usize,
    by_columns: bool,
}

impl Terms<'_> {
    fn fold<L: Lane>(
        &self,
        results: &mut [L],
        buffer: &mut [L],
        identity: L,
        join: impl Fn(L, L) -> L + Copy,
    ) {
        let terms = self.input.len() / self.outputs;
        threshold!(
            "reduce",
            self.first > 0 && self.by_columns,
            self.first > 0 && !self.by_columns,
            terms > CHUNK && !self.by_columns
        );
        if self.by_columns {
            results.fill(identity);
            for row in 0..terms {
                let row = L::load(&self.input, row * self.outputs + self.first, &mut buffer[..results.len()]);
                results.iter_mut().zip(row).for_each(|(result, &term)| *result = join(*result, term));
            }
            return;
        }
        for (result, row) in results.iter_mut().zip(self.first..) {
            let mut accumulators = Accumulators::new(identity);
            for part in pieces(terms, CHUNK) {
                accumulators
                    .add(L::load(&self.input, row * terms + part.start, &mut buffer[..part.len()]), join);
            }
            *result = accumulators.finish(join);
        }
    }
}

signature! {
    pub(super) struct ReduceFields for Reduce(self) {
        terms: input(self.input),
        results: output(self.output),
    }
}

impl Codelet for Reduce {
    fn name(&self) -> String {
        let along = if self.by_columns { "Columns" } else { "Rows" };
        format!("{:?}Of{along}<{}, {}>", self.reduction, self.input, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        with_lane!(self.input, L => self.run_on::<L>(fields, worker))
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        (lengths[field.terms].div_ceil(target.vector_width(self.input)) + 4 * lengths[field.results]) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// Finds the first maximum of each row of `[outputs, terms]`.
pub(super) struct ArgMax {
    pub dtype: DType,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Gives each row's position.
    Whole,
    /// Gives each row's position, counted from this offset, and its value.
    Partial(u32),
    /// Takes the values and positions of partial results, and gives the winner's position.
    Final,
}

impl ArgMax {
    fn run_on<L: Lane>(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (input, positions) = (Numbers::of(fields, field.terms)?, fields.output::<u32>(field.positions)?);
        let mut maxima = field.maxima.map(|at| NumbersMut::of(fields, at)).transpose()?;
        let candidates = field.candidates.map(|at| fields.input::<u32>(at)).transpose()?;
        let buffer = L::buffers(fields.staging());
        let terms = input.len() / positions.len();
        for (row, position) in positions.iter_mut().enumerate() {
            let mut best: Option<(usize, L)> = None;
            for part in pieces(terms, CHUNK) {
                for (&value, at) in
                    L::load(&input, row * terms + part.start, &mut buffer[..part.len()]).iter().zip(part)
                {
                    if best.is_none_or(|(_, best)| beats(value, best)) {
                        best = Some((at, value));
                    }
                }
            }
            threshold!(
                "reduce_argmax",
                terms > CHUNK && row > 0,
                best.is_some_and(|(at, _)| at > u16::MAX.into())
            );
            let (at, value) = best.unwrap_or_default();
            *position = match self.stage {
                Stage::Partial(offset) => offset + at as u32,
                _ => candidates.map_or(at as u32, |candidates| candidates[row * terms + at]),
            };
            if let Some(maxima) = &mut maxima {
                L::write(maxima, row, &[value], worker);
            }
        }
        Ok(())
    }
}

signature! {
    pub(super) struct ArgMaxFields for ArgMax(self) {
        terms: input(self.dtype),
        positions: output(DType::U32),
        maxima: output(lane_type(self.dtype)) if matches!(self.stage, Stage::Partial(_)),
        candidates: input(DType::U32) if matches!(self.stage, Stage::Final),
    }
}

impl Codelet for ArgMax {
    fn name(&self) -> String {
        format!("ArgMax<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        with_lane!(self.dtype, L => self.run_on::<L>(fields, worker))
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        let field = self.positions();
        (3 * lengths[field.terms] + 4 * lengths[field.positions]) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
