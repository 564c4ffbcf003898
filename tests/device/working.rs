//! Working memory: declared, counted, private and poisoned.

use tilewright::DType::F32;
use tilewright::MemoryKind;

use super::*;

/// Reverses its field by way of a copy in working memory.
struct Reverse {
    declared: fn(usize) -> usize,
    forgets_to_copy: bool,
}

impl Reverse {
    const SOUND: Self = Self { declared: |len| 4 * len, forgets_to_copy: false };
}

impl Codelet for Reverse {
    fn name(&self) -> String {
        "reverse".into()
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::in_out("x", F32)]
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        (self.declared)(lengths[0])
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let x = fields.output::<f32>(0)?;
        let copy = fields.working::<f32>(x.len())?;
        if !self.forgets_to_copy {
            copy.copy_from_slice(x);
        }
        x.iter_mut().zip(copy.iter().rev()).for_each(|(x, copy)| *x = *copy);
        Ok(())
    }
}

/// Reverses 1, 2 and 3, which lie on tile 1, once with each codelet.
fn reversing(tile: usize, codelets: impl IntoIterator<Item = Reverse>) -> Result<(Graph, Program)> {
    let (mut graph, mut steps) = (Graph::new(target()), Program::new());
    let x = visible(&mut graph, "x", F32, 3, 1);
    graph.initialise(&x, &Array::new(&[3], &[1.0f32, 2.0, 3.0])?, false)?;
    for codelet in codelets {
        let set = graph.add_compute_set("reverse");
        graph.add_vertex(set, TileId::new(tile), &Arc::new(codelet), &[&x])?;
        steps.execute(set);
    }
    Ok((graph, steps))
}

fn result((graph, steps): (Graph, Program)) -> Result<Vec<f32>> {
    let mut engine = engine(&graph, &[steps])?;
    engine.run(0)?;
    Ok(engine.read("x")?.as_slice()?.to_vec())
}

#[test]
fn it_lies_on_the_tile_of_its_vertex_for_one_step() -> Result<()> {
    for (tile, working, buffers) in [(1, [0, 16, 0, 0], [0; 4]), (2, [0, 0, 16, 0], [0, 0, 16, 0])] {
        let (graph, steps) = reversing(tile, [Reverse::SOUND; 3])?;
        let executable = checked(&graph, std::slice::from_ref(&steps))?;
        assert_eq!(executable.memory().of_kind(MemoryKind::WorkingMemory), working);
        assert_eq!(executable.memory().of_kind(MemoryKind::ExchangeBuffers), buffers);
        assert_eq!(result((graph, steps))?, [3.0, 2.0, 1.0]);
    }
    Ok(())
}

#[test]
fn taking_more_than_was_declared_stops_the_run() -> Result<()> {
    let short = Reverse { declared: |len| 4 * len - 1, ..Reverse::SOUND };
    assert_refused!(result(reversing(1, [short])?), Fault, "12 bytes of working memory", "only 11");
    Ok(())
}

#[test]
fn poison_shows_a_read_of_what_an_earlier_vertex_left() -> Result<()> {
    for tile in [1, 2] {
        let forgetful = Reverse { forgets_to_copy: true, ..Reverse::SOUND };
        assert!(result(reversing(tile, [Reverse::SOUND, forgetful])?)?.iter().all(|x| x.is_nan()));
    }
    Ok(())
}

#[test]
fn more_than_a_tile_holds_is_refused() -> Result<()> {
    for declared in [|_| 700_000, |_| usize::MAX] {
        let (graph, steps) = reversing(1, [Reverse { declared, ..Reverse::SOUND }])?;
        assert_refused!(
            tilewright::compile(&graph, &[steps]),
            OutOfMemory,
            "tile1",
            "working memory of reverse"
        );
    }
    Ok(())
}
