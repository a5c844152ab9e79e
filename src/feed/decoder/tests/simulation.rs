//! A sender that restarts at any time, heard on paths with any lag, loss, repeats and strays.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

use super::*;

/// The environment variable of this name gives another number, and `SEED` gives the first.
const SEEDS: u64 = 200;
const PACKET_MESSAGES_MAX: u64 = 5;
const GAP_WAIT_US: u64 = 50_000;
/// A packet waits for a second at most, and then so does its merged notice.
const UNVERIFIED_WITHIN_US: u64 = 2_000_000;

/// One run of a sender, from number 1.
#[derive(Debug)]
struct Numbering {
    session: String,
    port: u16,
    began_us: u64,
    interval_us: u64,
    /// The number after each packet's last.
    ends: Vec<u64>,
    /// This many of its first messages are those that every run begins with.
    common: u64,
}

/// A source on a line.
#[derive(Clone, Copy, Debug)]
struct Path {
    line: Line,
    lag_us: u64,
}

enum Event {
    Packet(Line, u16, Vec<u8>),
    Reply(Vec<u8>),
}

#[derive(Debug)]
struct Conditions {
    paths: Vec<Path>,
    loss: f64,
    jitter_us: u64,
    has_strays: bool,
    /// The share of requests that go unanswered, if there is a server.
    server_loss: Option<f64>,
    is_cramped: bool,
}

impl Conditions {
    fn is_faultless(&self) -> bool {
        self.loss == 0.0 && self.jitter_us == 0
    }

    /// The paths from this one on share a line with another, which may be faster.
    fn first_copy(&self) -> usize {
        if self.paths.len() > 3 { 1 } else { 2 }
    }
}

