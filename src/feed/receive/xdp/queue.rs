//! One queue's socket, and whose frames it has dropped.
//!
//! The kernel counts a socket's drops, but not by line. The program counts each slot's frames, and
//! so tells whose are missing, though not whether they were dropped or are still on their way.
//! Without proof of that, a frame is reported as dropped only when both agree.

use crate::sys::xdp::{Filter, SLOTS, Socket, Stamp};

/// After so many looks that could not tell whose some drops were, they go to the first candidates.
const DOUBTS_MAX: u8 = 100;

pub(super) struct Queue {
    pub number: u32,
    pub socket: Socket,
    /// For each slot, the running count of frames that were read or reported as dropped.
    accounted: Box<[u32; SLOTS]>,
    /// The socket's running count of drops as it was last seen, and how many have been reported.
    drops: u64,
    drops_reported: u64,
    /// What has been read since the ring was last empty.
    burst_frames: u32,
    doubts: u8,
}

impl Queue {
    pub(super) fn new(number: u32, socket: Socket) -> Self {
        let accounted = Box::new([0; SLOTS]);
        Self { number, socket, accounted, drops: 0, drops_reported: 0, burst_frames: 0, doubts: 0 }
    }

    #[inline]
    pub(super) fn consume(&mut self, slot: usize, frames: u32) {
        self.socket.consume(frames);
        self.accounted[slot] = self.accounted[slot].wrapping_add(frames);
        self.burst_frames = self.burst_frames.saturating_add(frames);
    }

    /// How many of its slot's frames were dropped just before the one with this stamp.
    #[inline]
    pub(super) fn take_drops_before(&mut self, stamp: Stamp, filter: &Filter) -> u64 {
        match self.shortfall(stamp.slot(), stamp.redirected) {
            0 => 0,
            missing => {
                if self.drops - self.drops_reported < missing {
                    self.ask_for_drops();
                }
                let counted = self.report(stamp.slot(), missing);
                // A driver serves a queue on one core at a time, so there a later frame is proof,
                // even of a drop that the socket never saw.
                if filter.native_error.is_some() {
                    return counted;
                }
                self.accounted[stamp.slot()] = stamp.redirected;
                missing
            }
        }
    }

    /// How many of a slot's frames have been neither read nor reported as dropped.
    pub(super) fn missing(&self, filter: &Filter, slot: usize) -> u64 {
        self.shortfall(slot, filter.redirected(slot, self.number))
    }

    /// Whether a burst has just ended that may have filled the ring. No later frame would report
    /// its last drops, and asking after every burst would cost a system call.
    #[inline]
    pub(super) fn has_ended_long_burst(&mut self) -> bool {
        if self.socket.waiting() > 0 {
            return false;
        }
        let is_long = self.burst_frames >= self.socket.geometry().ring_frames / 2;
        if !is_long {
            self.burst_frames = 0;
        }
        is_long
    }

    /// Hands over the drops at the end of a burst, by slot. Returns `false` if it must be tried again.
    #[cold]
    pub(super) fn take_last_drops(
        &mut self,
        filter: &Filter,
        slots: usize,
        mut on_drops: impl FnMut(usize, u64),
    ) -> bool {
        self.ask_for_drops();
        let missing = (0..slots).map(|slot| self.missing(filter, slot)).filter(|&it| it > 0);
        let (candidates, frames) = missing.fold((0, 0), |(count, all), it| (count + 1, all + it));
        // The drops may have come after frames that are not yet read.
        if self.socket.refresh() {
            return false;
        }
        let unreported = self.drops - self.drops_reported;
        if unreported > 0 && candidates > 1 && frames > unreported && self.doubts < DOUBTS_MAX {
            self.doubts += 1;
            return false;
        }
        for slot in 0..slots {
            if let drops @ 1.. = self.report(slot, self.missing(filter, slot)) {
                on_drops(slot, drops);
            }
        }
        (self.burst_frames, self.doubts) = (0, 0);
        true
    }

    #[inline]
    fn shortfall(&self, slot: usize, redirected: u32) -> u64 {
        redirected.wrapping_sub(self.accounted[slot]).cast_signed().try_into().unwrap_or(0)
    }

    #[cold]
    fn ask_for_drops(&mut self) {
        self.drops = self.socket.drops().unwrap_or(self.drops);
    }

    /// Returns how many of the missing frames the socket has owned up to.
    fn report(&mut self, slot: usize, missing: u64) -> u64 {
        let drops = missing.min(self.drops - self.drops_reported);
        self.drops_reported += drops;
        self.accounted[slot] = self.accounted[slot].wrapping_add(drops as u32);
        drops
    }
}
