//! Recomputation: the backward pass works an activation out again, where it would have been kept.
//!
//! The forward ops are cut into segments, as the model marks them or by size. What one segment hands to another is kept.
//! Whatever else the backward pass reads is made again from those, by copies of the ops. A copy of a random op reads
//! the same seed, and so draws the same mask.

use std::collections::HashMap;

use super::ir::Role;
use super::{Model, Op, OpId, Options, TensorId};
use crate::error::Result;

/// More segments than this are not tried. The best number is about the root of that of the layers.
const MOST_SEGMENTS: u64 = 256;

pub(super) fn recompute(model: &mut Model, options: &Options) -> Result<()> {
    let Some(first) = model.ops().find(|op| op.place.role != Role::Forward).map(Op::id) else {
        return Ok(());
    };
    let forward = Vec::from_iter(model.ops().take_while(|op| op.id < first));
    let segments = match forward.iter().any(|op| op.place.segment.is_some()) {
        true => forward.iter().map(|op| op.place.segment).collect(),
        false if options.recompute => Activations::of(model, &forward).segments(&forward, options),
        false => return Ok(()),
    };
    let mut copier = Copier { makers: remade(model, &forward, &segments), copies: HashMap::new() };
    // Each op must stand after those that it reads, so all from the backward pass on are listed again.
    let later = Vec::from_iter(model.ops().skip(forward.len()).cloned());
    model.remove(later.iter().map(Op::id).collect());
    let mut relisted = HashMap::new();
    for mut op in later {
        if op.place.role != Role::Forward {
            op.inputs = op.inputs.iter().map(|&input| copier.copy(model, input)).collect::<Result<_>>()?;
        }
        relisted.insert(op.id, model.list_again(op));
    }
    for id in model.constraints.iter_mut().flat_map(|(first, then)| [first, then]) {
        *id = relisted.get(id).copied().unwrap_or(*id);
    }
    Ok(())
}

/// The tensors that are not kept, each with its op.
fn remade(model: &Model, forward: &[&Op], segments: &[Option<u32>]) -> HashMap<TensorId, OpId> {
    let (mut makers, mut homes) = (HashMap::new(), HashMap::new());
    for (op, &segment) in forward.iter().zip(segments) {
        let home = (segment, op.place.chip);
        for input in op.inputs.iter().filter(|input| homes.get(*input).is_some_and(|other| *other != home)) {
            makers.remove(input);
        }
        // State, such as the seed, moves on during the step.
        let reads_state = op.inputs.iter().any(|&input| model.info(input).origin == super::Origin::State);
        if segment.is_some() && op.traits().pure && !reads_state {
            makers.extend(op.outputs.iter().map(|&output| (output, op.id)));
            homes.extend(op.outputs.iter().map(|&output| (output, home)));
        }
    }
    makers
}

struct Copier {
    makers: HashMap<TensorId, OpId>,
    copies: HashMap<TensorId, TensorId>,
}

impl Copier {
    /// What the backward pass reads in place of a tensor.
    fn copy(&mut self, model: &mut Model, tensor: TensorId) -> Result<TensorId> {
        let mut open = vec![tensor];
        while let Some(&next) = open.last() {
            let is_due =
                |tensor: &TensorId| self.makers.contains_key(tensor) && !self.copies.contains_key(tensor);
            if !is_due(&next) {
                open.pop();
                continue;
            }
            let op = model.ops[self.makers[&next].index()].clone();
            if op.inputs.iter().any(is_due) {
                open.extend(op.inputs.iter().copied().filter(is_due));
                continue;
            }
            let inputs = Vec::from_iter(
                op.inputs.iter().map(|input| self.copies.get(input).unwrap_or(input)).copied(),
            );
            let name = op.name.as_ref().map(|name| format!("{name}/recomputed").into());
            let place = super::ir::Place { role: Role::Backward(op.id), ..op.place };
            let outer =
                (std::mem::replace(&mut model.node, name), std::mem::replace(&mut model.place, place));
            let outputs = model.add_op(op.kind, &inputs);
            (model.node, model.place) = outer;
            let pairs = op.outputs.into_iter().zip(outputs?);
            self.copies.extend(pairs.filter(|(original, _)| self.makers.contains_key(original)));
        }
        Ok(self.copies.get(&tensor).copied().unwrap_or(tensor))
    }
}

