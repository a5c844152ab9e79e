//! The file, and SIGHUP.

use super::{Site, TLS, hang_up, login, user};
use crate::common::{Group, Server, with_network};

#[test]
fn a_flag_wins_over_the_file_also_at_a_reload() {
    let site = Site::new();
    let server = site.serve("name = 'file'\nmax-payload = '2KiB'", &["--name=flag"]);
    let info = server.connect().info;
    assert!(info["server_name"] == "flag" && info["max_payload"] == 2048, "{info}");

    let news = site.reload(&server, "name = 'other'\nmax_payload = '4KiB'");
    assert!(news.contains("need a restart settings=max_payload\n"), "{news}");
    assert_eq!(server.connect().info["max_payload"], 2048);
}

#[test]
fn users_and_permissions_change_under_a_connected_client() {
    let site = Site::new();
    let server = site.serve(&(user("ann", "") + &user("bob", "")), &[]);
    let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| login(&server, name));
    let mut sub = site.subscribe(&format!("sub {ann} px.*"));
    site.expect(&format!("pub {bob} px.a 1"), 0, "");
    assert_eq!(sub.line(), "px.a 1");

    site.reload(&server, &(user("ann", "subscribe.deny = ['px.a']") + &user("cat", "")));
    site.expect(&format!("pub {bob} px.b 2"), 1, "Authorization Violation");
    site.expect(&format!("pub {cat} px.a 3"), 0, "");
    site.expect(&format!("pub {cat} px.b 4"), 0, "");
    assert_eq!(sub.line(), "px.b 4");
}

#[test]
fn a_bad_file_changes_nothing() {
    let site = Site::new();
    let mut server = site.serve(&user("ann", ""), &[]);
    for (bad, complaint) in [
        (user("bob", "publish.deny = ['a..b']"), "site.toml, line 4: deny"),
        (format!("{TLS}{}", user("bob", "")), "site.toml, line 1: tls_cert"),
        (String::new(), "site.toml is empty"),
        ("token = SECRET".to_owned(), "site.toml, line 1: token"),
    ] {
        let news = site.reload(&server, &bad);
        assert!(news.contains("nothing has changed") && news.contains(complaint), "{news}");
        site.expect(&format!("pub {} a", login(&server, "ann")), 0, "");
        site.expect(&format!("pub {} a", login(&server, "bob")), 1, "Authorization Violation");
    }
    assert!(server.stop(libc::SIGTERM).success());
    assert!(!server.process.log().contains("SECRET"));
}

#[test]
fn certificates_are_read_again_with_or_without_a_file() {
    let site = Site::new();
    site.issue("old", &["server"]);
    let [cert, key] = ["server.pem", "server.key"].map(|name| site.path(name));
    let servers = [site.serve(TLS, &[]), Server::start(&["--tls-cert", &cert, "--tls-key", &key])];
    let to = |server: &Server, ca| format!("--server {} --tls-ca {ca}.pem", server.address);
    let subs = servers.each_ref().map(|it| site.subscribe(&format!("sub {} a", to(it, "old"))));

    site.write("server.key", "half written");
    for server in &servers {
        assert!(hang_up(server).contains("nothing has changed"));
        site.expect(&format!("pub {} b", to(server, "old")), 0, "");
    }
    site.issue("new", &["server"]);
    for (server, mut sub) in servers.iter().zip(subs) {
        hang_up(server);
        site.expect(&format!("pub {} a 1", to(server, "old")), 1, "--tls-ca");
        site.expect(&format!("pub {} a 2", to(server, "new")), 0, "");
        assert_eq!(sub.line(), "a 2");
    }
}

#[test]
fn feeds_come_and_go_under_a_connected_client() {
    with_network(|network| {
        let [kept, removed, added] = [(); 3].map(|()| network.group());
        let feeds =
            |groups: [&Group; 2]| format!("feeds = {:?}", groups.map(|group| group.url("udp", "")));
        let site = Site::new();
        let server = site.serve(&feeds([&removed, &kept]), &[]);
        let mut client = server.connect();
        client.subscribe("a", "1");
        removed.send("a 1");
        assert_eq!(client.message().text(), "1");

        assert!(site.reload(&server, &feeds([&kept, &added])).contains(" reloaded"));
        removed.send("a 2");
        for (group, payload) in [(&kept, "3"), (&added, "4")] {
            group.send(format!("a {payload}"));
            assert_eq!(client.message().text(), payload);
        }
        client.expect_nothing();
    });
}

#[test]
fn a_reload_logs_what_changed_and_a_failed_one_shows_in_the_metrics() {
    with_network(|network| {
        let [kept, old, new] =
            ["kept", "old", "new"].map(|it| network.group().url("udp", &format!("name={it}")));
        let site = Site::new();
        site.issue("first", &["server"]);
        let before =
            format!("{TLS}feeds = ['{kept}', '{old}']\n{}{}", user("ann", ""), user("bob", ""));
        let server = site.serve(&before, &[]);
        assert!(!site.reload(&server, &before).contains("changed"));

        let failures =
            || ["reload_failures_total", "last_reload_failed"].map(|it| server.metric(it));
        site.reload(&server, "feeds = [");
        site.reload(&server, "# This would turn TLS off.");
        assert_eq!(failures(), [2, 1]);

        site.issue("second", &["server"]);
        let users = user("ann", "publish.deny = ['a']") + &user("cat", "");
        let news = site.reload(
            &server,
            &format!("{TLS}tls_first = true\nfeeds = ['{kept}', '{new}']\n{users}"),
        );
        for line in [
            r#"a reload changed feeds added="new" removed="old""#,
            r#"a reload changed users added="cat" removed="bob" changed="ann""#,
            r#"a reload changed settings settings="tls_first,tls_cert""#,
        ] {
            assert!(news.contains(&format!("{line}\n")) && !news.contains("SECRET"), "{news}");
        }
        assert_eq!(failures(), [2, 0]);
    });
}
