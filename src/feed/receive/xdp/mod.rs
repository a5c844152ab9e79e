//! Reads lines through AF_XDP, for `io=xdp`.
//!
//! A queue has one socket, which all the lines on its device share, so one thread reads them all.
//! It takes the frames of all its queues in the order in which they came.

mod clock;
mod open_port;
pub(crate) mod packet;
mod port;
mod queue;
pub(super) mod site;
mod splice;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clock::{Clock, Now};
use mio::{Registry, Token};
use open_port::OpenPort;
pub(crate) use port::XdpMode;
pub(super) use port::{Bypass, Port};
pub(super) use splice::Splice;
use splice::{Tap, Unread};

use super::reader::Reader;
use super::staging::TurnContext;
use super::{BATCH_DATAGRAMS_MAX, LAST_BATCHES_MAX};
use crate::feed::Line;
use crate::sys::deadline::Deadline;
use crate::sys::udp::DatagramBatch;
use crate::sys::xdp::Stamp;

/// Enough to read all that a rule had redirected before it was removed.
const LAST_FRAMES_WAIT_MAX: Duration = Duration::from_secs(1);

/// What frames are read into.
pub(super) struct Turn<'t, 'r> {
    pub readers: &'t mut [Reader],
    pub datagrams: &'t mut DatagramBatch,
    /// When the thread must read the rings again at the latest, or run a reader's timers.
    pub due: &'t mut Deadline,
    pub context: &'t mut TurnContext<'r>,
}

/// All the AF_XDP sockets of one thread.
#[derive(Default)]
pub(super) struct Rings {
    ports: Vec<OpenPort>,
    /// The queues that have frames in this batch, by port. It has room for all.
    busy: Vec<(usize, usize)>,
    has_several_queues: bool,
    clock: Clock,
}

impl Rings {
    pub(super) fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    /// Appends one batch to the history. Returns whether there is more to read at once.
    pub(super) fn read(&mut self, turn: &mut Turn<'_, '_>) -> bool {
        self.find_busy_queues();
        let has_more = !self.busy.is_empty() && self.read_busy_queues(turn);
        self.ports.iter_mut().for_each(|port| port.end_bursts(&mut self.clock, turn));
        has_more
    }

    fn find_busy_queues(&mut self) {
        self.busy.clear();
        for (index, port) in self.ports.iter_mut().enumerate() {
            let queues = port.queues.iter_mut().enumerate();
            self.busy
                .extend(queues.filter_map(|(at, it)| it.socket.refresh().then_some((index, at))));
        }
    }

    fn read_busy_queues(&mut self, turn: &mut Turn<'_, '_>) -> bool {
        let now = self.clock.now();
        // A frame that came before `now` may have come to a queue after it was looked at.
        if self.has_several_queues {
            self.find_busy_queues();
        }
        let mut room = BATCH_DATAGRAMS_MAX as u32;
        let has_more = loop {
            let Some(((port, queue), age_ns, next_age_ns)) = self.oldest(&now) else { break false };
            if room == 0 || age_ns < 0 {
                break true;
            }
            match self.ports[port].read_run(queue, room, next_age_ns.max(0), &now, turn) {
                0 => break false,
                frames => room -= frames,
            }
        };
        self.busy.iter().for_each(|&(port, queue)| self.ports[port].queues[queue].socket.release());
        has_more
    }

    /// The queue with the oldest frame, that frame's age, and the age of the oldest in any other.
    #[inline]
    fn oldest(&self, now: &Now) -> Option<((usize, usize), i64, i64)> {
        let (mut oldest, mut age_ns, mut next_age_ns) = (None, i64::MIN, i64::MIN);
        for &(port, queue) in &self.busy {
            let socket = &self.ports[port].queues[queue].socket;
            if socket.waiting() > 0 {
                let its_age_ns = now.age_ns(Stamp::of(socket.frame(0)));
                next_age_ns = next_age_ns.max(its_age_ns.min(age_ns));
                if its_age_ns > age_ns {
                    (oldest, age_ns) = (Some((port, queue)), its_age_ns);
                }
            }
        }
        Some((oldest?, age_ns, next_age_ns))
    }

    /// Reads a line's ordinary socket, as far as its frames allow. Returns whether it may hold more.
    #[cold]
    pub(super) fn read_socket(
        &mut self,
        reader: usize,
        line: Line,
        turn: &mut Turn<'_, '_>,
    ) -> bool {
        let input = &turn.readers[reader].inputs[line as usize];
        let Some((bypass, splice)) = input.bypass.as_ref().zip(input.splice) else { return false };
        let Some(index) = self.index_of(&bypass.port) else { return false };
        let OpenPort { port, queues, .. } = &mut self.ports[index];
        let frames = || open_port::unread(port, queues, splice.slot);
        Tap { reader, line }.read_socket(&port.filter, frames, turn)
    }

