//! `labelcast sub`, `pub`, `demo` and `soak`, as a shell would run them.

mod common;

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::thread::{self, JoinHandle};

use common::{
    NatsServer, PATIENCE, Process, Server, labelcast, wait_for, wait_until, with_network,
};
use labelcast::{Feed, FeedSender};
use serde_json::{Value, json};

/// A running `labelcast sub`, whose output is read only when the test asks for it.
struct Sub {
    process: Process,
    output: BufReader<PipeReader>,
}

impl Sub {
    fn start(url: &str, args: &[&str]) -> Self {
        let (output, stdout) = io::pipe().unwrap();
        let process =
            Process::spawn(labelcast().args(["sub", "--server", url]).args(args).stdout(stdout));
        process.logged_after("subscribed on ");
        Self { process, output: BufReader::new(output) }
    }

    fn line(&mut self) -> String {
        (&mut self.output).lines().next().expect("another line").unwrap()
    }

    /// The rest of the output, which must end with success.
    fn finish(mut self) -> String {
        let rest = io::read_to_string(&mut self.output).unwrap();
        assert!(self.process.wait().success());
        rest
    }
}

fn run(args: &[&str], input: impl Into<Vec<u8>>) -> Output {
    let (stdin, mut writer) = io::pipe().unwrap();
    let input = input.into();
    // The command may rightly stop reading early.
    thread::spawn(move || writer.write_all(&input));
    labelcast().args(args).stdin(stdin).output().unwrap()
}

#[track_caller]
fn assert_exit(output: &Output, status: i32, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && said.contains(words), "{output:?}");
}

#[track_caller]
fn publish(url: &str, lines: impl Into<Vec<u8>>) {
    assert_exit(&run(&["pub", "--server", url], lines), 0, "");
}

#[test]
fn sub_prints_a_message_once_however_many_patterns_match() {
    let server = Server::start(&[]);
    let filter = "{\n  \"path\": \"pump\"\n}";
    let sub = Sub::start(&server.url(), &["--count=3", "px.A*", "**.AAPL", filter]);
    publish(&server.url(), "px.AAPL 1\npx.ZM 2\npump.chng \x1b[2J\npx.AMZN\npx.AAPL 5\n");
    assert_eq!(sub.finish(), "px.AAPL 1\npump.chng \\x1b[2J\npx.AMZN \n");
}

#[test]
fn sub_reports_loss_in_line_and_does_not_count_it() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("mold", "name=px")]);
        let mut text = Sub::start(&server.url(), &["a"]);
        let json = Sub::start(&server.url(), &["--json", "--count=2", "a"]);
        group.send(b"SESSION001\0\0\0\0\0\0\0\x01\0\x01\0\x03a 1");
        group.send(b"SESSION001\0\0\0\0\0\0\0\x05\0\x01\0\x03a \xff");

        let lines = json.finish();
        let lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(lines[0], json!({"label": "a", "payload": "1"}));
        assert_eq!(lines[1]["loss"]["messages"], 3);
        assert_eq!(lines[2..], [json!({"label": "a", "payload_base64": "/w=="})]);
        assert_eq!([text.line(), text.line()], ["a 1", r"a \xff"]);
        assert_eq!(text.process.logged_after("lost 3 messages in a gap on feed "), "px");
    });
}

#[test]
fn sub_conflates_when_asked_and_shows_each_notice_once() {
    const COUNT: u64 = 8000;
    let server = Server::start(&[]);
    let mut sub = Sub::start(&server.url(), &["--conflate", "--json", "px.*"]);
    // Far more than the pipe and the socket hold, since nobody reads the output yet.
    let padding = "x".repeat(4000);
    let lines = (1..=COUNT).map(|number| format!("px.{} {number} {padding}\n", number % 2));
    publish(&server.url(), lines.chain(["px.end\n".into()]).collect::<String>());

    let (mut shown, mut conflated, mut newest) = (0, 0, Value::Null);
    while shown + conflated <= COUNT {
        let mut line: Value = sub.line().parse().unwrap();
        if line["label"] == "$LC.loss" {
            assert_eq!(line["loss"]["cause"], "conflated");
            conflated += line["loss"]["messages"].as_u64().unwrap();
        } else {
            shown += 1;
            newest = if line["label"] == "px.end" { newest } else { line["payload"].take() };
        }
    }
    assert!(conflated > 0 && shown + conflated == COUNT + 1, "{shown} and {conflated}");
    assert_eq!(newest, format!("{COUNT} {padding}"));
    sub.process.signal(libc::SIGTERM);
    assert_eq!(sub.finish(), "");
}

#[test]
fn sub_exits_cleanly_on_a_signal() {
    let server = Server::start(&[]);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut sub = Sub::start(&server.url(), &["a"]);
        assert_exit(&run(&["pub", "--server", &server.url(), "a", "-1"], ""), 0, "");
        assert_eq!(sub.line(), "a -1");
        sub.process.signal(signal);
        assert_eq!(sub.finish(), "");
    }
}

