//! `LC-After`, on the same server and on a twin.

use std::ops::{Range, RangeInclusive};

use serde_json::{Value, json};

use crate::common::{Group, Server, Threads, mold, wait_until, with_network};
use crate::positions::{next, position, with_positions};
use crate::queue::QueueClient;

on_both_layouts!(
    a_client_gets_what_it_missed_with_its_notices_and_then_live_messages,
    a_twin_that_is_behind_waits_while_other_feeds_go_on,
    a_twin_that_started_late_says_what_it_never_had,
    a_position_that_cannot_be_placed_gives_a_reset,
    each_tag_resumes_without_repeating_another,
    a_bad_header_changes_nothing,
    a_resume_may_be_far_larger_than_the_client_s_buffer,
    a_client_that_lets_the_history_pass_it_is_told_or_closed,
    a_crowd_resumes_while_the_feed_goes_on,
);

struct Site {
    server: Server,
    feeds: [Group; 2],
}

/// Message N has the label `px.` and the last digit of N, and begins with N.
fn text(number: u64, padding: usize) -> String {
    format!("px.{} {number}{}", number % 10, " ".repeat(padding))
}

impl Site {
    /// With the feeds `f` and `g`.
    fn start(threads: Threads, feeds: [Group; 2], flags: &[&str]) -> Self {
        let urls = [(0, "f"), (1, "g")].map(|(index, name)| {
            format!("--feed={}", feeds[index].url("mold", &format!("name={name}&gap_wait=1ms")))
        });
        let flags = urls.iter().map(String::as_str).chain(flags.iter().copied());
        Self { server: Server::start_on(threads, &flags.collect::<Vec<_>>()), feeds }
    }

    /// Returns once they have been routed.
    fn send(&self, feed: usize, numbers: Range<u64>, padding: usize) {
        let texts: Vec<_> = numbers.clone().map(|number| text(number, padding)).collect();
        let mut routed = self.server.metric("messages_total");
        for (batch, first) in texts.chunks(50).zip(numbers.step_by(50)) {
            self.feeds[feed].send(mold::packet("S", first, batch));
            routed += batch.len() as u64;
            if padding > 0 || first % 2000 < 50 || batch.len() < 50 {
                self.server.wait_for_metric("messages_total", routed);
            }
        }
        self.server.wait_for_metric("messages_total", routed);
    }

    /// Returns the notices of the answer too, which its listener has had.
    fn resume(&self, positions: &str, patterns: &str) -> (QueueClient, Vec<Value>) {
        let mut client = QueueClient::connect(&self.server);
        client.connection.subscribe("$LC.loss", "l");
        let answer = client.ask_with("set", &format!("LC-After: {positions}"), patterns);
        let notices: Vec<Value> = answer.text().lines().map(|it| it.parse().unwrap()).collect();
        assert_eq!(client.received.drain(..).map(|it| it.json()).collect::<Vec<_>>(), notices);
        assert_eq!(answer.headers, "");
        (client, notices)
    }

    fn resume_whole(&self, positions: &str, patterns: &str) -> QueueClient {
        let (client, notices) = self.resume(positions, patterns);
        assert_eq!(notices, [Value::Null; 0]);
        client
    }
}

fn with_site(threads: Threads, flags: &[&str], test: impl FnOnce(&Site)) {
    with_network(|network| test(&Site::start(threads, [network.group(), network.group()], flags)));
}

fn with_twins(threads: Threads, test: impl FnOnce(&Site, &Site)) {
    with_network(|network| {
        let mut start = || Site::start(threads, [network.group(), network.group()], &[]);
        test(&start(), &start());
    });
}

/// Returns the last one's position.
#[track_caller]
fn expect(client: &mut QueueClient, numbers: impl IntoIterator<Item = u64>) -> String {
    let positions = numbers.into_iter().map(|number| {
        let message = next(client);
        assert_eq!(message.line().trim_end(), text(number, 0));
        assert_eq!(position(&message).sequence(), number);
        message.header("LC-Position").unwrap().to_owned()
    });
    positions.last().unwrap()
}

#[track_caller]
fn expect_no_more(client: &mut QueueClient) {
    let rest = client.connection.drain().into_iter().filter(|it| it.subject != "$LC.position");
    assert_eq!(rest.collect::<Vec<_>>(), []);
}

fn ending_in(digit: u64, numbers: RangeInclusive<u64>) -> impl Iterator<Item = u64> {
    numbers.filter(move |number| number % 10 == digit)
}

