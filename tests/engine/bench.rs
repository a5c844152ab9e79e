//! `labelcast bench`, for a moment. It checks every delivery itself.

use serde_json::Value;

use crate::common::{NatsServer, Server, Threads, labelcast, with_network};

const SMALL: [&str; 4] = ["--json", "--duration=200ms", "--clients=20", "--labels=500"];

#[track_caller]
fn bench(url: &str, arguments: &[&str]) -> Vec<Value> {
    let output =
        labelcast().args(["bench", "--server", url]).args(SMALL).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn check_publishing(url: &str) {
    let [select, fanout] = &bench(url, &["select", "fanout"])[..] else { panic!("two reports") };
    for (report, workload, copies) in [(select, "select", 1), (fanout, "fanout", 20)] {
        assert_eq!((&report["workload"], &report["fed_by"]), (&workload.into(), &"pub".into()));
        assert_eq!(report["deliveries"], report["messages"].as_u64().unwrap() * copies, "{report}");
    }
}

#[test]
fn it_measures_labelcast() {
    check_publishing(&Server::start_on(Threads::Several, &[]).url());
}

#[test]
fn it_measures_nats_server() {
    let Some(server) = NatsServer::start() else { return };
    check_publishing(&server.url());
}

#[test]
fn runs_share_one_set_up() {
    let server = Server::start_on(Threads::Shared, &[]);
    let reports = bench(&server.url(), &["latency", "--rate=200", "--runs=2"]);
    let [first, second] = &reports[..] else { panic!("two reports") };
    assert!([first, second].iter().all(|report| report["deliveries"].as_u64() > Some(0)));
    let varz: Value = serde_json::from_str(&server.get("/varz").1).unwrap();
    assert_eq!(varz["total_connections"], 21, "twenty subscribers and a publisher");
}

#[test]
fn only_churn_reports_subscription_changes() {
    let server = Server::start_on(Threads::Shared, &[]);
    let [pipe, churn] = &bench(&server.url(), &["pipe", "churn"])[..] else {
        panic!("two reports")
    };
    assert_eq!(pipe.get("subscription_changes"), None);
    assert!(churn["subscription_changes"].as_u64() > Some(0), "{churn}");
}

#[test]
fn it_times_a_feed_beside_stalled_clients() {
    with_network(|network| {
        let feed = network.group().url("mold", "");
        let server = Server::start_on(Threads::Shared, &["--feed", &feed]);
        // So few that any socket buffer holds them all.
        let reports = bench(&server.url(), &["stalled", "--rate=200", "--feed", &feed]);
        let [report] = &reports[..] else { panic!("one report") };
        assert_eq!(report["fed_by"], "mold");
        let latency = |name| report["latency_ns"][name].as_u64().unwrap();
        assert!([1, latency("p50"), latency("p99"), latency("max")].is_sorted(), "{report}");
    });
}
