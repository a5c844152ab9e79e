//! How a mount learns that it is part of a loop.
//!
//! It subscribes below to a subject of its own, on which nothing is ever published. Every mount
//! passes such interest on down unchanged, and links spread it like any other, so it goes wherever
//! messages could come from. If it arrives back here, messages could circle.
//!
//! A new mount sends a trial probe, and asks for no data until that has had time to return. Until
//! then it passes on only trial probes, so the mount that closes a loop is the one to give way.
//! The probe that it keeps afterwards finds a loop that a link closes later.
//!
//! A probe's name starts with its server's id. One that has come from a mount's own sub-broker
//! shows a loop without any wait, however slow that is. But it may be stale, or a client's
//! invention, so it only prolongs the trial, unless the mount's own probe has been refused.

use crate::label::Step;

/// Most users may subscribe to inboxes, whatever else their permissions say.
const PREFIX: [&str; 2] = ["_INBOX", "mount-ring"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Trial,
    Kept,
}

impl Probe {
    pub(crate) fn subject(self, name: &str) -> Vec<u8> {
        [PREFIX[0], PREFIX[1], self.kind(), name].join(".").into()
    }

    /// The name of the probes of a server's connection.
    pub(crate) fn name(server_id: &str, token: &str) -> String {
        format!("{server_id}-{token}")
    }

    pub(crate) fn is_from(name: &[u8], server_id: &str) -> bool {
        name.strip_prefix(server_id.as_bytes()).is_some_and(|rest| rest.starts_with(b"-"))
    }

    /// If the interest is a probe, its kind and its name.
    pub(crate) fn recognise(steps: &[Step]) -> Option<(Self, &[u8])> {
        let [inbox, ring, kind, Step::Literal(name)] = steps else { return None };
        let is =
            |step: &Step, text: &str| matches!(step, Step::Literal(it) if **it == *text.as_bytes());
        let probe = [Self::Trial, Self::Kept].into_iter().find(|probe| is(kind, probe.kind()))?;
        (is(inbox, PREFIX[0]) && is(ring, PREFIX[1])).then_some((probe, name))
    }

    fn kind(self) -> &'static str {
        match self {
            Self::Trial => "trial",
            Self::Kept => "kept",
        }
    }
}
