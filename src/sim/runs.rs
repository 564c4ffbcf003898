//! When programs ran, for pictures of the time.

/// One run of a program.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub chip: usize,
    pub program: usize,
    /// The cycle at which it starts, and how many it takes.
    pub start: u64,
    pub cycles: u64,
    pub label: String,
    /// The stage that it runs, if any.
    pub stage: Option<usize>,
    /// Whether it takes a transfer from another chip, which can go on while one is sent.
    pub receives: bool,
}

/// The first runs, which are as many as a picture can show.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs(pub Vec<Run>);

impl Runs {
    const MOST: usize = 1 << 14;

    pub fn note(&mut self, run: impl FnOnce() -> Run) {
        if self.0.len() < Self::MOST {
            self.0.push(run());
        }
    }
}
