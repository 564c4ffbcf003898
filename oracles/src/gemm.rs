//! Matrix products.

use ndarray::{Array2, Array3, ArrayRef2, ArrayRef3, Axis};

/// The settings of `alpha * op(A) * op(B) + beta * C`. The default is the plain product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    /// The factor of the product.
    pub alpha: f64,
    /// The factor of `C`. When it is 0 the values of `C` are not read.
    pub beta: f64,
    /// Whether `A` is stored as `[k, m]`.
    pub transpose_a: bool,
    /// Whether `B` is stored as `[n, k]`.
    pub transpose_b: bool,
}

impl Default for Gemm {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, transpose_a: false, transpose_b: false }
    }
}

impl Gemm {
    /// The new value of `c`.
    ///
    /// # Panics
    /// Unless `op(a)` is `[m, k]`, `op(b)` is `[k, n]` and `c` is `[m, n]`.
    pub fn apply(self, a: &ArrayRef2<f64>, b: &ArrayRef2<f64>, c: &ArrayRef2<f64>) -> Array2<f64> {
        let a = if self.transpose_a { a.t() } else { a.view() };
        let b = if self.transpose_b { b.t() } else { b.view() };
        let product = matmul(&a, &b);
        assert_eq!(c.dim(), product.dim(), "C must have the shape of the product");
        if self.beta == 0.0 { self.alpha * product } else { self.alpha * product + self.beta * c.to_owned() }
    }

    /// [`apply`](Self::apply) for each index of the first axis.
    ///
    /// # Panics
    /// If the numbers of groups differ, or as `apply` does.
    pub fn grouped(self, a: &ArrayRef3<f64>, b: &ArrayRef3<f64>, c: &ArrayRef3<f64>) -> Array3<f64> {
        let groups = c.dim().0;
        assert_eq!((a.dim().0, b.dim().0), (groups, groups), "A and B must have as many groups as C");
        let mut result = Array3::zeros(c.dim());
        for group in 0..groups {
            let [a, b, c] = [a, b, c].map(|operand| operand.index_axis(Axis(0), group));
            result.index_axis_mut(Axis(0), group).assign(&self.apply(&a, &b, &c));
        }
        result
    }
}

/// The product of `[m, k]` and `[k, n]`; zeros if `k` is 0.
///
/// # Panics
/// If the inner sizes differ.
pub fn matmul(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    assert_eq!(a.ncols(), b.nrows(), "the inner sizes of a product must agree");
    let mut product = Array2::zeros((a.nrows(), b.ncols()));
    for i in 0..a.nrows() {
        for k in 0..a.ncols() {
            for j in 0..b.ncols() {
                product[[i, j]] += a[[i, k]] * b[[k, j]];
            }
        }
    }
    product
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::array;

    #[test]
    fn scales_and_transposes() {
        let (a, b, c) = (array![[1., 2.], [3., 4.]], array![[5., 6.], [7., 8.]], array![[1., 0.], [0., 2.]]);
        let gemm = Gemm { alpha: 2.0, beta: -1.0, ..Gemm::default() };
        assert_eq!(gemm.apply(&a, &b, &c), array![[37., 44.], [86., 98.]]);
        assert_eq!(Gemm { transpose_a: true, ..gemm }.apply(&a, &b, &c), array![[51., 60.], [76., 86.]]);
        assert_eq!(Gemm { transpose_b: true, ..gemm }.apply(&a, &b, &c), array![[33., 46.], [78., 104.]]);
    }

    #[test]
    fn groups_stay_apart_and_beta_zero_hides_a_nan() {
        let (a, b) = (array![[[1., 2.]], [[3., 4.]]], array![[[1.], [10.]], [[100.], [1000.]]]);
        let c = Array3::from_elem((2, 1, 1), f64::NAN);
        assert_eq!(Gemm::default().grouped(&a, &b, &c), array![[[21.]], [[4300.]]]);
    }

    #[test]
    fn an_empty_inner_axis_leaves_beta_c() {
        let gemm = Gemm { beta: 3.0, ..Gemm::default() };
        assert_eq!(gemm.apply(&Array2::zeros((1, 0)), &Array2::zeros((0, 1)), &array![[2.]]), array![[6.]]);
    }
}
