//! Tagged subscriptions.

use futures::StreamExt;

use crate::common::{Connection, Server, Threads, block_on_tokio, mold, with_network};
use crate::queue::QueueClient;

on_both_layouts!(
    actions_go_by_name_in_any_case_or_by_number,
    a_body_may_be_untidy,
    remove_compares_text,
    tags_are_independent_and_a_message_comes_once,
    queues_are_independent,
    a_message_keeps_its_reply_subject_and_headers,
    the_reply_subject_is_the_queue_by_default,
    without_a_reply_subject_only_lists_and_errors_answer,
    a_queue_must_be_a_literal_subscription_of_this_connection,
    an_answer_goes_to_the_asking_connection_alone,
    tags_end_with_their_subscription,
    a_malformed_request_changes_nothing,
    a_request_over_a_limit_changes_nothing,
    set_is_one_step_under_a_running_feed,
    loss_notices_can_join_the_queue,
    a_stock_client_can_make_requests,
);

const NONE: [&str; 0] = [];

fn start(threads: Threads) -> (Server, QueueClient) {
    let server = Server::start_on(threads, &[]);
    let client = QueueClient::connect(&server);
    (server, client)
}

fn actions_go_by_name_in_any_case_or_by_number(threads: Threads) {
    let (_server, mut client) = start(threads);
    let spellings = ["add remove set list clear", "ADD Remove sEt LIST Clear", "0 1 3 5 9"];
    for (spelling, tag) in spellings.into_iter().zip(["", ".t", ".a.dotted.tag"]) {
        let actions: Vec<_> = spelling.split(' ').map(|action| format!("{action}{tag}")).collect();
        let [add, remove, set, list, clear] = &actions[..] else { unreachable!() };
        let steps = [
            (add, "a\nb", "a b"),
            (add, "b\nc\nc", "a b c"),
            (remove, "a\nabsent", "b c"),
            (set, "d\nc", "c d"),
            (set, "", ""),
            (add, "a", "a"),
            (clear, "", ""),
        ];
        for (action, body, labels) in steps {
            client.change(action, body);
            assert_eq!(client.probe("a b c d"), labels, "{action} {body:?}");
            assert_eq!(client.ask(list, "").text(), labels.replace(' ', "\n"));
        }
    }
}

fn a_body_may_be_untidy(threads: Threads) {
    let (_server, mut client) = start(threads);
    let filter = r#"{ "method": "chng" }"#;
    client.change("add.t", format!("\u{feff}b.>\r\n\r\n  é \t\n \n{filter}\nB.**\r\na\n"));
    assert_eq!(client.list("t"), ["B.**", "a", "b.>", filter, "é"]);
    assert_eq!(client.probe("b.x é x.chng chng x.mod"), "b.x é x.chng chng");
}

fn remove_compares_text(threads: Threads) {
    let (_server, mut client) = start(threads);
    client.change("add.t", "a.>\na.**");
    client.change("remove.t", "a.b\na.*\n a.** ");
    assert_eq!(client.list("t"), ["a.>"]);
    assert_eq!(client.probe("a.b"), "a.b");
}

fn tags_are_independent_and_a_message_comes_once(threads: Threads) {
    let (_server, mut client) = start(threads);
    client.change("add.one", "a.b\na.*\n**.b\nqueue");
    client.change("add.two", "a.b\nc");
    client.change("add", "a.b");
    assert_eq!(client.probe("a.b a.c c queue"), "a.b a.c c queue");
    client.change("clear", "");
    client.change("set.one", "d");
    assert_eq!(client.probe("a.b a.c c d queue"), "a.b c d queue");
    assert_eq!(client.list("two"), ["a.b", "c"]);
    assert_eq!(client.list("Two"), NONE);
}

fn queues_are_independent(threads: Threads) {
    let (server, mut client) = start(threads);
    let mut namesake = QueueClient::connect(&server);
    client.change("add.t", "a");
    assert_eq!(namesake.list("t"), NONE);
    client.connection.send("SUB second 2\r\nPUB $LC.set.t second 1\r\n*\r\n");
    client.connection.expect("MSG second 2 0\r\n\r\n");
    client.connection.publish("a", "");
    let mut sids: Vec<_> = client.connection.drain().into_iter().map(|copy| copy.sid).collect();
    sids.sort();
    assert_eq!(sids, ["2", "q"]);
    namesake.connection.expect_nothing();
}

