//! Lowers the bodies of a branch or a loop, each from a plan of its own, onto the graph of the whole model.

use super::anchors::Anchors;
use super::balance::Slack;
use super::generators::Generators;
use super::{BasicBlock, Lowerer};
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};
use crate::model::operator::Regions;
use crate::model::ops::Body;
use crate::model::structure::Structure;

#[derive(Debug)]
pub(super) struct Bodies<'a> {
    pub bodies: &'a [Body],
    pub structures: &'a [Structure<'a>],
    pub slack: Slack,
}

impl Regions for Bodies<'_> {
    /// The whole op draws from one generator state, and has no transfers of its own.
    fn lower(
        &self,
        body: usize,
        graph: &mut Graph,
        program: &mut Program,
        arguments: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let (structure, body) = (&self.structures[body], &self.bodies[body]);
        let mut lowerer =
            Lowerer::new(structure, graph, Anchors::default(), Generators::default(), self.slack);
        lowerer.balance.leave_older_variables(lowerer.graph);
        for (parameter, argument) in body.parameters().iter().zip(arguments) {
            lowerer.values[parameter.index()] = Some(argument.clone());
        }
        let mut block = BasicBlock::default();
        lowerer.region(&mut block, &structure.main)?;
        let results = body.results().iter().map(|&result| lowerer.value(&mut block, result, None));
        let results = results.collect::<Result<_>>()?;
        program.append(block.program);
        Ok(results)
    }
}
