//! What a user may publish and receive, by every way of asking.

use labelcast::{Engine, User};

use crate::common::{Connection, Frame, with_network};
use crate::security_kit::*;

/// An engine with this user, and a connection that may do anything.
fn start(restricted: User) -> (Engine, Connection) {
    let engine = Engine::start(listening().user(user("root")).user(restricted)).unwrap();
    let root = log_in(&engine, "root");
    (engine, root)
}

fn reader() -> User {
    user("ann")
        .allow_subscribe(patterns("md.> queue reply"))
        .deny_subscribe(patterns("md.secret.>"))
}

#[test]
fn a_publish_must_be_allowed_and_not_denied() {
    let ann = user("ann").allow_publish(patterns("a.> b")).deny_publish(patterns("a.**.x*"));
    let (engine, mut root) = start(ann);
    root.subscribe(">", "1");
    let mut ann = log_in(&engine, "ann");
    let deep = format!("a{}.x", ".y".repeat(1500));
    for label in ["a", "c", "b.c", "a.x", "a.b.xy", ">", "*", &deep] {
        ann.publish("a.before", "");
        ann.publish(label, "");
        ann.publish("b", "");
        expect_violation(&mut ann, &format!("Publish to {label:?}"));
        ann.publish_with_header(label, "A: b", "");
        expect_violation(&mut ann, &format!("Publish to {label:?}"));
        assert_eq!(received(&mut root), "a.before b");
    }
}

#[test]
fn a_sub_that_is_not_permitted_is_refused() {
    let (engine, mut root) = start(reader());
    let mut ann = log_in(&engine, "ann");
    for subject in
        ["hr.pay", ">", "*.a", "md.secret.a", "md.secret.*", "$LC.match.hr.**", "$LC.loss"]
    {
        ann.send(format!("SUB {subject} 1\r\n"));
        expect_violation(&mut ann, &format!("Subscription to {subject:?}"));
    }
    ann.send("SUB hr.pay team 1\r\n");
    expect_violation(&mut ann, "Subscription to \"hr.pay\" using queue \"team\"");
    publish_all(&mut root, "hr.pay md.a md.secret.a");
    ann.expect_nothing();
}

