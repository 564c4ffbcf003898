//! Losses.

use std::sync::Arc;

use super::rules::{arity, floats, has_shape, require, require_type};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Tensor, Worker};
use crate::kernels::{self, Binary, Loss, MASKED_LABEL, Reduction, Unary};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::{Array, DType};
use crate::threshold::threshold;

/// What a loss makes of its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReduction {
    /// Their mean, as a scalar.
    #[default]
    Mean,
    /// Their sum, as a scalar.
    Sum,
    /// The terms themselves.
    None,
}

/// The L1 loss, whose terms are `factor * |x|`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct L1 {
    /// The factor.
    pub factor: f32,
    /// What becomes of the terms.
    pub reduction: LossReduction,
}

impl Operator for L1 {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = floats(inputs)?;
        Ok(vec![if self.reduction == LossReduction::None { x.clone() } else { x.with_shape(&[]) }])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let terms = kernels::cast(device.graph, device.program, &inputs[0], DType::F32)?;
        kernels::unary_in_place(device.graph, device.program, Unary::Abs, &terms)?;
        let all: Vec<_> = (0..terms.rank()).collect();
        let loss = match self.reduction {
            LossReduction::None => terms,
            LossReduction::Sum => {
                kernels::reduce(device.graph, device.program, Reduction::Sum, &terms, &all)?
            }
            LossReduction::Mean => {
                kernels::reduce(device.graph, device.program, Reduction::Mean, &terms, &all)?
            }
        };
        Ok(vec![scaled(device, loss, self.factor.into(), inputs[0].dtype())?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(L1Grad { loss: *self }, &[op.inputs[0], op.gradient()]))
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// Multiplies an f32 tensor in place, and only then narrows it.
fn scaled(device: &mut Lowering, wide: Tensor, factor: f64, dtype: DType) -> Result<Tensor> {
    let factor = device.graph.add_scalar(DType::F32, factor)?;
    kernels::binary_in_place(device.graph, device.program, Binary::Mul, &wide, &factor)?;
    device.converted(wide, dtype)
}

/// The gradient of an [`L1`] loss, from its input and from the gradient of its output. It is 0 at 0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct L1Grad {
    /// The forward op.
    pub loss: L1,
}

impl Operator for L1Grad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, dy] = floats(inputs)?;
        has_shape("the gradient", dy, &self.loss.infer(&[x])?[0].shape)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (x, dy) = (&inputs[0], device.converted(inputs[1].clone(), DType::F32)?);
        let count = if self.loss.reduction == LossReduction::Mean { x.len().max(1) } else { 1 };
        let dx = kernels::cast(device.graph, device.program, x, DType::F32)?;
        kernels::unary_in_place(device.graph, device.program, Unary::Sign, &dx)?;
        kernels::binary_in_place(device.graph, device.program, Binary::Mul, &dx, &dy)?;
        threshold!(
            "model_gradient",
            count > 2048 && x.dtype() != DType::F32,
            count > 65504 && x.dtype() != DType::F32
        );
        Ok(vec![scaled(device, dx, f64::from(self.loss.factor) / count as f64, x.dtype())?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn attributes(&self) -> String {
        self.loss.attributes()
    }
}

/// For integer labels, a bool with a further last axis of classes that holds at each label. A label that is
/// neither a class nor ignored stops the run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OneHot {
    /// The number of classes.
    pub classes: usize,
    /// The label that holds for no class.
    pub ignore: Option<i64>,
}

