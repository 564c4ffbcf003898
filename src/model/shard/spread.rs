//! Gives each forward op a chip.
//!
//! The chips take runs of ops in the model's order. Of the cuts that leave every chip room, it takes the one whose
//! busiest chip has least to do. If no cut leaves room, it takes the one whose fullest chip holds least.

use std::collections::{HashMap, HashSet};

use crate::error::{Error, Result};
use crate::model::ir::Role;
use crate::model::options::MAX_CHIPS;
use crate::model::recompute::Activations;
use crate::model::{Model, Op, Options, Origin, TensorId};

/// The share of a chip that weights, state and activations may take, which leaves room for code and buffers.
const ROOMY_SHARE: f64 = 0.58;
/// About what the syncs and exchanges of any op take.
const OP_CYCLES: u64 = 500;
/// Recomputing leaves about one byte of activations in so many.
const RECOMPUTED_BYTES_PER_BYTE: u64 = 3;

pub(in crate::model) fn spread(model: &mut Model, options: &Options) -> Result<()> {
    if options.chips == 1 {
        model.ops.iter_mut().for_each(|op| op.place.chip = None);
        return Ok(());
    }
    let forward = Vec::from_iter(model.ops().filter(|op| op.place.role == Role::Forward));
    let chips = match forward.iter().filter_map(|op| Some((op.place.chip?, op))).max_by_key(|(chip, _)| *chip)
    {
        Some((last, op)) if last >= options.chips => {
            let cause = format!("it is marked for chip {last}, but the chips are 0 to {}", options.chips - 1);
            return Err(Error::invalid(op.describe(), cause));
        }
        Some(_) => as_marked(&forward),
        None => Costs::of(model, &forward, options).balanced(options.chips),
    };
    for (op, chip) in Vec::from_iter(forward.into_iter().map(Op::id)).into_iter().zip(chips) {
        model.ops[op.index()].place.chip = Some(chip);
    }
    // A gradient is worked out where its op's activations are. The stages settle the chips of the update.
    for index in 0..model.ops.len() {
        model.ops[index].place.chip = match model.ops[index].place.role {
            Role::Forward => model.ops[index].place.chip,
            Role::Backward(of) => model.ops[of.index()].place.chip,
            Role::Update => None,
        };
    }
    Ok(())
}

/// An op without a mark goes with the last one before it that has one.
fn as_marked(forward: &[&Op]) -> Vec<usize> {
    let chips = forward.iter().scan(0, |last, op| {
        *last = op.place.chip.unwrap_or(*last);
        Some(*last)
    });
    chips.collect()
}

/// The fewest chips, beyond those of `options`, on which every chip would have room.
pub(in crate::model) fn chips_that_would_do(model: &Model, options: &Options) -> Option<usize> {
    let forward = Vec::from_iter(model.ops().filter(|op| op.place.role == Role::Forward));
    let costs = Costs::of(model, &forward, options);
    (options.chips + 1..=MAX_CHIPS).find(|&chips| costs.deal(chips, costs.room, u64::MAX).is_some())
}

struct Cost {
    /// Whether it must be on the chip of the op before it.
    is_tied: bool,
    cycles: u64,
    /// The bytes that it makes and the backward pass reads.
    saved: u64,
    /// The bytes that it reads and makes, other than sources.
    working: u64,
    /// The weights and constants that it reads, themselves or through views.
    sources: Vec<TensorId>,
}

struct Costs {
    ops: Vec<Cost>,
    /// The bytes that each source takes on a chip, with its gradient and its optimiser's state.
    bytes: HashMap<TensorId, u64>,
    room: u64,
    pipeline: bool,
}

