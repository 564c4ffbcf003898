//! A model on a device.

use std::collections::HashMap;
use std::fmt;

use super::fit::{Fitted, fit};
use super::lockstep::{self, Chips, Timeline};
use super::lower::{Compiled, anchor_stream, host_name, state_name};
use super::passes::Readback;
use super::replicas::Class;
use super::{Origin, Plan, TensorId, TensorInfo};
use crate::compile::{Cycles, MemoryUse};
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
    /// One for each chip.
    pub(super) engines: Vec<Engine>,
    /// It is only kept for several chips.
    timeline: Timeline,
}

impl Chips for Vec<Engine> {
    fn run(&mut self, chip: usize, program: usize) -> Result<Cycles> {
        self[chip].run(program).map(|()| self[chip].last_cycles())
    }

    fn carry(&mut self, stream: &str, from: usize, to: usize) -> Result<()> {
        let sent = self[from].output(stream)?;
        self[to].connect_input(stream, Source::circular(&sent))
    }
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
        // Of several chips that overflow, the refusal speaks of the worst.
        let memories = compiled.chips.iter().map(|chip| chip.executable.memory());
        memories.max_by_key(|memory| memory.need().fullest.total()).map_or(Ok(()), MemoryUse::check_fit)?;
        let engines =
            compiled.chips.iter().map(|chip| Engine::with_options(&chip.executable, engine_options));
        let mut engines = engines.collect::<Result<Vec<_>>>()?;
        for (stage, links) in plan.sharding.iter().flat_map(|it| &it.stages).zip(&compiled.programs.links) {
            links.iter().try_for_each(|link| {
                engines[stage.slot.chip].connect_output(&link.stream, Sink::circular(1))
            })?;
        }
        let mut session = Self { plan, compiled, engines, timeline: Timeline::default() };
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
        for (chip, engine) in self.compiled.chips.iter().zip(&mut self.engines) {
            for &input in &chip.streamed {
                let info = self.plan.model.info(input);
                let missing =
                    || Error::invalid(format!("input '{}'", info.label()), "no values are given for it");
                let source = Source::circular(given.get(&input).ok_or_else(missing)?);
                engine.connect_input(info.name().unwrap_or_default(), source)?;
            }
        }
        for (at, Readback { anchor, counts, .. }) in self.plan.readbacks.iter().enumerate() {
            let (chip, sink) = (self.sender(at), Sink::circular(counts[0] * counts[1]));
            self.engines[chip].connect_output(&anchor_stream(&self.plan, *anchor), sink)?;
        }
        match &self.plan.sharding {
            Some(sharding) => lockstep::step(
                &self.plan,
                sharding,
                &self.compiled.programs,
                &mut self.engines,
                &mut self.timeline,
            )?,
            None => self.engines[0].run(0)?,
        }
        let outputs = self.plan.readbacks.iter().enumerate();
        outputs
            .map(|(at, readback)| Ok((readback.anchor, self.received(at)?)))
            .collect::<Result<_>>()
            .map(Outputs)
    }

    /// A weight's values on replica 0. This also reads an optimiser's state.
    pub fn weight(&mut self, weight: TensorId) -> Result<Array> {
        self.weight_on(0, weight)
    }

    /// [`Session::weight`] on any replica.
    pub fn weight_on(&mut self, replica: usize, weight: TensorId) -> Result<Array> {
        let (_, chip) = self.stored(weight)?;
        self.engines[chip].read_replica(replica, &host_name(weight))
    }

    /// Sets a weight on every replica.
    pub fn set_weight(&mut self, weight: TensorId, values: &Array) -> Result<()> {
        let (info, chip) = self.stored(weight)?;
        check_array(&format!("weight '{}'", info.label()), info.dtype(), info.shape(), values)?;
        self.engines[chip].write(&host_name(weight), values)
    }

    /// Starts the generators and the random ops afresh. The identical state comes from `seed`; the differing
    /// state and the random ops' seed come from `seed` with the replica's index added to both its 32-bit halves.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        let target = self.plan.options.target;
        for replica in 0..self.plan.options.replicas {
            let halves = [seed as u32, (seed >> 32) as u32].map(|half| half.wrapping_add(replica as u32));
            if let Some(state) = self.plan.model.seed
                && let Ok((_, chip)) = self.stored(state)
            {
                self.engines[chip].write_replica(replica, &host_name(state), &Array::new(&[2], &halves)?)?;
            }
            let classes = self.compiled.classes;
            for (chip, &class) in
                (0..self.engines.len()).flat_map(|chip| classes.iter().map(move |class| (chip, class)))
            {
                threshold!("model_session replica_weights", [replica, target.tiles()] > u8::MAX);
                let own = u64::from(halves[1]) << 32 | u64::from(halves[0]);
                let seed = if class == Class::Identical { seed } else { own };
                let workers = (0..target.tiles())
                    .flat_map(|tile| (0..target.workers()).map(move |worker| (tile, worker)));
                let words: Vec<_> = workers
                    .flat_map(|(tile, worker)| {
                        Generator::seeded(seed, chip as u32, TileId::new(tile), worker).state()
                    })
                    .collect();
                let state = Array::new(&[target.tiles(), target.workers(), 4], &words)?;
                self.engines[chip].write_replica(replica, state_name(class), &state)?;
            }
        }
        Ok(())
    }

    /// The generator states of a replica's first chip, as u32 `[states, tiles, 6, 4]`: the identical state and then the differing
    /// one. Without [management](super::Options::manage_generators) there is one, and if no op can draw there is none.
    pub fn generator_states(&mut self, replica: usize) -> Result<Array> {
        let (target, mut words) = (self.plan.options.target, Vec::<u32>::new());
        for &class in self.compiled.classes {
            words.extend(self.engines[0].read_replica(replica, state_name(class))?.as_slice::<u32>()?);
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
        self.compiled.chips[0].executable.0.target.memory_budget()
    }

    /// Memory, and the cycles of all steps so far.
    pub fn profile(&self) -> Profile {
        match &self.engines[..] {
            [only] => only.profile(),
            all => Profile::of_chips(
                all.iter().map(Engine::profile).collect(),
                self.timeline.elapsed,
                self.timeline.runs.clone(),
            ),
        }
    }

    /// A weight or a state, and the chip that holds it.
    fn stored(&self, tensor: TensorId) -> Result<(&TensorInfo, usize)> {
        let info = self.plan.model.tensor(tensor)?;
        let chip = self.compiled.chips.iter().position(|chip| chip.stored.binary_search(&tensor).is_ok());
        chip.map(|chip| (info, chip)).ok_or_else(|| Error::Unknown { kind: "weight", name: info.label() })
    }

    /// The chip that sends a readback.
    fn sender(&self, readback: usize) -> usize {
        self.plan
            .sharding
            .as_ref()
            .map_or(0, |sharding| sharding.stages[sharding.senders[readback]].slot.chip)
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

    fn received(&self, at: usize) -> Result<Array> {
        let readback = &self.plan.readbacks[at];
        let (info, [batches, micro_batches]) = (self.plan.model.info(readback.anchor), readback.counts);
        let shape = squeezed(&[batches, micro_batches, self.plan.options.replicas], info.shape());
        let values = self.engines[self.sender(at)]
            .output(&anchor_stream(&self.plan, readback.anchor))?
            .reshape(&shape)?;
        // The sum of a narrow tensor arrives as f32.
        values.rounded_to(info.dtype())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.plan.options).finish_non_exhaustive()
    }
}
