//! Staying connected, and connecting again.

use std::time::Duration;

use labelcast::Engine;
use serde_json::json;

use crate::client::{Client, Library};
use crate::common::{Connection, PATIENCE, unused_address};
use crate::{listening, start};

with_each_library!(
    an_idle_client_outlives_a_silent_one,
    a_lame_duck_is_noticed_and_its_successor_gets_the_subscriptions,
    a_slow_consumer_reconnects,
);

fn an_idle_client_outlives_a_silent_one(library: Library) {
    let config = listening().ping_interval(Duration::from_millis(200)).max_pings_out(10);
    let (_engine, mut client, mut silent) = start(library, config);
    // The library has been idle for longer.
    assert!(silent.read_to_end().ends_with(b"-ERR 'Stale Connection'\r\n"));
    client.assert_never_reconnected();
}

fn a_lame_duck_is_noticed_and_its_successor_gets_the_subscriptions(library: Library) {
    const SUBJECT: &str = "$LC.match.px.[A-C]*";
    let old =
        Engine::start(listening().listen(unused_address()).lame_duck_grace(PATIENCE)).unwrap();
    let address = old.client_address().unwrap();
    let mut client = Client::connect(library, address, json!({}));
    client.subscribe(SUBJECT);

    old.begin_lame_duck();
    // nats-core has no such event.
    if library != Library::PythonCore {
        client.wait_for_status("lame duck");
    }
    client.publish("px.AAPL", "old");
    assert_eq!(client.line(SUBJECT), "px.AAPL old");

    old.stop().unwrap();
    let _new = Engine::start(listening().listen(address)).unwrap();
    client.wait_for_status("reconnected");
    client.round_trip();
    let mut peer = Connection::connect(address);
    peer.publish("px.ZM", "new");
    peer.publish("px.CSCO", "new");
    assert_eq!(client.line(SUBJECT), "px.CSCO new");
}

fn a_slow_consumer_reconnects(library: Library) {
    let (engine, mut client, mut peer) = start(library, listening().client_buffer(1 << 20));
    client.subscribe("flood");
    client.subscribe("after");
    client.stalled(|| {
        let mut sent = 0;
        while engine.connections() == 2 {
            assert!(sent < 1 << 30, "that is more than all buffers hold");
            peer.publish("flood", [b'x'; 1 << 16]);
            peer.expect_nothing();
            sent += 1 << 16;
        }
    });
    client.wait_for_status("reconnected");
    client.round_trip();
    peer.publish("after", "back");
    assert_eq!(client.line("after"), "after back");
}
