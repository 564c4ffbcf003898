//! Draws a node from a list of random choices.
//!
//! A lower choice always gives something simpler, so proptest shrinks a case by lowering them. The operator's schema
//! settles the rest: an attribute that the opset lacks is left out, a list goes where the opset has it, and each
//! operand gets a type that is allowed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tilewright::DType;
use tilewright_oracles::onnx::{Formal, Schema};

use super::LAST_OPSET;
use super::case::{Attribute, Case, Elements, Operand, Source};
use super::operators::Operator;
use crate::data::{Data, Kind};
use crate::formats::elements;
use crate::strategy;

/// How many choices and candidate types a case gets. Further choices are all 0.
pub(crate) const CHOICES: usize = 112;
pub(crate) const TYPES: usize = 8;
/// The most elements of a drawn shape.
const ELEMENTS: usize = 400;

/// What a node must suit, to follow another in a model.
#[derive(Clone, Copy, Default)]
pub(crate) struct Steer<'a> {
    /// One that has the operator.
    pub(crate) opset: Option<u32>,
    /// The first shape that is drawn, if its rank will do.
    pub(crate) shape: Option<&'a [usize]>,
}

pub(crate) struct Draw<'a> {
    first_shape: Option<&'a [usize]>,
    choices: std::slice::Iter<'a, u16>,
    types: std::slice::Iter<'a, DType>,
    bound: BTreeMap<&'static str, DType>,
    pub(super) schema: &'static Schema,
    pub(super) case: Case,
}

impl<'a> Draw<'a> {
    pub(crate) fn case(
        operator: &Operator,
        choices: &'a [u16],
        types: &'a [DType],
        data: Data,
        tiles: usize,
        steer: Steer<'a>,
    ) -> Case {
        let history: Vec<_> = Schema::history(operator.name).collect();
        let (attributes, inputs, outputs) = (BTreeMap::new(), Vec::new(), vec![true]);
        let name = operator.name.into();
        let case = Case { operator: name, opset: 0, attributes, inputs, outputs, half: false, tiles, data };
        let (choices, types) = (choices.iter(), types.iter());
        let mut draw = Self {
            first_shape: steer.shape,
            choices,
            types,
            bound: BTreeMap::new(),
            schema: history[0],
            case,
        };

        // An importer goes wrong where a signature changes, so most opsets are just either side of that.
        let (first, change) = (history[0].since(), draw.pick(&history).since());
        let any = draw.between(first.into()..=LAST_OPSET.into()) as u32;
        draw.case.opset = draw.pick(&[LAST_OPSET, any, any, change, change, (change - 1).max(first)]);
        draw.case.opset = steer.opset.unwrap_or(draw.case.opset);
        draw.schema = Schema::find(operator.name, draw.case.opset).expect("the operator is in this opset");
        (operator.draw)(&mut draw);

        let has_f32 = draw.case.inputs.iter().flatten().any(|operand| operand.dtype == DType::F32);
        draw.case.half = has_f32 && draw.chance(15);
        while draw.case.inputs.last() == Some(&None) && !draw.chance(20) {
            draw.case.inputs.pop();
        }
        draw.case
    }

    pub(super) fn below(&mut self, count: usize) -> usize {
        (usize::from(self.choices.next().copied().unwrap_or(0)) * count) >> u16::BITS
    }

