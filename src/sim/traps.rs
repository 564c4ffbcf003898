//! Floating-point traps, found by comparing a vertex's fields before and after it runs.

use super::itinerary::Place;
use crate::compile::FieldSlot;
use crate::graph::{Access, FieldData, VariableId};
use crate::numeric::{DType, Kind, widen_one};

type Lent<'a> = (DType, FieldData<'a>);

pub(super) struct Watch {
    /// The values of in-out fields, whose untouched elements may hold anything.
    before: Vec<Vec<f32>>,
    /// An infinity that comes in, such as a mask, may go out again without anything having overflowed.
    reads_infinity: bool,
}

fn floats<'a>((dtype, data): &'a Lent) -> Box<dyn Iterator<Item = f32> + 'a> {
    let bytes: &[u8] = match data {
        FieldData::Shared(bytes) => bytes,
        FieldData::Exclusive(bytes) => bytes,
        FieldData::Taken => &[],
    };
    match dtype.format().kind {
        Kind::Single => Box::new(bytemuck::cast_slice(bytes).iter().copied()),
        Kind::Narrow(narrow) => {
            Box::new((0..bytes.len() / dtype.size()).map(move |at| widen_one(narrow.encoding, bytes, at)))
        }
        Kind::Double | Kind::Integer(_) | Kind::Bool => Box::new(std::iter::empty()),
    }
}

impl Watch {
    pub fn new(slots: &[FieldSlot<Place>], fields: &[Lent]) -> Self {
        let pairs = || slots.iter().zip(fields);
        let kept = |(slot, field): (&FieldSlot<_>, _)| match slot.access {
            Access::InOut => floats(field).collect(),
            _ => Vec::new(),
        };
        Self {
            before: pairs().map(kept).collect(),
            reads_infinity: pairs()
                .any(|(slot, field)| slot.access.reads() && floats(field).any(f32::is_infinite)),
        }
    }

    /// The variable and the cause, if a trap fires. `overflowed` is the worker's flag for narrow floats.
    pub fn fired(
        &self,
        slots: &[FieldSlot<Place>],
        fields: &[Lent],
        overflowed: bool,
    ) -> Option<(VariableId, &'static str)> {
        let outputs = || {
            let all = slots.iter().zip(fields).zip(&self.before);
            all.filter(|((slot, _), _)| slot.access.writes() && slot.bytes > 0)
        };
        let writes = |suspect: &dyn Fn(DType, f32) -> bool| {
            let found = outputs().find(|((slot, field), before)| {
                let is_new =
                    |at: usize, x: f32| before.get(at).is_none_or(|old| old.to_bits() != x.to_bits());
                floats(field).enumerate().any(|(at, x)| suspect(slot.dtype, x) && is_new(at, x))
            });
            found.map(|((slot, _), _)| slot.variable)
        };
        if overflowed {
            let at_limit = writes(&|dtype, x| {
                dtype.narrow().is_some() && (x.is_nan() || f64::from(x.abs()) >= dtype.largest())
            });
            return at_limit
                .or(outputs().next().map(|((slot, _), _)| slot.variable))
                .map(|v| (v, "overflow"));
        }
        let invalid = writes(&|_, x| x.is_nan()).map(|variable| (variable, "NaN"));
        invalid.or_else(|| writes(&|_, x| x.is_infinite() && !self.reads_infinity).map(|v| (v, "overflow")))
    }
}
