//! A checked schedule in flat arrays, and the isomorphism test that both algorithms rest on.
//!
//! Lay out the slots of all ops in one row, each op's inputs before its outputs, and link every slot to the
//! one before it that holds the same tensor. Two ranges of equivalent ops are then isomorphic exactly when
//! they have the same links inside them and the same outputs escape.
//!
//! That makes the test incremental. If X is isomorphic to X' and Y to Y', then XY and X'Y' can differ only
//! at the *seam*: the links from the left part to the right, and which of the left part's outputs are read
//! for the last time in the right. The seam can be listed from either side, so it costs the shorter one.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::repeat::Starts;
use super::{Error, Schedule};

/// Stands for no slot. It is past all of them, which is also where an anchor is read.
const BEYOND: usize = usize::MAX;

/// An input or an output of one op in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// The op, counted from the start of an occurrence.
    pub offset: usize,
    /// The place in that op's list of inputs, or of outputs.
    pub index: usize,
}

/// One slot, tied to the other slots of its tensor.
struct Link {
    previous: usize,
    next: usize,
    /// The output slot that makes the tensor.
    made: usize,
    /// The tensor's last slot, or [`BEYOND`] if it is anchored.
    last: usize,
}

pub(super) struct Wiring {
    values: Vec<f32>,
    /// For each op, the first op of its kind.
    kinds: Vec<usize>,
    /// Equal for two ops exactly when they are isomorphic as ranges of length 1.
    classes: Vec<usize>,
    /// Where each op's slots begin, and then where the last op's end.
    first_slot: Vec<usize>,
    first_output: Vec<usize>,
    links: Vec<Link>,
}

impl Wiring {
    pub fn new(schedule: &impl Schedule) -> Result<Self, Error> {
        let ops = schedule.op_count();
        let mut wiring = Self {
            values: (0..ops).map(|op| schedule.value(op)).collect(),
            kinds: Vec::new(),
            classes: Vec::new(),
            first_slot: Vec::with_capacity(ops + 1),
            first_output: Vec::with_capacity(ops),
            links: Vec::new(),
        };
        wiring.kinds = wiring.first_of_each_kind(schedule)?;
        wiring.link(schedule)?;
        wiring.classes = wiring.classify();
        Ok(wiring)
    }

    /// Gives for each op the first op of its kind, and checks the values on the way.
    fn first_of_each_kind(&self, schedule: &impl Schedule) -> Result<Vec<usize>, Error> {
        let mut firsts = HashMap::new();
        let check = |(op, &value): (usize, &f32)| {
            if !value.is_finite() || value < 0.0 {
                return Err(Error::Value { op, label: schedule.label(op), value });
            }
            let first = *firsts.entry(schedule.kind(op)).or_insert(op);
            if self.values[first] != value {
                return Err(Error::ValueDiffers { op, label: schedule.label(op), first });
            }
            Ok(first)
        };
        self.values.iter().enumerate().map(check).collect()
    }

    fn link(&mut self, schedule: &impl Schedule) -> Result<(), Error> {
        let mut latest = HashMap::new();
        for op in 0..self.len() {
            self.first_slot.push(self.links.len());
            for tensor in schedule.inputs(op) {
                let here = self.links.len();
                let previous = latest.insert(tensor, here).unwrap_or(BEYOND);
                let mut made = BEYOND;
                if let Some(earlier) = self.links.get_mut(previous) {
                    earlier.next = here;
                    made = earlier.made;
                }
                self.links.push(Link { previous, next: BEYOND, made, last: here });
            }
            self.first_output.push(self.links.len());
            for (slot, tensor) in schedule.outputs(op).into_iter().enumerate() {
                let here = self.links.len();
                if let Some(earlier) = latest.insert(tensor, here) {
                    return Err(self.late_output(op, schedule.label(op), slot, earlier));
                }
                self.links.push(Link { previous: BEYOND, next: BEYOND, made: here, last: here });
            }
        }
        self.first_slot.push(self.links.len());
        for anchor in schedule.anchors() {
            if let Some(&slot) = latest.get(&anchor) {
                self.links[slot].last = BEYOND;
            }
        }
        for slot in (0..self.links.len()).rev() {
            if let Some(next) = self.links.get(self.links[slot].next) {
                self.links[slot].last = next.last;
            }
        }
        Ok(())
    }

    /// The error for an output whose tensor has already appeared, last in the slot `earlier`.
    fn late_output(&self, op: usize, label: String, slot: usize, mut earlier: usize) -> Error {
        while self.links[earlier].previous != BEYOND {
            earlier = self.links[earlier].previous;
        }
        let other = self.first_slot.partition_point(|&first| first <= earlier) - 1;
        if self.links[earlier].made == BEYOND {
            Error::ReadBeforeMade { op, label, slot, reader: other }
        } else {
            Error::MadeTwice { op, label, slot, producer: other }
        }
    }

