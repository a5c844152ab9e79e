//! TLS, passwords and permissions.

use std::fs;
use std::path::PathBuf;

use labelcast::{Engine, Tls, User};
use serde_json::json;

use crate::client::{Client, Library};
use crate::listening;

with_each_library!(a_permissions_violation_is_survived, tls_carries_a_password);

mod first {
    use super::tls_may_come_first;

    with_each_library!(@ async_nats, Library::Rust, tls_may_come_first);
    with_each_library!(@ nats_py, Library::Python, tls_may_come_first);
    with_each_library!(@ nats_js, Library::JavaScript, tls_may_come_first);
}

/// One that signs itself.
pub struct Certificate {
    pub chain: PathBuf,
    directory: tempfile::TempDir,
}

impl Certificate {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let made =
            rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).unwrap();
        let chain = directory.path().join("server.pem");
        fs::write(&chain, made.cert.pem()).unwrap();
        fs::write(directory.path().join("server.key"), made.signing_key.serialize_pem()).unwrap();
        Self { chain, directory }
    }

    pub fn tls(&self) -> Tls {
        Tls::new(&self.chain, self.directory.path().join("server.key"))
    }
}

fn tls_may_come_first(library: Library) {
    let certificate = Certificate::new();
    let engine = Engine::start(listening().tls(certificate.tls()).tls_first(true)).unwrap();
    let options = json!({"ca": certificate.chain, "tls_first": true});
    let mut client = Client::connect(library, engine.client_address().unwrap(), options);
    client.subscribe("a");
    client.publish("a", "1");
    assert_eq!(client.line("a"), "a 1");
}

fn a_permissions_violation_is_survived(library: Library) {
    let secret = || ["secret.>".parse().unwrap()];
    let user = User::new("ann", "right").deny_publish(secret()).deny_subscribe(secret());
    let engine = Engine::start(listening().user(user)).unwrap();
    let options = json!({"user": "ann", "password": "right"});
    let mut client = Client::connect(library, engine.client_address().unwrap(), options);
    client.subscribe("open");

    client.publish("secret.a", "");
    client.wait_for_status(r#"permissions violation for publish to "secret.a""#);
    client.subscribe("secret.b");
    client.wait_for_status(r#"permissions violation for subscription to "secret.b""#);

    client.publish("open", "still");
    assert_eq!(client.line("open"), "open still");
    client.assert_never_reconnected();
}

fn tls_carries_a_password(library: Library) {
    let certificate = Certificate::new();
    let user = User::new("ann", bcrypt::hash("right", 4).unwrap());
    let engine = Engine::start(listening().tls(certificate.tls()).user(user)).unwrap();
    let address = engine.client_address().unwrap();
    let options = |password| json!({"ca": certificate.chain, "user": "ann", "password": password});

    let (_, refusal) = Client::try_connect(library, address, options("wrong"));
    assert!(refusal.to_string().to_lowercase().contains("authorization violation"), "{refusal}");

    let mut client = Client::connect(library, address, options("right"));
    client.subscribe("a");
    let many_records = "x".repeat(100_000);
    client.publish("a", &many_records);
    assert!(client.next("a")["data"] == many_records);
}
