//! Which initializers are trained, and why the others stay as they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use super::ImportOptions;
use super::dataflow::ancestors;
use super::provenance::{Kind, Provenance};
use super::table::{Slot, slot_of};
use super::wishes::{ChosenBy, wishes};
use crate::error::{Error, Result};
use crate::onnx::File;
use crate::onnx::inputs::listed;
use crate::onnx::proto::{GraphProto, NodeProto, TensorProto};

/// Why training leaves a floating initializer as it is. `Display` gives a clause, such as "it is a buffer".
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kept {
    /// It was [frozen](ImportOptions::freeze).
    Frozen,
    /// It has rank 0, and the file does not mark it as a parameter.
    Scalar,
    /// The file marks it as a buffer.
    Buffer,
    /// The file marks it as a constant tensor.
    Constant,
    /// The file shows that it was folded from no parameter.
    Folded,
    /// The loss does not depend on it.
    Unused,
    /// It is one of batch normalisation's statistics.
    Statistic,
    /// It decides a shape or another setting at compile time.
    Setting,
    /// Its type is [only for storage](crate::DType::is_storage_only).
    Storage,
    /// The loss depends on it only in ways that have no gradient, such as a comparison.
    NoGradient,
}

impl Kept {
    /// Whether [`ImportOptions::train_initializer`] overrides it.
    pub fn is_by_default(self) -> bool {
        matches!(self, Self::Scalar | Self::Buffer | Self::Constant | Self::Folded)
    }

    /// The error for an initializer that was asked for by name.
    pub(in crate::onnx) fn refusal(self, name: &str) -> Error {
        untrainable(name, self.to_string())
    }
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Frozen => "it is frozen",
            Self::Scalar => "it has rank 0, and the file does not mark it as a parameter",
            Self::Buffer => "it is a buffer",
            Self::Constant => "it is a constant tensor",
            Self::Folded => "it was folded from no parameter",
            Self::Unused => "the loss does not depend on it",
            Self::Statistic => "it is a statistic of batch normalisation",
            Self::Setting => "it decides a shape or a setting",
            Self::Storage => "its type is only for storage",
            Self::NoGradient => "no gradient of the loss reaches it",
        })
    }
}

fn untrainable(name: &str, cause: impl Into<String>) -> Error {
    Error::invalid(format!("'{name}' cannot be trained"), cause)
}

/// The fate of each floating initializer. Without a loss it is empty.
#[derive(Default)]
pub(super) struct Choice<'a> {
    pub(super) trained: HashSet<&'a str>,
    pub(super) tracked: HashSet<&'a str>,
    pub(super) kept: Vec<(String, Kept)>,
    pub(super) notices: Vec<String>,
}

/// `settings` are the tensors whose values are needed at compile time.
pub(super) fn choose<'a>(
    file: &'a File,
    nodes: &[&NodeProto],
    settings: &HashSet<&str>,
    options: &ImportOptions,
) -> Result<Choice<'a>> {
    if options.loss.is_none() && options.frozen.is_empty() && options.also_trained.is_empty() {
        return Ok(Choice::default());
    }
    let provenance = Provenance::read(file.graph())?;
    let wishes = wishes(file.graph(), &provenance, options)?;
    let Some(loss) = &options.loss else { return Ok(Choice::default()) };
    if loss.is_empty() || nodes.iter().all(|node| !node.output.contains(loss)) {
        let cause = format!("no node makes it; the model's outputs are {:?}", file.outputs());
        return Err(Error::invalid(format!("loss '{loss}'"), cause));
    }
    let reached =
        |slots: &[Slot]| ancestors(nodes, [loss.as_str()], |node, slot| slots.contains(&slot_of(node, slot)));
    let (data, read) = (reached(&[Slot::Data]), reached(&[Slot::Data, Slot::Statistic]));
    let (running, mut choice) = (running_statistics(file.graph()), Choice::default());
    for stored in &file.graph().initializer {
        let (name, (dtype, ..)) = (stored.name(), stored.layout()?);
        let wish = wishes.get(name);
        let obstacle = match () {
            _ if wish.is_some_and(|wish| !wish.trains) => Some(Kept::Frozen),
            _ if settings.contains(name) => Some(Kept::Setting),
            _ if dtype.is_storage_only() => Some(Kept::Storage),
            _ if data.contains(name) => None,
            _ if read.contains(name) => Some(Kept::Statistic),
            _ => Some(Kept::Unused),
        };
        // A pattern passes over what cannot be trained.
        let can_train = dtype.is_float() && obstacle.is_none();
        let is_wanted = wish.is_some_and(|wish| wish.trains && (can_train || wish.chosen == ChosenBy::Name));
        let kept = match (is_wanted, obstacle) {
            (true, _) if !dtype.is_float() => {
                return Err(untrainable(name, format!("it is {dtype}, and only floats have gradients")));
            }
            (true, Some(obstacle)) => return Err(obstacle.refusal(name)),
            (true, None) => None,
            (false, _) if !dtype.is_float() => continue,
            (false, _) => obstacle.or_else(|| by_default(stored, &provenance)),
        };
        match kept {
            Some(Kept::Statistic) if running.contains(name) && dtype.is_working_float() => {
                choice.tracked.extend([name])
            }
            Some(reason) => choice.kept.push((name.into(), reason)),
            None => choice.trained.extend([name]),
        }
    }
    choice.notices = departures(file, &provenance, &choice.trained);
    let is_stale = |name: &String| {
        !choice.tracked.contains(&**name) && wishes.get(&**name).is_none_or(|wish| wish.trains)
    };
    let stale = nodes.iter().find(|node| node.tracks_statistics() && node.input.iter().skip(3).any(is_stale));
    choice.notices.extend(stale.map(|node| {
        format!("{} uses each batch's statistics, but its running ones are not updated", node.describe())
    }));
    Ok(choice)
}

