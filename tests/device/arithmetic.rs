use tilewright::DType::{F16, F32};
use tilewright::{Overflow, Rounding};

use super::*;

/// Squares the values in a vertex on tile 2.
fn squares(options: EngineOptions, dtype: DType, values: &[f32]) -> Result<Vec<f64>> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", F32, values.len(), 0);
    let y = visible(&mut graph, "y", dtype, values.len(), 1);
    let step = graph.scoped("layer", |graph| vertex(graph, 2, square(dtype), &[&x, &y]));
    let mut engine = Engine::with_options(&checked(&graph, &[step])?, options.poison(true))?;
    engine.write("x", &Array::new(&[values.len()], values)?)?;
    engine.run(0)?;
    Ok(engine.read("y")?.to_f64().into_iter().collect())
}

#[test]
fn the_overflow_mode_governs_f16_alone() -> Result<()> {
    let mode = |overflow| EngineOptions::default().overflow(overflow);
    assert_eq!(squares(EngineOptions::default(), F16, &[2.0, 256.0])?, [4.0, f64::INFINITY]);
    assert_eq!(squares(mode(Overflow::Saturate), F16, &[2.0, 256.0])?, [4.0, 65504.0]);
    assert!(matches!(squares(mode(Overflow::Nan), F16, &[2.0, 256.0])?[..], [4.0, y] if y.is_nan()));
    assert_eq!(squares(mode(Overflow::Saturate), F32, &[1e30])?, [f64::INFINITY]);
    Ok(())
}

#[test]
fn a_trap_names_the_step_the_tile_and_the_variable() {
    let traps = EngineOptions::default().traps(true);
    let rows = [
        (traps, F32, f32::NAN, "NaN in 'y'"),
        (traps, F32, 1e30, "overflow in 'y'"),
        (traps, F16, 256.0, "overflow in 'y'"),
        (traps.overflow(Overflow::Saturate), F16, 256.0, "overflow in 'y'"),
        (traps.overflow(Overflow::Nan), F16, 256.0, "overflow in 'y'"),
    ];
    for (options, dtype, x, cause) in rows {
        assert_refused!(squares(options, dtype, &[1.0, x]), Trap, "'layer/square'", "tile2", cause);
    }
}

#[test]
fn an_infinity_that_was_already_there_does_not_trap() -> Result<()> {
    for dtype in [F32, F16] {
        let squared = squares(EngineOptions::default().traps(true), dtype, &[3.0, f32::NEG_INFINITY])?;
        assert_eq!(squared, [9.0, f64::INFINITY]);
    }
    Ok(())
}

#[test]
fn stochastic_rounding_picks_a_neighbour_by_the_seed() -> Result<()> {
    // 47 squared is 2209, halfway between two f16 values.
    let rounded =
        |seed| squares(EngineOptions::default().rounding(Rounding::Stochastic).seed(seed), F16, &[47.0; 64]);
    let first = rounded(1)?;
    assert!(first.iter().all(|y| [2208.0, 2210.0].contains(y)));
    assert!(first.contains(&2208.0) && first.contains(&2210.0));
    assert_eq!(first, rounded(1)?);
    assert_ne!(first, rounded(2)?);
    assert_eq!(squares(EngineOptions::default(), F16, &[47.0; 64])?, [2208.0; 64]);
    Ok(())
}
