//! Random use of a stream, compared with the model, through restarts, power cuts and failures.

use std::env;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::model::{Model, SUBJECTS, Stored, Terms, read};
use super::rig::{Rig, SMALL};
use super::simulated::{Image, Simulated};
use crate::stream::store::{Cursor, Error, Hole, Limits, Lsn, Purge, Result, Storage, Stream};

const STEPS: usize = 1200;

#[derive(Clone, Copy, PartialEq)]
enum Hazard {
    None,
    Crashes,
    /// Crashes too.
    FailingDisk,
}

/// A state that a crash may go back to.
struct Past {
    model: Model,
    lsn: Lsn,
    /// Whether a sync interval excuses it from surviving a power cut.
    is_excused: bool,
}

struct World {
    rng: Rng,
    hazard: Hazard,
    interval: Duration,
    rig: Rig,
    stream: Stream,
    model: Model,
    /// From the latest state that a power cut must leave.
    history: Vec<Past>,
    /// The index in `history` of the latest that a killed process must leave.
    answered: usize,
    acknowledged_seq: u64,
    /// Each with the sequence from which the model says that it reads.
    readers: Vec<(Cursor, Terms, u64)>,
    /// The messages that are being erased, each with the LSN of its removal.
    erasing: Vec<(Rc<Stored>, Lsn)>,
    /// Every id that was stored, with its sequence.
    ids: Vec<(String, u64)>,
    now: Instant,
}

impl World {
    fn new(seed: u64, storage: Storage, hazard: Hazard) -> Self {
        let mut rng = Rng::with_seed(seed);
        let interval = Duration::from_secs(if seed % 3 == 2 { 2 } else { 0 });
        let disk = Simulated::new(Image::default(), seed);
        let (rig, _) = Rig::open_with(disk, SMALL, interval).unwrap();
        let limits = random_limits(&mut rng);
        let stream = rig.store.create("S", storage, limits, b"").unwrap();
        let model = Model { in_memory: storage == Storage::Memory, limits, ..Model::default() };
        let history = vec![Past { model: model.clone(), lsn: stream.lsn(), is_excused: false }];
        let (readers, now) = (Vec::new(), Instant::now());
        Self {
            rng,
            hazard,
            interval,
            rig,
            stream,
            model,
            history,
            answered: 0,
            acknowledged_seq: 0,
            readers,
            erasing: Vec::new(),
            ids: Vec::new(),
            now,
        }
    }

    fn step(&mut self) {
        if self.hazard != Hazard::None {
            self.inject_faults();
        }
        let before = self.model.messages.clone();
        let is_excused = self.act() && !self.interval.is_zero();
        self.model.compare_totals(&self.stream);
        let mut removed = Vec::new();
        if self.stream.take_removals(|seq, subject| removed.push((seq, subject.to_vec()))) {
            removed.sort();
            let is_gone = |seq| self.model.messages.binary_search_by_key(&seq, |m| m.seq).is_err();
            let gone = before.iter().filter(|message| is_gone(message.seq));
            assert_eq!(removed, gone.map(|m| (m.seq, m.subject.into())).collect::<Vec<_>>());
        }
        if self.history.last().unwrap().model != self.model {
            self.history.push(Past {
                model: self.model.clone(),
                lsn: self.stream.lsn(),
                is_excused,
            });
        }

        let crashed = self.rig.disk.state().crashed.take();
        if let Some(image) = crashed {
            return self.recover(image, true);
        }
        self.check_erasures();
        self.acknowledged_seq = self.stream.safe_seq();
        let is_safe = |past: &Past| self.stream.is_safe(past.lsn);
        let durable = self.history.iter().rposition(|past| is_safe(past) && !past.is_excused);
        self.history.drain(..durable.unwrap_or(0));
        self.answered = self.history.iter().rposition(is_safe).unwrap_or(0);

        if !self.model.in_memory && self.rng.u8(..) == 0 {
            let outcome = if self.rng.bool() { self.stream.close() } else { self.stream.sync() };
            if self.is_done(outcome) {
                self.answered = self.history.len() - 1;
            }
            self.recover(self.rig.image(), false);
        }
    }

