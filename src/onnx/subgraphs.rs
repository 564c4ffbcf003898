//! Walking the graphs that nodes hold, as If, Loop and Scan do.

use std::collections::HashSet;

use super::proto::{GraphProto, NodeProto, TensorProto};

/// How deeply graphs may lie within each other.
pub(super) const MAX_GRAPH_NESTING: usize = 30;

impl NodeProto {
    pub fn graphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }

    /// Its inputs, and what its graphs read from outside themselves.
    pub fn reads(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.input.iter().map(String::as_str).filter(|name| !name.is_empty()));
        for graph in self.graphs() {
            let own: HashSet<_> = graph.defined().collect();
            names.extend(graph.reads().filter(|name| !own.contains(name)));
        }
        names
    }

    /// The tensors that its attributes and its graphs hold.
    pub fn tensors_mut(&mut self) -> Vec<&mut TensorProto> {
        let mut tensors = Vec::new();
        for attribute in &mut self.attribute {
            tensors.extend(attribute.t.as_deref_mut());
            tensors.extend(attribute.g.iter_mut().flat_map(|graph| graph.tensors_mut()));
        }
        tensors
    }
}

impl GraphProto {
    /// Itself, and the graphs within it at any depth.
    pub fn with_inner(&self) -> Vec<&Self> {
        let inner = self.node.iter().flat_map(NodeProto::graphs).flat_map(Self::with_inner);
        [self].into_iter().chain(inner).collect()
    }

    /// Its nodes, and those of the graphs within it.
    pub fn all_nodes(&self) -> impl Iterator<Item = &NodeProto> + Clone {
        self.with_inner().into_iter().flat_map(|graph| &graph.node)
    }

    /// The names of its inputs, its initializers and its nodes' outputs.
    pub fn defined(&self) -> impl Iterator<Item = &str> {
        let inputs = self.input.iter().map(|input| input.name.as_str());
        let made = self.node.iter().flat_map(|node| &node.output).map(String::as_str);
        inputs
            .chain(self.initializer.iter().map(TensorProto::name))
            .chain(made)
            .filter(|name| !name.is_empty())
    }

    /// The names that its nodes read, and those of its outputs.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.node
            .iter()
            .flat_map(NodeProto::reads)
            .chain(self.output.iter().map(|output| output.name.as_str()))
    }

    pub fn tensors_mut(&mut self) -> Vec<&mut TensorProto> {
        self.initializer.iter_mut().chain(self.node.iter_mut().flat_map(NodeProto::tensors_mut)).collect()
    }

    /// The first initializer of this name, here or in a graph within.
    pub fn initializer_mut(&mut self, name: &str) -> Option<&mut TensorProto> {
        let inner =
            self.node.iter_mut().flat_map(|node| &mut node.attribute).filter_map(|a| a.g.as_deref_mut());
        let own = self.initializer.iter_mut().find(|tensor| tensor.name() == name);
        own.or_else(|| inner.into_iter().find_map(|graph| graph.initializer_mut(name)))
    }

    /// Changes every name of a tensor, here and in the graphs within.
    pub fn rename(&mut self, new_name: &mut impl FnMut(&str) -> String) {
        let ports = self.input.iter_mut().chain(&mut self.output).map(|port| &mut port.name);
        let stored = self.initializer.iter_mut().filter_map(|tensor| tensor.name.as_mut());
        ports.chain(stored).for_each(|name| *name = new_name(name));
        for node in &mut self.node {
            let names = node.input.iter_mut().chain(&mut node.output).filter(|name| !name.is_empty());
            names.for_each(|name| *name = new_name(name));
            node.attribute
                .iter_mut()
                .filter_map(|a| a.g.as_deref_mut())
                .for_each(|graph| graph.rename(new_name));
        }
    }
}
