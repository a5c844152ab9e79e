//! Who gets in, and what is said of those who do not.

use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::time::Duration;

use labelcast::{Config, Engine, User};

use crate::common::{in_own_process, with_network};
use crate::security_kit::*;

/// Well formed, and of no known password. A check takes a good part of a second in a debug build.
const COSTLY_HASH: &str = "$2b$09$8Ye6hCYnJbvLBXO0ywnrZ.pW5cKeBvdOsQDXnTcvMfS.P5bUQYq7O";

/// They are named from `cold-0`, and each takes a check of its own.
pub fn with_costly_users(config: Config, count: usize) -> Config {
    (0..count).map(|n| User::new(format!("cold-{n}"), COSTLY_HASH)).fold(config, Config::user)
}

#[test]
fn a_token_admits_only_its_exact_text() {
    for stored in ["sesame".to_owned(), hash("sesame")] {
        let engine = Engine::start(listening().token(&stored)).unwrap();
        assert_eq!(open(&engine).info["auth_required"], true);
        // The second round meets the remembered secret.
        for _ in 0..2 {
            for wrong in ["", "sesam", "sesame ", "Sesame", &hash("sesame")] {
                assert_refused(&engine, &format!(r#""auth_token":"{wrong}""#));
            }
            assert_refused(&engine, "");
            assert_refused(&engine, &credentials("someone", "sesame"));
            connect_with(&engine, r#""auth_token":"sesame""#).expect_nothing();
        }
    }
}

/// Some libraries send `PING` apart from `CONNECT`, and would report a reset instead of the refusal.
#[test]
fn a_refused_client_is_not_reset_for_what_it_sends_next() {
    let engine = Engine::start(listening().token("sesame")).unwrap();
    let mut client = open(&engine);
    client.send("CONNECT {}\r\n");
    assert_eq!(client.read_to_end(), REFUSED.as_bytes());
    // The next refusal shows that the server has finished with this one.
    assert_refused(&engine, "");
    client.send("PING\r\n");
    assert!(client.stream().take_error().unwrap().is_none());
}

#[test]
fn a_password_admits_only_its_own_user() {
    let stored = hash("of-ann");
    let config = listening().user(User::new("ann", &stored)).user(User::new("bob", "of-bob"));
    let engine = Engine::start(config).unwrap();
    for _ in 0..2 {
        for (name, password) in [
            ("ann", "of-bob"),
            ("ann", ""),
            ("ann", &stored),
            ("bob", "of-ann"),
            ("Bob", "of-bob"),
            // An unknown user is checked against this very password's hash.
            ("eve", "of-ann"),
            ("", "of-ann"),
        ] {
            assert_refused(&engine, &credentials(name, password));
        }
        assert_refused(&engine, r#""user":"ann""#);
        assert_refused(&engine, r#""auth_token":"of-bob""#);
        connect_with(&engine, &credentials("ann", "of-ann")).expect_nothing();
        connect_with(&engine, &credentials("bob", "of-bob")).expect_nothing();
    }
}

#[test]
fn bcrypt_sees_72_bytes() {
    let password = "x".repeat(72);
    let engine = Engine::start(listening().user(User::new("ann", hash(&password)))).unwrap();
    assert_refused(&engine, &credentials("ann", &password[1..]));
    connect_with(&engine, &credentials("ann", &format!("{password}y"))).expect_nothing();
    connect_with(&engine, &credentials("ann", &password)).expect_nothing();
}

#[test]
fn nothing_takes_effect_without_a_right_connect() {
    let engine = Engine::start(listening().user(user("ann"))).unwrap();
    let mut witness = log_in(&engine, "ann");
    witness.subscribe(">", "1");
    let right = format!("CONNECT {{{}}}\r\n", credentials("ann", PASSWORD));
    for first in ["PING", "PONG", "SUB > 1", "PUB a 0\r\n", "INFO {}", "", "?", "CONNECT {}"] {
        let input = format!("{first}\r\n{right}PUB a 0\r\n\r\n");
        assert_eq!(last_words(&engine, &input), REFUSED, "{first}");
    }
    assert_eq!(last_words(&engine, "CONNECT [\r\nPUB a 0\r\n\r\n"), "");
    assert_eq!(last_words(&engine, &"C".repeat(5000)), "-ERR 'maximum control line exceeded'\r\n");
    witness.expect_nothing();
}

#[test]
fn what_follows_connect_waits_for_bcrypt_and_is_kept() {
    let config = listening().user(user("ann")).user(User::new("bob", hash(PASSWORD)));
    let engine = Engine::start(config).unwrap();
    let mut witness = log_in(&engine, "ann");
    witness.subscribe("a", "1");
    let mut hasty = open(&engine);
    let connect = format!("CONNECT {{\"verbose\":false,{}}}\r\n", credentials("bob", PASSWORD));
    hasty.send(connect + &"PUB a 0\r\n\r\n".repeat(1000));
    drop(hasty);
    (0..1000).for_each(|_| assert_eq!(witness.message().subject, "a"));
}

#[test]
fn a_second_connect_keeps_the_identity() {
    let config = listening().user(user("root")).user(user("guest").allow_publish([]));
    let engine = Engine::start(config).unwrap();
    let mut client = log_in(&engine, "guest");
    client.send(format!("CONNECT {{\"verbose\":false,{}}}\r\n", credentials("root", PASSWORD)));
    client.publish("a", "");
    expect_violation(&mut client, "Publish to \"a\"");
}

#[test]
fn connect_has_a_deadline() {
    let config = listening().connect_timeout(Duration::from_millis(50));
    for (config, error) in
        [(config.clone().token("t"), "Authentication Timeout"), (config, "Stale Connection")]
    {
        let engine = Engine::start(config).unwrap();
        assert_eq!(last_words(&engine, ""), format!("-ERR '{error}'\r\n"));
    }
}

#[test]
fn others_are_served_during_a_costly_check() {
    let engine = Engine::start(with_costly_users(listening().user(user("ann")), 100)).unwrap();
    // Those that are still queued at the end are never run.
    let waiting: Vec<_> = (0..100)
        .map(|n| {
            let mut client = open(&engine);
            client.send(format!("CONNECT {{{}}}\r\n", credentials(&format!("cold-{n}"), "guess")));
            client
        })
        .collect();
    let mut client = log_in(&engine, "ann");
    client.subscribe("a", "1");
    client.publish("a", "served");
    assert_eq!(client.drain_lines(), ["a served"]);
    let last = waiting.last().unwrap().stream();
    last.set_nonblocking(true).unwrap();
    assert_eq!(last.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn those_who_hang_up_lose_their_turn_at_bcrypt() {
    let config = listening().user(User::new("ann", hash(PASSWORD)));
    let engine = Engine::start(with_costly_users(config, 500)).unwrap();
    // More checks than fit into the longest wait.
    for n in 0..500 {
        let login = credentials(&format!("cold-{n}"), "guess");
        open(&engine).send(format!("CONNECT {{{login}}}\r\nPING\r\n"));
    }
    log_in(&engine, "ann").expect_nothing();
}

#[test]
fn bad_credentials_in_the_settings_are_named_but_not_quoted() {
    let damaged = "$2b$12$hush-hush";
    for (config, words) in [
        (Config::new().token(""), "token is empty"),
        (Config::new().token(damaged), "bcrypt"),
        (Config::new().user(User::new("ann", damaged)), "\"ann\""),
        (Config::new().user(User::new("ann", "")), "\"ann\" is empty"),
        (Config::new().user(User::new("", "hush")), "name"),
        (Config::new().user(User::new("ann", "hush")).user(User::new("ann", "hush")), "twice"),
    ] {
        let error = config.validate().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert!(!format!("{error} {error:?} {config:?}").contains("hush"));
    }
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The logger is the process's, so the test has a process to itself.
pub fn with_log(test: impl FnOnce()) {
    in_own_process(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(|| LogWriter)
            .init();
        test();
    });
}

pub fn take_log() -> String {
    String::from_utf8(std::mem::take(&mut LOG.lock().unwrap())).unwrap()
}

#[test]
fn no_secret_is_logged() {
    with_log(|| {
        let config = listening().token("hush-token").user(User::new("ann", "hush-password"));
        let engine = Engine::start(config).unwrap();
        assert_refused(&engine, &credentials("ann", "hush-wrong"));
        assert_refused(&engine, &credentials("hush-password", "ann"));
        assert_refused(&engine, r#""auth_token":"hush-wrong""#);
        assert_eq!(last_words(&engine, "CONNECT {\"protocol\":\"hush-token\"}\r\n"), "");
        let mut admitted = connect_with(&engine, r#""auth_token":"hush-token""#);
        admitted.send("CONNECT {\"auth_token\":\"hush-token\"\r\n");
        admitted.read_to_end();
        let shown = format!("{engine:?}");
        engine.stop().unwrap();
        let log = take_log();
        assert!(log.contains("refused a connection") && log.contains("closed a client"), "{log}");
        assert!(!(log + &shown).contains("hush"));
    });
}

#[test]
fn an_open_listener_off_loopback_is_warned_of() {
    with_log(|| {
        with_network(|network| {
            // Without a namespace, 0.0.0.0 would be the host's.
            if !network.has_multicast() {
                return;
            }
            let has_warned = || take_log().contains("anyone who reaches this address");
            let exposed = listening().listen("0.0.0.0:0".parse().unwrap());
            Engine::start(listening()).unwrap();
            let engine = Engine::start(exposed.clone().token("t")).unwrap();
            assert!(!has_warned());
            drop(engine);
            let engine = Engine::start(exposed.clone()).unwrap();
            assert!(has_warned());
            engine.reload(exposed).unwrap();
            assert!(has_warned());
        });
    });
}
