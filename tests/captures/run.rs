//! Runs the binary on a capture.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::process::Stdio;
use std::thread;

use serde_json::Value;

use crate::common::{PATIENCE, labelcast};

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.output).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Checks the exit status, and that standard error has these words.
    #[track_caller]
    pub fn expect(self, status: i32, words: &str) -> Self {
        assert!(self.status == status && self.errors.contains(words), "{words:?}: {self:?}");
        self
    }
}

/// Runs a subcommand on a file of these bytes.
pub fn on_file(command: &str, bytes: &[u8], flags: &[&str]) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    on_path(command, file.path(), flags)
}

pub fn on_path(command: &str, path: &Path, flags: &[&str]) -> Outcome {
    piped(&[&[command, path.to_str().unwrap()], flags].concat(), b"")
}

pub fn piped(arguments: &[&str], input: &[u8]) -> Outcome {
    let mut command = labelcast();
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let ended = thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(input));
        child.wait_with_output().unwrap()
    });
    let [output, errors] = [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
    Outcome { status: ended.status.code().expect(&errors), output, errors }
}

pub type Labels = BTreeMap<String, u64>;

/// The labels in a report of `inspect`.
pub fn labels(report: &Value) -> Labels {
    let entry =
        |it: &Value| (it["label"].as_str().unwrap().into(), it["messages"].as_u64().unwrap());
    report["feed"]["labels"].as_array().unwrap().iter().map(entry).collect()
}

pub fn counted<const N: usize>(counts: [(&str, u64); N]) -> Labels {
    counts.into_iter().map(|(label, count)| (label.into(), count)).collect()
}

/// A socket on loopback.
pub struct Listener(pub UdpSocket);

impl Listener {
    pub fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("udp://{}", self.address())
    }

    pub fn next(&self) -> (Vec<u8>, SocketAddr) {
        let mut buffer = vec![0; 1 << 16];
        let (length, source) = self.0.recv_from(&mut buffer).unwrap();
        (buffer[..length].to_vec(), source)
    }

    /// All that has come so far, which a last datagram of its own marks the end of.
    pub fn drain(&self) -> Vec<Vec<u8>> {
        self.0.send_to(b"", self.address()).unwrap();
        let all = std::iter::repeat_with(|| self.next());
        all.take_while(|(_, source)| *source != self.address()).map(|(bytes, _)| bytes).collect()
    }
}
