//! Large cases: ordinary ones, stretched along one axis and thinned on the others.
//!
//! Random sizes reach a rare threshold only by luck, and luck changes with every edit to a strategy. So large cases
//! are dealt, not drawn: after a property's ordinary cases, each of its [`Family`]s gets a fixed number of turns.

use std::ops::RangeInclusive;

use proptest::num::usize::BinarySearch;
use proptest::strategy::{Just, NewTree, Strategy, ValueTree};
use proptest::test_runner::{RngSeed, TestRunner};
use tilewright::DType;

use crate::data::{Data, Kind};
use crate::device::{Device, values, without_pressure};
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property, strategy};

/// Past what i8, u8 and bf16 can count, and often past a chunk or two of 512.
pub(crate) const LONG: RangeInclusive<usize> = 257..=1100;
/// Past what f16 can count.
pub(crate) const LONGER: RangeInclusive<usize> = 2049..=4500;
/// Past i16, u16 and the greatest f16.
pub(crate) const HUGE: RangeInclusive<usize> = 66_000..=70_000;
/// So far past them that a random position often is too.
pub(crate) const HUGEST: RangeInclusive<usize> = 120_000..=1 << 17;

/// A tile so large that memory does not limit what a kernel gives it.
pub(crate) const VAST_TILE: usize = 1 << 24;

/// Partial sums in which so many terms of exact data stay whole: these, or else f32. Past a format's run of integers,
/// the bound on a sum says nothing.
pub(crate) fn exact_partials(partials: Float, terms: usize) -> Float {
    if 7 * terms <= 2 << partials.precision() { partials } else { Float::F32 }
}

/// One large case of a family. Its methods deal out the other settings, so that a few turns meet all that matter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// The long size. It falls while a failure shrinks.
    pub len: usize,
    /// Counts the family's turns in one range of lengths.
    pub number: usize,
    drawn: usize,
}

impl Turn {
    pub fn is_huge(self) -> bool {
        self.drawn >= *HUGE.start()
    }

    /// Whether this is one of every `period` turns, starting with the first.
    pub fn every(self, period: usize) -> bool {
        self.number.is_multiple_of(period)
    }

    /// A choice that has no bearing on the turn's number.
    pub fn pick<T: Copy>(self, choices: &[T]) -> T {
        choices[self.drawn % choices.len()]
    }

    /// One tile, whose codelets then see the whole length; or else over 256, if there is work for them.
    pub fn tiles(self, tiles: &mut usize) {
        *tiles = match (self.every(2), self.is_huge()) {
            (true, _) => 1,
            (false, true) => 257 + *tiles % 64,
            (false, false) => *tiles,
        };
    }

    /// [`Turn::tiles`] for a kernel that would take a huge axis in passes, unless its one tile is vast.
    pub fn device(self, device: &mut Device) {
        self.tiles(&mut device.tiles);
        device.memory_budget = (self.every(2) && self.is_huge()).then_some(VAST_TILE);
    }

    /// Tiny tiles would take a long axis in thousands of passes.
    pub fn tile_bytes(self, bytes: &mut Option<usize>) {
        *bytes = bytes.filter(|_| !self.every(2) && !self.is_huge()).map(|bytes| bytes.max(2 * self.drawn));
    }

    /// f32, which shows small errors, then two narrow ones, which cannot count far, and then any.
    pub fn float(self, float: &mut Float) {
        *float = [Float::F32, self.narrow(0), self.narrow(1), *float][self.number % 4];
    }

    /// One of the narrow formats that every kernel takes. Each `nth` gives another. A huge case has too
    /// few turns for chance, so it starts with f16, in which its length overflows.
    pub fn narrow(self, nth: usize) -> Float {
        let narrow = Types::All.floats(|dtype| dtype.is_working_float() && dtype != DType::F32);
        let f16 = narrow.iter().position(|&float| float == Float::F16).filter(|_| self.is_huge());
        narrow[(f16.unwrap_or(self.drawn) + nth) % narrow.len()]
    }

    /// Likewise, unless it is not a floating type.
    pub fn dtype(self, dtype: &mut DType) {
        if let Some(mut float) = values::float(*dtype) {
            self.float(&mut float);
            *dtype = values::dtype(float);
        }
    }

    /// Mostly exact data, since the bound on a long sum of any other hides a lost term.
    pub fn exact(self, data: &mut Data) {
        *data = data.with_kind(if self.number % 5 == 4 { Kind::Moderate } else { Kind::Exact });
    }

    /// Cuts down the sizes beside the long one, and leaves none 0. On one tile they may multiply to 2 however long
    /// that is, since an offset of one whole length can outgrow its type where no position does.
    pub fn thin(self, sizes: &mut [usize]) {
        const ELEMENTS: usize = 9000;
        sizes.iter_mut().for_each(|size| *size = (*size).max(1));
        strategy::fit(sizes, (ELEMENTS / self.drawn).max(if self.every(2) { 2 } else { 1 }));
    }

