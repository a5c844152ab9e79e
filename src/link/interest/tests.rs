use std::collections::BTreeMap;

use super::*;
use crate::label::Pattern;

const NEW: Slot = 0;
const OLD: Slot = 1;
const EAST: Slot = 2;
const WEST: Slot = 3;
const HUB: Slot = 4;

#[derive(Default)]
struct Log {
    lines: BTreeMap<Slot, Vec<String>>,
    weights: BTreeMap<u64, u32>,
}

impl Effects for Log {
    fn announce(&mut self, link: Slot, announcement: Announcement<'_>, dialect: Dialect, _: bool) {
        let mut line = Vec::new();
        announcement.write(dialect, &mut line);
        self.lines.entry(link).or_default().push(str::from_utf8(&line).unwrap().trim().into());
    }

    fn hold(&mut self, _: Slot, held: HeldInterest<'_>) -> bool {
        assert!(self.weights.insert(held.id, held.weight).is_some() || held.weight > 0);
        self.weights.retain(|_, weight| *weight > 0);
        true
    }
}

fn peer(link: Slot) -> Peer {
    let (side, dialect, cluster) = match link {
        NEW => (Side::Route, Dialect::Route, ""),
        OLD => (Side::Route, Dialect::RouteLnoc, ""),
        EAST => (Side::Down, Dialect::Leaf, "east"),
        WEST => (Side::Down, Dialect::Leaf, "west"),
        _ => (Side::Up, Dialect::Leaf, "hub"),
    };
    Peer {
        side,
        dialect,
        cluster: cluster.as_bytes().into(),
        isolate: false,
        takes_patterns: false,
    }
}

/// A server with one link of each kind.
struct Server(Table, Log);

impl Server {
    fn new() -> Self {
        let mut table = Table::new("me", Limits { exact: 3, all: 6, widened: 6 });
        (NEW..=HUB).for_each(|link| table.join(link, peer(link), &mut Log::default()));
        Self(table, Log::default())
    }

    fn try_receive(&mut self, link: Slot, line: &str) -> Result<Outcome, Loop> {
        let line = format!("{line}\r\n");
        let announcement = parse_announcement(line.as_bytes(), peer(link).dialect).unwrap();
        self.0.receive(link, announcement, &mut self.1)
    }

    /// Returns what is then announced to each link.
    fn receive(&mut self, link: Slot, line: &str) -> [String; 5] {
        self.try_receive(link, line).unwrap();
        self.announced()
    }

    fn local(&mut self, begins: bool, pattern: &str, queue: &str) -> [String; 5] {
        let pattern = Pattern::parse(pattern).unwrap();
        self.0.change_local(pattern.alternatives(), queue.as_bytes(), begins, &mut self.1);
        self.announced()
    }

    fn announced(&mut self) -> [String; 5] {
        [NEW, OLD, EAST, WEST, HUB]
            .map(|link| self.1.lines.remove(&link).unwrap_or_default().join(", "))
    }
}

#[test]
fn interest_goes_where_its_messages_can_come_from() {
    let mut server = Server::new();
    assert_eq!(server.local(true, "a", ""), ["RS+ $G a", "RS+ $G a", "LS+ a", "LS+ a", "LS+ a"]);
    assert_eq!(server.receive(NEW, "RS+ $G b"), ["", "", "LS+ b", "LS+ b", ""]);
    assert_eq!(server.receive(NEW, "LS+ east $G c"), ["", "", "", "LS+ c", ""]);
    let routed = "LS+ east $G d";
    assert_eq!(server.receive(EAST, "LS+ d"), [routed, routed, "", "LS+ d", "LS+ d"]);
    assert_eq!(server.receive(HUB, "LS+ e"), ["", "", "LS+ e", "LS+ e", ""]);
    server.0.leave(EAST, &mut server.1);
    assert_eq!(server.announced(), ["LS- east $G d", "LS- $G d", "", "LS- d", "LS- d"]);
}

