//! Makes each thread of an engine panic, and looks at what is left.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::remote::Client;
use crate::supervisor::Phase;
use crate::supervisor::tripwire::DOOMED;
use crate::sys::loopback::unused_address;
use crate::{Config, Engine, Error, Event, Feed, FeedSendError, FeedSender};

const PATIENCE: Duration = Duration::from_secs(60);
const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

/// What an engine with every kind of thread needs around it.
struct Site {
    /// Stands for a sub-broker and for a hub, and never answers.
    peer: TcpListener,
    #[cfg(feature = "streams")]
    store: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        Self {
            peer: TcpListener::bind(ANY_PORT).unwrap(),
            #[cfg(feature = "streams")]
            store: tempfile::tempdir().unwrap(),
        }
    }

    fn config(&self) -> Config {
        let peer = self.peer.local_addr().unwrap();
        let config = Config::new()
            .listen(unused_address())
            .monitor(unused_address())
            .leaf_listen(unused_address())
            .leaf(format!("localhost:{}", peer.port()).parse().unwrap())
            .mount(format!("below=nats://{peer}").parse().unwrap())
            .feed(format!("udp://{}", unused_address()).parse().unwrap());
        #[cfg(feature = "streams")]
        let config = config.store(self.store.path());
        config
    }
}

#[track_caller]
fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
fn assert_blames<T: std::fmt::Debug>(outcome: Result<T, Error>, thread: &str) {
    match outcome {
        Err(Error::Panicked(panic)) => {
            assert_eq!((panic.thread(), panic.message()), (thread, "tripped"))
        }
        other => panic!("after a panic in {thread}: {other:?}"),
    }
}

fn health_page(monitor: SocketAddr) -> std::io::Result<String> {
    let (mut stream, mut page) = (TcpStream::connect(monitor)?, String::new());
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page).map(|_| page)
}

/// `provoke` has the doomed thread take another turn.
fn panic_while_serving(doomed: &'static str, provoke: impl FnOnce(&Engine, Config)) {
    let site = Site::new();
    let config = site.config();
    let engine = Engine::start(config.clone()).unwrap();
    let (port, monitor) = (engine.client_address().unwrap(), engine.monitor_address().unwrap());
    let mut client = Client::connect(&port.into(), "test").unwrap();
    let mut publisher = engine.publisher().unwrap();
    let [mut behind, mut sleeping, mut awaiting] = [(); 3].map(|()| engine.subscriber().unwrap());
    // Not scoped, so that a call that never returns fails the test.
    let waiting = [
        thread::spawn(move || sleeping.recv_timeout(Duration::MAX).map(drop)),
        thread::spawn(move || futures::executor::block_on(awaiting.recv()).map(drop)),
    ];
    behind.add("", ["a"]).unwrap();
    publisher.publish("a", b"queued").unwrap();
    assert!(health_page(monitor).unwrap().contains("200 OK"));

    engine.shared.supervisor.doom(doomed);
    provoke(&engine, config.clone());
    for thread in waiting {
        wait_for(|| thread.is_finished().then_some(()));
        assert_blames(thread.join().unwrap(), doomed);
    }

    assert_blames(engine.health(), doomed);
    assert!(matches!(behind.try_recv(), Ok(Some(Event::Message(_)))));
    assert_blames(behind.try_recv(), doomed);
    assert_blames(publisher.publish("a", b""), doomed);
    assert_blames(engine.reload(config), doomed);
    assert_blames(wait_for(|| Some(behind.add("", ["b"])).filter(Result::is_err)), doomed);
    wait_for(|| client.receive().err());
    for port in [port, engine.leaf_address().unwrap()] {
        wait_for(|| TcpStream::connect(port).err());
    }
    match health_page(monitor) {
        Ok(page) => assert!(page.contains("503") && page.contains(doomed), "{page}"),
        Err(error) => {
            assert_eq!((doomed, error.kind()), ("lc-monitor", ErrorKind::ConnectionRefused))
        }
    }
    assert_blames(engine.stop(), doomed);
    Engine::start(site.config().listen(port)).unwrap().stop().unwrap();
}

