//! Edits that keep a node's operands in step, which no edit of one or two fields does.

use tilewright::DType;

use super::case::{Attribute, Case, Elements, Operand};

pub(crate) fn than(case: &Case) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut edit = |change: &dyn Fn(&mut Case)| {
        let mut edited = case.clone();
        change(&mut edited);
        cases.extend((edited != *case).then_some(edited));
    };
    for name in case.attributes.keys() {
        edit(&|case| drop(case.attributes.remove(name)));
    }
    for dtype in case.inputs.iter().flatten().map(|operand| operand.dtype) {
        let retype = |operand: &mut Operand| operand.dtype = DType::F32;
        edit(&|case| case.inputs.iter_mut().flatten().filter(|it| it.dtype == dtype).for_each(retype));
    }
    let all_shapes: Vec<Vec<usize>> = shapes(&mut case.clone()).map(|shape| shape.clone()).collect();
    let rank = all_shapes.iter().map(Vec::len).max().unwrap_or(0);
    for axis in 0..rank {
        edit(&|case| {
            shapes(case).filter(|shape| axis < shape.len()).for_each(|shape| _ = shape.remove(axis))
        });
        edit(&|case| {
            let long_enough = shapes(case).filter(|shape| axis < shape.len());
            long_enough.for_each(|shape| _ = shape.remove(shape.len() - 1 - axis));
        });
        if axis >= 2 {
            edit(&|case| drop_spatial_axis(case, axis - 2, rank - 2));
        }
    }
    for &length in all_shapes.iter().flatten().filter(|&&length| length > 1) {
        for shorter in [1, length / 2, length - 1] {
            edit(&|case| shapes(case).flatten().filter(|it| **it == length).for_each(|it| *it = shorter));
        }
    }
    cases
}

fn shapes(case: &mut Case) -> impl Iterator<Item = &mut Vec<usize>> {
    case.inputs.iter_mut().flatten().map(|operand| &mut operand.elements).filter_map(Elements::shape_mut)
}

/// Takes it from the operands, and from each attribute that has one or two entries for each spatial axis.
fn drop_spatial_axis(case: &mut Case, axis: usize, count: usize) {
    shapes(case).filter(|shape| shape.len() == count + 2).for_each(|shape| _ = shape.remove(axis + 2));
    for attribute in case.attributes.values_mut() {
        if let Attribute::Ints(items) = attribute {
            *items = (0..items.len()).filter(|i| i % count != axis).map(|i| items[i]).collect();
        }
    }
}
