//! An AF_XDP socket: one queue's frames, the ring that brings them, and the one that takes them back.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, mem};

use nix::errno::Errno;
use socket2::{Domain, Type};

use super::mapping::{Mapping, Shared};

/// What the kernel keeps free at the start of each frame.
const HEADROOM_BYTES: u32 = 256;
/// An Ethernet header with two tags.
const HEADER_BYTES_MAX: u32 = 22;
const RING_FRAMES_MIN: usize = 64;
/// Frames beyond what the receive ring holds. With zero copy, a card that ran out of frames would
/// drop all of its queue's traffic, uncounted. With these, only the ring can overflow.
const SPARE_FRAMES: u32 = 2048;
/// How many frames ahead of the reader are fetched into the cache.
const PREFETCH_FRAMES: u32 = 16;

/// The size of a socket's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    frame_bytes: u32,
    /// A power of two.
    pub ring_frames: u32,
}

impl Geometry {
    pub(crate) fn new(mtu: u32, buffer_bytes: usize) -> Self {
        let frame_bytes = if HEADROOM_BYTES + HEADER_BYTES_MAX + mtu <= 2048 { 2048 } else { 4096 };
        let frames = (buffer_bytes / frame_bytes as usize).max(RING_FRAMES_MIN);
        Self { frame_bytes, ring_frames: 1 << frames.ilog2() }
    }

    pub(crate) fn locked_bytes(self) -> usize {
        self.frames() as usize * self.frame_bytes as usize
    }

    pub(super) fn frame_bytes_max(self) -> u32 {
        self.frame_bytes - HEADROOM_BYTES
    }

    fn frames(self) -> u32 {
        self.ring_frames + SPARE_FRAMES
    }
}

/// An `xdp_desc`.
#[repr(C)]
struct Descriptor {
    address: AtomicU64,
    bytes: AtomicU32,
    options: AtomicU32,
}

// SAFETY: its fields are atomic integers, with no padding.
unsafe impl Shared for Descriptor {}

#[derive(Debug)]
struct Ring {
    mapping: Mapping,
    offsets: [usize; 3],
    entries: u32,
}

#[derive(Debug)]
pub(crate) struct Socket {
    socket: socket2::Socket,
    receive: Ring,
    fill: Ring,
    frames: Mapping,
    geometry: Geometry,
    /// Places in the receive ring: the frames before these are the kernel's again, have been
    /// consumed, and are known to have come.
    released: u32,
    consumed: u32,
    produced: u32,
}

