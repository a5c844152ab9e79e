//! `labelcast sub --stream --durable`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use serde_json::{Value, json};

use crate::common::Process;
use crate::site::{KINDS, Kind, Site, assert_failed};

on_both_servers!(
    a_count_leaves_the_rest_for_the_next_run,
    a_count_that_would_lose_messages_is_refused,
    what_cannot_be_written_is_not_acknowledged,
    a_missing_durable_is_made,
    it_resumes_after_a_restart_and_ends_on_a_signal,
    bad_input_is_refused_and_makes_nothing,
);

fn lines(numbers: impl Iterator<Item = u64>) -> String {
    numbers.map(|number| format!("a {number}\n")).collect()
}

fn a_count_leaves_the_rest_for_the_next_run(site: &mut Site) {
    site.add_stream("S", &["a"]);
    site.store_numbers("a", 1..=1500);
    for (kind, policy) in [
        (Kind::Push, "explicit"),
        (Kind::Push, "all"),
        (Kind::Pull, "explicit"),
        (Kind::Pull, "all"),
        (Kind::Pull, "none"),
    ] {
        let name = format!("{kind:?}-{policy}");
        site.add_durable("S", &name, kind, json!({ "ack_policy": policy, "ack_wait": 0 }));
        let read = |count| site.run(&format!("sub --stream S --durable {name} --count {count} a"));
        assert_eq!(read(1), lines(1..=1), "{name}");
        assert_eq!(read(300), lines(2..=301), "{name}");
        assert_eq!(read(1199), lines(302..=1500), "{name}");
        site.await_settled("S", &name);
    }
}

fn a_count_that_would_lose_messages_is_refused(site: &mut Site) {
    site.add_stream("S", &["a"]);
    site.store_numbers("a", 1..=2);
    for (name, settings) in
        [("A", json!({ "ack_policy": "none" })), ("B", json!({ "max_deliver": 1 }))]
    {
        site.add_durable("S", name, Kind::Push, settings);
        site.refuses(&format!("sub --stream S --durable {name} --count 1 a"), 1, "could lose");
        assert_eq!(site.consumer("S", name)["num_pending"], 2);
    }
}

fn what_cannot_be_written_is_not_acknowledged(site: &mut Site) {
    site.add_stream("S", &["a"]);
    site.store_numbers("a", 1..=3);
    for kind in KINDS {
        site.add_durable("S", &format!("{kind:?}"), kind, json!({}));
        let line = format!("sub --stream S --durable {kind:?} --count 3 a");
        let full = File::options().write(true).open("/dev/full").unwrap();
        assert_failed(&site.command(&line).stdout(full).output().unwrap(), 1, "cannot write");
        assert_eq!(site.run(&line), lines(1..=3));
    }
}

fn a_missing_durable_is_made(site: &mut Site) {
    site.add_stream("S", &["px.*"]);
    site.store([("px.A", "1"), ("px.B", "2"), ("px.A", "3")].map(|(a, b)| (a.into(), b.into())));
    assert_eq!(site.run("sub --stream S --durable A --count 1 px.A"), "px.A 1\n");
    assert_eq!(
        site.json("sub --stream S --durable A --count 1 px.A"),
        json!({ "label": "px.A", "sequence": 3, "payload": "3" })
    );
    let latest = site.run("sub --stream S --durable B --start last-per-subject --count 2 px.*");
    assert_eq!(latest, "px.B 2\npx.A 3\n");

    let (output, stdout) = io::pipe().unwrap();
    let line = "sub --stream S --durable C --start new --count 1 px.*";
    let sub = Process::spawn(site.command(line).stdout(stdout));
    assert_eq!(sub.logged_after("made the durable "), "C");
    site.store_numbers("px.C", [4]);
    assert_eq!(io::read_to_string(output).unwrap(), "px.C 4\n");
}

fn it_resumes_after_a_restart_and_ends_on_a_signal(site: &mut Site) {
    site.add_stream("S", &["a"]);
    let subs = KINDS.map(|kind| {
        site.add_durable("S", &format!("{kind:?}"), kind, json!({}));
        let (output, stdout) = io::pipe().unwrap();
        let line = format!("sub --stream S --durable {kind:?} a");
        (Process::spawn(site.command(&line).stdout(stdout)), BufReader::new(output))
    });
    let await_settled = |site: &Site| ["Push", "Pull"].map(|name| site.await_settled("S", name));
    site.store_numbers("a", 1..=2);
    await_settled(site);
    site.restart();
    site.store_numbers("a", 3..=4);
    await_settled(site);
    for (mut process, output) in subs {
        process.signal(libc::SIGTERM);
        assert!(process.wait().success());
        let mut printed = Vec::from_iter(output.lines().map(Result::unwrap));
        // nats-server may stop before it has saved a consumer's progress, and then repeats it.
        if !site.is_labelcast {
            let mut seen = HashSet::new();
            printed.retain(|line| seen.insert(line.clone()));
        }
        assert_eq!(printed, ["a 1", "a 2", "a 3", "a 4"]);
    }
}

fn bad_input_is_refused_and_makes_nothing(site: &mut Site) {
    site.add_stream("S", &["a.>"]);
    for (arguments, status, words) in [
        ("--stream S a.b", 2, "--durable"),
        ("--durable D a.b", 2, "--stream"),
        ("--stream S --durable D a.b a.c", 2, "one subject"),
        ("--stream S --durable D --conflate a.b", 2, "cannot be used with"),
        ("--stream S --durable D a..b", 2, "not a subject"),
        ("--stream S --durable D a.**", 2, "NATS subjects"),
        ("--stream S --durable D.E a.b", 2, "cannot name a consumer"),
        ("--stream ../S --durable D a.b", 2, "cannot name a stream"),
        ("--stream T --durable D a.b", 1, "no stream T"),
        ("--stream S --durable D --no-create a.b", 1, "no consumer D"),
        ("--stream S --durable D b", 1, "does not match anything"),
    ] {
        site.refuses(&format!("sub {arguments}"), status, words);
    }
    assert_eq!(site.api("STREAM.INFO.S", Value::Null)["state"]["consumer_count"], 0);
}