fn a_message_keeps_its_reply_subject_and_headers(threads: Threads) {
    let (server, mut client) = start(threads);
    client.change("add", "a.*");
    server.connect().publish_with_header("a.b back", "K: v", "hi");
    client.connection.expect("HMSG a.b q back 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n");
}

fn the_reply_subject_is_the_queue_by_default(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut client = Connection::connect_with(server.address, r#""headers":false"#);
    client.send("SUB inbox 1\r\nPUB $LC.add inbox 1\r\na\r\nPUB $LC.list inbox 0\r\n\r\n");
    client.expect("MSG inbox 1 0\r\n\r\nMSG inbox 1 1\r\na\r\n");
    client.publish("a", "x");
    client.expect("MSG a 1 1\r\nx\r\n");
    // Without headers, an error must not look like the empty answer of a success.
    client.publish("$LC.add inbox", "a..b");
    assert!(client.message().text().contains("400"));
}

fn without_a_reply_subject_only_lists_and_errors_answer(threads: Threads) {
    let (_server, QueueClient { mut connection, .. }) = start(threads);
    let mut ask = |action: &str, body| {
        connection.publish_with_header(&format!("$LC.{action}"), "response-queue:queue", body);
        connection.drain()
    };
    for action in ["set", "remove", "clear", "add"] {
        assert_eq!(ask(action, "a"), []);
    }
    let [list] = &ask("list", "")[..] else { panic!("one answer") };
    assert_eq!((list.line().as_str(), list.sid.as_str()), ("queue a", "q"));
    let [error] = &ask("add", "[")[..] else { panic!("one answer") };
    assert_eq!((error.header("Nats-Service-Error-Code"), error.sid.as_str()), (Some("400"), "q"));
}

fn a_queue_must_be_a_literal_subscription_of_this_connection(threads: Threads) {
    let (server, mut client) = start(threads);
    let mut other = server.connect();
    other.subscribe("theirs", "1");
    client.change("add", "tagged");
    let connection = &mut client.connection;
    connection.subscribe("wild.*", "1");
    connection.subscribe("grouped group", "2");
    connection.subscribe("$LC.match.matched", "3");
    for queue in ["absent", "theirs", "wild.a", "wild.*", "grouped", "matched", "tagged", "a b", ""]
    {
        connection.publish_with_header("$LC.add reply", &format!("Response-Queue: {queue}"), "a");
        assert_eq!(connection.message().header("Nats-Service-Error-Code"), Some("404"), "{queue}");
    }
    assert_eq!(client.probe("a"), "");
    other.expect_nothing();
}

fn an_answer_goes_to_the_asking_connection_alone(threads: Threads) {
    let (server, mut client) = start(threads);
    let mut other = QueueClient::connect(&server);
    other.connection.subscribe(">", "all");
    client.change("add.t", "**");
    client.list("t");
    client.refusal("add.t", "[");
    assert_eq!(client.received, []);
    client.connection.expect_nothing();
    other.connection.expect_nothing();
}

fn tags_end_with_their_subscription(threads: Threads) {
    let (server, mut client) = start(threads);
    client.change("add.t", "a\nb");
    client.connection.send("UNSUB q\r\n");
    assert!(client.refusal("list.t", "").starts_with("404"));
    client.connection.subscribe("queue", "q");
    assert_eq!((client.list("t").len(), client.probe("a")), (0, String::new()));

    client.change("add.t", "a\nb");
    client.connection.send("UNSUB q 2\r\n");
    assert_eq!(client.probe("a b a"), "a b");
    server.wait_for_metric("subscriptions", 1);

    client.connection.subscribe("queue", "q");
    client.change("add.t", "a\nb");
    drop(client);
    server.wait_for_metric("subscriptions", 0);
}

fn a_malformed_request_changes_nothing(threads: Threads) {
    let (_server, mut client) = start(threads);
    client.change("set.t", "kept");
    let malformed: [&[u8]; 11] = [
        b"a..b",
        b"a.>.b",
        b"a**",
        b"a.[b",
        b"[[:alpha:]]",
        b"a\\",
        b"a\xff",
        b"a b",
        b"{",
        b"{\"path\":1}",
        b"{\"x\\r\\nNats-Service-Error-Code: 200\":\"\"}",
    ];
    for action in ["add.t", "remove.t", "set.t"] {
        for pattern in malformed {
            let refusal = client.refusal(action, [b"new\r\n\nkept\n", pattern, b"\nlast"].concat());
            assert!(refusal.starts_with("400 line 4: "), "{refusal}");
        }
    }
    for action in ["subscribe.t", "2.t", "00.t", "loss"] {
        let refusal = client.refusal(action, "new");
        assert!(refusal.starts_with("400 unknown action"), "{refusal}");
    }
    assert_eq!(client.list("t"), ["kept"]);
    assert_eq!(client.probe("new kept last"), "kept");
}

fn a_request_over_a_limit_changes_nothing(threads: Threads) {
    // Two of the five are the client's own subscriptions.
    let server = Server::start_on(threads, &["--max-patterns=5"]);
    let mut client = QueueClient::connect(&server);
    let patterns = |over: usize| {
        ["x".repeat(1024 + over), vec!["x"; 64 + over].join("."), vec!["**.x"; 8 + over].join(".")]
    };
    client.change("set.t", patterns(0).join("\n"));
    client.change("set.t", "a\nb\nc");
    for (pattern, limit) in patterns(1).iter().zip(["1024", "64", "8"]) {
        let refusal = client.refusal("set.t", format!("d\n{pattern}"));
        assert!(refusal.starts_with("413 line 2: ") && refusal.contains(limit), "{refusal}");
    }
    for (action, body) in [("add.t", "a\nd"), ("add.other", "d"), ("set.t", "d\ne\nf\ng")] {
        let refusal = client.refusal(action, body);
        assert!(refusal.starts_with("413 ") && refusal.contains("max_patterns"), "{refusal}");
    }
    client.change("add.t", "a\nb");
    assert_eq!(client.probe("a b c d"), "a b c");
}

fn set_is_one_step_under_a_running_feed(threads: Threads) {
    const ROUNDS: u64 = 300;
    const BURST: u64 = 400;
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("mold", "")]);
        let mut client = QueueClient::connect(&server);
        let lists = ["m.*\nm.[0-4]*", "**.?*", "m.>", "m.[0-4]*\nm.[5-9]*"];
        client.change("set.t", lists[0]);
        for (round, list) in (0..ROUNDS).zip(lists.iter().cycle().skip(1)) {
            let numbers = round * BURST..(round + 1) * BURST;
            let labels: Vec<_> = numbers.clone().map(|n| format!("m.{n}")).collect();
            for (index, labels) in (0..).zip(labels.chunks(10)) {
                if index == round % 40 {
                    client.connection.publish_with_header(
                        "$LC.set.t",
                        "Response-Queue: queue",
                        list,
                    );
                }
                group.send(mold::packet("A", 1 + numbers.start + 10 * index, labels));
            }
            labels.iter().for_each(|label| assert_eq!(&client.connection.message().subject, label));
        }
        client.connection.expect_nothing();
    });
}

