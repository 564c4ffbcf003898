//! Runs one step both as written and as compiled.

use super::shadow::{Checked, PRISTINE, RUBBISH, Shadow, Symbol};
use crate::compile::ids::{DownloadId, FieldId, TaskId, UploadId};
use crate::compile::{self, Action, Address, Image, Span, Task, Transfer};
use crate::graph::{ComputeSetData, Contents, Dim, Edge, Graph, ProgramStep, Tensor, VariableId, VertexData};
use crate::target::{TileId, WORD_BYTES};

type Element = (VariableId, usize);

pub(super) struct Checker<'a> {
    pub graph: &'a Graph,
    pub image: &'a Image,
    /// Whether the tiles of a step take their turns from last to first.
    pub backwards: bool,
    memory: Shadow<'a>,
    /// The symbol in each element of each variable, by the source programs.
    values: Vec<Vec<Symbol>>,
    /// Where each element must be, by the mapping.
    homes: Vec<Vec<Address>>,
    next_symbol: Symbol,
}

fn elements(tensor: &Tensor) -> Vec<Element> {
    tensor.locate(0..tensor.len()).collect()
}

fn field_elements(set: &ComputeSetData, edge: &Edge) -> Vec<Element> {
    let mut elements = vec![(VariableId(0), 0); edge.len as usize];
    for (variable, region) in set.regions(edge) {
        note_elements(variable, [region.here, region.there], &region.dims, &mut elements);
    }
    elements
}

fn note_elements(variable: VariableId, [here, there]: [i64; 2], dims: &[Dim], elements: &mut [Element]) {
    match dims {
        [] => elements[there as usize] = (variable, here as usize),
        [last] => (0..last.len).for_each(|i| {
            elements[(there + i * last.there) as usize] = (variable, (here + i * last.here) as usize)
        }),
        [outer, inner @ ..] => (0..outer.len).for_each(|i| {
            note_elements(variable, [here + i * outer.here, there + i * outer.there], inner, elements)
        }),
    }
}

impl<'a> Checker<'a> {
    pub fn new(graph: &'a Graph, image: &'a Image, memory: Shadow<'a>) -> Self {
        let values = graph.variables.iter().map(|variable| vec![PRISTINE; variable.len]).collect();
        Self { graph, image, backwards: false, memory, values, homes: Vec::new(), next_symbol: RUBBISH + 1 }
    }

    /// Works out every element's home, and loads constants and whatever the host writes.
    pub fn load(&mut self) -> Checked {
        let (graph, image) = (self.graph, self.image);
        for (variable, placed) in graph.variables.iter().zip(image.variables.values()) {
            let mut next: Vec<_> = placed.blocks.of(&image.blocks).iter().map(|block| block.0).collect();
            let mut homes = Vec::with_capacity(variable.len);
            for (range, tile) in variable.mapping.iter() {
                let block = next.binary_search_by_key(tile, |at| at.tile);
                let next =
                    &mut next[block.map_err(|_| format!("'{}' has no memory on {tile}", variable.name))?];
                for _ in range.clone() {
                    homes.push(*next);
                    next.offset += variable.dtype.size() as u32;
                }
            }
            self.homes.push(homes);
        }
        let mut initials = image.initials.iter();
        for (index, variable) in graph.variables.iter().enumerate().filter(|(_, variable)| variable.len > 0) {
            let elements = match &variable.contents {
                Contents::Unset => continue,
                Contents::Values { view: Some(view), .. } => elements(view),
                _ => (0..variable.len).map(|element| (VariableId(index as u32), element)).collect(),
            };
            self.upload(initials.next().ok_or("initial values are missing")?.upload, &elements)?;
        }
        graph
            .host_writes
            .iter()
            .try_for_each(|(name, tensor)| self.upload(image.host_writes[name].transfer, &elements(tensor)))
    }

    pub fn host_reads(&mut self) -> Checked {
        let (graph, image) = (self.graph, self.image);
        graph
            .host_reads
            .iter()
            .try_for_each(|(name, tensor)| self.download(image.host_reads[name].transfer, tensor))
    }