fn notice(cause: &str, first: u64, messages: u64) -> Value {
    json!({"cause": cause, "feed": "f", "session": "S", "first": first, "messages": messages})
}

fn a_client_gets_what_it_missed_with_its_notices_and_then_live_messages(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut client = with_positions(&site.server, "px.*");
        site.send(0, 1..20, 0);
        let last = expect(&mut client, 1..=12);
        site.send(0, 27..40, 0);

        let mut client = site.resume_whole(&last, "px.*");
        expect(&mut client, 13..20);
        assert_eq!(next(&mut client).json(), notice("gap", 20, 7));
        site.send(0, 40..50, 0);
        expect(&mut client, 27..50);
        expect_no_more(&mut client);

        // It has had some of those numbers from a twin.
        let mut client = site.resume_whole("f S 22", "px.7");
        assert_eq!(next(&mut client).json(), notice("gap", 23, 4));
        expect(&mut client, [27, 37, 47]);
    });
}

fn a_twin_that_is_behind_waits_while_other_feeds_go_on(threads: Threads) {
    with_twins(threads, |ahead, behind| {
        let mut client = with_positions(&ahead.server, "px.*");
        ahead.send(0, 1..31, 0);
        behind.send(0, 1..11, 0);
        let mut client = behind.resume_whole(&expect(&mut client, 1..=30), "px.*");
        behind.send(0, 11..26, 0);
        behind.send(1, 1001..1003, 0);
        expect(&mut client, 1001..1003);
        expect_no_more(&mut client);
        behind.send(0, 26..35, 0);
        expect(&mut client, 31..35);
        expect_no_more(&mut client);
    });
}

fn a_twin_that_started_late_says_what_it_never_had(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut early = site.resume_whole("f S 30", "px.*");
        site.send(0, 41..45, 0);
        assert_eq!(next(&mut early).json(), notice("expired", 31, 10));
        let (mut late, notices) = site.resume("f S 35", "px.*");
        assert_eq!(notices, [notice("expired", 36, 5)]);
        for client in [&mut early, &mut late, &mut site.resume_whole("f S 40", "px.*")] {
            expect(client, 41..45);
        }
    });
}

fn a_position_that_cannot_be_placed_gives_a_reset(threads: Threads) {
    with_site(threads, &["--history=2s"], |site| {
        site.send(0, 1..10, 0);
        let reset = |feed, session| json!({"cause": "reset", "feed": feed, "session": session});
        let cases = [
            ("f T 5", reset("f", "T")),
            ("f S 5 00000000", reset("f", "S")),
            ("h - 5", reset("h", "")),
        ];
        let mut clients = cases.map(|(position, expected)| {
            let (client, notices) = site.resume(position, "px.*");
            assert_eq!(notices, [expected]);
            client
        });
        // Its sender has begun again under the same session, and will not get that far.
        let mut hopeless = site.resume_whole("f S 1000000", "px.*");
        site.send(0, 10..12, 0);
        assert_eq!(next(&mut hopeless).json(), reset("f", "S"));
        clients.iter_mut().chain([&mut hopeless]).for_each(|client| _ = expect(client, 10..12));
    });
}

#[test]
fn a_feed_that_has_been_quiet_for_longer_than_the_history_still_knows_where_it_is() {
    with_site(Threads::Shared, &["--history=1s"], |site| {
        let mut client = with_positions(&site.server, "px.*");
        site.send(0, 1..10, 0);
        let (fifth, last) = (expect(&mut client, 1..=5), expect(&mut client, 6..=9));
        site.server.wait_for_metric("history_bytes", 0);
        let ((mut behind, notices), mut level) =
            (site.resume(&fifth, "px.*"), site.resume_whole(&last, "px.*"));
        assert_eq!(notices, [notice("expired", 6, 4)]);
        site.send(0, 10..12, 0);
        expect(&mut behind, 10..12);
        expect(&mut level, 10..12);
    });
}

fn each_tag_resumes_without_repeating_another(threads: Threads) {
    with_site(threads, &[], |site| {
        site.send(0, 1..30, 0);
        let mut client = site.resume_whole("f S 10", "px.1");
        expect(&mut client, [11, 21]);
        client.ask_with("add.more", "LC-After: f S 10", "px.[12]");
        expect(&mut client, [12, 22]);
        // After a `slow` notice, say, it may go back for what one tag has lost.
        client.ask_with("set.more", "LC-After: f S 20", "px.[12]\npx.3");
        site.send(0, 30..35, 0);
        expect(&mut client, [22, 23, 31, 32, 33]);
        expect_no_more(&mut client);
    });
}