    pub(super) fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() + 1 - range.start())
    }

    pub(super) fn between(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.below((range.end() + 1 - range.start()) as usize) as i64
    }

    pub(super) fn chance(&mut self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    pub(super) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// At least 1, and usually under 6.
    pub(super) fn size(&mut self) -> usize {
        self.pick(&[1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7, 9, 17, 33])
    }

    /// A shape with no empty axis.
    pub(super) fn full_shape(&mut self, ranks: RangeInclusive<usize>) -> Vec<usize> {
        if let Some(shape) = self.first_shape.take().filter(|shape| ranks.contains(&shape.len())) {
            return shape.to_vec();
        }
        let mut shape: Vec<_> = (0..self.count(ranks)).map(|_| self.size()).collect();
        strategy::fit(&mut shape, ELEMENTS);
        shape
    }

    pub(super) fn shape(&mut self, ranks: RangeInclusive<usize>) -> Vec<usize> {
        let mut shape = self.full_shape(ranks);
        if !shape.is_empty() && self.chance(6) {
            let axis = self.below(shape.len());
            shape[axis] = 0;
        }
        shape
    }

    /// A shape that broadcasts to this one.
    pub(super) fn narrower(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.chance(50) {
            let dropped = self.count(0..=shape.len());
            return shape[dropped..].iter().map(|&length| if self.chance(35) { 1 } else { length }).collect();
        }
        shape.to_vec()
    }

    /// An axis as a file may spell it: from opset 11 on, often counted from the back.
    pub(super) fn spelt(&mut self, axis: usize, rank: usize) -> i64 {
        axis as i64 - if self.case.opset >= 11 && axis < rank && self.chance(50) { rank as i64 } else { 0 }
    }

    /// So many distinct axes, in any order.
    pub(super) fn some_axes(&mut self, count: usize, rank: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..rank).collect();
        (0..count).map(|_| left.remove(self.below(left.len()))).collect()
    }

    /// Gives `axes` as the list of that name.
    pub(super) fn axes(&mut self, axes: &[usize], rank: usize) {
        let spelt = axes.iter().map(|&axis| self.spelt(axis, rank)).collect();
        self.list("axes", spelt);
    }

    /// Sets the attribute `axis` to one of the first `count`, or leaves it at its `default` if that is among them.
    pub(super) fn axis(&mut self, rank: usize, count: usize, default: Option<i64>) -> usize {
        let default =
            default.and_then(|axis| usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok());
        if let Some(axis) = default.filter(|&axis| axis < count && !self.chance(75)) {
            return axis;
        }
        let axis = self.below(count);
        let spelt = self.spelt(axis, rank);
        self.set("axis", Attribute::Int(spelt));
        axis
    }

    /// Sets an attribute if the opset has it, and says whether it does.
    pub(super) fn set(&mut self, name: &str, value: Attribute) -> bool {
        let has_it = self.schema.has_attribute(name);
        if has_it {
            self.case.attributes.insert(name.into(), value);
        }
        has_it
    }

    /// Often sets an attribute to one of the options, and gives that.
    fn option<T: Copy>(&mut self, name: &str, options: &[T], attribute: fn(T) -> Attribute) -> Option<T> {
        let value = self.chance(70).then(|| self.pick(options));
        value.filter(|&value| self.set(name, attribute(value)))
    }

    pub(super) fn int(&mut self, name: &str, options: &[i64]) -> Option<i64> {
        self.option(name, options, Attribute::Int)
    }

    /// Whether it was set to 1.
    pub(super) fn flag(&mut self, name: &str) -> bool {
        self.int(name, &[0, 1, 1]) == Some(1)
    }

    pub(super) fn float(&mut self, name: &str, options: &[f32]) {
        self.option(name, options, Attribute::Float);
    }

    pub(super) fn text(&mut self, name: &str, options: &[&'static str]) -> Option<&'static str> {
        self.option(name, options, |text| Attribute::Text(text.into()))
    }

    /// Whether the opset has a list of this name, as an attribute or as an input.
    pub(super) fn has(&self, name: &str) -> bool {
        self.schema.has_attribute(name) || self.schema.slot(name).is_some()
    }

    pub(super) fn list(&mut self, name: &str, items: Vec<i64>) {
        if let Some(slot) = self.schema.slot(name) {
            self.put(slot, Elements::List(items));
        } else {
            self.set(name, Attribute::Ints(items));
        }
    }

    /// Likewise a list of floats.
    pub(super) fn reals(&mut self, name: &str, items: Vec<f32>) {
        if let Some(slot) = self.schema.slot(name) {
            self.put(slot, Elements::Reals(items));
        } else {
            self.set(name, Attribute::Floats(items));
        }
    }

    /// Keeps the case's data to these kinds.
    pub(super) fn data_among(&mut self, kinds: &[Kind]) {
        if !kinds.contains(&self.case.data.kind()) {
            self.case.data = self.case.data.with_kind(self.pick(kinds));
        }
    }

    /// Settles the type of an input whose variable has none yet.
    pub(super) fn prefer(&mut self, slot: usize, dtype: DType) {
        self.bound
            .entry(self.schema.input(slot).expect("the operator has this input").variable())
            .or_insert(dtype);
    }

    /// The type of this operand, and of all that share its variable.
    pub(super) fn type_of(&mut self, formal: &Formal) -> DType {
        if let Some(&dtype) = self.bound.get(formal.variable()) {
            return dtype;
        }
        let allowed: Vec<_> = elements::all().filter(|&it| formal.allows(elements::element(it))).collect();
        let drawn = self.types.by_ref().take(TYPES / 3).copied().find(|dtype| allowed.contains(dtype));
        let dtype = drawn.unwrap_or_else(|| self.pick(&allowed));
        self.bound.insert(formal.variable(), dtype);
        dtype
    }

    pub(super) fn input_type(&mut self, slot: usize) -> DType {
        self.type_of(self.schema.input(slot).expect("the operator has this input"))
    }

    pub(super) fn output_type(&mut self) -> DType {
        self.type_of(self.schema.output(0).expect("an operator has an output"))
    }

    /// Gives the input at this position, if the opset has one there.
    pub(super) fn put(&mut self, slot: usize, elements: Elements) {
        use Source::*;
        if self.schema.input(slot).is_some() {
            let sources = [Input, Input, Input, Input, Input, Initializer, Initializer, Initializer];
            let rare = [Constant, Symbolic, Default, Replacement];
            let source = if self.chance(25) { self.pick(&rare) } else { self.pick(&sources) };
            let operand = Operand { dtype: self.input_type(slot), elements, source };
            self.case.inputs.resize(self.case.inputs.len().max(slot + 1), None);
            self.case.inputs[slot] = Some(operand);
        }
    }

    /// Gives the next input, or leaves it absent if it is optional and chance has it so.
    pub(super) fn next(&mut self, elements: Elements) {
        let slot = self.case.inputs.len();
        match self.schema.input(slot) {
            Some(formal) if formal.is_optional() && !self.chance(60) => self.case.inputs.push(None),
            _ => self.put(slot, elements),
        }
    }

    /// [`next`](Self::next), with the case's data.
    pub(super) fn data(&mut self, shape: &[usize]) {
        self.next(Elements::Data { shape: shape.to_vec() });
    }

    /// Uses some of the first `count` outputs: those that are not optional, and at least one.
    pub(super) fn outputs(&mut self, count: usize) {
        let schema = self.schema;
        let mut used = |slot| schema.output(slot).is_some_and(|it| !it.is_optional() || self.chance(65));
        let mut outputs: Vec<bool> =
            (0..count).filter(|&slot| schema.output(slot).is_some()).map(&mut used).collect();
        outputs[0] |= !outputs.contains(&true);
        while outputs.last() == Some(&false) && !self.chance(20) {
            outputs.pop();
        }
        self.case.outputs = outputs;
    }
}
