//! Finds the tensors that have the same bits on all replicas.
//!
//! Everything starts as equal, apart from per-replica inputs and the seed, and differences spread from there.
//! An op that writes differing values into a weight makes that weight differ for all its readers, the earlier ones
//! too, since they read it again in the next batch. Each tensor turns at most once, so this takes linear time.

use super::operator::AcrossReplicas;
use super::ops::Body;
use super::passes::Readers;
use super::{Model, Op, OpKind, Options, Origin, TensorId};

/// Which of a replica's two generator states an op uses. Without management there is only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Identical,
    Differing,
}

/// Whether an op may advance the workers' generators.
pub(super) fn uses_generators(model: &Model, op: &Op, options: &Options) -> bool {
    let traits = op.traits();
    let rounds =
        op.inputs.iter().chain(&op.outputs).any(|&tensor| model.info(tensor).dtype().narrow().is_some());
    let within = |body: &Body| body.model().ops().any(|op| uses_generators(body.model(), op, options));
    traits.draws
        || op.kind.bodies().iter().any(within)
        || options.is_stochastic() && !traits.view && (rounds || matches!(op.kind, OpKind::Custom(_)))
}

/// For each tensor, whether replicas may disagree about it.
pub(super) fn differing_tensors(model: &Model, options: &Options) -> Vec<bool> {
    let mut differing = vec![false; model.tensors.len()];
    if options.replicas == 1 {
        return differing;
    }
    let written = |op: &Op| -> Vec<TensorId> {
        // A collective gives all replicas its one result, whatever they put in.
        let spreads = op.traits().replicas != AcrossReplicas::Equal;
        op.outputs.iter().copied().chain(op.modified()).filter(|_| spreads).collect()
    };
    let inputs = model.tensors.iter().filter(|info| info.origin == Origin::Input).map(|info| info.id);
    let mut turned: Vec<_> = inputs.chain(model.seed).collect();
    for op in model.ops() {
        let unprotected = !options.is_managed() && uses_generators(model, op, options);
        if unprotected || op.traits().replicas == AcrossReplicas::Differing {
            turned.extend(written(op));
        }
    }
    let (readers, mut reached) = (Readers::new(model), vec![false; model.ops.len()]);
    while let Some(tensor) = turned.pop() {
        if !std::mem::replace(&mut differing[tensor.index()], true) {
            for op in
                readers.of(tensor).iter().filter(|op| !std::mem::replace(&mut reached[op.index()], true))
            {
                turned.extend(written(&model.ops[op.index()]));
            }
        }
    }
    differing
}
