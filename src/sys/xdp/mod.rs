//! AF_XDP: a program on a device redirects frames, by rules, to a socket on each queue.

mod assembler;
mod bpf;
mod btf;
mod device;
mod ethtool;
mod mapping;
mod privileges;
mod program;
mod rule;
mod socket;
#[cfg(all(test, feature = "_tooling"))]
mod tests;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};
use std::{io, thread};

use bpf::{Map, MapKind};
pub(crate) use device::{Device, shares_frames_with};
use mapping::Mapping;
pub(crate) use privileges::{check_locked_memory, check_process};
use rule::{Key, Value};
pub(crate) use rule::{Rule, SLOTS, Stamp};
pub(crate) use socket::{Geometry, Socket};

/// The kernel frees a closed socket's queue and memory some time later, and a killed process may
/// still be on its way out.
const RELEASE_WAIT: Duration = Duration::from_secs(3);

/// Why AF_XDP cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {cure}")]
pub(crate) struct Refusal {
    pub problem: String,
    pub cure: String,
}

impl Refusal {
    pub(crate) fn new(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { problem: problem.into(), cure: cure.into() }
    }

    fn of_kernel(action: &str, error: &io::Error) -> Self {
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "run outside any user namespace, and allow the bpf system call"
            }
            io::ErrorKind::OutOfMemory => "lower buffer, or the number of queues with ethtool -L",
            _ => "use Linux 5.18 or later with CONFIG_XDP_SOCKETS, and allow AF_XDP",
        };
        Self::new(format!("cannot {action}: {error}"), cure)
    }

    /// If the device has an XDP program now, what that means for another.
    pub(crate) fn if_taken(device: &Device) -> Option<Self> {
        device.program_id.map(|_| Self::taken(device))
    }

    fn taken(device: &Device) -> Self {
        let name = &device.name;
        Self::new(
            format!("{name} already has an XDP program, and can have only one"),
            format!(
                "stop its owner, which may be another labelcast; if no process owns it, run ip link \
                 set {name} xdp off"
            ),
        )
    }
}

/// The program on a device, with its maps. Dropping it detaches the program.
#[derive(Debug)]
pub(crate) struct Filter {
    pub device: Device,
    /// Why the driver does not run the program itself, if it does not.
    pub native_error: Option<io::Error>,
    _link: OwnedFd,
    rules: Map,
    sockets: Map,
    counts: Mapping,
    geometry: Geometry,
}

impl Filter {
    /// It redirects nothing until it has rules and sockets.
    pub(crate) fn attach(device: Device, geometry: Geometry) -> Result<Self, Refusal> {
        check_process()?;
        let cannot = |action| move |error| Refusal::of_kernel(action, &error);
        let map = |kind, key_bytes, value_bytes, entries| {
            Map::new(kind, key_bytes, value_bytes, entries).map_err(cannot("make a BPF map"))
        };
        let rules = map(MapKind::Hash, size_of::<Key>(), size_of::<Value>(), SLOTS)?;
        let sockets = map(MapKind::Sockets, 4, 4, device.queues_max as usize)?;
        let counts = map(MapKind::Array, 4, counts_bytes(&device), SLOTS)?;
        let load = |tag_function: Option<i32>| {
            let instructions = program::assemble(&program::Parameters {
                rules: &rules,
                counts: &counts,
                sockets: &sockets,
                interface_index: device.index,
                queues: device.queues_max,
                frame_bytes_max: geometry.frame_bytes_max(),
                tag_function,
            });
            bpf::load(&instructions, tag_function.map(|_| device.index))
                .map_err(cannot("load the XDP program"))
        };
        let taken = [libc::EBUSY, libc::EEXIST];
        let attach = |program: OwnedFd, is_native| {
            retry(&taken, || bpf::attach(program.as_fd(), device.index, is_native))
        };
        let native = match device.is_stacked {
            true => Err(io::Error::other("it gets its frames from other interfaces")),
            false => attach(load(device.tag_function)?, true),
        };
        let (link, native_error) = match native {
            Err(error) if is_any_of(&error, &taken) => (Err(error), None),
            // Only the driver can give the program a tag that it has stripped.
            Err(error) if device.tag_function.is_some() && device.has_vlans => {
                let problem = format!("{} has VLANs, and refuses native XDP: {error}", device.name);
                return Err(Refusal::new(problem, "give it as many queues as its peer has"));
            }
            Err(error) => (attach(load(None)?, false), Some(error)),
            Ok(link) => (Ok(link), None),
        };
        let counts = Mapping::of(counts.as_fd(), 0, SLOTS * counts_bytes(&device))
            .map_err(cannot("map the program's counts"))?;
        let _link = link.map_err(|error| match is_any_of(&error, &taken) {
            true => Refusal::taken(&device),
            false => Refusal::of_kernel("attach the XDP program", &error),
        })?;
        Ok(Self { device, native_error, _link, rules, sockets, counts, geometry })
    }

