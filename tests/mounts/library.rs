//! Mounts in an embedded engine.

use labelcast::{Config, Engine, Event, LossCause, Mount};

use crate::common::{PATIENCE, unused_address, wait_until};
use crate::kit::*;

#[test]
fn a_subscriber_in_the_process_draws_messages_up_and_hears_of_an_outage() {
    let mut below = serve(&[&format!("--listen={}", unused_address())]);
    let mount = Mount::new("site".parse().unwrap(), below.address.into()).unwrap();
    let engine = Engine::start(Config::new().mount(mount)).unwrap();
    let mut subscriber = engine.subscriber().unwrap();
    subscriber.add("", ["site.x"]).unwrap();
    wait_until("a message has come up", || {
        publish_all(below.address, "x");
        let event = subscriber.try_recv().unwrap();
        matches!(event, Some(Event::Message(message)) if message.label() == "site.x")
    });

    below.stop(libc::SIGTERM);
    loop {
        if let Event::Loss(loss) = subscriber.recv_timeout(PATIENCE).unwrap().unwrap() {
            break assert_eq!((loss.cause(), loss.mount()), (LossCause::Outage, Some("site")));
        }
    }
}