    pub fn step(&mut self, source: &ProgramStep, step: &compile::CompiledStep) -> Checked {
        // The engine may poison these, so nothing may depend on what they held.
        for &(at, bytes) in
            step.born.iter().flat_map(|id| self.image.variables[*id].blocks.of(&self.image.blocks))
        {
            self.memory.bytes(at, bytes as usize)?.fill(RUBBISH);
        }
        match (source, step.action) {
            (ProgramStep::Execute(set), Action::Tasks { tasks, staged: false, .. }) => {
                self.execute(&self.graph.compute_sets[set.index], tasks)
            }
            (ProgramStep::Copy { from, to }, Action::Tasks { tasks, staged, .. }) => {
                self.copy(from, to, tasks, staged)
            }
            (ProgramStep::StreamIn { stream, to }, Action::StreamIn { stream: id, upload })
                if stream.0.id == id =>
            {
                self.upload(upload, &elements(to))
            }
            (ProgramStep::StreamOut { from, stream }, Action::StreamOut { stream: id, download })
                if stream.0.id == id =>
            {
                self.download(download, from)
            }
            (ProgramStep::AllToAll { from, to, .. }, Action::AllToAll { send, receive, .. }) => {
                self.download(send, from)?;
                self.upload(receive, &elements(to))
            }
            (
                ProgramStep::If { predicate, .. } | ProgramStep::While { predicate, .. },
                Action::Test(fetch),
            ) => self.download(fetch, predicate),
            (ProgramStep::Discard(tensor), Action::Discard) => {
                elements(tensor)
                    .into_iter()
                    .for_each(|(id, element)| self.values[id.index()][element] = RUBBISH);
                Ok(())
            }
            _ => Err("it was compiled as another kind of step".into()),
        }
    }

    fn execute(&mut self, set: &ComputeSetData, tasks: Span<TaskId>) -> Checked {
        let mut vertices: Vec<_> = set.vertices.iter().collect();
        vertices.sort_by_key(|vertex| vertex.tile);
        let (mut written, mut run) = (Vec::new(), 0);
        for task in self.turns(tasks) {
            self.gather(task)?;
            let own = &vertices[vertices.partition_point(|vertex| vertex.tile < task.tile)..];
            for (vertex, call) in own.iter().zip(task.vertices.of(&self.image.code.vertices)) {
                self.work(set, vertex, task, call.working_start..call.working_start + call.working_bytes)?;
                self.vertex(set, vertex, task.tile, call.fields, &mut written)?;
                run += 1;
            }
            self.stores_keep_apart(task)?;
            self.scatter(task)?;
        }
        if run != vertices.len() {
            return Err(format!("{run} of its {} vertices run", vertices.len()));
        }
        self.settle(written)
    }

    /// Scribbles over a vertex's working memory, which shows if anything live lies there.
    fn work(
        &mut self,
        set: &ComputeSetData,
        vertex: &VertexData,
        task: &Task<Address>,
        place: std::ops::Range<u32>,
    ) -> Checked {
        let lengths: Vec<_> = set.edges(vertex).iter().map(|edge| edge.len as usize).collect();
        if place.len() != set.codelets[vertex.codelet as usize].working_bytes(&lengths) {
            return Err(format!(
                "a vertex on {} does not get the working memory that it declares",
                task.tile
            ));
        }
        if !place.is_empty() {
            let start = Address { offset: task.buffer.offset + place.start, ..task.buffer };
            self.memory.bytes(start, place.len())?.fill(RUBBISH);
        }
        Ok(())
    }

    /// A tile stores whole words, so its vertices must not write parts of one. The simulator would not show it.
    fn stores_keep_apart(&self, task: &Task<Address>) -> Checked {
        let (code, word) = (&self.image.code, WORD_BYTES as u32);
        let mut stores = Vec::new();
        for (vertex, call) in task.vertices.of(&code.vertices).iter().enumerate() {
            let written =
                call.fields.of(&code.fields).iter().filter(|slot| slot.access.writes() && slot.bytes > 0);
            stores.extend(written.map(|slot| (slot.at.offset, slot.at.offset + slot.bytes - 1, vertex)));
        }
        stores.sort_unstable();
        if stores.array_windows().any(|[(_, last, a), (first, _, b)]| a != b && last / word >= first / word) {
            return Err(format!("two vertices on {} store into one word", task.tile));
        }
        Ok(())
    }

