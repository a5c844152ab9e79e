//! The limits that the kernel puts on this process. One that cannot be read is left out.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct Host {
    pub(super) cores: Vec<usize>,
    /// The tightest cgroup quota, in cores.
    pub(super) cpu_quota: Option<f64>,
    /// The lesser of the host's memory and the tightest cgroup limit.
    pub(super) memory_bytes: Option<usize>,
    pub(super) open_files: Option<usize>,
    pub(super) rmem_max_bytes: Option<usize>,
}

impl Host {
    pub(super) fn observe() -> Self {
        let installed = number_after("/proc/meminfo", "MemTotal:").map(|kib| kib << 10);
        let version_2 = cgroups("").into_iter().map(|group| group.join("memory.max"));
        let version_1 = cgroups("memory").into_iter().map(|at| at.join("memory.limit_in_bytes"));
        let granted = version_2.chain(version_1).filter_map(|path| number_after(path, ""));
        let cores = core_affinity::get_core_ids().into_iter().flatten();
        Self {
            cores: cores.map(|core| core.id).collect(),
            cpu_quota: cpu_quota(),
            memory_bytes: granted.chain(installed).min(),
            open_files: number_after("/proc/self/limits", "Max open files"),
            rmem_max_bytes: number_after("/proc/sys/net/core/rmem_max", ""),
        }
    }
}

fn cpu_quota() -> Option<f64> {
    let version_2 = cgroups("").into_iter().filter_map(|group| {
        let text = fs::read_to_string(group.join("cpu.max")).ok()?;
        let (quota, period) = text.trim().split_once(' ')?;
        Some((quota.parse().ok()?, period.parse().ok()?))
    });
    let version_1 = cgroups("cpu").into_iter().filter_map(|group| {
        let read = |name| number_after(group.join(name), "");
        read("cpu.cfs_quota_us").zip(read("cpu.cfs_period_us"))
    });
    let quotas = version_2.chain(version_1).map(|(quota, period)| quota as f64 / period as f64);
    quotas.min_by(f64::total_cmp)
}

/// The directories of this process's cgroup and of those above it, whose limits apply too.
/// Version 2 has one hierarchy, whose controller is the empty name.
fn cgroups(controller: &str) -> Vec<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    });
    let mount = Path::new("/sys/fs/cgroup").join(controller);
    own.into_iter().flat_map(Path::ancestors).map(|group| mount.join(group)).collect()
}

/// The number that follows `prefix` at the start of one of the file's lines.
fn number_after(path: impl AsRef<Path>, prefix: &str) -> Option<usize> {
    let text = fs::read_to_string(path).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(prefix))?;
    rest.split_whitespace().next()?.parse().ok()
}
