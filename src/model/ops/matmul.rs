//! Matrix products.

use super::rules::{broadcast, factors, require};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Gemm};
use crate::model::{Backward, Lowering, Model, OpKind, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// `[..., m, k]` times `[..., k, n]`, where the leading axes are equal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MatMul {
    /// Whether the sums of narrow floats are given in f32, for an op that goes on with them.
    pub(crate) unrounded: bool,
}

impl Operator for MatMul {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let ([a, b], dtype) = factors(inputs)?;
        require(a.rank() >= 2 && a.rank() == b.rank(), || "the ranks must be equal, and at least 2".into())?;
        let ((groups, left), (other_groups, right)) =
            (a.shape.split_at(a.rank() - 2), b.shape.split_at(a.rank() - 2));
        require(groups == other_groups, || "the leading axes must be equal".into())?;
        require(left[1] == right[0], || inner_lengths(left[1], right[0]))?;
        let dtype = if self.unrounded { DType::F32 } else { dtype };
        Ok(vec![TensorType::new(dtype, &[groups, &[left[0], right[1]]].concat())])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let options = options(device, inputs[0].dtype());
        let options = if self.unrounded { options.output(DType::F32) } else { options };
        Ok(vec![kernels::matmul(device.graph, device.program, &inputs[0], &inputs[1], options)?])
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        inputs: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let create = if slot == 0 { kernels::add_matmul_left } else { kernels::add_matmul_right };
        let options = options(device, inputs[0].dtype);
        create(device.graph, name, inputs[0].dtype, &inputs[0].shape, &inputs[1].shape, options).map(Some)
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let dy = product_gradient(model, op)?;
        let rank = model.shape(dy)?.len();
        let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        op.each(|slot| {
            let other = model.transpose(op.inputs[1 - slot], &order)?;
            model.apply(Self { unrounded: false }, &if slot == 0 { [dy, other] } else { [other, dy] })
        })
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::PLANNED_KERNEL_VALUE)
    }

    fn attributes(&self) -> String {
        if self.unrounded { "unrounded" } else { "" }.into()
    }
}

/// The gradient at a product's output, in the type of a rounded product. That of unrounded sums has usually just been widened
/// from that type.
pub(super) fn product_gradient(model: &mut Model, op: &Backward) -> Result<TensorId> {
    let (dy, dtype) = (op.gradient(), model.dtype(op.inputs[0])?.of_product());
    let cast = model.producer(dy).ok().filter(|maker| matches!(maker.kind(), OpKind::Cast(_)));
    match cast.map(|cast| cast.inputs()[0]) {
        Some(narrow) if model.dtype(dy)? != dtype && model.dtype(narrow)? == dtype => Ok(narrow),
        _ => model.converted(dy, dtype),
    }
}

fn options(device: &Lowering, dtype: DType) -> Gemm {
    Gemm::default().partials(device.partials(dtype))
}

fn inner_lengths(columns: usize, rows: usize) -> String {
    format!("the first has {columns} columns, but the second has {rows} rows")
}

impl Model {
    /// The matrix product of floats, by NumPy's rules: leading axes broadcast, and a vector is a row on the
    /// left and a column on the right. The product of FP8 operands is f32.
    pub fn matmul(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.multiply(MatMul { unrounded: false }, a, b)
    }

    /// [`Model::matmul`] with its sums in f32, whatever the operands' type.
    pub(crate) fn unrounded_matmul(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.multiply(MatMul { unrounded: self.dtype(a)? != DType::F32 }, a, b)
    }

    fn multiply(&mut self, op: MatMul, a: TensorId, b: TensorId) -> Result<TensorId> {
        let (a_shape, b_shape) = (self.ty(a)?.shape, self.ty(b)?.shape);
        let refuse = |cause: String| self.refuse("MatMul", &[a, b], cause);
        let ((a_groups, m, k), (b_groups, rows, n)) = match (&a_shape[..], &b_shape[..]) {
            ([], _) | (_, []) => return Err(refuse("a scalar is not a matrix".into())),
            (&[k], &[rows]) => ((&[][..], None, k), (&[][..], rows, None)),
            (&[k], [groups @ .., rows, n]) => ((&[][..], None, k), (groups, *rows, Some(*n))),
            ([groups @ .., m, k], &[rows]) => ((groups, Some(*m), *k), (&[][..], rows, None)),
            ([left @ .., m, k], [right @ .., rows, n]) => ((left, Some(*m), *k), (right, *rows, Some(*n))),
        };
        if k != rows {
            return Err(refuse(inner_lengths(k, rows)));
        }
        let groups = broadcast(&[a_groups, b_groups])
            .map_err(|_| refuse("the leading axes do not broadcast".into()))?;
        let shape: Vec<_> = groups.iter().copied().chain(m).chain(n).collect();
        let (m, n) = (m.unwrap_or(1), n.unwrap_or(1));
        let operands = if b_groups.iter().all(|&len| len == 1) {
            // One tall product reads the second operand once, and sums its gradient in the same kernel.
            [self.reshaped(a, &[a_groups.iter().product::<usize>() * m, k])?, self.reshaped(b, &[k, n])?]
        } else {
            let (a, b) = (
                self.reshaped(a, &[a_groups, &[m, k]].concat())?,
                self.reshaped(b, &[b_groups, &[k, n]].concat())?,
            );
            [
                self.stretched(a, &[&groups[..], &[m, k]].concat())?,
                self.stretched(b, &[&groups[..], &[k, n]].concat())?,
            ]
        };
        let product = self.apply(op, &operands)?;
        self.reshaped(product, &shape)
    }
}
