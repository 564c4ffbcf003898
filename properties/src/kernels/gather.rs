//! Gather and its gradient.

mod large;
mod onnx;

use ndarray::{ArrayD, ArrayRefD};
use proptest::option::weighted;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{Array, DType, kernels};
use tilewright_oracles::gather as oracle;

use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::{Device, values};
use crate::{Check, Failure, Property, strategy};

/// Where one index strays to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stray {
    JustAbove,
    JustBelow,
    FarAbove,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// The table's axes before and after the one that is indexed.
    before: Vec<usize>,
    entries: usize,
    after: Vec<usize>,
    indices: Vec<usize>,
    /// Whether the indices keep to a few entries, so that they repeat.
    crowded: bool,
    stray: Option<Stray>,
    dtype: DType,
    index_type: DType,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

impl Case {
    fn with_axes(&self, middle: &[usize]) -> Vec<usize> {
        [&self.before, middle, &self.after].concat()
    }

    fn indices(&self) -> Array {
        let size = self.entries as i64;
        let least = if values::limits(self.index_type).0 < 0 { -size } else { 0 };
        let mut indices = self.data.integers("indices", &*self.indices, least, (size - 1).max(least));
        if self.crowded {
            indices.mapv_inplace(|index| index - index % (size / 3 + 1));
        }
        if let (Some(stray), Some(last)) = (self.stray, indices.last_mut()) {
            *last = match stray {
                Stray::JustAbove => size,
                Stray::JustBelow => -size - 1,
                Stray::FarAbove => 1 << 32,
            };
        }
        let flat: Vec<_> = indices.iter().map(|&index| index as f64).collect();
        Array::from_f64(self.index_type, &self.indices, &flat)
            .expect("a valid case is within the size limits")
    }
}

/// Each element of a `table` of this shape sums in f32 what picked it. No index may stray.
pub(crate) fn gradient_bounds(
    table: &[usize],
    indices: &ArrayRefD<i64>,
    axis: usize,
    dy: &ArrayRefD<f64>,
) -> ArrayD<Bounded> {
    let places =
        ArrayD::from_shape_vec(table, (0..table.iter().product()).collect()).expect("one for each element");
    let picked = oracle::gather(&places, indices, axis).expect("none strays");
    Accumulator::F32.scatter(table, picked.into_iter().zip(dy.iter().copied().map(Bounded::exact)))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gather {
    Forward,
    Gradient,
}

impl Property for Gather {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Forward => "gather",
            Self::Gradient => "gather_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let axes = |most| proptest::collection::vec(strategy::size(0, most), 0..3);
        let entries = proptest::prop_oneof![strategy::size(0, 1025), 30..=600usize];
        let dtype = match self {
            Self::Forward => values::any_dtype().boxed(),
            Self::Gradient => strategy::working_float().prop_map(values::dtype).boxed(),
        };
        let types = (dtype, strategy::Types::All.integer(DType::I64));
        let stray = weighted(0.06, select(&[Stray::JustAbove, Stray::JustBelow, Stray::FarAbove][..]));
        (
            (axes(9), entries, axes(65), axes(257)),
            any::<bool>(),
            stray,
            types,
            strategy::tile_bytes(),
            Data::any(),
            Device::any(2),
        )
            .prop_map(
                |(
                    (before, entries, after, mut indices),
                    crowded,
                    stray,
                    (dtype, index_type),
                    tile_bytes,
                    data,
                    device,
                )| {
                    strategy::fit(&mut indices, 300);
                    let mut columns = [&*before, &after].concat();
                    strategy::fit(&mut columns, 4000 / entries.max(strategy::volume(&indices)));
                    let after = columns.split_off(before.len());
                    Case {
                        before: columns,
                        entries,
                        after,
                        indices,
                        crowded,
                        stray,
                        dtype,
                        index_type,
                        tile_bytes,
                        data,
                        device,
                    }
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !case.index_type.is_integer() || (*self == Self::Gradient && !case.dtype.is_working_float()) {
            return Err(format!("{} does not take {} at {}", self.name(), case.dtype, case.index_type));
        }
        [&[case.entries], &*case.indices]
            .iter()
            .try_for_each(|axes| case.device.validate(&case.with_axes(axes)))
    }

    fn default_cases(&self) -> u64 {
        300
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let (shape, axis, indices) = (case.with_axes(&[case.entries]), case.before.len(), case.indices());
        let (given, name, operand) = match self {
            Self::Forward => ("table", "y", shape.clone()),
            Self::Gradient => ("dy", "d_table", case.with_axes(&case.indices)),
        };
        let (operand, picks) = (
            values::generate(case.data, given, &operand, case.dtype),
            values::indices(&values::integers(&indices)),
        );
        let strays = oracle::gather(&ArrayD::from_elem(vec![case.entries], ()), &picks, 0).is_err();
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            // Sums are rounded, but in an order that no tile count changes.
            (bench.must_fault, bench.no_sum_is_rounded) = (strays, true);
            let operand = match self {
                Self::Forward => bench.input_or(given, &operand, |graph| {
                    kernels::add_gather_table(graph, given, case.dtype, &shape, axis, picks.len())
                }),
                Self::Gradient => bench.input(given, &operand),
            }?;
            let indices = bench.input("indices", &indices)?;
            let (graph, program) = (&mut bench.graph, &mut bench.program);
            let result = match self {
                Self::Forward => kernels::gather(graph, program, &operand, &indices, axis),
                Self::Gradient => kernels::gather_gradient(graph, program, &operand, &indices, &shape, axis),
            }?;
            bench.output(name, &result)
        })?;
        check.count("runs stopped by an index out of range", strays.into());
        if strays {
            return Ok(());
        }

        let got = outputs.typed(name, case.dtype)?;
        let Some(float) = values::float(case.dtype).filter(|_| *self == Self::Gradient) else {
            let expected = oracle::gather(&values::numbers(&operand), &picks, axis).expect("none strays");
            return check.equal(name, &values::numbers(got), &expected);
        };
        let dy = operand.to_f64();
        let expected = oracle::gradient(&shape, &picks, axis, &dy).expect("none strays");
        let bounds = gradient_bounds(&shape, &picks, axis, &dy)
            .mapv(|bound| bound.stored(case.device.rounding(float)));
        check.within(name, &got.to_f64(), &expected, &bounds)
    }
}
