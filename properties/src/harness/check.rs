//! Comparisons of a kernel's outputs with what is expected of them.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};

use ndarray::{ArrayRef, Dimension, IntoDimension};
use tilewright::threshold;

use super::failure::Kind;
use super::report::{number, table};
use super::severity::Miss;
use super::{Failure, OutputStats};
use crate::bound::{Bounded, Judgement, Range};

/// Inputs of more elements than this are left out of a report.
const PRINTED_INPUT: usize = 64;
const PRINTED_MISMATCHES: usize = 8;
/// Elements of any type are graded by their text, which is slow, so only the first are.
const GRADED_MISMATCHES: usize = 256;

/// Compares the outputs of one case, and gathers what statistics and reports need.
#[derive(Debug, Default)]
pub struct Check {
    /// Set only when a case runs for its report, so that passing cases format nothing.
    pub(super) explaining: bool,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<OutputStats>,
    pub(super) counts: BTreeMap<String, u64>,
    /// The sides of thresholds that the case took, if it was checked tightly enough to show a fault behind them.
    pub(super) sides: Vec<(&'static threshold::Mark, bool)>,
    /// The elements compared under a bound that is not far below their value, or whose value is not finite.
    vague: u64,
    pub(super) skipped: bool,
    tiles: BTreeMap<String, Vec<usize>>,
    precision: String,
    well_scaled: bool,
}

struct Mismatch {
    position: usize,
    /// The error as a share of the bound.
    share: f64,
    miss: Option<Miss>,
    cells: Vec<String>,
}

impl Check {
    /// Files the comparisons that follow under `precision`, such as `f16/f32` for a type and its partials, and says
    /// whether their data is well scaled, so that a bound above the value is worth counting.
    pub fn classify(&mut self, precision: impl Display, well_scaled: bool) {
        self.precision = precision.to_string();
        self.well_scaled = well_scaled;
    }

    /// Adds to a count in the property's statistics, such as of points skipped or of a plan that was reached.
    pub fn count(&mut self, what: &str, times: u64) {
        *self.counts.entry(what.to_owned()).or_default() += times;
    }

    /// Counts the case as neither passed nor failed, for this reason: nothing was checked.
    pub fn skip(&mut self, reason: &str) {
        self.skipped = true;
        self.count(reason, 1);
    }

    /// Makes a check whose failures come with their tables and inputs.
    pub(crate) fn explaining() -> Self {
        Self { explaining: true, ..Self::default() }
    }

    /// Runs a case, and keeps the sides that it took if a quarter of its elements were checked to a sixteenth.
    pub(super) fn watching<T>(&mut self, case: impl FnOnce(&mut Self) -> T) -> T {
        let (outcome, sides) = threshold::watch(|| case(self));
        let elements: u64 = self.outputs.iter().map(|output| output.elements).sum();
        if self.vague * 4 < elements * 3 {
            self.sides = sides;
        }
        outcome
    }

    pub(crate) fn is_explaining(&self) -> bool {
        self.explaining
    }

    /// Shows an input in the report, if it is small.
    pub fn input<T: Debug, D: Dimension>(&mut self, name: &str, values: &ArrayRef<T, D>) {
        if self.explaining {
            let mut text = format!("{name} {:?}", values.shape());
            if values.len() > PRINTED_INPUT {
                text += ": too large to print";
            } else if !values.is_empty() {
                let flat: Vec<&T> = values.iter().collect();
                let rows = flat.chunks(values.shape().last().copied().unwrap_or(1));
                let separator = if rows.len() == 1 { " " } else { "\n  " };
                text += " =";
                text.extend(rows.map(|row| format!("{separator}{row:?}")));
            }
            self.inputs.push(text);
        }
    }

    /// Adds a line to the inputs in the report. `text` is called only if there is one.
    pub fn note(&mut self, text: impl FnOnce() -> String) {
        if self.explaining {
            self.inputs.push(text());
        }
    }

    /// Gives the tile of each element of an output, in row-major order. `tiles` is called only for a report.
    pub fn locate(&mut self, output: &str, tiles: impl FnOnce() -> Vec<usize>) {
        if self.explaining {
            self.tiles.insert(output.to_owned(), tiles());
        }
    }

