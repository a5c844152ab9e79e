//! An embedded engine's `Publisher`, which matches each label and writes to its client's ring.

use anyhow::Result;
use labelcast::remote::Subscriber;
use labelcast::{Config, Engine, Publisher};

use super::Transport;
use crate::pair::{LABEL, Payload, Reader, Writer};

const SOCKET: &str = "/dev/shm/labelcast.sock";
/// Room for the window, so that no message takes the slower way through a worker.
const RING_BYTES: usize = 4 << 20;

pub struct Labelcast;

impl Transport for Labelcast {
    fn writer<const N: usize>() -> Result<impl Writer<N>> {
        let engine = Engine::start(Config::new().local_listen(SOCKET).local_buffer(RING_BYTES))?;
        Ok((engine.publisher()?, engine))
    }

    fn reader<const N: usize>() -> Result<impl Reader<N>> {
        let mut subscriber = Subscriber::connect(&format!("shm://{SOCKET}").parse()?, "")?;
        subscriber.add("", [LABEL])?;
        Ok(subscriber)
    }
}

impl<const N: usize> Writer<N> for (Publisher, Engine) {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        self.0.write(payloads)
    }
}

impl<const N: usize> Reader<N> for Subscriber {
    fn read(&mut self, _: bool, mut check: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.try_recv()?.map_or(Ok(()), |message| check(message.label, message.payload))
    }
}
