//! The server's log.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::Site;
use crate::common::{Connection, Process, wait_until, with_network};

/// Makes the server log that it closed a client of this name.
fn offend(address: SocketAddr, name: &str) {
    let mut client = Connection::connect_with(address, &format!("\"name\":{}", Value::from(name)));
    client.send("NONSENSE\r\n");
    client.read_to_end();
}

#[test]
fn json_lines_are_limited_and_the_rest_counted() {
    const NAME: &str = "a\n\"level\":\u{1b}";
    let site = Site::new();
    let mut server =
        Process::spawn(&mut site.command("serve --listen 127.0.0.1:0 --log-format json"));
    let rest = server.logged_after(r#""listening","address":""#);
    let address = rest.split('"').next().unwrap().parse().unwrap();
    (0..300).for_each(|_| offend(address, NAME));
    server.signal(libc::SIGTERM);
    assert!(server.wait().success());

    let lines: Vec<Value> = server.log().lines().map(|line| line.parse().unwrap()).collect();
    let written = lines.iter().filter(|line| line["name"] == NAME).count() as u64;
    let reports = lines.iter().filter(|line| line["message"] == "suppressed similar lines");
    let suppressed: u64 = reports.map(|line| line["count"].as_u64().unwrap()).sum();
    assert!(suppressed > 0 && written + suppressed == 300, "{written} + {suppressed}");
}

#[test]
fn the_level_reloads() {
    let site = Site::new();
    let mut server = site.serve("", &[]);
    site.write("site.toml", "log_level = 'warn'\nmax_payload = 99\n");
    server.process.signal(libc::SIGHUP);
    server.process.logged_after("need a restart ");
    assert!(server.stop(libc::SIGTERM).success());
    assert!(!server.process.log().contains("stopping"));
}

#[test]
fn a_log_that_nobody_reads_hinders_neither_serving_nor_stopping() {
    with_network(|network| {
        let address = SocketAddr::from(([127, 0, 0, 1], network.group().address().port()));
        let (_unread, mut log) = UnixStream::pair().unwrap();
        log.set_nonblocking(true).unwrap();
        while log.write(&[0; 4096]).map_err(|error| error.kind()) != Err(io::ErrorKind::WouldBlock)
        {
        }
        log.set_nonblocking(false).unwrap();

        let site = Site::new();
        let mut command = site.command(&format!("serve --listen {address}"));
        let mut server = Process::spawn_unlogged(command.stderr(OwnedFd::from(log)));
        wait_until("it listens", || TcpStream::connect(address).is_ok());
        (0..100).for_each(|_| offend(address, "noisy"));
        Connection::connect(address).subscribe("a", "1");
        server.signal(libc::SIGTERM);
        assert!(server.wait().success());
    });
}
