//! A feed keeps its order across queues, and across the ordinary socket. These feeds have no
//! numbers, so that nothing else could restore it.

use std::net::UdpSocket;

use super::wire::{IP, Wire, edited, frame, with_ipv4_options, with_ipv6_options};
use super::{
    FOUR_QUEUES, GROUP, GROUP_V6, expect_lines, expect_paths, kernel, overrun, url, with_xdp,
};
use crate::common::{Connection, Server};
use crate::far_host::{FarHost, ip};
use crate::{listen, serve};

/// Each has its own port, so that between them they use every queue.
pub fn many_senders(far: &FarHost) -> Vec<UdpSocket> {
    (0..100).map(|_| far.socket(0, "10.77.0.2")).collect()
}

fn padded(number: usize, bytes: usize) -> String {
    format!("m {number} {}", "x".repeat(bytes))
}

/// Sends these sizes in turn, once while the server reads and once while it is paused.
fn send_mixed(
    server: &Server,
    client: &mut Connection,
    sender: &UdpSocket,
    to: &str,
    sizes: &[usize],
) {
    for is_paused in [false, true] {
        if is_paused {
            server.process.pause();
        }
        let lines: Vec<_> = (0..300).map(|it| padded(it, sizes[it % sizes.len()])).collect();
        lines.iter().for_each(|line| _ = sender.send_to(line.as_bytes(), to).unwrap());
        server.process.signal(libc::SIGCONT);
        for line in lines {
            let found = client.message().line();
            assert!(found == line, "{found:.20} came in place of {line:.20}");
        }
    }
}

#[test]
fn the_frames_of_several_queues_are_merged_as_they_came() {
    with_xdp(|far| {
        far.connect_with(0, FOUR_QUEUES, FOUR_QUEUES);
        // One queue holds 256 frames, so these must be spread.
        let (server, mut client) = serve(&[url("udp", GROUP, "buffer=512KiB")]);
        assert_eq!(server.metric("feed_line_xdp_queues"), 4);
        let senders = many_senders(far);
        server.process.pause();
        for (number, sender) in senders.iter().cycle().take(400).enumerate() {
            sender.send_to(padded(number, 0).as_bytes(), GROUP).unwrap();
        }
        server.process.signal(libc::SIGCONT);
        (0..400).for_each(|number| expect_lines(&mut client, &[&padded(number, 0)]));
        expect_paths(&server, 400, 0);
    });
}

#[test]
fn fragmented_datagrams_keep_their_places() {
    with_xdp(|far| {
        far.connect(0, "");
        for (group, source, idle) in
            [(GROUP, "10.77.0.2", "--idle=park"), (GROUP_V6, "fd77::2", "--idle=spin")]
        {
            let server = Server::start(&["--feed", &url("udp", group, ""), idle]);
            let sizes = [9, 4000, 9, 9, 2000, 3000];
            send_mixed(&server, &mut listen(&server), &far.socket(0, source), group, &sizes);
            expect_paths(&server, 300, 300);
        }
    });
}

#[test]
fn at_a_jumbo_mtu_datagrams_longer_than_a_frame_keep_their_places() {
    with_xdp(|far| {
        far.connect_with(0, "mtu 9000", "mtu 9000");
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        assert_eq!(server.metric(r#"feed_line_xdp_queues mode="native""#), 1);
        let sender = far.socket(0, "10.77.0.2");
        send_mixed(&server, &mut client, &sender, GROUP, &[9, 8000, 3000, 3900]);
        expect_paths(&server, 300, 300);
        // Here the driver begins to split a frame, and then it outgrows the socket's.
        for bytes in 3400..3850 {
            sender.send_to(padded(0, bytes - 4).as_bytes(), GROUP).unwrap();
            assert_eq!(client.message().line().len(), bytes);
        }
    });
}

#[test]
fn an_mtu_that_grows_past_the_frames_loses_nothing() {
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        ip("link set near0 mtu 2000");
        far.run(|| ip("link set far0 mtu 2000"));
        // A frame holds 1,792 bytes, of which the headers take 42.
        let sender = far.socket(0, "10.77.0.2");
        for bytes in [1750, 1751] {
            sender.send_to(padded(0, bytes - 4).as_bytes(), GROUP).unwrap();
            assert_eq!(client.message().line().len(), bytes);
        }
        expect_paths(&server, 1, 1);
    });
}

