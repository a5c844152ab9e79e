//! NYSE's XDP and Pillar feeds. A message names its instrument by a symbol or series index.

use std::io::Write;

use arrayvec::ArrayVec;

use super::{Delivery, Description, Format, Malformed, Packet, Sequencing, Split, field};
use crate::feed::label::trim_padding;

const HEADER_BYTES: usize = 16;
const SEQUENCE_AT: usize = 4;

/// Delivery flags.
const FAILOVER: u8 = 10;
const RESET: u8 = 12;
const UNAVAILABLE: u8 = 21;

const TYPE_AT: usize = 2;
const SYMBOL_MAPPING: u16 = 3;
const SERIES_MAPPING: u16 = 50;
const LEVEL_BYTES: usize = 11;

pub(super) struct Pillar;

impl Format for Pillar {
    fn sequencing(&self) -> Sequencing {
        Sequencing::messages(0..=u32::MAX.into())
    }

    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        let packet = Packet::new(datagram, HEADER_BYTES, Split::LENGTH_U16LE)?;
        let [_, _, flag, count] = field(datagram, 0)?;
        if flag == UNAVAILABLE {
            return Ok(packet);
        }
        let first = u32::from_le_bytes(field(datagram, SEQUENCE_AT)?);
        let restarts = matches!(flag, RESET | FAILOVER) && first == 1;
        Packet { restarts, ..packet }.numbered(first.into(), count.into())
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let kind = u16::from_le_bytes(field(message, TYPE_AT)?);
        let mut description = Description::new().type_number(kind.into());
        if let Some(offset) = index_offset(kind, message) {
            let index = u32::from_le_bytes(field(message, offset)?).into();
            match kind {
                SYMBOL_MAPPING => delivery.learn(index, &field::<11>(message, 8)?),
                SERIES_MAPPING => delivery.learn(index, &osi_symbol(message)?.unwrap_or_default()),
                _ => {}
            }
            description = description.id(index);
        }
        delivery.deliver(description);
        Ok(())
    }
}

/// Where a type of message has its instrument's index.
fn index_offset(kind: u16, message: &[u8]) -> Option<usize> {
    let ends_with_levels = |count_at: usize| {
        let levels = message.get(count_at).map(|&count| usize::from(count));
        levels.is_some_and(|levels| message.len() == count_at + 1 + levels * LEVEL_BYTES)
    };
    match kind {
        // OpenBook Aggregated has its snapshots and deltas under the types of two kinds of trade.
        110 if ends_with_levels(37) => Some(12),
        111 if ends_with_levels(23) => Some(12),
        3 | 50 | 60 | 142 | 143 | 201 | 240 => Some(4),
        100..=104 | 107 | 110..=114 | 140 | 300..=304 | 310..=312 | 340 => Some(8),
        32..=34 | 51 | 105 | 106 | 108 | 115 | 202 | 210 | 212..=214 | 216 | 220..=223 | 229 => {
            Some(12)
        }
        305..=307 | 320..=323 => Some(12),
        _ => None,
    }
}

/// A series' name as the options industry writes it, such as `SPY   261218C00450500`.
fn osi_symbol(mapping: &[u8]) -> Result<Option<ArrayVec<u8, 21>>, Malformed> {
    let (root, maturity) = (field::<6>(mapping, 12)?, field::<6>(mapping, 36)?);
    let ([is_call], strike) = (field(mapping, 42)?, field::<10>(mapping, 43)?);
    let write = || {
        let strike: f64 = str::from_utf8(trim_padding(&strike)).ok()?.trim().parse().ok()?;
        let mut symbol: ArrayVec<_, _> =
            root.iter().map(|&byte| byte.max(b' ')).chain(maturity).collect();
        let right = if is_call == 0 { 'P' } else { 'C' };
        write!(symbol, "{right}{:08}", (strike * 1000.0).round() as u64).ok().map(|()| symbol)
    };
    Ok(write())
}
