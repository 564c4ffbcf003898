//! Convolution.

use super::matmul::product_gradient;
use super::rules::{factors, floats, has_shape, require};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Window};
use crate::model::operator::Rearrangement;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// A convolution of `[batch, channels, spatial...]` with weights `[filters, channels / groups, window...]`, as
/// ONNX defines it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv {
    /// One window for each spatial axis.
    pub windows: Vec<Window>,
    /// The runs that channels and filters are cut into. A filter sees only its own run's channels.
    pub groups: usize,
    /// Whether the sums of narrow floats are given in f32, for an op that goes on with them.
    pub(crate) unrounded: bool,
}

/// The number of windows along each spatial axis of `x`.
pub(super) fn window_counts(x: &TensorType, windows: &[Window], ceil_mode: bool) -> Result<Vec<usize>> {
    require((3..=5).contains(&x.rank()), || {
        "it takes a batch, channels and one to three spatial axes".into()
    })?;
    require(windows.len() == x.rank() - 2, || format!("there are windows for {} axes", windows.len()))?;
    windows.iter().zip(&x.shape[2..]).map(|(window, &len)| window.count(len, ceil_mode)).collect()
}

pub(super) fn describe_windows(windows: &[Window]) -> String {
    let list = |field: fn(&Window) -> usize| windows.iter().map(field).collect::<Vec<_>>();
    let settings = [
        ("size", list(|window| window.size), None),
        ("stride", list(|window| window.stride), Some(1)),
        ("dilation", list(|window| window.dilation), Some(1)),
        ("pad before", list(|window| window.pad_before), Some(0)),
        ("pad after", list(|window| window.pad_after), Some(0)),
    ];
    let unusual =
        settings.iter().filter(|(_, values, usual)| values.iter().any(|&value| Some(value) != *usual));
    unusual.map(|(name, values, _)| format!("{name}: {values:?}")).collect::<Vec<_>>().join(", ")
}

impl Conv {
    fn settings(&self, device: &Lowering, dtype: DType) -> kernels::Conv {
        kernels::Conv::new(&self.windows)
            .groups(self.groups)
            .partials(device.partials(dtype))
            .unrounded(self.unrounded)
    }

    fn output(&self, x: &TensorType, w: &TensorType) -> Result<TensorType> {
        let counts = window_counts(x, &self.windows, false)?;
        let (channels, filters, groups) = (x.shape[1], w.shape.first().copied().unwrap_or(0), self.groups);
        require(groups > 0 && channels.is_multiple_of(groups) && filters.is_multiple_of(groups), || {
            format!("{groups} groups do not divide {channels} channels and {filters} filters")
        })?;
        let sizes = self.windows.iter().map(|window| window.size);
        has_shape(
            "the weights",
            w,
            &[filters, channels / groups].into_iter().chain(sizes).collect::<Vec<_>>(),
        )?;
        Ok(x.with_shape(&[vec![x.shape[0], filters], counts].concat()))
    }

    /// The convolution with flipped weights that gives the data gradient, if there is one.
    fn transposed(&self, x: &TensorType, y: &TensorType) -> Option<Self> {
        let mirror = |window: &Window| {
            let reach = (window.size - 1) * window.dilation;
            let mut mirrored = *window;
            mirrored.pad_before = reach.checked_sub(window.pad_before)?;
            mirrored.pad_after = reach.checked_sub(window.pad_after)?;
            (window.stride == 1).then_some(mirrored)
        };
        let windows: Vec<_> = self.windows.iter().map(mirror).collect::<Option<_>>()?;
        let restores = window_counts(y, &windows, false).is_ok_and(|counts| counts == x.shape[2..]);
        restores.then_some(Self { windows, groups: self.groups, unrounded: false })
    }
}

