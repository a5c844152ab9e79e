//! Starting and stopping.

use std::net::{SocketAddr, TcpListener};
use std::{fs, thread};

use labelcast::{Config, Engine, Error};

use super::{listening, next, start};
use crate::common::{
    Connection, PATIENCE, in_own_process, unused_address, wait_until, with_network,
};

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

fn descriptors() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    targets.map(|target| target.display().to_string()).collect()
}

fn everything() -> Config {
    let feed = format!("udp://{}", unused_address()).parse().unwrap();
    listening().monitor("127.0.0.1:0".parse().unwrap()).feed(feed).workers(2)
}

#[test]
fn stop_and_drop_leave_no_thread_and_no_descriptor() {
    in_own_process(|| {
        let (threads_before, descriptors_before) = (threads(), descriptors());
        for end in [|engine| Engine::stop(engine).unwrap(), drop] {
            let (engine, publisher, subscriber) = start(everything());
            let mut client = Connection::connect(engine.client_address().unwrap());
            assert!(threads() > threads_before);
            end(engine);
            // The kernel lists a thread for a moment after it has been joined.
            wait_until("the threads are gone", || threads() == threads_before);
            assert_eq!(client.read_to_end(), b"");
            drop(client);
            let is_new_socket =
                |name: &String| name.starts_with("socket:") && !descriptors_before.contains(name);
            assert!(!descriptors().iter().any(is_new_socket), "a handle keeps a socket open");
            drop((publisher, subscriber));
            assert_eq!(descriptors(), descriptors_before);
        }
    });
}

#[test]
fn a_failed_start_leaves_nothing_behind() {
    in_own_process(|| {
        let busy = TcpListener::bind("127.0.0.1:0").unwrap();
        let before = (threads(), descriptors());
        let error = Engine::start(everything().monitor(busy.local_addr().unwrap())).unwrap_err();
        assert!(
            matches!(&error, Error::Io(cause) if cause.kind() == std::io::ErrorKind::AddrInUse)
        );
        assert_eq!((threads(), descriptors()), before);
    });
}

#[test]
fn it_catches_no_signal_and_pins_no_thread_unasked() {
    in_own_process(|| {
        let settings = |path: std::path::PathBuf| -> Vec<String> {
            let status = fs::read_to_string(path.join("status")).unwrap();
            let is_setting =
                |line: &&str| line.starts_with("SigCgt") || line.starts_with("Cpus_allowed");
            status.lines().filter(is_setting).map(str::to_owned).collect()
        };
        let before = settings("/proc/self".into());
        let _engine = Engine::start(everything()).unwrap();
        for thread in fs::read_dir("/proc/self/task").unwrap() {
            assert_eq!(settings(thread.unwrap().path()), before);
        }
    });
}

#[test]
fn a_new_engine_can_take_the_same_addresses() {
    // Alone, since a child that another test forks holds copies of our sockets for a moment.
    in_own_process(|| {
        with_network(|network| {
            let group = network.group();
            let mut addresses: [SocketAddr; 2] = ["127.0.0.1:0".parse().unwrap(); 2];
            let mut leftovers = Vec::new();
            for round in 0..10 {
                let config = Config::new().listen(addresses[0]).monitor(addresses[1]);
                let (engine, publisher, mut subscriber) =
                    start(config.feed(group.url("udp", "").parse().unwrap()));
                addresses = [engine.client_address(), engine.monitor_address()].map(Option::unwrap);
                let client = Connection::connect(addresses[0]);
                subscriber.add("", ["a"]).unwrap();
                group.send(format!("a {round}"));
                assert_eq!(next(&mut subscriber), format!("a {round}"));
                leftovers.push((client, publisher, subscriber));
            }
        });
    });
}

#[test]
fn handles_yield_what_is_queued_and_then_say_that_it_has_stopped() {
    let (engine, mut publisher, mut subscriber) = start(Config::new());
    subscriber.add("", ["a"]).unwrap();
    publisher.publish("a", b"last").unwrap();
    engine.stop().unwrap();
    assert_eq!(next(&mut subscriber), "a last");
    let outcomes = [
        publisher.publish("a", b""),
        subscriber.add("", ["b"]),
        subscriber.clear(""),
        subscriber.list("").map(drop),
        subscriber.try_recv().map(drop),
        subscriber.recv_timeout(PATIENCE).map(drop),
        futures::executor::block_on(subscriber.recv()).map(drop),
    ];
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Stopped))), "{outcomes:?}");
}

#[test]
fn a_stop_ends_every_call_that_is_under_way() {
    type Call = fn(&mut labelcast::Subscriber) -> Result<(), Error>;
    let calls: [Call; 3] = [
        |subscriber| subscriber.recv_timeout(std::time::Duration::MAX).map(drop),
        |subscriber| futures::executor::block_on(subscriber.recv()).map(drop),
        |subscriber| subscriber.set("", [fastrand::u8(..).to_string()]),
    ];
    for _ in 0..50 {
        let engine = Engine::start(Config::new()).unwrap();
        let callers = calls.map(|call| {
            let mut subscriber = engine.subscriber().unwrap();
            thread::spawn(move || {
                std::iter::repeat_with(|| call(&mut subscriber)).find_map(Result::err)
            })
        });
        engine.stop().unwrap();
        for caller in callers {
            wait_until("the call returns", || caller.is_finished());
            assert!(matches!(caller.join().unwrap(), Some(Error::Stopped)));
        }
    }
}

#[test]
fn a_setting_out_of_range_is_named() {
    let configs = [
        (Config::new().client_buffer(0), "client_buffer"),
        (Config::new().total_buffer(usize::MAX), "total_buffer"),
        (Config::new().max_connections(0), "max_connections"),
        (Config::new().cores([usize::MAX]), "cores"),
    ];
    for (config, name) in configs {
        assert!(matches!(Engine::start(config), Err(Error::Config(text)) if text.contains(name)));
    }
}
