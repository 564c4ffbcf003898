//! Chooses how a convolution is cut into blocks, and which tile takes each.
//!
//! A vertex takes a block of the output and a block of the terms. Tiles that the output's blocks leave idle share
//! the terms, and blocks beyond the number of tiles wait for a later pass. The planner prices each combination of
//! a cut of the positions, of the groups, of the filters and of the terms, and takes the fastest that fits.

use std::ops::Range;

use super::Geometry;
use super::codelet::{MOST_PATCH, MOST_TERMS, block_cycles};
use crate::kernels::blocks::{Blocks, only};
use crate::kernels::cost::{STEP_CYCLES, add_up_cycles, exchange_cycles, room_beside};
use crate::kernels::gemm::{PANEL, Product, Scaling};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

// The axes of the output.
pub(super) const BATCH: usize = 0;
pub(super) const POSITIONS: Range<usize> = 1..GROUPS;
pub(super) const GROUPS: usize = 4;
pub(super) const FILTERS: usize = 5;
// The axes of the terms.
const TAPS: Range<usize> = 0..CHANNELS;
pub(super) const CHANNELS: usize = 3;

/// Large blocks of channels are multiples of this, so that a patch arrives in long runs.
const CHANNEL_GRAIN: usize = 32;
/// About what a vertex's state and descriptors take, for every pass.
const PASS_BYTES: usize = 256;
/// Each further tile has to save this many cycles, as it adds messages and code here and in the next layer.
const TILE_CYCLES: u64 = 4;
/// A cycle is worth this many bytes of exchange over the whole machine. Of plans that are about as fast, that
/// favours the one that moves least, which is also the quickest to simulate.
const BYTES_PER_CYCLE_SAVED: usize = 512;
/// A shorter run takes as long to simulate as one of this many bytes.
const LEAST_RUN_BYTES: usize = 64;
/// The fewest results that a tile finishes, memory permitting. Smaller parts only multiply the messages.
const LEAST_PART: usize = 256;

/// All that a plan may depend on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub geometry: Geometry,
    pub input: DType,
    pub partials: DType,
    pub output: DType,
    pub target: Target,
    pub memory_share: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ConvPlan {
    pub problem: Problem,
    /// `[batch, outputs..., groups, filters]`.
    pub outputs: Blocks<6>,
    /// `[taps..., channels]`.
    pub terms: Blocks<4>,
    /// The tiles that work on one block of the output.
    pub sharers: usize,
}

impl Problem {
    /// `None` if there are no outputs or no terms.
    pub fn plan(self) -> Option<ConvPlan> {
        let (outputs, terms) = (self.geometry.output_shape(), self.geometry.terms_shape());
        if outputs.contains(&0) || terms.contains(&0) {
            return None;
        }
        let whole = Blocks::whole(outputs);
        let positions = whole.refinements(&[(only(BATCH), 1), (POSITIONS, 1)]);
        let features = whole.refinements(&[(only(GROUPS), 1), (only(FILTERS), PANEL)]);
        let terms = Blocks::whole(terms).refinements(&[
            (only(CHANNELS), CHANNEL_GRAIN),
            (only(CHANNELS), 1),
            (TAPS, 1),
        ]);
        let (tiles, budget) = (self.target.tiles(), self.budget());
        let mut best: Option<(_, ConvPlan)> = None;
        for (features, &terms) in features.iter().flat_map(|cut| terms.iter().map(move |terms| (cut, terms)))
        {
            for mut outputs in positions.iter().copied() {
                outputs.block[GROUPS..].copy_from_slice(&features.block[GROUPS..]);
                let sharers = (tiles / outputs.count()).clamp(1, terms.count());
                // Stored as f16, a sum would be rounded after every pass, however few terms that has.
                let partials = if terms.count() > sharers { DType::F32 } else { self.partials };
                let plan = ConvPlan { problem: Self { partials, ..self }, outputs, terms, sharers };
                threshold!("conv*", plan.patch() > MOST_PATCH, terms.volume() > MOST_TERMS);
                if plan.patch() > MOST_PATCH || terms.volume() > MOST_TERMS {
                    continue;
                }
                // If nothing fits, the smallest plan goes ahead and the compiler says what fills the tile.
                let rank = (plan.bytes().saturating_sub(budget), plan.cycles());
                if best.is_none_or(|(best, _)| rank < best) {
                    best = Some((rank, plan));
                }
                if rank.0 == 0 && plan.passes() > 1 {
                    break;
                }
            }
        }
        best.map(|(_, plan)| plan)
    }

    /// The temporary bytes that a tile may use. Large operands leave less than the share.
    fn budget(&self) -> usize {
        let geometry = &self.geometry;
        let weights = geometry.terms_shape().iter().product::<usize>() * geometry.groups * geometry.filters;
        let [inputs, outputs] =
            [geometry.input_shape(), geometry.output_shape()].map(|s| s.iter().product::<usize>());
        let held = (weights + inputs) * self.input.size() + outputs * self.output.size();
        room_beside(self.target, self.memory_share, held)
    }
}

impl ConvPlan {
    /// The blocks of the output that one pass takes.
    pub fn blocks_per_pass(&self) -> usize {
        self.problem.target.tiles() / self.sharers
    }

    /// How many tiles take part.
    pub fn tiles(&self) -> usize {
        self.outputs.count().min(self.blocks_per_pass()) * self.sharers
    }

