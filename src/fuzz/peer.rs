//! The input is a digit that says what the other server is, and then all that it sends.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::node::{CONNECTION, LIMITS, Node, is_watched, piece_sizes};
use super::wire::{other_case, read_checked, read_output};
use crate::link::interest::{Effects, HeldInterest, Limits, Peer, Table};
use crate::link::wire::{self, Announcement, Connect, Dialect, Discard, Info, Operation};
use crate::link::{Identity, Imports, Session, granted_by};
use crate::remote::parser;
use crate::ring::Slot;
use crate::router::topology::Side;
use crate::router::{Message, frame};
use crate::sys::clock::Time;

const LINKS: [(Side, Dialect); 5] = [
    (Side::Down, Dialect::Leaf),
    (Side::Up, Dialect::Leaf),
    (Side::Route, Dialect::Route),
    (Side::Route, Dialect::RouteLnoc),
    (Side::Route, Dialect::RoutePlain),
];

/// 0 is a leaf, 1 a hub, 2 to 4 a route of each dialect, and 5 a server that has us for a client.
pub fn check(input: &[u8]) -> usize {
    let [kind, input @ ..] = input else { return 0 };
    match LINKS.get(usize::from(kind % 6)) {
        Some(&link) => check_link(&peer(link, "far"), input),
        None => check_server(input),
    }
}

fn peer((side, dialect): (Side, Dialect), cluster: &str) -> Peer {
    Peer { side, dialect, cluster: cluster.as_bytes().into(), isolate: false, takes_patterns: true }
}

/// A message that is written again is read the same.
fn check_server(input: &[u8]) -> usize {
    let other_case = other_case(input);
    let operations = read_checked(input, &other_case, parser::parse);
    for operation in &operations {
        let &parser::Operation::Message(read) = operation else { continue };
        let parser::Message { label, sid, reply, headers, payload } = read;
        let message =
            Message { reply: reply.unwrap_or_default(), headers, ..Message::plain(label, payload) };
        let mut written = Vec::new();
        frame::write_nats(&mut written, &message, sid.to_string().as_bytes(), true);
        assert_eq!(read_output(&written, parser::parse), [parser::Operation::Message(read)]);
        assert!(read.status().is_none_or(|(code, _)| code < 1000));
        assert!(read.header("Key").is_none_or(|value| !value.contains('\n')));
    }
    operations.len()
}

fn check_link(peer: &Peer, input: &[u8]) -> usize {
    let other_case = other_case(input);
    let operations =
        read_checked(input, &other_case, |bytes| wire::parse(bytes, peer.dialect, LIMITS));
    let (mut announcements, mut messages) = (Vec::new(), Vec::new());
    for operation in &operations {
        match *operation {
            Operation::Page(ref page) => _ = page.read(&"f S 1".parse().expect("it is one")),
            Operation::Values(ref page) => _ = page.read(|value, _| assert_ne!(value.label, b"")),
            Operation::Interest(announcement) => announcements.push(announcement),
            Operation::Message(delivery) => messages.push(delivery.message),
            Operation::Info(json) | Operation::Connect(json) => check_handshake(json),
            _ => {}
        }
    }
    check_interest(peer, &announcements);
    if !messages.is_empty() {
        check_routing(peer, input, &messages);
    }
    operations.len()
}

/// What is passed on as gossip means the same.
fn check_handshake(json: &[u8]) {
    let known = |info| Info { other: serde_json::Map::new(), ..info };
    if let Ok(info) = Info::parse(json) {
        granted_by(&info);
        assert_eq!(Info::parse(&info.line()["INFO".len()..]).map(known), Ok(known(info)));
    }
    if let Ok(connect) = Connect::parse(json) {
        assert!(Connect::parse(&connect.line()["CONNECT".len()..]) == Ok(connect));
    }
}

