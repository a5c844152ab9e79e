//! Streams that the settings file declares.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use serde_json::{Value, json};

use super::Site;
use crate::common::{Server, with_network};

fn info(server: &Server, stream: &str) -> Value {
    let mut client = server.connect();
    client.subscribe("inbox", "1");
    client.publish(&format!("$JS.API.STREAM.INFO.{stream} inbox"), "");
    client.message().json()
}

fn declare(name: &str, fields: &str) -> String {
    format!("[[streams]]\nname = '{name}'\n{fields}\n")
}

#[test]
fn they_are_made_before_the_feed_is_read_and_updated_but_never_deleted() {
    with_network(|network| {
        let (site, group) = (Site::new(), network.group());
        let head = format!("store = 'store'\nfeeds = ['{}']\n", group.url("udp", ""));
        let prices = "subjects = ['px.>', 'fx.>']\nmax_bytes = '1MiB'\nmax-age = '1h'\nmax_msgs = -1\n\
                      metadata = { labelcast.positions = 'on' }";
        let mut server = site.serve(&(head.clone() + &declare("PX", prices)), &[]);
        group.send("px.AAPL 1");
        server.wait_for_metric("stream_messages", 1);
        let config = info(&server, "PX")["config"].take();
        let shown = ["max_bytes", "max_age", "max_msgs", "metadata"].map(|key| &config[key]);
        assert_eq!(
            json!(shown),
            json!([1 << 20, 3_600_000_000_000_u64, -1, {"labelcast.positions": "on"}])
        );

        // The new stream takes a subject that the old one gives up, though it is declared first.
        let moved = head.clone()
            + &declare("FX", "subjects = 'fx.>'")
            + &declare("PX", "subjects = ['px.>']");
        let news = site.reload(&server, &moved);
        assert!(
            news.contains("created a stream stream=\"FX\"")
                && news.contains("updated a stream stream=\"PX\""),
            "{news}"
        );
        assert!(!site.reload(&server, &moved).contains("a stream"));
        group.send("fx.EUR 1");
        server.wait_for_metric("stream_messages stream=\"FX\"", 1);

        assert!(site.reload(&server, &head).contains("no longer declared"));
        server.stop(libc::SIGTERM);
        let server = site.serve(&(head + &declare("PX", "subjects = ['px.>']\nmax_msgs = 5")), &[]);
        assert_eq!(server.metric("stream_messages"), 2);
        assert_eq!(info(&server, "PX")["config"]["max_msgs"], 5);
    });
}

#[test]
fn a_subject_that_moves_is_never_in_no_stream() {
    let site = Site::new();
    let settings = |[a, b]: [&str; 2]| {
        let table = |name, more| declare(name, &format!("subjects = ['{name}'{more}]"));
        format!("store = 'store'\n{}{}", table("A", a), table("B", b))
    };
    let server = site.serve(&settings([", 'n'", ""]), &[]);
    let (mut publisher, is_over) = (server.connect(), AtomicBool::new(false));
    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_over.load(Relaxed));
            numbers
                .inspect(|number| {
                    publisher.publish("n", number.to_string());
                    publisher.expect_nothing();
                })
                .count()
        });
        for extras in [["", ", 'n'"], [", 'n'", ""]].repeat(3) {
            site.reload(&server, &settings(extras));
        }
        is_over.store(true, Relaxed);
        sender.join().unwrap()
    });
    let (mut client, mut stored) = (server.connect(), BTreeSet::new());
    client.subscribe("answers", "1");
    for stream in ["A", "B"] {
        let messages = info(&server, stream)["state"]["messages"].as_u64().unwrap();
        for seq in 1..=messages {
            client.publish(
                &format!("$JS.API.STREAM.MSG.GET.{stream} answers"),
                json!({"seq": seq}).to_string(),
            );
            stored.insert(client.message().json()["message"]["data"].to_string());
        }
    }
    assert_eq!(stored.len(), sent);
}

