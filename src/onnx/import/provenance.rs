//! What PyTorch's exporter records of where a tensor came from.
//!
//! A value's metadata gives its kind in the module, or the names of all values that the optimiser folded into it. A
//! parameter that was folded is no longer in the graph, so only the signature in the graph's metadata tells that its
//! name is a parameter's.

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;
use prost::bytes::Bytes;

use crate::error::{Error, Result, check_limit};
use crate::onnx::census;
use crate::onnx::metadata::python_strings;
use crate::onnx::proto::{Annotations, GraphProto, Property};

/// The ends of the keys that are read.
const KIND: &str = "InputSpec.kind";
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";
const SIGNATURE: &str = "ExportedProgram.graph_signature";

/// The names in all lists of what was folded.
const MAX_SOURCES: usize = 1 << 23;

/// What a tensor was in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Parameter,
    Buffer,
    /// A tensor that is a plain attribute, or a literal.
    Constant,
}

impl Kind {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "PARAMETER" => Some(Self::Parameter),
            "BUFFER" => Some(Self::Buffer),
            "CONSTANT_TENSOR" => Some(Self::Constant),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Provenance {
    kinds: HashMap<String, Kind>,
    /// For each value that was folded, what it was folded from.
    sources: HashMap<String, Vec<String>>,
    /// The folded values that a parameter went into.
    from_parameters: HashSet<String>,
    /// The parameters that the signature lists, if there is one.
    listed: Option<Vec<String>>,
}

impl Provenance {
    pub(super) fn read(graph: &GraphProto) -> Result<Self> {
        let mut provenance = Self::default();
        for property in &graph.metadata_props {
            let property: Property = decode(property)?;
            if property.key.ends_with(SIGNATURE.as_bytes()) {
                provenance.read_signature(&String::from_utf8_lossy(&property.value));
            }
        }
        let mut sources = 0;
        for value in graph.input.iter().chain(&graph.output) {
            provenance.read_value(&value.name, &value.metadata_props, &mut sources)?;
        }
        for value in &graph.value_info {
            census::check_flat(value)?;
            let Annotations { name, metadata_props } = decode(value)?;
            provenance.read_value(&name, &metadata_props, &mut sources)?;
        }
        provenance.from_parameters = provenance.follow_parameters();
        Ok(provenance)
    }

    /// Its lines are such as `b_mask: BUFFER target='mask' persistent=True`.
    fn read_signature(&mut self, text: &str) {
        if !text.lines().any(|line| line == "# inputs") {
            return;
        }
        let inputs = text.lines().filter_map(|line| {
            let (kind, rest) = line.split_once(": ")?.1.split_once(" target='")?;
            Some((rest.rsplit_once('\'')?.0, Kind::parse(kind)?))
        });
        let mut parameters = Vec::new();
        for (name, kind) in inputs.take(MAX_SOURCES) {
            self.kinds.insert(name.into(), kind);
            parameters.extend((kind == Kind::Parameter).then(|| name.to_owned()));
        }
        self.listed = Some(parameters);
    }

    fn read_value(&mut self, name: &str, metadata: &[Bytes], sources: &mut u128) -> Result<()> {
        for property in metadata {
            let Property { key, value } = decode(property)?;
            let value = String::from_utf8_lossy(&value);
            if key.ends_with(KIND.as_bytes()) {
                self.kinds.extend(Kind::parse(&value).map(|kind| (name.to_owned(), kind)));
            } else if key == FOLDED_FROM {
                *sources += value.matches(',').count() as u128 + 1;
                check_limit(*sources, MAX_SOURCES, || {
                    "the number of names that values were folded from".into()
                })?;
                self.sources.extend(python_strings(&value).map(|sources| (name.to_owned(), sources)));
            }
        }
        Ok(())
    }

