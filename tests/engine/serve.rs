//! `labelcast serve` as a process: flags, exit status, signals, threads and idling.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;
use std::{fs, thread};

use crate::common::{
    PATIENCE, Process, Server, Threads, allowed_cores, labelcast, wait_until, with_network,
};

on_both_layouts!(
    a_signal_flushes_and_exits_0,
    a_stalled_client_does_not_prevent_a_stop,
    an_idle_server_never_runs,
);

#[track_caller]
fn expect_failure(flags: &[&str], status: i32, words: &str) {
    let mut command = labelcast();
    if !command.arg("serve").args(flags).get_args().any(|flag| flag == "--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    let mut process = Process::spawn(&mut command);
    assert_eq!(process.wait().code(), Some(status), "{flags:?}");
    assert!(process.log().contains(words), "{flags:?} should mention {words:?}");
}

#[test]
fn bad_flags_exit_2_and_say_why() {
    let feed = "udp://127.0.0.1:5000?name=twin";
    let cases: [(&[&str], &str); 16] = [
        (&["--colour"], "--colour"),
        (&["--listen", "4222"], "HOST:PORT"),
        (&["--idle=doze"], "park, spin"),
        (&["--cores=3-1"], "2,4-7"),
        (&["--cores=60000"], "60000"),
        (&["--workers=0"], "workers is 0"),
        (&["--client-buffer=lots"], "64KiB"),
        (&["--client-buffer=1"], "client_buffer is 1;"),
        (&["--total-buffer=9EiB"], "total_buffer"),
        (&["--total-buffer=1TiB", "--prefault-buffer=1TiB"], "prefault_buffer would take all"),
        (&["--feed=tcp://127.0.0.1:5000"], "mold"),
        (&["--feed=mold://127.0.0.1"], "port"),
        (&["--feed=mold://127.0.0.1:5000?lable=a"], "lable"),
        (&["--feed=udp://127.0.0.1:5000?split=words"], "lines"),
        (&["--feed=udp://127.0.0.1:5000?label=a.{u9:0}"], "u9"),
        (&["--feed", feed, "--feed", feed], "two feeds are named \"twin\""),
    ];
    cases.into_iter().for_each(|(flags, words)| expect_failure(flags, 2, words));
}

#[test]
fn the_buffer_takes_memory_at_the_start_when_asked_or_spinning() {
    let has_taken_it = |flags: &[&str]| {
        let server = Server::start(&[&["--total-buffer=128MiB"], flags].concat());
        let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >= 128 << 10
    };
    assert!(!has_taken_it(&[]));
    assert!(has_taken_it(&["--prefault-buffer=1GiB"]));
    assert!(has_taken_it(&["--idle=spin"]));
    assert!(!has_taken_it(&["--idle=spin", "--prefault-buffer=0"]));
}

#[test]
fn a_busy_port_exits_1_and_names_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = listener.local_addr().unwrap().to_string();
    expect_failure(&["--listen", &busy], 1, &busy);
    expect_failure(&["--monitor", &busy], 1, &busy);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let busy = socket.local_addr().unwrap().to_string();
    expect_failure(&["--feed", &format!("udp://{busy}")], 1, &busy);
}

#[test]
fn an_unknown_interface_is_named() {
    with_network(|network| {
        let url = format!("udp://{}?iface=absent0", network.group().address());
        expect_failure(&["--feed", &url], 1, "absent0");
    });
}

fn a_signal_flushes_and_exits_0(threads: Threads) {
    const COUNT: usize = 12_000;
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut server = Server::start_on(threads, &[]);
        let (mut publisher, mut subscriber) = (server.connect(), server.connect());
        subscriber.subscribe("a", "1");
        publisher.send(format!("PUB a 1000\r\n{:1000}\r\n", "").repeat(COUNT));
        publisher.expect_nothing();
        server.process.signal(signal);
        for _ in 0..COUNT {
            // A closed socket answers input with a reset, and forgets what it had yet to send.
            _ = subscriber.stream().write(b"PONG\r\n");
            assert_eq!(subscriber.message().payload.len(), 1000);
        }
        assert_eq!(subscriber.read_to_end(), b"");
        assert_eq!(server.process.wait().code(), Some(0));
    }
}

#[test]
fn a_stop_delivers_what_a_feed_has_sent() {
    with_network(|network| {
        let group = network.group();
        let mut server = Server::start_on(Threads::Several, &["--feed", &group.url("udp", "")]);
        let mut client = server.connect();
        client.subscribe("a", "1");
        server.process.pause();
        (0..100).for_each(|_| group.send("a"));
        server.process.signal(libc::SIGTERM);
        assert!(server.stop(libc::SIGCONT).success());
        assert_eq!(client.read_to_end(), b"MSG a 1 0\r\n\r\n".repeat(100));
    });
}

