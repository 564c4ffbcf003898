//! Decides what is sent to the host for each anchor, and when.

use crate::error::{Error, Result};
use crate::model::ir::Phase;
use crate::model::ops::{Accumulate, Duplicate};
use crate::model::tensor::Lifetime;
use crate::model::{Anchor, Model, Options, TensorId};
use crate::numeric::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Timing {
    /// As soon as it is made, so that its memory can be used again.
    AtOnce,
    /// Likewise, but only in the last of every so many batches.
    Every(usize),
    EndOfStep,
}

#[derive(Clone, Debug)]
pub(in crate::model) struct Readback {
    pub anchor: TensorId,
    /// The tensor that is sent: the anchor, a copy of it, or its sum.
    pub source: TensorId,
    pub timing: Timing,
    /// How many batches, and how many micro-batches of each, are sent.
    pub counts: [usize; 2],
}

pub(in crate::model) fn add_readbacks(model: &mut Model, options: &Options) -> Result<Vec<Readback>> {
    let changing = changing_tensors(model);
    let (batches, accumulation) = (options.batches, model.accumulation.unwrap_or(1));
    let mut readbacks = Vec::new();
    for (anchor, kind) in model.anchors.clone() {
        let info = model.info(anchor).clone();
        let micro_batches = if model.phase_of(anchor) == Phase::MicroBatch { accumulation } else { 1 };
        let (timing, counts) = match kind {
            Anchor::Final if batches * accumulation == 1 && !info.is_stored() => (Timing::AtOnce, [1, 1]),
            Anchor::Final | Anchor::Sum => (Timing::EndOfStep, [1, 1]),
            Anchor::All | Anchor::EveryN(1) => (Timing::AtOnce, [batches, micro_batches]),
            Anchor::EveryN(n) if batches.is_multiple_of(n) => {
                (Timing::Every(n), [batches / n, micro_batches])
            }
            Anchor::EveryN(n) => {
                let cause = format!("{n} does not divide the {batches} batches of a step");
                return Err(Error::invalid(format!("anchor '{}'", info.label()), cause));
            }
        };
        let source = match kind {
            Anchor::Sum => {
                let dtype = if info.dtype().is_float() { DType::F32 } else { info.dtype() };
                let sum = model.add_state(
                    format!("sum of {}", info.label()),
                    info.ty.with_dtype(dtype),
                    Some(anchor),
                )?;
                model.tensors[sum.index()].lifetime = Lifetime::Step;
                model.apply(Accumulate, &[sum, anchor])?;
                sum
            }
            Anchor::Final if info.is_stored() => anchor,
            // As an op, the copy is ordered before the update like any other reader.
            _ if changing[anchor.index()] => model.apply(Duplicate, &[anchor])?,
            _ => anchor,
        };
        readbacks.push(Readback { anchor, source, timing, counts });
    }
    Ok(readbacks)
}

/// Marks the tensors that an op changes, and their views.
fn changing_tensors(model: &Model) -> Vec<bool> {
    let mut changing = vec![false; model.tensors.len()];
    model.ops().flat_map(|op| op.modified()).for_each(|tensor| changing[tensor.index()] = true);
    for op in model.ops().filter(|op| op.traits().view || !op.traits().modifies.is_empty()) {
        if op.inputs.iter().any(|input| changing[input.index()]) {
            op.outputs.iter().for_each(|output| changing[output.index()] = true);
        }
    }
    changing
}