/// However the bytes are split, others get the same messages, and only ones that were sent.
fn check_routing(peer: &Peer, input: &[u8], sent: &[Message<'_>]) {
    let [whole, pieces] = piece_sizes(input).map(|piece_bytes| {
        let (mut node, mut session) = (
            Node::new(),
            Session::new(
                CONNECTION,
                peer,
                Identity { takes_positions: true, ..Identity::default() },
                LIMITS,
            ),
        );
        let mut imports = Imports::new(node.routing.clone(), Arc::default());
        node.receive(input, piece_bytes, |node, bytes| {
            let outcome = node.route(|router, replies| {
                let outcome = session.handle_bytes(bytes, (router, &mut imports), replies);
                (0..8).for_each(|_| imports.step(router, Time::now()));
                outcome
            });
            if session.take_events().is_some() {
                session.applied();
            }
            outcome
        });
        node
    });
    assert_eq!(whole.written_to(CONNECTION), pieces.written_to(CONNECTION));
    assert_eq!(whole.seen_by_client(), pieces.seen_by_client());
    assert_eq!(whole.seen_by_route(), pieces.seen_by_route());

    // `sent` ends at the first fault, and a session reads past some.
    if has_discard(peer, input) {
        return;
    }
    let watched = sent.iter().filter(|message| is_watched(message.label));
    let (mut for_client, mut for_route) = (watched.clone(), watched);
    // A stream's delivery is shown to a client under another label.
    let is_shown = |seen: &Message<'_>| for_client.any(|sent| sent.payload == seen.payload);
    assert!(whole.seen_by_client().iter().all(is_shown));
    assert!(whole.seen_by_route().iter().all(|seen| for_route.any(|sent| sent == seen)));
}

fn has_discard(peer: &Peer, mut input: &[u8]) -> bool {
    loop {
        match wire::parse(input, peer.dialect, LIMITS) {
            Ok(Some((_, length))) => input = &input[length..],
            Ok(None) => return false,
            Err(fault) => return Discard::after(fault, input).is_some(),
        }
    }
}

/// What a link of each kind has been told of, and not told to forget.
#[derive(Clone, Debug, Default, PartialEq)]
struct Bystanders([BTreeSet<[Vec<u8>; 3]>; LINKS.len()]);

impl Effects for Bystanders {
    fn announce(
        &mut self,
        link: Slot,
        announcement: Announcement<'_>,
        written: Dialect,
        begins: bool,
    ) {
        let Some(&(_, dialect)) = LINKS.get(link as usize) else { return };
        let mut line = Vec::new();
        announcement.write(written, &mut line);
        let said = read_output(&line, |bytes| wire::parse(bytes, dialect, LIMITS));
        let [Operation::Interest(Announcement { origin, subject, queue, weight })] = said[..]
        else {
            panic!("{said:?}")
        };
        let origin = if dialect == Dialect::Route { origin } else { b"" };
        let (entries, key) = (&mut self.0[link as usize], [origin, subject, queue].map(Vec::from));
        match weight {
            0 => assert!(entries.remove(&key), "{said:?} was never announced"),
            _ => assert_eq!(entries.insert(key), begins, "{said:?}"),
        }
    }

    fn hold(&mut self, _: Slot, _: HeldInterest<'_>) -> bool {
        true
    }
}

/// Other links hear of a peer's interest in lines that they can read, and it all ends with the peer.
fn check_interest(far: &Peer, announcements: &[Announcement<'_>]) {
    const FAR: Slot = LINKS.len() as Slot;
    let limits = Limits { exact: 8, all: 16, widened: 16 };
    let (mut table, mut bystanders) = (Table::new("own", limits), Bystanders::default());
    for (id, link) in (0..).zip(LINKS) {
        table.join(id, peer(link, "near"), &mut bystanders);
    }
    let before = bystanders.clone();
    table.join(FAR, far.clone(), &mut bystanders);
    for &announcement in announcements {
        let mut line = Vec::new();
        announcement.write(far.dialect, &mut line);
        let reread = read_output(&line, |bytes| wire::parse(bytes, far.dialect, LIMITS));
        let [Operation::Interest(reread)] = reread[..] else { panic!("{reread:?}") };
        // Not every dialect has an origin on every line.
        assert_eq!(Announcement { origin: announcement.origin, ..reread }, announcement);
        if table.receive(FAR, announcement, &mut bystanders).is_err() {
            break;
        }
    }
    assert!((0..).zip(&bystanders.0).all(|(id, entries)| table.announced_to(id) == entries.len()));
    table.leave(FAR, &mut bystanders);
    assert_eq!(bystanders, before);
}
