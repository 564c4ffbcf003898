//! Both classification losses, with their deltas and the count of correct rows.

mod large;
mod onnx;

use ndarray::{Array1, Array2, ArrayView2, arr0};
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{Array, DType, Graph, Program, Result, Tensor, kernels};
use tilewright_oracles::loss::{self as oracle, MASKED};

use super::nonlinearity::ln;
use crate::bound::{Accumulator, Accuracy, Bounded};
use crate::data::{Data, Kind};
use crate::device::{Bench, Device, values};
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property, strategy};

type OnDevice = dyn Fn(&mut Graph, &mut Program, kernels::Loss, &Tensor, &Tensor, Option<&Tensor>) -> Result<(Tensor, Tensor)>
    + Send
    + Sync;
type OnHost = dyn Fn(kernels::Loss, ArrayView2<f32>, &[u32]) -> (Array1<f32>, Array2<f32>, u32) + Send + Sync;

enum Kernel {
    Device(Box<OnDevice>),
    Host(Float, Box<OnHost>),
}

/// The property `loss`: each row's loss, its deltas, masked rows, the counter, and labels out of range.
pub struct Loss {
    kernel: Kernel,
    accuracy: Accuracy,
    only: Option<Formula>,
    /// Whether it is tilewright's kernel, which promises more than the formula as written.
    is_own: bool,
    types: Types,
}

impl Loss {
    /// Checks a kernel that takes the arguments of [`tilewright::kernels::loss`], and gives the losses and deltas.
    pub fn on_device(
        kernel: impl Fn(
            &mut Graph,
            &mut Program,
            kernels::Loss,
            &Tensor,
            &Tensor,
            Option<&Tensor>,
        ) -> Result<(Tensor, Tensor)>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::of(Kernel::Device(Box::new(kernel)))
    }

    /// Checks `score(kind, outputs, labels)`, which computes in f32 on values of `dtype`, and gives the losses, the
    /// deltas and the number of correct rows. Each label is a class or [masked](kernels::MASKED_LABEL).
    /// [`kernels::Loss`] has the formulas. A row is correct if its first maximum is at the label, and NaN is the
    /// largest value.
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use tilewright::kernels::{Loss::SumSquared, MASKED_LABEL};
    /// use tilewright_properties::{Float, assert_holds, kernels::Loss};
    ///
    /// let loss = Loss::on_host(Float::F32, |_, outputs, labels| {
    ///     let (mut deltas, mut correct) = (Array2::zeros(outputs.dim()), 0);
    ///     for (row, &label) in labels.iter().enumerate().filter(|(_, label)| **label != MASKED_LABEL) {
    ///         let (p, label) = (outputs.row(row), label as usize);
    ///         deltas.row_mut(row).assign(&p);
    ///         deltas[[row, label]] -= 1.0;
    ///         let beats = |a: f32, b: f32| a > b || (a.is_nan() && !b.is_nan());
    ///         let best = (0..p.len()).reduce(|best, at| if beats(p[at], p[best]) { at } else { best });
    ///         correct += u32::from(best == Some(label));
    ///     }
    ///     (Array1::from_iter(deltas.outer_iter().map(|d| d.dot(&d) / 2.0)), deltas, correct)
    /// });
    /// assert_holds(loss.only(SumSquared));
    /// ```
    pub fn on_host(
        dtype: Float,
        score: impl Fn(kernels::Loss, ArrayView2<f32>, &[u32]) -> (Array1<f32>, Array2<f32>, u32)
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::of(Kernel::Host(dtype, Box::new(score)))
    }

    fn of(kernel: Kernel) -> Self {
        Self { kernel, accuracy: Accuracy::default(), only: None, is_own: false, types: Types::Basic }
    }

    /// States how accurate the kernel's logarithm is.
    #[must_use]
    pub fn accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    /// Gives a kernel on the device bf16 too, and labels of every integer type.
    #[must_use]
    pub fn every_type(self) -> Self {
        Self { types: Types::All, ..self }
    }

