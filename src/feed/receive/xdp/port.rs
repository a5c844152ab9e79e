//! A device with the program on it, which all the lines on that device share.

use std::sync::{Arc, Mutex};

use serde::Serialize;

use crate::supervisor::lock;
use crate::sys::xdp::{Device, Filter, Refusal, Rule, Socket};

/// Closing it takes milliseconds, so a receiver is never the last to hold it.
pub(in crate::feed::receive) struct Port {
    pub filter: Filter,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Queues {
    opened: u32,
    /// What the device said when all that could be opened last had been. It may say too many.
    reported: u32,
    with_zero_copy: u32,
    /// The sockets that no receiver holds, with their queues' numbers.
    unread: Vec<(u32, Socket)>,
}

/// How a line's datagrams get past the kernel.
#[derive(Clone)]
pub(in crate::feed::receive) struct Bypass {
    pub port: Arc<Port>,
    pub rule: Rule,
}

/// What the monitor shows of a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct XdpMode {
    pub device: String,
    /// Whether the driver runs the program, before the kernel has done any work for a frame.
    pub native: bool,
    pub zero_copy: bool,
    pub queues: u32,
}

impl Port {
    pub(in crate::feed::receive) fn open(
        device: Device,
        buffer_bytes: usize,
    ) -> Result<Self, Refusal> {
        let geometry = device.geometry(buffer_bytes);
        let port = Self { filter: Filter::attach(device, geometry)?, queues: Mutex::default() };
        port.open_new_queues()?;
        Ok(port)
    }

    /// Opens a socket for each queue that has none. The kernel refuses to remove one that has.
    pub(in crate::feed::receive) fn open_new_queues(&self) -> Result<(), Refusal> {
        let mut queues = lock(&self.queues);
        let reported = self.filter.device.queues();
        if reported == queues.reported {
            return Ok(());
        }
        for number in queues.opened..reported {
            let Some((socket, is_zero_copy)) = self.filter.open(number)? else { break };
            queues.opened += 1;
            queues.with_zero_copy += u32::from(is_zero_copy);
            queues.unread.push((number, socket));
        }
        queues.reported = reported;
        Ok(())
    }

    pub(in crate::feed::receive) fn has_unread_queues(&self) -> bool {
        !lock(&self.queues).unread.is_empty()
    }

    pub(in crate::feed::receive) fn mode(&self) -> XdpMode {
        let queues = lock(&self.queues);
        XdpMode {
            device: self.filter.device.name.clone(),
            native: self.filter.native_error.is_none(),
            zero_copy: queues.with_zero_copy == queues.opened,
            queues: queues.opened,
        }
    }

    /// Nobody else holds the lock while a receiver makes a change.
    pub(super) fn take_sockets(&self) -> Vec<(u32, Socket)> {
        std::mem::take(&mut lock(&self.queues).unread)
    }

    /// Leaves them to be closed with the port.
    pub(super) fn return_sockets(&self, sockets: impl Iterator<Item = (u32, Socket)>) {
        lock(&self.queues).unread.extend(sockets);
    }
}

impl Bypass {
    pub(super) fn is(&self, port: &Arc<Port>, rule: &Rule) -> bool {
        Arc::ptr_eq(&self.port, port) && self.rule == *rule
    }
}
