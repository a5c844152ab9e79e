//! One response queue: its tags' patterns, how far it has come, and the requests that restore it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::{Error, Message};
use crate::escape::printable_message;
use crate::position::Bookmarks;
use crate::router::{LOSS_SUBJECT, SubscribeOptions};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Add,
    Remove,
    Set,
    List,
    Clear,
}

/// A tagged request.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) action: Action,
    pub(super) tag: String,
    pub(super) patterns: BTreeSet<String>,
    pub(super) options: SubscribeOptions,
}

impl Request {
    pub(super) fn new(
        action: Action,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Self {
        // Only a signal filter can span lines, and to JSON a space is as good.
        let line = |pattern: &str| pattern.trim_ascii().replace('\n', " ");
        let patterns = patterns.into_iter().map(|pattern| line(pattern.as_ref())).collect();
        Self { action, tag: tag.to_owned(), patterns, options: options.clone() }
    }

    pub(super) fn subject(&self) -> String {
        let action = match self.action {
            Action::Add => "add",
            Action::Remove => "remove",
            Action::Set => "set",
            Action::List => "list",
            Action::Clear => "clear",
        };
        format!("$LC.{action}{}{}", if self.tag.is_empty() { "" } else { "." }, self.tag)
    }

    /// The line end comes first, or a pattern could lose a leading byte-order mark.
    pub(super) fn body(&self) -> String {
        self.patterns.iter().flat_map(|pattern| ["\n", pattern]).collect()
    }

    /// Has a rejection name its pattern, since the caller never saw the lines of the body.
    pub(super) fn explain(&self, mut error: Error) -> Error {
        if let Error::Rejected { reason, .. } = &mut error
            && let Some((line, cause)) =
                reason.strip_prefix("line ").and_then(|it| it.split_once(": "))
            && let Some(index) = line.parse::<usize>().ok().and_then(|line| line.checked_sub(2))
            && let Some(pattern) = self.patterns.iter().nth(index)
        {
            *reason = match cause.starts_with("pattern `") {
                true => cause.to_owned(),
                false => format!("pattern `{}`: {cause}", printable_message(pattern)),
            };
        }
        error
    }

    pub(super) fn bytes(&self) -> usize {
        self.options.header_block().len()
            + self.patterns.iter().map(|it| it.len() + 1).sum::<usize>()
    }

    /// What must go before a resume, so that the notices among the replayed messages have a listener.
    pub(super) fn listening_first(&self) -> Option<Self> {
        let patterns: BTreeSet<_> =
            self.patterns.iter().filter(|it| is_loss(it.as_bytes())).cloned().collect();
        let (tag, options) = (self.tag.clone(), SubscribeOptions::new());
        (!patterns.is_empty() && !self.options.after.is_empty()).then_some(Self {
            action: Action::Add,
            tag,
            patterns,
            options,
        })
    }
}

/// Whether a subject or a pattern asks for notices.
pub(super) fn is_loss(subject: &[u8]) -> bool {
    matches!(subject.strip_prefix(LOSS_SUBJECT.as_bytes()), Some(b"" | b".conflate"))
}

/// Fails if an answer says that its request changed nothing.
pub(super) fn rejection(answer: &Message<'_>) -> Result<(), Error> {
    let Some(reason) = answer.header("Nats-Service-Error") else { return Ok(()) };
    let code = answer.header("Nats-Service-Error-Code").and_then(|it| it.parse().ok());
    Err(Error::Rejected { code: code.unwrap_or(0), reason: printable_message(reason) })
}

pub(super) struct Queue {
    /// Its subject, on which the answers come.
    pub(super) inbox: String,
    pub(super) bookmarks: Bookmarks,
    /// What the server has agreed to.
    tags: BTreeMap<String, BTreeSet<String>>,
    has_positions: bool,
    has_asked_for_last: bool,
    every: Option<Duration>,
    /// The answers that are owed for a restoration, which come before those of `unanswered`.
    restoring: VecDeque<Restoring>,
    /// `None` for one that is known to change nothing, and so is not sent again.
    unanswered: VecDeque<Option<Request>>,
}

/// What the answer to a request of a restoration may tell.
#[derive(Clone, Copy, PartialEq)]
enum Restoring {
    Patterns,
    Resume { is_whole: bool },
}

/// What a new connection must be sent.
pub(super) struct Restoration {
    pub(super) requests: Vec<Request>,
    /// Whether the server will send, or report, all that the queue has missed.
    pub(super) is_whole: bool,
}

impl Queue {
    pub(super) fn new() -> Self {
        // Not fastrand, whose seeding leaves a block that a C program's leak checker reports.
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self {
            inbox: format!("_INBOX.{high:016x}{low:016x}"),
            bookmarks: Bookmarks::default(),
            tags: BTreeMap::new(),
            has_positions: false,
            has_asked_for_last: false,
            every: None,
            restoring: VecDeque::new(),
            unanswered: VecDeque::new(),
        }
    }