#[test]
fn packets_with_options_keep_their_places() {
    with_xdp(|far| {
        far.connect(0, "");
        let wire = Wire::new(far, "far0");
        let kinds: [(_, fn(_) -> _); 2] =
            [(GROUP, with_ipv4_options), (GROUP_V6, with_ipv6_options)];
        for (group, with_options) in kinds {
            let (server, mut client) = serve(&[url("udp", group, "")]);
            server.process.pause();
            wire.send(&with_options(frame(group, "a 1")));
            wire.send(&frame(group, "a 2"));
            wire.send(&with_options(frame(group, "a 3")));
            wire.send(&frame(group, "a 4"));
            wire.send(&with_options(frame(group, "a 5")));
            server.process.signal(libc::SIGCONT);
            expect_lines(&mut client, &["a 1", "a 2", "a 3", "a 4", "a 5"]);
            expect_paths(&server, 2, 3);
        }
    });
}

#[test]
fn a_datagram_that_never_completes_is_announced_whatever_follows() {
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        let wire = Wire::new(far, "far0");
        let first_fragment = edited(frame(GROUP, "a broken"), |frame| frame[IP + 6] = 0x20);
        wire.send(&first_fragment);
        wire.send(&frame(GROUP, "a 1"));
        assert_eq!(client.message().json(), overrun("f", 1));
        expect_lines(&mut client, &["a 1"]);
        wire.send(&first_fragment);
        wire.send(&with_ipv4_options(frame(GROUP, "a 2")));
        expect_lines(&mut client, &["a 2"]);
        wire.send(&frame(GROUP, "a 3"));
        assert_eq!(client.message().json(), overrun("f", 1));
        expect_lines(&mut client, &["a 3"]);
        wire.send(&first_fragment);
        assert_eq!(client.message().json(), overrun("f", 1));
        expect_paths(&server, 2, 1);
        assert_eq!(server.metric("feed_kernel_drops_total"), 3);
        server.process.logged_after("look for lost fragments");
    });
}

#[test]
fn the_ordinary_socket_still_reports_its_own_overruns() {
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("udp", GROUP, "buffer=64KiB")]);
        let sender = far.socket(0, "10.77.0.2");
        server.process.pause();
        (0..100).for_each(|it| _ = sender.send_to(padded(it, 4000).as_bytes(), GROUP).unwrap());
        server.process.signal(libc::SIGCONT);
        let mut delivered = 0;
        let notice = loop {
            match client.message() {
                message if message.subject == "$LC.loss" => break message.json(),
                message => assert!(message.line() == padded(delivered, 4000)),
            }
            delivered += 1;
        };
        assert_eq!(notice, overrun("f", 100 - delivered as u64));
        // The next frame finds them missing too, and must not count them again.
        sender.send_to(b"a next", GROUP).unwrap();
        expect_lines(&mut client, &["a next"]);
    });
}

#[test]
fn a_new_queue_passes_its_frames_to_the_kernel_until_it_has_a_socket() {
    with_xdp(|far| {
        far.connect_with(0, FOUR_QUEUES, FOUR_QUEUES);
        far.run(|| kernel::set_queues("far0", 1)).unwrap();
        kernel::set_queues("near0", 1).unwrap();
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        assert_eq!(server.metric("feed_line_xdp_queues"), 1);
        let senders = many_senders(far);
        let mut send_all = || {
            for (number, sender) in senders.iter().enumerate() {
                sender.send_to(padded(number, 0).as_bytes(), GROUP).unwrap();
            }
            server.process.signal(libc::SIGCONT);
            (0..100).for_each(|number| expect_lines(&mut client, &[&padded(number, 0)]));
        };
        server.process.pause();
        kernel::set_queues("near0", 4).unwrap();
        far.run(|| kernel::set_queues("far0", 4)).unwrap();
        send_all();
        server.wait_for_metric("feed_line_xdp_queues", 4);
        let by_xdp = server.metric("feed_line_xdp_datagrams_total");
        assert!((1..100).contains(&by_xdp), "{by_xdp}");
        send_all();
        expect_paths(&server, by_xdp + 100, 100 - by_xdp);
    });
}
