//! The input is a byte of flags, and then an IP packet that has come through AF_XDP.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use crate::feed::xdp_packet::{Ingress, parse};

const ALLOWS_PARTIAL: u8 = 1;
/// The checksums are made right first, since a fuzzer would never guess them.
const MENDS_CHECKSUMS: u8 = 2;
const INTERFACE_INDEX: u32 = 7;

/// The parser takes just what a naive one does, and finds the same source and payload.
pub fn check(input: &[u8]) -> usize {
    let Some((&flags, packet)) = input.split_first() else { return 0 };
    let mut packet = packet.to_vec();
    if flags & MENDS_CHECKSUMS != 0 {
        mend_checksums(&mut packet);
    }
    let allows_partial_checksums = flags & ALLOWS_PARTIAL != 0;
    let ingress = Ingress { interface_index: INTERFACE_INDEX, allows_partial_checksums };
    let found = parse(&packet, ingress).ok();
    assert_eq!(found, naive(&packet, allows_partial_checksums), "{flags} {packet:02x?}");
    found.is_some().into()
}

struct Layers<'a> {
    source: IpAddr,
    udp: UdpHeader,
    payload: &'a [u8],
    /// What the UDP checksum should be, and what a sender leaves for its card.
    checksum: u16,
    partial_checksum: u16,
}

fn naive(packet: &[u8], allows_partial: bool) -> Option<(SocketAddr, &[u8])> {
    let Layers { source, udp, payload, checksum, partial_checksum } = layers(packet)?;
    if let Ok((ip, _)) = Ipv4Header::from_slice(packet) {
        let is_sound = Sum16BitWords::new().add_slice(&packet[..20]).ones_complement() == 0;
        if !is_sound || ip.source == [255; 4] {
            return None;
        }
    }
    let is_sound = udp.checksum == checksum
        || udp.checksum == 0 && source.is_ipv4()
        || udp.checksum == partial_checksum && allows_partial;
    let address = match source {
        IpAddr::V6(ip) if ip.segments()[0] >> 6 == 0xfe80 >> 6 => {
            SocketAddrV6::new(ip, udp.source_port, 0, INTERFACE_INDEX).into()
        }
        _ => SocketAddr::new(source, udp.source_port),
    };
    let is_possible =
        !source.is_multicast() && !source.is_loopback() && source != IpAddr::from([0; 4]);
    (is_sound && is_possible).then_some((address, payload))
}

fn layers(packet: &[u8]) -> Option<Layers<'_>> {
    let (source, addresses, body): (IpAddr, _, _) = match Ipv4Header::from_slice(packet) {
        Ok((ip, rest)) => {
            let is_plain = ip.options.is_empty() && !ip.is_fragmenting_payload();
            let body = rest.get(..ip.payload_len().ok()?.into())?;
            let body = (is_plain && ip.protocol == IpNumber::UDP).then_some(body)?;
            (ip.source.into(), [ip.source, ip.destination].concat(), body)
        }
        Err(_) => {
            let (ip, rest) = Ipv6Header::from_slice(packet).ok()?;
            let body = rest.get(..ip.payload_length.into())?;
            let body = (ip.next_header == IpNumber::UDP).then_some(body)?;
            (ip.source.into(), [ip.source, ip.destination].concat(), body)
        }
    };
    let (udp, rest) = UdpHeader::from_slice(body).ok()?;
    let payload = rest.get(..usize::from(udp.length).checked_sub(UdpHeader::LEN)?)?;
    let (from, to) = addresses.split_at(addresses.len() / 2);
    let checksum = match source {
        IpAddr::V4(_) => {
            udp.calc_checksum_ipv4_raw(from.try_into().ok()?, to.try_into().ok()?, payload)
        }
        IpAddr::V6(_) => {
            udp.calc_checksum_ipv6_raw(from.try_into().ok()?, to.try_into().ok()?, payload)
        }
    };
    let words = addresses.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word)));
    let sum = words.sum::<u32>() + 17 + u32::from(udp.length);
    let partial_checksum = ((sum - 1) % 0xffff + 1) as u16;
    Some(Layers { source, udp, payload, checksum: checksum.ok()?, partial_checksum })
}

fn mend_checksums(packet: &mut [u8]) {
    if let Ok((ip, _)) = Ipv4Header::from_slice(packet) {
        packet[10..12].copy_from_slice(&ip.calc_header_checksum().to_be_bytes());
    }
    if let Some(Layers { source, checksum, .. }) = layers(packet) {
        set_udp_checksum(packet, source, checksum);
    }
}

fn set_udp_checksum(packet: &mut [u8], source: IpAddr, checksum: u16) {
    let at = if source.is_ipv4() { 20 + 6 } else { 40 + 6 };
    packet[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use fastrand::Rng;

    use super::*;

    /// Runs of ones and zeros are where a checksum's carries go wrong.
    fn bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
        let fill = [Some(0), Some(0xff), None, None][rng.usize(..4)];
        (0..count).map(|_| fill.unwrap_or_else(|| rng.u8(..))).collect()
    }

    fn sound_packet(rng: &mut Rng) -> Vec<u8> {
        let mut source: [u8; 16] = bytes(rng, 16).try_into().unwrap();
        if rng.u8(..8) == 0 {
            source[..2].copy_from_slice(&[0xfe, 0x80]);
        }
        let builder = match rng.bool() {
            true => PacketBuilder::ipv4(*source.first_chunk().unwrap(), [239, 1, 1, rng.u8(..)], 1),
            false => PacketBuilder::ipv6(source, rng.u128(..).to_be_bytes(), 1),
        };
        let length = if rng.u8(..10) == 0 { rng.usize(..3800) } else { rng.usize(..20) };
        let mut packet = Vec::new();
        builder.udp(rng.u16(..), 5000).write(&mut packet, &bytes(rng, length)).unwrap();
        packet
    }

    #[test]
    fn sound_and_damaged_packets_are_judged_as_by_the_naive_parser() {
        const CASES: usize = 30_000;
        let rng = &mut Rng::with_seed(0xFEED);
        let mut accepted = 0;
        for _ in 0..CASES {
            let mut packet = sound_packet(rng);
            let Layers { source, partial_checksum, .. } = layers(&packet).unwrap();
            match rng.u8(..6) {
                0 => set_udp_checksum(&mut packet, source, 0),
                1 => set_udp_checksum(&mut packet, source, partial_checksum),
                _ => {}
            }
            for _ in 0..rng.u8(..3) {
                let at = rng.usize(..packet.len().min(60));
                match rng.u8(..6) {
                    0 => packet.truncate(at + 1),
                    1 => packet.extend(bytes(rng, at)),
                    2 => packet[at] = rng.u8(..),
                    3 => packet[at] = packet[at].wrapping_sub(1),
                    _ => packet[at] ^= 1 << rng.u8(..8),
                }
            }
            accepted += check(&[&[rng.u8(..4)], &packet[..]].concat());
        }
        assert!((CASES / 4..CASES * 3 / 4).contains(&accepted), "{accepted}");
    }
}