impl Operator for OneHot {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [labels] = arity(inputs)?;
        require_type(labels.dtype.is_integer(), "the labels must be integers")?;
        Ok(vec![TensorType::new(DType::Bool, &[&labels.shape[..], &[self.classes]].concat())])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut labels = inputs[0].clone();
        if labels.dtype() == DType::U64 {
            // A huge label must not wrap into an ignored one.
            let most = device.graph.add_scalar(DType::U64, 2f64.powi(62))?;
            labels = kernels::binary(device.graph, device.program, Binary::Min, &labels, &most)?;
        }
        let labels = device.converted(labels, DType::I64)?;
        let (set, check) = (device.graph.add_compute_set("check labels"), Arc::new(self.clone()));
        for share in device.graph.shares(&labels)? {
            device.graph.bind_vertex(set, share.tile, &check, &[Binding::Share(&labels, &share)])?;
        }
        device.program.execute(set);
        // An ignored label may be a class, which then must match nothing.
        let class = |class| if Some(class) == self.ignore { i64::MIN } else { class };
        let classes = Array::new(&[self.classes], &(0..self.classes as i64).map(class).collect::<Vec<_>>())?;
        let classes = device.graph.add_constant("classes", &classes)?;
        device.graph.spread(&classes)?;
        let column = labels.reshape(&[labels.shape(), &[1]].concat())?;
        Ok(vec![kernels::binary(device.graph, device.program, Binary::Equal, &column, &classes)?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// Checks the labels.
impl Codelet for OneHot {
    fn name(&self) -> String {
        "check labels".into()
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::input("labels", DType::I64)]
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let valid = |label: i64| (0..self.classes as i64).contains(&label) || Some(label) == self.ignore;
        match fields.input::<i64>(0)?.iter().find(|&&label| !valid(label)) {
            Some(label) => {
                Err(Fault::new(format!("label {label} is out of range for {} classes", self.classes)))
            }
            None => Ok(()),
        }
    }
}

/// [`kernels::loss`] of outputs `[batch, classes]` against integer labels `[batch]`. It gives the loss of each row,
/// the deltas, and as a u32 scalar the number of rows whose first maximum is at the label.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowLoss {
    /// The loss.
    pub loss: Loss,
}

impl Operator for RowLoss {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [outputs, labels] = arity(inputs)?;
        floats::<1>(&[outputs])?;
        require_type(labels.dtype.is_integer(), "the labels must be integers")?;
        require(outputs.rank() == 2, || "the outputs must be [batch, classes]".into())?;
        has_shape("the labels", labels, &outputs.shape[..1])?;
        Ok(vec![outputs.with_shape(&labels.shape), outputs.clone(), TensorType::new(DType::U32, &[])])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let correct = device.graph.add_spread("correct", DType::U32, &[])?;
        kernels::fill(device.graph, device.program, &correct, 0.0)?;
        let scores =
            kernels::loss(device.graph, device.program, self.loss, &inputs[0], &inputs[1], Some(&correct))?;
        Ok(vec![scores.losses, scores.deltas, correct])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        if op.output_gradients()[1].is_some() {
            return Err(Error::unsupported("", "the deltas have no gradient"));
        }
        let (p, ty) = (op.inputs[0], model.ty(op.inputs[0])?);
        let dy = model.reshape(op.gradient(), &[ty.shape[0], 1])?;
        let dp = match self.loss {
            Loss::SumSquared => model.mul(dy, op.outputs[1])?,
            // These deltas belong to the logits, so the slope at the outputs is worked out afresh.
            Loss::CrossEntropy { .. } => {
                let one_hot = OneHot { classes: ty.shape[1], ignore: Some(MASKED_LABEL.into()) };
                let epsilon = ty.dtype.tiny().into();
                let (at_label, epsilon) =
                    (model.apply(one_hot, &op.inputs[1..])?, model.scalar(ty.dtype, epsilon)?);
                let (negated, guarded) = (model.unary(Unary::Neg, dy)?, model.add(p, epsilon)?);
                let slope = model.div(negated, guarded)?;
                model.gate(at_label, true, slope)?
            }
        };
        Ok(vec![Some(dp), None])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// The settings of a loss over classes. The default is the mean, with every class weighing 1.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ClassLoss {
    /// What becomes of the terms. The mean divides by the sum of the labels' weights.
    pub reduction: LossReduction,
    /// A weight for each class, `[classes]`.
    pub class_weights: Option<TensorId>,
    /// A label whose term and weight are 0.
    pub ignore: Option<i64>,
}

/// Losses. Those over classes take scores `[batch, classes, ...]` and integer labels `[batch, ...]`; a label
/// that is neither a class nor ignored stops the run.
impl Model {
    /// The L1 loss, whose terms are `factor * |x|`.
    pub fn l1_loss(&mut self, x: TensorId, factor: f32, reduction: LossReduction) -> Result<TensorId> {
        self.apply(L1 { factor, reduction }, &[x])
    }

