//! The way to another thread: a queue of commands, and the wake-up that makes it look.
//!
//! Sending allocates, so the fast path uses rings instead.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};

use crate::error::Error;
use crate::supervisor::{Phase, Supervisor};

/// Where the answer to a command goes.
pub(crate) type Done<T> = Sender<Result<T, Error>>;

pub(crate) struct Mailbox<T>(Arc<dyn Fn(T) + Send + Sync>);

impl<T: Send + 'static> Mailbox<T> {
    pub(crate) fn new(wake: impl Fn() + Send + Sync + 'static) -> (Self, Receiver<T>) {
        let (sender, receiver) = channel::unbounded();
        let send = move |command| {
            _ = sender.send(command);
            wake();
        };
        (Self(Arc::new(send)), receiver)
    }

    /// For a thread that sleeps in a poll.
    pub(crate) fn with_waker(waker: &Arc<mio::Waker>) -> (Self, Receiver<T>) {
        let waker = Arc::clone(waker);
        Self::new(move || _ = waker.wake())
    }

    /// The same queue, for a feature that knows only its own commands.
    pub(crate) fn map<U: 'static>(&self, wrap: fn(U) -> T) -> Mailbox<U> {
        let mailbox = self.clone();
        Mailbox(Arc::new(move |command| mailbox.send(wrap(command))))
    }

    /// Once the thread has ended, the command is dropped.
    pub(crate) fn send(&self, command: T) {
        self.0(command);
    }

    /// Sends a command, and waits for its answer or for the engine to stop.
    pub(crate) fn ask<A>(
        &self,
        supervisor: &Supervisor,
        command: impl FnOnce(Done<A>) -> T,
    ) -> Result<A, Error> {
        let (done, answer) = channel::bounded(1);
        self.send(command(done));
        answer.recv().unwrap_or_else(|_| {
            // A thread that panics drops its commands a moment before the panic is known.
            while !supervisor.has_reached(Phase::Stopped) {
                thread::sleep(Duration::from_micros(100));
            }
            Err(supervisor.why_stopped())
        })
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
