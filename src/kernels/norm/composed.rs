//! Normalisation over any axes, composed of reductions and elementwise steps in f32. It serves wherever the
//! elements of one mean lie on many tiles.

use super::NormGradients;
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};
use crate::kernels::{
    Binary, Reduction, Unary, binary, binary_in_place, cast, reduce, unary, unary_in_place,
};
use crate::numeric::DType;

pub(super) struct Composer<'a> {
    pub graph: &'a mut Graph,
    pub program: &'a mut Program,
    /// The axes that statistics are taken over.
    pub axes: Vec<usize>,
}

impl Composer<'_> {
    /// `x` itself, if it has that type.
    pub fn as_type(&mut self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        if x.dtype() == dtype { Ok(x.clone()) } else { cast(self.graph, self.program, x, dtype) }
    }

    /// An f32 copy, which may be changed in place.
    pub fn copy(&mut self, x: &Tensor) -> Result<Tensor> {
        cast(self.graph, self.program, x, DType::F32)
    }

    /// `a = op(a, b)`.
    pub fn update(&mut self, op: Binary, a: &Tensor, b: &Tensor) -> Result<()> {
        let b = self.as_type(b, DType::F32)?;
        binary_in_place(self.graph, self.program, op, a, &b)
    }

    /// The mean, with its axes kept at length 1.
    fn mean(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut shape = x.shape().to_vec();
        self.axes.iter().for_each(|&axis| shape[axis] = 1);
        reduce(self.graph, self.program, Reduction::Mean, x, &self.axes)?.reshape(&shape)
    }

    /// A new tensor of `x - mean`, the mean and the variance.
    pub fn centre(&mut self, x: &Tensor) -> Result<[Tensor; 3]> {
        let centred = self.copy(x)?;
        let mean = self.mean(&centred)?;
        self.update(Binary::Sub, &centred, &mean)?;
        let squares = unary(self.graph, self.program, Unary::Square, &centred)?;
        Ok([centred, mean, self.mean(&squares)?])
    }

    /// `sqrt(variance + epsilon)`.
    pub fn deviation(&mut self, variance: &Tensor, epsilon: f32) -> Result<Tensor> {
        let (deviation, epsilon) = (self.copy(variance)?, self.graph.add_scalar(DType::F32, epsilon.into())?);
        self.update(Binary::Add, &deviation, &epsilon)?;
        unary_in_place(self.graph, self.program, Unary::Sqrt, &deviation)?;
        Ok(deviation)
    }

    /// The gradients of the scale and the bias: sums over `axes` of `products` and of `gradient`.
    pub fn sums(&mut self, terms: [&Tensor; 2], axes: &[usize], dtype: DType) -> Result<[Tensor; 2]> {
        let mut sum = |terms: &Tensor| {
            let terms = if terms.dtype() == dtype { terms.clone() } else { self.as_type(terms, DType::F32)? };
            let sum = reduce(self.graph, self.program, Reduction::Sum, &terms, axes)?;
            self.as_type(&sum, dtype)
        };
        Ok([sum(terms[0])?, sum(terms[1])?])
    }

    /// The gradients, from the standardised input `z`, which is used up. The scale is repeated along `repeated`. If
    /// the statistics are the input's `own`, they pass a gradient on too.
    pub fn gradients(
        &mut self,
        gradient: &Tensor,
        [z, deviation]: &[Tensor; 2],
        scale: &Tensor,
        repeated: &[usize],
        own: bool,
    ) -> Result<NormGradients> {
        let input = self.copy(gradient)?;
        let products = binary(self.graph, self.program, Binary::Mul, &input, z)?;
        let [scale_gradient, bias] = self.sums([&products, &input], repeated, scale.dtype())?;
        self.update(Binary::Mul, &input, scale)?;
        if own {
            let products = binary(self.graph, self.program, Binary::Mul, &input, z)?;
            let (slope, shift) = (self.mean(&products)?, self.mean(&input)?);
            self.update(Binary::Sub, &input, &shift)?;
            self.update(Binary::Mul, z, &slope)?;
            self.update(Binary::Sub, &input, z)?;
        }
        self.update(Binary::Div, &input, deviation)?;
        Ok(NormGradients { input: self.as_type(&input, gradient.dtype())?, scale: scale_gradient, bias })
    }
}
