//! WebSocket, as a layer that carries a stream of bytes over a socket or over TLS.
//!
//! NATS takes no notice of where frames begin. So input is unmasked where it was read, and output
//! goes straight from the rings, behind a header. An idle connection holds no buffer.

mod decoder;
#[cfg(test)]
mod tests;
pub(crate) mod upgrade;

use std::io::{self, ErrorKind, IoSlice, Write};

use arrayvec::ArrayVec;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

pub(crate) use self::decoder::FrameFault;
use self::decoder::{Decoder, End, HEADER_BYTES_MAX, apply_mask};
use super::Received;

/// The rest of a frame is copied if the socket fills up, so this is what a stalled peer can pin.
const WRITE_BYTES_MAX: usize = 32 << 10;
const SLICES_MAX: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Server,
    /// It masks what it sends.
    Client,
}

/// The layer below.
pub(super) trait Wire: Write {
    fn receive(&mut self, space: &mut [u8]) -> io::Result<Received>;
}

pub(super) struct WebSocket {
    role: Role,
    decoder: Decoder,
    /// The ends of frames that the wire had no room for. A peer sees none of a frame until it has
    /// all of it, and the caller may drop its backlog, so the rest cannot be left to the caller.
    held: Vec<u8>,
    has_sent_close: bool,
}

impl WebSocket {
    pub(super) fn new(role: Role) -> Self {
        Self { role, decoder: Decoder::new(role), held: Vec::new(), has_sent_close: false }
    }

    /// Fails with `Interrupted` if it read no payload, and with a [`FrameFault`] once all that came
    /// before the fault has been taken.
    pub(super) fn read(&mut self, wire: &mut impl Wire, space: &mut [u8]) -> io::Result<Received> {
        let end = Received { bytes: 0, is_drained: true };
        match self.decoder.end {
            Some(End::Closed) => return Ok(end),
            Some(End::Failed(fault)) => return Err(io::Error::new(ErrorKind::InvalidData, fault)),
            None => {}
        }
        let received = wire.receive(space)?;
        if received.bytes == 0 {
            return Ok(end);
        }
        let bytes = self.decoder.decode(&mut space[..received.bytes]);
        if self.decoder.ping.is_some() {
            // What does not fit goes with the next write.
            _ = self.flush(wire);
        }
        match bytes {
            0 => Err(ErrorKind::Interrupted.into()),
            _ => Ok(Received {
                bytes,
                is_drained: received.is_drained && self.decoder.end.is_none(),
            }),
        }
    }

    /// Sends one frame. It takes new bytes only when it holds none.
    pub(super) fn write(
        &mut self,
        wire: &mut impl Wire,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.send_held(wire)?;
        let mut header = ArrayVec::<u8, HEADER_BYTES_MAX>::new();
        let mut parts = ArrayVec::<IoSlice<'_>, { SLICES_MAX + 1 }>::new();
        parts.push(IoSlice::new(&[]));
        let mut bytes = 0;
        for slice in slices.iter().take(SLICES_MAX) {
            let part = &slice[..slice.len().min(WRITE_BYTES_MAX - bytes)];
            parts.push(IoSlice::new(part));
            bytes += part.len();
            if bytes == WRITE_BYTES_MAX {
                break;
            }
        }
        let opcode = OpCode::Data(Data::Binary);
        if self.role == Role::Client {
            self.hold(opcode, &parts);
            return Ok(bytes);
        }
        write_header(opcode, None, bytes, &mut header);
        parts[0] = IoSlice::new(&header);
        let written = wire.write_vectored(&parts)?;
        if written < header.len() + bytes {
            let mut rest = &mut parts[..];
            IoSlice::advance_slices(&mut rest, written);
            self.held.reserve_exact(header.len() + bytes - written);
            rest.iter().for_each(|part| self.held.extend_from_slice(part));
        }
        Ok(bytes)
    }

    pub(super) fn flush(&mut self, wire: &mut impl Wire) -> io::Result<()> {
        self.send_held(wire)?;
        wire.flush()
    }

    pub(super) fn holds_output(&self) -> bool {
        !self.held.is_empty()
    }

    /// Queues the last frame.
    pub(super) fn close(&mut self) {
        let code = match self.decoder.end {
            Some(End::Failed(FrameFault::TooLarge)) => CloseCode::Size,
            Some(End::Failed(_)) => CloseCode::Protocol,
            Some(End::Closed) | None => CloseCode::Normal,
        };
        if !std::mem::replace(&mut self.has_sent_close, true) {
            self.hold(
                OpCode::Control(Control::Close),
                &[IoSlice::new(&u16::from(code).to_be_bytes())],
            );
        }
    }

    fn send_held(&mut self, wire: &mut impl Wire) -> io::Result<()> {
        loop {
            while !self.held.is_empty() {
                match wire.write(&self.held)? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    all if all == self.held.len() => self.held = Vec::new(),
                    some => drop(self.held.drain(..some)),
                }
            }
            // Only now, so that a peer that pings and does not read is owed one answer at most.
            match self.decoder.ping.take().filter(|_| !self.has_sent_close) {
                Some(ping) => self.hold(OpCode::Control(Control::Pong), &[IoSlice::new(&ping)]),
                None => return Ok(()),
            }
        }
    }

    fn hold(&mut self, opcode: OpCode, parts: &[IoSlice<'_>]) {
        let mask = (self.role == Role::Client).then(|| fastrand::u32(..).to_ne_bytes());
        write_header(opcode, mask, parts.iter().map(|part| part.len()).sum(), &mut self.held);
        let start = self.held.len();
        parts.iter().for_each(|part| self.held.extend_from_slice(part));
        mask.into_iter().for_each(|mut mask| apply_mask(&mut self.held[start..], &mut mask));
    }
}

fn write_header(opcode: OpCode, mask: Option<[u8; 4]>, bytes: usize, out: &mut impl Write) {
    let header = FrameHeader { opcode, mask, ..FrameHeader::default() };
    header.format(bytes as u64, out).expect("there is room for any header");
}

/// The payload of a client's frames, and then its last ping and how it ended.
#[cfg(any(test, fuzzing))]
pub(crate) fn decode_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, String) {
    let (mut decoder, mut payload) = (Decoder::new(Role::Server), Vec::new());
    for mut piece in pieces.into_iter().map(<[u8]>::to_vec) {
        let bytes = decoder.decode(&mut piece);
        payload.extend(&piece[..bytes]);
    }
    (payload, format!("{:?} {:?}", decoder.ping, decoder.end))
}
