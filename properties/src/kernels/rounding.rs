//! Stochastic rounding gives one of a value's two neighbours, and so leaves exact values alone. At a tie it
//! tosses a fair coin, and every element has its own.

use std::collections::HashMap;

use ndarray::{Array1, ArrayD, Axis};
use proptest::prelude::{Strategy, any};
use serde::{Deserialize, Serialize};
use tilewright::{Overflow, Rounding, Tensor, kernels};

use crate::data::Data;
use crate::device::Device;
use crate::float::pow2;
use crate::large::{Family, Stretch};
use crate::{Check, Failure, Float, Property, strategy};

/// How often each tie is rounded. Two given coins fall alike every time with a chance of 2^-64.
const TOSSES: usize = 64;
/// The most ties in an ordinary case, and in a longer one, where they span chunks and hundreds of tiles.
const COINS: usize = 48;
const MANY_COINS: usize = 1100;
const ORDINARY_LEN: usize = 600;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    len: usize,
    /// The precision of the values, which are held in f32 either way.
    values: Float,
    /// The values are divided by two to this power, to reach subnormals and below.
    halvings: u8,
    /// The format that they are rounded to.
    #[serde(default = "half")]
    to: Float,
    seed: u32,
    data: Data,
    device: Device,
}

fn half() -> Float {
    Float::F16
}

pub(crate) struct Neighbours;

/// Judges `[tosses, coins]` rounded ties. Right rounding fails with a chance under 2^-44.
fn check_coins(rounded: &ArrayD<f64>) -> Result<(), Failure> {
    let (mut seen, mut heads) = (HashMap::new(), 0);
    for (coin, tosses) in rounded.axis_iter(Axis(1)).enumerate() {
        let falls = tosses.fold(0u64, |falls, &toss| falls << 1 | u64::from(toss > 1.0));
        if falls == 0 || falls == u64::MAX {
            return Err(Failure::new(format!("tie {coin} always rounds the same way"), ""));
        }
        if let Some(other) = seen.insert(falls, coin) {
            let detail = format!("They round alike {TOSSES} times in a row: {falls:064b}.");
            return Err(Failure::new(format!("ties {other} and {coin} share their noise"), detail));
        }
        heads += falls.count_ones();
    }
    // By Hoeffding's inequality, n fair tosses stray by t with a chance of at most 2 exp(-2 t^2 / n), here 2^-63.
    let tosses = rounded.len() as f64;
    if (f64::from(heads) - tosses / 2.0).abs() > (32.0 * std::f64::consts::LN_2 * tosses).sqrt() {
        return Err(Failure::new(format!("{heads} of {tosses} ties round up"), ""));
    }
    Ok(())
}

impl Property for Neighbours {
    type Case = Case;

    fn name(&self) -> &str {
        "rounding_stochastic"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let halvings = proptest::prop_oneof![proptest::prelude::Just(0), 0..30u8];
        (
            strategy::size(0, ORDINARY_LEN),
            (strategy::working_float(), strategy::Types::All.factor()),
            halvings,
            any::<u32>(),
            Data::any(),
            Device::any(1),
        )
            .prop_map(|(len, (values, to), halvings, seed, data, device)| Case {
                to: if to.is_narrow() { to } else { half() },
                len,
                values,
                halvings,
                seed,
                data,
                device,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !case.to.is_narrow() {
            return Err(format!("nothing is rounded to {}", case.to));
        }
        case.device.validate(&[case.len])
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let (to, tie) = (case.to, 1.0 + pow2(-case.to.precision()));
        check.classify(to, false);
        let scale = 0.5f64.powi(case.halvings.into());
        let x = case.data.floats("x", case.len, case.values).mapv(|x| Float::F32.round(x * scale)).into_dyn();
        let coins = case.len.min(if case.len > ORDINARY_LEN { MANY_COINS } else { COINS });
        let mut device = case.device.clone();
        device.stochastic_rounding = true;
        let outputs = device.run(check, |bench| {
            bench.options = bench
                .options
                .rounding(Rounding::Stochastic)
                .overflow(Overflow::Infinity)
                .seed(case.seed.into());
            let x = bench.floats("x", &x, Float::F32)?;
            let rounded = kernels::cast(&mut bench.graph, &mut bench.program, &x, to.dtype())?;
            bench.output("rounded", &rounded)?;
            let ties = bench.floats("ties", &Array1::from_elem(coins, tie), Float::F32)?;
            // All tosses of a coin come from one worker's generator. The same draw of neighbouring tiles would not do, since
            // the hardware's seeding is linear in the tile's number.
            let first = kernels::cast(&mut bench.graph, &mut bench.program, &ties, to.dtype())?;
            let mut toss = || {
                let falls = bench.graph.add_like("falls", to.dtype(), &first)?;
                kernels::cast_into(&mut bench.graph, &mut bench.program, &ties, &falls)?;
                falls.reshape(&[1, coins])
            };
            let tosses = (0..TOSSES).map(|_| toss()).collect::<Result<Vec<_>, _>>()?;
            bench.output("rounded ties", &Tensor::concat(&tosses, 0)?)
        })?;
        let rounded = outputs.floats("rounded", to)?;
        let mut allowed = x.clone();
        let mut exact = 0;
        allowed.zip_mut_with(&rounded, |x, &got| {
            let (below, above) = to.oracle().neighbours(*x);
            exact += u64::from(below == above);
            *x = if got == above || got.is_nan() && above.is_nan() { above } else { below };
        });
        check.count("exact values", exact);
        check.count("values between neighbours", case.len as u64 - exact);
        check.equal("rounded", &rounded, &allowed)?;
        check_coins(&outputs.floats("rounded ties", to)?)
    }
}

impl Stretch for Neighbours {
    fn families(&self) -> Vec<Family<Case>> {
        vec![Family::axis(|case: &mut Case, turn| {
            case.len = turn.len;
            turn.tiles(&mut case.device.tiles);
        })]
    }
}
