//! A feed whose settings or route change keeps its numbering, and loses nothing.

use std::fs;

use tempfile::NamedTempFile;

use crate::common::{Server, mold, wait_until, with_network};
use crate::far_host::{ip, with_far_host};
use crate::{expect_numbered, listen, numbered, serve};

pub struct Settings(NamedTempFile);

impl Settings {
    fn serve(urls: &str) -> (Self, Server) {
        Self::serve_with(urls, &[])
    }

    pub fn serve_with(urls: &str, flags: &[&str]) -> (Self, Server) {
        let settings = Self(NamedTempFile::new().unwrap());
        settings.write(urls);
        let config = ["--config", settings.0.path().to_str().unwrap()];
        let server = Server::start(&[&config, flags].concat());
        (settings, server)
    }

    /// The URLs have spaces between them.
    pub fn write(&self, urls: &str) {
        let urls: Vec<_> = urls.split_whitespace().collect();
        fs::write(&self.0, format!("feeds = {urls:?}")).unwrap();
    }

    /// Runs `meanwhile` over and over, until the server has reloaded.
    pub fn reload(&self, server: &Server, urls: &str, mut meanwhile: impl FnMut()) {
        let reloads = || server.process.log().matches(" reloaded").count();
        let before = reloads();
        self.write(urls);
        server.process.signal(libc::SIGHUP);
        wait_until("it has reloaded", || {
            meanwhile();
            reloads() > before
        });
    }
}

#[test]
fn a_new_buffer_keeps_the_numbering_and_its_open_holes() {
    with_network(|network| {
        let group = network.group();
        let url = |buffer| group.url("mold", &format!("gap_wait=60s&buffer={buffer}"));
        let (settings, server) = Settings::serve(&url("64KiB"));
        let mut client = listen(&server);
        group.send(numbered(1..=1));
        group.send(numbered(3..=3));
        server.wait_for_metric("feed_datagrams_total", 2);

        settings.reload(&server, &url("128KiB"), || {});
        assert_eq!(server.metric("feed_buffer_bytes"), 128 << 10);
        group.send(numbered(1..=2));
        expect_numbered(&mut client, 1..=3);
    });
}

#[test]
fn nothing_that_is_sent_during_a_reload_is_lost_or_repeated() {
    with_network(|network| {
        let group = network.group();
        let (settings, server) = Settings::serve(&group.url("mold", ""));
        let mut client = listen(&server);
        // Only a group can have a second socket, as a change of source needs.
        let source = if network.has_multicast() { "source=127.0.0.1" } else { "" };
        let mut next = 1;
        for options in ["buffer=8MiB", source, "buffer=4MiB"] {
            let first = next;
            settings.reload(&server, &group.url("mold", options), || {
                (next..next + 20).for_each(|number| group.send(numbered(number..=number)));
                next += 20;
            });
            expect_numbered(&mut client, first..=next - 1);
            group.send(numbered(next + 1..=next + 1));
            assert_eq!(client.message().json()["first"], next);
            expect_numbered(&mut client, next + 1..=next + 1);
            next += 2;
        }
    });
}

#[test]
fn a_line_whose_route_moves_joins_before_it_leaves() {
    with_far_host(|far| {
        (0..2).for_each(|link| far.connect(link, ""));
        ip("route add 239.78.0.0/16 dev near0");
        let group = "239.78.0.1:5000";
        let (server, mut client) = serve(&[format!("mold://{group}")]);
        let sockets = [far.socket(0, "10.77.0.2"), far.socket(1, "10.77.1.2")];
        wait_until("the line is heard", || {
            _ = sockets[0].send_to(&mold::heartbeat("S", 1), group);
            server.metric("feed_datagrams_total") > 0
        });

        ip("route replace 239.78.0.0/16 dev near1");
        let mut next = 1;
        wait_until("the line has moved", || {
            let has_moved = server.metric("feed_line_rejoins_total") > 0;
            for number in next..next + 20 {
                sockets.iter().for_each(|it| _ = it.send_to(&numbered(number..=number), group));
            }
            next += 20;
            has_moved
        });
        sockets[1].send_to(&numbered(next..=next), group).unwrap();
        expect_numbered(&mut client, 1..=next);
        assert!(!server.process.log().contains("lost its interface"));
    });
}