fn loss_notices_can_join_the_queue(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("mold", "")]);
        let mut client = QueueClient::connect(&server);
        client.change("add.one", "m\n$LC.loss");
        client.change("add.two", "$LC.loss");
        let mut expect = |action, first, subjects: &[&str]| {
            client.change(action, "$LC.loss");
            group.send(mold::packet("A", first, &["m"]));
            for &subject in subjects {
                let message = client.connection.message();
                assert_eq!((&*message.subject, &*message.sid), (subject, "q"));
            }
        };
        expect("add.two", 1, &["m"]);
        expect("add.two", 3, &["$LC.loss", "m"]);
        expect("remove.one", 5, &["$LC.loss", "m"]);
        expect("remove.two", 7, &["m"]);
    });
}

fn a_stock_client_can_make_requests(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let converse = async {
        let client = async_nats::connect(server.url()).await.unwrap();
        let inbox = client.new_inbox();
        let mut queue = client.subscribe(inbox.clone()).await.unwrap();
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Response-Queue", inbox.as_str());
        let ask = |subject, body: &'static str| {
            client.request_with_headers(subject, headers.clone(), body.into())
        };
        assert_eq!(ask("$LC.set.t", "px.A*").await.unwrap().payload, "");
        let error = ask("$LC.add.t", "px.[").await.unwrap().headers.unwrap();
        assert_eq!(error.get("Nats-Service-Error-Code").unwrap().as_str(), "400");
        assert_eq!(ask("$LC.list.t", "").await.unwrap().payload, "px.A*");
        let unanswered = ask("px.MSFT", "").await.unwrap_err();
        assert_eq!(unanswered.kind(), async_nats::RequestErrorKind::NoResponders);
        client.publish("px.AAPL", "1".into()).await.unwrap();
        assert_eq!(queue.next().await.unwrap().subject.as_str(), "px.AAPL");
    };
    block_on_tokio(converse);
}
