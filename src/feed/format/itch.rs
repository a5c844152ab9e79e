//! Nasdaq TotalView-ITCH 5.0, in MoldUDP64. A message names its stock by the day's locate code.

use super::mold::Mold;
use super::{Delivery, Description, Format, Malformed, Packet, Sequencing, field};

const LOCATE_AT: usize = 1;
const STOCK_BYTES: usize = 8;

/// For each type, its length and where it has its stock's symbol. Either is 0 if there is none.
/// A table, since no processor can predict a branch on the type.
const LAYOUTS: [(u8, u8); 256] = {
    let mut layouts = [(0, 0); 256];
    let mut kind = 0;
    while kind < layouts.len() {
        layouts[kind] = match kind as u8 {
            b'S' | b'W' => (12, 0),
            b'B' | b'D' => (19, 0),
            b'X' => (23, 0),
            b'E' => (31, 0),
            b'U' | b'V' => (35, 0),
            b'C' => (36, 0),
            b'N' | b'Y' => (20, 11),
            b'h' => (21, 11),
            b'H' => (25, 11),
            b'K' => (28, 11),
            b'J' => (35, 11),
            b'R' => (39, 11),
            b'O' => (48, 11),
            b'L' => (26, 15),
            b'Q' => (40, 19),
            b'A' => (36, 24),
            b'F' => (40, 24),
            b'P' => (44, 24),
            b'I' => (50, 28),
            _ => (0, 0),
        };
        kind += 1;
    }
    layouts
};

/// Whether a message has the very length of its type, as those of other ITCH dialects do not.
#[cfg(feature = "_tooling")]
pub(crate) fn is_itch(message: &[u8]) -> bool {
    message.first().is_some_and(|&kind| usize::from(LAYOUTS[usize::from(kind)].0) == message.len())
}

pub(super) struct Itch;

impl Format for Itch {
    fn sequencing(&self) -> Sequencing {
        Mold.sequencing()
    }

    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        Packet::mold(datagram)
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let kind = message.get(..1).ok_or(Malformed::ShortMessage)?;
        let (length, stock_at) = LAYOUTS[usize::from(kind[0])];
        if message.len() < length.into() {
            return Err(Malformed::ShortMessage);
        }
        let mut description = Description::new().type_text(kind);
        // The code 0 is for what concerns the whole market, and for a stock that has yet to list.
        let locate = field(message, LOCATE_AT).map_or(0, u16::from_be_bytes).into();
        if locate != 0 {
            description = description.id(locate);
        }
        // Adds and trades teach as the directory does, for a server that joins during the day.
        if stock_at != 0 {
            let symbol = &message[stock_at.into()..][..STOCK_BYTES];
            match locate {
                0 => description = description.symbol(symbol),
                _ => delivery.learn(locate, symbol),
            }
        }
        delivery.deliver(description);
        Ok(())
    }
}
