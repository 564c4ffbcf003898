//! Each differentiable op's gradient on the device, against finite differences of its oracle.

mod large;

use ndarray::{Array1, ArrayD, Zip};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Anchor, Model, Session};
use tilewright_oracles::finite_difference;

use super::subjects::{Accuracy, Op, Subject};
use super::{MAX_TILES, options, roomy_options, within_limits};
use crate::bound::{Bounded, Rounding};
use crate::data::{Data, Kind};
use crate::device::values;
use crate::{Check, Failure, Float, Property, strategy};

/// Rounding in f64 moves a slope by 2^-36 of the differenced sum, which is at most some 10^3.
const STEP: f64 = 1.0 / (1 << 17) as f64;
const RESOLUTION: f64 = 1e-7;
/// Each slope takes eight runs of the oracle, so an input of more elements than this has only a few checked.
const MOST_SLOPES: usize = 400;
const SAMPLED_SLOPES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub(super) op: Op,
    pub(super) shape: [usize; 3],
    pub(super) axis: usize,
    /// Each op reads its attributes from these.
    pub(super) choices: [usize; 4],
    /// f32, unless it is given. Only an op that [has whole numbers throughout](Op::suits_any_float) takes another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    float: Option<Float>,
    tiles: usize,
    seed: u32,
}

impl Case {
    pub(super) fn data(&self) -> Data {
        Data::new(Kind::Exact, self.seed)
    }

    pub(super) fn float(&self) -> Float {
        self.float.unwrap_or(Float::F32)
    }

    /// The bound of a value after so many roundings to f32, and then one to the case's type if that is narrower.
    fn rounded(&self, value: f64, roundings: i32) -> Bounded {
        let wide = Bounded::new(value, value.abs() * ((1.0 + 2f64.powi(-24)).powi(roundings) - 1.0));
        if self.float() == Float::F32 { wide } else { wide.stored(Rounding::nearest(self.float())) }
    }

    fn is_large(&self) -> bool {
        self.shape.iter().any(|&len| len > 3)
    }

    /// The gradient at the output. In a large case none is 0, and a mean's is large, so that its shares are not tiny.
    fn dy(&self, shape: &[usize]) -> ArrayD<f64> {
        let dy = self.data().integers("dy", shape, -2, 2).mapv(|x| x as f64);
        let scale = if matches!(self.op, Op::Reduce(_) | Op::L1 | Op::Likelihood) { 64.0 } else { 1.0 };
        if self.is_large() { dy.mapv(|x| scale * if x == 0.0 { 3.0 } else { x }) } else { dy }
    }

    /// The row-major positions, among `len`, whose slopes are checked.
    fn positions(&self, len: usize) -> Vec<usize> {
        if len <= MOST_SLOPES && !self.is_large() || len <= SAMPLED_SLOPES {
            return (0..len).collect();
        }
        // One lies in each of a few equal runs, so they differ, and the last is the very last.
        let run = len / SAMPLED_SLOPES;
        let offsets = self.data().integers("positions", SAMPLED_SLOPES - 1, 0, run as i64 - 1);
        offsets
            .iter()
            .zip(0..)
            .map(|(&offset, index)| index * run + offset as usize)
            .chain([len - 1])
            .collect()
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
            |(op, shape, axis, choices, tiles, seed)| Case {
                op,
                shape,
                axis,
                choices,
                float: None,
                tiles,
                seed,
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !Op::all().contains(&case.op) || case.axis > 2 || case.choices.iter().any(|&choice| choice >= 12) {
            return Err("the op must have a gradient, the axis be below 3, and the choices below 12".into());
        }
        if case.float() != Float::F32 && !case.op.suits_any_float() {
            return Err(format!("{:?} is checked only in f32", case.op));
        }
        within_limits(&case.shape.map(|len| ("shape", len, 1 << 17)))
            .and(within_limits(&[("the shape's product", strategy::volume(&case.shape), 1 << 18)]))
            .and(within_limits(&[("tiles", case.tiles, MAX_TILES)]))
    }

    fn default_cases(&self) -> u64 {
        900
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let Subject { inputs, build, oracle, accuracy } = Subject::new(case);
        let (float, base) = (case.float(), oracle(&inputs));
        let dy = case.dy(base.shape());
        check.classify(float, false);
        let (mut model, mut tensors) = (Model::new(), Vec::new());
        for (slot, input) in inputs.iter().enumerate() {
            check.input(&format!("input {slot}"), input);
            tensors.push(model.weight(&format!("x{slot}"), &values::from_floats(input, float))?);
        }
        let (y, seed) = (build(&mut model, &tensors)?, model.weight("dy", &values::from_floats(&dy, float))?);
        let gradients = model.backpropagate(&[(y, seed)], &tensors)?;
        tensors.iter().filter_map(|&x| gradients.of(x)).try_for_each(|dx| model.anchor(dx, Anchor::Final))?;
        // Nothing else takes these ops' forward counts so far.
        let counts = case.is_large() && matches!(case.op, Op::L1 | Op::Likelihood) && base.sum().is_finite();
        counts.then(|| model.anchor(y, Anchor::Final)).transpose()?;
        check.note(|| model.to_string());
        let options = if case.is_large() { roomy_options } else { options };
        let outputs = Session::new(&model, &options(case.tiles, false)?)?.run(&[])?;
        if counts {
            check.within(
                "loss",
                &outputs.get(y)?.to_f64(),
                &base,
                &base.mapv(|loss| case.rounded(loss, 2)),
            )?;
        }

        // The kinks of two outputs can cancel in a sum under whole weights, which then passes for smooth.
        let uneven = dy.abs() * case.data().uniform("uneven", dy.shape(), (0.5, 1.0), Float::F32);
        for (slot, input) in inputs.iter().enumerate() {
            let got = gradients.of(tensors[slot]).map(|dx| outputs.get(dx)).transpose()?;
            let got = got.map_or_else(|| ArrayD::zeros(input.shape()), tilewright::Array::to_f64);
            if let Some(shares) = large::shares_of_ties(case, input, &dy) {
                check.within("shares of ties", &got, &shares.mapv(Bounded::value), &shares)?;
            }
            let positions = case.positions(input.len());
            let picked = |all: &ArrayD<f64>| {
                let all = all.flatten();
                Array1::from_iter(positions.iter().map(|&at| all[at]))
            };
            let slopes_under = |weights: &ArrayD<f64>| {
                let mut inputs = inputs.clone();
                inputs[slot] = input.as_standard_layout().into_owned();
                let weighted = |moved: &Array1<f64>| {
                    let all = inputs[slot].as_slice_mut().expect("it is row-major");
                    positions.iter().zip(moved).for_each(|(&at, &value)| all[at] = value);
                    // Outputs that have not moved then add no noise, however many they are.
                    ((oracle(&inputs) - &base) * weights).sum()
                };
                finite_difference::gradient(weighted, &picked(input), STEP, RESOLUTION).slopes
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
                Accuracy::Roundings(count) => expected.mapv(|slope| case.rounded(slope, *count).error()),
                Accuracy::Derived(bounds) => {
                    picked(&bounds(&inputs, &dy).swap_remove(slot).mapv(Bounded::error))
                }
            };
            // A kink that passes for smooth moves the estimate by at most the resolution, and so does curvature.
            let bounds = Zip::from(&slopes).and(&errors).map_collect(|slope, error| {
                slope.map_or(Bounded::UNBOUNDED, |slope| Bounded::new(slope, error + 2.0 * RESOLUTION))
            });
            check.within("gradient", &picked(&got), &expected, &bounds)?;
        }
        Ok(())
    }
}
