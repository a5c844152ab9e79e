//! The `bpf` system call: maps, programs, and the links that attach them.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::assembler::Instruction;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;

const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const F_MMAPABLE: u32 = 1 << 10;
/// Without it, a driver refuses the program at an MTU that takes several buffers.
const F_XDP_HAS_FRAGS: u32 = 1 << 5;
const F_XDP_DEV_BOUND_ONLY: u32 = 1 << 6;
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// What `ip link` and `bpftool` show.
const NAME: [u8; 16] = *b"labelcast\0\0\0\0\0\0\0";
const LICENSE: &CStr = c"Dual MIT/GPL";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MapKind {
    Hash = 1,
    /// One that the process can map into its memory.
    Array = 2,
    Sockets = 17,
}

#[derive(Debug)]
pub(super) struct Map {
    file: OwnedFd,
    key_bytes: usize,
    value_bytes: usize,
}

#[repr(C)]
struct MapAttributes {
    kind: u32,
    key_bytes: u32,
    value_bytes: u32,
    entries: u32,
    flags: u32,
    unused: [u32; 2],
    name: [u8; 16],
}

#[repr(C)]
struct ElementAttributes {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[derive(Default)]
#[repr(C)]
struct ProgramAttributes {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log: [u64; 2],
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface_index: u32,
    attach_type: u32,
}

impl Map {
    pub(super) fn new(
        kind: MapKind,
        key_bytes: usize,
        value_bytes: usize,
        entries: usize,
    ) -> io::Result<Self> {
        let attributes = MapAttributes {
            kind: kind as u32,
            key_bytes: key_bytes as u32,
            value_bytes: value_bytes as u32,
            entries: entries as u32,
            flags: if kind == MapKind::Array { F_MMAPABLE } else { 0 },
            unused: [0; 2],
            name: NAME,
        };
        // SAFETY: the attributes hold no pointer, and the command returns a descriptor.
        let file = unsafe { open(MAP_CREATE, &attributes) }?;
        Ok(Self { file, key_bytes, value_bytes })
    }

    pub(super) fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        assert_eq!((key.len(), value.len()), (self.key_bytes, self.value_bytes));
        // SAFETY: the kernel reads a key and a value of the map's sizes, which these have.
        unsafe { call(MAP_UPDATE_ELEM, &self.element(key, address(value))) }.map(drop)
    }

    pub(super) fn remove(&self, key: &[u8]) -> io::Result<()> {
        assert_eq!(key.len(), self.key_bytes);
        // SAFETY: the kernel reads a key of the map's size, which this has.
        unsafe { call(MAP_DELETE_ELEM, &self.element(key, 0)) }.map(drop)
    }

    fn element(&self, key: &[u8], value: u64) -> ElementAttributes {
        let map = self.file.as_raw_fd().cast_unsigned();
        ElementAttributes { map, padding: 0, key: address(key), value }
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Only a program that is bound to a device can ask its driver about a frame.
pub(super) fn load(instructions: &[Instruction], bound_to: Option<u32>) -> io::Result<OwnedFd> {
    let attributes = ProgramAttributes {
        kind: PROG_TYPE_XDP,
        instruction_count: instructions.len() as u32,
        instructions: address(instructions),
        license: address(LICENSE.to_bytes_with_nul()),
        flags: F_XDP_HAS_FRAGS | bound_to.map_or(0, |_| F_XDP_DEV_BOUND_ONLY),
        interface_index: bound_to.unwrap_or(0),
        name: NAME,
        attach_type: ATTACH_XDP,
        ..ProgramAttributes::default()
    };
    // SAFETY: the kernel only reads the instructions and the licence, which outlive the call, and
    // the command returns a descriptor.
    unsafe { open(PROG_LOAD, &attributes) }
}

/// The program stays until the link is closed, as it is however the process ends.
pub(super) fn attach(
    program: BorrowedFd<'_>,
    interface_index: u32,
    is_native: bool,
) -> io::Result<OwnedFd> {
    let mode = if is_native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
    let attributes = [program.as_raw_fd().cast_unsigned(), interface_index, ATTACH_XDP, mode];
    // SAFETY: the attributes hold no pointer, and the command returns a descriptor.
    unsafe { open(LINK_CREATE, &attributes) }
}

fn address<T>(values: &[T]) -> u64 {
    values.as_ptr().expose_provenance() as u64
}

/// # Safety
/// As for [`call`], and the command must return a new descriptor.
unsafe fn open<T>(command: u32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and nothing else owns a new descriptor.
    unsafe { call(command, attributes).map(|file| OwnedFd::from_raw_fd(file)) }
}

/// # Safety
/// The attributes must be the front of the command's, with pointers that are valid for it.
unsafe fn call<T>(command: u32, attributes: &T) -> io::Result<i32> {
    let (start, bytes) = (std::ptr::from_ref(attributes), size_of::<T>());
    // SAFETY: the kernel reads `bytes`, and takes the rest for zeros.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, start, bytes) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