    /// A socket, and whether it has zero copy. It is `None` if there is no such queue.
    pub(crate) fn open(&self, queue: u32) -> Result<Option<(Socket, bool)>, Refusal> {
        let Self { device, geometry, .. } = self;
        let socket =
            retry(&[libc::ENOBUFS], || Socket::new(*geometry)).map_err(|error| match is_any_of(
                &error,
                &[libc::ENOBUFS, libc::EPERM],
            ) {
                true => privileges::cannot_lock_queues(device, *geometry),
                false => Refusal::of_kernel("open an AF_XDP socket", &error),
            })?;
        let must_copy = self.native_error.is_some();
        match retry(&[libc::EBUSY], || socket.bind(device.index, queue, must_copy)) {
            Ok(()) => {
                let is_zero_copy = socket.is_zero_copy();
                Ok(Some((socket, is_zero_copy)))
            }
            Err(error) if queue > 0 && is_any_of(&error, &[libc::EINVAL]) => Ok(None),
            Err(error) if is_any_of(&error, &[libc::EBUSY]) => Err(Refusal::new(
                format!("queue {queue} of {} has another AF_XDP socket", device.name),
                "stop the program that holds it",
            )),
            Err(error) => Err(Refusal::of_kernel("bind an AF_XDP socket", &error)),
        }
    }

    /// Until this is called, the queue's frames pass to the kernel.
    pub(crate) fn redirect_queue(&self, queue: u32, socket: &Socket) -> io::Result<()> {
        self.sockets.insert(&queue.to_ne_bytes(), &socket.as_raw_fd().to_ne_bytes())
    }

    pub(crate) fn add_rule(&self, rule: &Rule, slot: usize) -> io::Result<()> {
        let value = Value { hardware_address: self.device.hardware_address, slot: slot as u16 };
        self.rules.insert(bytemuck::bytes_of(&rule.key()), bytemuck::bytes_of(&value))
    }

    pub(crate) fn remove_rule(&self, rule: &Rule) -> io::Result<()> {
        self.rules.remove(bytemuck::bytes_of(&rule.key()))
    }

    /// The running count of a slot's datagrams that the program has left to the kernel.
    pub(crate) fn passed(&self, slot: usize) -> u32 {
        // Pairs with the program's increment, so that whatever it had redirected before shows in
        // a later `redirected`.
        self.counts.word(slot * counts_bytes(&self.device)).load(Acquire)
    }

    /// The running count of a slot's frames that were redirected from a queue, dropped or not.
    pub(crate) fn redirected(&self, slot: usize, queue: u32) -> u32 {
        let offset = slot * counts_bytes(&self.device) + 4 * (1 + queue as usize);
        // Pairs with the program's increment, so that the queue's earlier drops have been counted.
        self.counts.word(offset).load(Acquire)
    }
}

/// Whether the kernel lets this process use BPF. Capabilities in a user namespace do not count.
pub(crate) fn check_bpf() -> Result<(), Refusal> {
    let map = Map::new(MapKind::Sockets, 4, 4, 1);
    map.map(drop).map_err(|error| Refusal::of_kernel("make a BPF map", &error))
}

/// The size of one slot's counts. Slots do not share a cache line.
fn counts_bytes(device: &Device) -> usize {
    (4 * (1 + device.queues_max as usize)).next_multiple_of(64)
}

fn is_any_of(error: &io::Error, codes: &[i32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Tries again for [`RELEASE_WAIT`] while the error is one of these. Nothing tells of a release.
fn retry<T>(codes: &[i32], mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_any_of(&error, codes) && began.elapsed() < RELEASE_WAIT => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}