impl Costs {
    fn of(model: &Model, forward: &[&Op], options: &Options) -> Self {
        let size = |tensor: &TensorId| model.info(*tensor).ty.bytes() as u64;
        let is_held =
            |tensor: &TensorId| matches!(model.info(*tensor).origin, Origin::Weight(_) | Origin::Constant(_));
        let mut bytes: HashMap<_, _> = model
            .tensors
            .iter()
            .filter(|info| is_held(&info.id))
            .map(|info| (info.id, size(&info.id)))
            .collect();
        let states = model.tensors.iter().filter_map(|info| Some((info.like?, size(&info.id))));
        let gradients =
            model.ops().filter_map(|op| op.modified().next()).map(|weight| (weight, size(&weight)));
        for (weight, further) in states.chain(gradients) {
            bytes.entry(weight).and_modify(|bytes| *bytes += further);
        }

        let (target, mut viewed) = (options.target, HashMap::<TensorId, Vec<TensorId>>::new());
        let (tiles, saved) = (target.tiles() as u64, Activations::of(model, forward).saved);
        let ops = forward.iter().zip(saved).map(|(op, saved)| {
            let behind = |input: &TensorId| {
                if is_held(input) { Some(vec![*input]) } else { viewed.get(input).cloned() }
            };
            let behind = Vec::from_iter(op.inputs.iter().map(behind));
            let computed = op
                .inputs
                .iter()
                .zip(&behind)
                .filter(|(_, sources)| sources.is_none())
                .map(|(input, _)| input);
            let working: u64 = computed.chain(&op.outputs).map(size).sum();
            let (is_free, sources) =
                (behind.iter().all(Option::is_some), Vec::from_iter(behind.into_iter().flatten().flatten()));
            if op.traits().view && is_free {
                viewed.extend(op.outputs.iter().map(|&output| (output, sources.clone())));
                return Cost { is_tied: false, cycles: 0, saved: 0, working: 0, sources: Vec::new() };
            }
            if op.traits().view {
                return Cost { is_tied: false, cycles: 0, saved: 0, working: 0, sources };
            }
            let dtype = op.inputs.first().map_or(options.partials, |&input| model.info(input).dtype());
            let products = model.multiply_adds(op) / (tiles * target.matrix_rate(dtype, options.partials));
            let saved = if options.recompute { saved / RECOMPUTED_BYTES_PER_BYTE } else { saved };
            Cost { is_tied: false, cycles: OP_CYCLES + products + working / tiles, saved, working, sources }
        });
        let room = (ROOMY_SHARE * tiles as f64 * options.room() as f64) as u64;
        // A node that changes a weight as it goes, as batch normalisation does, is not cut.
        let (mut ops, mut start) = (Vec::from_iter(ops), 0);
        for node in forward.chunk_by(|a, b| a.name.is_some() && a.name == b.name) {
            let is_tied = node.iter().any(|op| op.modified().next().is_some());
            ops[start + 1..start + node.len()].iter_mut().for_each(|op| op.is_tied = is_tied);
            start += node.len();
        }
        Self { ops, bytes, room, pipeline: options.pipeline }
    }

    /// Fills one chip after another up to these limits, and gives each op's chip if they all find one.
    fn deal(&self, chips: usize, most_bytes: u64, most_cycles: u64) -> Option<Vec<usize>> {
        let (mut dealt, mut ops) = (Vec::new(), self.ops.iter().peekable());
        for chip in 0..chips {
            let under_way = if self.pipeline { 2 * (chips - 1 - chip) as u64 + 1 } else { 1 };
            let (mut held, mut bytes, mut working, mut cycles) = (HashSet::new(), 0u64, 0, 0u64);
            while let Some(op) = ops.peek() {
                let new =
                    op.sources.iter().filter(|&&source| held.insert(source)).map(|source| self.bytes[source]);
                bytes += new.sum::<u64>() + op.saved * under_way;
                (working, cycles) = (op.working.max(working), cycles.saturating_add(op.cycles));
                if !op.is_tied && (bytes + working > most_bytes || cycles > most_cycles) {
                    break;
                }
                dealt.push(chip);
                ops.next();
            }
        }
        ops.peek().is_none().then_some(dealt)
    }

    fn balanced(&self, chips: usize) -> Vec<usize> {
        let bytes = least(|bytes| self.deal(chips, bytes, u64::MAX).is_some()).max(self.room);
        let cycles = least(|cycles| self.deal(chips, bytes, cycles).is_some());
        self.deal(chips, bytes, cycles).expect("the search has found that these limits do")
    }
}

/// The least number that is enough, given that the greatest is.
fn least(is_enough: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, u64::MAX);
    while low < high {
        let middle = low.midpoint(high);
        if is_enough(middle) { high = middle } else { low = middle + 1 }
    }
    high
}