struct World {
    rng: Rng,
    conditions: Conditions,
    numberings: Vec<Numbering>,
    /// By time, and then in the order in which they were made.
    events: BTreeMap<(u64, u64), Event>,
    events_made: u64,
    /// When each numbering's messages arrive.
    arrivals: HashMap<(usize, u64), Vec<u64>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut paths = vec![Path { line: Line::A, lag_us: 0 }];
        for line in [Line::B, Line::A, Line::B].into_iter().take(rng.usize(..4)) {
            let lag_us = 10_u64.pow(rng.u32(2..9));
            paths.push(Path { line, lag_us: rng.u64(..lag_us) });
        }
        let conditions = Conditions {
            paths,
            loss: rng.choice([0.0, 0.0, 0.05, 0.3]).unwrap(),
            jitter_us: rng.choice([0, 0, 12_000]).unwrap(),
            has_strays: rng.bool(),
            server_loss: rng.choice([None, None, Some(0.0), Some(0.5)]).unwrap(),
            is_cramped: rng.u8(..4) == 0,
        };
        let (numberings, events, events_made, arrivals) = Default::default();
        let mut world = Self { rng, conditions, numberings, events, events_made, arrivals };
        let (mut began_us, mut session, mut port) = (0, String::from("S"), 10);
        for index in 0..world.rng.usize(1..5) {
            let common = world.rng.choice([0, 0, 7]).unwrap();
            let numbering = Numbering {
                session: session.clone(),
                port,
                began_us,
                interval_us: 0,
                ends: Vec::new(),
                common,
            };
            world.numberings.push(numbering);
            let pause_us = 10_u64.pow(world.rng.u32(1..8));
            began_us = world.send_numbering(index) + world.rng.u64(..pause_us);
            match world.rng.u8(..4) {
                0 => session = format!("S{index}-"),
                1 => port += 10,
                _ => {}
            }
        }
        world
    }

    /// Returns when its last packet has arrived on the fastest path.
    fn send_numbering(&mut self, index: usize) -> u64 {
        let Numbering { ref session, began_us, .. } = self.numberings[index];
        let (name, mut time_us, mut next) = (super::session(session), began_us, 1);
        // A restart's packets cannot be told from late ones while the first holes are still open.
        let least_us = if self.conditions.is_faultless() { 20 } else { 2_000 };
        let interval_us = self.rng.choice([least_us, 5_000, 300_000]).unwrap();
        let (packets, stray_after) = (self.rng.u64(60..150), self.rng.u64(30..50));
        // Nothing can tell of a start that is never heard.
        if index == 0 {
            self.arrive(0, index, 0, heartbeat(name, 1).into());
        }
        for packet in 0..packets {
            let end = next + self.rng.u64(1..=PACKET_MESSAGES_MAX);
            for path in 0..self.conditions.paths.len() {
                let cut = if path == 1 { self.rng.u64(next..end) } else { next };
                self.send(time_us, index, path, next..cut);
                self.send(time_us, index, path, cut..end);
            }
            if self.conditions.has_strays && packet == stray_after {
                self.send_stray(time_us, index, end);
            }
            // Loss must not make the feed seem to have stopped just as a copy begins.
            if self.conditions.paths.len() > 2 && interval_us > 100_000 {
                self.arrive(time_us, index, 0, heartbeat(name, end).into());
            }
            self.numberings[index].ends.push(end);
            (next, time_us) = (end, time_us + interval_us);
        }
        self.numberings[index].interval_us = interval_us;
        time_us += self.conditions.jitter_us;
        // A second source that begins after the first has stopped is a capture being replayed.
        let copies = self
            .conditions
            .paths
            .iter()
            .skip(self.conditions.first_copy())
            .map(|path| path.lag_us + 30_000);
        let copies_begun_us = copies.max().map_or(0, |lag_us| began_us + lag_us);
        while time_us < copies_begun_us {
            time_us = copies_begun_us.min(time_us + 500_000);
            self.send_to_all(time_us, index, heartbeat(name, next).into());
        }
        if let Some(last) = self.rng.choice([None, Some(false), Some(true)]).unwrap() {
            let last = if last { end_of_session(name, next) } else { heartbeat(name, next) };
            self.send_to_all(time_us, index, last.into());
        }
        time_us
    }

    fn send_to_all(&mut self, time_us: u64, index: usize, packet: Vec<u8>) {
        for path in 0..self.conditions.paths.len() {
            self.arrive(time_us + self.conditions.paths[path].lag_us, index, path, packet.clone());
        }
    }

    fn send(&mut self, time_us: u64, index: usize, path: usize, numbers: std::ops::Range<u64>) {
        let Conditions { loss, jitter_us, .. } = self.conditions;
        let is_sure = numbers.start == 1 && path >= self.conditions.first_copy();
        let is_lost = numbers.is_empty() || self.rng.f64() < loss && !is_sure;
        for _ in 0..if is_lost { 0 } else { 1 + self.rng.u8(..10) / 9 } {
            let at = time_us + self.conditions.paths[path].lag_us + self.rng.u64(..=jitter_us);
            self.arrive(at, index, path, self.packet(index, numbers.start, numbers.end));
            numbers.clone().for_each(|it| self.arrivals.entry((index, it)).or_default().push(at));
        }
    }

    /// One packet of another session, of an absurd number, or of other bytes. The feed goes on.
    fn send_stray(&mut self, time_us: u64, index: usize, next: u64) {
        let name = session(&self.numberings[index].session);
        let packet = match self.rng.u8(..4) {
            0 => pack(session(&format!("X{}", self.events_made)), 1, ["foreign"]),
            1 => pack(name, self.rng.u64(1 << 40..1 << 41), ["stray"]),
            2 => heartbeat(name, self.rng.u64(1 << 40..1 << 41)).into(),
            _ => {
                // In a hole, nothing could tell it from the message that is awaited.
                let number = self.rng.u64(2..next / 2);
                let mut arrivals = self.arrivals.get(&(index, number)).into_iter().flatten();
                let has_come = arrivals.any(|&at| at < time_us);
                pack(name, if has_come { number } else { 1 << 40 }, ["stray"])
            }
        };
        let path = self.rng.usize(..self.conditions.paths.len());
        let time_us = time_us + self.conditions.paths[path].lag_us;
        self.arrive(time_us, index, path, packet);
        self.arrive(time_us + self.conditions.jitter_us, index, path, heartbeat(name, next).into());
    }

    fn label(&self, index: usize, number: u64) -> String {
        let is_common = number <= self.numberings[index].common;
        if is_common { format!("all.{number}") } else { format!("{index}.{number}") }
    }

    fn packet(&self, index: usize, first: u64, end: u64) -> Vec<u8> {
        let messages = (first..end).map(|number| self.label(index, number));
        pack(session(&self.numberings[index].session), first, messages)
    }

    fn arrive(&mut self, time_us: u64, index: usize, path: usize, packet: Vec<u8>) {
        let port = self.numberings[index].port + path as u16;
        self.schedule(time_us, Event::Packet(self.conditions.paths[path].line, port, packet));
    }

    fn schedule(&mut self, time_us: u64, event: Event) {
        self.events_made += 1;
        self.events.insert((time_us, self.events_made), event);
    }

    /// The server has what its present numbering has sent so far.
    fn answer(&mut self, time_us: u64, (first, count): (u64, u16)) {
        let index = self.numberings.iter().rposition(|each| each.began_us <= time_us).unwrap();
        let Numbering { began_us, interval_us, ref ends, .. } = self.numberings[index];
        let sent = ends[(ends.len() - 1).min(((time_us - began_us) / interval_us) as usize)];
        let end = sent.min(first.saturating_add(count.min(30).into()));
        let at = time_us + self.rng.u64(100..3000);
        let is_in_time = self.numberings.get(index + 1).is_none_or(|next| at < next.began_us);
        if self.rng.f64() >= self.conditions.server_loss.unwrap() && first < end && is_in_time {
            self.schedule(at, Event::Reply(self.packet(index, first, end)));
        }
    }

    /// Each entry comes with its time. Timers run only when the decoder says that they are due.
    fn run(&mut self) -> Vec<(u64, String)> {
        let server = self.conditions.server_loss.map_or("", |_| REQUESTS);
        let waits = self.conditions.paths.len() > 1 || self.conditions.server_loss.is_some();
        let gap_wait_us = if waits { GAP_WAIT_US } else { 0 };
        let options = format!("{TWO_LINES}&gap_wait={gap_wait_us}us&{server}");
        let cramped = Capacity { bytes: 100, packets: 8, holes: 3 };
        let capacity = if self.conditions.is_cramped { cramped } else { Capacity::of(1 << 20) };
        let mut rig = Rig::holding(capacity, &options);
        let mut transcript = Vec::new();
        loop {
            let timers = [rig.decoder.expiry().time(), rig.decoder.next_request().time()];
            let timer_us = timers.into_iter().flatten().min();
            let timer_us = timer_us.map(|time| (time.max(rig.now) - rig.start).as_micros() as u64);
            let event_us = self.events.first_key_value().map(|(&(time_us, _), _)| time_us);
            let Some(time_us) = timer_us.into_iter().chain(event_us).min() else { break };
            rig.now = rig.start + Duration::from_micros(time_us);
            let event = (event_us == Some(time_us)).then(|| self.events.pop_first().unwrap().1);
            let entries = match event {
                Some(Event::Packet(line, port, packet)) => rig.on(line).via(port).decode(&packet),
                Some(Event::Reply(packet)) => rig.reply(&packet),
                None => rig.expire(),
            };
            transcript.extend(entries.into_iter().map(|entry| (time_us, entry)));
            rig.requests().into_iter().for_each(|request| self.answer(time_us, request));
        }
        transcript
    }

    /// Whether a message may arrive and yet be only reported.
    fn may_lose(&self) -> bool {
        let Conditions { server_loss, is_cramped, has_strays, .. } = self.conditions;
        let is_disturbed = is_cramped || has_strays || self.numberings.len() > 1;
        // A restart's common messages are held for only a second.
        let starts_slowly = |it: &Numbering| it.common * it.interval_us > 1_000_000;
        self.numberings[1..].iter().any(starts_slowly)
            || !self.conditions.is_faultless() && (is_disturbed || server_loss != Some(0.0))
    }

    /// Each message that arrived, or that a later one revealed, is delivered once and in order, or
    /// is covered by a notice. No notice covers more than it counts. Returns how many messages
    /// arrived and are only covered.
    fn check(&self, transcript: &[(u64, String)]) -> Result<u64, String> {
        let (mut delivered, mut gaps, mut unverified) = (HashMap::new(), Vec::new(), Vec::new());
        let (mut highest, mut unverified_messages) = (HashMap::new(), 0);
        for (time_us, entry) in transcript {
            match entry.split_once(' ') {
                // Another session's packet may be a new sender's, and so may be delivered.
                None if entry == "stray" => return Err("a stray was delivered".into()),
                None => {
                    *delivered.entry(entry.as_str()).or_insert(0_usize) += 1;
                    if let Some((index, number)) = entry.split_once('.').filter(|it| it.0 != "all")
                    {
                        let number: u64 = number.parse().unwrap();
                        if highest.insert(index, number) > Some(number) {
                            return Err(format!("{entry} came out of order"));
                        }
                    }
                }
                Some(("gap", gap)) => {
                    let (place, count) = gap.split_once('+').unwrap();
                    let (name, first) = place.split_at(place.rfind(['S', '-']).unwrap() + 1);
                    let [first, count] = [first, count].map(|it| it.parse::<u64>().unwrap());
                    if count > 1000 {
                        return Err(format!("a stray caused {entry}"));
                    }
                    gaps.extend((first..first + count).map(|number| (*time_us, name, number)));
                }
                Some(("unverified", datagrams)) => {
                    unverified.push(*time_us);
                    unverified_messages += PACKET_MESSAGES_MAX * datagrams.parse::<u64>().unwrap();
                }
                Some(_) => {}
            }
        }
        // The runs that sent each label, which are several if it is common to them.
        let mut labels = BTreeMap::<_, Vec<usize>>::new();
        for (index, Numbering { ends, .. }) in self.numberings.iter().enumerate() {
            for number in 1..ends[ends.len() - 1] {
                labels.entry((self.label(index, number), number)).or_default().push(index);
            }
        }
        let mut covered = 0;
        for ((label, number), mut runs) in labels {
            let count = delivered.get(label.as_str()).copied().unwrap_or(0);
            if count > runs.len() {
                return Err(format!("{label} came twice"));
            }
            let arrivals = |index| self.arrivals.get(&(index, number)).into_iter().flatten();
            let has_arrived = |&index: &usize| arrivals(index).next().is_some();
            covered +=
                runs.iter().filter(|it| has_arrived(it)).count().saturating_sub(count) as u64;
            runs.retain(|it| has_arrived(it) || highest.get(&*it.to_string()) > Some(&number));
            let mut missing = runs.len().saturating_sub(count);
            for index in runs {
                let Numbering { session, began_us, .. } = &self.numberings[index];
                let is_its_gap = |it: &(u64, &str, u64)| {
                    it.0 >= *began_us && (it.1, it.2) == (session.as_str(), number)
                };
                let is_unverified = |&at: &u64| {
                    unverified.iter().any(|it| (at..=at + UNVERIFIED_WITHIN_US).contains(it))
                };
                if missing == 0 {
                    break;
                } else if let Some(at) = gaps.iter().position(is_its_gap) {
                    gaps.remove(at);
                    missing -= 1;
                } else if unverified_messages > 0 && arrivals(index).any(is_unverified) {
                    (unverified_messages, missing) = (unverified_messages - 1, missing - 1);
                }
            }
            if missing > 0 {
                return Err(format!("{label} was lost in silence"));
            }
        }
        Ok(covered)
    }
}

#[test]
fn each_message_is_delivered_once_or_covered_by_a_notice() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, seeds) = (setting("SEED", 0), setting("SEEDS", SEEDS));
    let (mut faults, mut worlds_with_loss) = (Vec::new(), 0);
    for seed in first..first + seeds {
        let mut world = World::new(seed);
        let transcript = world.run();
        match world.check(&transcript) {
            Ok(0) => {}
            Ok(_) if world.may_lose() => worlds_with_loss += 1,
            outcome => faults.push(format!("seed {seed}: {outcome:?} in {:?}", world.conditions)),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let is_varied = (seeds / 10..seeds * 3 / 4).contains(&worlds_with_loss);
    assert!(is_varied || seeds < SEEDS, "{worlds_with_loss}");
}
