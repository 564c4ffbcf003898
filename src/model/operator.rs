//! The trait that every op implements, ours and the user's alike.

use std::any::Any;
use std::fmt;

use super::ops::Body;
use super::{Model, OpId, TensorId, TensorType};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor};
use crate::kernels;
use crate::numeric::DType;

/// Everything about one kind of op. The value that implements it holds the attributes.
///
/// Only [`infer`](Self::infer) and [`lower`](Self::lower) are required; `docs/models.md` has an example. The
/// model puts the op's name and its inputs' types before the message of any error.
pub trait Operator: Any + fmt::Debug + Send + Sync {
    /// The shape rule: the types of the outputs, or why these inputs are refused.
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>>;

    /// Adds the op's work to the device's graph and program, and gives the outputs. It must not write its
    /// inputs. Unless the op is a [view](Traits::view), an output that shares memory with an input is copied.
    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Adds the ops that give the gradient of each input; `None` stands for zeros, or for one not wanted.
    fn gradient(&self, _model: &mut Model, _op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Err(Error::unsupported("", "it has no gradient"))
    }

    /// What the passes may assume. By default, nothing.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Creates an input in the layout that suits the op, or leaves the choice to the compiler. It is asked
    /// for the model's inputs, weights and constants, and must return a view of one whole new variable.
    fn create_input(
        &self,
        _device: &mut Lowering,
        _name: &str,
        _inputs: &[&TensorType],
        _slot: usize,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// Two ops of one Rust type may share code when their tensors' types and these keys are equal. `None`
    /// shares with no op. The default is the `Debug` form of a [pure](Traits::pure) op, and otherwise `None`.
    fn equivalence(&self) -> Option<String> {
        (!self.traits().draws).then(|| format!("{self:?}"))
    }

    /// The name in the text form and in messages. The default is the first word of the `Debug` form.
    fn name(&self) -> String {
        format!("{self:?}").chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    }

    /// The attributes in the text form. The default is the fields of the `Debug` form.
    fn attributes(&self) -> String {
        let debug = format!("{self:?}");
        let fields = debug.split_once(" { ").and_then(|(_, fields)| fields.strip_suffix(" }"));
        fields.unwrap_or_default().into()
    }

    /// Itself, if it is one. Only our own ops can say so.
    #[doc(hidden)]
    fn rearrangement(&self) -> Option<&dyn Rearrangement> {
        None
    }

    /// When it may be left out. Only our own ops can say so.
    #[doc(hidden)]
    fn idle(&self) -> Idle {
        Idle::Never
    }

    /// What it runs. Only our own ops can have bodies.
    #[doc(hidden)]
    fn bodies(&self) -> &[Body] {
        &[]
    }
}

/// The bodies of the op that is being lowered, ready to be lowered themselves.
pub(super) trait Regions: fmt::Debug + Sync {
    /// Adds the steps of one body to `program`, and gives its results. These may share memory with the arguments.
    fn lower(
        &self,
        body: usize,
        graph: &mut Graph,
        program: &mut Program,
        arguments: &[Tensor],
    ) -> Result<Vec<Tensor>>;
}

/// A view that holds each element of its one input exactly once.
pub trait Rearrangement {
    /// The input, as a view of the output.
    fn input_view(&self, output: &Tensor, input_shape: &[usize]) -> Result<Tensor>;
}

/// When an op changes nothing, given that its one output has the type and the shape of its one input.
#[derive(Clone, Copy, Debug)]
pub enum Idle {
    Never,
    Always,
    /// Unless storing the values changes them.
    ButForStoring,
    /// Likewise, and on a single replica.
    ButForStoringAndReplicas,
}

/// How an op's outputs compare between replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AcrossReplicas {
    LikeInputs,
    Equal,
    Differing,
}

/// What the passes may assume about an op.
///
/// The default is an op that may draw from the workers' generators, has an outlining value of 0.1, and gives
/// replicas equal outputs if their inputs and generators are equal.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub(super) pure: bool,
    pub(super) draws: bool,
    pub(super) view: bool,
    pub(super) value: f32,
    pub(super) replicas: AcrossReplicas,
    /// The inputs that it changes. Its one output is the first of them, afterwards.
    pub(super) modifies: &'static [usize],
    /// The inputs that its lowering can overwrite with an output of the same type.
    pub(super) overwrites: &'static [usize],
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            pure: false,
            draws: true,
            view: false,
            value: 0.1,
            replicas: AcrossReplicas::LikeInputs,
            modifies: &[],
            overwrites: &[],
        }
    }
}

