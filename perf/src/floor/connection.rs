//! As much of the NATS protocol as the load generator needs.

use std::io::{Read, Write};

use labelcast::tooling::load::workload::SUBSCRIBER_NAME_PREFIX;
use mio::net::TcpStream;

/// A client of the floor's. Errors are left for the generator to notice and report.
pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    pub output: Vec<u8>,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, input: Vec::new(), output: b"INFO {\"max_payload\":65536}\r\n".to_vec() }
    }

    /// Reads, answers PINGs and writes. Returns the client's number if it has just given one.
    pub fn serve(&mut self) -> Option<usize> {
        // This ends in `WouldBlock`, and keeps what it read.
        let _ = self.stream.read_to_end(&mut self.input);
        let whole_bytes = memchr::memrchr(b'\n', &self.input).map_or(0, |newline| newline + 1);
        let mut subscriber = None;
        for line in self.input[..whole_bytes].split(|byte| *byte == b'\n') {
            if line == b"PING\r" {
                self.output.extend_from_slice(b"PONG\r\n");
            } else if let Some(options) = line.strip_prefix(b"CONNECT ") {
                subscriber = subscriber_number(options);
            }
        }
        self.input.drain(..whole_bytes);
        self.flush();
        subscriber
    }

    /// Writes what the socket will take. If that is not all, it will be reported as writable.
    pub fn flush(&mut self) {
        if !self.output.is_empty()
            && let Ok(bytes) = self.stream.write(&self.output)
        {
            self.output.drain(..bytes);
        }
    }
}

fn subscriber_number(connect_options: &[u8]) -> Option<usize> {
    let options: serde_json::Value = serde_json::from_slice(connect_options).ok()?;
    options["name"].as_str()?.strip_prefix(SUBSCRIBER_NAME_PREFIX)?.parse().ok()
}
