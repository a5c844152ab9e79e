//! What the targets in `fuzz/` assert. It exists only in tests and under `--cfg fuzzing`.
//!
//! Each `check` takes any bytes, and panics if a property fails. It returns how many things in them
//! were accepted, so that a test can tell when a seed has stopped getting past its parser.

pub mod client;
#[cfg(feature = "config-file")]
pub mod config;
pub mod feed;
pub mod formats;
#[cfg(feature = "streams")]
pub mod jetstream;
mod model;
mod monitor;
mod node;
pub mod pattern;
pub mod peer;
#[cfg(feature = "streams")]
pub(crate) mod service;
#[cfg(feature = "streams")]
pub mod store;
pub mod symbols;
pub mod url;
pub mod websocket;
mod wire;
#[cfg(any(test, feature = "_tooling"))]
pub mod xdp;

/// The next `N` bytes of an input that is read as a list of steps.
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}

/// What comes before the first `separator`, and what comes after.
fn cut(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr::memchr(separator, bytes).map_or((bytes, b""), |at| (&bytes[..at], &bytes[at + 1..]))
}

/// Errors go into logs and headers.
fn assert_one_line(error: &dyn std::error::Error) {
    let text = error.to_string();
    assert!(!text.is_empty() && !text.contains(char::is_control), "{text:?}");
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::formats::{cme, itch, memx, nmea, pillar, pitch, rtp, udp};
    use super::*;

    /// Each file's name is printed as it is read, to be shown after a failure.
    fn inputs(kind: &str, target: &str) -> impl Iterator<Item = Vec<u8>> {
        let directory = format!("{}/fuzz/{kind}/{target}", env!("CARGO_MANIFEST_DIR"));
        let paths = fs::read_dir(directory).into_iter().flatten().map(|it| it.unwrap().path());
        paths.inspect(|path| println!("{}", path.display())).map(|path| fs::read(path).unwrap())
    }

    fn run_seeds(target: &str, check: fn(&[u8]) -> usize) {
        let seeds = inputs("seeds", target).map(|seed| {
            assert!(check(&seed) > 0, "nothing in it was accepted");
            (0..4).for_each(|quarters| _ = check(&seed[..seed.len() * quarters / 4]));
        });
        assert!(seeds.count() > 0);
        inputs("findings", target).for_each(|finding| _ = check(&finding));
    }

    macro_rules! seeds_pass {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                run_seeds(stringify!($target), $target::check);
            }
        )*};
    }

    seeds_pass!(client, feed, pattern, peer, symbols, url, websocket, xdp);
    seeds_pass!(cme, itch, memx, nmea, pillar, pitch, rtp, udp);
    #[cfg(feature = "config-file")]
    seeds_pass!(config);
    #[cfg(feature = "streams")]
    seeds_pass!(jetstream, store);
}
