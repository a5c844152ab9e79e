//! Finds a kernel function in the kernel's type information, so that a program can call it.

use std::fs;

const FUNCTION: u32 = 12;

/// `None` if the kernel has no such function, or no type information.
pub(super) fn function_id(name: &str) -> Option<i32> {
    let btf = fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let body = btf.get(word(&btf, 1)? as usize..)?;
    let section = |at| body.get(word(&btf, at)? as usize..)?.get(..word(&btf, at + 1)? as usize);
    let (mut types, names) = (section(2)?, section(4)?);
    let wanted = [name.as_bytes(), b"\0"].concat();
    for id in 1.. {
        let info = word(types, 1)?;
        let (kind, members) = (info >> 24 & 0x1f, info as usize & 0xffff);
        if kind == FUNCTION && names.get(word(types, 0)? as usize..)?.starts_with(&wanted) {
            return Some(id);
        }
        // What follows the three words that every type has.
        let words = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 1,
            3 => 3,
            6 | 13 => 2 * members,
            4 | 5 | 15 | 19 => 3 * members,
            _ => return None,
        };
        types = types.get(4 * (3 + words)..)?;
    }
    None
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_ne_bytes)
}
