//! Einsum, as a chain of products of two operands.
//!
//! An axis of length 1 is dropped at the start and put back at the end, which is all that broadcasting needs.

use std::collections::BTreeMap;

use super::integers;
use super::node::{Made, Node};
use crate::error::{Result, check_limit};
use crate::kernels::Reduction;
use crate::model::TensorId;

const MAX_OPERANDS: usize = 64;

/// What an axis is called. Those that an ellipsis stands for count from its end, and come first in an implicit result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(isize),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Operand {
    tensor: TensorId,
    labels: Vec<Label>,
}

type Lengths = BTreeMap<Label, usize>;

/// The labels of a term, if it is well formed. `dotted` gives the axes of an ellipsis from the number of letters.
fn labels_of(term: &str, dotted: impl FnOnce(usize) -> usize) -> Option<Vec<Label>> {
    let letters = |text: &str| -> Option<Vec<_>> {
        text.chars().map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c))).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let dotted = (-(dotted(before.len() + after.len()) as isize)..0).map(Label::Ellipsis).collect();
    Some([before, dotted, after].concat())
}

/// The labels of the inputs, those of the result, and the length that each stands for.
fn parse(node: &Node, inputs: &[TensorId]) -> Result<(Vec<Vec<Label>>, Vec<Label>, Lengths)> {
    let equation = node.choice("equation")?.replace(' ', "");
    let refuse =
        |cause: String| node.misshapen(format!("the equation '{}' {cause}", equation.escape_debug()));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    if left.split(',').count() != inputs.len() {
        return Err(refuse(format!("does not have a term for each of {} inputs", inputs.len())));
    }
    let (mut terms, mut lengths) = (Vec::new(), Lengths::new());
    for (term, &input) in left.split(',').zip(inputs) {
        let shape = node.model.shape(input)?;
        let labels = labels_of(term, |letters| shape.len().saturating_sub(letters))
            .filter(|it| it.len() == shape.len());
        let labels =
            labels.ok_or_else(|| refuse(format!("has '{}' for the shape {shape:?}", term.escape_debug())))?;
        for (&label, &len) in labels.iter().zip(shape) {
            let known = lengths.entry(label).or_insert(len);
            if *known == 1 {
                *known = len;
            } else if len != 1 && len != *known {
                return Err(refuse(format!("pairs axes of {known} and {len} elements")));
            }
        }
        terms.push(labels);
    }
    let is_dotted = |label: &&Label| matches!(label, Label::Ellipsis(_));
    let Some(right) = right else {
        let is_kept =
            |label: &&Label| is_dotted(label) || terms.iter().flatten().filter(|it| it == label).count() == 1;
        let result = lengths.keys().filter(is_kept).copied().collect();
        return Ok((terms, result, lengths));
    };
    let is_sound = |labels: &Vec<Label>| {
        (0..labels.len()).all(|at| lengths.contains_key(&labels[at]) && !labels[..at].contains(&labels[at]))
    };
    let result = labels_of(right, |_| lengths.keys().filter(is_dotted).count()).filter(is_sound);
    let result = result.ok_or_else(|| refuse("must end in distinct letters that its inputs have".into()))?;
    Ok((terms, result, lengths))
}

impl Operand {
    /// Without its axes of length 1, and with only the diagonal of those that share a label.
    fn new(node: &mut Node, tensor: TensorId, labels: Vec<Label>) -> Result<Self> {
        let axes = labels.into_iter().zip(node.model.shape(tensor)?.iter().copied());
        let (mut labels, mut shape): (Vec<_>, Vec<_>) = axes.filter(|&(_, len)| len != 1).unzip();
        let mut tensor = node.model.reshape(tensor, &shape)?;
        while let Some((first, second)) =
            (0..labels.len()).find_map(|at| Some((labels[..at].iter().position(|&it| it == labels[at])?, at)))
        {
            tensor = node.model.moved_axis(tensor, second, first + 1)?;
            labels.remove(second);
            let len = shape.remove(second);
            tensor =
                node.model.reshape(tensor, &[&shape[..first], &[len * len], &shape[first + 1..]].concat())?;
            tensor = node.model.slice_step(tensor, first, 0, len, len as isize + 1)?;
        }
        Ok(Self { tensor, labels })
    }

    fn axes_not_in(&self, needed: impl Fn(Label) -> bool) -> Vec<usize> {
        (0..self.labels.len()).filter(|&axis| !needed(self.labels[axis])).collect()
    }

