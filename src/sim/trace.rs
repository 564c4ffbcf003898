//! A profile in the Trace Event format, which Perfetto opens.
//!
//! Each chip is a process, with a track for its programs, one for the model's nodes, one for the steps, and one for
//! what arrives from other chips.

use std::path::Path;

use serde_json::{Value, json};

use super::Profile;
use crate::compile::ids::{ControlId, StepId};
use crate::compile::{Image, Op, Span};
use crate::error::Result;

/// A trace ends after so many steps, since a viewer holds it whole.
const MOST_STEPS: usize = 200_000;
const TRACKS: [&str; 4] = ["programs", "nodes", "steps", "arrivals"];

impl Profile {
    /// The steps in time, as JSON in the Trace Event format. As in an [estimate](Profile::estimate), a while loop has
    /// one round and a branch takes its first arm. It ends after 200,000 steps.
    pub fn to_trace(&self) -> String {
        let mut tracer = Tracer {
            events: Vec::new(),
            node: None,
            chip: 0,
            now: 0,
            steps: 0,
            clock_hz: self.target.clock_hz(),
        };
        for chip in 0..self.executables.len() {
            tracer.events.push(json!({"ph": "M", "name": "process_name", "pid": chip, "args": {"name": format!("chip {chip}")}}));
            let track = |(track, name)| json!({"ph": "M", "name": "thread_name", "pid": chip, "tid": track, "args": {"name": name}});
            tracer.events.extend((1..).zip(TRACKS).map(track));
        }
        for run in self.runs.0.iter().filter(|run| run.cycles > 0) {
            (tracer.chip, tracer.now) = (run.chip, run.start);
            if tracer.steps >= MOST_STEPS {
                break;
            } else if run.receives {
                tracer.now += run.cycles;
                tracer.slice(4, &run.label, run.start, json!({}));
            } else {
                let image = &self.executables[run.chip].0;
                tracer.sequence(image, image.code.entries[run.program], 0);
                tracer.close_node();
                tracer.slice(1, &run.label, run.start, json!({}));
            }
        }
        json!({"displayTimeUnit": "ns", "traceEvents": tracer.events}).to_string()
    }

    /// Saves [the trace](Profile::to_trace), whole or not at all.
    pub fn save_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::files::page::save(path.as_ref(), &self.to_trace())
    }
}

struct Tracer {
    events: Vec<Value>,
    /// The node whose steps are under way, and when they began.
    node: Option<(String, u64)>,
    chip: usize,
    now: u64,
    steps: usize,
    clock_hz: f64,
}

impl Tracer {
    fn sequence(&mut self, image: &Image, ops: Span<ControlId>, shift: i32) {
        for op in ops.of(&image.code.ops) {
            match *op {
                _ if self.steps >= MOST_STEPS => return,
                Op::Step(step) => self.step(image, step, shift),
                Op::Repeat { count, body } => {
                    for _ in 0..count {
                        let before = self.steps;
                        self.sequence(image, body, shift);
                        if self.steps == before {
                            break;
                        }
                    }
                }
                Op::While { condition, test, body } => {
                    for body in [body, Span::default()] {
                        self.sequence(image, condition, shift);
                        self.step(image, test, shift);
                        self.sequence(image, body, shift);
                    }
                }
                Op::If { test, then, .. } => {
                    self.step(image, test, shift);
                    self.sequence(image, then, shift);
                }
                Op::Call(body, further) => self.sequence(image, body, shift.wrapping_add(further)),
                Op::Abort(_) => {}
            }
        }
    }

    fn step(&mut self, image: &Image, step: StepId, shift: i32) {
        let (step, start) = (&image.code.steps[step], self.now);
        if step.cycles.total() == 0 {
            return;
        }
        let (node, name) = image.owners.of(step, shift);
        if node != self.node.as_ref().map(|(node, _)| node.as_str()) {
            self.close_node();
            self.node = node.map(|node| (node.to_owned(), start));
        }
        (self.now, self.steps) = (start.saturating_add(step.cycles.total()), self.steps + 1);
        let phases =
            super::summary::phases(step.cycles).map(|(phase, cycles)| (format!("{phase} cycles"), cycles));
        self.slice(3, &name, start, Value::from_iter(phases));
    }

    fn close_node(&mut self) {
        if let Some((node, start)) = self.node.take() {
            self.slice(2, &node, start, json!({}));
        }
    }

    /// From `start` until now. Times are whole nanoseconds, so that neighbours do not overlap once a viewer rounds them.
    fn slice(&mut self, track: usize, name: &str, start: u64, args: Value) {
        let [start, end] = [start, self.now].map(|cycles| (cycles as f64 / self.clock_hz * 1e9).round());
        let (ts, dur) = (start / 1e3, (end - start) / 1e3);
        self.events.push(json!({"ph": "X", "name": name, "pid": self.chip, "tid": track, "ts": ts, "dur": dur, "args": args}));
    }
}
