//! The ways in which a case may get simpler. Many results are not valid, which the oracle finds out.

use tilewright::DType;

use super::case::{Case, Feature, NodeCase, Part, first_operand};
use super::generate::{Aim, Generator, Scope};
use super::problem::operator;
use crate::data::Kind;
use crate::importer::case::{Attribute, Elements, Source};
use crate::importer::draw::Steer;
use crate::importer::simpler;

/// Fresh nodes that are drawn in search of smaller ones.
const DRAWS: usize = 600;

fn retyped(case: &Case, from: DType, to: DType) -> Case {
    case.edited(|node| {
        node.inputs.iter_mut().flatten().filter(|it| it.dtype == from).for_each(|it| it.dtype = to)
    })
}

fn tidy(node: &mut NodeCase) {
    while node.inputs.last() == Some(&None) {
        node.inputs.pop();
    }
    while node.outputs.last() == Some(&false) {
        node.outputs.pop();
    }
}

pub(super) fn without(case: &Case, feature: &Feature) -> Case {
    if feature.part == Part::Type {
        let node = case.nodes.iter().find(|node| node.operator == feature.operator);
        return retyped(case, node.and_then(first_operand).map_or(DType::F32, |it| it.dtype), DType::F32);
    }
    case.edited(|node| {
        match feature.part {
            _ if node.operator != feature.operator => {}
            Part::Input(slot) => node.inputs.get_mut(slot).into_iter().for_each(|input| *input = None),
            Part::Output(slot) => {
                node.outputs.get_mut(slot).into_iter().for_each(|used| *used = false);
                node.outputs[0] |= !node.outputs.contains(&true);
            }
            Part::Scalar => {
                let first = node.inputs.iter_mut().flatten().next();
                first.and_then(|it| it.elements.shape_mut()).into_iter().for_each(|shape| *shape = vec![1]);
            }
            _ => drop(node.attributes.remove(&feature.name)),
        }
        tidy(node);
    })
}

/// The same nodes away from the corners: on ordinary data, with no empty axis, and in f32.
pub(super) fn ordinary(case: &Case) -> Vec<Case> {
    let full = case.edited(|node| {
        let shapes = node.inputs.iter_mut().flatten().filter_map(|operand| operand.elements.shape_mut());
        shapes.flatten().filter(|length| **length == 0).for_each(|length| *length = 2);
    });
    let wide = retyped(&full, full.operands().next().map_or(DType::F32, |it| it.dtype), DType::F32);
    let kinds = [Kind::Exact, Kind::Positive];
    [wide, full].iter().flat_map(|case| kinds.map(|kind| case.with_data(kind, 0))).collect()
}

/// Other nodes of the same operator, opset and type, with no feature that this one lacks, the smallest first. They
/// make the changes for which several operands must move together.
pub(super) fn redrawn(case: &Case, scope: &Scope) -> Vec<Case> {
    let [node] = &case.nodes[..] else { return Vec::new() };
    let steer = Steer { opset: Some(node.opset), shape: None };
    let aim = Aim { steer, dtype: first_operand(node).map(|operand| operand.dtype), plain: true };
    let (mut generator, features) = (Generator::new(scope, 0, &node.operator, 1), case.features());
    let mut cases = Vec::new();
    for mut other in (0..DRAWS).filter_map(|_| generator.node(operator(&node.operator)?, aim)) {
        other.data = node.data;
        for (slot, operand) in other.inputs.iter_mut().enumerate() {
            let source = node.inputs.get(slot).and_then(Option::as_ref).map_or(Source::Input, |it| it.source);
            operand.iter_mut().for_each(|operand| operand.source = source);
        }
        // What a draw adds of its own accord can usually just be taken away.
        let other = Case::of(other);
        let other =
            other.features().difference(&features).fold(other.clone(), |it, extra| without(&it, extra));
        cases.push(
            other.edited(|other| other.attributes.retain(|name, _| node.attributes.contains_key(name))),
        );
    }
    cases.sort_by_cached_key(|case| case.measure()[4..].to_vec());
    cases.dedup();
    cases
}

/// Every small step, the boldest first.
pub(super) fn smaller(case: &Case) -> Vec<Case> {
    let mut cases = vec![case.edited(tidy)];
    cases.push(case.edited(|node| node.inputs.iter_mut().flatten().for_each(|it| it.source = Source::Input)));
    cases.extend([Kind::Exact, Kind::Unit, Kind::Moderate].map(|kind| case.with_data(kind, 0)));
    for dtype in case.operands().map(|operand| operand.dtype) {
        cases.push(retyped(case, dtype, if dtype.is_float() { DType::F32 } else { DType::I64 }));
    }
    // The nodes of a model must mostly change together.
    for length in case.operands().flat_map(super::case::shape).filter(|&length| length > 1) {
        cases.extend([1, 2].map(|shorter| {
            case.edited(|node| lengths(node).filter(|it| **it == length).for_each(|it| *it = shorter))
        }));
    }
    for (index, node) in case.nodes.iter().enumerate() {
        let with = |node| {
            let mut case = case.clone();
            case.nodes[index] = node;
            case
        };
        cases.extend(simpler::than(node).into_iter().chain(within(node)).map(with));
    }
    cases
}

fn lengths(node: &mut NodeCase) -> impl Iterator<Item = &mut usize> {
    node.inputs.iter_mut().flatten().filter_map(|operand| operand.elements.shape_mut()).flatten()
}

fn numbers(node: &mut NodeCase) -> impl Iterator<Item = &mut i64> {
    let attributes = node.attributes.values_mut().flat_map(|value| match value {
        Attribute::Ints(items) => &mut items[..],
        _ => &mut [],
    });
    attributes.chain(node.inputs.iter_mut().flatten().flat_map(|operand| match &mut operand.elements {
        Elements::List(items) => &mut items[..],
        _ => &mut [],
    }))
}

/// Edits of one length, one number in a list, one source, or the last operand.
fn within(node: &NodeCase) -> Vec<NodeCase> {
    let mut nodes = Vec::new();
    let mut edit = |change: &dyn Fn(&mut NodeCase)| {
        nodes.push(node.clone());
        nodes.last_mut().into_iter().for_each(change);
    };
    edit(&|node| drop(node.inputs.pop()));
    for (at, &mut length) in lengths(&mut node.clone()).enumerate().filter(|it| *it.1 > 1) {
        for shorter in [1, length / 2, length - 1] {
            edit(&|node| lengths(node).nth(at).into_iter().for_each(|it| *it = shorter));
        }
    }
    for (at, &mut number) in numbers(&mut node.clone()).enumerate() {
        for plainer in [0, 1, number - number.signum()] {
            edit(&|node| numbers(node).nth(at).into_iter().for_each(|it| *it = plainer));
        }
    }
    for slot in 0..node.inputs.len() {
        edit(&|node| node.inputs[slot].iter_mut().for_each(|operand| operand.source = Source::Input));
    }
    nodes
}
