//! The compiled form of programs: flat tables that refer to each other by id.
//!
//! The tables are generic over how they address memory: by block while they are planned, and by tile and
//! offset once blocks are allocated.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::Cycles;
use super::ids::{
    CodeletId, ControlId, DownloadId, FieldId, MoveId, Span, StepId, StrideId, TaskId, UploadId, VertexId,
};
use crate::graph::{Access, Codelet, StreamId, VariableId};
use crate::numeric::{Array, DType};
use crate::target::TileId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub tile: TileId,
    pub offset: u32,
}

/// One loop of a strided copy, with its steps in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stride {
    pub count: u32,
    pub from: i32,
    pub to: i32,
}

/// A strided copy of runs of bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Move<F, T = F> {
    pub from: F,
    pub to: T,
    pub run: u32,
    /// Outermost first.
    pub strides: Span<StrideId>,
}

/// Moves between tiles and a flat buffer off the chip: uploads or downloads, as the type of id says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer<I> {
    pub moves: Span<I>,
    pub bytes: usize,
}

/// A tensor that the host reads or writes by name.
pub(crate) struct HostTensor<I> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub transfer: Transfer<I>,
}

/// Values that are loaded before the first run; none means the replica's index.
pub(crate) struct Initial {
    pub values: Option<Array>,
    pub upload: Transfer<UploadId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FieldSlot<A> {
    pub at: A,
    pub bytes: u32,
    pub dtype: DType,
    pub access: Access,
    /// The variable that the field starts in, for traps to name. Meaningless if the field is empty.
    pub variable: VariableId,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct VertexCall {
    pub codelet: CodeletId,
    pub fields: Span<FieldId>,
    /// Where its working memory starts among its task's buffers, and its size.
    pub working_start: u32,
    pub working_bytes: u32,
}

/// One tile's part in a step: moves onto it, its vertices, and moves of its results to their homes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task<A> {
    pub tile: TileId,
    pub gather: Span<MoveId>,
    pub vertices: Span<VertexId>,
    pub scatter: Span<MoveId>,
    /// The exchange buffers and the working memory, which hold nothing before or after the step.
    pub buffer: A,
    pub buffer_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// If `staged`, every task gathers before any scatters; otherwise the tasks are independent.
    /// `work` is a rough count of host cycles.
    Tasks {
        tasks: Span<TaskId>,
        staged: bool,
        work: u64,
    },
    StreamIn {
        stream: StreamId,
        upload: Transfer<UploadId>,
    },
    StreamOut {
        stream: StreamId,
        download: Transfer<DownloadId>,
    },
    AllToAll {
        send: Transfer<DownloadId>,
        receive: Transfer<UploadId>,
        members: usize,
        stride: usize,
    },
    /// Fetches a predicate.
    Test(Transfer<DownloadId>),
    Discard,
}

#[derive(Clone, Debug)]
pub(crate) struct CompiledStep {
    pub name: String,
    /// The op that it works for, among the [owners](super::Owners).
    pub owner: Option<u32>,
    pub action: Action,
    pub cycles: Cycles,
    /// The variables whose old values end here.
    pub born: Vec<VariableId>,
}

/// Control flow.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    Step(StepId),
    Repeat {
        count: u64,
        body: Span<ControlId>,
    },
    While {
        condition: Span<ControlId>,
        test: StepId,
        body: Span<ControlId>,
    },
    If {
        test: StepId,
        then: Span<ControlId>,
        otherwise: Span<ControlId>,
    },
    /// With the shift of its steps' [owners](super::Owners).
    Call(Span<ControlId>, i32),
    Abort(String),
}

pub(crate) struct Code<A = Address> {
    pub entries: Vec<Span<ControlId>>,
    pub ops: PrimaryMap<ControlId, Op>,
    pub steps: PrimaryMap<StepId, CompiledStep>,
    pub tasks: PrimaryMap<TaskId, Task<A>>,
    pub vertices: PrimaryMap<VertexId, VertexCall>,
    pub codelets: PrimaryMap<CodeletId, Arc<dyn Codelet>>,
    pub fields: PrimaryMap<FieldId, FieldSlot<A>>,
    pub moves: PrimaryMap<MoveId, Move<A>>,
    pub uploads: PrimaryMap<UploadId, Move<u32, A>>,
    pub downloads: PrimaryMap<DownloadId, Move<A, u32>>,
    pub strides: PrimaryMap<StrideId, Stride>,
}

impl<A: Copy> Code<A> {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            ops: PrimaryMap::new(),
            steps: PrimaryMap::new(),
            tasks: PrimaryMap::new(),
            vertices: PrimaryMap::new(),
            codelets: PrimaryMap::new(),
            fields: PrimaryMap::new(),
            moves: PrimaryMap::new(),
            uploads: PrimaryMap::new(),
            downloads: PrimaryMap::new(),
            strides: PrimaryMap::new(),
        }
    }

    /// The host memory that its large tables take. A move counts twice, for its message while its step is planned.
    pub fn host_bytes(&self) -> usize {
        size_of_val(self.tasks.as_values_slice())
            + size_of_val(self.vertices.as_values_slice())
            + size_of_val(self.fields.as_values_slice())
            + 2 * size_of_val(self.moves.as_values_slice())
            + size_of_val(self.uploads.as_values_slice())
            + size_of_val(self.downloads.as_values_slice())
            + size_of_val(self.strides.as_values_slice())
    }

    /// The same code with every address rewritten.
    pub fn readdressed<B>(self, new: impl Fn(A) -> B) -> Code<B> {
        let task = |Task { tile, gather, vertices, scatter, buffer, buffer_bytes }| Task {
            tile,
            gather,
            vertices,
            scatter,
            buffer: new(buffer),
            buffer_bytes,
        };
        Code {
            entries: self.entries,
            ops: self.ops,
            steps: self.steps,
            tasks: rewritten(self.tasks, task),
            vertices: self.vertices,
            codelets: self.codelets,
            fields: rewritten(self.fields, |field| field.placed(new(field.at))),
            moves: rewritten(self.moves, |m| m.between(new(m.from), new(m.to))),
            uploads: rewritten(self.uploads, |m| m.between(m.from, new(m.to))),
            downloads: rewritten(self.downloads, |m| m.between(new(m.from), m.to)),
            strides: self.strides,
        }
    }
}

/// Going through a `Vec` lets the new entries take the memory of the old.
fn rewritten<I: EntityRef, T, U>(table: PrimaryMap<I, T>, rewrite: impl Fn(T) -> U) -> PrimaryMap<I, U> {
    Vec::from(table).into_iter().map(rewrite).collect::<Vec<_>>().into()
}

impl<A> FieldSlot<A> {
    /// The same field at another place.
    pub fn placed<B>(&self, at: B) -> FieldSlot<B> {
        FieldSlot { at, bytes: self.bytes, dtype: self.dtype, access: self.access, variable: self.variable }
    }
}

impl<F, T> Move<F, T> {
    /// The same pattern between other places.
    pub fn between<G, U>(&self, from: G, to: U) -> Move<G, U> {
        Move { from, to, run: self.run, strides: self.strides }
    }
}