    /// Requires each element of `got` to lie within its bound of the oracle's. NaN matches only NaN and an infinity
    /// only itself, unless the bound foresees an overflow; +0 equals -0.
    pub fn within<D: Dimension>(
        &mut self,
        output: &str,
        got: &ArrayRef<f64, D>,
        oracle: &ArrayRef<f64, D>,
        bounds: &ArrayRef<Bounded, D>,
    ) -> Result<(), Failure> {
        same_shape(output, got.shape(), oracle.shape())?;
        assert_eq!(bounds.shape(), oracle.shape(), "each element of `{output}` needs a bound");
        let mut stats = OutputStats::new(output, &self.precision, got.len());
        let mut mismatches = Vec::new();
        for (position, ((&got, &want), bound)) in got.iter().zip(oracle.iter()).zip(bounds.iter()).enumerate()
        {
            let limit = bound.limit();
            self.vague += u64::from(!(want.is_finite() && limit * 16.0 <= want.abs()));
            if self.well_scaled {
                stats.well_scaled += 1;
                stats.bound_over_value += u64::from(limit > want.abs());
            }
            let share = match bound.judge(got, want) {
                Judgement::Unchecked => {
                    stats.unchecked += 1;
                    continue;
                }
                Judgement::Overflowed => continue,
                Judgement::Within(share) => {
                    stats.rounded += u64::from(limit > 0.0);
                    stats.rounded_arrays = stats.rounded.min(1);
                    stats.worst_error_over_bound = stats.worst_error_over_bound.max(share);
                    continue;
                }
                Judgement::Outside(share) => share,
            };
            if share.is_finite() {
                stats.worst_error_over_bound = stats.worst_error_over_bound.max(share);
            }
            let cells = self.cells(|| {
                let limit = match bound.range {
                    Range::Overflows(result) => format!("overflows to {result}"),
                    _ if limit == 0.0 => "exact".to_owned(),
                    _ => format!("{limit:.2e}"),
                };
                vec![number(got), number(want), number((got - want).abs() as f32 as f64), limit]
            });
            let miss = Some(Miss::new(got, want, limit));
            mismatches.push(Mismatch { position, share: share.abs(), miss, cells });
        }
        self.outputs.push(stats);
        let columns = ["device", "oracle", "error", "bound"];
        self.verdict(output, "differs from the oracle", got.shape(), &columns, mismatches)
    }

    /// Requires `got` to equal the oracle's array. NaN matches NaN, and +0 equals -0.
    pub fn equal<T: PartialEq + Debug, D: Dimension>(
        &mut self,
        output: &str,
        got: &ArrayRef<T, D>,
        oracle: &ArrayRef<T, D>,
    ) -> Result<(), Failure> {
        let is_nan = |x: &T| x.ne(x);
        let agree = |a: &T, b: &T| a == b || (is_nan(a) && is_nan(b));
        self.pairwise(output, "differs from the oracle", ["device", "oracle"], [got, oracle], agree)
    }

    /// Requires two runs that differ only in `change`, such as "the thread count", to give the same bits. A NaN's
    /// sign and payload are exempt.
    pub fn same_bits<D: Dimension>(
        &mut self,
        output: &str,
        change: &str,
        before: &ArrayRef<f64, D>,
        after: &ArrayRef<f64, D>,
    ) -> Result<(), Failure> {
        let agree = |a: &f64, b: &f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        self.pairwise(output, &format!("changes with {change}"), ["before", "after"], [before, after], agree)
    }

    fn pairwise<T: Debug, D: Dimension>(
        &mut self,
        output: &str,
        complaint: &str,
        columns: [&str; 2],
        [left, right]: [&ArrayRef<T, D>; 2],
        agree: impl Fn(&T, &T) -> bool,
    ) -> Result<(), Failure> {
        same_shape(output, left.shape(), right.shape())?;
        self.outputs.push(OutputStats::new(output, &self.precision, left.len()));
        let differing = left.iter().zip(right.iter()).enumerate().filter(|(_, (a, b))| !agree(a, b));
        let mismatches = differing.enumerate().map(|(count, (position, (a, b)))| {
            let printed = self.explaining || count < GRADED_MISMATCHES;
            let cells = if printed { vec![format!("{a:?}"), format!("{b:?}")] } else { Vec::new() };
            let miss = (count < GRADED_MISMATCHES).then(|| Miss::of_printed(&cells[0], &cells[1])).flatten();
            Mismatch { position, share: 0.0, miss, cells }
        });
        self.verdict(output, complaint, left.shape(), &columns, mismatches.collect())
    }

