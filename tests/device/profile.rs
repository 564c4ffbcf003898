use tilewright::DType::I32;
use tilewright::{Cycles, MemoryKind, Profile, Source};

use super::*;

/// Streams 1000 i32 to tile 0 and then, three times, decrements them there and copies them to tile 1.
fn executable() -> Result<Executable> {
    let mut graph = Graph::new(target());
    let (x, y) = (on_tile(&mut graph, "x", I32, 1000, 0), visible(&mut graph, "y", I32, 1000, 1));
    let stream = graph.add_input_stream("in", I32, 1000)?;
    let body = sequence([vertex(&mut graph, 0, decrement(), &[&x]), copy(&x, &y)]);
    checked(&graph, &[sequence([program(|p| p.stream_in(stream, &x)), repeat(3, body)])])
}

fn after_runs(runs: usize) -> Result<Profile> {
    let mut engine = Engine::new(&executable()?)?;
    engine.connect_input("in", Source::fixed(&ints(&[0; 1000])))?;
    (0..runs).try_for_each(|_| engine.run(0))?;
    Ok(engine.profile())
}

#[test]
fn cycles_follow_the_documented_model() -> Result<()> {
    let phases = |cycles: Cycles| [cycles.compute, cycles.exchange, cycles.sync, cycles.host];
    let profile = after_runs(2)?;
    let steps: Vec<_> = profile.steps().iter().map(|s| (s.name.as_str(), s.runs, phases(s.cycles))).collect();
    let (vertex, message) = (40 + 6 * ISSUE_SLOTS, 100 + 4000 / 4);
    let expected = [
        ("stream in", 2, [0, 0, 2 * 90, 2 * message]),
        ("decrement", 6, [6 * vertex, 0, 0, 0]),
        ("copy to y", 6, [0, 6 * message, 6 * 90, 0]),
    ];
    assert_eq!(steps, expected);
    assert_eq!(phases(profile.cycles()), [6 * vertex, 6 * message, 8 * 90, 2 * message]);
    assert_eq!(after_runs(0)?.cycles().total(), 0);
    Ok(())
}

#[test]
fn an_estimate_equals_a_run_that_has_no_branch() -> Result<()> {
    assert_eq!(Profile::estimate(&executable()?, 0)?.steps(), after_runs(1)?.steps());
    assert_refused!(Profile::estimate(&executable()?, 1), Unknown, "program '1'");
    Ok(())
}

#[test]
fn the_kinds_of_memory_add_up_on_each_tile() -> Result<()> {
    let memory = after_runs(0)?.memory().clone();
    let total = |tile: usize| MemoryKind::ALL.iter().map(|&kind| memory.of_kind(kind)[tile]).sum::<u64>();
    assert_eq!(memory.bytes_per_tile(), [0, 1, 2, 3].map(total));
    assert_eq!(memory.fullest_tile(), TileId::new(0));
    assert_eq!(memory.largest()[0], ("x".into(), 4000));
    Ok(())
}

#[test]
fn the_summary_reads_well() -> Result<()> {
    let summary = after_runs(1)?.to_string();
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("profile-summary", summary);
    });
    Ok(())
}

/// A page for two temporaries of 40,000 bytes, one after the other, on a tile with this much memory.
fn page(tile_bytes: usize, name: &str) -> Result<String> {
    let mut graph = Graph::new(target().with_tile_bytes(tile_bytes)?);
    let (input, output) =
        (graph.add_input_stream(name, I32, 10_000)?, graph.add_output_stream("out", I32, 10_000)?);
    let mut steps = Program::new();
    for _ in 0..2 {
        let x = on_tile(&mut graph, name, I32, 10_000, 1);
        steps.stream_in(input, &x);
        steps.stream_out(&x, output);
    }
    let options = tilewright::CompileOptions::default().allow_out_of_memory(true);
    Ok(Profile::estimate(&tilewright::compile_with(&graph, &[steps], options)?, 0)?.to_html(name))
}

#[test]
fn the_page_says_what_fits_and_what_is_live() -> Result<()> {
    let (roomy, tight) = (page(50_000, "x")?, page(30_000, "x")?);
    assert!(roomy.contains("It fits.") && tight.contains("It does not fit: 1 of 4 tiles"));
    assert!(roomy.contains("The peak is 39.1 KiB on a tile, in step 1 of 4: stream x."));
    Ok(())
}

#[test]
fn the_page_lists_where_the_cycles_go() -> Result<()> {
    let page = page(50_000, "x")?;
    let (_, cycles) = page.split_once("Cycles by node and phase").expect("the page has this heading");
    assert!(cycles.contains("<td>stream x<td>") && cycles.contains("<td>stream out<td>"), "{cycles}");
    Ok(())
}

#[test]
fn names_stay_text_on_the_page() -> Result<()> {
    let hostile = page(50_000, r#""></title><script>&'"#)?;
    let markup = |page: &str| page.matches(['<', '>', '"', '\'']).count();
    assert_eq!(markup(&hostile), markup(&page(50_000, "x")?));
    assert!(hostile.contains("&#60;script&#62;&#38;"));
    Ok(())
}
