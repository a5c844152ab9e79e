//! A message's place in its feed, which every server that reads the feed gives it alike.

mod bookmarks;
mod origin;
mod stamp;
mod text;

pub(crate) use bookmarks::Bookmarks;
pub(crate) use origin::{Origin, escaped, feed_key, feed_of, is_numbering, write_numbering};
pub(crate) use stamp::Stamp;
pub use text::{Position, PositionError};

pub(crate) const POSITION_HEADER: &str = "LC-Position";
pub(crate) const TIME_HEADER: &str = "LC-Time";
