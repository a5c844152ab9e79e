//! The alarm for a line that is silent.

use serde_json::json;

use crate::common::{Server, mold, wait_until, with_network};
use crate::{first_feed, serve};

fn times_logged(server: &Server, words: &str, line: &str) -> usize {
    let is_it = |entry: &&str| entry.contains(words) && entry.contains(&format!("line={line:?}"));
    server.process.log().lines().filter(is_it).count()
}

#[test]
fn a_silent_line_shows_in_the_log_the_feeds_and_the_metrics_until_it_is_heard() {
    with_network(|network| {
        let (a, b, exempt) = (network.group(), network.group(), network.group());
        let (server, _client) = serve(&[
            a.url("mold", &format!("b={}&max_silence=300ms", b.address())),
            exempt.url("udp", "name=exempt&max_silence=0"),
        ]);
        let silent = || {
            let feed = first_feed(&server);
            json!([feed["silent"], feed["lines"][0]["silent"], feed["lines"][1]["silent"]])
        };
        // A line that has never been heard counts too.
        wait_until("both are logged", || {
            ["a", "b"].map(|line| times_logged(&server, "is silent", line)) == [1, 1]
        });
        assert_eq!((silent(), server.metric("feed_line_silent")), (json!([true, true, true]), 2));

        wait_until("only the b line is silent", || {
            a.send(mold::heartbeat("S", 1));
            silent() == json!([false, false, true])
        });
        wait_until("the a line's return and new silence are logged", || {
            times_logged(&server, "heard again", "a") >= 1
                && times_logged(&server, "is silent", "a") >= 2
        });
        server.wait_for_metric("feed_line_silent", 2);
        assert_eq!(times_logged(&server, "is silent", "b"), 1);
        assert_eq!(server.metric("feed_line_silent feed=\"exempt\""), 0);
    });
}
