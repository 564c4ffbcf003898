//! Codelets: the functions that vertices run.

use super::{Fault, Fields, Worker};

use crate::numeric::DType;
use crate::target::Target;

/// How a vertex uses a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It only reads.
    Input,
    /// It writes every element, and reads none before writing it.
    Output,
    /// It may read and write any element.
    InOut,
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        self != Self::Output
    }

    pub(crate) fn writes(self) -> bool {
        self != Self::Input
    }
}

/// One field of a codelet.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) access: Access,
}

impl Field {
    /// A field that is only read.
    pub fn input(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::Input }
    }

    /// A field that is wholly written, and holds rubbish until then.
    pub fn output(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::Output }
    }

    /// A field that is read and written.
    pub fn in_out(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::InOut }
    }
}

/// A function for one tile. The value that implements it is the vertex's state: sizes, factors, options.
///
/// It sees each field as one contiguous run, in the row-major order of the tensor bound to it.
///
/// ```
/// use tilewright::{Codelet, DType, Fault, Field, Fields, Worker};
///
/// struct Scale(f32);
///
/// impl Codelet for Scale {
///     fn name(&self) -> String {
///         "scale".into()
///     }
///
///     fn fields(&self) -> Vec<Field> {
///         vec![Field::in_out("values", DType::F32)]
///     }
///
///     fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
///         fields.output::<f32>(0)?.iter_mut().for_each(|x| *x *= self.0);
///         Ok(())
///     }
/// }
/// ```
pub trait Codelet: Send + Sync + 'static {
    /// Names the code. A tile stores the code of each name once.
    fn name(&self) -> String;

    /// The fields, in the order in which tensors are bound and [`Fields`] hands them out.
    fn fields(&self) -> Vec<Field>;

    /// Does the work.
    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault>;

    /// Estimates the issue slots that one run takes, from the fields' element counts.
    fn cycles(&self, lengths: &[usize], _target: Target) -> u64 {
        lengths.iter().sum::<usize>() as u64
    }

    /// Whether the vertex divides its work among all of the tile's workers. One that does not gets one issue
    /// slot in six. Either way it has one worker's generator.
    fn uses_all_workers(&self) -> bool {
        false
    }

    /// Estimates the size of the code.
    fn code_bytes(&self) -> usize {
        256
    }

    /// The bytes that the vertex's own values take on its tile. One that keeps tables on the host's heap adds them.
    fn state_bytes(&self) -> usize {
        size_of_val(self)
    }

    /// The bytes that one run must hold beyond its fields, from the fields' element counts. They are allocated on the
    /// tile for the length of the step, and [`Fields::working`] hands them out.
    fn working_bytes(&self, _lengths: &[usize]) -> usize {
        0
    }
}
