//! Cuts pcap and pcapng files into frames.

use std::error::Error;
use std::io;
use std::time::Duration;

use anyhow::Result;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReader, PcapTsResolution};

use super::input::{Format, Input};
use super::packet::Skip;
use super::pcapng;

/// Capture tools write no frame over 256 KiB, but a pcapng block may hold other things.
pub const RECORD_BYTES_MAX: usize = 2 << 20;

pub struct Frame<'a> {
    pub time: Duration,
    pub interface: u32,
    pub link_type: u16,
    /// Whether it was longer on the wire.
    pub is_clipped: bool,
    pub bytes: &'a [u8],
}

/// Why there are no more frames.
pub enum Ending {
    Whole,
    CutShort,
    Damaged(String),
    Unreadable(io::Error),
}

/// Hands over each frame, or the reason why its record holds none. Only `on_frame` can fail it.
pub fn read(
    mut input: Input,
    on_frame: impl FnMut(Result<Frame<'_>, Skip>) -> Result<()>,
) -> Result<Ending> {
    let fault = match input.format {
        Format::Pcap => read_pcap(&mut input, on_frame)?,
        Format::PcapNg => read_pcapng(&mut input, on_frame)?,
    };
    Ok(fault.map_or(Ending::Whole, |fault| explain(&*fault, input.has_ended)))
}

type Fault = Box<dyn Error>;

fn read_pcap(
    input: &mut Input,
    mut on_frame: impl FnMut(Result<Frame<'_>, Skip>) -> Result<()>,
) -> Result<Option<Fault>> {
    let mut reader = match PcapReader::with_capacity(input, RECORD_BYTES_MAX) {
        Ok(reader) => reader,
        Err(error) => return Ok(Some(error.into())),
    };
    let header = reader.header();
    // Raw records, since real files break the rules that the others are checked against.
    while let Some(record) = reader.next_raw_packet() {
        let record = match record {
            Ok(record) => record,
            Err(error) => return Ok(Some(error.into())),
        };
        let fraction = match header.ts_resolution {
            PcapTsResolution::MicroSecond => Duration::from_micros(record.ts_frac.into()),
            PcapTsResolution::NanoSecond => Duration::from_nanos(record.ts_frac.into()),
        };
        on_frame(Ok(Frame {
            time: Duration::from_secs(record.ts_sec.into()) + fraction,
            interface: 0,
            link_type: link_type(header.datalink),
            is_clipped: record.incl_len < record.orig_len,
            bytes: &record.data,
        }))?;
    }
    Ok(None)
}

fn read_pcapng(
    input: &mut Input,
    mut on_frame: impl FnMut(Result<Frame<'_>, Skip>) -> Result<()>,
) -> Result<Option<Fault>> {
    let mut reader = pcapng::Reader::new(input);
    loop {
        match reader.next_frame() {
            Ok(Some(frame)) => on_frame(frame)?,
            Ok(None) => return Ok(None),
            Err(pcapng::Fault::Io(error)) => return Ok(Some(error.into())),
            Err(pcapng::Fault::Damage(cause)) => return Ok(Some(cause.into())),
        }
    }
}

/// The upper bits say whether frames end in a checksum, which the IP length leaves out anyway.
fn link_type(link: DataLink) -> u16 {
    u32::from(link) as u16
}

fn explain(fault: &(dyn Error + 'static), input_has_ended: bool) -> Ending {
    let causes = || std::iter::successors(Some(fault), |&cause| cause.source());
    match causes().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(_) if input_has_ended => Ending::CutShort,
        Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Ending::Damaged(format!("a record claims to be over {} MiB", RECORD_BYTES_MAX >> 20))
        }
        Some(error) => match error.raw_os_error() {
            Some(code) => Ending::Unreadable(io::Error::from_raw_os_error(code)),
            None => Ending::Damaged(error.to_string()),
        },
        None => Ending::Damaged(causes().map(ToString::to_string).collect::<Vec<_>>().join(": ")),
    }
}
