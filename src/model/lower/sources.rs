//! Inputs, weights, constants and state. Each is created in the layout that its readers want.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{BasicBlock, Lowerer};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor, cuts_across};
use crate::kernels;
use crate::model::tensor::Lifetime;
use crate::model::{Lowering, Model, Op, OpKind, Origin, Plan, TensorId, TensorInfo, TensorType};
use crate::numeric::Array;

/// The most readers that are asked for a layout, so that a long chain of views costs nothing.
const READERS_ASKED: usize = 32;

/// The name by which the host reads and writes a weight or a state.
pub(in crate::model) fn host_name(tensor: TensorId) -> String {
    format!("{tensor:?}")
}

/// For each weight, the states that are laid out like it: its moments, and the sum of its gradients.
pub(super) type Followers = HashMap<TensorId, Vec<TensorId>>;

pub(super) fn followers(plan: &Plan) -> Followers {
    let read: HashSet<_> = plan.ops().flat_map(|op| &op.inputs).collect();
    let mut followers = Followers::new();
    for info in plan.model.tensors.iter().filter(|info| read.contains(&info.id)) {
        if let Some(weight) = info.like.filter(|&like| plan.model.info(like).is_stored()) {
            followers.entry(weight).or_default().push(info.id);
        }
    }
    followers
}

/// A program that zeroes the state of this lifetime among `values`.
pub(super) fn clear<'a>(
    graph: &mut Graph,
    values: impl Iterator<Item = (&'a TensorInfo, &'a Tensor)>,
    lifetime: Lifetime,
) -> Result<Program> {
    let mut program = Program::new();
    values
        .filter(|(info, _)| info.lifetime == lifetime)
        .try_for_each(|(_, value)| kernels::fill(graph, &mut program, value, 0.0))?;
    Ok(program)
}

