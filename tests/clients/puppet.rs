//! The puppet for async-nats.

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use async_nats::{Client, ConnectOptions, Event, HeaderMap, Message, RequestErrorKind};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::common::PATIENCE;

type Outcome<T> = Result<T, Box<dyn Error>>;

pub fn run(mut commands: UnboundedReceiver<Value>, reports: Sender<Value>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut client = None;
    let mut next = commands.blocking_recv();
    while let Some(command) = next {
        let outcome = runtime.block_on(async {
            match &client {
                Some(client) => obey(client, &command, &reports).await,
                None => {
                    client = Some(connect(&command, reports.clone()).await?);
                    Ok(json!({}))
                }
            }
        });
        let answer = outcome.unwrap_or_else(|error| json!({"error": error.to_string()}));
        report(&reports, "answer", answer);
        // The library runs only inside `block_on`.
        next = match command["do"] == "stall" {
            true => commands.blocking_recv(),
            false => runtime.block_on(commands.recv()),
        };
    }
}

async fn connect(command: &Value, reports: Sender<Value>) -> Outcome<Client> {
    let mut options = ConnectOptions::new().request_timeout(Some(PATIENCE));
    if command["echo"] == false {
        options = options.no_echo();
    }
    if command["user"].is_string() {
        options = options.user_and_password(text(command, "user"), text(command, "password"));
    }
    if let Some(path) = command["ca"].as_str() {
        options = options.add_root_certificates(path.into());
    }
    if command["tls_first"] == true {
        options = options.tls_first();
    }
    let was_lost = AtomicBool::new(false);
    let options = options.event_callback(move |event| {
        let is_lost = event == Event::Disconnected;
        let was_lost = was_lost.fetch_or(is_lost, Relaxed);
        let text = match event {
            Event::Connected if was_lost => "reconnected".into(),
            event => event.to_string(),
        };
        report(&reports, "status", json!({"text": text}));
        async {}
    });
    Ok(options.connection_timeout(PATIENCE).connect(text(command, "url")).await?)
}

async fn obey(client: &Client, command: &Value, reports: &Sender<Value>) -> Outcome<Value> {
    let (subject, data) = (text(command, "subject"), text(command, "data").into());
    match command["do"].as_str().unwrap() {
        "subscribe" => subscribe(client, command, reports.clone()).await?,
        "publish" if command["header"].is_string() => {
            let mut headers = HeaderMap::new();
            headers.insert("Trace", text(command, "header"));
            client.publish_with_headers(subject, headers, data).await?;
        }
        "publish" => client.publish(subject, data).await?,
        "request" => {
            return match client.request(subject, data).await {
                Err(error) if error.kind() == RequestErrorKind::NoResponders => {
                    Ok(json!({"error": "no responders"}))
                }
                answer => Ok(describe(&answer?)),
            };
        }
        "flush" => client.flush().await?,
        "drain" => client.drain().await?,
        "stall" | "resume" => {}
        verb => panic!("unknown command {verb}"),
    }
    Ok(json!({}))
}

async fn subscribe(client: &Client, command: &Value, reports: Sender<Value>) -> Outcome<()> {
    let (name, subject) = (text(command, "name"), text(command, "subject"));
    let mut messages = match command["queue"].as_str() {
        Some(group) => client.queue_subscribe(subject, group.into()).await?,
        None => client.subscribe(subject).await?,
    };
    if let Some(count) = command["max"].as_u64() {
        messages.unsubscribe_after(count).await?;
    }
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            report(&reports, &name, describe(&message));
        }
    });
    Ok(())
}

fn describe(message: &Message) -> Value {
    let header = message.headers.as_ref().and_then(|headers| headers.get("Trace"));
    json!({
        "subject": message.subject.as_str(),
        "reply": message.reply.as_deref().unwrap_or_default(),
        "header": header.map_or("", |value| value.as_str()),
        "data": String::from_utf8_lossy(&message.payload),
    })
}

fn report(reports: &Sender<Value>, source: &str, mut fields: Value) {
    fields["from"] = source.into();
    // The test may be over.
    _ = reports.send(fields);
}

fn text(command: &Value, key: &str) -> String {
    command[key].as_str().unwrap_or_default().to_owned()
}
