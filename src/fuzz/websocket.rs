//! All that a browser sends: its request, and then its frames.

use super::wire::cuts;
use crate::net::{decode_pieces, upgrade};

/// The payload, the last ping and the end are the same however the frames are split. Returns the
/// bytes of payload, if the request was granted.
pub fn check(input: &[u8]) -> usize {
    let head_bytes = memchr::memmem::find(input, b"\r\n\r\n").map_or(0, |at| at + 4);
    let (head, frames) = input.split_at(head_bytes);
    let granted = upgrade::read_request(head).ok().flatten();
    // The response repeats nothing of the request.
    assert!(granted.as_ref().is_none_or(|it| it.response.len() == 129));
    _ = upgrade::check_response(head, "");

    let whole = decode_pieces([frames]);
    assert!(whole.0.len() <= frames.len());
    assert!(decode_pieces(frames.chunks(1)) == whole);
    for (first, second) in cuts(frames.len()).map(|cut| frames.split_at(cut)) {
        assert!(decode_pieces([first, second]) == whole);
    }
    granted.map_or(0, |_| whole.0.len())
}
