//! Hands out names that differ from each other.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<String>,
    suffixes: HashMap<String, usize>,
}

impl Names {
    pub fn new<'a>(taken: impl Iterator<Item = &'a str>) -> Self {
        Self { taken: taken.map(Into::into).collect(), suffixes: HashMap::new() }
    }

    pub fn fresh(&mut self, wanted: &str) -> String {
        let (suffix, mut name) = (self.suffixes.entry(wanted.into()).or_default(), wanted.to_owned());
        while !self.taken.insert(name.clone()) {
            *suffix += 1;
            name = format!("{wanted}_{suffix}");
        }
        name
    }
}
