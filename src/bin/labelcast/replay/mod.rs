//! `labelcast replay`: sends one group of a capture to another address.

mod clock;
mod sockets;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use labelcast::tooling::capture::{self, Datagram, Groups};
use labelcast::{Feed, FeedSender};

use self::clock::{ReplayClock, Timing};
use self::sockets::Sockets;
use crate::exit::BadUsage;

/// How often the bar is drawn, and its count brought up to date.
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Send one group of a capture to a feed's address, at its own pace or a chosen rate
///
/// It reads pcap and pcapng, gzipped or not. Payloads go out unchanged, and only to where --to
/// says: never to the capture's own addresses.
#[derive(clap::Args)]
pub struct Args {
    /// The capture, or - for standard input
    file: PathBuf,
    /// Where to send, such as udp://127.0.0.1:5000 or 'mold://239.1.1.1:5000?iface=lo'
    ///
    /// Only the address, iface, b and b_iface matter, so the server's own URL will do.
    #[arg(long, value_name = "URL")]
    to: Feed,
    /// Which of the capture's groups to send [default: its only one]
    #[arg(long, value_name = "ADDRESS:PORT")]
    group: Option<SocketAddr>,
    /// Send only what this host sent to the group
    #[arg(long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
    /// How many times as fast as it was captured, such as 10 or 0.5
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = parse_speed)]
    speed: f64,
    /// Datagrams a second, evenly spaced, or 0 for no limit
    #[arg(long, value_name = "N", conflicts_with = "speed")]
    rate: Option<u32>,
    /// How far multicast travels: 0 is this host, 1 the local network
    #[arg(long, value_name = "HOPS", default_value_t = 1)]
    ttl: u8,
}

pub fn run(args: &Args) -> Result<()> {
    let group = choose_group(args)?;
    let mut sockets = Sockets::open(FeedSender::builder(&args.to).ttl(args.ttl))?;
    let mut clock = ReplayClock::new(args.rate.map_or(Timing::Speed(args.speed), Timing::Rate));
    let mut groups = Groups::default();

    let progress_bar = capture::progress_bar(&args.file, "replaying");
    if !progress_bar.is_hidden() {
        progress_bar.enable_steady_tick(REDRAW_INTERVAL);
    }
    let (began, mut redraw_due, mut sent) = (Instant::now(), Duration::ZERO, 0_u64);
    let summary = capture::read(&args.file, &progress_bar, |datagram| {
        groups.add(&datagram);
        args.check_not_to(datagram.destination)?;
        if datagram.destination != group || !args.is_from_source(&datagram) {
            return Ok(());
        }
        let elapsed = began.elapsed();
        thread::sleep(clock.pause(datagram.time, elapsed));
        sockets.send(&datagram)?;
        sent += 1;
        if elapsed >= redraw_due {
            redraw_due = elapsed + REDRAW_INTERVAL;
            progress_bar.set_message(format!("{sent} sent"));
        }
        Ok(())
    })?;
    drop(progress_bar);

    if sent > 0 {
        let (to, seconds) = (args.to.address(), began.elapsed().as_secs_f64());
        let noun = if sent == 1 { "datagram" } else { "datagrams" };
        let _ = writeln!(io::stderr(), "sent {sent} {noun} of {group} to {to} in {seconds:.3} s");
    }
    summary.conclude()?;
    let source = args.source.map_or_else(String::new, |source| format!(" from {source}"));
    ensure!(sent > 0, "no datagram matches {group}{source}; {}", groups.present());
    Ok(())
}

/// Reads the whole capture first, if that is needed to find its only group, or to be sure that
/// `--to` is none of its own before anything is sent.
fn choose_group(args: &Args) -> Result<SocketAddr> {
    let is_rereadable = capture::is_rereadable(&args.file);
    if let Some(group) = args.group {
        args.check_not_to(group)?;
        if !is_rereadable {
            return Ok(group);
        }
    } else if !is_rereadable {
        bail!(BadUsage(
            "a pipe can be read only once; say which group to send, with --group".into()
        ));
    }
    let mut groups = Groups::default();
    let summary =
        capture::read(&args.file, &capture::progress_bar(&args.file, "reading"), |datagram| {
            groups.add(&datagram);
            Ok(args.check_not_to(datagram.destination)?)
        })?;
    if let Some(group) = args.group {
        return Ok(group);
    }
    match groups.busiest_first()[..] {
        [only] => Ok(only.address),
        [] => summary.conclude().and_then(|()| bail!(groups.present())),
        _ => {
            bail!(BadUsage(format!("say which group to send, with --group; {}", groups.present())))
        }
    }
}

impl Args {
    fn is_from_source(&self, datagram: &Datagram<'_>) -> bool {
        self.source.is_none_or(|source| source == datagram.source.ip())
    }

    fn destinations(&self) -> impl Iterator<Item = (IpAddr, u16)> {
        let lines = [self.to.address()].into_iter().chain(self.to.b_address());
        // What is sent to the unspecified address arrives on loopback.
        lines.map(|to| match to.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST.into(), to.port()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST.into(), to.port()),
            ip => (ip, to.port()),
        })
    }

    /// Whoever listens to the live feed would take old messages for new.
    fn check_not_to(&self, captured: SocketAddr) -> Result<(), BadUsage> {
        if self.destinations().any(|to| to == (captured.ip(), captured.port())) {
            let cure = "give --to another group or port";
            return Err(BadUsage(format!(
                "{captured} is one of the capture's own addresses; {cure}"
            )));
        }
        Ok(())
    }
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed > 0.0);
    speed.ok_or("expected a number above 0, such as 10 or 0.5; for no limit, use --rate 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn none_of_the_captures_own_addresses_is_allowed() {
        for (to, captured, is_allowed) in [
            ("127.0.0.1:5000", "127.0.0.1:5000", false),
            ("0.0.0.0:5000", "127.0.0.1:5000", false),
            ("[::]:5000", "[::1]:5000", false),
            ("[::1]:5001", "[::1]:5000", true),
            ("233.252.0.1:5001", "233.252.0.1:5000", true),
            ("233.252.0.1:5000", "233.252.0.1:5000", false),
            ("192.0.2.1:5000", "192.0.2.1:5000", false),
            ("[::ffff:192.0.2.1]:5000", "192.0.2.1:5000", false),
            ("[ff02::1%1]:5000", "[ff02::1]:5000", false),
            ("127.0.0.1:5000?b=233.252.0.1:5000", "233.252.0.1:5000", false),
        ] {
            let (file, to) = (PathBuf::new(), format!("mold://{to}").parse().unwrap());
            let args = Args { file, to, group: None, source: None, speed: 1.0, rate: None, ttl: 0 };
            let outcome = args.check_not_to(captured.parse().unwrap());
            assert_eq!(outcome.is_ok(), is_allowed, "{}", args.to);
        }
    }
}
