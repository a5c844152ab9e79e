//! Starts every thread of the library, so that none can die unnoticed, and tells them when to stop.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

/// A panic in one of labelcast's threads, which is a bug.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("thread {thread} panicked: {message}")]
pub struct Panic {
    thread: String,
    message: String,
}

impl Panic {
    /// The thread's name.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// What it said.
    pub fn message(&self) -> &str {
        &self.message
    }

    fn caught(payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Self {
            thread: thread::current().name().unwrap_or("without a name").to_owned(),
            message: message.unwrap_or("no message").to_owned(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[cfg_attr(not(test), expect(dead_code))]
    Running,
    /// No connection is accepted.
    LameDuck,
    /// Nothing more is read, and what is queued is written.
    Draining,
    /// Only the monitor goes on, to tell of a panic.
    Stopped,
    /// The engine has been dropped.
    Gone,
}

type Observer = Arc<dyn Fn(Phase) + Send + Sync>;

/// The threads of one engine, or of one feed sender.
#[derive(Clone, Default)]
pub(crate) struct Supervisor(Arc<State>);

#[derive(Default)]
struct State {
    first_panic: OnceLock<Panic>,
    phase: AtomicU8,
    observers: Mutex<Vec<Observer>>,
    /// The threads that may still route. Workers keep their connections open until there are none.
    producers: AtomicUsize,
    #[cfg(test)]
    tripwire: tripwire::Tripwire,
}

impl Supervisor {
    pub(crate) fn spawn(
        &self,
        name: &str,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let supervisor = self.clone();
        let started = thread::Builder::new().name(name.to_owned()).spawn(move || {
            _ = supervisor.guard(|| {
                #[cfg(test)]
                supervisor.trip();
                run();
            });
        });
        started.map_err(|error| {
            let cure = "raise the limit on processes, or use fewer cores";
            io::Error::new(error.kind(), format!("cannot start a thread: {error}; {cure}"))
        })
    }

    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        #[cfg(test)]
        self.trip();
        self.0.phase.load(Acquire) >= phase as u8
    }

    /// Phases only advance. A panic enters [`Phase::Stopped`].
    pub(crate) fn enter(&self, phase: Phase) {
        self.0.phase.fetch_max(phase as u8, Release);
        // A copy, since an observer that panics comes back here.
        let observers = lock(&self.0.observers).clone();
        observers.iter().for_each(|observer| observer(phase));
        if phase == Phase::Gone {
            lock(&self.0.observers).clear();
        }
    }

    /// Calls `observer` at each new phase, to wake a thread that must look at it.
    pub(crate) fn on_phase(&self, observer: impl Fn(Phase) + Send + Sync + 'static) {
        lock(&self.0.observers).push(Arc::new(observer));
    }

    /// Interrupts a thread's poll at each new phase.
    pub(crate) fn wake_on_phase(&self, waker: &Arc<mio::Waker>) {
        let waker = Arc::clone(waker);
        self.on_phase(move |_| _ = waker.wake());
    }

    pub(crate) fn add_producer(&self) {
        self.0.producers.fetch_add(1, AcqRel);
    }

    pub(crate) fn remove_producer(&self) {
        self.0.producers.fetch_sub(1, AcqRel);
    }

    pub(crate) fn producers(&self) -> usize {
        self.0.producers.load(Acquire)
    }

    /// Does the supervisor's work in the calling thread, where a panic counts as one of its own.
    #[inline]
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> T) -> Result<T, Panic> {
        // What a panic leaves half done is only wound up, and never serves again.
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        outcome.map_err(|payload| self.fail(Panic::caught(&*payload)))
    }

    /// Gives the first panic, of which any others are likely to be consequences.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), &Panic> {
        self.0.first_panic.get().map_or(Ok(()), Err)
    }

    #[cold]
    fn fail(&self, panic: Panic) -> Panic {
        if self.0.first_panic.set(panic.clone()).is_ok() {
            // Before the log, whose subscriber may block, or be what panicked.
            self.enter(Phase::Stopped);
        }
        tracing::error!(thread = panic.thread, panic = panic.message, "a thread panicked");
        panic
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Supervisor").field(&self.check()).finish()
    }
}

/// A panic stops the engine, and a poisoned lock must not keep it from stopping.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets a test make any thread panic.
#[cfg(test)]
pub(crate) mod tripwire {
    use std::cell::Cell;
    use std::sync::OnceLock;
    use std::thread;

    thread_local! {
        /// Under this thread's next supervisor, the threads of this name panic as they start.
        pub(crate) static DOOMED: Cell<Option<&'static str>> = const { Cell::new(None) };
    }

    pub(super) struct Tripwire(OnceLock<&'static str>);

    impl Default for Tripwire {
        fn default() -> Self {
            Self(DOOMED.take().map_or_else(OnceLock::new, OnceLock::from))
        }
    }

    impl super::Supervisor {
        /// Makes the threads of this name panic at their next [`trip`](Self::trip).
        pub(crate) fn doom(&self, name: &'static str) {
            self.0.tripwire.0.set(name).unwrap();
        }

        pub(crate) fn trip(&self) {
            let doomed = self.0.tripwire.0.get();
            assert!(doomed.is_none_or(|&name| thread::current().name() != Some(name)), "tripped");
        }
    }
}
