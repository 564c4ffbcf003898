//! What each kind of op is estimated to cost. A poor plan still gives right results, so no property would notice one.

use std::fmt::Write;

use tilewright::model::{Anchor, Model, Options, Plan};
use tilewright::{Array, Cycles, DType, Result, Target};

use super::snapshot;
use super::work::{WORK, with_gradients};

#[test]
fn the_plans_of_each_op_and_its_gradient_cost_what_was_reviewed() -> Result<()> {
    let mut table = format!("{:45}cycles{:31}bytes\n", "", "");
    table +=
        "op                 type tiles   compute  exchange    sync    host  all tiles   fullest      code\n";
    for &(name, shapes, build) in WORK {
        for (dtype, tiles) in [(DType::F32, 6), (DType::F16, 64), (DType::F32, 1472)] {
            let options = Options::new(Target::mk2().with_tiles(tiles)?).partials(dtype);
            let profile = Plan::new(&with_gradients(shapes, build, dtype)?, &options)?.profile()?;
            let (cycles, bytes) = (profile.cycles(), profile.memory().bytes_per_tile());
            writeln!(
                table,
                "{name:<19}{dtype:<4}{tiles:>6}{:>10}{:>10}{:>8}{:>8}{:>11}{:>10}{:>10}",
                cycles.compute,
                cycles.exchange,
                cycles.sync,
                cycles.host,
                bytes.iter().sum::<u64>(),
                bytes.iter().max().unwrap(),
                profile.memory().code_bytes(),
            )
            .unwrap();
        }
    }
    snapshot("costs", &table);
    Ok(())
}

#[test]
fn a_product_summed_over_replicas_costs_what_was_reviewed_on_each_target() -> Result<()> {
    let mut table = String::from("target type partials   compute  exchange      host\n");
    for target in [Target::mk1(), Target::mk2(), Target::bow()] {
        for (dtype, partials) in
            [(DType::F32, DType::F32), (DType::F16, DType::F32), (DType::F16, DType::F16)]
        {
            let mut model = Model::new();
            let (a, b) = (model.input("a", dtype, &[512, 512])?, model.input("b", dtype, &[512, 512])?);
            let sum = model.matmul(a, b).and_then(|product| model.sum_over_replicas(product))?;
            model.anchor(sum, Anchor::Final)?;
            let options = Options::new(target.with_tiles(256)?).partials(partials).replicas(2);
            let Cycles { compute, exchange, host, .. } = Plan::new(&model, &options)?.profile()?.cycles();
            let name = target.name();
            writeln!(table, "{name:<7}{dtype:<5}{partials:<8}{compute:>10}{exchange:>10}{host:>10}").unwrap();
        }
    }
    snapshot("costs-by-target", &table);
    Ok(())
}

#[test]
fn quantised_weights_are_unpacked_on_the_tiles_that_multiply_them() -> Result<()> {
    let exchange_cycles = |stored: DType| {
        let mut model = Model::new();
        let x = model.input("x", DType::F32, &[4, 1024])?;
        let weights = model.weight("weights", &Array::zeros(stored, &[1024, 1024])?)?;
        let wide = model.cast(weights, DType::F32)?;
        let scaled = model.scale(wide, 0.25)?;
        let turned = model.transpose(scaled, &[1, 0])?;
        let product = model.matmul(x, turned)?;
        model.anchor(product, Anchor::Final)?;
        let profile = Plan::new(&model, &super::options(64))?.profile()?;
        Ok::<_, tilewright::Error>(profile.cycles().exchange)
    };
    // Receiving its own share of the weights would take a tile this long, at 4 bytes a cycle.
    let moving_the_weights = 1024 * 1024 / 64;
    for stored in [DType::I8, DType::F8E4M3FN] {
        assert!(exchange_cycles(stored)? < moving_the_weights / 4, "{stored}: {}", exchange_cycles(stored)?);
    }
    Ok(())
}
