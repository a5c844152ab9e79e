//! What AF_XDP needs of a process.

use std::fs;

use nix::sys::resource::{Resource, getrlimit};

use super::{Device, Geometry, Refusal};

/// The verifier lets a program step over headers of varying length only with `CAP_PERFMON`.
const NEEDED: [(&str, u32); 4] =
    [("CAP_BPF", 39), ("CAP_PERFMON", 38), ("CAP_NET_ADMIN", 12), ("CAP_NET_RAW", 13)];
const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;

pub(crate) fn check_process() -> Result<(), Refusal> {
    check_capabilities().and_then(|()| check_clock())
}

fn check_capabilities() -> Result<(), Refusal> {
    // The kernel accepts `CAP_SYS_ADMIN` for the two that were split from it.
    let lacks = |&(_, bit): &(_, u32)| !(has(bit) || bit >= 38 && has(CAP_SYS_ADMIN));
    let missing: Vec<_> = NEEDED.into_iter().filter(lacks).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Refusal::new(
        format!("the process lacks {}", missing.join(", ")),
        "install labelcast-xdp.conf beside the unit, or setcap \
         cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw,cap_ipc_lock=ep on the program",
    ))
}

/// The program stamps frames by the host's monotonic clock.
fn check_clock() -> Result<(), Refusal> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let offset = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
    if offset.unwrap_or_default().split_whitespace().all(|part| part == "0") {
        return Ok(());
    }
    Err(Refusal::new("the process has a clock of its own", "run it outside its time namespace"))
}

/// Whether the limit allows so much. The user's other processes count against it too.
pub(crate) fn check_locked_memory(bytes: usize) -> Result<(), Refusal> {
    let fits = has(CAP_IPC_LOCK) || locked_bytes_max() >= bytes as u64;
    fits.then_some(()).ok_or_else(|| cannot_lock(bytes))
}

pub(super) fn cannot_lock_queues(device: &Device, geometry: Geometry) -> Refusal {
    cannot_lock(geometry.locked_bytes() * device.queues() as usize)
}

fn cannot_lock(bytes: usize) -> Refusal {
    Refusal::new(
        format!(
            "cannot lock {} KiB for the queues, with a limit of {} KiB for all of this user's",
            bytes >> 10,
            locked_bytes_max() >> 10
        ),
        "grant CAP_IPC_LOCK, raise LimitMEMLOCK or ulimit -l, or lower buffer",
    )
}

fn locked_bytes_max() -> u64 {
    getrlimit(Resource::RLIMIT_MEMLOCK).map_or(u64::MAX, |(soft, _)| soft)
}

/// Without `/proc` it says yes, and leaves it to the kernel to refuse.
fn has(capability: u32) -> bool {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask >> capability & 1 == 1)
}
