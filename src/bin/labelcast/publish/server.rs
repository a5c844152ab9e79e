//! Publishes over a NATS connection.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use labelcast::Label;

use super::Destination;
use super::readiness::await_readable;
use crate::client::{self, Client, Endpoint, Wait};
use crate::exit::BadUsage;

/// How long the server may take no input, or leave the last PING unanswered.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The longest label, and the space after it.
const PREFIX_BYTES_MAX: usize = 1024 + 1;

pub struct ServerDestination(Client);

pub fn publish_one(server: &Endpoint, label: &str, payload: &[u8]) -> Result<()> {
    check_label(label.as_bytes()).map_err(|error| BadUsage(error.to_string()))?;
    let mut destination = ServerDestination::connect(server)?;
    destination.0.publish(label.as_bytes(), None, payload)?;
    destination.finish()
}

impl ServerDestination {
    pub fn connect(server: &Endpoint) -> Result<Self> {
        let mut client = client::connect(server, "labelcast pub")?;
        client.set_wait(Wait::UpTo(TIMEOUT))?;
        Ok(Self(client))
    }
}

impl Destination for ServerDestination {
    fn line_bytes_max(&self) -> usize {
        self.0.max_payload_bytes().saturating_add(PREFIX_BYTES_MAX)
    }

    fn queue_line(&mut self, line: &[u8]) -> Result<()> {
        let (label, payload) = match memchr::memchr(b' ', line) {
            Some(space) => (&line[..space], &line[space + 1..]),
            None => (line, &[][..]),
        };
        check_label(label)?;
        Ok(self.0.publish(label, None, payload)?)
    }

    fn send(&mut self) -> Result<()> {
        ensure!(self.0.send()?, client::Error::TimedOut);
        Ok(())
    }

    /// A server closes a connection that leaves its PINGs unanswered.
    fn await_input(&mut self, input: BorrowedFd<'_>) -> Result<()> {
        loop {
            while self.0.next_message()?.is_some() {}
            self.send()?;
            let [has_input, server_spoke] = await_readable([input, self.0.as_fd()])?;
            if server_spoke {
                self.0.receive()?;
            }
            if has_input {
                return Ok(());
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.0.flush(TIMEOUT, |_| {})?)
    }
}

/// A server would take some of these labels without complaint, and deliver nothing.
fn check_label(label: &[u8]) -> Result<()> {
    let text = str::from_utf8(label).ok().context("the label is not UTF-8; convert it")?;
    let label: Label = text.parse()?;
    ensure!(
        !label.segments().any(|segment| matches!(segment, "*" | ">")),
        "the label {text:?} has a wildcard; those are for subscribing, so name one label"
    );
    ensure!(
        label.segments().next() != Some("$LC"),
        "labels under $LC are the server's own; choose another"
    );
    Ok(())
}
