//! From what was measured to an account: each node's verdict, and the node that a bad output goes back to.

use std::collections::{BTreeMap, HashMap, HashSet};

use tilewright::Result;
use tilewright::model::{Model, Outputs, TensorId};

use super::device::{Observer, same_bits};
use super::distance::{Distance, top_1};
use super::nodes::{Node, anchors};
use super::shares::share_out;
use super::{Account, NodeAccount, OutputAccount, Tolerance, Verdict};
use crate::evaluate::Value;

/// An account under way.
pub(super) struct Ledger<'a> {
    model: &'a Model,
    anchors: HashSet<TensorId>,
    /// The anchors of a run that read nothing else, if they must have the same bits.
    unobserved: Option<Outputs>,
    /// For each tensor, the index of the node that makes it.
    makers: HashMap<TensorId, usize>,
    /// For each tensor that has lost elements, the index of the node that lost them first.
    losses: HashMap<TensorId, usize>,
    nodes: Vec<NodeAccount>,
    outputs: Vec<OutputAccount>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(model: &'a Model, unobserved: Option<Outputs>) -> Self {
        let (makers, losses, nodes, outputs) = Default::default();
        Self { model, anchors: anchors(model), unobserved, makers, losses, nodes, outputs }
    }

    /// Enters the next node, with the `ideals` that the f64 run has for its results.
    pub(super) fn enter(
        &mut self,
        node: &Node,
        mut account: NodeAccount,
        ideals: Vec<Option<Value>>,
        observer: &Observer,
        originals: &BTreeMap<TensorId, TensorId>,
    ) -> Result<()> {
        let index = self.nodes.len();
        let distance = |(&result, ideal): (_, &Option<Value>)| {
            ideal.as_ref().map(|ideal| Distance::between(&observer.value(result), ideal))
        };
        let distances: Vec<_> = node.results.iter().zip(&ideals).map(distance).collect();
        let sizes = || distances.iter().flatten().map(|distance| distance.ideal_size);
        account.norm = sizes().fold(0.0, |most, [norm, _]| norm.max(most));
        account.largest_in_f64 =
            sizes().map(|[_, largest]| largest).reduce(f64::max).filter(|_| account.is_float);
        account.gathered_error =
            distances.iter().flatten().map(|distance| distance.relative).reduce(f64::max);
        account.sources = node.inputs().filter_map(|input| self.makers.get(&input).copied()).collect();
        account.sources.sort_unstable();
        account.sources.dedup();
        account.verdict = verdict(&account);
        self.nodes.push(account);
        for op in &node.ops {
            // A cast of an operand belongs to its first reader, but later ones inherit from the operand's maker.
            let source = op.inputs().iter().find_map(|input| self.makers.get(input).copied());
            for output in op.outputs() {
                let is_own = node.results.contains(output) || originals.contains_key(output);
                self.makers.extend(if is_own { Some(index) } else { source }.map(|maker| (*output, maker)));
            }
        }

        let first_loss = node.inputs().filter_map(|input| self.losses.get(&input).copied()).min();
        for ((&result, distance), ideal) in node.results.iter().zip(distances).zip(ideals) {
            if distance.is_some_and(|distance| distance.lost > 0) {
                self.losses.insert(result, first_loss.unwrap_or(index));
            }
            if self.anchors.contains(&result) {
                let got = observer.value(result);
                let top_1 = ideal.and_then(|ideal| top_1(&got, &ideal));
                self.outputs.push(OutputAccount { top_1, ..self.output(result, &got, distance)? });
            }
        }
        Ok(())
    }

    fn output(&self, tensor: TensorId, got: &Value, distance: Option<Distance>) -> Result<OutputAccount> {
        let info = self.model.tensor(tensor)?;
        let unobserved = self.unobserved.as_ref().map(|outputs| outputs.get(tensor)).transpose()?;
        Ok(OutputAccount {
            tensor,
            node: self.makers[&tensor],
            name: info.name().map_or_else(|| info.label(), str::to_owned),
            gathered_error: distance.map(|distance| distance.relative),
            largest_difference: distance.map(|distance| distance.largest),
            elements: info.shape().iter().product::<usize>() as u64,
            differing: distance.filter(|_| !info.dtype().is_float()).map(|distance| distance.differing),
            top_1: None,
            beyond_tolerance: false,
            beyond_since: None,
            lost: distance.map_or(0, |distance| distance.lost),
            lost_since: self.losses.get(&tensor).map(|&node| self.nodes[node].name.clone()),
            same_unobserved: unobserved.map(|values| same_bits(got, &values.into())),
        })
    }

    pub(super) fn close(mut self) -> Account {
        share_out(&mut self.nodes, &self.outputs);
        let tolerance = Tolerance::default();
        Account { nodes: self.nodes, outputs: self.outputs, notices: Vec::new(), tolerance }
            .with_tolerance(tolerance)
    }
}

fn verdict(node: &NodeAccount) -> Verdict {
    let grounds = [
        (Verdict::Wrong, node.wrong.count > 0),
        (Verdict::Overflow, node.overflows.count > 0),
        (Verdict::Nan, node.nans.count > 0),
        (Verdict::Infinity, node.infinities.count > 0),
        (Verdict::Unchecked, node.unchecked > 0),
        (Verdict::Inherits, node.gathered_error.is_some_and(|gathered| gathered > 2.0 * node.own_error)),
    ];
    grounds.into_iter().find(|&(_, holds)| holds).map_or(Verdict::Ok, |(verdict, _)| verdict)
}

impl Account {
    /// The same findings, with the outputs held to another tolerance.
    #[must_use]
    pub fn with_tolerance(mut self, tolerance: Tolerance) -> Self {
        // For each node beyond the tolerance, the first from which it has been so. One that the f64 run has no value
        // for passes on what it is given.
        let mut since: Vec<Option<usize>> = Vec::new();
        // An overflow is a likelier cause than a clamped mask before it.
        let earliest = |since: &[Option<usize>], node: &NodeAccount| {
            let starts = node.sources.iter().filter_map(|&source| *since.get(source)?);
            starts.min_by_key(|&start| (self.nodes[start].verdict <= Verdict::Unchecked, start))
        };
        for node in &self.nodes {
            since.push(match node.gathered_error {
                Some(error) if tolerance.admits(error) => None,
                Some(_) => earliest(&since, node).or(Some(since.len())),
                None => earliest(&since, node),
            });
        }
        for output in &mut self.outputs {
            let share = output.differing.map(|differing| differing as f64 / output.elements.max(1) as f64);
            output.beyond_tolerance =
                output.gathered_error.into_iter().chain(share).any(|error| !tolerance.admits(error));
            let start = since.get(output.node).copied().flatten().unwrap_or(output.node);
            output.beyond_since =
                self.nodes.get(start).filter(|_| output.beyond_tolerance).map(|node| node.name.clone());
        }
        Self { tolerance, ..self }
    }
}
