//! A client on each server that tells when a round has been routed, and when interest has crossed
//! the link. Those are the points at which the model knows who is owed what.

use anyhow::{Context, Result};

use super::labels::Source;
use super::patience::Patience;
use crate::client::{Client, Endpoint, Received};

pub const MARK_LABEL: &[u8] = b"soak.mark";
const PROBE_LABEL: &[u8] = b"soak.probe";

pub struct Witness<'a> {
    patience: Patience<'a>,
    client: Client,
    marks: usize,
    probes_sent: u64,
    /// The number in the last probe that it heard.
    probe_heard: u64,
}

impl<'a> Witness<'a> {
    pub fn connect(server: &Endpoint, patience: Patience<'a>) -> Result<Self> {
        let mut client = patience.connect(server, "soak-witness")?;
        client.subscribe(b"soak.*", 1)?;
        patience.flush(&mut client)?;
        Ok(Self { patience, client, marks: 0, probes_sent: 0, probe_heard: 0 })
    }

    /// Returns once its server has routed each source's mark, and so all that came before.
    pub fn await_marks(&mut self) -> Result<()> {
        let patience = self.patience;
        patience.until("the end of the round is routed", || {
            if self.marks < Source::ALL.len() {
                self.read()?;
            }
            Ok(self.marks >= Source::ALL.len())
        })?;
        self.marks -= Source::ALL.len();
        Ok(())
    }

    /// Returns once every subscription that `leaf`'s server has answered is in force at this one's.
    /// A message cannot overtake them on the link. It is repeated, as a new link may not be up.
    pub fn await_interest(&mut self, leaf: &mut Self) -> Result<()> {
        self.probes_sent += 1;
        let (patience, probe) = (self.patience, self.probes_sent);
        patience.until("a message from the leaf reaches the hub", || {
            leaf.client.publish(PROBE_LABEL, None, &probe.to_le_bytes())?;
            leaf.client.send().context("the leaf's witness")?;
            while self.probe_heard < probe && self.read()? != Received::Nothing {}
            Ok(self.probe_heard == probe)
        })
    }

    fn read(&mut self) -> Result<Received> {
        let received = self.client.receive().context("a witness")?;
        while let Some(message) = self.client.next_message()? {
            match message.payload.try_into() {
                Ok(number) => self.probe_heard = u64::from_le_bytes(number),
                Err(_) => self.marks += 1,
            }
        }
        self.client.send()?;
        Ok(received)
    }
}
