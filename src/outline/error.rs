//! Why a schedule, a schedule file or an option is refused.

use std::ops::Range;

use super::{EXHAUSTIVE_LIMIT, FILE_LIMIT, FORMAT_VERSION};

/// Why a schedule, a schedule file or an option was refused. Ops are given by position and label.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be read or unpacked, or is not UTF-8.
    #[error("cannot read the schedule: {0}")]
    Read(std::io::Error),
    /// The file is past the size limit.
    #[error("the schedule file holds more than the limit of {} MiB", FILE_LIMIT >> 20)]
    FileTooLarge,
    /// The text is not JSON of the expected shape. The message gives the line and column.
    #[error("not a schedule file: {0}")]
    Format(String),
    /// The file declares a version of the format that this release does not know.
    #[error("the schedule file has version {0}, and this release reads version {FORMAT_VERSION}")]
    Version(u64),
    /// An op's value is negative or not finite.
    #[error("op {op}, `{label}`, has the value {value}; a value must be a finite f32 and not negative")]
    Value {
        /// The op's position.
        op: usize,
        /// The op's label.
        label: String,
        /// Its value.
        value: f32,
    },
    /// Two ops of one kind differ in value.
    #[error("op {op}, `{label}`, differs in value from op {first}, which is of the same kind")]
    ValueDiffers {
        /// The op's position.
        op: usize,
        /// The op's label.
        label: String,
        /// The first op of that kind.
        first: usize,
    },
    /// A tensor has two producers.
    #[error("output {slot} of op {op}, `{label}`, is already made by op {producer}")]
    MadeTwice {
        /// The second producer's position.
        op: usize,
        /// Its label.
        label: String,
        /// Which of its outputs the tensor is.
        slot: usize,
        /// The first producer.
        producer: usize,
    },
    /// A tensor is read before it is made.
    #[error("output {slot} of op {op}, `{label}`, is read by op {reader} before it is made")]
    ReadBeforeMade {
        /// The producer's position.
        op: usize,
        /// Its label.
        label: String,
        /// Which of its outputs the tensor is.
        slot: usize,
        /// The first reader.
        reader: usize,
    },
    /// The schedule is past [`EXHAUSTIVE_LIMIT`].
    #[error(
        "the exhaustive algorithm takes at most {EXHAUSTIVE_LIMIT} ops and this schedule has {ops}; \
         use the fast algorithm"
    )]
    TooLongForExhaustive {
        /// The schedule's length.
        ops: usize,
    },
    /// The threshold is NaN.
    #[error("the threshold is NaN; it must be a number")]
    Threshold,
    /// The break cost is negative or NaN.
    #[error("the break cost is {0}; it must be 0 or more")]
    BreakCost(f32),
    /// A keep-together range is too short, or runs past the end of the schedule.
    #[error("the keep-together range {range:?} must hold two or more of the schedule's ops, 0..{ops}")]
    KeepTogetherRange {
        /// The range.
        range: Range<usize>,
        /// The schedule's length.
        ops: usize,
    },
    /// Two keep-together ranges share an op.
    #[error("the keep-together ranges {0:?} and {1:?} overlap")]
    KeepTogetherOverlap(Range<usize>, Range<usize>),
}
