//! The tensors of a model: their types, and where values come from.

use std::fmt;

use super::{OpId, TensorId};
use crate::error::Result;
use crate::numeric::{Array, DType, element_count};

/// An element type and a shape.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type of a tensor of these elements and this shape.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec() }
    }

    pub(super) fn of(array: &Array) -> Self {
        Self::new(array.dtype(), array.shape())
    }

    pub(super) fn with_shape(&self, shape: &[usize]) -> Self {
        Self::new(self.dtype, shape)
    }

    pub(super) fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }

    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub(super) fn check_size(&self) -> Result<()> {
        element_count(self.dtype, &self.shape).map(drop)
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// Where a tensor's values come from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Origin {
    /// The host, which gives each replica its own values for each micro-batch.
    Input,
    /// The host, which gives all replicas the same values for each micro-batch.
    BroadcastInput,
    /// The device, which starts from these values. Training and the host can change them.
    Weight(Array),
    /// These values, for good.
    Constant(Array),
    /// The device, which starts from zeros: an optimiser's moments, a sum of gradients, the seed of dropout.
    State,
    /// An op, which makes it.
    Op(OpId),
}

/// What a model knows about one of its tensors.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub(super) id: TensorId,
    pub(super) name: Option<String>,
    pub(super) ty: TensorType,
    pub(super) origin: Origin,
    /// Whether it follows from constants through pure ops alone.
    pub(super) fixed: bool,

    /// For state, the tensor whose layout it should share.
    pub(super) like: Option<TensorId>,
    pub(super) lifetime: Lifetime,
}

/// How long state lasts before it is zeroed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    Session,
    Step,
    Batch,
}

impl TensorInfo {
    /// Its handle.
    pub fn id(&self) -> TensorId {
        self.id
    }

    /// Its name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its name, or else its handle, such as `t7`, as one line of text.
    pub fn label(&self) -> String {
        self.name.as_ref().map_or_else(|| format!("{:?}", self.id), |name| name.escape_debug().to_string())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// Where its values come from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether it follows from constants alone, so that [`Model::evaluate`](super::Model::evaluate) can give
    /// its values.
    pub fn is_fixed(&self) -> bool {
        self.fixed
    }

    pub(super) fn producer(&self) -> Option<OpId> {
        if let Origin::Op(op) = self.origin { Some(op) } else { None }
    }

    pub(super) fn is_input(&self) -> bool {
        matches!(self.origin, Origin::Input | Origin::BroadcastInput)
    }

    /// Whether it lasts from step to step, and may change.
    pub(super) fn is_stored(&self) -> bool {
        matches!(self.origin, Origin::Weight(_) | Origin::State)
    }
}

/// Which of a tensor's values a step returns to the host.
///
/// A step has `B` batches of `A` micro-batches on each of `R` replicas. In the shapes below, each of the
/// three leading axes is left out when its length is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Anchor {
    /// The last micro-batch's, as `[R, ...]`. A weight is read after the last update.
    Final,
    /// Every micro-batch's, as `[B, A, R, ...]`. A weight is read as that micro-batch sees it.
    All,
    /// Those of the last batch of every `n`, as `[B / n, A, R, ...]`. `n` must divide `B`.
    EveryN(usize),
    /// The sum over all micro-batches, as `[R, ...]`. Floats are added in f32.
    Sum,
}
