//! The NATS client protocol, as well-behaved clients speak it.

use std::net::Shutdown;

use crate::common::{Connection, Frame, Server, Threads};

on_both_layouts!(
    info_describes_the_server,
    verbose_is_the_default_and_acknowledges_all_but_ping,
    spelling_is_forgiven,
    a_pong_follows_all_that_was_queued,
    plain_subjects_have_only_the_wildcards_of_nats,
    unsub_counts_from_the_sub,
    a_count_holds_across_publishers,
    a_sid_is_any_token_and_can_be_used_again,
    headers_reach_only_clients_that_asked,
    a_request_gets_its_reply,
    no_responders_is_told_to_the_publisher_alone,
    without_echo_a_client_misses_only_its_own,
    a_queue_group_shares_one_copy,
    match_subjects_take_the_full_language,
    nothing_under_lc_is_routed,
    the_largest_messages_fan_out,
    input_may_be_cut_at_any_byte,
    closing_after_publishing_loses_nothing,
    a_half_closed_client_gets_its_answers,
);

fn start(threads: Threads) -> (Server, Connection, Connection) {
    let server = Server::start_on(threads, &[]);
    let (first, second) = (server.connect(), server.connect());
    (server, first, second)
}

fn info_describes_the_server(threads: Threads) {
    let server = Server::start_on(threads, &["--name=east \"1\"", "--max-payload=2KiB"]);
    let (info, other) = (server.connect().info, server.connect().info);
    let expected = serde_json::json!({
        "server_name": "east \"1\"", "proto": 1, "headers": true, "max_payload": 2048,
        "host": "127.0.0.1", "port": server.address.port(), "client_ip": "127.0.0.1",
        "server_id": other["server_id"], "auth_required": null, "tls_required": null, "nonce": null,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&info[key], value));
    assert!(info["version"].as_str().unwrap().starts_with("2.10."));
    assert_ne!(info["client_id"], other["client_id"]);
}

fn verbose_is_the_default_and_acknowledges_all_but_ping(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut client = Connection::open(server.address);
    client.send("CONNECT {\"headers\":true,\"name\":null,\"user\":\"u\",\"new\":[]}\r\nPONG\r\n");
    client.send("SUB a 1\r\nUNSUB 1\r\nPUB a 0\r\n\r\nHPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n");
    client.send("SUB a..b 2\r\nPUB a.* 0\r\n\r\nPING\r\n");
    client.expect(&"+OK\r\n".repeat(5));
    client.expect("-ERR 'Invalid Subject'\r\n-ERR 'Invalid Publish Subject'\r\n+OK\r\nPONG\r\n");
}

fn spelling_is_forgiven(threads: Threads) {
    let (_server, mut client, _) = start(threads);
    client.send("sub \t A  1\nPub\tA\t r  2 \nhi\r\npub a 0\r\n\r\nping\n");
    client.expect("MSG A 1 r 2\r\nhi\r\nPONG\r\n");
}

fn a_pong_follows_all_that_was_queued(threads: Threads) {
    let (_server, mut publisher, mut subscriber) = start(threads);
    subscriber.subscribe("a", "1");
    // The last is more than the sockets hold.
    for count in [1, 100, 12_000] {
        publisher.send(format!("PUB a 1000\r\n{:1000}\r\n", "").repeat(count));
        publisher.expect_nothing();
        assert_eq!(subscriber.drain().len(), count);
    }
}

