//! Two sites under one broker, and one filter that brings up every site's alarms.
//!
//!     cargo run --example mounts

use std::error::Error;
use std::time::Duration;

use labelcast::{Config, Engine, Event, Label, Mount, Pattern};

const ALARMS: &str = r#"{"path":"site","method":"chng","property":"alarm"}"#;

fn main() -> Result<(), Box<dyn Error>> {
    // Each site would be a process of its own: labelcast serve --listen ADDRESS
    let site = || Engine::start(Config::new().listen(([127, 0, 0, 1], 0).into()));
    let sites = [("site.ny", site()?, "pump 1"), ("site.ldn", site()?, "hall/door")];

    let mut config = Config::new();
    for (prefix, engine, _) in &sites {
        let address = engine.client_address().ok_or("it has no listener")?;
        let mount: Mount = format!("{prefix}=nats://{address}").parse()?;
        for remainder in Pattern::parse(ALARMS)?.split(mount.prefix()) {
            println!("{prefix} is asked for {remainder}");
        }
        config = config.mount(mount);
    }
    let top = Engine::start(config)?;
    let mut subscriber = top.subscriber()?;
    subscriber.add("alarms", [ALARMS])?;

    for (prefix, engine, device) in &sites {
        let mut publisher = engine.publisher()?;
        let temperature = Label::signal(&format!("{device}/temperature"), "chng")?;
        let alarm = Label::signal(&format!("{device}/alarm"), "chng")?;
        // A mount subscribes below shortly after the answer here, so the device repeats itself.
        loop {
            publisher.publish(temperature.as_str(), b"71")?; // This never leaves the site.
            publisher.publish(alarm.as_str(), b"on")?;
            match subscriber.recv_timeout(Duration::from_millis(100))? {
                Some(Event::Message(message)) if message.label().starts_with(prefix) => {
                    break println!("{} {}", message.label(), message.payload().escape_ascii());
                }
                Some(Event::Loss(loss)) => println!("lost: {loss}"),
                _ => {}
            }
        }
    }
    Ok(())
}
