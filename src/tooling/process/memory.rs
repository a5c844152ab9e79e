//! A process's own memory, as the kernel lists it in `/proc/PID/smaps`.

use std::fs;
use std::ops::Range;

use anyhow::{Context, Result};

pub struct MemoryMap(Vec<Mapping>);

struct Mapping {
    addresses: Range<u64>,
    /// Writable, and of no file.
    is_plain: bool,
    /// What the process has written, swapped out or not. Pages of its program are left out,
    /// since they come and go with the host's load.
    used_bytes: u64,
}

impl MemoryMap {
    pub(super) fn read(pid: libc::pid_t) -> Result<Self> {
        let path = format!("/proc/{pid}/smaps");
        let bytes = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        Self::parse(&String::from_utf8_lossy(&bytes)).with_context(|| format!("{path} is garbled"))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut mappings: Vec<Mapping> = Vec::new();
        for line in text.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Anonymous:" | "Swap:", kib, "kB"] => {
                    mappings.last_mut()?.used_bytes += kib.parse::<u64>().ok()? << 10;
                }
                [range, access, _, _, _, ref file @ ..] if !range.ends_with(':') => {
                    let (start, end) = range.split_once('-')?;
                    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
                    let is_plain = access == "rw-p" && file.is_empty();
                    mappings.push(Mapping { addresses: start?..end?, is_plain, used_bytes: 0 });
                }
                _ => {}
            }
        }
        Some(Self(mappings))
    }

    /// The smallest plain mapping that has room for `bytes`, or else an empty range.
    pub fn reservation(&self, bytes: u64) -> Range<u64> {
        let plain = self.0.iter().filter(|it| it.is_plain).map(|it| it.addresses.clone());
        let size = |range: &Range<u64>| range.end - range.start;
        plain.filter(|range| size(range) >= bytes).min_by_key(size).unwrap_or_default()
    }

    /// What is used by the mappings that reach into `range`, and by the others.
    pub fn split(&self, range: &Range<u64>) -> (u64, u64) {
        self.0.iter().fold((0, 0), |(inside, outside), Mapping { addresses, used_bytes, .. }| {
            if addresses.start < range.end && range.start < addresses.end {
                (inside + used_bytes, outside)
            } else {
                (inside, outside + used_bytes)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_reservation_is_told_from_the_rest() {
        let text = "\
            100000-900000 rw-p 00000000 fe:00 77 /opt/a b\nRss: 900 kB\nAnonymous: 4 kB\n\
            a00000-b00000 rw-p 00000000 00:00 0\nAnonymous: 100 kB\nSwap: 20 kB\n\
            b00000-f00000 ---p 00000000 00:00 0\nAnonymous: 0 kB\nVmFlags: mr mw me nr sd\n\
            1000000-1500000 rw-p 00000000 00:00 0\nAnonymous: 3000 kB\nAnonHugePages: 2048 kB\n";
        let map = MemoryMap::parse(text).unwrap();
        assert_eq!(map.split(&map.reservation(4 << 20)), (3000 << 10, 124 << 10));
        assert_eq!(map.split(&map.reservation(6 << 20)), (0, 3124 << 10));
    }

    #[test]
    fn memory_that_is_written_to_is_seen() {
        let written = black_box(vec![1u8; 40 << 20]);
        let map = MemoryMap::read(std::process::id().cast_signed()).unwrap();
        let start = written.as_ptr() as u64;
        assert!(map.split(&(start..start + 1)).0 >= written.len() as u64);
    }
}
