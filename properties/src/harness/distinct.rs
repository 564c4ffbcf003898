//! Which failures of a campaign are new, and so get a report.
//!
//! Failures differ if their signatures do. But one property may cover many functions, all under one heading, so
//! they also differ if an option such as `op` sets them apart: the reported case passes with the new one's value.

use std::collections::HashMap;

use serde_json::Value;

use super::diagnosis::Diagnosis;
use super::failure::Signature;
use super::fields::{self, Field};

/// Reports with one signature. Each costs a shrink.
const MOST_ALIKE: usize = 8;

#[derive(Default)]
pub(super) struct Distinct(HashMap<Signature, Vec<Reported>>);

struct Reported {
    case: Value,
    /// Whether it passes with an option, given by its pointer, at another value.
    passes_with: HashMap<(String, String), bool>,
}

impl Distinct {
    /// If the failure of `case` is new, the pointers of the options that set it apart from the earlier ones.
    pub(super) fn admit(
        &mut self,
        signature: Signature,
        case: &Value,
        diagnosis: &Diagnosis,
    ) -> Option<Vec<String>> {
        let alike = self.0.entry(signature).or_default();
        let is_own_option = |field: &Field| field.pointer.rfind('/') == Some(0) && field.variant().is_some();
        let options: Vec<Field> = fields::walk(case).into_iter().filter(is_own_option).collect();
        if alike.len() >= MOST_ALIKE {
            return None;
        }
        let apart_from = |Reported { case, passes_with }: &mut Reported| {
            let option = options.iter().find(|option| {
                let key = (option.pointer.clone(), option.variant().unwrap_or_default().to_owned());
                fields::variant_at(case, &option.pointer) != option.variant()
                    && *(passes_with.entry(key))
                        .or_insert_with(|| diagnosis.passes_with(case, &option.pointer, option.value))
            });
            option.map(|option| option.pointer.clone())
        };
        alike.iter_mut().map(apart_from).collect()
    }

    pub(super) fn record(&mut self, signature: Signature, case: Value) {
        self.0.entry(signature).or_default().push(Reported { case, passes_with: HashMap::new() });
    }
}
