//! Work that needs a fair share of the machine, in shapes of which no tile can take a whole row, window or table.
//!
//! The properties check the values of these cuts, on tiles with ample room. Here the tiles are real.

use tilewright::DType::{F16, F32, I32, I64};
use tilewright::kernels::{self, Binary, Conv, Loss, Lstm, LstmActivation, LstmCell, LstmInputs};
use tilewright::kernels::{LstmOutputGradients, Pool, Randomness, Reduction, Window};
use tilewright::{DType, Executable, Graph, MemoryKind, Program, Result, Target, Tensor, compile};

const KIB: u64 = 1024;

struct Work {
    graph: Graph,
    program: Program,
}

impl Work {
    /// On 2 MiB in all.
    fn small() -> Result<Self> {
        Ok(Self::on(Target::mk2().with_tiles(32)?.with_tile_bytes(64 << 10)?))
    }

    fn on(target: Target) -> Self {
        Self { graph: Graph::new(target), program: Program::new() }
    }

    fn input(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.graph.add_spread("input", dtype, shape)
    }

    /// Fails unless it fits.
    fn compile(self) -> Result<Executable> {
        compile(&self.graph, &[self.program])
    }
}

fn most(executable: &Executable, kind: MemoryKind) -> u64 {
    executable.memory().of_kind(kind).into_iter().max().unwrap_or(0)
}

#[test]
fn a_few_lookups_leave_the_tiles_level() -> Result<()> {
    for count in [1, 2, 3, 4, 7, 33] {
        let mut work = Work::on(Target::mk2());
        let table = kernels::add_gather_table(&mut work.graph, "table", F32, &[30522, 384], 0, count)?;
        let tokens = work.input(I64, &[count])?;
        kernels::gather(&mut work.graph, &mut work.program, &table, &tokens, 0)?;
        let bytes = work.compile()?.memory().bytes_per_tile();
        let (fullest, mean) = (bytes.iter().max().unwrap(), bytes.iter().sum::<u64>() / bytes.len() as u64);
        assert!(2 * fullest < 3 * mean, "{fullest} bytes against a mean of {mean} for {count} tokens");
    }
    Ok(())
}

#[test]
fn a_gather_and_its_gradient_fit_in_any_proportions() -> Result<()> {
    let cases: [(&[usize], usize, usize); 6] = [
        (&[200_000], 0, 1),
        (&[100_000], 0, 20_000),
        (&[5], 0, 50_000),
        (&[3, 40_000], 0, 2),
        (&[3000, 40], 1, 9),
        (&[20, 500, 12], 1, 100),
    ];
    for ((shape, axis, count), dtype) in cases.into_iter().flat_map(|case| [(case, F32), (case, F16)]) {
        let mut work = Work::small()?;
        let table = kernels::add_gather_table(&mut work.graph, "table", dtype, shape, axis, count)?;
        let indices = work.input(I32, &[count])?;
        let rows = kernels::gather(&mut work.graph, &mut work.program, &table, &indices, axis)?;
        kernels::gather_gradient(&mut work.graph, &mut work.program, &rows, &indices, shape, axis)?;
        work.compile().inspect_err(|_| eprintln!("{dtype} {shape:?} at {count} indices"))?;
    }
    Ok(())
}

#[test]
fn a_broadcast_operand_arrives_once() -> Result<()> {
    let mut work = Work::small()?;
    let (rows, columns) = (work.input(I64, &[1000, 1])?, work.input(I64, &[1, 1000])?);
    kernels::binary(&mut work.graph, &mut work.program, Binary::Less, &rows, &columns)?;
    let executable = work.compile()?;
    assert_eq!(executable.step_count(), 1);
    assert!(most(&executable, MemoryKind::ExchangeBuffers) <= 8 * (1000 + 1000 / 32 + 2));
    Ok(())
}

#[test]
fn operands_that_lie_elsewhere_arrive_in_pieces_and_others_need_none() -> Result<()> {
    for is_reversed in [false, true] {
        let mut work = Work::small()?;
        let [a, b] = [work.input(F32, &[140_000])?, work.input(F32, &[140_000])?];
        let b = if is_reversed { b.reverse(0)? } else { b };
        kernels::binary(&mut work.graph, &mut work.program, Binary::Add, &a, &b)?;
        assert_eq!(work.compile()?.step_count() > 1, is_reversed);
    }
    Ok(())
}

