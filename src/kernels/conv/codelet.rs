//! One tile's block of a convolution.
//!
//! The vertex receives the inputs under its windows once each, channels last, and sets them among their zeros.
//! Nothing is expanded further: the element for an output and a term lies at the sum of two offsets, one for each.

use super::Slide;
use super::depthwise::Depthwise;
use super::patch::Patch;
use crate::graph::{Codelet, Fault, Field, Fields, Floats, Worker, working_room};
use crate::kernels::gemm::{PANEL, PanelRow, Product, START_CYCLES, Scaling, Sums, Terms, panels};
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::kernels::window::SPATIAL;
use crate::numeric::DType;
use crate::target::{MATRIX_UNIT_DEPTH, Target};
use crate::threshold::threshold;

/// The most elements in a patch with its zeros. Past this, clearing them would be most of the work.
pub(super) const MOST_PATCH: usize = 1 << 16;
/// The most terms that a vertex adds to a sum, so that the host can stage a panel of weights for them.
pub(super) const MOST_TERMS: usize = 4096;
/// The positions whose sums are in hand together.
const BLOCK_ROWS: usize = 96;
/// The most panels of filters that are in hand together, if their weights fit the room of one long panel.
const BLOCK_PANELS: usize = 4;

/// A block along one spatial axis, in positions counted from the first that it reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    span: u32,
    outputs: Spaced,
    taps: Spaced,
    inputs: Spaced,
    /// The position of the first input.
    lead: u32,
}

/// Evenly spaced things.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Spaced {
    count: u32,
    distance: u32,
}

/// A block along the axes that do not slide. Channels and filters are counted per group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BlockSizes {
    pub batch: u32,
    pub groups: u32,
    pub channels: u32,
    pub filters: u32,
}

/// How a patch with its zeros lies in memory, in elements.
struct Pitches {
    len: u32,
    /// From one row of the batch to the next.
    image: u32,
    /// From one position to the next, along each spatial axis.
    spatial: [u32; SPATIAL],
}

impl Extent {
    pub fn new(slide: &Slide, outputs: usize, taps: usize, inputs: usize, lead: usize) -> Self {
        let spaced = |count: usize, distance: usize| Spaced {
            count: count as u32,
            distance: if count > 1 { distance as u32 } else { 1 },
        };
        Self {
            span: slide.span(outputs, taps) as u32,
            outputs: spaced(outputs, slide.stride),
            taps: spaced(taps, slide.dilation),
            inputs: spaced(inputs, slide.spacing),
            lead: lead as u32,
        }
    }
}

/// The fields are blocks of the three tensors of a [`Geometry`](super::Geometry). Each sum takes its terms in the
/// order of the weights; with f16 partials it is rounded to f16 after every 16 terms and after the last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Convolve {
    pub sizes: BlockSizes,
    pub extents: [Extent; SPATIAL],
    pub input: DType,
    pub partials: DType,
    pub output: DType,
    /// Whether the sums go on from what the output holds, instead of from zero.
    pub resumes: bool,
}

/// Lists `i * distance`, summed over the axes, for every index of a box in row-major order.
fn offsets(axes: [Spaced; 4], table: &mut [u32]) -> &[u32] {
    let mut len = 1;
    table[0] = 0;
    for Spaced { count, distance } in axes.into_iter().rev() {
        let (inner, rest) = table[..len * count as usize].split_at_mut(len);
        for (row, index) in rest.chunks_exact_mut(len).zip(1..) {
            let start = index * distance;
            row.iter_mut().zip(&*inner).for_each(|(offset, inner)| *offset = inner.wrapping_add(start));
        }
        len *= count as usize;
    }
    &table[..len]
}

/// The device's cycles for a product in each of so many groups. With one filter to a group the matrix unit would be all
/// but empty, and the vector unit may be quicker, as it takes several groups at once.
pub(super) fn block_cycles(groups: usize, product: Product, input: DType, target: Target) -> u64 {
    let by_matrices = groups as u64 * product.cycles(input, target);
    if product.n > 1 || groups == 1 {
        return by_matrices;
    }
    let vectors = groups.div_ceil(target.vector_width(input)) as u64;
    by_matrices.min(START_CYCLES + vectors * product.m as u64 * (product.k as u64 + 1))
}

