//! From a recipe to a model: the sources, the wiring, and the adapters that make any operand fit.

use std::collections::VecDeque;

use tilewright::kernels::{Binary, Reduction, Unary};
use tilewright::model::{Model, Padding, TensorId};
use tilewright::{Array, DType, Result};

use super::recipe::{MAX_ELEMENTS, Op, Operand, Recipe, Step};
use crate::data::{Data, Kind};
use crate::device::values;

/// A model without anchors, and what a property needs to run it.
pub(super) struct Built {
    pub(super) model: Model,
    pub(super) inputs: Vec<(TensorId, Array)>,
    /// The results that are anchored, or that no step reads.
    pub(super) outputs: Vec<TensorId>,
    /// The float weights.
    pub(super) weights: Vec<TensorId>,
    /// A scalar in f32 that weighs every element of the outputs differently, if the model is to have gradients.
    pub(super) loss: Option<TensorId>,
}

pub(super) struct Builder<'a> {
    pub(super) model: Model,
    pub(super) has_gradients: bool,
    recipe: &'a Recipe,
    leading: &'a [usize],
    inputs: Vec<(TensorId, Array)>,
    weights: Vec<TensorId>,
    /// The first input, then one for each step.
    results: Vec<TensorId>,
    read: Vec<TensorId>,
    /// Of the step that is being added.
    others: Operand,
    choices: VecDeque<usize>,
}

impl Recipe {
    /// The inputs' values have the `leading` axes of a step.
    pub(super) fn build(&self, has_gradients: bool, leading: &[usize]) -> Result<Built> {
        let mut builder = Builder {
            model: Model::new(),
            has_gradients,
            recipe: self,
            leading,
            inputs: Vec::new(),
            weights: Vec::new(),
            results: Vec::new(),
            read: Vec::new(),
            others: Operand::Input,
            choices: VecDeque::new(),
        };
        let mut first = builder.source(Operand::Input, values::dtype(self.dtype), &self.shape)?;
        if has_gradients {
            // With a weight ahead of them, all steps lie on the way of some gradient.
            let offset = builder.source(Operand::Weight, values::dtype(self.dtype), &self.shape)?;
            first = builder.model.add(first, offset)?;
        }
        builder.results.push(first);
        for (index, step) in self.steps.iter().enumerate() {
            let result = match step.op {
                Op::Repeat { steps, times, shared } => {
                    builder.repeat(index.saturating_sub(steps)..index, times, shared)
                }
                _ => builder.step(step, step.others),
            }?;
            builder.results.push(result);
        }

        let anchored = [false].into_iter().chain(self.steps.iter().map(|step| step.anchored));
        let last = builder.results[self.steps.len()];
        let mut outputs: Vec<TensorId> = (builder.results.iter().zip(anchored))
            .filter(|&(result, anchored)| anchored || *result == last || !builder.read.contains(result))
            .map(|(&result, _)| result)
            .collect();
        outputs.sort();
        outputs.dedup();
        let loss = has_gradients.then(|| builder.loss(first, &outputs)).transpose()?;
        let Builder { model, inputs, mut weights, .. } = builder;
        weights.retain(|weight| model.tensors()[weight.index()].dtype().is_float());
        Ok(Built { model, inputs, outputs, weights, loss })
    }
}