    /// Which of those takes a block of the output and a block of the terms, by their numbers.
    pub fn worker(&self, output: usize, terms: usize) -> usize {
        output % self.blocks_per_pass() * self.sharers + terms % self.sharers
    }

    /// Whether sums are stored unfinished, and added up in a step of their own.
    pub fn has_partials(&self) -> bool {
        self.terms.count() > 1
    }

    /// How many results of a block each of its tiles finishes and then holds: whole rows of `row`, if they fit.
    pub fn part(&self, len: usize, row: usize) -> usize {
        let even = len.div_ceil(self.sharers);
        let room = self.problem.target.memory_budget() / 64 / self.sharers;
        let part = even.max(LEAST_PART.min(room));
        let rows = len.div_ceil(len.div_ceil(part)).next_multiple_of(row);
        (if rows <= 2 * part { rows } else { part }).min(len)
    }

    fn output_passes(&self) -> usize {
        self.outputs.count().div_ceil(self.blocks_per_pass())
    }

    pub fn passes(&self) -> usize {
        self.output_passes().saturating_mul(self.terms.count().div_ceil(self.sharers))
    }

    /// The elements of a vertex's input patch, from its extent along each spatial axis.
    fn patch_with(&self, extent: impl Fn(&super::Slide, usize) -> usize) -> usize {
        let ([batch, outputs @ .., groups, _], [taps @ .., channels]) =
            (self.outputs.block, self.terms.block);
        let slides = self.problem.geometry.slides.iter().enumerate();
        slides.fold(batch * groups * channels, |len, (axis, slide)| {
            len.saturating_mul(extent(slide, slide.span(outputs[axis], taps[axis])))
        })
    }

    /// The elements of the patch with its zeros.
    fn patch(&self) -> usize {
        self.patch_with(|_, span| span)
    }

    /// The elements of the patch without its zeros.
    fn received_inputs(&self) -> usize {
        self.patch_with(|slide, span| span.div_ceil(slide.spacing).min(slide.inputs))
    }

    /// The bytes of the inputs and weights that a vertex receives.
    fn operand_bytes(&self) -> usize {
        (self.received_inputs() + self.terms.volume() * self.features()) * self.problem.input.size()
    }

    /// The price of cutting the groups, so that each point of the patch and of the result is a run of its own.
    fn scattering_bytes(&self) -> usize {
        let (groups, size) = (self.outputs.block[GROUPS], self.problem.input.size());
        if groups == self.problem.geometry.groups {
            return 0;
        }
        let of =
            |elements: usize, point: usize| elements / point * LEAST_RUN_BYTES.saturating_sub(point * size);
        of(self.received_inputs(), groups * self.terms.block[CHANNELS])
            + of(self.outputs.volume(), self.features())
    }

    /// At least what a vertex declares: its patch, unless it can read that in place, and its tables of offsets.
    fn working_bytes(&self) -> usize {
        let Problem { geometry, input, .. } = &self.problem;
        let is_bare = |slide: &super::Slide| {
            let end = slide.span(slide.outputs, slide.taps) as i64 - slide.padding;
            slide.spacing == 1 && slide.padding <= 0 && end <= slide.inputs as i64
        };
        let has_zeros = !geometry.slides.iter().all(is_bare);
        let patch = if has_zeros { self.patch() * input.size() } else { 0 };
        let points = self.patch() / (self.outputs.block[GROUPS] * self.terms.block[CHANNELS]);
        let positions = if has_zeros { points } else { self.outputs.volume() / self.features() };
        patch + (self.terms.volume() + positions) * DType::U32.size()
    }

    fn features(&self) -> usize {
        self.outputs.block[GROUPS] * self.outputs.block[FILTERS]
    }

    /// The partial sums that a tile receives to finish its part.
    fn summands(&self) -> usize {
        self.sharers * self.part(self.outputs.volume(), self.features())
    }

    fn bytes(&self) -> usize {
        let size = self.problem.partials.size();
        let vertex = self.operand_bytes() + self.working_bytes();
        let temporary = match self.has_partials() {
            true => self.outputs.volume() * size + vertex.max(self.summands() * size),
            false => vertex,
        };
        temporary.saturating_add(self.passes().saturating_mul(PASS_BYTES))
    }

    fn cycles(&self) -> u64 {
        let Problem { input, partials, target, .. } = self.problem;
        let [.., groups, n] = self.outputs.block;
        let (m, k) = (self.outputs.volume() / self.features(), self.terms.volume());
        let product = Product { m, k, n, partials, resumes: false, scaling: Scaling::NONE };
        let convolve = STEP_CYCLES
            + exchange_cycles(self.operand_bytes() as u64)
            + block_cycles(groups, product, input, target);
        let (add_up, tiles) = (add_up_cycles(target, partials, self.summands()), self.tiles());
        let moved = |bytes: usize| (tiles * bytes / BYTES_PER_CYCLE_SAVED) as u64;
        let convolve = convolve + moved(self.operand_bytes() + self.scattering_bytes());
        // Partial sums are written out, and then fetched.
        let add_up = add_up + moved(2 * self.outputs.volume() * partials.size());
        let add_ups = if self.has_partials() { self.output_passes() as u64 * add_up } else { 0 };
        convolve.saturating_mul(self.passes() as u64).saturating_add(add_ups + TILE_CYCLES * tiles as u64)
    }
}