/// The running statistics that one batch normalisation of the main graph, in training mode, has to itself.
fn running_statistics(graph: &GraphProto) -> HashSet<&str> {
    let running =
        graph.node.iter().filter(|node| node.tracks_statistics()).flat_map(|node| node.input.iter().skip(3));
    let mut readers: HashMap<_, _> = running.map(|name| (name.as_str(), 0)).collect();
    graph.reads().for_each(|name| _ = readers.entry(name).and_modify(|count| *count += 1));
    readers.into_iter().filter(|&(_, count)| count == 1).map(|(name, _)| name).collect()
}

fn by_default(stored: &TensorProto, provenance: &Provenance) -> Option<Kept> {
    match provenance.kind(stored.name()) {
        Some(Kind::Parameter) => None,
        Some(Kind::Buffer) => Some(Kept::Buffer),
        Some(Kind::Constant) => Some(Kept::Constant),
        None if stored.dims.is_empty() => Some(Kept::Scalar),
        None => provenance.is_folded_from_no_parameter(stored.name()).then_some(Kept::Folded),
    }
}

/// Notices of the ways in which training this file is not training the module that it was exported from.
fn departures(file: &File, provenance: &Provenance, trained: &HashSet<&str>) -> Vec<String> {
    let mut notices = Vec::new();
    if provenance.is_empty() && file.proto.producer_name() == "pytorch" {
        notices.push(
            "the file does not tell parameters from buffers, as an export with dynamo=True does; freeze any mask or \
             table that is listed as trained"
                .into(),
        );
    }
    let mut holders = BTreeMap::<&str, Vec<&str>>::new();
    for name in file.graph().initializer.iter().map(TensorProto::name) {
        provenance
            .parameters_in(name)
            .into_iter()
            .for_each(|held| holders.entry(held).or_default().push(name));
    }
    let parameters = provenance.parameters().unwrap_or_default().iter().map(String::as_str);
    let gone: Vec<_> = parameters.filter(|parameter| !holders.contains_key(parameter)).collect();
    if !gone.is_empty() {
        notices.push(format!(
            "the parameters {} have no initializer of their own. Unless they are tied or unused, the exporter has \
             merged them with others, which optimize=False prevents",
            listed(gone)
        ));
    }
    holders.retain(|_, holders| holders.iter().filter(|holder| trained.contains(*holder)).count() > 1);
    if let Some((parameter, copies)) = holders.first_key_value() {
        let others = if holders.len() > 1 {
            format!(" (and so on for {} more)", holders.len() - 1)
        } else {
            String::new()
        };
        notices.push(format!(
            "the parameter '{parameter}' has become {}, which are trained apart{others}. An export with \
             optimize=False keeps them one",
            listed(copies.iter().copied())
        ));
    }
    notices
}
