//! Two lines and a request server, with loss, repeats, reordering, delay and restarts.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 150;
const GAP_WAIT_US: u64 = 50_000;
const JITTER_US: u64 = 12_000;
const PACKET_INTERVAL_US: u64 = 5_000;

/// One run of a sender, from number 1.
struct Numbering {
    session: String,
    began_us: u64,
    messages: u64,
}

enum Event {
    Packet(Line, Vec<u8>),
    Reply(Vec<u8>),
}

struct World {
    rng: Rng,
    loss: f64,
    b_lag_us: u64,
    /// The share of requests that go unanswered, if there is a server.
    server_loss: Option<f64>,
    is_cramped: bool,
    numberings: Vec<Numbering>,
    /// By time, and then in the order in which they were made.
    events: BTreeMap<(u64, u64), Event>,
    events_made: u64,
    /// The numbers of the first numbering that either line carries.
    carried: HashSet<u64>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            loss: rng.choice([0.0, 0.05, 0.4]).unwrap(),
            b_lag_us: rng.choice([0, 20_000, 400_000]).unwrap(),
            server_loss: rng.choice([None, Some(0.0), Some(0.5)]).unwrap(),
            is_cramped: rng.u8(..4) == 0,
            rng,
            numberings: Vec::new(),
            events: BTreeMap::new(),
            events_made: 0,
            carried: HashSet::new(),
        };
        let (mut time_us, mut session) = (0, String::from("S"));
        for index in 0..3 {
            time_us = world.send_numbering(&session, time_us) + 100_000;
            match world.rng.bool() {
                true => session = format!("S{index}-"),
                false => time_us += 1_000_000,
            }
        }
        world
    }

    /// Returns when it ends. Nothing can tell of a start or an end that is never heard, so the
    /// very first heartbeat and each last one always arrive.
    fn send_numbering(&mut self, name: &str, mut time_us: u64) -> u64 {
        let index = self.numberings.len();
        self.numberings.push(Numbering { session: name.into(), began_us: time_us, messages: 0 });
        if index == 0 {
            self.schedule(0, Event::Packet(Line::A, heartbeat(session(name), 1).into()));
        }
        let mut next = 1;
        for _ in 0..self.rng.u64(300..400) {
            let end = next + self.rng.u64(1..4);
            for line in Line::BOTH {
                let copies = if self.rng.f64() < self.loss { 0 } else { 1 + self.rng.u8(..10) / 9 };
                for _ in 0..copies {
                    let at = time_us + self.lag_us(line) + self.rng.u64(..JITTER_US);
                    self.schedule(at, Event::Packet(line, self.packet(index, next, end)));
                    self.carried.extend((next..end).filter(|_| index == 0));
                }
            }
            (next, time_us) = (end, time_us + PACKET_INTERVAL_US);
        }
        self.numberings[index].messages = next - 1;
        let last = if self.rng.bool() { heartbeat } else { end_of_session }(session(name), next);
        for line in Line::BOTH {
            self.schedule(
                time_us + JITTER_US + self.lag_us(line),
                Event::Packet(line, last.into()),
            );
        }
        time_us + JITTER_US
    }

    fn lag_us(&self, line: Line) -> u64 {
        line as u64 * self.b_lag_us
    }

    fn packet(&self, numbering: usize, first: u64, end: u64) -> Vec<u8> {
        let messages = (first..end).map(|number| format!("{numbering}.{number}"));
        pack(session(&self.numberings[numbering].session), first, messages)
    }

    fn schedule(&mut self, time_us: u64, event: Event) {
        self.events_made += 1;
        self.events.insert((time_us, self.events_made), event);
    }

    fn answer(&mut self, time_us: u64, (first, count): (u64, u16)) {
        let index = self.numberings.iter().rposition(|each| each.began_us <= time_us).unwrap();
        let end = (first + u64::from(count.min(30))).min(self.numberings[index].messages + 1);
        if self.rng.f64() >= self.server_loss.unwrap() && first < end {
            let at = time_us + self.rng.u64(100..3000);
            self.schedule(at, Event::Reply(self.packet(index, first, end)));
        }
    }

    /// Timers run only when the decoder says that they are due.
    fn run(&mut self) -> Vec<String> {
        let cramped = Capacity { bytes: 100, packets: 8, holes: 3 };
        let capacity = if self.is_cramped { cramped } else { Capacity::of(32 << 20) };
        let server = self.server_loss.map_or("", |_| "rerequest=127.0.0.1:3");
        let options = format!("b=127.0.0.1:2&gap_wait={GAP_WAIT_US}us&{server}");
        let mut rig = Rig::holding(capacity, &options);
        let (start, mut transcript) = (rig.now, Vec::new());
        loop {
            let timers = [rig.decoder.expiry().time(), rig.decoder.next_request().time()];
            let timer_us = timers.into_iter().flatten().min();
            let timer_us = timer_us.map(|time| (time.max(rig.now) - start).as_micros() as u64);
            let event_us = self.events.first_key_value().map(|(&(time_us, _), _)| time_us);
            let Some(time_us) = timer_us.into_iter().chain(event_us).min() else { break };
            rig.now = start + Duration::from_micros(time_us);
            let event = (event_us == Some(time_us)).then(|| self.events.pop_first().unwrap().1);
            transcript.extend(match event {
                Some(Event::Packet(line, packet)) => rig.on(line).decode(&packet),
                Some(Event::Reply(packet)) => rig.reply(&packet),
                None => rig.expire(),
            });
            rig.requests().into_iter().for_each(|request| self.answer(time_us, request));
        }
        transcript
    }

    /// Returns the number of messages in gaps.
    fn check(&self, transcript: &[String]) -> Result<u64, String> {
        let (mut index, mut next, mut lost) = (0, 1, 0);
        let lines_overlap = self.b_lag_us + 2 * JITTER_US < GAP_WAIT_US;
        for entry in transcript {
            let numbering = &self.numberings[index];
            let gap = entry.strip_prefix(&format!("gap {}{next}+", numbering.session));
            if *entry == format!("{index}.{next}") {
                next += 1;
            } else if let Some(count) = gap.and_then(|count| count.parse::<u64>().ok()) {
                let was_carried = (next..next + count).any(|number| self.carried.contains(&number));
                let was_at_hand =
                    self.server_loss == Some(0.0) || index == 0 && lines_overlap && was_carried;
                if was_at_hand && !self.is_cramped {
                    return Err(format!("{entry} could have been filled"));
                }
                (next, lost) = (next + count, lost + count);
            } else if let Some(following) = self.numberings.get(index + 1)
                && next == numbering.messages + 1
                && *entry == format!("reset {}", following.session)
            {
                (index, next) = (index + 1, 1);
            } else {
                return Err(format!("{entry} came in place of {index}.{next}"));
            }
        }
        let is_complete = index + 1 == self.numberings.len();
        let is_complete = is_complete && next == self.numberings[index].messages + 1;
        is_complete.then_some(lost).ok_or(format!("it stuck at {index}.{next}"))
    }
}

#[test]
fn each_message_is_delivered_once_and_in_order_or_lies_in_one_gap() {
    let mut worlds_with_gaps = 0;
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        let transcript = world.run();
        let lost = world.check(&transcript).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        worlds_with_gaps += u64::from(lost > 0);
    }
    assert!((SEEDS / 5..SEEDS * 4 / 5).contains(&worlds_with_gaps), "{worlds_with_gaps}");
}
