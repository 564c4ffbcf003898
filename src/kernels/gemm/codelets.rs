//! The two stages of a gemm: products of blocks, and the sum of partial results.

use super::{Product, Scaling};
use crate::graph::{Codelet, Fault, Field, Fields, Worker};
use crate::kernels::lanes::CHUNK;
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// Multiplies `groups` pairs of blocks.
pub(super) struct Multiply {
    pub groups: usize,
    pub product: Product,
    pub input: DType,
    pub output: DType,
}

signature! {
    pub(super) struct MultiplyFields for Multiply(self) {
        a: input(self.input),
        b: input(self.input),
        c: result(self.output, self.product.resumes || self.product.scaling.beta != 0.0),
    }
}

impl Codelet for Multiply {
    fn name(&self) -> String {
        format!("Multiply<{}, {}, {}>", self.input, self.product.partials, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (a, b, mut c) = (fields.floats(field.a)?, fields.floats(field.b)?, fields.floats_mut(field.c)?);
        let (staging, Product { m, k, n, .. }) = (fields.product_staging(), self.product);
        for group in 0..self.groups {
            let c = (&mut c, group * m * n);
            self.product.run((a, group * m * k), (b, group * k * n), c, worker, staging);
        }
        Ok(())
    }

    fn cycles(&self, _: &[usize], target: Target) -> u64 {
        self.groups as u64 * self.product.cycles_with_ordering(self.input, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        1536
    }
}

/// Adds rows of partial sums in order, in f32, and stores the scaled result.
pub(crate) struct SumPartials {
    pub partials: DType,
    pub output: DType,
    pub scaling: Scaling,
}

signature! {
    pub(crate) struct SumFields for SumPartials(self) {
        partials: input(self.partials),
        c: result(self.output, self.scaling.beta != 0.0),
    }
}

impl Codelet for SumPartials {
    fn name(&self) -> String {
        format!("SumPartials<{}, {}>", self.partials, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (partials, mut out) = (fields.floats(field.partials)?, fields.floats_mut(field.c)?);
        let (sums, buffer) = fields.staging().split_at_mut(CHUNK);
        let len = out.current().len();
        threshold!("gemm", len > CHUNK, len > CHUNK && self.scaling.beta != 0.0);
        for range in pieces(len, CHUNK) {
            let sums = &mut sums[..range.len()];
            partials.read(range.start, sums);
            for start in (range.start..partials.len()).step_by(len).skip(1) {
                let terms = partials.load(start..start + range.len(), buffer);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            self.scaling.store(sums, &mut out, range.start, worker, buffer);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        (lengths[field.partials].div_ceil(target.vector_width(self.partials))
            + lengths[field.c].div_ceil(target.vector_width(self.output))) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
