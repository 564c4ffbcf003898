//! A model on a device.

use std::collections::HashMap;
use std::fmt;

use super::fit::{Fitted, fit};
use super::lower::{Compiled, anchor_stream, host_name, state_name};
use super::passes::Readback;
use super::replicas::Class;
use super::{Origin, Plan, TensorId, TensorInfo};
use crate::error::{Error, Result};
use crate::graph::check_array;
use crate::numeric::{Array, Generator};
use crate::sim::{Engine, Profile, Sink, Source};
use crate::target::TileId;
use crate::threshold::threshold;

/// A compiled model, loaded on its replicas. Weights, optimiser state and generators last from step to step.
pub struct Session {
    pub(super) plan: Plan,
    pub(super) compiled: Compiled,
    pub(super) engine: Engine,
}

/// The anchors of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outputs(HashMap<TensorId, Array>);

impl Outputs {
    /// The values of an anchored tensor, in the shape that its [`Anchor`](super::Anchor) gives.
    pub fn get(&self, tensor: TensorId) -> Result<&Array> {
        self.0.get(&tensor).ok_or_else(|| Error::Unknown { kind: "anchor", name: format!("{tensor:?}") })
    }
}

/// `leading` without its axes of length 1, and then `shape`.
fn squeezed(leading: &[usize], shape: &[usize]) -> Vec<usize> {
    leading.iter().filter(|&&len| len != 1).chain(shape).copied().collect()
}

impl Session {
    /// Compiles a plan and loads it.
    pub(super) fn load(plan: Plan) -> Result<Self> {
        let engine_options = plan.options.engine;
        let Fitted { compiled, plan: changed } = fit(&plan)?;
        let plan = changed.unwrap_or(plan);
        let engine = Engine::with_options(&compiled.executable, engine_options)?;
        let mut session = Self { plan, compiled, engine };
        session.set_seed(engine_options.seed)?;
        Ok(session)
    }

    /// Runs one step: `B` batches of `A` micro-batches on each of `R` replicas.
    ///
    /// Each input is given as `[B, A, R, ...]`, and a broadcast input as `[B, A, ...]`. Those of the leading axes
    /// that have length 1 may be left out, all together. An input that nothing reads need not be given.
    pub fn run(&mut self, inputs: &[(TensorId, Array)]) -> Result<Outputs> {
        let mut given = HashMap::new();
        for (tensor, values) in inputs {
            let info = self.plan.model.tensor(*tensor)?;
            self.check_input(info, values)?;
            if given.insert(*tensor, values).is_some() {
                return Err(Error::invalid(format!("input '{}'", info.label()), "it is given twice"));
            }
        }
        for &input in &self.compiled.streamed {
            let info = self.plan.model.info(input);
            let missing =
                || Error::invalid(format!("input '{}'", info.label()), "no values are given for it");
            let source = Source::circular(given.get(&input).ok_or_else(missing)?);
            self.engine.connect_input(info.name().unwrap_or_default(), source)?;
        }
        for Readback { anchor, counts, .. } in &self.plan.readbacks {
            self.engine
                .connect_output(&anchor_stream(&self.plan, *anchor), Sink::circular(counts[0] * counts[1]))?;
        }
        self.engine.run(0)?;
        let outputs =
            self.plan.readbacks.iter().map(|readback| Ok((readback.anchor, self.received(readback)?)));
        outputs.collect::<Result<_>>().map(Outputs)
    }

    /// A weight's values on replica 0. This also reads an optimiser's state.
    pub fn weight(&mut self, weight: TensorId) -> Result<Array> {
        self.weight_on(0, weight)
    }

    /// [`Session::weight`] on any replica.
    pub fn weight_on(&mut self, replica: usize, weight: TensorId) -> Result<Array> {
        self.stored(weight)?;
        self.engine.read_replica(replica, &host_name(weight))
    }

    /// Sets a weight on every replica.
    pub fn set_weight(&mut self, weight: TensorId, values: &Array) -> Result<()> {
        let info = self.stored(weight)?;
        check_array(&format!("weight '{}'", info.label()), info.dtype(), info.shape(), values)?;
        self.engine.write(&host_name(weight), values)
    }

