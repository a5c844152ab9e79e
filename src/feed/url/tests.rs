use proptest::prelude::*;

use super::*;
use crate::feed::format::Udp;

#[test]
fn every_option_is_read() {
    let url = "udp://[ff35::1]:5000?name=a%20b&iface=eth0&source=fd00::2&buffer=2MiB\
               &skip=12&split=lines&label=x.{u8:0}";
    let feed: Feed = url.parse().unwrap();
    assert_eq!((feed.to_string().as_str(), feed.name()), (url, "a%20b"));
    assert_eq!(
        feed.framing,
        Framing::Udp(Udp { skip_bytes: 12, split: "lines".parse().unwrap(), ..Udp::PLAIN })
    );
    assert!(feed.builds_labels());
    let endpoint = Endpoint {
        address: "[ff35::1]:5000".parse().unwrap(),
        interface: Some("eth0".into()),
        source: "fd00::2".parse().ok(),
        buffer_bytes: Some(2 << 20),
        is_xdp: false,
    };
    assert_eq!(feed.endpoint(), &endpoint);
}

#[test]
fn the_b_line_shares_the_interface_and_buffer_but_not_the_source() {
    let b_line = |options| {
        let url = format!("mold://232.1.1.1:1?{options}&iface=eth0&source=10.0.0.1&buffer=1KiB");
        let b = url.parse::<Feed>().unwrap().b_endpoint.unwrap();
        (b.interface.unwrap(), b.source, b.buffer_bytes)
    };
    assert_eq!(b_line("b=232.1.1.2:1"), ("eth0".into(), None, Some(1024)));
    assert_eq!(
        b_line("b_source=10.0.1.1&b_iface=eth1&b=232.1.1.1:1"),
        ("eth1".into(), "10.0.1.1".parse().ok(), Some(1024))
    );
}

#[test]
fn a_feed_waits_by_default_only_if_it_can_recover() {
    for (options, milliseconds) in [
        ("", 0),
        ("b=239.1.1.2:1", 50),
        ("rerequest=localhost:2", 50),
        ("rerequest=[::1]:2&gap_wait=2s", 2000),
        ("b=239.1.1.2:1&gap_wait=0", 0),
        ("gap_wait=5ms", 5),
    ] {
        let feed: Feed = format!("mold://239.1.1.1:1?{options}").parse().unwrap();
        assert_eq!(feed.gap_wait().as_millis(), milliseconds, "{options}");
    }
}

#[test]
fn the_name_defaults_to_the_address() {
    assert_eq!("mold://239.1.1.1:5000/?".parse::<Feed>().unwrap().name(), "239.1.1.1:5000");
}

