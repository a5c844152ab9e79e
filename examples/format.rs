//! Adds a feed format. The engine then merges its lines, reports its gaps and labels it by symbol.
//!
//! A packet has its first message's number (u32) and a count (u8). A message has its length (u8),
//! its type (a letter) and an instrument (u16). One of type `D` goes on with that one's symbol.

use std::error::Error;
use std::net::UdpSocket;
use std::time::Duration;

use labelcast::format::{Delivery, Description, Format, Malformed, Packet, Sequencing, Split};
use labelcast::{Config, Engine, Event, Feed, LossCause};

struct Acme {
    split: Split,
}

impl Format for Acme {
    fn sequencing(&self) -> Sequencing {
        Sequencing::messages(0..=u32::MAX.into())
    }

    fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
        let &[number @ .., count] = datagram.first_chunk::<5>().ok_or(Malformed::ShortHeader)?;
        Packet::new(datagram, 5, self.split)?
            .numbered(u32::from_be_bytes(number).into(), count.into())
    }

    fn message(&mut self, message: &[u8], delivery: &mut Delivery<'_>) -> Result<(), Malformed> {
        let &[_, kind, high, low, ref rest @ ..] = message else {
            return Err(Malformed::ShortMessage);
        };
        let id = u16::from_be_bytes([high, low]).into();
        if kind == b'D' {
            delivery.learn(id, rest);
        }
        delivery.deliver(Description::new().type_text(&[kind]).id(id));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // A group, with b= for its second line, goes in the same place as this unicast address.
    let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
    let split = "length:u8:0".parse()?;
    let feed = Feed::with_format(&format!("acme://{address}"), move || Acme { split })?;
    let engine = Engine::start(Config::new().feed(feed))?;
    let mut subscriber = engine.subscriber()?;
    subscriber.add("", ["acme.>"])?;

    let sender = UdpSocket::bind("127.0.0.1:0")?;
    sender.send_to(b"\0\0\0\x01\x02\x09D\0\x07WHEAT\x04T\0\x07", address)?;
    sender.send_to(b"\0\0\0\x04\x01\x04T\0\x08", address)?;

    for _ in 0..4 {
        match subscriber.recv_timeout(Duration::from_secs(10))?.ok_or("nothing came")? {
            Event::Message(message) => println!("{}", message.label()),
            Event::Loss(loss) if loss.cause() == LossCause::Gap => {
                println!(
                    "lost {} from {}",
                    loss.messages().unwrap_or(0),
                    loss.first().unwrap_or(0)
                );
            }
            _ => {}
        }
    }
    Ok(())
}
