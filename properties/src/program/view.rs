//! A view on both sides at once: the device's tensor, and the address of each element in the model's memory.

use std::ops::Range;

use ndarray::{ArrayD, Axis, Slice};
use tilewright::{Result, Tensor};

use super::case::ViewOp;

/// A view that has grown to this many elements, or axes, grows no more.
const GROWN_ELEMENTS: usize = 256;
const GROWN_RANK: usize = 4;

#[derive(Clone)]
pub(super) struct Twin {
    pub tensor: Tensor,
    addresses: ArrayD<usize>,
}

impl Twin {
    /// A whole variable that starts at `base` in the model's memory.
    pub fn whole(tensor: Tensor, base: usize) -> Self {
        Self { addresses: shaped(tensor.shape(), (base..base + tensor.len()).collect()), tensor }
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// In row-major order.
    pub fn addresses(&self) -> Vec<usize> {
        self.addresses.iter().copied().collect()
    }

    /// `peer` gives a variable of the same type.
    pub fn apply(mut self, op: ViewOp, peer: impl Fn(u8) -> Twin) -> Result<Self> {
        let (shape, len) = (self.addresses.shape().to_vec(), self.len());
        let axis_of = |axis: u8| usize::from(axis) % shape.len();
        match op {
            ViewOp::Reverse { axis } => {
                self.addresses.invert_axis(Axis(axis_of(axis)));
                Ok(Self { tensor: self.tensor.reverse(axis_of(axis))?, ..self })
            }
            ViewOp::Transpose => {
                let order: Vec<_> = (1..shape.len()).chain([0]).collect();
                Ok(Self {
                    tensor: self.tensor.permute(&order)?,
                    addresses: self.addresses.permuted_axes(order),
                })
            }
            ViewOp::Slice { axis, start, len, skip } => {
                let side = shape[axis_of(axis)];
                let start = usize::from(start) % side.max(1);
                let end = side.min(start + 1 + usize::from(len));
                self.slice(axis_of(axis), start..end, usize::from(skip) + 1)
            }
            ViewOp::Reshape { rows } => {
                let rows = (1..=rows.into()).rfind(|&rows| len.is_multiple_of(rows)).unwrap_or(1);
                self.reshape(&[rows, len / rows])
            }
            ViewOp::Roll { axis, by } => {
                let (axis, side) = (axis_of(axis), shape[axis_of(axis)]);
                let cut = usize::from(by) % (side + 1);
                self.slice(axis, cut..side, 1)?.join(&self.slice(axis, 0..cut, 1)?, axis)
            }
            _ if len > GROWN_ELEMENTS || shape.len() > GROWN_RANK => Ok(self),
            ViewOp::Join { variable } => self.flat()?.join(&peer(variable).flat()?, 0),
            ViewOp::Broadcast { times } => self.repeated(times.into()),
        }
    }

    /// A range of the row-major indices.
    pub fn piece(&self, range: Range<usize>) -> Result<Self> {
        self.flat()?.slice(0, range, 1)
    }

    /// The elements, cut short or repeated to fill `shape`. There must be some, unless `shape` is empty too.
    pub fn stretched(&self, shape: &[usize]) -> Result<Self> {
        let len: usize = shape.iter().product();
        self.repeated(len.div_ceil(self.len().max(1)))?.piece(0..len)?.reshape(shape)
    }

    fn flat(&self) -> Result<Self> {
        self.reshape(&[self.len()])
    }

    fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self { tensor: self.tensor.reshape(shape)?, addresses: shaped(shape, self.addresses()) })
    }

    fn slice(&self, axis: usize, range: Range<usize>, step: usize) -> Result<Self> {
        let addresses =
            self.addresses.slice_axis(Axis(axis), Slice::from(range.clone()).step_by(step as isize));
        Ok(Self { tensor: self.tensor.slice_step(axis, range, step)?, addresses: addresses.to_owned() })
    }

    fn repeated(&self, times: usize) -> Result<Self> {
        let shape = [&[times], self.addresses.shape()].concat();
        let addresses = shaped(&shape, self.addresses().repeat(times));
        Ok(Self { tensor: self.tensor.broadcast(&shape)?, addresses })
    }

    fn join(&self, other: &Self, axis: usize) -> Result<Self> {
        let addresses = ndarray::concatenate(Axis(axis), &[self.addresses.view(), other.addresses.view()]);
        Ok(Self {
            tensor: Tensor::concat(&[self.tensor.clone(), other.tensor.clone()], axis)?,
            addresses: addresses.expect("the parts agree in their other axes"),
        })
    }
}

fn shaped(shape: &[usize], addresses: Vec<usize>) -> ArrayD<usize> {
    ArrayD::from_shape_vec(shape, addresses).expect("there is one address for each element")
}
