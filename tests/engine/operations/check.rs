//! `labelcast check`.

use super::{Site, TLS, user};
use crate::common::{Server, with_network};

#[test]
fn the_example_is_valid_and_so_is_each_setting_that_it_shows() {
    let example = include_str!("../../../deploy/labelcast.toml");
    let site = Site::new();
    site.issue("clients", &["server"]);
    let is_setting = |line: &&str| !line.starts_with([' ', '#']) && !line.starts_with("token");
    let uncomment = |line: &'static str| line.strip_prefix('#').filter(is_setting).unwrap_or(line);
    let uncommented = example.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    for text in [example, &uncommented] {
        site.write("a.toml", text);
        let flags = "--listen 127.0.0.1:0 --monitor 127.0.0.1:0 --cores none";
        site.expect(&format!("check --config a.toml {flags}"), 0, "ok: ");
    }
}

#[test]
fn a_file_is_utf8_or_has_a_byte_order_mark() {
    let site = Site::new();
    let command = "check --config a.toml --listen 127.0.0.1:0";
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = "\u{feff}# 📈\r\n'zürich' = 1\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(unit).collect();
        site.write("a.toml", &utf16);
        site.expect(command, 2, "line 2: unknown key \"zürich\"");
        site.write("a.toml", &utf16[2..]);
        site.expect(command, 2, "line 1: this is neither UTF-8 nor UTF-16 with a byte-order mark");
    }
    site.write("a.toml", b"\n\nname = 'z\xfcrich'");
    site.expect(command, 2, "line 3: this is neither UTF-8");
}

#[test]
fn what_would_stop_serve_fails() {
    with_network(|network| {
        let site = Site::new();
        site.write("typo.toml", "\u{feff}\r\ntoken = 'SECRET'\r\nclient_bufer = 1\r\n");
        site.write("tls.toml", TLS);
        for command in ["check", "serve"] {
            let expect = |flags: &str, status, words| {
                site.expect(&format!("{command} --listen 127.0.0.1:0 {flags}"), status, words);
            };
            expect("--config typo.toml", 2, "line 3: unknown key \"client_bufer\"");
            expect("--config tls.toml", 2, "server.pem");
            expect("--config absent.toml", 1, "absent.toml");
            expect("--ping-interval 5", 2, "500ms");
            let feed = format!("--feed udp://{}?iface=absent0", network.group().address());
            expect(&feed, 1, "set iface to one of: lo");
        }
        site.expect(
            "check --listen 127.0.0.1:4999 --monitor 127.0.0.1:4999",
            1,
            "both use port 4999\n  cure: give monitor another\n",
        );
    });
}

#[test]
fn warnings_come_with_cures_and_do_not_fail() {
    with_network(|network| {
        let site = Site::new();
        site.write("a.toml", user("ann", ""));
        let running = Server::start(&[]);
        let feed = network.group().url("udp", "buffer=1000MiB");
        for (flags, cure) in [
            (&*format!("--feed {feed}"), "sysctl -w net.core.rmem_max=1048576000"),
            ("--total-buffer 1024GiB", "lower total_buffer"),
            ("--workers 1024", "lower receivers and workers"),
            ("--config a.toml", "hash-password"),
            ("--listen 0.0.0.0:0", "add [[users]]"),
            ("--listen 0.0.0.0:0 --token SECRET", "set tls_cert"),
            (&format!("--listen {}", running.address), "if this server is running"),
        ] {
            site.expect(&format!("check {flags}"), 0, cure);
        }
    });
}
