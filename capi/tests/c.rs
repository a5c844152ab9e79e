//! The header, and C and C++ programs that use it under valgrind's leak checker.

use std::io::{BufRead, BufReader, Read};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use labelcast::{Config, Engine, Feed, FeedSender, User};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Cargo puts the libraries beside this test.
fn library(suffix: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(format!("liblabelcast_c.{suffix}"))
}

fn compile(
    [compiler, standard]: [&str; 2],
    file: &str,
    library: &Path,
    directory: &Path,
) -> PathBuf {
    let (mut command, program) = (Command::new(compiler), directory.join("program"));
    command
        .args([standard, "-g", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"])
        .arg(source(""));
    command.arg(source(file)).arg(library).args(["-lpthread", "-ldl", "-lm", "-o"]).arg(&program);
    assert!(command.status().expect("a compiler is installed").success());
    program
}

fn start_checked(program: &Path, arguments: &[&str]) -> Child {
    let mut command = Command::new("valgrind");
    command
        .args(["--quiet", "--leak-check=full", "--error-exitcode=99"])
        .arg(program)
        .args(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("valgrind is installed")
}

#[track_caller]
fn expect_line(lines: &mut impl BufRead, expected: &str) {
    let mut line = String::new();
    lines.read_line(&mut line).unwrap();
    assert_eq!(line.trim_end(), expected);
}

fn expect_success(mut child: Child, mut errors: impl Read) {
    let mut text = String::new();
    errors.read_to_string(&mut text).unwrap();
    assert!(child.wait().unwrap().success() && text.is_empty(), "{text}");
}

/// An engine with the feed `f`, and a subscriber that shows when a message has been routed.
struct Site {
    engine: Engine,
    sender: FeedSender,
    witness: labelcast::Subscriber,
}

impl Site {
    fn start(config: Config) -> Self {
        // Another test may take the port before the engine does.
        let (feed, engine) = loop {
            let address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let feed: Feed = format!("mold://{address}?name=f").parse().unwrap();
            match Engine::start(config.clone().feed(feed.clone())) {
                Err(error) if error.to_string().contains("in use") => {}
                engine => break (feed, engine.unwrap()),
            }
        };
        let witness = engine.subscriber().unwrap();
        witness.add("", [">"]).unwrap();
        let sender = FeedSender::builder(&feed).session("S").open().unwrap();
        Self { engine, sender, witness }
    }

    fn send(&mut self, label: &str, payload: &str) {
        self.sender.send(label, payload.as_bytes()).unwrap();
        self.witness.recv_timeout(Duration::from_secs(60)).unwrap().expect("it is routed");
    }
}

#[test]
fn the_header_is_what_the_source_gives() {
    let config = cbindgen::Config::from_file(source("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(source("src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("UPDATE").is_some() {
        fs::write(source("labelcast.h"), &generated).unwrap();
    }
    let is_current = fs::read(source("labelcast.h")).unwrap() == generated;
    assert!(is_current, "run UPDATE=1 cargo test -p labelcast-c header");
}

#[test]
fn every_call_works_from_c_with_the_static_library() {
    let directory = tempfile::tempdir().unwrap();
    let program = compile(["cc", "-std=c99"], "tests/calls.c", &library("a"), directory.path());
    let path = directory.path().join("socket");
    for is_local in [true, false] {
        let allowed = ["px.*", "_INBOX.*", "$LC.loss"].map(|text| text.parse().unwrap());
        let config = Config::new().local_listen(&path).listen(([127, 0, 0, 1], 0).into());
        let config =
            config.last_values(["px.*"]).user(User::new("ann", "pw").allow_subscribe(allowed));
        let mut site = Site::start(config);
        site.send("px.A", "old");
        let url = |credentials| match is_local {
            true => format!("shm://{credentials}{}", path.display()),
            false => format!("nats://{credentials}{}", site.engine.client_address().unwrap()),
        };
        let mut child = start_checked(&program, &[&url(""), &url("ann:pw@")]);
        // If it has failed, its errors say more than this would.
        _ = BufReader::new(child.stdout.take().unwrap()).lines().next();
        site.send("px.B", "new");
        site.engine.stop().unwrap();
        let errors = child.stderr.take().unwrap();
        expect_success(child, errors);
    }
}

#[test]
fn the_example_resumes_on_a_twin_with_the_shared_library() {
    let directory = tempfile::tempdir().unwrap();
    let file = "examples/subscriber.cpp";
    let program = compile(["c++", "-std=c++17"], file, &library("so"), directory.path());
    let paths = ["a", "b"].map(|name| directory.path().join(name));
    let [mut first, mut second] =
        paths.each_ref().map(|it| Site::start(Config::new().local_listen(it)));
    let urls = paths.map(|path| format!("shm://{}", path.display()));

    let mut child = start_checked(&program, &["px.A*", &urls[0], &urls[1]]);
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut errors = BufReader::new(child.stderr.take().unwrap());
    expect_line(&mut errors, "subscribed");
    for (label, payload) in [("px.AAPL", "1"), ("px.MSFT", "2")] {
        [&mut first, &mut second].into_iter().for_each(|site| site.send(label, payload));
    }
    second.send("px.AMZN", "3");
    first.engine.stop().unwrap();
    expect_line(&mut errors, "subscribed");
    second.send("px.AMD", "4");
    ["px.AAPL 1", "px.AMZN 3", "px.AMD 4"].iter().for_each(|line| expect_line(&mut output, line));
    second.engine.stop().unwrap();
    expect_line(&mut output, "");
    expect_success(child, errors);
}
