//! Which initializers the user has asked to freeze or to train.

use std::collections::HashMap;

use super::ImportOptions;
use super::provenance::Provenance;
use crate::error::{Error, Result};
use crate::onnx::pattern::Pattern;
use crate::onnx::proto::{GraphProto, TensorProto};

/// How an initializer was chosen. A later way overrules an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChosenBy {
    Pattern,
    /// By the name of something that it was folded from.
    Source,
    Name,
}

/// Where two patterns disagree, the one to train wins, so that it can make an exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wish {
    pub chosen: ChosenBy,
    pub trains: bool,
}

pub(super) fn wishes<'a>(
    graph: &'a GraphProto,
    provenance: &Provenance,
    options: &ImportOptions,
) -> Result<HashMap<&'a str, Wish>> {
    let mut wishes = HashMap::<_, Wish>::new();
    let asked = options
        .frozen
        .iter()
        .map(|text| (text, false))
        .chain(options.also_trained.iter().map(|text| (text, true)));
    for (text, trains) in asked {
        let (chosen, names) =
            matching(graph, provenance, text).ok_or_else(|| unmatched(graph, text, trains))?;
        for name in names {
            let (wish, earlier) = (Wish { chosen, trains }, wishes.get(name).copied());
            if chosen != ChosenBy::Pattern && earlier == Some(Wish { chosen, trains: !trains }) {
                return Err(Error::invalid(
                    format!("initializer '{name}'"),
                    "it is named both to freeze and to train",
                ));
            }
            wishes.insert(name, earlier.map_or(wish, |earlier| earlier.max(wish)));
        }
    }
    Ok(wishes)
}

fn matching<'a>(
    graph: &'a GraphProto,
    provenance: &Provenance,
    text: &str,
) -> Option<(ChosenBy, Vec<&'a str>)> {
    let pattern = Pattern::new(text);
    let is_chosen = |way, name: &str| match way {
        ChosenBy::Name => name == text,
        ChosenBy::Source => provenance.sources(name).any(|source| source == text),
        ChosenBy::Pattern => {
            pattern.matches(name) || provenance.folded_parameters(name).any(|source| pattern.matches(source))
        }
    };
    [ChosenBy::Name, ChosenBy::Source, ChosenBy::Pattern].into_iter().find_map(|way| {
        let names = Vec::from_iter(
            graph.initializer.iter().map(TensorProto::name).filter(|name| is_chosen(way, name)),
        );
        (!names.is_empty()).then_some((way, names))
    })
}

fn unmatched(graph: &GraphProto, text: &String, trains: bool) -> Error {
    match graph.all_nodes().find(|node| trains && node.output.contains(text)) {
        Some(node) => Error::invalid(
            format!("'{text}' cannot be trained"),
            format!("it is no initializer, but an output of {}", node.describe()),
        ),
        None => Error::Unknown { kind: "initializer", name: text.clone() },
    }
}
