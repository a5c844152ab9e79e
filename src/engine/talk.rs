//! What a connection speaks: the protocol of a client, or that of a link.

use super::mail::{Command, LinkCommand};
use crate::client::{self, Counts, Replies, Stop};
use crate::link;
use crate::ring::Slot;
use crate::router::Router;

pub(super) enum Talk {
    Client(client::Session),
    Link(link::Session),
}

macro_rules! either {
    ($talk:expr, $session:ident => $call:expr) => {
        match $talk {
            Talk::Client($session) => $call,
            Talk::Link($session) => $call,
        }
    };
}

impl Talk {
    pub(super) fn is_link(&self) -> bool {
        matches!(self, Self::Link(_))
    }

    pub(super) fn handle_bytes(
        &mut self,
        input: &[u8],
        router: &mut Router,
        replies: &mut Replies,
    ) -> (usize, Stop) {
        either!(self, session => session.handle_bytes(input, router, replies))
    }

    pub(super) fn take_counts(&mut self) -> Counts {
        either!(self, session => session.take_counts())
    }

    /// What the control thread must do for it, and then answer with `Order::Applied`.
    pub(super) fn take_command(&mut self, slot: Slot) -> Option<Command> {
        Some(match self {
            Self::Client(session) => Command::Apply { slot, changes: session.take_changes()? },
            Self::Link(session) => {
                Command::Link(LinkCommand::Hear { slot, heard: session.take_heard()? })
            }
        })
    }

    pub(super) fn applied(&mut self) {
        either!(self, session => session.applied())
    }

    pub(super) fn is_changing(&self) -> bool {
        either!(self, session => session.is_changing())
    }

    pub(super) fn wants_input(&self) -> bool {
        either!(self, session => session.wants_input())
    }
}
