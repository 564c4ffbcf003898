//! A case as a tree of fields, which is how shrinking and statistics see cases of any type.

use serde::Deserialize;
use serde_json::Value;

use crate::data::Data;

pub(super) struct Field<'a> {
    /// Where it is, as a JSON pointer: `/shape/2`.
    pub(super) pointer: String,
    /// What it is, the same for all items of a list: `shape[]`.
    pub(super) name: String,
    pub(super) value: &'a Value,
}

impl Field<'_> {
    pub(super) fn is_seed(&self) -> bool {
        self.pointer.ends_with("/seed") && self.value.is_u64()
    }

    /// Whether it limits memory. A lower one makes a smaller case take the same path, so it is no size of the case.
    pub(super) fn is_budget(&self) -> bool {
        self.name.contains("bytes") || self.name.ends_with("budget")
    }

    /// The variant's name, if this has the form that serde gives an enum.
    pub(super) fn variant(&self) -> Option<&str> {
        variant_at(self.value, "")
    }

    pub(super) fn data(&self) -> Option<Data> {
        self.value.get("kind").and_then(|_| Data::deserialize(self.value).ok())
    }
}

pub(super) fn variant_at<'a>(case: &'a Value, pointer: &str) -> Option<&'a str> {
    match case.pointer(pointer)? {
        Value::String(name) => Some(name),
        Value::Object(map) if map.len() == 1 => map.keys().next().map(String::as_str),
        _ => None,
    }
}

pub(super) fn integer(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

/// The case and everything in it, parents first.
pub(super) fn walk(case: &Value) -> Vec<Field<'_>> {
    let mut fields = vec![Field { pointer: String::new(), name: String::new(), value: case }];
    let mut next = 0;
    while let Some(Field { pointer, name, value }) = fields.get(next) {
        let children: Vec<Field> = match *value {
            Value::Array(items) => (items.iter().enumerate())
                .map(|(i, value)| Field {
                    pointer: format!("{pointer}/{i}"),
                    name: format!("{name}[]"),
                    value,
                })
                .collect(),
            Value::Object(map) => (map.iter())
                .map(|(key, value)| Field {
                    pointer: format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")),
                    name: if name.is_empty() { key.clone() } else { format!("{name}.{key}") },
                    value,
                })
                .collect(),
            _ => Vec::new(),
        };
        fields.extend(children);
        next += 1;
    }
    fields
}

/// A copy of `case` with the field at `pointer`, if there is one, replaced.
pub(super) fn with(case: &Value, pointer: &str, value: Value) -> Value {
    let mut case = case.clone();
    if let Some(field) = case.pointer_mut(pointer) {
        *field = value;
    }
    case
}
