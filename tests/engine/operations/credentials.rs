//! `sub`, `pub` and `bench` with TLS, credentials and permissions.

use std::io::{self, Write};
use std::net::TcpListener;
use std::thread;

use super::{Site, TLS, login, user};
use crate::common::{NatsServer, Server};

#[test]
fn a_token_comes_from_a_flag_the_url_or_the_environment() {
    let site = Site::new();
    let server = site.serve("token = 'SECRET-old'", &["--token=SECRET/1"]);
    let at = server.address;
    site.expect(&format!("LABELCAST_TOKEN=no pub --server no@{at} --token SECRET/1 a"), 0, "");
    site.expect(&format!("LABELCAST_TOKEN=no pub --server nats://SECRET%2F1@{at} a"), 0, "");
    site.expect(&format!("LABELCAST_TOKEN=SECRET/1 pub --server {at} a"), 0, "");
    site.expect(&format!("pub --server SECRET-old@{at} a"), 1, "Authorization Violation");
    site.expect(&format!("sub --server {at} a"), 1, "--token");
    assert!(!server.process.log().contains("SECRET"));
}

#[test]
fn a_user_comes_from_flags_the_url_or_the_environment() {
    let site = Site::new();
    let server = site.serve(&user("ann", ""), &[]);
    let at = server.address;
    site.expect(&format!("pub --server {at} --user ann --password SECRET-ann a"), 0, "");
    site.expect(&format!("pub {} a", login(&server, "ann")), 0, "");
    site.expect(&format!("LABELCAST_PASSWORD=SECRET-ann pub --server {at} --user ann a"), 0, "");
    let environment = "LABELCAST_USER=ann LABELCAST_PASSWORD=SECRET-ann";
    site.expect(&format!("{environment} pub --server {at} a"), 0, "");
    site.expect(&format!("pub --server ann:SECRET@{at} a"), 1, "Authorization Violation");
    site.expect(&format!("pub --server {at} --user ann a"), 2, "LABELCAST_PASSWORD");
}

#[test]
fn mistakes_and_help_repeat_no_secret() {
    let site = Site::new();
    site.expect("sub --server nats://ann:SECRET@127.0.0.1:port a", 2, "HOST:PORT");
    site.expect("bench select --server http://SECRET@127.0.0.1", 2, "tls://");
    site.expect("LABELCAST_TOKEN=SECRET serve --help", 0, "LABELCAST_TOKEN");
    site.expect("LABELCAST_PASSWORD=SECRET sub --help", 0, "LABELCAST_PASSWORD");
}

#[test]
fn tls_verifies_both_ends() {
    let site = Site::new();
    site.issue("ca", &["server", "client"]);
    site.issue("other", &["stranger"]);
    let server = site.serve(&format!("{TLS}tls_client_ca = 'ca.pem'\n{}", user("ann", "")), &[]);
    let to = login(&server, "ann");
    let identity = "--tls-cert client.pem --tls-key client.key";

    let mut sub = site.subscribe(&format!("sub {to} --tls-ca ca.pem {identity} a"));
    let large = "x".repeat(100_000);
    site.expect(&format!("SSL_CERT_FILE=ca.pem pub {to} {identity} a {large}"), 0, "");
    assert!(sub.line() == format!("a {large}"));
    let bench = format!(
        "bench fanout --duration 100ms --clients 2 --fanout 2 {to} --tls-ca ca.pem {identity}"
    );
    site.expect(&bench, 0, "fanout");

    site.expect(&format!("pub {to} --tls-ca other.pem {identity} a"), 1, "--tls-ca");
    site.expect(&format!("pub {to} --tls-ca client.key a"), 1, "cannot read client.key");
    site.expect(&format!("pub {to} --tls-ca ca.pem a"), 1, "");
    let stranger = "--tls-cert stranger.pem --tls-key stranger.key";
    site.expect(&format!("pub {to} --tls-ca ca.pem {stranger} a"), 1, "");
}

#[test]
fn nothing_is_sent_in_clear_when_tls_was_asked_for() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = listener.local_addr().unwrap();
    for flags in [format!("tls://SECRET@{at}"), format!("SECRET@{at} --tls-ca ca.pem")] {
        thread::scope(|scope| {
            let heard = scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                stream.write_all(b"INFO {\"max_payload\":1}\r\n").unwrap();
                io::read_to_string(stream).unwrap()
            });
            Site::new().expect(&format!("pub --server {flags} a"), 1, "does not offer TLS");
            assert_eq!(heard.join().unwrap(), "");
        });
    }
}

#[test]
fn nats_server_takes_the_same_tls_and_credentials() {
    let site = Site::new();
    site.issue("ca", &["server", "client"]);
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|name| site.path(name));
    let tls = ["--tlsverify", "--tlscert", &cert, "--tlskey", &key, "--tlscacert", &ca];
    let logins = [("a:SECRET", &["--user=a", "--pass=SECRET"][..]), ("SECRET", &["--auth=SECRET"])];
    for (userinfo, flags) in logins {
        let Some(server) = NatsServer::start_with(&[&tls, flags].concat()) else { return };
        let tls = "--tls-ca ca.pem --tls-cert client.pem --tls-key client.key";
        let to = format!("--server tls://{userinfo}@{} {tls}", server.address);
        let mut sub = site.subscribe(&format!("sub {to} a.*"));
        site.expect(&format!("pub {to} a.b 1"), 0, "");
        assert_eq!(sub.line(), "a.b 1");
        site.expect(&format!("pub {to} --token SECRET-2 a"), 1, "Authorization Violation");
    }
}

fn server_with_rules(site: &Site) -> Server {
    let users = [
        user("root", ""),
        user(
            "tagged",
            "publish.allow = ['$LC.set']\nsubscribe.allow = ['px.>', '_INBOX.>', '$LC.loss']",
        ),
        user("unwarned", "subscribe.allow = ['px.>', '_INBOX.>']"),
        user("mute", "publish.allow = []\nsubscribe.deny = ['hr.>']"),
        user("bare", "subscribe.allow = ['px.>']"),
    ];
    site.serve(&users.concat(), &[])
}

#[test]
fn sub_does_without_what_it_is_refused() {
    let site = Site::new();
    let server = server_with_rules(&site);
    let cases = [
        ("tagged", false, false),
        ("unwarned", false, true),
        ("mute", true, false),
        ("bare", true, true),
    ];
    for (name, lacks_tags, lacks_notices) in cases {
        let mut sub = site.subscribe(&format!("sub {} px.A* px.*.x px.AB", login(&server, name)));
        for label in ["px.AB", "px.B", "px.B.x"] {
            site.expect(&format!("pub {} {label} 1", login(&server, "root")), 0, "");
        }
        assert_eq!([sub.line(), sub.line()], ["px.AB 1", "px.B.x 1"]);
        let log = sub.process.log();
        assert_eq!(log.contains("a SUB of its own"), lacks_tags, "{name}");
        assert_eq!(log.contains("loss will not be reported"), lacks_notices, "{name}");
    }
}

#[test]
fn a_refused_pattern_or_label_exits_1() {
    let site = Site::new();
    let server = server_with_rules(&site);
    for name in ["tagged", "unwarned", "mute", "bare"] {
        site.expect(&format!("sub {} px.a hr.pay", login(&server, name)), 1, "the server refused");
    }
    site.expect(&format!("pub {} px.a", login(&server, "mute")), 1, "Permissions Violation");
}
