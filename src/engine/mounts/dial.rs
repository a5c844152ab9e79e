//! One attempt to connect. Looking up a name blocks, so each attempt has a thread of its own.

use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{self, Receiver};
use mio::Waker;
use socket2::{Domain, Socket, Type};

use crate::crew::Crew;
use crate::engine::shared::lock;
use crate::remote::{Client, Endpoint, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

type LookUp = fn(&str, u16) -> io::Result<Vec<SocketAddr>>;

/// Dropping it ends the attempt, and waits for the thread. Nothing interrupts the look-up of a
/// name, so a thread that is in one is left to end by itself, which it does without connecting.
pub(super) struct Dial {
    thread: Option<JoinHandle<()>>,
    outcome: Receiver<Result<Client, Error>>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Progress {
    is_cancelled: bool,
    is_looking_up: bool,
    /// A copy of the socket on which the thread waits.
    socket: Option<Socket>,
}

impl Dial {
    /// `name` is what the sub-broker's monitor will show.
    pub(super) fn start(
        crew: &Crew,
        server: Endpoint,
        name: String,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        Self::start_with(
            crew,
            |host, port| Ok((host, port).to_socket_addrs()?.collect()),
            server,
            name,
            waker,
        )
    }

    fn start_with(
        crew: &Crew,
        look_up: LookUp,
        server: Endpoint,
        name: String,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let (done, outcome) = channel::bounded(1);
        let progress = Arc::<Mutex<Progress>>::default();
        let shared = Arc::clone(&progress);
        let thread = crew.spawn("lc-mount-dial", move || {
            let unreachable = |cause| Error::Unreachable { url: server.to_string(), cause };
            let socket = connect(look_up, &server, &shared).map_err(unreachable);
            let client = socket.and_then(|socket| Client::over(socket, &server, &name));
            lock(&shared).socket = None;
            _ = done.send(client);
            _ = waker.wake();
        })?;
        Ok(Self { thread: Some(thread), outcome, progress })
    }

    pub(super) fn take_outcome(&self) -> Option<Result<Client, Error>> {
        self.outcome.try_recv().ok()
    }

    /// Tells the attempt to end, and returns whether there is no more to wait for.
    pub(super) fn cancel(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_cancelled = true;
        progress.socket.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        progress.is_looking_up
            || self.outcome.is_full()
            || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        // Again and again, since a socket that has yet to begin connecting ignores it.
        while !self.cancel() {
            thread::sleep(Duration::from_micros(200));
        }
        if let Some(thread) = self.thread.take_if(|_| !lock(&self.progress).is_looking_up) {
            _ = thread.join();
        }
    }
}

/// Connects to the first of the host's addresses that accepts.
fn connect(
    look_up: LookUp,
    server: &Endpoint,
    progress: &Mutex<Progress>,
) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the host has no address");
    lock(progress).is_looking_up = server.host.parse::<IpAddr>().is_err();
    let addresses = look_up(&server.host, server.port);
    lock(progress).is_looking_up = false;
    for address in addresses? {
        let attempt = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            match &mut *lock(progress) {
                Progress { is_cancelled: true, .. } => return Err(io::Error::other("cancelled")),
                progress => progress.socket = Some(socket.try_clone()?),
            }
            socket.connect_timeout(&address.into(), CONNECT_TIMEOUT).map(|()| socket.into())
        };
        match attempt() {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use mio::{Poll, Token};

    use super::*;

    #[test]
    fn an_attempt_ends_without_waiting_for_a_name_server() {
        static RELEASE: Barrier = Barrier::new(2);
        let stalls: LookUp = |_, _| {
            RELEASE.wait();
            Ok(Vec::new())
        };
        let poll = Poll::new().unwrap();
        let waker = Arc::new(Waker::new(poll.registry(), Token(0)).unwrap());
        let dial = Dial::start_with(
            &Crew::default(),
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