    /// Scores `outputs`, `[batch, classes]`, as [`kernels::loss`] does. It gives the loss of each row, and as a u32
    /// scalar the number of rows whose first maximum is at the label. [`MASKED_LABEL`] leaves a row out.
    pub fn row_loss(
        &mut self,
        loss: Loss,
        outputs: TensorId,
        labels: TensorId,
    ) -> Result<(TensorId, TensorId)> {
        let scores = self.add_op(RowLoss { loss }, &[outputs, labels])?;
        Ok((scores[0], scores[2]))
    }

    /// The cross entropy of the softmax of `logits`.
    pub fn cross_entropy(
        &mut self,
        logits: TensorId,
        labels: TensorId,
        loss: &ClassLoss,
    ) -> Result<TensorId> {
        let log_probabilities = self.log_softmax(logits, 1)?;
        self.negative_log_likelihood(log_probabilities, labels, loss)
    }

    /// The loss whose terms are minus the log-probability of each label.
    pub fn negative_log_likelihood(
        &mut self,
        log_probabilities: TensorId,
        labels: TensorId,
        loss: &ClassLoss,
    ) -> Result<TensorId> {
        let scores = self.ty(log_probabilities)?;
        let classes = self.count_classes(log_probabilities, labels, loss)?;
        let last = scores.rank() - 1;
        let order: Vec<_> = [0].into_iter().chain(2..=last).chain([1]).collect();
        let rows = if last == 1 { log_probabilities } else { self.transpose(log_probabilities, &order)? };
        let at_label = self.apply(OneHot { classes, ignore: loss.ignore }, &[labels])?;
        // Selecting, unlike multiplying by 0, keeps out the infinities of other classes. The terms are f32 so
        // that a large batch does not overflow before it is divided.
        let pick = |model: &mut Self, values: TensorId| {
            let chosen = model.gate(at_label, true, values)?;
            let picked = model.reduce(Reduction::Sum, chosen, Some(&[last]), false)?;
            model.converted(picked, DType::F32)
        };
        let likelihoods = pick(self, rows)?;
        let mut terms = self.unary(Unary::Neg, likelihoods)?;
        let weights = loss.class_weights.map(|weights| pick(self, weights)).transpose()?;
        if let Some(weights) = weights {
            terms = self.mul(terms, weights)?;
        }
        if loss.reduction != LossReduction::None {
            terms = self.reduce(Reduction::Sum, terms, None, false)?;
        }
        if loss.reduction == LossReduction::Mean {
            let one = self.scalar(DType::F32, 1.0)?;
            let weights = weights.map_or_else(|| pick(self, one), Ok)?;
            let total = self.reduce(Reduction::Sum, weights, None, false)?;
            terms = self.div(terms, total)?;
        }
        self.converted(terms, scores.dtype)
    }

    fn count_classes(&self, scores: TensorId, labels: TensorId, loss: &ClassLoss) -> Result<usize> {
        let (ty, label_shape) = (self.ty(scores)?, self.shape(labels)?);
        let weights = loss.class_weights.map(|weights| self.ty(weights)).transpose()?;
        let cause = match &ty.shape[..] {
            _ if !ty.dtype.is_working_float() => "the scores must be f32, f16 or bf16".into(),
            [] | [_] => "the scores need a batch axis and a class axis".into(),
            [batch, _, rest @ ..] if label_shape != [&[*batch], rest].concat() => {
                "the labels must have the scores' shape without axis 1".into()
            }
            &[_, classes, ..] if weights.is_some_and(|weights| weights != ty.with_shape(&[classes])) => {
                format!("the class weights must be {} [{classes}]", ty.dtype)
            }
            &[_, classes, ..] => return Ok(classes),
        };
        Err(self.refuse("the loss", &[scores, labels], cause))
    }
}
