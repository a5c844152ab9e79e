//! Which web pages may open a WebSocket. A browser lets any page try, from inside the firewall.

use std::net::IpAddr;

/// Room for a scheme, the longest name that DNS has, and a port.
const ORIGIN_BYTES_MAX: usize = 300;

/// The page from which a browser has connected.
#[derive(Clone)]
pub(crate) struct Page {
    origin: String,
    browser: IpAddr,
}

impl Page {
    pub(crate) fn new(origin: &str, browser: IpAddr) -> Self {
        // The mark keeps the start of a long origin from passing for another.
        let origin = match origin.split_at(origin.floor_char_boundary(ORIGIN_BYTES_MAX)) {
            (whole, "") => whole.to_owned(),
            (start, _) => format!("{start}…"),
        };
        Self { origin, browser }
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }
}

/// The setting `websocket_origins`, in the form that browsers send.
#[derive(Default)]
pub(crate) struct AllowedPages(Vec<String>);

impl AllowedPages {
    pub(crate) fn new(origins: &[String]) -> Result<Self, String> {
        let read = |text: &str| {
            let is_of_socket = |it: &String| it.starts_with("ws://") || it.starts_with("wss://");
            normalise(text).filter(|it| !is_of_socket(it)).ok_or_else(|| {
                format!(
                    "websocket_origins: {text:?} is no page's origin; give a scheme, a host in ASCII \
                     and any port, such as https://prices.example.com, or give * for every page"
                )
            })
        };
        let texts = origins.iter().flat_map(|list| list.split(',')).map(str::trim);
        texts.map(read).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn has(&self, Page { origin, browser }: &Page) -> bool {
        let origin = normalise(origin);
        if self.0.is_empty() {
            return browser.to_canonical().is_loopback()
                && origin.is_some_and(|it| is_loopback(&it));
        }
        self.0.iter().any(|allowed| allowed == "*" || Some(allowed) == origin.as_ref())
    }
}

fn normalise(text: &str) -> Option<String> {
    // A browser sends `null` for a file, and for a sandboxed frame of any site.
    if matches!(text, "*" | "null") {
        return Some(text.to_owned());
    }
    let text = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
    let (scheme, authority) = text.split_once("://")?;
    let is_made_of = |text: &str, marks: &[u8]| {
        !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || marks.contains(&it))
    };
    let implied_port = match scheme {
        "http" => authority.strip_suffix(":80"),
        "https" => authority.strip_suffix(":443"),
        _ => None,
    };
    (is_made_of(scheme, b"+-.") && is_made_of(authority, b".-_:[]"))
        .then(|| format!("{scheme}://{}", implied_port.unwrap_or(authority)))
}

fn is_loopback(origin: &str) -> bool {
    let Some(("http" | "https", authority)) = origin.split_once("://") else { return false };
    let host = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => authority.split(':').next(),
    };
    host.is_some_and(|host| {
        host.rsplit('.').next() == Some("localhost")
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted<'a>(allowed: &[&str], browser: &str, origins: &'a str) -> Vec<&'a str> {
        let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
        let (pages, browser) = (AllowedPages::new(&allowed).unwrap(), browser.parse().unwrap());
        origins.split(' ').filter(|it| pages.has(&Page::new(it, browser))).collect()
    }

    #[test]
    fn by_default_the_page_and_the_browser_are_on_loopback() {
        let own = "http://localhost:3000 https://a.localhost http://127.0.0.2 http://[::1]:80";
        let foreign = "null * http://localhost.example http://127.0.0.1.example http://alocalhost \
                       app://localhost http://localhost:1@example.com http://example.com/localhost ";
        assert_eq!(admitted(&[], "::ffff:127.0.0.1", &format!("{foreign}{own}")).join(" "), own);
        assert_eq!(admitted(&[], "192.0.2.1", own), [""; 0]);
    }

    #[test]
    fn a_long_origin_does_not_pass_for_its_start() {
        for length in 200..400 {
            let origin = format!("http://{}.localhosts.io", "a".repeat(length));
            assert_eq!(admitted(&[], "::1", &origin), [""; 0]);
        }
    }

    #[test]
    fn a_list_is_compared_as_browsers_write_origins() {
        let list = ["HTTPS://Prices.example.com:443/, http://a:8080"];
        let asked = "https://prices.example.com http://prices.example.com http://a http://a:8080 \
                     http://localhost null *";
        assert_eq!(admitted(&list, "::1", asked), ["https://prices.example.com", "http://a:8080"]);
        assert_eq!(admitted(&["*"], "192.0.2.1", "null é"), ["null", "é"]);
        for bad in
            ["", "ws://a", "example.com", "https://*.example.com", "https://a/board", "https://é"]
        {
            assert!(AllowedPages::new(&[bad.to_owned()]).is_err(), "{bad}");
        }
    }
}