    pub(super) fn listens_for_loss(&self) -> bool {
        let has_loss = |patterns: &BTreeSet<String>| {
            patterns
                .range(LOSS_SUBJECT.to_owned()..)
                .take_while(|it| it.starts_with(LOSS_SUBJECT))
                .any(|it| is_loss(it.as_bytes()))
        };
        self.tags.values().any(has_loss)
    }

    /// Whether the next answer's body may have notices. That of a list has patterns.
    pub(super) fn awaits_notices(&self) -> bool {
        !self.restoring.is_empty() || !matches!(self.unanswered.front(), Some(None))
    }

    pub(super) fn answers_owed(&self) -> usize {
        self.restoring.len() + self.unanswered.len()
    }

    pub(super) fn sent(&mut self, request: Request) {
        self.unanswered.push_back(Some(request).filter(|it| it.action != Action::List));
    }

    /// Says that a request was rejected, for a caller that has looked ahead at its answer. So many
    /// `later` requests follow it.
    pub(super) fn foresee_rejection(&mut self, later: usize) {
        self.unanswered.iter_mut().nth_back(later).map(Option::take);
    }

    /// Returns whether it shows that a resume, which was taken to be whole, missed published messages.
    pub(super) fn answered(&mut self, answer: &Message<'_>) -> Result<bool, Error> {
        let restoring = self.restoring.pop_front();
        let request =
            if restoring.is_none() { self.unanswered.pop_front().flatten() } else { None };
        rejection(answer).map_err(|error| request.iter().fold(error, |it, by| by.explain(it)))?;
        request.into_iter().for_each(|request| self.apply(request));
        let Some(Restoring::Resume { is_whole }) = restoring else { return Ok(false) };
        Ok(self.bookmarks.has_missed_published(answer.published_ago()) && is_whole)
    }

    fn apply(&mut self, Request { action, tag, patterns, options }: Request) {
        let kept = self.tags.entry(tag).or_default();
        match action {
            Action::Add => kept.extend(patterns),
            Action::Remove => patterns.iter().for_each(|pattern| _ = kept.remove(pattern)),
            Action::Set | Action::Clear => *kept = patterns,
            Action::List => {}
        }
        self.tags.retain(|_, patterns| !patterns.is_empty());
        options.after.iter().for_each(|position| self.bookmarks.begin_at(position));
        self.has_positions |= options.positions == Some(true);
        self.has_asked_for_last |= options.last;
        self.every = options.every.or(self.every).filter(|interval| !interval.is_zero());
    }

