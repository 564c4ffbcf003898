//! The LSTM through the public API: its program's size, lengths that change between runs, and misuse.

use tilewright::kernels::{
    Activation, Gate, Lstm, LstmCell, LstmInputs, LstmOutputGradients, LstmSaved, LstmWeights, fill,
};
use tilewright::{
    Array, CompileOptions, DType, Engine, EngineOptions, Error, Executable, Graph, Program, Result, Target,
    compile_with,
};

/// A layer whose operands are all 0.25, with the lengths of `rows` rows left to the host.
struct Setup {
    lstm: Lstm,
    graph: Graph,
    program: Program,
    weights: LstmWeights,
    inputs: LstmInputs,
}

impl Setup {
    fn new(lstm: Lstm, rows: usize) -> Result<Self> {
        let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(4)?), Program::new());
        let weights = lstm.add_weights(&mut graph, "weights", false)?;
        let (x, initial) = (lstm.add_sequence(&mut graph, "x")?, lstm.add_state(&mut graph, "initial")?);
        for tensor in
            [&weights.input, &weights.recurrent, &weights.biases, &x, &initial.output, &initial.cell]
        {
            fill(&mut graph, &mut program, tensor, 0.25)?;
        }
        let (mut inputs, lengths) =
            (LstmInputs::new(&x, &initial), graph.add_spread("lengths", DType::U32, &[rows])?);
        graph.add_host_write("lengths", &lengths)?;
        inputs.lengths = Some(lengths);
        Ok(Self { lstm, graph, program, weights, inputs })
    }

    fn forward(&mut self) -> Result<LstmSaved> {
        let (last, saved) =
            self.lstm.forward_saving(&mut self.graph, &mut self.program, &self.weights, &self.inputs)?;
        self.graph.add_host_read("outputs", &saved.states.output)?;
        self.graph.add_host_read("last", &last.output)?;
        Ok(saved)
    }

    fn backward(&mut self, saved: &LstmSaved) -> Result<()> {
        let (lstm, mut given) = (self.lstm.input_gradient(false), LstmOutputGradients::default());
        given.sequence = Some(saved.states.output.clone());
        lstm.backward(&mut self.graph, &mut self.program, &self.weights, &self.inputs, saved, &given)
            .map(drop)
    }

    fn compile(self) -> Result<Executable> {
        compile_with(&self.graph, &[self.program], CompileOptions::default().check_plans(true))
    }
}

fn forward_engine(lstm: Lstm, rows: usize) -> Result<Engine> {
    let mut setup = Setup::new(lstm, rows)?;
    setup.forward()?;
    Engine::with_options(&setup.compile()?, EngineOptions::default().poison(true).traps(true))
}

fn run(engine: &mut Engine, lengths: &[u32]) -> Result<()> {
    engine.write("lengths", &Array::new(&[lengths.len()], lengths)?)?;
    engine.run(0)
}

#[test]
fn a_thousand_steps_take_no_more_program_than_two() -> Result<()> {
    let step_count = |steps| {
        let mut setup = Setup::new(Lstm::new(DType::F16, steps, 3, 5, 8), 3)?;
        let saved = setup.forward()?;
        setup.backward(&saved)?;
        setup.compile().map(|executable| executable.step_count())
    };
    assert!(step_count(1000)? <= step_count(2)?);
    Ok(())
}

#[test]
fn lengths_may_change_from_run_to_run() -> Result<()> {
    let mut engine = forward_engine(Lstm::new(DType::F32, 3, 2, 2, 1), 2)?;
    let read = |engine: &mut Engine, name| engine.read(name).unwrap().as_slice::<f32>().unwrap().to_vec();
    run(&mut engine, &[3, 3])?;
    let full = read(&mut engine, "outputs");
    assert!(full.iter().all(|&output| output > 0.0));

    run(&mut engine, &[2, 0])?;
    assert_eq!(read(&mut engine, "outputs"), [full[0], 0.0, full[2], 0.0, 0.0, 0.0]);
    assert_eq!(read(&mut engine, "last"), [full[2], 0.25]);
    Ok(())
}

#[test]
fn a_length_above_the_steps_stops_the_run_and_names_its_row() -> Result<()> {
    let rows: [(usize, &[u32], &str); 3] = [
        (8, &[0, 3, 4], "the length of row 2 is 4, but there are 3 steps"),
        (8, &[u32::MAX], "the length of every row is 4294967295"),
        (0, &[0, 7, 0], "the length of row 1 is 7"),
    ];
    for (hidden, lengths, message) in rows {
        let mut engine = forward_engine(Lstm::new(DType::F32, 3, 3, 2, hidden).splits(2, 2), lengths.len())?;
        let error = run(&mut engine, lengths).unwrap_err();
        assert!(matches!(error, Error::Fault { .. }) && error.to_string().contains(message), "{error}");
        run(&mut engine, &vec![3; lengths.len()])?;
    }
    Ok(())
}

#[test]
fn misuse_is_refused_by_name() {
    let lstm = Lstm::new(DType::F32, 2, 3, 4, 5);
    let with = |change: fn(&mut LstmCell)| {
        let mut cell = LstmCell::default();
        change(&mut cell);
        lstm.cell(cell)
    };
    type Spoil = fn(&mut Setup);
    let untouched: Spoil = |_| ();
    let rows: [(Lstm, Spoil, &str); 9] = [
        (Lstm::new(DType::I32, 2, 3, 4, 5), untouched, "takes f32, f16 or bf16, not i32"),
        (Lstm::new(DType::F32, usize::MAX, 3, 4, 5), untouched, "above the limit"),
        (Lstm::new(DType::F32, 0, usize::MAX, 0, usize::MAX), untouched, "above the limit"),
        (with(|cell| cell.gate_order[1] = Gate::Output), untouched, "leaves out Input"),
        (with(|cell| cell.clip = Some(f32::NAN)), untouched, "the clip must be 0 or more"),
        (with(|cell| cell.output_activation = Activation::Gelu.into()), untouched, "the derivative of Gelu"),
        (
            lstm,
            |setup| setup.weights.input = setup.weights.recurrent.clone(),
            "the input weights must be f32 [4, 4, 5]",
        ),
        (lstm, |setup| setup.inputs.lengths = Some(setup.weights.biases.clone()), "must be u32 [3]"),
        (lstm, |setup| setup.graph = Graph::new(Target::mk1()), "another graph"),
    ];
    for (lstm, spoil, message) in rows {
        let attempt = Setup::new(lstm, 3).and_then(|mut setup| {
            spoil(&mut setup);
            let saved = setup.forward()?;
            setup.backward(&saved)
        });
        let error = attempt.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
