//! What each step adds to the model.

use tilewright::kernels::{Activation, Binary, Distribution, Loss, Reduction, Unary};
use tilewright::model::{ClassLoss, Gate, LossReduction, LstmCell, LstmInputs, Padding, TensorId, Window};
use tilewright::{DType, Result};

use super::build::Builder;
use super::recipe::Op;

const MAX_RANK: usize = 5;
const REDUCTIONS: [LossReduction; 3] = [LossReduction::None, LossReduction::Sum, LossReduction::Mean];

impl Builder<'_> {
    pub(super) fn add(&mut self, op: Op, x: TensorId) -> Result<TensorId> {
        match op {
            Op::Identity | Op::Repeat { .. } => self.model.identity(x),
            Op::Source => self.other(self.dtype(x), &self.shape(x)),
            Op::Cast(to) => self.model.cast(x, to),
            Op::Unary(function) => self.unary(function, x),
            Op::Binary(function) => self.binary(function, x),
            Op::Reduce => self.reduce(x),
            Op::NormaliseImage => self.normalise_image(x),
            Op::Reshape | Op::Transpose | Op::Expand | Op::Select => self.on_any(op, x),
            Op::Slice | Op::Concat | Op::Pad | Op::ArgMax | Op::Gather => {
                let x = self.ranked(x)?;
                let axis = self.choose(self.shape(x).len());
                self.along(op, x, axis)
            }
            _ => {
                let x = self.floats(x)?;
                self.on_floats(op, x)
            }
        }
    }

    fn unary(&mut self, function: Unary, x: TensorId) -> Result<TensorId> {
        let dtype = self.defined(x, |dtype| function.output_type(dtype).is_ok());
        let mut x = self.typed(x, dtype)?;
        if matches!(function, Unary::Sqrt | Unary::Rsqrt | Unary::Reciprocal | Unary::Log) {
            x = self.positive(x)?;
        }
        self.model.unary(function, x)
    }

    fn binary(&mut self, function: Binary, x: TensorId) -> Result<TensorId> {
        let lacks_gradient = self.has_gradients && matches!(function, Binary::Remainder | Binary::Modulo);
        let dtype = self
            .defined(x, |dtype| function.output_type(dtype).is_ok() && !(lacks_gradient && dtype.is_float()));
        let (x, swapped) = (self.typed(x, dtype)?, self.flag());
        let other = self.stretching(x, dtype)?;
        let [a, b] = if swapped { [other, x] } else { [x, other] };
        let [a, b] = match function {
            Binary::Pow => [self.positive(a)?, b],
            Binary::Div | Binary::Remainder | Binary::Modulo => [a, self.positive(b)?],
            _ => [a, b],
        };
        self.model.binary(function, a, b)
    }

    /// The type of `x`, or else one that will do.
    fn defined(&self, x: TensorId, accepts: impl Fn(DType) -> bool) -> DType {
        let types = [self.dtype(x), DType::F32, DType::I32, DType::Bool];
        types.into_iter().find(|&dtype| accepts(dtype)).expect("every function takes one of these")
    }

    /// An operand that broadcasts to the shape of `x`.
    fn stretching(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        let mut shape = self.shape(x);
        if self.choose(3) == 2 {
            shape.drain(..self.choose(shape.len() + 1));
            shape.iter_mut().for_each(|len| *len = self.pick(&[*len, *len, 1]));
        }
        self.other(dtype, &shape)
    }

    fn reduce(&mut self, x: TensorId) -> Result<TensorId> {
        let reduction = self.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]);
        let adds_bools =
            self.dtype(x) == DType::Bool && matches!(reduction, Reduction::Sum | Reduction::Mean);
        let (x, keep_axes) = (if adds_bools { self.floats(x)? } else { x }, self.flag());
        let axes: Vec<usize> = (0..self.shape(x).len()).filter(|_| self.flag()).collect();
        self.model.reduce(reduction, x, Some(&axes), keep_axes)
    }

    fn on_any(&mut self, op: Op, x: TensorId) -> Result<TensorId> {
        let mut shape = self.shape(x);
        match op {
            Op::Reshape => {
                let (mut rest, mut factors) = (shape.iter().product::<usize>(), Vec::new());
                for _ in 0..self.choose(4) {
                    let factor =
                        self.pick(&(1..=6).filter(|&factor| rest.is_multiple_of(factor)).collect::<Vec<_>>());
                    factors.push(factor);
                    rest /= factor;
                }
                self.model.reshape(x, &[factors, vec![rest]].concat())
            }
            Op::Transpose => {
                let order = self.shuffled((0..shape.len()).rev().collect());
                self.model.transpose(x, &order)
            }
            Op::Expand => {
                let len = 2 + self.choose(3);
                match shape.iter().rposition(|&len| len == 1) {
                    Some(axis) => shape[axis] = len,
                    None if shape.len() < MAX_RANK => shape.insert(0, len),
                    None => {}
                }
                self.model.expand(x, &shape)
            }
            _ => {
                let (condition, other) =
                    (self.stretching(x, DType::Bool)?, self.stretching(x, self.dtype(x))?);
                let [a, b] = self.pick(&[[x, other], [other, x]]);
                self.model.select(condition, a, b)
            }
        }
    }

    fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        std::iter::from_fn(|| (!items.is_empty()).then(|| items.remove(self.choose(items.len())))).collect()
    }

    fn along(&mut self, op: Op, x: TensorId, axis: usize) -> Result<TensorId> {
        let (mut shape, dtype) = (self.shape(x), self.dtype(x));
        let len = shape[axis];
        match op {
            Op::Slice => {
                let (step, start) = (self.pick(&[1, 2, -1, -3isize]), self.choose(len));
                let room = if step > 0 { len - start } else { len.min(start + 1) };
                let most = room.div_ceil(step.unsigned_abs());
                let count = most.saturating_sub(self.pick(&[0, 0, 0, 0, 0, 1]));
                self.model.slice_step(x, axis, start, count, step)
            }
            Op::Concat => {
                shape[axis] = self.pick(&[len, 1, len.min(3), 0]);
                let other = self.other(dtype, &shape)?;
                let parts = self.pick(&[&[x, other][..], &[other, x], &[x, other, x], &[x]]).to_vec();
                self.model.concat(&parts, axis)
            }
            Op::Pad => {
                let mut pads = vec![(0, 0); shape.len()];
                pads[axis] = (self.choose(3), self.choose(4));
                let padding = match self.choose(4) {
                    mode @ 1.. if len > 0 => [Padding::Edge, Padding::Reflect, Padding::Wrap][mode - 1],
                    _ => Padding::Value(self.other(dtype, &[])?),
                };
                self.model.pad(x, &pads, padding)
            }
            Op::ArgMax => {
                let keep_axis = self.flag();
                self.model.argmax(x, axis, keep_axis)
            }
            _ if len == 0 => self.model.identity(x),
            _ => {
                let rank = self.choose(3).min(MAX_RANK + 1 - shape.len());
                let picks: Vec<usize> = (0..rank).map(|_| 1 + self.choose(3)).collect();
                let indices = self.indices(&picks, -(len as i64), len as i64 - 1)?;
                self.model.gather(x, indices, axis)
            }
        }
    }

    fn on_floats(&mut self, op: Op, x: TensorId) -> Result<TensorId> {
        match op {
            Op::Activation(function) => self.model.activation(function, x),
            Op::L1 => {
                let (factor, reduction) = (self.pick(&[1.0, 0.3]), self.pick(&REDUCTIONS));
                self.model.l1_loss(x, factor, reduction)
            }
            Op::Dropout if self.choose(4) == 3 => {
                let noise = self.model.random(
                    Distribution::Uniform { low: -1.0, high: 1.0 },
                    self.dtype(x),
                    &self.shape(x),
                )?;
                self.model.add(x, noise)
            }
            Op::Dropout => {
                let keep = self.pick(&[0.5, 0.9, 1.0]);
                self.model.dropout(x, keep)
            }
            Op::Softmax => {
                let x = self.ranked(x)?;
                let axis = self.choose(self.shape(x).len());
                if self.flag() { self.model.log_softmax(x, axis) } else { self.model.softmax(x, axis) }
            }
            Op::LayerNorm => {
                let x = self.ranked(x)?;
                let axis = self.choose(self.shape(x).len());
                let (row, dtype) = (self.shape(x).split_off(axis), self.dtype(x));
                let (scale, bias) =
                    (self.other(dtype, &row)?, self.flag().then(|| self.other(dtype, &row)).transpose()?);
                let epsilon = self.pick(&[0.1, 1e-5]);
                self.model.layer_norm(x, scale, bias, axis, epsilon)
            }
            Op::BatchNorm => {
                let x = self.of_rank(x, 2..=MAX_RANK)?;
                let (dtype, channels) = (self.dtype(x), [self.shape(x)[1]]);
                let [scale, bias, mean, variance] = [(); 4].map(|()| self.other(dtype, &channels));
                let variance = self.positive(variance?)?;
                self.model.batch_norm(x, scale?, bias?, mean?, variance, 1e-3)
            }
            Op::MatMul => self.matmul(x),
            Op::CrossEntropy => self.cross_entropy(x),
            Op::RowLoss => self.row_loss(x),
            Op::Lstm => self.lstm(x),
            _ => self.windowed(op, x),
        }
    }

    /// `x`, or its elements in some small shape of the least of these ranks.
    fn of_rank(&mut self, x: TensorId, ranks: std::ops::RangeInclusive<usize>) -> Result<TensorId> {
        if ranks.contains(&self.shape(x).len()) {
            return Ok(x);
        }
        let shape: Vec<usize> = (0..*ranks.start()).map(|axis| 1 + self.choose(2 + 2 * axis)).collect();
        self.fitted(x, self.dtype(x), &shape)
    }

    fn matmul(&mut self, x: TensorId) -> Result<TensorId> {
        let x = self.ranked(x)?;
        let (shape, on_the_left) = (self.shape(x), self.flag());
        let leading = shape.len().saturating_sub(2);
        let k = shape[if on_the_left { leading } else { shape.len() - 1 }];
        // A square operand keeps the shape, so that a repeated block needs no adapter.
        let free = self.pick(&[k.min(8), k.min(8), 1, 3, 7]);
        let groups = if self.choose(3) == 2 { &shape[..leading] } else { &[] };
        let matrix = if on_the_left { [free, k] } else { [k, free] };
        let other = self.other(self.dtype(x), &[groups, &matrix].concat())?;
        if on_the_left { self.model.matmul(other, x) } else { self.model.matmul(x, other) }
    }

    fn cross_entropy(&mut self, x: TensorId) -> Result<TensorId> {
        let x = self.of_rank(x, 2..=MAX_RANK)?;
        let mut shape = self.shape(x);
        let classes = shape.remove(1);
        let mut loss = ClassLoss::default();
        loss.reduction = self.pick(&REDUCTIONS);
        loss.ignore = if classes == 0 { Some(-1) } else { self.pick(&[None, None, Some(-1), Some(0)]) };
        if self.flag() {
            let weights = self.other(self.dtype(x), &[classes])?;
            loss.class_weights = Some(self.positive(weights)?);
        }
        let labels = self.indices(&shape, loss.ignore.unwrap_or(0), classes as i64 - 1)?;
        self.model.cross_entropy(x, labels, &loss)
    }

    fn row_loss(&mut self, x: TensorId) -> Result<TensorId> {
        let shape = self.shape(x);
        let rows = if let [batch, classes] = shape[..] { [batch, classes.max(1)] } else { [2, 3] };
        let mut outputs = self.fitted(x, self.dtype(x), &rows)?;
        let scaled = Loss::CrossEntropy { output_scale: 2.0, delta_scale: 3.0 };
        let loss = self.pick(&[Loss::SumSquared, Loss::CROSS_ENTROPY, scaled]);
        if loss != Loss::SumSquared {
            outputs = self.positive(outputs)?;
        }
        let labels = self.indices(&rows[..1], 0, rows[1] as i64 - 1)?;
        let (losses, correct) = self.model.row_loss(loss, outputs, labels)?;
        Ok(self.pick(&[losses, losses, losses, correct]))
    }

    fn normalise_image(&mut self, x: TensorId) -> Result<TensorId> {
        let pixels = self.shape(x).iter().product::<usize>().div_ceil(4);
        let dtype = if self.dtype(x).is_float() { self.dtype(x) } else { DType::U8 };
        let image = self.fitted(x, dtype, &[pixels, 3])?;
        let dtype = if dtype == DType::U8 { DType::F16 } else { dtype };
        let (offsets, scales, in_scale) =
            (self.other(dtype, &[3])?, self.other(dtype, &[3])?, self.pick(&[1.0, 0.3]));
        self.model.normalise_image(image, in_scale, offsets, scales)
    }

    fn windowed(&mut self, op: Op, x: TensorId) -> Result<TensorId> {
        let x = self.of_rank(x, 3..=MAX_RANK)?;
        let shape = self.shape(x);
        let windows: Vec<Window> = shape[2..].iter().map(|&len| self.window(len)).collect();
        match op {
            Op::MaxPool => match (self.flag(), self.choose(4)) {
                (ceil_mode, 0 | 1) => self.model.max_pool(x, &windows, ceil_mode),
                (ceil_mode, 2) => Ok(self.model.max_pool_with_indices(x, &windows, ceil_mode)?.0),
                (ceil_mode, _) => Ok(self.model.max_pool_with_indices(x, &windows, ceil_mode)?.1),
            },
            Op::AveragePool => {
                let (ceil_mode, count_padding) = (self.flag(), self.flag());
                self.model.average_pool(x, &windows, ceil_mode, count_padding)
            }
            _ => {
                let divisors: Vec<usize> =
                    (1..=4).filter(|&groups| shape[1].is_multiple_of(groups)).collect();
                let groups = self.pick(&divisors);
                let channels = shape[1] / groups;
                let filters = groups * self.pick(&[channels.min(4), 1, 2]);
                let sizes = windows.iter().map(|window| window.size);
                let weights = self.other(
                    self.dtype(x),
                    &[filters, channels].into_iter().chain(sizes).collect::<Vec<_>>(),
                )?;
                self.model.conv(x, weights, &windows, groups)
            }
        }
    }

    /// A window that fits at least once on `len` elements, unless there are none.
    fn window(&mut self, len: usize) -> Window {
        let mut window = Window::new(1 + self.choose(3));
        (window.stride, window.dilation) = self.pick(&[(1, 1), (1, 1), (2, 1), (1, 2), (3, 2)]);
        window.pad_before = self.choose(window.size);
        let reach = (window.size - 1) * window.dilation + 1;
        window.pad_after = self.choose(window.size).max(reach.saturating_sub(len.max(1) + window.pad_before));
        window
    }

    fn lstm(&mut self, x: TensorId) -> Result<TensorId> {
        let x = self.of_rank(x, 3..=3)?;
        let (shape, dtype, hidden) = (self.shape(x), self.dtype(x), 1 + self.choose(3));
        let (result, steps, batch) = (self.choose(4), shape[0].min(4), shape[1]);
        let x = self.fitted(x, dtype, &[steps, batch, shape[2]])?;
        let (w, u) = (self.other(dtype, &[4, shape[2], hidden])?, self.other(dtype, &[4, hidden, hidden])?);
        let mut inputs = LstmInputs::new(x, w, u);
        let mut optional = |rows: usize| self.flag().then(|| self.other(dtype, &[rows, hidden])).transpose();
        (inputs.biases, inputs.peepholes) = (optional(4)?, optional(3)?);
        (inputs.initial_output, inputs.initial_cell) = (optional(batch)?, optional(batch)?);
        if let Some(count) = self.pick(&[None, Some(batch), Some(1)]) {
            inputs.lengths = Some(self.indices(&[count], 0, steps as i64)?);
        }
        let mut cell = LstmCell::default();
        (cell.reverse, cell.coupled, cell.clip) =
            (self.flag(), self.choose(4) == 3, self.pick(&[None, None, Some(0.75)]));
        cell.recurrent_activation =
            self.pick(&[Activation::Sigmoid, Activation::Sigmoid, Activation::HARD_SIGMOID]).into();
        cell.candidate_activation = self.pick(&[Activation::Tanh, Activation::Relu]).into();
        cell.output_activation = self.pick(&[Activation::Tanh, Activation::Softsign]).into();
        let order = self.shuffled(vec![Gate::Forget, Gate::Input, Gate::Candidate, Gate::Output]);
        cell.gate_order.copy_from_slice(&order);
        let outputs = self.model.lstm(&cell, &inputs)?;
        Ok([outputs.sequence, outputs.sequence, outputs.last_output, outputs.last_cell][result])
    }
}