#[test]
fn sub_subscribes_again_after_a_restart() {
    // In a network of its own, nothing can take the port in between.
    with_network(|_| {
        let mut server = Server::start(&[]);
        let sub = Sub::start(&server.url(), &["--count=1", "a*"]);
        server.stop(libc::SIGKILL);
        let server = Server::start(&[&format!("--listen={}", server.address)]);
        wait_until("it is back", || sub.process.log().matches("subscribed on").count() == 2);
        publish(&server.url(), "ab 1");
        assert_eq!(sub.finish(), "ab 1\n");
    });
}

#[test]
fn sub_passes_on_a_refusal() {
    let server = Server::start(&["--max-patterns=2"]);
    assert_exit(&run(&["sub", "--server", &server.url(), "a", "b"], ""), 1, "max_patterns");
}

#[test]
fn sub_uses_plain_subscriptions_on_nats_server() {
    let Some(server) = NatsServer::start() else { return };
    let sub = Sub::start(&server.url(), &["--count=3", "a.*", "a.**", "a.b"]);
    publish(&server.url(), "a.b 1\na.b 1\na.b.c 2\n");
    assert_eq!(sub.finish(), "a.b 1\na.b 1\na.b.c 2\n");
    assert_exit(&run(&["sub", "--server", &server.url(), "a.b*"], ""), 1, "no globs");
    assert_exit(&run(&["sub", "--server", &server.url(), "--conflate", "a"], ""), 1, "--conflate");
}

#[test]
fn bad_usage_is_refused_before_connecting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let server = format!("--server={address}");
    let feed = format!("--feed=mold://{}", socket.local_addr().unwrap());
    for (args, words) in [
        (&["sub", &server, "a..b"][..], "empty segment"),
        (&["sub", &server, "$LC.last.a"], "with --last"),
        (&["sub", &server], "PATTERN"),
        (&["pub", "a"], "--server"),
        (&["pub", &server, &feed, "a"], "cannot be used with"),
        (&["pub", &server, "--ttl=0", "a"], "cannot be used with"),
        (&["pub", &server, "a.*"], "wildcard"),
        (&["pub", &server, "$LC.set"], "$LC"),
        (&["pub", &feed, "a b"], "white space"),
        (&["pub", &feed, "--datagram-bytes=1", "a"], "--datagram-bytes is 1"),
        (&["pub", &format!("{feed}?label=x.{{u8:0}}"), "a"], "standard input"),
    ] {
        assert_exit(&run(args, ""), 2, words);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn pub_sends_what_comes_before_a_bad_line() {
    let server = Server::start(&["--max-payload=16"]);
    let mut listener = server.connect();
    listener.subscribe(">", "1");
    for bad in ["a..b 3".to_owned(), format!("a {:17}", 3), "x".repeat(1 << 20)] {
        let input = format!("\u{feff}a 1\r\n\r\nb  2 \r\n{bad}\r\nc 4\r\n");
        assert_exit(&run(&["pub", "--server", &server.url()], input), 1, "line 4");
        assert_eq!(listener.drain_lines(), ["a 1", "b  2 "]);
    }
}

#[test]
fn pub_decodes_utf16_and_leaves_other_bytes_alone() {
    let server = Server::start(&[]);
    let mut listener = server.connect();
    listener.subscribe(">", "1");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = "\u{feff}px.東京 📈\r\nb 2\r\n";
        let mut input: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
        publish(&server.url(), input.clone());
        assert_eq!(listener.drain_lines(), ["px.東京 📈", "b 2"]);

        input.pop();
        assert_exit(&run(&["pub", "--server", &server.url()], input), 1, "line 2 is not valid");
        assert_eq!(listener.drain_lines(), ["px.東京 📈"]);
    }
    publish(&server.url(), *b"\xef\xbb\xbfa \xff\xfe\0\xfc\n");
    assert_eq!(listener.drain()[0].payload, b"\xff\xfe\0\xfc");
}

/// A server that pings after the first message, and returns what it hears up to the answer.
fn pinging_server() -> (SocketAddr, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let say = |line: &str| (&stream).write_all(format!("{line}\r\n").as_bytes()).unwrap();
        say(r#"INFO {"max_payload":64}"#);
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let heard = lines.take_while(|line| line != "PONG").inspect(|line| match line.as_str() {
            "PING" => say("PONG"),
            "hello" => say("PING"),
            _ => {}
        });
        heard.collect()
    });
    (address, server)
}

#[test]
fn pub_sends_a_lone_line_and_answers_pings_while_input_is_quiet() {
    let (address, server) = pinging_server();
    let (stdin, mut input) = io::pipe().unwrap();
    let mut process =
        Process::spawn(labelcast().args(["pub", &format!("--server={address}")]).stdin(stdin));
    input.write_all(b"a hello\nunfinished").unwrap();
    assert_eq!(server.join().unwrap()[2..], ["PUB a 5", "hello"]);
    assert_eq!(process.wait().code(), Some(1), "the server has gone");
}

