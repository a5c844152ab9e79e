//! Defaults under a cgroup's limits, and under `ulimit`.

use std::io::Write;
use std::process::Command;
use std::{fs, thread};

use socket2::SockRef;

use super::{LABELCAST, can_unshare, hang_up, serve_through};
use crate::common::{Connection, Frame, Server, tool, wait_until};

/// Hides the cgroups, in a mount namespace, behind files that give the limits in `$1` and `$2`.
const WRITE_LIMITS: &str = r#"
for mount in $(awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/self/mounts); do
    mount -t tmpfs limits "$mount" && cd "$mount" || exit
    echo "$1" > memory.max; echo "$1" > memory.limit_in_bytes
    echo "$2 100000" > cpu.max; echo "$2" > cpu.cfs_quota_us; echo 100000 > cpu.cfs_period_us
done
shift 2
exec "$@""#;

fn limited(memory_bytes: usize, cpu_percent: usize, flags: &[&str]) -> Option<Server> {
    can_unshare().then(|| {
        let mut command = Command::new("unshare");
        command.args(["-Urm", "sh", "-c", WRITE_LIMITS, "sh"]);
        command.args([memory_bytes, cpu_percent * 1000].map(|number| number.to_string()));
        serve_through(command.arg(LABELCAST), flags)
    })
}

/// What the server's sockets hold for their peers.
fn unsent_bytes(server: &Server) -> usize {
    let port = format!(":{:04X}", server.address.port());
    let sockets = fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let own = rows.filter(|row| row[1].ends_with(&port));
    own.map(|row| usize::from_str_radix(&row[4][..8], 16).unwrap()).sum()
}

/// Subscribes until the server refuses, and returns how many it took before that batch.
fn subscribe_until_refused(client: &mut Connection, line: impl Fn(usize) -> String) -> usize {
    let is_refused = |&first: &usize| {
        client.send((first..first + 200).map(&line).collect::<String>());
        let frames = client.frames_until_pong();
        let refusal = Frame::Line("-ERR 'maximum subscriptions exceeded'".into());
        assert!(frames.iter().all(|frame| *frame == refusal), "{frames:?}");
        !frames.is_empty()
    };
    (0..900_000).step_by(200).find(is_refused).expect("a refusal")
}

#[test]
fn a_crowd_of_stalled_clients_and_their_sockets_fit_the_limit() {
    const LIMIT: usize = 128 << 20;
    let Some(server) = limited(LIMIT, 800, &[]) else { return };
    let subscriber = |_| {
        let mut client = server.connect();
        SockRef::from(client.stream()).set_recv_buffer_size(64 << 10).unwrap();
        client.subscribe("$LC.loss", "1");
        client.subscribe("a", "2");
        client
    };
    let _stalled: Vec<_> = (0..300).map(subscriber).collect();
    let (mut publisher, mut most) = (server.connect(), 0);
    for _ in 0..40 {
        // A large payload is stored once, and fills the sockets. The small ones fill the pool.
        [50_000, 1500, 1500, 1500].iter().for_each(|&bytes| publisher.publish("a", vec![0; bytes]));
        publisher.expect_nothing();
        most = most.max((server.process.resident_kib() << 10) + unsent_bytes(&server));
    }
    assert!(most < LIMIT / 4 * 3, "{most}");
    assert!(server.process.log().contains("total_buffer="));
    assert!(!hang_up(&server).contains("need a restart"));
}

#[test]
fn a_crowd_of_large_messages_takes_turns_and_a_stalled_one_loses_its_turn() {
    const LIMIT: usize = 128 << 20;
    const COUNT: usize = 200;
    let Some(server) = limited(LIMIT, 100, &[]) else { return };
    let mut subscriber = server.connect();
    subscriber.subscribe("done", "1");
    let message = format!("PUB a 1000000\r\n{}\r\nPUB done 0\r\n\r\n", "x".repeat(1_000_000));
    // This limit has places for two.
    let stalled = [(); 2].map(|()| {
        let mut client = server.connect();
        client.send(&message[..500_000]);
        client
    });
    wait_until("both are read", || server.metric("read_bytes_total") > 1_000_000);
    let crowd: Vec<_> = (0..COUNT).map(|_| server.connect()).collect();
    thread::scope(|scope| {
        for mut stream in crowd.iter().map(Connection::stream) {
            let message = &message;
            scope.spawn(move || stream.write_all(message.as_bytes()).unwrap());
        }
        (0..COUNT).for_each(|_| _ = subscriber.message());
    });
    let peak = server.process.thread_status("VmHWM")[0].trim_end_matches(" kB").parse::<usize>();
    assert!(peak.unwrap() << 10 < LIMIT / 2);
    server.process.logged_after("part of a large message and stalled");
    stalled.into_iter().for_each(|mut client| client.expect("-ERR 'Stale Connection'\r\n"));
}

