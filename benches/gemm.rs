//! A 1024-cubed product on the simulator against the `gemm` crate, one thread each.

#[path = "common/timing.rs"]
mod timing;

use std::time::Instant;

use tilewright::kernels::{self, Gemm};
use tilewright::{Array, DType, Engine, EngineOptions, Graph, Program, Result, Target, compile};

const SIZE: usize = 1024;
const SHAPE: [usize; 2] = [SIZE, SIZE];

fn load(tiles: usize, planned: bool, a: &Array, b: &Array) -> Result<Engine> {
    let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(tiles)?), Program::new());
    let (dtype, options) = (a.dtype(), Gemm::default());
    let (left, right) = if planned {
        let left = kernels::add_matmul_left(&mut graph, "a", dtype, &SHAPE, &SHAPE, options)?;
        (left, kernels::add_matmul_right(&mut graph, "b", dtype, &SHAPE, &SHAPE, options)?)
    } else {
        (graph.add_spread("a", dtype, &SHAPE)?, graph.add_spread("b", dtype, &SHAPE)?)
    };
    let product = kernels::matmul(&mut graph, &mut program, &left, &right, options)?;
    graph.add_host_write("a", &left)?;
    graph.add_host_write("b", &right)?;
    graph.add_host_read("c", &product)?;
    let mut engine =
        Engine::with_options(&compile(&graph, &[program])?, EngineOptions::default().threads(1))?;
    engine.write("a", a)?;
    engine.write("b", b)?;
    Ok(engine)
}

#[expect(unsafe_code, reason = "the peer's only entry point is unsafe")]
fn peer(a: &[f32], b: &[f32], c: &mut [f32]) {
    assert!([a.len(), b.len(), c.len()] == [SIZE * SIZE; 3]);
    let (row, serial) = (SIZE as isize, gemm::Parallelism::None);
    let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
    // SAFETY: all three are whole row-major matrices of this size.
    unsafe {
        gemm::gemm(
            SIZE, SIZE, SIZE, c, 1, row, false, a, 1, row, b, 1, row, 0.0, 1.0, false, false, false, serial,
        )
    }
}

fn main() -> Result<()> {
    // Small whole numbers make every sum exact, so the two results must be equal.
    let values =
        |step: usize| (0..SIZE * SIZE).map(|at| (at * step % 1031 % 3) as f64 - 1.0).collect::<Vec<_>>();
    let operands =
        |dtype| [7, 13].map(|step| Array::from_f64(dtype, &SHAPE, &values(step)).expect("it is square"));
    let [a, b] = operands(DType::F32);
    let (a, b, mut c) = (a.as_slice()?, b.as_slice()?, vec![0.0; SIZE * SIZE]);
    println!("type  tiles  operands  compile ms   run ms  gemm crate ms  ratio");
    for (dtype, tiles) in [DType::F32, DType::F16].into_iter().flat_map(|dtype| [(dtype, 64), (dtype, 1472)])
    {
        for (planned, layout) in [(true, "planned"), (false, "linear")] {
            let [left, right] = operands(dtype);
            let start = Instant::now();
            let mut engine = load(tiles, planned, &left, &right)?;
            let compiling = start.elapsed().as_secs_f64() * 1e3;
            let mut simulate = || engine.run(0).expect("the product runs");
            let [ours, theirs] =
                timing::quickest(15, [&mut simulate, &mut || peer(a, b, &mut c)]).map(|s| s * 1e3);
            assert!(
                engine.read("c")?.to_f64().iter().zip(&c).all(|(&ours, &theirs)| ours == f64::from(theirs))
            );
            println!(
                "{dtype:<4}{tiles:>7}  {layout:<8}{compiling:>12.0}{ours:>9.1}{theirs:>15.1}{:>7.2}",
                ours / theirs
            );
        }
    }
    Ok(())
}
