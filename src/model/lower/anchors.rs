//! The streams that carry anchors to the host.

use std::collections::{BTreeMap, HashMap};

use crate::error::Result;
use crate::graph::{Graph, OutputStream, Program, Tensor};
use crate::kernels::{self, Binary};
use crate::model::passes::Timing;
use crate::model::{Plan, TensorId};
use crate::numeric::DType;
use crate::threshold::threshold;

/// The name of the stream of an anchor. It holds the handle too, if the tensor's name would not tell it from another.
pub(in crate::model) fn anchor_stream(plan: &Plan, anchor: TensorId) -> String {
    match plan.model.info(anchor).name() {
        Some(name) if plan.has_distinct_anchors => format!("output '{name}'"),
        Some(name) => format!("output {anchor:?}, '{name}'"),
        None => format!("output {anchor:?}"),
    }
}

#[derive(Default)]
pub(super) struct Anchors {
    /// By the tensor that is sent.
    streams: HashMap<TensorId, (OutputStream, Timing)>,
    /// For each period of an `EveryN`, the number of batches begun, modulo that period.
    counters: BTreeMap<usize, Tensor>,
}

impl Anchors {
    pub fn new(plan: &Plan, graph: &mut Graph) -> Result<Self> {
        let mut anchors = Self::default();
        for readback in &plan.readbacks {
            let ty = &plan.model.info(readback.source).ty;
            let stream =
                graph.add_output_stream(&anchor_stream(plan, readback.anchor), ty.dtype, ty.len())?;
            anchors.streams.insert(readback.source, (stream, readback.timing));
            if let Timing::Every(period) = readback.timing
                && !anchors.counters.contains_key(&period)
            {
                anchors.counters.insert(period, graph.add_spread("batch count", DType::U32, &[])?);
            }
        }
        Ok(anchors)
    }

    /// Sends a tensor, unless the host does not want this batch's.
    pub fn send(&self, program: &mut Program, tensor: TensorId, value: &Tensor) -> Result<()> {
        match self.streams[&tensor] {
            (stream, Timing::AtOnce | Timing::EndOfStep) => program.stream_out(value, stream),
            (stream, Timing::Every(period)) => {
                let mut due = Program::new();
                due.stream_out(value, stream);
                program.if_else(&self.counters[&period], Program::new(), due)?;
            }
        }
        Ok(())
    }

    pub fn begin_step(&self, graph: &mut Graph, program: &mut Program) -> Result<()> {
        self.counters.values().try_for_each(|counter| kernels::fill(graph, program, counter, 0.0))
    }

    pub fn count_batch(&self, graph: &mut Graph, program: &mut Program) -> Result<()> {
        for (&period, counter) in &self.counters {
            threshold!("model_session", [period] > u16::MAX);
            for (function, operand) in [(Binary::Add, 1), (Binary::Remainder, period)] {
                let operand = graph.add_scalar(DType::U32, operand as f64)?;
                kernels::binary_in_place(graph, program, function, counter, &operand)?;
            }
        }
        Ok(())
    }
}
