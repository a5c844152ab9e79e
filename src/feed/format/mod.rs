//! What a feed's bytes mean: its packets, its messages and their labels.

mod classify;
mod function;
mod integer;
mod label;
mod malformed;
mod packer;
mod packet;
mod session;
mod split;
mod template;
mod text;

pub(crate) use function::LabelFunction;
pub use function::LabelWriter;
pub(crate) use integer::Integer;
pub(crate) use label::{check_feed_label, split_message};
pub(crate) use malformed::Malformed;
#[cfg(test)]
pub(crate) use packer::pack;
pub(crate) use packer::{MoldPacker, MoldRequest, end_of_session, heartbeat, unpack};
pub(crate) use packet::{Body, Packet};
pub(crate) use session::{Channel, MoldSession, Session};
pub(crate) use split::Split;
pub(crate) use template::Template;
