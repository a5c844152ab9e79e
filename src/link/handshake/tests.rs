//! A dialling and an accepting handshake, joined in memory.

use super::*;
use crate::auth::{Identity, Login, Outcome};
use crate::net::Endpoint;

const PORTS: [Port; 2] = [Port::Cluster, Port::Leaf];
/// The first line that a worker sends, once its end has joined.
const FIRST_LINE: &[u8] = b"PONG\r\n";

fn server(id: &str, cluster: &str) -> Arc<LocalServer> {
    let (id, name, cluster) = (id.to_owned(), format!("{id}-name"), cluster.to_owned());
    Arc::new(LocalServer { id, name, cluster, link_payload_bytes: 1024, feeds: Arc::default() })
}

fn info(server: &LocalServer, port: Port) -> Info {
    Info {
        server_id: server.id.clone(),
        server_name: server.name.clone(),
        cluster: server.cluster.clone(),
        client_id: (port == Port::Leaf).into(),
        leafnode_urls: Some(Vec::new()),
        auth_required: true,
        ..Info::default()
    }
}

/// A handshake, with what an agent would do for it.
struct End {
    handshake: Handshake,
    sent: Vec<u8>,
    /// How much of that the other end has been given.
    delivered: usize,
    /// Where in it TLS began.
    tls_from: Option<usize>,
    timeout: Option<Duration>,
    outcome: Option<Result<(), Failure>>,
}

impl End {
    fn new(handshake: Handshake) -> Self {
        let mut end = Self {
            handshake,
            sent: Vec::new(),
            delivered: 0,
            tls_from: None,
            timeout: None,
            outcome: None,
        };
        end.receive(b"");
        end
    }

    /// Server A.
    fn dialling(port: Port, cluster: &str, url: &str) -> Self {
        let peer: Endpoint = url.parse().unwrap();
        let mut handshake = Handshake::dial(server("A", cluster), port, &peer);
        handshake.handle_connected();
        Self::new(handshake)
    }

    /// It admits the user `u` with the password `secret`.
    fn accepting(port: Port, id: &str, cluster: &str, tls_required: bool) -> Self {
        let local = server(id, cluster);
        let greeting = Info { tls_required, ..info(&local, port) };
        Self::new(Handshake::accept(local, port, &greeting, false))
    }

    fn receive(&mut self, bytes: &[u8]) {
        self.handshake.input.extend_from_slice(bytes);
        if self.outcome.is_none()
            && let Err(failure) = self.act()
        {
            self.sent.extend(failure.reply_line());
            self.outcome = Some(Err(failure));
        }
    }

    fn act(&mut self) -> Result<(), Failure> {
        let handshake = &mut self.handshake;
        while let Some(action) = handshake.poll_action()? {
            match action {
                Action::Send(lines) => self.sent.extend(lines),
                Action::StartTls => self.tls_from = Some(self.sent.len()),
                Action::SendConnect => {
                    let own_info = info(&handshake.local, Port::Cluster);
                    handshake
                        .send_connect((handshake.port == Port::Cluster).then_some(&own_info))?;
                }
                Action::Authenticate => {
                    let is_right = handshake.login() == Login::new(Some("u"), Some("secret"), None);
                    handshake.handle_outcome(if is_right {
                        Outcome::Admitted(Identity::User("u".to_owned()))
                    } else {
                        Outcome::Refused
                    })?;
                }
                Action::SetTimeout(timeout) => self.timeout = Some(timeout),
                Action::Join => {
                    self.sent.extend(FIRST_LINE);
                    self.outcome = Some(Ok(()));
                }
            }
        }
        Ok(())
    }

    fn cause(&self) -> &str {
        match &self.outcome {
            Some(Err(Failure::Refused { cause, .. })) => cause,
            outcome => panic!("it was not refused: {outcome:?}"),
        }
    }

    /// Gives `other` the next piece of its output. Returns false if there is none.
    fn deliver(&mut self, other: &mut Self, is_cut: impl Fn(usize) -> bool) -> bool {
        let (start, sent) = (self.delivered, self.sent.len());
        self.delivered = (start + 1..sent).find(|&at| is_cut(at)).unwrap_or(sent);
        other.receive(&self.sent[start..self.delivered]);
        start < sent
    }
}

/// Checks the two ends after each way of cutting their output: in two at each byte, and into bytes.
fn at_every_cut(ends: impl Fn() -> (End, End), check: impl Fn(&End, &End)) {
    let converse = |is_cut: &dyn Fn(usize) -> bool| {
        let (mut dialling, mut accepting) = ends();
        while accepting.deliver(&mut dialling, is_cut) | dialling.deliver(&mut accepting, is_cut) {}
        check(&dialling, &accepting);
        dialling.sent.len().max(accepting.sent.len())
    };
    for cut in 0..converse(&|_| true) {
        converse(&|at| at == cut);
    }
}

/// A route is between members of one cluster, and a leaf link between two.
fn fitting_cluster(port: Port) -> &'static str {
    if port == Port::Cluster { "east" } else { "hub" }
}

