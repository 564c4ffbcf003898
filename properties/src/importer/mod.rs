//! The ONNX importer against the specification: one node at a time, from a file's bytes to the device's results.
//!
//! To add an operator, give it an arm in `oracles/src/onnx/mod.rs` and a row in the table of its family under
//! `operators/`. Its opsets, types, attribute names and defaults come from ONNX's schemas.

pub(crate) mod bounds;
pub(crate) mod case;
pub(crate) mod draw;
mod formula;
mod gradients;
mod operators;
pub(crate) mod simpler;
#[cfg(test)]
mod tests;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use tilewright::model::Options;
use tilewright::onnx::{File, ImportOptions, Inputs, Runner};
use tilewright::{Array, Target};

use crate::data::Data;
use crate::device::{Device, values};
use crate::formats::elements;
use crate::{Check, Failure, Property, strategy};
use case::Case;
use draw::{Draw, Steer};
pub(crate) use gradients::Gradients;
pub(crate) use operators::Operator;
pub(crate) use operators::{
    ACTIVATIONS, BITS, CONSTANTS, ELEMENTWISE, INDEXING, LAYERS, LAYOUT, LOSSES, LSTM, RANDOM, REDUCTIONS,
    WINDOWS,
};
pub(crate) use operators::{ATTENTION, IMAGES, NORMS, QUANTISED, RECURRENT, SIGNALS};

/// The newest opset that cases use.
pub(crate) const LAST_OPSET: u32 = 29;

/// Every operator is in one of these, from where other runtimes get it too.
pub(crate) const FAMILIES: &[Family] = &[
    ATTENTION,
    IMAGES,
    NORMS,
    QUANTISED,
    RECURRENT,
    SIGNALS,
    CONSTANTS,
    ELEMENTWISE,
    ACTIVATIONS,
    BITS,
    INDEXING,
    RANDOM,
    LAYERS,
    LAYOUT,
    LOSSES,
    LSTM,
    REDUCTIONS,
    WINDOWS,
];

/// Operators that share a property.
pub(crate) struct Family {
    name: &'static str,
    /// In a plain `cargo test`. Operators with more attributes need more, for each pair of them to meet.
    pub(crate) cases_per_operator: u64,
    pub(crate) operators: &'static [Operator],
}

impl Family {
    fn operator(&self, name: &str) -> Result<&Operator, String> {
        let found = self.operators.iter().find(|operator| operator.name == name);
        found.ok_or_else(|| format!("{name:?} is not among this property's operators"))
    }
}

/// Imports the file and runs it, with every check of the compiler's on.
pub(crate) fn run(
    file: &File,
    inputs: &Inputs,
    tiles: usize,
    half: bool,
) -> tilewright::Result<Vec<(String, Array)>> {
    let imported = file.import(&ImportOptions::default().inputs(inputs).half(half))?;
    Runner::new(imported, &Options::new(Target::mk2().with_tiles(tiles)?).checks(true))?.run(inputs)
}

/// Nodes of these operators.
fn cases(operators: Vec<&'static Operator>) -> impl Strategy<Value = Case> {
    let draws = (vec(values::any_dtype(), draw::TYPES), vec(any::<u16>(), draw::CHOICES));
    (0..operators.len(), Data::any(), strategy::tiles(), draws).prop_map(
        move |(index, data, tiles, (types, choices))| {
            Draw::case(operators[index], &choices, &types, data, tiles, Steer::default())
        },
    )
}

impl Property for Family {
    type Case = Case;

    fn name(&self) -> &str {
        self.name
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        cases(self.operators.iter().collect())
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        self.operator(&case.operator)?;
        Device::plain(case.tiles).validate(&[])?;
        case.node()?.evaluate().map(drop).map_err(|cause| format!("{}: {cause}", case.operator))
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        simpler::than(case)
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let node = case.node().expect("the case is valid");
        let rule = self.operator(&case.operator).expect("the case is valid").rule;
        let expected = node.evaluate()?;
        let (bytes, given) = case.to_model(&node, &expected);
        for (slot, input) in (0..case.inputs.len()).filter_map(|slot| Some((slot, node.optional(slot)?))) {
            check.input(&case::input_name(slot), input.values());
        }

        let file = File::from_bytes(&bytes)?;
        let mut inputs = Inputs::new(&file);
        given.iter().try_for_each(|(name, tensor)| inputs.insert(name, &elements::to_array(tensor)?))?;
        let results = run(&file, &inputs, case.tiles, case.half)?;

        assert_eq!(results.len(), case.used_outputs().count(), "each output needs a result");
        case.used_outputs().zip(&results).try_for_each(|(slot, (_, got))| {
            // A norm's statistics are in its `stash_type`. `half` narrows neither those nor the quantised operators.
            let is_stashed = slot > 0 && node.schema().has_attribute("stash_type");
            let half = case.half && !is_stashed && self.name != QUANTISED.name;
            let output = bounds::Output { node: &node, slot, ideal: &expected[slot], half };
            let precision = output.float().map_or(got.dtype(), values::dtype);
            check.classify(precision, case.data.is_well_scaled() && !output.vanishes());
            rule.judge(&output, got, check)
        })
    }

    fn default_cases(&self) -> u64 {
        self.cases_per_operator * self.operators.len() as u64
    }
}
