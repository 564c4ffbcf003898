//! The innermost loop of a matrix product: a few rows of A against one panel of B.
//!
//! Every sum is one chain of fused multiply-adds in the order of k. Vectors only run across different sums, so
//! each path gives the same bits.

use crate::numeric::Simd;

/// The columns of a panel.
pub(crate) const PANEL: usize = 16;
/// Six rows of two 8-lane vectors, with two for B and one for A, fill 15 of 16 registers.
pub(crate) const ROWS: usize = 6;

pub(crate) type PanelRow = [f32; PANEL];

/// `sums[r] += sum over k of a[r * stride + k] * panel[k]`, for any number of rows. If `fresh`, the sums start
/// at zero.
pub(super) fn accumulate(
    simd: Simd,
    a: &[f32],
    stride: usize,
    panel: &[PanelRow],
    sums: &mut [PanelRow],
    fresh: bool,
) {
    match simd.0 {
        #[cfg(target_arch = "x86_64")]
        pulp::Arch::V3(simd) => simd.vectorize(
            #[inline(always)]
            || by_rows(simd, a, stride, panel, sums, fresh),
        ),
        _ => by_rows(Portable, a, stride, panel, sums, fresh),
    }
}

#[inline(always)]
fn by_rows(
    unit: impl Unit,
    a: &[f32],
    stride: usize,
    panel: &[PanelRow],
    sums: &mut [PanelRow],
    fresh: bool,
) {
    for (index, sums) in sums.chunks_mut(ROWS).enumerate() {
        let a = &a[index * ROWS * stride..];
        match sums.len() {
            1 => rows::<1, _>(unit, a, stride, panel, sums, fresh),
            2 => rows::<2, _>(unit, a, stride, panel, sums, fresh),
            3 => rows::<3, _>(unit, a, stride, panel, sums, fresh),
            4 => rows::<4, _>(unit, a, stride, panel, sums, fresh),
            5 => rows::<5, _>(unit, a, stride, panel, sums, fresh),
            _ => rows::<ROWS, _>(unit, a, stride, panel, sums, fresh),
        }
    }
}

#[inline(always)]
fn rows<const R: usize, U: Unit>(
    unit: U,
    a: &[f32],
    stride: usize,
    panel: &[PanelRow],
    sums: &mut [PanelRow],
    fresh: bool,
) {
    let sums = &mut sums[..R];
    let mut a_rows = [&a[..0]; R];
    let mut registers = [bytemuck::cast::<PanelRow, U::Row>([0.0; PANEL]); R];
    for row in 0..R {
        a_rows[row] = &a[row * stride..][..panel.len()];
        if !fresh {
            registers[row] = bytemuck::cast(sums[row]);
        }
    }
    for k in 0..panel.len() {
        let b = bytemuck::cast(panel[k]);
        for (register, a_row) in registers.iter_mut().zip(a_rows) {
            *register = unit.multiply_add(a_row[k], b, *register);
        }
    }
    for row in 0..R {
        sums[row] = bytemuck::cast(registers[row]);
    }
}

/// A way to hold and update one row of a panel in registers.
pub(crate) trait Unit: Copy {
    type Row: bytemuck::Pod;

    fn multiply_add(self, a: f32, b: Self::Row, sum: Self::Row) -> Self::Row;
}

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Unit for Portable {
    type Row = PanelRow;

    #[inline(always)]
    fn multiply_add(self, a: f32, b: PanelRow, sum: PanelRow) -> PanelRow {
        std::array::from_fn(|lane| a.mul_add(b[lane], sum[lane]))
    }
}

#[cfg(target_arch = "x86_64")]
impl Unit for pulp::x86::V3 {
    type Row = [pulp::f32x8; 2];

    #[inline(always)]
    fn multiply_add(self, a: f32, b: Self::Row, sum: Self::Row) -> Self::Row {
        let a = self.splat_f32x8(a);
        [self.mul_add_f32x8(a, b[0], sum[0]), self.mul_add_f32x8(a, b[1], sum[1])]
    }
}
