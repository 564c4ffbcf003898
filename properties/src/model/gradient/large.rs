//! Gradients along a long axis, in narrow types too.

use ndarray::{ArrayD, Axis, Zip};
use tilewright::kernels::{Binary, Reduction};
use tilewright_oracles::reduce;

use super::{Case, Gradients, Op};
use crate::bound::Bounded;
use crate::large::{Family, HUGE, Stretch, Turn};

/// The gradient of a maximum or minimum, which the terms that tie share evenly. Differences would skip them as kinks.
pub(super) fn shares_of_ties(case: &Case, x: &ArrayD<f64>, dy: &ArrayD<f64>) -> Option<ArrayD<Bounded>> {
    let axes: Vec<_> = (0..3).filter(|axis| case.choices[0] >> axis & 1 == 1).collect();
    let kept = |reduced: ArrayD<f64>| axes.iter().fold(reduced, |all, &axis| all.insert_axis(Axis(axis)));
    let extreme = kept(match case.op {
        Op::Reduce(Reduction::Max) => reduce::max(x, &axes),
        Op::Reduce(Reduction::Min) => reduce::min(x, &axes),
        _ => return None,
    });
    let ties = Zip::from(x).and_broadcast(&extreme).map_collect(|x, extreme| f64::from(x == extreme));
    let share = dy.to_shape(extreme.shape()).ok()?.into_owned() / kept(reduce::sum(&ties, &axes));
    Some((ties * share).mapv(|share| case.rounded(share, 1)))
}

impl Case {
    fn stretch(&mut self, op: Op, axis: usize, turn: Turn) {
        self.shape = self.shape.map(|len| if turn.is_huge() { 1 } else { len.min(2) });
        (self.op, self.shape[axis]) = (op, turn.len);
        self.float = (op.suits_any_float() && !turn.every(2)).then(|| turn.narrow(0));
    }
}

impl Stretch for Gradients {
    fn families(&self) -> Vec<Family<Case>> {
        // These divide by a count, or sum along the long axis.
        let counting = |op: Op| {
            let stretch = move |case: &mut Case, turn: Turn| {
                let axis = if op == Op::Likelihood { turn.pick(&[0, 2]) } else { turn.pick(&[0, 1, 2]) };
                case.stretch(op, axis, turn);
                // f16 holds no odd count past 2048.
                case.shape[axis] |= 1;
                case.choices[0] = match op {
                    // A mean, with and without weights for the classes.
                    Op::L1 | Op::Likelihood => 2 + 6 * (turn.number / 2 % 2),
                    _ => case.choices[0] & 7 | 1 << axis,
                };
                match op {
                    // One operand is stretched along the axis, and the other is not.
                    Op::Binary(_) => case.choices[1] = 0,
                    // Rows of every label are ignored if there is but one class.
                    Op::Likelihood if turn.is_huge() => case.choices[1] = 0,
                    _ => {}
                }
            };
            // A count that is off by one in 2048 shows in only about half of the cases.
            let turns =
                if matches!(op, Op::Reduce(Reduction::Mean) | Op::L1 | Op::Likelihood) { 12 } else { 4 };
            let huge = if op == Op::Reduce(Reduction::Mean) { 4 } else { 2 };
            Family::new(2, 257..=400, stretch).and(turns, 2049..=2200).and(huge, HUGE)
        };
        let counting = [
            Op::Reduce(Reduction::Mean),
            Op::Reduce(Reduction::Max),
            Op::L1,
            Op::Likelihood,
            Op::Binary(Binary::Add),
        ]
        .map(counting);
        let mut layers = Op::all();
        layers.retain(|op| !matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Activation(_) | Op::Lstm));
        layers.sort_by_key(|op| format!("{op:?}"));
        layers.dedup();
        let each_axis = layers.into_iter().map(|op| {
            let stretch = move |case: &mut Case, turn: Turn| {
                case.stretch(op, turn.number % 3, turn);
                case.axis = if turn.pick(&[true, true, false]) { turn.number % 3 } else { case.axis };
            };
            Family::new(3, 257..=300, stretch).and(3, 2049..=2100)
        });
        counting.into_iter().chain(each_axis).collect()
    }
}
