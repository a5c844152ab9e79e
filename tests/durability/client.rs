//! A server with a store, and the little of the JetStream API that these tests speak.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::{Connection, Delivery, Process, Server, labelcast};

pub fn serve(store: &Path) -> Server {
    Server::start(&["--workers=1", "--store", store.to_str().unwrap()])
}

/// The log of a server that must refuse to start.
#[track_caller]
pub fn refusal(store: &Path) -> String {
    let mut command = labelcast();
    command.args(["serve", "--listen=127.0.0.1:0", "--monitor=127.0.0.1:0", "--store"]).arg(store);
    let mut process = Process::spawn(&mut command);
    assert!(process.wait().code().is_some_and(|code| code != 0));
    assert!(!process.log().contains("panicked"));
    process.log()
}

/// Every file under `directory`, sorted.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    let mut files: Vec<_> = paths.flat_map(expand).collect();
    files.sort();
    files
}

/// Copies a directory, less any reserve.
pub fn copy(from: &Path, to: &Path) {
    for file in files_under(from).into_iter().filter(|file| !file.ends_with("reserve")) {
        let target = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, fs::read(file).unwrap()).unwrap();
    }
}

pub fn segments(store: &Path) -> Vec<PathBuf> {
    let mut files = files_under(store);
    files.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
    files
}

/// A payload of `bytes` bytes that says which message it is.
pub fn payload(number: u64, bytes: usize) -> Vec<u8> {
    let mut payload = format!("{number:015} ").repeat(bytes.div_ceil(16)).into_bytes();
    payload.truncate(bytes);
    payload
}

/// From a delivery's ack subject.
pub fn stream_seq(delivery: &Delivery) -> u64 {
    delivery.reply.split('.').nth(5).and_then(|seq| seq.parse().ok()).expect("a stored message")
}

pub struct Client {
    pub connection: Connection,
}

impl Client {
    /// Replies and deliveries all come to `inbox`.
    pub fn connect(server: &Server) -> Self {
        let mut connection = server.connect();
        connection.subscribe("inbox", "1");
        Self { connection }
    }

    #[track_caller]
    pub fn request(&mut self, subject: &str, body: impl AsRef<[u8]>) -> Delivery {
        self.connection.publish(&format!("{subject} inbox"), body);
        self.connection.message()
    }

    #[track_caller]
    pub fn try_api(&mut self, call: &str, body: Value) -> Value {
        self.request(&format!("$JS.API.{call}"), body.to_string()).json()
    }

    #[track_caller]
    pub fn api(&mut self, call: &str, body: Value) -> Value {
        let reply = self.try_api(call, body);
        assert!(reply.get("error").is_none(), "{call}: {reply}");
        reply
    }

    #[track_caller]
    pub fn create(&mut self, config: Value) {
        self.api(&format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config);
    }

    #[track_caller]
    pub fn create_durable(&mut self, stream: &str, name: &str) {
        let config = json!({"durable_name": name, "ack_policy": "explicit", "max_ack_pending": -1});
        let body = json!({"stream_name": stream, "config": config});
        self.api(&format!("CONSUMER.CREATE.{stream}.{name}"), body);
    }

    #[track_caller]
    pub fn state(&mut self, stream: &str, key: &str) -> u64 {
        self.api(&format!("STREAM.INFO.{stream}"), json!({}))["state"][key].as_u64().unwrap()
    }

    /// Returns the sequence that was acknowledged.
    #[track_caller]
    pub fn store(&mut self, subject: &str, payload: impl AsRef<[u8]>) -> u64 {
        let ack = self.request(subject, payload).json();
        assert!(ack.get("error").is_none(), "{ack}");
        ack["seq"].as_u64().unwrap()
    }

    /// The next `count` messages of a pull consumer.
    #[track_caller]
    pub fn pull(&mut self, stream: &str, consumer: &str, count: u64) -> Vec<Delivery> {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer} inbox");
        let mut messages = Vec::new();
        while messages.len() < count as usize {
            let batch = (count as usize - messages.len()).min(500);
            self.connection.publish(&subject, batch.to_string());
            messages.extend((0..batch).map(|_| self.connection.message()));
        }
        messages
    }

    /// All of a stream's messages.
    #[track_caller]
    pub fn read_all(&mut self, stream: &str) -> Vec<Delivery> {
        let body = json!({"stream_name": stream, "config": {"mem_storage": true}});
        let info = self.api(&format!("CONSUMER.CREATE.{stream}"), body);
        let count = self.state(stream, "messages");
        assert_eq!(info["num_pending"], count);
        self.pull(stream, info["name"].as_str().unwrap(), count)
    }
}
