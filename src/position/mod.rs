//! A message's place in its feed, which every server that reads the feed gives it alike.

mod bookmarks;
mod headers;
mod origin;
mod scale;
mod stamp;
mod text;

pub(crate) use bookmarks::{Bookmarks, NAMING_TIME};
pub(crate) use headers::HeaderWriter;
pub(crate) use origin::{Origin, escaped, feed_key, feed_of, is_numbering, write_numbering};
pub(crate) use scale::{Scale, WHOLE_PACKET};
pub(crate) use stamp::Stamp;
pub use text::{Position, PositionError};

pub(crate) const POSITION_HEADER: &str = "LC-Position";
/// On the answer to a resume: how many milliseconds ago something that it matches may last have
/// been published.
pub(crate) const PUBLISHED_HEADER: &str = "LC-Published";
pub(crate) const TIME_HEADER: &str = "LC-Time";
