//! How the time to build, differentiate and plan a model grows with its size.

use std::hint::black_box;
use std::time::Instant;

use tilewright::kernels::Activation;
use tilewright::model::{Adam, LossReduction, Model, Options, Pass, Plan, Training};
use tilewright::{Array, DType, Result, Target};

/// The quickest of this many runs counts, since other work on the machine can only add time.
const RUNS: usize = 3;
const SIZES: [usize; 2] = [10_000, 100_000];
const ALLOWED_GROWTH: f64 = 15.0;

/// Residual layers of four ops, each with weights of its own or all with the same. It gives the ops in the plan.
fn plan(ops: usize, shared: bool, outlined: bool) -> Result<usize> {
    let (mut model, zeros) = (Model::new(), Array::zeros(DType::F32, &[8, 8])?);
    let mut x = model.input("x", DType::F32, &[8, 8])?;
    let mut weights = None;
    for layer in 0..ops / 4 {
        let (w, b) = match weights.filter(|_| shared) {
            Some(weights) => weights,
            None => *weights.insert((
                model.weight(&format!("w{layer}"), &zeros)?,
                model.weight(&format!("b{layer}"), &zeros)?,
            )),
        };
        let product = model.matmul(x, w)?;
        let sum = model.add(product, b)?;
        let hidden = model.activation(Activation::Tanh, sum)?;
        x = model.add(x, hidden)?;
    }
    let loss = model.l1_loss(x, 1.0, LossReduction::Mean)?;
    model.train(loss, &Training::new(Adam::new(0.001)))?;
    Ok(Plan::new(&model, &Options::new(Target::mk2()).replicas(2).pass(Pass::Outline, outlined))?.ops().len())
}

pub fn report() -> Result<()> {
    println!("{:<18} {:>12} {:>12} {:>10}", "weights", "forward ops", "planned ops", "seconds");
    for (name, shared, outlined) in
        [("separate", false, false), ("shared", true, false), ("separate, outlined", false, true)]
    {
        let (mut seconds, mut planned) = ([f64::INFINITY; 2], [0; 2]);
        // The sizes take turns, and the small one repeats, so that a busy spell weighs on both alike.
        for (index, ops) in (0..RUNS).flat_map(|_| SIZES.into_iter().enumerate()) {
            let (repeats, start) = (SIZES[1] / ops, Instant::now());
            for _ in 0..repeats {
                planned[index] = black_box(plan(ops, shared, outlined)?);
            }
            seconds[index] = seconds[index].min(start.elapsed().as_secs_f64() / repeats as f64);
        }
        for index in 0..2 {
            println!("{name:<18} {:>12} {:>12} {:>10.3}", SIZES[index], planned[index], seconds[index]);
        }
        println!(
            "{name:<18} ten times the ops take {:.1} times as long; at most {ALLOWED_GROWTH} is the target",
            seconds[1] / seconds[0]
        );
    }
    Ok(())
}