    fn vertex(
        &mut self,
        set: &ComputeSetData,
        vertex: &VertexData,
        tile: TileId,
        fields: Span<FieldId>,
        written: &mut Vec<(Element, Symbol)>,
    ) -> Checked {
        let (edges, slots) = (set.edges(vertex), fields.of(&self.image.code.fields));
        if vertex.tile != tile || edges.len() != slots.len() {
            return Err(format!("a vertex of {} is missing or has other fields", vertex.tile));
        }
        let mut outputs = Vec::new();
        for (index, (edge, slot)) in edges.iter().zip(slots).enumerate() {
            let size = edge.field.dtype.size();
            let meets = |other: &compile::FieldSlot<Address>| {
                other.at.offset.max(slot.at.offset)
                    < (other.at.offset + other.bytes).min(slot.at.offset + slot.bytes)
                    && (other.access.writes() || slot.access.writes())
            };
            if slot.bytes as usize != edge.len as usize * size
                || slot.access != edge.field.access
                || (slot.bytes > 0 && slot.at.tile != tile)
                || !(slot.at.offset as usize).is_multiple_of(size)
                || slots[..index].iter().any(meets)
            {
                return Err(format!(
                    "field '{}' on {tile} is not a private, aligned run of its tile",
                    edge.field.name
                ));
            }
            let elements = field_elements(set, edge);
            if slot.access.reads() {
                let found = self.memory.bytes(slot.at, slot.bytes as usize)?;
                compare(self.graph, &self.values, &elements, found)?;
            }
            outputs.extend(slot.access.writes().then_some((slot, elements)));
        }
        for (slot, elements) in outputs {
            let bytes = self.fresh(&elements, written);
            self.memory.bytes(slot.at, bytes.len())?.copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn copy(&mut self, from: &Tensor, to: &Tensor, tasks: Span<TaskId>, staged: bool) -> Checked {
        let symbols = elements(from).into_iter().map(|(id, element)| self.values[id.index()][element]);
        let written = elements(to).into_iter().zip(symbols).collect();
        for task in self.turns(tasks) {
            self.gather(task)?;
            if !staged {
                self.scatter(task)?;
            }
        }
        if staged {
            self.turns(tasks).into_iter().try_for_each(|task| self.scatter(task))?;
        }
        self.settle(written)
    }

    fn turns(&self, tasks: Span<TaskId>) -> Vec<&'a Task<Address>> {
        let tasks = tasks.of(&self.image.code.tasks).iter();
        if self.backwards { tasks.rev().collect() } else { tasks.collect() }
    }

    fn gather(&mut self, task: &Task<Address>) -> Checked {
        self.memory.bytes(task.buffer, task.buffer_bytes as usize)?.fill(RUBBISH);
        task.gather.of(&self.image.code.moves).iter().try_for_each(|planned| self.memory.apply(planned))
    }

    fn scatter(&mut self, task: &Task<Address>) -> Checked {
        task.scatter.of(&self.image.code.moves).iter().try_for_each(|planned| self.memory.apply(planned))
    }

    fn upload(&mut self, transfer: Transfer<UploadId>, elements: &[Element]) -> Checked {
        let mut written = Vec::new();
        let buffer = self.fresh(elements, &mut written);
        self.memory.upload(transfer, &buffer)?;
        self.settle(written)
    }

    fn download(&mut self, transfer: Transfer<DownloadId>, tensor: &Tensor) -> Checked {
        compare(self.graph, &self.values, &elements(tensor), &self.memory.download(transfer)?)
    }

    /// Makes a new symbol for each element, and gives the bytes that hold them.
    fn fresh(&mut self, elements: &[Element], written: &mut Vec<(Element, Symbol)>) -> Vec<Symbol> {
        let (first, size) = (written.len(), element_size(self.graph, elements));
        written.extend(elements.iter().map(|&element| {
            let following = self.next_symbol.wrapping_add(1).max(RUBBISH + 1);
            (element, std::mem::replace(&mut self.next_symbol, following))
        }));
        let mut bytes = vec![RUBBISH; elements.len() * size];
        bytes
            .chunks_exact_mut(size)
            .zip(&written[first..])
            .for_each(|(bytes, &(_, symbol))| bytes.fill(symbol));
        bytes
    }

    /// Ends a step: what it wrote takes effect, and must be at home.
    fn settle(&mut self, written: Vec<(Element, Symbol)>) -> Checked {
        for alike in written.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let id = alike[0].0.0;
            let (variable, values, homes) =
                (self.graph.variable(id), &mut self.values[id.index()], &self.homes[id.index()]);
            let size = variable.dtype.size();
            for &((_, element), symbol) in alike {
                values[element] = symbol;
                if !holds(self.memory.bytes(homes[element], size)?, symbol) {
                    return Err(format!("element {element} of '{}' does not reach its home", variable.name));
                }
            }
        }
        Ok(())
    }
}

fn element_size(graph: &Graph, elements: &[Element]) -> usize {
    elements.first().map_or(1, |(id, _)| graph.variable(*id).dtype.size())
}

#[inline]
fn holds(bytes: &[Symbol], expected: Symbol) -> bool {
    expected == RUBBISH
        || match <[Symbol; 4]>::try_from(bytes) {
            Ok(word) => word == [expected; 4],
            Err(_) => bytes.iter().all(|&found| found == expected),
        }
}

fn compare(graph: &Graph, values: &[Vec<Symbol>], elements: &[Element], found: &[Symbol]) -> Checked {
    let size = element_size(graph, elements);
    if found.len() != elements.len() * size {
        return Err(format!("{} bytes are read for {} elements", found.len(), elements.len()));
    }
    match elements
        .iter()
        .zip(found.chunks(size))
        .find(|((id, at), bytes)| !holds(bytes, values[id.index()][*at]))
    {
        Some(((id, at), _)) => {
            Err(format!("a read of element {at} of '{}' gets another value", graph.variable(*id).name))
        }
        None => Ok(()),
    }
}