    /// Makes one axis the long one, and thins the rest.
    pub fn along(self, axis: usize, sizes: &mut [usize]) {
        sizes[axis] = 1;
        self.thin(sizes);
        sizes[axis] = self.len;
    }

    /// Likewise for any axis, which it gives. A scalar gains one.
    pub fn along_any(self, shape: &mut Vec<usize>) -> usize {
        shape.resize(shape.len().max(1), 1);
        let axis = self.drawn % shape.len();
        self.along(axis, shape);
        axis
    }
}

type Stretching<C> = dyn Fn(&mut C, Turn);

/// A way to make a case large, and how many turns it gets in each range of lengths.
pub(crate) struct Family<C> {
    turns: Vec<(usize, RangeInclusive<usize>)>,
    stretch: Box<Stretching<C>>,
}

impl<C> Family<C> {
    pub fn new(turns: usize, lens: RangeInclusive<usize>, stretch: impl Fn(&mut C, Turn) + 'static) -> Self {
        Self { turns: vec![(turns, lens)], stretch: Box::new(stretch) }
    }

    pub fn and(mut self, turns: usize, lens: RangeInclusive<usize>) -> Self {
        self.turns.push((turns, lens));
        self
    }

    /// For a size that any counter up to f16's could fail to hold.
    pub fn long(stretch: impl Fn(&mut C, Turn) + 'static) -> Self {
        Self::new(5, LONG, stretch).and(4, LONGER)
    }

    /// Likewise up to u16.
    pub fn axis(stretch: impl Fn(&mut C, Turn) + 'static) -> Self {
        Self::long(stretch).and(2, HUGE)
    }

    /// Likewise for an axis whose positions are data, such as indices or labels.
    pub fn indexed(stretch: impl Fn(&mut C, Turn) + 'static) -> Self {
        Self::long(stretch).and(2, HUGEST)
    }
}

/// A property that has large cases.
pub(crate) trait Stretch: Property {
    fn families(&self) -> Vec<Family<Self::Case>>;
}

/// The property, with its large cases after its ordinary ones. A longer run goes round both again.
pub(crate) struct Large<P>(pub P);

impl<P: Stretch> Large<P> {
    fn deal(&self) -> Deal {
        let mut turns = Vec::new();
        for (family, Family { turns: ranges, .. }) in self.0.families().into_iter().enumerate() {
            for (count, lens) in ranges {
                turns.extend((0..count).map(|number| (family, number, lens.clone())));
            }
        }
        // The shortest come first, as they are the quickest to shrink.
        turns.sort_by_key(|(.., lens)| *lens.start());
        Deal { ordinary: self.0.default_cases(), turns }
    }
}

impl<P: Stretch> Property for Large<P> {
    type Case = P::Case;

    fn name(&self) -> &str {
        self.0.name()
    }

    fn strategy(&self) -> impl Strategy<Value = P::Case> {
        let families = self.0.families();
        (self.deal(), self.0.strategy()).prop_map(move |(dealt, mut case)| {
            if let Some((family, turn)) = dealt {
                // A budget would cut the long axis short before any codelet saw it.
                case = without_pressure(case);
                (families[family].stretch)(&mut case, turn);
            }
            case
        })
    }

    fn check(&self, case: &P::Case, check: &mut Check) -> Result<(), Failure> {
        self.0.check(case, check)
    }

    fn validate(&self, case: &P::Case) -> Result<(), String> {
        self.0.validate(case)
    }

    fn simpler(&self, case: &P::Case) -> Vec<P::Case> {
        self.0.simpler(case)
    }

    fn default_cases(&self) -> u64 {
        self.deal().period()
    }
}

/// Gives a case's family and turn, if it is a large one, by the case's number.
#[derive(Debug)]
struct Deal {
    ordinary: u64,
    turns: Vec<(usize, usize, RangeInclusive<usize>)>,
}

impl Deal {
    fn period(&self) -> u64 {
        self.ordinary + self.turns.len() as u64
    }
}

impl Strategy for Deal {
    type Value = Option<(usize, Turn)>;
    type Tree = Box<dyn ValueTree<Value = Self::Value>>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let RngSeed::Fixed(index) = runner.config().rng_seed else { return Err("it has no number".into()) };
        let Some(position) = (index % self.period()).checked_sub(self.ordinary) else {
            return Ok(Box::new(Just(None)));
        };
        let (family, number, ref lens) = self.turns[position as usize];
        let drawn = lens.new_tree(runner)?.current();
        let turn = move |len: usize| Some((family, Turn { len: len.max(1), number, drawn }));
        Ok(Box::new(Falling(drawn).prop_map(turn).new_tree(runner)?))
    }
}

/// A given length that shrinks by bisection, also below the range that it was drawn from.
#[derive(Debug)]
struct Falling(usize);

impl Strategy for Falling {
    type Value = usize;
    type Tree = BinarySearch;

    fn new_tree(&self, _: &mut TestRunner) -> NewTree<Self> {
        Ok(BinarySearch::new(self.0))
    }
}
