//! What a producer needs to know of a subscription, in half a cache line.
//!
//! The trie's values are numbers of targets. A target is filled in before a trie that names it is
//! published, and is reused only when no producer holds such a trie.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::ring::{Lane, Slot};
use crate::sys::memory::{Slab, Zeroable, prefetch};
use crate::sys::sync::{AtomicI64, AtomicU32, AtomicU64};

pub(super) type TargetId = u32;

/// What is at the far end of a target's rings, which decides the form of its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetKind {
    /// A NATS client.
    Client,
    /// The library's subscriber.
    Subscriber,
    /// Stores messages and answers requests about them. It takes a subscriber's frames, and is
    /// told who made a request.
    Recorder,
    /// The server at the far end of a route or a leaf link.
    Link,
}

/// Where and how a target's messages leave: a slot in the low 22 bits, then flags, and the
/// [`TargetKind`] in the top two.
#[derive(Clone, Copy)]
pub(super) struct Egress(u32);

impl Egress {
    const SLOT: u32 = (1 << 22) - 1;
    /// Its client has rules, which each label must pass.
    pub(super) const GUARDED: u32 = 1 << 22;
    /// Has ended, and is on its way out of the trie.
    pub(super) const DEAD: u32 = 1 << 23;
    /// Its client, or its link's peer, takes headers.
    pub(super) const HEADERS: u32 = 1 << 24;
    /// Ends after a number of messages.
    const LIMITED: u32 = 1 << 25;
    const LONG_SID: u32 = 1 << 26;
    /// Takes nothing that its own client publishes. Every link's target has it.
    pub(super) const NO_ECHO: u32 = 1 << 27;
    /// May match a label in several ways, and still wants it once.
    pub(super) const ONCE: u32 = 1 << 28;
    /// Is a member of a queue group.
    pub(super) const GROUPED: u32 = 1 << 29;
    /// A match alone does not decide whether it gets a message.
    pub(super) const CONDITIONAL: u32 =
        Self::DEAD | Self::NO_ECHO | Self::GUARDED | Self::ONCE | Self::GROUPED;
    const KIND_SHIFT: u32 = 30;
    /// The slot and the flags of a target that stands for a set of a queue group's members. No
    /// client has that slot.
    pub(super) const MEMBER_SET: (Slot, u32) = (Self::SLOT, Self::GROUPED);

    /// The bits that stand for a kind, to go with a new target's flags.
    pub(super) fn kind_bits(kind: TargetKind) -> u32 {
        (kind as u32) << Self::KIND_SHIFT | if kind == TargetKind::Link { Self::NO_ECHO } else { 0 }
    }

    #[inline]
    pub(super) fn slot(self) -> Slot {
        self.0 & Self::SLOT
    }

    #[inline]
    pub(super) fn has(self, any_of: u32) -> bool {
        self.0 & any_of != 0
    }

    #[inline]
    pub(super) fn kind(self) -> TargetKind {
        match self.0 >> Self::KIND_SHIFT {
            0 => TargetKind::Client,
            1 => TargetKind::Subscriber,
            2 => TargetKind::Recorder,
            _ => TargetKind::Link,
        }
    }

    #[inline]
    pub(super) fn is_link(self) -> bool {
        self.kind() == TargetKind::Link
    }

    #[inline]
    pub(super) fn is_member_set(self) -> bool {
        self.slot() == Self::SLOT
    }

    /// Whether the target takes a `MSG` and has a short sid.
    #[inline]
    pub(super) fn is_plain(self) -> bool {
        // A client's kind is 0, so this is one test.
        !self.has(u32::MAX << Self::KIND_SHIFT | Self::LONG_SID)
    }
}

/// A sid of up to seven bytes, after a byte that holds its length.
#[derive(Clone, Copy)]
pub(super) struct ShortSid(u64);

impl ShortSid {
    pub(super) fn new(sid: &[u8]) -> Option<Self> {
        let mut bytes = [sid.len() as u8; 8];
        bytes.get_mut(1..=sid.len())?.copy_from_slice(sid);
        Some(Self(u64::from_le_bytes(bytes)))
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        (self.0 & 7) as usize
    }

    #[inline]
    pub(super) fn after_space(self) -> [u8; 8] {
        (self.0 & !0xff | u64::from(b' ')).to_le_bytes()
    }
}

/// Whether a target may have a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allowance {
    Granted,
    /// Granted, and it is the subscription's last.
    Last,
    Spent,
}

#[derive(Zeroable)]
#[repr(align(32))]
pub(super) struct Target {
    egress: AtomicU32,
    /// The queue group's number. A target outside any group has [`Target::POSITIONS`] here.
    group: AtomicU32,
    /// A [`ShortSid`]; or a long one's length, and above it the first of the spare targets that
    /// hold its bytes.
    sid: AtomicU64,
    /// `UNSUB` may count from the `SUB`, so every delivery is counted. To spare them a locked
    /// instruction, the first lane to deliver puts its mark in the top bits and counts here.
    owner_count: AtomicU64,
    /// Other lanes' deliveries, and all of them once there is a limit; less that limit.
    shared_count: AtomicI64,
}

