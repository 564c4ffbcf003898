//! The innermost loop of a matrix product: a few rows of A against a few panels of B.
//!
//! Every sum is one chain of fused multiply-adds in the order of k. Vectors only run across different sums, so
//! each path gives the same bits.

use crate::graph::Floats;
use crate::numeric::Simd;
use crate::threshold::threshold;

/// The columns of a panel.
pub(crate) const PANEL: usize = 16;

pub(crate) type PanelRow = [f32; PANEL];

/// The `[height, width]` block at `start` of a matrix with rows of `pitch`, as rows of whole panels, and the panels
/// from one row to the next. It stays in place if it can; otherwise it is widened and padded in `room`.
pub(crate) fn panels<'a>(
    matrix: Floats<'a>,
    start: usize,
    pitch: usize,
    [height, width]: [usize; 2],
    room: &'a mut [PanelRow],
) -> (&'a [PanelRow], usize) {
    let count = width.div_ceil(PANEL);
    let room = &mut room[..height * count];
    if pitch == width && width == count * PANEL {
        return (matrix.load(start..start + height * pitch, room.as_flattened_mut()).as_chunks().0, count);
    }
    if let Some(values) = matrix.as_f32().filter(|_| pitch.is_multiple_of(PANEL)) {
        return (values[start..].as_chunks().0, pitch / PANEL);
    }
    for (index, row) in room.chunks_exact_mut(count).enumerate() {
        row[count - 1] = [0.0; PANEL];
        matrix.read(start + index * pitch, &mut row.as_flattened_mut()[..width]);
    }
    (room, count)
}

/// The left operand of a product.
pub(crate) trait Left: Copy {
    /// Calls `term` for each k in order, with the `R` elements of that column from row `first` on. It must be
    /// `#[inline(always)]`. If a term `is_brief`, finding its elements may cost more than it does.
    fn columns<const R: usize>(self, first: usize, is_brief: bool, term: impl FnMut(usize, [f32; R]));
}

/// Rows of `depth` elements that start `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Dense<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub depth: usize,
}

impl Left for Dense<'_> {
    #[inline(always)]
    fn columns<const R: usize>(self, first: usize, is_brief: bool, mut term: impl FnMut(usize, [f32; R])) {
        let mut rows = [&self.values[..0]; R];
        for (row, values) in rows.iter_mut().enumerate() {
            *values = &self.values[(first + row) * self.stride..][..self.depth];
        }
        // Four columns share the work of finding each row.
        let fours = if is_brief { self.depth / 4 } else { 0 };
        for four in 0..fours {
            let mut block = [&[0.0; 4]; R];
            for (elements, row) in block.iter_mut().zip(rows) {
                *elements = &row.as_chunks().0[four];
            }
            for k in 0..4 {
                let mut column = [0.0; R];
                for (element, elements) in column.iter_mut().zip(block) {
                    *element = elements[k];
                }
                term(4 * four + k, column);
            }
        }
        for k in 4 * fours..self.depth {
            let mut column = [0.0; R];
            for (element, row) in column.iter_mut().zip(rows) {
                *element = row[k];
            }
            term(k, column);
        }
    }
}

/// The product of `a` and `b`, whose rows are `b_step` panels apart.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a, A> {
    pub a: A,
    pub b: &'a [PanelRow],
    pub b_step: usize,
    /// Whether the sums start at zero.
    pub fresh: bool,
}

/// `rows` rows of `panels` panels, `step` panels apart.
pub(crate) struct Sums<'a> {
    pub values: &'a mut [PanelRow],
    pub rows: usize,
    pub panels: usize,
    pub step: usize,
}

impl<A: Left> Terms<'_, A> {
    /// Adds them to `sums`, on the widest unit that there is.
    pub fn accumulate(self, simd: Simd, sums: &mut Sums) {
        threshold!("gemm conv", sums.panels > 1);
        threshold!("gemm", sums.panels > 4);
        let mut panel = 0;
        while panel < sums.panels {
            panel += match (simd.0, sums.panels - panel) {
                #[cfg(target_arch = "x86_64")]
                (pulp::Arch::V4(simd), 1) => self.strip(Wide::<1>(simd), panel, sums),
                #[cfg(target_arch = "x86_64")]
                (pulp::Arch::V4(simd), 2 | 3) => self.strip(Wide::<2>(simd), panel, sums),
                #[cfg(target_arch = "x86_64")]
                (pulp::Arch::V4(simd), _) => self.strip(Wide::<4>(simd), panel, sums),
                #[cfg(target_arch = "x86_64")]
                (pulp::Arch::V3(simd), _) => self.strip(simd, panel, sums),
                _ => self.strip(Portable, panel, sums),
            };
        }
    }

    /// Takes all rows of as many panels as the unit holds, and gives that number.
    fn strip<U: Unit>(self, unit: U, panel: usize, sums: &mut Sums) -> usize {
        let terms = Self { b: &self.b[panel..], ..self };
        let (values, rows, step) = (&mut sums.values[panel..], sums.rows, sums.step);
        unit.enable(
            #[inline(always)]
            move || {
                let mut first = 0;
                while first < rows {
                    // A short run leaves the multipliers waiting, so the last two share what is left.
                    let left = rows - first;
                    let count = if left <= U::ROWS { left } else { left.div_ceil(2).min(U::ROWS) };
                    macro_rules! add_one_of {
                        ($($count:literal)*) => {
                            match count {
                                $($count if const { $count <= U::ROWS } => {
                                    terms.add::<$count, U>(unit, first, &mut values[first * step..], step)
                                })*
                                _ => unreachable!("no unit holds {count} rows"),
                            }
                        };
                    }
                    add_one_of!(1 2 3 4 5 6 7 8);
                    first += count;
                }
            },
        );
        U::PANELS
    }

    #[inline(always)]
    fn add<const R: usize, U: Unit>(self, unit: U, first: usize, sums: &mut [PanelRow], step: usize) {
        let mut registers = [<U::Row as bytemuck::Zeroable>::zeroed(); R];
        if !self.fresh {
            for (row, register) in registers.iter_mut().enumerate() {
                *register = load::<U>(sums, row * step);
            }
        }
        self.a.columns::<R>(
            first,
            U::IS_ONE_VECTOR,
            #[inline(always)]
            |k, column| {
                let b = load::<U>(self.b, k * self.b_step);
                for (register, a) in registers.iter_mut().zip(column) {
                    *register = unit.multiply_add(a, b, *register);
                }
            },
        );
        for (row, register) in registers.into_iter().enumerate() {
            sums[row * step..][..U::PANELS].copy_from_slice(bytemuck::cast_slice(&[register]));
        }
    }
}

