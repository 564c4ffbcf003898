//! Regions and their statements.

use std::ops::Range;

use crate::model::tensor::Lifetime;
use crate::model::{Plan, TensorId};

#[derive(Debug)]
pub(in crate::model) struct Structure<'a> {
    pub plan: &'a Plan,
    pub main: Vec<Statement<'a>>,
    /// For each match of the outline, the statements of its first call. One that is never called has none.
    pub functions: Vec<Vec<Statement<'a>>>,
}

#[derive(Debug)]
pub(in crate::model) enum Statement<'a> {
    /// The op at this position of the plan. A branch or a loop has a region for each of its bodies.
    Op { position: usize, bodies: Vec<Structure<'a>> },
    /// A function in place of the ops at these positions.
    Call { function: usize, positions: Range<usize> },
    /// Brings a source to the device, unless an earlier statement has needed it.
    Receive(TensorId),
    /// Sends an anchor to the host.
    Send(TensorId),
    /// Zeroes the state of this lifetime, and then runs the batches of a step or the micro-batches of a batch.
    Repeat { lifetime: Lifetime, count: usize, body: Vec<Statement<'a>> },
}

impl<'a> Structure<'a> {
    pub(super) fn flat(plan: &'a Plan) -> Self {
        let main = (0..plan.order.len()).map(|position| Statement::Op { position, bodies: Vec::new() });
        Self { plan, main: main.collect(), functions: Vec::new() }
    }
}

impl Statement<'_> {
    /// The ops that an op or a call stands for.
    pub fn positions(&self) -> Option<Range<usize>> {
        match self {
            Self::Op { position, .. } => Some(*position..position + 1),
            Self::Call { positions, .. } => Some(positions.clone()),
            Self::Receive(_) | Self::Send(_) | Self::Repeat { .. } => None,
        }
    }
}
