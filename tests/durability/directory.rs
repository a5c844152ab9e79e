//! Who may use a store's directory, and what may be made in it.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::client::{Client, files_under, refusal, serve};
use crate::common::{Process, Server};

#[test]
fn a_second_process_is_refused_until_the_first_has_died() {
    let store = tempfile::tempdir().unwrap();
    let mut first = serve(store.path());
    let mut client = Client::connect(&first);
    client.create(json!({"name": "S"}));
    let log = refusal(store.path());
    assert!(
        log.contains(&format!("another process is using the store {}", store.path().display())),
        "{log}"
    );
    assert_eq!(client.store("S", "x"), 1);
    first.stop(libc::SIGKILL);
    assert_eq!(Client::connect(&serve(store.path())).state("S", "messages"), 1);
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    let store = tempfile::tempdir().unwrap();
    fs::write(store.path().join("format"), "labelcast store 4\n").unwrap();
    let log = refusal(store.path());
    assert!(log.contains("format version 4") && log.contains("use a newer labelcast"), "{log}");
}

#[test]
fn names_make_no_file_outside_the_store() {
    let parent = tempfile::tempdir().unwrap();
    let store = parent.path().join("a/b/store");
    let mut server = serve(&store);
    let mut client = Client::connect(&server);
    let outside = parent.path().join("outside").display().to_string();
    for name in ["..", "../../outside", &outside, "a/b", "a\\b"] {
        let token = if name.contains('.') { "X" } else { name };
        let reply = client.try_api(&format!("STREAM.CREATE.{token}"), json!({"name": name}));
        assert!(reply["error"].is_object(), "{name}: {reply}");
    }
    let long = "n".repeat(255);
    let mut names = [
        "%2e%2e%2f",
        "~",
        "-rf",
        "$(x)",
        "a:b",
        "a_b",
        "A_B",
        "é",
        "e\u{301}",
        "checkpoint",
        &long,
    ];
    for (index, name) in names.iter().enumerate() {
        client.create(json!({"name": name, "subjects": [format!("s.{index}")]}));
        client.create_durable(name, name);
        client.store(&format!("s.{index}"), name);
    }
    server.stop(libc::SIGKILL);
    assert!(files_under(parent.path()).iter().all(|file| file.starts_with(&store)));

    let server = serve(&store);
    let mut client = Client::connect(&server);
    names.sort();
    assert_eq!(client.api("STREAM.NAMES", json!({}))["streams"], json!(names));
    for name in names {
        assert_eq!(client.pull(name, name, 1)[0].text(), name);
    }
}

#[test]
fn more_streams_than_descriptors_are_recorded_and_recovered() {
    let store = tempfile::tempdir().unwrap();
    for round in 1..=2 {
        let script = r#"ulimit -n 60 && exec "$0" serve --workers=1 --listen=127.0.0.1:0 \
            --monitor=127.0.0.1:0 --store "$1""#;
        let mut command = Command::new("sh");
        command.args(["-c", script, env!("CARGO_BIN_EXE_labelcast")]).arg(store.path());
        let process = Process::spawn(&mut command);
        let address = process.logged_after("listening address=").parse().unwrap();
        let monitor = process.logged_after("monitoring address=").parse().unwrap();
        let mut server = Server { process, address, monitor };
        let mut client = Client::connect(&server);
        for name in (0..70).map(|index| format!("S{index}")) {
            client.create(json!({"name": name}));
            assert_eq!(client.store(&name, "x"), round);
        }
        assert_eq!(Client::connect(&server).state("S0", "messages"), round);
        server.stop(libc::SIGKILL);
    }
}