    /// Announces the datagrams that the kernel was given and has lost, where no frame will.
    #[cold]
    pub(super) fn give_up_overdue(&mut self, turn: &mut Turn<'_, '_>) {
        let now = self.clock.now();
        for OpenPort { port, queues, slots } in &mut self.ports {
            for (number, slot) in slots.iter().enumerate() {
                if matches!(open_port::unread(port, queues, number), Unread::None) {
                    slot.taps.iter().for_each(|tap| tap.give_up_overdue(&port.filter, &now, turn));
                }
            }
        }
    }

    /// Removes all rules but these, and reads what they had redirected. This comes before a change
    /// to the readers' lines, and [`connect`](Self::connect) follows it.
    #[cold]
    pub(super) fn withdraw(&mut self, kept: &[Bypass], turn: &mut Turn<'_, '_>) -> io::Result<()> {
        let mut removed = Vec::new();
        for (index, OpenPort { port, slots, .. }) in self.ports.iter_mut().enumerate() {
            for (number, slot) in slots.iter_mut().enumerate() {
                if let Some(rule) =
                    slot.rule.take_if(|rule| !kept.iter().any(|it| it.is(port, rule)))
                {
                    port.filter.remove_rule(&rule)?;
                    removed.push((index, number));
                }
            }
        }
        let began = Instant::now();
        for (index, slot) in removed {
            while let OpenPort { port, queues, .. } = &mut self.ports[index]
                && !matches!(open_port::unread(port, queues, slot), Unread::None)
                && began.elapsed() < LAST_FRAMES_WAIT_MAX
            {
                self.read(turn);
            }
        }
        Ok(())
    }

    /// Gives each line its frames from now on, and lets go of the ports that no line is on.
    #[cold]
    pub(super) fn connect(
        &mut self,
        registry: &Registry,
        token: Option<Token>,
        turn: &mut Turn<'_, '_>,
    ) -> io::Result<()> {
        self.ports.iter_mut().flat_map(|port| &mut port.slots).for_each(|slot| slot.taps.clear());
        for reader in 0..turn.readers.len() {
            for line in Line::ALL {
                self.connect_line(Tap { reader, line }, registry, token, turn)?;
            }
        }
        let is_unused = |port: &mut OpenPort| port.slots.iter().all(|slot| slot.rule.is_none());
        self.ports.extract_if(.., is_unused).for_each(|port| port.close(registry));
        Ok(())
    }

    fn connect_line(
        &mut self,
        tap: Tap,
        registry: &Registry,
        token: Option<Token>,
        turn: &mut Turn<'_, '_>,
    ) -> io::Result<()> {
        let (reader, input) = (&mut turn.readers[tap.reader], tap.line as usize);
        let splice = reader.inputs[input].splice.take();
        let Some(Bypass { port, rule }) = reader.inputs[input].bypass.clone() else {
            return Ok(());
        };
        let open = self.open(&port, registry, token)?;
        let known = open.slots.iter().position(|slot| slot.rule == Some(rule));
        let slot = known.map_or_else(|| open.free_slot(), Ok)?;
        let splice = splice.filter(|splice| Some(splice.slot) == known).unwrap_or_else(|| {
            // What the socket has had so far comes before any frame.
            reader.drain(input, turn.datagrams, turn.context);
            turn.due.bring_forward(reader.due().time());
            Splice::new(slot, port.filter.passed(slot), reader.socket_drops(tap.line))
        });
        reader.inputs[input].splice = Some(splice);
        open.slots[slot].taps.push(tap);
        if known.is_none() {
            port.filter.add_rule(&rule, slot)?;
            open.slots[slot].rule = Some(rule);
        }
        Ok(())
    }

    fn open(
        &mut self,
        port: &Arc<Port>,
        registry: &Registry,
        token: Option<Token>,
    ) -> io::Result<&mut OpenPort> {
        let index = self.index_of(port).unwrap_or_else(|| {
            self.ports.push(OpenPort::new(Arc::clone(port)));
            self.ports.len() - 1
        });
        self.ports[index].adopt_queues(registry, token)?;
        let queues = self.ports.iter().map(|port| port.queues.len()).sum();
        self.has_several_queues = queues > 1;
        self.busy.clear();
        self.busy.reserve(queues);
        Ok(&mut self.ports[index])
    }

    fn index_of(&self, port: &Arc<Port>) -> Option<usize> {
        self.ports.iter().position(|open| Arc::ptr_eq(&open.port, port))
    }
}
