//! A port on the thread that reads it: its queues, and the lines that get each slot's frames.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::Turn;
use super::clock::{Clock, Now};
use super::packet::{self, Ingress};
use super::port::Port;
use super::queue::Queue;
use super::splice::{KERNEL_WAIT, Tap, Unread};
use crate::feed::receive::BATCH_DATAGRAMS_MAX;
use crate::feed::receive::reader::Reader;
use crate::feed::receive::staging::TurnContext;
use crate::sys::udp::Datagram;
use crate::sys::xdp::{Rule, SLOTS, Stamp};

pub(super) struct OpenPort {
    pub port: Arc<Port>,
    pub queues: Vec<Queue>,
    pub slots: Vec<Slot>,
}

#[derive(Default)]
pub(super) struct Slot {
    /// `None` if the slot is free.
    pub rule: Option<Rule>,
    pub taps: Vec<Tap>,
}

impl OpenPort {
    pub(super) fn new(port: Arc<Port>) -> Self {
        let slots = (0..port.used_slots()).map(|_| Slot::default()).collect();
        Self { port, queues: Vec::new(), slots }
    }

    /// Starts to read the queues that have been opened. With a `token`, their frames end a poll.
    pub(super) fn adopt_queues(
        &mut self,
        registry: &Registry,
        token: Option<Token>,
    ) -> io::Result<()> {
        let known = self.queues.len();
        self.queues.extend(self.port.take_queues());
        for Queue { number, socket, .. } in &self.queues[known..] {
            if let Some(token) = token {
                registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)?;
            }
            self.port.filter.redirect_queue(*number, socket)?;
        }
        Ok(())
    }

    pub(super) fn close(self, registry: &Registry) {
        for Queue { socket, .. } in &self.queues {
            _ = registry.deregister(&mut SourceFd(&socket.as_raw_fd()));
        }
        self.port.return_queues(self.queues, self.slots.len());
    }

    /// An unused slot, or else one that is free again.
    pub(super) fn free_slot(&mut self) -> io::Result<usize> {
        if self.slots.len() < SLOTS {
            self.slots.push(Slot::default());
            return Ok(self.slots.len() - 1);
        }
        let free = self.slots.iter().position(|slot| slot.rule.is_none());
        free.ok_or(io::ErrorKind::QuotaExceeded.into())
    }

    /// Decodes a queue's oldest frame, and those behind it that are the same line's with nothing
    /// between, as far as `limit` and `age_ns_min` allow. Returns how many, or 0 if they must wait.
    #[inline]
    pub(super) fn read_run(
        &mut self,
        queue: usize,
        limit: u32,
        age_ns_min: i64,
        now: &Now,
        turn: &mut Turn<'_, '_>,
    ) -> u32 {
        let (filter, queue) = (&self.port.filter, &mut self.queues[queue]);
        let first = Stamp::of(queue.socket.frame(0));
        let (slot, received_ns) = (first.slot(), now.received_ns(first));
        let taps = &self.slots[slot].taps;
        if !taps.iter().all(|tap| tap.catch_up(first, filter, now, turn)) {
            return 0;
        }
        if let drops @ 1.. = queue.take_drops_before(first, filter) {
            announce_drops(taps, drops, received_ns, now, turn);
        }

        let ingress = Ingress {
            interface_index: filter.device.index,
            allows_partial_checksums: filter.device.is_virtual,
        };
        let (mut run, mut damage) = (ArrayVec::<_, BATCH_DATAGRAMS_MAX>::new(), None);
        for index in 0..limit.min(queue.socket.waiting()) {
            let frame = queue.socket.frame(index);
            let stamp = Stamp::of(frame);
            let follows = (stamp.slot(), stamp.passed, stamp.redirected)
                == (slot, first.passed, first.redirected.wrapping_add(index));
            if !follows || now.age_ns(stamp) < age_ns_min {
                break;
            }
            let received_ns = now.received_ns(stamp);
            match packet::parse(stamp.packet(frame), ingress) {
                Ok((source, bytes)) => {
                    run.push(Datagram { bytes, source, kernel_drops: None, received_ns });
                }
                Err(found) => {
                    damage = Some((found, received_ns));
                    break;
                }
            }
        }
        for_each_reader(taps, turn, |reader, tap, context| {
            if !run.is_empty() {
                reader.accept_frames(tap.line, &run, now.instant, now.wall_ns, context);
            }
            if let Some((damage, received_ns)) = damage {
                reader.reject_frame(tap.line, damage, received_ns, now.instant, context);
            }
        });
        let frames = run.len() as u32 + u32::from(damage.is_some());
        drop(run);
        queue.consume(slot, frames);
        frames
    }

    /// Announces the drops at the ends of bursts.
    #[inline]
    pub(super) fn end_bursts(&mut self, clock: &mut Clock, turn: &mut Turn<'_, '_>) {
        for queue in &mut self.queues {
            if queue.has_ended_long_burst() {
                let now = clock.now();
                let on_drops = |slot: usize, drops| {
                    announce_drops(&self.slots[slot].taps, drops, now.wall_ns, &now, turn);
                };
                if !queue.take_last_drops(&self.port.filter, self.slots.len(), on_drops) {
                    turn.due.bring_forward(Some(now.instant + KERNEL_WAIT));
                }
            }
        }
    }
}

pub(super) fn unread(port: &Port, queues: &mut [Queue], slot: usize) -> Unread {
    let mut unread = Unread::None;
    for queue in queues.iter_mut().filter(|queue| queue.missing(&port.filter, slot) > 0) {
        if queue.socket.refresh() {
            return Unread::InRing;
        }
        unread = Unread::OnTheirWay;
    }
    unread
}

#[cold]
fn announce_drops(taps: &[Tap], drops: u64, until_ns: u64, now: &Now, turn: &mut Turn<'_, '_>) {
    for_each_reader(taps, turn, |reader, tap, context| {
        reader.drop_frames(tap.line, drops, until_ns, now.instant, context);
    });
}

#[inline]
fn for_each_reader(
    taps: &[Tap],
    turn: &mut Turn<'_, '_>,
    mut step: impl FnMut(&mut Reader, Tap, &mut TurnContext<'_>),
) {
    for &tap in taps {
        let reader = &mut turn.readers[tap.reader];
        step(reader, tap, turn.context);
        turn.due.bring_forward(reader.due().time());
    }
}
