//! Takes off the headers in which mirrored and tunnelled frames arrive. Each function gives `None`
//! if the bytes end inside its header.

use etherparse::EtherType;

pub const MPLS: EtherType = EtherType(0x8847);
pub const MPLS_MULTICAST: EtherType = EtherType(0x8848);
pub const ARISTA: EtherType = EtherType(0xD28B);
const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
const ERSPAN: EtherType = EtherType(0x88BE);
const ERSPAN_III: EtherType = EtherType(0x22EB);

/// Bytes, by what they begin with.
#[derive(Clone, Copy)]
pub enum Layer<'a> {
    Ethernet(&'a [u8]),
    /// What follows an EtherType.
    Typed(EtherType, &'a [u8]),
    Ip(&'a [u8]),
    Gre(&'a [u8]),
    Unknown,
}

/// What a GRE packet carries.
pub struct Tunnelled<'a> {
    pub layer: Layer<'a>,
    /// The GRE key or the ERSPAN session, which tells two tunnels between the same hosts apart.
    pub id: u32,
    /// The VLAN on which a mirror saw the frame.
    pub vlan: Option<u16>,
}

/// A header of this length, with an EtherType at that offset.
pub fn typed(bytes: &[u8], type_at: usize, header_bytes: usize) -> Option<Layer<'_>> {
    Some(Layer::Typed(EtherType(word(bytes, type_at)?), bytes.get(header_bytes..)?))
}

/// RFC 2784, with the key and the sequence number of RFC 2890.
pub fn gre(bytes: &[u8]) -> Option<Tunnelled<'_>> {
    const CHECKSUM: u16 = 0x8000;
    const KEY: u16 = 0x2000;
    const SEQUENCE: u16 = 0x1000;
    const ROUTING_OR_VERSION: u16 = 0x4007;

    let (flags, protocol) = (word(bytes, 0)?, EtherType(word(bytes, 2)?));
    let after = |options: u16| bytes.get(4 + 4 * (flags & options).count_ones() as usize..);
    let key = if flags & KEY == 0 { [0; 4] } else { *after(CHECKSUM)?.first_chunk()? };
    let payload = after(CHECKSUM | KEY | SEQUENCE)?;
    let layer = match protocol {
        _ if flags & ROUTING_OR_VERSION != 0 => Layer::Unknown,
        // Type I has no header of its own, and is known by the lack of a sequence number.
        ERSPAN if flags & SEQUENCE == 0 => Layer::Ethernet(payload),
        ERSPAN | ERSPAN_III => return erspan(payload),
        BRIDGED_ETHERNET => Layer::Ethernet(payload),
        _ => Layer::Typed(protocol, payload),
    };
    Some(Tunnelled { layer, id: u32::from_be_bytes(key), vlan: None })
}

/// Types II and III, whose versions are 1 and 2.
fn erspan(bytes: &[u8]) -> Option<Tunnelled<'_>> {
    let (first, second) = (word(bytes, 0)?, word(bytes, 2)?);
    let (version, vlan, session) = (first >> 12, first & 0xFFF, second & 0x3FF);
    let layer = match version {
        1 => Layer::Ethernet(bytes.get(8..)?),
        2 => {
            let flags = word(bytes, 10)?;
            let (frame_type, has_subheader) = (flags >> 10 & 0x1F, flags & 1 != 0);
            let payload = bytes.get(if has_subheader { 20 } else { 12 }..)?;
            match frame_type {
                0 => Layer::Ethernet(payload),
                2 => Layer::Ip(payload),
                _ => Layer::Unknown,
            }
        }
        _ => Layer::Unknown,
    };
    Some(Tunnelled { layer, id: session.into(), vlan: (vlan != 0).then_some(vlan) })
}

/// One entry of a label stack. Nothing says what the last one carries, so its first bytes must.
pub fn mpls(bytes: &[u8]) -> Option<Layer<'_>> {
    let (&[_, _, bottom_of_stack, _], rest) = bytes.split_first_chunk()?;
    Some(match rest {
        _ if bottom_of_stack & 1 == 0 => Layer::Typed(MPLS, rest),
        [first, ..] if matches!(first >> 4, 4 | 6) => Layer::Ip(rest),
        // A pseudowire's control word.
        [0, 0, _, _, frame @ ..] => Layer::Ethernet(frame),
        _ => Layer::Ethernet(rest),
    })
}

/// The switch's time, which stands between the addresses and the frame's own EtherType.
pub fn arista(bytes: &[u8]) -> Option<Layer<'_>> {
    const TIMESTAMP: u16 = 1;
    let (subtype, format) = (word(bytes, 0)?, word(bytes, 2)? >> 4 & 0xF);
    let time_bytes = match (subtype, format) {
        (TIMESTAMP, 1) => 8,
        (TIMESTAMP, 2) => 6,
        _ => return Some(Layer::Unknown),
    };
    typed(bytes, 4 + time_bytes, 6 + time_bytes)
}

fn word(bytes: &[u8], offset: usize) -> Option<u16> {
    bytes.get(offset..)?.first_chunk().copied().map(u16::from_be_bytes)
}
