//! Each differentiable op's gradient on the device, against finite differences of its oracle.

use ndarray::{ArrayD, Zip};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Anchor, Model, Session};
use tilewright_oracles::finite_difference;

use super::subjects::{Accuracy, Op, Subject};
use super::{MAX_TILES, options, within_limits};
use crate::bound::Bounded;
use crate::data::{Data, Kind};
use crate::device::values;
use crate::{Check, Failure, Float, Property, strategy};

/// Rounding in f64 moves a slope by 2^-36 of the differenced sum, which is at most some 10^3.
const STEP: f64 = 1.0 / (1 << 17) as f64;
const RESOLUTION: f64 = 1e-7;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub(super) op: Op,
    pub(super) shape: [usize; 3],
    pub(super) axis: usize,
    /// Each op reads its attributes from these.
    pub(super) choices: [usize; 4],
    tiles: usize,
    seed: u32,
}

impl Case {
    pub(super) fn data(&self) -> Data {
        Data::new(Kind::Exact, self.seed)
    }
}

pub(crate) struct Gradients;

impl Property for Gradients {
    type Case = Case;

    fn name(&self) -> &str {
        "model_gradient"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let (shape, choices) = (proptest::array::uniform3(1..4usize), proptest::array::uniform4(0..12usize));
        (select(Op::all()), shape, 0..3usize, choices, strategy::size(1, 16), any::<u32>()).prop_map(
            |(op, shape, axis, choices, tiles, seed)| Case { op, shape, axis, choices, tiles, seed },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !Op::all().contains(&case.op) || case.axis > 2 || case.choices.iter().any(|&choice| choice >= 12) {
            return Err("the op must have a gradient, the axis be below 3, and the choices below 12".into());
        }
        within_limits(&case.shape.map(|len| ("shape", len, 3)))
            .and(within_limits(&[("tiles", case.tiles, MAX_TILES)]))
    }

    fn default_cases(&self) -> u64 {
        900
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let Subject { inputs, build, oracle, accuracy } = Subject::new(case);
        let dy = case.data().integers("dy", oracle(&inputs).shape(), -2, 2).mapv(|x| x as f64);
        let (mut model, mut tensors) = (Model::new(), Vec::new());
        for (slot, input) in inputs.iter().enumerate() {
            check.input(&format!("input {slot}"), input);
            tensors.push(model.weight(&format!("x{slot}"), &values::from_floats(input, Float::F32))?);
        }
        let (y, seed) =
            (build(&mut model, &tensors)?, model.weight("dy", &values::from_floats(&dy, Float::F32))?);
        let gradients = model.backpropagate(&[(y, seed)], &tensors)?;
        tensors.iter().filter_map(|&x| gradients.of(x)).try_for_each(|dx| model.anchor(dx, Anchor::Final))?;
        check.note(|| model.to_string());
        let outputs = Session::new(&model, &options(case.tiles, false)?)?.run(&[])?;

        // The kinks of two outputs can cancel in a sum under whole weights, which then passes for smooth.
        let uneven = dy.abs() * case.data().uniform("uneven", dy.shape(), (0.5, 1.0), Float::F32);
        for (slot, input) in inputs.iter().enumerate() {
            let got = gradients.of(tensors[slot]).map(|dx| outputs.get(dx)).transpose()?;
            let got = got.map_or_else(|| ArrayD::zeros(input.shape()), tilewright::Array::to_f64);
            let slopes_under = |weights: &ArrayD<f64>| {
                let weighted = |moved: &ArrayD<f64>| {
                    let mut inputs = inputs.clone();
                    inputs[slot] = moved.clone();
                    (oracle(&inputs) * weights).sum()
                };
                finite_difference::gradient(weighted, input, STEP, RESOLUTION).slopes
            };
            let slopes = Zip::from(&slopes_under(&dy))
                .and(&slopes_under(&uneven))
                .map_collect(|slope, uneven| uneven.and(*slope));
            check.count(
                "slopes skipped at a kink",
                slopes.iter().filter(|slope| slope.is_none()).count() as u64,
            );
            let expected = slopes.mapv(|slope| slope.unwrap_or(0.0));
            let errors = match &accuracy {
                Accuracy::Roundings(count) => expected.abs() * ((1.0 + 2f64.powi(-24)).powi(*count) - 1.0),
                Accuracy::Derived(bounds) => bounds(&inputs, &dy).swap_remove(slot).mapv(Bounded::error),
            };
            // A kink that passes for smooth moves the estimate by at most the resolution, and so does curvature.
            let bounds = Zip::from(&slopes).and(&errors).map_collect(|slope, error| {
                slope.map_or(Bounded::UNBOUNDED, |slope| Bounded::new(slope, error + 2.0 * RESOLUTION))
            });
            check.within("gradient", &got, &expected, &bounds)?;
        }
        Ok(())
    }
}
