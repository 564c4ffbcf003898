//! Checks a sharding against its model, and shares no logic with what made it.
//!
//! - Every op that computes is in exactly one stage.
//! - A weight or a state is held by one chip, and whatever else a stage reads it makes itself or is sent.
//! - A transfer leaves a stage before the one that it reaches.
//! - Following the timetable, each stage finds its own micro-batch's values in its stashes.

use std::collections::{HashMap, HashSet};

use super::Sharding;
use crate::error::{Error, Result};
use crate::model::ir::Phase;
use crate::model::{Model, Origin};

/// Enough ticks for any pipeline to fill, and for its stashes to come round.
const TICKS_FOLLOWED: usize = 1024;

pub(in crate::model) fn verify(model: &Model, sharding: &Sharding) -> Result<()> {
    flow(model, sharding)
        .and_then(|()| stashes(model, sharding))
        .map_err(|cause| Error::BadPlan { step: "sharding".into(), cause })
}

fn flow(model: &Model, sharding: &Sharding) -> Result<(), String> {
    let Sharding { stages, transfers, .. } = sharding;
    for op in model.ops().filter(|op| !op.traits().view) {
        let count = stages.iter().filter(|stage| stage.model.lists(op.id)).count();
        if count != 1 {
            return Err(format!("{} is in {count} stages", op.describe()));
        }
    }
    let arriving: HashSet<_> = transfers.iter().map(|transfer| (transfer.to, transfer.tensor)).collect();
    let (mut holders, mut takers) = (HashMap::new(), HashMap::new());
    for (number, stage) in stages.iter().enumerate() {
        let read = stage.model.ops().flat_map(|op| &op.inputs).chain(&stage.results);
        for &tensor in read.filter(|&&tensor| !arriving.contains(&(number, tensor))) {
            let info = stage.model.info(tensor);
            let is_there = match info.origin {
                Origin::Constant(_) => true,
                Origin::Op(op) => stage.model.lists(op),
                Origin::Weight(_) | Origin::State => {
                    *holders.entry(tensor).or_insert(stage.slot.chip) == stage.slot.chip
                }
                Origin::Input | Origin::BroadcastInput => *takers.entry(tensor).or_insert(number) == number,
            };
            if !is_there {
                return Err(format!(
                    "stage {number} reads '{}', which it neither has nor is sent",
                    info.label()
                ));
            }
        }
    }
    let when = |stage: usize| (stages[stage].slot.phase, stages[stage].slot.tick);
    match transfers.iter().find(|transfer| when(transfer.from) >= when(transfer.to)) {
        Some(late) => {
            let (name, [from, to]) =
                (model.info(late.tensor).label(), [late.from, late.to].map(|it| stages[it].slot));
            Err(format!("'{name}' is sent in {from:?}, too late to be read in {to:?}"))
        }
        None => Ok(()),
    }
}

fn stashes(model: &Model, sharding: &Sharding) -> Result<(), String> {
    let Sharding { stages, transfers, .. } = sharding;
    let mut varies =
        Vec::from_iter(model.tensors.iter().map(|info| info.is_input() || Some(info.id) == model.seed));
    for op in model.ops() {
        let any = op.inputs.iter().any(|input| varies[input.index()]);
        op.outputs.iter().for_each(|output| varies[output.index()] = any);
    }
    let followed = Vec::from_iter(
        transfers
            .iter()
            .filter(|it| varies[it.tensor.index()] && stages[it.to].slot.phase == Phase::MicroBatch),
    );
    let places = Vec::from_iter(
        followed
            .iter()
            .map(|it| if it.depth == 1 { 1 } else { sharding.stash_places(stages[it.to].slot.chip) }),
    );
    let mut held = HashMap::new();
    for tick in sharding.timetable().take(TICKS_FOLLOWED) {
        for job in &tick {
            for (index, transfer) in followed.iter().enumerate().filter(|(_, it)| it.to == job.stage) {
                if held.get(&(index, job.micro_batch % places[index])) != Some(&job.micro_batch) {
                    let (name, batch) = (model.info(transfer.tensor).label(), job.micro_batch);
                    return Err(format!(
                        "stage {} does not find micro-batch {batch} in the stash of '{name}'",
                        job.stage
                    ));
                }
            }
        }
        for job in &tick {
            let leaving = (0..followed.len()).filter(|&index| followed[index].from == job.stage);
            held.extend(leaving.map(|index| ((index, job.micro_batch % places[index]), job.micro_batch)));
        }
    }
    Ok(())
}
