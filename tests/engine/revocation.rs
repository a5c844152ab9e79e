//! Which clients a reload closes, and which it leaves.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use labelcast::{Config, Engine, User};

use crate::common::{Connection, PATIENCE};
use crate::security::{take_log, with_costly_users, with_log};
use crate::security_kit::*;
use crate::tls_client::{Authority, TlsClient};

fn with_ann(password: &str) -> Config {
    let patient = listening().connect_timeout(PATIENCE).tls_timeout(PATIENCE);
    patient.user(user("root")).user(User::new("ann", password))
}

#[track_caller]
fn assert_closed(client: &mut Connection, last_words: &str) {
    assert_eq!(String::from_utf8(client.read_to_end()).unwrap(), last_words);
}

#[test]
fn a_changed_password_closes_the_users_sessions_and_no_others() {
    for (old, new) in [
        (PASSWORD.to_owned(), "new".to_owned()),
        (PASSWORD.to_owned(), hash("new")),
        (hash(PASSWORD), "new".to_owned()),
        (hash(PASSWORD), hash("new")),
    ] {
        let engine = Engine::start(with_ann(&old)).unwrap();
        let mut root = log_in(&engine, "root");
        let mut anns: Vec<_> = (0..50).map(|_| log_in(&engine, "ann")).collect();
        anns.iter_mut().for_each(|ann| ann.subscribe("a", "1"));
        engine.reload(with_ann(&new)).unwrap();
        assert_eq!(engine.connections(), 1);
        publish_all(&mut root, "a");
        anns.iter_mut().for_each(|ann| assert_closed(ann, REFUSED));
    }
}

