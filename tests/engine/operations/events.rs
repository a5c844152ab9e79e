//! What the log says of clients and of gaps.

use super::{Site, user};
use crate::common::{Connection, Server, mold, wait_until, with_network};

/// Waits for a line that has all of these.
#[track_caller]
fn expect_line(server: &Server, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|it| line.contains(it));
    wait_until(&format!("a line has {words:?}"), || server.process.log().lines().any(has_all));
}

#[test]
fn debug_has_connections_and_subscriptions_and_info_has_none() {
    for level in ["debug", "info"] {
        let mut server = Server::start(&["--log-level", level]);
        let mut client = Connection::connect_with(server.address, r#""name":"desk""#);
        client.send("SUB px.* g 7\r\nSUB q 8\r\nPUB $LC.add.t q 4\r\nfx.*\r\nUNSUB 7\r\n");
        client.drain();
        drop(client);
        server.wait_for_metric("connections_closed_total", 1);
        server.stop(libc::SIGTERM);
        let log = server.process.log();
        let lines: Vec<_> = log.lines().filter(|it| it.contains("name=\"desk\" cid=1")).collect();
        let expected = [
            "connected",
            r#"subject="px.*" sid="7" group="g""#,
            "subscribes",
            "fx.*",
            "unsubscribes",
            "left",
        ];
        assert_eq!(lines.len(), if level == "debug" { expected.len() } else { 0 }, "{log}");
        assert!(lines.iter().zip(expected).all(|(line, words)| line.contains(words)), "{log}");
    }
}

#[test]
fn a_refusal_names_the_user_the_client_and_the_cure() {
    let site = Site::new();
    let rules = "subscribe.allow = ['px.IBM', 'q']\npublish.allow = ['$LC.>']";
    let server = site.serve(&user("ann", rules), &[]);
    let mut client = Connection::connect_with(
        server.address,
        r#""name":"desk","user":"ann","pass":"SECRET-ann""#,
    );
    client.send(
        "SUB px.* 1\r\nSUB fx.* 2\r\nSUB q 3\r\nPUB $LC.add.t q 4\r\nfx.*\r\nPUB px.IBM 0\r\n\r\n",
    );
    let who = r#"name="desk" user="ann""#;
    expect_line(&server, &[who, "refused a SUB", "only some", "subscribe to $LC.match.px.*"]);
    expect_line(&server, &[who, "refused a SUB", "fx.*", "may receive nothing", "subscribe rules"]);
    expect_line(&server, &[who, "refused a tagged request: line 1", "subscribe rules"]);
    expect_line(&server, &[who, "refused a PUB", "px.IBM", "publish rules"]);

    for (name, user) in [("wrong", "ann"), ("mixed", "SECRET-ann")] {
        let mut stranger = Connection::open(server.address);
        stranger.send(format!(
            "CONNECT {{\"name\":\"{name}\",\"user\":\"{user}\",\"pass\":\"ann\"}}\r\n"
        ));
        expect_line(&server, &["refused a connection", name, "name and password"]);
    }
    expect_line(&server, &[r#"name="wrong" user="ann""#]);
    assert!(!server.process.log().contains("SECRET"));
}

#[test]
fn a_gap_has_its_session_and_first_number_and_a_flood_is_still_counted() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("mold", "name=px")]);
        for number in [1, 5] {
            group.send(mold::packet("DAY1", number, &["a 1"]));
        }
        expect_line(
            &server,
            &[
                r#"a feed has a gap; look for loss upstream feed="px" session="DAY1" first=2 messages=3"#,
            ],
        );

        server.process.pause();
        (0..40).for_each(|index| group.send(mold::packet("DAY1", 7 + 2 * index, &["a 1"])));
        server.process.signal(libc::SIGCONT);
        let counts = |log: String| {
            log.split(" messages=")
                .skip(1)
                .map(|it| it.lines().next().unwrap().parse::<u64>().unwrap())
                .sum::<u64>()
        };
        wait_until("every gap is counted", || counts(server.process.log()) == 43);
    });
}
