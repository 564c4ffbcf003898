//! Random device programs against a model with one flat memory.
//!
//! The model has no tiles, exchange or liveness, so any fault in those shows as a difference in what reaches the
//! host. Values are compared bit for bit. The engine runs with poison and the model starts from the same bits, so
//! even a read of something unwritten or discarded has one right answer.

mod build;
mod case;
mod lower;
mod model;
mod rules;
mod view;
mod words;

use ndarray::aview1;
use proptest::strategy::Strategy;
use tilewright::{
    CompileOptions, Engine, EngineOptions, Error, Executable, MemoryKind, Sink, Source, compile_with,
};

use crate::{Check, Failure, Property};
use build::Builder;
use case::{Case, Role, Step};
use model::{Op, Replica, Stop};
use words::{from_array, to_array};

/// Limits for cases from files. The strategies stay well within them.
const MAX_ELEMENTS: usize = 4096;
const MAX_FUNCTIONS: usize = 4;
/// The transfers that an output stream's buffer holds. It wraps after them.
const KEPT_TRANSFERS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Programs {
    /// Aimed at exchange, liveness and allocation.
    Whole,
    /// Aimed at the line between steps that are refused and those that are not.
    Races,
}

impl Property for Programs {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Whole => "program",
            Self::Races => "program_races",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        match self {
            Self::Whole => case::whole_programs().boxed(),
            Self::Races => case::crowded_steps().boxed(),
        }
    }

    fn default_cases(&self) -> u64 {
        1200
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.tiles == 0 || case.replicas == 0 || case.variables.is_empty() || case.programs.is_empty() {
            return Err("it needs a tile, a replica, a variable and a program".into());
        }
        let elements = case.variables.iter().map(|v| usize::from(v.rows) * usize::from(v.columns));
        if elements.sum::<usize>() > MAX_ELEMENTS || case.functions.len() > MAX_FUNCTIONS {
            return Err(format!("it may have {MAX_ELEMENTS} elements and {MAX_FUNCTIONS} functions at most"));
        }
        Ok(())
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        let programs = each_unwrapped(&case.programs).map(|programs| Case { programs, ..case.clone() });
        let functions = each_unwrapped(&case.functions).map(|functions| Case { functions, ..case.clone() });
        programs.chain(functions).collect()
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let mut builder = Builder::new(case, check)?;
        case.functions.iter().try_for_each(|steps| builder.function(steps))?;
        let lowered = case.programs.iter().map(|steps| builder.program(steps));
        let lowered = lowered.collect::<Result<Vec<_>, _>>()?;
        let (programs, ops): (Vec<_>, Vec<_>) = lowered.into_iter().map(|l| (l.program, l.ops)).unzip();
        let executable =
            compile_with(&builder.graph, &programs, CompileOptions::default().check_plans(true))?;
        count_sharing(&mut builder, &executable);
        let engine = connected_engine(&builder, &executable)?;
        compare_runs(builder, engine, &ops)
    }
}

/// The sequences with one loop or branch replaced by what it holds, in every way.
fn each_unwrapped(sequences: &[Vec<Step>]) -> impl Iterator<Item = Vec<Vec<Step>>> {
    sequences.iter().enumerate().flat_map(move |(which, steps)| {
        steps.iter().enumerate().filter_map(move |(index, step)| {
            let inner = match step {
                Step::Repeat { body, .. } => body.clone(),
                Step::If { then: a, otherwise: b } | Step::While { condition: a, body: b } => {
                    [a.clone(), b.clone()].concat()
                }
                _ => return None,
            };
            let mut sequences = sequences.to_vec();
            sequences[which].splice(index..=index, inner);
            Some(sequences)
        })
    })
}

