//! Aeron's IPC channel. A stream stands for the label, so a message holds only payloads.
//!
//! The driver carries no message here, but it clears the terms and raises the publisher's limit.
//! A thread of its own would compete for a measured core, so the writer runs it when nothing is due.

use anyhow::Result;
use rusteron_media_driver::{
    Aeron as Client, AeronBufferClaim, AeronContext, AeronExclusivePublication, AeronOfferError,
    AeronSubscription, Handlers,
};

use super::Transport;
use crate::brokers::aeron::{Node, STREAM, poll};
use crate::pair::{LABEL, Payload, Reader, Writer, spin_until};

pub const ENVIRONMENT: [(&str, &str); 4] = [
    ("AERON_DIR", "/dev/shm/aeron"),
    ("AERON_THREADING_MODE", "INVOKER"),
    // With these two, no page fault falls within a run.
    ("AERON_TERM_BUFFER_SPARSE_FILE", "false"),
    ("AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY", "true"),
];

/// Half a term is usable, and holds the window. A claim must fit in the MTU, and a batch does.
const CHANNEL: &str = "aeron:ipc?term-length=4m|mtu=8k";

pub struct Aeron;

impl Transport for Aeron {
    fn writer<const N: usize>() -> Result<impl Writer<N>> {
        let node = Node::start()?;
        let stream = node.publication(CHANNEL)?;
        Ok(Publisher { claim: AeronBufferClaim::new_zeroed_on_stack(), stream, node })
    }

    fn reader<const N: usize>() -> Result<impl Reader<N>> {
        // Its conductor has a thread, which sleeps between heartbeats.
        let client = Client::new(&AeronContext::new()?)?;
        client.start()?;
        let pending =
            client.async_add_subscription(c"aeron:ipc", STREAM, Handlers::NONE, Handlers::NONE)?;
        let stream = spin_until("a subscription", || Ok(pending.poll()?))?;
        spin_until("the publication", || Ok(stream.is_connected().then_some(())))?;
        Ok((stream, client))
    }
}

/// Its publication is exclusive, so a claim takes no atomic addition.
struct Publisher {
    claim: AeronBufferClaim,
    stream: AeronExclusivePublication,
    node: Node,
}

impl Publisher {
    fn try_claim(&self, length: usize) -> Result<bool> {
        use AeronOfferError::{AdminAction, BackPressured, NotConnected};
        match self.stream.try_claim(length, &self.claim) {
            Ok(_) => Ok(true),
            Err(AdminAction | BackPressured | NotConnected) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl<const N: usize> Writer<N> for Publisher {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        let bytes = bytemuck::cast_slice(payloads);
        if !self.try_claim(bytes.len())? {
            spin_until("room in the stream", || {
                self.node.run_once()?;
                Ok(self.try_claim(bytes.len())?.then_some(()))
            })?;
        }
        self.claim.data_mut().copy_from_slice(bytes);
        self.claim.commit()?;
        Ok(())
    }

    fn idle(&mut self) -> Result<()> {
        self.node.run_once().map(drop)
    }
}

impl<const N: usize> Reader<N> for (AeronSubscription, Client) {
    fn read(&mut self, _: bool, mut check: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        poll(&self.0, |batch| {
            batch.chunks(size_of::<Payload>()).try_for_each(|it| check(LABEL.as_bytes(), it))
        })?;
        Ok(())
    }
}
