//! Takes several chips through a step, and keeps their time.
//!
//! A tick lasts as long as its busiest chip's stages, and then as long as the busiest link. A chip's links carry one
//! transfer at a time in each direction.

use super::Plan;
use super::ir::Phase;
use super::lower::{Link, Programs};
use super::passes::Timing;
use super::shard::{Job, Sharding, Tick};
use crate::compile::Cycles;
use crate::error::Result;
use crate::sim::{Run, Runs};

/// Chips that run, or that are only timed.
pub(super) trait Chips {
    fn run(&mut self, chip: usize, program: usize) -> Result<Cycles>;

    /// Has what one chip has just sent on a link wait at another.
    fn carry(&mut self, stream: &str, from: usize, to: usize) -> Result<()>;
}

/// How time has passed on the chips.
#[derive(Default)]
pub(super) struct Timeline {
    pub elapsed: Cycles,
    pub runs: Runs,
}

pub(super) fn step(
    plan: &Plan,
    sharding: &Sharding,
    programs: &Programs,
    chips: &mut impl Chips,
    timeline: &mut Timeline,
) -> Result<()> {
    let mut clock = Clock { plan, sharding, programs, chips, timeline };
    let clearing = |at: usize| {
        programs.clearing.iter().enumerate().map(move |(chip, programs)| (chip, programs[at], Task::Clearing))
    };
    clock.together(clearing(0))?;
    for round in 0..sharding.counts[0] {
        clock.together(clearing(1))?;
        sharding.timetable().try_for_each(|tick| clock.tick(round, &tick))?;
    }
    let last = (0..plan.readbacks.len()).filter(|&at| plan.readbacks[at].timing == Timing::EndOfStep);
    clock.together(
        last.map(|at| (sharding.stages[sharding.senders[at]].slot.chip, programs.anchors[at], Task::Output)),
    )
}

/// What a program is run for.
#[derive(Clone, Copy)]
enum Task {
    Clearing,
    Stage(Job),
    Sending,
    Receiving,
    Output,
}

struct Clock<'a, C> {
    plan: &'a Plan,
    sharding: &'a Sharding,
    programs: &'a Programs,
    chips: &'a mut C,
    timeline: &'a mut Timeline,
}

impl<C: Chips> Clock<'_, C> {
    /// Runs programs on their chips, and gives the cycles of the chip that takes longest.
    fn longest(&mut self, programs: impl IntoIterator<Item = (usize, usize, Task)>) -> Result<Cycles> {
        let mut spent = vec![Cycles::default(); self.plan.options.chips];
        for (chip, program, task) in programs {
            let (start, cycles) =
                ((self.timeline.elapsed + spent[chip]).total(), self.chips.run(chip, program)?);
            spent[chip] = spent[chip] + cycles;
            self.timeline.runs.note(|| {
                let label = match task {
                    Task::Clearing => "clearing the sums".into(),
                    Task::Stage(job) if self.sharding.stages[job.stage].slot.phase == Phase::Update => {
                        "update".into()
                    }
                    Task::Stage(job) => format!("stage {}, batch {}", job.stage, job.micro_batch),
                    Task::Sending => "sending to another chip".into(),
                    Task::Receiving => "receiving from another chip".into(),
                    Task::Output => "output to the host".into(),
                };
                let stage = if let Task::Stage(job) = task { Some(job.stage) } else { None };
                Run {
                    chip,
                    program,
                    start,
                    cycles: cycles.total(),
                    label,
                    stage,
                    receives: matches!(task, Task::Receiving),
                }
            });
        }
        Ok(spent.into_iter().max_by_key(Cycles::total).unwrap_or_default())
    }

    fn together(&mut self, programs: impl IntoIterator<Item = (usize, usize, Task)>) -> Result<()> {
        let longest = self.longest(programs)?;
        self.timeline.elapsed = self.timeline.elapsed + longest;
        Ok(())
    }

    fn tick(&mut self, round: usize, jobs: &Tick) -> Result<()> {
        let Self { plan, sharding, programs, .. } = *self;
        let chip_of = |job: &Job| sharding.stages[job.stage].slot.chip;
        let turn = |variants: &[usize], job: &Job| variants[job.micro_batch % variants.len()];
        let mut work = Vec::new();
        for job in jobs {
            work.push((chip_of(job), turn(&programs.stages[job.stage], job), Task::Stage(*job)));
            let batch = if plan.model.accumulation.is_some() { round } else { job.micro_batch };
            let is_due = |&at: &usize| match plan.readbacks[at].timing {
                _ if sharding.senders[at] != job.stage => false,
                Timing::AtOnce => true,
                Timing::Every(period) => (batch + 1).is_multiple_of(period),
                Timing::EndOfStep => false,
            };
            work.extend(
                (0..plan.readbacks.len())
                    .filter(is_due)
                    .map(|at| (chip_of(job), programs.anchors[at], Task::Output)),
            );
        }
        self.together(work)?;

        // All is sent before anything arrives, since a result may be a view of what its stage was given.
        let links: Vec<(&Job, &Link)> = jobs
            .iter()
            .flat_map(|job| programs.links[job.stage].iter().map(move |link| (job, link)))
            .collect();
        let sending =
            self.longest(links.iter().map(|&(job, link)| (chip_of(job), link.send, Task::Sending)))?;
        links.iter().try_for_each(|&(job, link)| self.chips.carry(&link.stream, chip_of(job), link.chip))?;
        let receiving = self.longest(
            links.iter().map(|&(job, link)| (link.chip, turn(&link.receive, job), Task::Receiving)),
        )?;
        self.timeline.elapsed =
            self.timeline.elapsed + std::cmp::max_by_key(sending, receiving, Cycles::total);
        Ok(())
    }
}
