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
use std::time::Instant;

use tilewright::model::{Anchor, Options, Outputs, Session, TensorId};
use tilewright::onnx::{File, ImportOptions, read_tensor};
use tilewright::{Array, EngineOptions, Result, Target};

struct Loaded {
    session: Session,
    inputs: Vec<(TensorId, Array)>,
    output: TensorId,
    compile_seconds: f64,
}

impl Loaded {
    fn new(case: &Path, tiles: usize, threads: usize, half: bool) -> Result<Self> {
        let start = Instant::now();
        let file = File::read(case.join("model.onnx"))?;
        let input = |index| read_tensor(case.join(format!("test_data_set_0/input_{index}.pb")));
        let given = (0..file.inputs().len()).map(input).collect::<Result<Vec<_>>>()?;
        let options =
            given.iter().fold(ImportOptions::default(), |options, (name, x)| options.input(name, x.clone()));
        let imported = file.import(&options.half(half))?;
        let (mut model, output) = (imported.model().clone(), imported.outputs()[0].1);
        model.anchor(output, Anchor::Final)?;
        let device =
            Options::new(Target::mk2().with_tiles(tiles)?).engine(EngineOptions::default().threads(threads));
        let inputs = given.into_iter().filter_map(|(name, x)| Some((imported.tensor(&name)?, x))).collect();
        let session = Session::new(&model, &device)?;
        Ok(Self { session, inputs, output, compile_seconds: start.elapsed().as_secs_f64() })
    }

    fn run(&mut self) -> Outputs {
        self.session.run(&self.inputs).expect("the model runs")
    }

    /// A fast wrong answer is no result, so it must be ONNX Runtime's to relative 1e-3, absolute 1e-4.
    fn check(&mut self, case: &Path) -> Result<()> {
        let expected = read_tensor(case.join("test_data_set_0/output_0.pb"))?.1.to_f64();
        let found = self.run().get(self.output)?.to_f64();
        assert_eq!(found.shape(), expected.shape());
        assert!(
            found.iter().zip(&expected).all(|(x, y)| (x - y).abs() <= 1e-4 + 1e-3 * y.abs()),
            "the result is wrong"
        );
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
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

    println!("work       tiles  compile s   run ms  ONNX Runtime ms  ratio  2 threads gain  f16 over f32");
    for (case, tiles) in cases {
        let name = case.file_name().unwrap_or_default().to_string_lossy();
        if !name.contains(&filter) {
            continue;
        }
        let load = |threads, half| Loaded::new(&case, tiles, threads, half);
        let (mut plain, mut threaded, mut half) = (load(1, false)?, load(2, false)?, load(1, true)?);
        plain.check(&case)?;
        let [ours, on_two, in_half] = timing::quickest(
            10,
            [&mut || drop(plain.run()), &mut || drop(threaded.run()), &mut || drop(half.run())],
        );
        let theirs: f64 =
            python::run_peer("onnx_runtime.py", &["time".as_ref(), case.as_ref()]).trim().parse()?;
        print!(
            "{name:<10}{tiles:>6}{:>11.2}{:>9.1}{:>17.1}",
            plain.compile_seconds,
            ours * 1e3,
            theirs * 1e3
        );
        println!("{:>7.2}{:>16.2}{:>14.2}", ours / theirs, ours / on_two, in_half / ours);
    }
    Ok(())
}
