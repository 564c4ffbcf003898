use tilewright::kernels::LstmCell;

use super::*;
use crate::Float;
use crate::device::Device;

/// A thousand steps in all, as one long row or as many short ones.
fn case(steps: usize) -> Case {
    Case {
        steps,
        batch: 1000 / steps,
        inputs: 5,
        hidden: 8,
        dtype: Float::F16,
        partials: Float::F32,
        cell: LstmCell::default(),
        peepholes: false,
        lengths: None,
        gradients: [true; 3],
        rate: 1.0,
        variant: Variant::Saving,
        splits: Some([1, 2]),
        data: Data::new(Kind::Unit, 0),
        device: Device::preferred(4),
    }
}

/// The sum of an output's bounds as a share of the sum of its magnitudes.
fn looseness<D: ndarray::Dimension>(expected: &Expected<D>) -> f64 {
    expected.bounds.mapv(|bound| bound.error()).sum() / expected.values.abs().sum()
}

#[test]
fn a_thousand_f16_steps_are_checked_as_tightly_as_two() {
    for property in [Lstm::forward(Ours), Lstm::backward(Ours)] {
        let [short, long] = [2, 1000].map(|steps| {
            let (case, mut check) = (case(steps), Check::default());
            property.check(&case, &mut check).unwrap();
            property.trial(&Problem::new(&case), &mut check).unwrap().1
        });
        // Half of a two-step run's carried gradients are given, and so exact; its initial ones are a fair match.
        let of_short = |name: &str| {
            let name = CARRIED.iter().position(|carried| *carried == name).map_or(name, |part| INITIAL[part]);
            looseness(&short.iter().find(|(other, _)| *other == name).unwrap().1)
        };
        for (name, long) in long.iter().filter(|(_, expected)| expected.values.ndim() == 3) {
            let (short, long) = (of_short(name), looseness(long));
            println!("{name}: {short:.2e} over 2 steps, {long:.2e} over 1000");
            // The two runs pass through different states, so their bounds are alike rather than equal.
            assert!(long < 1.25 * short && long < 0.004, "{name}: {long} against {short}");
        }
    }
}

#[test]
fn a_bound_carried_through_a_thousand_steps_would_say_nothing() {
    let case = case(1000);
    assert!(looseness(&Problem::new(&case).expect_forward(None).last[0]) > 1.0);
}
