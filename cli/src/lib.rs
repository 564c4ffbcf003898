//! The `tilewright` command: a thin face on the libraries.
//!
//! It is a library only so that the Python package can share its options and its jobs. Nothing here is a stable
//! interface.

// The printing macros panic if the stream is closed or full; `terminal` does not.
#![deny(clippy::print_stderr, clippy::print_stdout)]
#![expect(missing_docs, reason = "clap takes doc comments for its help")]

mod advice;
mod compare;
mod conform;
mod device;
pub mod embedded;
mod host;
mod inputs;
mod launch;
mod narrow;
mod outline;
mod outputs;
mod pictures;
mod profile;
mod replay;
mod run;
mod runtime;
mod terminal;
mod train;
mod verify;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};

use anyhow::Context;
use clap::{Parser, Subcommand};

/// A graph compiler and simulator for a tile-based accelerator, checked against f64 oracles.
#[derive(Parser)]
#[command(name = "tilewright", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Check the kernels against their oracles on random cases
    Verify(verify::Args),
    /// Check another ONNX runtime on single operators and random models
    Runtime(runtime::Args),
    /// Run saved cases again
    Replay(replay::Args),
    /// Compile an ONNX model and run it on arrays
    Run(run::Args),
    /// Run folders in ONNX's test layout, and compare with their expected outputs
    Conform(conform::Args),
    /// Diff each node of an ONNX model against f64, and find the first overflow
    Compare(compare::Args),
    /// Find the nodes that must stay in f32, and save the model in mixed precision
    Narrow(narrow::Args),
    /// Train an ONNX model's initializers
    Train(train::Args),
    /// Show an ONNX model's memory per tile and estimated cycles, without running it
    Profile(profile::Args),
    /// Show the repeated stretches of a schedule or an ONNX model
    Outline(outline::Args),
}

/// How a command ended; each is its exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    CheckFailed = 1,
    Refused = 2,
    Interrupted = 130,
}

/// What a command has to say, in both forms. A command that refuses its input returns an error instead.
struct Outcome {
    status: Status,
    text: String,
    json: serde_json::Value,
}

/// Runs the command line of these words, the first of which names the program, and gives its exit status.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = Cli::parse_from(words);
    let outcome = dispatch(cli.command);
    let status = outcome.and_then(|outcome| print(outcome, cli.json)).unwrap_or_else(|error| {
        terminal::say(&format!("error: {error:#}"));
        Status::Refused
    });
    status as u8
}

fn dispatch(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::Verify(args) => verify::run(args),
        Command::Runtime(args) => runtime::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Run(args) => run::run(args),
        Command::Conform(args) => conform::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Narrow(args) => narrow::run(args),
        Command::Train(args) => train::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Outline(args) => outline::run(args),
    }
}

fn print(outcome: Outcome, json: bool) -> anyhow::Result<Status> {
    let text = if json { format!("{:#}\n", outcome.json) } else { terminal::printable(&outcome.text) };
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("standard output cannot be written")
        }
        _ => Ok(outcome.status),
    }
}
