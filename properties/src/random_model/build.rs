//! From a recipe to a model: the wiring of its steps, and the choices and operands that their forms take.

use std::collections::VecDeque;

use tilewright::kernels::Reduction;
use tilewright::model::{Model, TensorId};
use tilewright::{Array, DType, Result};

use super::recipe::{Op, Operand, Recipe, Step, Wiring};
use crate::Float;
use crate::data::{Data, Kind};
use crate::device::{Layout, values};
use crate::ops::Placement;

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

/// What a [form](crate::ops::Form) adds its op with. All that its methods add to a model is frozen, as forms are.
pub(crate) struct Builder {
    pub(crate) model: Model,
    /// Whether the model will be differentiated, so that a form must keep floats from an op that has no gradient.
    pub(crate) has_gradients: bool,
    /// As a [recipe's](Recipe::wild).
    pub(super) wild: bool,
    /// What integers become where floats are needed.
    pub(super) float: Float,
    pub(super) data: Data,
    /// For a model of one op, the layouts of its operands in turn, if they are to have any.
    layouts: Option<Vec<Layout>>,
    /// The axes of a step, which the inputs' values have first.
    leading: Vec<usize>,
    inputs: Vec<(TensorId, Array)>,
    weights: Vec<TensorId>,
    /// The first input, then one for each step.
    results: Vec<TensorId>,
    read: Vec<TensorId>,
    /// Of the step that is being added.
    others: Operand,
    choices: VecDeque<usize>,
}

/// Where some ops are to run, and whether they are to be recomputed.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) chip: Option<usize>,
    pub(super) recomputed: bool,
}

impl Recipe {
    /// The inputs' values have the `leading` axes of a step.
    pub(super) fn build(&self, has_gradients: bool, leading: &[usize]) -> Result<Built> {
        self.build_marked(has_gradients, leading, &|_| Mark::default())
    }

    /// Likewise, with a mark on the ops of each step.
    pub(super) fn build_marked(
        &self,
        has_gradients: bool,
        leading: &[usize],
        marks: &dyn Fn(usize) -> Mark,
    ) -> Result<Built> {
        let mut builder = Builder::new(self.dtype, self.data);
        (builder.has_gradients, builder.wild, builder.leading) = (has_gradients, self.wild, leading.to_vec());
        let mut first = builder.source(Operand::Input, values::dtype(self.dtype), &self.shape)?;
        if has_gradients {
            // With a weight ahead of them, all steps lie on the way of some gradient.
            let offset = builder.source(Operand::Weight, values::dtype(self.dtype), &self.shape)?;
            first = builder.model.add(first, offset)?;
        }
        builder.results.push(first);
        for (index, step) in self.steps.iter().enumerate() {
            let result = builder.marked(marks(index), |builder| match step.op {
                Op::Wiring(Wiring::Repeat { steps, times, shared }) => {
                    builder.repeat(&self.steps, index.saturating_sub(steps)..index, times, shared)
                }
                _ => builder.step(step, step.others),
            })?;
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
        Ok(builder.finish(outputs, loss))
    }
}

/// Wiring.
impl Builder {
    fn new(float: Float, data: Data) -> Self {
        Self {
            model: Model::new(),
            has_gradients: false,
            wild: false,
            float,
            data,
            layouts: None,
            leading: Vec::new(),
            inputs: Vec::new(),
            weights: Vec::new(),
            results: Vec::new(),
            read: Vec::new(),
            others: Operand::Input,
            choices: VecDeque::new(),
        }
    }

    /// A builder whose operands are all inputs, and whose adapters make a new one rather than add ops.
    pub(super) fn for_one_op(dtype: DType, data: Data, choices: &[usize], layouts: Vec<Layout>) -> Self {
        let (float, choices) =
            (values::float(dtype).unwrap_or_default().of_product(), choices.iter().copied().collect());
        Self { choices, layouts: Some(layouts), ..Self::new(float, data) }
    }

    /// A builder whose further operands are all new weights.
    pub(super) fn for_layers(float: Float, data: Data, has_gradients: bool) -> Self {
        Self { has_gradients, others: Operand::Weight, ..Self::new(float, data) }
    }

    fn marked<T>(&mut self, mark: Mark, add: impl FnOnce(&mut Self) -> T) -> T {
        let mut model = std::mem::take(&mut self.model);
        let lent = |model: &mut Model| {
            std::mem::swap(model, &mut self.model);
            let added = add(self);
            std::mem::swap(model, &mut self.model);
            added
        };
        let placed = |model: &mut Model| match mark.chip {
            Some(chip) => model.on_chip(chip, lent),
            None => lent(model),
        };
        let added = if mark.recomputed { model.recomputed(placed) } else { placed(&mut model) };
        self.model = model;
        added
    }

    pub(super) fn with_choices<T>(&mut self, choices: &[usize], add: impl FnOnce(&mut Self) -> T) -> T {
        self.choices = choices.iter().copied().collect();
        let added = add(self);
        self.choices.clear();
        added
    }

    pub(crate) fn is_for_one_op(&self) -> bool {
        self.layouts.is_some()
    }

    pub(super) fn float_operands(&self) -> Vec<TensorId> {
        self.inputs.iter().map(|&(input, _)| input).filter(|&input| self.dtype(input).is_float()).collect()
    }

