//! Feeds as networks deliver them: on two lines, with loss, and over interfaces that come and go.
#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;

mod bursts;
mod far_host;
mod joins;
mod labels;
mod lossy;
mod recovery;
mod rejects;
mod relays;
mod reloads;
mod restarts;
mod reverse_path;
mod sending;
mod silence;
mod symbols;
mod xdp;

use common::{Connection, Server};
use serde_json::Value;

/// A server with these feeds, and a client that hears every message and loss notice.
fn serve(urls: &[impl AsRef<str>]) -> (Server, Connection) {
    let flags: Vec<_> = urls.iter().map(|url| format!("--feed={}", url.as_ref())).collect();
    let server = Server::start(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    let client = listen(&server);
    (server, client)
}

fn listen(server: &Server) -> Connection {
    let mut client = server.connect();
    client.subscribe(">", "1");
    client.subscribe("$LC.loss", "2");
    client
}

/// A MoldUDP64 packet of session `S`, in which each message is `m NUMBER`.
fn numbered(numbers: std::ops::RangeInclusive<u64>) -> Vec<u8> {
    let messages: Vec<_> = numbers.clone().map(|number| format!("m {number}")).collect();
    common::mold::packet("S", *numbers.start(), &messages)
}

#[track_caller]
fn expect_numbered(client: &mut Connection, numbers: std::ops::RangeInclusive<u64>) {
    for number in numbers {
        assert_eq!(client.message().line(), format!("m {number}"));
    }
}

fn first_feed(server: &Server) -> Value {
    serde_json::from_str::<Value>(&server.get("/feeds").1).unwrap()["feeds"][0].take()
}
