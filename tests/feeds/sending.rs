//! The library's sender, on interfaces that come and go.

use labelcast::FeedSender;

use crate::common::wait_until;
use crate::far_host::{ip, with_far_host};
use crate::serve;

#[test]
fn a_sender_resumes_when_its_interface_is_made_again() {
    let feeds = [
        ("four", "mold://239.77.0.1:5000"),
        ("six", "mold://[ff15::77]:5000"),
        ("plain", "udp://239.77.0.2:5000"),
        ("unicast", "udp://10.77.0.1:5001"),
    ];
    with_far_host(|far| {
        far.connect(0, "");
        let (_server, mut client) = serve(&feeds.map(|(_, url)| format!("{url}?iface=near0")));
        let mut senders = far.run(move || {
            feeds.map(|(_, url)| {
                let feed = format!("{url}?iface=far0").parse().unwrap();
                wait_until("the interface is usable", || FeedSender::open(&feed).is_ok());
                FeedSender::open(&feed).unwrap()
            })
        });
        for round in 0..3 {
            for (index, (label, _)) in feeds.into_iter().enumerate() {
                let mut kept = Some(senders);
                wait_until(&format!("{label} is heard in round {round}"), || {
                    let mut senders = kept.take().unwrap();
                    kept = Some(far.run(move || {
                        _ = senders[index].send(label, round.to_string());
                        senders
                    }));
                    client.drain_lines().contains(&format!("{label} {round}"))
                });
                senders = kept.unwrap();
            }
            ip("link del near0");
            far.connect(0, "");
        }
    });
}