    fn check_erasures(&mut self) {
        let is_done = |(_, lsn): &mut (_, Lsn)| self.stream.is_erased(*lsn);
        for (message, _) in self.erasing.extract_if(.., is_done) {
            assert_erased(&message, self.rig.image(), &mut self.rng);
        }
    }

    fn inject_faults(&mut self) {
        let mut disk = self.rig.disk.state();
        // The moments around a checkpoint are few, and the most delicate.
        let odds = if self.stream.maintenance.is_idle() { 80 } else { 25 };
        if self.rng.u8(..odds) == 0 {
            disk.crash_after = Some(self.rng.usize(..12));
        }
        if self.hazard == Hazard::FailingDisk && self.rng.u8(..30) == 0 {
            disk.failure_rate = [0.0, 0.0, 0.1, 0.5][self.rng.usize(..4)];
            let room = (self.rng.u8(..3) == 0).then(|| self.rng.usize(..1000));
            disk.capacity = room.map(|room| disk.image.used_bytes() + room);
        }
    }

    /// Only a failing disk may make something fail.
    fn is_done<T>(&self, outcome: Result<T>) -> bool {
        match outcome {
            Ok(_) => true,
            Err(Error::Io { .. }) if self.hazard == Hazard::FailingDisk => false,
            Err(error) => panic!("{error}"),
        }
    }

    /// Does one thing, and says whether a sync interval would excuse it.
    fn act(&mut self) -> bool {
        let (rng, stream, model) = (&mut self.rng, &mut self.stream, &mut self.model);
        let bytes: Vec<_> = (0..rng.usize(..60)).map(|_| rng.u8(..)).collect();
        let name = ["one", "two"][rng.usize(..2)];
        match rng.u16(..1000) {
            0..520 => self.append(bytes),
            520..540 => {
                let last =
                    if rng.bool() { model.last_seq + 1 } else { rng.u64(1..=model.last_seq + 1) };
                let first = last.saturating_sub(rng.u64(..2) * rng.u64(..40)).max(1);
                let outcome = stream.put_hole(Hole { first, last, notices: &bytes });
                if self.is_done(outcome) {
                    self.model.holes.retain(|hole| hole.1 < first || hole.0 > last);
                    self.model.holes.push((first, last, bytes));
                    self.model.holes.sort();
                }
            }
            540..550 => {
                let is_urgent = rng.bool();
                let outcome = stream.set_sources(&bytes, is_urgent);
                if self.is_done(outcome) {
                    self.model.sources = bytes;
                }
                return !is_urgent;
            }
            550..650 => {
                self.now += Duration::from_millis(rng.u64(..700));
                let outcome = stream.commit(self.now);
                self.is_done(outcome);
            }
            650..720 => self.rig.run_syncs(),
            720..780 => self.rig.run_maintenance(),
            780..830 => model.compare_queries(stream, rng),
            830..890 => self.read_on(),
            890..900 => {
                let now = model.last_time + rng.u64(..20);
                stream.expire(now).unwrap();
                let age = model.limits.max_age.map(|age| age.as_nanos() as u64);
                model.messages.retain(|message| age.is_none_or(|age| message.time + age > now));
            }
            900..920 => {
                let outcome = stream.journal(name, &bytes);
                if self.is_done(outcome)
                    && let Some(saved) = self.model.saved.get_mut(name)
                {
                    saved.push(bytes);
                }
            }
            choice => {
                self.administer(choice, name, bytes);
                return false;
            }
        }
        true
    }

