//! The flag, the file, reloads and the monitor.

use serde_json::Value;

use crate::common::{labelcast, wait_until};
use crate::kit::*;

#[test]
fn a_reload_adds_and_removes_mounts_under_clients_that_stay() {
    let (ny, ldn, top) = (serve(&[]), serve(&[]), Reloadable::start(""));
    let mut client = queue_client(&top.server, "site.*.x");
    client.subscribe("site.ldn.y", "1");
    drop(queue_client(&top.server, "site.*.x"));

    top.mount(&[("site.ny", &ny)]);
    await_mount(&top.server, "site.ny", "subscriptions", 1);
    publish_all(ny.address, "x");
    expect_labels(&mut client, "site.ny.x");
    top.mount(&[("site.ny", &ny), ("site.ldn", &ldn)]);
    await_mount(&top.server, "site.ldn", "subscriptions", 2);
    publish_all(ny.address, "x");
    expect_labels(&mut client, "site.ny.x");
    assert_eq!(mount(&top.server, "site.ny")["messages"], 2, "it is the same mount");

    assert!(!top.reload("mounts = ['site.ldn']"));
    assert_eq!(mounts(&top.server).len(), 2);
    let page: Value = serde_json::from_str(&top.server.get("/mounts?offset=1&limit=1").1).unwrap();
    assert!(page["total"] == 2 && page["mounts"][0]["url"] == ldn.url(), "{page}");

    top.mount(&[("site.ldn", &ldn)]);
    wait_until("ny has no client", || ny.get("/connz").1.contains(r#""total": 0"#));
    publish_all(ldn.address, "y");
    expect_labels(&mut client, "site.ldn.y");

    client.subscribe("$LC.loss", "2");
    top.mount(&[("site.ldn", &ny)]);
    assert_eq!(client.message().json()["mount"], "site.ldn");
    await_mount(&top.server, "site.ldn", "subscriptions", 2);
    publish_all(ny.address, "x");
    expect_labels(&mut client, "site.ldn.x");
}

#[test]
fn a_bad_mount_is_bad_usage_and_shows_no_secret() {
    let cases: [(&[&str], &str); 4] = [
        (&["nats://u:SECRET@127.0.0.1"], "expected PREFIX=URL"),
        (&["a.*=nats://u:SECRET@127.0.0.1"], "wildcard"),
        (&["a=nats://SECRET@127.0.0.1:1", "a=127.0.0.1:2"], "mount a: two mounts"),
        (&["a=tls://SECRET@127.0.0.1:1?ca=/no/such.pem"], "cannot read /no/such.pem"),
    ];
    for (mounts, words) in cases {
        let flags = mounts.iter().map(|mount| format!("--mount={mount}"));
        let output = labelcast().args(["serve", "--listen=127.0.0.1:0"]).args(flags).output();
        let output = output.unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(log.contains(words) && !log.contains("SECRET"), "{log}");
        assert_eq!(output.status.code(), Some(2), "{log}");
    }
}
