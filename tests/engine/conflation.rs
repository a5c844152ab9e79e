//! Clients that want only the newest message of each label.

use std::collections::HashMap;
use std::io::Write;

use socket2::SockRef;

use crate::common::{Connection, Frame, Server, Threads, mold, wait_until, with_network};

on_both_layouts!(
    a_stalled_client_gets_the_newest_of_each_label,
    a_label_that_changed_once_outlasts_a_busy_one,
    a_client_that_keeps_up_gets_everything,
    requests_are_never_conflated,
    past_the_buffer_new_labels_are_dropped,
    the_total_buffer_takes_the_table_too,
    a_gap_keeps_its_place,
    a_client_that_leaves_frees_its_table,
);

/// Enough messages of a kilobyte to fill both ends of a socket.
const FLOOD: u64 = 12_000;

/// Checks that each label's numbers rise, and that all arrive in the order of publication.
struct Viewer {
    connection: Connection,
    newest: HashMap<String, u64>,
    last: Option<u64>,
    delivered: u64,
    reported: HashMap<String, u64>,
}

impl Viewer {
    fn connect(server: &Server) -> Self {
        let mut connection = server.connect();
        SockRef::from(connection.stream()).set_recv_buffer_size(128 << 10).unwrap();
        connection.subscribe("n.*", "1");
        connection.subscribe("$LC.loss.conflate", "2");
        let (newest, reported) = Default::default();
        Self { connection, newest, last: None, delivered: 0, reported }
    }

    fn reported(&self, cause: &str) -> u64 {
        self.reported.get(cause).copied().unwrap_or(0)
    }

    /// Reads all that is queued, which with its notices must account for `sent` messages.
    #[track_caller]
    fn settle(&mut self, sent: u64) {
        for message in self.connection.drain() {
            if message.subject == "$LC.loss" {
                let notice = message.json();
                let cause = notice["cause"].as_str().unwrap().to_owned();
                *self.reported.entry(cause).or_default() += notice["messages"].as_u64().unwrap();
                continue;
            }
            let number: u64 = message.text().trim_end().parse().unwrap();
            assert!(self.last.replace(number) < Some(number), "{number} came late");
            self.newest.insert(message.subject, number);
            self.delivered += 1;
        }
        assert_eq!(self.delivered + self.reported("conflated") + self.reported("slow"), sent);
    }
}

/// Returns once they have been routed. `subject` may add a reply subject.
fn publish(server: &Server, numbers: std::ops::Range<u64>, subject: impl Fn(u64) -> String) {
    let (mut publisher, mut input) = (server.connect(), Vec::new());
    for number in numbers {
        write!(input, "PUB {} 1000\r\n{number:<1000}\r\n", subject(number)).unwrap();
    }
    publisher.send(input);
    publisher.expect_nothing();
}

fn a_stalled_client_gets_the_newest_of_each_label(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=1MiB"]);
    let mut viewer = Viewer::connect(&server);
    for round in 1..=2 {
        let sent = round * FLOOD;
        publish(&server, sent - FLOOD..sent, |number| format!("n.{}", number % 100));
        viewer.settle(sent);
        let newest = (sent - 100..sent).map(|number| (format!("n.{}", number % 100), number));
        assert_eq!(viewer.newest, newest.collect());
    }
    assert!(viewer.reported("conflated") > 0);
    assert_eq!(viewer.reported("slow"), 0);
    server.wait_for_metric("deliveries_conflated_total", viewer.reported("conflated"));
    server.wait_for_metric("deliveries_total", viewer.delivered);
    server.wait_for_metric("buffered_bytes", 0);
}

fn a_label_that_changed_once_outlasts_a_busy_one(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=1MiB"]);
    let mut viewer = Viewer::connect(&server);
    publish(&server, 0..2 * FLOOD, |number| if number == FLOOD { "n.b" } else { "n.a" }.to_owned());
    viewer.settle(2 * FLOOD);
    assert_eq!([viewer.newest["n.a"], viewer.newest["n.b"]], [2 * FLOOD - 1, FLOOD]);
    assert!(viewer.reported("conflated") > FLOOD);
}

fn a_client_that_keeps_up_gets_everything(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut viewer = Viewer::connect(&server);
    for sent in (10..=200).step_by(10) {
        publish(&server, sent - 10..sent, |_| "n.a".to_owned());
        viewer.settle(sent);
    }
    assert_eq!(viewer.delivered, 200);
}

fn requests_are_never_conflated(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut viewer = Viewer::connect(&server);
    publish(&server, 0..FLOOD, |_| "n.a inbox".to_owned());
    viewer.settle(FLOOD);
    assert_eq!(viewer.delivered, FLOOD);
}

fn past_the_buffer_new_labels_are_dropped(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=1MiB"]);
    let mut viewer = Viewer::connect(&server);
    let subject = |number| if number % 2 == 1 { "n.hot".to_owned() } else { format!("n.{number}") };
    publish(&server, 0..2 * FLOOD, subject);
    // The publisher is not paced, so it may have been ahead of the viewer's worker.
    wait_until("only the table is left", || server.metric("buffered_bytes") < 3 << 20);
    viewer.settle(2 * FLOOD);
    assert_eq!(viewer.newest["n.hot"], 2 * FLOOD - 1);
    assert!(viewer.reported("slow") > 0);
    server.wait_for_metric("deliveries_lost_total", viewer.reported("slow"));
}

fn the_total_buffer_takes_the_table_too(threads: Threads) {
    let server = Server::start_on(threads, &["--total-buffer=2MiB"]);
    let mut viewer = Viewer::connect(&server);
    publish(&server, 0..FLOOD, |number| format!("n.{}", number / 2));
    viewer.settle(FLOOD);
    assert!(viewer.reported("slow") > 0);
    server.wait_for_metric("deliveries_lost_total", viewer.reported("slow"));
    server.wait_for_metric("buffered_bytes", 0);
}

fn a_gap_keeps_its_place(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("mold", "")]);
        let Viewer { mut connection, .. } = Viewer::connect(&server);
        publish(&server, 0..FLOOD, |_| "n.flood".to_owned());
        group.send(mold::packet("A", 1, &["n.a 1".to_owned(), "n.b 2".to_owned()]));
        group.send(mold::packet("A", 5, &["n.a 5".to_owned()]));
        server.wait_for_metric("matches_total", FLOOD + 3);
        // The kernel may find room for a little more at any time, and take `n.a 1` with it.
        let frames = connection.frames_until_pong().into_iter().filter_map(|frame| match frame {
            Frame::Message(message) if message.text().contains("conflated") => None,
            Frame::Message(message) if message.subject == "n.flood" => None,
            Frame::Message(message) if message.subject == "$LC.loss" => {
                Some(format!("gap {}", message.json()["first"]))
            }
            Frame::Message(message) => Some(message.line()),
            Frame::Line(line) => panic!("{line}"),
        });
        assert!(
            frames.collect::<Vec<_>>().ends_with(&["n.b 2", "gap 3", "n.a 5"].map(String::from))
        );
    });
}

fn a_client_that_leaves_frees_its_table(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let viewer = Viewer::connect(&server);
    publish(&server, 0..FLOOD, |number| format!("n.{}", number % 1000));
    drop(viewer);
    server.wait_for_metric("clients", 0);
    server.wait_for_metric("buffered_bytes", 0);
    let ends = ["deliveries_total", "deliveries_conflated_total", "deliveries_lost_total"];
    assert_eq!(ends.map(|name| server.metric(name)).iter().sum::<u64>(), FLOOD);
}