fn plain_subjects_have_only_the_wildcards_of_nats(threads: Threads) {
    let (_server, mut client, _) = start(threads);
    let subjects = ["a.*", "a.>", "a.b*", "a.**", "a.[b]", "a.>b", ">"];
    subjects.iter().for_each(|subject| client.subscribe(subject, subject));
    let reached: [(&str, &[&str]); 8] = [
        ("a", &[">"]),
        ("a.b", &[">", "a.*", "a.>"]),
        ("a.b.c", &[">", "a.>"]),
        ("a.b*", &[">", "a.*", "a.>", "a.b*"]),
        ("a.**", &[">", "a.*", "a.**", "a.>"]),
        ("a.*", &[">", "a.*", "a.>"]),
        ("a..b", &[]),
        ("a.", &[]),
    ];
    for (subject, expected) in reached {
        client.publish(subject, "");
        let mut sids: Vec<_> = client.drain().into_iter().map(|message| message.sid).collect();
        sids.sort();
        assert_eq!(sids, expected, "{subject}");
    }
}

fn unsub_counts_from_the_sub(threads: Threads) {
    let (server, mut client, _) = start(threads);
    let scripts = [
        ("UNSUB 1 2|P|P|P", 2),
        ("P|UNSUB 1 2|P|P", 2),
        ("P|P|UNSUB 1 2|P", 2),
        ("P|UNSUB 1 0|P", 1),
        ("UNSUB 1 1|UNSUB 1 3|P|P|P|P", 3),
        ("UNSUB 1 9|P|UNSUB 1|P", 1),
        ("UNSUB 1 1|P|UNSUB 1 9|P", 1),
        ("UNSUB 7|UNSUB 1 1|P|SUB a 1|P|P|UNSUB 1", 3),
    ];
    for (script, count) in scripts {
        let operations = script.replace('P', "PUB a 0\r\n").replace('|', "\r\n");
        client.send(format!("SUB a 1\r\n{operations}\r\n"));
        assert_eq!(client.drain().len(), count, "{script}");
        server.wait_for_metric("subscriptions", 0);
    }
}

fn a_count_holds_across_publishers(threads: Threads) {
    let (server, first, second) = start(threads);
    let (mut publishers, mut client) = ([first, second], server.connect());
    for limit in (1..400).step_by(7) {
        client.send(format!("SUB a 1\r\nUNSUB 1 {limit}\r\n"));
        client.expect_nothing();
        publishers.iter_mut().for_each(|publisher| publisher.send("PUB a 0\r\n\r\n".repeat(200)));
        publishers.iter_mut().for_each(Connection::expect_nothing);
        assert_eq!(client.drain().len(), limit);
    }
}

fn a_sid_is_any_token_and_can_be_used_again(threads: Threads) {
    let (_server, mut client, mut other) = start(threads);
    other.subscribe("unrelated", "s");
    for length in (1..=40).chain([255, 256, 1100, 4000]) {
        let sid = "s".repeat(length);
        client.send(format!("SUB a {sid}\r\nSUB b {sid}\r\nPUB a 1\r\n1\r\nPUB b 1\r\n2\r\n"));
        client.send(format!("UNSUB {sid}\r\nSUB b {sid}\r\nPUB a 1\r\n3\r\nPUB b 1\r\n4\r\n"));
        client.send(format!("UNSUB {sid}\r\nPING\r\n"));
        client.expect(&format!("MSG a {sid} 1\r\n1\r\nMSG b {sid} 1\r\n4\r\nPONG\r\n"));
    }
    other.publish("unrelated", "");
    other.expect("MSG unrelated s 0\r\n\r\n");
}

