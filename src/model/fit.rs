//! Answers an overflow by planning again.
//!
//! The attempts that change no bit come first: the same plans on tiles that are kept more level. Then the memory budget
//! is halved for as long as that helps, which makes kernels take more and smaller steps. Next, the functions are
//! written out, which spares the copies of their arguments and results. A narrow miss tries the budgets in between.
//! A small model then goes through all that again with the results of products laid out in plain rows, and last with
//! functions that call no others.

use super::lower::{self, Attempt, Compiled, Slack};
use super::shard::chips_that_would_do;
use super::{Plan, passes};
use crate::error::{Error, Result};

/// The budget is halved at most this often.
const MOST_HALVINGS: u32 = 5;
/// The search turns to something else after this many attempts in a row that are no better than its best.
const PATIENCE: usize = 2;

/// A miss is narrow if the fullest tile is over by at most one part in this many.
const NARROW_MISS: u64 = 4;
/// The budgets in between are each this much smaller than the last.
const FINER_RATIO: f64 = 0.85;
/// What those attempts may compile between them, as the host memory of their executables. Few tiles round unevenly, and
/// their executables are small.
const FINER_SEARCH_BYTES: usize = 64 << 20;
/// The further searches would keep a larger model waiting too long for its refusal.
const SMALL_EXECUTABLE_BYTES: usize = 16 << 20;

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
    let first = lower::compile(plan, Attempt { budget: budgets(plan)[0], slack: Slack::Generous })?;
    if fits(&first) || is_hopeless(plan) {
        return Ok(Fitted { compiled: first, plan: None });
    }
    let tight = search(plan, Slack::Tight, Some(first))?.expect("there is the first attempt");
    let is_near = worst(&tight.compiled) <= 2 * plan.options.room() as u64;
    if fits(&tight.compiled) || !is_near || host_bytes(&tight.compiled) > SMALL_EXECUTABLE_BYTES {
        return Ok(tight);
    }
    let mut best = better(tight, search(plan, Slack::Plain, None)?);
    let Some(unnested) = without_nested_calls(plan) else { return Ok(best) };
    for slack in [Slack::Plain, Slack::Tight] {
        if !fits(&best.compiled)
            && let Some(coarse) = best_of(&unnested, slack, None)?
        {
            let compiled = finer(&unnested, slack, coarse)?;
            best = better(best, Some(Fitted { compiled, plan: Some(unnested.clone()) }));
        }
    }
    Ok(best)
}

fn better(best: Fitted, other: Option<Fitted>) -> Fitted {
    other.filter(|other| worst(&other.compiled) < worst(&best.compiled)).unwrap_or(best)
}

/// The best over the budgets, with functions and without.
fn search(plan: &Plan, slack: Slack, best: Option<Compiled>) -> Result<Option<Fitted>> {
    let Some(mut outlined) = best_of(plan, slack, best)? else { return Ok(None) };
    let flat_plan = if fits(&outlined) { None } else { without_functions(plan) };
    let flat = flat_plan.as_ref().map(|flat| best_of(flat, slack, None)).transpose()?.flatten();
    let Some((flat_plan, mut flat)) = flat_plan.zip(flat) else {
        return Ok(Some(Fitted { compiled: finer(plan, slack, outlined)?, plan: None }));
    };
    if !fits(&flat) {
        outlined = finer(plan, slack, outlined)?;
    }
    if !fits(&outlined) {
        flat = finer(&flat_plan, slack, flat)?;
    }
    Ok(Some(if worst(&flat) < worst(&outlined) {
        Fitted { compiled: flat, plan: Some(flat_plan) }
    } else {
        Fitted { compiled: outlined, plan: None }
    }))
}

/// Plans jump as the budget falls, so a budget between two that missed may still fit.
fn finer(plan: &Plan, slack: Slack, mut best: Compiled) -> Result<Compiled> {
    let (room, tried) = (plan.options.room() as u64, budgets(plan));
    let smaller = |budget: &usize| Some((*budget as f64 * FINER_RATIO) as usize);
    let mut spent = 0;
    for budget in std::iter::successors(smaller(&tried[0]), smaller)
        .take_while(|&budget| budget > tried[tried.len() - 1])
    {
        if fits(&best)
            || worst(&best) > room + room / NARROW_MISS
            || spent + host_bytes(&best) > FINER_SEARCH_BYTES
        {
            break;
        }
        let Some(compiled) = attempt(plan, budget, slack)? else { break };
        spent += host_bytes(&compiled);
        // By now the code of the further steps outweighs all that they spare.
        if budget < budget_of(&best) && worst(&compiled) > 2 * room {
            break;
        }
        if worst(&compiled) < worst(&best) {
            best = compiled;
        }
    }
    Ok(best)
}

/// `None` if the steps are too many to compile, as they would then be under any smaller budget.
fn attempt(plan: &Plan, budget: usize, slack: Slack) -> Result<Option<Compiled>> {
    match lower::compile(plan, Attempt { budget, slack }) {
        Err(Error::CompileLimit { .. } | Error::TooLarge { .. }) => Ok(None),
        compiled => compiled.map(Some),
    }
}

fn budgets(plan: &Plan) -> Vec<usize> {
    match plan.options.memory_budget {
        Some(pinned) => vec![pinned],
        None => (0..=MOST_HALVINGS).map(|times| plan.options.target.memory_budget() >> times).collect(),
    }
}

fn best_of(plan: &Plan, slack: Slack, mut best: Option<Compiled>) -> Result<Option<Compiled>> {
    let (budgets, mut misses) = (budgets(plan), 0);
    for &budget in &budgets {
        let Some(compiled) = attempt(plan, budget, slack)? else { break };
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

fn budget_of(compiled: &Compiled) -> usize {
    compiled.chips[0].executable.0.target.memory_budget()
}

fn host_bytes(compiled: &Compiled) -> usize {
    compiled.chips.iter().map(|chip| chip.executable.0.code.host_bytes()).sum()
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

/// `None` if no call is nested anyway.
fn without_nested_calls(plan: &Plan) -> Option<Plan> {
    let outlines = std::iter::once(plan).chain(&plan.stages).filter_map(Plan::outline);
    outlines.flat_map(|outline| outline.matches()).find(|matched| !matched.children().is_empty())?;
    let mut unnested = plan.clone();
    unnested.nests_calls = false;
    unnested.stages.iter_mut().for_each(|stage| stage.nests_calls = false);
    Some(unnested)
}
