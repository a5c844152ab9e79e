//! The layer against tungstenite's own client, over a wire that cuts and stalls at random.

use std::io::Read;

use fastrand::Rng;
use tungstenite::protocol::frame::Frame;
use tungstenite::{Message, protocol};

use super::decoder::FRAME_BYTES_MAX;
use super::*;

#[derive(Default)]
struct Pipe {
    input: Vec<u8>,
    output: Vec<u8>,
    /// Without it, every call takes all that there is.
    random: Option<Rng>,
}

impl Pipe {
    fn share_of(&mut self, bytes: usize) -> io::Result<usize> {
        let most = self.random.as_mut().map_or(bytes, |it| 1 << it.u8(0..17) >> 1);
        Some(most.min(bytes)).filter(|&it| it > 0).ok_or(ErrorKind::WouldBlock.into())
    }
}

impl Read for Pipe {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let bytes = self.share_of(self.input.len().min(space.len()))?;
        space[..bytes].copy_from_slice(self.input.drain(..bytes).as_slice());
        Ok(bytes)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let all = slices.iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat();
        let bytes = self.share_of(all.len())?;
        self.output.extend(&all[..bytes]);
        Ok(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wire for Pipe {
    fn receive(&mut self, space: &mut [u8]) -> io::Result<Received> {
        Ok(Received { bytes: self.read(space)?, is_drained: self.input.is_empty() })
    }
}

fn peer_of(role: Role) -> protocol::WebSocket<Pipe> {
    let other = if role == Role::Server { protocol::Role::Client } else { protocol::Role::Server };
    protocol::WebSocket::from_raw_socket(Pipe::default(), other, None)
}

fn noise(random: &mut Rng) -> Vec<u8> {
    let most = 1 << random.u8(0..18);
    let mut bytes = vec![0; random.usize(0..most)];
    random.fill(&mut bytes);
    bytes
}

/// The payload, and the fault that ended it, if it was not a close.
fn read_to_end(layer: &mut WebSocket, wire: &mut Pipe) -> (Vec<u8>, Option<FrameFault>) {
    let (mut payload, mut space) = (Vec::new(), vec![0; 20_000]);
    loop {
        match layer.read(wire, &mut space) {
            Ok(Received { bytes: 0, .. }) => return (payload, None),
            Ok(Received { bytes, .. }) => payload.extend(&space[..bytes]),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return (payload, FrameFault::within(&error));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => assert!(!wire.input.is_empty()),
            Err(_) => {}
        }
    }
}

#[test]
fn fragments_and_pings_cut_anywhere_give_the_payload() {
    for (seed, role) in (0..100).zip([Role::Server, Role::Client].into_iter().cycle()) {
        let (mut random, mut peer, mut sent) = (Rng::with_seed(seed), peer_of(role), Vec::new());
        let mut is_in_message = false;
        for _ in 0..20 {
            let kind = if is_in_message { Data::Continue } else { Data::Binary };
            let payload = noise(&mut random);
            sent.extend(&payload);
            is_in_message = random.bool();
            let frame = Frame::message(payload, OpCode::Data(kind), !is_in_message);
            peer.send(Message::Frame(frame)).unwrap();
            peer.send(Message::Ping(vec![7; random.usize(0..=125)].into())).unwrap();
        }
        peer.send(Message::Ping("last".into())).unwrap();
        peer.close(None).unwrap();
        let input = [&peer.get_ref().output[..], b"ignored"].concat();
        let mut wire = Pipe { input, random: Some(random), ..Pipe::default() };
        let mut layer = WebSocket::new(role);
        assert!(read_to_end(&mut layer, &mut wire) == (sent, None), "seed {seed}");

        while layer.flush(&mut wire).is_err() {}
        peer.get_mut().input = wire.output;
        let answers = std::iter::from_fn(|| peer.read().ok());
        assert_eq!(answers.last(), Some(Message::Pong("last".into())), "seed {seed}");
    }
}

#[test]
fn what_a_write_has_taken_arrives_even_if_the_rest_is_dropped() {
    for (seed, role) in (0..100).zip([Role::Server, Role::Client].into_iter().cycle()) {
        let (mut random, mut taken) = (Rng::with_seed(seed), Vec::<u8>::new());
        let mut wire = Pipe { random: Some(random.fork()), ..Pipe::default() };
        let mut layer = WebSocket::new(role);
        for _ in 0..20 {
            let parts = [(); 3].map(|()| noise(&mut random));
            if let Ok(bytes) = layer.write(&mut wire, &parts.each_ref().map(|it| IoSlice::new(it)))
            {
                taken.extend(&parts.concat()[..bytes]);
            }
            assert!(layer.held.len() <= HEADER_BYTES_MAX + WRITE_BYTES_MAX);
        }
        while layer.flush(&mut wire).is_err() {}
        assert_eq!(layer.held.capacity(), 0);
        let mut peer = peer_of(role);
        peer.get_mut().input = wire.output;
        let messages = std::iter::from_fn(|| peer.read().ok()).map(Message::into_data);
        assert!(messages.collect::<Vec<_>>().concat() == taken, "seed {seed}");
    }
}

#[test]
fn a_bad_frame_ends_the_input_after_what_came_before() {
    let too_large = [&[0x82, 0xff][..], &(FRAME_BYTES_MAX + 1).to_be_bytes()].concat();
    for (header, fault, code) in [
        (&too_large[..], FrameFault::TooLarge, 1009_u16),
        (&[0x82, 0xff, 255, 255, 255, 255, 255, 255, 255, 255], FrameFault::TooLarge, 1009),
        (&[0x83, 0x80], FrameFault::Reserved, 1002),
        (&[0xc2, 0x80], FrameFault::Reserved, 1002),
        (&[0x82, 0x04], FrameFault::Mask, 1002),
        (&[0x09, 0x80], FrameFault::Control, 1002),
        (&[0x89, 0xfe, 0, 126], FrameFault::Control, 1002),
        (&[0x88, 0x81], FrameFault::Control, 1002),
        (&[0x80, 0x80], FrameFault::Fragment, 1002),
        (&[0x02, 0x80, 0, 0, 0, 0, 0x82, 0x80], FrameFault::Fragment, 1002),
    ] {
        let input = [b"\x82\x82\0\0\0\0ok", header, &[0; 4]].concat();
        let (mut layer, mut wire) =
            (WebSocket::new(Role::Server), Pipe { input, ..Pipe::default() });
        assert_eq!(
            read_to_end(&mut layer, &mut wire),
            (b"ok".to_vec(), Some(fault)),
            "{header:x?}"
        );
        layer.close();
        layer.close();
        layer.flush(&mut wire).unwrap();
        assert_eq!(wire.output, [[0x88, 2], code.to_be_bytes()].concat());
    }
}
