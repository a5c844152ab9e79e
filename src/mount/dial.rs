//! One attempt to connect. Looking up a name blocks, so each attempt has a thread of its own.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{self, Receiver};
use mio::Waker;
use socket2::{SockRef, Socket};

use crate::net::{Endpoint, Transport, connect_to_any};
use crate::remote::{Client, Error};
use crate::supervisor::{Supervisor, lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

type Resolve = fn(&Endpoint) -> io::Result<Vec<SocketAddr>>;

/// Dropping it ends the attempt, and waits for the thread. Nothing interrupts the look-up of a
/// name, so a thread that is in one is left to end by itself, which it does without connecting.
pub(super) struct Dial {
    thread: Option<JoinHandle<()>>,
    outcome: Receiver<Result<Client, Error>>,
    state: Arc<Mutex<State>>,
}

struct State {
    is_cancelled: bool,
    is_resolving: bool,
    /// A copy of the socket on which the thread waits.
    socket: Option<Socket>,
}

impl Dial {
    /// `name` is what the sub-broker's monitor will show.
    pub(super) fn start(
        supervisor: &Supervisor,
        server: Endpoint,
        name: String,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        Self::start_with(supervisor, Endpoint::resolve, server, name, waker)
    }

    fn start_with(
        supervisor: &Supervisor,
        resolve: Resolve,
        server: Endpoint,
        name: String,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let (done, outcome) = channel::bounded(1);
        let is_resolving = server.address().is_none();
        let state = Arc::new(Mutex::new(State { is_cancelled: false, is_resolving, socket: None }));
        let shared = Arc::clone(&state);
        let thread = supervisor.spawn("lc-mount-dial", move || {
            let addresses = resolve(&server);
            lock(&shared).is_resolving = false;
            let connect = |address| lock(&shared).connect(address);
            let client =
                addresses.map_err(|cause| Error::unreachable(&server, cause)).and_then(|all| {
                    Client::over(&server, &name, || connect_to_any(&all, CONNECT_TIMEOUT, connect))
                });
            lock(&shared).socket = None;
            _ = done.send(client);
            _ = waker.wake();
        })?;
        Ok(Self { thread: Some(thread), outcome, state })
    }

    pub(super) fn take_outcome(&self) -> Option<Result<Client, Error>> {
        self.outcome.try_recv().ok()
    }

    /// Tells the attempt to end, and returns whether dropping it would be quick.
    pub(super) fn cancel(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_cancelled = true;
        state.socket.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        state.is_resolving
            || self.outcome.is_full()
            || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        self.cancel();
        if let Some(thread) = self.thread.take_if(|_| !lock(&self.state).is_resolving) {
            _ = thread.join();
        }
    }
}

impl State {
    /// Under the lock, so that a cancellation either prevents it or finds its socket.
    fn connect(&mut self, address: SocketAddr) -> io::Result<Transport> {
        if self.is_cancelled {
            return Err(io::Error::other("cancelled"));
        }
        let transport = Transport::connect(address)?;
        self.socket = Some(SockRef::from(&transport.stream).try_clone()?);
        Ok(transport)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use mio::{Poll, Token};

    use super::*;

    #[test]
    fn an_attempt_ends_without_waiting_for_a_name_server() {
        static RELEASE: Barrier = Barrier::new(2);
        let stalls: Resolve = |_| {
            RELEASE.wait();
            Ok(Vec::new())
        };
        let poll = Poll::new().unwrap();
        let waker = Arc::new(Waker::new(poll.registry(), Token(0)).unwrap());
        let dial = Dial::start_with(
            &Supervisor::default(),
            stalls,
            "localhost:1".parse().unwrap(),
            String::new(),
            waker,
        );
        let (dropped, has_dropped) = channel::bounded(1);
        thread::spawn(move || {
            drop(dial.unwrap());
            dropped.send(())
        });
        has_dropped.recv_timeout(Duration::from_secs(60)).unwrap();
        RELEASE.wait();
    }
}
