//! A server with a store, and a client that speaks the API.

use std::collections::VecDeque;
use std::net::{SocketAddr, UdpSocket};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{
    Connection, Delivery, NatsServer, Server, holds_in_time, mold, unused_address, wait_for,
};

/// In the API's nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
pub const MINUTE: u64 = 60_000 * MILLISECOND;
/// Where a client gets its deliveries.
pub const INBOX: &str = "inbox";

pub struct Site {
    pub server: Server,
    directory: TempDir,
    flags: Vec<String>,
}

impl Site {
    pub fn start(flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let store = format!("--store={}", directory.path().join("store").display());
        let flags: Vec<_> = flags.iter().map(|&flag| flag.to_owned()).chain([store]).collect();
        Self { server: serve(&flags), directory, flags }
    }

    pub fn restart(&mut self, signal: libc::c_int) -> Client {
        assert_eq!(self.server.stop(signal).success(), signal == libc::SIGTERM);
        self.start_again()
    }

    pub fn start_again(&mut self) -> Client {
        assert!(self.directory.path().join("store").is_dir());
        self.server = serve(&self.flags);
        self.client()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.server.address)
    }
}

fn serve(flags: &[String]) -> Server {
    Server::start(&flags.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Sends the feed `f`, in the session `day`.
pub struct Feed {
    socket: UdpSocket,
    to: SocketAddr,
}

impl Feed {
    pub fn new() -> Self {
        let to = unused_address();
        Self { socket: UdpSocket::bind("127.0.0.1:0").unwrap(), to }
    }

    pub fn url(&self) -> String {
        format!("mold://{}?name=f", self.to)
    }

    pub fn flag(&self) -> String {
        format!("--feed={}", self.url())
    }

    /// Each line is a label, a space and a payload.
    pub fn send(&self, first: u64, lines: &[impl AsRef<[u8]>]) {
        self.socket.send_to(&mold::packet("day", first, lines), self.to).unwrap();
    }
}

/// A server that ends with its client.
enum OwnServer {
    Labelcast { _site: Site },
    NatsServer { _server: NatsServer, _store: TempDir },
}

/// Unless it is told otherwise, it speaks of the stream `S` and the consumer `C`.
pub struct Client {
    pub connection: Connection,
    /// What came to the inbox while it waited for an answer.
    early: VecDeque<Delivery>,
    own_server: Option<OwnServer>,
}

impl Client {
    pub fn with_labelcast() -> Self {
        let site = Site::start(&[]);
        let client = site.client();
        Self { own_server: Some(OwnServer::Labelcast { _site: site }), ..client }
    }

    pub fn with_nats_server() -> Option<Self> {
        let store = TempDir::new().unwrap();
        let server = NatsServer::start_with(&["-js", "-sd", store.path().to_str().unwrap()])?;
        let client = Self::connect(server.address);
        let own_server = Some(OwnServer::NatsServer { _server: server, _store: store });
        Some(Self { own_server, ..client })
    }

    /// Moves to an empty server of the same kind. Deleting would not do: nats-server removes files
    /// in the background, and a later stream of the same name may find them.
    pub fn start_over(&mut self) {
        *self = match self.own_server.as_ref().expect("a server of its own") {
            OwnServer::Labelcast { .. } => Self::with_labelcast(),
            OwnServer::NatsServer { .. } => Self::with_nats_server().unwrap(),
        };
    }

    pub fn connect(address: SocketAddr) -> Self {
        Self::over(Connection::connect(address))
    }

    pub fn over(mut connection: Connection) -> Self {
        connection.send(format!("SUB answer answer\r\nSUB {INBOX} {INBOX}\r\n"));
        Self { connection, early: VecDeque::new(), own_server: None }
    }

    /// Another connection, which subscribes to nothing.
    pub fn neighbour(&self) -> Connection {
        Connection::connect(self.connection.stream().peer_addr().unwrap())
    }

    #[track_caller]
    pub fn request(&mut self, subject: &str, body: impl AsRef<[u8]>) -> Delivery {
        self.connection.publish(&format!("{subject} answer"), body);
        self.answer()
    }

    #[track_caller]
    pub fn answer(&mut self) -> Delivery {
        loop {
            match self.connection.message() {
                answer if answer.sid == "answer" => return answer,
                other => self.early.push_back(other),
            }
        }
    }

    /// A null body is an empty one.
    #[track_caller]
    pub fn try_api(&mut self, verb: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.request(&format!("$JS.API.{verb}"), body).json()
    }

    #[track_caller]
    pub fn api(&mut self, verb: &str, body: Value) -> Value {
        let answer = self.try_api(verb, body);
        assert!(answer["error"].is_null(), "{verb}: {answer}");
        answer
    }

    #[track_caller]
    pub fn refusal(&mut self, verb: &str, body: Value) -> String {
        codes(&self.try_api(verb, body))
    }

    /// Makes the stream, on `s.>`.
    #[track_caller]
    pub fn add_stream(&mut self, settings: Value) -> Value {
        // nats-server fails so while it still removes the directory of its last stream.
        let info = wait_for("the stream is made", || {
            let answer = self.try_api("STREAM.CREATE.S", stream(settings.clone()));
            Some(answer).filter(|answer| codes(answer) != "500/10049")
        });
        assert!(info["error"].is_null(), "{info}");
        info
    }

    #[track_caller]
    pub fn state(&mut self) -> Value {
        self.api("STREAM.INFO.S", Value::Null)["state"].take()
    }

    /// The first and last sequences, and the number of messages.
    #[track_caller]
    pub fn extent(&mut self) -> [u64; 3] {
        let state = self.state();
        ["first_seq", "last_seq", "messages"].map(|key| state[key].as_u64().unwrap())
    }

    /// Publishes to each subject of a list, under `s.`, with the subject as the payload.
    #[track_caller]
    pub fn store(&mut self, subjects: &str) {
        for subject in subjects.split(' ') {
            let ack = self.request(&format!("s.{subject}"), subject).json();
            assert!(ack["seq"].as_u64() > Some(0), "{ack}");
        }
    }

    /// Stores `count` messages of `size` bytes on `s.bulk`, and awaits only the last one's answer.
    #[track_caller]
    pub fn store_many(&mut self, count: usize, size: usize) {
        let payload = "x".repeat(size);
        self.connection.send(format!("PUB s.bulk {size}\r\n{payload}\r\n").repeat(count - 1));
        assert!(self.request("s.bulk", payload).json()["error"].is_null());
    }

    #[track_caller]
    pub fn store_with(&mut self, subject: &str, header: &str) -> Value {
        self.connection.publish_with_header(&format!("s.{subject} answer"), header, subject);
        self.answer().json()
    }

    /// Makes or updates the durable.
    #[track_caller]
    pub fn add_consumer(&mut self, settings: Value) -> Value {
        self.api("CONSUMER.DURABLE.CREATE.S.C", consumer(settings))
    }

    #[track_caller]
    pub fn consumer_info(&mut self) -> Value {
        self.api("CONSUMER.INFO.S.C", Value::Null)
    }

    /// Waits, since nats-server answers a publish or a pull before its consumer has counted it.
    #[track_caller]
    pub fn expect_consumer(&mut self, expected: Value) {
        if !holds_in_time(|| like(&self.consumer_info(), &expected) == expected) {
            assert_has(&self.consumer_info(), expected);
        }
    }

    pub fn pull(&mut self, body: Value) {
        self.connection
            .publish(&format!("$JS.API.CONSUMER.MSG.NEXT.S.C {INBOX}"), body.to_string());
    }

    #[track_caller]
    pub fn next(&mut self) -> Delivery {
        self.early.pop_front().unwrap_or_else(|| self.connection.message())
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Delivery> {
        (0..count).map(|_| self.next()).collect()
    }

    /// All that the pull consumer has now.
    #[track_caller]
    pub fn fetch(&mut self) -> Vec<Delivery> {
        self.pull(json!({"batch": 100_000, "no_wait": true}));
        std::iter::from_fn(|| Some(self.next()).filter(|next| status(next).is_empty())).collect()
    }

    /// Returns once the server has taken it.
    #[track_caller]
    pub fn ack(&mut self, delivery: &Delivery, word: &str) {
        let receipt = self.request(&delivery.reply, word);
        assert_eq!((receipt.text(), &*receipt.headers), ("", ""));
    }
}

fn merged(mut base: Value, settings: Value) -> Value {
    base.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    base
}

pub fn stream(settings: Value) -> Value {
    merged(json!({"name": "S", "subjects": ["s.>"]}), settings)
}

pub fn consumer(settings: Value) -> Value {
    json!({"stream_name": "S", "config": merged(json!({"durable_name": "C"}), settings)})
}

/// An error's two numbers, as in `404/10059`.
pub fn codes(answer: &Value) -> String {
    format!("{}/{}", answer["error"]["code"], answer["error"]["err_code"])
}

/// Such as `404 No Messages`, or empty.
pub fn status(delivery: &Delivery) -> &str {
    delivery.headers.lines().next().unwrap_or_default().trim_start_matches("NATS/1.0").trim()
}

/// The times delivered, the stream's sequence, the consumer's, and the number pending.
#[track_caller]
pub fn numbers(delivery: &Delivery) -> [u64; 4] {
    let tokens: Vec<_> = delivery.reply.split('.').collect();
    assert_eq!(tokens.len(), 9, "{delivery:?}");
    [4, 5, 6, 8].map(|index| tokens[index].parse().unwrap())
}

/// The notices of its header `LC-Loss`, or null.
pub fn losses(delivery: &Delivery) -> Value {
    delivery.header("LC-Loss").map_or(Value::Null, |json| json.parse().unwrap())
}

pub fn seqs(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| numbers(delivery)[1]).collect()
}

/// `actual` has every member of `expected`, at any depth. A null there is one that it lacks.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    assert_eq!(like(actual, &expected), expected, "in {actual}");
}

/// The members of `actual` that `model` names.
fn like(actual: &Value, model: &Value) -> Value {
    match model.as_object().filter(|_| actual.is_object()) {
        Some(model) => model.iter().map(|(key, it)| (key, like(&actual[key], it))).collect(),
        None => actual.clone(),
    }
}