    /// The exporter lists the sources of a fold's sources too, but a second run of the optimiser does not.
    fn follow_parameters(&self) -> HashSet<String> {
        let (mut folds_of, mut open) = (HashMap::<&str, Vec<&str>>::new(), Vec::new());
        for (fold, sources) in &self.sources {
            for source in sources {
                if self.may_be_parameter(source) {
                    open.push(fold.as_str());
                } else if self.sources.contains_key(source) {
                    folds_of.entry(source).or_default().push(fold);
                }
            }
        }
        let mut reached = HashSet::new();
        while let Some(fold) = open.pop() {
            open.extend(folds_of.remove(fold).into_iter().flatten());
            reached.insert(fold.to_owned());
        }
        reached
    }

    /// Where the signature has been stripped, a name such as a module gives its tensors is not shown to be anything
    /// else. The exporter's own names have no dot.
    fn may_be_parameter(&self, name: &str) -> bool {
        match self.kind(name) {
            Some(kind) => kind == Kind::Parameter,
            None => self.listed.is_none() && (name.contains('.') || matches!(name, "weight" | "bias")),
        }
    }

    pub(super) fn kind(&self, name: &str) -> Option<Kind> {
        self.kinds.get(name).copied()
    }

    pub(super) fn is_folded_from_no_parameter(&self, name: &str) -> bool {
        self.sources.contains_key(name) && !self.from_parameters.contains(name)
    }

    /// What a value was folded from.
    pub(super) fn sources(&self, name: &str) -> impl Iterator<Item = &str> {
        self.sources.get(name).into_iter().flatten().map(String::as_str)
    }

    /// Those of them that may be parameters.
    pub(super) fn folded_parameters(&self, name: &str) -> impl Iterator<Item = &str> {
        self.sources(name).filter(|source| self.may_be_parameter(source))
    }

    /// The known parameters that an initializer is, or was folded from.
    pub(super) fn parameters_in<'a>(&'a self, name: &'a str) -> BTreeSet<&'a str> {
        self.sources(name).chain([name]).filter(|name| self.kind(name) == Some(Kind::Parameter)).collect()
    }

    /// All of the module's parameters, if the file lists them.
    pub(super) fn parameters(&self) -> Option<&[String]> {
        self.listed.as_deref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.sources.is_empty()
    }
}

fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone())
        .map_err(|cause| Error::invalid("the graph's metadata is damaged", cause.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folds(signature: &str, lists: &[(&str, &str)]) -> Provenance {
        let property = |key: &str, value: &str| {
            Bytes::from(
                Property { key: key.to_owned().into(), value: value.to_owned().into() }.encode_to_vec(),
            )
        };
        let value = |&(name, list): &(&str, &str)| {
            Annotations { name: name.into(), metadata_props: vec![property(FOLDED_FROM, list)] }
                .encode_to_vec()
                .into()
        };
        let (value_info, metadata_props) =
            (lists.iter().map(value).collect(), vec![property(SIGNATURE, signature)]);
        Provenance::read(&GraphProto { value_info, metadata_props, ..GraphProto::default() }).unwrap()
    }

    #[test]
    fn parameters_are_followed_through_folds_of_folds_even_in_a_circle() {
        let lists = [
            ("third", "['second', 'val_1']"),
            ("second", "['first']"),
            ("first", "['w', 'third']"),
            ("table", "['rope.inv_freq', 'table']"),
            ("garbled", "w"),
        ];
        let read = folds(
            "# inputs\np_w: PARAMETER target='w'\nb_f: BUFFER target='rope.inv_freq' persistent=False",
            &lists,
        );
        assert_eq!(
            lists.map(|(name, _)| read.is_folded_from_no_parameter(name)),
            [false, false, false, true, false]
        );
    }

    #[test]
    fn without_a_signature_a_modules_tensor_may_be_a_parameter() {
        let lists = [("a", "['fc.weight']"), ("b", "['weight']"), ("mask", "['full', 'val_1']")];
        let read = folds("", &lists);
        assert_eq!(lists.map(|(name, _)| read.is_folded_from_no_parameter(name)), [false, false, true]);
    }
}
