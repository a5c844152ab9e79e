//! NATS over WebSocket, against tungstenite's client, and this crate's against nats-server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use labelcast::remote::{Client, Endpoint, Wait};
use labelcast::{Config, Engine};
use serde_json::Value;
use socket2::SockRef;
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use crate::common::{NatsServer, PATIENCE, Server, Threads, wait_until};
use crate::tls_client::Authority;

const LISTEN: &str = "--websocket-listen=127.0.0.1:0";

on_both_layouts!(a_stalled_tab_has_the_policy_that_it_chose);

struct Tab {
    socket: WebSocket<TcpStream>,
    input: Vec<u8>,
    info: Value,
}

impl Tab {
    /// An error is the status.
    fn open_from(address: std::net::SocketAddr, origin: Option<&str>) -> Result<Self, u16> {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut request = format!("ws://{address}/any/path").into_client_request().unwrap();
        request.headers_mut().extend(
            origin
                .map(|it| ("Origin".parse().unwrap(), it.parse().unwrap()))
                .map(|(name, value)| (Some(name), value)),
        );
        let socket = match tungstenite::client(request, stream) {
            Ok((socket, _)) => socket,
            Err(HandshakeError::Failure(Error::Http(response))) => {
                return Err(response.status().as_u16());
            }
            Err(other) => panic!("{other}"),
        };
        let mut tab = Self { socket, input: Vec::new(), info: Value::Null };
        tab.info = tab.line().unwrap().strip_prefix("INFO ").unwrap().parse().unwrap();
        tab.settle("CONNECT {\"verbose\":false,\"protocol\":1}\r\n");
        Ok(tab)
    }

    fn open(server: &Server) -> Self {
        Self::open_from(server.websocket_address(), None).unwrap()
    }

    fn send(&mut self, text: &str) {
        self.socket.send(Message::binary(text.as_bytes().to_vec())).unwrap();
    }

    fn settle(&mut self, operations: &str) {
        self.send(&format!("{operations}PING\r\n"));
        assert_eq!(self.line().unwrap(), "PONG");
    }

    /// An error is the code of the close, if there was one.
    fn line(&mut self) -> Result<String, Option<CloseCode>> {
        loop {
            if let Some(end) = self.input.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8(self.input.drain(..=end).collect()).unwrap();
                return Ok(line.trim_end().to_owned());
            }
            match self.socket.read().map_err(|_| None)? {
                Message::Binary(bytes) => self.input.extend(bytes),
                Message::Close(frame) => return Err(frame.map(|it| it.code)),
                other => panic!("{other:?}"),
            }
        }
    }

    /// The subject and the payload, which must be one line.
    fn message(&mut self) -> (String, String) {
        let (head, payload) = (self.line().unwrap(), self.line().unwrap());
        assert!(
            head.starts_with("MSG ") && head.ends_with(&format!(" {}", payload.len())),
            "{head}"
        );
        (head.split(' ').nth(1).unwrap().to_owned(), payload)
    }
}