#[test]
fn a_refusal_gives_the_cause_and_the_cure() {
    for (url, words) in [
        ("239.1.1.1:5000", "write SCHEME://ADDRESS:PORT"),
        ("tcp://239.1.1.1:5000", "memx, iextp, mold"),
        ("mold://localhost:5000", "write an IP address"),
        ("mold://239.1.1.1", "a port from 1 to 65535"),
        ("mold://239.1.1.1:0", "a port from 1 to 65535"),
        ("mold://239.1.1.1:1?nmae=a", "the options are name, iface, source, buffer, label"),
        ("udp://239.1.1.1:1?nmae=a", "label, skip, split"),
        ("mold://239.1.1.1:1?name=a&name=a", "\"name\" is given twice"),
        ("mold://239.1.1.1:1?name", "give some text"),
        ("mold://239.1.1.1:1?name=a\nb", "\"a\\nb\""),
        ("mold://239.1.1.1:1?split=lines", "only for udp://"),
        ("mold://127.0.0.1:1?source=127.0.0.1", "only for multicast groups"),
        ("mold://239.1.1.1:1?source=::1", "IPv4 address"),
        ("mold://239.1.1.1:1?source=239.1.1.2", "the sender's own"),
        ("mold://239.1.1.1:1?buffer=0", "such as 8MiB"),
        ("mold://239.1.1.1:1?buffer=1GiB", "below 1GiB"),
        ("mold://239.1.1.1:1?label=a..{u8:0}", "empty segment"),
        ("mold://239.1.1.1:1?b=239.1.1.2", "an IP address and a port"),
        ("mold://239.1.1.1:1?b=239.1.1.1:1", "that is the first line"),
        ("mold://239.1.1.1:1?b_iface=eth0", "only for feeds with a b line"),
        ("mold://239.1.1.1:1?b=127.0.0.1:1&b_source=127.0.0.1", "only for multicast groups"),
        ("mold://239.1.1.1:1?b=[ff15::1]:1&b_source=127.0.0.1", "IPv6 address"),
        ("udp://239.1.1.1:1?b=239.1.1.2:1", "with seq=TYPE:OFFSET"),
        ("iextp://239.1.1.1:1?rerequest=127.0.0.1:2", "only for mold://"),
        ("mold://239.1.1.1:1?rerequest=localhost", "HOST:PORT"),
        ("mold://239.1.1.1:1?rerequest=239.1.1.2:2", "unicast"),
        ("mold://239.1.1.1:1?rerequest=localhost:2&gap_wait=0s", "no reply could come"),
        ("mold://239.1.1.1:1?gap_wait=5", "such as 50ms"),
        ("mold://239.1.1.1:1?gap_wait=61s", "from 0 to 60s"),
        ("mold://239.1.1.1:1?reorder_buffer=64KiB", "from 128KiB to 1GiB"),
        ("udp://239.1.1.1:1?reorder_buffer=1MiB", "with seq=TYPE:OFFSET"),
        ("mold://239.1.1.1:1?max_silence=1ns", "0 for no alarm"),
        ("udp://239.1.1.1:1?skip=-1", "a number of bytes"),
        ("udp://239.1.1.1:1?split=fixed:0", "fixed:BYTES"),
        ("udp://239.1.1.1:1?split=length:u8:0+x", "OFFSET+BYTES"),
        ("udp://239.1.1.1:1?seq=u16", "TYPE:OFFSET:MASK"),
        ("udp://239.1.1.1:1?seq=u8:0:0x05", "side by side"),
        ("udp://239.1.1.1:1?seq=u8:0:0", "side by side"),
        ("udp://239.1.1.1:1?seq=u8:0&seq_counts=bytes", "packets or messages"),
        ("udp://239.1.1.1:1?channel={u8:0}", "with seq=TYPE:OFFSET"),
        ("udp://239.1.1.1:1?seq=u8:0&channel=u8:1", "such as {u16be:113}"),
        ("udp://239.1.1.1:1?seq=u8:0&unsequenced=0", "u32le:4=0"),
        ("udp://239.1.1.1:1?label.1=a&label=b", "type=TYPE:OFFSET"),
        ("udp://239.1.1.1:1?type=u8:0&label.1=a", "every other type"),
        ("udp://239.1.1.1:1?type=u8:0&label.65=a&label.A=b&label=c", "given twice"),
        ("udp://239.1.1.1:1?label=a.{type}", "type=TYPE:OFFSET"),
        ("mold://239.1.1.1:1?label=a.{symbol}", "knows no {id} or {symbol}"),
        ("mold://239.1.1.1:1?symbols=a.csv", "such as itch://"),
        ("itch://239.1.1.1:1?label=a.{talker}", "only for nmea://"),
        ("itch://239.1.1.1:1?type=u8:0", "know their types"),
        ("udp://239.1.1.1:1?type=u8:0&label.300=a&label=b", "cannot hold"),
        ("udp://239.1.1.1:1?label.AB=a&type=ascii:0:1&label=b", "cannot hold"),
        ("cme://239.1.1.1:1?label.book=a", "as in label.46"),
        ("cme://239.1.1.1:1?directory=239.1.1.1:1", "its own lines"),
        ("cme://239.1.1.1:1?seq=u8:0", "only for udp://"),
        ("pitch://239.1.1.1:1?label.zz=a", "two hex digits"),
        ("rtp://239.1.1.1:1?payload_type=128", "from 0 to 127"),
        ("rtp://239.1.1.1:1?directory=239.1.1.2:1", "learn symbols"),
    ] {
        let message = url.parse::<Feed>().unwrap_err().to_string();
        assert!(message.contains(words), "{url}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::feed::seeded())]

    #[test]
    fn no_url_panics_or_puts_control_characters_in_a_message(
        url in "(mold|udp|\\x1b)://127\\.0\\.0\\.1:[0-9\\n]\\?\
                ((name|label|split|buffer|skip|\\n)=([{}:.&é\\n\\x1b]|u8|ascii|[0-9]){0,8}&){0,3}",
    ) {
        match url.parse::<Feed>() {
            Ok(feed) => prop_assert_eq!(feed.to_string(), url),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}

#[test]
fn xdp_is_for_every_line_and_needs_an_interface_and_an_address() {
    let feed = |url: &str| url.parse::<Feed>().map_err(|error| error.to_string());
    let all = feed("cme://239.1.1.1:1?b=239.1.1.2:1&directory=239.1.1.3:1&io=xdp&iface=a").unwrap();
    assert_eq!(all.lines().filter(|(_, line)| line.is_xdp).count(), 3);
    assert!(!feed("mold://239.1.1.1:1?io=socket").unwrap().is_xdp());
    let one_line = feed("mold://239.1.1.1:1?io=xdp&iface=a").unwrap();
    assert_eq!(one_line.gap_wait(), Duration::from_millis(5));
    for (url, cure) in [
        ("udp://239.1.1.1:1?io=xdp", "add iface"),
        ("udp://239.1.1.1:1?io=dpdk&iface=a", "write socket or xdp"),
        ("udp://0.0.0.0:1?io=xdp&iface=a", "the interface's own address"),
    ] {
        assert!(feed(url).unwrap_err().contains(cure), "{url}");
    }
}
