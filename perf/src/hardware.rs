//! The machine, as far as it bears on the figures.

use std::{env, fmt, fs};

use labelcast::tooling::units::format_bytes;

/// What `/proc` says. Whatever it does not say is `None`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Hardware {
    cpu: Option<String>,
    architecture: String,
    cores: usize,
    memory_bytes: Option<u64>,
    kernel: Option<String>,
    /// Below 4 MiB, a window can overflow a feed's socket.
    rmem_max_bytes: Option<u64>,
}

impl Hardware {
    pub fn detect() -> Self {
        let memory = field("/proc/meminfo", "MemTotal");
        let memory_kib = memory.and_then(|size| size.strip_suffix(" kB")?.parse::<u64>().ok());
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            architecture: env::consts::ARCH.to_owned(),
            cores: core_affinity::get_core_ids().map_or(0, |cores| cores.len()),
            memory_bytes: memory_kib.map(|size| size << 10),
            kernel: sysctl("kernel/osrelease"),
            rmem_max_bytes: sysctl("net/core/rmem_max").and_then(|size| size.parse().ok()),
        }
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: Option<u64>| bytes.map_or("?".into(), |n| format_bytes(n as f64));
        write!(
            f,
            "{} x {}, {} of memory, Linux {}, rmem_max {}",
            self.cores,
            self.cpu.as_deref().unwrap_or(&self.architecture),
            size(self.memory_bytes),
            self.kernel.as_deref().unwrap_or("?"),
            size(self.rmem_max_bytes),
        )
    }
}

/// The value on the first `name: value` line of a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

fn sysctl(name: &str) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().to_owned())
}