#[test]
fn a_peers_client_and_its_leaf_are_one_entry_only_without_lnocu() {
    let mut server = Server::new();
    for link in [NEW, OLD] {
        server.receive(link, "LS+ east $G a");
        server.receive(link, "RS+ $G a");
    }
    assert_eq!((server.0.held_by(NEW), server.0.held_by(OLD)), (2, 1));
    assert_eq!(server.receive(NEW, "RS- $G a"), ["", "", "LS- a", "", ""]);
    assert_eq!(server.receive(NEW, "LS- east $G a"), [""; 5]);
    assert_eq!(server.receive(OLD, "LS-  $G a"), ["", "", "", "LS- a", ""]);
    assert!(server.1.weights.is_empty());
}

#[test]
fn an_old_peer_keeps_its_entry_until_the_last_holder_goes() {
    let mut server = Server::new();
    assert_eq!(server.receive(EAST, "LS+ a q 2")[..2], ["LS+ east $G a q 2"; 2]);
    assert_eq!(server.local(true, "a", "q")[..2], ["RS+ $G a q 1", "RS- $G a q, RS+ $G a q 3"]);
    assert_eq!(server.local(false, "a", "q")[..2], ["RS- $G a q", "RS+ $G a q 2"]);
    assert_eq!(server.receive(EAST, "LS- a q")[..2], ["LS- east $G a q", "RS- $G a q"]);
}

#[test]
fn a_link_that_joins_is_told_everything_but_its_own() {
    let mut server = Server::new();
    server.receive(EAST, "LS+ a q 2");
    server.receive(NEW, "LS+ west $G a q 4");
    server.local(true, "a", "q");
    [WEST, NEW, OLD].into_iter().for_each(|link| {
        server.1.lines.remove(&link);
        server.0.join(link, peer(link), &mut server.1);
    });
    let [new, old, _, west, _] = server.announced();
    assert_eq!([new, old], ["RS+ $G a q 1, LS+ east $G a q 2", "RS+ $G a q 3"]);
    assert_eq!(west, "LS+ $LDS.me, LS+ a q 3");
    assert_eq!(server.0.announced_to(NEW), 2);
}

#[test]
fn patterns_that_widen_alike_are_counted() {
    let mut server = Server::new();
    assert_eq!(server.local(true, "a.x*", "")[HUB as usize], "LS+ a.*");
    assert_eq!(server.local(true, "a.y?", ""), [""; 5]);
    assert_eq!(server.local(false, "a.x*", ""), [""; 5]);
    assert_eq!(server.local(false, "a.y?", "")[HUB as usize], "LS- a.*");
}

#[test]
fn queue_members_are_exact_for_a_labelcast_and_widened_for_the_rest() {
    let mut server = Server::new();
    for link in [EAST, HUB] {
        server.0.join(link, Peer { takes_patterns: true, ..peer(link) }, &mut Log::default());
    }
    let announced = server.local(true, "a.x*", "q");
    assert_eq!(announced[3..], ["LS+ a.* q 1", "LS+ $LC.match.a.x* q 1"]);
    let announced = server.receive(EAST, "LS+ $LC.match.a.y? q 2");
    assert_eq!(announced[3..], ["LS+ a.* q 3", "LS+ $LC.match.a.y? q 2"]);
    assert_eq!(server.receive(WEST, "LS+ a.* q 4")[HUB as usize], "LS+ a.* q 4");
    server.0.leave(EAST, &mut server.1);
    assert_eq!(server.announced()[3..], ["LS+ a.* q 1", "LS- $LC.match.a.y? q"]);

    assert_eq!(server.receive(WEST, "LS+ $LC.match.b q 1"), [""; 5]);
    for line in ["LS+ $LC.match.b", "LS+ $LC.match.$LC.loss q 1", "LS+ $LC.match.[ q 1"] {
        assert_eq!(server.receive(HUB, line), [""; 5], "{line}");
    }
}

#[test]
fn an_old_peer_has_a_stand_in_while_its_entry_gives_up_an_origin() {
    let mut server = Server::new();
    server.receive(EAST, "LS+ a");
    let lines = "RS+ $G a $LC.stand-in 1, RS- $G a, RS+ $G a, RS- $G a $LC.stand-in";
    assert_eq!(server.local(true, "a", "")[OLD as usize], lines);
}