impl Convolve {
    fn pitches(&self) -> Pitches {
        let [depth, height, width] = self.extents.map(|extent| extent.span);
        let point = self.sizes.groups * self.sizes.channels;
        let image = depth * height * width * point;
        Pitches {
            len: self.sizes.batch * image,
            image,
            spatial: [height * width * point, width * point, point],
        }
    }

    /// The rows of the batch, in elements of the patch.
    fn images(&self) -> Spaced {
        Spaced { count: self.sizes.batch, distance: self.pitches().image }
    }

    /// Some things along the spatial axes, in elements of the patch.
    fn in_patch(&self, things: impl Fn(&Extent) -> Spaced) -> [Spaced; SPATIAL] {
        let pitches = self.pitches().spatial;
        std::array::from_fn(|axis| {
            let Spaced { count, distance } = things(&self.extents[axis]);
            Spaced { count, distance: distance * pitches[axis] }
        })
    }

    /// The working memory for a field of so many inputs: the bytes of the patch, unless the field is just that, and the
    /// entries of the tables of offsets for the terms and for the positions. The last one first lists the runs of inputs.
    fn working_lens(&self, inputs: usize) -> [usize; 3] {
        let count = |things: fn(&Extent) -> Spaced| -> usize {
            self.extents.iter().map(|extent| things(extent).count as usize).product()
        };
        let len = self.pitches().len as usize;
        let runs =
            if inputs == len { 0 } else { self.runs().0.iter().map(|axis| axis.count as usize).product() };
        [
            if inputs == len { 0 } else { len * self.input.size() },
            count(|extent| extent.taps) * self.sizes.channels as usize,
            runs.max(count(|extent| extent.outputs) * self.sizes.batch as usize),
        ]
    }

    /// Where the runs of neighbouring inputs lie in the patch, and their length.
    fn runs(&self) -> ([Spaced; 4], u32) {
        let [depth, height, mut width] = self.in_patch(|extent| extent.inputs);
        let mut run = self.sizes.groups * self.sizes.channels;
        if width.distance == run {
            (run, width) = (run * width.count, Spaced { count: 1, distance: 0 });
        }
        ([self.images(), depth, height, width], run)
    }

    /// The bytes of the inputs among their zeros, for which `room` is empty if there are none. Every format's zero has
    /// no bit set.
    fn patch<'a>(&self, x: &'a [u8], room: &'a mut [u8], table: &mut [u32]) -> &'a [u8] {
        if room.is_empty() {
            return x;
        }
        room.fill(0);
        if x.is_empty() {
            return room;
        }
        let (pitches, size) = (self.pitches().spatial, self.input.size());
        let lead: u32 = self.extents.iter().zip(pitches).map(|(extent, pitch)| extent.lead * pitch).sum();
        let (runs, run) = self.runs();
        for (inputs, start) in x.chunks_exact(run as usize * size).zip(offsets(runs, table)) {
            room[(lead + start) as usize * size..][..inputs.len()].copy_from_slice(inputs);
        }
        room
    }

    /// Where each window starts in the patch, and where each term lies in a window.
    fn tables<'a>(&self, positions: &'a mut [u32], terms: &'a mut [u32]) -> [&'a [u32]; 2] {
        let [depth, height, width] = self.in_patch(|extent| extent.outputs);
        let positions = offsets([self.images(), depth, height, width], positions);
        let [depth, height, width] = self.in_patch(|extent| extent.taps);
        [
            positions,
            offsets([depth, height, width, Spaced { count: self.sizes.channels, distance: 1 }], terms),
        ]
    }

    fn add_terms(&self, all: Terms<Patch>, sums: &mut Sums, worker: &mut Worker) {
        if self.partials == DType::F32 {
            return all.accumulate(worker.simd, sums);
        }
        threshold!("conv*", all.a.terms.len() > MATRIX_UNIT_DEPTH);
        for pass in pieces(all.a.terms.len(), MATRIX_UNIT_DEPTH) {
            let (b, fresh) = (&all.b[pass.start * all.b_step..], all.fresh && pass.start == 0);
            Terms { a: Patch { terms: &all.a.terms[pass], ..all.a }, b, fresh, ..all }
                .accumulate(worker.simd, sums);
            worker.round_to(self.partials, sums.values.as_flattened_mut());
        }
    }
}

