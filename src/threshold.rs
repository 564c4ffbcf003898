//! Marks on the sizes at which the code takes another path, for the test suite. None of this is a stable interface.
//!
//! A block size, a further pass or a counter's width is a branch, and a branch that no case takes is unchecked. So
//! each is marked where it arises, with the properties that must see it both ways. Like a `debug_assert!`, a mark is
//! compiled out of a release build. `docs/thresholds.md` has the rules.

use std::cell::RefCell;

/// Whether this build of the library has its marks.
pub const MARKED: bool = cfg!(debug_assertions);

/// A marked condition: its file, its line and its text.
pub type Mark = (&'static str, u32, &'static str);

/// The marks passed so far, each with a side that it took.
type Sides = Vec<(&'static Mark, bool)>;

thread_local! {
    static WATCHED: RefCell<Option<Sides>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives each side of a mark that it took on this thread, once.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Sides) {
    WATCHED.set(Some(Vec::new()));
    (work(), WATCHED.take().unwrap_or_default())
}

pub(crate) fn is_watched() -> bool {
    WATCHED.with_borrow(Option::is_some)
}

pub(crate) fn record(mark: &'static Mark, side: bool) {
    WATCHED.with_borrow_mut(|sides| {
        let is_known = |&(other, taken): &(&Mark, bool)| std::ptr::eq(other, mark) && taken == side;
        if let Some(sides) = sides.as_mut().filter(|sides| !sides.iter().any(is_known)) {
            sides.push((mark, side));
        }
    });
}

/// `threshold!("gemm conv*", a, b)` requires each property named to see each condition both true and false. A name
/// may end in `*`. `threshold!("gemm", [m, n] > u16::MAX)` stands for one such condition on each size.
macro_rules! threshold {
    ($properties:literal, [$($size:expr),+] > $limit:expr) => {
        $($crate::threshold::threshold!(
            @mark concat!(stringify!($size), " > ", stringify!($limit)), $size as u64 > $limit as u64
        );)+
    };
    ($properties:literal, $($condition:expr),+ $(,)?) => {
        $($crate::threshold::threshold!(@mark stringify!($condition), $condition);)+
    };
    (@mark $text:expr, $condition:expr) => {
        if $crate::threshold::MARKED && $crate::threshold::is_watched() {
            static MARK: $crate::threshold::Mark = (file!(), line!(), $text);
            $crate::threshold::record(&MARK, $condition);
        }
    };
}
pub(crate) use threshold;
