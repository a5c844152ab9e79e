//! Which bytes cannot appear in a segment, and the `%XX` that stands in for them.

/// Whether `byte` is ASCII white space or a control byte, which no label holds.
pub(super) fn is_space_or_control(byte: u8) -> bool {
    byte == b' ' || byte.is_ascii_control()
}

/// Whether `byte` can never be part of a segment.
pub(super) fn is_reserved(byte: u8) -> bool {
    byte == b'.' || is_space_or_control(byte)
}

/// Spells a signal's method, or one segment of its path, as a segment of a label.
pub(super) fn escape_segment(name: &str) -> String {
    let mut segment = String::with_capacity(name.len());
    for character in name.chars() {
        match u8::try_from(character) {
            // Escaping `%` too keeps `a.b` and `a%2Eb` apart.
            Ok(byte) if byte == b'%' || is_reserved(byte) => {
                segment.push_str(percent_encoding::percent_encode_byte(byte));
            }
            _ => segment.push(character),
        }
    }
    segment
}

/// Splits a signal's path at its slashes. The root's path is empty, and has no segments.
pub(super) fn path_segments(path: &str) -> impl Iterator<Item = &str> {
    (!path.is_empty()).then(|| path.split('/')).into_iter().flatten()
}
