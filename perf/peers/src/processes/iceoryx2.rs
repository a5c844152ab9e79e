//! iceoryx2's publish-subscribe. A service stands for the label, so a sample holds only payloads.

use anyhow::Result;
use bytemuck::bytes_of;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::{
    Alignment, BackpressureStrategy, Config, NodeBuilder, Path, SemanticString, SignalHandlingMode,
};
use iceoryx2::service::ipc::Service;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;
use iceoryx2_bb_elementary::package_version::PackageVersion;

use super::Transport;
use crate::pair::{LABEL, Payload, Reader, WINDOW, Writer};

pub fn version() -> String {
    format!("iceoryx2 {}", PackageVersion::get())
}

/// A sample is a whole batch. Its type has a fixed size, which spares it a slice's bookkeeping.
/// This kind of service takes no lock, unlike `ipc_threadsafe`.
fn service<const N: usize>() -> Result<PortFactory<Service, [Payload; N], ()>> {
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(b"/dev/shm/iceoryx2")?);
    let node =
        NodeBuilder::new().config(&config).signal_handling_mode(SignalHandlingMode::Disabled);
    let service = node
        .create::<Service>()?
        .service_builder(&LABEL.try_into()?)
        .publish_subscribe::<[Payload; N]>()
        // A payload then lies in one cache line.
        .payload_alignment(Alignment::new(size_of::<Payload>()).expect("it is a power of two"))
        // Each end looks through every place for a port, whether or not it is taken.
        .max_publishers(1)
        .max_subscribers(1)
        // It holds the window, so the publisher neither waits nor takes samples back.
        .subscriber_max_buffer_size(WINDOW as usize / N)
        .enable_safe_overflow(false)
        .history_size(0);
    Ok(service.open_or_create()?)
}

pub struct Iceoryx2;

impl Transport for Iceoryx2 {
    fn writer<const N: usize>() -> Result<impl Writer<N>> {
        // A reader that has stopped must fail the run, not hang it.
        let strategy = BackpressureStrategy::DiscardData;
        Ok(service::<N>()?.publisher_builder().backpressure_strategy(strategy).create()?)
    }

    fn reader<const N: usize>() -> Result<impl Reader<N>> {
        Ok(service::<N>()?.subscriber_builder().create()?)
    }
}

impl<const N: usize> Writer<N> for Publisher<Service, [Payload; N], ()> {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        self.loan_uninit()?.write_payload(*payloads).send()?;
        Ok(())
    }
}

impl<const N: usize> Reader<N> for Subscriber<Service, [Payload; N], ()> {
    fn read(&mut self, _: bool, mut check: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let Some(sample) = self.receive()? else { return Ok(()) };
        sample.iter().try_for_each(|payload| check(LABEL.as_bytes(), bytes_of(payload)))
    }
}
