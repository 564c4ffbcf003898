//! The innermost loop of a convolution: a few positions against one panel of weights.
//!
//! As in a gemm, every sum is one chain of fused multiply-adds, and vectors only run across different sums.

use crate::kernels::gemm::{PANEL, PanelRow, Portable, ROWS, Unit};
use crate::numeric::Simd;

/// A matrix whose element in row `r` and column `k` is `values[positions[r] + terms[k]]`.
#[derive(Clone, Copy)]
pub(super) struct Patch<'a> {
    pub values: &'a [f32],
    /// In ascending order.
    pub positions: &'a [u32],
    pub terms: &'a [u32],
}

impl Patch<'_> {
    /// Adds the product of this matrix and `panel` to `sums`.
    pub fn accumulate(self, simd: Simd, panel: &[PanelRow], sums: &mut [PanelRow]) {
        match simd.0 {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(simd) => simd.vectorize(
                #[inline(always)]
                || self.by_rows(simd, panel, sums),
            ),
            _ => self.by_rows(Portable, panel, sums),
        }
    }

    #[inline(always)]
    fn by_rows(mut self, unit: impl Unit, panel: &[PanelRow], mut sums: &mut [PanelRow]) {
        while !sums.is_empty() {
            // Fewer than four rows leave the multipliers waiting, so the last two runs share what is left.
            let count = if (ROWS + 1..ROWS + 4).contains(&sums.len()) { 4 } else { sums.len().min(ROWS) };
            match count {
                1 => self.rows::<1, _>(unit, panel, sums),
                2 => self.rows::<2, _>(unit, panel, sums),
                3 => self.rows::<3, _>(unit, panel, sums),
                4 => self.rows::<4, _>(unit, panel, sums),
                5 => self.rows::<5, _>(unit, panel, sums),
                _ => self.rows::<ROWS, _>(unit, panel, sums),
            }
            (sums, self.positions) = (&mut sums[count..], &self.positions[count..]);
        }
    }

    #[inline(always)]
    fn rows<const R: usize, U: Unit>(self, unit: U, panel: &[PanelRow], sums: &mut [PanelRow]) {
        // Rows of one length need one bounds check between them.
        let len = self.values.len() - self.positions[R - 1] as usize;
        let mut rows = [&self.values[..0]; R];
        let mut registers = [bytemuck::cast::<PanelRow, U::Row>([0.0; PANEL]); R];
        for row in 0..R {
            rows[row] = &self.values[self.positions[row] as usize..][..len];
            registers[row] = bytemuck::cast(sums[row]);
        }
        for (&term, &weights) in self.terms.iter().zip(panel) {
            let weights = bytemuck::cast(weights);
            for row in 0..R {
                registers[row] = unit.multiply_add(rows[row][term as usize], weights, registers[row]);
            }
        }
        for row in 0..R {
            sums[row] = bytemuck::cast(registers[row]);
        }
    }
}
