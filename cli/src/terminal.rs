//! What goes to standard error while a command works, and text that is safe to print.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};

/// How often progress is printed where no bar can be drawn.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Escapes the control characters, other than newlines, that a name from a file may hold.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(escape).collect()
}

pub fn notify(notices: &[String]) {
    notices.iter().for_each(|notice| eprintln!("notice: {}", printable(notice)));
}

/// Refuses, before long work, a place where its result could not be saved.
pub fn check_output(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(
        folder.is_dir(),
        "{}: it cannot be written: there is no folder {}",
        path.display(),
        folder.display()
    );
    ensure!(!path.is_dir(), "{}: it cannot be written: it is a folder", path.display());
    Ok(())
}

/// Shows a spinner while `work` runs.
pub fn busy<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner().with_message(doing);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work();
    spinner.finish_and_clear();
    result
}

/// A bar on a terminal, and otherwise a line now and then.
pub struct Progress {
    bar: ProgressBar,
    unit: &'static str,
    logged: Instant,
}

impl Progress {
    pub fn new(steps: u64, unit: &'static str) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {prefix}, {eta} left");
        let bar = ProgressBar::new(steps).with_style(style.expect("the template is valid")).with_prefix(unit);
        Self { bar, unit, logged: Instant::now() }
    }

    pub fn advance(&mut self) {
        self.bar.inc(1);
        if !std::io::stderr().is_terminal() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            eprintln!("{} of {} {}", self.bar.position(), self.bar.length().unwrap_or(0), self.unit);
        }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{}", printable(line)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
