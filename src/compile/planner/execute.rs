//! Plans a compute set: which fields are used in place, and the exchange for the rest.

use std::collections::HashSet;

use super::moves::{Buffers, StepBuilder};
use super::{Effects, Planner};
use crate::compile::code::VertexCall;
use crate::compile::cost::TileTime;
use crate::compile::ids::{BlockId, StepId, after};
use crate::compile::memory::MemoryKind;
use crate::compile::placement::Slot;
use crate::compile::{Cycles, FieldSlot, Span, races};
use crate::error::Result;
use crate::graph::{ComputeSetData, Edge, Region, VariableId, VertexData};
use crate::target::{TileId, WORD_BYTES};

/// A vertex's state holds a code pointer, its own values, and an address and a length for each field.
const CODE_POINTER_BYTES: u64 = 4;
const FIELD_BYTES: u64 = 8;
/// The host's cycles for turning to another tile, mostly spent waiting for its memory.
const TASK_WORK: u64 = 500;

/// A result on its way from an exchange buffer to a block.
struct Homeward {
    buffer: Slot,
    block: BlockId,
    region: Region,
    size: usize,
}

struct TaskBuilder<'a> {
    step: &'a mut StepBuilder,
    tile: TileId,
    shares_tile: bool,
    buffers: Buffers,
    homeward: Vec<Homeward>,
    /// The current field's elements, by block.
    parts: &'a mut Vec<(BlockId, Region)>,
}