#[test]
fn an_isolated_leaf_hears_nothing_of_other_leaves() {
    let mut server = Server::new();
    server.0.join(WEST, Peer { isolate: true, ..peer(WEST) }, &mut Log::default());
    assert_eq!(server.receive(EAST, "LS+ a q 2")[WEST as usize], "");
    assert_eq!(server.receive(NEW, "LS+ north $G a q 4")[WEST as usize], "");
    assert_eq!(server.receive(NEW, "RS+ $G a q 8")[WEST as usize], "LS+ a q 8");
}

#[test]
fn jetstream_stays_off_leaf_links_and_control_subjects_off_all() {
    let mut server = Server::new();
    let routed = "RS+ $G $JS.API.INFO";
    assert_eq!(server.local(true, "$JS.API.INFO", ""), [routed, routed, "", "", ""]);
    assert_eq!(server.receive(HUB, "LS+ $JS.API.>"), [""; 5]);
    assert_eq!(server.local(true, "$LC.x", ""), [""; 5]);
    assert_eq!(server.local(true, "$LDS.hub", ""), [""; 5]);
    assert_eq!(server.receive(EAST, "LS+ a..b"), [""; 5]);
}

#[test]
fn a_loop_is_refused() {
    let mut server = Server::new();
    assert_eq!(server.receive(NEW, "LS+ east $G $LDS.x"), ["", "", "", "LS+ $LDS.x", "LS+ $LDS.x"]);
    assert_eq!(server.try_receive(EAST, "LS+ $LDS.me"), Err(Loop));
}

#[test]
fn excess_is_widened_for_as_long_as_any_of_it_lasts() {
    let mut server = Server::new();
    let mut hub_receives = |line: &str| server.receive(WEST, line)[HUB as usize].clone();
    for subject in ["a", "b", "c"] {
        hub_receives(&format!("LS+ {subject}"));
    }
    for (line, announced) in [
        ("LS+ px.a", "LS+ px.>"),
        ("LS+ px.b", ""),
        ("LS+ px.b", ""),
        ("LS+ d", "LS+ *"),
        ("LS+ px.c q 2", "LS+ px.c q 2"),
        ("LS+ $LDS.west", "LS+ $LDS.west"),
        ("LS- px.never", ""),
        ("LS- px.a", ""),
        ("LS- px.b", "LS- px.>"),
    ] {
        assert_eq!(hub_receives(line), announced, "{line}");
    }
    assert_eq!(server.try_receive(WEST, "LS+ e q 1"), Ok(Outcome::Accepted));
    assert_eq!(server.try_receive(WEST, "LS+ f q 1"), Ok(Outcome::NoRoom));
    server.0.leave(WEST, &mut server.1);
    assert_eq!(server.0.announced_to(HUB), 1);
}

#[test]
fn excess_that_is_too_much_to_remember_stays_covered() {
    let mut server = Server::new();
    for verb in ["LS+", "LS-"] {
        (0..10).for_each(|number| _ = server.receive(WEST, &format!("{verb} px.{number}")));
    }
    assert_eq!((server.0.held_by(WEST), server.1.weights.len()), (1, 1));
}

#[test]
fn a_full_peer_is_told_of_everything_until_the_entries_fit() {
    let mut server = Server::new();
    server.local(true, "a", "q");
    for subject in ["b", "c", "d", "e", "f"] {
        server.local(true, subject, "");
    }
    server.0.peer_is_full(HUB, &mut server.1);
    let announced = &server.announced()[HUB as usize];
    assert!(
        announced.starts_with("LS- $LDS.me, LS+ >, LS- ") && announced.ends_with("LS+ a q 1"),
        "{announced}"
    );
    assert_eq!(announced.matches("LS- ").count(), 6);
    for subject in ["b", "c", "d"] {
        assert_eq!(server.local(false, subject, "")[HUB as usize], "");
    }
    assert_eq!(server.local(false, "e", "")[HUB as usize], "LS+ f, LS+ $LDS.me, LS- >");
}
