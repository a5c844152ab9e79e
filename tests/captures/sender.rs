//! `labelcast pub --feed`, as receivers see it.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::common::{Process, Server, labelcast, mold, with_network};
use crate::run::{Listener, piped};

fn end_of_session(next: u64) -> Vec<u8> {
    [&mold::heartbeat("S", next)[..18], &[0xFF; 2]].concat()
}

fn request(first: u64, count: u16) -> Vec<u8> {
    [&mold::heartbeat("S", first)[..18], &count.to_be_bytes()].concat()
}

/// A running `pub`, and its input.
fn publish(url: &str, flags: &[&str]) -> (Process, io::PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    let mut command = labelcast();
    command.args(["pub", "--session=S", "--feed", url]).args(flags).stdin(reader);
    (Process::spawn(&mut command), writer)
}

/// The next packet that is not a heartbeat.
fn next_news(line: &Listener) -> Vec<u8> {
    std::iter::repeat_with(|| line.next().0).find(|packet| packet[18..20] != [0, 0]).unwrap()
}

#[test]
fn it_batches_beats_and_ends_its_session_on_both_lines_even_at_a_signal() {
    let (a, b) = (Listener::new(), Listener::new());
    let (mut process, mut input) =
        publish(&format!("mold://{}?b={}", a.address(), b.address()), &[]);
    input.write_all(b"a 1\nb 2\n").unwrap();
    for line in [&a, &b] {
        assert_eq!(next_news(line), mold::packet("S", 1, &["a 1", "b 2"]));
        assert_eq!(line.next().0, mold::heartbeat("S", 3));
    }
    process.signal(libc::SIGTERM);
    assert_eq!([next_news(&a), next_news(&b)], [end_of_session(3), end_of_session(3)]);
    assert_eq!((process.wait().signal(), process.log().as_str()), (Some(libc::SIGTERM), ""));
}

#[test]
fn it_answers_requests_only_at_the_address_that_it_is_given() {
    with_network(|_| {
        let (line, asker, address) = (Listener::new(), Listener::new(), Listener::new().address());
        let url = format!("mold://{}?rerequest={address}", line.address());
        let (mut process, mut input) = publish(&url, &["--linger=0s"]);
        input.write_all(b"a 1\nb 2\nc 3\n").unwrap();
        let (_, data_port) = line.next();
        while line.next().0 != mold::heartbeat("S", 4) {}

        asker.0.send_to(&request(1, 1), data_port).unwrap();
        asker.0.send_to(&request(9, 1), address).unwrap();
        asker.0.send_to(&request(2, 5), address).unwrap();
        assert_eq!(asker.next(), (mold::packet("S", 2, &["b 2", "c 3"]), address));
        drop(input);
        assert!(process.wait().success());
        assert!(process.log().starts_with("re-requests answered: 1\n"));
        assert!(process.log().ends_with("outside --history: 1\n"));
    });
}

#[test]
fn a_server_recovers_all_that_a_bad_network_drops() {
    const MESSAGES: u64 = 300;
    with_network(|network| {
        let (group, relay, requests) =
            (network.group(), Listener::new(), Listener::new().address());
        let options = format!("rerequest={requests}&gap_wait=30s");
        let server = Server::start(&["--feed", &group.url("mold", &options)]);
        let mut client = server.connect();
        client.subscribe("n", "1");

        let url = format!("mold://{}?{options}", relay.address());
        let (_process, mut input) = publish(&url, &["--datagram-bytes=64"]);
        input
            .write_all((1..=MESSAGES).map(|n| format!("n {n}\n")).collect::<String>().as_bytes())
            .unwrap();
        // All is lost but a heartbeat at each end.
        let (first, _) = relay.next();
        assert_eq!(first, mold::heartbeat("S", 1));
        group.send(first);
        let last = mold::heartbeat("S", MESSAGES + 1);
        while relay.next().0 != last {}
        group.send(last);
        (1..=MESSAGES).for_each(|number| assert_eq!(client.message().text(), number.to_string()));
        assert_eq!(server.metric("feed_gaps_total"), 0);
    });
}

#[test]
fn one_line_carries_on_when_the_other_is_down() {
    let Some(ip) = crate::common::tool("ip") else { return };
    with_network(|network| {
        if !network.has_multicast() {
            return;
        }
        let ip = |words: &str| {
            assert!(Command::new(&ip).args(words.split(' ')).status().unwrap().success())
        };
        ip("link add one type veth peer name two");
        ip("address add 192.0.2.1/24 dev one");
        ip("link set one up");
        let b = Listener::new();
        let url = format!("mold://192.0.2.2:5000?b={}", b.address());
        let (mut process, mut input) = publish(&url, &[]);
        input.write_all(b"a 1\n").unwrap();
        assert_eq!(next_news(&b), mold::packet("S", 1, &["a 1"]));
        ip("link delete one");
        input.write_all(b"a 2\n").unwrap();
        assert_eq!(next_news(&b), mold::packet("S", 2, &["a 2"]));
        drop(input);
        assert!(process.wait().success());
        assert!(process.log().starts_with("datagrams that went on only one line: "));
    });
}

#[test]
fn a_bad_setting_is_named_by_its_flag() {
    let line = Listener::new();
    let url = format!("--feed=mold://{}", line.address());
    for (flag, words) in
        [("--history=1KiB", "--history is 1024"), ("--reply-rate=0", "--reply-rate must")]
    {
        piped(&["pub", &url, flag], b"a 1\n").expect(2, words);
    }
    let taken = format!("{url}?rerequest={}", line.address());
    piped(&["pub", &taken], b"a 1\n").expect(1, "cannot answer re-requests");
    assert!(line.drain().is_empty());
}
