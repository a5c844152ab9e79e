//! A line takes only the frames that its interface would get.

use std::io::{self, Write};

use super::wire::{Wire, frame, tagged};
use super::{GROUP, expect_lines, expect_paths, kernel, url, with_xdp};
use crate::common::{report_shortfall, wait_until};
use crate::far_host::{ip, try_script};
use crate::serve;

#[test]
fn a_frame_of_another_vlan_or_for_another_station_is_not_taken() {
    with_xdp(|far| {
        far.connect(0, "address 02:00:00:00:00:01");
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        let wire = Wire::new(far, "far0");
        let to_station =
            |last: u8, text| [&[2, 0, 0, 0, 0, last], &frame(GROUP, text)[6..]].concat();
        wire.send(&tagged(frame(GROUP, "a vlan"), &[(0x8100, 7)]));
        wire.send(&tagged(frame(GROUP, "a qinq"), &[(0x88a8, 7), (0x8100, 8)]));
        wire.send(&to_station(9, "a stranger"));
        wire.send(&to_station(1, "a own"));
        wire.send(&tagged(frame(GROUP, "a priority"), &[(0x8100, 0xa000)]));
        expect_lines(&mut client, &["a own", "a priority"]);
        expect_paths(&server, 2, 0);
    });
}

/// A bridge forwards a tag beside its frame, as a VLAN interface sends it, and veth leaves it there.
#[test]
fn a_tag_that_is_not_in_the_frame_counts_too() {
    with_xdp(|far| {
        far.connect(0, "");
        let bridge = "link add br0 type bridge mcast_snooping 0\n\
            link add in0 type veth peer name in1\nlink set in1 master br0\n\
            link set far0 master br0\nlink set in0 up\nlink set in1 up\nlink set br0 up";
        if !kernel::veth_gives_tags() || far.run(|| try_script("ip -batch", bridge)).is_err() {
            return report_shortfall("skipped, since it needs bridges and Linux 6.8");
        }
        let (server, mut client) = serve(&[url("udp", GROUP, "")]);
        let wire = Wire::new(far, "in0");
        wait_until("the bridge forwards", || {
            wire.send(&frame(GROUP, "a probe"));
            server.metric("feed_datagrams_total") > 0
        });
        wire.send(&tagged(frame(GROUP, "a vlan"), &[(0x8100, 7)]));
        wire.send(&tagged(frame(GROUP, "a priority"), &[(0x8100, 0xa000)]));
        let mut lines = std::iter::repeat_with(|| client.message().line());
        assert_eq!(lines.find(|line| line != "a probe").unwrap(), "a priority");
    });
}

#[test]
fn a_vlan_interface_gets_its_own_frames_only() {
    with_xdp(|far| {
        far.connect(0, "");
        let vlans = "link add link near0 name outer up type vlan protocol 802.1ad id 7\n\
            link add link outer name inner up type vlan id 8";
        // Not a shortfall: the library's own tests cover the tags on any kernel.
        if try_script("ip -batch", vlans).is_err() {
            _ = io::stderr().write_all(b"note: skipped a test, since there are no VLANs\n");
            return;
        }
        if !kernel::veth_gives_tags() {
            kernel::keep_tags_in_frames("near0");
            far.run(|| kernel::keep_tags_in_frames("far0"));
        }
        let feed = |name| format!("udp://{GROUP}?iface={name}&io=xdp&name={name}&label={name}");
        let (server, mut client) = serve(&["near0", "outer", "inner"].map(feed));
        let wire = Wire::new(far, "far0");
        wire.send(&tagged(frame(GROUP, "0"), &[(0x88a8, 7), (0x8100, 9)]));
        wire.send(&tagged(frame(GROUP, "1"), &[(0x88a8, 7), (0x8100, 8)]));
        wire.send(&tagged(frame(GROUP, "2"), &[(0x88a8, 7)]));
        wire.send(&frame(GROUP, "3"));
        expect_lines(&mut client, &["inner 1", "outer 2", "near0 3"]);

        far.run(move || ip(&vlans.replace("near0", "far0")));
        for name in ["inner", "outer"] {
            Wire::new(far, name).send(&frame(GROUP, "4"));
            expect_lines(&mut client, &[&format!("{name} 4")]);
        }
        expect_paths(&server, 5, 0);
    });
}
