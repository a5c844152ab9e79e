//! A client on each server that tells when a round has been routed, and when interest has crossed
//! the link. Those are the points at which the model knows who is owed what.

use anyhow::{Context, Result};

use super::labels::Source;
use super::wait;
use crate::client::{Client, Endpoint, Received};

pub const MARKER_LABEL: &[u8] = b"soak.marker";
const PROBE_LABEL: &[u8] = b"soak.probe";

pub struct Barrier {
    connection: Client,
    markers: usize,
    probes_sent: u64,
    /// The number in the last probe that it heard.
    probe_heard: u64,
}

impl Barrier {
    pub fn connect(server: &Endpoint) -> Result<Self> {
        let mut connection = wait::connect(server, "soak-barrier")?;
        connection.subscribe(b"soak.*", 1)?;
        wait::flush(&mut connection)?;
        Ok(Self { connection, markers: 0, probes_sent: 0, probe_heard: 0 })
    }

    /// Returns once its server has routed each source's marker, and so all that came before.
    pub fn await_markers(&mut self) -> Result<()> {
        wait::until("the end of the round is routed", || {
            if self.markers < Source::ALL.len() {
                self.read()?;
            }
            Ok(self.markers >= Source::ALL.len())
        })?;
        self.markers -= Source::ALL.len();
        Ok(())
    }

    /// Returns once every subscription that `leaf`'s server has answered is in force at this one's.
    /// A message cannot overtake them on the link. It is repeated, as a new link may not be up.
    pub fn await_interest(&mut self, leaf: &mut Self) -> Result<()> {
        self.probes_sent += 1;
        let probe = self.probes_sent;
        wait::until("a message from the leaf reaches the hub", || {
            leaf.connection.publish(PROBE_LABEL, None, &probe.to_le_bytes())?;
            leaf.connection.send().context("the leaf's barrier")?;
            while self.probe_heard < probe && self.read()? != Received::Nothing {}
            Ok(self.probe_heard == probe)
        })
    }

    fn read(&mut self) -> Result<Received> {
        let received = self.connection.receive().context("a barrier")?;
        while let Some(message) = self.connection.next_message()? {
            match message.payload.try_into() {
                Ok(number) => self.probe_heard = u64::from_le_bytes(number),
                Err(_) => self.markers += 1,
            }
        }
        self.connection.send()?;
        Ok(received)
    }
}
