//! labelcast's patterns, tags, loss notices and failover, from the unmodified async-nats client.
//!
//!     cargo run --example nats_client [nats://127.0.0.1:4222]
//!     cargo run --example nats_client nats://127.0.0.1:4222,nats://127.0.0.1:4223 'iex.T.*' --positions
//!
//! Without patterns it gives a short tour, on a server of its own if it has no URL. With them it
//! prints what matches, on whichever server is up, and takes `--positions`, `--last` and `--every TIME`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_nats::{
    Client, ConnectOptions, Error, Event, HeaderMap, Message, ReconnectToServer, Subscriber,
};
use futures::StreamExt;
use labelcast::{Config, Engine};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    run(std::env::args().skip(1), io::stdout()).await
}

/// Gives the tour, or follows the patterns among the arguments.
pub async fn run(mut args: impl Iterator<Item = String>, output: impl Write) -> Result<(), Error> {
    let (mut words, mut options, mut shows_positions) = (Vec::new(), HeaderMap::new(), false);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--positions" => shows_positions = true,
            "--last" => options.insert("LC-Last", "on"),
            "--every" => options.insert("LC-Every", args.next().ok_or("give --every a time")?),
            _ if arg.starts_with("--") => Err("the flags are --positions, --last and --every")?,
            _ => words.push(arg),
        }
    }
    let own_server;
    if words.is_empty() {
        own_server = Engine::start(Config::new().listen("127.0.0.1:0".parse()?))?;
        words.push(format!("nats://{}", own_server.client_address().expect("it has a listener")));
    }
    let (servers, patterns) = (&words[0], words[1..].join("\n"));
    if patterns.is_empty() {
        return timeout(Duration::from_secs(30), tour(servers)).await?;
    }
    follow(Watchlist::connect(servers, patterns, options).await?, shows_positions, output).await
}

/// Patterns on one response queue, which resumes where it was after each reconnect.
struct Watchlist {
    client: Client,
    connections: UnboundedReceiver<()>,
    /// One on each line.
    patterns: String,
    options: HeaderMap,
    /// The latest of each feed, which a position's first field names.
    positions: BTreeMap<String, String>,
    queue: Option<Subscriber>,
}

impl Watchlist {
    async fn connect(servers: &str, patterns: String, options: HeaderMap) -> Result<Self, Error> {
        let (connected, connections) = mpsc::unbounded_channel();
        // A silent server must be given up well within the others' history.
        let settings = ConnectOptions::new().ping_interval(Duration::from_secs(3));
        // Take the servers in turn, since one that has just restarted has no history.
        let turns = AtomicUsize::new(0);
        let settings =
            settings.retry_on_initial_connect().reconnect_to_server_callback(move |pool, _| {
                let addr = pool[turns.fetch_add(1, Relaxed) % pool.len()].addr.clone();
                async { Some(ReconnectToServer { addr, delay: None }) }
            });
        let settings = settings.event_callback(move |event| {
            if event == Event::Connected {
                _ = connected.send(());
            }
            async {}
        });
        let client = settings.connect(Vec::from_iter(servers.split(','))).await?;
        Ok(Self { client, connections, patterns, options, positions: BTreeMap::new(), queue: None })
    }

    /// A message, a notice, a `$LC.position`, or the answer to a subscription.
    async fn next(&mut self) -> Result<Message, Error> {
        let message = loop {
            tokio::select! {
                // Patterns end with the connection, so set them on every one.
                Some(()) = self.connections.recv() => self.subscribe().await?,
                Some(message) = async { self.queue.as_mut()?.next().await } => break message,
                else => Err("the client has closed")?,
            }
        };
        if let Some(position) = header(&message, "LC-Position") {
            let feed = position.split(' ').next().unwrap_or_default();
            self.positions.insert(feed.to_owned(), position.to_owned());
        }
        match header(&message, "Nats-Service-Error") {
            Some(reason) if message.subject.starts_with("_INBOX.") => Err(reason.into()),
            _ => Ok(message),
        }
    }

    async fn subscribe(&mut self) -> Result<(), Error> {
        // A new queue, because what the library still holds of the old one will be replayed.
        let (client, inbox) = (&self.client, self.client.new_inbox());
        self.queue = Some(client.subscribe(inbox.clone()).await?);
        let (mut queue, mut options) = (HeaderMap::new(), self.options.clone());
        queue.insert("Response-Queue", inbox.as_str());
        options.insert("LC-Positions", "on");
        // A client that wants last values gets them again instead.
        if !self.positions.is_empty() && options.get("LC-Last").is_none() {
            options.insert("LC-After", Vec::from_iter(self.positions.values().cloned()).join(","));
        }
        // `$LC.loss` asks for notices in line with the data, and for dropping over being disconnected.
        client.publish_with_headers("$LC.set.notices", queue, "$LC.loss".into()).await?;
        let body = self.patterns.clone().into();
        Ok(client.publish_with_reply_and_headers("$LC.set.watchlist", inbox, options, body).await?)
    }
}

fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

/// Prints each message's label, its payload in hex, and what the server says of it.
async fn follow(
    mut watchlist: Watchlist,
    shows_positions: bool,
    mut output: impl Write,
) -> Result<(), Error> {
    let names: &[_] = if shows_positions { &["LC-Position", "LC-Time", "LC-Age"] } else { &[] };
    loop {
        let message = watchlist.next().await?;
        match message.subject.as_str() {
            label if label.starts_with("_INBOX.") => eprintln!("subscribed"),
            "$LC.loss" => writeln!(output, "lost: {}", String::from_utf8_lossy(&message.payload))?,
            "$LC.position" if !shows_positions => {}
            label => {
                let hex: String = message.payload.iter().map(|it| format!("{it:02x}")).collect();
                let values = names.iter().filter_map(|name| header(&message, name));
                writeln!(
                    output,
                    "{}",
                    Vec::from_iter([label, &hex].into_iter().chain(values)).join("\t")
                )?;
            }
        }
    }
}

/// Subscribes in both ways, and receives before and after a reconnect.
async fn tour(servers: &str) -> Result<(), Error> {
    let patterns = "px.AAPL\npx.A*\n**.alarm".to_owned();
    let mut watchlist = Watchlist::connect(servers, patterns, HeaderMap::new()).await?;
    let client = watchlist.client.clone();
    // Any pattern, as a plain subscription. The library restores it, but it cannot resume.
    let mut matches = client.subscribe("$LC.match.px.[M-Z]*").await?;

    let mut next_in_queue = async |prefix: &str| loop {
        match watchlist.next().await {
            Ok(message) if !message.subject.starts_with(prefix) => {}
            outcome => return outcome,
        }
    };
    let show = |name: &str, message: Message| {
        println!("{name}: {} {}", message.subject, String::from_utf8_lossy(&message.payload));
    };

    next_in_queue("_INBOX.").await?;
    client.publish("px.MSFT", "402.10".into()).await?;
    client.publish("px.AAPL", "187.25".into()).await?; // Matches twice, and arrives once.
    show("match", matches.next().await.ok_or("the client has closed")?);
    show("queue", next_in_queue("px.").await?);

    client.force_reconnect().await?;
    next_in_queue("_INBOX.").await?;
    println!("reconnected");

    client.publish("px.NVDA", "131.02".into()).await?;
    client.publish("plant.pump.alarm", "on".into()).await?;
    show("match", matches.next().await.ok_or("the client has closed")?);
    show("queue", next_in_queue("plant.").await?);
    Ok(())
}
