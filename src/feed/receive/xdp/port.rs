//! A device with the program on it, which all the lines on that device share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::queue::Queue;
use crate::supervisor::lock;
use crate::sys::xdp::{Device, Filter, Refusal, Rule, SLOTS};

/// Enough for a receiver that is asked every second to sample a count, and then to judge it.
const OVERDUE_TIME: Duration = Duration::from_secs(4);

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
    /// Those that no receiver holds. Their accounts last as long as the program's counts.
    unread: Vec<Queue>,
    /// How many slots a receiver had used when it let go of them.
    used_slots: usize,
    /// The sum of the slots' passed datagrams, and when that was seen to change.
    passed: (u32, Option<Instant>),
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
            queues.unread.push(Queue::new(number, socket));
        }
        queues.reported = reported;
        Ok(())
    }

    pub(in crate::feed::receive) fn has_unread_queues(&self) -> bool {
        !lock(&self.queues).unread.is_empty()
    }

    pub(in crate::feed::receive) fn has_passed_lately(&self) -> bool {
        let sum = (0..SLOTS).map(|slot| self.filter.passed(slot)).fold(0, u32::wrapping_add);
        let passed = &mut lock(&self.queues).passed;
        if sum != passed.0 {
            *passed = (sum, Some(Instant::now()));
        }
        passed.1.is_some_and(|at| at.elapsed() < OVERDUE_TIME)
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
    pub(super) fn take_queues(&self) -> Vec<Queue> {
        std::mem::take(&mut lock(&self.queues).unread)
    }

    pub(super) fn used_slots(&self) -> usize {
        lock(&self.queues).used_slots
    }

    /// Leaves them to be closed with the port, or to be taken again.
    pub(super) fn return_queues(&self, returned: Vec<Queue>, used_slots: usize) {
        let mut queues = lock(&self.queues);
        queues.unread.extend(returned);
        queues.used_slots = used_slots;
    }
}

impl Bypass {
    pub(super) fn is(&self, port: &Arc<Port>, rule: &Rule) -> bool {
        Arc::ptr_eq(&self.port, port) && self.rule == *rule
    }
}
