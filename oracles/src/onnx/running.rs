//! CumSum, CumProd and LogCumSumExp.

use super::tensor::{from_floats, position};
use super::{Node, Number, Result, Values};
use crate::cumulate;

impl Node {
    /// For CumSum and CumProd, the state that each result's terms leave. Each lane begins at `start`.
    pub fn running<S: Copy>(&self, start: S, step: impl Fn(S, Number) -> S) -> Result<ndarray::ArrayD<S>> {
        let (x, exclusive) = (self.input(0)?, self.flag("exclusive")?);
        let axis = position(self.input(1)?.scalar()?.integer() as i64, x.rank())?;
        let and_before = |(state, _), term| (step(state, term), state);
        let states = cumulate::with(x.values(), axis, self.flag("reverse")?, (start, start), and_before);
        Ok(states.mapv(|(after, before)| if exclusive { before } else { after }))
    }
}

pub(super) fn log_sum_exp(node: &Node) -> Result<Values> {
    Ok(from_floats(&cumulate::log_sum_exp(&node.floats(0)?, node.axis()?, false)))
}