    fn administer(&mut self, choice: u16, name: &str, bytes: Vec<u8>) {
        let (rng, stream, model) = (&mut self.rng, &mut self.stream, &mut self.model);
        let seq = model.random_seq(rng);
        match choice {
            ..975 => {
                let removed = model.messages.extract_if(.., |message| message.seq == seq).last();
                if rng.bool() {
                    assert_eq!(stream.remove(seq).unwrap(), removed.is_some());
                } else {
                    assert_eq!(stream.erase(seq).unwrap(), removed.is_some());
                    self.erasing.extend(removed.map(|message| (message, stream.lsn())));
                }
            }
            975..985 => {
                let kinds =
                    [Purge::All, Purge::Below(seq), Purge::Below(seq), Purge::Keep(rng.u64(..40))];
                let (terms, purge) = (Terms::random(rng), kinds[rng.usize(..4)]);
                assert_eq!(
                    stream.purge(&terms.filter(), purge).unwrap(),
                    model.purge(&terms, purge)
                );
            }
            985..993 => {
                let outcome = stream.save(name, &bytes);
                if self.is_done(outcome) {
                    self.model.saved.insert(name.into(), vec![bytes]);
                }
            }
            993..995 => {
                stream.forget(name);
                model.saved.remove(name);
            }
            _ => {
                let limits = random_limits(rng);
                let outcome = stream.configure(limits, &bytes);
                if self.is_done(outcome) {
                    (self.model.limits, self.model.metadata) = (limits, bytes);
                    self.model.limit_subjects();
                    self.model.limit_totals();
                }
            }
        }
    }

    fn append(&mut self, mut payload: Vec<u8>) {
        let rng = &mut self.rng;
        if rng.u8(..100) == 0 {
            payload = payload.repeat(50);
        }
        // Skewed, so that the rare subjects keep old segments alive.
        let subject = SUBJECTS[(rng.f64().powi(4) * SUBJECTS.len() as f64) as usize];
        let id = (rng.u8(..20) == 0).then(|| rng.u64(..).to_string());
        let headers = id.as_ref().map(|id| format!("NATS/1.0\r\nNats-Msg-Id:{id}\r\n\r\n").into());
        let headers = headers.unwrap_or_default();
        let time = (self.model.last_time + rng.u64(..5)).saturating_sub(1).max(1);
        let message = Stored { seq: 0, time, subject, headers, payload };
        match self.stream.append(subject.as_bytes(), &message.headers, &message.payload, time) {
            Ok(seq) => {
                assert!(self.model.append(&message) && seq == self.model.last_seq);
                self.ids.extend(id.map(|id| (id, seq)));
            }
            Err(Error::TooManyMessages | Error::TooManyBytes | Error::TooManyForSubject) => {
                assert!(!self.model.append(&message));
            }
            failure => assert!(!self.is_done(failure)),
        }
    }

    /// Reads a little with a cursor that has lived through whatever happened since its last use.
    fn read_on(&mut self) {
        let rng = &mut self.rng;
        if self.readers.len() < 3 {
            let from = self.model.random_seq(rng);
            self.readers.push((Cursor::at(from), Terms::random(rng), from));
        }
        let index = rng.usize(..self.readers.len());
        let (cursor, terms, from) = &mut self.readers[index];
        let (up_to, count) = (self.model.last_seq.saturating_sub(rng.u64(..4)), rng.usize(1..20));
        let mut expected = self.model.matching(terms, *from);
        expected.retain(|message| message.seq <= up_to);
        expected.truncate(count);
        assert_eq!(read(&mut self.stream, cursor, &terms.filter(), up_to, count), expected);
        *from = expected.get(count - 1).map_or((*from).max(up_to + 1), |message| message.seq + 1);
        assert_eq!(cursor.next_seq(), *from);
        if rng.u8(..8) == 0 {
            self.readers.swap_remove(index);
        }
    }