#[test]
fn what_the_api_has_sealed_or_denied_stays_so_and_what_a_limit_removes_is_logged() {
    let site = Site::new();
    let settings = |fields: &str| {
        let table = |name| declare(name, &format!("subjects = '{name}'\n{fields}"));
        format!("store = 'store'\n{}{}", table("A"), table("B"))
    };
    let server = site.serve(&settings(""), &[]);
    let mut client = server.connect();
    client.subscribe("inbox", "1");
    for (stream, guard) in [("A", "sealed"), ("B", "deny_purge")] {
        (0..3).for_each(|_| client.publish(stream, ""));
        let config = json!({"name": stream, guard: true}).to_string();
        client.publish(&format!("$JS.API.STREAM.UPDATE.{stream} inbox"), config);
        assert_eq!(client.message().json()["config"][guard], true);
    }
    let news = site.reload(&server, &settings("max_msgs = 1"));
    for words in [
        "is sealed, and stays as it is stream=\"A\"",
        "fields=\"max_msgs\"",
        "stream=\"B\" removed=2",
    ] {
        assert!(news.contains(words), "{news}");
    }
    assert_eq!(info(&server, "A")["state"]["messages"], 3);
    assert_eq!(info(&server, "B")["config"]["deny_purge"], true);
}

#[test]
fn a_reload_that_one_stream_refuses_changes_no_other() {
    let site = Site::new();
    let head = "store = 'store'\nmax_file_store = '3MiB'\n";
    let server = site.serve(&(head.to_owned() + &declare("OLD", "subjects = 'old'")), &[]);
    for (other, words) in [
        (
            declare("OLD", "subjects = 'old'\nstorage = 'memory'"),
            "\"OLD\": stream configuration update can not change storage",
        ),
        (declare("CLASH", "subjects = '*'"), "overlap"),
        (declare("LARGE", "subjects = 'l'\nmax_bytes = '2MiB'"), "raise max_file_store"),
    ] {
        let news = site.reload(
            &server,
            &(head.to_owned() + &declare("NEW", "subjects = 'a.b'\nmax_bytes = '2MiB'") + &other),
        );
        assert!(news.contains("nothing has changed") && news.contains(words), "{news}");
        assert_eq!(info(&server, "NEW")["error"]["code"], 404);
    }
    let storeless = site.serve("", &[]);
    assert!(
        site.reload(&storeless, &(head.to_owned() + &declare("NEW", "subjects = 'n'")))
            .contains("restart it with one")
    );
}

#[test]
fn a_fault_in_a_declaration_names_its_line() {
    let site = Site::new();
    let with_store = |text: String| format!("store = 'store'\n{text}");
    for (settings, words) in [
        (with_store(declare("A", "")), "line 2: stream \"A\": it has no subjects"),
        (declare("A", "subjects = 'a'"), "line 1: streams are declared without a store"),
        (
            with_store(declare("A", "max_message = 1")),
            "line 4: unknown key \"max_message\"; the nearest valid key is max_msgs",
        ),
        (with_store(declare("A", "max_age = 60")), "line 4: max_age: give a time with its unit"),
        (with_store(declare("A", "storage = 'disk'")), "line 4: storage: give one of file, memory"),
        (
            with_store(declare("A", "monitor = 'a:1'")),
            "line 4: monitor: here it belongs to a stream",
        ),
        (with_store(declare("A", "subjects = ['a..b']")), "line 2: stream \"A\": invalid subject"),
        (
            with_store(declare("A", "subjects = ['px.A*']")),
            "line 4: subjects: \"px.A*\" is a pattern",
        ),
        (
            with_store(declare("A", "subjects = 'a'") + &declare("A", "subjects = 'b'")),
            "it is declared twice",
        ),
        (
            with_store(declare("A", "subjects = 'a'\nstorage = 'memory'\nmax_bytes = '9TiB'")),
            "line 2: stream \"A\": insufficient memory",
        ),
        (
            with_store("[[streams]]\nsubjects = 'a'".into()),
            "line 2: streams: this stream needs a name",
        ),
    ] {
        site.write("site.toml", settings);
        site.expect("check --config site.toml", 2, words);
    }
}
