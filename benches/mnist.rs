//! One step of the MNIST example against the same step as a NumPy loop, one thread each.

#[path = "../examples/common"]
#[expect(dead_code, reason = "only the training step is timed")]
mod common {
    pub mod mnist;
    pub mod softmax_regression;
}
#[path = "common/python.rs"]
mod python;
#[path = "common/timing.rs"]
mod timing;

use common::mnist::{Digits, shipped_slice};
use common::softmax_regression::{Mode, Regression, STEPS_PER_RUN};
use tilewright::EngineOptions;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Regression::new(4, 0, EngineOptions::default().threads(1))?;
    model.feed(&Digits::read(&shipped_slice(), "train", 100.0)?)?;
    let [mut ours, mut theirs] = [f64::INFINITY; 2];
    // They take turns, so that a busy spell on the machine falls on both.
    for _ in 0..4 {
        let [run] = timing::quickest(50, [&mut || _ = model.run(Mode::Train).expect("the step runs")]);
        ours = ours.min(run / STEPS_PER_RUN as f64 * 1e6);
        theirs = theirs.min(python::run_peer("mnist_step.py", &[]).trim().parse::<f64>()? * 1e6);
    }
    println!("microseconds per step: simulator {ours:.1}, NumPy {theirs:.1}; ratio {:.2}", ours / theirs);
    Ok(())
}
