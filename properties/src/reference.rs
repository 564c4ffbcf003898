//! Any function on the host, against a whole model that says what it means and in what precision.

use std::ops::RangeInclusive;

use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Model, TensorId};
use tilewright::{Array, Result};

use crate::bound::Leeway;
use crate::bound::running::Sample;
use crate::compare::seeded_inputs;
use crate::device::values;
use crate::evaluate::Value;
use crate::evaluate::carried::{Carried, carry};
use crate::{AnyProperty, Check, Failure, Property, strategy};

/// Sizes are lowered until they multiply to no more than this, but for the one that is long in that case.
const VOLUME: usize = 1 << 15;

type Build<const N: usize> = dyn Fn(&mut Model, [usize; N]) -> Result<Vec<TensorId>> + Send + Sync;
type Kernel = dyn Fn(&[Array]) -> Result<Vec<Array>> + Send + Sync;

/// A model that states what a kernel computes, and in what precision, for any `N` sizes.
///
/// The bound comes from the model, op by op: each result may be rounded to its type, sums are taken in f32 in any
/// order, and library functions are within two ulps. For a backward pass, add [`Model::gradients`] to the outputs.
///
/// ```
/// use tilewright::kernels::{Binary, Reduction};
/// use tilewright::{Array, DType};
/// use tilewright_properties::{Reference, assert_holds};
///
/// let squares = Reference::new("sum_of_squares", [1..=4096], |model, [width]| {
///     let x = model.input("x", DType::F32, &[width])?;
///     let squares = model.binary(Binary::Mul, x, x)?;
///     Ok(vec![model.reduce(Reduction::Sum, squares, None, false)?])
/// });
/// assert_holds(squares.against(|inputs| {
///     let sum = inputs[0].as_slice::<f32>()?.iter().fold(0.0, |sum, x| x.mul_add(*x, sum));
///     Ok(vec![Array::scalar(sum)])
/// }));
/// ```
pub struct Reference<const N: usize> {
    name: String,
    sizes: [RangeInclusive<usize>; N],
    build: Box<Build<N>>,
    leeway: Leeway,
}

impl<const N: usize> Reference<N> {
    /// `build` adds the inputs and the ops to an empty model, for one size from each range, and gives the outputs.
    ///
    /// # Panics
    /// If a range is empty.
    #[track_caller]
    pub fn new(
        name: &str,
        sizes: [RangeInclusive<usize>; N],
        build: impl Fn(&mut Model, [usize; N]) -> Result<Vec<TensorId>> + Send + Sync + 'static,
    ) -> Self {
        assert!(sizes.iter().all(|range| !range.is_empty()), "one of the ranges {sizes:?} has no size");
        Self { name: name.to_owned(), sizes, build: Box::new(build), leeway: Leeway::default() }
    }

    /// Declares the shortcuts that the kernel takes.
    #[must_use]
    pub fn leeway(self, leeway: Leeway) -> Self {
        Self { leeway, ..self }
    }

