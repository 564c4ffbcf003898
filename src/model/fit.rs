//! Answers an overflow by planning again.
//!
//! The attempts that change no bit come first: the same plans on tiles that are kept more level. Then the memory budget
//! is halved for as long as that helps, which makes kernels take more and smaller steps. Last, the functions are
//! written out, which spares the copies of their arguments and results.

use super::lower::{self, Attempt, Compiled, Slack};
use super::shard::chips_that_would_do;
use super::{Plan, passes};
use crate::error::{Error, Result};

/// The budget is halved at most this often.
const MOST_HALVINGS: u32 = 5;
/// The search turns to something else after this many attempts in a row that are no better than its best.
const PATIENCE: usize = 2;

/// What was compiled, and the plan for it if that is not the one given.
pub(super) struct Fitted {
    pub compiled: Compiled,
    pub plan: Option<Plan>,
}

/// The first attempt that fits, or else the one whose fullest tile holds least.
pub(super) fn fit(plan: &Plan) -> Result<Fitted> {
    let mut fitted = best_attempt(plan)?;
    if !fits(&fitted.compiled) {
        let enough = chips_that_would_do(&plan.model, &plan.options);
        fitted.compiled.chips.iter_mut().for_each(|chip| chip.executable.advise_chips(enough));
    }
    Ok(fitted)
}

fn best_attempt(plan: &Plan) -> Result<Fitted> {
    let budgets = budgets(plan);
    let first = lower::compile(plan, Attempt { budget: budgets[0], slack: Slack::Generous })?;
    if fits(&first) || is_hopeless(plan) {
        return Ok(Fitted { compiled: first, plan: None });
    }
    let outlined = best_of(plan, &budgets, Some(first))?.expect("there is the first attempt");
    if !fits(&outlined)
        && let Some(flat) = without_functions(plan)
        && let Some(compiled) = best_of(&flat, &budgets, None)?.filter(|new| worst(new) < worst(&outlined))
    {
        return Ok(Fitted { compiled, plan: Some(flat) });
    }
    Ok(Fitted { compiled: outlined, plan: None })
}

fn budgets(plan: &Plan) -> Vec<usize> {
    match plan.options.memory_budget {
        Some(pinned) => vec![pinned],
        None => (0..=MOST_HALVINGS).map(|times| plan.options.target.memory_budget() >> times).collect(),
    }
}

fn best_of(plan: &Plan, budgets: &[usize], mut best: Option<Compiled>) -> Result<Option<Compiled>> {
    let mut misses = 0;
    for &budget in budgets {
        let compiled = match lower::compile(plan, Attempt { budget, slack: Slack::Tight }) {
            // Smaller steps would only be more.
            Err(Error::CompileLimit { .. } | Error::TooLarge { .. }) => break,
            compiled => compiled?,
        };
        if best.as_ref().is_none_or(|best| worst(&compiled) < worst(best)) {
            (best, misses) = (Some(compiled), 0);
        } else if budget != budgets[0] {
            misses += 1;
        }
        if misses == PATIENCE || best.as_ref().is_some_and(fits) {
            break;
        }
    }
    Ok(best)
}

fn fits(compiled: &Compiled) -> bool {
    compiled.chips.iter().all(|chip| chip.executable.memory().fits())
}

fn worst(compiled: &Compiled) -> u64 {
    compiled.chips.iter().map(|chip| chip.executable.memory().need().fullest.total()).max().unwrap_or(0)
}

fn is_hopeless(plan: &Plan) -> bool {
    let machine = (plan.options.chips * plan.options.target.tiles()) as u64 * plan.options.room() as u64;
    plan.lasting_bytes() + plan.largest_live_set() > machine
}

fn without_functions(plan: &Plan) -> Option<Plan> {
    if plan.sharding.is_some() {
        let flat = Vec::from_iter(plan.stages.iter().map(without_functions));
        flat.iter().flatten().next()?;
        let mut whole = plan.clone();
        whole
            .stages
            .iter_mut()
            .zip(flat)
            .for_each(|(stage, flat)| flat.into_iter().for_each(|flat| *stage = flat));
        return Some(whole);
    }
    plan.outline().filter(|outline| !outline.matches().is_empty())?;
    let mut flat = plan.clone();
    flat.outline = None;
    if flat.options.runs(super::Pass::InPlace) {
        flat.in_place = passes::choose_in_place(&flat.model, &flat.order, &flat.readbacks, &[]);
    }
    Some(flat)
}
