//! TLS on the client port.

use std::time::Duration;
use std::{fs, thread};

use labelcast::{Config, Engine, Tls};

use crate::common::{PATIENCE, in_own_process};
use crate::security_kit::{REFUSED, listening, open};
use crate::tls_client::{Authority, TlsClient};

/// A handshake in a debug build on a busy host may be slow.
fn patient(tls: Tls) -> Config {
    listening().tls(tls).tls_timeout(PATIENCE).connect_timeout(PATIENCE)
}

#[test]
fn a_plain_client_is_refused() {
    let authority = Authority::new();
    let engine = Engine::start(patient(authority.server())).unwrap();
    let mut witness = TlsClient::connect(&engine, &authority.client(None)).unwrap();
    witness.settle("SUB a 1\r\n").unwrap();
    let mut plain = open(&engine);
    assert_eq!(plain.info["tls_required"], true);
    plain.send("CONNECT {}\r\nPUB a 0\r\n\r\nPING\r\n");
    assert!(!String::from_utf8_lossy(&plain.read_to_end()).contains("PONG"));
    witness.settle("").unwrap();
}

#[test]
fn a_client_certificate_is_required_and_verified() {
    let (authority, clients) = (Authority::new(), Authority::new());
    let tls = authority.server().client_ca(clients.path("ca.pem"));
    let engine = Engine::start(patient(tls)).unwrap();
    assert_eq!(open(&engine).info["tls_verify"], true);
    assert!(TlsClient::connect(&engine, &authority.client(None)).is_err());
    assert!(TlsClient::connect(&engine, &authority.client(Some(&authority))).is_err());
    TlsClient::connect(&engine, &authority.client(Some(&clients))).unwrap();
}

#[test]
fn a_certificate_does_not_stand_in_for_a_token() {
    let authority = Authority::new();
    let tls = authority.server().client_ca(authority.path("ca.pem"));
    let engine = Engine::start(patient(tls).token("t")).unwrap();
    let config = authority.client(Some(&authority));
    let mut client = TlsClient::open(&engine, &config);
    client.send("CONNECT {}\r\n").unwrap();
    assert_eq!(client.line().unwrap(), REFUSED.trim_end());
    let connect = "CONNECT {\"verbose\":false,\"auth_token\":\"t\"}\r\n";
    TlsClient::open(&engine, &config).settle(connect).unwrap();
}

#[test]
fn the_handshake_and_connect_have_deadlines() {
    let (authority, soon) = (Authority::new(), Duration::from_millis(50));
    let engine = Engine::start(patient(authority.server()).tls_timeout(soon)).unwrap();
    // Nothing, and the start of a record. At most an alert comes back.
    for input in [&b""[..], b"\x16\x03\x01\x02\x00\x01"] {
        let mut client = open(&engine);
        client.send(input);
        assert!(client.read_to_end().len() <= 7);
    }

    let engine = Engine::start(patient(authority.server()).connect_timeout(soon).token("t"));
    let mut client = TlsClient::open(engine.as_ref().unwrap(), &authority.client(None));
    assert_eq!(client.line().unwrap(), "-ERR 'Authentication Timeout'");
}

#[test]
fn bulk_data_reaches_a_late_reader_intact() {
    let authority = Authority::new();
    let engine = Engine::start(patient(authority.server())).unwrap();
    let [mut publisher, mut reader] =
        [(); 2].map(|()| TlsClient::connect(&engine, &authority.client(None)).unwrap());
    reader.settle("SUB a 1\r\n").unwrap();
    // Around the sizes of a block, a record and the TLS buffer. The sum fills both sockets.
    let sizes = [0, 1, 100, 4090, 16_384, 16_385, 65_536, 1 << 20].repeat(8);
    let payload =
        |index: usize| format!("{index:02}").repeat(sizes[index])[..sizes[index]].to_owned();
    let mut publish = |index| {
        publisher.send(format!("PUB a {}\r\n{}\r\n", sizes[index], payload(index))).unwrap();
    };
    (0..56).for_each(&mut publish);
    thread::scope(|scope| {
        scope.spawn(|| (56..sizes.len()).for_each(publish));
        (0..sizes.len()).for_each(|index| assert!(reader.message().1 == payload(index), "{index}"));
    });
    reader.settle("").unwrap();
}