#[test]
fn every_wide_subscription_gets_only_what_is_permitted() {
    const LABELS: &str = "hr.pay.chng md.secret.chng md.open.chng";
    let (engine, mut root) = start(reader());
    let wide = ["**", "**.chng", "*.[os]*.chng", r#"{"method":"chng"}"#, r#"{"pattern":"**"}"#];
    let matches = wide.map(|pattern| format!("$LC.match.{pattern}"));
    for subject in matches.iter().map(String::as_str).chain(["md.>", "md.*.chng", "md.> team"]) {
        let mut ann = log_in(&engine, "ann");
        ann.subscribe(subject, "1");
        publish_all(&mut root, LABELS);
        assert_eq!(received(&mut ann), "md.open.chng", "{subject}");
    }
    let mut ann = log_in_with_queue(&engine, "ann");
    for pattern in wide {
        ann.change("set", pattern);
        publish_all(&mut root, LABELS);
        assert_eq!(received(&mut ann.connection), "md.open.chng", "{pattern}");
    }
}

#[test]
fn a_tagged_pattern_with_nothing_permitted_fails_the_request() {
    let (engine, _root) = start(reader());
    let mut ann = log_in_with_queue(&engine, "ann");
    ann.change("set.t", "md.a");
    for pattern in ["hr.pay", "hr.**", "md.secret.*", r#"{"path":"hr"}"#, "$LC.loss"] {
        for action in ["add.t", "set.t"] {
            let refusal = ann.refusal(action, format!("md.b\n{pattern}"));
            assert!(refusal.starts_with("403 line 2: "), "{pattern}: {refusal}");
        }
    }
    assert_eq!(ann.list("t"), ["md.a"]);
}

#[test]
fn an_action_is_checked_under_its_lower_case_name() {
    let (engine, _root) = start(user("ann").deny_publish(patterns("$LC.add $LC.add.> $LC.set.x")));
    let mut ann = log_in_with_queue(&engine, "ann");
    for action in ["add", "ADD", "0", "add.", "aDd.t", "0.t.u", "0..t", "add.t.", "0..", "3.x"] {
        let refusal = ann.refusal(action, "a");
        assert!(refusal.starts_with("403 "), "{action}: {refusal}");
    }
    ann.change("SET.y", "a");

    let (engine, _root) = start(user("ann").allow_publish(patterns("$LC.list.*")));
    let mut ann = log_in_with_queue(&engine, "ann");
    assert_eq!(ann.ask("5.t", "").headers, "");
    assert!(ann.refusal("9.t", "").starts_with("403 "));
}

#[test]
fn a_denied_member_takes_nothing_from_its_queue_group() {
    let (engine, mut root) = start(reader());
    let (mut ann, mut member) = (log_in(&engine, "ann"), log_in(&engine, "root"));
    ann.subscribe("md.> team", "1");
    root.subscribe("inbox", "1");
    root.publish("md.secret.a inbox", "");
    assert!(root.message().headers.starts_with("NATS/1.0 503"));

    member.subscribe("md.> team", "1");
    publish_all(&mut root, &["md.secret.a"; 200].join(" "));
    assert_eq!((member.drain().len(), ann.drain().len()), (200, 0));
}

#[test]
fn a_denied_message_does_not_count_toward_unsub() {
    let (engine, mut root) = start(reader());
    let mut ann = log_in(&engine, "ann");
    ann.send("SUB md.> 1\r\nUNSUB 1 1\r\n");
    ann.expect_nothing();
    publish_all(&mut root, "md.secret.a md.a md.b");
    assert_eq!(received(&mut ann), "md.a");
}

#[test]
fn a_reply_subject_neither_publishes_nor_receives() {
    let (engine, mut root) = start(reader().deny_publish(patterns("orders")));
    root.subscribe("orders", "1");
    let mut ann = log_in(&engine, "ann");
    ann.subscribe("md.>", "1");
    for reply in ["orders", "md.secret.a"] {
        ann.publish(&format!("$LC.list {reply}"), "");
        ann.publish(&format!("nobody {reply}"), "");
    }
    ann.expect_nothing();
    root.expect_nothing();
}

#[test]
fn a_feed_is_filtered_for_each_user() {
    with_network(|network| {
        let group = network.group();
        let config = listening().feed(group.url("udp", "split=lines").parse().unwrap());
        let bob = user("bob").deny_subscribe(patterns("md.open"));
        let engine = Engine::start(config.user(reader()).user(bob)).unwrap();
        let mut clients = ["ann", "bob", "ann"].map(|name| (name, log_in(&engine, name)));
        clients.iter_mut().for_each(|(_, client)| client.subscribe("$LC.match.**", "1"));
        group.send("md.secret.a\nmd.open\nmd.end");
        for (name, mut client) in clients {
            let first = if name == "ann" { "md.open" } else { "md.secret.a" };
            assert_eq!([client.message().subject, client.message().subject], [first, "md.end"]);
        }
    });
}

/// The model of a pattern, on segments of one letter.
fn matches(pattern: &[&str], label: &[&str]) -> bool {
    match (pattern, label) {
        (["**"], _) => !label.is_empty(),
        (["**", rest @ ..], _) => (0..=label.len()).any(|skip| matches(rest, &label[skip..])),
        ([step, rest @ ..], [segment, tail @ ..]) => {
            (*step == "*" || step.contains(segment)) && matches(rest, tail)
        }
        _ => pattern.is_empty() && label.is_empty(),
    }
}

fn any_matches(list: &str, label: &str) -> bool {
    let label: Vec<_> = label.split('.').collect();
    list.split_whitespace().any(|text| matches(&text.split('.').collect::<Vec<_>>(), &label))
}

fn random_patterns(random: &mut fastrand::Rng, count: usize) -> String {
    const STEPS: [&str; 6] = ["a", "b", "c", "*", "**", "[ab]"];
    let mut pattern = || {
        let mut steps: Vec<_> = (0..random.usize(1..4)).map(|_| STEPS[random.usize(..6)]).collect();
        steps.dedup_by(|a, b| *a == "**" && *b == "**");
        steps.join(".")
    };
    (0..count).map(|_| pattern()).collect::<Vec<_>>().join(" ")
}

#[test]
fn random_rules_agree_with_a_naive_model() {
    let mut labels = vec!["a".to_owned(), "b".into(), "c".into()];
    for index in 0..12 {
        labels.extend(["a", "b", "c"].map(|last| format!("{}.{last}", labels[index])));
    }
    let (engine, mut root) = start(user("ann"));
    let mut witness = log_in(&engine, "root");
    for seed in 0..100 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let allow = (seed % 3 > 0).then(|| random_patterns(random, 3));
        let (deny, wanted) =
            (random_patterns(random, seed as usize % 4), random_patterns(random, 1));
        let mut ann = user("ann").deny_publish(patterns(&deny)).deny_subscribe(patterns(&deny));
        if let Some(allow) = &allow {
            ann = ann.allow_publish(patterns(allow)).allow_subscribe(patterns(allow));
        }
        engine.reload(listening().user(user("root")).user(ann)).unwrap();
        let permitted = |wanted: &str| {
            let labels = labels.iter().map(String::as_str).filter(|label| {
                allow.as_ref().is_none_or(|allow| any_matches(allow, label))
                    && !any_matches(&deny, label)
                    && any_matches(wanted, label)
            });
            labels.collect::<Vec<_>>().join(" ")
        };
        let case = format!("seed {seed}: allow {allow:?}, deny {deny:?}, subscribe {wanted}");

        let mut ann = log_in(&engine, "ann");
        witness.subscribe(">", "1");
        labels.iter().for_each(|label| ann.publish(label, ""));
        let errors = ann.frames_until_pong().len();
        let published = received(&mut witness);
        assert_eq!(published, permitted("**"), "{case}");
        assert_eq!(errors + published.split_whitespace().count(), labels.len(), "{case}");
        witness.send("UNSUB 1\r\n");
        witness.expect_nothing();

        // A refusal is right only where nothing would have arrived.
        ann.send(format!("SUB $LC.match.{wanted} 1\r\n"));
        assert!(matches!(ann.frames_until_pong()[..], [] | [Frame::Line(_)]));
        publish_all(&mut root, &labels.join(" "));
        assert_eq!(received(&mut ann), permitted(&wanted), "{case}");
    }
}
