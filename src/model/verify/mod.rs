//! The verifiers of the passes. Each shares no logic with the pass that it checks, and names that pass when it fails.

mod calls;
mod flow;
mod overwrites;

pub(super) use calls::verify_outline as outline;
pub(super) use flow::{verify as model, verify_order as order};
pub(super) use overwrites::verify_in_place as in_place;

use crate::error::{Error, Result};

fn broken<T>(pass: &str, cause: String) -> Result<T> {
    Err(Error::BadPlan { step: pass.into(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Anchor, Model, Options, Plan};
    use crate::numeric::DType;
    use crate::target::Target;

    /// Twice a product and a ReLU, as one function.
    pub fn two_layers() -> Result<Plan> {
        let mut model = Model::new();
        let mut x = model.input("x", DType::F32, &[2, 2])?;
        for name in ["v", "w"] {
            let weights = model.input(name, DType::F32, &[2, 2])?;
            let product = model.matmul(x, weights)?;
            x = model.relu(product)?;
        }
        model.anchor(x, Anchor::Final)?;
        let plan = Plan::new(&model, &Options::new(Target::mk2()))?;
        assert_eq!(plan.outline().unwrap().matches()[0].occurrences().collect::<Vec<_>>(), [0..2, 2..4]);
        Ok(plan)
    }
}
