//! One tile's block of a convolution.
//!
//! The vertex receives the inputs under its windows once each, channels last, and sets them among their zeros.
//! Nothing is expanded further: the element for an output and a term lies at the sum of two offsets, one for each.

use super::Slide;
use super::patch::Patch;
use crate::graph::{Codelet, Fault, Field, Fields, Floats, SCRATCH_FLOATS, Worker};
use crate::kernels::gemm::{PANEL, PanelRow, Product, Scaling, Sums, Terms, panels};
use crate::kernels::operands::pieces;
use crate::kernels::window::SPATIAL;
use crate::numeric::DType;
use crate::target::{MATRIX_UNIT_DEPTH, Target};

/// The most elements in a patch with its zeros, and the most terms that a vertex adds to a sum. The scratch area
/// holds that patch, a panel of weights for those terms, and the tables of offsets.
pub(super) const MOST_PATCH: usize = SCRATCH_FLOATS / 4;
pub(super) const MOST_TERMS: usize = SCRATCH_FLOATS / 4 / PANEL;
/// The positions whose sums are in hand together.
const BLOCK_ROWS: usize = 96;
/// The most panels of filters that are in hand together, if their weights fit the room of one long panel.
const BLOCK_PANELS: usize = 4;

/// A block along one spatial axis, in positions counted from the first that it reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    span: u32,
    outputs: Steps,
    taps: Steps,
    inputs: Steps,
    /// The position of the first input.
    lead: u32,
}

/// A count of evenly spaced things, and their distance.
type Steps = [u32; 2];

impl Extent {
    pub fn new(slide: &Slide, outputs: usize, taps: usize, inputs: usize, lead: usize) -> Self {
        let steps =
            |count: usize, distance: usize| [count as u32, if count > 1 { distance as u32 } else { 1 }];
        Self {
            span: slide.span(outputs, taps) as u32,
            outputs: steps(outputs, slide.stride),
            taps: steps(taps, slide.dilation),
            inputs: steps(inputs, slide.spacing),
            lead: lead as u32,
        }
    }
}

/// The fields are blocks of the three tensors of a [`Geometry`](super::Geometry). Each sum takes its terms in the
/// order of the weights; with f16 partials it is rounded to f16 after every 16 terms and after the last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Convolve {
    /// The batch, groups, channels and filters.
    pub sizes: [u32; 4],
    pub extents: [Extent; SPATIAL],
    pub input: DType,
    pub partials: DType,
    pub output: DType,
    /// Whether the sums go on from what the output holds, instead of from zero.
    pub resumes: bool,
}

/// Lists `i * distance`, summed over the axes, for every index of a box in row-major order.
fn offsets(axes: [Steps; 4], table: &mut [u32]) -> &[u32] {
    let mut len = 1;
    table[0] = 0;
    for [count, distance] in axes.into_iter().rev() {
        let (inner, rest) = table[..len * count as usize].split_at_mut(len);
        for (row, index) in rest.chunks_exact_mut(len).zip(1..) {
            let start = index * distance;
            row.iter_mut().zip(&*inner).for_each(|(offset, inner)| *offset = inner.wrapping_add(start));
        }
        len *= count as usize;
    }
    &table[..len]
}

impl Convolve {
    /// The patch's elements in all, in a row of the batch, and in a step along each spatial axis.
    fn pitches(&self) -> [u32; 5] {
        let ([batch, groups, channels, _], [depth, height, width]) =
            (self.sizes, self.extents.map(|e| e.span));
        let point = groups * channels;
        let image = depth * height * width * point;
        [batch * image, image, height * width * point, width * point, point]
    }

    /// Some steps along the spatial axes, in elements of the patch.
    fn in_patch(&self, steps: impl Fn(&Extent) -> Steps) -> [Steps; SPATIAL] {
        let pitches = self.pitches();
        std::array::from_fn(|axis| {
            let [count, distance] = steps(&self.extents[axis]);
            [count, distance * pitches[2 + axis]]
        })
    }

    /// The inputs as f32, among their zeros.
    fn patch<'a>(&self, x: Floats<'a>, room: &'a mut [f32], table: &mut [u32]) -> &'a [f32] {
        let [len, image, pitches @ ..] = self.pitches();
        if x.len() == len as usize {
            return x.load(0..x.len(), room);
        }
        let patch = &mut room[..len as usize];
        patch.fill(0.0);
        if x.is_empty() {
            return patch;
        }
        let lead: u32 = self.extents.iter().zip(pitches).map(|(extent, pitch)| extent.lead * pitch).sum();
        let ([depth, height, mut width], mut run) = (self.in_patch(|extent| extent.inputs), pitches[2]);
        if width[1] == run {
            (run, width) = (run * width[0], [1, 0]);
        }
        for (index, start) in
            offsets([[self.sizes[0], image], depth, height, width], table).iter().enumerate()
        {
            x.read(index * run as usize, &mut patch[(lead + start) as usize..][..run as usize]);
        }
        patch
    }

    fn add_terms(&self, all: Terms<Patch>, sums: &mut Sums, worker: &mut Worker) {
        if self.partials == DType::F32 {
            return all.accumulate(worker.simd, sums);
        }
        for pass in pieces(all.a.terms.len(), MATRIX_UNIT_DEPTH) {
            let (b, fresh) = (&all.b[pass.start * all.b_step..], all.fresh && pass.start == 0);
            Terms { a: Patch { terms: &all.a.terms[pass], ..all.a }, b, fresh, ..all }
                .accumulate(worker.simd, sums);
            worker.round_to(self.partials, sums.values.as_flattened_mut());
        }
    }
}

impl Codelet for Convolve {
    fn name(&self) -> String {
        format!("Convolve<{}, {}, {}>", self.input, self.partials, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        let sums = if self.resumes { Field::in_out } else { Field::output };
        vec![
            Field::input("patch", self.input),
            Field::input("weights", self.input),
            sums("sums", self.output),
        ]
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let (x, weights, mut out) = (fields.floats(0)?, fields.floats(1)?, fields.floats_mut(2)?);
        let scratch = fields.scratch();
        let to_cache_line = scratch.as_ptr().align_offset(size_of::<PanelRow>());
        let (rows, rest) =
            scratch[to_cache_line..].split_at_mut((BLOCK_ROWS * BLOCK_PANELS + MOST_TERMS) * PANEL);
        let (all_sums, panel_room) = rows.as_chunks_mut::<PANEL>().0.split_at_mut(BLOCK_ROWS * BLOCK_PANELS);
        let (patch_room, tables) = rest.split_at_mut(MOST_PATCH);
        let (term_table, position_table) = bytemuck::cast_slice_mut(tables).split_at_mut(MOST_TERMS);

        let values = self.patch(x, patch_room, position_table);
        let [depth, height, width] = self.in_patch(|extent| extent.outputs);
        let positions = offsets([[self.sizes[0], self.pitches()[1]], depth, height, width], position_table);
        let [depth, height, width] = self.in_patch(|extent| extent.taps);
        let terms = offsets([depth, height, width, [self.sizes[2], 1]], term_table);

        let [_, groups, channels, filters] = self.sizes.map(|size| size as usize);
        let strip = (MOST_TERMS / terms.len()).min(BLOCK_PANELS) * PANEL;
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
        let (groups, n) = (self.sizes[1] as usize, self.sizes[3] as usize);
        let [k, m] = [lengths[1], lengths[2]].map(|len| len / (groups * n));
        let product =
            Product { m, k, n, partials: self.partials, resumes: self.resumes, scaling: Scaling::NONE };
        groups as u64 * product.cycles(self.input, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        1792
    }
}