    /// Starts the generators and the random ops afresh. The identical state comes from `seed`; the differing
    /// state and the random ops' seed come from `seed` with the replica's index added to both its 32-bit halves.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        let target = self.plan.options.target;
        for replica in 0..self.plan.options.replicas {
            let halves = [seed as u32, (seed >> 32) as u32].map(|half| half.wrapping_add(replica as u32));
            if let Some(state) = self.plan.model.seed.filter(|state| self.compiled.stored.contains(state)) {
                self.engine.write_replica(replica, &host_name(state), &Array::new(&[2], &halves)?)?;
            }
            for &class in self.compiled.classes {
                threshold!("model_session replica_weights", [replica, target.tiles()] > u8::MAX);
                let own = u64::from(halves[1]) << 32 | u64::from(halves[0]);
                let seed = if class == Class::Identical { seed } else { own };
                let workers = (0..target.tiles())
                    .flat_map(|tile| (0..target.workers()).map(move |worker| (tile, worker)));
                let words: Vec<_> = workers
                    .flat_map(|(tile, worker)| Generator::seeded(seed, 0, TileId::new(tile), worker).state())
                    .collect();
                let state = Array::new(&[target.tiles(), target.workers(), 4], &words)?;
                self.engine.write_replica(replica, state_name(class), &state)?;
            }
        }
        Ok(())
    }

    /// A replica's generator states, as u32 `[states, tiles, 6, 4]`: the identical state and then the differing
    /// one. Without [management](super::Options::manage_generators) there is one, and if no op can draw there is none.
    pub fn generator_states(&mut self, replica: usize) -> Result<Array> {
        let (target, mut words) = (self.plan.options.target, Vec::<u32>::new());
        for &class in self.compiled.classes {
            words.extend(self.engine.read_replica(replica, state_name(class))?.as_slice::<u32>()?);
        }
        Array::new(&[self.compiled.classes.len(), target.tiles(), target.workers(), 4], &words)
    }

    /// The model as it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The [memory budget](crate::Target::with_memory_budget) that its kernels were planned for. It is less than the
    /// target's if the model did not fit at first.
    pub fn memory_budget(&self) -> usize {
        self.compiled.executable.0.target.memory_budget()
    }

    /// Memory, and the cycles of all steps so far.
    pub fn profile(&self) -> Profile {
        self.engine.profile()
    }

    fn stored(&self, tensor: TensorId) -> Result<&TensorInfo> {
        let info = self.plan.model.tensor(tensor)?;
        let unknown = |_| Error::Unknown { kind: "weight", name: info.label() };
        self.compiled.stored.binary_search(&tensor).map(|_| info).map_err(unknown)
    }

    fn check_input(&self, info: &TensorInfo, values: &Array) -> Result<()> {
        let (options, what) = (&self.plan.options, format!("input '{}'", info.label()));
        let axes = [options.batches, self.plan.model.accumulation.unwrap_or(1), options.replicas];
        let leading = match info.origin {
            Origin::Input => &axes[..],
            Origin::BroadcastInput => &axes[..2],
            _ => return Err(Error::Unknown { kind: "input", name: info.label() }),
        };
        let full = [leading, info.shape()].concat();
        let shape = if values.shape() == full { full } else { squeezed(leading, info.shape()) };
        check_array(&what, info.dtype(), &shape, values)
    }

    fn received(&self, readback: &Readback) -> Result<Array> {
        let (info, [batches, micro_batches]) = (self.plan.model.info(readback.anchor), readback.counts);
        let shape = squeezed(&[batches, micro_batches, self.plan.options.replicas], info.shape());
        let values = self.engine.output(&anchor_stream(&self.plan, readback.anchor))?.reshape(&shape)?;
        // The sum of a narrow tensor arrives as f32.
        values.rounded_to(info.dtype())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.plan.options).finish_non_exhaustive()
    }
}