impl Target {
    const OWNER_SHIFT: u32 = 52;
    const POSITIONS: u32 = 1;

    #[inline]
    pub(super) fn egress(&self) -> Egress {
        Egress(self.egress.load(Relaxed))
    }

    /// 0 outside any group.
    pub(super) fn group(&self) -> u32 {
        if self.egress().has(Egress::GROUPED) { self.group.load(Relaxed) } else { 0 }
    }

    /// Whether it is a NATS client's, and its messages carry their positions in headers.
    #[inline]
    pub(super) fn takes_positions(&self) -> bool {
        self.group.load(Relaxed) == Self::POSITIONS && !self.egress().has(Egress::GROUPED)
    }

    /// It must be outside any group, and [conditional](Egress::CONDITIONAL).
    pub(super) fn set_takes_positions(&self, takes: bool) {
        self.group.store(if takes { Self::POSITIONS } else { 0 }, Relaxed);
    }

    #[inline]
    pub(super) fn short_sid(&self) -> ShortSid {
        ShortSid(self.sid.load(Relaxed))
    }

    pub(super) fn add_flags(&self, flags: u32) {
        self.egress.fetch_or(flags, Relaxed);
    }

    /// A target whose deliveries are not counted keeps two other words in place of the counts.
    pub(super) fn set_words(&self, [first, second]: [u64; 2]) {
        self.owner_count.store(first, Relaxed);
        self.shared_count.store(second.cast_signed(), Relaxed);
    }

    #[inline]
    pub(super) fn words(&self) -> [u64; 2] {
        [self.owner_count.load(Relaxed), self.shared_count.load(Relaxed).cast_unsigned()]
    }

    /// Counts a delivery, on behalf of a lane.
    #[inline]
    pub(super) fn count_delivery(&self, egress: Egress, lane: Lane) -> Allowance {
        if self.count_as_owner(egress, lane) {
            return Allowance::Granted;
        }
        if self.owner_count.load(Relaxed) == 0 {
            let mark = lane as u64 + 1;
            // Whoever wins counts there from its next delivery on.
            _ = self.owner_count.compare_exchange(0, mark << Self::OWNER_SHIFT, Relaxed, Relaxed);
        }
        self.count_shared()
    }

    /// Counts a delivery if there is no limit and the count is this lane's, and says whether.
    #[inline]
    pub(super) fn count_as_owner(&self, egress: Egress, lane: Lane) -> bool {
        let count = self.owner_count.load(Relaxed);
        let may = count >> Self::OWNER_SHIFT == lane as u64 + 1 && !egress.has(Egress::LIMITED);
        if may {
            self.owner_count.store(count + 1, Relaxed);
        }
        may
    }

    /// Counts a delivery, from any thread.
    pub(super) fn count_shared(&self) -> Allowance {
        // Pairs with `move_limit`: a count that lacks its limit would look spent.
        let limited = Egress(self.egress.load(Acquire)).has(Egress::LIMITED);
        match self.shared_count.fetch_add(1, Relaxed) + self.owner_deliveries() {
            -1 if limited => Allowance::Last,
            0.. if limited => Allowance::Spent,
            _ => Allowance::Granted,
        }
    }

    /// Changes the limit by this much. It is 0 before the first call.
    pub(super) fn move_limit(&self, change: i64) {
        self.shared_count.fetch_sub(change, Relaxed);
        self.egress.fetch_or(Egress::LIMITED, Release);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.egress().has(Egress::LIMITED)
            && self.shared_count.load(Relaxed) + self.owner_deliveries() >= 0
    }

    /// Counts deliveries that no producer made.
    pub(super) fn add_deliveries(&self, count: u64) {
        self.shared_count.fetch_add(count.cast_signed(), Relaxed);
    }

    /// The same for a target with a limit. Returns how many of them are within it.
    pub(super) fn claim_deliveries(&self, count: u64) -> u64 {
        let before = self.shared_count.fetch_add(count.cast_signed(), Relaxed);
        let left = -(before + self.owner_deliveries());
        left.max(0).cast_unsigned().min(count)
    }

    /// Those since the start, for a target that has this limit or 0.
    pub(super) fn deliveries(&self, limit: i64) -> u64 {
        (self.shared_count.load(Relaxed) + self.owner_deliveries() + limit).max(0).cast_unsigned()
    }

    pub(super) fn has_delivered(&self) -> bool {
        self.owner_count.load(Relaxed) != 0
    }

    fn owner_deliveries(&self) -> i64 {
        (self.owner_count.load(Relaxed) & ((1 << Self::OWNER_SHIFT) - 1)) as i64
    }

    fn set(&self, egress: u32, group: u32, sid: u64) {
        self.egress.store(egress, Relaxed);
        self.group.store(group, Relaxed);
        self.sid.store(sid, Relaxed);
        self.owner_count.store(0, Relaxed);
        self.shared_count.store(0, Relaxed);
    }

