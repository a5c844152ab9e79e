//! Puts what comes by a line's ordinary socket in its place among the line's frames.
//!
//! The kernel delivers the datagrams that the program passes, such as fragmented ones, and may do
//! so after later frames are in the ring, or before earlier ones are. So the program counts them,
//! and each frame's stamp says how many came before it.

use std::time::{Duration, Instant};

use super::Turn;
use super::clock::Now;
use crate::feed::Line;
use crate::feed::receive::BATCH_DATAGRAMS_MAX;
use crate::sys::xdp::{Filter, Stamp};

/// How long the kernel may take over a datagram. After that it has lost it, or a fragment of it.
pub(super) const KERNEL_WAIT: Duration = Duration::from_millis(2);
const KERNEL_WAIT_NS: u64 = KERNEL_WAIT.as_nanos() as u64;
/// The same while no frame waits for it, so that there is no hurry.
pub(super) const PATIENT_WAIT: Duration = Duration::from_millis(500);

/// A line that gets a slot's frames.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub reader: usize,
    pub line: Line,
}

/// How far a line has read its socket.
#[derive(Clone, Copy)]
pub(in crate::feed::receive) struct Splice {
    pub(super) slot: usize,
    /// The running count of passed datagrams that were read or given up.
    taken: u32,
    /// Until the first frame is read: when all that came before the rule must be in the socket.
    settles_at: Option<Instant>,
    /// Since when the socket has waited for frames that are on their way.
    waits_since: Option<Instant>,
    /// The count of passed datagrams as it once was, and when.
    sample: (u32, Instant),
    /// What the socket's running count of drops would be, if it had counted every datagram that was
    /// given up and not announced here.
    drops_due: u32,
}

impl Splice {
    pub(super) fn new(slot: usize, passed: u32, socket_drops: u32) -> Self {
        let now = Instant::now();
        Self {
            slot,
            taken: passed,
            settles_at: Some(now + KERNEL_WAIT),
            waits_since: None,
            sample: (passed, now),
            drops_due: socket_drops,
        }
    }
}

impl Tap {
    /// Reads the datagrams that came before a frame. Returns `false` if the frame must wait for them.
    #[inline]
    pub(super) fn catch_up(
        self,
        stamp: Stamp,
        filter: &Filter,
        now: &Now,
        turn: &mut Turn<'_, '_>,
    ) -> bool {
        let splice = self.splice(turn);
        splice.taken as u16 == stamp.passed && splice.settles_at.is_none()
            || self.read_before(stamp, filter, now, turn)
    }

    #[cold]
    fn read_before(
        self,
        stamp: Stamp,
        filter: &Filter,
        now: &Now,
        turn: &mut Turn<'_, '_>,
    ) -> bool {
        if let Some(settles_at) = self.splice(turn).settles_at {
            if now.instant < settles_at {
                turn.due.bring_forward(Some(settles_at));
                return false;
            }
            self.splice(turn).settles_at = None;
            _ = (0..super::LAST_BATCHES_MAX).all(|_| self.read_uncounted(filter, turn) == Some(1));
        }
        let passed = filter.passed(stamp.slot());
        let later = (passed as u16).wrapping_sub(stamp.passed);
        let earlier = passed.wrapping_sub(later.into());
        let deadline_ns = now.received_ns(stamp) + KERNEL_WAIT_NS;
        while let owed @ 1.. = earlier.wrapping_sub(self.splice(turn).taken).cast_signed() {
            match turn.readers[self.reader].peek_time(self.line, turn.datagrams) {
                // If some were lost, a batch would reach into those that came later.
                Some(time_ns) if time_ns <= deadline_ns => {
                    self.read_counted(if later == 0 { owed as usize } else { 1 }, turn);
                }
                None if now.wall_ns < deadline_ns => {
                    let wait = Duration::from_nanos(deadline_ns - now.wall_ns);
                    turn.due.bring_forward(Some(now.instant + wait));
                    return false;
                }
                _ => self.give_up(owed.cast_unsigned(), now.received_ns(stamp), now, turn),
            }
        }
        true
    }