fn count_sharing(builder: &mut Builder, executable: &Executable) {
    let kinds = [MemoryKind::Constants, MemoryKind::Variables, MemoryKind::Temporaries, MemoryKind::Gaps];
    let allocated: u64 = kinds.into_iter().flat_map(|kind| executable.memory().of_kind(kind)).sum();
    let declared = builder.variables.iter().map(|v| v.whole.len() * v.whole.tensor.dtype().size());
    builder.check.count("cases that share memory", u64::from(allocated < declared.sum::<usize>() as u64));
}

fn connected_engine(builder: &Builder, executable: &Executable) -> Result<Engine, Error> {
    let threaded = builder.case.threaded;
    let options = EngineOptions::default().poison(true).threads(if threaded { 3 } else { 1 });
    // Each round costs the model fuel, and the engine runs only what the model has finished.
    let options = options.always_parallel(threaded).round_limit(model::FUEL as u64);
    let mut engine = Engine::with_options(executable, options)?;
    for (stream, input) in builder.inputs.iter().enumerate() {
        let words = input.transfers.concat().concat();
        let data = to_array(input.dtype, &[words.len()], &words)?;
        engine.connect_input(&format!("in{stream}"), Source::circular(&data))?;
    }
    for stream in 0..builder.outputs.len() {
        engine.connect_output(&format!("out{stream}"), Sink::circular(KEPT_TRANSFERS))?;
    }
    Ok(engine)
}

fn compare_runs(mut builder: Builder, mut engine: Engine, programs: &[Vec<Op>]) -> Result<(), Failure> {
    let (inputs, outputs) = (std::mem::take(&mut builder.inputs), std::mem::take(&mut builder.outputs));
    let mut variables = std::mem::take(&mut builder.variables);
    variables.retain(|variable| variable.role == Role::Host);
    let model = |index| Replica::new(index, builder.memory.clone(), &inputs, &outputs);
    let mut models: Vec<_> = (0..builder.case.replicas.into()).map(model).collect();

    for run in &builder.case.runs {
        let (program, mut stop) = (usize::from(run.program) % programs.len(), None);
        for (replica, model) in models.iter_mut().enumerate() {
            for variable in variables.iter().filter(|_| run.write_first) {
                let (dtype, shape) = (variable.whole.tensor.dtype(), variable.whole.tensor.shape());
                let words = builder.random_words(dtype, variable.whole.len());
                engine.write_replica(replica, &variable.name, &to_array(dtype, shape, &words)?)?;
                model.write(&variable.whole.addresses(), &words);
            }
            stop = stop.or(model.run(&programs[program]).err());
        }
        if stop == Some(Stop::OutOfFuel) {
            builder.check.count("cases cut short", 1);
            return Ok(());
        }
        match (engine.run(program), stop) {
            (Ok(()), None) | (Err(Error::Aborted { .. }), Some(_)) => {}
            (Ok(()), Some(_)) => return Err(Failure::new("the run went past an abort", "")),
            (Err(error), _) => return Err(error.into()),
        }
        for variable in &variables {
            for (replica, model) in models.iter().enumerate() {
                let got = from_array(&engine.read_replica(replica, &variable.name)?)?;
                let expected = model.fetch(variable.whole.tensor.dtype(), &variable.whole.addresses());
                builder.check.equal("host read", &aview1(&got), &aview1(&expected))?;
            }
        }
        for stream in 0..outputs.len() {
            let got = from_array(&engine.output(&format!("out{stream}"))?)?;
            let expected = stream_buffer(&models, stream, got.len());
            builder.check.equal("output stream", &aview1(&got), &aview1(&expected))?;
        }
    }
    Ok(())
}

/// The host's circular buffer of `len` words, after all that the models have sent.
fn stream_buffer(models: &[Replica], stream: usize, len: usize) -> Vec<u64> {
    let mut buffer = vec![0; len];
    for (replica, model) in models.iter().enumerate() {
        for (transfer, words) in model.sent[stream].iter().enumerate() {
            let chunk = transfer % KEPT_TRANSFERS * models.len() + replica;
            buffer[chunk * words.len()..][..words.len()].copy_from_slice(words);
        }
    }
    buffer
}