#[test]
fn subscriptions_of_any_shape_are_refused_within_the_limit_and_their_room_comes_back() {
    const LIMIT: usize = 64 << 20;
    let long = "x".repeat(3000);
    let shapes: [&dyn Fn(usize) -> String; 4] = [
        &|n| format!("SUB a.{n} {n}\r\n"),
        &|n| format!("SUB {n}.{long} {n}\r\n"),
        &|n| format!("SUB a {long} {n}\r\n"),
        &|n| format!("SUB {n}{} {n}\r\n", ".*".repeat(60)),
    ];
    for line in shapes {
        let Some(server) = limited(LIMIT, 800, &[]) else { return };
        assert!(subscribe_until_refused(&mut server.connect(), line) >= 600);
        server.process.logged_after("the memory for patterns is used up");
        assert!(server.process.resident_kib() << 10 < LIMIT / 2);
        wait_until("there is room again", || {
            let mut client = server.connect();
            client.send((0..600).map(line).collect::<String>());
            client.frames_until_pong().is_empty()
        });
    }
}

#[test]
fn the_memory_of_a_storm_of_subscriptions_is_given_back() {
    let shapes: [fn(usize) -> String; 3] = [
        |n| format!("SUB > {n}\r\n"),
        |n| format!("SUB a.{n}.*.b{n} {n}\r\n"),
        |n| format!("SUB a.{} g {n}\r\n", n / 300),
    ];
    let server = Server::start(&[]);
    let mut healthy = server.connect();
    healthy.subscribe("z", "1");
    for (line, unsubscribes) in shapes.into_iter().zip([false, true, false]) {
        let (before, mut client) = (server.process.resident_kib(), server.connect());
        client.send((0..150_000).map(line).collect::<String>());
        client.expect_nothing();
        let taken = server.process.resident_kib() - before;
        assert!(taken > 10 << 10, "{taken} KiB");
        if unsubscribes {
            client.send((0..150_000).map(|n| format!("UNSUB {n}\r\n")).collect::<String>());
        }
        let _kept = unsubscribes.then_some(client);
        wait_until("it is given back", || server.process.resident_kib() < before + taken / 3);
    }
    healthy.publish("z", "ok");
    assert_eq!(healthy.message().line(), "z ok");
}

#[test]
fn subscriptions_are_refused_when_address_space_runs_out() {
    let Some(prlimit) = tool("prlimit") else { return };
    let long = "x".repeat(3000);
    // With a pool of its own choosing, the last server has far less room than its defaults reckon.
    for (limit, flags) in [
        ("--as=2147483648", &[][..]),
        ("--data=268435456", &[]),
        ("--data=1207959552", &["--total-buffer=1GiB"]),
    ] {
        let server = serve_through(Command::new(&prlimit).args([limit, LABELCAST]), flags);
        let (mut healthy, mut greedy) = (server.connect(), server.connect());
        healthy.subscribe("a", "1");
        assert!(subscribe_until_refused(&mut greedy, |n| format!("SUB {n}.{long} {n}\r\n")) > 0);
        server.process.logged_after("the memory for patterns is used up");
        drop(greedy);
        server.wait_for_metric("subscriptions", 1);
        server.connect().publish("a", "ok");
        assert_eq!(healthy.message().line(), "a ok");
    }
}

#[test]
fn a_publisher_of_ever_new_subjects_is_refused_within_the_limit() {
    const LIMIT: usize = 128 << 20;
    let store = tempfile::tempdir().unwrap();
    let flags = ["--store", store.path().to_str().unwrap()];
    let Some(server) = limited(LIMIT, 100, &flags) else { return };
    let mut client = server.connect();
    client.subscribe("answer", "1");
    client.publish("$JS.API.STREAM.CREATE.S answer", r#"{"name":"S","subjects":["s.>"]}"#);
    client.message();
    let refusal = (0..500_000).step_by(1000).find_map(|first| {
        client
            .send((first..first + 999).map(|n| format!("PUB s.{n} 0\r\n\r\n")).collect::<String>());
        client.publish(&format!("s.{} answer", first + 999), "");
        client.message().json().get("error").map(ToString::to_string)
    });
    assert!(refusal.expect("a refusal").contains("max_subject_memory"));
    assert!(server.process.resident_kib() << 10 < LIMIT / 2);
}

#[test]
fn one_core_of_quota_gets_one_thread() {
    let Some(server) = limited(1 << 30, 150, &[]) else { return };
    let names = server.process.thread_status("Name");
    assert_eq!(names.iter().filter(|name| name.starts_with("lc-worker")).count(), 1);
}
