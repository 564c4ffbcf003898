//! Importing the graphs that a node holds. They see the names around them, and their own are forgotten afterwards.

use super::control::Graphs;
use super::node::Made;
use super::{Importer, dataflow};
use crate::error::{Error, check_limit};
use crate::model::{Model, TensorId};
use crate::onnx::proto::GraphProto;

const MAX_WRITTEN_OUT_TRIPS: usize = 1 << 12;
const MAX_INNER_NODES: usize = 1 << 20;

/// What has been built from graphs within nodes.
#[derive(Default)]
pub(super) struct Inner {
    trips: usize,
    nodes: usize,
    /// Keeps apart the tensors of the trips that are written out.
    pub suffix: String,
}

impl Graphs for Importer<'_> {
    fn add(&mut self, model: &mut Model, graph: &GraphProto, arguments: &[TensorId]) -> Made {
        if graph.input.len() != arguments.len() {
            let cause = format!("it has {} inputs, but is given {}", graph.input.len(), arguments.len());
            return Err(Error::invalid(format!("graph '{}'", graph.name), cause));
        }
        self.inner.nodes += 1 + graph.node.len();
        check_limit(self.inner.nodes as u128, MAX_INNER_NODES, || {
            "the number of nodes built from inner graphs".into()
        })?;
        let stand_ins = self.precisions.stand_ins();
        std::mem::swap(model, &mut self.result.model);
        let results = self.add_graph(graph, arguments);
        std::mem::swap(model, &mut self.result.model);
        graph.defined().for_each(|name| _ = self.result.tensors.remove(name));
        self.precisions.leave(graph, stand_ins);
        results
    }

    fn add_trip(&mut self, model: &mut Model, graph: &GraphProto, arguments: &[TensorId], trip: i64) -> Made {
        self.inner.trips += 1;
        check_limit(self.inner.trips as u128, MAX_WRITTEN_OUT_TRIPS, || {
            "the number of trips that are written out, because shapes or settings change between them,".into()
        })?;
        let outer = self.inner.suffix.len();
        self.inner.suffix += &format!("@{trip}");
        let results = model.named(&trip.to_string(), |model| self.add(model, graph, arguments));
        self.inner.suffix.truncate(outer);
        results
    }

    fn outer(&self, name: &str) -> Option<TensorId> {
        self.result.tensor(name)
    }
}

impl Importer<'_> {
    fn add_graph(&mut self, graph: &GraphProto, arguments: &[TensorId]) -> Made {
        graph
            .input
            .iter()
            .zip(arguments)
            .try_for_each(|(input, &tensor)| self.define(&input.name, tensor))?;
        dataflow::ordered(graph)?.into_iter().try_for_each(|node| self.add_node(node))?;
        graph
            .output
            .iter()
            .map(|output| self.as_in_file(self.result.tensors[&output.name], &output.name))
            .collect()
    }
}
