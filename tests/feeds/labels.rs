//! A labelling function in place of a template.

use labelcast::{Config, Engine, Event, Feed};

use crate::common::{PATIENCE, mold, with_network};

#[test]
fn a_function_labels_a_live_feed_and_a_reload_can_replace_it() {
    with_network(|network| {
        let group = network.group();
        let config = |prefix: &'static str| {
            let feed: Feed = group.url("mold", "gap_wait=60s").parse().unwrap();
            let feed = feed.label_with(move |message, label| {
                label.text(prefix).value(&message[1..4]);
            });
            Config::new().feed(feed)
        };
        let engine = Engine::start(config("old.")).unwrap();
        let mut subscriber = engine.subscriber().unwrap();
        subscriber.add("", [">"]).unwrap();
        let mut expect = |label: &str, payload: &[u8]| match subscriber.recv_timeout(PATIENCE) {
            Ok(Some(Event::Message(got))) => {
                assert_eq!((&*got.label(), got.payload()), (label, payload))
            }
            other => panic!("{other:?}"),
        };

        // The second message is too short for the function, and the third has to wait for it.
        group.send(mold::packet("S", 1, &["QA.B 1"]));
        group.send(mold::packet("S", 3, &["QIBM 3"]));
        group.send(mold::packet("S", 2, &["Q"]));
        expect("old.A%2EB", b"QA.B 1");
        expect("old.IBM", b"QIBM 3");

        engine.reload(config("new.")).unwrap();
        group.send(mold::packet("S", 3, &["QIBM 3", "QIBM 4"]));
        expect("new.IBM", b"QIBM 4");
    });
}
