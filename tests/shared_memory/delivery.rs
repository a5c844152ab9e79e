//! What a client gets, and in which order.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use labelcast::remote::{Client, Error, Subscriber};
use labelcast::{Config, Engine, LossCause, SubscribeOptions};

use crate::common::{PATIENCE, Threads, labelcast, mold};
use crate::site::{account_for, expect, expect_nothing, next, number, with_site};

on_both_layouts!(
    the_five_actions_hold_once_they_return,
    a_feed_reaches_it_without_its_worker_and_is_counted,
    a_gap_is_told_in_its_place,
    a_lag_past_its_ring_loses_nothing,
    a_lag_past_its_buffer_is_counted_exactly,
    a_client_without_a_listener_is_told_and_not_closed,
    messages_of_every_size_keep_their_order,
    resumes_and_last_values_join_a_running_feed_exactly,
    an_interval_gives_the_first_and_then_the_newest,
);

fn the_five_actions_hold_once_they_return(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut subscriber = site.subscriber("", &["$LC.loss"]);
        subscriber.add("a", ["px.1", "px.[12]"]).unwrap();
        subscriber.add("b", ["px.3"]).unwrap();
        site.send(1..11, 0);
        subscriber.remove("a", ["px.[12]"]).unwrap();
        site.send(11..21, 0);
        subscriber.set("b", ["px.5", "px.4"]).unwrap();
        let refused = subscriber.set("b", ["px.6", "px..7"]).unwrap_err();
        assert!(matches!(refused, Error::Rejected { code: 400, .. }), "{refused}");
        assert_eq!(subscriber.list("b").unwrap(), ["px.4", "px.5"]);
        subscriber.clear("a").unwrap();
        site.send(21..31, 0);
        expect(&mut subscriber, [1, 2, 3, 11, 13, 24, 25]);
        site.feed.send(mold::heartbeat("S", 40));
        assert_eq!(next(&mut subscriber).loss().unwrap().cause(), LossCause::Gap);
        expect_nothing(&mut subscriber);
    });
}

fn a_feed_reaches_it_without_its_worker_and_is_counted(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut subscriber = site.subscriber("strategy", &["px.*"]);
        // The first batch may be spilled, if the worker has yet to finish with the answer.
        for lap in 0..20 {
            site.send(1 + 500 * lap..501 + 500 * lap, 100);
            expect(&mut subscriber, 1 + 500 * lap..501 + 500 * lap);
        }
        site.server.wait_for_metric("deliveries_total", 10_000);
        // Only what a worker writes is timed.
        assert!(site.server.metric("latency_seconds_count") <= 500);
        let entry = site.connz("strategy");
        assert_eq!((&entry["type"], &entry["out_msgs"]), (&"shm".into(), &10_000.into()));
        assert_eq!(entry["pid"], std::process::id());

        let monitor = site.server.monitor.to_string();
        let top = labelcast().args(["top", "--interval=100ms", "--monitor", &monitor]).output();
        let screen = String::from_utf8(top.unwrap().stdout).unwrap();
        assert!(screen.contains(&format!("shm pid {}", std::process::id())), "{screen}");
    });
}

fn a_gap_is_told_in_its_place(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut subscriber = site.subscriber("", &["px.*"]);
        (0..20).for_each(|round| site.send(1 + 10 * round..8 + 10 * round, 0));
        for round in 0..19 {
            expect(&mut subscriber, 1 + 10 * round..8 + 10 * round);
            let loss = next(&mut subscriber).loss().unwrap();
            assert_eq!((loss.first(), loss.messages()), (Some(8 + 10 * round), Some(3)));
        }
    });
}

fn a_lag_past_its_ring_loses_nothing(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB"], |site| {
        let mut subscriber = site.subscriber("", &["px.*"]);
        for first in [1, 5001] {
            site.send(first..first + 5000, 200);
            expect(&mut subscriber, first..first + 5000);
        }
        expect_nothing(&mut subscriber);
    });
}

fn a_lag_past_its_buffer_is_counted_exactly(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB", "--client-buffer=64KiB"], |site| {
        let mut subscriber = site.subscriber("slow", &["px.*"]);
        site.send(1..5001, 200);
        let lost = account_for(&mut subscriber, 1..5001);
        assert!(lost > 3000 && site.connz("slow")["lost_msgs"] == lost, "{lost}");
        site.server.wait_for_metric("deliveries_total", 5000 - lost);
        site.send(5001..5011, 0);
        expect(&mut subscriber, 5001..5011);
    });
}

fn a_client_without_a_listener_is_told_and_not_closed(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB", "--client-buffer=64KiB"], |site| {
        let mut client = Client::connect(&site.endpoint(), "").unwrap();
        client.subscribe(b"px.*", 7).unwrap();
        client.flush(PATIENCE, |_| {}).unwrap();
        site.send(1..5001, 200);
        let mut counts = HashMap::<u64, u64>::new();
        let mut count = |message: labelcast::remote::Message<'_>| {
            *counts.entry(message.sid).or_default() +=
                message.loss().map_or(1, |it| it.messages().unwrap());
        };
        client.flush(PATIENCE, &mut count).unwrap();
        assert!(counts[&0] > 0 && counts[&0] + counts[&7] == 5000, "{counts:?}");
    });
}

