//! Tensors: views of variables that move no data.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use super::region::Axis;
use super::storage::{Line, Storage, Walk};
use super::{GraphId, Region, VariableId};
use crate::error::{Error, Result};
use crate::numeric::{DType, element_count};

type Strides = SmallVec<[i64; 4]>;

/// A view of the elements of one or more variables. Making one costs nothing per element.
///
/// ```
/// use tilewright::{DType, Graph, Target, Tensor};
///
/// let mut graph = Graph::new(Target::mk2());
/// let image = graph.add_variable("image", DType::F32, &[4, 6])?;
/// let odd_columns = image.slice_step(1, 1..6, 2)?.transpose()?;
/// let both = Tensor::concat(&[odd_columns, image.reshape(&[6, 4])?], 0)?;
/// assert_eq!(both.shape(), [9, 4]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(super) graph: GraphId,
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    strides: Strides,
    offset: i64,
    storage: Storage,
}

fn row_major(shape: &[usize]) -> Strides {
    let mut strides: Strides = SmallVec::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as i64;
    }
    strides
}

impl Tensor {
    pub(super) fn whole(graph: GraphId, dtype: DType, shape: &[usize], storage: Storage) -> Self {
        Self { graph, dtype, shape: shape.into(), strides: row_major(shape), offset: 0, storage }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A range of one axis.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th index of a range of one axis, from its start.
    pub fn slice_step(&self, axis: usize, range: Range<usize>, step: usize) -> Result<Self> {
        let len = self.axis_len("slice", axis)?;
        if range.start > range.end || range.end > len {
            let cause = format!("{range:?} is not within axis {axis} of {:?}", self.shape());
            return Err(Error::shape("slice", cause));
        }
        if step == 0 {
            return Err(Error::shape("slice", "the step is 0"));
        }
        let mut view = self.clone();
        view.offset += range.start as i64 * self.strides[axis];
        view.shape[axis] = range.len().div_ceil(step);
        view.strides[axis] *= if view.shape[axis] > 1 { step as i64 } else { 1 };
        Ok(view)
    }

    /// A range of each leading axis.
    pub fn block(&self, ranges: &[Range<usize>]) -> Result<Self> {
        ranges
            .iter()
            .enumerate()
            .try_fold(self.clone(), |view, (axis, range)| view.slice(axis, range.clone()))
    }

    /// One index of an axis, which is removed.
    pub fn index(&self, axis: usize, index: usize) -> Result<Self> {
        if index >= self.axis_len("index", axis)? {
            return Err(Error::shape(
                "index",
                format!("{index} is not within axis {axis} of {:?}", self.shape()),
            ));
        }
        let mut view = self.clone();
        view.shape.remove(axis);
        view.offset += index as i64 * view.strides.remove(axis);
        Ok(view)
    }

    /// One axis in reverse order.
    pub fn reverse(&self, axis: usize) -> Result<Self> {
        let len = self.axis_len("reverse", axis)?;
        let mut view = self.clone();
        view.offset += len.saturating_sub(1) as i64 * self.strides[axis];
        view.strides[axis] = -self.strides[axis];
        Ok(view)
    }

    /// The view whose axis `i` is axis `order[i]` of this one.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank() || !(0..self.rank()).all(|axis| order.contains(&axis)) {
            let cause = format!("{order:?} is not an order of the axes of {:?}", self.shape());
            return Err(Error::shape("permute", cause));
        }
        Ok(Self {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            ..self.clone()
        })
    }

    /// The last two axes exchanged.
    pub fn transpose(&self) -> Result<Self> {
        match self.rank() {
            0 | 1 => Err(Error::shape("transpose", format!("{:?} has fewer than two axes", self.shape()))),
            rank => self.move_axis(rank - 1, rank - 2),
        }
    }

    /// Axis `from` moved to position `to`, the others keeping their order.
    pub fn move_axis(&self, from: usize, to: usize) -> Result<Self> {
        self.axis_len("move axis", from.max(to))?;
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if element_count(self.dtype, shape)? != self.len() {
            let cause = format!("{:?} and {shape:?} hold different numbers of elements", self.shape());
            return Err(Error::shape("reshape", cause));
        }
        if self.is_empty() {
            return Ok(Self::whole(self.graph, self.dtype, shape, self.storage.clone()));
        }
        let walk = self.walk();
        Ok(match strides_within(&walk.axes, shape) {
            Some(strides) => Self { shape: shape.into(), strides, ..self.clone() },
            None => Self::whole(self.graph, self.dtype, shape, Storage::join(vec![walk])),
        })
    }

    /// All elements along one axis.
    pub fn flatten(&self) -> Self {
        self.reshape(&[self.len()]).expect("the element count is unchanged")
    }

    /// The view repeated to fill `shape`, by NumPy's rule. It cannot be written.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        element_count(self.dtype, shape)?;
        let refuse =
            || Error::shape("broadcast", format!("{:?} does not stretch to {shape:?}", self.shape()));
        let added = shape.len().checked_sub(self.rank()).ok_or_else(refuse)?;
        let mut strides: Strides = SmallVec::from_elem(0, added);
        for ((&own, &stride), &wanted) in self.shape.iter().zip(&self.strides).zip(&shape[added..]) {
            if own != wanted && own != 1 {
                return Err(refuse());
            }
            strides.push(if own == wanted { stride } else { 0 });
        }
        Ok(Self { shape: shape.into(), strides, ..self.clone() })
    }

    /// The tensors joined along an axis. They must agree in type and in every other axis.
    pub fn concat(tensors: &[Tensor], axis: usize) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| Error::shape("concat", "there are no tensors to join"))?;
        first.axis_len("concat", axis)?;
        let mut shape = first.move_axis(axis, 0)?.shape;
        shape[0] = 0;
        let mut parts = Vec::new();
        for tensor in tensors {
            if tensor.graph != first.graph {
                return Err(Error::invalid("concat", "the tensors belong to different graphs"));
            }
            if tensor.dtype != first.dtype {
                return Err(Error::dtype(
                    "concat",
                    format!("{} does not join {}", tensor.dtype, first.dtype),
                ));
            }
            let Some(front) = tensor.move_axis(axis, 0).ok().filter(|front| front.shape[1..] == shape[1..])
            else {
                let cause = format!("{:?} does not join {:?} on axis {axis}", tensor.shape(), first.shape());
                return Err(Error::shape("concat", cause));
            };
            shape[0] += front.shape[0];
            if !tensor.is_empty() {
                parts.push((tensor, front.walk()));
            }
        }
        element_count(first.dtype, &shape)?;
        if let [(only, _)] = parts[..] {
            return Ok(only.clone());
        }
        let storage = Storage::join(parts.into_iter().map(|(_, walk)| walk).collect());
        Self::whole(first.graph, first.dtype, &shape, storage).move_axis(0, axis)
    }

    /// The view with every axis that only repeats its elements cut to length 1.
    pub(crate) fn without_repeats(&self) -> Self {
        let cut = |(&len, &stride): (&usize, &i64)| if stride == 0 { len.min(1) } else { len };
        Self { shape: self.shape.iter().zip(&self.strides).map(cut).collect(), ..self.clone() }
    }

    /// The axes, from the one whose neighbours lie closest in memory. Those that only repeat come last.
    pub(crate) fn axes_by_stride(&self) -> Vec<usize> {
        let mut axes: Vec<_> = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| (self.strides[axis] == 0, self.strides[axis].abs()));
        axes
    }

    /// If the view is transposed and `shape` would cut across its axes, rather than join or divide them: the same
    /// elements with those axes.
    pub(crate) fn tangled_by(&self, shape: &[usize]) -> Option<Self> {
        let mut walk = self.walk();
        // Flattening first must not hide the axes.
        if self.shape.contains(&self.len())
            && (walk.offset, &walk.axes[..]) == (0, &[Axis { len: self.len() as i64, stride: 1 }])
            && let Some(inner) = walk.storage.only_part().filter(|inner| inner.len() == self.len())
        {
            walk = inner.clone();
        }
        let (lens, strides): (SmallVec<_>, Strides) =
            walk.axes.iter().map(|axis| (axis.len as usize, axis.stride)).unzip();
        let is_transposed =
            !strides.iter().filter(|&&stride| stride != 0).rev().map(|stride| stride.abs()).is_sorted();
        (is_transposed && !self.is_empty() && cuts_across(&lens, shape)).then(|| Self {
            shape: lens,
            strides,
            offset: walk.offset,
            storage: walk.storage,
            ..*self
        })
    }

    /// The size of the tree of concatenations behind the view, which bounds the work of resolving it.
    pub(crate) fn parts(&self) -> usize {
        self.storage.tree_size()
    }

    /// The same view of another variable, unless its structure is too large to be worth copying.
    pub(super) fn moved_to(&self, variable: VariableId, dtype: DType) -> Option<Self> {
        const MAX_TREE: usize = 64;
        (self.storage.tree_size() <= MAX_TREE).then(|| Self {
            dtype,
            storage: self.storage.moved_to(variable),
            ..self.clone()
        })
    }

    /// The same view, of variables whose type has changed.
    pub(super) fn retyped(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    fn axis_len(&self, what: &str, axis: usize) -> Result<usize> {
        let missing = || Error::shape(what, format!("{:?} has no axis {axis}", self.shape()));
        self.shape.get(axis).copied().ok_or_else(missing)
    }

    fn walk(&self) -> Walk {
        let mut axes: SmallVec<[Axis; 4]> = SmallVec::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|&(&len, _)| len != 1) {
            let len = len as i64;
            match axes.last_mut() {
                Some(outer) if outer.stride == stride * len => *outer = Axis { len: outer.len * len, stride },
                _ => axes.push(Axis { len, stride }),
            }
        }
        Walk { offset: self.offset, axes, storage: self.storage.clone() }
    }

    /// Follows `region.here`, a row-major index into this view, down to variables.
    pub(crate) fn resolve(&self, region: Region, mut emit: impl FnMut(VariableId, Region)) -> Result<()> {
        self.walk().resolve(region, &mut emit)
    }

    /// Regions of variables (`here`) that make up the view, each with its row-major indices (`there`).
    pub(crate) fn regions(&self) -> Result<Vec<(VariableId, Region)>> {
        let mut regions = Vec::new();
        if !self.is_empty() {
            self.resolve(Region::run(0, 0, self.len()), |variable, region| regions.push((variable, region)))?;
        }
        Ok(regions)
    }

    /// The variable and position of the elements with these row-major indices, one by one.
    pub(crate) fn locate(&self, indices: Range<usize>) -> impl Iterator<Item = (VariableId, usize)> {
        let (walk, mut line) = (self.walk(), None);
        indices.map(move |index| {
            let here = line.filter(|line: &Line| line.count > 0).unwrap_or_else(|| walk.locate(index));
            line = Some(Line { position: here.position + here.step, count: here.count - 1, ..here });
            (here.variable, here.position as usize)
        })
    }
}

/// Whether two shapes with the same elements have axes that neither join nor divide each other's.
pub(crate) fn cuts_across(a: &[usize], b: &[usize]) -> bool {
    let periods =
        |lens: &[usize]| Vec::from_iter((1..lens.len()).map(|axis| lens[axis..].iter().product::<usize>()));
    let others = periods(b);
    periods(a)
        .into_iter()
        .any(|one| others.iter().any(|&other| !one.is_multiple_of(other) && !other.is_multiple_of(one)))
}

/// Strides for `shape` when it only subdivides `axes`.
fn strides_within(axes: &[Axis], shape: &[usize]) -> Option<Strides> {
    let mut axes = axes.iter();
    let mut rest = Axis { len: 1, stride: 1 };
    let mut strides = Strides::new();
    for &len in shape {
        if rest.len == 1 && len > 1 {
            rest = *axes.next()?;
        }
        if rest.len % len as i64 != 0 {
            return None;
        }
        rest.len /= len as i64;
        strides.push(rest.stride * rest.len);
    }
    Some(strides)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())
    }
}
