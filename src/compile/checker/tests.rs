//! The checker must refuse each kind of damage to a good plan.

use std::sync::Arc;

use cranelift_entity::EntityRef;

use crate::compile::ids::{DownloadId, MoveId, StepId, TaskId};
use crate::compile::{Action, CompileOptions, Image, compile};
use crate::{DType, Error, Graph, Program, Target};

/// Checks, after `damage`, a program that streams a matrix through two temporaries and reverses it in place.
fn verdict(damage: impl FnOnce(&mut Image)) -> Result<(), Error> {
    let mut graph = Graph::new(Target::mk2().with_tiles(4)?);
    let [a, b] = ["a", "b"].map(|name| graph.add_spread(name, DType::F32, &[12, 12]).unwrap());
    let input = graph.add_input_stream("in", DType::F32, 144)?;
    let output = graph.add_output_stream("out", DType::F32, 144)?;
    let mut program = Program::new();
    program.stream_in(input, &a);
    program.copy(&a.transpose()?, &b)?;
    program.copy(&b.reverse(0)?, &b)?;
    program.stream_out(&b, output);
    let programs = [program];
    let mut image = Arc::into_inner(compile(&graph, &programs)?.0).unwrap();
    damage(&mut image);
    CompileOptions::default().check_plans(true).accept(&graph, &programs, &image)
}

fn refuses(damage: impl FnOnce(&mut Image)) -> bool {
    matches!(verdict(damage), Err(Error::BadPlan { .. }))
}

#[test]
fn accepts_the_plan_as_compiled() {
    verdict(|_| {}).unwrap();
}

#[test]
fn refuses_a_shifted_move() {
    assert!(refuses(|image| image.code.moves[MoveId::new(0)].from.offset += 4));
}

#[test]
fn refuses_a_missing_move() {
    assert!(refuses(|image| {
        let gather = &mut image.code.tasks[TaskId::new(0)].gather;
        gather.end = MoveId::new(gather.end.index() - 1);
    }));
}

#[test]
fn refuses_a_wrong_download() {
    assert!(refuses(|image| image.code.downloads[DownloadId::new(0)].run -= 4));
}

#[test]
fn refuses_an_overlapping_copy_that_is_not_staged() {
    assert!(refuses(|image| {
        if let Action::Tasks { staged, .. } = &mut image.code.steps[StepId::new(2)].action {
            *staged = false;
        }
    }));
}

#[test]
fn refuses_a_variable_declared_dead_too_early() {
    assert!(refuses(
        |image| image.code.steps[StepId::new(2)].born = image.code.steps[StepId::new(1)].born.clone()
    ));
}

#[test]
fn refuses_a_move_onto_itself_even_though_no_value_changes() -> Result<(), Error> {
    let mut graph = Graph::new(Target::mk2().with_tiles(1)?);
    let a = graph.add_spread("a", DType::F32, &[4])?;
    let mut programs = [Program::new()];
    programs[0].copy(&a, &a)?;
    let mut image = Arc::into_inner(compile(&graph, &programs)?.0).unwrap();
    image.code.moves[MoveId::new(0)].to = image.code.moves[MoveId::new(0)].from;
    image.code.tasks[TaskId::new(0)].scatter = Default::default();
    assert!(matches!(super::check(&graph, &programs, &image), Err(Error::BadPlan { .. })));
    Ok(())
}
