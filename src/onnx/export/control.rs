//! Branches and loops. Each body is exported as a model, whose graph then becomes the node's.

use super::graph::declare;
use super::writer::{Subgraph, Value, Writer, int, ints};
use crate::error::Result;
use crate::model::ops::Body;
use crate::model::{Model, Op, OpKind, TensorId};
use crate::numeric::DType;
use crate::onnx::File;

type Export = fn(&Model, &[(&str, TensorId)]) -> Result<File>;

pub(super) fn translate(w: &Writer, op: &Op, x: &[Value], export: Export) -> Result<Vec<Value>, String> {
    let (bodies, some) =
        (op.kind().bodies(), |values: &[Value]| Vec::from_iter(values.iter().copied().map(Some)));
    let types = Vec::from_iter(
        bodies[0].results().iter().map(|result| bodies[0].model().tensors()[result.index()].dtype()),
    );
    if types.is_empty() {
        return Ok(Vec::new());
    }
    match op.kind() {
        OpKind::Scan(scan) => {
            let own = scan.states + scan.sequences;
            let (mut body, mut inputs) = (subgraph("body", &bodies[0], &x[own..], export)?, some(&x[..own]));
            // ONNX takes the number of trips from a sequence.
            if scan.sequences == 0 {
                inputs.push(Some(w.full(DType::I64, &[scan.trips], 0.0)));
                body.graph.input.push(declare("#trip", DType::I64, &[]));
            }
            let (read, written) = (inputs.len() - scan.states, types.len() - scan.states);
            let directions = [("scan_input_directions", read), ("scan_output_directions", written)];
            let backwards = directions.into_iter().filter(|&(_, count)| scan.reverse && count > 0);
            let attributes = backwards.map(|(name, count)| ints(name, vec![1; count]));
            Ok(w.control(
                "Scan",
                inputs,
                attributes.chain([int("num_scan_inputs", read)]),
                vec![body],
                &types,
            ))
        }
        OpKind::While(_) => {
            let mut body = subgraph("body", &bodies[0], &x[types.len()..], export)?;
            body.graph.input.insert(0, declare("#trip", DType::I64, &[]));
            let inputs = [None].into_iter().chain(some(&x[..types.len()]));
            let last = w.control("Loop", inputs, [], vec![body], &types[1..]);
            Ok([vec![w.scalar(DType::Bool, 0.0)], last].concat())
        }
        _ => {
            let (then, otherwise) = x[1..].split_at(bodies[0].parameters().len());
            let graphs = vec![
                subgraph("then_branch", &bodies[0], then, export)?,
                subgraph("else_branch", &bodies[1], otherwise, export)?,
            ];
            Ok(w.control("If", some(&x[..1]), [], graphs, &types))
        }
    }
}

/// The body's last parameters stand for the `captured` values, and the others are the graph's inputs.
fn subgraph(
    attribute: &'static str,
    body: &Body,
    captured: &[Value],
    export: Export,
) -> Result<Subgraph, String> {
    let names = Vec::from_iter((0..body.results().len()).map(|slot| format!("result_{slot}")));
    let outputs = Vec::from_iter(names.iter().map(String::as_str).zip(body.results().iter().copied()));
    let mut file = export(body.model(), &outputs).map_err(|error| format!("a body ({error})"))?;
    let mut graph = std::mem::take(file.graph_mut());
    let parameters = Vec::from_iter(body.parameters().iter().map(|at| &body.model().tensors()[at.index()]));
    let (own, outer) = parameters.split_at(parameters.len() - captured.len());
    graph.name = attribute.into();
    graph.input =
        own.iter().map(|info| declare(info.name().unwrap_or_default(), info.dtype(), info.shape())).collect();
    let captured =
        outer.iter().zip(captured).map(|(info, value)| (info.name().unwrap_or_default().into(), value.index));
    Ok(Subgraph { attribute, graph, captured: captured.collect() })
}