#[test]
fn operations_may_span_frames_and_share_them() {
    let server = Server::start(&[LISTEN, "--cluster-listen=127.0.0.1:0"]);
    let seed = server.process.logged_after("accepting routes address=");
    let _member = Server::start(&["--cluster-listen=127.0.0.1:0", "--route", &seed]);
    wait_until("clients are told of the member", || {
        server.connect().info["connect_urls"].is_array()
    });
    let (mut tab, mut peer) = (Tab::open(&server), server.connect());
    assert_eq!(tab.info["port"], server.websocket_address().port());
    assert!(tab.info["connect_urls"].is_null() && peer.info["connect_urls"].is_array());
    peer.subscribe("up", "1");
    for piece in ["SU", "", "B down 1\r\nPUB up 5\r\nhe"] {
        tab.send(piece);
    }
    tab.socket.send(Message::text("llo\r\n")).unwrap();
    assert_eq!(peer.message().line(), "up hello");
    peer.publish("down", "there");
    assert_eq!(tab.message(), ("down".into(), "there".into()));
    assert!(server.get("/connz").1.contains(r#""type": "websocket""#));

    tab.socket.send(Message::Ping("alive".into())).unwrap();
    assert_eq!(tab.socket.read().unwrap(), Message::Pong("alive".into()));
    tab.socket.write(Message::binary("PUB up 4\r\nlast\r\n")).unwrap();
    tab.socket.close(None).unwrap();
    assert_eq!(tab.line(), Err(Some(CloseCode::Normal)));
    assert_eq!(peer.message().line(), "up last");
    server.wait_for_metric("clients", 1);
    assert_eq!(server.metric("connections_closed_total reason=\"protocol\""), 0);
}

#[test]
fn a_page_needs_an_allowed_origin_and_loses_it_at_a_reload() {
    let config = Config::new().websocket_listen(([127, 0, 0, 1], 0).into());
    let engine = Engine::start(config.clone()).unwrap();
    let open = |origin| Tab::open_from(engine.websocket_address().unwrap(), origin);
    for foreign in ["https://prices.example", "null", "http://localhost.example"] {
        assert_eq!(open(Some(foreign)).err(), Some(403), "{foreign}");
    }
    let [mut local, mut program] =
        [Some("http://localhost:3000"), None].map(|it| open(it).unwrap());

    engine.reload(config.websocket_origins(["https://prices.example/"])).unwrap();
    assert_eq!(local.line(), Err(Some(CloseCode::Normal)));
    assert_eq!(open(Some("http://localhost:3000")).err(), Some(403));
    open(Some("https://prices.example")).unwrap();
    program.settle("");
}

#[test]
fn a_bad_frame_closes_only_its_own_connection() {
    let server = Server::start(&[LISTEN]);
    let mut witness = Tab::open(&server);
    witness.settle("SUB a 1\r\n");
    for (frame, code, words) in [
        (&b"\x82\xff\0\0\x01\0\0\0\0\0mask"[..], CloseCode::Size, "of over 66 MiB"),
        (b"\x82\x06PING\r\n", CloseCode::Protocol, "is masked if"),
        (b"\x8f\x80mask", CloseCode::Protocol, "unknown opcode"),
    ] {
        let mut tab = Tab::open(&server);
        let before = b"\x82\x8c\0\0\0\0PUB a 1\r\nx\r\n";
        tab.socket.get_mut().write_all(&[before, frame].concat()).unwrap();
        assert_eq!(tab.line(), Err(Some(code)));
        assert_eq!(witness.message().1, "x");
        server.process.logged_after(words);
    }
    let mut tab = Tab::open(&server);
    tab.send("PUB a 1048577\r\n");
    assert_eq!(tab.line().unwrap(), "-ERR 'Maximum Payload Violation'");
    server.wait_for_metric("connections_closed_total reason=\"protocol\"", 4);
    witness.settle("");
}

#[test]
fn what_is_no_websocket_or_has_no_room_is_told_by_http() {
    let answer = |server: &Server, request: &str| {
        let (mut stream, mut response) =
            (TcpStream::connect(server.websocket_address()).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    let server = Server::start(&[LISTEN, "--max-connections=1"]);
    let endless = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(33 << 10));
    for request in ["GET / HTTP/1.1\r\nHost: a\r\n\r\n", "CONNECT {}\r\n", &endless] {
        assert!(answer(&server, request).starts_with("HTTP/1.1 400 "), "{request:.20}");
    }
    let _only = server.connect();
    assert_eq!(Tab::open_from(server.websocket_address(), None).err(), Some(503));

    let impatient = Server::start(&[LISTEN, "--connect-timeout=50ms"]);
    assert_eq!(answer(&impatient, "GET / HT"), "");
    impatient.process.logged_after("asked for no WebSocket within connect_timeout");
}

fn a_stalled_tab_has_the_policy_that_it_chose(threads: Threads) {
    let server = Server::start_on(threads, &[LISTEN, "--client-buffer=512KiB"]);
    let subjects = ["none", "$LC.loss", "$LC.loss.conflate"];
    let [mut closed, mut dropping, mut conflating] = subjects.map(|policy| {
        let mut tab = Tab::open(&server);
        SockRef::from(tab.socket.get_ref()).set_recv_buffer_size(64 << 10).unwrap();
        tab.settle(&format!("SUB {policy} 1\r\nSUB n 2\r\n"));
        tab
    });
    let (mut healthy, mut publisher, mut sent) = (Tab::open(&server), server.connect(), 0);
    healthy.settle("SUB n 1\r\n");
    let payload = |number: u64| format!("{number:01000}");
    wait_until("each policy has applied", || {
        (sent..sent + 100).for_each(|number| publisher.publish("n", payload(number)));
        (sent..sent + 100).for_each(|number| assert_eq!(healthy.message().1, payload(number)));
        sent += 100;
        let lost = server.get("/connz?sort=lost&limit=1").1;
        server.metric("connections_closed_total reason=\"slow\"") == 1
            && server.metric("deliveries_conflated_total") > 0
            && !lost.contains("\"lost_msgs\": 0")
    });
    while closed.line().is_ok() {}

    // Nothing more is published, so the end of a frame that was cut off must come by itself.
    for tab in [&mut dropping, &mut conflating] {
        let (mut received, mut lost, mut last) = (0, 0, None);
        while received + lost < sent {
            match tab.message() {
                (subject, number) if subject == "n" => {
                    received += 1;
                    assert!(last.replace(number.parse::<u64>().unwrap()) < number.parse().ok());
                }
                (_, notice) => {
                    lost += notice.parse::<Value>().unwrap()["messages"].as_u64().unwrap()
                }
            }
        }
        assert_eq!(received + lost, sent);
        assert_ne!(lost, 0);
        tab.settle("");
    }
}

#[test]
fn a_lame_duck_tells_its_tabs_and_closes_them_in_good_order() {
    let server = Server::start(&[LISTEN, "--lame-duck-grace=0s", "--lame-duck-duration=0s"]);
    let mut tab = Tab::open(&server);
    server.process.signal(libc::SIGUSR2);
    assert!(tab.line().unwrap().contains("\"ldm\":true"));
    assert_eq!(tab.line(), Err(Some(CloseCode::Normal)));
}

#[test]
fn the_librarys_client_speaks_it_to_labelcast_and_to_nats_server() {
    let authority = Authority::new();
    let config = Config::new().websocket_listen(([127, 0, 0, 1], 0).into()).tls(authority.server());
    let engine = Engine::start(config.tls_timeout(PATIENCE)).unwrap();
    let secure: Endpoint =
        format!("wss://localhost:{}", engine.websocket_address().unwrap().port()).parse().unwrap();
    let others =
        NatsServer::each_configured("websocket { listen: \"127.0.0.1:-1\", no_tls: true }");
    let urls =
        others.iter().map(|it| it.process.logged_after("websocket clients on ").parse().unwrap());
    for server in urls.chain([secure.tls_ca(authority.path("ca.pem"))]) {
        let mut client = Client::connect(&server, "test").unwrap();
        client.set_wait(Wait::UpTo(Duration::from_secs(1))).unwrap();
        let (large, mut payloads) = ("0123456".repeat(30_000), Vec::new());
        client.subscribe(b"a", 1).unwrap();
        client.publish(b"a", None, large.as_bytes()).unwrap();
        client.flush(PATIENCE, |message| payloads.push(message.payload.to_vec())).unwrap();
        assert!(payloads == [large.as_bytes()], "{server}");
    }
    let plain = Server::start(&[]);
    let error =
        Client::connect(&format!("ws://{}", plain.address).parse().unwrap(), "").unwrap_err();
    assert!(error.to_string().contains("give its websocket_listen"), "{error}");
}