fn messages_of_every_size_keep_their_order(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB"], |site| {
        // Two, so that long payloads are shared.
        let mut subscribers = [(); 2].map(|()| site.subscriber("", &["a"]));
        let mut publisher = Client::connect(&site.endpoint(), "").unwrap();
        let sizes = [0, 1, 1000, 1024, 3000, 40_000, 65_536, 70, 1 << 20, 5].repeat(3);
        let payload = |index: usize| vec![b'a' + index as u8; sizes[index]];
        for index in 0..sizes.len() {
            publisher.publish(b"a", None, &payload(index)).unwrap();
        }
        publisher.flush(PATIENCE, |_| {}).unwrap();
        for subscriber in &mut subscribers {
            (0..sizes.len()).for_each(|index| assert!(next(subscriber).payload == payload(index)));
        }
    });
}

fn resumes_and_last_values_join_a_running_feed_exactly(threads: Threads) {
    with_site(threads, &["--last-values=px.*", "--local-buffer=64KiB"], |site| {
        let site = &*site;
        let connect = |options: SubscribeOptions| {
            let mut subscriber = Subscriber::connect(&site.endpoint(), "").unwrap();
            subscriber.set_with("", ["px.*"], &options).unwrap();
            subscriber
        };
        let mut subscriber = connect(SubscribeOptions::new().positions());
        site.send(1..101, 0);
        thread::scope(|scope| {
            let checker = scope.spawn(|| {
                for round in 0..20 {
                    expect(&mut subscriber, 1 + 700 * round..701 + 700 * round);
                    subscriber = connect(SubscribeOptions::new().after(subscriber.positions()));

                    let (mut screen, mut last) = (connect(SubscribeOptions::new().last()), [0; 10]);
                    for _ in 0..200 {
                        let message = next(&mut screen);
                        let before = std::mem::replace(
                            &mut last[number(&message) as usize % 10],
                            number(&message),
                        );
                        assert!(
                            before == 0 || number(&message) == before + 10,
                            "{message:?} after {before}"
                        );
                        assert!(before == 0 || message.age().is_none());
                    }
                }
            });
            let mut first = 101;
            while !checker.is_finished() {
                site.send(first..first + 100, 0);
                first += 100;
            }
        });
    });
}

fn an_interval_gives_the_first_and_then_the_newest(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut subscriber = site.subscriber("", &[]);
        let every = |interval| SubscribeOptions::new().every(interval);
        subscriber.add_with("", ["px.1"], &every(Duration::from_secs(3600))).unwrap();
        site.send(1..1001, 0);
        expect(&mut subscriber, [1]);
        expect_nothing(&mut subscriber);
        subscriber.add_with("", [""; 0], &every(Duration::ZERO)).unwrap();
        site.send(1001..1021, 0);
        expect(&mut subscriber, [991, 1001, 1011]);
    });
}

#[test]
fn publishers_on_several_threads_each_keep_their_order() {
    const EACH: u64 = 30_000;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let engine = Engine::start(Config::new().local_listen(&path).local_buffer(64 << 10)).unwrap();
    let server = format!("shm://{}", path.display()).parse().unwrap();
    let mut subscriber = Subscriber::connect(&server, "").unwrap();
    subscriber.set("", ["*"]).unwrap();
    thread::scope(|scope| {
        for label in ["0", "1", "2"] {
            let mut publisher = engine.publisher().unwrap();
            scope.spawn(move || {
                (0..EACH)
                    .for_each(|it| publisher.publish(label, it.to_string().as_bytes()).unwrap());
            });
        }
        let mut expected = [0; 3];
        for count in 0..3 * EACH {
            if count % 5000 == 0 {
                assert_eq!(subscriber.list("").unwrap(), ["*"]);
            }
            let message = next(&mut subscriber);
            let expected = &mut expected[usize::from(message.label[0] - b'0')];
            assert_eq!(number(&message), *expected);
            *expected += 1;
        }
    });
}

#[test]
fn bench_and_sub_take_its_url() {
    with_site(Threads::Several, &["--last-values=px.*"], |site| {
        site.send(1..2, 0);
        let run = |arguments: &[&str]| {
            let output =
                labelcast().args(arguments).args(["--server", &site.url()]).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        assert!(run(&["sub", "--last", "--count=1", "px.*"]).starts_with("px.1 1"));
        let report = run(&["bench", "fanout", "--duration=200ms", "--json"]);
        assert!(report.parse::<serde_json::Value>().unwrap()["deliveries"].as_u64() > Some(0));
    });
}
