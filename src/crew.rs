//! Starts every thread of the library, so that none can die unnoticed.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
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

/// The threads of one engine, or of one feed sender.
#[derive(Clone, Default)]
pub(crate) struct Crew(Arc<State>);

#[derive(Default)]
struct State {
    first_panic: OnceLock<Panic>,
    halt: OnceLock<Box<dyn Fn() + Send + Sync>>,
    #[cfg(test)]
    tripwire: tripwire::Tripwire,
}

impl Crew {
    /// Says how to stop the others after a panic. For an earlier one, see [`check`](Self::check).
    pub(crate) fn on_panic(&self, halt: impl Fn() + Send + Sync + 'static) {
        self.0.halt.get_or_init(|| Box::new(halt));
    }

    pub(crate) fn spawn(
        &self,
        name: &str,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let crew = self.clone();
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            _ = crew.guard(|| {
                #[cfg(test)]
                crew.trip();
                run();
            });
        })
    }

    /// Does the crew's work in the calling thread, where a panic counts as one of its own.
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
            self.0.halt.get().into_iter().for_each(|halt| halt());
        }
        tracing::error!(thread = panic.thread, panic = panic.message, "a thread panicked");
        panic
    }
}

impl fmt::Debug for Crew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Crew").field(&self.check()).finish()
    }
}

/// Lets a test make any thread panic.
#[cfg(test)]
pub(crate) mod tripwire {
    use std::cell::Cell;
    use std::sync::OnceLock;
    use std::thread;

    thread_local! {
        /// In the next crew that this thread makes, the threads of this name panic as they start.
        pub(crate) static DOOMED: Cell<Option<&'static str>> = const { Cell::new(None) };
    }

    pub(super) struct Tripwire(OnceLock<&'static str>);

    impl Default for Tripwire {
        fn default() -> Self {
            Self(DOOMED.take().map_or_else(OnceLock::new, OnceLock::from))
        }
    }

    impl super::Crew {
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