    pub(super) fn finish(self, outputs: Vec<TensorId>, loss: Option<TensorId>) -> Built {
        let Self { model, inputs, mut weights, .. } = self;
        weights.retain(|weight| model.tensors()[weight.index()].dtype().is_float());
        Built { model, inputs, outputs, weights, loss }
    }

    fn step(&mut self, step: &Step, others: Operand) -> Result<TensorId> {
        (self.others, self.choices) = (others, step.choices.iter().copied().collect());
        let x = self.result(step.back);
        let x = self.small(x)?;
        match &step.op {
            Op::Form(form) => form.add(self, x),
            Op::Wiring(Wiring::Source) => self.other(self.dtype(x), &self.shape(x)),
            Op::Wiring(Wiring::Repeat { .. }) => unreachable!("a repeat is taken apart into its steps"),
        }
    }

    /// Each round sees the same results before the block, but for the latest, which is the last round's.
    fn repeat(
        &mut self,
        steps: &[Step],
        block: std::ops::Range<usize>,
        times: usize,
        shared: bool,
    ) -> Result<TensorId> {
        let (all, like) = (self.results.clone(), self.results[block.start]);
        let mut latest = self.result(0);
        for _ in 0..times {
            self.results.truncate(block.start);
            latest = self.fitted(latest, self.dtype(like), &self.shape(like))?;
            self.results.push(latest);
            for step in &steps[block.clone()] {
                latest = match (&step.op, step.others) {
                    (Op::Wiring(Wiring::Repeat { .. }), _) => latest,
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
            let output = self.floats(output)?;
            let sum = self.weighed_sum(output)?;
            total = self.model.add(total, sum)?;
        }
        Ok(total)
    }

    /// A scalar in f32 that weighs each of these floats differently.
    pub(super) fn weighed_sum(&mut self, x: TensorId) -> Result<TensorId> {
        let name = format!("factors {}", x.index());
        let factors = values::generate(Data::new(Kind::Unit, 0), &name, &self.shape(x), self.dtype(x));
        let factors = self.model.constant(&factors)?;
        let terms = self.model.mul(x, factors)?;
        let terms = self.cast_if_needed(terms, DType::F32)?;
        self.model.reduce(Reduction::Sum, terms, None, false)
    }

    fn result(&mut self, back: usize) -> TensorId {
        let result = self.results[(self.results.len() - 1).saturating_sub(back)];
        self.read.push(result);
        result
    }
}

/// Choices and further operands.
impl Builder {
    /// The step's next choice, which is below `count` unless that is 0.
    pub(crate) fn choose(&mut self, count: usize) -> usize {
        self.choices.pop_front().unwrap_or(0) % count.max(1)
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.choose(2) == 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.choose(options.len())]
    }

    pub(crate) fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        std::iter::from_fn(|| (!items.is_empty()).then(|| items.remove(self.choose(items.len())))).collect()
    }

    /// A further operand that broadcasts to the shape of `x`.
    pub(crate) fn stretching(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        let mut shape = self.shape(x);
        if self.choose(3) == 2 {
            shape.drain(..self.choose(shape.len() + 1));
            shape.iter_mut().for_each(|len| *len = self.pick(&[*len, *len, 1]));
        }
        self.other(dtype, &shape)
    }

    /// A further operand of the step.
    pub(crate) fn other(&mut self, dtype: DType, shape: &[usize]) -> Result<TensorId> {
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
    pub(crate) fn indices(&mut self, shape: &[usize], low: i64, high: i64) -> Result<TensorId> {
        let (name, dtype) = (self.source_name("indices"), self.pick(&[DType::I64, DType::I32]));
        let kind = if matches!(self.others, Operand::Constant) { Operand::Constant } else { Operand::Input };
        let data = self.data;
        self.source_of(kind, &name, shape, |shape| {
            values::from_integers(&data.integers(&name, shape, low, high), dtype)
        })
    }

    pub(super) fn source(&mut self, kind: Operand, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let (name, data) =
            (self.source_name(if matches!(kind, Operand::Input) { "x" } else { "w" }), self.data);
        self.source_of(kind, &name, shape, |shape| values::generate(data, &name, shape, dtype))
    }

    pub(super) fn source_name(&self, stem: &str) -> String {
        format!("{stem}{}", self.model.tensors().len())
    }

    pub(super) fn source_of(
        &mut self,
        kind: Operand,
        name: &str,
        shape: &[usize],
        values: impl Fn(&[usize]) -> Array,
    ) -> Result<TensorId> {
        match kind {
            Operand::Constant => self.model.constant(&values(shape)),
            Operand::Input => {
                let values = values(&[&self.leading, shape].concat());
                let input = self.model.input(name, values.dtype(), shape)?;
                self.inputs.push((input, values));
                self.placed(input)
            }
            _ => self.model.weight(name, &values(shape)).inspect(|&weight| self.weights.push(weight)),
        }
    }

    fn placed(&mut self, input: TensorId) -> Result<TensorId> {
        match self.layouts.iter().flatten().cycle().nth(self.inputs.len() - 1) {
            None => Ok(input),
            // Through a view, the op creates the input as it likes.
            Some(Layout::Preferred) => self.model.identity(input),
            Some(&layout) => Ok(self.model.custom(Placement { layout }, &[input])?[0]),
        }
    }
}
