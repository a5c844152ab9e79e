//! Readiness, and the alert rules that are shipped.

use std::fs;
use std::process::Command;

use super::Site;
use crate::common::{Server, crate_root, mold, tool, wait_until, with_network};

#[test]
fn a_server_is_ready_while_every_feed_has_a_live_line() {
    with_network(|network| {
        let [a, b, brief, optional] = [(); 4].map(|()| network.group());
        let b_iface = if network.has_multicast() { "&b_iface=lo" } else { "" };
        let feeds = [
            a.url("mold", &format!("name=twin&max_silence=1h&b={}{b_iface}", b.address())),
            optional.url("mold", "name=optional&max_silence=0"),
            brief.url("mold", "name=brief&max_silence=100ms"),
        ];
        let site = Site::new();
        let server = site.serve(&format!("feeds = {:?}", &feeds[..2]), &[]);
        let (status, body) = server.get("/readyz");
        assert!(status == 503 && body.contains("no live line: twin\""), "{body}");
        assert_eq!((server.get("/healthz").0, server.metric("ready")), (200, 0));
        b.send(mold::heartbeat("S", 1));
        server.wait_for_metric("ready", 1);
        assert_eq!(server.get("/readyz").0, 200);

        site.reload(&server, &format!("feeds = {feeds:?}"));
        wait_until("it is ready", || {
            brief.send(mold::heartbeat("S", 1));
            server.get("/readyz").0 == 200
        });
        wait_until("it is not", || server.get("/readyz").1.contains("no live line: brief"));

        let _client = server.connect();
        server.process.signal(libc::SIGUSR2);
        wait_until("it is stopping", || server.get("/readyz").1.contains("stopping"));
    });
}

#[test]
fn promtool_accepts_the_alerts_and_their_tests() {
    let Some(promtool) = tool("promtool") else { return };
    for arguments in
        [["check", "rules", "deploy/alerts.yml"], ["test", "rules", "tests/fixtures/alerts.yml"]]
    {
        let output =
            Command::new(&promtool).args(arguments).current_dir(crate_root()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

#[test]
fn every_metric_of_an_alert_is_one_that_a_server_has() {
    with_network(|network| {
        let (site, [feed, relay]) =
            (Site::new(), [(); 2].map(|()| network.group().url("mold", "")));
        let peer = Server::start(&["--leaf-listen=127.0.0.1:0"]);
        let hub = peer.process.logged_after("accepting leaves address=");
        let settings = format!(
            "feeds = '{feed}'\nrelays = 'a={relay}'\nmounts = 'm=nats://{}'\nleaves = '{hub}'\n\
             last_values = 'a'\nstore = 'store'\n[[streams]]\nname = 'S'\nsubjects = 's'",
            peer.address
        );
        let (_, metrics) = site.serve(&settings, &[]).get("/metrics");
        let rules = fs::read_to_string(crate_root().join("deploy/alerts.yml")).unwrap();
        let words = rules.split(|it: char| !it.is_alphanumeric() && it != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("labelcast_")).collect();
        assert!(names.len() > 20);
        for name in names {
            assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
        }
    });
}