#[test]
fn rows_of_any_length_need_little_beside_their_operands_and_results() -> Result<()> {
    for shape in [[1, 120_000], [7, 17_001], [200, 600], [30_000, 4]] {
        for kernel in 0..7 {
            let mut work = Work::small()?;
            let x = work.input(F32, &shape)?.reverse(0)?;
            let (scale, labels) = (work.input(F32, &shape[1..])?, work.input(I32, &shape[..1])?);
            let seed = work.input(DType::U32, &[2])?;
            let Work { graph, program } = &mut work;
            match kernel {
                0 => kernels::log_softmax(graph, program, &x, 1).map(drop),
                1 => kernels::softmax(graph, program, &x, 0).map(drop),
                2 => kernels::softmax_gradient(graph, program, &x, &x, 1).map(drop),
                3 => kernels::layer_norm(graph, program, &x, &scale, &scale, 1, 0.1).map(drop),
                4 => kernels::loss(graph, program, Loss::CROSS_ENTROPY, &x, &labels, None).map(drop),
                5 => kernels::reduce(graph, program, Reduction::Sum, &x, &[0]).map(drop),
                _ => {
                    kernels::dropout(graph, program, &x, 0.5, Randomness::Seeded { seed: &seed, modifier: 0 })
                        .map(drop)
                }
            }?;
            work.compile().inspect_err(|_| eprintln!("kernel {kernel} of {shape:?}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_window_may_be_larger_than_a_tile() -> Result<()> {
    let shapes: [&[usize]; 3] = [&[60_000], &[250, 240], &[40, 39, 38]];
    for (lens, dtype) in shapes.into_iter().flat_map(|lens| [(lens, F32), (lens, F16)]) {
        let windows = Vec::from_iter(lens.iter().map(|&len| Window::new(len - 1)));
        let (shape, pool, conv) = ([&[1, 1], lens].concat(), Pool::new(&windows), Conv::new(&windows));
        let mut work = Work::small()?;
        let x = work.input(dtype, &shape)?;
        let y = kernels::average_pool(&mut work.graph, &mut work.program, &x, &pool)?;
        kernels::max_pool_gradient(&mut work.graph, &mut work.program, &y, &x, &pool)?;
        work.compile()?;

        let Work { mut graph, mut program } = Work::small()?;
        let filter = Vec::from_iter([1, 1].into_iter().chain(windows.iter().map(|window| window.size)));
        let x = kernels::add_conv_input(&mut graph, "x", dtype, &shape, &filter, &conv)?;
        let weights = kernels::add_conv_weights(&mut graph, "weights", dtype, &shape, &filter, &conv)?;
        let y = kernels::conv(&mut graph, &mut program, &x, &weights, &conv)?;
        kernels::conv_weight_gradient(&mut graph, &mut program, &y, &x, &conv)?;
        compile(&graph, &[program])?;
    }
    Ok(())
}

#[test]
fn an_lstm_may_have_more_weights_and_steps_than_its_tiles_hold() -> Result<()> {
    let mut softmax = LstmCell::default();
    softmax.output_activation = LstmActivation::Softmax;
    for (cell, steps, hidden) in [(softmax, 40, 128), (LstmCell::default(), 3000, 2)] {
        let Work { mut graph, mut program } = Work::small()?;
        let lstm = Lstm::new(F32, steps, 1, 2, hidden).cell(cell);
        let weights = lstm.add_weights(&mut graph, "weights", false)?;
        let inputs =
            LstmInputs::new(&lstm.add_sequence(&mut graph, "x")?, &lstm.add_state(&mut graph, "initial")?);
        let (_, saved) = lstm.forward_saving(&mut graph, &mut program, &weights, &inputs)?;
        lstm.backward(&mut graph, &mut program, &weights, &inputs, &saved, &LstmOutputGradients::default())?;
        let executable =
            compile(&graph, &[program]).inspect_err(|_| eprintln!("{steps} steps of {hidden} units"))?;
        assert!(most(&executable, MemoryKind::WorkingMemory) < 16 * KIB);
    }
    Ok(())
}
