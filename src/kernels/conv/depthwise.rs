//! A convolution whose groups each have one channel and one filter, which would leave a panel of filters all but empty.
//!
//! Vectors run across the groups instead, or across neighbouring positions if the groups are few. Each sum is still one
//! chain of fused multiply-adds in the order of the taps, so the bits are those of the general path.

use crate::graph::{Floats, FloatsMut, Worker};
use crate::kernels::operands::pieces;
use crate::threshold::threshold;

/// The neighbouring points whose sums are in hand together, whether or not a window starts at each.
const STRETCH: usize = 32;
/// The groups in a vector, and the positions whose vectors are in hand together.
const LANES: usize = 8;
const CHAINS: usize = 4;

/// One block. The offsets count points of the patch, each of which has a value for every group.
pub(super) struct Depthwise<'a> {
    pub values: &'a [f32],
    pub groups: usize,
    /// In ascending order.
    pub positions: &'a [u32],
    pub taps: &'a [u32],
}

impl Depthwise<'_> {
    pub fn run(&self, weights: Floats, out: &mut FloatsMut, worker: &mut Worker, staging: &mut [f32]) {
        threshold!("conv", self.groups >= LANES, self.groups > LANES && !self.groups.is_multiple_of(LANES));
        if self.groups >= LANES {
            self.across_groups(weights, out, worker, staging)
        } else {
            self.across_positions(weights, out, worker, staging)
        }
    }

    fn across_groups(&self, weights: Floats, out: &mut FloatsMut, worker: &mut Worker, staging: &mut [f32]) {
        let Self { values, groups, positions, taps } = *self;
        threshold!("conv", positions.len() > CHAINS && taps.len() > 1);
        let factors = &mut staging.as_chunks_mut::<LANES>().0[..taps.len()];
        for own in pieces(groups, LANES) {
            // The last vector overlaps the one before it.
            let first = own.end - LANES;
            for (tap, lanes) in factors.iter_mut().enumerate() {
                *lanes = std::array::from_fn(|lane| weights.get((first + lane) * taps.len() + tap));
            }
            let (factors, simd) = (&*factors, worker.simd);
            simd.dispatch(
                #[inline(always)]
                || {
                    for rows in pieces(positions.len(), CHAINS) {
                        // Spare chains repeat the last position, and are not stored.
                        let starts =
                            std::array::from_fn(|chain| positions[(rows.start + chain).min(rows.end - 1)]);
                        let sums = vectors_of_sums(&values[first..], groups, starts, taps, factors);
                        for (row, sums) in rows.zip(sums) {
                            match out.as_f32() {
                                Some(out) => out[row * groups + first..][..LANES].copy_from_slice(&sums),
                                None => {
                                    out.write(row * groups + own.start, &sums[own.start - first..], worker)
                                }
                            }
                        }
                    }
                },
            );
        }
    }

    fn across_positions(
        &self,
        weights: Floats,
        out: &mut FloatsMut,
        worker: &mut Worker,
        staging: &mut [f32],
    ) {
        let Self { values, groups, positions, taps } = *self;
        let points = values.len() / groups;
        threshold!("conv", groups > 1, positions.len() > STRETCH);
        let (plane, room) = staging.split_at_mut(points + STRETCH);
        plane[points..].fill(0.0);
        for group in 0..groups {
            plane.iter_mut().zip(values.chunks_exact(groups)).for_each(|(own, point)| *own = point[group]);
            let factors = weights.load(group * taps.len()..(group + 1) * taps.len(), room);
            let mut next = 0;
            while let Some(&first) = positions.get(next) {
                let sums = worker.simd.dispatch(
                    #[inline(always)]
                    || stretch_of_sums(&plane[first as usize..], taps, factors),
                );
                while let Some(&sum) = positions.get(next).and_then(|at| sums.get((at - first) as usize)) {
                    match out.as_f32() {
                        Some(out) => out[next * groups + group] = sum,
                        None => out.write(next * groups + group, &[sum], worker),
                    }
                    next += 1;
                }
            }
        }
    }
}

#[inline(always)]
fn stretch_of_sums(plane: &[f32], taps: &[u32], factors: &[f32]) -> [f32; STRETCH] {
    let mut sums = [0.0; STRETCH];
    for (&tap, &factor) in taps.iter().zip(factors) {
        for (sum, value) in sums.iter_mut().zip(&plane[tap as usize..][..STRETCH]) {
            *sum = value.mul_add(factor, *sum);
        }
    }
    sums
}

#[inline(always)]
fn vectors_of_sums(
    values: &[f32],
    groups: usize,
    starts: [u32; CHAINS],
    taps: &[u32],
    factors: &[[f32; LANES]],
) -> [[f32; LANES]; CHAINS] {
    let mut sums = [[0.0; LANES]; CHAINS];
    for (&tap, factors) in taps.iter().zip(factors) {
        for (sums, start) in sums.iter_mut().zip(starts) {
            let point = &values[(start + tap) as usize * groups..][..LANES];
            for lane in 0..LANES {
                sums[lane] = point[lane].mul_add(factors[lane], sums[lane]);
            }
        }
    }
    sums
}
