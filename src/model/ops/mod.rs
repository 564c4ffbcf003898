//! The primitive ops, with their attributes.
//!
//! [`Model`](super::Model) has a method that adds each of them; these types are for reading a model. Each
//! file here holds all there is to its ops: shape rule, lowering, gradient and builder method.

mod activation;
mod bit_cast;
mod control;
mod conv;
mod cumulate;
mod elementwise;
mod gather;
mod image;
mod indexing;
pub(super) mod loss;
pub(super) mod lstm;
mod matmul;
mod norm;
pub(super) mod pad;
mod pool;
mod random;
mod reduce;
mod rules;
mod top_k;
mod update;
mod view;

use std::sync::Arc;

pub use activation::{ActivationGrad, Softmax, SoftmaxGrad};
pub use bit_cast::BitCast;
pub use control::{Body, If, Scan, While};
pub use conv::{Conv, ConvDataGrad, ConvWeightGrad, FlipWeights};
pub use cumulate::Cumulate;
pub use elementwise::{Cast, Duplicate, Select};
pub use gather::{Gather, GatherGrad};
pub use image::NormaliseImage;
pub use indexing::{GatherNd, ScatterNd};
pub use loss::{L1, L1Grad, OneHot, RowLoss};
pub use lstm::{Lstm, LstmGrad};
pub use matmul::MatMul;
pub use norm::{BatchNorm, LayerNorm, LayerNormGrad};
pub use pool::{AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad};
pub(super) use random::seed_type;
pub use random::{Dropout, Random};
pub use reduce::{ArgMax, Reduce};
pub use top_k::ArgSort;
pub use update::{Accumulate, AdamUpdate, AllReduce, SgdUpdate};
pub use view::{Concat, Expand, Identity, Reshape, Slice, SliceGrad, Transpose};

use super::Operator;
use crate::kernels::{Activation, Binary, Unary};

/// The outlining value of a kernel whose operands are exchanged by a plan: a product or a convolution.
const PLANNED_KERNEL_VALUE: f32 = 1000.0;

/// The outlining value of a kernel that has to bring whole rows or windows together. It is too small to be
/// worth a call on its own.
const ROW_KERNEL_VALUE: f32 = 0.5;

macro_rules! op_kinds {
    ($($operator:ident),*) => {
        /// What an [`Op`](crate::model::Op) does, with its attributes.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub enum OpKind {
            $(#[doc = concat!("See [`", stringify!($operator), "`].")] $operator($operator),)*
            /// An op from [`Model::custom`](crate::model::Model::custom).
            Custom(Arc<dyn Operator>),
        }

        impl OpKind {
            /// The op's rules, and its [name](Operator::name).
            pub fn operator(&self) -> &dyn Operator {
                match self {
                    $(Self::$operator(operator) => operator,)*
                    Self::Custom(operator) => operator.as_ref(),
                }
            }
        }

        $(impl From<$operator> for OpKind {
            fn from(operator: $operator) -> Self {
                Self::$operator(operator)
            }
        })*
    };
}

/// Hands the one list of primitive ops to a macro. `tilewright-properties` makes its dispatch of it, so that an op
/// without a description there does not compile. It is no part of the stable interface.
#[doc(hidden)]
#[macro_export]
macro_rules! with_primitive_ops {
    ($reader:ident) => {
        $reader! {
            Identity, Reshape, Transpose, Expand, Slice, SliceGrad, Concat,
            Unary, Binary, Select, Cast, Duplicate,
            Activation, ActivationGrad, Softmax, SoftmaxGrad,
            Reduce, ArgMax, MatMul,
            Conv, FlipWeights, ConvDataGrad, ConvWeightGrad,
            MaxPool, MaxPoolGrad, AveragePool, AveragePoolGrad,
            LayerNorm, LayerNormGrad, BatchNorm,
            Gather, GatherGrad, Lstm, LstmGrad, NormaliseImage,
            L1, L1Grad, OneHot, RowLoss, Dropout, Random,
            Accumulate, AllReduce, SgdUpdate, AdamUpdate,
            Cumulate, ArgSort, GatherNd, ScatterNd, BitCast,
            If, Scan, While
        }
    };
}

with_primitive_ops!(op_kinds);

impl OpKind {
    /// What a branch or a loop runs. Other ops have none.
    pub fn bodies(&self) -> &[Body] {
        self.operator().bodies()
    }

    /// Whether it is a view that holds each element of its one input exactly once.
    pub(super) fn rearranges(&self) -> bool {
        self.operator().rearrangement().is_some()
    }
}
