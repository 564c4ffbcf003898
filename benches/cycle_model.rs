//! The cycle model's matmul rates on Bow against the rates published for PopLibs on the hardware.

use tilewright::model::{Anchor, Model, Options, Plan};
use tilewright::{DType, Result, Target};

const COLUMNS: [usize; 6] = [4, 16, 64, 256, 1024, 2048];

/// TFLOP/s of `[m, m]` times `[m, n]`, read off the dense figure of graphcore-research/sparsity-benchmarks.
const PUBLISHED: [(DType, usize, [f64; 6]); 4] = [
    (DType::F16, 1024, [6.0, 20.0, 46.0, 89.0, 120.0, 153.0]),
    (DType::F16, 4096, [18.0, 61.0, 130.0, 175.0, 209.0, 223.0]),
    (DType::F32, 1024, [3.7, 11.0, 21.0, 34.0, 44.0, 50.0]),
    (DType::F32, 4096, [7.1, 22.0, 41.0, 53.0, 56.0, 57.0]),
];

/// As `tilewright profile` gives it for one MatMul of two inputs, less the host's cycles.
fn estimated_rate(dtype: DType, m: usize, n: usize) -> Result<f64> {
    let mut model = Model::new();
    let (a, b) = (model.input("a", dtype, &[m, m])?, model.input("b", dtype, &[m, n])?);
    let product = model.matmul(a, b)?;
    model.anchor(product, Anchor::Final)?;
    let all = Plan::new(&model, &Options::new(Target::bow()).partials(dtype))?.profile()?.cycles();
    let cycles = all.total() - all.host;
    Ok(2.0 * (m * m * n) as f64 / cycles as f64 * Target::bow().clock_hz() / 1e12)
}

fn main() -> Result<()> {
    println!("type     m     n  estimated  published   error");
    let mut errors = Vec::new();
    for (dtype, m, rates) in PUBLISHED {
        for (n, published) in COLUMNS.into_iter().zip(rates) {
            let estimated = estimated_rate(dtype, m, n)?;
            let error = 100.0 * (estimated / published - 1.0);
            println!("{dtype:<4}{m:>6}{n:>6}{estimated:>11.1}{published:>11.1}{error:>+7.0} %");
            errors.push(error.abs());
        }
    }
    errors.sort_by(f64::total_cmp);
    let median = (errors[errors.len() / 2 - 1] + errors[errors.len() / 2]) / 2.0;
    println!("median error {median:.0} %, worst {:.0} %", errors[errors.len() - 1]);
    Ok(())
}
