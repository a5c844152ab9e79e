//! Streams that the settings file declares.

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

        site.reload(&server, &head);
        server.stop(libc::SIGTERM);
        let server = site.serve(&(head + &declare("PX", "subjects = ['px.>']\nmax_msgs = 5")), &[]);
        assert_eq!(server.metric("stream_messages"), 2);
        assert_eq!(info(&server, "PX")["config"]["max_msgs"], 5);
    });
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
        (declare("LARGE", "max_bytes = '2MiB'"), "raise max_file_store"),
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
        site.reload(&storeless, &(head.to_owned() + &declare("NEW", "")))
            .contains("restart it with one")
    );
}

#[test]
fn a_fault_in_a_declaration_names_its_line() {
    let site = Site::new();
    let with_store = |text: String| format!("store = 'store'\n{text}");
    for (settings, words) in [
        (declare("A", ""), "line 1: streams are declared without a store"),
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
        (with_store(declare("A", "") + &declare("A", "")), "it is declared twice"),
        (
            with_store("[[streams]]\nsubjects = 'a'".into()),
            "line 2: streams: this stream needs a name",
        ),
    ] {
        site.write("site.toml", settings);
        site.expect("serve --config site.toml", 2, words);
    }
}
