//! Holes that a second line or a request server fills, and holes that nothing does.

use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use labelcast::{Config, Engine};
use serde_json::json;

use crate::common::{Connection, PATIENCE, Server, Threads, mold, wait_until, with_network};
use crate::{expect_numbered, first_feed, listen, numbered, serve};

/// So long that no hole is given up, however slow the machine.
const FOR_EVER: &str = "gap_wait=60s";

struct RequestServer(UdpSocket);

impl RequestServer {
    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn option(&self) -> String {
        format!("rerequest={}", self.0.local_addr().unwrap())
    }

    /// The first number and the count of the next request, and who sent it.
    fn next(&self) -> Option<((u64, u16), SocketAddr)> {
        let mut bytes = [0; 64];
        let (length, asker) = self.0.recv_from(&mut bytes).ok()?;
        assert_eq!((length, &bytes[..10]), (20, &b"S         "[..]));
        let first = u64::from_be_bytes(bytes[10..18].try_into().unwrap());
        Some(((first, u16::from_be_bytes([bytes[18], bytes[19]])), asker))
    }

    fn unread(&self) -> Vec<(u64, u16)> {
        self.0.set_nonblocking(true).unwrap();
        std::iter::from_fn(|| self.next().map(|(wanted, _)| wanted)).collect()
    }
}

#[track_caller]
fn expect_gap(client: &mut Connection, first: u64, messages: u64) {
    let gap =
        json!({"cause": "gap", "feed": "f", "session": "S", "first": first, "messages": messages});
    assert_eq!(client.message().json(), gap);
}

#[test]
fn two_lines_fill_each_others_holes() {
    with_network(|network| {
        for threads in [Threads::Shared, Threads::Several] {
            let (a, b) = (network.group(), network.group());
            let url = a.url("mold", &format!("b={}&{FOR_EVER}", b.address()));
            let server = Server::start_on(threads, &["--feed", &url]);
            let mut client = listen(&server);
            a.send(numbered(1..=2));
            expect_numbered(&mut client, 1..=2);
            a.send(numbered(6..=300));
            server.wait_for_metric("feed_datagrams_total", 2);
            client.expect_nothing();
            b.send(numbered(1..=7));
            b.send(numbered(302..=302));
            a.send(numbered(301..=302));
            expect_numbered(&mut client, 3..=302);
            server.wait_for_metric("feed_repeats_total", 5);
            let b_line = first_feed(&server)["lines"][1].take();
            assert_eq!(b_line["address"], b.address().to_string());
            assert_eq!((&b_line["line"], &b_line["datagrams"]), (&json!("b"), &json!(2)));
        }
    });
}

#[test]
fn the_line_that_was_heard_first_is_read_first() {
    with_network(|network| {
        for idle in ["--idle=park", "--idle=spin"] {
            let (a, b) = (network.group(), network.group());
            let url = a.url("mold", &format!("name=f&b={}", b.address()));
            let server =
                Server::start_on(Threads::Shared, &["--feed", &url, idle, "--prefault-buffer=0"]);
            let mut client = listen(&server);
            a.send(numbered(1..=1));
            expect_numbered(&mut client, 1..=1);
            // The answer shows that the thread has polled since it read the A line.
            client.expect_nothing();

            server.process.pause();
            b.send(numbered(2..=2));
            a.send(mold::packet("T", 1, &["m next"]));
            server.process.signal(libc::SIGCONT);
            expect_numbered(&mut client, 2..=2);
            assert_eq!(client.message().json()["cause"], "reset");
            assert_eq!(client.message().line(), "m next");

            b.send(numbered(2..=4));
            expect_gap(&mut client, 3, 2);
        }
    });
}

#[test]
fn a_hole_is_asked_for_once_however_many_packets_follow() {
    with_network(|network| {
        let (group, requests) = (network.group(), RequestServer::new());
        let (server, mut client) =
            serve(&[group.url("mold", &format!("{}&{FOR_EVER}", requests.option()))]);
        let began = Instant::now();
        group.send(numbered(19_009_117..=19_009_117));
        for (number, datagrams) in (19_009_120..19_009_220).zip(2..) {
            group.send(numbered(number..=number));
            server.wait_for_metric("feed_datagrams_total", datagrams);
        }
        let (wanted, asker) = requests.next().unwrap();
        assert_eq!(wanted, (19_009_118, 2));
        requests.0.send_to(&numbered(19_009_118..=19_009_119), asker).unwrap();
        expect_numbered(&mut client, 19_009_117..=19_009_219);
        // A request times out after a second.
        assert!(requests.unread().len() as u64 <= began.elapsed().as_secs());
    });
}

