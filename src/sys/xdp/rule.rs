//! What the process and the XDP program tell each other: rules one way, and stamps the other.

use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// How many rules an interface may have. Each has a slot, which is its number.
pub(crate) const SLOTS: usize = 1024;
pub(super) const TAGS_MAX: usize = 2;
pub(super) const TAG_BYTES: usize = 4;
pub(super) const ETHERNET_BYTES: usize = 14;

/// Which datagrams are a line's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub tags: Tags,
    pub destination: SocketAddr,
    pub source: Option<IpAddr>,
}

/// A frame's VLAN tags. Each is its protocol and its id, and the innermost has the lowest 32 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags(u64);

/// A rule, as the program looks it up. What it leaves open is zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Key {
    pub destination: [u8; 16],
    pub source: [u8; 16],
    pub tags: u64,
    pub port: [u8; 2],
    pub is_ipv6: u8,
    pub padding: [u8; 5],
}

/// What the program finds under a [`Key`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Value {
    /// The interface's own. The kernel ignores a frame for another host.
    pub hardware_address: [u8; 6],
    pub slot: u16,
}

/// What the program writes over the Ethernet header of a frame that it redirects. Not every driver
/// has room for metadata in front of a frame, and nobody needs the header any more.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Stamp {
    /// From the top: 48 bits of the monotonic clock, 2 that count the tags, and the slot.
    pub(super) head: u64,
    /// How many frames of this slot were redirected from this queue before, dropped or not.
    pub redirected: u32,
    /// The low bits of how many datagrams of this slot were passed to the kernel before.
    pub passed: u16,
}

const _: () = assert!(size_of::<Stamp>() == ETHERNET_BYTES);
pub(super) const TIME_SHIFT: i32 = 16;
pub(super) const TAGS_SHIFT: i32 = 14;

impl Rule {
    pub(super) fn key(&self) -> Key {
        let octets = |address| match address {
            IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(address) => address.octets(),
        };
        Key {
            destination: octets(self.destination.ip()),
            source: self.source.map_or([0; 16], octets),
            tags: self.tags.0,
            port: self.destination.port().to_be_bytes(),
            is_ipv6: self.destination.is_ipv6().into(),
            padding: [0; 5],
        }
    }
}

impl Tags {
    /// These inside another tag, unless that makes too many.
    pub(super) fn inside(self, protocol: u16, id: u16) -> Option<Self> {
        // A tag without an id only gives a priority.
        let tag = if id == 0 { 0 } else { u64::from(protocol) << 16 | u64::from(id) };
        match self.0 {
            0 => Some(Self(tag)),
            inner if inner >> 32 == 0 => Some(Self(tag << 32 | inner)),
            _ => None,
        }
    }
}

impl Stamp {
    #[inline]
    pub(crate) fn of(frame: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&frame[..ETHERNET_BYTES])
    }

    /// The frame from its IP header on.
    #[inline]
    pub(crate) fn packet(self, frame: &[u8]) -> &[u8] {
        let tags = usize::from(self.head as u16 >> TAGS_SHIFT);
        &frame[ETHERNET_BYTES + tags * TAG_BYTES..]
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        self.head as usize % SLOTS
    }

    /// How long before this reading of the monotonic clock the frame came. It wraps at 39 hours.
    #[inline]
    pub(crate) fn age_ns(self, monotonic_ns: u64) -> i64 {
        let age = monotonic_ns.wrapping_sub(self.head >> TIME_SHIFT);
        (age << TIME_SHIFT).cast_signed() >> TIME_SHIFT
    }
}
