//! One [`Description`] of each primitive op, in files that mirror `tilewright::model::ops`.
//!
//! Each op's own property, random models, gradient checks, `compare` and the cases for other runtimes all read these.
//! The dispatch is made from the library's list of ops, so an op without a description does not compile.
//! `docs/extending.md` is the manual.

mod activation;
mod bit_cast;
mod control;
mod conv;
mod cumulate;
mod custom;
mod elementwise;
mod form;
mod gather;
mod image;
mod indexing;
mod loss;
mod lstm;
mod matmul;
mod norm;
mod pad;
mod pool;
mod random;
mod reduce;
mod top_k;
mod update;
mod view;

pub(crate) use custom::Placement;
pub(crate) use form::{Chosen, Form};
use ndarray::{ArrayD, ArrayRefD};
use tilewright::model::OpKind;

use crate::bound::Bounded;
use crate::evaluate::{Arithmetic, Expected, Step, Unevaluated, Value};

/// An op's outputs in f64.
pub(crate) type Values = Result<Vec<Value>, Unevaluated>;

/// All that the suite knows of one op. The first three items are required, and the defaults of the others suit an op
/// that is a function of its inputs.
#[diagnostic::on_unimplemented(
    message = "the op `{Self}` has no description",
    note = "implement `Description` for it in `properties/src/ops/`, as `docs/extending.md` shows"
)]
pub(crate) trait Description {
    /// The ways to generate it. An op that only a gradient rule, an optimiser, a pass or another op's form adds has none.
    fn forms() -> Vec<Form>
    where
        Self: Sized;

    /// Its outputs in f64, with nothing rounded, followed by the new values of any further inputs that it
    /// [updates](Self::updates).
    fn oracle(&self, step: &Step) -> Values;

    /// How far the device's floats may be from the oracle's. Integers must match.
    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a>;

    /// Whether its floats are level between jumps, as a floor's are. Finite differences notice kinks and changed
    /// integers by themselves, but would take many small jumps for a slope.
    fn jumps(&self) -> bool {
        false
    }

    /// What ONNX leaves open about its result on these inputs. Such a case is not handed to another runtime.
    fn left_open(&self, _step: &Step) -> Option<&'static str> {
        None
    }

    /// What it does with the integers in the input at `slot`, if its first input has the shape `first`.
    fn indexing(&self, _slot: usize, _first: &[usize]) -> Indexing {
        Indexing::No
    }

    /// The inputs that it changes, if it has them. Its one output is the first of these, afterwards.
    fn updates(&self) -> &'static [usize] {
        &[]
    }

    /// Whether it reads its first input on [every replica](Step::on_replicas).
    fn is_collective(&self) -> bool {
        false
    }

    /// Whether it draws from a seed, which is its last input. Draws are exempt from stochastic rounding.
    fn draws(&self) -> bool {
        false
    }

    /// [`oracle`](Self::oracle), with any draws as the outputs that the device `got` show them.
    fn oracle_given(&self, step: &Step, _got: &[Value]) -> Values {
        self.oracle(step)
    }
}

type Formula<'a> = dyn Fn(&Ideal) -> ArrayD<Bounded> + 'a;
type Links<'a> = dyn Fn(&[Value], Arithmetic) -> Result<Vec<Expected>, Unevaluated> + 'a;

/// How an op's floats come about on the device.
pub(crate) enum Bound<'a> {
    /// It only moves data, on which neither rounding nor an overflow mode bears.
    Copies,
    /// Each output is worked out in f32 within these bounds, and then stored in its type.
    Formula(Box<Formula<'a>>),
    /// It is a chain, and each link starts from the outputs that the device got. This gives values and stored bounds.
    Chain(Box<Links<'a>>),
}

impl<'a> Bound<'a> {
    fn formula(formula: impl Fn(&Ideal) -> ArrayD<Bounded> + 'a) -> Self {
        Self::Formula(Box::new(formula))
    }

    /// The oracle's value is correctly rounded to f32.
    fn rounded() -> Self {
        Self::formula(|y| y.values.mapv(Bounded::rounded))
    }

    /// Nothing is rounded, but the result is stored, so an overflow mode may replace an infinity.
    fn exact() -> Self {
        Self::formula(|y| y.values.mapv(Bounded::exact))
    }
}

/// An output of floats that is to be bounded.
pub(crate) struct Ideal<'a> {
    pub(crate) slot: usize,
    /// The oracle's.
    pub(crate) values: &'a ArrayRefD<f64>,
    pub(crate) arithmetic: Arithmetic,
}

impl Ideal<'_> {
    /// The results of a library function or a division, for which another runtime may claim a further error.
    fn of_library(&self, bounds: ArrayD<Bounded>) -> ArrayD<Bounded> {
        let accuracy = self.arithmetic.runtime.unwrap_or_default();
        bounds.mapv_into(|bound| accuracy.of(bound))
    }
}

/// What an op does with an input of integers, which tells `compare` what values it may make up.
pub(crate) enum Indexing {
    No,
    /// They reach its first output.
    HandsOn,
    /// They must be from 0 up to this count, exclusive.
    Below(usize),
}

fn one(output: impl Into<Value>) -> Values {
    Ok(vec![output.into()])
}

macro_rules! dispatch {
    ($($op:ident),*) => {
        /// The name of the op's variant of [`OpKind`], and its description.
        pub(crate) fn describe(kind: &OpKind) -> (&'static str, &dyn Description) {
            match kind {
                $(OpKind::$op(op) => (stringify!($op), op),)*
                // The list has every other variant, which the compiler cannot see from outside the library.
                custom => ("Custom", custom::describe(custom.operator())),
            }
        }

        /// The forms of all ops, in the library's order.
        fn forms() -> Vec<Form> {
            use tilewright::kernels::{Activation, Binary, Unary};
            use tilewright::model::ops::*;
            [$(<$op as Description>::forms()),*].into_iter().flatten().collect()
        }
    };
}

tilewright::with_primitive_ops!(dispatch);
