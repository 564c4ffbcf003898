//! Each machine's figures, as its maker gives them.

use tilewright::DType::{F16, F32};
use tilewright::Profile;

use super::*;

#[test]
fn each_target_has_its_published_figures() -> Result<()> {
    for (target, name, figures, host_bytes_per_second) in [
        (Target::mk1(), "mk1", (1216, 256 * 1024, 1.6e9), 7.8e9),
        (Target::mk2(), "mk2", (1472, 624 * 1024, 1.33e9), 8e9),
        (Target::bow(), "bow", (1472, 624 * 1024, 1.85e9), 8e9),
    ] {
        assert_eq!((target.name(), name.to_uppercase().parse::<Target>()?), (name, target));
        assert_eq!((target.tiles(), target.tile_bytes(), target.clock_hz()), figures);
        assert_eq!((target.workers(), target.vector_width(F32), target.vector_width(F16)), (6, 2, 4));

        let mut graph = Graph::new(target);
        let x = graph.add_spread("x", F32, &[250_000])?;
        let stream = graph.add_input_stream("in", F32, x.len())?;
        let executable = checked(&graph, &[program(|p| p.stream_in(stream, &x))])?;
        let cycles = Profile::estimate(&executable, 0)?.cycles().host as f64;
        // The estimate is rounded up to a whole cycle.
        approx::assert_abs_diff_eq!(cycles, 1e6 / host_bytes_per_second * target.clock_hz(), epsilon = 1.0);
    }
    assert_refused!("mk3".parse::<Target>(), Invalid, "'mk3'", "mk1, mk2 or bow");
    Ok(())
}