    /// Keeps to this one loss, with these scales, for a kernel that has no other.
    #[must_use]
    pub fn only(self, loss: kernels::Loss) -> Self {
        Self { only: Some(loss.into()), ..self }
    }
}

impl Default for Loss {
    fn default() -> Self {
        let own = Self::on_device(|graph, program, kind, outputs, labels, counter| {
            kernels::loss(graph, program, kind, outputs, labels, counter)
                .map(|both| (both.losses, both.deltas))
        });
        Self { is_own: true, ..own }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Formula {
    SumSquared,
    CrossEntropy { output_scale: f32, delta_scale: f32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    loss: Formula,
    batch: usize,
    classes: usize,
    dtype: Float,
    label_type: DType,
    /// Whether some rows are masked, if the labels' type holds the mask.
    masks: bool,
    /// A row, modulo the batch, whose label is out of range.
    bad_row: Option<usize>,
    /// The counter's value before the run.
    counter: Option<u32>,
    data: Data,
    device: Option<Device>,
}

impl Case {
    fn kind(&self) -> kernels::Loss {
        match self.loss {
            Formula::SumSquared => kernels::Loss::SumSquared,
            Formula::CrossEntropy { output_scale, delta_scale } => {
                kernels::Loss::CrossEntropy { output_scale, delta_scale }
            }
        }
    }

    /// Cross entropy gets a softmax, except from kinds of data that are there for their ties and extremes.
    fn outputs(&self) -> Array2<f64> {
        let raw = self.data.floats("outputs", (self.batch, self.classes), self.dtype);
        match (self.loss, self.data.kind()) {
            (Formula::SumSquared, _) => raw,
            (_, Kind::Exact | Kind::Wide | Kind::Special) => raw.abs(),
            (Formula::CrossEntropy { output_scale, .. }, _) => tilewright_oracles::softmax::softmax(&raw, 1)
                .mapv(|p| self.dtype.round(p * f64::from(output_scale))),
        }
    }

    /// A third of the rows are labelled with their maximum, or the count would nearly always be 0.
    fn labels(&self, outputs: &Array2<f64>) -> Vec<u32> {
        let greatest = values::limits(self.label_type).1;
        let masks = self.masks && greatest >= MASKED.into();
        let random = self.data.integers("labels", self.batch, 0, self.classes as i64 - 1);
        let choices = self.data.integers("label choices", self.batch, 0, 5);
        let best = tilewright_oracles::reduce::argmax(outputs, &[1]);
        let label = |row: usize| match choices[row] {
            0 | 1 if masks => MASKED,
            2 | 3 => (best[[row]] as i128).min(greatest) as u32,
            _ => i128::from(random[row]).min(greatest) as u32,
        };
        (0..self.batch).map(label).collect()
    }

    /// The row with a label just outside the classes, and that label, if the labels' type holds one.
    fn bad_label(&self) -> Option<(usize, i64)> {
        let (least, greatest) = values::limits(self.label_type);
        let label = if self.bad_row? % 2 == 1 && least < 0 { -1 } else { self.classes as i64 };
        (i128::from(label) <= greatest).then_some((self.bad_row?.checked_rem(self.batch)?, label))
    }

    fn build(
        &self,
        kernel: &OnDevice,
        outputs: &Array2<f64>,
        labels: &[u32],
        bench: &mut Bench,
    ) -> Result<()> {
        let mut labels: Vec<f64> = labels.iter().copied().map(f64::from).collect();
        if let Some((row, label)) = self.bad_label() {
            labels[row] = label as f64;
            bench.must_fault = true;
        }
        bench.no_sum_is_rounded = self.data.kind() == Kind::Exact;
        let outputs = bench.floats("outputs", outputs, self.dtype)?;
        let labels = bench.input("labels", &Array::from_f64(self.label_type, &[self.batch], &labels)?)?;
        let counter = self.counter.map(|count| bench.input("counter", &Array::scalar(count))).transpose()?;
        let (losses, deltas) =
            kernel(&mut bench.graph, &mut bench.program, self.kind(), &outputs, &labels, counter.as_ref())?;
        counter.iter().try_for_each(|counter| bench.output("counter", counter))?;
        bench.output("losses", &losses)?;
        bench.output("deltas", &deltas)
    }
}

impl From<kernels::Loss> for Formula {
    fn from(loss: kernels::Loss) -> Self {
        match loss {
            kernels::Loss::SumSquared => Self::SumSquared,
            kernels::Loss::CrossEntropy { output_scale, delta_scale } => {
                Self::CrossEntropy { output_scale, delta_scale }
            }
            _ => panic!("{loss:?} has no oracle"),
        }
    }
}

fn epsilon(dtype: Float) -> f64 {
    dtype.least().max(Float::F32.least_normal())
}

impl Formula {
    pub(crate) fn oracle(self, dtype: Float) -> oracle::Loss {
        match self {
            Self::SumSquared => oracle::Loss::SumSquared,
            Self::CrossEntropy { output_scale, delta_scale } => oracle::Loss::CrossEntropy {
                epsilon: epsilon(dtype),
                output_scale: output_scale.into(),
                delta_scale: delta_scale.into(),
            },
        }
    }

    /// The formulas of [`kernels::Loss`] in f32. A masked row is exactly 0, whatever it holds.
    pub(crate) fn bounds(
        self,
        dtype: Float,
        outputs: &Array2<f64>,
        labels: &[u32],
        accuracy: Accuracy,
    ) -> (Array1<Bounded>, Array2<Bounded>) {
        let [target, scale] = match self {
            Self::SumSquared => [1.0; 2],
            Self::CrossEntropy { output_scale, delta_scale } => [output_scale, delta_scale],
        }
        .map(|factor| Bounded::exact(factor.into()));
        let zero = Bounded::exact(0.0);
        let deltas = Array2::from_shape_fn(outputs.dim(), |(row, class)| {
            let difference = Bounded::exact(outputs[[row, class]])
                - if class == labels[row] as usize { target } else { zero };
            match self {
                _ if labels[row] == MASKED => zero,
                Self::SumSquared => difference,
                Self::CrossEntropy { .. } => scale / target * difference,
            }
        });
        let losses = Array1::from_shape_fn(labels.len(), |row| match self {
            _ if labels[row] == MASKED => zero,
            Self::SumSquared => {
                Accumulator::F32.dot(deltas.row(row).iter().map(|&delta| (delta, delta))) * 0.5
            }
            Self::CrossEntropy { .. } => {
                let ln = |x| accuracy.of(ln(x));
                ln(target) - ln(Bounded::exact(outputs[[row, labels[row] as usize]]) + epsilon(dtype))
            }
        });
        (losses, deltas)
    }

    /// The [`bounds`](Self::bounds) of tilewright's kernel. Where p is within a factor of two of S, its cross entropy is
    /// ln(1 + (S - p) / p), whose error is relative to the loss however small that is.
    pub(crate) fn own_bounds(
        self,
        dtype: Float,
        outputs: &Array2<f64>,
        labels: &[u32],
    ) -> (Array1<Bounded>, Array2<Bounded>) {
        let (mut losses, deltas) = self.bounds(dtype, outputs, labels, Accuracy::default());
        let Self::CrossEntropy { output_scale, .. } = self else { return (losses, deltas) };
        let scale = f64::from(output_scale);
        for (row, &label) in labels.iter().enumerate().filter(|&(_, &label)| label != MASKED) {
            let p = Bounded::exact(outputs[[row, label as usize]]) + epsilon(dtype);
            if (0.5 * scale..=2.0 * scale).contains(&Float::F32.round(p.value())) {
                losses[row] = ((Bounded::exact(scale) - p) / p).monotone_and_exact_at(0.0, libm::log1p, 2.0);
            }
        }
        (losses, deltas)
    }
}

impl Property for Loss {
    type Case = Case;

    fn name(&self) -> &str {
        "loss"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let host = if let Kernel::Host(dtype, _) = self.kernel { Some(dtype) } else { None };
        let only = self.only;
        let scale = || prop_oneof![Just(1.0), select(&[2.0, 0.5, 3.0, 1000.0f32][..])];
        let cross_entropy = (scale(), scale())
            .prop_map(|(output_scale, delta_scale)| Formula::CrossEntropy { output_scale, delta_scale });
        (
            prop_oneof![Just(Formula::SumSquared), cross_entropy].prop_map(move |any| only.unwrap_or(any)),
            (strategy::size(0, 200), strategy::size(1, 1100), self.types.working_float()),
            self.types.integer(DType::U32),
            any::<bool>(),
            weighted(0.05, 0..100usize),
            weighted(0.8, 0..1000u32),
            Data::any(),
            super::device_unless(host.is_some(), 3),
        )
            .prop_map(
                move |(loss, (batch, classes, dtype), label_type, masks, bad_row, counter, data, device)| {
                    let mut sizes = [batch, classes];
                    strategy::fit(&mut sizes, 2200);
                    let [batch, classes] = sizes;
                    let case = Case {
                        loss,
                        batch,
                        classes,
                        dtype,
                        label_type,
                        masks,
                        bad_row,
                        counter,
                        data,
                        device,
                    };
                    host.map_or(case.clone(), |dtype| Case {
                        dtype,
                        label_type: DType::U32,
                        bad_row: None,
                        counter: Some(0),
                        ..case
                    })
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if self.only.is_some_and(|only| only != case.loss) {
            return Err("this kernel has another loss".into());
        }
        if case.classes == 0 || !case.label_type.is_integer() {
            return Err("there must be a class, and the labels must be integers".into());
        }
        if let Formula::CrossEntropy { output_scale, delta_scale } = case.loss
            && !(output_scale > 0.0 && output_scale.is_finite() && delta_scale.is_finite())
        {
            return Err("the scales must be finite, and the output scale positive".into());
        }
        case.device.clone().unwrap_or_default().validate(&[case.batch, case.classes])
    }

    fn default_cases(&self) -> u64 {
        600
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let kind = if matches!(case.loss, Formula::SumSquared) { "sum squared" } else { "cross entropy" };
        check.classify(format_args!("{}, {kind}", case.dtype), case.data.is_well_scaled());
        let (outputs, device) = (case.outputs(), case.device.clone().unwrap_or_default());
        let labels = case.labels(&outputs);
        let before = case.counter.unwrap_or(0);
        let (losses, deltas, counter) = match &self.kernel {
            Kernel::Host(_, score) => {
                let outputs = outputs.mapv(|p| p as f32);
                check.input("outputs", &outputs);
                check.input("labels", &ndarray::aview1(&labels));
                let (losses, deltas, correct) = score(case.kind(), outputs.view(), &labels);
                let counter = arr0(before.wrapping_add(correct)).into_dyn();
                (losses.mapv(f64::from).into_dyn(), deltas.mapv(f64::from).into_dyn(), Some(counter))
            }
            Kernel::Device(kernel) => {
                let got = device.run(check, |bench| case.build(kernel, &outputs, &labels, bench))?;
                if case.bad_label().is_some() {
                    check.count("runs stopped by a label", 1);
                    return Ok(());
                }
                let counter = case.counter.map(|_| got.array("counter").to_ndarray()).transpose()?;
                (got.floats("losses", case.dtype)?, got.floats("deltas", case.dtype)?, counter)
            }
        };

        let expected = case.loss.oracle(case.dtype).apply(&outputs, &labels)?;
        let (loss_bounds, delta_bounds) = match self.is_own {
            true => case.loss.own_bounds(case.dtype, &outputs, &labels),
            false => case.loss.bounds(case.dtype, &outputs, &labels, self.accuracy),
        };
        let stored = |bound: Bounded| bound.stored(device.rounding(case.dtype));
        check.within("losses", &losses, &expected.losses.into_dyn(), &loss_bounds.mapv(stored).into_dyn())?;
        check.within(
            "deltas",
            &deltas,
            &expected.deltas.into_dyn(),
            &delta_bounds.mapv(stored).into_dyn(),
        )?;
        let after = arr0(before.wrapping_add(expected.correct)).into_dyn();
        counter.map_or(Ok(()), |counter| check.equal("counter", &counter, &after))
    }
}
