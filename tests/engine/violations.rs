//! Clients that break the protocol or a limit, and those beside them.

use crate::common::{Connection, Frame, Server, Threads};

on_both_layouts!(
    a_violation_gets_its_reply_and_ends_only_that_connection,
    what_precedes_a_violation_takes_effect,
    a_refused_sub_leaves_the_connection_open,
    a_connection_over_the_limit_is_told_and_closed,
    damaged_input_disturbs_nobody_else,
);

fn a_violation_gets_its_reply_and_ends_only_that_connection(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut bystander = server.connect();
    bystander.subscribe(">", "1");
    let (long_line, endless_line) =
        (format!("SUB {} 1\r\n", "a".repeat(4096)), "PUB a".repeat(2000));
    let violations = [
        ("HELLO\r\n", "Unknown Protocol Operation"),
        ("\r\n", "Unknown Protocol Operation"),
        ("PUB a 1\r\nxy\r\n", "Unknown Protocol Operation"),
        ("PUB a 1\r\nx\n\n", "Unknown Protocol Operation"),
        ("PUB a 1048577\r\n", "Maximum Payload Violation"),
        (&long_line, "maximum control line exceeded"),
        (&endless_line, "maximum control line exceeded"),
        ("CONNECT {\"protocol\":2}\r\n", "invalid client protocol"),
        ("CONNECT {\"no_responders\":true}\r\n", "no responders requires headers support"),
        ("CONNECT {\r\n", ""),
        ("SUB a\r\n", ""),
        ("SUB a b c d\r\n", ""),
        ("PUB a -1\r\n", ""),
        ("PUB a b c 1\r\nx\r\n", ""),
        ("HPUB a 13 12\r\n", ""),
        ("HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n", ""),
    ];
    for (count, (input, error)) in (1..).zip(violations) {
        let mut offender = Connection::connect_with(server.address, r#""name":"offender""#);
        offender.send(input);
        let expected = if error.is_empty() { String::new() } else { format!("-ERR '{error}'\r\n") };
        assert_eq!(String::from_utf8(offender.read_to_end()).unwrap(), expected, "{input:.40?}");
        assert_eq!(server.metric("connections_closed_total reason=\"protocol\""), count);
        bystander.publish("still", "here");
        assert_eq!(bystander.drain_lines(), ["still here"]);
    }
    assert_eq!(server.process.logged_after(" name="), "\"offender\"");
}

fn what_precedes_a_violation_takes_effect(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let (mut offender, mut bystander) = (server.connect(), server.connect());
    bystander.subscribe("a", "1");
    offender.send("SUB a 1\r\nPUB a 1\r\n1\r\nSUB . 2\r\nOOPS\r\nPUB a 1\r\n2\r\n");
    let output = String::from_utf8(offender.read_to_end()).unwrap();
    assert!(
        output.contains("MSG a 1 1\r\n1\r\n") && output.contains("'Invalid Subject'"),
        "{output}"
    );
    assert!(output.ends_with("-ERR 'Unknown Protocol Operation'\r\n"), "{output}");
    assert_eq!(bystander.drain_lines(), ["a 1"]);
    server.wait_for_metric("subscriptions", 1);
}

fn a_refused_sub_leaves_the_connection_open(threads: Threads) {
    let server = Server::start_on(threads, &["--max-patterns=2", "--max-subscriptions=3"]);
    let (mut first, mut second) = (server.connect(), server.connect());
    let refusal = |text| [Frame::Line(format!("-ERR '{text}'"))];
    for subject in ["a..b", ".a", "a.", "a.>.b"] {
        first.send(format!("SUB {subject} 1\r\n"));
        assert_eq!(first.frames_until_pong(), refusal("Invalid Subject"), "{subject}");
    }
    first.send("SUB a 1\r\nSUB b 2\r\nSUB c 3\r\n");
    assert_eq!(first.frames_until_pong(), refusal("maximum subscriptions exceeded"));
    second.send("SUB a 1\r\nSUB b 2\r\n");
    assert_eq!(second.frames_until_pong(), refusal("maximum subscriptions exceeded"));

    first.send("UNSUB 1\r\n");
    first.expect_nothing();
    first.subscribe("c", "3");
    first.publish("c", "room");
    assert_eq!(first.drain_lines(), ["c room"]);
}

fn a_connection_over_the_limit_is_told_and_closed(threads: Threads) {
    let server = Server::start_on(threads, &["--max-connections=2"]);
    let (mut first, second) = (server.connect(), server.connect());
    let mut refused = Connection::open(server.address);
    assert_eq!(refused.read_to_end(), b"-ERR 'maximum connections exceeded'\r\n");
    assert_eq!(server.metric("connections_refused_total"), 1);
    first.expect_nothing();
    drop(second);
    server.wait_for_metric("clients", 1);
    server.connect().expect_nothing();
}

fn damaged_input_disturbs_nobody_else(threads: Threads) {
    const INPUT: &[u8] =
        b"SUB q 1\r\nSUB $LC.match.**.[a-c]* g 2\r\nUNSUB 2 3\r\nSUB $LC.loss 3\r\n\
        PUB $LC.set.t q 23\r\na.**.b\n{\"path\":\"a\"}\na.?\r\nPUB a.b q 2\r\nhi\r\n\
        HPUB $LC.5.t 31 31\r\nNATS/1.0\r\nResponse-Queue: q\r\n\r\n\r\nPING\r\n";
    const DAMAGE: &[u8] = b" \t\r\n.*>$\\[{0\0\xff";
    let server = Server::start_on(threads, &[]);
    let mut bystander = server.connect();
    bystander.subscribe("bystander", "1");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut input = INPUT.to_vec();
        for _ in 0..random.usize(1..4) {
            input[random.usize(..INPUT.len())] = DAMAGE[random.usize(..DAMAGE.len())];
        }
        let mut offender = server.connect();
        offender.send(input);
        // The server may have closed it already.
        _ = offender.stream().shutdown(std::net::Shutdown::Write);
        offender.read_to_end();
        bystander.publish("bystander", "ok");
        assert_eq!(bystander.drain_lines(), ["bystander ok"]);
    }
    server.wait_for_metric("subscriptions", 1);
    server.wait_for_metric("buffered_bytes", 0);
}
