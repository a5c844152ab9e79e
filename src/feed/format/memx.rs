//! MEMOIR's depth, top of book and last sale feeds, in MEMX-UDP.

use arrayvec::ArrayVec;

use super::{Delivery, Description, Format, Malformed, Packet, Sequencing, Split, field};
use crate::feed::label::trim_padding;

const CONTROL_BYTES: usize = 18;
const SESSION_AT: usize = 2;
const SEQUENCE_AT: usize = 10;
const COUNT_AT: usize = 18;

const HEARTBEAT: u8 = 0;
const SHUTDOWN: u8 = 1;
const MESSAGES: u8 = 2;

const SBE_HEADER_BYTES: usize = 6;
const INSTRUMENT_AT: usize = 14;
const SYMBOL_AT: usize = 16;
const SUFFIX_AT: usize = 22;

const EQUITIES: std::ops::RangeInclusive<u8> = 2..=4;
const OPTIONS: std::ops::RangeInclusive<u8> = 10..=11;
const DIRECTORY: u8 = 1;

pub(super) struct Memx;

impl Format for Memx {
    fn sequencing(&self) -> Sequencing {
        Sequencing::messages(0..=u64::MAX)
    }

    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        let has_messages = datagram.first() == Some(&MESSAGES);
        let header_bytes = CONTROL_BYTES + if has_messages { size_of::<u16>() } else { 0 };
        let packet = Packet::new(datagram, header_bytes, Split::PREFIX_U16BE)?
            .session(u64::from_be_bytes(field(datagram, SESSION_AT)?));
        let number = u64::from_be_bytes(field(datagram, SEQUENCE_AT)?);
        match datagram[0] {
            MESSAGES => packet.numbered(number, u16::from_be_bytes(field(datagram, COUNT_AT)?)),
            // These have the last number that was sent, and not the next.
            kind @ (HEARTBEAT | SHUTDOWN) => Packet { ends_session: kind == SHUTDOWN, ..packet }
                .numbered(number.checked_add(1).ok_or(Malformed::SequenceOverflow)?, 0),
            _ => Err(Malformed::ImpossibleField),
        }
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let [high, low, template, schema, ..] = field::<SBE_HEADER_BYTES>(message, 0)?;
        let block_end = SBE_HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]));
        let block = message.get(..block_end).ok_or(Malformed::ShortMessage)?;
        let mut description = Description::new().type_number(template.into());
        match template {
            1..=3 | 10..=16 | 18 if EQUITIES.contains(&schema) => {
                let id = u16::from_be_bytes(field(block, INSTRUMENT_AT)?).into();
                if template == DIRECTORY {
                    delivery.learn(id, &symbol(field(block, SYMBOL_AT)?, field(block, SUFFIX_AT)?));
                }
                description = description.id(id);
            }
            1 | 2 | 5 | 6 | 10..=16 | 18 if OPTIONS.contains(&schema) => {
                description = description.code(u64::from_le_bytes(field(block, INSTRUMENT_AT)?));
            }
            _ => {}
        }
        delivery.deliver(description);
        Ok(())
    }
}

/// With any suffix after a dot, as in `BRK.A`.
fn symbol(root: [u8; 6], suffix: [u8; 6]) -> ArrayVec<u8, 13> {
    let (root, suffix) = (trim_padding(&root), trim_padding(&suffix));
    let dot = (!suffix.is_empty()).then_some(&b'.');
    root.iter().chain(dot).chain(suffix).copied().collect()
}
