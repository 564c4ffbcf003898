//! Stochastic rounding gives one of a value's two neighbours, and so leaves exact values alone.

use proptest::prelude::{Strategy, any};
use serde::{Deserialize, Serialize};
use tilewright::{DType, Overflow, Rounding, kernels};
use tilewright_oracles::rounding::Precision;

use crate::data::Data;
use crate::device::Device;
use crate::{Check, Failure, Float, Property, strategy};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    len: usize,
    /// The precision of the values, which are held in f32 either way.
    values: Float,
    /// The values are divided by two to this power, to reach f16's subnormals and below.
    halvings: u8,
    seed: u32,
    data: Data,
    device: Device,
}

pub(crate) struct Neighbours;

impl Property for Neighbours {
    type Case = Case;

    fn name(&self) -> &str {
        "rounding_stochastic"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let halvings = proptest::prop_oneof![proptest::prelude::Just(0), 0..30u8];
        (strategy::size(0, 600), strategy::float(), halvings, any::<u32>(), Data::any(), Device::any(1))
            .prop_map(|(len, values, halvings, seed, data, device)| Case {
                len,
                values,
                halvings,
                seed,
                data,
                device,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.device.validate(&[case.len])
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(Float::F16, false);
        let scale = 0.5f64.powi(case.halvings.into());
        let x = case.data.floats("x", case.len, case.values).mapv(|x| Float::F32.round(x * scale)).into_dyn();
        let mut device = case.device.clone();
        device.stochastic_rounding = true;
        let outputs = device.run(check, |bench| {
            bench.options = bench
                .options
                .rounding(Rounding::Stochastic)
                .overflow(Overflow::Infinity)
                .seed(case.seed.into());
            let x = bench.floats("x", &x, Float::F32)?;
            let rounded = kernels::cast(&mut bench.graph, &mut bench.program, &x, DType::F16)?;
            bench.output("rounded", &rounded)
        })?;
        let rounded = outputs.floats("rounded", Float::F16)?;
        let mut allowed = x.clone();
        allowed.zip_mut_with(&rounded, |x, &got| {
            let (below, above) = Precision::F16.neighbours(*x);
            check.count(if below == above { "exact values" } else { "values between neighbours" }, 1);
            *x = if got == above { above } else { below };
        });
        check.equal("rounded", &rounded, &allowed)
    }
}
