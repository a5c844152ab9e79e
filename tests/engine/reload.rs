//! `Engine::reload`, under live connections.

use std::net::UdpSocket;

use labelcast::{Config, Engine, Idle, Tls, User};

use crate::common::{Group, mold, unused_address, with_network};
use crate::security_kit::*;

fn with_ann(ann: User) -> Config {
    listening().user(user("root")).user(ann)
}

fn with_feeds(feeds: &[(&Group, &str)]) -> Config {
    let feeds = feeds.iter().map(|(group, options)| group.url("udp", options).parse().unwrap());
    feeds.fold(listening(), Config::feed)
}

#[test]
fn rules_tighten_and_loosen_for_live_subscriptions() {
    let engine = Engine::start(with_ann(user("ann"))).unwrap();
    let mut root = log_in(&engine, "root");
    let mut clients = Vec::from(["a.*", "a.* team", "$LC.match.a.?"].map(|subject| {
        let mut client = log_in(&engine, "ann");
        client.subscribe(subject, "1");
        client
    }));
    let mut tagged = log_in_with_queue(&engine, "ann");
    tagged.change("add", "a.*");
    clients.push(tagged.connection);
    for (ann, expected) in [
        (user("ann").deny_subscribe(patterns("a.x")), "a.y"),
        (user("ann").allow_subscribe([]), ""),
        (user("ann").allow_subscribe(patterns("a.x")), "a.x"),
        (user("ann"), "a.x a.y"),
        (user("ann").deny_subscribe(patterns("a.y")), "a.x"),
    ] {
        assert_eq!(engine.reload(with_ann(ann)).unwrap(), [""; 0]);
        publish_all(&mut root, "a.x a.y");
        clients.iter_mut().for_each(|client| assert_eq!(received(client), expected));
    }
}

#[test]
fn a_changed_password_is_not_remembered() {
    let config = |password| with_ann(User::new("ann", bcrypt::hash(password, 4).unwrap()));
    let engine = Engine::start(config(PASSWORD)).unwrap();
    log_in(&engine, "ann");
    engine.reload(config("new")).unwrap();
    assert_refused(&engine, &credentials("ann", PASSWORD));
    connect_with(&engine, &credentials("ann", "new")).expect_nothing();
}

