//! Turns a case's steps into a device program and the model's ops.
//!
//! A step that breaks the rules for writing is compiled alone, to see it refused, and is then left out.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand_chacha::rand_core::Rng;
use tilewright::{ComputeSet, DType, Program, Tensor, TileId};

use super::build::Builder;
use super::case::{Access, Mapping, Role, Step, Vertices};
use super::model::{Input, Op, Vertex};
use super::view::Twin;
use super::words::{Digest, poison};
use crate::Failure;

/// The transfers in an input stream's buffer. It wraps after them.
const TRANSFERS: usize = 3;

#[derive(Default)]
pub(super) struct Lowered {
    pub program: Program,
    pub ops: Vec<Op>,
}

struct PlacedVertex {
    tile: TileId,
    tensors: Vec<Tensor>,
    model: Vertex,
}

type Outcome<T = ()> = Result<T, Failure>;

impl Builder<'_> {
    pub fn function(&mut self, steps: &[Step]) -> Outcome {
        let Lowered { program, ops } = self.sequence(steps)?;
        self.functions.push((self.graph.add_function(program)?, Op::Repeat { count: 1, body: ops.into() }));
        Ok(())
    }

    /// Loads each temporary as late as it can be without entering a loop, a branch or a call.
    pub fn program(&mut self, steps: &[Step]) -> Outcome<Lowered> {
        let (mut whole, mut loaded) = (Lowered::default(), BTreeSet::new());
        for step in steps {
            let next = self.sequence(std::slice::from_ref(step))?;
            for address in next.ops.iter().flat_map(Op::reads) {
                let variable = &self.variables[self.owners[address]];
                if variable.role == Role::Temporary && loaded.insert(variable.base) {
                    self.load(&variable.whole.clone(), &mut whole)?;
                }
            }
            whole.program.append(next.program);
            whole.ops.extend(next.ops);
        }
        Ok(whole)
    }

    fn sequence(&mut self, steps: &[Step]) -> Outcome<Lowered> {
        let mut lowered = Lowered::default();
        steps.iter().try_for_each(|step| self.step(step, &mut lowered))?;
        Ok(lowered)
    }

    fn step(&mut self, step: &Step, out: &mut Lowered) -> Outcome {
        match step {
            Step::Send(view) => {
                let (from, stream) = (self.view(view)?, self.outputs.len());
                let dtype = from.tensor.dtype();
                let handle = self.graph.add_output_stream(&format!("out{stream}"), dtype, from.len())?;
                self.outputs.push(dtype);
                out.program.stream_out(&from.tensor, handle);
                out.ops.push(Op::Send { from: from.addresses(), stream });
            }
            Step::Load(view) => self.load(&self.view(view)?, out)?,
            Step::Discard(view) => self.discard(&self.view(view)?, out)?,
            Step::Copy { from, to } => {
                let to = self.view(to)?;
                let from = self.view_of(self.variable_of(to.tensor.dtype(), from.variable), &from.ops)?;
                self.copy(&from, &to, out)?;
            }
            Step::Shuffle { from, to } => {
                self.copy(&self.view_of(self.variable(to.variable), from)?, &self.view(to)?, out)?
            }
            Step::Execute(groups) => {
                let set = self.compute_set(groups)?;
                self.compute_sets.push(set);
                self.execute(self.compute_sets.len() - 1, out);
            }
            Step::Rerun(number) => {
                if let Some(index) = usize::from(*number).checked_rem(self.compute_sets.len()) {
                    self.execute(index, out);
                }
            }
            Step::Call(number) => {
                if let Some(index) = usize::from(*number).checked_rem(self.functions.len()) {
                    out.program.call(self.functions[index].0);
                    out.ops.push(self.functions[index].1.clone());
                }
            }
            // How far the other replicas have come when one aborts is not defined.
            Step::Abort if self.case.replicas > 1 => {}
            Step::Abort => {
                out.program.abort("as planned");
                out.ops.push(Op::Abort);
            }
            Step::Repeat { count, body } => {
                let (count, body) = (usize::from(*count), self.sequence(body)?);
                out.program.repeat(count, body.program)?;
                out.ops.push(Op::Repeat { count, body: body.ops.into() });
            }
            Step::If { then, otherwise } => {
                let (tensor, predicate) = self.predicate(out)?;
                let (then, otherwise) = (self.sequence(then)?, self.sequence(otherwise)?);
                out.program.if_else(&tensor, then.program, otherwise.program)?;
                out.ops.push(Op::If { predicate, then: then.ops, otherwise: otherwise.ops });
            }
            Step::While { condition, body } => {
                let (mut condition, body) = (self.sequence(condition)?, self.sequence(body)?);
                let (tensor, predicate) = self.predicate(&mut condition)?;
                out.program.repeat_while(condition.program, &tensor, body.program)?;
                out.ops.push(Op::While { condition: condition.ops, predicate, body: body.ops });
            }
        }
        Ok(())
    }

    /// Adds a step that writes `to`, unless it breaks the rules.
    fn write(&mut self, to: &Twin, step: Program, ops: Vec<Op>, out: &mut Lowered) -> Outcome {
        let breaches = self.breaches([(Access::Output, to.addresses().as_slice())]);
        if !breaches.is_empty() {
            return self.expect_refusal(step, &breaches);
        }
        out.program.append(step);
        out.ops.extend(ops);
        Ok(())
    }

    fn load(&mut self, to: &Twin, out: &mut Lowered) -> Outcome {
        self.load_with(to, out, |this, _| this.random_words(to.tensor.dtype(), to.len()))
    }

    /// `chunk` gives one replica's data for the transfer with this index.
    fn load_with(
        &mut self,
        to: &Twin,
        out: &mut Lowered,
        chunk: impl Fn(&mut Self, usize) -> Vec<u64>,
    ) -> Outcome {
        let (stream, dtype, replicas) = (self.inputs.len(), to.tensor.dtype(), self.case.replicas);
        let transfers = (0..TRANSFERS).map(|i| (0..replicas).map(|_| chunk(self, i)).collect()).collect();
        self.inputs.push(Input { dtype, transfers });
        let mut step = Program::new();
        step.stream_in(self.graph.add_input_stream(&format!("in{stream}"), dtype, to.len())?, &to.tensor);
        self.write(to, step, vec![Op::Load { stream, to: to.addresses() }], out)
    }

    /// A new variable, loaded with 0 or with any one bit. Each stream ends in 0, so every loop ends too.
    fn predicate(&mut self, out: &mut Lowered) -> Outcome<(Tensor, usize)> {
        let draw = self.random.next_u32();
        let dtype = [DType::Bool, DType::U8, DType::I32, DType::U32, DType::I64][draw as usize % 5];
        let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 };
        let flag = self.declare(Role::Plain, dtype, &[1], Mapping::Tile((draw >> 8) as u8))?;
        self.load_with(&flag, out, |this, transfer| {
            let holds = transfer + 1 < TRANSFERS && !this.random.next_u32().is_multiple_of(3);
            vec![u64::from(holds) << (this.random.next_u32() % bits)]
        })?;
        Ok((flag.tensor.clone(), flag.addresses()[0]))
    }

    fn discard(&mut self, view: &Twin, out: &mut Lowered) -> Outcome {
        let held = BTreeSet::from_iter(view.addresses());
        let wholes = self.variables.iter().map(|variable| &variable.whole);
        let covered = wholes.filter(|whole| whole.addresses().iter().all(|address| held.contains(address)));
        let ops = covered.map(|whole| Op::Fill { word: poison(whole.tensor.dtype()), to: whole.addresses() });
        let (ops, mut step) = (ops.collect(), Program::new());
        step.discard(&view.tensor);
        self.write(view, step, ops, out)
    }

    fn copy(&mut self, from: &Twin, to: &Twin, out: &mut Lowered) -> Outcome {
        let to = if from.len() == 0 { &to.piece(0..0)? } else { to };
        let (from, mut step) = (from.stretched(to.tensor.shape())?, Program::new());
        step.copy(&from.tensor, &to.tensor)?;
        self.write(to, step, vec![Op::Copy { from: from.addresses(), to: to.addresses() }], out)
    }

    fn execute(&self, index: usize, out: &mut Lowered) {
        let (set, vertices) = &self.compute_sets[index];
        out.program.execute(*set);
        out.ops.push(Op::Execute(vertices.clone()));
    }

    /// Takes each vertex that keeps to the rules beside those already taken.
    fn compute_set(&mut self, groups: &[Vertices]) -> Outcome<(ComputeSet, Vec<Vertex>)> {
        let mut taken = Vec::new();
        for group in groups {
            for vertex in self.vertices(group)? {
                taken.push(vertex);
                let breaches = self.breaches(taken.iter().flat_map(|vertex| vertex.model.uses()));
                if !breaches.is_empty() {
                    let mut program = Program::new();
                    program.execute(self.add_set(&taken)?);
                    self.expect_refusal(program, &breaches)?;
                    taken.pop();
                }
            }
        }
        self.check.count("vertices accepted", taken.len() as u64);
        Ok((self.add_set(&taken)?, taken.into_iter().map(|vertex| vertex.model).collect()))
    }

    fn add_set(&mut self, vertices: &[PlacedVertex]) -> Outcome<ComputeSet> {
        let set = self.graph.add_compute_set("digests");
        for PlacedVertex { tile, tensors, model } in vertices {
            self.graph.add_vertex(set, *tile, &model.codelet, &tensors.iter().collect::<Vec<_>>())?;
        }
        Ok(set)
    }

    fn vertices(&mut self, group: &Vertices) -> Outcome<Vec<PlacedVertex>> {
        let views = group.fields.iter().map(|(_, view)| self.view(view)).collect::<Result<Vec<_>, _>>()?;
        let fields =
            group.fields.iter().zip(&views).map(|((access, _), view)| (*access, view.tensor.dtype()));
        let codelet = Arc::new(Digest { salt: self.random.next_u64(), fields: fields.collect() });
        let parts = usize::from(group.parts);
        let vertex = |part: usize| -> Outcome<PlacedVertex> {
            let piece = |view: &Twin| view.piece(view.len() * part / parts..view.len() * (part + 1) / parts);
            let pieces = views.iter().map(piece).collect::<Result<Vec<_>, _>>()?;
            let tile = match (group.tile, pieces.first()) {
                (None, Some(first)) if first.len() > 0 => self.graph.tile_of(&first.tensor, 0)?,
                (tile, _) => self.tile(usize::from(tile.unwrap_or(0)) + part * usize::from(group.tile_step)),
            };
            let model =
                Vertex { codelet: codelet.clone(), fields: pieces.iter().map(Twin::addresses).collect() };
            Ok(PlacedVertex { tile, tensors: pieces.into_iter().map(|piece| piece.tensor).collect(), model })
        };
        (0..parts).map(vertex).collect()
    }
}
