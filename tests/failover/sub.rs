//! `labelcast sub` with several servers.

use std::io::{self, BufRead, BufReader};

use serde_json::Value;

use crate::common::{Process, labelcast};
use crate::twins::{Prices, with_multicast};

fn sub(args: &[&str]) -> (Process, impl Iterator<Item = String> + use<>) {
    let (output, stdout) = io::pipe().unwrap();
    let process = Process::spawn(labelcast().arg("sub").args(args).stdout(stdout));
    process.logged_after("subscribed on ");
    (process, BufReader::new(output).lines().map(Result::unwrap))
}

#[test]
fn sub_resumes_on_a_twin_and_shows_positions_only_when_asked() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let [first, second] = twins.servers.each_ref().map(|it| format!("--server={}", it.url()));
        let both = format!("--server={}", twins.urls());
        let mut subs = [
            sub(&[&first, &second, "a"]),
            sub(&[&both, "--positions", "a"]),
            sub(&[&both, "--json", "a"]),
            sub(&[&both, "--json", "--positions", "a"]),
        ];
        let mut expect = |number: u64| {
            let [plain, placed, json, placed_json] = subs.each_mut().map(|it| it.1.next().unwrap());
            assert_eq!(plain, format!("a {number}"));
            assert_eq!(json, format!(r#"{{"label":"a","payload":"{number}"}}"#));
            let message: Value = placed_json.parse().unwrap();
            let (position, time_ns) = (message["position"].as_str().unwrap(), &message["time_ns"]);
            assert!(position.starts_with(&format!("px S {number} ")) && time_ns.is_u64());
            assert_eq!(placed, format!("[{position}] {time_ns} a {number}"));
        };
        feed.send("a");
        expect(1);
        twins.kill(0);
        feed.send("a b a");
        [2, 4].into_iter().for_each(expect);
        subs[0].0.logged_after(&format!("subscribed on {}", twins.servers[1].url()));
        assert!(!subs[0].0.log().contains("lost"));
    });
}

#[test]
fn sub_begins_with_last_values_and_keeps_an_interval() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let twins = feed.twins(&["--last-values=*"]);
        feed.send("a");
        twins.servers[0].wait_for_metric("feed_messages_total", 1);
        let (_last, mut lines) = sub(&["--server", &twins.urls(), "--last", "--json", "a"]);
        let value: Value = lines.next().unwrap().parse().unwrap();
        assert!(value["payload"] == "1" && value["age_ms"].is_u64(), "{value}");
        assert_eq!(value.as_object().unwrap().len(), 3, "{value}");

        let (_every, lines) =
            sub(&["--server", &twins.urls(), "--every=1h", "--count=2", "b", "c"]);
        feed.send("b b b c");
        assert_eq!(Vec::from_iter(lines), ["b 2", "c 5"]);
    });
}

#[test]
fn sub_says_when_it_could_not_resume() {
    with_multicast(|network| {
        let mut twins = Prices::new(network).twins(&[]);
        let (sub, _) = sub(&["--server", &twins.urls(), "a"]);
        twins.kill(0);
        sub.logged_after("an outage; messages may be lost");
    });
}

#[test]
fn bad_options_are_refused_with_the_cure() {
    for (args, cure) in [
        (&["--every=0s"][..], "such as 250ms"),
        (&["--every=250"], "such as 250ms"),
        (&["--server=127.0.0.1:1,"], "expected nats://HOST:PORT"),
        (&["--server=127.0.0.1:1,127.0.0.1:2", "--stream=S", "--durable=D"], "give only that"),
    ] {
        let output = labelcast().args(["sub", "a"]).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cure), "{output:?}");
    }
}
