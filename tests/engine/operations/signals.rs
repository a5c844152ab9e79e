//! Lame duck, and what systemd is told.

use std::os::unix::net::UnixDatagram;

use super::Site;
use crate::common::{PATIENCE, Process, Server};

#[test]
fn a_lame_duck_serves_until_its_clients_leave_or_it_is_stopped() {
    for is_stopped in [false, true] {
        let mut server = Server::start(&["--lame-duck-grace=5m", "--lame-duck-duration=10m"]);
        let mut client = server.connect();
        server.process.signal(libc::SIGUSR2);
        assert!(format!("{:?}", client.frame()).contains("ldm"));
        client.expect_nothing();
        if is_stopped {
            server.process.signal(libc::SIGTERM);
        } else {
            drop(client);
        }
        assert!(server.process.wait().success());
    }
}

#[test]
fn a_lame_duck_closes_clients_that_stay() {
    let mut server = Server::start(&["--lame-duck-grace=10ms", "--lame-duck-duration=100ms"]);
    let _client = server.connect();
    assert!(server.stop(libc::SIGUSR2).success());
}

#[test]
fn systemd_hears_of_each_change_of_state() {
    let site = Site::new();
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let expect = |start: &str| {
        let mut state = [0; 256];
        systemd.recv(&mut state).unwrap();
        assert!(state.starts_with(start.as_bytes()), "{}", state.escape_ascii());
    };
    let mut command = site.command("serve --listen 127.0.0.1:0");
    let mut server = Process::spawn(command.env("NOTIFY_SOCKET", site.path("notify")));
    expect("READY=1");
    server.signal(libc::SIGHUP);
    expect("RELOADING=1\nMONOTONIC_USEC=");
    expect("READY=1");
    server.signal(libc::SIGTERM);
    expect("STOPPING=1");
    assert!(server.wait().success());
}
