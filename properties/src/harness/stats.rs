//! The suite's measurements of itself.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::report::table;
use super::{Check, Report, fields};

/// How one output of a property fared at one precision.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct OutputStats {
    /// The output's name.
    pub output: String,
    /// The types involved, such as `f16/f32` for f16 operands with f32 partials.
    pub precision: String,
    /// Elements compared.
    pub elements: u64,
    /// Those that passed under a bound above 0.
    pub rounded: u64,
    /// The comparisons that had any of those, of which a case usually makes one.
    pub rounded_arrays: u64,
    /// Those accepted unseen, because an intermediate may have overflowed.
    pub unchecked: u64,
    /// Those compared under a bound on well-scaled data.
    pub well_scaled: u64,
    /// Those of the well-scaled whose bound exceeded their value, so that the check said little.
    pub bound_over_value: u64,
    /// The largest finite error as a share of its bound.
    pub worst_error_over_bound: f64,
}

impl OutputStats {
    pub(super) fn new(output: &str, precision: &str, elements: usize) -> Self {
        let (output, precision) = (output.to_owned(), precision.to_owned());
        Self { output, precision, elements: elements as u64, ..Self::default() }
    }

    fn absorb(&mut self, other: &Self) {
        self.elements += other.elements;
        self.rounded += other.rounded;
        self.rounded_arrays += other.rounded_arrays;
        self.unchecked += other.unchecked;
        self.well_scaled += other.well_scaled;
        self.bound_over_value += other.bound_over_value;
        self.worst_error_over_bound = self.worst_error_over_bound.max(other.worst_error_over_bound);
    }
}

/// What a campaign found out about one property.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PropertyStats {
    /// The property's name.
    pub name: String,
    /// Cases run, not counting those run to shrink.
    pub cases: u64,
    /// Cases that failed.
    pub failures: u64,
    /// Cases that were [skipped](crate::Check::skip), and so neither passed nor failed.
    pub skipped: u64,
    /// The largest of the outputs' worst errors, as a share of the bound.
    pub worst_error_over_bound: f64,
    /// Cases run per second of the property's share of the campaign, on all threads together.
    pub cases_per_second: f64,
    /// The figures for each output and precision.
    pub outputs: Vec<OutputStats>,
    /// For each field of the case, how often each value occurred. Integers are grouped by powers of two.
    pub generated: BTreeMap<String, BTreeMap<String, u64>>,
    /// The property's own [counts](crate::Check::count).
    pub counts: BTreeMap<String, u64>,
    /// For each marked threshold, the tightly checked cases that found it false and true. For tilewright's own tests.
    #[doc(hidden)]
    #[serde(skip)]
    pub thresholds: BTreeMap<tilewright::threshold::Mark, [u64; 2]>,
    /// One report for each distinct failure.
    #[serde(serialize_with = "summaries")]
    pub reports: Vec<Report>,
}

fn summaries<S: Serializer>(reports: &[Report], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(reports.iter().map(|report| {
        let path = report.path().map(|path| path.to_string_lossy());
        serde_json::json!({ "summary": report.summary(), "heading": report.heading(), "path": path, "case": report.case() })
    }))
}

/// A field with more values than this, such as a random float, has the rest counted together.
const MAX_GROUPS: usize = 64;

impl PropertyStats {
    pub(super) fn record(&mut self, case: &Value, check: &Check, failed: bool) {
        self.cases += 1;
        self.failures += u64::from(failed);
        self.skipped += u64::from(check.skipped);
        for new in &check.outputs {
            self.worst_error_over_bound = self.worst_error_over_bound.max(new.worst_error_over_bound);
            let key = (&new.output, &new.precision);
            match self.outputs.binary_search_by(|old| (&old.output, &old.precision).cmp(&key)) {
                Ok(index) => self.outputs[index].absorb(new),
                Err(index) => self.outputs.insert(index, new.clone()),
            }
        }
        for (what, times) in &check.counts {
            *self.counts.entry(what.clone()).or_default() += times;
        }
        for &(&mark, side) in &check.sides {
            self.thresholds.entry(mark).or_default()[usize::from(side)] += 1;
        }
        for field in fields::walk(case) {
            let group = match (field.variant(), field.value) {
                (Some(variant), _) => variant.to_owned(),
                (_, Value::Object(_)) => continue,
                _ if field.is_seed() => continue,
                (_, Value::Array(items)) => format!("length {}", magnitude(items.len() as u64)),
                (_, value) => value.as_u64().map_or_else(|| value.to_string(), magnitude),
            };
            let groups = self.generated.entry(field.name).or_default();
            let fits = groups.len() < MAX_GROUPS || groups.contains_key(&group);
            *groups.entry(if fits { group } else { "other".to_owned() }).or_default() += 1;
        }
    }

    /// A table with a row for each of `properties`, and with `by_output` one more for each output and precision.
    pub fn table(properties: &[Self], by_output: bool) -> String {
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let ratio =
            |part: u64, of: u64| if of == 0 { "-".to_owned() } else { percent(part as f64 / of as f64) };
        let figures = |stats: &OutputStats| {
            let exact = stats.rounded == 0 && stats.worst_error_over_bound == 0.0;
            let worst = if exact { "exact".to_owned() } else { percent(stats.worst_error_over_bound) };
            [worst, ratio(stats.bound_over_value, stats.well_scaled), ratio(stats.unchecked, stats.elements)]
        };
        let header = ["property", "cases", "failures", "cases/s", "worst/bound", "bound>value", "unchecked"];
        let mut rows = vec![header.map(str::to_owned).to_vec()];
        for property in properties {
            let mut total = OutputStats::default();
            property.outputs.iter().for_each(|output| total.absorb(output));
            let speed = format!("{:.0}", property.cases_per_second);
            let cases = match property.skipped {
                0 => property.cases.to_string(),
                skipped => format!("{} (+{skipped} skipped)", property.cases - skipped),
            };
            let run = [property.name.clone(), cases, property.failures.to_string(), speed];
            rows.push(run.into_iter().chain(figures(&total)).collect());
            for output in property.outputs.iter().filter(|_| by_output) {
                let name = format!("  {} {}", output.output, output.precision);
                rows.push(
                    [name, String::new(), String::new(), String::new()]
                        .into_iter()
                        .chain(figures(output))
                        .collect(),
                );
            }
        }
        table(&rows)
    }
}

fn magnitude(n: u64) -> String {
    if n < 4 {
        return n.to_string();
    }
    let low = 1u64 << n.ilog2();
    format!("{low}-{}", low + (low - 1))
}
