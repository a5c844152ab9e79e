//! `labelcast top`, into a pipe and on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Output;
use std::sync::{Arc, Mutex};
use std::{mem, ptr, thread};

use crate::common::{Process, Server, labelcast, mold, wait_until, with_network};
use crate::monitor::{HOSTILE_NAME, connect_as, stall};

const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const SHOW_CURSOR: &str = "\x1b[?25h";

fn snapshot(monitor: impl ToString) -> Output {
    labelcast()
        .args(["top", "--interval=100ms", "--monitor", &monitor.to_string()])
        .output()
        .unwrap()
}

#[test]
fn a_pipe_gets_one_plain_snapshot() {
    with_network(|network| {
        let group = network.group();
        let feed = group.url("mold", "name=prices");
        let server = Server::start(&["--feed", &feed, "--client-buffer=1MiB"]);
        group.send(mold::packet("S", 1, &["a 1"]));
        group.send(mold::packet("S", 779, &["a 779"]));
        server.wait_for_metric("feed_gaps_total", 1);
        let _stalled = stall(&server, &[HOSTILE_NAME]);

        let output = snapshot(format!("http://{}/", server.monitor));
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success());
        assert!(text.lines().all(|line| !line.contains(char::is_control)), "{text:?}");
        let first_row = |title| text.lines().skip_while(|line| !line.starts_with(title)).nth(1);
        let feed = first_row("FEED").unwrap();
        assert!(feed.starts_with("prices") && feed.contains(" 777 "), "{text}");
        assert!(first_row("CLIENT").unwrap().starts_with(r"\x1b[2J"), "{text}");
    });
}

#[test]
fn links_and_mounts_are_listed_up_or_down() {
    let hub = Server::start(&["--name=north", "--leaf-listen=127.0.0.1:0"]);
    let leaf_port = hub.process.logged_after("accepting leaves address=");
    let site = Server::start(&[]);
    let nobody = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::start(&[
        &format!("--leaf=nats-leaf://{leaf_port}"),
        &format!("--mount=site.ny=nats://{}", site.address),
        &format!("--mount=site.ldn=nats://{}", nobody.local_addr().unwrap()),
    ]);
    wait_until("top shows them", || {
        let text = String::from_utf8(snapshot(server.monitor).stdout).unwrap();
        let has = |name, state| {
            text.lines().any(|row| row.starts_with(name) && row.split(' ').any(|it| it == state))
        };
        has("north", "hub")
            && has("site.ny", "up")
            && text.contains("site.ldn")
            && !has("site.ldn", "up")
    });
}

#[test]
fn a_snapshot_without_a_monitor_fails_with_the_cure() {
    let server = Server::start(&[]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [server.address, silent.local_addr().unwrap()] {
        let output = snapshot(address);
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && complaint.contains("--monitor"), "{complaint}");
    }
}

#[test]
fn every_way_of_leaving_restores_the_terminal() {
    let server = Server::start(&["--name=north"]);
    for key in [Some("q"), Some("\x1b"), Some("\x03"), None] {
        let mut terminal = Terminal::open();
        let mut top = terminal.run_top(&server);
        terminal.wait_for("north");
        assert!(!terminal.echoes());
        match key {
            Some(key) => terminal.keyboard.write_all(key.as_bytes()).unwrap(),
            None => top.signal(libc::SIGTERM),
        }
        assert!(top.wait().success(), "{key:?}");
        terminal.wait_for(LEAVE_ALTERNATE_SCREEN);
        terminal.wait_for(SHOW_CURSOR);
        assert!(terminal.echoes(), "{key:?}");
    }
}

#[test]
fn a_client_is_opened_by_the_keys_or_by_its_name() {
    let server = Server::start(&["--name=north"]);
    let _first = connect_as(&server, "first");
    let mut second = connect_as(&server, "second");
    second.send("SUB queue 1\r\nPUB $LC.add.tech queue 5\r\npx.A*\r\nSUB a..b 2\r\n");
    second.frames_until_pong();
    let monitor = format!("--monitor={}", server.monitor);
    let output =
        labelcast().args(["top", "--interval=100ms", "--client=second", &monitor]).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(text.contains("\n  tech: px.A*\n") && text.contains("SUB a..b was refused"), "{text}");

    let mut terminal = Terminal::open();
    let mut top = terminal.run_top(&server);
    terminal.wait_for("second");
    terminal.keyboard.write_all(b"jj\r").unwrap();
    terminal.wait_for("px.A*");
    terminal.written.lock().unwrap().clear();
    terminal.keyboard.write_all(b"\x1b[D").unwrap();
    terminal.wait_for("peak");
    terminal.keyboard.write_all(b"q").unwrap();
    assert!(top.wait().success());
}

#[test]
fn it_outlives_the_server() {
    with_network(|_| {
        let mut server = Server::start(&["--name=north"]);
        let terminal = Terminal::open();
        let _top = terminal.run_top(&server);
        terminal.wait_for("north");
        server.stop(libc::SIGTERM);
        terminal.wait_for("--monitor");
        let _next = Server::start(&["--name=ZZZZZ", &format!("--monitor={}", server.monitor)]);
        terminal.wait_for("ZZZZZ");
    });
}

/// A pseudo-terminal, and all that has been written to it.
struct Terminal {
    keyboard: File,
    device: File,
    written: Arc<Mutex<Vec<u8>>>,
}

#[allow(unsafe_code)]
impl Terminal {
    fn open() -> Self {
        let size = libc::winsize { ws_row: 30, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut outer, mut inner) = (0, 0);
        // SAFETY: the pointers are null or to locals, and nothing else owns the new descriptors.
        let ends = unsafe {
            assert_eq!(
                libc::openpty(&mut outer, &mut inner, ptr::null_mut(), ptr::null(), &size),
                0
            );
            [outer, inner].map(|descriptor| File::from_raw_fd(descriptor))
        };
        // Unlike the originals, the copies are not inherited by child processes.
        let [keyboard, device] = ends.map(|end| end.try_clone().unwrap());

        let written = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, record) = (keyboard.try_clone().unwrap(), Arc::clone(&written));
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut chunk) {
                record.lock().unwrap().extend(&chunk[..count]);
            }
        });
        Self { keyboard, device, written }
    }

    fn run_top(&self, server: &Server) -> Process {
        let mut command = labelcast();
        command.args(["top", "--interval=100ms", &format!("--monitor={}", server.monitor)]);
        command.stdin(self.device.try_clone().unwrap()).stdout(self.device.try_clone().unwrap());
        // It must not find the terminal in which the tests run.
        // SAFETY: `setsid` takes no pointers and no locks.
        unsafe { command.pre_exec(|| Ok(_ = libc::setsid())) };
        Process::spawn(&mut command)
    }

    fn echoes(&self) -> bool {
        // SAFETY: zeroes are a valid `termios`, and the call writes only to that local.
        unsafe {
            let mut settings: libc::termios = mem::zeroed();
            assert_eq!(libc::tcgetattr(self.device.as_raw_fd(), &mut settings), 0);
            settings.c_lflag & libc::ECHO != 0
        }
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(&format!("the terminal gets {text:?}"), || {
            String::from_utf8_lossy(&self.written.lock().unwrap()).contains(text)
        });
    }
}