#[test]
fn what_is_delivered_and_what_is_reported_lost_add_up() {
    const COUNT: u64 = 10_000;
    let authority = Authority::new();
    let config = patient(authority.server());
    for config in [config.clone().client_buffer(64 << 10), config.total_buffer(1 << 20)] {
        let engine = Engine::start(config).unwrap();
        let mut reader = TlsClient::connect(&engine, &authority.client(None)).unwrap();
        reader.settle("SUB a 1\r\nSUB $LC.loss 2\r\n").unwrap();
        let mut publisher = TlsClient::connect(&engine, &authority.client(None)).unwrap();
        (0..COUNT).for_each(|n| publisher.send(format!("PUB a 1000\r\n{n:01000}\r\n")).unwrap());
        publisher.settle("").unwrap();
        let (mut next, mut lost) = (0, 0);
        while next < COUNT {
            let (subject, payload) = reader.message();
            if subject == "a" {
                assert_eq!(payload.parse(), Ok(next));
                next += 1;
            } else {
                let notice: serde_json::Value = serde_json::from_str(&payload).unwrap();
                let count = notice["messages"].as_u64().unwrap();
                (next, lost) = (next + count, lost + count);
            }
        }
        assert!(next == COUNT && lost > 0, "{next} in all, {lost} lost");
        reader.settle("").unwrap();
    }
}

#[test]
fn a_bad_file_is_named_but_not_quoted() {
    let (authority, other) = (Authority::new(), Authority::new());
    let path = |name| authority.path(name);
    fs::write(path("empty"), "").unwrap();
    fs::write(path("damaged"), "-----BEGIN PRIVATE KEY-----hush\nhush\n").unwrap();
    fs::write(path("junk"), "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
        .unwrap();
    fs::copy(other.path("server.key"), path("foreign")).unwrap();
    for name in ["absent", "empty", "damaged", "junk", "foreign"] {
        for tls in [
            Tls::new(path(name), path("server.key")),
            Tls::new(path("server.pem"), path(name)),
            authority.server().client_ca(path(name)),
        ] {
            let error = Engine::start(listening().tls(tls)).unwrap_err().to_string();
            assert!(error.starts_with(&format!("cannot use {:?}", path(name))), "{name}: {error}");
            assert!(!error.contains("hush"), "{error}");
        }
    }
}

#[test]
fn a_reload_reads_the_files_again_and_drops_nobody() {
    let (old, new) = (Authority::new(), Authority::new());
    let config = patient(old.server());
    let engine = Engine::start(config.clone()).unwrap();
    let mut early = TlsClient::connect(&engine, &old.client(None)).unwrap();

    fs::copy(new.path("server.pem"), old.path("server.pem")).unwrap();
    engine.reload(config.clone()).expect_err("the key is still the old one");
    TlsClient::connect(&engine, &old.client(None)).unwrap();

    // As an editor on Windows saves it.
    let key = fs::read_to_string(new.path("server.key")).unwrap().replace('\n', "\r\n");
    fs::write(old.path("server.key"), format!("\u{feff}{key}")).unwrap();
    engine.reload(config).unwrap();
    assert!(TlsClient::connect(&engine, &old.client(None)).is_err());
    TlsClient::connect(&engine, &new.client(None)).unwrap();
    early.settle("").unwrap();
}

#[test]
fn an_idle_connection_takes_under_32_kib() {
    const COUNT: usize = 300;
    fn resident_bytes() -> usize {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let kib = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    }
    in_own_process(|| {
        let authority = Authority::new();
        let (engine, config) = (Engine::start(patient(authority.server())), authority.client(None));
        let payload = "x".repeat(50_000);
        // Only the socket is kept, so that what stays in memory is the server's.
        let once_busy = |n: usize| {
            let mut client = TlsClient::connect(engine.as_ref().unwrap(), &config).unwrap();
            client.send(format!("SUB a.{n} 1\r\nPUB a.{n} 50000\r\n{payload}\r\n")).unwrap();
            client.message();
            client.0.into_inner().sock
        };
        let _warm: Vec<_> = (COUNT..COUNT + 10).map(once_busy).collect();
        let before = resident_bytes();
        let _sockets: Vec<_> = (0..COUNT).map(once_busy).collect();
        let each = resident_bytes().saturating_sub(before) / COUNT;
        println!("{each} bytes for each connection");
        assert!(each < 32 << 10);
    });
}
