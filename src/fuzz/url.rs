//! The input is tried as the URL of a feed, of a mount and of a server, and as an HTTP request.

use std::error::Error;
use std::fmt::Display;
use std::str::FromStr;

use super::{assert_one_line, monitor};
use crate::remote::Endpoint;
use crate::{Feed, Mount};

/// Returns how many of the four it is.
pub fn check(input: &[u8]) -> usize {
    let text = String::from_utf8_lossy(input);
    let accepted = [
        check_feed(&text),
        check_server::<Mount>(&text),
        check_server::<Endpoint>(&text),
        monitor::check(input),
    ];
    accepted.into_iter().filter(|&is_accepted| is_accepted).count()
}

/// The order of the options changes nothing, and a name is fit for a log.
fn check_feed(url: &str) -> bool {
    let (address, options) = url.split_once('?').unwrap_or((url, ""));
    let reversed = format!("{address}?{}", options.rsplit('&').collect::<Vec<_>>().join("&"));
    let [meaning, reversed_meaning] = [url, &reversed].map(|url| {
        let feed = url.parse::<Feed>().inspect_err(|error| assert_one_line(error)).ok()?;
        assert_eq!(feed.to_string(), url);
        assert!(!feed.name().is_empty() && !feed.name().contains(char::is_control));
        Some(format!("{feed:?}").replacen(&format!("{url:?}"), "", 1))
    });
    assert_eq!(meaning, reversed_meaning);
    meaning.is_some()
}

/// What is shown has no credentials, and names the same server.
fn check_server<T: FromStr<Err: Error> + Display>(url: &str) -> bool {
    let Ok(server) = url.parse::<T>().inspect_err(|error| assert_one_line(error)) else {
        return false;
    };
    let shown = server.to_string();
    assert!(!shown.split_once("://").unwrap().1.contains('@'), "{shown}");
    assert_eq!(shown.parse::<T>().unwrap().to_string(), shown);
    true
}
