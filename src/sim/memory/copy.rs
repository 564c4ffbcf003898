//! The loops of one move.

use std::ptr;

use crate::compile::Stride;
#[cfg(target_arch = "x86_64")]
use crate::threshold::threshold;

/// The next move's source is `onward` bytes after this one's, which is only a hint.
///
/// # Safety
/// Every run must be valid on its side, and no run of the destination may overlap one of the source.
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, run: u32, strides: &[Stride], onward: isize) {
    // SAFETY: both arms visit exactly the runs that the caller vouches for.
    unsafe {
        match strides {
            [] => copy_run(from, to, run as usize),
            _ => copy_strided(from, to, run, strides, onward),
        }
    }
}

/// # Safety
/// As for [`copy`].
#[cfg_attr(not(target_arch = "x86_64"), expect(clippy::only_used_in_recursion))]
unsafe fn copy_strided(from: *const u8, to: *mut u8, run: u32, strides: &[Stride], onward: isize) {
    // SAFETY: each arm visits exactly the runs that the caller vouches for.
    unsafe {
        match (strides, run) {
            ([], _) => copy_run(from, to, run as usize),
            // A constant length turns the call into one load and one store.
            ([stride], 1) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 1)),
            ([stride], 2) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 2)),
            ([stride], 4) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 4)),
            ([stride], 8) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 8)),
            ([stride], 64) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 64)),
            ([stride], _) => each_run(from, to, stride, |from, to| copy_run(from, to, run as usize)),
            #[cfg(target_arch = "x86_64")]
            ([rows @ Stride { to: 4, .. }, columns @ Stride { from: 4, .. }], 4)
            | ([columns @ Stride { from: 4, .. }, rows @ Stride { to: 4, .. }], 4)
                if rows.count.min(columns.count) >= 4 =>
            {
                transpose(from, to, rows, columns, onward)
            }
            ([outer, inner @ ..], _) => {
                each_run(from, to, outer, |from, to| copy_strided(from, to, run, inner, onward))
            }
        }
    }
}

/// Most runs are short, and a call for each would keep the host from overlapping their cache misses.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: no piece is longer than the run.
    unsafe {
        match len {
            4..8 => in_pieces::<4>(from, to, len),
            8..16 => in_pieces::<8>(from, to, len),
            16..32 => in_pieces::<16>(from, to, len),
            32..=512 => in_pieces::<32>(from, to, len),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// The last piece may overlap the one before it.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], and `len` must be at least `PIECE`.
#[inline(always)]
unsafe fn in_pieces<const PIECE: usize>(from: *const u8, to: *mut u8, len: usize) {
    for start in (0..len).step_by(PIECE).map(|start| start.min(len - PIECE)) {
        // SAFETY: every piece lies within the run.
        unsafe { ptr::copy_nonoverlapping(from.add(start), to.add(start), PIECE) };
    }
}

/// Copies words that are neighbours along `columns` in the source, and along `rows` in the destination, in squares of
/// four by four. The last squares may overlap the ones before them.
///
/// # Safety
/// As for [`copy`], with runs of four bytes and at least four of each loop.
#[cfg(target_arch = "x86_64")]
unsafe fn transpose(from: *const u8, to: *mut u8, rows: &Stride, columns: &Stride, onward: isize) {
    use std::arch::x86_64::{_MM_HINT_T0, _MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_prefetch, _mm_storeu_ps};
    /// So many rows fill a cache line of the destination.
    const BAND: usize = 16;
    let (height, width) = (rows.count as usize, columns.count as usize);
    threshold!("views_and_copies", height > BAND, height % 4 > 0, width % 4 > 0);
    let source = |row: usize, column: usize| {
        from.wrapping_offset(row as isize * rows.from as isize).wrapping_add(4 * column)
    };
    let destination = |row: usize, column: usize| {
        to.wrapping_offset(column as isize * columns.to as isize).wrapping_add(4 * row)
    };
    for band in (0..height).step_by(BAND) {
        for column in (0..width).step_by(4).map(|column| column.min(width - 4)) {
            for row in (band..height.min(band + BAND)).step_by(4).map(|row| row.min(height - 4)) {
                // The squares of these four rows take turns, so that between them they ask for each row.
                let in_next_move = source(row + [0, 2, 1, 3][column / 4 % 4], column).wrapping_offset(onward);
                // SAFETY: the square lies within both loops, every x86-64 has SSE, and a prefetch accesses nothing.
                unsafe {
                    _mm_prefetch::<_MM_HINT_T0>(source(row + BAND + column / 4 % 4, column).cast());
                    _mm_prefetch::<_MM_HINT_T0>(in_next_move.cast());
                    let [mut a, mut b, mut c, mut d] =
                        [0, 1, 2, 3].map(|at| _mm_loadu_ps(source(row + at, column).cast()));
                    _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
                    for (at, words) in [a, b, c, d].into_iter().enumerate() {
                        _mm_storeu_ps(destination(row, column + at).cast(), words);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn each_run(from: *const u8, to: *mut u8, stride: &Stride, visit: impl Fn(*const u8, *mut u8)) {
    let Stride { count, from: from_step, to: to_step } = *stride;
    let (mut from, mut to) = (from, to);
    for _ in 0..count {
        visit(from, to);
        (from, to) = (from.wrapping_offset(from_step as isize), to.wrapping_offset(to_step as isize));
    }
}
