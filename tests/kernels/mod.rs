//! Scenarios for the kernels, through the public API. Their values are checked by the properties.

mod collectives;
mod misuse;
mod randomness;
mod sharing;

use tilewright::{CompileOptions, Engine, EngineOptions, Graph, Program, Result, Target, compile_with};

fn graph(tiles: usize) -> Graph {
    Graph::new(Target::mk2().with_tiles(tiles).unwrap())
}

/// Compiles one program with the plan checker, and runs it on poisoned memory.
fn run(graph: &Graph, program: Program, options: EngineOptions) -> Result<Engine> {
    let executable = compile_with(graph, &[program], CompileOptions::default().check_plans(true))?;
    let mut engine = Engine::with_options(&executable, options.poison(true))?;
    engine.run(0).map(|()| engine)
}
