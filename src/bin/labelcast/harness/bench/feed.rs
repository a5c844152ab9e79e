//! The value of `--feed`.

use std::str::FromStr;

use labelcast::Feed;

/// A feed that the load can be sent to. A group is on loopback unless the URL says otherwise.
#[derive(Clone, Debug)]
pub struct FeedTarget(pub Feed);

impl FromStr for FeedTarget {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let parse = |url: &str| url.parse::<Feed>().map_err(|error| error.to_string());
        let feed = parse(url)?;
        let (place, options) = url.split_once('?').unwrap_or((url, ""));
        let has = |prefix| options.split('&').any(|option| option.starts_with(prefix));
        if !url.starts_with("mold://") || has("label=") {
            return Err("bench sends only to a mold:// feed without a label template".to_owned());
        }
        if feed.address().ip().is_multicast() && !has("iface=") {
            return parse(&format!("{place}?iface=lo&{options}")).map(Self);
        }
        Ok(Self(feed))
    }
}
