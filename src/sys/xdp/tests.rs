//! The program's handling of tags, for which a kernel needs no VLAN interfaces.

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use nix::sys::socket::{LinkAddr, SockaddrLike, bind};
use socket2::{Domain, Type};

use super::rule::Tags;
use super::*;
use crate::tooling::namespace;

const LOOPBACK: u32 = 1;
const PORT: u16 = 5000;

fn raw_socket() -> socket2::Socket {
    let socket = socket2::Socket::new(Domain::PACKET, Type::RAW, None).unwrap();
    let interfaces = nix::ifaddrs::getifaddrs().unwrap();
    let address: LinkAddr =
        interfaces.filter_map(|it| it.address?.as_link_addr().copied()).next().unwrap();
    assert_eq!((address.ifindex(), address.len()), (1, LinkAddr::size()));
    bind(socket.as_raw_fd(), &address).unwrap();
    socket
}

fn frame(tags: &[(u16, u16)], payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let builder = PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4([127, 0, 0, 2], [127, 0, 0, 1], 1);
    builder.udp(1, PORT).write(&mut frame, payload).unwrap();
    let tags = tags.iter().flat_map(|(protocol, id)| [protocol.to_be_bytes(), id.to_be_bytes()]);
    frame.splice(12..12, tags.flatten());
    frame
}

fn attach() -> Result<Filter, Box<dyn std::error::Error>> {
    namespace::enter()?;
    check_process()?;
    // The kernel grants no BPF map in a user namespace.
    Map::new(MapKind::Sockets, 4, 4, 1)?;
    let (device, _) = Device::under(LOOPBACK).unwrap();
    Ok(Filter::attach(device, Geometry::new(1500, 0)).unwrap())
}

#[test]
fn a_rule_takes_only_the_frames_with_its_own_tags() {
    const Q: u16 = 0x8100;
    const AD: u16 = 0x88a8;
    let test = || {
        let filter = match attach() {
            Ok(filter) => filter,
            Err(error) => {
                assert!(std::env::var("LABELCAST_TEST_STRICT") != Ok("1".into()), "{error}");
                _ = writeln!(io::stderr(), "note: skipped a test of XDP: {error}");
                return;
            }
        };
        let (mut socket, _) = filter.open(0).unwrap().unwrap();
        filter.redirect_queue(0, &socket).unwrap();
        let inner = Tags::default().inside(Q, 10).unwrap();
        for (slot, tags) in
            [Tags::default(), inner, inner.inside(AD, 20).unwrap()].iter().enumerate()
        {
            let destination = SocketAddr::from(([127, 0, 0, 1], PORT));
            filter.add_rule(&Rule { tags: *tags, destination, source: None }, slot).unwrap();
        }
        let sender = raw_socket();
        let cases: [(&[_], _); 11] = [
            (&[], Some(0)),
            (&[(Q, 0xe000)], Some(0)),
            (&[(Q, 11)], None),
            (&[(AD, 10)], None),
            (&[(Q, 10)], Some(1)),
            (&[(Q, 0xa000 | 10)], Some(1)),
            (&[(Q, 20), (Q, 10)], None),
            (&[(Q, 10), (AD, 20)], None),
            (&[(AD, 20)], None),
            (&[(AD, 30), (AD, 20), (Q, 10)], None),
            (&[(AD, 20), (Q, 10)], Some(2)),
        ];
        for (number, (tags, slot)) in (0..).zip(cases) {
            sender.send(&frame(tags, &[number])).unwrap();
            let Some(slot) = slot else { continue };
            let began = Instant::now();
            while !socket.refresh() {
                assert!(began.elapsed() < Duration::from_secs(60), "{tags:x?} was not taken");
                thread::yield_now();
            }
            let stamp = Stamp::of(socket.frame(0));
            assert_eq!(stamp.packet(socket.frame(0)), &frame(&[], &[number])[14..], "{tags:x?}");
            assert_eq!(stamp.slot(), slot, "{tags:x?}");
            socket.consume(1);
        }
    };
    // The namespace is the thread's.
    thread::scope(|scope| scope.spawn(test).join()).unwrap();
}