    fn cells(&self, format: impl FnOnce() -> Vec<String>) -> Vec<String> {
        if self.explaining { format() } else { Vec::new() }
    }

    fn verdict(
        &self,
        output: &str,
        complaint: &str,
        shape: &[usize],
        columns: &[&str],
        mut mismatches: Vec<Mismatch>,
    ) -> Result<(), Failure> {
        if mismatches.is_empty() {
            return Ok(());
        }
        let worst = mismatches.iter().filter_map(|mismatch| mismatch.miss).max();
        let kind = worst.map_or(Kind::Other, |miss| Kind::Wrong(miss.severity));
        let total: usize = shape.iter().product();
        let mut detail = format!("Wrong in {} of {total} elements.", mismatches.len());
        if self.explaining {
            mismatches.sort_by(|a, b| b.miss.cmp(&a.miss).then(b.share.total_cmp(&a.share)));
            let tiles = self.tiles.get(output);
            let header = ["element"].iter().chain(columns).chain(tiles.map(|_| &"tile"));
            let mut rows = vec![header.map(|&title| title.to_owned()).collect()];
            for Mismatch { position, cells, .. } in mismatches.into_iter().take(PRINTED_MISMATCHES) {
                let index = ndarray::indices(shape).into_iter().nth(position).unwrap_or_default();
                let element = format!("{output}{:?}", index.into_dimension().slice());
                let tile = tiles.and_then(|tiles| tiles.get(position)).map(usize::to_string);
                rows.push([element].into_iter().chain(cells).chain(tile).collect());
            }
            detail += &format!(" The worst:\n{}", table(&rows));
        }
        Err(Failure { kind, ..Failure::new(format!("`{output}` {complaint}"), detail) })
    }
}

fn same_shape(output: &str, got: &[usize], expected: &[usize]) -> Result<(), Failure> {
    if got == expected {
        return Ok(());
    }
    Err(Failure::new(format!("`{output}` has the wrong shape"), format!("It is {got:?}, not {expected:?}.")))
}

#[cfg(test)]
mod tests {
    use ndarray::arr0;

    use super::*;
    use crate::Float;
    use crate::bound::{Overflow, Rounding};

    #[test]
    fn special_values_and_overflow_match_only_as_the_bound_allows() {
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        let half = |x, error, mode| Bounded::new(x, error).stored(Rounding::new(Float::F16, false, mode));
        let rows = [
            (-0.0, Bounded::exact(0.0), true),
            (1e-45, Bounded::exact(0.0), false),
            (1.5, Bounded::new(1.0, 0.5), true),
            (1.501, Bounded::new(1.0, 0.5), false),
            (nan, Bounded::new(1.0, 1e30), false),
            (nan, Bounded::exact(nan), true),
            (1.0, Bounded::exact(nan), false),
            (inf, Bounded::exact(inf), true),
            (-inf, Bounded::exact(inf), false),
            (nan, Bounded::UNBOUNDED, true),
            (inf, half(65519.0, 0.0, Overflow::Infinity), false),
            (inf, half(65519.0, 2.0, Overflow::Infinity), true),
            (65504.0, half(65519.0, 2.0, Overflow::Infinity), true),
            (65504.0, half(65520.0, 0.0, Overflow::Infinity), false),
            (-65504.0, half(-1e6, 0.0, Overflow::Saturate), true),
            (-inf, half(-1e6, 0.0, Overflow::Saturate), false),
            (nan, half(1e6, 0.0, Overflow::Nan), true),
        ];
        for (got, bound, passes) in rows {
            let verdict = Check::default().within("y", &arr0(got), &arr0(bound.value()), &arr0(bound));
            assert_eq!(verdict.is_ok(), passes, "{got} against {bound:?}");
        }
    }

    #[test]
    fn the_sign_of_zero_is_a_bit_but_that_of_nan_is_not() {
        let same = |a, b| Check::default().same_bits("y", "the weather", &arr0(a), &arr0(b)).is_ok();
        assert!(!same(0.0, -0.0));
        assert!(same(f64::NAN, -f64::NAN));
    }
}
