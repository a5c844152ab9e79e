//! Labelcasts below labelcasts.

use std::time::Duration;

use crate::common::wait_until;
use crate::kit::*;
use crate::wire::Wire;

const ALARMS: &str = r#"{"path":"site","method":"chng","property":"alarm"}"#;

#[test]
fn three_levels_carry_the_alarms_and_not_a_byte_of_anything_else() {
    let rack = serve(&[]);
    let lower = Wire::to(rack.address);
    let site = mounting("rack1", lower.address);
    let upper = Wire::to(site.address);
    let top = mounting("site.ny", upper.address);
    let mut client = queue_client(&top, ALARMS);
    await_mount(&top, "site.ny", "subscriptions", 1);
    await_mount(&site, "rack1", "subscriptions", 1);
    assert!(lower.take_downward().contains("\n**.alarm.chng\r\n"));
    _ = (lower.take_upward(), upper.take_upward());

    let noise = "pump.temp.chng pump.alarm.mod alarm ".repeat(1000);
    publish_all(rack.address, &format!("{noise}pump.alarm.chng {noise}alarm.chng"));
    expect_labels(&mut client, "site.ny.rack1.pump.alarm.chng site.ny.rack1.alarm.chng");
    publish_all(site.address, &format!("{noise}door.alarm.chng"));
    expect_labels(&mut client, "site.ny.door.alarm.chng");

    let frames = |labels: &str| -> String {
        labels.split(' ').map(|label| format!("MSG {label} 1 0\r\n\r\n")).collect()
    };
    assert_eq!(lower.take_upward(), frames("pump.alarm.chng alarm.chng"));
    assert_eq!(
        upper.take_upward(),
        frames("rack1.pump.alarm.chng rack1.alarm.chng door.alarm.chng")
    );
    assert_eq!(top.metric(r#"mount_messages_total mount="site.ny""#), 3);

    drop(client);
    await_mount(&site, "rack1", "subscriptions", 0);
}

#[test]
fn every_remainder_is_subscribed_and_a_message_comes_once() {
    let below = serve(&[]);
    let top = mounting("site.ny", below.url());
    let mut client = queue_client(&top, "**.ny.eq.* site.*.eq.AAPL site.ldn.** site.ny");
    await_mount(&top, "site.ny", "subscriptions", 3);
    publish_all(below.address, "eq.AAPL eq x.eq.A x.ny.eq.B ny.eq.C eq.last");
    let expected = "site.ny.eq.AAPL site.ny.x.ny.eq.B site.ny.ny.eq.C site.ny.eq.last";
    expect_labels(&mut client, expected);
    assert_eq!(mount(&top, "site.ny")["messages"], 4);
}

#[test]
fn a_shared_remainder_outlasts_one_holder_and_only_differences_are_sent() {
    let below = serve(&[]);
    let wire = Wire::to(below.address);
    let top = mounting("site", wire.address);
    let (mut first, mut second) = (queue_client(&top, "site.a site.b"), top.connect());
    await_mount(&top, "site", "subscriptions", 2);
    wire.take_downward();

    second.subscribe("*.a", "1");
    change(&mut first, "set", "s*.b site.c site.d");
    await_mount(&top, "site", "subscriptions", 4);
    let sent = wire.take_downward();
    let mut patterns: Vec<_> = sent.split_whitespace().skip(4).collect();
    patterns.sort_unstable();
    assert!(sent.starts_with("PUB $LC.add ") && patterns == ["c", "d"], "{sent:?}");

    publish_all(below.address, "a b");
    expect_labels(&mut second, "site.a");
    expect_labels(&mut first, "site.b");
    second.send("UNSUB 1\r\n");
    await_mount(&top, "site", "subscriptions", 3);
    let sent = wire.take_downward();
    assert!(sent.starts_with("PUB $LC.remove ") && sent.ends_with(" 2\r\n\na\r\n"), "{sent:?}");
}

#[test]
fn messages_go_up_only_with_headers_and_without_replies() {
    let below = serve(&[]);
    let top = mounting("site", below.url());
    let (mut above, mut under) = (top.connect(), below.connect());
    above.subscribe("site.>", "1");
    await_mount(&top, "site", "subscriptions", 1);

    under.subscribe("down", "1");
    publish_all(top.address, "down site.down");
    expect_labels(&mut above, "site.down");
    let payload = vec![b'x'; 900_000];
    under.publish_with_header("up reply", "Unit: bar", &payload);
    let message = above.message();
    assert_eq!((&*message.subject, &*message.reply), ("site.up", ""));
    assert!(message.header("Unit") == Some("bar") && message.payload == payload);
    under.expect_nothing();
}

#[test]
fn a_plain_subject_keeps_its_meaning_however_odd() {
    let below = serve(&[]);
    let top = mounting("site", below.url());
    let (mut client, long) = (top.connect(), "x".repeat(3000));
    for (sid, subject) in ["a*", "{b", "$LC.loss", "[", &format!("c.{long}")].iter().enumerate() {
        client.subscribe(&format!("site.{subject}"), &sid.to_string());
    }
    await_mount(&top, "site", "subscriptions", 4);
    publish_all(below.address, &format!("ab a* {{b c.short c.{long} ["));
    expect_labels(&mut client, &format!("site.a* site.{{b site.c.{long} site.["));
    assert_eq!(mount(&top, "site")["refusals"], 0);
}

#[test]
fn overlapping_remainders_come_and_go() {
    let below = serve(&[]);
    let top = mounting("site", below.url());
    assert_once_and_in_order_through_churn(&top, below.address);
}

#[test]
fn a_distant_mount_comes_up_though_its_patterns_never_stop_changing() {
    let below = serve(&[]);
    let wire = Wire::slow(below.address, Duration::from_millis(150));
    let top = serve(&[&format!("--mount=site={}", wire.address)]);
    let (mut client, mut number) = (top.connect(), 0);
    wait_until("it is up, and counts", || {
        number += 1;
        client.subscribe(&format!("site.{number}"), &number.to_string());
        let mount = mount(&top, "site");
        mount["state"] == "up" && mount["subscriptions"] != 0
    });
}

#[test]
fn more_patterns_than_one_request_holds() {
    let below = serve(&["--max-payload=512"]);
    let top = mounting("site", below.url());
    let too_long = queue_client(&top, &format!("site.{}", "x".repeat(600)));
    await_mount(&top, "site", "refusals", 1);
    drop(too_long);
    await_mount(&top, "site", "subscriptions", 0);
    let patterns: Vec<_> = (0..5000).map(|number| format!("site.eq.{number}")).collect();
    let mut client = queue_client(&top, &patterns.join(" "));
    await_mount(&top, "site", "subscriptions", 5000);
    publish_all(below.address, "eq.0 eq.5000 eq.4999");
    expect_labels(&mut client, "site.eq.0 site.eq.4999");
}
