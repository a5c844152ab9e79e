//! Large datagrams, and many at once.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::common::{
    Process, Server, Threads, labelcast, mold, report_shortfall, wait_until, with_network,
};
use crate::{expect_numbered, listen, numbered, serve};

#[test]
fn large_datagrams_are_whole_even_after_waiting_for_a_hole() {
    with_network(|network| {
        let group = network.group();
        let (_server, mut client) = serve(&[group.url("mold", "label=big&gap_wait=60s")]);
        let mut rng = fastrand::Rng::with_seed(1);
        let payloads = [17_160, 65_507, 17_160, 65_507].map(|datagram_bytes| {
            (mold::packet("S", 1, &[""]).len()..datagram_bytes)
                .map(|_| rng.u8(..))
                .collect::<Vec<_>>()
        });
        for index in [0, 3, 2, 1] {
            group.send(mold::packet("S", index as u64 + 1, &[&payloads[index]]));
        }
        payloads.iter().for_each(|payload| assert!(client.message().payload == *payload));
    });
}

#[test]
fn a_burst_after_idleness_loses_nothing_with_the_default_settings() {
    with_network(|network| {
        let group = network.group();
        let (server, mut client) = serve(&[group.url("mold", "")]);
        if server.metric("feed_buffer_bytes") < 8 << 20 {
            return report_shortfall("skipped, since net.core.rmem_max is below 8MiB");
        }
        let message = |number: u64| format!("m {number:098}");
        (1..=10_000).for_each(|number| group.send(mold::packet("S", number, &[message(number)])));
        (1..=10_000).for_each(|number| assert_eq!(client.message().line(), message(number)));
    });
}

/// Each burst fits in the client's socket, so it does not matter how soon the client reads.
#[test]
fn a_datagram_or_a_filled_hole_may_bring_more_than_a_clients_buffer() {
    with_network(|network| {
        let group = network.group();
        let flags = ["--client-buffer=16KiB", "--feed", &group.url("mold", "gap_wait=60s")];
        let server = Server::start_on(Threads::Shared, &flags);
        let mut client = listen(&server);
        group.send(numbered(1..=2000));
        expect_numbered(&mut client, 1..=2000);

        (2002..4002).step_by(100).for_each(|first| group.send(numbered(first..=first + 99)));
        group.send(numbered(2001..=2001));
        expect_numbered(&mut client, 2001..=4001);
    });
}

/// A server that may not exceed `net.core.rmem_max`, even if the test may.
#[allow(unsafe_code)]
fn serve_without_privilege(url: &str) -> Server {
    const CAP_NET_ADMIN: libc::c_ulong = 12;
    let mut command = labelcast();
    command.args(["serve", "--listen=127.0.0.1:0", "--monitor=127.0.0.1:0", "--feed", url]);
    // SAFETY: the closure makes one system call, which takes no pointers.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_NET_ADMIN);
            Ok(())
        })
    };
    let process = Process::spawn(&mut command);
    let address = process.logged_after("listening address=").parse().unwrap();
    let monitor = process.logged_after("monitoring address=").parse().unwrap();
    Server { process, address, monitor }
}

#[test]
fn a_capped_buffer_is_warned_of_and_what_overflows_it_is_counted() {
    with_network(|network| {
        let limit = fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap_or_default();
        let Some(limit) = limit.trim().parse::<u64>().ok().filter(|&limit| limit <= 128 << 20)
        else {
            return report_shortfall("skipped, since net.core.rmem_max is unknown or above 128MiB");
        };
        let group = network.group();
        let server = serve_without_privilege(&group.url("udp", "label=x&buffer=256MiB"));
        assert_eq!(server.process.logged_after("granted_bytes="), limit.to_string());

        let sent = 3 * limit / 30_000;
        server.process.pause();
        (0..sent).for_each(|_| group.send([0; 30_000]));
        server.process.signal(libc::SIGCONT);
        let dropped = || server.metric("feed_kernel_drops_total");
        wait_until("all is accounted for", || {
            server.metric("feed_datagrams_total") + dropped() == sent
        });
        assert!(dropped() > 0);
        server.process.logged_after("overflowed its socket");
    });
}

#[test]
fn an_overflow_is_logged_even_if_the_other_line_makes_it_good() {
    with_network(|network| {
        let (a, b) = (network.group(), network.group());
        let options = format!("b={}&buffer=16KiB&gap_wait=60s", b.address());
        let (server, mut client) = serve(&[a.url("mold", &options)]);
        server.process.pause();
        (1..=500).for_each(|number| a.send(numbered(number..=number)));
        b.send(numbered(1..=500));
        server.process.signal(libc::SIGCONT);
        expect_numbered(&mut client, 1..=500);
        server.process.logged_after("overflowed its socket");
        assert_eq!(server.metric("feed_gaps_total"), 0);
    });
}

#[test]
fn gaps_that_add_up_past_every_counter_leave_the_server_running() {
    with_network(|network| {
        let group = network.group();
        let (server, mut client) = serve(&[group.url("mold", "")]);
        for round in 1..=3 {
            let session = format!("S{round}");
            group.send(mold::packet(&session, 1, &["m 1"]));
            // It takes two packets to make so long a gap credible.
            group.send(mold::heartbeat(&session, u64::MAX - 1));
            group.send(mold::heartbeat(&session, u64::MAX));
            server.wait_for_metric("feed_gaps_total", round);
            while client.message().subject != "m" {}
            assert_eq!(client.message().json()["messages"], u64::MAX - 2);
            // A new subscription needs the thread that logs gaps.
            listen(&server);
        }
    });
}