#[test]
fn both_ends_join_and_know_each_other_and_keep_what_follows() {
    for (port, has_tls) in PORTS.into_iter().flat_map(|port| [(port, false), (port, true)]) {
        let url = if has_tls { "tls://u:secret@b" } else { "nats://u:secret@b" };
        let cluster = fitting_cluster(port);
        let ends =
            || (End::dialling(port, "east", url), End::accepting(port, "B", cluster, has_tls));
        at_every_cut(ends, |dialling, accepting| {
            assert_eq!([&dialling.outcome, &accepting.outcome], [&Some(Ok(())); 2]);
            let [a, b] = [accepting, dialling].map(|end| &end.handshake.info);
            assert_eq!([&a.server_id, &a.server_name, &a.cluster], ["A", "A-name", "east"]);
            assert_eq!([&b.server_id, &b.server_name, &b.cluster], ["B", "B-name", cluster]);
            assert_eq!(dialling.handshake.input, FIRST_LINE);
            assert_eq!(accepting.handshake.input, [nats::PING, FIRST_LINE].concat());

            // Only a hub's greeting goes in the clear.
            let greeting_bytes = accepting.sent.len() - FIRST_LINE.len();
            let clear_bytes = if port == Port::Leaf { greeting_bytes } else { 0 };
            assert_eq!(accepting.tls_from, has_tls.then_some(clear_bytes));
            assert_eq!(dialling.tls_from, has_tls.then_some(0));
        });
    }
}

#[test]
fn a_refused_dialler_is_told_why() {
    for (port, url, cluster, cause, reply) in [
        (Port::Cluster, "u:wrong@b", "east", "missing or wrong", "Authorization Violation"),
        (Port::Leaf, "u:wrong@b", "hub", "missing or wrong", "Authorization Violation"),
        (Port::Leaf, "b", "hub", "missing or wrong", "Authorization Violation"),
        (Port::Leaf, "u:secret@b", "east", r#"named "east" too"#, "has same cluster name"),
        // A greeting without a cluster's name leaves the check to the end that accepts.
        (Port::Cluster, "u:secret@b", "", r#"its cluster is "east""#, "name does not match"),
    ] {
        let ends = || (End::dialling(port, "east", url), End::accepting(port, "B", cluster, false));
        at_every_cut(ends, |dialling, accepting| {
            assert!(accepting.cause().contains(cause), "{}", accepting.cause());
            assert!(dialling.cause().contains(reply), "{}", dialling.cause());
        });
    }
}

#[test]
fn a_dialler_sends_nothing_to_a_peer_that_will_not_do() {
    let (route, leaf) = (Port::Cluster, Port::Leaf);
    for ((port, url), (listener, id, cluster), cause) in [
        ((route, "u:secret@b"), (route, "B", "west"), r#"is "west" and this one is "east""#),
        ((route, "u:secret@b"), (leaf, "B", "east"), "no route port"),
        ((leaf, "u:secret@b"), (route, "B", "hub"), "no leaf port"),
        ((leaf, "u:secret@b"), (leaf, "A", "east"), "this server itself"),
        ((leaf, "tls://u:secret@b"), (leaf, "B", "hub"), "does not offer TLS"),
    ] {
        let ends =
            || (End::dialling(port, "east", url), End::accepting(listener, id, cluster, false));
        at_every_cut(ends, |dialling, _| {
            assert!(dialling.cause().contains(cause), "{}", dialling.cause());
            assert_eq!(dialling.sent, b"");
        });
    }
}

#[test]
fn a_route_to_ourselves_is_recognised() {
    let port = Port::Cluster;
    let ends = || (End::dialling(port, "east", "a"), End::accepting(port, "A", "east", false));
    at_every_cut(ends, |dialling, _| assert_eq!(dialling.outcome, Some(Err(Failure::Ourselves))));
}

#[test]
fn a_client_is_sent_to_its_own_port() {
    for port in PORTS {
        let mut accepting = End::accepting(port, "B", "east", false);
        accepting.receive(b"CONNECT {\"lang\":\"go\"}\r\n");
        assert!(accepting.sent.ends_with(b"-ERR 'attempted to connect to wrong port'\r\n"));
    }
}

#[test]
fn a_hub_that_requires_tls_gets_it_and_nothing_clear_passes_for_its_ack() {
    let hub = End::accepting(Port::Leaf, "B", "hub", true);
    let mut leaf = End::dialling(Port::Leaf, "east", "nats://u:secret@b");
    leaf.receive(&[&hub.sent, FIRST_LINE].concat());
    assert_eq!((leaf.tls_from, leaf.outcome), (Some(0), None));
}

#[test]
fn silence_is_an_ack_only_from_a_peer_that_has_nothing_to_check() {
    for auth_required in [false, true] {
        let mut dialling = End::dialling(Port::Cluster, "east", "b");
        let greeting = Info { auth_required, ..info(&server("B", "east"), Port::Cluster) };
        dialling.receive(&greeting.line());
        assert_eq!(dialling.timeout.is_none(), auth_required);
        assert_eq!(dialling.handshake.handle_timeout().is_err(), auth_required);
        assert_eq!(dialling.handshake.poll_action(), Ok((!auth_required).then_some(Action::Join)));
    }
}
