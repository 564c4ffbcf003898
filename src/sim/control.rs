//! Follows the control program. It can stop at a collective and go on later, so replicas need no threads.

use crate::compile::ids::{ControlId, StepId, after};
use crate::compile::{Code, Op, Span};
use crate::error::{Error, Result};
use crate::threshold::threshold;

/// Work that is still to do; the last is next.
#[derive(Clone, Copy)]
enum Pending {
    Sequence(Span<ControlId>),
    Rounds {
        left: u64,
        body: Span<ControlId>,
    },
    /// A `While` whose condition has just run.
    Test(ControlId),
}

#[derive(Default)]
pub(super) struct Cursor {
    pending: Vec<Pending>,
    rounds: u64,
    round_limit: u64,
}

/// What a step tells the control flow.
pub(super) enum Outcome {
    Done,
    Predicate(bool),
    /// The step has not run, since it needs the host, other threads or other replicas.
    Waits,
}

impl Cursor {
    pub fn start(&mut self, entry: Span<ControlId>, round_limit: Option<u64>) {
        (self.rounds, self.round_limit) = (0, round_limit.unwrap_or(u64::MAX));
        self.pending.clear();
        self.pending.push(Pending::Sequence(entry));
    }

    /// Runs steps until the program ends, or until one waits; then gives that step.
    pub fn advance(
        &mut self,
        code: &Code,
        mut run: impl FnMut(StepId) -> Result<Outcome>,
    ) -> Result<Option<StepId>> {
        while let Some(next) = self.pending.last_mut() {
            let op = match next {
                Pending::Sequence(ops) if ops.start < ops.end => {
                    let first = ops.start;
                    ops.start = after(first, 1);
                    first
                }
                Pending::Rounds { left: left @ 1.., body } => {
                    threshold!("model_session", [*left] > u16::MAX);
                    *left -= 1;
                    let body = Pending::Sequence(*body);
                    self.count_round()?;
                    self.pending.push(body);
                    continue;
                }
                &mut Pending::Test(op) => {
                    if let Op::While { condition, test, body } = code.ops[op]
                        && matches!(run(test)?, Outcome::Predicate(true))
                    {
                        self.count_round()?;
                        self.pending.extend([condition, body].map(Pending::Sequence));
                    } else {
                        self.pending.pop();
                    }
                    continue;
                }
                Pending::Sequence(_) | Pending::Rounds { .. } => {
                    self.pending.pop();
                    continue;
                }
            };
            match code.ops[op] {
                Op::Step(step) => {
                    if let Outcome::Waits = run(step)? {
                        return Ok(Some(step));
                    }
                }
                Op::Repeat { count, body } => self.pending.push(Pending::Rounds { left: count, body }),
                Op::While { condition, .. } => {
                    self.pending.extend([Pending::Test(op), Pending::Sequence(condition)])
                }
                Op::If { test, then, otherwise } => {
                    let holds = matches!(run(test)?, Outcome::Predicate(true));
                    self.pending.push(Pending::Sequence(if holds { then } else { otherwise }));
                }
                Op::Call(body, _) => self.pending.push(Pending::Sequence(body)),
                Op::Abort(ref message) => return Err(Error::Aborted { message: message.clone() }),
            }
        }
        Ok(None)
    }

    fn count_round(&mut self) -> Result<()> {
        if self.rounds == self.round_limit {
            return Err(Error::Runaway { rounds: self.rounds });
        }
        self.rounds += 1;
        Ok(())
    }
}
