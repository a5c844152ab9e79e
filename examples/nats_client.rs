//! labelcast's patterns, tags and loss notices, from the unmodified async-nats client.
//!
//!     cargo run --example nats_client [nats://127.0.0.1:4222]
//!
//! Without a URL it starts a server of its own.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, Error, Event, HeaderMap, Subscriber};
use futures::StreamExt;
use labelcast::{Config, Engine};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// `$LC.loss` asks for notices in line with the data, and for dropping over being disconnected.
const WATCHLIST: [&str; 4] = ["px.AAPL", "px.A*", "**.alarm", "$LC.loss"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let own_server;
    let url = match std::env::args().nth(1) {
        Some(url) => url,
        None => {
            own_server = Engine::start(Config::new().listen("127.0.0.1:0".parse()?))?;
            format!("nats://{}", own_server.client_address().expect("it has a listener"))
        }
    };
    timeout(Duration::from_secs(30), run(&url)).await?
}

async fn run(url: &str) -> Result<(), Error> {
    let (connected, mut connections) = mpsc::unbounded_channel();
    let options = ConnectOptions::new().event_callback(move |event| {
        if event == Event::Connected {
            _ = connected.send(());
        }
        async {}
    });
    let client = options.connect(url).await?;

    // Any pattern, as a plain subscription. The library restores it after a reconnect.
    let mut matches = client.subscribe("$LC.match.px.[M-Z]*").await?;

    // A list of patterns on one queue. It ends with the connection, so set it on every one.
    let queue_subject = client.new_inbox();
    let mut queue = client.subscribe(queue_subject.clone()).await?;
    let (subscribed, mut subscriptions) = mpsc::unbounded_channel();
    let keeper = client.clone();
    tokio::spawn(async move {
        while connections.recv().await.is_some() {
            _ = subscribed.send(set_watchlist(&keeper, &queue_subject).await);
        }
    });
    subscriptions.recv().await.ok_or("the client has closed")??;

    client.publish("px.MSFT", "402.10".into()).await?;
    client.publish("px.AAPL", "187.25".into()).await?; // Matches twice, and arrives once.
    print_next("match", &mut matches).await?;
    print_next("queue", &mut queue).await?;

    client.force_reconnect().await?;
    subscriptions.recv().await.ok_or("the client has closed")??;
    println!("reconnected");

    client.publish("px.NVDA", "131.02".into()).await?;
    client.publish("plant.pump.alarm", "on".into()).await?;
    print_next("match", &mut matches).await?;
    print_next("queue", &mut queue).await
}

async fn set_watchlist(client: &Client, queue: &str) -> Result<(), Error> {
    let mut headers = HeaderMap::new();
    headers.insert("Response-Queue", queue);
    let body = WATCHLIST.join("\n").into();
    let answer = client.request_with_headers("$LC.set.watchlist", headers, body).await?;
    match answer.headers.as_ref().and_then(|headers| headers.get("Nats-Service-Error")) {
        Some(reason) => Err(reason.as_str().into()),
        None => Ok(()),
    }
}

/// Prints the next message, and any notices of loss that come before it.
async fn print_next(name: &str, subscriber: &mut Subscriber) -> Result<(), Error> {
    while let Some(message) = subscriber.next().await {
        let payload = String::from_utf8_lossy(&message.payload);
        if message.subject.as_str() == "$LC.loss" {
            println!("lost: {payload}");
        } else {
            println!("{name}: {} {payload}", message.subject);
            return Ok(());
        }
    }
    Err("the subscription has ended".into())
}