fn headers_reach_only_clients_that_asked(threads: Threads) {
    let (server, mut publisher, mut modern) = start(threads);
    let mut old = Connection::connect_with(server.address, r#""headers":false"#);
    modern.subscribe("a", "1");
    old.subscribe("a", "2");
    for size in [0, 2, 5000] {
        let (body, total) = ("x".repeat(size), size + 18);
        publisher.publish_with_header("a r", "K: v", &body);
        modern.expect(&format!("HMSG a 1 r 18 {total}\r\nNATS/1.0\r\nK: v\r\n\r\n{body}\r\n"));
        old.expect(&format!("MSG a 2 r {size}\r\n{body}\r\n"));
    }
}

fn a_request_gets_its_reply(threads: Threads) {
    let (_server, mut asker, mut service) = start(threads);
    service.subscribe("double", "1");
    for n in 0..200 {
        asker.send(format!("SUB _INBOX.{n} {n}\r\nUNSUB {n} 1\r\n"));
        asker.publish(&format!("double _INBOX.{n}"), n.to_string());
        let request = service.message();
        service.publish(&request.reply, request.text().repeat(2));
        assert_eq!(asker.message().line(), format!("_INBOX.{n} {n}{n}"));
    }
}

fn no_responders_is_told_to_the_publisher_alone(threads: Threads) {
    let (server, mut asker, mut bystander) = start(threads);
    let mut uninterested = Connection::connect_with(server.address, r#""headers":true"#);
    for client in [&mut asker, &mut bystander, &mut uninterested] {
        client.subscribe("inbox.*", "1");
    }
    asker.send("PUB nobody inbox.1 0\r\n\r\nPUB nobody elsewhere 0\r\n\r\nPING\r\n");
    asker.expect("HMSG inbox.1 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\nPONG\r\n");
    uninterested.publish("nobody inbox.2", "");
    uninterested.expect_nothing();
    bystander.expect_nothing();
}

fn without_echo_a_client_misses_only_its_own(threads: Threads) {
    let (server, mut other, _) = start(threads);
    let mut quiet = Connection::connect_with(server.address, r#""echo":false"#);
    quiet.subscribe("a", "1");
    quiet.subscribe("jobs workers", "2");
    other.subscribe("jobs workers", "1");
    quiet.send("PUB a 0\r\n\r\nPUB jobs 0\r\n\r\n".repeat(50));
    quiet.expect_nothing();
    other.publish("a", "1");
    assert_eq!(other.drain().len(), 50);
    assert_eq!(quiet.drain_lines(), ["a 1"]);
}

fn a_queue_group_shares_one_copy(threads: Threads) {
    let (server, mut first, mut second) = start(threads);
    let mut publisher = server.connect();
    first.subscribe("a.* shared", "1");
    second.subscribe("a.> shared", "1");
    publisher.subscribe("a.b another", "1");
    publisher.subscribe("a.b", "2");
    (0..200).for_each(|n| publisher.publish("a.b", format!("{n:03}")));
    assert_eq!(publisher.drain().len(), 400);
    let shares = [first.drain_lines(), second.drain_lines()];
    assert!(shares.iter().all(|share| !share.is_empty() && share.is_sorted()));
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, (0..200).map(|n| format!("a.b {n:03}")).collect::<Vec<_>>());
}

fn match_subjects_take_the_full_language(threads: Threads) {
    let (_server, mut client, _) = start(threads);
    let filter = r#"{"path":"foo","method":"chng","property":"alarm"}"#;
    let cases = [
        ("a.**", "a.b a.b.c", "a"),
        ("a.**.z", "a.z a.b.c.z", "a.z.b"),
        ("**.a.**", "a.a.a.a", "b.a"),
        ("a.b*", "a.b a.bcd", "a.b.c a.cb"),
        ("a.?[b-d][!x]", "a.zcy", "a.zcx a.zey a.cy"),
        (r"a.\*", "a.*", "a.b"),
        (
            filter,
            "foo.bar1.alarm.chng foo.alarm.chng",
            "foo.temp.chng foo.alarm.mod food.alarm.chng",
        ),
    ];
    for (pattern, taken, left) in cases {
        client.subscribe(&format!("$LC.match.{pattern}"), "1");
        taken.split(' ').chain(left.split(' ')).for_each(|label| client.publish(label, ""));
        let labels: Vec<_> = client.drain().into_iter().map(|message| message.subject).collect();
        assert_eq!(labels.join(" "), taken, "{pattern}");
        client.send("UNSUB 1\r\n");
    }
    for pattern in ["a..b", "a.>.b", "a**", "a.[b", "a.[[:alpha:]]", "a\\", r#"{"colour":"red"}"#] {
        client.send(format!("SUB $LC.match.{pattern} 1\r\n"));
        let refusal = Frame::Line("-ERR 'Invalid Subject'".into());
        assert_eq!(client.frames_until_pong(), [refusal], "{pattern}");
    }
}

fn nothing_under_lc_is_routed(threads: Threads) {
    let (_server, mut publisher, mut listener) = start(threads);
    let subjects = [">", "$LC.>", "$LC.loss", "$LC.add.t", "$LC.match.**", "inbox"];
    subjects.iter().for_each(|subject| listener.subscribe(subject, subject));
    for subject in ["$LC.loss", "$LC.add.t inbox", "$LC.match.a", "$LC.other"] {
        publisher.publish(subject, "a");
    }
    publisher.expect_nothing();
    listener.expect_nothing();
}

fn the_largest_messages_fan_out(threads: Threads) {
    let (server, mut publisher, _) = start(threads);
    let mut clients = [(); 5].map(|()| server.connect());
    clients.iter_mut().for_each(|client| client.subscribe("a", "1"));
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = [1 << 20, 1, 1 << 20, 1023, 2047, 2048, 4096, 4158, 4160, 0, 1 << 20];
    let payloads = sizes.map(|size| {
        let mut payload = vec![0; size];
        random.fill(&mut payload);
        payload
    });
    payloads.iter().for_each(|payload| publisher.publish("a", payload));
    for client in &mut clients {
        payloads.iter().for_each(|payload| assert!(client.message().payload == *payload));
    }
    server.wait_for_metric("buffered_bytes", 0);
}

fn input_may_be_cut_at_any_byte(threads: Threads) {
    const INPUT: &str = "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB a.* q 1\r\n\
        PUB a.b 4\r\n\r\n\r\n\r\nHPUB a.c r 12 13\r\nNATS/1.0\r\n\r\nx\r\nUNSUB 1\r\nPING\r\n";
    const OUTPUT: &str =
        "MSG a.b 1 4\r\n\r\n\r\n\r\nHMSG a.c 1 r 12 13\r\nNATS/1.0\r\n\r\nx\r\nPONG\r\n";
    let (_server, mut client, _) = start(threads);
    for cut in 1..INPUT.len() {
        // The PONG shows that the first part has been read, without the second.
        client.send(format!("PING\r\n{}", &INPUT[..cut]));
        client.expect("PONG\r\n");
        client.send(&INPUT[cut..]);
        client.expect(OUTPUT);
    }
    INPUT.bytes().for_each(|byte| client.send([byte]));
    client.expect(OUTPUT);
}

fn closing_after_publishing_loses_nothing(threads: Threads) {
    let (server, mut subscriber, _) = start(threads);
    subscriber.subscribe("a", "1");
    for count in [1, 50, 20_000, 2, 3] {
        let mut publisher = server.connect();
        // Each SUB makes the publishes after it wait.
        let operation =
            |n| format!("{}PUB a 6\r\n{n:06}\r\n", if n % 999 == 0 { "SUB b 1\r\n" } else { "" });
        publisher.send((0..count).map(operation).collect::<String>());
        drop(publisher);
        (0..count).for_each(|n| assert_eq!(subscriber.message().text(), format!("{n:06}")));
    }
    // The server's answers now meet a closed socket, which resets the connection.
    for _ in 0..20 {
        server.connect().send("PING\r\nSUB b 1\r\nUNSUB 1\r\nPUB a 0\r\n\r\n".repeat(20));
        subscriber.expect(&"MSG a 1 0\r\n\r\n".repeat(20));
    }
}

fn a_half_closed_client_gets_its_answers(threads: Threads) {
    let (_server, mut client, _) = start(threads);
    client.send("SUB a 1\r\nPUB a 1\r\nx\r\nPING\r\n");
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read_to_end(), b"MSG a 1 1\r\nx\r\nPONG\r\n");
}
