//! A server with streams, set up through the raw API and not through the code under test.

use std::fmt::Write;
use std::net::SocketAddr;
use std::process::{Command, Output};

use labelcast::remote::{Delivery, Durable, StreamError, Streams};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{
    Connection, NatsServer, PATIENCE, Process, Server, labelcast, unused_address, wait_until,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Push,
    Pull,
}

pub const KINDS: [Kind; 2] = [Kind::Push, Kind::Pull];

pub struct Site {
    process: Process,
    pub address: SocketAddr,
    pub is_labelcast: bool,
    store: TempDir,
}

impl Site {
    pub fn labelcast() -> Self {
        Self::start(true).unwrap()
    }

    pub fn nats_server() -> Option<Self> {
        Self::start(false)
    }

    fn start(is_labelcast: bool) -> Option<Self> {
        let (store, address) = (TempDir::new().unwrap(), unused_address());
        let process = spawn(is_labelcast, &store, address)?;
        Some(Self { process, address, is_labelcast, store })
    }

    /// Becomes an empty server of the same kind. Deleting a stream would not do: nats-server
    /// removes files in the background, and a later stream of the same name may find them.
    pub fn start_over(&mut self) {
        *self = Self::start(self.is_labelcast).unwrap();
    }

    /// Stops the server, and starts another on its port and its store.
    pub fn restart(&mut self) {
        self.process.signal(libc::SIGTERM);
        self.process.wait();
        self.process = spawn(self.is_labelcast, &self.store, self.address).unwrap();
    }

    pub fn connect(&self) -> Connection {
        let mut connection = Connection::connect(self.address);
        connection.subscribe("_INBOX.test", "1");
        connection
    }

    #[track_caller]
    pub fn api(&self, subject: &str, request: Value) -> Value {
        let mut connection = self.connect();
        let body = if request.is_null() { String::new() } else { request.to_string() };
        connection.publish(&format!("$JS.API.{subject} _INBOX.test"), body);
        let answer = connection.message().json();
        assert_eq!(answer["error"], Value::Null, "{subject}");
        answer
    }

    pub fn add_stream(&self, name: &str, subjects: &[&str]) {
        self.api(&format!("STREAM.CREATE.{name}"), json!({ "name": name, "subjects": subjects }));
    }

    /// It takes explicit acks, and redelivers nothing unasked, unless `settings` say otherwise.
    pub fn add_durable(&self, stream: &str, name: &str, kind: Kind, settings: Value) {
        let hour_ns = 3_600_000_000_000u64;
        let mut config =
            json!({ "durable_name": name, "ack_policy": "explicit", "ack_wait": hour_ns });
        if kind == Kind::Push {
            config["deliver_subject"] = format!("deliver.{stream}.{name}").into();
        }
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let request = json!({ "stream_name": stream, "config": config });
        self.api(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), request);
    }

    /// Its info, less the time of asking.
    pub fn consumer(&self, stream: &str, name: &str) -> Value {
        let mut info = self.api(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null);
        info.as_object_mut().unwrap().remove("ts");
        info
    }

    /// Waits until it has delivered everything, and had it acknowledged.
    #[track_caller]
    pub fn await_settled(&self, stream: &str, name: &str) {
        wait_until("all is acknowledged", || {
            let info = self.consumer(stream, name);
            info["num_pending"] == 0 && info["num_ack_pending"] == 0
        });
    }

    /// Returns once these subjects and payloads are stored.
    pub fn store(&self, messages: impl IntoIterator<Item = (String, String)>) {
        let (mut connection, messages) = (self.connect(), Vec::from_iter(messages));
        for batch in messages.chunks(5000) {
            let ((subject, payload), others) = batch.split_last().unwrap();
            let mut wire = String::new();
            for (subject, payload) in others {
                write!(wire, "PUB {subject} {}\r\n{payload}\r\n", payload.len()).unwrap();
            }
            connection.send(wire);
            connection.publish(&format!("{subject} _INBOX.test"), payload);
            assert_eq!(connection.message().json()["error"], Value::Null);
        }
    }

    /// Stores a message on `subject` for each number, which is its payload.
    pub fn store_numbers(&self, subject: &str, numbers: impl IntoIterator<Item = u64>) {
        self.store(numbers.into_iter().map(|number| (subject.to_owned(), number.to_string())));
    }

    pub fn streams(&self) -> Streams {
        Streams::connect(&self.address.into(), "test").unwrap()
    }

    pub fn subscribe(&self, stream: &str, name: &str, to: &str) -> Result<Durable, StreamError> {
        self.streams().subscribe(stream, name, to)
    }

    /// `line` is the arguments, with a space between them.
    pub fn command(&self, line: &str) -> Command {
        let mut command = labelcast();
        command.args(line.split(' ')).arg(format!("--server={}", self.address));
        command
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, status: i32, words: &str) {
        assert_failed(&self.command(line).output().unwrap(), status, words);
    }
}

#[track_caller]
pub fn assert_failed(output: &Output, status: i32, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    let is_right = output.status.code() == Some(status) && said.contains(words);
    assert!(is_right && output.stdout.is_empty(), "expected {status} and {words:?}: {output:?}");
}

#[track_caller]
pub fn next(durable: &mut Durable) -> Delivery {
    durable.recv_timeout(PATIENCE).unwrap().expect("a message in time")
}

fn spawn(is_labelcast: bool, store: &TempDir, at: SocketAddr) -> Option<Process> {
    let store = store.path().to_str().unwrap();
    if is_labelcast {
        return Some(Server::start(&["--store", store, &format!("--listen={at}")]).process);
    }
    let (host, port) = (at.ip().to_string(), at.port().to_string());
    Some(NatsServer::start_with(&["-js", "-sd", store, "-a", &host, "-p", &port])?.process)
}