#[inline(always)]
fn load<U: Unit>(panels: &[PanelRow], at: usize) -> U::Row {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&panels[at..at + U::PANELS]))
}

/// A way to hold and update a row of sums in registers.
trait Unit: Copy {
    type Row: bytemuck::Pod;
    const PANELS: usize = size_of::<Self::Row>() / size_of::<PanelRow>();
    /// The most rows that it holds at once.
    const ROWS: usize;
    /// Whether a row takes a single multiply-add.
    const IS_ONE_VECTOR: bool = false;

    /// Runs `work` with the unit's instructions at hand.
    fn enable(self, work: impl FnOnce());

    fn multiply_add(self, a: f32, b: Self::Row, sum: Self::Row) -> Self::Row;
}

#[derive(Clone, Copy)]
struct Portable;

impl Unit for Portable {
    type Row = PanelRow;
    const ROWS: usize = 4;

    fn enable(self, work: impl FnOnce()) {
        work()
    }

    #[inline(always)]
    fn multiply_add(self, a: f32, b: PanelRow, sum: PanelRow) -> PanelRow {
        std::array::from_fn(|lane| a.mul_add(b[lane], sum[lane]))
    }
}

#[cfg(target_arch = "x86_64")]
impl Unit for pulp::x86::V3 {
    type Row = [pulp::f32x8; 2];
    /// With two vectors for B and one for A, they fill 15 of 16 registers.
    const ROWS: usize = 6;

    fn enable(self, work: impl FnOnce()) {
        self.vectorize(work)
    }

    #[inline(always)]
    fn multiply_add(self, a: f32, b: Self::Row, sum: Self::Row) -> Self::Row {
        let a = self.splat_f32x8(a);
        [self.mul_add_f32x8(a, b[0], sum[0]), self.mul_add_f32x8(a, b[1], sum[1])]
    }
}

/// AVX-512, on `N` panels at once.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
struct Wide<const N: usize>(pulp::x86::V4);

#[cfg(target_arch = "x86_64")]
impl<const N: usize> Unit for Wide<N>
where
    [pulp::f32x16; N]: bytemuck::Pod,
{
    type Row = [pulp::f32x16; N];
    /// Six rows of four, with B and A, fill 29 of 32 registers. Eight sums keep both multipliers busy.
    const ROWS: usize = if N == 1 { 8 } else { 6 };
    const IS_ONE_VECTOR: bool = N == 1;

    fn enable(self, work: impl FnOnce()) {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn multiply_add(self, a: f32, b: Self::Row, mut sum: Self::Row) -> Self::Row {
        let a = self.0.splat_f32x16(a);
        for (sum, b) in sum.iter_mut().zip(b) {
            *sum = self.0.mul_add_f32x16(a, b, *sum);
        }
        sum
    }
}

/// The properties compare only the host's widest unit with the portable one.
#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn a_narrower_unit_than_the_hosts_gives_the_same_bits() {
    let Some(narrower) = pulp::x86::V3::try_new() else { return };
    let values: Vec<f32> = (0..14 * PANEL).map(|at| libm::sinf(at as f32)).collect();
    let a = Dense { values: &values, stride: 9, depth: 7 };
    let terms = Terms { a, b: values.as_chunks().0, b_step: 2, fresh: false };
    for rows in 1..=23 {
        let [portable, vector] = [pulp::Arch::Scalar, pulp::Arch::V3(narrower)].map(|arch| {
            let mut values = vec![[0.1; PANEL]; 2 * rows];
            terms.accumulate(Simd(arch), &mut Sums { values: &mut values, rows, panels: 2, step: 2 });
            values
        });
        assert_eq!(portable, vector);
    }
}
