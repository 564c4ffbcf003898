//! The dimensions of a case of any property, read from its serialised form.
//!
//! A dimension goes by its field's name, wherever that stands in the case. For an integer it is the largest value
//! of that name, for a shape the number of elements, and for any other list the number of items.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const SHAPES: &[&str] =
    &["shape", "pixels", "outer", "inner", "before", "after", "indices", "splits", "input_dilation"];
/// Lists of steps or of ops, whose items are counted together.
const SEQUENCES: &[&str] = &["programs", "functions", "motifs"];
/// Data, memory budgets, lists of a fixed length, and numbers that pick rather than count.
const NOT_SIZES: &str = "seed opset modifier counter offset spread low high halvings memory_budget tile_bytes \
                         bytes_per_tile layouts gate_order gradients dtypes broadcast choices values axis \
                         variable kind op";

#[derive(Default)]
pub struct Size(BTreeMap<String, u64>);

impl Size {
    pub fn of(case: &Value) -> Self {
        let mut size = Self::default();
        size.include("", case);
        size
    }

    pub fn stated(dimensions: &[(&str, u64)]) -> Self {
        Self(dimensions.iter().map(|&(name, size)| (name.to_owned(), size)).collect())
    }

    fn include(&mut self, name: &str, value: &Value) {
        match value {
            _ if NOT_SIZES.split(' ').any(|other| other == name) => {}
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.include(name, value)),
            Value::Array(axes) if SHAPES.contains(&name) => {
                self.include(name, &axes.iter().filter_map(Value::as_u64).product::<u64>().into())
            }
            Value::Array(lists) if SEQUENCES.contains(&name) && lists.iter().any(Value::is_array) => {
                lists.iter().for_each(|list| self.include(name, list))
            }
            Value::Array(items) => {
                if !name.is_empty() {
                    *self.0.entry(name.to_owned()).or_default() += items.len() as u64;
                }
                items.iter().filter(|item| !item.is_number()).for_each(|item| self.include("", item));
            }
            _ => {
                if let Some(size) = value.as_u64().filter(|_| !name.is_empty()) {
                    let largest = self.0.entry(name.to_owned()).or_default();
                    *largest = size.max(*largest);
                }
            }
        }
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(1)
    }

    /// Whether every dimension is within a factor of two of `minimal`'s, either way. A 0 counts as one half.
    pub fn is_near(&self, minimal: &Self) -> bool {
        self.0.keys().chain(minimal.0.keys()).all(|name| {
            let [ours, theirs] = [self, minimal].map(|size| (size.get(name) as f64).max(0.5));
            ours <= 2.0 * theirs && theirs <= 2.0 * ours
        })
    }

    /// The dimensions that `minimal` names or that exceed 1, each with the minimal one in brackets if that differs.
    pub fn beside(&self, minimal: &Self) -> String {
        let large = self.0.keys().filter(|name| self.get(name) > 1);
        let names: BTreeSet<_> = minimal.0.keys().chain(large).collect();
        let describe = |name: &String| match (self.get(name), minimal.get(name)) {
            (ours, theirs) if ours == theirs => format!("{name} {ours}"),
            (ours, theirs) => format!("{name} {ours} ({theirs})"),
        };
        names.into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn shapes_multiply_steps_add_up_and_seeds_do_not_count() {
        let case = json!({"shape": [2, 3], "seed": 9, "programs": [["abort"], [{"repeat": {"count": 4}}]]});
        let minimal = Size::stated(&[("shape", 6)]);
        assert_eq!(Size::of(&case).beside(&minimal), "count 4 (1), programs 2 (1), shape 6");
    }

    #[test]
    fn every_dimension_must_be_near_whether_it_was_named_or_not() {
        let near = |case| Size::of(&case).is_near(&Size::stated(&[("k", 4), ("m", 0)]));
        assert!(near(json!({"k": 8, "m": 1, "device": {"tiles": 2}})));
        assert!(near(json!({"k": 2, "m": 0, "n": 0})));
        for far in [json!({"k": 9}), json!({"k": 1}), json!({"k": 4, "m": 2}), json!({"k": 4, "n": 3})] {
            assert!(!near(far));
        }
    }
}