impl Traits {
    /// An op whose outputs follow from its inputs and attributes alone, so that it can be folded.
    pub fn pure() -> Self {
        Self { pure: true, draws: false, ..Self::default() }
    }

    /// A pure op whose outputs are views of its inputs.
    pub fn view() -> Self {
        Self { view: true, ..Self::pure() }
    }

    /// Sets the outlining value: an estimate of the code size, on a scale where an elementwise op is 0.1 and a
    /// convolution 1000.
    #[must_use]
    pub fn value(self, value: f32) -> Self {
        Self { value, ..self }
    }

    /// Declares that replicas may get different outputs from equal inputs, as when the op reads the replica's
    /// index. Such an op is never folded.
    #[must_use]
    pub fn differs_between_replicas(self) -> Self {
        Self { pure: false, replicas: AcrossReplicas::Differing, ..self }
    }

    pub(super) fn overwriting(overwrites: &'static [usize]) -> Self {
        Self { overwrites, ..Self::pure() }
    }

    pub(super) fn modifying(modifies: &'static [usize]) -> Self {
        Self { draws: false, modifies, ..Self::default() }
    }
}

/// An op whose gradient is being built.
#[derive(Debug)]
pub struct Backward {
    pub(super) id: OpId,
    pub(super) inputs: Vec<TensorId>,
    pub(super) outputs: Vec<TensorId>,
    pub(super) gradients: Vec<Option<TensorId>>,
    pub(super) wanted: Vec<bool>,
}

impl Backward {
    /// The op's inputs.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The op's outputs.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The gradient of each output; `None` stands for zeros. At least one is present.
    pub fn output_gradients(&self) -> &[Option<TensorId>] {
        &self.gradients
    }

    /// The first of the outputs' gradients that is present: for an op with one output, that output's.
    pub fn gradient(&self) -> TensorId {
        *self.gradients.iter().flatten().next().expect("an op without gradients is passed over")
    }

    /// Calls `build` with the place of each input whose gradient is wanted, and lists the results as
    /// [`Operator::gradient`] returns them.
    pub fn each(&self, mut build: impl FnMut(usize) -> Result<TensorId>) -> Result<Vec<Option<TensorId>>> {
        self.wanted
            .iter()
            .enumerate()
            .map(|(slot, &wanted)| wanted.then(|| build(slot)).transpose())
            .collect()
    }

    pub(super) fn wants(&self, slot: usize) -> bool {
        self.wanted[slot]
    }
}

/// What an op is lowered into.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lowering<'a> {
    /// The graph, whose scope is the op's name.
    pub graph: &'a mut Graph,
    /// The program to add the op's steps to.
    pub program: &'a mut Program,
    pub(super) half_partials: DType,
    /// The input that the op may overwrite with its output.
    pub(super) in_place: Option<usize>,
    pub(super) regions: Option<&'a dyn Regions>,
}

impl Lowering<'_> {
    /// The type of partial sums that the session asks for, in a product of this type.
    pub fn partials(&self, operands: DType) -> DType {
        operands
            .narrow()
            .map(|narrow| narrow.partials)
            .filter(|&own| own == self.half_partials)
            .unwrap_or(DType::F32)
    }

    /// Adds the steps of one of the op's bodies to `program`, and gives its results.
    pub(super) fn body(
        &mut self,
        body: usize,
        program: &mut Program,
        arguments: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let unplanned =
            || Error::unsupported("", "a branch or a loop cannot be lowered as part of another op");
        self.regions.ok_or_else(unplanned)?.lower(body, self.graph, program, arguments)
    }

    /// A copy in new memory, laid out like the original.
    pub(super) fn duplicate(&mut self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.graph.add_like(name, tensor.dtype(), tensor)?;
        self.program.copy(tensor, &copy)?;
        Ok(copy)
    }

    /// The tensor in this type: itself, or a cast.
    pub(super) fn converted(&mut self, tensor: Tensor, dtype: DType) -> Result<Tensor> {
        if tensor.dtype() == dtype {
            Ok(tensor)
        } else {
            kernels::cast(self.graph, self.program, &tensor, dtype)
        }
    }
}
