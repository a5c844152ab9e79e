//! CME's MDP 3.0. Its packets are numbered, and its messages are SBE.
//!
//! Every block's length is read from the message, so fields that a later schema adds are kept.

mod entries;
mod trades;

use entries::{Entries, Orders};
use trades::Trades;

use super::{Delivery, Description, Format, Malformed, Packet, Sequencing, Split, field};
use crate::ring::LossCause;

const HEADER_BYTES: usize = 12;

/// A message's length, and SBE's header.
const MESSAGE_HEADER_BYTES: usize = 10;
const BLOCK_LENGTH_AT: usize = 2;
const TEMPLATE_AT: usize = 4;

const SYMBOL_AT: usize = 45;
const DEFINED_ID_AT: usize = 65;
/// In a status that concerns a whole group of instruments.
const NO_ID: u32 = i32::MAX.cast_unsigned();

/// Where a template has its instruments' ids.
enum Layout {
    Heartbeat,
    Definition,
    InBlock(usize),
    InEntries(usize, Orders),
    Nowhere,
}

impl Layout {
    fn of(template: u16) -> Self {
        match template {
            12 => Self::Heartbeat,
            27 | 29 | 41 | 54..=58 | 63 => Self::Definition,
            38 | 44 | 52 | 53 | 69 => Self::InBlock(18),
            59 | 61 | 68 => Self::InBlock(19),
            60 => Self::InBlock(26),
            30 => Self::InBlock(30),
            32 | 46 => Self::InEntries(12, Orders::Referring),
            64 => Self::InEntries(16, Orders::Referring),
            42 | 48 => Self::InEntries(12, Orders::CountedAt(20)),
            65 => Self::InEntries(16, Orders::CountedAt(24)),
            37 => Self::InEntries(4, Orders::None),
            35 | 51 | 66 => Self::InEntries(8, Orders::None),
            33 | 36 | 49 => Self::InEntries(12, Orders::None),
            67 => Self::InEntries(16, Orders::None),
            39 => Self::InEntries(20, Orders::None),
            34 | 50 => Self::InEntries(24, Orders::None),
            43 | 47 => Self::InEntries(28, Orders::None),
            _ => Self::Nowhere,
        }
    }
}

pub(super) struct Cme {
    trades: Trades,
    /// Where each instrument's part of a message is put together.
    part: Vec<u8>,
}

impl Cme {
    pub(super) fn new() -> Self {
        Self { trades: Trades::new(), part: Vec::with_capacity(u16::MAX.into()) }
    }

    fn deliver_by_instrument(
        &mut self,
        entries: &Entries<'_>,
        description: Description<'_>,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), Malformed> {
        let owners = entries.owners(&mut self.trades)?;
        let about = |owner: Option<u32>| {
            owner.map_or(description.unknown(), |id| description.id(id.into()))
        };
        match owners.distinct()[..] {
            [] => delivery.deliver(description),
            [sole] => delivery.deliver(about(sole)),
            ref several => {
                for &owner in several {
                    entries.write_part(&owners, owner, &mut self.part);
                    delivery.deliver_part(about(owner), &self.part);
                }
            }
        }
        Ok(())
    }
}

impl Format for Cme {
    fn sequencing(&self) -> Sequencing {
        Sequencing::packets(0..=u32::MAX.into())
    }

    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        let packet = Packet::new(datagram, HEADER_BYTES, Split::LENGTH_U16LE)?;
        // Even a heartbeat is a message.
        if packet.body.is_empty() {
            return Err(Malformed::ShortMessage);
        }
        packet.numbered(u32::from_le_bytes(field(datagram, 0)?).into(), 1)
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let block_bytes = u16::from_le_bytes(field(message, BLOCK_LENGTH_AT)?);
        let (block, groups) = (message
            .split_at_checked(MESSAGE_HEADER_BYTES + usize::from(block_bytes)))
        .ok_or(Malformed::ShortMessage)?;
        let template = u16::from_le_bytes(field(block, TEMPLATE_AT)?);
        let description = Description::new().type_number(template.into());
        let id_at = |offset| field(block, offset).map(u32::from_le_bytes);
        match Layout::of(template) {
            Layout::Heartbeat => delivery.count_heartbeat(),
            Layout::Definition => {
                // An instrument keeps its id from week to week, while the numbers begin again.
                let id = id_at(DEFINED_ID_AT)?.into();
                delivery.learn_lasting(id, &field::<20>(block, SYMBOL_AT)?);
                delivery.deliver(description.id(id));
            }
            Layout::InBlock(offset) => delivery.deliver(match id_at(offset)? {
                NO_ID => description,
                id => description.id(id.into()),
            }),
            Layout::InEntries(offset, orders) if delivery.labels_instrument(description) => {
                let entries = Entries::parse(block, groups, offset, orders)?;
                self.deliver_by_instrument(&entries, description, delivery)?;
            }
            Layout::InEntries(..) | Layout::Nowhere => delivery.deliver(description),
        }
        Ok(())
    }

    fn interrupt(&mut self, _: LossCause) {
        self.trades.forget();
    }
}
