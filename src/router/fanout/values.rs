//! Shows the keeper of last values what is published. It finds the feeds in the history anyway.

use super::{Ingress, Router};
use crate::history::{Cursor, Record, Stamp};
use crate::router::frame;
use crate::router::message::Message;
use crate::router::table::Snapshot;

impl Router {
    /// A bit for each message that may be a label's last value.
    #[inline]
    pub(super) fn find_values(&self, messages: &[Message<'_>], ingress: &Ingress<'_>) -> u64 {
        let Some(values) = &self.frames.routing.last_values else { return 0 };
        // What only some may see must not be given to whoever asks later.
        let is_value = |it| values.may_keep(it) && !ingress.needs_filter(it);
        messages.iter().rfold(0, |bits, it| bits << 1 | u64::from(is_value(it)))
    }

    /// Gives the next record its time, by which the keeper orders two threads' values of one label.
    #[inline]
    fn stamp_value(&mut self, via: u64) {
        let (track, now) = (&mut self.published_track, self.frames.writer.now);
        track.set_time(now);
        track.set_numbering(b"");
        if track.next_stamp().is_none_or(|next| (next.read_at, next.via) != (now.0, via)) {
            track.set_stamp(Stamp { read_at: now.0, via, ..Stamp::default() });
        }
    }

    /// Appends a value, and perhaps `is_for_others` too. Returns `false` if those will not find it,
    /// as [`append_published`](Self::append_published) does.
    #[inline(never)]
    pub(super) fn append_value(
        &mut self,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
        snapshot: &Snapshot,
        is_for_others: bool,
    ) -> bool {
        // One with a position gets its time with that.
        if !message.origin.is_some() {
            self.stamp_value(ingress.location.to_bits());
        }
        let is_appended = match is_for_others {
            true => self.append_published(message, ingress, snapshot),
            false => self.append_to_published_track(message, ingress.location, snapshot),
        };
        if !is_appended {
            self.append_aside(message, snapshot);
        }
        is_appended || !is_for_others
    }

    /// Hides it from the slow path, whose subscriptions are served here. If it is too long, its
    /// label at least ends the value before it, and a reply subject says so.
    #[cold]
    fn append_aside(&mut self, message: &Message<'_>, snapshot: &Snapshot) {
        let chunk_bytes = self.frames.routing.history.chunk_bytes();
        let (track, text) = (&mut self.published_track, &mut self.frames.text);
        let whole = Some(*message).filter(|it| it.content_bytes() < chunk_bytes);
        let mut forms =
            whole.into_iter().chain([Message::plain(message.label, b"").with_reply("-")]);
        self.has_missed_value |= !forms.any(|form| {
            text.clear();
            frame::write_local(text, &form);
            track.append(Record::Aside(text), snapshot.generation as u32).is_some()
        });
        track.set_routed(Cursor::at(track.end()));
    }

    /// Follows the commit of the tracks.
    #[inline]
    pub(super) fn tell_keeper(&mut self, has_new_chunk: bool) {
        if (has_new_chunk | self.has_missed_value)
            && let Some(values) = &self.frames.routing.last_values
        {
            if std::mem::take(&mut self.has_missed_value) {
                values.note_missed();
            }
            values.doorbell.ring();
        }
    }
}
