//! Streams from outside, through the JetStream API in the raw protocol.

#[path = "../common/mod.rs"]
mod common;

/// Makes two tests of each function that takes a [`kit::Client`]. nats-server passing the one
/// shows that the other expects the right thing.
macro_rules! on_both_servers {
    ($($test:ident),+ $(,)?) => {
        mod labelcast {
            $(#[test] fn $test() { super::$test(&mut crate::kit::Client::with_labelcast()) })+
        }
        mod nats_server {
            $(#[test] fn $test() {
                if let Some(mut client) = crate::kit::Client::with_nats_server() {
                    super::$test(&mut client);
                }
            })+
        }
    };
}

mod consumers;
mod holes;
mod kit;
mod lag;
mod load;
mod messages;
mod neutral;
mod permissions;
mod pull;
mod push;
mod refusals;
mod restarts;
mod streams;
