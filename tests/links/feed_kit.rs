//! Feeds for linked servers, a client that follows them, and a cable that can be pulled.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use serde_json::Value;

use crate::client::Client;
use crate::common::{Delivery, mold, wait_until};
use crate::node::{Node, Plan};

const FEED_PORT: u16 = 15000;

impl Plan {
    /// With a feed named `f`, which has only what is sent to this server.
    pub fn with_feed(self) -> Self {
        let flag = format!("--feed=mold://{}:{FEED_PORT}?name=f&gap_wait=1ms", self.ip);
        self.flags([flag])
    }
}

impl Node {
    /// Sends `LABEL N` for each N, in the session `S`, and returns once it has read them.
    pub fn feed(&self, label: &str, numbers: Range<u64>) {
        self.feed_padded(label, numbers, 0);
    }

    pub fn feed_padded(&self, label: &str, numbers: Range<u64>, padding: usize) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let count = || self.metric(r#"feed_messages_total{feed="f"}"#);
        let texts: Vec<_> =
            numbers.clone().map(|it| format!("{label} {it}{}", " ".repeat(padding))).collect();
        let mut read = count();
        for (batch, first) in texts.chunks(50).zip(numbers.step_by(50)) {
            socket.send_to(&mold::packet("S", first, batch), (self.ip, FEED_PORT)).unwrap();
            read += batch.len() as u64;
            wait_until("the feed is read", || count() == read);
        }
    }

    /// How many subscriptions its links have announced to it, in all.
    pub fn interest(&self) -> u64 {
        let page = self.json("/links");
        let links = page["links"].as_array().unwrap().iter();
        links.map(|link| link["subscriptions"].as_u64().unwrap()).sum()
    }

    /// Waits until so many are in force.
    pub fn wait_for_interest(&self, at_least: u64) {
        wait_until("interest has crossed", || self.interest() >= at_least);
        // They are counted before they are in force, and any later change puts them in force.
        self.client().sub("$LC.loss").take();
    }
}

impl Client {
    /// Subscribes to loss, and to patterns on a queue. Returns the body of the answer.
    pub fn follow(&mut self, header: &str, patterns: &str) -> String {
        self.send("SUB $LC.loss loss\r\nSUB queue queue\r\nSUB answer answer\r\n");
        self.publish_with_header(
            "$LC.set answer",
            &format!("Response-Queue: queue\r\n{header}"),
            patterns,
        );
        let answer =
            std::iter::repeat_with(|| self.message()).find(|it| it.sid == "answer").unwrap();
        assert_eq!(answer.headers, "");
        answer.text().to_owned()
    }

    /// The next message or notice.
    #[track_caller]
    pub fn next_of_feed(&mut self) -> Delivery {
        std::iter::repeat_with(|| self.next()).find(|it| it.subject != "$LC.position").unwrap()
    }

    /// Returns the last.
    #[track_caller]
    pub fn expect_numbers(&mut self, label: &str, numbers: Range<u64>) -> Delivery {
        let mut last = None;
        for number in numbers {
            let message = last.insert(self.next_of_feed());
            assert_eq!(message.line().trim_end(), format!("{label} {number}"));
        }
        last.unwrap()
    }

    #[track_caller]
    pub fn expect_notice(&mut self, notice: Value) {
        let message = self.next_of_feed();
        assert_eq!(message.subject, "$LC.loss", "{message:?}");
        assert_eq!(message.json(), notice);
    }

    /// Waits until a feed has been said to have got this far, with nothing else before.
    #[track_caller]
    pub fn expect_position(&mut self, sequence: u64) -> String {
        loop {
            let message = self.next();
            assert_eq!(message.subject, "$LC.position", "{message:?}");
            let position = message.header("LC-Position").unwrap();
            if position.starts_with(&format!("f S {sequence} ")) {
                return position.to_owned();
            }
        }
    }
}

/// Passes connections on while it is plugged in.
pub struct Cable {
    pub address: SocketAddr,
    /// `None` while it is pulled.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
    /// Bytes pass only while this is free.
    gate: Arc<RwLock<()>>,
}

impl Cable {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            sockets: Arc::new(Mutex::new(Some(Vec::new()))),
            gate: Arc::default(),
        };
        let (sockets, gate) = (Arc::downgrade(&this.sockets), Arc::clone(&this.gate));
        thread::spawn(move || {
            while let Some(((near, _), sockets)) = listener.accept().ok().zip(sockets.upgrade()) {
                let mut sockets = sockets.lock().unwrap();
                let Some((sockets, far)) =
                    sockets.as_mut().and_then(|it| Some((it, TcpStream::connect(target).ok()?)))
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let gate = Arc::clone(&gate);
                    thread::spawn(move || carry(from, to, &gate));
                }
                sockets.extend([near, far]);
            }
        });
        this
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    pub fn pull(&self) {
        let sockets = self.sockets.lock().unwrap().take();
        sockets.into_iter().flatten().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    /// Delays all bytes until the guard is dropped.
    pub fn hold(&self) -> impl Drop {
        self.gate.write().unwrap()
    }

    pub fn plug_in(&self) {
        self.sockets.lock().unwrap().get_or_insert_default();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, gate: &RwLock<()>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        drop(gate.read());
        if to.write_all(&buffer[..bytes]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
