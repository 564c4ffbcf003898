//! Operands that stretch to a common shape.

use proptest::prelude::Strategy;
use serde::{Deserialize, Serialize};

/// How an operand's shape falls short of the result's. Every value is valid for every shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Broadcast {
    /// Leading axes that it lacks.
    missing: usize,
    /// Axes of the result along which it has one element.
    ones: Vec<usize>,
}

impl Broadcast {
    pub(super) fn sometimes() -> impl Strategy<Value = Option<Self>> {
        let parts = (crate::strategy::size(0, 4), proptest::collection::vec(0..4usize, 0..3));
        proptest::option::weighted(0.4, parts.prop_map(|(missing, ones)| Self { missing: missing / 2, ones }))
    }

    pub(super) fn along(axes: &[usize]) -> Option<Self> {
        Some(Self { missing: 0, ones: axes.to_vec() })
    }

    /// The shape of an operand of a result of `shape`.
    pub(super) fn shape(broadcast: &Option<Self>, shape: &[usize]) -> Vec<usize> {
        let Some(Self { missing, ones }) = broadcast else { return shape.to_vec() };
        let lengths = shape.iter().enumerate().map(|(axis, &len)| if ones.contains(&axis) { 1 } else { len });
        lengths.skip(*missing).collect()
    }
}
