//! Sends a sample's datagrams to a real server, by means other than `replay`.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddrV4;
use std::path::Path;

use etherparse::defrag::IpDefragPool;
use etherparse::{SlicedPacket, UdpSlice};
use flate2::read::GzDecoder;
use pcap_file::pcap::PcapReader;

use crate::common::{Delivery, Group, Network, Server};
use crate::run::Labels;

/// The smallest usual socket buffer holds this much, counting a datagram as at least 1 KiB.
const BURST_BYTES: usize = 48 << 10;

/// What was sent to one group in a pcap file of Ethernet and IPv4.
pub fn payloads(path: &Path, group: &str) -> Vec<Vec<u8>> {
    let (file, group) = (File::open(path).unwrap(), group.parse::<SocketAddrV4>().unwrap());
    let is_gzipped = path.extension().is_some_and(|extension| extension == "gz");
    let bytes: Box<dyn Read> =
        if is_gzipped { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
    let mut fragments = IpDefragPool::<(), ()>::new();
    let payload = |frame: pcap_file::pcap::PcapPacket<'_>| {
        let packet = SlicedPacket::from_ethernet(frame.data()).unwrap();
        let ip = packet.net.as_ref()?.ipv4_ref()?;
        let bytes = match ip.is_payload_fragmented() {
            true => fragments.process_sliced_packet(&packet, (), ()).unwrap()?.payload,
            false => ip.payload().payload.to_vec(),
        };
        let udp = UdpSlice::from_slice(&bytes).unwrap();
        let to = SocketAddrV4::new(ip.header().destination_addr(), udp.destination_port());
        (to == group).then(|| udp.payload().to_vec())
    };
    // A file may end in the middle of a frame.
    PcapReader::new(bytes).unwrap().into_iter().map_while(Result::ok).filter_map(payload).collect()
}

/// Never sends more at a time than the server's socket can hold.
pub fn send_all(server: &Server, group: &Group, datagrams: &[impl AsRef<[u8]>]) {
    let mut unread_bytes = 0;
    for (sent, datagram) in (1..).zip(datagrams) {
        group.send(datagram);
        unread_bytes += datagram.as_ref().len().max(1 << 10);
        if unread_bytes >= BURST_BYTES || sent == datagrams.len() {
            server.wait_for_metric("feed_datagrams_total", sent as u64);
            unread_bytes = 0;
        }
    }
}

/// What a client got of a feed.
pub struct Heard {
    pub server: Server,
    pub messages: Vec<Delivery>,
    pub notices: Vec<Delivery>,
}

impl Heard {
    /// Expects exactly `count` messages.
    pub fn of(
        network: &mut Network,
        scheme: &str,
        options: &str,
        datagrams: &[Vec<u8>],
        count: u64,
    ) -> Self {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url(scheme, options)]);
        let mut client = server.connect();
        client.subscribe(">", "1");
        client.subscribe("$LC.loss", "2");
        send_all(&server, &group, datagrams);
        server.wait_for_metric("feed_messages_total", count);

        let mut all: Vec<_> = (0..count).map(|_| client.message()).collect();
        all.extend((0..server.metric("feed_gaps_total")).map(|_| client.message()));
        let (notices, messages) = all.into_iter().partition(|it| it.subject == "$LC.loss");
        Self { server, messages, notices }
    }

    pub fn labels(&self) -> Labels {
        let mut labels = Labels::new();
        self.messages.iter().for_each(|it| *labels.entry(it.subject.clone()).or_default() += 1);
        labels
    }
}
