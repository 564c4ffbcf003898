//! Random draws. Each tile draws its elements in order from its first worker's generator, one output for each.

mod state;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use state::{add_generator_state, load_generators, save_generators, seed_generators};

use super::lanes::{CHUNK, Lane, NumbersMut};
use super::operands::{check_float, check_operand, pieces};
use super::passes::pass_room;
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::{DType, Kind, Rounding, math};
use crate::target::Target;
use crate::threshold::threshold;

/// What [`random`] draws. Results in f16 and bf16 are rounded to nearest, whatever the engine's rounding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the parameters have their usual meanings")]
pub enum Distribution {
    /// Uniform in the closed interval, for floats and for integers of up to 32 bits. Floats take 24 bits of the output.
    Uniform { low: f64, high: f64 },
    /// Nearly normal, for floats: twelve 5-bit fields of the output are summed, so the result is a multiple of
    /// 1/32 deviations, and within 5.8125 of them.
    Normal { mean: f32, deviation: f32 },
    /// 1 with this probability, and else 0, in any type.
    Bernoulli { probability: f64 },
}

/// Which generators a draw uses.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Randomness<'a> {
    /// The workers' live generators, which stay advanced, so later draws and stochastic roundings change. The
    /// result is laid out like the reference, and depends on that layout.
    Live,
    /// Generators seeded for this draw alone, as by [`seed_generators`]; the live ones are untouched. The result
    /// depends only on these, the shape, the type and the target.
    Seeded {
        /// A u32 `[2]`, low half first.
        seed: &'a Tensor,
        /// Tells apart the draws that share a seed.
        modifier: u32,
    },
}

/// A tensor of random values with the shape of `reference`, whose values are not read.
pub fn random(
    graph: &mut Graph,
    program: &mut Program,
    distribution: Distribution,
    dtype: DType,
    reference: &Tensor,
    randomness: Randomness,
) -> Result<Tensor> {
    let name = format!("{distribution:?}");
    let sampler = match distribution {
        Distribution::Uniform { low, high } => uniform(&name, dtype, low, high)?,
        Distribution::Normal { mean, deviation } => {
            check_float(&name, dtype)?;
            if !(mean.is_finite() && deviation.is_finite() && deviation >= 0.0) {
                return Err(Error::invalid(name, "both must be finite, and the deviation not negative"));
            }
            Sampler::Normal { mean, deviation }
        }
        Distribution::Bernoulli { probability } => Sampler::Bernoulli(threshold(&name, probability)?),
    };
    draw(graph, program, sampler, dtype, reference, randomness)
}

/// Keeps each element of `x` with probability `keep`, times `1 / keep`, and makes the others 0. It keeps those
/// where a Bernoulli draw of the same type and randomness gives 1, so a second call with the same seed serves for
/// the gradient. Results in f16 and bf16 are rounded to nearest.
pub fn dropout(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    keep: f64,
    randomness: Randomness,
) -> Result<Tensor> {
    check_float("dropout", x.dtype())?;
    let sampler = Sampler::Dropout { threshold: threshold("dropout", keep)?, scale: (1.0 / keep) as f32 };
    draw(graph, program, sampler, x.dtype(), x, randomness)
}

/// The number of 32-bit values that count as a success.
fn threshold(what: &str, probability: f64) -> Result<u64> {
    if !(0.0..=1.0).contains(&probability) {
        return Err(Error::invalid(what, format!("{probability} is not a probability")));
    }
    Ok((probability * 4_294_967_296.0).round() as u64)
}

fn uniform(what: &str, dtype: DType, low: f64, high: f64) -> Result<Sampler> {
    dtype.check_computable(what)?;
    let [least, greatest] = match dtype.format().kind {
        Kind::Single | Kind::Narrow(_) => [-dtype.largest(), dtype.largest()],
        Kind::Integer(integer) if integer.bits <= 32 => integer.limits().map(|limit| limit as f64),
        Kind::Integer(_) | Kind::Bool | Kind::Double => {
            return Err(Error::dtype(what, format!("it is not defined on {dtype}")));
        }
    };
    // The ends move inwards to values of the type, so that rounding cannot leave the interval.
    let (first, last) = (at_least(dtype, low), -at_least(dtype, -high));
    if !(least <= low && high <= greatest && first <= last) {
        return Err(Error::invalid(what, format!("the interval is empty in {dtype}, or leaves its range")));
    }
    Ok(match dtype.is_float() {
        true => Sampler::Floats { low: first as f32, high: last as f32 },
        false => Sampler::Integers { low: first as i64, count: (last - first) as u64 + 1 },
    })
}

fn at_least(dtype: DType, x: f64) -> f64 {
    if !dtype.is_float() {
        return x.ceil();
    }
    let single = if f64::from(x as f32) < x { (x as f32).next_up() } else { x as f32 };
    let Some(narrow) = dtype.narrow().map(|narrow| narrow.encoding) else { return single.into() };
    let nearest = narrow.nearest(single);
    let code =
        if narrow.decode(nearest) < single { narrow.of_rank(narrow.rank(nearest) + 1) } else { nearest };
    narrow.decode(code).into()
}