    /// Summed over the labels that are not `needed`.
    fn summed(mut self, node: &mut Node, needed: impl Fn(Label) -> bool) -> Result<Self> {
        let axes = self.axes_not_in(&needed);
        if !axes.is_empty() {
            self.tensor = node.model.reduce(Reduction::Sum, self.tensor, Some(&axes), false)?;
            self.labels.retain(|&label| needed(label));
        }
        Ok(self)
    }

    /// With one axis for each group of labels. Those that it lacks have length 1.
    fn grouped(&self, node: &mut Node, groups: &[&[Label]], lengths: &Lengths) -> Result<TensorId> {
        let axis = |label: &Label| self.labels.iter().position(|it| it == label);
        let moved =
            node.model.transpose(self.tensor, &Vec::from_iter(groups.concat().iter().filter_map(axis)))?;
        let len =
            |group: &&[Label]| group.iter().filter(|it| axis(it).is_some()).map(|it| lengths[it]).product();
        node.model.reshape(moved, &Vec::from_iter(groups.iter().map(len)))
    }

    /// The product, summed over the labels that both have and that are not `needed`.
    fn times(
        &self,
        node: &mut Node,
        other: &Self,
        needed: impl Fn(Label) -> bool,
        lengths: &Lengths,
    ) -> Result<Self> {
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|it| other.labels.contains(it));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.iter().partition(|&&it| needed(it));
        let columns = Vec::from_iter(other.labels.iter().copied().filter(|it| !shared.contains(it)));
        let a = self.grouped(node, &[&batch, &rows, &depth], lengths)?;
        let b = other.grouped(node, &[&batch, &depth, &columns], lengths)?;
        let product = if depth.is_empty() {
            node.model.mul(a, b)?
        } else if node.model.dtype(a)?.is_integer() {
            integers::matmul(node, a, b)?
        } else {
            node.model.matmul(a, b)?
        };
        let labels = [batch, rows, columns].concat();
        Ok(Self {
            tensor: node.model.reshape(product, &Vec::from_iter(labels.iter().map(|it| lengths[it])))?,
            labels,
        })
    }
}

pub(super) fn einsum(node: &mut Node) -> Made {
    let inputs = node.all_inputs()?;
    check_limit(inputs.len() as u128, MAX_OPERANDS, || "the number of inputs".into())?;
    node.check_same_type(0..inputs.len())?;
    let ((terms, result, lengths), dtype) = (parse(node, &inputs)?, node.model.dtype(inputs[0])?);
    let operands = inputs.iter().zip(terms).map(|(&input, labels)| Operand::new(node, input, labels));
    let mut rest = operands.collect::<Result<Vec<_>>>()?;

    let holders =
        |operands: &[Operand], label| operands.iter().filter(|it| it.labels.contains(&label)).count();
    let joins =
        Vec::from_iter(lengths.keys().copied().filter(|&it| result.contains(&it) || holders(&rest, it) > 1));
    let sums = rest.iter().filter(|it| !it.axes_not_in(|label| joins.contains(&label)).is_empty()).count();
    // Narrow floats are rounded once, so more than one step is taken in f32.
    let widens = rest.len() - 1 + sums > 1;
    let prepared = rest.into_iter().map(|Operand { tensor, labels }| {
        let tensor = if widens { node.widened(tensor)? } else { tensor };
        Operand { tensor, labels }.summed(node, |label| joins.contains(&label))
    });
    rest = prepared.collect::<Result<_>>()?;

    let mut product = rest.remove(0);
    while !rest.is_empty() {
        // The next partner is the one that leaves the fewest elements.
        let size_with = |partner: &Operand| {
            let is_left = |label: &Label| {
                let is_partners = partner.labels.contains(label);
                let is_needed = result.contains(label) || holders(&rest, *label) > is_partners.into();
                is_needed && (is_partners || product.labels.contains(label))
            };
            lengths
                .iter()
                .filter(|(label, _)| is_left(label))
                .fold(1usize, |size, (_, &len)| size.saturating_mul(len))
        };
        let next = (0..rest.len()).min_by_key(|&at| size_with(&rest[at])).expect("some are left");
        let partner = rest.remove(next);
        product =
            product.times(node, &partner, |it| result.contains(&it) || holders(&rest, it) > 0, &lengths)?;
    }
    let y = product.grouped(node, &Vec::from_iter(result.chunks(1)), &lengths)?;
    Ok(vec![node.converted(y, dtype)?])
}