    /// Call when the connection has ended. No request is longer than `bytes_max`, if that can be helped.
    pub(super) fn restore(&mut self, heard_at: Instant, bytes_max: usize) -> Restoration {
        let Restoration { mut requests, mut is_whole } = self.restore_tags(bytes_max);
        self.bookmarks.interrupt(heard_at);
        match requests.iter().any(|request| !request.options.after.is_empty()) {
            true => self.bookmarks.begin_resume(),
            false => self.bookmarks.forget_positions(),
        }
        self.unanswered.retain(Option::is_some);
        // Such a request may have been in force, with nothing to say from where.
        is_whole &= self.unanswered.iter().flatten().all(
            |Request { action, patterns, options, .. }| {
                let has_labels = patterns.iter().any(|it| !is_loss(it.as_bytes()));
                *action == Action::Remove || !has_labels || !options.after.is_empty()
            },
        );
        let kind = |request: &Request| match request.options.after.is_empty() {
            true => Restoring::Patterns,
            false => Restoring::Resume { is_whole },
        };
        self.restoring = requests.iter().map(kind).collect();
        requests.extend(self.unanswered.iter().flatten().cloned());
        Restoration { requests, is_whole }
    }

    fn restore_tags(&self, bytes_max: usize) -> Restoration {
        let set = |(tag, patterns): (&String, &BTreeSet<String>), options| Request {
            action: Action::Set,
            tag: tag.clone(),
            patterns: patterns.clone(),
            options,
        };
        let positions = self.has_positions.then_some(true);
        let lasting = SubscribeOptions { positions, every: self.every, ..SubscribeOptions::new() };
        let all: BTreeSet<_> = self.tags.values().flatten().cloned().collect();
        let Some(first) = self.tags.first_key_value() else {
            return Restoration {
                requests: vec![set((&String::new(), &all), lasting)],
                is_whole: true,
            };
        };
        // An interval holds messages back past later ones, so no position covers them.
        let is_screen = self.has_asked_for_last && self.every.is_some();
        let begins_anew = is_screen || self.bookmarks.is_empty();
        let beginning = match begins_anew {
            true => SubscribeOptions { last: self.has_asked_for_last, ..lasting.clone() },
            false => lasting.clone().after(self.bookmarks.positions()),
        };
        // One request has every pattern, so that the replay is in order across the tags.
        let whole = set((first.0, &all), beginning);
        if whole.bytes() > bytes_max {
            let requests = self.tags.iter().map(|tag| set(tag, lasting.clone()));
            let requests = requests.flat_map(|request| in_parts(request, bytes_max)).collect();
            return Restoration { requests, is_whole: false };
        }
        let mut requests: Vec<_> = whole.listening_first().into_iter().chain([whole]).collect();
        if self.tags.len() > 1 {
            // The first tag gives up the others' patterns only once they have them.
            requests.extend(self.tags.iter().rev().map(|tag| set(tag, SubscribeOptions::new())));
        }
        // A screen is not, since the next server may have started too late for some values.
        let is_whole = all.iter().all(|it| is_loss(it.as_bytes()))
            || self.every.is_none() && self.bookmarks.cover_everything();
        Restoration { requests, is_whole }
    }
}

/// Additions that each fit in `bytes_max`.
fn in_parts(mut request: Request, bytes_max: usize) -> Vec<Request> {
    let (patterns, mut parts, mut room) = (std::mem::take(&mut request.patterns), Vec::new(), 0);
    for pattern in patterns {
        if pattern.len() >= room {
            parts.push(Request { action: Action::Add, ..request.clone() });
            room = bytes_max.saturating_sub(request.bytes());
        }
        room = room.saturating_sub(pattern.len() + 1);
        parts.last_mut().expect("there is room in it").patterns.insert(pattern);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_to_a_restoration_is_not_taken_for_an_earlier_list() {
        let mut queue = Queue::new();
        queue.sent(Request::new(Action::List, "", [""; 0], &SubscribeOptions::new()));
        assert!(!queue.awaits_notices());
        let Restoration { requests, .. } = queue.restore(Instant::now(), 1024);
        assert!(queue.awaits_notices());
        assert!(requests.iter().all(|request| request.action == Action::Set));
        assert_eq!(queue.answers_owed(), requests.len());
    }
}
