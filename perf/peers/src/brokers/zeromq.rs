//! ZeroMQ: `zmq_proxy` between XSUB and XPUB, with a PUB socket and a SUB socket for each client.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use anyhow::{Result, ensure};
use labelcast::tooling::load::workload::Workload;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use zmq::{Context, Message, Socket, SocketType};

use super::peer::{self, Delivery, Peer};
use super::testbed::{BROKER, local};

const UPSTREAM: SocketAddr = local(7003);
/// What the proxy queues for a stalled client before it drops: a second of a healthy one's share.
const STALLED_QUEUE_MESSAGES: i32 = 10_000;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn version() -> String {
    let (major, minor, patch) = zmq::version();
    format!("ZeroMQ {major}.{minor}.{patch}")
}

pub struct ZeroMq {
    publisher: Socket,
    first_client: usize,
    subscribers: Vec<Socket>,
    poll: Poll,
    events: Events,
    /// A socket signals only after a read that found nothing, and any other call may eat the signal.
    unread: Vec<usize>,
    frame: Vec<u8>,
    message: Message,
}

/// A socket that never drops, since the window bounds its queues.
fn open(context: &Context, kind: SocketType) -> Result<Socket> {
    let mut socket = context.socket(kind)?;
    enlarge_batches(&mut socket)?;
    socket.set_sndhwm(0)?;
    socket.set_rcvhwm(0)?;
    socket.set_linger(0)?;
    Ok(socket)
}

/// The `zmq` crate has no method for these options, which libzmq calls drafts.
#[allow(unsafe_code)]
fn enlarge_batches(socket: &mut Socket) -> Result<()> {
    const IN_BATCH_SIZE: i32 = 101;
    const OUT_BATCH_SIZE: i32 = 102;
    const BATCH_BYTES: i32 = 64 << 10;
    for option in [IN_BATCH_SIZE, OUT_BATCH_SIZE] {
        let (value, size) = (ptr::from_ref(&BATCH_BYTES).cast(), size_of_val(&BATCH_BYTES));
        // SAFETY: the socket is open, and the call reads only the `size` bytes of the value.
        let status = unsafe { zmq_sys::zmq_setsockopt(socket.as_mut_ptr(), option, value, size) };
        ensure!(
            status == 0,
            "libzmq was built without its draft options; build with perf/peers/run"
        );
    }
    Ok(())
}

/// The prefix that stands for a pattern. A message is one frame, which is faster than two.
fn prefix(pattern: &str, label: Option<&str>) -> String {
    match pattern.strip_suffix(['*', '>']) {
        Some(prefix) => prefix.to_owned(),
        None => format!("{} ", label.unwrap_or(pattern)),
    }
}

impl ZeroMq {
    fn subscriber(&mut self, client: usize) -> &Socket {
        let index = client - self.first_client;
        if !self.unread.contains(&index) {
            self.unread.push(index);
        }
        &self.subscribers[index]
    }
}

impl Peer for ZeroMq {
    type Passing = (usize, String);

    fn serve(workload: &Workload) -> Result<()> {
        let context = Context::new();
        let (upstream, downstream) = (open(&context, zmq::XSUB)?, open(&context, zmq::XPUB)?);
        if workload.subscribed_one_in > 1 {
            // Otherwise the publisher would do the sifting, which a feed cannot.
            upstream.send(&[1u8][..], 0)?;
        }
        if workload.stalled_clients > 0 {
            downstream.set_sndhwm(STALLED_QUEUE_MESSAGES)?;
        }
        downstream.set_backlog(1024)?;
        upstream.bind(&format!("tcp://{UPSTREAM}"))?;
        downstream.bind(&format!("tcp://{BROKER}"))?;
        Ok(zmq::proxy(&upstream, &downstream)?)
    }

    fn connect(_: &Workload, clients: Range<usize>) -> Result<Self> {
        let (context, poll) = (Context::new(), Poll::new()?);
        let publisher = open(&context, zmq::PUB)?;
        publisher.connect(&format!("tcp://{UPSTREAM}"))?;
        let mut subscribers = Vec::new();
        for index in 0..clients.len() {
            let socket = open(&context, zmq::SUB)?;
            socket.connect(&format!("tcp://{BROKER}"))?;
            let signal = &mut SourceFd(&socket.get_fd()?);
            poll.registry().register(signal, Token(index), Interest::READABLE)?;
            subscribers.push(socket);
        }
        Ok(Self {
            publisher,
            first_client: clients.start,
            subscribers,
            poll,
            events: Events::with_capacity(clients.len()),
            unread: Vec::new(),
            frame: Vec::new(),
            message: Message::new(),
        })
    }

    fn subscribe(&mut self, client: usize, pattern: &str, label: Option<&str>) -> Result<()> {
        Ok(self.subscriber(client).set_subscribe(prefix(pattern, label).as_bytes())?)
    }

    fn begin_passing(
        &mut self,
        client: usize,
        pattern: &str,
        label: &str,
    ) -> Result<Self::Passing> {
        self.subscribe(client, pattern, Some(label))?;
        Ok((client, prefix(pattern, Some(label))))
    }

    fn end_passing(&mut self, (client, prefix): Self::Passing) -> Result<()> {
        Ok(self.subscriber(client).set_unsubscribe(prefix.as_bytes())?)
    }

    fn publish(&mut self, _: Option<u32>, label: &[u8], payload: &[u8]) -> Result<()> {
        peer::write_frame(&mut self.frame, label, payload);
        Ok(self.publisher.send(&self.frame[..], 0)?)
    }

    fn receive(
        &mut self,
        may_sleep: bool,
        mut on_delivery: impl FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<()> {
        if !may_sleep {
            thread::yield_now();
        }
        let timeout =
            if may_sleep && self.unread.is_empty() { POLL_INTERVAL } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for index in self.unread.drain(..).chain(self.events.iter().map(|event| event.token().0)) {
            let mut arrived = None;
            loop {
                match self.subscribers[index].recv(&mut self.message, zmq::DONTWAIT) {
                    Err(zmq::Error::EAGAIN) => break,
                    outcome => outcome?,
                }
                // Only a timed workload needs each message's own time.
                let now = arrived.filter(|_| may_sleep).unwrap_or_else(Instant::now);
                arrived = Some(now);
                on_delivery(Delivery::from_frame(self.first_client + index, &self.message, now)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_wildcard_is_a_prefix() {
        let label = Some("md.v3.s1.quote");
        assert_eq!(prefix("md.v3.s1.>", label), "md.v3.s1.");
        assert_eq!(prefix("md.v3.s1.*", label), "md.v3.s1.");
        assert_eq!(prefix("md.*.s1.quote", label), "md.v3.s1.quote ");
        // The space keeps client 1's probe from matching client 10's.
        assert_eq!(prefix("ready.1", None), "ready.1 ");
    }
}
