//! The values of a feed's options. Each error is what to write instead.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use bytesize::ByteSize;

use crate::feed::format::{Integer, Masked};
use crate::feed::label::{Selector, Template, TypeKey};
use crate::sys::udp::BUFFER_BYTES_MAX;

const GAP_WAIT_MAX: Duration = Duration::from_secs(60);
const SILENCE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn parse_address(text: &str) -> Option<SocketAddr> {
    let address: SocketAddr = text.strip_suffix('/').unwrap_or(text).parse().ok()?;
    (address.port() != 0).then_some(address)
}

pub(super) const ADDRESS_CURE: &str = "write an IP address and a port, as in 239.1.1.2:5000";

pub(super) fn parse_host(value: &str) -> Result<String, String> {
    let is_name = |host: &str| {
        host.contains(|c: char| c.is_ascii_alphabetic())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_valid = match value.parse::<SocketAddr>() {
        Ok(address) => address.port() != 0 && !address.ip().is_multicast(),
        Err(_) => value
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_name(host) && port.parse::<NonZeroU16>().is_ok()),
    };
    is_valid
        .then(|| value.into())
        .ok_or_else(|| "write the server's unicast HOST:PORT, as in 10.0.0.7:5001".into())
}

pub(super) fn parse_gap_wait(value: &str) -> Result<Duration, String> {
    let wait = humantime::parse_duration(value).ok().filter(|&wait| wait <= GAP_WAIT_MAX);
    wait.ok_or_else(|| "give a time from 0 to 60s, such as 50ms".into())
}

pub(super) fn parse_text(value: &str) -> Result<String, String> {
    if value.is_empty() || value.contains(char::is_control) {
        return Err("give some text, without control characters".into());
    }
    Ok(value.into())
}

pub(super) fn parse_is_xdp(value: &str) -> Result<bool, String> {
    match value {
        "socket" | "xdp" => Ok(value == "xdp"),
        _ => Err("write socket or xdp".into()),
    }
}

pub(super) fn parse_source(value: &str, group: IpAddr) -> Result<IpAddr, String> {
    let can_send = |source: &IpAddr| {
        source.is_ipv4() == group.is_ipv4() && !source.is_multicast() && !source.is_unspecified()
    };
    value.parse().ok().filter(can_send).ok_or_else(|| {
        let version = if group.is_ipv4() { 4 } else { 6 };
        format!("give the sender's own IPv{version} address, without a port")
    })
}

pub(super) fn parse_buffer(value: &str) -> Result<usize, String> {
    parse_size(value)
        .filter(|bytes| (1..=BUFFER_BYTES_MAX).contains(bytes))
        .ok_or_else(|| "give a size above zero and below 1GiB, such as 8MiB".into())
}

pub(super) fn parse_reorder_buffer(value: &str) -> Result<usize, String> {
    parse_size(value)
        .filter(|bytes| (128 << 10..=1 << 30).contains(bytes))
        .ok_or_else(|| "give a size from 128KiB to 1GiB, such as 64MiB".into())
}

fn parse_size(value: &str) -> Option<usize> {
    value.parse().ok().and_then(|ByteSize(bytes)| usize::try_from(bytes).ok())
}

pub(super) fn parse_skip(value: &str) -> Result<u16, String> {
    value.parse().map_err(|_| "give a number of bytes from 0 to 65535".into())
}

pub(super) fn parse_payload_type(value: &str) -> Result<u8, String> {
    value.parse().ok().filter(|&it| it < 128).ok_or_else(|| "give a number from 0 to 127".into())
}

pub(super) fn parse_seq(value: &str) -> Result<Masked, String> {
    let field = Masked::parse(value).ok_or_else(|| {
        format!("write TYPE:OFFSET or TYPE:OFFSET:MASK, where TYPE is {}", Integer::TYPES)
    })?;
    let highest = field.mask.checked_shr(field.mask.trailing_zeros()).unwrap_or(0);
    let is_useful = highest >= 3 && highest & highest.wrapping_add(1) == 0;
    is_useful
        .then_some(field)
        .ok_or_else(|| "give a mask of two or more bits side by side, such as 0x0f".into())
}

/// Whether it counts messages.
pub(super) fn parse_seq_counts(value: &str) -> Result<bool, String> {
    matches!(value, "messages" | "packets")
        .then_some(value == "messages")
        .ok_or_else(|| "write packets or messages".into())
}

pub(super) fn parse_channel(value: &str) -> Result<Template, String> {
    let template = Template::parse_headless(value).map_err(|why| why.to_string())?;
    let is_useful =
        value.contains('{') && value.len() <= 256 && template.described_fields().next().is_none();
    is_useful
        .then_some(template)
        .ok_or_else(|| "give up to 256 bytes of the datagram's fields, such as {u16be:113}".into())
}

pub(super) fn parse_selector(value: &str) -> Result<Selector, String> {
    Selector::parse(value).ok_or_else(|| {
        format!(
            "write ascii:OFFSET:LENGTH, TYPE:OFFSET or TYPE:OFFSET:MASK, where TYPE is {}",
            Integer::TYPES
        )
    })
}

pub(super) fn parse_unsequenced(value: &str) -> Result<(Selector, Vec<TypeKey>), String> {
    const CURE: &str = "write a field and its values, as in u32le:4=0 or ascii:22:2=CT,CA";
    let (field, values) = value.split_once('=').ok_or(CURE)?;
    let selector = parse_selector(field)?;
    let keys = values.split(',').map(|value| TypeKey::parse(value, selector.example()));
    Ok((selector, keys.collect::<Option<_>>().ok_or(CURE)?))
}

pub(super) fn parse_max_silence(value: &str) -> Result<Duration, String> {
    let silence = humantime::parse_duration(value).ok().filter(|&time| time <= SILENCE_MAX);
    let is_useful = |time: &Duration| time.is_zero() || time.as_millis() >= 10;
    silence
        .filter(is_useful)
        .ok_or_else(|| "give a time from 10ms to 7days, or 0 for no alarm".into())
}
