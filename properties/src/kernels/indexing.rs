//! Gathering and scattering by tuples of indices.

use ndarray::{ArrayD, ArrayRefD, Axis};
use proptest::collection::vec;
use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Merge};
use tilewright::{Array, DType};
use tilewright_oracles::elementwise::Binary;
use tilewright_oracles::{OutOfRange, indexing as oracle};

use crate::bound::Bounded;
use crate::data::Data;
use crate::device::{Device, values};
use crate::large::{Family, Stretch, Turn};
use crate::{Check, Failure, Property, strategy};

pub(crate) const MERGES: &[Merge] = &[Merge::Replace, Merge::Add, Merge::Mul, Merge::Max, Merge::Min];

/// What a scatter does, apart from its data and updates.
pub(crate) struct Scatter<'a> {
    pub merge: Merge,
    pub indices: &'a ArrayRefD<i64>,
    pub batch_axes: usize,
}

impl Scatter<'_> {
    /// The function that merges, unless an update replaces.
    fn function(&self) -> Option<Binary> {
        match self.merge {
            Merge::Replace => None,
            Merge::Add => Some(Binary::Add),
            Merge::Mul => Some(Binary::Mul),
            Merge::Max => Some(Binary::Max),
            Merge::Min => Some(Binary::Min),
            other => panic!("{other:?} has no oracle"),
        }
    }

    pub fn of_floats(
        &self,
        data: &ArrayRefD<f64>,
        updates: &ArrayRefD<f64>,
    ) -> Result<ArrayD<f64>, OutOfRange> {
        let merge = |old, new| self.function().map_or(new, |function| function.apply(old, new));
        oracle::scatter(data, self.indices, updates, self.batch_axes, merge)
    }

    pub fn of_integers(
        &self,
        data: &ArrayRefD<i128>,
        updates: &ArrayRefD<i128>,
        dtype: DType,
    ) -> Result<ArrayD<i128>, OutOfRange> {
        let function =
            self.function().map(|it| if dtype == DType::Bool && it == Binary::Add { Binary::Or } else { it });
        let merge = |old, new| {
            function.map_or(new, |function| values::integer_type(dtype).binary(function, old, new))
        };
        oracle::scatter(data, self.indices, updates, self.batch_axes, merge)
    }

    /// In f32. The updates land one after another, and no index may stray.
    pub fn bounds(&self, data: &ArrayRefD<f64>, updates: &ArrayRefD<f64>) -> ArrayD<Bounded> {
        let merge = |old: Bounded, new: Bounded| match self.merge {
            Merge::Add => old + new,
            Merge::Mul => old * new,
            _ => Bounded::exact(self.function().map_or(new.value(), |it| it.apply(old.value(), new.value()))),
        };
        let [data, updates] = [data, updates].map(|values| values.mapv(Bounded::exact));
        oracle::scatter(&data, self.indices, &updates, self.batch_axes, merge).expect("none strays")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// The data's axes: those that the indices share, those that a tuple indexes, and those of a slice.
    batch: Vec<usize>,
    indexed: Vec<usize>,
    slice: Vec<usize>,
    /// The further axes of the indices.
    tuples: Vec<usize>,
    /// If there is one, the part of the last tuple that is just above its range, or just below if it is odd.
    stray: Option<usize>,
    /// A gather does not read it.
    merge: Merge,
    dtype: DType,
    index_type: DType,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

impl Case {
    fn around(&self, middle: &[usize]) -> Vec<usize> {
        [&self.batch, middle, &self.slice].concat()
    }

    fn indices(&self) -> Array {
        let (tuples, depth) = ([&*self.batch, &self.tuples].concat(), self.indexed.len());
        let (mut indices, (least, greatest)) =
            (ArrayD::zeros([&*tuples, &[depth]].concat()), values::limits(self.index_type));
        for (part, &size) in self.indexed.iter().enumerate() {
            let [low, high] =
                [-(size as i128), size as i128 - 1].map(|end| end.clamp(least, greatest) as i64);
            let mut drawn = self.data.integers(&format!("part {part}"), &*tuples, low, high.max(low));
            if let Some((stray, last)) =
                self.stray.filter(|stray| stray / 2 % depth == part).zip(drawn.last_mut())
            {
                *last = if stray % 2 == 0 { high + 1 } else { low - 1 }
                    .clamp(least as i64, greatest.min(i64::MAX.into()) as i64);
            }
            indices.index_axis_mut(Axis(tuples.len()), part).assign(&drawn);
        }
        values::from_integers(&indices, self.index_type)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Indexing {
    Gather,
    Scatter,
}

impl Property for Indexing {
    type Case = Case;

    fn name(&self) -> &str {
        if *self == Self::Gather { "indexing_gather" } else { "indexing_scatter" }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let axes = |most| vec(strategy::size(0, most), 0..3);
        let shapes = (axes(17), vec(strategy::size(1, 65), 0..4), axes(33), axes(65));
        let types = (values::any_dtype(), strategy::Types::All.integer(DType::I64));
        let stray = proptest::option::weighted(0.06, 0..6usize);
        (shapes, stray, select(MERGES), types, strategy::tile_bytes(), Data::any(), Device::any(3)).prop_map(
            |(
                (mut batch, mut indexed, mut slice, mut tuples),
                stray,
                merge,
                (dtype, index_type),
                tile_bytes,
                data,
                device,
            )| {
                strategy::fit(&mut batch, 20);
                strategy::fit(&mut indexed, 200);
                strategy::fit(&mut tuples, 200);
                let longer = strategy::volume(&indexed).max(strategy::volume(&tuples));
                strategy::fit(&mut slice, 4000 / (strategy::volume(&batch) * longer).max(1));
                let merge = if dtype.is_storage_only() { Merge::Replace } else { merge };
                Case {
                    batch,
                    indexed,
                    slice,
                    tuples,
                    stray,
                    merge,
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
        if !case.index_type.is_integer() || case.dtype.is_storage_only() && case.merge != Merge::Replace {
            return Err(format!("{:?} does not take {} at {}", case.merge, case.dtype, case.index_type));
        }
        [&case.indexed, &case.tuples].iter().try_for_each(|axes| case.device.validate(&case.around(axes)))
    }

    fn default_cases(&self) -> u64 {
        250
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled() && case.merge != Merge::Mul);
        let [data, updates] = [("data", &case.indexed), ("updates", &case.tuples)]
            .map(|(name, axes)| values::generate(case.data, name, &case.around(axes), case.dtype));
        let (indices, batch_axes) = (case.indices(), case.batch.len());
        let picks = values::indices(&values::integers(&indices));
        let strays = oracle::places(data.shape(), &picks, batch_axes).is_err();
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            // Sums are rounded, but in an order that no tile count changes.
            (bench.must_fault, bench.no_sum_is_rounded) = (strays, true);
            let (data, indices) = (bench.input("data", &data)?, bench.input("indices", &indices)?);
            let y = if *self == Self::Gather {
                kernels::gather_nd(&mut bench.graph, &mut bench.program, &data, &indices, batch_axes)?
            } else {
                let updates = bench.input("updates", &updates)?;
                kernels::scatter_nd(
                    &mut bench.graph,
                    &mut bench.program,
                    &data,
                    &indices,
                    &updates,
                    batch_axes,
                    case.merge,
                )?
            };
            bench.output("y", &y)
        })?;
        check.count("runs stopped by an index out of range", strays.into());
        if strays {
            return Ok(());
        }

        let (got, scatter) =
            (outputs.typed("y", case.dtype)?, Scatter { merge: case.merge, indices: &picks, batch_axes });
        if *self == Self::Gather || case.merge == Merge::Replace {
            let [data, updates] = [&data, &updates].map(values::numbers);
            let expected = match self {
                Self::Gather => oracle::gather(&data, &picks, batch_axes),
                Self::Scatter => oracle::scatter(&data, &picks, &updates, batch_axes, |_, new| new),
            };
            return check.equal("y", &values::numbers(got), &expected.expect("none strays"));
        }
        let Some(float) = values::float(case.dtype) else {
            let expected =
                scatter.of_integers(&values::integers(&data), &values::integers(&updates), case.dtype);
            return check.equal("y", &values::integers(got), &expected.expect("none strays"));
        };
        let (data, updates) = (data.to_f64(), updates.to_f64());
        let bounds = scatter.bounds(&data, &updates).mapv(|bound| bound.stored(case.device.rounding(float)));
        check.within("y", &got.to_f64(), &scatter.of_floats(&data, &updates).expect("none strays"), &bounds)
    }
}

impl Stretch for Indexing {
    fn families(&self) -> Vec<Family<Case>> {
        let resize = |case: &mut Case, sizes: [usize; 4]| {
            [case.batch, case.indexed, case.tuples, case.slice] = sizes.map(|size| vec![size]);
            (case.stray, case.index_type) = (None, DType::I32);
            if case.merge == Merge::Mul {
                case.merge = Merge::Add;
            }
        };
        let along = move |long: usize| {
            Family::axis(move |case: &mut Case, turn: Turn| {
                let mut sizes = [2, 2, if long == 1 { 60 } else { 2 }, 1];
                sizes[long] = turn.len;
                resize(case, sizes);
                if long == 3 && !case.dtype.is_storage_only() {
                    case.merge = turn.pick(&[Merge::Add, Merge::Max]);
                }
                turn.exact(&mut case.data);
                turn.tiles(&mut case.device.tiles);
                turn.tile_bytes(&mut case.tile_bytes);
            })
        };
        // No tile has room for one column of a table.
        let cramped = Family::new(4, 300..=600, move |case: &mut Case, turn| {
            resize(case, [2, turn.len, 200, 2]);
            turn.exact(&mut case.data);
            (case.device.tiles, case.tile_bytes) = (4 + turn.number, Some(2048));
        });
        (0..4).map(along).chain([cramped]).collect()
    }
}
