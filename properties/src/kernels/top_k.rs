//! The positions of the greatest or least elements.

use proptest::prelude::{Strategy, any, prop_oneof};
use serde::{Deserialize, Serialize};
use tilewright::{DType, kernels};
use tilewright_oracles::top_k::positions;

use crate::data::{Data, Kind};
use crate::device::{Device, values};
use crate::large::{Family, Stretch, Turn};
use crate::{Check, Failure, Property, strategy};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    dtype: DType,
    /// The axes before the one that is sorted, that one, and those after it.
    shape: [usize; 3],
    /// The whole axis is kept if it is shorter.
    k: usize,
    largest: bool,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

pub(crate) struct TopK;

impl Property for TopK {
    type Case = Case;

    fn name(&self) -> &str {
        "top_k"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let sizes =
            (strategy::size(0, 17), prop_oneof![strategy::size(0, 513), 20..=300usize], strategy::size(0, 5));
        let k = prop_oneof![2 => 0..6usize, 1 => 0..400usize];
        (
            values::computable_dtype(),
            sizes,
            k,
            any::<bool>(),
            strategy::tile_bytes(),
            Data::any(),
            Device::any(1),
        )
            .prop_map(|(dtype, (before, len, after), k, largest, tile_bytes, data, device)| {
                let mut others = [before, after];
                strategy::fit(&mut others, 2000 / len.max(1));
                Case { dtype, shape: [others[0], len, others[1]], k, largest, tile_bytes, data, device }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.dtype.is_storage_only() {
            return Err(format!("{} cannot be sorted", case.dtype));
        }
        case.device.validate(&case.shape)
    }

    fn default_cases(&self) -> u64 {
        250
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let (x, k) = (values::generate(case.data, "x", &case.shape, case.dtype), case.k.min(case.shape[1]));
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            bench.no_sum_is_rounded = true;
            let x = bench.input("x", &x)?;
            let found = kernels::top_k(&mut bench.graph, &mut bench.program, &x, 1, k, case.largest)?;
            bench.output("positions", &found)
        })?;
        let expected = match case.dtype.is_float() {
            true => positions(&x.to_f64(), 1, k, case.largest),
            false => positions(&values::integers(&x), 1, k, case.largest),
        };
        let got = values::integers(outputs.typed("positions", DType::I64)?);
        check.equal("positions", &got, &expected.mapv(|position| position as i128))
    }
}

impl Stretch for TopK {
    fn families(&self) -> Vec<Family<Case>> {
        let stretch = |case: &mut Case, turn: Turn, long: usize| {
            turn.thin(&mut case.shape);
            case.shape[long] = turn.len;
            (case.k, case.data) = (1 + case.k % 40, case.data.with_kind(Kind::Moderate));
            turn.dtype(&mut case.dtype);
            turn.tiles(&mut case.device.tiles);
            turn.tile_bytes(&mut case.tile_bytes);
        };
        // No tile can hold the items that are kept, or else those that survive the first two rounds.
        let cramped = Family::new(6, 200..=600, |case: &mut Case, turn| {
            (case.shape, case.tile_bytes) = ([2, turn.len, 1], Some(2048));
            case.k = if turn.every(2) { turn.len - turn.number } else { 5 };
        });
        vec![
            Family::indexed(move |case, turn| stretch(case, turn, 1)),
            Family::long(move |case, turn| stretch(case, turn, 0)),
            cramped,
        ]
    }
}