impl Operator for Conv {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let ([x, w], dtype) = factors(inputs)?;
        Ok(vec![self.output(x, w)?.with_dtype(if self.unrounded { DType::F32 } else { dtype })])
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        inputs: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let create = if slot == 0 { kernels::add_conv_input } else { kernels::add_conv_weights };
        let settings = self.settings(device, inputs[0].dtype);
        create(device.graph, name, inputs[0].dtype, &inputs[0].shape, &inputs[1].shape, &settings).map(Some)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let settings = self.settings(device, inputs[0].dtype());
        Ok(vec![kernels::conv(device.graph, device.program, &inputs[0], &inputs[1], &settings)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (x, w, dy) = (op.inputs[0], op.inputs[1], product_gradient(model, op)?);
        op.each(|slot| {
            let (conv, shape) = (Self { unrounded: false, ..self.clone() }, model.ty(op.inputs[slot])?.shape);
            if slot == 1 {
                return model.apply(ConvWeightGrad { conv, shape }, &[dy, x]);
            }
            let Some(transposed) = self.transposed(&model.ty(x)?, &model.ty(dy)?) else {
                return model.apply(ConvDataGrad { conv, shape }, &[dy, w]);
            };
            let flipped = model.apply(FlipWeights { groups: self.groups }, &[w])?;
            model.apply(transposed, &[dy, flipped])
        })
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::PLANNED_KERNEL_VALUE)
    }

    fn attributes(&self) -> String {
        let groups = if self.groups == 1 { String::new() } else { format!(", groups: {}", self.groups) };
        describe_windows(&self.windows) + &groups + if self.unrounded { ", unrounded" } else { "" }
    }
}

/// A convolution's weights with channels and filters exchanged within each group, and the window mirrored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FlipWeights {
    /// The convolution's groups.
    pub groups: usize,
}

impl FlipWeights {
    fn flip(&self, w: &Tensor) -> Result<Tensor> {
        let (filters, channels, window) = (w.shape()[0] / self.groups, w.shape()[1], &w.shape()[2..]);
        let mirrored = (2..w.rank()).try_fold(w.clone(), |view, axis| view.reverse(axis))?;
        let grouped = mirrored.reshape(&[&[self.groups, filters, channels], window].concat())?;
        grouped.move_axis(1, 2)?.reshape(&[&[self.groups * channels, filters], window].concat())
    }
}

impl Operator for FlipWeights {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [w] = floats(inputs)?;
        require(w.rank() > 2 && w.shape[0].is_multiple_of(self.groups), || {
            format!("these are not the weights of {} groups", self.groups)
        })?;
        let front = [w.shape[1].saturating_mul(self.groups), w.shape[0] / self.groups];
        Ok(vec![w.with_shape(&[&front, &w.shape[2..]].concat())])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.flip(&inputs[0])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(self.clone(), &[op.gradient()]))
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn rearrangement(&self) -> Option<&dyn Rearrangement> {
        Some(self)
    }
}

impl Rearrangement for FlipWeights {
    fn input_view(&self, output: &Tensor, _: &[usize]) -> Result<Tensor> {
        self.flip(output)
    }
}

/// The gradient of a [`Conv`]'s input, from that of its output and from the weights. It serves where strides
/// or wide padding rule out a [`Conv`] with [`FlipWeights`], and as a [transposed convolution](Model::conv_transpose).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvDataGrad {
    /// The forward op.
    pub conv: Conv,
    /// The shape of its input.
    pub shape: Vec<usize>,
}

impl Operator for ConvDataGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, w] = floats(inputs)?;
        let x = dy.with_shape(&self.shape);
        has_shape("the gradient", dy, &self.conv.output(&x, w)?.shape)?;
        Ok(vec![if self.conv.unrounded { x.with_dtype(DType::F32) } else { x }])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let settings = self.conv.settings(device, inputs[0].dtype());
        Ok(vec![kernels::conv_data_gradient(
            device.graph,
            device.program,
            &inputs[0],
            &inputs[1],
            &self.shape,
            &settings,
        )?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (x, w, dy) = (op.inputs[0], op.inputs[1], product_gradient(model, op)?);
        op.each(|slot| {
            let conv = Conv { unrounded: false, ..self.conv.clone() };
            match slot {
                0 => model.apply(conv, &[dy, w]),
                _ => model.apply(ConvWeightGrad { conv, shape: model.ty(w)?.shape }, &[x, dy]),
            }
        })
    }

    fn traits(&self) -> Traits {
        self.conv.traits()
    }

    fn attributes(&self) -> String {
        self.conv.attributes()
    }
}

