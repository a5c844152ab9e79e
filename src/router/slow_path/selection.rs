//! What detached subscriptions want, once for all that want the same.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::log::Log;
use crate::history::{Offset, Track};
use crate::label::{PatternLimits, Step};
use crate::position::Origin;
use crate::ring::Fabric;
use crate::router::interest::Interest;
use crate::router::message::Message;
use crate::router::rules::{Checker, Rules};
use crate::router::trie::{Builder, Walk};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::router) enum Wanted {
    /// That of a `SUB`.
    Subject(Box<[u8]>),
    /// Those of a response queue's tags, sorted.
    Patterns(Arc<[Box<str>]>),
}

#[derive(Clone)]
pub(in crate::router) struct Selection {
    pub(in crate::router) wanted: Wanted,
    pub(in crate::router) rules: Option<Arc<Rules>>,
    pub(in crate::router) conflates: bool,
    /// Its subscriptions have intervals, so what it conflates gets no notice.
    pub(in crate::router) is_throttled: bool,
    /// Without them, the logs are much smaller.
    pub(in crate::router) takes_positions: bool,
    /// It is resuming, and so has the messages with positions by another way.
    pub(in crate::router) is_muted: bool,
}

impl Selection {
    /// One user's clients share their rules, so the address tells them apart.
    fn key(&self) -> impl Eq + Hash {
        (
            &self.wanted,
            self.rules.as_ref().map(Arc::as_ptr),
            self.conflates,
            self.is_throttled,
            self.takes_positions,
            self.is_muted,
        )
    }

    fn alternatives(&self, limits: PatternLimits) -> Vec<Vec<Step>> {
        let steps = Interest::into_alternatives;
        match &self.wanted {
            Wanted::Subject(subject) => {
                steps(Interest::of_subject(subject, limits).expect("it was accepted before"))
            }
            Wanted::Patterns(texts) => texts
                .iter()
                .flat_map(|text| steps(Interest::of_accepted_pattern(text, limits)))
                .collect(),
        }
    }
}

impl PartialEq for Selection {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Selection {}

impl Hash for Selection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

pub(super) type GroupId = u32;

/// A selection, and what it has matched.
pub(super) struct Group {
    pub(super) selection: Selection,
    /// One for each track from which it has had a message. None is ever removed.
    pub(super) logs: SmallVec<[Log; 1]>,
    pub(super) members: usize,
    /// The subscriptions that still match.
    pub(super) sids: usize,
    /// The members that still match, and have not had their backlogs dropped.
    pub(super) readers: usize,
    /// The sweeps since any member last read.
    pub(super) sweeps_unread: u8,
    /// The number of the last message that it matched, which may match it in several ways.
    last_message: u64,
}

pub(super) struct Selections {
    fabric: Arc<Fabric>,
    limits: PatternLimits,
    pub(super) groups: Vec<Option<Group>>,
    vacant: Vec<GroupId>,
    ids: HashMap<Selection, GroupId, ahash::RandomState>,
    trie: Builder,
    walk: Walk,
    checker: Checker,
    matches: Vec<GroupId>,
    messages: u64,
    /// Of all the logs. It counts against the pool.
    memory: usize,
}

impl Selections {
    pub(super) fn new(fabric: Arc<Fabric>, limits: PatternLimits) -> Self {
        let mut trie = Builder::new();
        // They have all been admitted to the fast path's trie.
        trie.globs_per_anchor_max = usize::MAX;
        Self {
            fabric,
            limits,
            groups: Vec::new(),
            vacant: Vec::new(),
            ids: HashMap::default(),
            trie,
            walk: Walk::default(),
            checker: Checker::default(),
            matches: Vec::new(),
            messages: 0,
            memory: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(super) fn get(&mut self, id: GroupId) -> &mut Group {
        self.groups[id as usize].as_mut().expect("a group outlives its members")
    }

    pub(super) fn find_or_add(&mut self, selection: Selection) -> GroupId {
        if let Some(&id) = self.ids.get(&selection) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.groups.push(None);
            self.groups.len() as GroupId - 1
        });
        self.trie.insert(&selection.alternatives(self.limits), id).expect("it has no limit");
        self.ids.insert(selection.clone(), id);
        let logs = SmallVec::new();
        self.groups[id as usize] = Some(Group {
            selection,
            logs,
            members: 0,
            sids: 0,
            readers: 0,
            sweeps_unread: 0,
            last_message: 0,
        });
        id
    }

    /// Matches a batch of a track's messages. Returns how many matches the trie had, and how many
    /// deliveries those owe.
    pub(super) fn take(&mut self, track: Track, batch: &[(Message<'_>, Offset)]) -> (usize, u64) {
        let (trie, mut matches, mut owed) = (self.trie.trie(), 0, 0);
        self.walk.run(&trie, batch, |(message, _)| message.label);
        for (index, (message, offset)) in batch.iter().enumerate() {
            self.walk.collect(&trie, index, &mut self.matches);
            self.messages += 1;
            matches += self.matches.len();
            let before = self.memory;
            for &id in &self.matches {
                let group = self.groups[id as usize].as_mut().expect("the trie names it");
                let Selection { rules, conflates, takes_positions, is_muted, .. } =
                    &group.selection;
                if std::mem::replace(&mut group.last_message, self.messages) == self.messages
                    || *is_muted && message.origin.is_some()
                    || rules.as_ref().is_some_and(|it| !self.checker.permits(it, message.label))
                {
                    continue;
                }
                owed += group.sids as u64;
                let known = group.logs.iter().position(|log| log.track == track);
                let place = known.unwrap_or_else(|| {
                    group.logs.push(Log::new(track, *conflates));
                    group.logs.len() - 1
                });
                let log = &mut group.logs[place];
                // Members lose their backlogs at their limits, which bounds a log. But while none
                // reads, a full log that conflates serves them better by refusing new labels.
                let refuses_labels = *conflates && group.sweeps_unread > 1;
                let has_room = || {
                    self.fabric.has_room_beside(log.memory)
                        && (!refuses_labels || log.bytes < self.fabric.client_bytes())
                };
                if group.readers > 0 && (has_room() || log.would_replace(message)) {
                    self.memory -= log.memory;
                    let origin = if *takes_positions { message.origin } else { Origin::NONE };
                    log.store(&Message { origin, ..*message }, *offset);
                    self.memory += log.memory;
                } else {
                    log.totals.matched += 1;
                }
            }
            self.fabric.count_external(before, self.memory);
        }
        (matches, owed)
    }

    /// Frees some entries that no member needs, and in the end the group if it has no members.
    /// Returns whether there may be more to free.
    pub(super) fn trim(&mut self, id: GroupId) -> bool {
        let Some(group) = &mut self.groups[id as usize] else { return false };
        let memory_of = |logs: &[Log]| logs.iter().map(|log| log.memory).sum::<usize>();
        let (before, others) = (self.memory, self.memory - memory_of(&group.logs));
        let has_more = group.logs.iter_mut().any(Log::trim_segment);
        if !has_more {
            group.logs.iter_mut().for_each(Log::forget_needs);
        }
        self.memory = others + memory_of(&group.logs);
        self.fabric.count_external(before, self.memory);
        if has_more {
            return true;
        }
        group.sweeps_unread = group.sweeps_unread.saturating_add(1);
        if group.members == 0 && group.logs.iter().all(|log| log.memory == 0) {
            self.trie.remove(&group.selection.alternatives(self.limits), id);
            self.ids.remove(&group.selection);
            self.groups[id as usize] = None;
            self.vacant.push(id);
        }
        false
    }
}
