//! The limits that the kernel puts on this process. One that cannot be read is left out.

use std::fs;
use std::path::{Path, PathBuf};

use super::cpu;

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    /// The cores of the affinity mask that the process inherited.
    pub(crate) cores: Vec<usize>,
    /// The tightest cgroup quota, in cores.
    pub(crate) cpu_quota: Option<f64>,
    /// The lesser of the host's memory and the tightest cgroup limit.
    pub(crate) memory_bytes: Option<usize>,
    /// What `ulimit -v` and `ulimit -d` leave to be mapped.
    pub(crate) address_space_bytes: Option<usize>,
    pub(crate) open_files: Option<usize>,
    pub(crate) rmem_max_bytes: Option<usize>,
}

impl Host {
    pub(crate) fn observe() -> Self {
        Self { cores: cpu::allowed_cores(), ..Self::read(Path::new("/proc")) }
    }

    /// The memory that buffers may count on.
    pub(crate) fn usable_bytes(&self) -> Option<usize> {
        // Stacks and the allocator's arenas map far more than they ever touch.
        self.address_space_bytes.map(|bytes| bytes / 2).into_iter().chain(self.memory_bytes).min()
    }

    fn read(proc: &Path) -> Self {
        let number = |file: &str, prefix| number_after(proc.join(file), prefix);
        let installed = number("meminfo", "MemTotal:").map(|kib| kib << 10);
        let unmapped = |(limit, mapped)| {
            Some(number("self/limits", limit)?.saturating_sub(number("self/status", mapped)? << 10))
        };
        let mapping_limits = [("Max address space", "VmSize:"), ("Max data size", "VmData:")];
        Self {
            cores: Vec::new(),
            cpu_quota: cpu_quota(proc),
            memory_bytes: memory_limit(proc).into_iter().chain(installed).min(),
            address_space_bytes: mapping_limits.into_iter().filter_map(unmapped).min(),
            open_files: number("self/limits", "Max open files"),
            rmem_max_bytes: number("sys/net/core/rmem_max", ""),
        }
    }
}

fn memory_limit(proc: &Path) -> Option<usize> {
    let files = [
        ("", "memory.max", ""),
        // Past this the kernel stalls every thread that allocates.
        ("", "memory.high", ""),
        ("memory", "memory.limit_in_bytes", ""),
        // This covers the ancestors that a container cannot see.
        ("memory", "memory.stat", "hierarchical_memory_limit"),
    ];
    let limits = files.into_iter().flat_map(|(controller, file, prefix)| {
        let groups = cgroups(proc, controller).into_iter();
        groups.filter_map(move |group| number_after(group.join(file), prefix))
    });
    limits.min()
}

fn cpu_quota(proc: &Path) -> Option<f64> {
    let version_2 = cgroups(proc, "").into_iter().filter_map(|group| {
        let text = fs::read_to_string(group.join("cpu.max")).ok()?;
        let (quota, period) = text.trim().split_once(' ')?;
        Some((quota.parse().ok()?, period.parse().ok()?))
    });
    let version_1 = cgroups(proc, "cpu").into_iter().filter_map(|group| {
        let read = |name| number_after(group.join(name), "");
        read("cpu.cfs_quota_us").zip(read("cpu.cfs_period_us"))
    });
    let quotas = version_2.chain(version_1).map(|(quota, period)| quota as f64 / period as f64);
    quotas.min_by(f64::total_cmp)
}

/// The directories of this process's cgroup and of those above it, whose limits apply too.
/// Version 2 has one hierarchy, whose controller is the empty name.
fn cgroups(proc: &Path, controller: &str) -> Vec<PathBuf> {
    let read =
        |file| String::from_utf8_lossy(&fs::read(proc.join(file)).unwrap_or_default()).into();
    let [memberships, mounts]: [String; 2] = ["self/cgroup", "self/mountinfo"].map(read);
    let names_it = |list: &str| list.split(',').any(|name| name == controller);
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names_it(controllers).then_some(Path::new(path))
    });
    let directories = mounts.lines().filter_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_it = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => names_it(options),
            _ => false,
        };
        // A container mounts only its own part of the hierarchy. A unit's name has backslashes.
        let mut paths = mount.split(' ').skip(3).map(|path| path.replace(r"\134", r"\"));
        let (root, mount_point) = (paths.next()?, PathBuf::from(paths.next()?));
        let within = own.filter(|_| is_it)?.strip_prefix(root).ok()?;
        Some(within.ancestors().map(move |group| mount_point.join(group)))
    });
    directories.flatten().collect()
}

/// The number that follows `prefix` at the start of one of the file's lines.
pub(crate) fn number_after(path: impl AsRef<Path>, prefix: &str) -> Option<usize> {
    let text = fs::read_to_string(path).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(prefix))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` in a file stands for the directory that holds them all.
    fn host(files: &[(&str, &str)]) -> Host {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("meminfo", "MemTotal: 1048576 kB")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace('@', root.path().to_str().unwrap())).unwrap();
        }
        Host::read(root.path())
    }

    #[test]
    fn the_tightest_limit_of_a_version_2_cgroup_and_its_ancestors_counts() {
        let mut files = vec![
            ("self/cgroup", "0::/slice/unit\n"),
            ("self/mountinfo", "30 24 0:26 / @/cg rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("cg/slice/unit/memory.max", "max\n"),
            ("cg/slice/unit/cpu.max", "max 100000\n"),
        ];
        let limits = |host: Host| (host.memory_bytes, host.cpu_quota);
        assert_eq!(limits(host(&files)), (Some(1 << 30), None));
        files.extend([("cg/slice/memory.max", "5000\n"), ("cg/slice/cpu.max", "150000 100000\n")]);
        assert_eq!(limits(host(&files)), (Some(5000), Some(1.5)));
        files.extend([("cg/slice/unit/memory.high", "4000\n"), ("cg/cpu.max", "5000 10000\n")]);
        assert_eq!(limits(host(&files)), (Some(4000), Some(0.5)));
    }

    #[test]
    fn a_version_1_cgroup_is_found_in_a_container_that_mounts_part_of_the_hierarchy() {
        let mut files = vec![
            ("self/cgroup", "4:memory:/pod/box/job\n2:cpu,cpuacct:/pod/box/job\n0::/\n"),
            (
                "self/mountinfo",
                "40 36 0:36 /pod/box @/m ro - cgroup cgroup rw,memory\n\
                 41 36 0:37 /pod/box @/c ro - cgroup cgroup rw,cpu,cpuacct\n",
            ),
            ("m/job/memory.limit_in_bytes", "7000\n"),
            ("c/job/cpu.cfs_quota_us", "-1\n"),
            ("c/job/cpu.cfs_period_us", "100000\n"),
            ("c/cpu.cfs_quota_us", "200000\n"),
            ("c/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!((host(&files).memory_bytes, host(&files).cpu_quota), (Some(7000), Some(2.0)));
        files.push(("m/job/memory.stat", "cache 0\nhierarchical_memory_limit 6000\n"));
        assert_eq!(host(&files).memory_bytes, Some(6000));
    }

    #[test]
    fn half_of_the_address_space_that_is_left_is_usable() {
        let limits = "Max data size unlimited unlimited bytes\nMax address space 9216 9216 bytes\n";
        let host = host(&[("self/limits", limits), ("self/status", "VmSize: 1 kB\nVmData: 1 kB")]);
        assert_eq!(host.usable_bytes(), Some(4096));
    }
}
