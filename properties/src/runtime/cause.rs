//! Tells faults apart by what they need.
//!
//! One fault in a runtime shows in many ways: as a wrong shape, a wrong value or an error, and with or without
//! attributes that only bring it into view. So what identifies it is the set of features that its smallest case cannot
//! do without. The rules lean towards taking two faults for one: the second shows once the first is mended.

use std::collections::BTreeSet;
use std::fmt;

use super::case::{Case, Feature, Part};
use super::judge::Symptom;

#[derive(Clone, Debug)]
pub(super) struct Cause {
    pub(super) operators: Vec<String>,
    /// Without any one of these, the case passes.
    pub(super) needs: BTreeSet<Feature>,
    pub(super) symptom: Symptom,
}

impl Cause {
    fn names(&self, of_modes: bool) -> BTreeSet<(&str, &str)> {
        let chosen = self.needs.iter().filter(|feature| (feature.part == Part::Mode) == of_modes);
        chosen.map(|feature| (&*feature.operator, &*feature.name)).collect()
    }

    /// Whether a case has all that this fault needs.
    pub(super) fn is_present_in(&self, case: &Case) -> bool {
        let has = |operator: &String| case.nodes.iter().any(|node| node.operator == *operator);
        self.operators.iter().all(has) && self.needs.is_subset(&case.features())
    }

    /// Whether it is a fault of an optional operand, which the other needs too. A list, such as `pads`, is needed by
    /// too many faults to say that.
    fn is_at_the_root_of(&self, other: &Self) -> bool {
        self.needs.iter().any(|it| matches!(it.part, Part::Input(_) | Part::Output(_)))
            && self.needs.is_subset(&other.needs)
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        if self.operators != other.operators {
            return false;
        }
        let [modes, others] = [self, other].map(|cause| cause.names(true));
        let [details, other_details] = [self, other].map(|cause| cause.names(false));
        match (&self.symptom, modes.is_empty(), others.is_empty()) {
            (Symptom::Error(_), ..) if self.symptom == other.symptom => true,
            _ if self.operators.len() > 1
                || self.is_at_the_root_of(other)
                || other.is_at_the_root_of(self) =>
            {
                true
            }
            (_, false, false) => modes.is_subset(&others) || others.is_subset(&modes),
            (_, true, true) if details.is_empty() || other_details.is_empty() => {
                self.symptom == other.symptom
            }
            (_, true, true) => !details.is_disjoint(&other_details),
            _ => false,
        }
    }
}

/// As a list of known faults spells it: `LSTM:P`, or `Pad+MaxPool:mode,pads`.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs: BTreeSet<&str> = self.needs.iter().map(|feature| &*feature.name).collect();
        let colon = if needs.is_empty() { "" } else { ":" };
        write!(f, "{}{colon}{}", self.operators.join("+"), Vec::from_iter(needs).join(","))
    }
}

/// An entry in a list of known faults.
#[derive(Clone, Debug)]
pub(super) struct Known {
    pub(super) operators: Vec<String>,
    features: Vec<String>,
}

impl Known {
    pub(super) fn new(text: &str) -> Self {
        let (operators, features) = text.split_once(':').unwrap_or((text, ""));
        let words = |list: &str, separator| {
            list.split(separator).map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        Self { operators: words(operators, '+'), features: words(features, ',') }
    }

    /// Whether a shrunk case has all of the operators and features.
    pub(super) fn matches(&self, case: &Case) -> bool {
        let (operators, features) = (case.operators(), case.features());
        self.operators.iter().all(|operator| operators.contains(operator))
            && self.features.iter().all(|name| features.iter().any(|feature| feature.name == *name))
    }
}
