//! What programs mean, on one flat memory in which every element has an address of its own for good.

use std::rc::Rc;
use std::sync::Arc;

use tilewright::DType;

use super::case::Access;
use super::words::{Digest, on_host};

/// The model gives up on a case that runs more steps than this.
pub const FUEL: usize = 20_000;

#[derive(Clone)]
pub(super) struct Vertex {
    pub codelet: Arc<Digest>,
    pub fields: Vec<Vec<usize>>,
}

impl Vertex {
    pub fn uses(&self) -> impl Iterator<Item = (Access, &[usize])> {
        self.codelet.fields.iter().zip(&self.fields).map(|(&(access, _), field)| (access, field.as_slice()))
    }
}

#[derive(Clone)]
pub(super) enum Op {
    Send { from: Vec<usize>, stream: usize },
    Load { stream: usize, to: Vec<usize> },
    Fill { word: u64, to: Vec<usize> },
    Copy { from: Vec<usize>, to: Vec<usize> },
    Execute(Vec<Vertex>),
    Abort,
    Repeat { count: usize, body: Rc<[Op]> },
    If { predicate: usize, then: Vec<Op>, otherwise: Vec<Op> },
    While { condition: Vec<Op>, predicate: usize, body: Vec<Op> },
}

impl Op {
    /// Every address that the op may read, predicates aside.
    pub fn reads(&self) -> Vec<usize> {
        match self {
            Self::Send { from, .. } | Self::Copy { from, .. } => from.clone(),
            Self::Execute(vertices) => {
                let read = vertices.iter().flat_map(Vertex::uses).filter(|used| used.0 != Access::Output);
                read.flat_map(|(_, field)| field).copied().collect()
            }
            Self::Repeat { body, .. } => body.iter().flat_map(Self::reads).collect(),
            Self::If { then: a, otherwise: b, .. } | Self::While { condition: a, body: b, .. } => {
                a.iter().chain(b).flat_map(Self::reads).collect()
            }
            Self::Load { .. } | Self::Fill { .. } | Self::Abort => Vec::new(),
        }
    }
}

/// The data of a circular input stream, by transfer and then by replica.
pub(super) struct Input {
    pub dtype: DType,
    pub transfers: Vec<Vec<Vec<u64>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Aborted,
    OutOfFuel,
}

pub(super) struct Replica<'a> {
    pub memory: Vec<u64>,
    /// The transfers of each output stream so far.
    pub sent: Vec<Vec<Vec<u64>>>,
    index: usize,
    inputs: &'a [Input],
    outputs: &'a [DType],
    taken: Vec<usize>,
    fuel: usize,
}

impl<'a> Replica<'a> {
    pub fn new(index: usize, memory: Vec<u64>, inputs: &'a [Input], outputs: &'a [DType]) -> Self {
        let (sent, taken) = (vec![Vec::new(); outputs.len()], vec![0; inputs.len()]);
        Self { memory, sent, index, inputs, outputs, taken, fuel: FUEL }
    }

    pub fn run(&mut self, ops: &[Op]) -> Result<(), Stop> {
        self.fuel = self.fuel.checked_sub(ops.len() + 1).ok_or(Stop::OutOfFuel)?;
        ops.iter().try_for_each(|op| self.step(op))
    }

    fn step(&mut self, op: &Op) -> Result<(), Stop> {
        match op {
            Op::Send { from, stream } => {
                let words = self.fetch(self.outputs[*stream], from);
                self.sent[*stream].push(words);
            }
            Op::Load { stream, to } => {
                let transfers = &self.inputs[*stream].transfers;
                self.write(to, &transfers[self.taken[*stream] % transfers.len()][self.index]);
                self.taken[*stream] += 1;
            }
            Op::Fill { word, to } => self.write(to, &vec![*word; to.len()]),
            Op::Copy { from, to } => self.write(to, &self.read(from)),
            Op::Execute(vertices) => {
                for Vertex { codelet, fields } in vertices {
                    let mut contents: Vec<_> = fields.iter().map(|field| self.read(field)).collect();
                    codelet.apply(&mut contents);
                    fields.iter().zip(&contents).for_each(|(field, words)| self.write(field, words));
                }
            }
            Op::Abort => return Err(Stop::Aborted),
            Op::Repeat { count, body } => (0..*count).try_for_each(|_| self.run(body))?,
            Op::If { predicate, then, otherwise } => {
                self.run(if self.memory[*predicate] != 0 { then } else { otherwise })?
            }
            Op::While { condition, predicate, body } => {
                self.run(condition)?;
                while self.memory[*predicate] != 0 {
                    self.run(body)?;
                    self.run(condition)?;
                }
            }
        }
        Ok(())
    }

    /// The elements as the host receives them.
    pub fn fetch(&self, dtype: DType, addresses: &[usize]) -> Vec<u64> {
        addresses.iter().map(|&address| on_host(dtype, self.memory[address])).collect()
    }

    fn read(&self, addresses: &[usize]) -> Vec<u64> {
        addresses.iter().map(|&address| self.memory[address]).collect()
    }

    pub fn write(&mut self, addresses: &[usize], words: &[u64]) {
        addresses.iter().zip(words).for_each(|(&address, &word)| self.memory[address] = word);
    }
}
