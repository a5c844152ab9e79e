//! Unmodified NATS libraries against the engine.
//!
//! Each library has a puppet, which obeys the commands in [`client`] and reports what it sees. So
//! a test is written once, and runs with every library.

#[path = "../common/mod.rs"]
mod common;

/// Makes a test for each library of each function that takes a [`client::Library`].
macro_rules! with_each_library {
    ($($test:ident),+ $(,)?) => {
        with_each_library!(@ nats_core, Library::PythonCore, $($test)+);
        with_each_library!(but nats_core: $($test),+);
    };
    (but nats_core: $($test:ident),+) => {
        with_each_library!(@ async_nats, Library::Rust, $($test)+);
        with_each_library!(@ nats_py, Library::Python, $($test)+);
        with_each_library!(@ nats_js, Library::JavaScript, $($test)+);
        with_each_library!(@ nats_c, Library::C, $($test)+);
    };
    (@ $module:ident, $library:expr, $($test:ident)+) => {
        mod $module {
            use crate::client::Library;
            $(#[test] fn $test() { if $library.is_available() { super::$test($library) } })+
        }
    };
}

mod browser;
mod client;
mod install;
mod lifecycle;
mod messaging;
mod puppet;
mod security;
mod streams;
mod websocket;

use labelcast::{Config, Engine};

use client::{Client, Library};
use common::Connection;

fn listening() -> Config {
    Config::new().listen("127.0.0.1:0".parse().unwrap()).workers(2)
}

/// An engine, with the library's client and a raw connection for it to talk to.
fn start(library: Library, config: Config) -> (Engine, Client, Connection) {
    let engine = Engine::start(config).unwrap();
    let address = engine.client_address().unwrap();
    let client = Client::connect(library, address, serde_json::json!({}));
    (engine, client, Connection::connect(address))
}
