//! The input is all that one client sends: `CONNECT`, subscriptions, publishes and tagged requests.

use super::cut;
use super::node::{CONNECTION, LIMITS, Node, is_watched, piece_sizes};
use super::wire::{Parsed, other_case, read_checked, read_output};
use crate::client::{Replies, Session, Stop};
use crate::nats::{self, Hello, Operation};
use crate::net::Peer;
use crate::router::Message;

/// However the bytes are split, the client is told the same, in sound frames. What it publishes
/// reaches another client and a route unchanged.
pub fn check(input: &[u8]) -> usize {
    let other_case = other_case(input);
    let operations = read_checked(input, &other_case, |bytes| nats::parse(bytes, LIMITS));
    for operation in &operations {
        if let Operation::Connect { json } = operation {
            assert!(Hello::parse(json).is_err() || json.trim_ascii().starts_with(b"{"));
        }
    }

    let [(whole, ending), (pieces, other_ending)] =
        piece_sizes(input).map(|piece_bytes| converse(input, piece_bytes));
    assert_eq!(ending, other_ending);
    assert_eq!(told(&whole), told(&pieces));

    let taken = read_output(&input[..ending.0], |bytes| nats::parse(bytes, LIMITS));
    let published = taken.iter().filter_map(|operation| match operation {
        Operation::Publish { message, .. } => Some(*message).filter(is_routed),
        _ => None,
    });
    let published: Vec<_> = published.collect();
    for node in [&whole, &pieces] {
        assert_eq!(node.seen_by_client(), published);
        assert_eq!(node.seen_by_route(), published);
    }
    taken.len()
}

fn converse(input: &[u8], piece_bytes: usize) -> (Node, (usize, Stop)) {
    let (mut node, mut session) =
        (Node::new(), Session::new(CONNECTION, Peer::Local { pid: 1 }, LIMITS, Default::default()));
    let ending = node.receive(input, piece_bytes, |node, bytes| {
        let outcome = node.route(|router, replies| session.handle_bytes(bytes, router, replies));
        if let Some(changes) = session.take_changes() {
            for change in changes {
                let mut replies = Replies::default();
                _ = change.apply(&mut node.registry, CONNECTION, &mut replies);
                node.put_in_force(replies);
            }
            session.applied();
        }
        outcome
    });
    node.registry.depart(CONNECTION);
    assert_eq!(node.registry.patterns(), 2, "only the watchers' are left");
    (node, ending)
}

fn is_routed(message: &Message<'_>) -> bool {
    let extends = |prefix: &[u8]| message.reply.starts_with(prefix) && message.reply != prefix;
    let is_refused =
        message.reply.starts_with(b"_R_.") || extends(b"$JS.ACK.") || extends(b"_GR_.");
    is_watched(message.label) && !is_refused
}

/// The lines that the client got, in order. Messages are left out: those that nobody took are
/// answered later in a batch than alone, and a queue group draws its member at random.
fn told(node: &Node) -> Vec<&[u8]> {
    read_output(node.written_to(CONNECTION), frame).into_iter().flatten().collect()
}

/// The project's own client takes only numbers for sids, and a server must take any text.
fn frame(output: &[u8]) -> Parsed<Option<&[u8]>, &'static str> {
    let (line, rest) = cut(output, b'\n');
    let text = line.strip_suffix(b"\r").filter(|text| !text.contains(&b'\r')).ok_or("line end")?;
    let fields: Vec<_> = text.split(|&byte| byte == b' ').collect();
    match (fields[0], fields.len()) {
        (b"+OK" | b"PONG", 1) | (b"-ERR", 2..) => Ok(Some((Some(text), line.len() + 1))),
        (b"MSG", 4..=5) | (b"HMSG", 5..=6) => {
            let digits = String::from_utf8_lossy(fields[fields.len() - 1]);
            let size: usize = digits.parse().or(Err("size"))?;
            let is_ended = rest.get(size..size + 2) == Some(b"\r\n");
            is_ended.then_some(Some((None, line.len() + 1 + size + 2))).ok_or("payload")
        }
        _ => Err("verb or fields"),
    }
}