impl Planner<'_> {
    pub(super) fn execute(&mut self, set: &ComputeSetData) -> Result<StepId> {
        let effects = effects_of(set);
        races::check(self.graph, set, |variable| effects.0[&variable].written > 0)?;

        let mut vertices: Vec<_> = set.vertices.iter().collect();
        vertices.sort_by_key(|vertex| vertex.tile);
        self.count_codelets(set);
        let mut step = self.begin_step();
        let (mut compute, mut parts) = (0, Vec::new());
        for vertices in vertices.chunk_by(|a, b| a.tile == b.tile) {
            let tile = vertices[0].tile;
            let task = TaskBuilder {
                step: &mut step,
                tile,
                shares_tile: vertices.len() > 1,
                buffers: self.begin_buffers(tile),
                homeward: Vec::new(),
                parts: &mut parts,
            };
            compute = compute.max(self.task(set, vertices, task)?);
        }
        self.plan.code.codelets.extend(set.codelets.iter().cloned());
        let (action, cycles) = self.end_tasks(step, false);
        Ok(self.finish_step(
            set.name.clone(),
            action,
            cycles + Cycles { compute, ..Cycles::default() },
            effects,
        ))
    }

    /// Plans one tile's vertices, and gives the cycles that they take.
    fn task(&mut self, set: &ComputeSetData, vertices: &[&VertexData], mut task: TaskBuilder) -> Result<u64> {
        let (first_move, first_vertex) =
            (self.plan.code.moves.next_key(), self.plan.code.vertices.next_key());
        let mut time = TileTime::default();
        for (position, vertex) in vertices.iter().enumerate() {
            let (codelet, edges) = (&*set.codelets[vertex.codelet as usize], set.edges(vertex));
            let first_field = self.plan.code.fields.next_key();
            for edge in edges {
                let slot = self.field(set, edge, &mut task)?;
                self.plan.code.fields.push(slot);
            }
            let lengths: smallvec::SmallVec<[usize; 8]> =
                edges.iter().map(|edge| edge.len as usize).collect();
            let working_bytes = codelet.working_bytes(&lengths).min(u32::MAX as usize) as u32;
            let working_start = self.take_working(&mut task.buffers, working_bytes);
            let code = &mut self.plan.code;
            let fields = Span::since(first_field, &code.fields);
            // The set's codelets join the table after its last task.
            let id = after(code.codelets.next_key(), vertex.codelet as usize);
            code.vertices.push(VertexCall { codelet: id, fields, working_start, working_bytes });

            time.add(position, codelet.cycles(&lengths, self.graph.target()), codelet.uses_all_workers());
            let values = codelet.state_bytes().min(1 << 32) as u64;
            let state = CODE_POINTER_BYTES + values + FIELD_BYTES * edges.len() as u64;
            self.add_code(task.tile, MemoryKind::VertexState, state);
        }
        let gather = Span::since(first_move, &self.plan.code.moves);
        for Homeward { buffer, block, region, size } in task.homeward {
            task.step.work +=
                self.add_move(buffer, Slot { block, offset: 0 }, region, size, &mut task.step.outward);
        }
        let scatter = Span::since(gather.end, &self.plan.code.moves);
        self.add_task(task.buffers, gather, Span::since(first_vertex, &self.plan.code.vertices), scatter);
        task.step.work += TASK_WORK + time.cycles().min(u32::MAX.into());
        Ok(time.cycles())
    }

    fn field(
        &mut self,
        set: &ComputeSetData,
        edge: &Edge,
        task: &mut TaskBuilder,
    ) -> Result<FieldSlot<Slot>> {
        let (dtype, access) = (edge.field.dtype, edge.field.access);
        let (size, bytes) = (dtype.size(), edge.len as usize * dtype.size());
        let mut variable = VariableId(0);
        task.parts.clear();
        for (id, region) in set.regions(edge) {
            variable = if region.there == 0 || task.parts.is_empty() { id } else { variable };
            self.plan.placement.cut(id, region, |block, part| task.parts.push((block, part)));
            self.check_budget(size_of_val(&task.parts[..]) + size_of_val(&task.homeward[..]))?;
        }
        let at = self.in_place(task, size, bytes, access.writes()).unwrap_or_else(|| {
            let buffer = self.take_buffer(&mut task.buffers, bytes);
            for (block, region) in task.parts.drain(..) {
                if access.writes() {
                    task.homeward.push(Homeward { buffer, block, region: region.clone(), size });
                }
                if access.reads() {
                    let home = Slot { block, offset: 0 };
                    task.step.work +=
                        self.add_move(home, buffer, region.swapped(), size, &mut task.step.inward);
                }
            }
            buffer
        });
        Ok(FieldSlot { at, bytes: bytes as u32, dtype, access, variable })
    }

    /// The field's address, if it is already one contiguous run on the vertex's tile.
    fn in_place(&self, task: &TaskBuilder, size: usize, bytes: usize, writes: bool) -> Option<Slot> {
        let Some((block, first)) = task.parts.first() else { return Some(Slot::NOWHERE) };
        let start = first.here - first.there;
        let home = self.plan.placement.blocks[*block];
        let contiguous = task.parts.iter().all(|(other, part)| {
            other == block
                && part.here - part.there == start
                && part.dims.iter().all(|dim| dim.here == dim.there)
        });
        if home.tile != task.tile || !contiguous {
            return None;
        }
        // Two workers must not store into one word, so a field that shares one goes through a buffer.
        let (offset, end) = (start as usize * size, start as usize * size + bytes);
        let whole_words = offset % WORD_BYTES == 0 && (end % WORD_BYTES == 0 || end as u64 == home.bytes);
        (whole_words || !writes || !task.shares_tile).then_some(Slot { block: *block, offset: offset as u32 })
    }

    fn count_codelets(&mut self, set: &ComputeSetData) {
        let mut tiles_of = vec![Vec::new(); set.codelets.len()];
        set.vertices.iter().for_each(|vertex| tiles_of[vertex.codelet as usize].push(vertex.tile));
        for (codelet, tiles) in set.codelets.iter().zip(tiles_of) {
            let holders: &mut HashSet<_> = self.codelet_tiles.entry(codelet.name()).or_default();
            for tile in tiles.into_iter().filter(|&tile| holders.insert(tile)) {
                self.plan.code_bytes[tile.index()][MemoryKind::Codelets] +=
                    codelet.code_bytes().min(1 << 32) as u64;
            }
        }
    }
}

fn effects_of(set: &ComputeSetData) -> Effects {
    let mut effects = Effects::default();
    for edge in set.vertices.iter().flat_map(|vertex| set.edges(vertex)) {
        let access = edge.field.access;
        for (variable, region) in set.regions(edge) {
            effects.add(variable, access.reads(), if access.writes() { region.len() } else { 0 });
        }
    }
    effects
}
