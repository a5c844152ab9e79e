//! A stream as a plain list, and a comparison of every query's answer with the list's.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::stream::store::{Cursor, Filter, Limits, Message, Purge, Stream, Totals};

pub(super) const SUBJECTS: [&str; 9] =
    ["a", "a.x", "a.y", "a.x.1", "ab", "b.x", "b.y", "c", "d.x.2"];
const TERMS: [&str; 11] =
    ["a", "a.x", "c", "d.x.2", "none", "*", "a.*", "a.>", "*.x", "*.x.>", ">"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stored {
    pub(super) seq: u64,
    pub(super) time: u64,
    pub(super) subject: &'static str,
    pub(super) headers: Vec<u8>,
    pub(super) payload: Vec<u8>,
}

impl Stored {
    pub(super) fn of(message: Message<'_>) -> Rc<Self> {
        let subject =
            SUBJECTS.iter().find(|subject| subject.as_bytes() == message.subject).unwrap();
        let (headers, payload) = (message.headers.into(), message.payload.into());
        Rc::new(Self { seq: message.seq, time: message.time, subject, headers, payload })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Terms(Vec<&'static str>);

impl Terms {
    pub(super) fn random(rng: &mut Rng) -> Self {
        Self((0..rng.usize(..3)).map(|_| TERMS[rng.usize(..TERMS.len())]).collect())
    }

    pub(super) fn filter(&self) -> Filter {
        Filter::new(&self.0)
    }

    fn select(&self, subject: &str) -> bool {
        fn matches(term: &str, subject: &str) -> bool {
            match (term.split_once('.'), subject.split_once('.')) {
                (Some((a, term)), Some((b, subject))) => {
                    (a == "*" || a == b) && matches(term, subject)
                }
                (None, rest) => term == ">" || term == subject || term == "*" && rest.is_none(),
                (Some(_), None) => false,
            }
        }
        self.0.is_empty() || self.0.iter().any(|term| matches(term, subject))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Model {
    pub(super) in_memory: bool,
    pub(super) messages: Vec<Rc<Stored>>,
    pub(super) last_seq: u64,
    pub(super) last_time: u64,
    pub(super) limits: Limits,
    pub(super) metadata: Vec<u8>,
    /// Each consumer's snapshot, followed by its journal.
    pub(super) saved: BTreeMap<String, Vec<Vec<u8>>>,
    /// Each hole's first and last sequences and its notices, in order.
    pub(super) holes: Vec<(u64, u64, Vec<u8>)>,
    pub(super) sources: Vec<u8>,
}

impl Model {
    /// What a stream in files holds.
    pub(super) fn of(stream: &mut Stream) -> Self {
        let Totals { last_seq, last_time, .. } = stream.totals();
        let messages = read(stream, &mut Cursor::at(0), Filter::ALL, last_seq, usize::MAX);
        let saved = stream.saved().map(|(name, saved)| {
            (name.into(), [&saved.snapshot].into_iter().chain(&saved.journal).cloned().collect())
        });
        let (limits, metadata) = (stream.limits, stream.metadata().into());
        Self {
            in_memory: false,
            messages,
            last_seq,
            last_time,
            limits,
            metadata,
            saved: saved.collect(),
            holes: stream.holes_from(0).map(|it| (it.first, it.last, it.notices.into())).collect(),
            sources: stream.sources().into(),
        }
    }

    fn bytes(&self) -> u64 {
        let size = |m: &Rc<Stored>| {
            let overhead = if self.in_memory { 16 } else { 30 + 4 * m.headers.len().min(1) };
            (overhead + m.subject.len() + m.headers.len() + m.payload.len()) as u64
        };
        self.messages.iter().map(size).sum()
    }

    /// Says whether the message was taken.
    pub(super) fn append(&mut self, message: &Stored) -> bool {
        let mut next = self.clone();
        next.last_seq += 1;
        next.last_time = self.last_time.max(message.time);
        next.messages.push(Rc::new(Stored {
            seq: next.last_seq,
            time: next.last_time,
            ..message.clone()
        }));
        let is_refused = next.limit_subjects() && self.limits.discard_new_per_subject
            || next.limit_totals() && self.limits.discard_new
            || next.messages.is_empty();
        if !is_refused {
            *self = next;
        }
        !is_refused
    }

    /// Says whether anything went.
    pub(super) fn limit_subjects(&mut self) -> bool {
        let Some(max) = self.limits.max_per_subject else { return false };
        let purge = |subject| self.purge(&Terms(vec![subject]), Purge::Keep(max));
        SUBJECTS.into_iter().map(purge).sum::<u64>() > 0
    }

    pub(super) fn limit_totals(&mut self) -> bool {
        let before = self.messages.len();
        while self.limits.max_messages.is_some_and(|max| self.messages.len() as u64 > max)
            || self.limits.max_bytes.is_some_and(|max| self.bytes() > max)
        {
            self.messages.remove(0);
        }
        self.messages.len() < before
    }

    pub(super) fn purge(&mut self, terms: &Terms, purge: Purge) -> u64 {
        let mut seqs: Vec<_> = self.matching(terms, 0).iter().map(|m| m.seq).collect();
        match purge {
            Purge::All => {}
            Purge::Below(below) => seqs.retain(|seq| *seq < below),
            Purge::Keep(count) => seqs.truncate(seqs.len().saturating_sub(count as usize)),
        }
        self.messages.retain(|message| seqs.binary_search(&message.seq).is_err());
        seqs.len() as u64
    }

    pub(super) fn matching(&self, terms: &Terms, from: u64) -> Vec<Rc<Stored>> {
        let selected: Vec<_> =
            SUBJECTS.into_iter().filter(|subject| terms.select(subject)).collect();
        self.messages
            .iter()
            .filter(|m| m.seq >= from && selected.contains(&m.subject))
            .cloned()
            .collect()
    }

    /// Mostly among the messages, and sometimes anywhere.
    pub(super) fn random_seq(&self, rng: &mut Rng) -> u64 {
        let first = self.messages.first().map_or(0, |message| message.seq - 1);
        match rng.u8(..20) {
            0 => [0, u64::MAX][rng.usize(..2)],
            1..4 => rng.u64(..self.last_seq + 3),
            4..8 => self.last_seq,
            _ => rng.u64(first..self.last_seq + 2),
        }
    }

    pub(super) fn compare_totals(&self, stream: &Stream) {
        let first = self.messages.first();
        let after_last = if self.last_seq == 0 { 0 } else { self.last_seq + 1 };
        let subjects = SUBJECTS.iter().filter(|s| self.messages.iter().any(|m| m.subject == **s));
        let totals = Totals {
            messages: self.messages.len() as u64,
            bytes: self.bytes(),
            first_seq: first.map_or(after_last, |message| message.seq),
            first_time: first.map_or(0, |message| message.time),
            last_seq: self.last_seq,
            last_time: self.last_time,
            subjects: subjects.count() as u64,
        };
        assert_eq!(stream.totals(), totals);
        let expiry = first.zip(self.limits.max_age).map(|(m, age)| m.time + age.as_nanos() as u64);
        assert_eq!(stream.next_expiry(), expiry);
    }

    pub(super) fn compare_queries(&self, stream: &mut Stream, rng: &mut Rng) {
        let (terms, seq) = (Terms::random(rng), self.random_seq(rng));
        let (filter, all, later) =
            (terms.filter(), self.matching(&terms, 0), self.matching(&terms, seq));
        let asked = format!("{terms:?} from {seq}");
        let message = self.messages.iter().find(|message| message.seq == seq);
        assert_eq!(stream.get(seq).unwrap().map(Stored::of).as_ref(), message);
        assert_eq!(stream.count_from(&filter, seq).unwrap(), later.len() as u64, "{asked}");
        assert_eq!(stream.next_seq(&filter, seq).unwrap(), later.first().map(|m| m.seq), "{asked}");
        assert_eq!(stream.last_seq(&filter).unwrap(), all.last().map(|m| m.seq), "{asked}");

        let mut subjects = BTreeMap::new();
        for message in &all {
            let (count, last) =
                subjects.entry(message.subject.as_bytes().to_vec()).or_insert((0, 0));
            (*count, *last) = (*count + 1, message.seq);
        }
        let mut lasts: Vec<_> = subjects.values().map(|(_, last)| *last).collect();
        lasts.sort();
        assert_eq!(stream.last_per_subject(&filter).unwrap(), lasts, "{asked}");
        let (mut paged, mut after, budget) = (Vec::new(), None, rng.usize(1..5));
        loop {
            let visit = |name: &[u8], count| paged.push((name.to_vec(), count));
            after = stream.subjects(&filter, after.as_deref(), budget, visit);
            if after.is_none() {
                break;
            }
        }
        assert!(paged.into_iter().eq(subjects.into_iter().map(|(name, (count, _))| (name, count))));

        let time = message.map_or(rng.u64(..self.last_time + 2), |message| message.time);
        let since = || self.messages.iter().filter(|message| message.time >= time);
        let first = since().next().map_or(self.last_seq + 1, |message| message.seq);
        assert_eq!(stream.seq_at_time(time).unwrap(), first);
        let mut with_headers = Vec::new();
        stream.headers_since(time, |message| with_headers.push(Stored::of(message))).unwrap();
        assert!(with_headers.iter().eq(since().filter(|message| !message.headers.is_empty())));
    }
}

pub(super) fn read(
    stream: &mut Stream,
    cursor: &mut Cursor,
    filter: &Filter,
    up_to: u64,
    count: usize,
) -> Vec<Rc<Stored>> {
    let mut messages = Vec::new();
    while messages.len() < count && cursor.next_seq() <= up_to {
        messages.extend(stream.read(cursor, filter, up_to).unwrap().map(Stored::of));
    }
    messages
}