#[test]
fn pub_paces_a_flood_of_lines_into_a_feed() {
    with_network(|network| {
        let feed = network.group().url("mold", "");
        let server = Server::start(&["--feed", &feed]);
        let sub = Sub::start(&server.url(), &["--count=50000", "n.*"]);
        let lines: String =
            (0..50_000).map(|number| format!("n.{} {number}\n", number % 7)).collect();
        assert_exit(&run(&["pub", "--ttl=0", "--feed", &feed], lines.clone()), 0, "");
        server.wait_for_metric("feed_messages_total", 50_000);
        assert!(sub.finish() == lines);
    });
}

#[test]
fn a_ttl_of_zero_keeps_multicast_off_the_wire() {
    with_network(|network| {
        if !network.has_multicast() {
            return;
        }
        for command in [
            "link add near type veth peer name far",
            "address add 10.9.9.1/24 dev near",
            "link set far up",
            "link set near up",
        ] {
            let status = Command::new("ip").args(command.split(' ')).status();
            assert!(status.expect("iproute2 is installed").success(), "ip {command}");
        }
        let feed: Feed = "udp://239.255.0.1:5000?iface=near".parse().unwrap();
        let bytes_on_wire = |ttl| {
            let mut sender = FeedSender::builder(&feed).ttl(ttl).open().unwrap();
            let before = bytes_received("far");
            (0..100).for_each(|_| sender.send("a", [0; 1000]).unwrap());
            bytes_received("far") - before
        };
        wait_until("the pair carries a TTL of 1", || bytes_on_wire(1) >= 100_000);
        // Membership reports and IPv6's greetings do cross.
        assert!(bytes_on_wire(0) < 10_000);
    });
}

fn bytes_received(interface: &str) -> u64 {
    let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    let (_, counters) = table.split_once(&format!(" {interface}:")).unwrap();
    counters.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn the_demo_accounts_for_every_message() {
    for args in [&["demo", "--duration=1s"][..], &["demo", "--duration=1s", "--unicast"]] {
        let output = run(args, "");
        assert_exit(&output, 0, "");
        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(
            shown.contains("Every message is accounted for") && !shown.contains('\x1b'),
            "{shown}"
        );
        assert!(shown.contains("all 3,000 messages, once each and in order"), "{shown}");
    }
}

#[test]
fn the_demo_stops_quietly_when_its_reader_does() {
    let mut demo = labelcast().arg("demo").stdout(Stdio::piped()).spawn().unwrap();
    demo.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert!(demo.wait().unwrap().success());
}

/// A small soak, with its files in `directory`.
fn soak(directory: &Path, args: &[&str]) -> Command {
    let mut command = labelcast();
    command.args(["soak", "--clients=40", "--seed=1"]).args(args).env("TMPDIR", directory);
    command
}

#[test]
fn a_short_soak_meets_every_kind_of_event_and_holds() {
    let directory = tempfile::tempdir().unwrap();
    let output = soak(directory.path(), &["--duration=1s"]).output().unwrap();
    assert_exit(&output, 0, "");
    let shown = String::from_utf8(output.stdout).unwrap();
    for event in [
        "gaps",
        "datagrams lost",
        "stalls",
        "closed as slow",
        "never read",
        "rejoined",
        "careless",
        "delivered",
        "reported slow",
        "reported conflated",
        "catch-ups",
        "consumed",
        "leaf kills",
        "reloads",
        "twin kills",
        "received through them",
    ] {
        let before = shown.rsplit_once(&format!(" {event}")).unwrap().0;
        assert_ne!(before.rsplit(' ').next().unwrap().parse::<u64>().unwrap(), 0, "{shown}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_soak_fails_on_a_message_that_it_did_not_send() {
    let directory = tempfile::tempdir().unwrap();
    let mut soak = Process::spawn(soak(directory.path(), &["--unicast"]).stdout(Stdio::null()));
    let files = wait_for("its first round begins", || {
        let files = fs::read_dir(&directory).unwrap().next()?.unwrap().path();
        files.join("leaf.log").exists().then_some(files)
    });
    let word_after = |file, marker| {
        let text = fs::read_to_string(files.join(file)).unwrap();
        text.split_once(marker).unwrap().1.split([' ', '"']).next().unwrap().to_owned()
    };
    let password = word_after("hub.toml", "password = \"");
    let hub = format!("nats://free:{password}@{}", word_after("hub.log", "listening address="));
    // The soak may stop the hub before `pub` has had its answer.
    run(&["pub", "--server", &hub, "md.dual.v0.s00.quote", "forged"], "");

    assert_eq!(soak.wait().code(), Some(1));
    assert!(soak.log().contains("md.dual.v0.s00.quote is not as it was sent"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
