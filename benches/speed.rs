//! The simulator against ONNX Runtime, from inputs on the host to outputs on the host.
//!
//! `TILEWRIGHT_MODELS` may name a folder of further cases in ONNX's test layout, which run on 1472 tiles. An
//! argument picks the rows that have it in their name.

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
use tilewright::{Array, EngineOptions, Result, Target};

/// The peer and the simulator take turns this often, so that a busy spell on the machine falls on both.
const TURNS: usize = 4;

struct Loaded {
    runner: Runner,
    inputs: Inputs,
    compile_seconds: f64,
}

impl Loaded {
    fn new(case: &Path, tiles: usize, threads: usize, half: bool) -> Result<Self> {
        let start = Instant::now();
        let file = File::read(case.join("model.onnx"))?;
        let mut inputs = Inputs::new(&file);
        for (index, port) in file.inputs().iter().enumerate() {
            inputs.read_one(port.name(), case.join(format!("test_data_set_0/input_{index}.pb")))?;
        }
        let imported = file.import(&ImportOptions::default().inputs(&inputs).half(half))?;
        drop(file);
        let engine = EngineOptions::default().threads(threads);
        let runner = Runner::new(imported, &Options::new(Target::mk2().with_tiles(tiles)?).engine(engine))?;
        Ok(Self { runner, inputs, compile_seconds: start.elapsed().as_secs_f64() })
    }

    fn run(&mut self) -> Array {
        self.runner.run(&self.inputs).expect("the model runs").remove(0).1
    }

    /// A fast wrong answer is no result, so it must be ONNX Runtime's to relative 1e-3, absolute 1e-4.
    fn check(&mut self, case: &Path) -> Result<()> {
        let expected = read_tensor(case.join("test_data_set_0/output_0.pb"))?.1.to_f64();
        let found = self.run().to_f64();
        assert_eq!(found.shape(), expected.shape());
        assert!(
            found.iter().zip(&expected).all(|(x, y)| (x - y).abs() <= 1e-4 + 1e-3 * y.abs()),
            "the result is wrong"
        );
        Ok(())
    }
}

/// Runs a case, and prints this process's peak memory over twice the tile memory in use plus the model's file.
fn print_peak_memory(case: &Path, tiles: usize) -> Result<(), Box<dyn Error>> {
    let mut loaded = Loaded::new(case, tiles, 1, false)?;
    loaded.run();
    let on_tiles: u64 = loaded.runner.session().profile().memory().bytes_per_tile().iter().sum();
    let allowed = 2 * on_tiles + case.join("model.onnx").metadata()?.len();
    // Only Linux has this file.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    print!(
        "{:.2}",
        peak.map_or(Ok(f64::NAN), |kibibytes| kibibytes.trim().parse())? * 1024.0 / allowed as f64
    );
    Ok(())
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
    let mut cases: Vec<(PathBuf, usize)> = [("matmul", 64), ("matmul", 1472), ("lstm", 64)]
        .map(|(name, tiles)| (written.path().join(name), tiles))
        .into();
    if let Some(folder) = std::env::var_os("TILEWRIGHT_MODELS") {
        for entry in std::fs::read_dir(folder)? {
            cases.push((entry?.path(), 1472));
        }
    }

    println!(
        "work       tiles  compile s   run ms  ONNX Runtime ms  ratio  2 threads gain  f16 over f32  memory"
    );
    for (case, tiles) in cases {
        let name = case.file_name().unwrap_or_default().to_string_lossy();
        if !name.contains(&filter) {
            continue;
        }
        let load = |threads, half| Loaded::new(&case, tiles, threads, half);
        let (mut plain, mut threaded, mut half) = (load(1, false)?, load(2, false)?, load(1, true)?);
        plain.check(&case)?;
        let mut best = [f64::INFINITY; 4];
        for _ in 0..TURNS {
            let theirs =
                python::run_peer("onnx_runtime.py", &["time".as_ref(), case.as_ref()]).trim().parse()?;
            let times = timing::quickest(
                5,
                [&mut || drop(plain.run()), &mut || drop(threaded.run()), &mut || drop(half.run())],
            );
            best.iter_mut()
                .zip(times.into_iter().chain([theirs]))
                .for_each(|(best, time)| *best = best.min(time));
        }
        let [ours, on_two, in_half, theirs] = best;
        let peak = Command::new(std::env::current_exe()?)
            .arg("--peak")
            .arg(&case)
            .arg(tiles.to_string())
            .output()?;
        let peak = String::from_utf8(peak.stdout)?;
        print!(
            "{name:<10}{tiles:>6}{:>11.2}{:>9.1}{:>17.1}",
            plain.compile_seconds,
            ours * 1e3,
            theirs * 1e3
        );
        println!("{:>7.2}{:>16.2}{:>14.2}{peak:>8}", ours / theirs, ours / on_two, in_half / ours);
    }
    Ok(())
}