impl Socket {
    /// Locks its memory. It receives nothing until it is [bound](Self::bind).
    pub(super) fn new(geometry: Geometry) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)?;
        let frames = Mapping::anonymous(geometry.locked_bytes())?;
        frames.advise_huge_pages();
        let area = libc::xdp_umem_reg_v1 {
            addr: frames.address(),
            len: geometry.locked_bytes() as u64,
            chunk_size: geometry.frame_bytes,
            headroom: 0,
        };
        set_option(&socket, libc::XDP_UMEM_REG, &area)?;
        let fill_entries = geometry.frames().next_power_of_two();
        set_option(&socket, libc::XDP_UMEM_FILL_RING, &fill_entries)?;
        // Nothing is sent, but the kernel insists on this ring.
        set_option(&socket, libc::XDP_UMEM_COMPLETION_RING, &1_u32)?;
        set_option(&socket, libc::XDP_RX_RING, &geometry.ring_frames)?;
        let [receive, _, fill, _]: [[u64; 4]; 4] = option(&socket, libc::XDP_MMAP_OFFSETS)?;
        let receive = Ring::map::<Descriptor>(&socket, 0, receive, geometry.ring_frames)?;
        let fill =
            Ring::map::<AtomicU64>(&socket, libc::XDP_UMEM_PGOFF_FILL_RING, fill, fill_entries)?;
        for frame in 0..geometry.frames() {
            let address = u64::from(frame) * u64::from(geometry.frame_bytes);
            fill.entry::<AtomicU64>(frame).store(address, Relaxed);
        }
        // Pairs with the kernel's acquiring load, after which it reads the addresses.
        fill.producer().store(geometry.frames(), Release);
        Ok(Self { socket, receive, fill, frames, geometry, released: 0, consumed: 0, produced: 0 })
    }

    /// Unless `must_copy`, the kernel takes zero copy if the driver offers it.
    pub(super) fn bind(&self, interface_index: u32, queue: u32, must_copy: bool) -> io::Result<()> {
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: if must_copy { libc::XDP_COPY } else { 0 },
            sxdp_ifindex: interface_index,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let (start, bytes) = ((&raw const address).cast(), size_of_val(&address) as _);
        // SAFETY: the kernel reads one address of that size, which outlives the call.
        Errno::result(unsafe { libc::bind(self.as_raw_fd(), start, bytes) })?;
        Ok(())
    }

    pub(super) fn is_zero_copy(&self) -> bool {
        option(&self.socket, libc::XDP_OPTIONS)
            .is_ok_and(|flags: u32| flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    /// The running count of frames that were redirected here and dropped, for want of a free frame
    /// or of room in the ring. It costs a system call.
    pub(crate) fn drops(&self) -> io::Result<u64> {
        let [no_frame, _, _, ring_full, _, _]: [u64; 6] =
            option(&self.socket, libc::XDP_STATISTICS)?;
        Ok(no_frame + ring_full)
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Learns of the frames that have come. Returns whether any is waiting.
    #[inline]
    pub(crate) fn refresh(&mut self) -> bool {
        let known = self.produced.wrapping_sub(self.consumed);
        // Pairs with the kernel's releasing store, which follows its writes of the descriptors and
        // the frames.
        self.produced = self.receive.producer().load(Acquire);
        (known..PREFETCH_FRAMES.min(self.waiting())).for_each(|index| self.prefetch(index));
        self.waiting() > 0
    }

    /// How many frames were waiting at the last [`refresh`](Self::refresh), and still are.
    #[inline]
    pub(crate) fn waiting(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed)
    }

    /// One of the frames that are waiting, from 0 for the oldest.
    #[inline]
    pub(crate) fn frame(&self, index: u32) -> &[u8] {
        assert!(index < self.waiting());
        if index + PREFETCH_FRAMES < self.waiting() {
            self.prefetch(index + PREFETCH_FRAMES);
        }
        let descriptor = self.descriptor(index);
        let start = descriptor.address.load(Relaxed) as usize;
        // SAFETY: the kernel has handed this frame over, and gets it back only in `release`, which
        // `&mut self` keeps from running while the slice lives.
        unsafe { self.frames.bytes(start..start + descriptor.bytes.load(Relaxed) as usize) }
    }

    #[inline]
    pub(crate) fn consume(&mut self, frames: u32) {
        assert!(frames <= self.waiting());
        self.consumed = self.consumed.wrapping_add(frames);
    }

    /// Gives the consumed frames back to the kernel. The fill ring has room for every frame.
    #[inline]
    pub(crate) fn release(&mut self) {
        let ahead = self.geometry.frames();
        let frame_mask = !u64::from(self.geometry.frame_bytes - 1);
        while self.released != self.consumed {
            let address = self.receive.entry::<Descriptor>(self.released).address.load(Relaxed);
            let entry = self.fill.entry::<AtomicU64>(self.released.wrapping_add(ahead));
            entry.store(address & frame_mask, Relaxed);
            self.released = self.released.wrapping_add(1);
        }
        // Pairs with the kernel's acquiring load: it sees the addresses, and overwrites the frames
        // only after our reads of them.
        self.fill.producer().store(self.released.wrapping_add(ahead), Release);
        // Pairs with the kernel's load before it overwrites the descriptors.
        self.receive.consumer().store(self.released, Release);
    }

    #[inline]
    fn descriptor(&self, index: u32) -> &Descriptor {
        self.receive.entry(self.consumed.wrapping_add(index))
    }

    /// The headers fill most of a frame's first cache line, so the payload needs the second.
    #[inline]
    fn prefetch(&self, index: u32) {
        let start = self.descriptor(index).address.load(Relaxed) as usize;
        self.frames.prefetch(start);
        self.frames.prefetch(start + 64);
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Ring {
    /// `offsets` is an `xdp_ring_offset`.
    fn map<T>(
        socket: &socket2::Socket,
        page_offset: u64,
        offsets: [u64; 4],
        entries: u32,
    ) -> io::Result<Self> {
        let [producer, consumer, first, _] = offsets.map(|offset| offset as usize);
        let bytes = first + entries as usize * size_of::<T>();
        let mapping = Mapping::of(socket.as_fd(), page_offset, bytes)?;
        Ok(Self { mapping, offsets: [producer, consumer, first], entries })
    }

    #[inline]
    fn producer(&self) -> &AtomicU32 {
        self.mapping.word(self.offsets[0])
    }

    #[inline]
    fn consumer(&self) -> &AtomicU32 {
        self.mapping.word(self.offsets[1])
    }

    #[inline]
    fn entry<T: Shared>(&self, place: u32) -> &T {
        let entries = self.mapping.values(self.offsets[2], self.entries as usize);
        &entries[(place & (self.entries - 1)) as usize]
    }
}

fn set_option<T>(socket: &socket2::Socket, name: i32, value: &T) -> io::Result<()> {
    let (start, bytes) = (std::ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel reads one `T`. The only address in any is that of the frames, whose pages
    // it pins, and which are read only as `Socket::frame` allows.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_XDP, name, start, bytes) };
    Ok(Errno::result(result).map(drop)?)
}

fn option<T: bytemuck::Pod>(socket: &socket2::Socket, name: i32) -> io::Result<T> {
    let mut value = T::zeroed();
    let (start, mut bytes) = ((&raw mut value).cast(), mem::size_of::<T>() as _);
    // SAFETY: the kernel writes at most one `T`, for which any bytes are valid.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_XDP, name, start, &raw mut bytes) };
    Ok(Errno::result(result).map(|_| value)?)
}
