//! A real feed reaches stock clients, byte for byte.

use std::thread;

use futures::StreamExt;
use futures::future::join_all;

use crate::common::{PATIENCE, Server, Threads, capture, iex, with_network};
use crate::live::send_all;

#[test]
fn iex_on_one_core() {
    iex_reaches_stock_clients_while_another_never_reads(Threads::Shared);
}

#[test]
fn iex_on_several_threads() {
    iex_reaches_stock_clients_while_another_never_reads(Threads::Several);
}

fn iex_reaches_stock_clients_while_another_never_reads(threads: Threads) {
    let Some(path) = capture("iex-tops.pcap.gz") else { return };
    with_network(|network| {
        let datagrams = iex::read(&path);
        let messages: Vec<_> = datagrams.iter().flat_map(iex::Datagram::messages).collect();
        let group = network.group();
        let url = group.url("iextp", "label=iex.{ascii:0:1}.{ascii:10:8}");
        let server = Server::start_on(threads, &["--feed", &url]);
        let mut stalled = server.connect();
        stalled.subscribe("iex.>", "1");

        let wanted = [
            ("iex.>", "iex.", "", 57_674),
            ("iex.T.AAPL", "iex.T.", ".AAPL", 268),
            ("iex.*.AAPL", "iex.", ".AAPL", 449),
            ("iex.*.BRK%2EA", "iex.", ".BRK%2EA", 6),
        ];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (received, subscriptions) = thread::scope(|scope| {
            scope.spawn(|| {
                server.wait_for_metric("subscriptions", 5);
                send_all(&server, &group, &datagrams);
            });
            let clients = wanted.map(|(subject, _, _, count)| receive(&server, subject, count));
            runtime.block_on(join_all(clients)).into_iter().collect::<(Vec<_>, Vec<_>)>()
        });

        for ((subject, prefix, suffix, count), received) in wanted.into_iter().zip(received) {
            let labelled = messages.iter().map(|(_, label, bytes)| (label.clone(), bytes.to_vec()));
            let expected: Vec<_> = labelled
                .filter(|(label, _)| label.starts_with(prefix) && label.ends_with(suffix))
                .collect();
            assert_eq!(expected.len(), count, "{subject}");
            expected.iter().zip(&received).for_each(|(a, b)| assert_eq!(a, b, "{subject}"));
        }
        // Nobody was sent more than they took.
        server.wait_for_metric("matches_total", 2 * 57_674 + 268 + 449 + 6);
        server.wait_for_metric("feed_heartbeats_total", 237);
        // async-nats ends a subscription in a task.
        let _in_runtime = runtime.enter();
        drop(subscriptions);
        assert_eq!(server.metric("feed_gaps_total"), 0);
        assert_eq!(server.metric("feed_malformed_total"), 0);
    });
}

async fn receive(
    server: &Server,
    subject: &'static str,
    count: usize,
) -> (Vec<(String, Vec<u8>)>, async_nats::Subscriber) {
    let client = async_nats::connect(server.url()).await.unwrap();
    let mut subscription = client.subscribe(subject).await.unwrap();
    let mut received = Vec::new();
    while received.len() < count {
        let next = tokio::time::timeout(PATIENCE, subscription.next()).await;
        let message = next.expect(subject).unwrap();
        received.push((message.subject.to_string(), message.payload.to_vec()));
    }
    (received, subscription)
}