fn draw(
    graph: &mut Graph,
    program: &mut Program,
    sampler: Sampler,
    dtype: DType,
    reference: &Tensor,
    randomness: Randomness,
) -> Result<Tensor> {
    threshold!("random", [reference.len()] > u16::MAX);
    let name = sampler.name();
    let (result, seed, modifier) = match randomness {
        Randomness::Live => (graph.add_like(name, dtype, reference)?, None, None),
        Randomness::Seeded { seed, modifier } => {
            check_operand(name, "the seed", seed, DType::U32, &[2])?;
            let result = graph.add_variable(name, dtype, reference.shape())?;
            graph.map_linearly(&result)?;
            (result, Some(seed), Some(modifier))
        }
    };
    // Passes would change the draws. So an input that a tile has no room to receive is copied into the result first.
    let (shares, room) = (graph.shares(&result)?, pass_room(graph, &[reference, &result]));
    let in_place = sampler.has_input()
        && shares.iter().any(|share| share.len * dtype.size() > room)
        && !graph.lie_alike(reference, &result);
    threshold!("random", in_place);
    if in_place {
        program.copy(reference, &result)?;
    }
    let (set, codelet) = (graph.add_compute_set(name), Arc::new(Draw { sampler, dtype, modifier, in_place }));
    for share in shares {
        let parts = DrawFields {
            out: Binding::Share(&result, &share),
            x: (sampler.has_input() && !in_place).then_some(Binding::Share(reference, &share)),
            seed: seed.map(Binding::Whole),
        };
        graph.bind_named(set, share.tile, &codelet, parts)?;
    }
    program.execute(set);
    Ok(result)
}

/// Turns one output of a generator into one value.
#[derive(Clone, Copy)]
enum Sampler {
    Floats { low: f32, high: f32 },
    Integers { low: i64, count: u64 },
    Normal { mean: f32, deviation: f32 },
    Bernoulli(u64),
    Dropout { threshold: u64, scale: f32 },
}

impl Sampler {
    fn name(self) -> &'static str {
        match self {
            Self::Floats { .. } | Self::Integers { .. } => "uniform",
            Self::Normal { .. } => "normal",
            Self::Bernoulli(_) => "bernoulli",
            Self::Dropout { .. } => "dropout",
        }
    }

    fn has_input(self) -> bool {
        matches!(self, Self::Dropout { .. })
    }

    fn float(self, bits: u64, input: f32) -> f32 {
        match self {
            Self::Floats { low, high } => {
                let along = (bits >> 40) as f32 / 16_777_215.0;
                math::clamp(along.mul_add(high, (1.0 - along) * low), low, high)
            }
            Self::Normal { mean, deviation } => {
                let sum: u64 = (0..12).map(|field| bits >> (5 * field) & 31).sum();
                ((sum as f32 - 186.0) / 32.0).mul_add(deviation, mean)
            }
            Self::Dropout { threshold, scale } if bits >> 32 < threshold => input * scale,
            _ => self.integer(bits) as f32,
        }
    }

    fn integer(self, bits: u64) -> i64 {
        match self {
            Self::Integers { low, count } => low + ((u128::from(bits) * u128::from(count)) >> 64) as i64,
            Self::Bernoulli(threshold) => i64::from(bits >> 32 < threshold),
            _ => 0,
        }
    }
}

struct Draw {
    sampler: Sampler,
    dtype: DType,
    /// Set if the draw has a seed.
    modifier: Option<u32>,
    /// Whether the output starts as the input.
    in_place: bool,
}

signature! {
    struct DrawFields for Draw(self) {
        out: result(self.dtype, self.in_place),
        x: input(self.dtype) if self.sampler.has_input() && !self.in_place,
        seed: input(DType::U32) if self.modifier.is_some(),
    }
}

impl Codelet for Draw {
    fn name(&self) -> String {
        format!("{}<{}>", self.sampler.name(), self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let mut out = NumbersMut::of(fields, field.out)?;
        let input = field.x.map(|at| fields.floats(at)).transpose()?;
        let mut generator = match field.seed.zip(self.modifier) {
            Some((seed, modifier)) => state::seeded(fields.input(seed)?, modifier, worker),
            None => worker.generator.clone(),
        };
        worker.rounding = Rounding::Nearest;
        let staging = fields.staging();
        threshold!("random", out.current().len() > CHUNK, out.current().len() > CHUNK && input.is_some());
        threshold!("random", self.modifier.is_some() && worker.tile.index() > u8::MAX.into());
        for range in pieces(out.current().len(), CHUNK) {
            if self.dtype.is_float() {
                let values = &mut staging[..range.len()];
                input.inspect(|input| input.read(range.start, values));
                if self.in_place {
                    f32::read(&out.current(), range.start, values);
                }
                values.iter_mut().for_each(|value| *value = self.sampler.float(generator.next_u64(), *value));
                f32::write(&mut out, range.start, values, worker);
            } else {
                let values = &mut i64::buffers(staging)[..range.len()];
                values.fill_with(|| self.sampler.integer(generator.next_u64()));
                i64::write(&mut out, range.start, values, worker);
            }
        }
        if self.modifier.is_none() {
            worker.generator = generator;
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        2 * lengths[self.positions().out].div_ceil(target.vector_width(self.dtype)) as u64
            + if self.modifier.is_some() { 120 } else { 0 }
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