#[test]
fn a_password_that_is_only_stored_anew_closes_nothing() {
    let engine = Engine::start(with_ann(PASSWORD).token("t")).unwrap();
    let mut clients = [log_in(&engine, "ann"), connect_with(&engine, r#""auth_token":"t""#)];
    for store in [hash, hash, str::to_owned] {
        engine.reload(with_ann(&store(PASSWORD)).token(store("t"))).unwrap();
        clients.iter_mut().for_each(|client| publish_all(client, "a"));
    }
}

#[test]
fn a_removed_user_and_an_old_token_are_closed_and_logged() {
    with_log(|| {
        let engine = Engine::start(with_ann(PASSWORD).token("hush-1")).unwrap();
        let mut ann = log_in(&engine, "ann");
        let mut holder = connect_with(&engine, r#""name":"screen","auth_token":"hush-1""#);
        engine.reload(listening().user(user("root")).token("hush-2")).unwrap();
        let log = take_log();
        for (client, who) in [(&mut ann, "\"ann\""), (&mut holder, "\"screen\"")] {
            let peer = client.stream().local_addr().unwrap().to_string();
            let line = log.lines().find(|it| it.contains(&peer) && it.contains("no longer hold"));
            assert!(line.is_some_and(|line| line.contains(who)), "{log}");
            assert_closed(client, REFUSED);
        }
        assert!(!log.contains("hush"));
    });
}

#[test]
fn one_line_names_every_user_of_a_crowd_that_is_closed() {
    with_log(|| {
        let engine = Engine::start(with_ann(PASSWORD).user(user("bob"))).unwrap();
        let names = ["ann"; 100].into_iter().chain(["bob", "root"]);
        let _clients: Vec<_> = names.map(|name| log_in(&engine, name)).collect();
        engine.reload(listening().user(user("root"))).unwrap();
        let log = take_log();
        assert!(log.contains("\"ann (100), bob (1)\""), "{log}");
    });
}

#[test]
fn requiring_authentication_keeps_those_who_gave_the_right_credentials() {
    let engine = Engine::start(listening()).unwrap();
    let mut anonymous = connect_with(&engine, r#""name":"early""#);
    let mut wrong = connect_with(&engine, &credentials("root", "wrong"));
    let (mut ann, mut undecided) = (log_in(&engine, "ann"), open(&engine));
    let rules = User::new("ann", hash(PASSWORD)).deny_publish(patterns("b"));
    engine.reload(listening().user(user("root")).user(rules)).unwrap();
    undecided.send("CONNECT {}\r\n");
    for client in [&mut anonymous, &mut wrong, &mut undecided] {
        assert_closed(client, REFUSED);
    }
    publish_all(&mut ann, "a");
    ann.publish("b", "");
    expect_violation(&mut ann, "Publish to \"b\"");
}

#[test]
fn a_client_that_neither_reads_nor_stops_subscribing_is_closed() {
    let engine = Engine::start(with_ann(PASSWORD)).unwrap();
    let (mut root, mut ann) = (log_in(&engine, "root"), log_in(&engine, "ann"));
    ann.subscribe("a", "a");
    (0..200).for_each(|_| root.publish("a", [0; 100_000]));
    root.expect_nothing();
    ann.send((0..20_000).map(|n| format!("SUB b.{n} {n}\r\n")).collect::<String>());
    engine.reload(with_ann("new")).unwrap();
    assert_eq!(engine.connections(), 1);
}

#[test]
fn a_login_that_waits_for_bcrypt_is_judged_by_the_new_password() {
    let config = |password| with_costly_users(with_ann(&hash(password)), 3);
    let (old, new) = (config("old"), config("new"));
    let engine = Engine::start(old).unwrap();
    let begin = |name: &str, password| {
        let mut client = open(&engine);
        client.send(format!("CONNECT {{\"verbose\":false,{}}}\r\n", credentials(name, password)));
        client
    };
    let _ahead = ["cold-0", "cold-1", "cold-2"].map(|name| begin(name, "guess"));
    let [mut outdated, mut early] = ["old", "new"].map(|password| begin("ann", password));
    log_in(&engine, "root");
    engine.reload(new).unwrap();
    assert_closed(&mut outdated, REFUSED);
    early.expect_nothing();
}

#[test]
fn nobody_slips_in_while_a_reload_is_under_way() {
    let engine = Engine::start(with_ann("0")).unwrap();
    for round in 0..4 {
        let is_over = AtomicBool::new(false);
        let connect = format!("CONNECT {{{}}}\r\n", credentials("ann", &round.to_string()));
        let crowd = thread::scope(|scope| {
            let arrive = || {
                let mut client = open(&engine);
                client.send(&connect);
                client
            };
            let mut crowd: Vec<_> = (0..20).map(|_| arrive()).collect();
            scope.spawn(|| {
                engine.reload(with_ann(&(round + 1).to_string())).unwrap();
                is_over.store(true, Relaxed);
            });
            crowd.extend((0..200).take_while(|_| !is_over.load(Relaxed)).map(|_| arrive()));
            crowd
        });
        for mut client in crowd {
            assert!(client.read_to_end().ends_with(REFUSED.as_bytes()));
        }
    }
}

#[test]
fn requiring_tls_closes_those_in_the_clear_without_an_error() {
    let (authority, patient) = (Authority::new(), listening().connect_timeout(2 * PATIENCE));
    let engine = Engine::start(patient.clone()).unwrap();
    let mut clients = [connect_with(&engine, r#""name":"early""#), open(&engine)];
    engine.reload(patient.tls(authority.server())).unwrap();
    clients.iter_mut().for_each(|client| assert_closed(client, ""));
}

#[test]
fn only_a_certificate_that_is_still_trusted_stays() {
    let (server, kept, dropped) = (Authority::new(), Authority::new(), Authority::new());
    let bundle = server.path("clients.pem");
    let trust = |authorities: &[&Authority]| {
        let pems = authorities.iter().map(|it| fs::read_to_string(it.path("ca.pem")).unwrap());
        fs::write(&bundle, pems.collect::<String>()).unwrap();
    };
    let patient = listening().tls_timeout(PATIENCE).connect_timeout(PATIENCE);
    let engine = Engine::start(patient.clone().tls(server.server())).unwrap();
    // One that is in, and one whose handshake is yet to come.
    let pair = |voucher| {
        let config = server.client(voucher);
        [TlsClient::connect(&engine, &config).unwrap(), TlsClient::open(&engine, &config)]
    };
    let is_served = |client: &mut TlsClient| {
        let answer = client.send("CONNECT {\"verbose\":false}\r\nPING\r\n");
        answer.and_then(|()| client.line()).is_ok_and(|line| line == "PONG")
    };
    let verifying = patient.tls(server.server().client_ca(&bundle));

    let mut bare = pair(None);
    trust(&[&kept, &dropped]);
    engine.reload(verifying.clone()).unwrap();
    assert_eq!(bare.each_mut().map(is_served), [false; 2]);

    let (mut staying, mut leaving) = (pair(Some(&kept)), pair(Some(&dropped)));
    trust(&[&kept]);
    engine.reload(verifying).unwrap();
    assert_eq!(staying.each_mut().map(is_served), [true; 2]);
    assert_eq!(leaving.each_mut().map(is_served), [false; 2]);
}

#[test]
fn a_reload_cannot_guard_clients_beside_a_link_port_that_stays_open() {
    let (anywhere, authority) = ("127.0.0.1:0".parse().unwrap(), Authority::new());
    let engine = Engine::start(listening().cluster_listen(anywhere).leaf_listen(anywhere)).unwrap();
    let mut client = connect_with(&engine, r#""name":"early""#);
    let certified = listening().tls(authority.server().client_ca(authority.path("ca.pem")));
    for (config, cure) in [
        (listening().token("t").cluster_listen(anywhere), "set cluster_trusted"),
        // The ports stay open until a restart, though these leave them out.
        (listening().token("t"), "set cluster_trusted"),
        (certified.cluster_trusted(true), "set leaf_tls_client_ca"),
    ] {
        let error = engine.reload(config).unwrap_err().to_string();
        assert!(error.contains(cure), "{error}");
        client.expect_nothing();
    }
    engine.reload(listening().token("t").cluster_trusted(true)).unwrap();
    assert_closed(&mut client, REFUSED);
    engine.reload(listening().token("t")).unwrap_err();
}
