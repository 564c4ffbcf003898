//! The part of a case that describes the device, and the bench that runs a kernel on it.

mod bench;
mod layout;
mod session;
pub(crate) mod values;

pub use bench::{Bench, Outputs};
pub(crate) use layout::Layout;
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bound::{Overflow, Rounding};
use crate::large::VAST_TILE;
use crate::{Check, Failure, Float, strategy};

const MAX_TILES: usize = 4096;
const LEAST_BUDGET: usize = 1 << 10;

/// The case with no memory budget in its device, wherever it keeps that.
pub(crate) fn without_pressure<C: Serialize + DeserializeOwned>(case: C) -> C {
    fn clear(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.remove("memory_budget");
            fields.values_mut().for_each(clear);
        }
    }
    let mut saved = serde_json::json!(case);
    clear(&mut saved);
    serde_json::from_value(saved).expect("a case reads back what it writes")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Chip {
    #[default]
    Mk2,
    Mk1,
    Bow,
}

/// Something that must change no bit of any output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Law {
    Threads,
    Simd,
    /// Under nearest rounding only, since stochastic noise belongs to a worker.
    Layout,
    /// Likewise, and only where the bench was told that [no sum is rounded](Bench::no_sum_is_rounded).
    Tiles,
}

impl Law {
    fn change(self) -> &'static str {
        match self {
            Self::Threads => "the thread count",
            Self::Simd => "the SIMD path",
            Self::Layout => "the layout",
            Self::Tiles => "the tile count",
        }
    }
}

/// The part of a case that says how its kernel runs: the machine, its arithmetic, where the operands lie, and perhaps
/// a law. Draw it with [`Device::any`], and put the kernel on it with [`Device::run`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    pub(crate) tiles: usize,
    target: Chip,
    /// For each input in turn, starting again if there are more inputs.
    layouts: Vec<Layout>,
    pub(crate) stochastic_rounding: bool,
    overflow: Overflow,
    law: Option<Law>,
    /// A budget so small that planners must cut and serialise a small case, or so large that they cut nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory_budget: Option<usize>,
}

impl Default for Device {
    fn default() -> Self {
        Self::plain(1)
    }
}

impl Device {
    /// So many Mk2 tiles, with linear layouts, IEEE arithmetic and no law.
    pub fn plain(tiles: usize) -> Self {
        let (target, overflow) = Default::default();
        Self {
            tiles,
            target,
            layouts: Vec::new(),
            stochastic_rounding: false,
            overflow,
            law: None,
            memory_budget: None,
        }
    }

    /// One tile, with this f16 arithmetic.
    pub(crate) fn rounding_like(stochastic_rounding: bool, overflow: Overflow) -> Self {
        Self { stochastic_rounding, overflow, ..Self::default() }
    }

    /// [`plain`](Self::plain), but with the layouts that the kernel prefers.
    pub(crate) fn preferred(tiles: usize) -> Self {
        Self { layouts: vec![Layout::Preferred], ..Self::plain(tiles) }
    }

    /// For operands too large for one tile: Mk1 tiles, enough of them, and no layout that crowds one, even under a law.
    pub(crate) fn spread_over_small_tiles(mut self) -> Self {
        self.layouts.retain(|layout| ![*layout, layout.another()].contains(&Layout::OneTile));
        Self { tiles: self.tiles.max(24), target: Chip::Mk1, ..self }
    }

    /// Any device, with a layout for each of so many inputs.
    pub fn any(inputs: usize) -> impl Strategy<Value = Self> {
        let target = select(&[Chip::Mk2, Chip::Mk1, Chip::Bow][..]);
        let layouts = proptest::collection::vec(select(&Layout::ALL[..]), inputs);
        let overflow = Self::any_overflow();
        let law = weighted(0.3, select(&[Law::Threads, Law::Simd, Law::Layout, Law::Tiles][..]));
        let budget = weighted(0.2, (10..=14u32).prop_map(|power| 1 << power));
        (strategy::tiles(), target, layouts, proptest::bool::weighted(0.2), overflow, law, budget).prop_map(
            |(tiles, target, layouts, stochastic_rounding, overflow, law, memory_budget)| Self {
                tiles,
                target,
                layouts,
                stochastic_rounding,
                overflow,
                law,
                memory_budget,
            },
        )
    }

    /// Mostly IEEE's.
    pub(crate) fn any_overflow() -> impl Strategy<Value = Overflow> + use<> {
        prop_oneof![6 => Just(Overflow::Infinity), 1 => Just(Overflow::Saturate), 1 => Just(Overflow::Nan)]
    }

    /// For [`Property::validate`](crate::Property::validate): the tile count is sane, and no array whose axes are
    /// among `sizes` is too large to check.
    pub fn validate(&self, sizes: &[usize]) -> Result<(), String> {
        const MAX_VOLUME: usize = 1 << 24;
        const MAX_SIZES: usize = 16;
        if !(1..=MAX_TILES).contains(&self.tiles) {
            Err(format!("`tiles` must be from 1 to {MAX_TILES}, not {}", self.tiles))
        } else if self.memory_budget.is_some_and(|bytes| !(LEAST_BUDGET..=VAST_TILE).contains(&bytes)) {
            Err(format!("`memory_budget` must be from {LEAST_BUDGET} to {VAST_TILE}"))
        } else if sizes.len() > MAX_SIZES || strategy::volume(sizes) > MAX_VOLUME {
            Err(format!("the sizes {sizes:?} may number {MAX_SIZES}, and multiply to {MAX_VOLUME}, at most"))
        } else {
            Ok(())
        }
    }

    /// How this device rounds a result to `float`, for [`Bounded::stored`](crate::bound::Bounded::stored).
    pub fn rounding(&self, float: Float) -> Rounding {
        Rounding::new(float, self.stochastic_rounding, self.overflow)
    }

    /// How it rounds the results that are exempt from stochastic rounding.
    pub(crate) fn rounding_to_nearest(&self, float: Float) -> Rounding {
        Rounding::new(float, false, self.overflow)
    }

    fn keeps(&self, law: Law, no_sum_is_rounded: bool) -> bool {
        match law {
            Law::Threads | Law::Simd => true,
            Law::Layout => !self.stochastic_rounding,
            Law::Tiles => !self.stochastic_rounding && no_sum_is_rounded,
        }
    }

    /// Runs the program that `build` puts on the bench, with poison and the plan checker, and gives its outputs.
    ///
    /// It fails if an input that is not also an output has changed. If the case has a law, `build` is called again
    /// for a device that differs in that one respect, and the outputs must be the same.
    pub fn run(
        &self,
        check: &mut Check,
        build: impl Fn(&mut Bench) -> tilewright::Result<()>,
    ) -> Result<Outputs, Failure> {
        let mut bench = Bench::new(self, None)?;
        build(&mut bench)?;
        bench.describe(check);
        check.count("runs under a tight memory budget", self.memory_budget.is_some().into());
        let outputs = bench.run(check)?;

        if let Some(law) = self.law.filter(|&law| self.keeps(law, bench.no_sum_is_rounded)) {
            let mut other = Bench::new(self, Some(law))?;
            build(&mut other)?;
            check.note(|| format!("The second run has {}.", other.describe_change()));
            let changed = other.run(check)?;
            outputs.same_as(&changed, law, check)?;
            check.count(&format!("second runs that vary {}", law.change()), 1);
        }
        Ok(outputs)
    }
}