fn a_bad_header_changes_nothing(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut client = QueueClient::connect(&server);
    client.change("set.t", "a");
    for (action, header, cure) in [
        ("set.t", "LC-After: f S", "as the header LC-Position had it"),
        ("set.t", "LC-After: f S 1,f S 2", "give only its latest"),
        ("add.t", "LC-Positions: 1", "give on or off"),
        ("add.t", "LC-Afer: f S 1", "use LC-Positions, LC-After"),
        ("clear.t", "LC-Positions: on", "send it with add or set"),
    ] {
        let answer = client.ask_with(action, header, "b");
        assert_eq!(answer.header("Nats-Service-Error-Code"), Some("400"));
        assert!(answer.header("Nats-Service-Error").unwrap().contains(cure), "{answer:?}");
        assert_eq!(client.list("t"), ["a"]);
    }
}

#[test]
fn a_user_gets_from_the_history_only_what_it_may_have() {
    let users = r#"users = [{ name = "u", password = "p", subscribe = { deny = ["px.[2-9]"] } }]"#;
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, users).unwrap();
    with_site(Threads::Shared, &["--config", file.path().to_str().unwrap()], |site| {
        site.send(0, 1..25, 0);
        let members = r#""headers":true,"user":"u","pass":"p""#;
        let connection = crate::common::Connection::connect_with(site.server.address, members);
        let mut client = QueueClient::over(connection);
        client.ask_with("set", "LC-After: f S 0", "px.*");
        expect(&mut client, [1, 10, 11, 20, 21]);
        expect_no_more(&mut client);
    });
}

fn a_resume_may_be_far_larger_than_the_client_s_buffer(threads: Threads) {
    with_site(threads, &["--client-buffer=1MiB"], |site| {
        site.send(0, 1..20_000, 1000);
        let mut client = site.resume_whole("f S 0", "px.*");
        site.send(0, 20_000..25_000, 1000);
        expect(&mut client, 1..25_000);
        expect_no_more(&mut client);
    });
}

fn a_client_that_lets_the_history_pass_it_is_told_or_closed(threads: Threads) {
    with_site(threads, &["--history-buffer=32MiB"], |site| {
        site.send(0, 1..25_000, 1000);
        let (mut told, mut deaf) =
            (site.resume_whole("f S 0", "px.*"), QueueClient::connect(&site.server));
        deaf.ask_with("set", "LC-After: f S 0", "px.*");
        site.send(0, 25_000..60_000, 1000);
        let (mut number, mut notices) = (1, 0);
        while number < 60_000 {
            let message = next(&mut told);
            if message.sid == "l" {
                let messages = message.json()["messages"].as_u64().unwrap();
                assert_eq!(message.json(), notice("expired", number, messages));
                (number, notices) = (number + messages, notices + 1);
            } else {
                assert_eq!(position(&message).sequence(), number);
                number += 1;
            }
        }
        assert_eq!(notices, 1);
        deaf.connection.read_to_end();
        site.server.wait_for_metric(r#"connections_closed_total reason="slow""#, 1);
    });
}

fn a_crowd_resumes_while_the_feed_goes_on(threads: Threads) {
    with_site(threads, &[], |site| {
        site.send(0, 1..3000, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| site.send(0, 3000..8001, 0));
            let resume = |index: u64| {
                site.resume_whole(&format!("f S {}", index * 13), &format!("px.{}", index % 10))
            };
            let mut clients: Vec<_> = (0..200).map(resume).collect();
            // Some go in the middle of it.
            clients.drain(190..).for_each(drop);
            for (client, index) in clients.iter_mut().zip(0..) {
                expect(client, ending_in(index % 10, index * 13 + 1..=8000));
                expect_no_more(client);
            }
        });
        wait_until("all have gone", || site.server.metric("clients") == 0);
    });
}

#[test]
fn a_twin_that_missed_the_end_of_a_session_goes_on_with_the_next() {
    with_site(Threads::Shared, &[], |site| {
        site.send(0, 1..50, 0);
        (1..3).for_each(|number| site.feeds[0].send(mold::packet("T", number, &[text(number, 0)])));
        site.server.wait_for_metric("messages_total", 51);
        let (mut client, notices) = site.resume("f S 60", "px.*");
        assert_eq!(notices, [json!({"cause": "reset", "feed": "f", "session": "S"})]);
        assert_eq!(
            next(&mut client).json(),
            json!({"cause": "reset", "feed": "f", "session": "T"})
        );
        expect(&mut client, 1..3);
    });
}
