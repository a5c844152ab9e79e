//! A client that can tell when something has crossed the links between it and another.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::common::{Connection, Delivery, wait_until};

static LAST_PROBE: AtomicU64 = AtomicU64::new(0);

pub struct Client {
    connection: Connection,
    received: Vec<Delivery>,
}

impl Client {
    /// `members` are further ones for `CONNECT`, each after a comma.
    pub fn connect(address: SocketAddr, members: &str) -> Self {
        // Protocol 0 is sent no INFO when the cluster changes.
        let options = format!(r#""headers":true,"no_responders":true,"protocol":0{members}"#);
        Self { connection: Connection::connect_with(address, &options), received: Vec::new() }
    }

    /// `subject` may be followed by a space and a queue group. The sid is made of both.
    pub fn sub(mut self, subject: &str) -> Self {
        self.send(format!("SUB {subject} {}\r\n", subject.replace(' ', "/")));
        self
    }

    pub fn unsub(&mut self, subject: &str) {
        self.send(format!("UNSUB {}\r\n", subject.replace(' ', "/")));
    }

    /// Returns once `publisher`'s server knows this client's subscriptions so far, and all that
    /// `publisher` has sent this way has arrived. Both hold because a path keeps its order.
    #[track_caller]
    pub fn sync_with(&mut self, publisher: &mut Client) {
        let probe = format!("probe.{}", LAST_PROBE.fetch_add(1, Relaxed));
        self.send(format!("SUB {probe} {probe}\r\n"));
        wait_until("a probe crosses", || {
            publisher.publish(&probe, "");
            publisher.collect();
            self.collect().contains(&probe)
        });
        self.unsub(&probe);
    }

    /// All that has arrived once it is [in step](Self::sync_with) with `publisher`, as lines.
    #[track_caller]
    pub fn heard_from(&mut self, publisher: &mut Client) -> Vec<String> {
        self.sync_with(publisher);
        self.take().iter().map(Delivery::line).collect()
    }

    /// What has arrived so far, apart from probes.
    pub fn take(&mut self) -> Vec<Delivery> {
        self.collect();
        std::mem::take(&mut self.received)
    }

    /// Waits for a message.
    #[track_caller]
    pub fn next(&mut self) -> Delivery {
        if !self.received.is_empty() {
            return self.received.remove(0);
        }
        std::iter::repeat_with(|| self.connection.message()).find(|it| !is_probe(it)).unwrap()
    }

    /// Returns the subjects of the probes.
    fn collect(&mut self) -> Vec<String> {
        let (probes, others): (Vec<_>, Vec<_>) =
            self.connection.drain().into_iter().partition(is_probe);
        self.received.extend(others);
        probes.into_iter().map(|probe| probe.subject).collect()
    }
}

fn is_probe(message: &Delivery) -> bool {
    message.subject.starts_with("probe.")
}

/// Each client hears a message from each of the others exactly once.
#[track_caller]
pub fn assert_all_hear_all(clients: impl IntoIterator<Item = Client>) {
    let subject = format!("all.{}", LAST_PROBE.fetch_add(1, Relaxed));
    let mut clients: Vec<_> = clients.into_iter().map(|client| client.sub(&subject)).collect();
    let sync_all = |clients: &mut [Client]| {
        let count = clients.len();
        for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
            if let Ok([subscriber, publisher]) = clients.get_disjoint_mut([a, b]) {
                subscriber.sync_with(publisher);
            }
        }
    };
    sync_all(&mut clients);
    for (index, client) in clients.iter_mut().enumerate() {
        client.publish(&subject, index.to_string());
    }
    sync_all(&mut clients);
    let expected: Vec<_> = (0..clients.len()).map(|index| index.to_string()).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        let mut heard: Vec<_> = client.take().iter().map(|it| it.text().to_owned()).collect();
        heard.sort();
        assert_eq!(heard, expected, "at client {index}");
    }
}

impl Deref for Client {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
