//! A server with a feed and a local socket.

use std::ops::Range;
use std::path::PathBuf;

use labelcast::remote::{Endpoint, Message, Subscriber};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Group, PATIENCE, Server, Threads, mold, with_network};

pub struct Site {
    pub server: Server,
    pub feed: Group,
    pub path: PathBuf,
    _directory: TempDir,
}

pub fn with_site(threads: Threads, flags: &[&str], test: impl FnOnce(&mut Site)) {
    with_network(|network| {
        let (feed, directory) = (network.group(), tempfile::tempdir().unwrap());
        let path = directory.path().join("labelcast.sock");
        let own = [
            format!("--feed={}", feed.url("mold", "name=f&gap_wait=1ms")),
            format!("--local-listen={}", path.display()),
        ];
        let flags: Vec<_> = own.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        test(&mut Site {
            server: Server::start_on(threads, &flags),
            feed,
            path,
            _directory: directory,
        });
    });
}

impl Site {
    pub fn url(&self) -> String {
        format!("shm://{}", self.path.display())
    }

    pub fn endpoint(&self) -> Endpoint {
        self.url().parse().unwrap()
    }

    pub fn subscriber(&self, name: &str, patterns: &[&str]) -> Subscriber {
        let mut subscriber = Subscriber::connect(&self.endpoint(), name).unwrap();
        subscriber.set("", patterns).unwrap();
        subscriber
    }

    /// Message N has the label `px.` and the last digit of N, and begins with N. Returns once they
    /// have been routed.
    pub fn send(&self, numbers: Range<u64>, padding: usize) {
        let text = |number| format!("px.{} {number}{}", number % 10, " ".repeat(padding));
        let texts: Vec<_> = numbers.clone().map(text).collect();
        let mut routed = self.server.metric("messages_total");
        for (index, batch) in texts.chunks(50).enumerate() {
            self.feed.send(mold::packet("S", numbers.start + 50 * index as u64, batch));
            routed += batch.len() as u64;
            // The feed's socket may be small.
            if index % 4 == 3 {
                self.server.wait_for_metric("messages_total", routed);
            }
        }
        self.server.wait_for_metric("messages_total", routed);
    }

    /// The entry of `/connz` with this name, or null.
    pub fn connz(&self, name: &str) -> Value {
        let page: Value = self.server.get("/connz").1.parse().unwrap();
        let mut connections = page["connections"].as_array().unwrap().iter();
        connections.find(|it| it["name"] == name).cloned().unwrap_or_default()
    }
}

#[track_caller]
pub fn next(subscriber: &mut Subscriber) -> Message<'_> {
    subscriber.recv_timeout(PATIENCE).unwrap().expect("a message in time")
}

pub fn number(message: &Message<'_>) -> u64 {
    let text = str::from_utf8(message.payload).unwrap();
    text.trim_end().parse().unwrap_or_else(|_| panic!("{text:?} is no number"))
}

#[track_caller]
pub fn expect(subscriber: &mut Subscriber, numbers: impl IntoIterator<Item = u64>) {
    for expected in numbers {
        assert_eq!(number(&next(subscriber)), expected);
    }
}

/// A request's answer follows all that was routed before it.
#[track_caller]
pub fn expect_nothing(subscriber: &mut Subscriber) {
    subscriber.list("").unwrap();
    assert_eq!(subscriber.try_recv().unwrap(), None);
}

/// Reads messages that are in order, and notices in their places. Returns how many were lost.
#[track_caller]
pub fn account_for(subscriber: &mut Subscriber, numbers: Range<u64>) -> u64 {
    let (mut expected, mut lost) = (numbers.start, 0);
    while expected < numbers.end {
        let message = next(subscriber);
        match message.loss().map(|loss| loss.messages().unwrap()) {
            Some(messages) => (expected, lost) = (expected + messages, lost + messages),
            None => {
                assert_eq!(number(&message), expected);
                expected += 1;
            }
        }
    }
    assert_eq!(expected, numbers.end);
    lost
}
