//! Opens the devices that lines with `io=xdp` are on, and keeps each with one thread.

use std::sync::Arc;

use super::joined::{JoinedFeed, JoinedLine};
use super::{Memberships, apply};
use crate::error::Error;
use crate::feed::Feed;
use crate::feed::receive::Change;
use crate::feed::receive::xdp::site::{self, Site, Survey};
use crate::feed::receive::xdp::{Bypass, Port};
use crate::supervisor::{Supervisor, lock};
use crate::sys::udp::Endpoint;
use crate::sys::xdp::Refusal;

/// The ports that are open, each with its thread, and the feeds that are to use them.
pub(super) struct Ports<'f> {
    open: Vec<(Arc<Port>, usize)>,
    survey: Survey<'f>,
}

impl<'f> Ports<'f> {
    pub(super) fn new(wanted: &'f [Feed], memberships: &Memberships) -> Self {
        let open = open_ports(&memberships.joined);
        Self { open, survey: Survey::new(wanted, memberships.buffer_bytes) }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.survey.check().map_err(|(feed, refusal)| refuse(feed, refusal))
    }

    /// The same for one line, which has come to another interface.
    pub(super) fn check_line(&self, feed: &Feed, line: &Endpoint) -> Result<(), Error> {
        self.survey.check_line(line).map_err(|refusal| refuse(feed, refusal))
    }

    /// The thread that reads the feed's devices, or those of feeds that it shares a device with.
    pub(super) fn thread_for(&self, feed: &'f Feed, outgoing: &[JoinedFeed]) -> Option<usize> {
        let companions = self.survey.companions(feed);
        let by_port = companions.iter().find_map(|feed| {
            self.survey.device_indexes(feed).find_map(|index| Some(self.find(index)?.1))
        });
        // A companion that is only now getting `io=xdp` cannot leave its thread.
        let by_feed = || {
            let is_companion =
                |old: &&JoinedFeed| companions[1..].iter().any(|feed| old.is_version_of(feed));
            outgoing.iter().find(is_companion).map(|old| old.thread)
        };
        by_port.or_else(by_feed)
    }

    /// Gives a line its bypass if it has `io=xdp`, and else takes it away.
    pub(super) fn connect(
        &mut self,
        feed: &Feed,
        line: &mut JoinedLine,
        thread: usize,
    ) -> Result<(), Error> {
        let index = line.interface_index.filter(|_| line.endpoint.is_xdp);
        let bypass = index.map(|index| self.bypass(Site::on(index, &line.endpoint)?, thread));
        line.bypass = bypass.transpose().map_err(|refusal| refuse(feed, refusal))?;
        Ok(())
    }

    fn bypass(&mut self, Site { device, rule }: Site, thread: usize) -> Result<Bypass, Refusal> {
        let port = match self.find(device.index) {
            Some((port, owner)) if *owner == thread => Arc::clone(port),
            // Only one thread's messages keep their order, so a feed never moves to another.
            Some(_) => {
                return Err(Refusal::new(
                    format!("another thread than the feed's reads {}", device.name),
                    "restart the server, or set receivers to 1",
                ));
            }
            None => {
                let buffer_bytes = self.survey.buffer_bytes(&device);
                let port = Arc::new(Port::open(device, buffer_bytes)?);
                if let Some(error) = &port.filter.native_error {
                    tracing::warn!(
                        device = port.filter.device.name,
                        %error,
                        "the driver does not run XDP itself, so the kernel does, which is slower"
                    );
                }
                self.open.push((Arc::clone(&port), thread));
                port
            }
        };
        Ok(Bypass { port, rule })
    }

    fn find(&self, device_index: u32) -> Option<&(Arc<Port>, usize)> {
        self.open.iter().find(|(port, _)| port.filter.device.index == device_index)
    }
}

/// Gives sockets to the queues that devices have gained, and has lost datagrams announced. Returns
/// whether there is any port: nothing tells of either for sure, so this must be done on a timer.
pub(super) fn tend(memberships: &mut Memberships, supervisor: &Supervisor) -> bool {
    let ports = open_ports(&memberships.joined);
    let mut failure = None;
    for (port, thread) in &ports {
        failure = failure.or(port.open_new_queues().err());
        if port.has_unread_queues() {
            _ = apply(&memberships.threads[*thread], Change::Queues, supervisor);
        }
        if port.has_passed_lately() {
            _ = apply(&memberships.threads[*thread], Change::Overdue, supervisor);
        }
    }
    if let Some(error) = failure.as_ref().filter(|_| !memberships.is_logged_without_queue) {
        tracing::warn!(%error, "a new queue has no AF_XDP socket yet, so the kernel receives for it");
    }
    memberships.is_logged_without_queue = failure.is_some();
    show_modes(&memberships.joined);
    !ports.is_empty()
}

/// Tells the monitor and the log how each line is read, where that has changed.
pub(super) fn show_modes(feeds: &[JoinedFeed]) {
    for joined in feeds {
        for line in &joined.lines {
            let mode = line.bypass.as_ref().map(|bypass| bypass.port.mode());
            let mut shown = lock(&joined.stats.counters.lines[line.line as usize].xdp_mode);
            if let Some(mode) = mode.as_ref().filter(|_| mode != *shown) {
                tracing::info!(
                    feed = joined.feed.name(),
                    line = line.line.name(),
                    device = mode.device,
                    queues = mode.queues,
                    native = mode.native,
                    zero_copy = mode.zero_copy,
                    "a feed's line is read through AF_XDP"
                );
            }
            *shown = mode;
        }
    }
}

fn open_ports(feeds: &[JoinedFeed]) -> Vec<(Arc<Port>, usize)> {
    let mut ports = Vec::<(Arc<Port>, usize)>::new();
    for joined in feeds {
        for Bypass { port, .. } in joined.lines.iter().filter_map(|line| line.bypass.as_ref()) {
            if !ports.iter().any(|(known, _)| Arc::ptr_eq(known, port)) {
                ports.push((Arc::clone(port), joined.thread));
            }
        }
    }
    ports
}

fn refuse(feed: &Feed, refusal: Refusal) -> Error {
    Error::Config(site::of_feed(feed, refusal).to_string())
}
