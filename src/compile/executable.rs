//! The finished product, with every block turned into an offset on a tile.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use super::ids::{BlockId, ControlId, DownloadId, UploadId};
use super::placement::{Owner, Slot};
use super::planner::PlannedCode;
use super::{Action, Address, Code, HostTensor, Initial, MemoryUse, Op, Owners, Span};
use crate::graph::{Graph, StreamData, StreamId, VariableId};

use crate::target::{Target, TileId};

/// Compiled programs, ready for an [`Engine`](crate::Engine). Clones share their data.
#[derive(Clone)]
pub struct Executable(pub(crate) Arc<Image>);

pub(crate) struct PlacedVariable {
    pub name: String,

    pub blocks: Span<BlockId>,
}

pub(crate) struct Image {
    pub target: Target,
    pub replicas: usize,
    pub code: Code,
    pub memory: MemoryUse,
    pub owners: Owners,
    pub variables: PrimaryMap<VariableId, PlacedVariable>,
    /// Where each block starts, and its bytes.
    pub blocks: PrimaryMap<BlockId, (Address, u32)>,
    pub initials: Vec<Initial>,
    pub streams: PrimaryMap<StreamId, StreamData>,
    pub stream_names: HashMap<String, StreamId>,
    /// The streams that each program may use.
    pub program_streams: Vec<BTreeSet<StreamId>>,
    pub host_reads: HashMap<String, HostTensor<DownloadId>>,
    pub host_writes: HashMap<String, HostTensor<UploadId>>,
}

impl Image {
    pub fn name_of(&self, owner: Owner) -> String {
        match owner {
            Owner::Variable(id) => self.variables[id].name.clone(),
            Owner::Step(id) => format!("buffers of {}", self.code.steps[id].name),
        }
    }
}

impl Executable {
    /// The memory that it needs.
    pub fn memory(&self) -> &MemoryUse {
        &self.0.memory
    }

    /// Notes how many chips its model would fit on. It must not have been cloned yet.
    pub(crate) fn advise_chips(&mut self, chips: Option<usize>) {
        Arc::get_mut(&mut self.0).into_iter().for_each(|image| image.memory.need.chips_that_would_do = chips);
    }

    /// The number of compiled steps. A loop's or a function's count once.
    pub fn step_count(&self) -> usize {
        self.0.code.steps.len()
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("target", &self.0.target)
            .field("steps", &self.step_count())
            .finish()
    }
}

/// Offsets are cut to 32 bits. That only loses anything on a tile far over its memory, which is never run.
pub(super) fn link(graph: &Graph, plan: PlannedCode, memory: MemoryUse) -> Image {
    let placed = plan.placement.blocks.values();
    let blocks: PrimaryMap<_, _> = placed
        .map(|block| (Address { tile: block.tile, offset: block.offset as u32 }, block.bytes as u32))
        .collect();
    let code = plan.code.readdressed(|slot: Slot| match blocks.get(slot.block) {
        Some(&(start, _)) => Address { offset: start.offset.wrapping_add(slot.offset), ..start },
        None => Address { tile: TileId(0), offset: 0 },
    });
    let variables = graph.variables.iter().zip(plan.placement.owners.values().copied());
    Image {
        target: graph.target(),
        replicas: graph.replicas(),
        memory,
        owners: Owners(graph.owners.clone()),
        variables: variables
            .map(|(variable, blocks)| PlacedVariable { name: variable.name.clone(), blocks })
            .collect(),
        blocks,
        initials: plan.initials,
        streams: graph.streams.clone(),
        stream_names: graph.streams.iter().map(|(id, stream)| (stream.name.clone(), id)).collect(),
        program_streams: code.entries.iter().map(|&entry| streams_used(&code, entry)).collect(),
        host_reads: plan.host_reads,
        host_writes: plan.host_writes,
        code,
    }
}

fn streams_used(code: &Code, entry: Span<ControlId>) -> BTreeSet<StreamId> {
    let (mut streams, mut seen, mut pending) = (BTreeSet::new(), HashSet::new(), vec![entry]);
    while let Some(ops) = pending.pop() {
        for op in ops.of(&code.ops) {
            match *op {
                Op::Step(step) => match code.steps[step].action {
                    Action::StreamIn { stream, .. } | Action::StreamOut { stream, .. } => {
                        streams.insert(stream);
                    }
                    _ => {}
                },
                Op::Repeat { body, .. } => pending.push(body),
                Op::While { condition, body, .. } => pending.extend([condition, body]),
                Op::If { then, otherwise, .. } => pending.extend([then, otherwise]),
                Op::Call(body, _) => pending.extend(seen.insert(body).then_some(body)),
                Op::Abort(_) => {}
            }
        }
    }
    streams
}
