//! The IEX sample, taken apart without the code under test.

use std::fs::File;
use std::path::Path;

use etherparse::{SlicedPacket, TransportSlice};
use flate2::read::GzDecoder;
use pcap_file::pcap::{PcapPacket, PcapReader};

pub const TOPS_MESSAGES: u64 = 57_674;
const HEADER_BYTES: usize = 40;

/// An IEX-TP segment.
pub struct Datagram(Vec<u8>);

/// The capture has one group, and no fragments.
pub fn read(path: &Path) -> Vec<Datagram> {
    let datagram =
        |frame: PcapPacket<'_>| match SlicedPacket::from_ethernet(frame.data()).unwrap().transport?
        {
            TransportSlice::Udp(udp) => Some(Datagram(udp.payload().to_vec())),
            _ => None,
        };
    let frames = PcapReader::new(GzDecoder::new(File::open(path).unwrap())).unwrap();
    frames.into_iter().map_while(Result::ok).filter_map(datagram).collect()
}

impl Datagram {
    /// The number of its first message.
    pub fn first(&self) -> u64 {
        u64::from_le_bytes(self.0[24..32].try_into().unwrap())
    }

    pub fn count(&self) -> u16 {
        u16::from_le_bytes([self.0[14], self.0[15]])
    }

    /// Each with its number, and its label under `iex.{ascii:0:1}.{ascii:10:8}`.
    pub fn messages(&self) -> impl Iterator<Item = (u64, String, &[u8])> {
        let mut rest = &self.0[HEADER_BYTES..];
        (self.first()..).map_while(move |number| {
            let (length, body) = rest.split_first_chunk()?;
            let message;
            (message, rest) = body.split_at(u16::from_le_bytes(*length).into());
            Some((number, label(message), message))
        })
    }
}

impl AsRef<[u8]> for Datagram {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn label(message: &[u8]) -> String {
    let symbol = message.get(10..18).map_or("_", |bytes| str::from_utf8(bytes).unwrap().trim_end());
    format!("iex.{}.{}", char::from(message[0]), symbol.replace('.', "%2E").replace('*', "%2A"))
}
