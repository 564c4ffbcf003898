//! Patterns that need no arithmetic.

use std::collections::HashMap;

use crate::model::operator::Idle;
use crate::model::ops::{Identity, Reshape, Transpose};
use crate::model::{Model, Op, OpId, OpKind, Options, Origin, TensorId};
use crate::numeric::Overflow;

/// Equal constants of up to this many elements are merged. A function then uses the one copy, and does not
/// take it as an argument.
const MERGED_ELEMENTS: usize = 8;

/// Rewires the ops, and gives those that nothing reads any more.
///
/// One sweep is enough, since each op's inputs are simplified before it.
pub(in crate::model) fn simplify(model: &mut Model, options: &Options) -> Vec<OpId> {
    let (anchored, pinned) = (model.anchor_flags(), model.pinned_flags());
    let (mut replacements, mut bypassed) = (merged_constants(model), Vec::new());
    for index in model.ops().map(|op| op.id.index()).collect::<Vec<_>>() {
        model.ops[index].inputs.iter_mut().for_each(|input| *input = replacements[input.index()]);
        if let Some((kind, input)) = joined(model, &model.ops[index], &pinned) {
            (model.ops[index].kind, model.ops[index].inputs) = (kind, vec![input]);
        }
        if changes_nothing(model, &model.ops[index], options) {
            let op = &mut model.ops[index];
            op.kind = Identity.into();
            if !pinned[index] && !anchored[op.outputs[0].index()] {
                bypassed.push(op.id);
                replacements[op.outputs[0].index()] = op.inputs[0];
            }
        }
    }
    bypassed
}

fn merged_constants(model: &Model) -> Vec<TensorId> {
    let mut first = HashMap::new();
    let merged = model.tensors.iter().map(|info| match &info.origin {
        Origin::Constant(values) if values.len() <= MERGED_ELEMENTS => {
            *first.entry(values).or_insert(info.id)
        }
        _ => info.id,
    });
    merged.collect()
}

/// One view, and its input, that does the work of `op` and of the view before it.
fn joined(model: &Model, op: &Op, pinned: &[bool]) -> Option<(OpKind, TensorId)> {
    let earlier = &model.ops[model.info(*op.inputs.first()?).producer()?.index()];
    let kind = match (&earlier.kind, &op.kind) {
        _ if pinned[earlier.id.index()] => return None,
        (OpKind::Reshape(_), OpKind::Reshape(Reshape { shape })) => Reshape { shape: shape.clone() }.into(),
        (OpKind::Transpose(first), OpKind::Transpose(second)) => {
            Transpose { order: second.order.iter().map(|&axis| first.order[axis]).collect() }.into()
        }
        _ => return None,
    };
    Some((kind, earlier.inputs[0]))
}

fn changes_nothing(model: &Model, op: &Op, options: &Options) -> bool {
    let ([input], [output]) = (&op.inputs[..], &op.outputs[..]) else { return false };
    let dtype = model.info(*input).dtype();
    // A kernel stores its result, and the other overflow modes do not store an infinity in a narrow type.
    let stores_all = dtype.narrow().is_none() || options.engine.overflow == Overflow::Infinity;
    model.info(*input).ty == model.info(*output).ty
        && match op.operator().idle() {
            Idle::Never => false,
            Idle::Always => true,
            Idle::ButForStoring => stores_all,
            Idle::ButForStoringAndReplicas => stores_all && options.replicas == 1,
        }
}
