use super::Dialect::{Leaf, Route, RouteLnoc, RoutePlain};
use super::parse::{parse_any, parse_plain_message};
use super::*;
use crate::nats::SizeLimits;
use crate::router::Message;

const LIMITS: SizeLimits = SizeLimits { line_bytes: 4096, payload_bytes: 20 };

fn announcement<'a>(fields: [&'a str; 3], weight: u32) -> Announcement<'a> {
    let [origin, subject, queue] = fields.map(str::as_bytes);
    Announcement { origin, subject, queue, weight }
}

fn delivery<'a>(message: Message<'a>, origin: &'a str, queues: &'a str) -> Operation<'a> {
    Operation::Message(Delivery {
        message,
        origin: origin.as_bytes(),
        queues: queues.as_bytes(),
        is_for_groups: false,
    })
}

#[test]
fn each_operation_is_incomplete_until_its_last_byte() {
    let plain = Message::new("a.b", b"hi");
    let (asking, headed) = (plain.with_reply("r"), plain.with_headers(b"H\r\n"));
    let cases = [
        (Leaf, "ping\n", Operation::Ping),
        (Route, "INFO {} \r\n", Operation::Info(b"{}")),
        (Leaf, "-ERR 'Loop detected'\r\n", Operation::Error(b"Loop detected")),
        (Leaf, "LMSG a.b 2\r\nhi\r\n", delivery(plain, "", "")),
        (Leaf, "LMSG a.b r 2\r\nhi\r\n", delivery(asking, "", "")),
        (Leaf, "HMSG a.b | q p  3 5\r\nH\r\nhi\r\n", delivery(headed, "", "q p")),
        (Route, "RMSG $G a.b 2\r\nhi\r\n", delivery(plain, "", "")),
        (Route, "RMSG $G a.b + r q 2\r\nhi\r\n", delivery(asking, "", "q")),
        (Route, "HMSG $G a.b 3 5\r\nH\r\nhi\r\n", delivery(headed, "", "")),
        (Route, "LMSG east $G a.b r 0 2\r\nhi\r\n", delivery(asking, "east", "")),
        (Route, "RMSG $SYS a.b 2\r\nhi\r\n", Operation::Ignored),
        (Route, "RS+ $SYS a.b\r\n", Operation::Ignored),
        (Leaf, "LMSG $LC.add 2\r\nhi\r\n", Operation::Ignored),
        (Leaf, "LMSG a..b 2\r\nhi\r\n", Operation::Ignored),
        (RouteLnoc, "LS-  $G a q\r\n", Operation::Interest(announcement(["", "a", "q"], 0))),
        (Route, "LS- east $G a\r\n", Operation::Interest(announcement(["east", "a", ""], 0))),
    ];
    for (dialect, text, operation) in cases {
        for cut in 0..text.len() {
            assert_eq!(parse(&text.as_bytes()[..cut], dialect, LIMITS), Ok(None), "{text:?} {cut}");
        }
        let followed = format!("{text}PING\r\nPING\r\n");
        assert_eq!(parse(followed.as_bytes(), dialect, LIMITS), Ok(Some((operation, text.len()))));
    }
}

#[test]
fn interest_is_written_in_the_peers_dialect() {
    let cases = [
        (Leaf, ["", "a", ""], 1, "LS+ a"),
        (Leaf, ["", "a", "q"], 0, "LS- a q"),
        (Route, ["", "a", "q"], 3, "RS+ $G a q 3"),
        (Route, ["east", "a", "q"], 3, "LS+ east $G a q 3"),
        (Route, ["east", "a", ""], 0, "LS- east $G a"),
        (RouteLnoc, ["east", "a", ""], 1, "LS+ east $G a"),
        (RouteLnoc, ["east", "a", "q"], 0, "LS- $G a q"),
        (RoutePlain, ["east", "a", ""], 1, "RS+ $G a"),
    ];
    for (dialect, fields, weight, expected) in cases {
        let (mut sent, mut line) = (announcement(fields, weight), Vec::new());
        sent.write(dialect, &mut line);
        assert_eq!(line, format!("{expected}\r\n").as_bytes());
        sent.origin = if expected.contains("east") { sent.origin } else { b"" };
        let read = parse(&line, dialect, LIMITS);
        assert_eq!(read, Ok(Some((Operation::Interest(sent), line.len()))));
    }
}

#[test]
fn faults_keep_their_reasons() {
    let cases = [
        (Leaf, "\r\n", Fault::UnknownOperation),
        (Leaf, "RS+ $G a\r\n", Fault::UnknownOperation),
        (Route, "PUB a 0\r\n", Fault::UnknownOperation),
        (Leaf, "LMSG a 1\r\nxy\r\n", Fault::UnendedPayload),
        (Leaf, "LMSG a 21\r\n", Fault::PayloadTooLarge),
        (Leaf, "LMSG a\rb 0\r\n", Fault::BadSubject),
        (Leaf, "LMSG a\r\n", Fault::BadArguments),
        (Leaf, "LMSG a r q 1\r\n", Fault::BadArguments),
        (Leaf, "HMSG a 3 2\r\n", Fault::BadArguments),
        (Leaf, "LS+ a q\r\n", Fault::BadArguments),
        (Leaf, "LS+ a q 99999999999\r\n", Fault::BadArguments),
        (Route, "RS- $G a q 1\r\n", Fault::BadArguments),
        (Route, &"x".repeat(65_538), Fault::LineTooLong),
    ];
    for (dialect, text, fault) in cases {
        assert_eq!(parse(text.as_bytes(), dialect, LIMITS), Err(fault), "{text:.20?}");
    }
}

#[test]
fn the_fast_path_agrees_with_the_general_one() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut fast_hits = 0;
    for _ in 0..30_000 {
        let (dialect, verb) = random.choice([(Leaf, "LMSG"), (Route, "RMSG $G")]).unwrap();
        let (label, size) = ("é".repeat(random.usize(0..20)), random.usize(0..24));
        let text = format!("{verb} {label} {size}\r\n{}\r\nPING\r\n", "x".repeat(size));
        let mut bytes = text.into_bytes();
        for _ in 0..random.usize(0..3) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice(*b" \t\r\n\x0009a.|+\xff").unwrap();
        }
        fast_hits += usize::from(parse_plain_message(&bytes, dialect, LIMITS).is_some());
        let (fast, general) = (parse(&bytes, dialect, LIMITS), parse_any(&bytes, dialect, LIMITS));
        assert_eq!(fast, general, "{}", bytes.escape_ascii());
    }
    assert!(fast_hits > 6000);
}

#[test]
fn gossip_keeps_unknown_fields_and_an_empty_list_of_hubs() {
    let json = br#"{"server_id":"A","lnoc":true,"connect_urls":null,"leafnode_urls":[],"new":3}"#;
    let info = Info::parse(json).unwrap();
    assert_eq!(Dialect::of_route(&info), RouteLnoc);
    let sent: serde_json::Value = serde_json::from_slice(&info.line()[5..]).unwrap();
    assert_eq!(sent, serde_json::json!({"server_id":"A","lnoc":true,"leafnode_urls":[],"new":3}));
    assert_eq!(Info::parse(b"[]"), Err(Fault::BadJson));
}