    /// The property that `kernel` keeps the model's bounds. It gets the inputs in the order in which they were added.
    /// An op that has no bound fails the property, by name.
    pub fn against(
        self,
        kernel: impl Fn(&[Array]) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> AnyProperty {
        Against { reference: self, kernel: Box::new(kernel) }.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    sizes: Vec<usize>,
    data: Sample,
    /// If set, only this one of the floating inputs has that kind of data, and the others are normal.
    only: Option<usize>,
    seed: u32,
}

struct Against<const N: usize> {
    reference: Reference<N>,
    kernel: Box<Kernel>,
}

impl<const N: usize> Property for Against<N> {
    type Case = Case;

    fn name(&self) -> &str {
        &self.reference.name
    }

    fn default_cases(&self) -> u64 {
        100
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        use Sample::*;
        let ranges = self.reference.sizes.clone();
        let sizes = Vec::from_iter(ranges.iter().map(|range| strategy::size(*range.start(), *range.end())));
        let kinds = select(&[Normal, Normal, Positive, Whole, Small, Large, Far][..]);
        let only = proptest::option::weighted(0.3, 0..12usize);
        (sizes, 0..N.max(1), kinds, only, (0..=u32::MAX).no_shrink()).prop_map(
            move |(mut sizes, long, data, only, seed)| {
                while strategy::volume(&sizes) > VOLUME {
                    let can_fall = (0..N).filter(|&at| at != long && sizes[at] > *ranges[at].start().max(&1));
                    let Some(at) = can_fall.max_by_key(|&at| sizes[at]) else { break };
                    sizes[at] = *ranges[at].start().max(&(sizes[at] / 2));
                }
                Case { sizes, data, only, seed }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let ranges = &self.reference.sizes;
        let fits =
            case.sizes.len() == N && ranges.iter().zip(&case.sizes).all(|(range, size)| range.contains(size));
        if fits { Ok(()) } else { Err(format!("the sizes {:?} are not from {ranges:?}", case.sizes)) }
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let (Reference { build, leeway, .. }, mut model) = (&self.reference, Model::new());
        let outputs = build(&mut model, std::array::from_fn(|at| case.sizes[at]))?;
        let names = outputs.iter().enumerate().map(|(at, &output)| {
            Ok(model.tensor(output)?.name().map_or_else(|| format!("output {at}"), str::to_owned))
        });
        let names = names.collect::<Result<Vec<_>>>()?;
        let inputs = inputs(&model, case)?;
        for (input, values) in &inputs {
            check.input(&model.tensor(*input)?.label(), &values.to_f64());
        }
        let expected = carry(&model, &inputs, &outputs, leeway)?;
        let got = (self.kernel)(&Vec::from_iter(inputs.iter().map(|(_, values)| values.clone())))?;
        if got.len() != outputs.len() {
            let detail = format!("It gives {}, not {}.", got.len(), outputs.len());
            return Err(Failure::new("the kernel gives the wrong number of outputs", detail));
        }
        for ((name, got), &output) in names.iter().zip(&got).zip(&outputs) {
            if got.dtype() != model.dtype(output)? {
                let detail = format!("It is {}, not {}.", got.dtype(), model.dtype(output)?);
                return Err(Failure::new(format!("`{name}` has the wrong type"), detail));
            }
        }

        let judge = |check: &mut Check, expected: &[Carried]| {
            names.iter().zip(&got).zip(expected).try_for_each(|((name, got), expected)| {
                check.classify(got.dtype(), matches!(case.data, Sample::Normal | Sample::Positive));
                match (&expected.value, Value::from(got)) {
                    (Value::Integers(ideal), Value::Integers(got)) if expected.is_exact() => {
                        check.equal(name, &got, ideal)
                    }
                    (ideal, got) => check.within(name, &got.to_f64(), &ideal.to_f64(), &expected.bounds()),
                }
            })
        };
        judge(check, &expected).map_err(|mut failure| {
            let passes = |looser: &Leeway| {
                let expected = carry(&model, &inputs, &outputs, looser);
                expected.is_ok_and(|expected| {
                    expected.iter().all(Carried::says_something)
                        && judge(&mut Check::default(), &expected).is_ok()
                })
            };
            let shortcuts = if check.is_explaining() { leeway.looser() } else { Vec::new() };
            if let Some(shortcut) = shortcuts.iter().find(|shortcut| passes(&shortcut.leeway)) {
                failure.note(&format!(
                    "This case is within bounds if {}. `Leeway::{}` declares that.",
                    shortcut.claim, shortcut.call
                ));
            }
            failure
        })
    }
}

fn inputs(model: &Model, case: &Case) -> Result<Vec<(TensorId, Array)>> {
    let mut inputs = seeded_inputs(model, case.seed.into())?;
    let floats = inputs
        .iter_mut()
        .filter_map(|(input, values)| Some((*input, values::float(values.dtype())?, values)));
    let floats = Vec::from_iter(floats);
    let only = case.only.map(|only| only % floats.len().max(1));
    for (at, (input, float, values)) in floats.into_iter().enumerate() {
        let kind = if only.is_none_or(|only| only == at) { case.data } else { Sample::Normal };
        let elements = kind.floats(case.seed, &model.tensor(input)?.label(), values.len(), float);
        *values = Array::from_f64(values.dtype(), values.shape(), &elements)?;
    }
    Ok(inputs)
}
