//! TLS before `INFO`: accepted, and followed by all that labelcast dials.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{io, thread};

use labelcast::remote::{Client, Endpoint, Error};
use labelcast::{Config, Engine};

use crate::common::{NatsServer, PATIENCE, Server, labelcast, metric, wait_until};
use crate::security_kit::listening;
use crate::tls_client::Authority;

const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

fn endpoint(scheme: &str, address: SocketAddr) -> Endpoint {
    format!("{scheme}://localhost:{}", address.port()).parse().unwrap()
}

/// Has a client, a mount and a leaf connect.
fn assert_all_follow(authority: &Authority, clients: SocketAddr, leaves: SocketAddr) {
    let trusted = |address| endpoint("tls", address).tls_ca(authority.path("ca.pem"));
    Client::connect(&trusted(clients), "test").unwrap();
    let mount = labelcast::Mount::new("below".parse().unwrap(), trusted(clients)).unwrap();
    let config = Config::new().monitor(ANY_PORT).connect_timeout(PATIENCE);
    for (config, is_up) in
        [(config.clone().mount(mount), "mount_up"), (config.leaf(trusted(leaves)), "links")]
    {
        let engine = Engine::start(config).unwrap();
        wait_until(is_up, || metric(engine.monitor_address().unwrap(), is_up) == 1);
    }
}

/// Passes connections on, but holds the server's first bytes back until the client has sent some.
/// Later connections are not held.
fn slow_to_greet(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (client, number) in listener.incoming().map_while(Result::ok).zip(0..2) {
            if number == 0 {
                client.peek(&mut [0]).unwrap();
            }
            let server = TcpStream::connect(server).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    address
}

#[test]
fn nothing_is_said_in_the_clear_and_labelcast_follows() {
    let authority = Authority::new();
    let config = listening().tls(authority.server()).tls_first(true).tls_timeout(PATIENCE);
    let config = config.leaf_listen(ANY_PORT).leaf_tls(authority.server()).leaf_tls_first(true);
    let engine = Engine::start(config.connect_timeout(PATIENCE)).unwrap();
    let ports = [engine.client_address().unwrap(), engine.leaf_address().unwrap()];
    for port in ports {
        let (mut plain, mut answer) = (TcpStream::connect(port).unwrap(), Vec::new());
        plain.write_all(b"CONNECT {}\r\nPING\r\n").unwrap();
        plain.read_to_end(&mut answer).unwrap();
        assert!(answer.len() <= 7, "more than an alert: {}", answer.escape_ascii());
    }
    assert_all_follow(&authority, ports[0], ports[1]);

    // A URL that asks for no TLS follows too, if the system trusts the server.
    let mut publish = labelcast();
    publish.args(["pub", "a", "--server", &endpoint("nats", ports[0]).to_string()]);
    let output = publish.env("SSL_CERT_FILE", authority.path("ca.pem")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn labelcast_and_nats_server_follow_each_other() {
    let authority = Authority::new();
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|name| authority.path(name));
    let tls = format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 60, handshake_first: true }}"
    );
    for hub in NatsServer::each_configured(&format!(
        "{tls}\nleafnodes {{ listen: \"127.0.0.1:-1\", {tls} }}"
    )) {
        let leaves = hub.process.logged_after("leafnode connections on ").parse().unwrap();
        assert_all_follow(&authority, hub.address, leaves);
    }

    let config = Config::new().monitor(ANY_PORT).leaf_listen(ANY_PORT).leaf_tls(authority.server());
    let hub = Engine::start(config.leaf_tls_first(true).connect_timeout(PATIENCE)).unwrap();
    let url = endpoint("tls", hub.leaf_address().unwrap());
    let remote = format!(
        "{{ url: \"{url}\", tls {{ ca_file: {ca:?}, timeout: 60, handshake_first: true }} }}"
    );
    let leaves = NatsServer::each_configured(&format!("leafnodes {{ remotes [{remote}] }}"));
    wait_until("they have linked", || {
        metric(hub.monitor_address().unwrap(), "links") == leaves.len() as u64
    });
}

#[test]
fn a_server_that_is_only_slow_to_greet_is_still_reached() {
    let authority = Authority::new();
    let plain = listening().leaf_listen(ANY_PORT).connect_timeout(PATIENCE);
    let secure =
        plain.clone().tls(authority.server()).leaf_tls(authority.server()).tls_timeout(PATIENCE);
    let [plain, secure] = [plain, secure].map(|config| Engine::start(config).unwrap());
    let trusted =
        |address| endpoint("tls", slow_to_greet(address)).tls_ca(authority.path("ca.pem"));

    Client::connect(&trusted(secure.client_address().unwrap()), "test").unwrap();
    let refusal = Client::connect(&trusted(plain.client_address().unwrap()), "test");
    assert!(matches!(refusal, Err(Error::TlsNotOffered)), "{refusal:?}");
    let config = Config::new().monitor(ANY_PORT).connect_timeout(PATIENCE);
    let leaf = Engine::start(config.leaf(trusted(secure.leaf_address().unwrap()))).unwrap();
    wait_until("it has linked", || metric(leaf.monitor_address().unwrap(), "links") == 1);

    // These guess wrong, and dial again.
    let other = Engine::start(listening().connect_timeout(PATIENCE)).unwrap();
    let [clients, leaves] =
        [other.client_address(), plain.leaf_address()].map(|it| slow_to_greet(it.unwrap()));
    let mut serve = labelcast();
    serve.args(["serve", "--listen=127.0.0.1:0", "--monitor=127.0.0.1:0", "--connect-timeout=60s"]);
    serve.args([format!("--leaf={leaves}"), format!("--mount=below=nats://{clients}")]);
    let server = Server::spawn(serve.env("SSL_CERT_FILE", authority.path("ca.pem")));
    server.wait_for_metric("links", 1);
    server.wait_for_metric("mount_up", 1);
    assert!(!server.process.log().contains("WARN"), "{}", server.process.log());
}

#[test]
fn it_needs_a_certificate_and_names_itself_to_a_client_that_waits() {
    let error = Engine::start(listening().tls_first(true)).unwrap_err().to_string();
    assert_eq!(error, "tls_first needs TLS; set tls_cert and tls_key too");
    let authority = Authority::new();
    let [cert, key] =
        ["server.pem", "server.key"].map(|name| authority.path(name).display().to_string());
    let server = Server::start(&[
        "--tls-first",
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--tls-timeout=50ms",
    ]);
    let _waiting = TcpStream::connect(server.address).unwrap();
    server.process.logged_after("with tls_first, clients must begin with TLS");
}
