//! The graph, the compiler and the simulator, as their users meet them.

/// Requires an error of this variant, whose message holds all of these words.
macro_rules! assert_refused {
    ($result:expr, $variant:ident, $($words:expr),+) => {{
        let error = $result.map(drop).expect_err("it should be refused");
        assert!(matches!(error, tilewright::Error::$variant { .. }), "{error:?}");
        $(assert!(error.to_string().contains($words), "{:?} is not in: {error}", $words);)+
    }};
}

mod arithmetic;
mod control;
mod memory;
mod misuse;
mod multicast;
mod profile;
mod replicas;
mod streams;
mod targets;
mod working;

use std::sync::Arc;

use tilewright::{
    Array, Codelet, CompileOptions, DType, Engine, EngineOptions, Executable, Fault, Field, Fields, Graph,
    Program, Result, Target, Tensor, TileId, Worker, compile_with,
};

/// A codelet from a function.
struct Custom {
    name: &'static str,
    fields: Vec<Field>,
    run: fn(&mut Fields, &mut Worker) -> Result<(), Fault>,
}

const CODE_BYTES: u64 = 1000;
const ISSUE_SLOTS: u64 = 50;

impl Codelet for Custom {
    fn name(&self) -> String {
        self.name.into()
    }

    fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        (self.run)(fields, worker)
    }

    fn cycles(&self, _: &[usize], _: Target) -> u64 {
        ISSUE_SLOTS
    }

    fn code_bytes(&self) -> usize {
        CODE_BYTES as usize
    }
}

/// Subtracts 1 from each i32.
fn decrement() -> Custom {
    Custom {
        name: "decrement",
        fields: vec![Field::in_out("x", DType::I32)],
        run: |fields, _| {
            fields.output::<i32>(0)?.iter_mut().for_each(|x| *x -= 1);
            Ok(())
        },
    }
}

/// Squares f32 values into either floating type.
fn square(output: DType) -> Custom {
    Custom {
        name: "square",
        fields: vec![Field::input("x", DType::F32), Field::output("y", output)],
        run: |fields, worker| {
            let squares: Vec<_> = fields.input::<f32>(0)?.iter().map(|x| x * x).collect();
            fields.floats_mut(1)?.write(0, &squares, worker);
            Ok(())
        },
    }
}

fn target() -> Target {
    Target::mk2().with_tiles(4).unwrap()
}

fn on_tile(graph: &mut Graph, name: &str, dtype: DType, len: usize, tile: usize) -> Tensor {
    let tensor = graph.add_variable(name, dtype, &[len]).unwrap();
    graph.map_to_tile(&tensor, TileId::new(tile)).unwrap();
    tensor
}

/// A variable that the host reads and writes by its name.
fn visible(graph: &mut Graph, name: &str, dtype: DType, len: usize, tile: usize) -> Tensor {
    let tensor = on_tile(graph, name, dtype, len, tile);
    graph.add_host_read(name, &tensor).unwrap();
    graph.add_host_write(name, &tensor).unwrap();
    tensor
}

/// Runs one vertex, in a compute set that has the codelet's name.
fn vertex(graph: &mut Graph, tile: usize, codelet: Custom, tensors: &[&Tensor]) -> Program {
    let set = graph.add_compute_set(codelet.name);
    graph.add_vertex(set, TileId::new(tile), &Arc::new(codelet), tensors).unwrap();
    program(|p| p.execute(set))
}

fn program(build: impl FnOnce(&mut Program)) -> Program {
    let mut program = Program::new();
    build(&mut program);
    program
}

fn copy(from: &Tensor, to: &Tensor) -> Program {
    program(|p| p.copy(from, to).unwrap())
}

fn repeat(count: usize, body: Program) -> Program {
    program(|p| p.repeat(count, body).unwrap())
}

fn sequence(parts: impl IntoIterator<Item = Program>) -> Program {
    program(|p| parts.into_iter().for_each(|part| p.append(part)))
}

fn checked(graph: &Graph, programs: &[Program]) -> Result<Executable> {
    compile_with(graph, programs, CompileOptions::default().check_plans(true))
}

fn engine(graph: &Graph, programs: &[Program]) -> Result<Engine> {
    Engine::with_options(&checked(graph, programs)?, EngineOptions::default().poison(true))
}

fn ints(values: &[i32]) -> Array {
    Array::new(&[values.len()], values).unwrap()
}

fn values(array: Result<Array>) -> Vec<i32> {
    array.unwrap().as_slice().unwrap().to_vec()
}
