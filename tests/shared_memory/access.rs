//! Who may connect, and to what.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use labelcast::remote::{Error, Subscriber};
use labelcast::{Config, Engine, Pattern, Tls, User};
use tempfile::TempDir;

use crate::common::{PATIENCE, wait_for};
use crate::site::{expect_nothing, next};

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("socket")
    }

    fn config(&self) -> Config {
        Config::new().local_listen(self.path())
    }

    fn connect(&self, credentials: &str) -> Result<Subscriber, Error> {
        let url = format!("shm://{credentials}{}", self.path().display());
        Subscriber::connect(&url.parse().unwrap(), "")
    }
}

fn ann(allowed: &str) -> User {
    let patterns = allowed.split(' ').map(|text| text.parse::<Pattern>().unwrap());
    User::new("ann", "secret").allow_subscribe(patterns)
}

#[test]
fn credentials_and_permissions_hold_and_follow_a_reload() {
    let host = Host::new();
    let engine = Engine::start(host.config().user(ann("_INBOX.* px.A*"))).unwrap();
    for wrong in ["", "ann:guess@"] {
        assert!(matches!(host.connect(wrong), Err(Error::Unauthorized(_))));
    }
    let mut subscriber = host.connect("ann:secret@").unwrap();
    let refused = subscriber.set("", ["px.*", "fx.*", "px.A"]).unwrap_err();
    assert!(
        matches!(&refused, Error::Rejected { code: 403, reason, .. } if reason.starts_with("pattern `fx.*`: "))
    );
    let refused = subscriber.set("", ["px..A"]).unwrap_err().to_string();
    assert!(refused.contains("patterns: pattern `px..A`"), "{refused}");
    subscriber.set("", ["px.*"]).unwrap();
    let mut publisher = engine.publisher().unwrap();
    let mut publish = || ["px.B", "px.A"].map(|label| publisher.publish(label, b"").unwrap());
    publish();
    assert_eq!(next(&mut subscriber).label, b"px.A");

    engine.reload(host.config().user(ann("_INBOX.* px.B"))).unwrap();
    publish();
    assert_eq!(next(&mut subscriber).label, b"px.B");
    expect_nothing(&mut subscriber);

    engine.reload(host.config().user(ann("px.B"))).unwrap();
    let refused = host.connect("ann:secret@").unwrap_err();
    assert!(matches!(refused, Error::NotPermitted(_)) && refused.to_string().contains("_INBOX"));

    engine.reload(host.config().user(User::new("bob", "secret"))).unwrap();
    publish();
    assert!(matches!(subscriber.recv_timeout(PATIENCE), Err(Error::Unauthorized(_))));
    assert!(matches!(subscriber.recv_timeout(PATIENCE), Err(Error::Closed)));
}

#[test]
fn the_client_ports_tls_is_not_asked_of_it() {
    let (host, made) = (Host::new(), rcgen::generate_simple_self_signed(["a".into()]).unwrap());
    let [chain, key] = ["chain", "key"].map(|name| host.0.path().join(name));
    std::fs::write(&chain, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let config = || host.config().tls(Tls::new(&chain, &key).client_ca(&chain));
    let engine = Engine::start(config()).unwrap();
    let mut subscriber = host.connect("").unwrap();
    engine.reload(config()).unwrap();
    expect_nothing(&mut subscriber);
}

#[test]
fn a_client_past_the_total_is_refused_until_another_has_gone() {
    let host = Host::new();
    let config = host.config().local_buffer(64 << 10);
    let error = Engine::start(config.clone().local_buffer(1 << 20).local_total_buffer(1 << 20));
    assert!(error.unwrap_err().to_string().contains("raise it, or lower local_buffer"));
    let _engine = Engine::start(config.local_total_buffer(256 << 10)).unwrap();
    let [first, _second] = [(); 2].map(|()| host.connect("").unwrap());
    assert!(host.connect("").unwrap_err().to_string().contains("maximum connections"));
    drop(first);
    wait_for("there is room", || host.connect("").ok());
}

#[test]
fn the_socket_speaks_plain_nats_to_a_client_that_asks_for_no_memory() {
    let host = Host::new();
    let _engine = Engine::start(host.config()).unwrap();
    let mut socket = UnixStream::connect(host.path()).unwrap();
    write!(socket, "CONNECT {{\"verbose\":false}}\r\nSUB a 1\r\nPUB a 2\r\nhi\r\nPING\r\n")
        .unwrap();
    let lines = BufReader::new(socket).lines().skip(1).take(3);
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), ["MSG a 1 2", "hi", "PONG"]);
}

#[test]
fn a_client_that_does_not_wait_for_its_memory_is_refused() {
    let host = Host::new();
    let _engine = Engine::start(host.config()).unwrap();
    let mut socket = UnixStream::connect(host.path()).unwrap();
    socket.write_all(b"CONNECT {\"labelcast_shm\":true}\r\nSUB a 1\r\n").unwrap();
    let answer = BufReader::new(socket).lines().nth(1).unwrap().unwrap();
    assert_eq!(answer, "-ERR 'Unknown Protocol Operation'");
}

#[test]
fn links_and_mounts_refuse_its_url() {
    let server = || "shm:///run/a".parse().unwrap();
    let member = Config::new().cluster_listen(([127, 0, 0, 1], 0).into());
    let mount = "a=shm:///run/a".parse().unwrap();
    for config in [member.route(server()), Config::new().leaf(server()), Config::new().mount(mount)]
    {
        assert!(config.validate().unwrap_err().to_string().contains("use nats://"));
    }
}

#[test]
fn check_finds_what_would_keep_the_socket_from_opening() {
    let host = Host::new();
    let findings = |config: Config| -> Vec<_> {
        let all = config.preflight().into_iter().filter(|it| it.problem.contains("local_"));
        all.map(|finding| finding.is_fatal).collect()
    };
    let at = |name: &str| Config::new().local_listen(host.0.path().join(name));
    std::fs::write(host.0.path().join("file"), "").unwrap();
    assert!(findings(at("new")).is_empty());
    assert_eq!(findings(at("absent/new")), [false]);
    let cramped = at("new").local_buffer(1 << 20).local_total_buffer(1 << 20);
    let cramped = cramped.feed("mold://127.0.0.1:5000".parse().unwrap());
    for config in [at("file"), at(&"x".repeat(108)), cramped] {
        assert_eq!(findings(config.clone()), [true]);
        assert!(Engine::start(config).is_err());
    }
}
