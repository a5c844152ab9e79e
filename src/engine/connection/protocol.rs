//! What a connection speaks: the protocol of a client, or that of a link.

use crate::client::{self, Counts, Replies, Stop};
use crate::engine::commands::Command;
use crate::link;
use crate::ring::Slot;
use crate::router::Router;

pub(in crate::engine) enum Protocol {
    Client(client::Session),
    Link(link::Session),
}

macro_rules! either {
    ($protocol:expr, $session:ident => $call:expr) => {
        match $protocol {
            Protocol::Client($session) => $call,
            Protocol::Link($session) => $call,
        }
    };
}

impl Protocol {
    pub(in crate::engine) fn is_link(&self) -> bool {
        matches!(self, Self::Link(_))
    }

    pub(in crate::engine) fn handle_bytes(
        &mut self,
        input: &[u8],
        (router, imports): (&mut Router, &mut link::Imports),
        replies: &mut Replies,
    ) -> (usize, Stop) {
        match self {
            Self::Client(session) => session.handle_bytes(input, router, replies),
            Self::Link(session) => session.handle_bytes(input, (router, imports), replies),
        }
    }

    pub(in crate::engine) fn take_counts(&mut self) -> Counts {
        either!(self, session => session.take_counts())
    }

    /// What the control thread must do for it, and then answer with `WorkerCommand::Applied`.
    pub(in crate::engine) fn take_command(&mut self, slot: Slot) -> Option<Command> {
        Some(match self {
            Self::Client(session) => Command::Apply { slot, changes: session.take_changes()? },
            Self::Link(session) => Command::LinkEvents { slot, events: session.take_events()? },
        })
    }

    /// Has it wait for one more call of [`applied`](Self::applied).
    pub(in crate::engine) fn prolong_change(&mut self) {
        if let Self::Client(session) = self {
            session.prolong_change();
        }
    }

    pub(in crate::engine) fn applied(&mut self) {
        either!(self, session => session.applied())
    }

    pub(in crate::engine) fn is_changing(&self) -> bool {
        either!(self, session => session.is_changing())
    }

    pub(in crate::engine) fn wants_input(&self) -> bool {
        either!(self, session => session.wants_input())
    }
}