    /// A spare target holds 16 bytes of a long sid, and the next spare's number as its group.
    fn set_spare(&self, bytes: &[u8], next: TargetId) {
        let mut padded = [0; SPARE_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        let [first, second]: [u64; 2] = bytemuck::cast(padded);
        self.set(0, next, first);
        self.owner_count.store(second, Relaxed);
    }

    fn spare_bytes(&self) -> [u8; SPARE_BYTES] {
        bytemuck::cast([self.sid.load(Relaxed), self.owner_count.load(Relaxed)])
    }
}

const SPARE_BYTES: usize = 16;

/// Every target. They never move, because producers count in them.
pub(super) struct Targets(Slab<Target>);

impl Targets {
    pub(super) fn new(capacity: usize) -> io::Result<Self> {
        Slab::zeroed(capacity).map(Slab::with_huge_pages).map(Self)
    }

    #[inline]
    pub(super) fn get(&self, id: TargetId) -> &Target {
        &self.0[id as usize]
    }

    pub(super) fn slab(&self) -> &Slab<Target> {
        &self.0
    }

    #[inline]
    pub(super) fn prefetch(&self, id: TargetId) {
        prefetch(&self.0, id as usize);
    }

    /// Replaces the contents of `sid` with the target's.
    pub(super) fn copy_sid(&self, id: TargetId, sid: &mut Vec<u8>) {
        let target = self.get(id);
        sid.clear();
        if target.egress().has(Egress::LONG_SID) {
            self.spares(id).for_each(|spare| sid.extend(self.get(spare).spare_bytes()));
            sid.truncate(target.sid.load(Relaxed) as u32 as usize);
        } else {
            let short = target.short_sid();
            sid.extend_from_slice(&short.after_space()[1..=short.len()]);
        }
    }

    fn spares(&self, id: TargetId) -> impl Iterator<Item = TargetId> {
        let target = self.get(id);
        let word = if target.egress().has(Egress::LONG_SID) { target.sid.load(Relaxed) } else { 0 };
        std::iter::successors(Some((word >> 32) as TargetId), |&spare| {
            Some(self.get(spare).group.load(Relaxed))
        })
        .take((word as u32 as usize).div_ceil(SPARE_BYTES))
    }
}

/// Hands out targets. The control thread owns it.
#[derive(Default)]
pub(super) struct TargetPool {
    free: Vec<TargetId>,
    /// Whole runs of free targets, which take no memory until they are used again.
    free_runs: Vec<Range<TargetId>>,
    /// Those from here on have never been used.
    end: TargetId,
    in_use: usize,
}

impl TargetPool {
    pub(super) fn create(
        &mut self,
        targets: &Targets,
        (slot, mut flags): (Slot, u32),
        group: u32,
        sid: &[u8],
    ) -> Option<TargetId> {
        let short = ShortSid::new(sid);
        let spares = if short.is_some() { 0 } else { sid.len().div_ceil(SPARE_BYTES) };
        if targets.0.len() - self.in_use <= spares {
            return None;
        }
        let word = short.map(|short| short.0).unwrap_or_else(|| {
            flags |= Egress::LONG_SID;
            let first = sid.chunks(SPARE_BYTES).rfold(0, |next, bytes| {
                let spare = self.take();
                targets.get(spare).set_spare(bytes, next);
                spare
            });
            u64::from(first) << 32 | sid.len() as u64
        });
        let id = self.take();
        targets.get(id).set(slot | flags, group, word);
        Some(id)
    }

    /// No producer may still hold a trie that names the target.
    pub(super) fn recycle(&mut self, targets: &Targets, id: TargetId) {
        let before = self.free.len();
        self.free.extend(targets.spares(id).chain([id]));
        self.in_use -= self.free.len() - before;
        targets.get(id).set(0, 0, 0);
    }

    /// Finds the aligned runs of `len` targets that have become wholly free, and leaves them for last.
    pub(super) fn take_free_runs(&mut self, len: usize) -> Vec<Range<usize>> {
        self.free.extend(self.free_runs.pop_if(|run| run.len() < len).into_iter().flatten());
        let mut counts = vec![0; (self.end as usize).div_ceil(len)];
        self.free.iter().for_each(|&id| counts[id as usize / len] += 1);
        self.free.retain(|&id| counts[id as usize / len] < len);
        self.free.shrink_to_fit();
        let whole = (0..counts.len()).rev().filter(|&run| counts[run] == len);
        let runs: Vec<_> = whole.map(|run| run * len..(run + 1) * len).collect();
        self.free_runs.extend(runs.iter().map(|run| run.start as TargetId..run.end as TargetId));
        runs
    }

    fn take(&mut self) -> TargetId {
        self.in_use += 1;
        self.free_runs.pop_if(|run| run.start == run.end);
        self.free.pop().or_else(|| self.free_runs.last_mut()?.next()).unwrap_or_else(|| {
            self.end += 1;
            self.end - 1
        })
    }
}
