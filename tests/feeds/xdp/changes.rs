//! Reloads, interfaces that come and go, and the end of the process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use serde_json::Value;

use super::kernel::has_program;
use super::{FOUR_QUEUES, GROUP, OTHER_GROUP, expect_lines, expect_paths, url, with_xdp};
use crate::common::{Server, wait_until};
use crate::far_host::{FarHost, ip};
use crate::reloads::Settings;
use crate::{first_feed, listen, serve};

/// Sends until one arrives through AF_XDP, since a link takes a moment to come up.
fn expect_heard(far: &FarHost, server: &Server) {
    let (sender, metric) = (far.socket(0, "10.77.0.2"), "feed_line_xdp_datagrams_total");
    let before = server.metric(metric);
    wait_until("it is heard", || {
        _ = sender.send_to(b"a", GROUP);
        server.metric(metric) > before
    });
}

#[test]
fn reloads_add_and_remove_feeds_and_the_program_goes_with_the_last() {
    with_xdp(|far| {
        far.connect(0, "");
        let sender = far.socket(0, "10.77.0.2");
        let (a, b) = (url("udp", GROUP, "name=a"), url("udp", OTHER_GROUP, "name=b"));
        let (settings, server) = Settings::serve_with("", &["--receivers=2", "--workers=1"]);
        let mut client = listen(&server);
        for urls in [&[&a][..], &[&a, &b], &[&b], &[], &[&b, &a]] {
            let text: String = urls.iter().map(|url| format!("{url} ")).collect();
            settings.reload(&server, &text, || {});
            assert_eq!(has_program("near0"), !urls.is_empty());
            for (url, group, line) in [(&a, GROUP, "a 1"), (&b, OTHER_GROUP, "b 1")] {
                sender.send_to(line.as_bytes(), group).unwrap();
                if urls.contains(&url) {
                    expect_lines(&mut client, &[line]);
                }
            }
        }
        expect_paths(&server, 2, 0);
        client.expect_nothing();
    });
}

#[test]
fn nothing_is_lost_repeated_or_reordered_while_a_feed_changes_its_io() {
    with_xdp(|far| {
        far.connect(0, "");
        let socket = url("udp", GROUP, "").replace("io=xdp", "io=socket");
        let (settings, server) = Settings::serve_with(&socket, &[]);
        let mut client = listen(&server);
        // It keeps the program attached, since a link may lose frames while that changes.
        let other = url("udp", OTHER_GROUP, "name=other");
        settings.reload(&server, &format!("{socket} {other}"), || {});
        let (sender, is_done) = (far.socket(0, "10.77.0.2"), AtomicBool::new(false));
        thread::scope(|scope| {
            let stream = scope.spawn(|| {
                for first in (0..).step_by(50).take_while(|_| !is_done.load(Relaxed)) {
                    let lines = (first..first + 50).map(|number| format!("a {number}"));
                    lines.clone().for_each(|it| _ = sender.send_to(it.as_bytes(), GROUP).unwrap());
                    lines.for_each(|line| expect_lines(&mut client, &[&line]));
                }
            });
            let _stop = Stop(&is_done);
            let versions = [url("udp", GROUP, ""), url("udp", GROUP, "max_silence=1m"), socket];
            for version in versions.iter().cycle().take(12) {
                settings.reload(&server, &format!("{version} {other}"), || {});
                let counter = if version.contains("xdp") { "xdp_datagrams" } else { "datagrams" };
                wait_until("it reads", || {
                    stream.is_finished() || first_feed(&server)["lines"][0][counter] != 0
                });
            }
        });
    });
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_reload_that_cannot_have_xdp_changes_nothing() {
    with_xdp(|far| {
        far.connect(0, "");
        far.connect(1, "");
        let feed = url("udp", GROUP, "");
        let socket = format!("udp://{OTHER_GROUP}?iface=near0");
        let flags = ["--receivers=2", "--workers=1"];
        let (settings, server) = Settings::serve_with(&format!("{feed} {socket}"), &flags);
        settings.write(&format!("udp://{GROUP}?iface=near1&io=xdp {feed} {socket}&io=xdp"));
        server.process.signal(libc::SIGHUP);
        server.process.logged_after("another thread than the feed's reads near0; restart");
        assert!(!has_program("near1"));
        expect_heard(far, &server);
    });
}

#[test]
fn a_line_follows_its_interface_down_and_up_and_away_and_back() {
    with_xdp(|far| {
        far.connect(0, "index 50");
        let (server, _client) = serve(&[url("udp", GROUP, "")]);
        expect_heard(far, &server);
        ip("link set near0 down\nlink set near0 up");
        expect_heard(far, &server);

        ip("link del near0");
        wait_until("it has no mode", || first_feed(&server)["lines"][0]["xdp"] == Value::Null);
        far.connect_with(0, FOUR_QUEUES, FOUR_QUEUES);
        server.wait_for_metric("feed_line_rejoins_total", 1);
        expect_heard(far, &server);
        server.wait_for_metric("feed_line_xdp_queues", 4);

        // It does not see this one go until another has the same index.
        for _ in 0..2 {
            let rejoins = server.metric("feed_line_rejoins_total");
            server.process.pause();
            ip("link del near0");
            far.connect(0, "index 50");
            server.process.signal(libc::SIGCONT);
            server.wait_for_metric("feed_line_rejoins_total", rejoins + 1);
            expect_heard(far, &server);
        }
    });
}

#[test]
fn lines_that_swap_their_interfaces_are_told_of_no_loss() {
    with_xdp(|far| {
        (0..2).for_each(|link| far.connect(link, ""));
        let groups = [GROUP, OTHER_GROUP];
        let feed = |link: usize| {
            format!("udp://{}?name=f{link}&iface=10.77.{link}.1&io=xdp", groups[link])
        };
        let (server, mut client) = serve(&[feed(0), feed(1)]);
        let senders = [far.socket(0, "10.77.0.2"), far.socket(1, "10.77.1.2")];
        let mut exchange = |groups: [&str; 2]| {
            for (sender, group) in senders.iter().zip(groups) {
                sender.send_to(b"a 1", group).unwrap();
                expect_lines(&mut client, &["a 1"]);
            }
        };
        exchange(groups);
        server.process.pause();
        ip("address del 10.77.0.1/24 dev near0\naddress del 10.77.1.1/24 dev near1\n\
            address add 10.77.1.1/24 dev near0\naddress add 10.77.0.1/24 dev near1");
        server.process.signal(libc::SIGCONT);
        server.wait_for_metric("feed_line_rejoins_total", 2);
        exchange([OTHER_GROUP, GROUP]);
        assert_eq!(server.metric("feed_kernel_drops_total"), 0);
    });
}

#[test]
fn the_program_goes_with_the_process_and_the_next_can_start_at_once() {
    with_xdp(|far| {
        far.connect_with(0, FOUR_QUEUES, FOUR_QUEUES);
        let start = || serve(&[url("udp", GROUP, "")]).0;
        let mut server = start();
        for _ in 0..3 {
            server.process.signal(libc::SIGKILL);
            server = start();
            expect_heard(far, &server);
        }
        server.stop(libc::SIGKILL);
        assert!(!has_program("near0"));
        assert!(start().stop(libc::SIGTERM).success());
        assert!(!has_program("near0"));
    });
}
