//! The compiled form of programs: flat tables that refer to each other by index.
//!
//! The tables are generic over how they address memory: by block while they are planned, and by tile and
//! offset once blocks are allocated.

use std::ops::Range;
use std::sync::Arc;

use super::Cycles;
use crate::graph::{Access, Codelet, VariableId};
use crate::numeric::DType;
use crate::target::TileId;

/// A range of one of the tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// What has been added to `table` since it had `start` entries.
    pub fn since<T>(start: usize, table: &[T]) -> Self {
        Self { start: start as u32, end: table.len() as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn of<T>(self, table: &[T]) -> &[T] {
        &table[self.range()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub tile: TileId,
    pub offset: u32,
}

/// One loop of a strided copy, with its steps in bytes.
#[derive(Clone, Copy, Debug)]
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
    pub strides: Span,
}

/// Moves between tiles and a flat buffer off the chip.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// In `uploads` or `downloads`, as the use implies.
    pub moves: Span,
    pub bytes: usize,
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
    pub codelet: u32,
    pub fields: Span,
}

/// One tile's part in a step: moves onto it, its vertices, and moves of its results to their homes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task<A> {
    pub tile: TileId,
    pub gather: Span,
    pub vertices: Span,
    pub scatter: Span,
    /// The exchange buffers, which hold nothing before or after the step.
    pub buffer: A,
    pub buffer_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// If `staged`, every task gathers before any scatters; otherwise the tasks are independent.
    /// `work` is a rough count of host cycles.
    Tasks {
        tasks: Span,
        staged: bool,
        work: u64,
    },
    StreamIn {
        stream: usize,
        upload: Transfer,
    },
    StreamOut {
        stream: usize,
        download: Transfer,
    },
    AllToAll {
        send: Transfer,
        receive: Transfer,
        members: usize,
        stride: usize,
    },
    /// Fetches a predicate.
    Test(Transfer),
    Discard,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub name: String,
    pub action: Action,
    pub cycles: Cycles,
    /// The variables whose old values end here.
    pub born: Vec<VariableId>,
}

/// Control flow. Spans are sequences of ops, and the other numbers index `steps`.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    Step(usize),
    Repeat { count: u64, body: Span },
    While { condition: Span, test: usize, body: Span },
    If { test: usize, then: Span, otherwise: Span },
    Call(Span),
    Abort(String),
}

pub(crate) struct Code<A = Address> {
    pub entries: Vec<Span>,
    pub ops: Vec<Op>,
    pub steps: Vec<Step>,
    pub tasks: Vec<Task<A>>,
    pub vertices: Vec<VertexCall>,
    pub codelets: Vec<Arc<dyn Codelet>>,
    pub fields: Vec<FieldSlot<A>>,
    pub moves: Vec<Move<A>>,
    pub uploads: Vec<Move<u32, A>>,
    pub downloads: Vec<Move<A, u32>>,
    pub strides: Vec<Stride>,
}

impl<A: Copy> Code<A> {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            ops: Vec::new(),
            steps: Vec::new(),
            tasks: Vec::new(),
            vertices: Vec::new(),
            codelets: Vec::new(),
            fields: Vec::new(),
            moves: Vec::new(),
            uploads: Vec::new(),
            downloads: Vec::new(),
            strides: Vec::new(),
        }
    }

    /// The host memory that its large tables take. A move counts twice, for its message while its step is planned.
    pub fn host_bytes(&self) -> usize {
        size_of_val(&self.tasks[..])
            + size_of_val(&self.vertices[..])
            + size_of_val(&self.fields[..])
            + 2 * size_of_val(&self.moves[..])
            + size_of_val(&self.uploads[..])
            + size_of_val(&self.downloads[..])
            + size_of_val(&self.strides[..])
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
        let field = |FieldSlot { at, bytes, dtype, access, variable }| FieldSlot {
            at: new(at),
            bytes,
            dtype,
            access,
            variable,
        };
        Code {
            entries: self.entries,
            ops: self.ops,
            steps: self.steps,
            tasks: self.tasks.into_iter().map(task).collect(),
            vertices: self.vertices,
            codelets: self.codelets,
            fields: self.fields.into_iter().map(field).collect(),
            moves: self.moves.into_iter().map(|m| m.between(new(m.from), new(m.to))).collect(),
            uploads: self.uploads.into_iter().map(|m| m.between(m.from, new(m.to))).collect(),
            downloads: self.downloads.into_iter().map(|m| m.between(new(m.from), m.to)).collect(),
            strides: self.strides,
        }
    }
}

impl<F, T> Move<F, T> {
    /// The same pattern between other places.
    pub fn between<G, U>(&self, from: G, to: U) -> Move<G, U> {
        Move { from, to, run: self.run, strides: self.strides }
    }
}
