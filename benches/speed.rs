//! The simulator against ONNX Runtime, from inputs on the host to outputs on the host.
//!
//! `TILEWRIGHT_MODELS` may list folders of further cases, as `PATH` does, which run on 1472 tiles. A case is a folder
//! with `model.onnx`, and either `in.npz` and `out.npz` or ONNX's `test_data_set_0`. An argument picks the rows that
//! have it in their name.

#[path = "common/python.rs"]
mod python;
#[path = "common/timing.rs"]
mod timing;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use tilewright::model::Options;
use tilewright::onnx::{File, ImportOptions, Inputs, Runner, read_tensor};
use tilewright::{Array, EngineOptions, Result, Target, arrays};

/// The peer and the simulator take turns this often, so that a busy spell on the machine falls on both.
const TURNS: usize = 3;
const RUNS_PER_TURN: usize = 4;
/// A peer that is quicker than this times little but its own overhead, so the mean leaves the case out.
const SHORTEST_COUNTED_SECONDS: f64 = 1e-3;

struct Loaded {
    runner: Runner,
    inputs: Inputs,
    /// From the file that has been read to a runner that is ready.
    compile_seconds: f64,
}

impl Loaded {
    fn new(case: &Path, tiles: usize, threads: usize, half: bool) -> Result<Self> {
        let file = File::read(case.join("model.onnx"))?;
        let mut inputs = Inputs::new(&file);
        if case.join("in.npz").exists() {
            inputs.read(case.join("in.npz"))?;
        } else {
            for (index, port) in file.inputs().iter().enumerate() {
                inputs.read_one(port.name(), case.join(format!("test_data_set_0/input_{index}.pb")))?;
            }
        }
        let start = Instant::now();
        let imported = file.import(&ImportOptions::default().inputs(&inputs).half(half))?;
        drop(file);
        let engine = EngineOptions::default().threads(threads);
        let runner = Runner::new(imported, &Options::new(Target::mk2().with_tiles(tiles)?).engine(engine))?;
        Ok(Self { runner, inputs, compile_seconds: start.elapsed().as_secs_f64() })
    }

    fn run(&mut self) -> (String, Array) {
        self.runner.run(&self.inputs).expect("the model runs").remove(0)
    }

    /// A fast wrong answer is no result, so it must be ONNX Runtime's, relatively and in the Euclidean norm.
    fn check(&mut self, case: &Path, tolerance: f64) -> Result<()> {
        let (name, found) = self.run();
        let expected = match case.join("out.npz") {
            path if path.exists() => {
                arrays::read(path)?
                    .into_iter()
                    .find(|saved| saved.0 == name)
                    .expect("out.npz has the output")
                    .1
            }
            _ => read_tensor(case.join("test_data_set_0/output_0.pb"))?.1,
        };
        let (found, expected) = (found.to_f64(), expected.to_f64());
        assert_eq!(found.shape(), expected.shape());
        let error = ((&found - &expected).pow2().sum() / expected.pow2().sum()).sqrt();
        assert!(error <= tolerance, "the result of {} is off by {error:.1e}", case.display());
        Ok(())
    }
}

/// Runs a case, and prints this process's peak memory over twice the tile memory in use plus the model's files.
fn print_peak_memory(case: &Path, tiles: usize) -> Result<(), Box<dyn Error>> {
    let mut loaded = Loaded::new(case, tiles, 1, false)?;
    loaded.run();
    let on_tiles: u64 = loaded.runner.session().profile().memory().bytes_per_tile().iter().sum();
    let bytes_of = |name| case.join(name).metadata().map_or(0, |file| file.len());
    let allowed = 2 * on_tiles + bytes_of("model.onnx") + bytes_of("model.onnx.data");
    // Only Linux has this file.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    print!(
        "{:.2}",
        peak.map_or(Ok(f64::NAN), |kibibytes| kibibytes.trim().parse())? * 1024.0 / allowed as f64
    );
    Ok(())
}

/// Prints a case's row, and gives the seconds of our run and of the peer's.
fn measure(case: &Path, name: &str, tiles: usize) -> Result<[f64; 2], Box<dyn Error>> {
    let ask_peer = |question: &str| -> Result<Vec<f64>, _> {
        let answer = python::run_peer("onnx_runtime.py", &[question.as_ref(), case.as_ref()]);
        answer.split_whitespace().map(str::parse).collect()
    };
    let load = |threads, half| Loaded::new(case, tiles, threads, half);
    let (mut plain, mut threaded, mut half) = (load(1, false)?, load(2, false)?, load(1, true)?);
    plain.check(case, ask_peer("tolerance")?[0])?;
    let mut best = [f64::INFINITY; 5];
    for _ in 0..TURNS {
        let theirs = ask_peer("time")?;
        let ours = timing::quickest(
            RUNS_PER_TURN,
            [&mut || drop(plain.run()), &mut || drop(threaded.run()), &mut || drop(half.run())],
        );
        best.iter_mut().zip(ours.into_iter().chain(theirs)).for_each(|(best, time)| *best = best.min(time));
    }
    let [ours, on_two, in_half, theirs, theirs_on_two] = best;
    let compile = plain.compile_seconds;
    drop((plain, threaded, half));
    let peak =
        Command::new(std::env::current_exe()?).arg("--peak").arg(case).arg(tiles.to_string()).output()?;
    println!(
        "{name:<21}{tiles:>5}{:>8.1}{:>9.1}{:>7.2}{:>11.2}{:>8.2}{:>12.1}{:>10.2}{:>8}",
        ours * 1e3,
        theirs * 1e3,
        ours / theirs,
        ours / on_two,
        theirs / theirs_on_two,
        compile / ours,
        in_half / ours,
        String::from_utf8(peak.stdout)?
    );
    Ok([ours, theirs])
}

fn main() -> Result<(), Box<dyn Error>> {
    if let [_, flag, case, tiles] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--peak"
    {
        return print_peak_memory(case.as_ref(), tiles.parse()?);
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let written = tempfile::tempdir()?;
    python::run_peer("onnx_runtime.py", &["write".as_ref(), written.path().as_ref()]);
    let mut models: Vec<PathBuf> = Vec::new();
    for folder in std::env::var_os("TILEWRIGHT_MODELS").iter().flat_map(std::env::split_paths) {
        for entry in std::fs::read_dir(folder)? {
            models.push(entry?.path());
        }
    }
    models.sort();
    let kernels = [("matmul", 64), ("matmul", 1472), ("lstm", 64)]
        .map(|(name, tiles)| (written.path().join(name), tiles));

    println!(
        "work                 tiles  run ms  peer ms  ratio  2 threads  peer's  compile/run  f16/f32  memory"
    );
    let mut ratios = Vec::new();
    for (case, tiles) in kernels.into_iter().chain(models.iter().map(|model| (model.clone(), 1472))) {
        let name = case.file_name().unwrap_or_default().to_string_lossy();
        if name.contains(&filter) {
            let [ours, theirs] = measure(&case, &name, tiles)?;
            if models.contains(&case) && theirs >= SHORTEST_COUNTED_SECONDS {
                ratios.push(ours / theirs);
            }
        }
    }
    if !ratios.is_empty() {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let worst = ratios.iter().copied().fold(0.0, f64::max);
        println!("{} models: geometric mean {mean:.2}, worst {worst:.2}", ratios.len());
    }
    Ok(())
}
