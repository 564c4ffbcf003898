//! The property that each form of an op gets from its description alone.
//!
//! The op stands by itself in a model, on operands of any type, size and layout, perhaps with its backward pass. Each op
//! of both passes must keep its bound on the device, and in f64 the backward pass must agree with finite differences.

use proptest::collection::vec;
use proptest::prelude::{Strategy, prop_oneof};
use serde::{Deserialize, Serialize};
use tilewright::model::{Pass, TensorId};
use tilewright::{DType, Error, Result};

use super::build::{Builder, Built};
use super::trace::Trace;
use super::{MAX_RANK, differences};
use crate::data::{Data, Kind};
use crate::device::{Device, Layout, values};
use crate::evaluate::Arithmetic;
use crate::onnx::{Expressible, Sketch};
use crate::ops::{Chosen, Form};
use crate::{Check, Failure, Float, Property, strategy};

/// Of the first operand, as generated. With its gradients and copies, any op then fits one tile.
const ELEMENTS: usize = 600;
/// Of the first operand in a saved case.
const MAX_ELEMENTS: usize = 1 << 16;
const CASES_PER_WEIGHT: u64 = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    op: Chosen,
    /// As a [step's](super::recipe::Step::choices).
    choices: Vec<usize>,
    /// Of the tensor that the form is given.
    dtype: DType,
    shape: Vec<usize>,
    /// As a [recipe's](super::Recipe::wild).
    wild: bool,
    backward: bool,
    partials: Float,
    data: Data,
    device: Device,
}

impl Case {
    /// The op on operands in these layouts, and its result.
    fn forward(&self, layouts: Vec<Layout>) -> Result<(Builder, TensorId)> {
        let mut builder = Builder::for_one_op(self.dtype, self.data, &self.choices, layouts);
        (builder.wild, builder.has_gradients) = (self.wild, self.backward);
        let x = builder.other(self.dtype, &self.shape)?;
        let y = self.op.add(&mut builder, x)?;
        Ok((builder, y))
    }

    fn on_device(&self, layouts: Vec<Layout>) -> Result<Built> {
        let (mut builder, y) = self.forward(layouts)?;
        if self.backward && builder.dtype(y).is_float() {
            let operands = builder.float_operands();
            let dy = builder.other(builder.dtype(y), &builder.shape(y))?;
            builder.model.backpropagate(&[(y, dy)], &operands)?;
        }
        Ok(builder.finish(vec![y], None))
    }

    /// Finite differences need well-scaled data within the op's domain, whatever the device gets.
    fn check_slopes(&self, check: &mut Check) -> Result<(), Failure> {
        let data = Data::new(Kind::Unit, self.data.words("slopes", 1)[0] as u32);
        let (mut builder, y) = Self { data, wild: false, ..self.clone() }.forward(Vec::new())?;
        if !builder.dtype(y).is_float() {
            return Ok(());
        }
        let loss = builder.weighed_sum(y)?;
        check.classify("f64", true);
        differences::check(builder.finish(vec![y], Some(loss)), data, check)
    }
}

pub(crate) struct SingleOp {
    form: &'static Form,
    name: String,
}

impl SingleOp {
    pub(crate) fn of(form: &'static Form) -> Self {
        Self { form, name: format!("op_{}", form.name) }
    }
}

impl Property for SingleOp {
    type Case = Case;

    fn name(&self) -> &str {
        &self.name
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let shape = prop_oneof![1 => vec(1..6usize, 1..5), 2 => strategy::shape(4, ELEMENTS)];
        let flags = (proptest::bool::weighted(0.3), proptest::bool::weighted(0.6));
        let operand = (values::any_dtype(), shape, Data::any());
        (
            self.form.any_setting(),
            vec(0..60usize, 0..32),
            operand,
            flags,
            strategy::working_float(),
            Device::any(3),
        )
            .prop_map(|(op, choices, (dtype, shape, data), (wild, backward), partials, device)| {
                Case {
                    op,
                    choices,
                    dtype,
                    shape,
                    wild,
                    backward: backward && !dtype.is_storage_only(),
                    partials,
                    data,
                    device,
                }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.op.form.name != self.form.name {
            return Err(format!("`op` must be `{}`, not `{}`", self.form.name, case.op.form.name));
        }
        if case.shape.len() > MAX_RANK || strategy::volume(&case.shape) > MAX_ELEMENTS {
            return Err(format!("{:?} has more than {MAX_RANK} axes or {MAX_ELEMENTS} elements", case.shape));
        }
        if case.backward && case.dtype.is_storage_only() {
            return Err(format!("{} has no gradient", case.dtype));
        }
        values::require_working(&[case.partials])?;
        case.device.validate(&[])
    }

    fn default_cases(&self) -> u64 {
        CASES_PER_WEIGHT * u64::from(self.form.weight)
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let plain = |options: tilewright::model::Options| {
            let options = options.partials(values::dtype(case.partials)).checks(true);
            Pass::ALL.iter().fold(options, |options, &pass| options.pass(pass, false))
        };
        let (options, layouts) = case.device.for_session()?;
        let (built, options) = (case.on_device(layouts)?, plain(options));
        check.note(|| built.model.to_string());
        let trace = Trace::record(&built, &options, [1, 1])?;
        trace.check_ops(Arithmetic::of(&options), check)?;
        if let Some((change, (options, layouts))) = case.device.for_second_session()? {
            trace.check_all_same(
                &Trace::record(&case.on_device(layouts)?, &plain(options), [1, 1])?,
                change,
                check,
            )?;
        }
        if case.backward { case.check_slopes(check) } else { Ok(()) }
    }
}

impl Expressible for SingleOp {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (builder, y) = Case { backward: false, ..case.clone() }.forward(Vec::new())?;
        let Built { model, inputs, .. } = builder.finish(vec![y], None);
        if model.producer(y).is_err() {
            return Err(Error::unsupported("ONNX cannot express", "a case that needs no op"));
        }
        sketch.adopt(model, inputs);
        sketch.expect_described(self.form.name, y)
    }
}
