//! Lame duck, and what systemd is told.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use super::{LABELCAST, Site, serve_through, user};
use crate::common::{PATIENCE, Process, Server, tool};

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

#[test]
fn a_lame_duck_asks_systemd_for_time_and_is_stopping_only_at_its_end() {
    let site = Site::new();
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut state = [0; 256];
        let length = systemd.recv(&mut state).unwrap();
        String::from_utf8_lossy(&state[..length]).into_owned()
    };
    let mut command = Command::new(LABELCAST);
    command.env("NOTIFY_SOCKET", site.path("notify"));
    let mut server = serve_through(&mut command, &["--lame-duck-grace=1h"]);
    assert_eq!(next(), "READY=1\n");
    let client = server.connect();
    server.process.signal(libc::SIGUSR2);
    let report =
        "STATUS=lame duck, waiting for clients to leave: 1\nEXTEND_TIMEOUT_USEC=60000000\n";
    assert_eq!([next(), next()], [report; 2]);
    drop(client);
    assert_eq!(std::iter::repeat_with(next).find(|state| state != report).unwrap(), "STOPPING=1\n");
    assert!(server.process.wait().success());
}

#[test]
fn a_lame_duck_still_reloads() {
    let site = Site::new();
    let server = site.serve(&user("ann", ""), &["--lame-duck-grace=1h"]);
    let login = r#""user":"ann","pass":"SECRET-ann""#;
    let mut client = crate::common::Connection::connect_with(server.address, login);
    server.process.signal(libc::SIGUSR2);
    server.process.logged_after("waiting for clients to leave");
    let log = site.reload(&server, &user("ann", "publish = { allow = [] }"));
    assert!(log.contains(" reloaded"), "{log}");
    client.publish("a", "");
    assert!(format!("{:?}", client.frames_until_pong()).contains("Permissions Violation"));
}

#[test]
fn the_unit_is_valid_and_never_gives_up() {
    let unit = include_str!("../../../deploy/labelcast.service");
    let (general, service) = unit.split_once("[Service]").unwrap();
    assert!(general.contains("\nStartLimitIntervalSec=0\n"));
    assert!(service.contains("\nRestart=on-failure\n") && !service.contains("RestartPrevent"));
    // A command that fails skips those after it.
    assert!(service.split_once("\nExecReload=").unwrap().1.starts_with("/bin/kill -HUP"));

    let Some(analyze) = tool("systemd-analyze") else { return };
    let site = Site::new();
    site.write("labelcast.service", unit.replace("/usr/local/bin/labelcast", LABELCAST));
    std::fs::create_dir(site.path("labelcast.service.d")).unwrap();
    site.write("labelcast.service.d/xdp.conf", include_str!("../../../deploy/labelcast-xdp.conf"));
    let mut verify = Command::new(analyze);
    let output =
        verify.args(["verify", "--man=no", &site.path("labelcast.service")]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains("labelcast.service"), "{said}");
}
