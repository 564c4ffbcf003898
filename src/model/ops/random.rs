//! Random ops. Each reads a seed of its own, so it leaves the workers' generators alone and can be repeated.

use super::rules::{arity, floats, require, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Distribution, Randomness};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::{Array, DType};
use crate::threshold::threshold;

/// What each micro-batch adds to the seed's low half, and each random op to its high half. Being odd, they
/// reach every value before they repeat; being large, they keep clear of the replica index, which is added to both.
const MICRO_BATCH_STRIDE: u32 = 0x9e37_79b9;
const OP_STRIDE: u32 = 0x85eb_ca6b;

pub(in crate::model) fn seed_type() -> TensorType {
    TensorType::new(DType::U32, &[2])
}

fn check_seed(seed: &TensorType) -> Result<()> {
    require_type(*seed == seed_type(), "the seed must be u32 [2]")
}

/// Keeps each element of the first input with a probability, divides it by that, and makes the others 0. The
/// second input is the seed, u32 `[2]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dropout {
    /// The probability of keeping an element.
    pub keep: f64,
}

impl Operator for Dropout {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, seed] = arity(inputs)?;
        floats::<1>(&[x])?;
        check_seed(seed)?;
        require((0.0..=1.0).contains(&self.keep), || format!("{} is not a probability", self.keep))?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let randomness = Randomness::Seeded { seed: &inputs[1], modifier: 1 };
        Ok(vec![kernels::dropout(device.graph, device.program, &inputs[0], self.keep, randomness)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(self.clone(), &[op.gradient(), op.inputs[1]]))
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// Random values. The input is the seed, u32 `[2]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Random {
    /// What is drawn.
    pub distribution: Distribution,
    /// The output's type.
    pub output: TensorType,
}

impl Operator for Random {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [seed] = arity(inputs)?;
        check_seed(seed)?;
        Ok(vec![self.output.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (seed, TensorType { dtype, shape }) = (&inputs[0], &self.output);
        let (reference, randomness) =
            (seed.index(0, 0)?.broadcast(shape)?, Randomness::Seeded { seed, modifier: 1 });
        Ok(vec![kernels::random(
            device.graph,
            device.program,
            self.distribution,
            *dtype,
            &reference,
            randomness,
        )?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn attributes(&self) -> String {
        format!("{:?}", self.distribution)
    }
}

/// Random ops. Their values follow from the session's seed, and differ between ops, replicas and micro-batches.
impl Model {
    /// Keeps each element of `x` with probability `keep`, divided by `keep`, and makes the others 0.
    pub fn dropout(&mut self, x: TensorId, keep: f64) -> Result<TensorId> {
        let seed = self.own_seed()?;
        self.apply(Dropout { keep }, &[x, seed])
    }

    /// A tensor of random values.
    pub fn random(&mut self, distribution: Distribution, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        let seed = self.own_seed()?;
        self.apply(Random { distribution, output: TensorType::new(dtype, shape) }, &[seed])
    }

    /// [`Model::random`], with a `label` in place of the op's number if there is one. Ops with equal labels draw alike.
    pub(crate) fn labelled_random(
        &mut self,
        distribution: Distribution,
        output: TensorType,
        label: Option<u32>,
    ) -> Result<TensorId> {
        // Half a turn of the low word keeps labels apart from ops' numbers.
        let seed = match label {
            Some(label) => {
                self.random_ops += 1;
                self.seed_at([u32::MAX / 2, label.wrapping_mul(OP_STRIDE)])?
            }
            None => self.own_seed()?,
        };
        self.apply(Random { distribution, output }, &[seed])
    }

    /// A seed for one more op. As a tensor rather than an attribute, it lets random ops share code.
    fn own_seed(&mut self) -> Result<TensorId> {
        self.random_ops += 1;
        threshold!("model_session", [self.random_ops] > u8::MAX);
        self.seed_at([0, self.random_ops.wrapping_mul(OP_STRIDE)])
    }

    fn seed_at(&mut self, offset: [u32; 2]) -> Result<TensorId> {
        let seed = self.seed_state()?;
        let offset = self.constant(&Array::new(&[2], &offset)?)?;
        self.add(seed, offset)
    }

    /// The seed that all random ops start from. In a body it is a parameter.
    pub(super) fn seed_state(&mut self) -> Result<TensorId> {
        let seed = self.seed.map_or_else(|| self.add_state("seed".into(), seed_type(), None), Ok)?;
        Ok(*self.seed.insert(seed))
    }

    /// In a loop's body, the seed moved on. Each loop has a stride of its own, so that the trips of nested loops do not
    /// repeat each other's seeds.
    pub(super) fn seed_of_next_trip(&mut self) -> Result<TensorId> {
        let seed = self.seed_state()?;
        self.random_ops += 1;
        let odd = 2 * self.random_ops + 1;
        let stride = [OP_STRIDE.wrapping_pow(odd), MICRO_BATCH_STRIDE.wrapping_pow(odd)];
        let stride = self.constant(&Array::new(&[2], &stride)?)?;
        self.add(seed, stride)
    }

    /// Moves the seed on after each micro-batch, if an op or an anchor reads it.
    pub(in crate::model) fn advance_seed(&mut self) -> Result<()> {
        let is_read = |seed: &TensorId| {
            self.ops().any(|op| op.inputs.contains(seed))
                || self.anchors.iter().any(|(tensor, _)| tensor == seed)
        };
        if let Some(seed) = self.seed.filter(is_read) {
            let stride = self.constant(&Array::new(&[2], &[MICRO_BATCH_STRIDE, 0])?)?;
            self.apply(super::Accumulate, &[seed, stride])?;
        }
        Ok(())
    }
}
