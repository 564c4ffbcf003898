//! Finding the op at which a step's infinities and NaNs start.
//!
//! The search walks back from the spoilt tensor through inputs that are not finite either, so an infinity that does no
//! harm, such as a masked score, is not blamed. It reads the tensors by running the step again from its start.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::model::{Anchor, Model, Op, Options, Origin, Session, TensorId, TensorInfo};
use crate::numeric::Array;

/// The most that one run sends to the host, unless a single tensor needs more.
const BYTES_PER_RUN: usize = 1 << 28;

/// How many of a tensor's elements are not finite.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NonFinite {
    nans: usize,
    infinities: usize,
}

impl NonFinite {
    pub(super) fn of(values: &Array) -> Self {
        // Every weight comes here after every update, and a loop without branches is vectorised.
        if values.as_slice::<f32>().is_ok_and(|values| values.iter().fold(true, |all, x| all & x.is_finite()))
        {
            return Self::default();
        }
        values.iter_f64().fold(Self::default(), |Self { nans, infinities }, x| Self {
            nans: nans + usize::from(x.is_nan()),
            infinities: infinities + usize::from(x.is_infinite()),
        })
    }

    pub(super) fn exceeds(self, earlier: Self) -> bool {
        self.nans > earlier.nans || self.infinities > earlier.infinities
    }

    pub(super) fn any(self) -> bool {
        self.exceeds(Self::default())
    }

    /// The worse of what it has.
    pub(super) fn noun(self) -> &'static str {
        if self.nans > 0 { "a NaN" } else { "an infinity" }
    }
}

/// Where a tensor's infinities or NaNs come from.
pub(super) struct Trail<'a> {
    /// The first tensor on the way that is not finite: a source, or the result of an op on finite inputs.
    pub(super) start: &'a TensorInfo,
    pub(super) found: NonFinite,
    /// The op that makes it or, for a source, the one that reads it.
    pub(super) op: &'a Op,
    /// The op that makes a NaN of infinities, if one does.
    pub(super) first_nan: Option<&'a Op>,
}

/// One step of a model, from given weights and with a fresh optimiser.
pub(super) struct Replay<'a> {
    model: &'a Model,
    options: &'a Options,
    inputs: &'a [(TensorId, Array)],
    weights: &'a [(TensorId, Array)],
    seen: HashMap<TensorId, NonFinite>,
}

impl<'a> Replay<'a> {
    /// The model's own anchors must be [`Anchor::All`]. A weight that is not given has its initial values.
    pub(super) fn new(
        model: &'a Model,
        options: &'a Options,
        inputs: &'a [(TensorId, Array)],
        weights: &'a [(TensorId, Array)],
    ) -> Self {
        let seen =
            inputs.iter().chain(weights).map(|(source, values)| (*source, NonFinite::of(values))).collect();
        Self { model, options, inputs, weights, seen }
    }

    fn look_at(&mut self, tensor: TensorId) -> Result<NonFinite> {
        if let Some(&found) = self.seen.get(&tensor) {
            return Ok(found);
        }
        let info = self.model.tensor(tensor)?;
        match info.origin() {
            Origin::Weight(values) | Origin::Constant(values) => Ok(NonFinite::of(values)),
            Origin::Op(_) if info.dtype().is_float() => self.read_up_to(tensor).map(|()| self.seen[&tensor]),
            _ => Ok(NonFinite::default()),
        }
    }

    /// The trail of an op's result, if that has more infinities or NaNs than `expected`.
    pub(super) fn trace(&mut self, spoilt: TensorId, expected: NonFinite) -> Result<Option<Trail<'a>>> {
        let model = self.model;
        let (mut start, mut found, mut op) =
            (model.tensor(spoilt)?, self.look_at(spoilt)?, model.producer(spoilt)?);
        if !found.exceeds(expected) {
            return Ok(None);
        }
        let mut first_nan = None;
        while let Ok(producer) = model.producer(start.id()) {
            op = producer;
            let inputs = op.inputs().iter().map(|&input| Ok((model.tensor(input)?, self.look_at(input)?)));
            let spoilt = inputs.collect::<Result<Vec<_>>>()?.into_iter().filter(|(_, given)| given.any());
            // A NaN comes of a NaN if there is one. An infinity in a constant is usually meant.
            let suspicion = |(input, given): &(&TensorInfo, NonFinite)| {
                ((given.nans > 0) == (found.nans > 0), !input.is_fixed(), given.nans + given.infinities)
            };
            let Some((input, given)) = spoilt.max_by_key(suspicion) else { break };
            if found.nans > 0 && given.nans == 0 {
                first_nan = Some(op);
            }
            (start, found) = (input, given);
        }
        Ok(Some(Trail { start, found, op, first_nan }))
    }

    /// Reads `last`, and as many of the results before it as will fit.
    fn read_up_to(&mut self, last: TensorId) -> Result<()> {
        let is_unread = |info: &&TensorInfo| {
            matches!(info.origin(), Origin::Op(_))
                && info.dtype().is_float()
                && !self.seen.contains_key(&info.id())
        };
        let mut bytes = 0;
        let earlier =
            self.model.tensors()[..last.index()].iter().rev().filter(is_unread).take_while(|info| {
                bytes += info.shape().iter().product::<usize>()
                    * info.dtype().size()
                    * self.options.replica_count();
                bytes <= BYTES_PER_RUN
            });
        let mut wanted: Vec<_> = [last].into_iter().chain(earlier.map(TensorInfo::id)).collect();
        let mut session = loop {
            let mut observed = self.model.clone();
            wanted.iter().try_for_each(|&tensor| observed.anchor(tensor, Anchor::All))?;
            match Session::new(&observed, self.options) {
                Err(Error::OutOfMemory { .. } | Error::CompileLimit { .. }) if wanted.len() > 1 => {
                    wanted.truncate(wanted.len() / 2)
                }
                session => break session?,
            }
        };
        self.weights.iter().try_for_each(|(weight, values)| session.set_weight(*weight, values))?;
        let outputs = session.run(self.inputs)?;
        for tensor in wanted {
            self.seen.insert(tensor, NonFinite::of(outputs.get(tensor)?));
        }
        Ok(())
    }
}
