//! Runs work on a thread of its own, so that work which never ends can be given up on.
//!
//! A thread cannot be ended from outside. One that is given up on runs until the process ends, so on Linux it is
//! left only the time that no other thread wants.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

/// Far above the slowest case that a strategy draws.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(100);
/// What the case in hand is allowed once the user has asked to stop.
const GRACE: Duration = Duration::from_secs(2);
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub(super) struct Watchdog {
    /// How long one step of the work may take.
    pub(super) patience: Duration,
    pub(super) stop: Arc<AtomicBool>,
}

/// Why work was given up on.
pub(super) enum Halt {
    /// It never left the step of this number.
    Stuck(u64),
    Stopped,
}

/// The work's end of the watchdog.
pub(super) struct Pulse {
    step: AtomicU64,
    abandoned: AtomicBool,
    stop: Arc<AtomicBool>,
    thread: OnceLock<os::Thread>,
}

/// Before a step or between two, where time is not counted.
const NO_STEP: u64 = u64::MAX;

impl Pulse {
    /// Starts the clock again, for a step whose number differs from the last one's.
    pub(super) fn begin(&self, step: u64) {
        self.step.store(step, Relaxed);
    }

    /// Stops the clock until the next step begins.
    pub(super) fn rest(&self) {
        self.begin(NO_STEP);
    }

    /// Whether nobody waits for the work any more.
    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    pub(super) fn should_end(&self) -> bool {
        self.is_abandoned() || self.stop.load(Relaxed)
    }

    fn time_queued(&self) -> Duration {
        self.thread.get().and_then(os::Thread::time_queued).unwrap_or_default()
    }
}

impl Default for Watchdog {
    fn default() -> Self {
        Self { patience: DEFAULT_PATIENCE, stop: Arc::default() }
    }
}

impl Watchdog {
    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// Gives what `work` returns, and passes on its panic.
    ///
    /// Time is counted in ticks, so a suspended process or a sleeping machine loses one tick and no more.
    pub(super) fn watch<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Pulse) -> T + Send + 'static,
    ) -> Result<T, Halt> {
        let pulse = Arc::new(Pulse {
            step: AtomicU64::new(NO_STEP),
            abandoned: AtomicBool::new(false),
            stop: self.stop.clone(),
            thread: OnceLock::new(),
        });
        let ((sender, receiver), theirs) = (mpsc::channel(), pulse.clone());
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            theirs.thread.get_or_init(os::Thread::current);
            let result = work(&theirs);
            sender.send(()).ok();
            result
        });
        let worker = worker.expect("the host can start a thread");
        self.wait(&receiver, &pulse)?;
        Ok(worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }

    fn wait(&self, done: &mpsc::Receiver<()>, pulse: &Pulse) -> Result<(), Halt> {
        let tick = TICK.min(self.patience).max(Duration::from_millis(1));
        let (mut step, mut elapsed, mut queued_before) = (NO_STEP, Duration::ZERO, Duration::ZERO);
        while done.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
            elapsed += tick;
            let now = pulse.step.load(Relaxed);
            if now != step || now == NO_STEP {
                (step, elapsed, queued_before) = (now, Duration::ZERO, pulse.time_queued());
                continue;
            }
            let queued = pulse.time_queued().saturating_sub(queued_before);
            let halt = if elapsed.saturating_sub(queued) >= self.patience {
                Halt::Stuck(step)
            } else if elapsed >= GRACE && self.is_stopped() {
                Halt::Stopped
            } else {
                continue;
            };
            pulse.abandoned.store(true, Relaxed);
            pulse.thread.get().inspect(|thread| thread.demote());
            return Err(halt);
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::time::Duration;

    pub(super) struct Thread(rustix::thread::Pid);

    impl Thread {
        pub(super) fn current() -> Self {
            Self(rustix::thread::gettid())
        }

        /// How long it has waited for a core, which is the machine's doing and not the case's.
        pub(super) fn time_queued(&self) -> Option<Duration> {
            let figures = std::fs::read_to_string(format!("/proc/self/task/{}/schedstat", self.0)).ok()?;
            figures.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
        }

        pub(super) fn demote(&self) {
            const LOWEST_PRIORITY: i32 = 19;
            rustix::process::setpriority_process(Some(self.0), LOWEST_PRIORITY).ok();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    pub(super) struct Thread;

    impl Thread {
        pub(super) fn current() -> Self {
            Self
        }

        pub(super) fn time_queued(&self) -> Option<std::time::Duration> {
            None
        }

        pub(super) fn demote(&self) {}
    }
}