    /// Starts again from `image`, perhaps crashing again during the recovery.
    fn recover(&mut self, mut image: Image, may_cut_power: bool) {
        loop {
            if may_cut_power && self.rng.bool() {
                image.cut_power(&mut self.rng);
                if !self.interval.is_zero() {
                    (self.answered, self.acknowledged_seq) = (0, 0);
                }
            }
            let disk = Simulated::new(image, self.rng.u64(..));
            disk.state().crash_after =
                (may_cut_power && self.rng.bool()).then(|| self.rng.usize(..14));
            let (rig, mut streams) = Rig::open_with(disk.clone(), SMALL, self.interval).unwrap();
            (self.rig, self.stream) = (rig, streams.pop().unwrap());
            let Some(crashed) = disk.state().crashed.take() else { break };
            image = crashed;
        }
        self.model = Model::of(&mut self.stream);
        let allowed = &self.history[self.answered..];
        assert!(
            allowed.iter().any(|past| past.model == self.model),
            "not a state that was reached"
        );
        assert!(self.model.last_seq >= self.acknowledged_seq);
        assert_eq!(self.stream.safe_seq(), self.model.last_seq);
        self.model.compare_totals(&self.stream);
        self.model.compare_queries(&mut self.stream, &mut self.rng);
        self.history =
            vec![Past { model: self.model.clone(), lsn: self.stream.lsn(), is_excused: false }];
        self.answered = 0;
        self.readers.clear();
        // An erasure that a crash interrupts has either not begun, or is finished by the recovery.
        for (message, _) in self.erasing.drain(..) {
            if message.seq <= self.model.last_seq && !self.model.messages.contains(&message) {
                assert_erased(&message, self.rig.image(), &mut self.rng);
            }
        }
        self.ids.retain(|(id, seq)| {
            let found = self.stream.seq_of_id(self.stream.digest(id.as_bytes()).unwrap());
            assert_eq!(found, Some(*seq).filter(|seq| *seq <= self.model.last_seq));
            found.is_some()
        });
    }

    /// Whatever has happened, a sound disk makes the stream work again.
    fn finish(mut self) {
        let mut disk = self.rig.disk.state();
        (disk.capacity, disk.failure_rate) = (None, 0.0);
        drop(disk);
        self.stream.sync().unwrap();
        assert!(self.stream.is_safe(self.stream.lsn()) && self.stream.is_idle());
        self.stream.close().unwrap();
        self.check_erasures();
        assert!(self.erasing.is_empty());
        let held = Model { in_memory: self.model.in_memory, ..Model::of(&mut self.stream) };
        assert_eq!(held, self.model);
        self.stream.configure(Limits::default(), b"").unwrap();
        assert_eq!(self.stream.append(b"a", b"", b"", 0).unwrap(), self.model.last_seq + 1);
    }
}

/// Short texts turn up by chance. The subjects are all short, and have tests of their own.
fn assert_erased(message: &Stored, mut image: Image, rng: &mut Rng) {
    let texts = [&message.headers, &message.payload].into_iter().filter(|text| text.len() >= 8);
    assert!(!texts.clone().any(|text| image.has(text)), "{message:?} is in a file");
    image.cut_power(rng);
    assert!(!texts.clone().any(|text| image.has(text)), "a power cut brings {message:?} back");
}

fn random_limits(rng: &mut Rng) -> Limits {
    let mut sometimes = |odds: u8, max: u64| (rng.u8(..odds) == 0).then(|| rng.u64(1..max));
    Limits {
        max_messages: sometimes(4, 150),
        max_bytes: sometimes(4, 10_000),
        max_age: sometimes(3, 300).map(Duration::from_nanos),
        max_per_subject: sometimes(2, 6),
        discard_new: sometimes(6, 2).is_some(),
        discard_new_per_subject: sometimes(10, 2).is_some(),
    }
}

/// `SEED` replays one seed, and `SEEDS` sets how many are run.
fn simulate(storage: Storage, hazard: Hazard) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    for seed in number("SEED").map_or(0..number("SEEDS").unwrap_or(24), |seed| seed..seed + 1) {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, storage, hazard);
            (0..STEPS).for_each(|_| world.step());
            world.finish();
        });
        assert!(outcome.is_ok(), "replay with SEED={seed}");
    }
}

#[test]
fn a_stream_in_memory_agrees_with_the_model() {
    simulate(Storage::Memory, Hazard::None);
}

#[test]
fn a_stream_in_files_agrees_with_the_model_across_restarts() {
    simulate(Storage::File, Hazard::None);
}

#[test]
fn crashes_and_power_cuts_lose_nothing_answered_and_split_no_change() {
    simulate(Storage::File, Hazard::Crashes);
}

#[test]
fn failed_writes_failed_syncs_and_full_disks_lose_nothing_answered() {
    simulate(Storage::File, Hazard::FailingDisk);
}
