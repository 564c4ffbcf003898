//! Control programs.

use super::{ComputeSet, Graph, GraphId, InputStream, OutputStream, Tensor};
use crate::error::{Error, Result, check_limit};

/// How deeply loops, branches and calls may nest.
const MAX_DEPTH: usize = 128;

/// A program that is compiled once, however often it is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub(crate) graph: GraphId,
    pub(crate) index: usize,
    depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum ProgramStep {
    Execute(ComputeSet),
    Copy {
        from: Tensor,
        to: Tensor,
    },
    StreamIn {
        stream: InputStream,
        to: Tensor,
    },
    StreamOut {
        from: Tensor,
        stream: OutputStream,
    },
    AllToAll {
        from: Tensor,
        to: Tensor,
        stride: usize,
    },
    Discard(Tensor),
    Repeat {
        count: u64,
        body: Program,
    },
    While {
        condition: Program,
        predicate: Tensor,
        body: Program,
    },
    If {
        predicate: Tensor,
        then: Program,
        otherwise: Program,
    },
    Call(Function),
    Abort(String),
    /// It does nothing, and says whom the steps after it work for.
    Label(Label),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Label {
    /// An op, by its place among the graph's owners.
    pub owner: Option<u32>,
    /// For a call, how much later its ops are than those that the function was made for.
    pub shift: i32,
    /// The name of a copy, in place of its destination's.
    pub copies: Option<&'static str>,
}

/// A sequence of steps. Loops, branches and calls nest up to 128 deep.
///
/// A predicate is a tensor of one bool or integer, and holds when it is not 0.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(crate) steps: Vec<ProgramStep>,
    depth: usize,
}

impl Program {
    /// A program that does nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends the steps of another program.
    pub fn append(&mut self, other: Program) {
        self.depth = self.depth.max(other.depth);
        self.steps.extend(other.steps);
    }

    /// Runs a compute set: sync, exchange of inputs, compute, exchange of outputs.
    pub fn execute(&mut self, set: ComputeSet) {
        self.steps.push(ProgramStep::Execute(set));
    }

    /// Copies between tensors of one type and shape. They may overlap: all is read before any is written.
    pub fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        check_alike("copy", from, to)?;
        self.steps.push(ProgramStep::Copy { from: from.clone(), to: to.clone() });
        Ok(())
    }

    /// Fills a tensor, in row-major order, with the stream's next transfer.
    pub fn stream_in(&mut self, stream: InputStream, to: &Tensor) {
        self.steps.push(ProgramStep::StreamIn { stream, to: to.clone() });
    }

    /// Sends a tensor, in row-major order, as the stream's next transfer.
    pub fn stream_out(&mut self, from: &Tensor, stream: OutputStream) {
        self.steps.push(ProgramStep::StreamOut { from: from.clone(), stream });
    }

    /// Exchanges rows within groups of replicas: row `j` of `from` on a group's member `i` becomes row `i` of
    /// `to` on its member `j`. A group has one member per row, `stride` replicas apart.
    pub(crate) fn all_to_all(&mut self, from: &Tensor, to: &Tensor, stride: usize) -> Result<()> {
        check_alike("all-to-all", from, to)?;
        self.steps.push(ProgramStep::AllToAll { from: from.clone(), to: to.clone(), stride });
        Ok(())
    }

    /// Declares that the values of the variables that the view wholly covers are no longer needed.
    ///
    /// The compiler sees for itself when one step overwrites a whole variable. One that is filled piece by
    /// piece keeps its memory for good, unless it is discarded first.
    pub fn discard(&mut self, tensor: &Tensor) {
        self.steps.push(ProgramStep::Discard(tensor.clone()));
    }

    /// Runs `body` a fixed number of times.
    pub fn repeat(&mut self, count: usize, body: Program) -> Result<()> {
        self.nest(body.depth)?;
        self.steps.push(ProgramStep::Repeat { count: count as u64, body });
        Ok(())
    }

    /// Runs `condition`, then `body` if the predicate holds, and so on until it does not.
    pub fn repeat_while(&mut self, condition: Program, predicate: &Tensor, body: Program) -> Result<()> {
        let predicate = checked_predicate("while", predicate)?;
        self.nest(condition.depth.max(body.depth))?;
        self.steps.push(ProgramStep::While { condition, predicate, body });
        Ok(())
    }

    /// Runs one of two programs.
    pub fn if_else(&mut self, predicate: &Tensor, then: Program, otherwise: Program) -> Result<()> {
        let predicate = checked_predicate("if", predicate)?;
        self.nest(then.depth.max(otherwise.depth))?;
        self.steps.push(ProgramStep::If { predicate, then, otherwise });
        Ok(())
    }

    /// Runs a function.
    pub fn call(&mut self, function: Function) {
        self.depth = self.depth.max(function.depth);
        self.steps.push(ProgramStep::Call(function));
    }

    /// Stops the run with [`Error::Aborted`].
    pub fn abort(&mut self, message: &str) {
        self.steps.push(ProgramStep::Abort(message.into()));
    }

    /// Stops the run if the predicate holds.
    pub fn abort_if(&mut self, predicate: &Tensor, message: &str) -> Result<()> {
        let mut stop = Program::new();
        stop.abort(message);
        self.if_else(predicate, stop, Program::new())
    }

    /// Says, for the profile, whom the next steps work for.
    pub(crate) fn work_for(&mut self, label: Label) {
        self.steps.push(ProgramStep::Label(label));
    }

    /// Whether a loop is among the steps after the first `older`.
    pub(crate) fn loops_after(&self, older: usize) -> bool {
        self.steps[older.min(self.steps.len())..]
            .iter()
            .any(|step| matches!(step, ProgramStep::Repeat { .. } | ProgramStep::While { .. }))
    }

    fn nest(&mut self, inner: usize) -> Result<()> {
        self.depth = self.depth.max(one_deeper(inner)?);
        Ok(())
    }
}

impl Graph {
    /// Makes a program callable. Its arguments are whichever variables it uses; callers copy to and from them.
    pub fn add_function(&mut self, body: Program) -> Result<Function> {
        let depth = one_deeper(body.depth)?;
        self.functions.push(body);
        Ok(Function { graph: self.id, index: self.functions.len() - 1, depth })
    }
}

fn one_deeper(depth: usize) -> Result<usize> {
    check_limit(depth as u128 + 1, MAX_DEPTH, || "the nesting of loops, branches and calls".into())?;
    Ok(depth + 1)
}

fn check_alike(what: &str, from: &Tensor, to: &Tensor) -> Result<()> {
    let cause = || format!("the source is {from:?}, but the destination is {to:?}");
    if from.dtype() != to.dtype() {
        return Err(Error::dtype(what, cause()));
    }
    if from.shape() != to.shape() {
        return Err(Error::shape(what, cause()));
    }
    Ok(())
}

fn checked_predicate(what: &str, predicate: &Tensor) -> Result<Tensor> {
    let cause = || format!("the predicate must be one bool or integer, not {predicate:?}");
    if predicate.dtype().is_float() {
        return Err(Error::dtype(what, cause()));
    }
    if predicate.len() != 1 {
        return Err(Error::shape(what, cause()));
    }
    Ok(predicate.clone())
}