    /// Gives up the datagrams that were passed long ago and never came, when no frame has followed.
    #[cold]
    pub(super) fn give_up_overdue(self, filter: &Filter, now: &Now, turn: &mut Turn<'_, '_>) {
        let Splice { slot, taken, sample: (passed, sampled_at), .. } = *self.splice(turn);
        if now.instant < sampled_at + PATIENT_WAIT {
            return;
        }
        self.splice(turn).sample = (filter.passed(slot), now.instant);
        if let owed @ 1.. = passed.wrapping_sub(taken).cast_signed()
            && turn.readers[self.reader].peek_time(self.line, turn.datagrams).is_none()
        {
            self.give_up(owed.cast_unsigned(), now.wall_ns, now, turn);
        }
    }

    /// The socket reports its own drops. Nothing else would tell of a missing fragment, or of what
    /// a firewall took.
    fn give_up(self, datagrams: u32, until_ns: u64, now: &Now, turn: &mut Turn<'_, '_>) {
        let socket_drops = turn.readers[self.reader].socket_drops(self.line);
        let splice = self.splice(turn);
        splice.taken = splice.taken.wrapping_add(datagrams);
        splice.drops_due = splice.drops_due.wrapping_add(datagrams);
        if let unseen @ 1.. = splice.drops_due.wrapping_sub(socket_drops).cast_signed() {
            splice.drops_due = socket_drops;
            let reader = &mut turn.readers[self.reader];
            reader.stats.counters.never_came.add(unseen as u64);
            reader.drop_frames(self.line, unseen as u64, until_ns, now.instant, turn.context);
            turn.due.bring_forward(reader.due().time());
        }
    }

    /// Reads what no frame has asked for. `frames` says where those of the slot are that have not
    /// been read. Returns whether the socket may hold more.
    pub(super) fn read_socket(
        self,
        filter: &Filter,
        frames: impl FnOnce() -> Unread,
        turn: &mut Turn<'_, '_>,
    ) -> bool {
        let splice = self.splice(turn);
        let owed = filter.passed(splice.slot).wrapping_sub(splice.taken);
        let waits_since = splice.waits_since.take();
        if owed == 0 {
            return self.read_uncounted(filter, turn).is_some();
        }
        match frames() {
            Unread::None => {}
            Unread::InRing => return true,
            Unread::OnTheirWay => {
                let since = waits_since.unwrap_or_else(Instant::now);
                if since.elapsed() < KERNEL_WAIT {
                    splice.waits_since = Some(since);
                    return true;
                }
            }
        }
        self.read_counted(owed as usize, turn) > 0
    }

    fn read_counted(self, limit: usize, turn: &mut Turn<'_, '_>) -> usize {
        let count = self.read(limit.min(BATCH_DATAGRAMS_MAX), turn);
        let splice = self.splice(turn);
        splice.taken = splice.taken.wrapping_add(count as u32);
        count
    }

    /// Reads a datagram that the program never saw, such as a local sender's. It must have been
    /// there before the count was checked. Returns how many it read, or `None` if there are none.
    fn read_uncounted(self, filter: &Filter, turn: &mut Turn<'_, '_>) -> Option<usize> {
        if turn.readers[self.reader].peek_time(self.line, turn.datagrams).is_none() {
            // This ends the socket's burst, and finds the drops at its end.
            self.read(0, turn);
            return None;
        }
        let splice = self.splice(turn);
        let is_uncounted = filter.passed(splice.slot) == splice.taken;
        Some(if is_uncounted { self.read(1, turn) } else { 0 })
    }

    fn read(self, limit: usize, turn: &mut Turn<'_, '_>) -> usize {
        let reader = &mut turn.readers[self.reader];
        let count = reader.read_at_most(limit, self.line as usize, turn.datagrams, turn.context);
        turn.due.bring_forward(reader.due().time());
        count.unwrap_or(0)
    }

    #[inline]
    fn splice<'t>(self, turn: &'t mut Turn<'_, '_>) -> &'t mut Splice {
        let input = &mut turn.readers[self.reader].inputs[self.line as usize];
        input.splice.as_mut().expect("a line has a splice for as long as it has a tap")
    }
}

/// Where the frames of a slot are that the program has redirected, and nobody has read.
pub(super) enum Unread {
    None,
    InRing,
    OnTheirWay,
}
