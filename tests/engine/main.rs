//! The engine from outside: through `labelcast serve`, and through the library.

#[path = "../common/mod.rs"]
mod common;

/// Makes two tests of each function that takes [`common::Threads`].
macro_rules! on_both_layouts {
    ($($test:ident),+ $(,)?) => {
        mod one_core {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Shared) })+
        }
        mod several_threads {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Several) })+
        }
    };
}

mod bench;
mod conflation;
mod conversation;
mod crowd;
mod feeds;
mod guessing;
mod in_force;
mod intervals;
mod last_values;
mod library;
mod limits;
mod monitor;
mod monitor_top;
mod operations;
mod pacing;
mod permissions;
mod positions;
mod protocol;
mod protocol_errors;
mod protocol_lifecycle;
mod queue;
mod reload;
mod resume;
mod revocation;
mod security;
mod security_kit;
mod serve;
mod slow_clients;
mod tagged;
mod tls;
mod tls_client;
mod violations;
