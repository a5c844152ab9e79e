//! Who gets what: the trie, the registry that edits it, and the fan-out that reads it.
//!
//! The control thread owns the [`Registry`], and publishes each new version of the trie in
//! [`RoutingTable`]. Every producing thread owns a [`Router`], which matches messages against the
//! current version and encodes them into its rings.
//!
//! The router knows [kinds of target](TargetKind), and no service's subjects or formats. What it
//! needs of those, it asks through the [`Hooks`] that the table is given.

mod annotations;
mod by_slot;
mod claims;
mod fanout;
pub(crate) mod frame;
mod generation;
mod groups;
mod hooks;
mod interest;
mod journal;
mod last_values;
mod link_frame;
mod link_positions;
mod loss;
mod matcher;
mod members;
mod message;
mod progress;
mod publishing;
#[cfg(test)]
mod race_tests;
mod registry;
mod removal_queue;
mod requester;
mod reserved_headers;
mod resume;
mod rules;
mod slow_path;
mod standby;
mod subjects;
mod subscribe_options;
mod subscription;
mod table;
mod target;
pub(crate) mod topology;
mod trie;
mod watches;

pub(crate) use annotations::Annotations;
pub(crate) use claims::ClaimState;
pub(crate) use fanout::{
    Audience, Ingress, MODEST_FAN_OUT, Match, Matches, Router, RouterCounters,
};
pub(crate) use hooks::Hooks;
pub(crate) use journal::InterestChange;
pub(crate) use last_values::{
    Keeper, LastValues, LastValuesCounters, Scope, Seed, Slice, ValueWalk, Walker,
};
pub(crate) use link_frame::{FarEnd, LinkForm};
pub(crate) use link_positions::{FEED_FRAME_MARK, FeedFrameHeader, LinkEnd};
pub use loss::Loss;
pub(crate) use loss::{LOSS_HEADER, Listeners, LossNotice, Unit};
pub use matcher::{MatchKey, Matcher};
pub use message::Message;
#[cfg(feature = "streams")]
pub(crate) use message::{header_fields, header_values};
pub(crate) use registry::{
    Allowance, Ask, Found, LinkInterest, Order, Registry, RegistryLimits, SubscribeError,
    SubscriptionView,
};
pub(crate) use requester::Requester;
pub(crate) use resume::{
    Fetch, HandOver, Output, Page, PageEnd, PageRequest, ResumeEvent, Resumes,
};
pub(crate) use rules::{Permissions, Rules};
pub(crate) use slow_path::{ClientId, Credit, Move, Replayed, Review, SlowPath};
pub(crate) use standby::Standby;
pub(crate) use subjects::{
    CONFLATE_SUBJECT, CONTROL_PREFIX, GATEWAY_PREFIX, LOSS_SUBJECT, MATCH_PREFIX, POSITION_SUBJECT,
    asks_for_screen, is_control, is_inbox, pattern_of,
};
pub use subscribe_options::SubscribeOptions;
pub(crate) use subscribe_options::quoted;
pub(crate) use subscription::{Edit, Subscribe};
pub(crate) use table::RoutingTable;
pub(crate) use target::TargetKind;
pub(crate) use trie::LABELS_MAX;
pub use trie::MatcherFull;
pub(crate) use watches::Watch;