#[test]
fn feeds_are_added_relabelled_and_removed() {
    with_network(|network| {
        let (first, second) = (network.group(), network.group());
        let engine = Engine::start(listening()).unwrap();
        let mut client = connect_with(&engine, r#""name":"reader""#);
        client.subscribe(">", "1");
        let mut expect = |group: &Group, label: &str| {
            group.send("x");
            assert_eq!(client.message().subject, label);
        };
        engine.reload(with_feeds(&[(&first, "label=one")])).unwrap();
        expect(&first, "one");
        engine.reload(with_feeds(&[(&first, "label=one"), (&second, "label=two")])).unwrap();
        expect(&first, "one");
        expect(&second, "two");
        engine.reload(with_feeds(&[(&first, "label=uno"), (&second, "label=two")])).unwrap();
        expect(&first, "uno");
        engine.reload(with_feeds(&[(&second, "label=two")])).unwrap();
        first.send("x");
        expect(&second, "two");
        client.expect_nothing();
    });
}

#[test]
fn a_spinning_thread_reads_few_feeds_and_many() {
    with_network(|network| {
        let groups = [(); 4].map(|()| network.group());
        let feeds = groups.each_ref().map(|group| (group, "label=a"));
        let config = |count: usize| {
            with_feeds(&feeds[..count]).receivers(1).idle(Idle::Spin).prefault_buffer(0)
        };
        let engine = Engine::start(config(1)).unwrap();
        let mut client = connect_with(&engine, r#""name":"reader""#);
        client.subscribe(">", "1");
        for count in [2, 4, 1, 3] {
            engine.reload(config(count)).unwrap();
            for group in &groups[..count] {
                group.send("x");
                assert_eq!(client.message().subject, "a");
            }
        }
        client.expect_nothing();
    });
}

#[test]
fn a_unicast_feed_keeps_its_port_when_its_options_change() {
    with_network(|_| {
        let (sender, address) = (UdpSocket::bind("127.0.0.1:0").unwrap(), unused_address());
        let config =
            |options| listening().feed(format!("udp://{address}?{options}").parse().unwrap());
        let engine = Engine::start(config("label=old")).unwrap();
        let mut client = connect_with(&engine, r#""name":"reader""#);
        client.subscribe(">", "1");
        for options in ["label=new", "label=new&name=renamed", "label=new&buffer=64KiB"] {
            engine.reload(config(options)).unwrap();
            sender.send_to(b"x", address).unwrap();
            assert_eq!(client.message().line(), "new x");
        }
        let moved = config("label=new&iface=lo");
        let error = engine.reload(moved.clone()).unwrap_err().to_string();
        assert!(error.contains("remove it in one reload and add it in the next"), "{error}");
        engine.reload(listening()).unwrap();
        engine.reload(moved).unwrap();
    });
}

#[test]
fn a_bad_configuration_changes_nothing() {
    with_network(|network| {
        let (kept, added) = (network.group(), network.group());
        let engine = Engine::start(with_feeds(&[(&kept, "label=old")]).user(user("ann"))).unwrap();
        let mut ann = log_in(&engine, "ann");
        ann.subscribe(">", "1");
        let other = with_feeds(&[(&kept, "label=new"), (&added, "name=n")]).user(user("bob"));
        for bad in [
            other.clone().user(user("bob")),
            other.clone().client_buffer(1),
            other.clone().tls(Tls::new("absent.pem", "absent.key")),
            other.clone().feed(added.url("udp", "name=n").parse().unwrap()),
            other.feed("udp://239.255.0.99:5000?iface=absent0".parse().unwrap()),
        ] {
            engine.reload(bad).unwrap_err();
            added.send("unheard");
            kept.send("x");
            assert_eq!(ann.message().line(), "old x");
            log_in(&engine, "ann").expect_nothing();
            assert_refused(&engine, &credentials("bob", PASSWORD));
        }
    });
}

#[test]
fn settings_that_take_a_new_engine_are_named_and_left() {
    let engine = Engine::start(listening()).unwrap();
    assert_eq!(
        engine.reload(listening().name("n").max_payload(9)).unwrap(),
        ["name", "max_payload"]
    );
    assert_eq!(open(&engine).info["max_payload"], 1 << 20);
}

#[test]
fn a_reload_cannot_open_the_server() {
    let engine = Engine::start(with_ann(user("ann"))).unwrap();
    let error = engine.reload(listening()).unwrap_err().to_string();
    assert!(error.contains("cannot turn off authentication"), "{error}");
    assert_refused(&engine, r#""name":"stranger""#);
}

#[test]
fn a_renamed_feed_keeps_its_sequence() {
    with_network(|network| {
        let group = network.group();
        let config = |options| listening().feed(group.url("mold", options).parse().unwrap());
        let engine = Engine::start(config("name=old")).unwrap();
        let mut client = connect_with(&engine, r#""name":"reader""#);
        client.subscribe("a", "1");
        client.subscribe("$LC.loss", "2");
        group.send(mold::packet("S", 1, &["a 1"]));
        assert_eq!(client.message().line(), "a 1");
        engine.reload(config("name=new")).unwrap();
        group.send(mold::packet("S", 10, &["a 10"]));
        let gap = serde_json::json!({"cause": "gap", "feed": "new", "session": "S", "first": 2, "messages": 8});
        assert_eq!(client.message().json(), gap);
    });
}

#[test]
fn a_user_that_is_denied_them_hears_of_no_more_gaps() {
    with_network(|network| {
        let group = network.group();
        let config = |ann| with_ann(ann).feed(group.url("mold", "name=f").parse().unwrap());
        let engine = Engine::start(config(user("ann"))).unwrap();
        let [mut root, mut ann] = ["root", "ann"].map(|name| log_in(&engine, name));
        [&mut root, &mut ann].into_iter().for_each(|client| client.subscribe("$LC.loss", "1"));
        engine.reload(config(user("ann").deny_subscribe(patterns("$LC.loss")))).unwrap();
        [1, 5].into_iter().for_each(|first| group.send(mold::packet("S", first, &["a"])));
        assert_eq!(root.message().json()["messages"], 3);
        ann.expect_nothing();
    });
}