/// Bytes, for each position among the forward ops.
pub(super) struct Activations {
    /// What its op makes and the backward pass reads.
    pub saved: Vec<u64>,
    /// What is made up to it and read by a later forward op.
    crossing: Vec<u64>,
}

impl Activations {
    pub fn of(model: &Model, forward: &[&Op]) -> Self {
        // A view keeps what it views.
        let mut is_saved = vec![false; model.tensors.len()];
        for op in model.ops().rev() {
            let is_viewed = op.traits().view && op.outputs.iter().any(|output| is_saved[output.index()]);
            if is_viewed || op.place.role != Role::Forward {
                op.inputs.iter().for_each(|input| is_saved[input.index()] = true);
            }
        }
        let mut last_read = vec![0; model.tensors.len()];
        for (position, op) in forward.iter().enumerate().rev() {
            let views = op.outputs.iter().filter(|_| op.traits().view);
            let until = views.map(|output| last_read[output.index()]).fold(position, usize::max);
            op.inputs.iter().for_each(|input| last_read[input.index()] = until.max(last_read[input.index()]));
        }
        let (mut saved, mut freed, mut crossing) =
            (vec![0; forward.len()], vec![0; forward.len()], Vec::new());
        let mut live = 0;
        for (position, op) in forward.iter().enumerate() {
            for output in op.outputs.iter().filter(|_| !op.traits().view) {
                let bytes = model.info(*output).ty.bytes() as u64;
                saved[position] += if is_saved[output.index()] { bytes } else { 0 };
                freed[last_read[output.index()].max(position)] += bytes;
                live += bytes;
            }
            live -= freed[position];
            crossing.push(live);
        }
        Self { saved, crossing }
    }

    /// The segment of each op. Each chip's ops are cut by themselves, and the last of all are needed again at once, so
    /// they are left alone.
    fn segments(&self, forward: &[&Op], options: &Options) -> Vec<Option<u32>> {
        let mut segments = Vec::new();
        for run in forward.chunk_by(|a, b| a.place.chip == b.place.chip) {
            let ops = segments.len()..segments.len() + run.len();
            let total: u64 = self.saved[ops.clone()].iter().sum();
            // In a pipeline, what is kept is kept for every batch that is under way.
            let under_way =
                if options.pipeline { 2 * (options.chips - 1 - run[0].place.chip()) + 1 } else { 1 };
            let counts = std::iter::successors(Some(1), |count| Some(count + 1 + count / 4));
            let choices = counts
                .take_while(|&count| count <= MOST_SEGMENTS)
                .map(|count| self.cut(ops.clone(), total / count));
            let best = choices.min_by_key(|(_, [kept, largest])| kept * under_way as u64 + largest);
            for end in best.map(|(ends, _)| ends).unwrap_or_default() {
                segments.resize(end, (end < forward.len()).then_some(end as u32));
            }
        }
        segments
    }

    /// The ends of segments that save about `budget` each, the bytes that are kept between them, and those of the largest.
    fn cut(&self, ops: std::ops::Range<usize>, budget: u64) -> (Vec<usize>, [u64; 2]) {
        let (mut ends, mut start, [mut kept, mut largest]) = (Vec::new(), ops.start, [0, 0]);
        while start < ops.end {
            let sums = self.saved[start..ops.end].iter().scan(0, |sum, bytes| {
                *sum += bytes;
                Some(*sum)
            });
            let mut within = Vec::from_iter(
                (start + 1..).zip(sums).take_while(|&(end, sum)| sum <= budget || end == start + 1),
            );
            // It ends where least is live, once it is half full.
            let fullest = *within.last().expect("a segment has an op");
            within.retain(|&(_, sum)| 2 * sum >= fullest.1);
            let narrowest = within.into_iter().rev().min_by_key(|&(end, _)| self.crossing[end - 1]);
            let (end, sum) = narrowest.filter(|_| fullest.0 < ops.end).unwrap_or(fullest);
            kept += if end < ops.end { self.crossing[end - 1] } else { 0 };
            (start, largest) = (end, sum.max(largest));
            ends.push(end);
        }
        (ends, [kept, largest])
    }
}
