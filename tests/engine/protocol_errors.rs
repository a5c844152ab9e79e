//! Each `-ERR`, to the byte, and whether the connection survives it. nats-server must agree.

use std::net::SocketAddr;

use fastrand::Rng;

use crate::common::{Connection, NatsServer, Server};
use crate::conversation::send_in_pieces;

const UNKNOWN: &str = "Unknown Protocol Operation";

/// Runs a check on labelcast, and on nats-server with the same limits.
fn on_both_servers(flags: &[&str], settings: &str, check: impl Fn(&str, SocketAddr)) {
    check("labelcast", Server::start(flags).address);
    if let Some(reference) = NatsServer::configured(settings) {
        check("nats-server", reference.address);
    }
}

fn error_line(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("-ERR '{text}'\r\n") }
}

#[test]
fn these_leave_the_connection_open() {
    let reserved = |reply| format!("Permissions Violation for Publish with Reply of \"{reply}\"");
    let cases = [
        ("SUB a..b 1\r\n", "Invalid Subject"),
        ("SUB .a 1\r\n", "Invalid Subject"),
        ("SUB a. q 1\r\n", "Invalid Subject"),
        ("SUB a.>.b 1\r\n", "Invalid Subject"),
        ("PUB a.* 0\r\n\r\n", "Invalid Publish Subject"),
        ("PUB a.> 0\r\n\r\n", "Invalid Publish Subject"),
        ("PUB a..b 0\r\n\r\n", "Invalid Publish Subject"),
        ("PUB a $JS.ACK.s.c 0\r\n\r\n", &reserved("$JS.ACK.s.c")),
        ("PUB a $JS.ACK.\"é 0\r\n\r\n", &reserved("$JS.ACK.\\\"é")),
        ("PUB a _R_.b 0\r\n\r\n", &reserved("_R_.b")),
        ("PUB a _GR_.b 0\r\n\r\n", &reserved("_GR_.b")),
        ("SUB a 1\r\nSUB b 2\r\nSUB c 3\r\n", "maximum subscriptions exceeded"),
        ("SUB a.>b 1\r\nSUB a* 2\r\nPUB b* 0\r\n\r\n", ""),
        ("UNSUB unknown\r\nUNSUB unknown many\r\n", ""),
        ("PUB a $JS.ACK. 0\r\n\r\nPUB a _GR_. 0\r\n\r\n", ""),
        ("PONG\r\nINFO {}\r\n", ""),
    ];
    on_both_servers(&["--max-patterns=2"], "max_subscriptions: 2", |server, address| {
        for (input, error) in cases {
            let mut client = Connection::open(address);
            // In one piece, since nats-server complains twice of a publish that is cut.
            client.send(format!("CONNECT {{\"verbose\":false}}\r\n{input}PING\r\n"));
            println!("{server}: {input:?}");
            client.expect(&format!("{}PONG\r\n", error_line(error)));
            client.expect_nothing();
        }
    });
}

#[test]
fn these_close_the_connection() {
    let long_line = format!("SUB {} 1\r\n", "a".repeat(5000));
    let cases = [
        ("HELLO\r\n", UNKNOWN),
        ("\r\n", UNKNOWN),
        (" PING\r\n", UNKNOWN),
        ("PUBLISH a 0\r\n\r\n", UNKNOWN),
        ("MSG a 1 0\r\n\r\n", UNKNOWN),
        ("SUB\r\n", UNKNOWN),
        ("PUB a 1\r\nxy\r\n", UNKNOWN),
        ("PUB a 1\r\nx\n", UNKNOWN),
        ("PUB a 1048577\r\n", "Maximum Payload Violation"),
        (&long_line, "maximum control line exceeded"),
        ("CONNECT {\"protocol\":2}\r\n", "invalid client protocol"),
        ("CONNECT {\"protocol\":-1}\r\n", "invalid client protocol"),
        ("CONNECT {\"no_responders\":true}\r\n", "no responders requires headers support"),
        ("CONNECT {\r\n", ""),
        ("CONNECT []\r\n", ""),
        ("CONNECT {\"verbose\":1}\r\n", ""),
        ("SUB a\r\n", ""),
        ("SUB a b c d\r\n", ""),
        ("UNSUB 1 2 3\r\n", ""),
        ("PUB a\r\n", ""),
        ("PUB a -1\r\n", ""),
        ("PUB a 1x\r\n", ""),
        ("PUB a b c 1\r\nx\r\n", ""),
        ("HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n", ""),
        ("-ERR 'from the client'\r\n", ""),
    ];
    let with_headers = [
        ("HPUB a 12\r\n", ""),
        ("HPUB a 13 12\r\n", ""),
        ("HPUB a 12 1048577\r\n", "Maximum Payload Violation"),
    ];
    on_both_servers(&[], "max_payload: 1MB", |server, address| {
        let mut random = Rng::with_seed(1);
        for (headers, cases) in [(false, &cases[..]), (true, &with_headers)] {
            for (input, error) in cases {
                let mut client =
                    Connection::connect_with(address, &format!("\"headers\":{headers}"));
                send_in_pieces(&client, input, &mut random);
                let output = String::from_utf8(client.read_to_end()).unwrap();
                assert_eq!(
                    output.replace("PING\r\n", ""),
                    error_line(error),
                    "{server}: {input:.40?}"
                );
            }
        }
    });
}

#[test]
fn a_connection_over_the_limit_gets_info_and_then_its_error() {
    on_both_servers(&["--max-connections=1"], "max_connections: 1", |server, address| {
        let mut first = Connection::connect(address);
        let output = Connection::open(address).read_to_end();
        assert_eq!(output, error_line("maximum connections exceeded").as_bytes(), "{server}");
        first.expect_nothing();
    });
}
