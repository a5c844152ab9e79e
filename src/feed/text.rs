//! Fixed-width text fields, as sessions and templates read them.

/// The text without the spaces and NULs at its end.
#[inline]
pub(super) fn trim_padding(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b' ' | 0] = text {
        text = rest;
    }
    text
}

/// The byte as `%XX`.
#[inline]
pub(super) fn percent_escape(byte: u8) -> [u8; 3] {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    [b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 0xF)]]
}