fn a_stalled_client_does_not_prevent_a_stop(threads: Threads) {
    let mut server = Server::start_on(threads, &[]);
    let (mut publisher, mut stalled) = (server.connect(), server.connect());
    stalled.subscribe("a", "1");
    (0..20).for_each(|_| publisher.publish("a", vec![0; 1 << 20]));
    publisher.expect_nothing();
    assert!(server.stop(libc::SIGTERM).success());
}

#[test]
fn threads_are_pinned_to_the_cores_given() {
    with_network(|network| {
        let feed = format!("--feed={}", network.group().url("udp", ""));
        let allowed = allowed_cores();
        let pinned = |cores: String| {
            let server = Server::start(&[&feed, "--cores", &cores]);
            let [names, cores] =
                ["Name", "Cpus_allowed_list"].map(|field| server.process.thread_status(field));
            let is_dataplane = |name: &str| {
                ["shared", "receiver", "worker"].iter().any(|role| name.contains(role))
            };
            let threads = names.iter().zip(cores).filter(|(name, _)| is_dataplane(name));
            threads.map(|(name, cores)| format!("{name}@{cores}")).collect::<Vec<_>>()
        };
        assert_eq!(pinned(allowed[0].to_string()), [format!("lc-shared@{}", allowed[0])]);
        if let [first, .., last] = allowed[..] {
            let expected = [format!("lc-receiver-0@{last}"), format!("lc-worker-0@{first}")];
            assert_eq!(pinned(format!("{last},{first}")), expected);
        }
    });
}

fn an_idle_server_never_runs(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let flags = ["--total-buffer=4MiB", "--feed", &group.url("udp", "")];
        let server = Server::start_on(threads, &flags);
        let (mut client, mut stalled) = (server.connect(), server.connect());
        stalled.subscribe("$LC.loss", "1");
        stalled.subscribe("big", "2");
        (0..100).for_each(|_| client.publish("big", vec![0; 100_000]));
        client.subscribe("a", "1");
        group.send("a");
        client.message();

        let activity = || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
            let ticks = stat.split(' ').skip(13).take(2).map(str::to_owned).collect::<Vec<_>>();
            (ticks, server.process.thread_status("voluntary_ctxt_switches"))
        };
        wait_until("no thread has run for a second", || {
            let before = activity();
            thread::sleep(Duration::from_secs(1));
            activity() == before
        });
    });
}

#[test]
fn running_out_of_descriptors_refuses_new_clients_and_spares_the_monitor() {
    let server = Server::start_on(Threads::Shared, &["--connect-timeout", "5m"]);
    let mut early = server.connect();
    let limit = Some((64, 64));
    rlimit::prlimit(server.process.id() as libc::pid_t, rlimit::Resource::NOFILE, limit, None)
        .unwrap();
    let crowd: Vec<_> = (0..80).map(|_| TcpStream::connect(server.address).unwrap()).collect();
    server.process.logged_after("raise the limit on open files");
    early.expect_nothing();

    let (mut last, mut told) = (&crowd[79], String::new());
    last.set_read_timeout(Some(PATIENCE)).unwrap();
    last.read_to_string(&mut told).unwrap();
    assert!(told.ends_with("-ERR 'maximum connections exceeded'\r\n"), "{told}");
    assert!(server.metric("connections_refused_total reason=\"limit\"") > 0);
}

#[test]
fn an_idle_connection_takes_under_32_kib() {
    const COUNT: usize = 300;
    let server = Server::start_on(Threads::Shared, &[]);
    let once_busy = |n: usize| {
        let mut client = server.connect();
        client.subscribe(&format!("a.{n}"), "1");
        client.publish(&format!("a.{n}"), vec![0; 200_000]);
        assert_eq!(client.drain().len(), 1);
        client
    };
    let _first = once_busy(COUNT);
    let before = server.process.resident_kib();
    let _clients: Vec<_> = (0..COUNT).map(once_busy).collect();
    let each = server.process.resident_kib().saturating_sub(before) / COUNT;
    assert!(each < 32, "{each} KiB");
}

#[test]
fn a_gap_and_a_refused_subscription_are_logged_with_their_causes() {
    crate::common::with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("mold", "name=prices")]);
        [1, 9]
            .into_iter()
            .for_each(|first| group.send(crate::common::mold::packet("S", first, &["a"])));
        assert_eq!(
            server
                .process
                .logged_after("loss upstream feed=\"prices\" session=\"S\" first=2 messages="),
            "7"
        );

        let mut client = server.connect();
        client.send(format!("SUB {}a 1\r\n", "*.".repeat(65)));
        client.expect("-ERR 'Invalid Subject'\r\n");
        server.process.logged_after("raise max_label_segments");
    });
}

#[test]
fn an_answer_goes_to_the_most_specific_subscription() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send(
        "SUB > all\r\nSUB inbox.* mine\r\nSUB *.1 other\r\nPUB $LC.nonsense inbox.1 0\r\n\r\n",
    );
    assert_eq!(client.drain().into_iter().map(|answer| answer.sid).collect::<Vec<_>>(), ["mine"]);
}