impl Lowerer<'_> {
    /// A tensor on the device. A source that is not there yet is created, like `like` if that is given, and an
    /// input is then streamed in.
    pub(super) fn value(
        &mut self,
        block: &mut BasicBlock,
        id: TensorId,
        like: Option<&Tensor>,
    ) -> Result<Tensor> {
        let info = self.plan.model.info(id);
        if let Some(weight) = info.like.filter(|&like| self.plan.model.info(like).is_stored()) {
            self.value(block, weight, None)?;
        }
        if let Some(value) = &self.values[id.index()] {
            return Ok(value.clone());
        }
        self.add_source(block, info, like).map_err(|error| error.within(&format!("'{}'", info.label())))
    }

    fn add_source(
        &mut self,
        block: &mut BasicBlock,
        info: &TensorInfo,
        like: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (name, dtype) = (self.name_of(info), info.dtype());
        let older = self.graph.variables.len();
        let like = like.cloned().or_else(|| self.values[info.like?.index()].clone());
        let value = match like {
            Some(like) => self.graph.add_like(&name, dtype, &like)?,
            None => match self.ask_readers(block, info, &name)? {
                Some(value) => value,
                None => self.graph.add_spread(&name, dtype, info.shape())?,
            },
        };
        self.connect(block, info, &value)?;
        let mut together = vec![value.clone()];
        let followers = if info.is_stored() { self.followers.remove(&info.id) } else { None };
        for follower in followers.unwrap_or_default() {
            let follower = self.plan.model.info(follower);
            let state = self.graph.add_like(&follower.label(), follower.dtype(), &value)?;
            self.connect(block, follower, &state)?;
            together.push(state);
        }
        if info.is_input() {
            self.balance.settle(self.graph, &together, older)?;
            self.balance.hold(self.graph, info.id, &value)?;
        } else {
            self.balance.settle_lasting(self.graph, &together)?;
        }
        Ok(value)
    }

    /// A constant without a name goes by the node that first reads it.
    fn name_of(&self, info: &TensorInfo) -> String {
        let reader = self.readers.of(info.id).first().and_then(|op| self.plan.model.ops[op.index()].name());
        match reader.filter(|_| info.name.is_none() && matches!(info.origin, Origin::Constant(_))) {
            Some(node) => format!("constant of {}", node.escape_debug()),
            None => info.label(),
        }
    }

    /// Makes a new variable the source's value, and has it filled.
    fn connect(&mut self, block: &mut BasicBlock, info: &TensorInfo, value: &Tensor) -> Result<()> {
        let dtype = info.dtype();
        self.values[info.id.index()] = Some(value.clone());
        match &info.origin {
            Origin::Input if self.arriving.contains(&info.id) => {}
            Origin::Input | Origin::BroadcastInput => {
                let add = if info.origin == Origin::Input {
                    Graph::add_input_stream
                } else {
                    Graph::add_broadcast_stream
                };
                block
                    .program
                    .stream_in(add(self.graph, info.name().unwrap_or_default(), dtype, value.len())?, value);
                self.streamed.push(info.id);
            }
            Origin::Constant(values) => self.graph.initialise(value, values, true)?,
            Origin::Weight(values) => self.store(info.id, value, values)?,
            Origin::State if info.lifetime == Lifetime::Session => {
                self.store(info.id, value, &Array::zeros(dtype, info.shape())?)?
            }
            Origin::State => {}
            Origin::Op(op) => unreachable!("the schedule has {op:?} before its readers"),
        }
        Ok(())
    }

    fn store(&mut self, id: TensorId, value: &Tensor, initial: &Array) -> Result<()> {
        self.stored.push(id);
        self.graph.initialise(value, initial, false)?;
        self.graph.add_host_read(&host_name(id), value)?;
        self.graph.add_host_write(&host_name(id), value)
    }

    /// Lets the nearest reader that has a preference create the tensor, looking through rearranging views and through the
    /// ops that unpack a quantised source for a product.
    fn ask_readers(
        &mut self,
        block: &mut BasicBlock,
        source: &TensorInfo,
        name: &str,
    ) -> Result<Option<Tensor>> {
        let model = &self.plan.model;
        // Each entry is a tensor that will lie as the source does, and the rearrangements that lead to it.
        let mut views: VecDeque<(TensorId, Vec<&Op>)> = VecDeque::from([(source.id, Vec::new())]);
        let mut budget = READERS_ASKED;
        while let Some((view, path)) = views.pop_front() {
            for op in self.readers.of(view).iter().map(|op| &model.ops[op.index()]) {
                let Some(left) = budget.checked_sub(1) else { return Ok(None) };
                budget = left;
                if op.kind.rearranges() {
                    // Undoing views on both sides of such a reshape would scatter the source element by element.
                    let tangles = |op: &&Op| {
                        let [from, to] = [op.inputs[0], op.outputs[0]].map(|id| model.info(id).shape());
                        matches!(op.kind, OpKind::Reshape(_)) && cuts_across(from, to)
                    };
                    if !path.iter().skip(1).any(tangles) {
                        views.push_back((op.outputs[0], [&path[..], &[op]].concat()));
                    }
                    continue;
                }
                let slot = op.inputs.iter().position(|&input| input == view).expect("it is a reader");
                if unpacks(model, source, op, slot) {
                    views.push_back((op.outputs[0], path.clone()));
                    continue;
                }
                let is_unpacked = model.info(view).dtype() != source.dtype();
                if is_unpacked && !matches!(op.kind, OpKind::MatMul(_) | OpKind::Conv(_)) {
                    continue;
                }
                let (half_partials, older) = (self.plan.options.partials, self.graph.variables.len());
                let mut device = Lowering {
                    graph: self.graph,
                    program: &mut block.program,
                    half_partials,
                    in_place: None,
                    regions: None,
                };
                let created = op.operator().create_input(&mut device, name, &model.types(&op.inputs), slot);
                if let Some(created) = created.map_err(|error| error.within(&op.describe()))? {
                    let wanted = &model.info(view).ty;
                    if TensorType::new(created.dtype(), created.shape()) != *wanted {
                        return Err(Error::shape(
                            op.describe(),
                            format!("it creates {created:?} for an input of {wanted:?}"),
                        ));
                    }
                    let created = if is_unpacked {
                        self.graph.retype_since(older, created, source.dtype())
                    } else {
                        created
                    };
                    return path
                        .iter()
                        .rev()
                        .try_fold(created, |output, op| {
                            let view = op.operator().rearrangement().expect("the path has nothing else");
                            view.input_view(&output, model.info(op.inputs[0]).shape())
                        })
                        .map(Some);
                }
            }
        }
        Ok(None)
    }
}

/// Whether the op widens a stored tensor of 8-bit numbers, or goes on to shift or scale it. Its output is laid out like
/// the input in `slot`.
fn unpacks(model: &Model, source: &TensorInfo, op: &Op, slot: usize) -> bool {
    let (input, &[output]) = (model.info(op.inputs[slot]), &op.outputs[..]) else { return false };
    let is_packed = source.dtype().size() == 1 && !source.is_input();
    let goes_on = input.dtype() != source.dtype() && op.traits().overwrites.contains(&slot);
    is_packed
        && input.shape() == model.info(output).shape()
        && (matches!(op.kind, OpKind::Cast(_)) || goes_on)
}