#[test]
fn a_tail_that_heartbeats_reveal_is_fetched_a_part_at_a_time() {
    with_network(|network| {
        let (group, requests) = (network.group(), RequestServer::new());
        let (server, mut client) =
            serve(&[group.url("mold", &format!("{}&{FOR_EVER}", requests.option()))]);
        group.send(numbered(1..=1));
        group.send(mold::heartbeat("S", 502));
        for first in (2..502).step_by(30) {
            let mut asked = std::iter::from_fn(|| requests.next());
            let (wanted, asker) = asked.find(|(wanted, _)| wanted.0 >= first).unwrap();
            assert_eq!(wanted, (first, (502 - first) as u16));
            requests.0.send_to(&numbered(first..=501.min(first + 29)), asker).unwrap();
        }
        expect_numbered(&mut client, 1..=501);
        server.wait_for_metric("feed_recovered_total", 500);
    });
}

#[test]
fn only_the_request_server_can_reply() {
    with_network(|network| {
        let (group, requests) = (network.group(), RequestServer::new());
        let (server, mut client) =
            serve(&[group.url("mold", &format!("{}&{FOR_EVER}", requests.option()))]);
        group.send(mold::heartbeat("S", 1));
        group.send(numbered(2..=2));
        let (_, asker) = requests.next().unwrap();
        let stranger = UdpSocket::bind("127.0.0.2:0").unwrap();
        stranger.send_to(&mold::packet("S", 1, &["m stray"]), asker).unwrap();
        server.wait_for_metric("feed_malformed_total reason=\"stray_reply\"", 1);
        requests.0.send_to(&numbered(1..=1), asker).unwrap();
        expect_numbered(&mut client, 1..=2);
    });
}

#[test]
fn a_hole_that_nothing_fills_is_reported_without_more_traffic_and_then_all_sleeps() {
    with_network(|network| {
        let (a, b, requests) = (network.group(), network.group(), RequestServer::new());
        let options = format!("name=f&b={}&{}&gap_wait=400ms", b.address(), requests.option());
        let (server, mut client) = serve(&[a.url("mold", &options)]);
        let began = Instant::now();
        for line in [&a, &b] {
            line.send(numbered(1..=1));
            line.send(numbered(4..=5));
        }
        expect_numbered(&mut client, 1..=1);
        expect_gap(&mut client, 2, 2);
        assert!(began.elapsed() >= Duration::from_millis(400));
        expect_numbered(&mut client, 4..=5);
        b.send(numbered(2..=6));
        expect_numbered(&mut client, 6..=6);
        let asked = requests.unread();
        assert!(asked.len() <= 4 && asked.iter().all(|&wanted| wanted == (2, 2)), "{asked:?}");

        wait_until("no thread has run for half a second", || {
            let before = server.process.thread_status("voluntary_ctxt_switches");
            thread::sleep(Duration::from_millis(500));
            let is_asleep = |state: &String| state.starts_with('S');
            server.process.thread_status("voluntary_ctxt_switches") == before
                && server.process.thread_status("State").iter().all(is_asleep)
        });
    });
}

#[test]
fn a_stop_reports_the_holes_and_delivers_what_waited() {
    with_network(|network| {
        let group = network.group();
        let (server, mut client) = serve(&[group.url("mold", &format!("name=f&{FOR_EVER}"))]);
        group.send(numbered(1..=1));
        group.send(numbered(3..=3));
        server.wait_for_metric("feed_datagrams_total", 2);
        server.process.signal(libc::SIGTERM);
        expect_numbered(&mut client, 1..=1);
        expect_gap(&mut client, 2, 1);
        expect_numbered(&mut client, 3..=3);
    });
}

#[test]
fn a_reload_settles_the_holes_and_can_add_a_line() {
    with_network(|network| {
        let (a, b) = (network.group(), network.group());
        let config = |options: &str| {
            let feed = a.url("mold", &format!("name=f&{FOR_EVER}&{options}")).parse().unwrap();
            Config::new().listen("127.0.0.1:0".parse().unwrap()).feed(feed)
        };
        let engine = Engine::start(config("")).unwrap();
        let mut client = Connection::connect(engine.client_address().unwrap());
        client.subscribe("m", "1");
        client.subscribe("$LC.loss", "2");
        a.send(numbered(1..=1));
        a.send(numbered(3..=3));
        // This shows that the rest has been read. Being damaged, it replaces no session.
        let mut cut_short = mold::packet("T", 1, &["m other", "m cut"]);
        cut_short.pop();
        a.send(cut_short);
        expect_numbered(&mut client, 1..=1);
        assert_eq!(client.message().line(), "m other");

        engine.reload(config(&format!("b={}", b.address()))).unwrap();
        expect_gap(&mut client, 2, 1);
        expect_numbered(&mut client, 3..=3);
        assert_eq!(client.message().json()["session"], "T");
        b.send(numbered(1..=4));
        expect_numbered(&mut client, 4..=4);
    });
}