/// Wiring.
impl Builder<'_> {
    fn step(&mut self, step: &Step, others: Operand) -> Result<TensorId> {
        (self.others, self.choices) = (others, step.choices.iter().copied().collect());
        let x = self.result(step.back);
        let x = self.small(x)?;
        self.add(step.op, x)
    }

    /// Each round sees the same results before the block, but for the latest, which is the last round's.
    fn repeat(&mut self, block: std::ops::Range<usize>, times: usize, shared: bool) -> Result<TensorId> {
        let (all, like) = (self.results.clone(), self.results[block.start]);
        let mut latest = self.result(0);
        for _ in 0..times {
            self.results.truncate(block.start);
            latest = self.fitted(latest, self.dtype(like), &self.shape(like))?;
            self.results.push(latest);
            for step in &self.recipe.steps[block.clone()] {
                latest = match (step.op, step.others) {
                    (Op::Repeat { .. }, _) => latest,
                    (_, Operand::Weight) if shared => self.step(step, Operand::SharedWeight)?,
                    _ => self.step(step, step.others)?,
                };
                self.results.push(latest);
            }
        }
        self.results = all;
        Ok(latest)
    }

    fn loss(&mut self, first: TensorId, outputs: &[TensorId]) -> Result<TensorId> {
        // Integers may cut every other path to a weight, and training refuses a loss that depends on none.
        let first = self.model.cast(first, DType::F32)?;
        let mut total = self.model.reduce(Reduction::Sum, first, None, false)?;
        for &output in outputs {
            let (output, shape) = (self.floats(output)?, self.shape(output));
            let name = format!("factors {}", output.index());
            let factors = values::generate(Data::new(Kind::Unit, 0), &name, &shape, self.dtype(output));
            let factors = self.model.constant(&factors)?;
            let terms = self.model.mul(output, factors)?;
            let terms = self.typed(terms, DType::F32)?;
            let sum = self.model.reduce(Reduction::Sum, terms, None, false)?;
            total = self.model.add(total, sum)?;
        }
        Ok(total)
    }

    fn result(&mut self, back: usize) -> TensorId {
        let result = self.results[(self.results.len() - 1).saturating_sub(back)];
        self.read.push(result);
        result
    }

    /// The step's next choice, which is below `count` unless that is 0.
    pub(super) fn choose(&mut self, count: usize) -> usize {
        self.choices.pop_front().unwrap_or(0) % count.max(1)
    }

    pub(super) fn flag(&mut self) -> bool {
        self.choose(2) == 1
    }

    pub(super) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.choose(options.len())]
    }

    /// A further operand of the step.
    pub(super) fn other(&mut self, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let existing = match self.others {
            Operand::Result(back) => Some(self.result(back)),
            Operand::SharedWeight => {
                let fits =
                    |weight: &&TensorId| self.dtype(**weight) == dtype && self.shape(**weight) == shape;
                self.weights.iter().find(fits).or(self.weights.first()).copied()
            }
            Operand::Input | Operand::Weight | Operand::Constant => None,
        };
        match existing {
            Some(tensor) => self.fitted(tensor, dtype, shape),
            None => self.source(self.others, dtype, shape),
        }
    }

    /// Integers from `low` to `high`, which are a constant if the step's other operands are, and else an input.
    pub(super) fn indices(&mut self, shape: &[usize], low: i64, high: i64) -> Result<TensorId> {
        let (name, dtype) = (self.source_name("indices"), self.pick(&[DType::I64, DType::I32]));
        let kind = if matches!(self.others, Operand::Constant) { Operand::Constant } else { Operand::Input };
        let data = self.recipe.data;
        self.source_of(kind, &name, shape, |shape| {
            values::from_integers(&data.integers(&name, shape, low, high), dtype)
        })
    }

    fn source(&mut self, kind: Operand, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let (name, data) =
            (self.source_name(if matches!(kind, Operand::Input) { "x" } else { "w" }), self.recipe.data);
        self.source_of(kind, &name, shape, |shape| values::generate(data, &name, shape, dtype))
    }

    fn source_name(&self, stem: &str) -> String {
        format!("{stem}{}", self.model.tensors().len())
    }

    fn source_of(
        &mut self,
        kind: Operand,
        name: &str,
        shape: &[usize],
        values: impl Fn(&[usize]) -> Array,
    ) -> Result<TensorId> {
        match kind {
            Operand::Constant => self.model.constant(&values(shape)),
            Operand::Input => {
                let values = values(&[self.leading, shape].concat());
                let input = self.model.input(name, values.dtype(), shape)?;
                self.inputs.push((input, values));
                Ok(input)
            }
            _ => self.model.weight(name, &values(shape)).inspect(|&weight| self.weights.push(weight)),
        }
    }
}

/// Adapters. Each gives the tensor itself if it fits already.
impl Builder<'_> {
    pub(super) fn shape(&self, x: TensorId) -> Vec<usize> {
        self.model.tensors()[x.index()].shape().to_vec()
    }

    pub(super) fn dtype(&self, x: TensorId) -> DType {
        self.model.tensors()[x.index()].dtype()
    }

    pub(super) fn typed(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        if self.dtype(x) == dtype { Ok(x) } else { self.model.cast(x, dtype) }
    }

    pub(super) fn floats(&mut self, x: TensorId) -> Result<TensorId> {
        if self.dtype(x).is_float() { Ok(x) } else { self.model.cast(x, values::dtype(self.recipe.dtype)) }
    }

    /// With at least one axis.
    pub(super) fn ranked(&mut self, x: TensorId) -> Result<TensorId> {
        if self.shape(x).is_empty() { self.model.reshape(x, &[1]) } else { Ok(x) }
    }

    /// Floats from a half upwards, unless the recipe is wild.
    pub(super) fn positive(&mut self, x: TensorId) -> Result<TensorId> {
        if self.recipe.wild || !self.dtype(x).is_float() {
            return Ok(x);
        }
        let (size, half) = (self.model.unary(Unary::Abs, x)?, self.model.scalar(self.dtype(x), 0.5)?);
        self.model.binary(Binary::Add, size, half)
    }

    /// The elements in row-major order, cut short or repeated to fill `shape`.
    pub(super) fn fitted(&mut self, x: TensorId, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let mut x = self.typed(x, dtype)?;
        let [has, needs] = [&self.shape(x)[..], shape].map(|shape| shape.iter().product::<usize>());
        if has == 0 && needs > 0 {
            return self.source(Operand::Weight, dtype, shape);
        }
        if has != needs {
            x = self.model.reshape(x, &[has])?;
            x = match needs.checked_sub(has) {
                Some(more) => self.model.pad(x, &[(0, more)], Padding::Wrap)?,
                None => self.model.slice(x, 0, 0..needs)?,
            };
        }
        if self.shape(x) == shape { Ok(x) } else { self.model.reshape(x, shape) }
    }

    fn small(&mut self, mut x: TensorId) -> Result<TensorId> {
        let mut shape = self.shape(x);
        crate::strategy::fit(&mut shape, MAX_ELEMENTS);
        for (axis, len) in shape.into_iter().enumerate() {
            if len < self.shape(x)[axis] {
                x = self.model.slice(x, axis, 0..len)?;
            }
        }
        Ok(x)
    }
}
