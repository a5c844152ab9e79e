//! An engine inside a program, with a feed, a subscriber and a publisher.
//!
//!     cargo run --example embed

use std::error::Error;
use std::net::UdpSocket;
use std::time::Duration;

use labelcast::{Config, Engine, Event, Feed, FeedSender, Subscriber};

fn main() -> Result<(), Box<dyn Error>> {
    // A real feed has a fixed group and port, such as mold://239.1.1.1:5000?iface=eth1.
    let free_address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
    let feed: Feed = format!("mold://{free_address}?name=prices").parse()?;
    let engine = Engine::start(Config::new().feed(feed.clone()))?;

    let mut subscriber = engine.subscriber()?;
    subscriber.add("watchlist", ["px.AAPL", "px.N*"])?;
    subscriber.add("alarms", ["**.alarm"])?;

    let mut sender = FeedSender::open(&feed)?;
    sender.queue("px.AAPL", "187.25")?;
    sender.queue("px.MSFT", "402.10")?; // No pattern matches this one.
    sender.queue("px.NVDA", "131.02")?;
    sender.flush()?;
    print_next(&mut subscriber)?;
    print_next(&mut subscriber)?;

    engine.publisher()?.publish("plant.pump.alarm", b"on")?;
    print_next(&mut subscriber)?;

    engine.stop()?;
    Ok(())
}

fn print_next(subscriber: &mut Subscriber) -> Result<(), Box<dyn Error>> {
    match subscriber.recv_timeout(Duration::from_secs(10))?.ok_or("nothing came")? {
        Event::Message(message) => {
            println!("{} {}", message.label(), message.payload().escape_ascii())
        }
        Event::Loss(loss) => println!("lost: {loss}"),
        _ => {}
    }
    Ok(())
}
