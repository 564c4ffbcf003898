//! What a row of the table of operators says.

use std::ops::Range;

use super::node::{Made, Node};

/// How an operator uses an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// It computes with the values.
    Data,
    /// Likewise, but training leaves them alone.
    Statistic,
    /// It needs the values at compile time.
    Setting,
    /// It looks only at the type and the shape.
    Type,
}

/// An attribute, the opsets that have it, and the values that are supported. An older opset gets a notice, and a
/// newer one is refused.
#[derive(Clone, Debug)]
pub(super) struct Known {
    pub name: &'static str,
    pub opsets: Range<i64>,
    /// Any, if there are none. An integer is written in decimal.
    pub values: &'static [&'static str],
}

pub(super) const fn any(name: &'static str) -> Known {
    one_of(name, &[])
}

pub(super) const fn one_of(name: &'static str, values: &'static [&'static str]) -> Known {
    Known { name, opsets: 0..i64::MAX, values }
}

pub(super) const fn flag(name: &'static str) -> Known {
    one_of(name, &["0", "1"])
}

/// An attribute that became an input in this opset.
pub(super) const fn until(opset: i64, name: &'static str) -> Known {
    Known { name, opsets: 0..opset, values: &[] }
}

impl Known {
    pub const fn since(self, opset: i64) -> Self {
        Self { opsets: opset..self.opsets.end, ..self }
    }
}

/// Whether `half` narrows an operator on f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Half {
    Always,
    /// Not if the file has one of its inputs in f16, whose type an output may have too.
    UnlessMixed,
    Never,
}

pub(super) struct Rule {
    /// The first opset that has the operator, if we read older ones.
    pub since: i64,
    /// Whether it sets its result's type itself, as a cast does. `half` then leaves its inputs as they are.
    pub is_cast: bool,
    /// Whether its results are run-time data whatever its inputs are.
    pub draws: bool,
    pub half: Half,
    /// None stands for any number of data inputs.
    pub slots: Option<&'static [Slot]>,
    pub attributes: Vec<Known>,
    pub build: fn(&mut Node) -> Made,
}

pub(super) fn of(slots: &'static [Slot], attributes: &[Known], build: fn(&mut Node) -> Made) -> Rule {
    Rule {
        since: 0,
        is_cast: false,
        draws: false,
        half: Half::Always,
        slots: Some(slots),
        attributes: attributes.to_vec(),
        build,
    }
}

impl Rule {
    pub fn since(self, opset: i64) -> Self {
        Self { since: opset, ..self }
    }

    pub fn half(self, half: Half) -> Self {
        Self { half, ..self }
    }

    pub fn slot(&self, index: usize) -> Slot {
        self.slots.and_then(|slots| slots.get(index).copied()).unwrap_or(Slot::Data)
    }

    pub fn computes_with(&self, index: usize) -> bool {
        matches!(self.slot(index), Slot::Data | Slot::Statistic)
    }
}
