//! A receiver neither allocates nor frees, whatever its feeds, its clients and the trie do.
#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "common/exchanges.rs"]
mod exchanges;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use exchanges::{cme, pitch, rtp};
use labelcast::tooling::unused_address;
use labelcast::{Config, Engine, Event, Feed, LossCause, Subscriber};

/// Counts the calls of threads that are named as receivers.
struct Counting(AtomicU64);

#[global_allocator]
static CALLS: Counting = Counting(AtomicU64::new(0));

/// Each test must have the only receiver.
static TURN: Mutex<()> = Mutex::new(());

impl Counting {
    fn note(&self) {
        let mut name = [0_u8; 16];
        // SAFETY: the call writes at most 16 bytes. Asking std for the name could allocate.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        self.0.fetch_add(name.starts_with(b"lc-receiver").into(), SeqCst);
    }
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.note();
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.note();
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn mold_packet(first: u64, messages: &[String]) -> Vec<u8> {
    let mut packet =
        [&b"SESSION001"[..], &first.to_be_bytes(), &(messages.len() as u16).to_be_bytes()].concat();
    for message in messages {
        packet.extend((message.len() as u16).to_be_bytes());
        packet.extend(message.bytes());
    }
    packet
}

/// A connection that has these subscriptions, and never reads again.
fn stalled_connection(engine: &Engine, commands: &str) -> TcpStream {
    let mut stream = TcpStream::connect(engine.client_address().unwrap()).unwrap();
    write!(stream, "CONNECT {{\"verbose\":false}}\r\n{commands}PING\r\n").unwrap();
    assert!(BufReader::new(&stream).lines().any(|line| line.unwrap() == "PONG"));
    stream
}

/// The same for a leaf. Its message waits for its interest, and so shows that to be in force.
fn stalled_leaf(engine: &Engine, interest: &str) -> TcpStream {
    let mut stream = TcpStream::connect(engine.leaf_address().unwrap()).unwrap();
    write!(stream, "CONNECT {{}}\r\n{interest}LMSG a 0\r\n\r\nPING\r\n").unwrap();
    assert!(BufReader::new(&stream).lines().any(|line| line.unwrap() == "PONG"));
    stream
}

/// Reads up to a message with this label, and returns how many gaps came before it.
fn read_until(subscriber: &mut Subscriber, label: &str) -> u64 {
    let mut gaps = 0;
    loop {
        match subscriber.recv_timeout(Duration::from_secs(60)).unwrap().expect("a message in time")
        {
            Event::Message(message) if message.label() == label => return gaps,
            Event::Loss(loss) => gaps += u64::from(loss.cause() == LossCause::Gap),
            _ => {}
        }
    }
}

/// Sends four messages: two on the A line, one late on the B line, and one on request.
fn recover(first: u64, [a, b]: [SocketAddr; 2], socket: &UdpSocket, request_server: &UdpSocket) {
    let packet = |offset, message: &str| mold_packet(first + offset, &[message.into()]);
    socket.send_to(&packet(0, "first"), a).unwrap();
    socket.send_to(&packet(3, "last"), a).unwrap();
    let mut request = [0; 20];
    let asker = loop {
        let (_, asker) = request_server.recv_from(&mut request).unwrap();
        if request[10..18] == (first + 1).to_be_bytes() {
            break asker;
        }
    };
    socket.send_to(&packet(2, "late"), b).unwrap();
    request_server.send_to(&packet(1, "asked"), asker).unwrap();
}

/// Teaches each format new symbols or orders, so that its tables grow and split.
fn trade(
    round: u64,
    [cme, pitch, rtp_feed, nmea]: [SocketAddr; 4],
    socket: &UdpSocket,
    subscriber: &mut Subscriber,
) {
    let mut send = |to, datagram: Vec<u8>, label: &str| {
        socket.send_to(&datagram, to).unwrap();
        read_until(subscriber, label);
    };
    let (id, name) = (1_000_000 + round as u32, format!("S{round}"));
    let messages = [cme::definition(id, &name), cme::book(round, &[1, 2, id])];
    send(cme, cme::packet(2 * round as u32, &messages), &format!("line.46.{name}"));
    let mut orders: Vec<_> = (0..40).map(|order| pitch::add(40 * round + order, &name)).collect();
    orders.push(pitch::execute(40 * round, 100));
    send(pitch, pitch::packet(1, 1 + 41 * round as u32, &orders), &format!("line.23.{name}"));
    send(pitch, pitch::packet(1, 0, &[pitch::mapping(&format!("{round:06}"), "M")]), "line.2E.M");
    send(rtp_feed, rtp(round as u32 % 3, round as u16, b"x"), "line.96");
    socket.send_to(b"\\s:a*00\\!AIVDM,2,1,1,,53cMa3@", nmea).unwrap();
    send(nmea, b",0*6F\r\n".to_vec(), "line.VDM");
}

#[test]
fn a_receiver_neither_allocates_nor_frees_across_trie_swaps() {
    const ROUNDS: u64 = 400;
    let _turn = TURN.lock();
    let [mold, plain, a_line, b_line] = [(); 4].map(|()| unused_address());
    let request_server = UdpSocket::bind("127.0.0.1:0").unwrap();
    request_server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let recovering = format!(
        "mold://{a_line}?b={b_line}&rerequest={}&gap_wait=60s&max_silence=10ms",
        request_server.local_addr().unwrap()
    );
    let recovering = recovering.parse::<Feed>().unwrap().label_with(|message, label| {
        label.text("line.").value(message);
    });
    let expiring = unused_address();
    let directory = tempfile::tempdir().unwrap();
    let local_socket = directory.path().join("socket");
    let formats = [(); 4].map(|()| unused_address());
    let urls = ["cme", "pitch", "rtp", "nmea"].into_iter().zip(formats).map(|(scheme, address)| {
        format!(
            "{scheme}://{address}?label=line.{{type}}{}",
            if scheme.starts_with(['c', 'p']) { ".{symbol}" } else { "" }
        )
    });
    let config = urls
        .fold(Config::new(), |config, url| config.feed(url.parse().unwrap()))
        .feed(format!("mold://{mold}").parse().unwrap())
        .feed(format!("udp://{plain}?split=lines&label=line.{{field:0}}").parse().unwrap())
        .feed(recovering)
        .feed(format!("mold://{expiring}?gap_wait=1ms").parse().unwrap())
        .listen("127.0.0.1:0".parse().unwrap())
        .leaf_listen("127.0.0.1:0".parse().unwrap())
        .local_listen(&local_socket)
        .client_buffer(256 << 10)
        // The feeds go round it several times.
        .history_buffer(1 << 20);
    let engine = Engine::start(config).unwrap();
    let calls_at_start = CALLS.0.load(SeqCst);
    assert!(calls_at_start > 0, "the receiver's start-up was not seen, so nothing would be");

    let [mut healthy, mut stalled, churning] = [(); 3].map(|()| engine.subscriber().unwrap());
    healthy.add("", ["px.*.q*", "**.end", "line.>", "px.s1.quote"]).unwrap();
    stalled.add("", [">"]).unwrap();
    let _connections = [
        stalled_connection(
            &engine,
            "SUB > a-sid-that-is-long\r\nSUB px.> workers 2\r\nSUB $LC.loss 3\r\n",
        ),
        stalled_connection(&engine, "SUB px.> workers 1\r\nSUB px.> 2\r\nUNSUB 2 50\r\n"),
    ];
    let local_url = format!("shm://{}", local_socket.display()).parse().unwrap();
    let local_client = || {
        let mut client = labelcast::remote::Subscriber::connect(&local_url, "").unwrap();
        client.add("", ["px.>"]).unwrap();
        client
    };
    let (mut healthy_local, _stalled_local) = (local_client(), local_client());
    // This one is so costly that it is soon detached.
    let copies: String = (1..2000).map(|sid| format!("SUB px.*.quote {sid}\r\n")).collect();
    let _careless = stalled_connection(&engine, &format!("SUB $LC.loss 0\r\n{copies}"));
    let _leaves = ["LS+ px.>\r\n", "LS+ px.large.*\r\nLS+ px.> far 3\r\nLS+ px.> workers 1\r\n"]
        .map(|interest| stalled_leaf(&engine, interest));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut gaps = 0;
    for round in 0..ROUNDS {
        let mut messages: Vec<_> =
            (0..70).map(|number| format!("px.s{number}.quote {round}")).collect();
        messages.extend([
            format!("px.large.quote {}", "x".repeat(9000)),
            "bad..label x".into(),
            "px.end".into(),
        ]);
        // Each packet skips some numbers, and is sent twice.
        let packet = mold_packet(1 + round * 100, &messages);
        std::thread::scope(|scope| {
            // The trie grows, and is swapped, while the receiver is at work.
            scope.spawn(|| {
                churning.add("", (0..20).map(|number| format!("px.s{number}.{round}"))).unwrap()
            });
            (0..2).for_each(|_| _ = socket.send_to(&packet, mold).unwrap());
        });
        gaps += read_until(&mut healthy, "px.end");
        while healthy_local.try_recv().unwrap().is_some() {}
        socket.send_to(b"a,1\nb,2\n", plain).unwrap();
        read_until(&mut healthy, "line.b");
        trade(round, formats, &socket, &mut healthy);
        if round % 8 == 0 {
            let first = 1 + round / 2;
            recover(first, [a_line, b_line], &socket, &request_server);
            assert_eq!(read_until(&mut healthy, "line.last"), 0);
            socket.send_to(&mold_packet(first, &["px.end".into()]), expiring).unwrap();
            assert_eq!(read_until(&mut healthy, "px.end"), round.min(1));
            // A segment is taken and freed.
            local_client();
        }
        // A slot is taken and freed too.
        engine.subscriber().unwrap().add("", ["px.>"]).unwrap();
    }

    assert_eq!(CALLS.0.load(SeqCst) - calls_at_start, 0);
    assert_eq!(gaps, ROUNDS - 1);
    let is_slow =
        |event: Event<'_>| matches!(event, Event::Loss(loss) if loss.cause() == LossCause::Slow);
    assert!(std::iter::from_fn(|| stalled.try_recv().unwrap().map(is_slow)).any(|found| found));
}

/// On loopback, a datagram that is longer than a frame comes by the ordinary socket.
#[cfg(feature = "_tooling")]
#[test]
fn a_receiver_neither_allocates_nor_frees_through_af_xdp() {
    let _turn = TURN.lock();
    let start = || -> Result<_, Box<dyn std::error::Error>> {
        labelcast::tooling::namespace::enter()?;
        let feed = "mold://127.0.0.1:5000?b=127.0.0.1:5001&iface=lo&io=xdp&buffer=1MiB".parse()?;
        Ok(Engine::start(Config::new().feed(feed).receivers(1).workers(1))?)
    };
    let test = || {
        let engine = match start() {
            Ok(engine) => engine,
            Err(error) => {
                assert!(std::env::var("LABELCAST_TEST_STRICT") != Ok("1".into()), "{error}");
                _ = writeln!(std::io::stderr(), "note: skipped a test of XDP: {error}");
                return;
            }
        };
        let mut subscriber = engine.subscriber().unwrap();
        subscriber.add("", ["px.end"]).unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let calls_at_start = CALLS.0.load(SeqCst);
        for first in (1..3000).step_by(3) {
            let messages = ["px.a".into(), format!("px.b {}", "x".repeat(5000)), "px.end".into()];
            for (number, message) in (first..).zip(messages) {
                let packet = mold_packet(number, &[message]);
                for port in [5000, 5001] {
                    socket.send_to(&packet, ("127.0.0.1", port)).unwrap();
                }
            }
            assert_eq!(read_until(&mut subscriber, "px.end"), 0);
        }
        assert_eq!(CALLS.0.load(SeqCst) - calls_at_start, 0);
    };
    // The namespace is the thread's.
    std::thread::scope(|scope| scope.spawn(test).join()).unwrap();
}
