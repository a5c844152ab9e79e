//! MoldUDP64 packets, built without the code under test.

/// `first` is the number of the first message. With no messages it is a heartbeat.
pub fn packet(session: &str, first: u64, messages: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut packet = format!("{session:<10}").into_bytes();
    packet.extend(first.to_be_bytes());
    packet.extend(u16::try_from(messages.len()).unwrap().to_be_bytes());
    for message in messages.iter().map(AsRef::as_ref) {
        packet.extend(u16::try_from(message.len()).unwrap().to_be_bytes());
        packet.extend(message);
    }
    packet
}

pub fn heartbeat(session: &str, next: u64) -> Vec<u8> {
    packet(session, next, &[""; 0])
}
