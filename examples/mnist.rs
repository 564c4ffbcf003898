//! Trains softmax regression on MNIST, on four simulated tiles.
//!
//! ```text
//! cargo run --release --example mnist -- --data DIR --epochs 2
//! ```

mod common {
    pub mod mnist;
    pub mod softmax_regression;
}

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::mnist::{Digits, shipped_slice};
use common::softmax_regression::{Mode, Regression};
use tilewright::EngineOptions;

/// Trains softmax regression on MNIST, on simulated tiles.
#[derive(Parser)]
struct Options {
    /// The folder of the four IDX files, gzipped or not [default: the slice in examples/data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training images
    #[arg(long, default_value_t = 50)]
    epochs: usize,
    /// The percentage of the training and test images to use
    #[arg(long, default_value_t = 100.0)]
    percent: f64,
    /// The number of tiles
    #[arg(long, default_value_t = 4)]
    tiles: usize,
    /// The seed of the initial weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    match train(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn train(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    if !(options.percent > 0.0 && options.percent <= 100.0) {
        return Err(format!("--percent must be above 0 and at most 100, not {}", options.percent).into());
    }
    let folder = options.data.unwrap_or_else(shipped_slice);
    let training = Digits::read(&folder, "train", options.percent)?;
    let test = Digits::read(&folder, "t10k", options.percent)?;
    let percent = |correct: u32, digits: &Digits| 100.0 * f64::from(correct) / digits.labels.len() as f64;
    if training.labels.is_empty() || test.labels.is_empty() {
        return Err(format!("{}: the training set or the test set has no images", folder.display()).into());
    }

    let mut model = Regression::new(options.tiles, options.seed, EngineOptions::default())?;
    let runs = model.feed(&training)?;
    for epoch in 1..=options.epochs {
        let mut correct = 0;
        for run in 0..runs {
            correct += model.run(Mode::Train)?;
            if (epoch, run) == (1, 0) {
                println!("{}", model.engine.profile());
            }
        }
        println!("epoch {epoch}: running accuracy {:.1}%", percent(correct, &training));
    }

    let runs = model.feed(&test)?;
    let correct = (0..runs).map(|_| model.run(Mode::Test)).sum::<Result<u32, _>>()?;
    println!("test accuracy {:.1}%", percent(correct, &test));
    Ok(())
}
