//! Turns MoldUDP64 messages into frames, knowing in advance who subscribes to what.

use labelcast::tooling::load::workload::{Assignment, LABEL_DIGITS, LabelStyle, Workload};

use super::connection::Connection;

const MOLD_HEADER_BYTES: usize = 20;
/// A client's frames are written once there are this many bytes, while they are still in cache.
const WRITE_BYTES: usize = 256 << 10;

pub struct Relay {
    assignment: Assignment,
    label_style: LabelStyle,
    /// For each subscriber, the index of its connection.
    connection_of: Vec<usize>,
    /// The connections that have frames to write.
    pending: Vec<usize>,
    /// A frame's first line, built once for all its clients.
    line: [u8; 512],
}

impl Relay {
    pub fn new(workload: &Workload) -> Self {
        Self {
            assignment: workload.assignment(),
            label_style: workload.label_style,
            connection_of: vec![0; workload.clients as usize],
            pending: Vec::new(),
            line: [0; 512],
        }
    }

    pub fn assign(&mut self, subscriber: usize, connection: usize) {
        self.connection_of[subscriber] = connection;
    }

    /// Queues a datagram's messages for their clients. `None` if it is malformed.
    pub fn forward(&mut self, datagram: &[u8], connections: &mut [Connection]) -> Option<()> {
        let mut blocks = datagram.get(MOLD_HEADER_BYTES..)?;
        while let Some((length, rest)) = blocks.split_first_chunk() {
            let message;
            (message, blocks) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            match self.label_style {
                // With constants here, the compiler makes the label's copy a pair of moves.
                LabelStyle::Quotes => self.deliver(
                    message,
                    "md.v0.s".len(),
                    "md.v0.s0000000.quote".len(),
                    connections,
                )?,
                LabelStyle::Uneven => {
                    let digits_at = message.iter().position(u8::is_ascii_digit)?;
                    self.deliver(message, digits_at, memchr::memchr(b' ', message)?, connections)?
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        message: &[u8],
        digits_at: usize,
        label_bytes: usize,
        connections: &mut [Connection],
    ) -> Option<()> {
        let digits: &[u8; LABEL_DIGITS] = message.get(digits_at..)?.first_chunk()?;
        let number = digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit & 0xF));
        if number >= self.assignment.subscribed_labels {
            return Some(());
        }
        let (label_and_space, payload) = message.split_at_checked(label_bytes + 1)?;

        let mut line = Line { space: &mut self.line, length: 0 };
        line.append(b"MSG ");
        line.append(label_and_space);
        line.append_number(number);
        line.append(b" ");
        line.append_number(payload.len() as u32);
        line.append(b"\r\n");

        for subscriber in self.assignment.of(number) {
            let index = self.connection_of[subscriber];
            let connection = &mut connections[index];
            let bytes_before = connection.output.len();
            if bytes_before == 0 {
                self.pending.push(index);
            }
            connection.output.extend_from_slice(&line.space[..line.length]);
            connection.output.extend_from_slice(payload);
            connection.output.extend_from_slice(b"\r\n");
            // Only on crossing the mark, so that a full socket is not tried for every frame.
            if bytes_before < WRITE_BYTES && connection.output.len() >= WRITE_BYTES {
                connection.flush();
            }
        }
        Some(())
    }

    /// Writes to each client that has frames waiting.
    pub fn flush(&mut self, connections: &mut [Connection]) {
        self.pending.drain(..).for_each(|index| connections[index].flush());
    }
}

struct Line<'a> {
    space: &'a mut [u8],
    length: usize,
}

impl Line<'_> {
    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        self.space[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    fn append_number(&mut self, mut number: u32) {
        let digits = number.checked_ilog10().map_or(1, |log| log as usize + 1);
        for digit in self.space[self.length..][..digits].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.length += digits;
    }
}
