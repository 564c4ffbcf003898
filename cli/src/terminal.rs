//! What goes to standard error while a command works, and text that is safe to print.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
pub use tilewright::files::one_line;

use crate::host::{self, Host};

/// How often progress is printed where no bar can be drawn.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the lines of a text, and spells out its other control characters. A name in it must have been through
/// [`one_line`].
pub fn printable(text: &str) -> String {
    text.split('\n').map(one_line).collect::<Vec<_>>().join("\n")
}

/// Prints one line on standard error, whatever the names in it hold.
pub fn say(line: &str) {
    say_lines(&one_line(line));
}

/// Prints on standard error. If that is closed or full, the work matters more than the message. A host gets the notices
/// and errors instead, and nothing of how the work goes.
pub fn say_lines(text: &str) {
    let kept = |host: &mut Host| {
        let notice = text.strip_prefix("notice: ").or(text.strip_prefix("error: "));
        host.notices.extend(notice.map(str::to_owned));
    };
    if host::with(kept).is_none() {
        std::io::stderr().write_all((printable(text) + "\n").as_bytes()).ok();
    }
}

pub fn notify(notices: &[String]) {
    notices.iter().for_each(|notice| say(&format!("notice: {notice}")));
}

fn unless_hosted(bar: ProgressBar) -> ProgressBar {
    host::with(|_| ProgressBar::hidden()).unwrap_or(bar)
}

/// A bar, and what sets it to a share of the work.
pub fn share_bar() -> (ProgressBar, impl Fn(f64)) {
    const STEPS: u64 = 1000;
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed}");
    let bar = unless_hosted(ProgressBar::new(STEPS).with_style(style.expect("the template is valid")));
    (bar.clone(), move |done| bar.set_position((done * STEPS as f64) as u64))
}

/// Shows a spinner while `work` runs.
pub fn busy<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let spinner = unless_hosted(ProgressBar::new_spinner().with_message(doing));
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work();
    spinner.finish_and_clear();
    result
}

/// A bar on a terminal, and otherwise a line now and then.
pub struct Progress {
    bar: ProgressBar,
    /// What follows the count of the steps that are done.
    unit: String,
    logged: Instant,
    stop: Option<Arc<AtomicBool>>,
}

impl Progress {
    pub fn new(steps: u64, unit: &str) -> Self {
        Self::with(steps, format!(" of {steps} {unit}"))
    }

    pub fn of_percent(what: &str) -> Self {
        Self::with(100, format!("% {what}"))
    }

    fn with(steps: u64, unit: String) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}{prefix}, {eta} left");
        let bar = ProgressBar::new(steps)
            .with_style(style.expect("the template is valid"))
            .with_prefix(unit.clone());
        Self { bar: unless_hosted(bar), unit, logged: Instant::now(), stop: host::stop_flag() }
    }

    pub fn advance(&mut self) {
        host::leave_if_stopped(self.stop.as_deref());
        self.bar.inc(1);
        if self.stop.is_none() && !std::io::stderr().is_terminal() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            say(&format!("{}{}", self.bar.position(), self.unit));
        }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| say(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
