//! Ops that set replicas apart, and the sum that brings them together.

use tilewright::model::{Anchor, Lowering, Model, Operator, Plan, Session, TensorType, Traits};
use tilewright::{DType, Result, Tensor, kernels};

use super::{options, values};

#[derive(Debug)]
struct ReplicaIndex;

impl Operator for ReplicaIndex {
    fn infer(&self, _: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![TensorType::new(DType::F32, &[])])
    }

    fn lower(&self, device: &mut Lowering, _: &[Tensor]) -> Result<Vec<Tensor>> {
        let index = device.graph.add_replica_index()?.reshape(&[])?;
        Ok(vec![kernels::cast(device.graph, device.program, &index, DType::F32)?])
    }

    fn traits(&self) -> Traits {
        Traits::pure().differs_between_replicas()
    }
}

#[test]
fn an_op_that_reads_the_replicas_index_differs_until_it_is_summed() -> Result<()> {
    let mut model = Model::new();
    let index = model.custom(ReplicaIndex, &[])?[0];
    let sum = model.sum_over_replicas(index)?;
    [index, sum].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
    let options = options(2).replicas(4);

    let plan = Plan::new(&model, &options)?;
    assert_eq!((plan.is_replica_equal(index)?, plan.is_replica_equal(sum)?), (false, true));
    let outputs = Session::new(&model, &options)?.run(&[])?;
    assert_eq!(values(outputs.get(index)?), [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(values(outputs.get(sum)?), [6.0; 4]);
    Ok(())
}
