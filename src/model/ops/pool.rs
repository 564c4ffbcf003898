//! Max and average pooling.

use super::conv::{describe_windows, window_counts};
use super::rules::{arity, floats, has_shape};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Pool, Window};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

fn pooled(x: &TensorType, windows: &[Window], ceil_mode: bool) -> Result<TensorType> {
    let counts = window_counts(x, windows, ceil_mode)?;
    Ok(x.with_shape(&[&x.shape[..2], &counts].concat()))
}

fn flag(set: bool, name: &str) -> String {
    if set { format!(", {name}") } else { String::new() }
}

/// The maximum of each window of `[batch, channels, spatial...]`, in which padding takes no part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MaxPool {
    /// One window for each spatial axis.
    pub windows: Vec<Window>,
    /// Rounds the number of windows up, unless the last would then start behind the input.
    pub ceil_mode: bool,
    /// Whether a second output gives each first maximum's row-major index in the whole input, as i64.
    pub indices: bool,
}

impl MaxPool {
    fn settings(&self) -> Pool {
        Pool::new(&self.windows).ceil_mode(self.ceil_mode)
    }
}

impl Operator for MaxPool {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        if !matches!(x.dtype, DType::U8 | DType::I8) {
            x.dtype.check_working_float("")?;
        }
        let y = pooled(x, &self.windows, self.ceil_mode)?;
        let indices = self.indices.then(|| y.with_dtype(DType::I64));
        Ok([y].into_iter().chain(indices).collect())
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.indices {
            let (maxima, indices) =
                kernels::max_pool_with_indices(device.graph, device.program, &inputs[0], &self.settings())?;
            return Ok(vec![maxima, indices]);
        }
        Ok(vec![kernels::max_pool(device.graph, device.program, &inputs[0], &self.settings())?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(MaxPoolGrad { pool: self.clone() }, &[op.gradient(), op.inputs[0]]))
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }

    fn attributes(&self) -> String {
        describe_windows(&self.windows) + &flag(self.ceil_mode, "ceil mode")
    }
}

/// The gradient of a [`MaxPool`], from that of its output and from its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MaxPoolGrad {
    /// The forward op.
    pub pool: MaxPool,
}

impl Operator for MaxPoolGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, x] = floats(inputs)?;
        has_shape("the gradient", dy, &self.pool.infer(&[x])?[0].shape)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let settings = self.pool.settings();
        Ok(vec![kernels::max_pool_gradient(device.graph, device.program, &inputs[0], &inputs[1], &settings)?])
    }

    fn traits(&self) -> Traits {
        self.pool.traits()
    }

    fn attributes(&self) -> String {
        self.pool.attributes()
    }
}

/// The mean of each window of `[batch, channels, spatial...]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AveragePool {
    /// One window for each spatial axis.
    pub windows: Vec<Window>,
    /// Rounds the number of windows up, unless the last would then start behind the input.
    pub ceil_mode: bool,
    /// Whether padding counts as zeros. What `ceil_mode` adds behind the padding never counts.
    pub count_padding: bool,
}

impl AveragePool {
    fn settings(&self) -> Pool {
        Pool::new(&self.windows).ceil_mode(self.ceil_mode).count_include_pad(self.count_padding)
    }
}

impl Operator for AveragePool {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = floats(inputs)?;
        Ok(vec![pooled(x, &self.windows, self.ceil_mode)?])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::average_pool(device.graph, device.program, &inputs[0], &self.settings())?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let shape = model.ty(op.inputs[0])?.shape;
        Ok(vec![Some(model.apply(AveragePoolGrad { pool: self.clone(), shape }, &[op.gradient()])?)])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }

    fn attributes(&self) -> String {
        describe_windows(&self.windows)
            + &flag(self.ceil_mode, "ceil mode")
            + &flag(self.count_padding, "count padding")
    }
}

/// The gradient of an [`AveragePool`], from that of its output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AveragePoolGrad {
    /// The forward op.
    pub pool: AveragePool,
    /// The shape of its input.
    pub shape: Vec<usize>,
}

impl Operator for AveragePoolGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy] = floats(inputs)?;
        let x = dy.with_shape(&self.shape);
        has_shape("the gradient", dy, &self.pool.infer(&[&x])?[0].shape)?;
        Ok(vec![x])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let settings = self.pool.settings();
        Ok(vec![kernels::average_pool_gradient(
            device.graph,
            device.program,
            &inputs[0],
            &self.shape,
            &settings,
        )?])
    }

    fn traits(&self) -> Traits {
        self.pool.traits()
    }

    fn attributes(&self) -> String {
        self.pool.attributes()
    }
}

/// Pooling of `[batch, channels, spatial...]`, with one window for each of one to three spatial axes. With
/// `ceil_mode` the number of windows is rounded up, unless the last would then start behind the input.
impl Model {
    /// The maximum of each window. Padding takes no part.
    pub fn max_pool(&mut self, x: TensorId, windows: &[Window], ceil_mode: bool) -> Result<TensorId> {
        self.apply(MaxPool { windows: windows.to_vec(), ceil_mode, indices: false }, &[x])
    }

    /// [`Model::max_pool`], and the row-major index in all of `x` of each first maximum, as i64.
    pub fn max_pool_with_indices(
        &mut self,
        x: TensorId,
        windows: &[Window],
        ceil_mode: bool,
    ) -> Result<(TensorId, TensorId)> {
        let outputs = self.add_op(MaxPool { windows: windows.to_vec(), ceil_mode, indices: true }, &[x])?;
        Ok((outputs[0], outputs[1]))
    }

    /// The mean of each window. With `count_padding`, padding counts as zeros.
    pub fn average_pool(
        &mut self,
        x: TensorId,
        windows: &[Window],
        ceil_mode: bool,
        count_padding: bool,
    ) -> Result<TensorId> {
        self.apply(AveragePool { windows: windows.to_vec(), ceil_mode, count_padding }, &[x])
    }
}
