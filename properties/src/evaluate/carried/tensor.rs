//! What is carried from op to op, and why it may not be.

use std::rc::Rc;

use ndarray::ArrayD;

use crate::bound::Bounded;
use crate::bound::running::{Tracked, Verdict};
use crate::evaluate::{Unevaluated, Value};

/// A tensor's ideal values with their errors. Integers have errors too, if they come from floats that are near a jump.
#[derive(Clone)]
pub(crate) struct Carried {
    pub(crate) value: Value,
    pub(super) tracked: Rc<Tracked>,
    /// Whether it depends on an input of floats.
    pub(super) varies: bool,
}

impl Carried {
    pub(super) fn exact(value: Value, varies: bool) -> Self {
        let values = value.to_f64().iter().copied().collect();
        Self {
            tracked: Rc::new(Tracked { shape: value.shape().to_vec(), values, errors: None }),
            value,
            varies,
        }
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.tracked.errors.is_none()
    }

    pub(crate) fn bounds(&self) -> ArrayD<Bounded> {
        shaped(self.value.shape(), self.tracked.view().iter().collect())
    }

    /// Whether most elements have a bound below the mean magnitude, or below their own.
    pub(crate) fn says_something(&self) -> bool {
        2 * Verdict::new(&self.tracked.values, self.tracked.view()).vague <= self.tracked.values.len()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_exact() && self.tracked.values.iter().all(|x| x.fract() == 0.0)
    }
}

pub(super) fn shaped<T>(shape: &[usize], elements: Vec<T>) -> ArrayD<T> {
    ArrayD::from_shape_vec(shape, elements).expect("there is an element for each place")
}

/// Why a model has no bound.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Uncarried {
    #[error("the op {0} has no bound")]
    NoBound(String),
    #[error("the op {0} has no values: {1}")]
    Undefined(String, Unevaluated),
    #[error("`{0}` is neither an input, a weight nor a constant")]
    Unset(String),
}
