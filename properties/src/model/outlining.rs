//! Under rounding to nearest, neither outlining nor in-placing changes a bit of any anchor or weight.

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use serde::{Deserialize, Serialize};
use tilewright::model::{Anchor, LossReduction, OpKind, Pass, Plan, Session};

use super::network::{Built, Layer, Network, Run, weights};
use crate::{Check, Failure, Property};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    network: Network,
    run: Run,
    trains: bool,
    in_place: bool,
    /// Further tensors to anchor, by their number modulo the count.
    anchors: Vec<usize>,
}

pub(crate) struct Outlining;

impl Property for Outlining {
    type Case = Case;

    fn name(&self) -> &str {
        "model_outlining"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let layers = Layer::all().into_iter().filter(|&layer| layer != Layer::NoisyBias).collect();
        (
            Network::any(layers),
            Run::any(1),
            proptest::bool::weighted(0.75),
            any::<bool>(),
            vec(0..500usize, 0..4),
        )
            .prop_map(|(network, run, trains, in_place, anchors)| Case {
                network,
                run,
                trains,
                in_place,
                anchors,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.network.validate().and(case.run.validate())
    }

    fn default_cases(&self) -> u64 {
        150
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.network.float, false);
        let Built { mut model, output } = case.network.build(&[])?;
        let loss = model.l1_loss(output, 1.0, LossReduction::Mean)?;
        if case.trains {
            model.train(loss, &case.run.training())?;
        }
        let kinds = [Anchor::All, Anchor::Final, Anchor::Sum, Anchor::EveryN(case.run.batches)];
        let tensors = case.anchors.iter().map(|number| model.tensors()[number % model.tensors().len()].id());
        for tensor in tensors.chain([output]).collect::<Vec<_>>() {
            model.anchor(tensor, kinds[tensor.index() % kinds.len()])?;
        }

        let options = case.run.options(false)?;
        let mut plain =
            Session::new(&model, &options.clone().pass(Pass::Outline, false).pass(Pass::InPlace, false))?;
        let mut outlined = Session::new(&model, &options.pass(Pass::InPlace, case.in_place))?;
        describe(outlined.plan(), check);
        for step in 0..case.run.steps {
            let inputs = case.run.inputs(
                &case.network,
                &model,
                if case.trains { case.run.accumulation } else { 1 },
                step,
            );
            let (before, after) = (plain.run(&inputs)?, outlined.run(&inputs)?);
            for &(anchor, _) in model.anchors() {
                check.same_bits(
                    "an anchor",
                    "outlining",
                    &before.get(anchor)?.to_f64(),
                    &after.get(anchor)?.to_f64(),
                )?;
            }
        }
        for ((_, before), (_, after)) in weights(&mut plain, 0)?.iter().zip(weights(&mut outlined, 0)?) {
            check.same_bits("a weight", "outlining", before, &after)?;
        }
        Ok(())
    }
}

/// Shows the outline in a report, and counts the features that make calls hard.
pub(super) fn describe(plan: &Plan, check: &mut Check) {
    let Some(outline) = plan.outline() else { return };
    check.note(|| outline.view(plan));
    for body in outline.matches() {
        let mut ops = plan.ops().skip(body.starts()[0]).take(body.length());
        let updates = ops.any(|op| matches!(op.kind(), OpKind::SgdUpdate(_) | OpKind::AdamUpdate(_)));
        check.count("functions", 1);
        check.count("functions that update a weight", updates.into());
        check.count("functions that call others", (!body.children().is_empty()).into());
    }
}