/// The gradient of a [`Conv`]'s weights, from that of its output and from its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvWeightGrad {
    /// The forward op.
    pub conv: Conv,
    /// The shape of its weights.
    pub shape: Vec<usize>,
}

impl Operator for ConvWeightGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, x] = floats(inputs)?;
        let w = dy.with_shape(&self.shape);
        has_shape("the gradient", dy, &self.conv.output(x, &w)?.shape)?;
        Ok(vec![w])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let settings = self.conv.settings(device, inputs[0].dtype());
        Ok(vec![kernels::conv_weight_gradient(
            device.graph,
            device.program,
            &inputs[0],
            &inputs[1],
            &settings,
        )?])
    }

    fn traits(&self) -> Traits {
        self.conv.traits()
    }

    fn attributes(&self) -> String {
        self.conv.attributes()
    }
}

impl Model {
    /// Convolves `x`, `[batch, channels, spatial...]`, with `weights`, `[filters, channels / groups, window...]`.
    /// There is one window for each of one to three spatial axes. A bias is an addition afterwards.
    pub fn conv(
        &mut self,
        x: TensorId,
        weights: TensorId,
        windows: &[Window],
        groups: usize,
    ) -> Result<TensorId> {
        self.apply(Conv { windows: windows.to_vec(), groups, unrounded: false }, &[x, weights])
    }

    /// [`Model::conv`] with its sums in f32, whatever the operands' type.
    pub(crate) fn unrounded_conv(
        &mut self,
        x: TensorId,
        weights: TensorId,
        windows: &[Window],
        groups: usize,
    ) -> Result<TensorId> {
        let unrounded = self.dtype(x)? != DType::F32;
        self.apply(Conv { windows: windows.to_vec(), groups, unrounded }, &[x, weights])
    }

    /// The transpose of a [`Model::conv`] with these weights, windows and groups. It takes `x` in the shape of that
    /// convolution's result, and gives one in the shape of its input, whose spatial axes have these `lengths`. So the
    /// weights are `[channels, filters / groups, window...]`.
    pub fn conv_transpose(
        &mut self,
        x: TensorId,
        weights: TensorId,
        windows: &[Window],
        groups: usize,
        lengths: &[usize],
    ) -> Result<TensorId> {
        self.transposed(Conv { windows: windows.to_vec(), groups, unrounded: false }, [x, weights], lengths)
    }

    /// [`Model::conv_transpose`] with its sums in f32, whatever the operands' type.
    pub(crate) fn unrounded_conv_transpose(
        &mut self,
        x: TensorId,
        weights: TensorId,
        windows: &[Window],
        groups: usize,
        lengths: &[usize],
    ) -> Result<TensorId> {
        let unrounded = self.dtype(x)? != DType::F32;
        self.transposed(Conv { windows: windows.to_vec(), groups, unrounded }, [x, weights], lengths)
    }

    fn transposed(&mut self, conv: Conv, inputs: [TensorId; 2], lengths: &[usize]) -> Result<TensorId> {
        let front = match (self.shape(inputs[0])?, self.shape(inputs[1])?) {
            (&[batch, channels, ..], &[rows, filters, ..]) if channels == rows => {
                [batch, filters.saturating_mul(conv.groups)]
            }
            _ => {
                return Err(self.refuse("ConvTranspose", &inputs, "the weights need a row for each channel"));
            }
        };
        self.apply(ConvDataGrad { conv, shape: [&front, lengths].concat() }, &inputs)
    }
}
