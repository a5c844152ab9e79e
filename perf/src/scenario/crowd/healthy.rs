//! The client that takes the whole feed. It counts what is missing, and refuses any other fault.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labelcast::remote::{Client, Error, Message, Wait};
use labelcast::tooling::load::traffic::read_stamp;

use super::super::load::{self, Messages, TIMEOUT};
use super::source::{PAYLOAD_BYTES, Stage};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct HealthyClient {
    /// `None` once the server has closed it.
    connection: Option<Client>,
    expected: Expected,
}

impl HealthyClient {
    pub fn connect(server: SocketAddr) -> Result<Self> {
        let mut connection = load::connect_as(server, "perf-healthy")?;
        connection.subscribe(b"md.>", 1)?;
        connection.flush(TIMEOUT, |_| {})?;
        connection.set_wait(Wait::UpTo(POLL_INTERVAL))?;
        Ok(Self { connection: Some(connection), expected: Expected::new() })
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_none()
    }

    /// Reads until the stage's last message or `deadline`. Passes on the sequence of each of the
    /// stage's messages, with the time at which it was read.
    pub fn read(
        &mut self,
        stage: &Stage,
        deadline: Instant,
        mut on_message: impl FnMut(u64, Instant),
    ) -> Result<()> {
        while self.expected.next < stage.sequences.end
            && Instant::now() < deadline
            && !self.is_closed()
        {
            match self.read_once(stage, &mut on_message) {
                Err(error) if error.downcast_ref().is_some_and(Error::is_outage) => {
                    self.connection = None
                }
                outcome => outcome.context("the healthy client")?,
            }
        }
        Ok(())
    }

    fn read_once(
        &mut self,
        stage: &Stage,
        on_message: &mut impl FnMut(u64, Instant),
    ) -> Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        connection.receive()?;
        let arrived = Instant::now();
        while let Some(message) = connection.next_message()? {
            let sequence = self.expected.accept(&message, stage.sequences.end)?;
            if sequence >= stage.sequences.start {
                on_message(sequence, arrived);
            }
        }
        connection.send()?;
        Ok(())
    }
}

/// Draws the same messages as the source does.
struct Expected {
    messages: Messages,
    next: u64,
}

impl Expected {
    fn new() -> Self {
        Self { messages: Messages::new(PAYLOAD_BYTES), next: 0 }
    }

    /// Returns the message's sequence. None from `end` up has been sent.
    fn accept(&mut self, message: &Message<'_>, end: u64) -> Result<u64> {
        let sequence = read_stamp(message.payload).filter(|sequence| *sequence < end);
        let sequence = sequence.context("it got a message that was never sent")?;
        ensure!(sequence >= self.next, "it got message {sequence} twice, or out of order");
        (self.next..sequence).for_each(|missed| _ = self.messages.make(missed));
        self.next = sequence + 1;
        let is_intact = self.messages.make(sequence) == (message.label, message.payload);
        ensure!(is_intact, "it got message {sequence} with its label or payload changed");
        Ok(sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_is_the_only_fault_that_passes() {
        let mut source = Messages::new(PAYLOAD_BYTES);
        let owned = |(label, payload): (&[u8], &[u8])| (label.to_vec(), payload.to_vec());
        let sent: Vec<_> = (0..7).map(|sequence| owned(source.make(sequence))).collect();
        let mut expected = Expected::new();
        let mut deliver = |label: usize, payload: usize| {
            let outcome = expected.accept(&Message::new(&sent[label].0, 1, &sent[payload].1), 6);
            outcome.map_err(|error| error.to_string())
        };
        assert_eq!([deliver(0, 0), deliver(3, 3)], [Ok(0), Ok(3)]);
        assert!(deliver(3, 3).unwrap_err().contains("twice"));
        assert!(deliver(2, 2).unwrap_err().contains("out of order"));
        assert!(deliver(6, 6).unwrap_err().contains("never sent"));
        assert!(deliver(5, 4).unwrap_err().contains("changed"));
    }
}