#[test]
fn a_panic_in_any_agent_stops_the_engine_and_tells_everyone() {
    let agents = [
        "lc-receiver-0",
        "lc-worker-0",
        "lc-control",
        "lc-tasks",
        "lc-slow-path",
        "lc-gate",
        "lc-monitor",
        "lc-links",
        "lc-mounts",
        #[cfg(feature = "streams")]
        "lc-store",
    ];
    thread::scope(|scope| {
        for name in agents {
            scope.spawn(|| {
                panic_while_serving(name, |engine, _| {
                    engine.shared.supervisor.enter(Phase::Running)
                })
            });
        }
    });
    panic_while_serving("lc-feeds", |engine, config| _ = engine.reload(config));
}

/// Mailboxes and the supervisor's observers are closures, in which a reference cycle could hide.
#[test]
fn an_engine_frees_its_rings_whether_it_stops_or_panics() {
    for doomed in [None, Some("lc-control"), Some("lc-worker-0"), Some("lc-mounts")] {
        let site = Site::new();
        let engine = Engine::start(site.config()).unwrap();
        let fabric = Arc::downgrade(&engine.shared.routing.fabric);
        let _client = Client::connect(&engine.client_address().unwrap().into(), "test").unwrap();
        let handles = (engine.subscriber().unwrap(), engine.publisher().unwrap());
        if let Some(name) = doomed {
            engine.shared.supervisor.doom(name);
            engine.shared.supervisor.enter(Phase::Running);
            wait_for(|| engine.health().err());
        }
        drop(engine);
        drop(handles);
        assert_eq!(fabric.strong_count(), 0, "after a panic in {doomed:?}");
    }
}

#[test]
fn a_call_that_waits_for_the_control_thread_learns_of_its_panic() {
    let engine = Engine::start(Config::new()).unwrap();
    engine.shared.supervisor.doom("lc-control");
    assert_blames(wait_for(|| Some(engine.subscriber()).filter(Result::is_err)), "lc-control");
}

#[test]
fn a_panic_in_a_helper_or_at_the_start_is_reported() {
    let names = [
        "lc-passwords",
        "lc-resolver",
        "lc-mount-dial",
        "lc-control",
        #[cfg(feature = "streams")]
        "lc-sync-2",
        #[cfg(feature = "streams")]
        "lc-compact",
    ];
    let start_without = |name| {
        let site = Site::new();
        DOOMED.set(Some(name));
        let outcome = Engine::start(site.config()).and_then(|engine| {
            let waited = engine.subscriber()?.recv_timeout(PATIENCE).map(drop);
            assert_blames(engine.stop(), name);
            waited
        });
        assert_blames(outcome, name);
    };
    thread::scope(|scope| names.map(|name| _ = scope.spawn(move || start_without(name))));
}

#[test]
fn a_panic_while_publishing_stops_the_engine() {
    let engine = Engine::start(Config::new()).unwrap();
    let mut publisher = engine.publisher().unwrap();
    engine.shared.supervisor.doom("caller");
    let caller = thread::Builder::new().name("caller".into());
    let outcome = caller.spawn(move || publisher.publish("a", b"")).unwrap().join().unwrap();
    assert_blames(outcome, "caller");
    assert_blames(engine.stop(), "caller");
}

#[test]
fn a_feed_sender_that_has_lost_a_thread_says_so() {
    for name in ["lc-heartbeat", "lc-requests"] {
        let listener = UdpSocket::bind(ANY_PORT).unwrap();
        let (address, requests) = (listener.local_addr().unwrap(), unused_address());
        let feed: Feed = format!("mold://{address}?rerequest={requests}").parse().unwrap();
        DOOMED.set(Some(name));
        let mut sender = FeedSender::builder(&feed).linger(Duration::ZERO).open().unwrap();
        for error in [wait_for(|| sender.queue("a", "").err()), sender.close().unwrap_err()] {
            assert!(
                matches!(&error, FeedSendError::Panicked(it) if it.thread() == name),
                "{error}"
            );
        }
    }
}
