//! Ops from outside the library's list: a user's, and the one that gives an operand its layout.

use std::any::Any;

use tilewright::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use tilewright::{Result, Tensor};

use super::{Bound, Description, Form, Values, one};
use crate::device::Layout;
use crate::evaluate::{Step, Unevaluated};

pub(super) fn describe(operator: &dyn Operator) -> &dyn Description {
    match (operator as &dyn Any).downcast_ref::<Placement>() {
        Some(placement) => placement,
        None => &UsersOp,
    }
}

/// Only its user can give it an oracle, through [`Comparison::oracle`](crate::compare::Comparison::oracle).
struct UsersOp;

impl Description for UsersOp {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, _: &Step) -> Values {
        Err(Unevaluated::NoOracle)
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::formula(|y| y.values.mapv(|_| crate::bound::Bounded::UNBOUNDED))
    }
}

/// A copy of its input in a layout.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) layout: Layout,
}

impl Operator for Placement {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let placed = self.layout.place(device.graph, "placed", inputs[0].dtype(), inputs[0].shape())?.tensor;
        device.program.copy(&inputs[0], &placed)?;
        Ok(vec![placed])
    }

    fn gradient(&self, _: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Ok(vec![Some(op.gradient())])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

impl Description for Placement {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        one(step.inputs()[0].clone())
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::Copies
    }
}