signature! {
    pub(super) struct ConvolveFields for Convolve(self) {
        patch: input(self.input),
        weights: input(self.input),
        sums: result(self.output, self.resumes),
    }
}

impl Codelet for Convolve {
    fn name(&self) -> String {
        format!("Convolve<{}, {}, {}>", self.input, self.partials, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (x, weights, mut out) =
            (fields.bytes(field.patch)?, fields.floats(field.weights)?, fields.floats_mut(field.sums)?);
        let (widened, staging) = fields.product_staging().split_at_mut(MOST_PATCH);
        let [patch_bytes, terms, positions] = self.working_lens(x.len() / self.input.size());
        let (patch_room, term_table, position_table) =
            (fields.working(patch_bytes)?, fields.working(terms)?, fields.working(positions)?);

        let patch = Floats::of_bytes(self.input, self.patch(x, patch_room, position_table));
        let values = patch.load(0..patch.len(), widened);
        let BlockSizes { groups, channels, filters, .. } = self.sizes;
        let [groups, channels, filters] = [groups, channels, filters].map(|size| size as usize);
        let is_depthwise = channels == 1 && filters == 1 && self.partials == DType::F32 && !self.resumes;
        threshold!("conv", is_depthwise);
        if is_depthwise {
            let one_group = Self { sizes: BlockSizes { groups: 1, ..self.sizes }, ..*self };
            let [positions, taps] = one_group.tables(position_table, term_table);
            Depthwise { values, groups, positions, taps }.run(weights, &mut out, worker, staging);
            return Ok(());
        }

        let [positions, terms] = self.tables(position_table, term_table);
        let to_cache_line = staging.as_ptr().align_offset(size_of::<PanelRow>());
        let rows = staging[to_cache_line..].as_chunks_mut::<PANEL>().0;
        let (all_sums, panel_room) = rows.split_at_mut(BLOCK_ROWS * BLOCK_PANELS);
        let strip = (MOST_TERMS / terms.len()).min(BLOCK_PANELS) * PANEL;
        let (tall, wide) = (positions.len() > BLOCK_ROWS, filters > strip);
        threshold!("conv*", tall, wide);
        threshold!(
            "conv",
            tall && wide,
            tall && groups > 1,
            wide && groups > 1,
            wide && strip < BLOCK_PANELS * PANEL
        );
        threshold!("conv", tall && self.resumes, wide && self.resumes, groups > 1 && self.resumes);
        for (group, columns) in (0..groups).flat_map(|g| pieces(filters, strip).map(move |c| (g, c))) {
            let (first, width) = (group * terms.len() * filters + columns.start, columns.len());
            let (b, b_step) = panels(weights, first, filters, [terms.len(), width], panel_room);
            let count = width.div_ceil(PANEL);
            for rows in pieces(positions.len(), BLOCK_ROWS) {
                let sums = &mut all_sums[..rows.len() * count];
                let starts = rows.clone().map(|row| (row * groups + group) * filters + columns.start);
                if self.resumes {
                    sums.fill([0.0; PANEL]);
                    for (row, at) in sums.chunks_mut(count).zip(starts.clone()) {
                        out.current().read(at, &mut row.as_flattened_mut()[..width]);
                    }
                }
                let a =
                    Patch { values: &values[group * channels..], positions: &positions[rows.clone()], terms };
                let mut block = Sums { values: sums, rows: rows.len(), panels: count, step: count };
                self.add_terms(Terms { a, b, b_step, fresh: !self.resumes }, &mut block, worker);
                if groups * filters == width && width == count * PANEL {
                    out.write(rows.start * width, sums.as_flattened(), worker);
                } else {
                    for (row, at) in sums.chunks(count).zip(starts) {
                        out.write(at, &row.as_flattened()[..width], worker);
                    }
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        let (groups, n) = (self.sizes.groups as usize, self.sizes.filters as usize);
        let [k, m] = [lengths[field.weights], lengths[field.sums]].map(|len| len / (groups * n));
        let product =
            Product { m, k, n, partials: self.partials, resumes: self.resumes, scaling: Scaling::NONE };
        block_cycles(groups, product, self.input, target)
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        let [patch_bytes, terms, positions] = self.working_lens(lengths[self.positions().patch]);
        working_room::<u8>(patch_bytes) + working_room::<u32>(terms) + working_room::<u32>(positions)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        1792
    }
}
