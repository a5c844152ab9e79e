//! Where AF_XDP cannot be had, `serve` and `check` say why, and what to do.

use std::process::Command;

use super::kernel::{attach_passing_program, has_program, restrict};
use super::{GROUP, expect_lines, url, with_xdp};
use crate::common::{Process, labelcast, report_shortfall};
use crate::far_host::{ip, try_script};
use crate::serve;

/// `CAP_NET_ADMIN`, `CAP_NET_RAW`, `CAP_PERFMON` and `CAP_BPF`.
const NEEDED: &[u64] = &[12, 13, 38, 39];

fn command(verb: &str, urls: &[&str]) -> Command {
    let mut command = labelcast();
    command
        .args([verb, "--listen=127.0.0.1:0"])
        .args(urls.iter().map(|url| format!("--feed={url}")));
    command
}

/// Whether `check` passes, and what it says.
fn check(urls: &[&str], prepare: impl Fn(&mut Command)) -> (bool, String) {
    let mut command = command("check", urls);
    prepare(&mut command);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Returns whether `check` passes all the same.
#[track_caller]
fn expect_refusal(urls: &[&str], prepare: impl Fn(&mut Command), texts: [&str; 2]) -> bool {
    let mut command = command("serve", urls);
    prepare(&mut command);
    let mut process = Process::spawn(&mut command);
    assert!(!process.wait().success());
    let (passes, said) = check(urls, prepare);
    for said in [process.log(), said] {
        assert!(texts.iter().all(|text| said.contains(text)), "{said}");
    }
    passes
}

#[test]
fn another_program_or_another_server_keeps_the_interface() {
    with_xdp(|far| {
        far.connect(0, "");
        let feed = url("udp", GROUP, "");
        let (passes, said) = check(&[&feed], |_| {});
        assert!(passes && !said.contains("xdp") && !has_program("near0"), "{said}");

        let texts = ["near0 already has an XDP program", "stop its owner"];
        let program = attach_passing_program("near0");
        assert!(expect_refusal(&[&feed], |_| {}, texts));
        drop(program);

        let (_server, mut client) = serve(&[&feed]);
        assert!(expect_refusal(&[&feed], |_| {}, texts));
        far.socket(0, "10.77.0.2").send_to(b"a 1", GROUP).unwrap();
        expect_lines(&mut client, &["a 1"]);
    });
}

#[test]
fn missing_privileges_are_named_and_those_named_are_enough() {
    with_xdp(|far| {
        far.connect(0, "");
        let feed = url("udp", GROUP, "");
        let few = |command: &mut Command| restrict(command, &NEEDED[1..3], 1 << 20);
        assert!(!expect_refusal(&[&feed], few, ["lacks CAP_BPF, CAP_NET_ADMIN", "setcap"]));
        let little = |command: &mut Command| restrict(command, NEEDED, 1 << 20);
        assert!(!expect_refusal(&[&feed], little, ["cannot lock 20480 KiB", "CAP_IPC_LOCK"]));
        assert!(!has_program("near0"));

        let mut command = command("serve", &[&feed]);
        restrict(&mut command, &[12, 13, 14, 38, 39], 0);
        let process = Process::spawn(&mut command);
        process.logged_after("listening address=");
        assert!(process.log().contains("native=true"));
    });
}

#[test]
fn a_line_that_would_starve_another_is_refused() {
    with_xdp(|far| {
        far.connect(0, "");
        let feed = url("udp", GROUP, "");
        let texts = ["away from feed \"g\"", "give both io=xdp and the same source"];
        for other in ["", "&io=xdp&source=10.77.0.2"] {
            let other = format!("udp://{GROUP}?name=g&iface=10.77.0.1{other}");
            assert!(!expect_refusal(&[&feed, &other], |_| {}, texts));
        }
    });
}

#[test]
fn a_line_that_would_starve_an_interface_above_its_own_is_refused() {
    with_xdp(|far| {
        far.connect(0, "");
        let feed = url("udp", GROUP, "");
        ip("link add link near0 name twin type macvlan\nlink set twin up");
        let other = format!("udp://{GROUP}?name=g&iface=twin");
        let texts = ["away from feed \"g\"", "give both the same iface"];
        assert!(!expect_refusal(&[&feed, &other], |_| {}, texts));

        ip("link del twin\nlink add br0 type bridge\nlink set near0 master br0");
        assert!(!expect_refusal(&[&feed], |_| {}, ["near0 is a port of br0", "set iface to br0"]));
    });
}

#[test]
fn two_feeds_cannot_have_one_unicast_address() {
    with_xdp(|far| {
        far.connect(0, "");
        let [f, g] = ["name=f", "name=g"].map(|name| url("udp", "10.77.0.1:5000", name));
        assert!(!expect_refusal(&[&f, &g], |_| {}, ["10.77.0.1:5000", "\"g\""]));
    });
}

#[test]
fn an_interface_without_ethernet_is_refused() {
    with_xdp(|_| {
        if try_script("ip -batch", "tuntap add near0 mode tun").is_err() {
            return report_shortfall("skipped, since it needs /dev/net/tun");
        }
        ip("link set near0 up");
        let texts = ["near0 is not Ethernet", "remove io=xdp"];
        assert!(!expect_refusal(&[&url("udp", GROUP, "")], |_| {}, texts));
    });
}

#[test]
fn a_shifted_clock_is_refused() {
    with_xdp(|far| {
        far.connect(0, "");
        let shifted = |program: &str| {
            let mut command = Command::new("unshare");
            command.args(["--time", "--monotonic=1000", "--fork", "--kill-child", program]);
            command
        };
        if !shifted("true").output().is_ok_and(|output| output.status.success()) {
            return report_shortfall("skipped, since it needs time namespaces");
        }
        let mut command = shifted(env!("CARGO_BIN_EXE_labelcast"));
        command.args(["serve", "--listen=127.0.0.1:0", "--feed", &url("udp", GROUP, "")]);
        let mut process = Process::spawn(&mut command);
        assert!(!process.wait().success());
        assert!(process.log().contains("run it outside its time namespace"));
    });
}
