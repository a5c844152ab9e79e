//! A worker's part in resumes: it gives them spare time, and writes what they find.

use std::time::Duration;

use super::{Worker, find};
use crate::engine::commands::Command;
use crate::ring::Slot;
use crate::router::{Output, ResumeEvent};
use crate::sys::clock::Time;

const SLICE: Duration = Duration::from_micros(8);

impl Worker {
    #[inline]
    pub(in crate::engine) fn has_resumes(&self) -> bool {
        self.resumes.due() != Time::NEVER
    }

    /// Follows a turn that began at `began`. A busy thread gives them a quarter as long again.
    pub(in crate::engine) fn serve_resumes(&mut self, began: Time) {
        self.repeat_for((began.until(self.now) / 4).max(SLICE), |worker| {
            let Some((slot, outputs)) = worker.resumes.take_outputs() else {
                return worker.resumes.step(worker.now);
            };
            worker.write_resumed(slot, outputs);
            true
        });
    }

    pub(super) fn handle_resume(&mut self, event: ResumeEvent) {
        let Some(connection) = find(&mut self.connections, event.slot()) else { return };
        if event.is_request() {
            connection.session.prolong_change();
            connection.resuming += 1;
        }
        self.resumes.handle(event);
    }

    /// Follows each flush of a client that has a resume.
    pub(super) fn wake_resumes(&mut self, slot: Slot) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        if connection.is_ending() {
            self.resumes.forget(slot);
            (0..std::mem::take(&mut connection.resuming))
                .for_each(|_| connection.session.applied());
            self.ready().insert(slot);
        } else if !connection.is_blocked() && connection.outbox.catch_up_room() > 0 {
            self.resumes.wake(slot, connection.outbox.has_answered_resumes());
        }
    }

    fn write_resumed(&mut self, slot: Slot, outputs: Vec<Output>) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        for mut output in outputs {
            if let Err(reason) = connection.outbox.add_resumed(&mut output) {
                return self.close(slot, reason);
            }
            match output {
                Output::CaughtUp => {
                    connection.session.applied();
                    connection.resuming -= 1;
                }
                Output::Hold(hand_over) => self.shared.control.send(Command::HandOver(hand_over)),
                Output::Fetch(request) => self.shared.control.send(Command::Fetch(request)),
                _ => {}
            }
        }
        self.flush(slot);
    }
}
