//! The library's public interface.

mod crowd;
mod last_values;
mod lifecycle;
mod matcher;
mod publisher;
mod subscriber;

use labelcast::{Config, Engine, Event, Publisher, Subscriber};

fn start(config: Config) -> (Engine, Publisher, Subscriber) {
    let engine = Engine::start(config).unwrap();
    let (publisher, subscriber) = (engine.publisher().unwrap(), engine.subscriber().unwrap());
    (engine, publisher, subscriber)
}

fn listening() -> Config {
    Config::new().listen("127.0.0.1:0".parse().unwrap())
}

/// A message's label and payload, or a loss's JSON.
fn describe(event: Event<'_>) -> String {
    match event {
        Event::Message(message) => {
            format!("{} {}", message.label(), message.payload().escape_ascii())
        }
        Event::Loss(loss) => loss.to_string(),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn next(subscriber: &mut Subscriber) -> String {
    describe(subscriber.recv_timeout(crate::common::PATIENCE).unwrap().expect("an event in time"))
}

/// Checked by the compiler.
const _: () = {
    use labelcast::*;

    const fn crosses_threads<T: Send + Sync + std::fmt::Debug + 'static>() {}
    const fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
    const fn moves<T: Send + std::fmt::Debug + 'static>() {}

    crosses_threads::<(Config, Engine, Subscriber, Feed, Label, Pattern, Matcher<u8>, MatchKey)>();
    crosses_threads::<(Event<'static>, Message<'static>, Loss, LossCause, Idle)>();
    crosses_threads::<(Settings, Mount, User, Tls, Finding, FeedSenderBuilder, remote::Endpoint)>();
    moves::<(Publisher, FeedSender, FeedDecoder)>();
    moves::<(remote::Client, remote::Streams, remote::Durable)>();
    is_error::<remote::Error>();
    is_error::<remote::StreamError>();
    is_error::<remote::EndpointError>();
    is_error::<MountError>();
    is_error::<Error>();
    is_error::<FeedError>();
    is_error::<FeedSendError>();
    is_error::<LabelError>();
    is_error::<PatternError>();
    is_error::<MatcherFull>();
};
