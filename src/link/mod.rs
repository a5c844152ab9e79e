//! Routes and leaf links: their wire, who is told of which interest, and the agent that makes them.

pub(crate) mod agent;
mod fetches;
mod grants;
mod handshake;
mod identity;
mod imports;
mod inlet;
pub(crate) mod interest;
mod lines;
mod placement;
mod probe;
mod registry;
mod session;
mod settings;
#[cfg(test)]
mod simulation;
pub(crate) mod stats;
mod twins;
mod values;
pub(crate) mod widen;
pub(crate) mod wire;

pub(crate) use grants::granted_by;
pub(crate) use identity::{Identity, shared_feeds};
pub(crate) use imports::Imports;
pub(crate) use lines::Lines;
pub(crate) use placement::Placement;
pub(crate) use probe::Probe;
pub(crate) use registry::LinkRegistry;
pub(crate) use session::{PeerEvent, Session, error_line, error_text};
pub(crate) use settings::LinkSettings;

/// Never used twice. A link has it from the opening of its socket.
pub(crate) type LinkId = u64;
