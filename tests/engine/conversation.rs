//! Random conversations, cut at random bytes, which must go the same way with labelcast and with
//! nats-server.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::thread;

use fastrand::Rng;

use crate::common::{Connection, Frame, NatsServer, Server, Threads};

on_both_layouts!(labelcast_answers_as_nats_server_does);

/// The first two have headers, and they alone join queue groups, so that any member sees the same.
const CLIENTS: [&str; 6] = [
    r#""headers":true,"no_responders":true"#,
    r#""headers":true,"no_responders":true,"echo":false"#,
    r#""verbose":true"#,
    r#""pedantic":true"#,
    r#""verbose":true,"pedantic":true,"echo":false"#,
    r#""name":null,"user":"unasked","pass":"unasked","unknown":[{}]"#,
];

fn labelcast_answers_as_nats_server_does(threads: Threads) {
    let Some(reference) = NatsServer::start() else { return };
    let server = Server::start_on(threads, &[]);
    for seed in 0..5 {
        let mut random = Rng::with_seed(seed);
        let mut parties = [server.address, reference.address].map(Party::join);
        for turn in 0..200 {
            let speaker = random.usize(..CLIENTS.len());
            let input: String =
                (0..random.usize(1..8)).map(|_| operation(&mut random, speaker, seed)).collect();
            let [ours, theirs] =
                parties.each_mut().map(|party| party.say(speaker, &input, random.clone()));
            assert_eq!(ours, theirs, "seed {seed}, turn {turn}: client {speaker} sent {input:?}");
        }
    }
}

/// Subjects begin with `root`, so that clients of an earlier conversation cannot take part.
fn operation(random: &mut Rng, speaker: usize, root: u64) -> String {
    let tokens = ["a", "a", "a", "a", "b", "b", "*", "*", ">", "a*", ""];
    let tail: Vec<_> = (0..random.usize(1..4)).map(|_| random.choice(tokens).unwrap()).collect();
    let subject = format!("{root}.{}", tail.join("."));
    let (sid, group, has_headers) = (random.u8(..6), random.u8(..2), speaker < 2);
    let reply = random.choice(["", "", "", "inbox", "inbox", "unheard", "$JS.ACK.a"]).unwrap();
    let body = format!("{:08x}", random.u32(..))[..random.usize(..=8)].replace('0', "\n");
    let (line, content) = match random.u8(..13) {
        0..=2 => (format!("SUB {subject} {sid}"), None),
        3 if has_headers => (format!("SUB {subject} g{group} g{group}"), None),
        4 if random.bool() => (format!("UNSUB g{group}"), None),
        4 => (format!("UNSUB {sid}"), None),
        5 => (format!("UNSUB {sid} {}", random.u8(..5)), None),
        6 | 7 if has_headers => {
            let block = random.choice(["NATS/1.0\r\nK: v\r\n\r\n", "unparsed", ""]).unwrap();
            let sizes = format!("{} {}", block.len(), block.len() + body.len());
            (format!("HPUB {subject} {reply} {sizes}"), Some(format!("{block}{body}")))
        }
        8 => ("PONG".into(), None),
        _ => (format!("PUB {subject} {reply} {}", body.len()), Some(body)),
    };
    respell(random, &line) + &content.map_or_else(String::new, |content| content + "\r\n")
}

/// Varies the verb's case, the blanks and the line's end.
fn respell(random: &mut Rng, line: &str) -> String {
    if random.bool() {
        return line.split_whitespace().collect::<Vec<_>>().join(" ") + "\r\n";
    }
    let mut fields = line.split_whitespace();
    let recase = |letter: char| if random.bool() { letter.to_ascii_lowercase() } else { letter };
    let mut text: String = fields.next().unwrap().chars().map(recase).collect();
    for field in fields {
        text.extend([random.choice([" ", "\t", "  ", " \t "]).unwrap(), field]);
    }
    text + random.choice(["\r\n", "\n", " \r\n", "\t\n"]).unwrap()
}

/// Stops early if the server closes the connection.
pub fn send_in_pieces(client: &Connection, input: &str, random: &mut Rng) {
    let mut rest = input.as_bytes();
    while !rest.is_empty() {
        let longest = random.choice([3, 20, rest.len()]).unwrap().min(rest.len());
        let piece = rest.split_off(..random.usize(1..=longest)).unwrap();
        if client.stream().write_all(piece).is_err() {
            return;
        }
        // Gives the server the chance to read this piece alone.
        thread::yield_now();
    }
}

struct Party([Connection; CLIENTS.len()]);

impl Party {
    fn join(address: SocketAddr) -> Self {
        Self(CLIENTS.map(|options| {
            let mut client = Connection::open(address);
            client.send(format!("CONNECT {{\"verbose\":false,\"pedantic\":false,{options}}}\r\n"));
            client.send("SUB inbox inbox\r\n");
            client.frames_until_pong();
            client
        }))
    }

    /// What everyone hears, in order for each subscription. The order between subscriptions is
    /// free, and so is the member that a group picks.
    fn say(&mut self, speaker: usize, input: &str, mut cuts: Rng) -> BTreeMap<String, Vec<Frame>> {
        send_in_pieces(&self.0[speaker], input, &mut cuts);
        let mut heard = BTreeMap::<_, Vec<_>>::new();
        for client in (0..CLIENTS.len()).map(|offset| (speaker + offset) % CLIENTS.len()) {
            for mut frame in self.0[client].frames_until_pong() {
                let channel = match &mut frame {
                    Frame::Line(_) => format!("client {client}"),
                    Frame::Message(message) if message.sid.starts_with('g') => message.sid.clone(),
                    Frame::Message(message) => {
                        if message.sid == "inbox" {
                            // Later releases of nats-server add a header to the status.
                            message.headers.truncate("NATS/1.0 503".len());
                        }
                        format!("client {client}, sid {}", message.sid)
                    }
                };
                heard.entry(channel).or_default().push(frame);
            }
        }
        heard.iter_mut().filter(|(name, _)| name.starts_with('g')).for_each(|(_, all)| all.sort());
        // nats-server complains twice of a publish that two of its reads share.
        heard.values_mut().for_each(|all| all.dedup_by(|a, b| a == b && is_complaint(a)));
        heard
    }
}

fn is_complaint(frame: &Frame) -> bool {
    matches!(frame, Frame::Line(line) if line.contains("Invalid Publish Subject"))
}
