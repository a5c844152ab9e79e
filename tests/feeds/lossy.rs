//! The library's sender and the server, across two links that nftables makes lossy.

use std::time::Duration;

use labelcast::FeedSender;

use crate::common::{report_shortfall, tool, wait_until};
use crate::far_host::{try_script, with_far_host};
use crate::{expect_numbered, serve};

const MESSAGES: u64 = 20_000;
/// Replies come over the first link, and are dropped like the rest.
const DROP_ONE_IN_TWENTY: &str = r#"
table inet lossy {
    chain input {
        type filter hook input priority 0;
        iifname { "near0", "near1" } meta l4proto udp numgen random mod 100 < 5 drop
    }
}"#;

fn url(side: &str) -> String {
    format!(
        "mold://239.77.0.1:5000?iface={side}0&b=239.77.1.1:5000&b_iface={side}1\
         &rerequest=10.77.0.2:5001&gap_wait=30s"
    )
}

#[test]
fn with_rerequests_nothing_is_lost_though_each_line_drops_five_percent() {
    with_far_host(|far| {
        if tool("nft").is_none() {
            return;
        }
        (0..2).for_each(|link| far.connect(link, ""));
        let (server, mut client) = serve(&[url("near")]);
        let mut sender = far.run(|| {
            let builder = FeedSender::builder(&url("far").parse().unwrap());
            builder.heartbeat_interval(Duration::from_millis(50)).open().unwrap()
        });
        let datagrams = |line| server.metric(&format!("feed_line_datagrams_total line=\"{line}\""));
        wait_until("both lines carry heartbeats", || datagrams("a") > 0 && datagrams("b") > 0);
        if let Err(error) = try_script("nft -f", DROP_ONE_IN_TWENTY) {
            return report_shortfall(&format!("skipped, since nftables refused: {error}"));
        }

        (1..=MESSAGES).for_each(|number| sender.send("m", number.to_string()).unwrap());
        expect_numbered(&mut client, 1..=MESSAGES);
        assert_eq!(server.metric("feed_gap_messages_total"), 0);
        // About 1,000 are dropped on each line, and 50 on both.
        let most_heard = datagrams("a").max(datagrams("b"));
        assert!(most_heard < MESSAGES + server.metric("feed_heartbeats_total") - 500);
        assert!(server.metric("feed_recovered_total") > 0);
    });
}
