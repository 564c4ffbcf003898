//! The way from a model to a plan and on to a session: the passes in their order, each followed by its verifier.
//!
//! Folding goes the whole way itself, with a part of the model, so this stands above the passes and the session.

use std::sync::Arc;

use super::fit::{Fitted, fit};
use super::recompute::recompute;
use super::schedule::schedule;
use super::shard::{self, Sharding, spread};
use super::{Model, Options, Pass, Plan, Session, TensorId, estimate, passes, verify};
use crate::error::{Error, Result, check_limit};
use crate::numeric::Array;
use crate::outline::{self, Outline};
use crate::sim::Profile;
use crate::target::Target;

/// The memory of the one tile that [`Model::evaluate`] uses. The host provides only what is touched.
const EVALUATION_BYTES: usize = 1 << 30;
const MAX_EVALUATED_BYTES: usize = 128 << 20;

impl Plan {
    /// Runs the passes on a copy of the model.
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        options.validate(model.accumulation.unwrap_or(1))?;
        let mut model = model.clone();
        let checks = options.checks || cfg!(test);
        for pass in [Pass::Simplify, Pass::Prune, Pass::Fold, Pass::Prune]
            .into_iter()
            .filter(|&pass| options.runs(pass))
        {
            let needless = match pass {
                Pass::Simplify => passes::simplify(&mut model, options),
                Pass::Fold => passes::fold(&mut model, options, run_fixed)?,
                _ => passes::prune(&model),
            };
            model.remove(needless);
            if checks {
                verify::model(&model, &format!("{pass:?}"))?;
            }
        }
        spread(&mut model, options)?;
        recompute(&mut model, options)?;
        if checks {
            verify::model(&model, "recomputation")?;
        }
        model.advance_seed()?;
        let readbacks = passes::add_readbacks(&mut model, options)?;
        let order = schedule(&model, options.tie_break)?;
        if checks {
            verify::model(&model, "anchoring")?;
            verify::order(&model, &order)?;
        }
        let plan = Self::scheduled(model, options, order, readbacks);
        if options.chips == 1 { plan.refined(checks) } else { plan.sharded(checks) }
    }

    fn sharded(mut self, checks: bool) -> Result<Self> {
        let sharding = Sharding::new(&self.model, &self.order, &self.readbacks, &self.options)?;
        if checks {
            shard::verify(&self.model, &sharding)?;
        }
        for stage in &sharding.stages {
            let order = schedule(&stage.model, self.options.tie_break)?;
            if checks {
                verify::order(&stage.model, &order)?;
            }
            self.stages.push(self.of_stage(stage.model.clone(), order, stage.readbacks()).refined(checks)?);
        }
        self.sharding = Some(Arc::new(sharding));
        Ok(self)
    }

    /// The passes that follow scheduling, for ops that run on one chip.
    fn refined(self, checks: bool) -> Result<Self> {
        let (options, mut plan) = (&self.options.clone(), self);
        if options.runs(Pass::Outline) {
            let found = outline::find(&plan, &options.outlining);
            plan.outline = Some(found.map_err(|cause| Error::invalid("outlining", cause.to_string()))?);
            if checks {
                verify::outline(&plan)?;
            }
        }
        if options.runs(Pass::InPlace) {
            let matches = plan.outline().map_or(&[][..], Outline::matches);
            plan.in_place = passes::choose_in_place(&plan.model, &plan.order, &plan.readbacks, matches);
            if checks {
                verify::in_place(&plan)?;
            }
        }
        let inner = options.clone().batches_per_step(1).chips(1).recompute(false);
        for op in plan.model.ops().filter(|op| !op.kind.bodies().is_empty()) {
            let bodies = op.kind.bodies().iter().map(|body| Self::new(body.model(), &inner));
            let bodies = bodies.collect::<Result<_>>().map_err(|error| error.within(&op.describe()))?;
            plan.bodies.insert(op.id, bodies);
        }
        Ok(plan)
    }

    /// Compiles the plan, and gives the memory and the estimated cycles of one step without running it. It also
    /// does so for a model that does not fit.
    pub fn profile(&self) -> Result<Profile> {
        let Fitted { compiled, plan } = fit(self)?;
        estimate::profile(plan.as_ref().unwrap_or(self), &compiled)
    }
}

impl Session {
    /// Compiles a model and loads it.
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        Self::load(Plan::new(model, options)?)
    }
}

impl Model {
    /// The values of a tensor that follows from constants alone, and otherwise `None`. They are worked out once,
    /// by the device's own kernels, and may take up to 128 MiB. `docs/models.md` gives the limits on all of them
    /// together.
    pub fn evaluate(&mut self, tensor: TensorId) -> Result<Option<Array>> {
        let info = self.tensor(tensor)?;
        if info.fixed && self.known_values(tensor).is_none() {
            let bytes = info.ty.len() as u128 * info.dtype().size() as u128;
            check_limit(bytes, MAX_EVALUATED_BYTES, || {
                format!("the size in bytes of constant '{}'", info.label())
            })?;
            self.spend_bytes(bytes as usize)?;
            let target = Target::mk2().with_tiles(1)?.with_tile_bytes(EVALUATION_BYTES)?;
            let values = run_fixed(self, &[tensor], Options::new(target))?.remove(0);
            self.evaluations.insert(tensor, values);
        }
        Ok(self.known_values(tensor).cloned())
    }
}

/// The values of fixed tensors, from a device of their own.
fn run_fixed(model: &mut Model, tensors: &[TensorId], mut options: Options) -> Result<Vec<Array>> {
    // A run folds before it knows the budget that it will end with, so a build that repeats it must too.
    options.memory_budget = None;
    let (part, copies) = passes::part_making(model, tensors)?;
    let mut session = Session::new(&part, &options.pass(Pass::Fold, false).pass(Pass::Outline, false))?;
    model.spend_cycles(Profile::estimate_work(&session.compiled.chips[0].executable, 0)?)?;
    let outputs = session.run(&[])?;
    copies.into_iter().map(|copy| outputs.get(copy).cloned()).collect()
}
