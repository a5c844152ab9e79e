//! The server's end, and its socket's file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use labelcast::remote::{Error, Subscriber};
use labelcast::{Config, Engine, LossCause, SubscribeOptions};

use crate::common::{PATIENCE, Threads};
use crate::site::{expect, expect_nothing, next, with_site};
use crate::waiting::is_readable;

#[test]
fn every_way_of_waiting_gets_what_had_come_and_then_the_end() {
    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGUSR2] {
        let flags = ["--lame-duck-grace=0s", "--lame-duck-duration=0s"];
        with_site(Threads::Several, &flags, |site| {
            let [mut sleeper, mut watcher, mut late] =
                [(); 3].map(|()| site.subscriber("", &["px.*"]));
            site.send(1..11, 0);
            site.server.wait_for_metric("deliveries_total", 30);
            thread::scope(|scope| {
                scope.spawn(move || {
                    expect(&mut sleeper, 1..11);
                    assert!(matches!(sleeper.recv_timeout(PATIENCE), Err(Error::Closed)));
                });
                scope.spawn(move || {
                    expect(&mut watcher, 1..11);
                    while let Ok(None) = watcher.try_recv() {
                        assert!(is_readable(&watcher, PATIENCE));
                    }
                    assert!(matches!(watcher.try_recv(), Err(Error::Closed)));
                });
                site.server.stop(signal);
            });
            expect(&mut late, 1..11);
            assert!(matches!(late.try_recv(), Err(Error::Closed)));
            assert!(matches!(late.add("", ["a"]), Err(Error::Closed)));
            assert_eq!(site.path.exists(), signal == libc::SIGKILL);
        });
    }
}

#[test]
fn a_stop_waits_for_a_client_that_is_reading_its_backlog() {
    with_site(Threads::Several, &["--local-buffer=64KiB"], |site| {
        let mut subscriber = site.subscriber("", &["px.*"]);
        site.send(1..5001, 200);
        site.server.process.signal(libc::SIGTERM);
        expect(&mut subscriber, 1..5001);
        assert!(matches!(subscriber.recv_timeout(PATIENCE), Err(Error::Closed)));
    });
}

#[test]
fn only_a_dead_servers_socket_is_replaced() {
    with_site(Threads::Several, &[], |site| {
        let path = site.path.clone();
        let start = |path| Engine::start(Config::new().local_listen(path));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
        assert!(start(&path).unwrap_err().to_string().contains("stop the server that has it"));
        site.server.stop(libc::SIGKILL);
        let refused = Subscriber::connect(&site.endpoint(), "").unwrap_err().to_string();
        assert!(refused.contains(&site.url()) && refused.contains("start a server"), "{refused}");

        let engine = start(&path).unwrap();
        site.subscriber("", &["a"]);
        drop(engine);
        fs::write(&path, "notes").unwrap();
        assert!(start(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"notes");
    });
}

#[test]
fn a_subscriber_that_reconnects_resumes_or_is_told_that_it_cannot() {
    with_site(Threads::Several, &[], |site| {
        let positions = SubscribeOptions::new().positions();
        let [mut early, mut placed, mut plain] = [(); 3].map(|()| site.subscriber("", &[]));
        early.set_with("", ["px.*"], &positions).unwrap();
        // It has yet to hear of the feed.
        early.reconnect(&site.endpoint()).unwrap();
        assert_eq!(next(&mut early).loss().unwrap().cause(), LossCause::Outage);

        placed.set_with("odd", ["px.[13579]"], &positions).unwrap();
        placed.set("even", ["px.[02468]"]).unwrap();
        plain.set("", ["px.*"]).unwrap();
        site.send(1..11, 0);
        expect(&mut placed, 1..6);
        let nowhere = format!("{}.absent", site.url()).parse().unwrap();
        assert!(matches!(placed.reconnect(&nowhere), Err(Error::Unreachable { .. })));
        expect(&mut placed, [6]);
        for subscriber in [&mut placed, &mut plain] {
            subscriber.reconnect(&site.endpoint()).unwrap();
        }
        site.send(11..12, 0);

        expect(&mut placed, 7..12);
        assert_eq!(placed.list("odd").unwrap(), ["px.[13579]"]);
        expect_nothing(&mut placed);
        assert_eq!(next(&mut plain).loss().unwrap().cause(), LossCause::Outage);
        expect(&mut plain, [11]);
    });
}

#[test]
fn a_rejected_change_is_not_repeated_on_the_next_server() {
    with_site(Threads::Several, &[], |site| {
        let mut subscriber = site.subscriber("", &[]);
        subscriber.set_with("", ["px.*"], &SubscribeOptions::new().positions()).unwrap();
        site.send(1..4, 0);
        expect(&mut subscriber, 1..3);
        assert!(matches!(subscriber.add("", ["px..1"]), Err(Error::Rejected { .. })));
        subscriber.reconnect(&site.endpoint()).unwrap();
        expect(&mut subscriber, [3]);
        expect_nothing(&mut subscriber);
    });
}