    /// Numbers the classes of single ops from 0, in order of first appearance.
    fn classify(&self) -> Vec<usize> {
        let mut classes = HashMap::new();
        let mut key = SmallVec::<[usize; 4]>::new();
        let class_of = |op: usize| {
            let slots = self.slots(op..op + 1);
            let (inputs, outputs) = self.links[slots.clone()].split_at(self.first_output[op] - slots.start);
            let repeats =
                |input: &Link| slots.contains(&input.previous).then(|| input.previous - slots.start);
            key.clear();
            key.extend([self.kinds[op], inputs.len()]);
            key.extend(inputs.iter().map(|input| repeats(input).unwrap_or(BEYOND)));
            key.extend(outputs.iter().map(|output| usize::from(output.last >= slots.end)));
            classes.get(&key).copied().unwrap_or_else(|| {
                classes.insert(key.clone(), classes.len());
                classes.len() - 1
            })
        };
        (0..self.len()).map(class_of).collect()
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn kinds(&self) -> &[usize] {
        &self.kinds
    }

    pub fn class(&self, op: usize) -> usize {
        self.classes[op]
    }

    /// The positions of the ops of each class, indexed by class.
    pub fn ops_by_class(&self) -> Vec<Starts> {
        let mut members = Vec::new();
        for (op, &class) in self.classes.iter().enumerate() {
            if class == members.len() {
                members.push(Starts::new());
            }
            members[class].push(op);
        }
        members
    }

    /// Summed from the left and not taken from running totals, so that isomorphic ranges get the same bits.
    pub fn value(&self, ops: Range<usize>) -> f64 {
        self.values[ops].iter().fold(0.0, |sum, &value| sum + f64::from(value))
    }

    fn slots(&self, ops: Range<usize>) -> Range<usize> {
        self.first_slot[ops.start]..self.first_slot[ops.end]
    }

    /// Sorts ranges of `left + right` ops into their classes, and hands `found` each class of two or more.
    ///
    /// The first `left` ops from each of `starts` must be isomorphic, and so must the `right` after them.
    /// Starts keep their order within a class.
    pub fn split_by_seam(&self, starts: &[usize], left: usize, right: usize, mut found: impl FnMut(Starts)) {
        if starts.len() < 2 {
            return;
        }
        let mut crossings = Vec::new();
        let mut seams = SmallVec::<[_; 4]>::with_capacity(starts.len());
        for &start in starts {
            let (before, middle) = (crossings.len(), start + left);
            self.list_seam(self.slots(start..middle), self.slots(middle..middle + right), &mut crossings);
            seams.push((start, before..crossings.len()));
        }
        let seam = |(_, span): &(usize, Range<usize>)| &crossings[span.clone()];
        seams.sort_by_key(seam);
        for class in seams.chunk_by(|a, b| seam(a) == seam(b)).filter(|class| class.len() > 1) {
            found(class.iter().map(|&(start, _)| start).collect());
        }
    }

    /// Appends each link from `left` into `right`: its two ends, and whether it stops an output escaping.
    fn list_seam(&self, left: Range<usize>, right: Range<usize>, seam: &mut Vec<(usize, usize, bool)>) {
        let crossing = |(from, to): (usize, usize)| {
            (left.contains(&from) && right.contains(&to)).then(|| {
                let Link { made, last, .. } = self.links[from];
                (from - left.start, to - left.start, left.contains(&made) && last < right.end)
            })
        };
        if left.len() < right.len() {
            seam.extend(left.clone().map(|from| (from, self.links[from].next)).filter_map(crossing));
        } else {
            seam.extend(right.clone().map(|to| (self.links[to].previous, to)).filter_map(crossing));
        }
    }

    /// Where a range first reads each outer tensor, and where it makes each tensor that escapes.
    pub fn boundary(&self, ops: Range<usize>) -> (Vec<Slot>, Vec<Slot>) {
        let slots = self.slots(ops.clone());
        let (mut arguments, mut results) = (Vec::new(), Vec::new());
        for (offset, op) in ops.enumerate() {
            let inputs = self.links[self.first_slot[op]..self.first_output[op]].iter().enumerate();
            let outputs = self.links[self.first_output[op]..self.first_slot[op + 1]].iter().enumerate();
            let place = |(index, _)| Slot { offset, index };
            arguments.extend(inputs.filter(|(_, input)| !slots.contains(&input.previous)).map(place));
            results.extend(outputs.filter(|(_, output)| output.last >= slots.end).map(place));
        }
        (arguments, results)
    }
}
