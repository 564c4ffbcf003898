//! A convolution's inputs as the left operand of a matrix product, with nothing expanded.

use crate::kernels::gemm::Left;

/// A matrix whose element in row `r` and column `k` is `values[positions[r] + terms[k]]`.
#[derive(Clone, Copy)]
pub(super) struct Patch<'a> {
    pub values: &'a [f32],
    /// In ascending order.
    pub positions: &'a [u32],
    pub terms: &'a [u32],
}

impl Left for Patch<'_> {
    #[inline(always)]
    fn columns<const R: usize>(self, first: usize, _: bool, mut term: impl FnMut(usize, [f32; R])) {
        // Rows of one length need one bounds check between them.
        let positions = &self.positions[first..][..R];
        let len = self.values.len() - positions[R - 1] as usize;
        let mut rows = [&self.values[..0]; R];
        for (row, &position) in rows.iter_mut().zip(positions) {
            *row = &self.values[position as usize..][..len];
        }
        for (k, &offset) in self.terms.iter().enumerate() {
            let mut column = [0.0; R];
            for (element, row) in column.iter_mut().zip(rows) {
                *element = row[offset as usize];
            }
            term(k, column);
        }
    }
}
