//! Makes text from the network safe to show. Labels, names and payloads may hold bytes that drive
//! a terminal, or that break, reorder or hide in a line. Text in any script is left alone.
//!
//! ```
//! use labelcast::tooling::escape;
//!
//! assert_eq!(escape::printable("東京\x1b[2J"), r"東京\x1b[2J");
//! assert_eq!(escape::printable_json("[\"\u{202e}\"]"), r#"["\u202e"]"#);
//! ```

use std::io::Write;

/// Appends `bytes` with `\\`, `\n`, `\r`, `\t`, and `\xNN` for each byte of all else unprintable.
/// No two inputs give the same output.
pub fn push_text(out: &mut Vec<u8>, bytes: &[u8]) {
    if is_plain(bytes, b'\\') {
        return out.extend_from_slice(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' => out.extend_from_slice(br"\\"),
                _ => push_character(out, character),
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// What [`push_text`] would append.
pub fn printable(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    push_text(&mut out, text.as_bytes());
    String::from_utf8(out).expect("all else is escaped")
}

/// As [`printable`], but a backslash stays single, so what is escaped already does not change. It
/// suits an error's message, which may quote a peer.
pub fn printable_message(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    text.chars().for_each(|character| push_character(&mut out, character));
    String::from_utf8(out).expect("all else is escaped")
}

/// The same JSON document, with all escaped that [`push_json_string`] would escape.
pub fn printable_json(json: &str) -> String {
    let mut out = Vec::with_capacity(json.len());
    for character in json.chars() {
        match character {
            // JSON has raw white space of these kinds only between its tokens.
            ' '..='~' | '\n' | '\r' | '\t' => out.push(character as u8),
            _ => push_json_character(&mut out, character),
        }
    }
    String::from_utf8(out).expect("it is made of whole characters")
}

/// Appends a JSON string. It escapes more than JSON demands, which leaves C1 and bidi controls raw.
pub fn push_json_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    if is_plain(text.as_bytes(), b'"') {
        out.extend_from_slice(text.as_bytes());
    } else {
        text.chars().for_each(|character| push_json_character(out, character));
    }
    out.push(b'"');
}

fn push_character(out: &mut Vec<u8>, character: char) {
    let mut buffer = [0; 4];
    let encoded = character.encode_utf8(&mut buffer).as_bytes();
    match is_printable(character) {
        true => out.extend_from_slice(encoded),
        false => out.extend(encoded.escape_ascii()),
    }
}

fn push_json_character(out: &mut Vec<u8>, character: char) {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => out.extend((character as u8).escape_ascii()),
        _ if is_printable(character) => {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}").expect("a vector takes any bytes");
            }
        }
    }
}

/// Whether all is printable ASCII other than a backslash and `special`.
fn is_plain(bytes: &[u8], special: u8) -> bool {
    bytes.iter().all(|&byte| matches!(byte, b' '..=b'~') && byte != b'\\' && byte != special)
}

/// False for what could drive a terminal, break or reorder a line, or hide in it.
fn is_printable(character: char) -> bool {
    let is_bidi_control = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let is_line_break = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(
        character,
        '\u{ad}' | '\u{180e}' | '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
    );
    !(character.is_control() || is_bidi_control || is_line_break || is_invisible)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(bytes: &[u8]) -> String {
        let mut out = Vec::new();
        push_text(&mut out, bytes);
        String::from_utf8(out).unwrap()
    }

    fn unescape(mut text: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        loop {
            let (byte, length) = match text {
                [] => return bytes,
                [b'\\', b'x', ..] => {
                    (u8::from_str_radix(str::from_utf8(&text[2..4]).unwrap(), 16).unwrap(), 4)
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', b'\\', ..] => (b'\\', 2),
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            text = &text[length..];
        }
    }

    #[test]
    fn text_in_any_script_is_left_alone() {
        for given in ["", r#"{"it's": 1}"#, "naïve 東京 नमस्ते 📈"] {
            assert_eq!(text(given.as_bytes()), given);
        }
    }

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(text(b"a\r\n\t\0\x7f\\n"), r"a\r\n\t\x00\x7f\\n");
        assert_eq!(text(b"\x1b[2J"), r"\x1b[2J");
        assert_eq!(text("\u{9b}\u{202e}".as_bytes()), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(text(b"\x9b\xe2\x80"), r"\x9b\xe2\x80");
    }

    proptest! {
        #[test]
        fn a_message_is_printable_and_is_escaped_only_once(given in "(?s)(.|[\\\\\x1b\u{202e}])*") {
            let shown = printable_message(&given);
            prop_assert!(shown.chars().all(is_printable));
            prop_assert_eq!(&printable_message(&shown), &shown);
        }

        #[test]
        fn a_document_keeps_its_lines_and_its_values(given in "(?s)(.|[\n\x7f\u{9b}\u{2028}])*") {
            let shown = printable_json(&serde_json::to_string_pretty(&[&given]).unwrap());
            prop_assert_eq!(shown.matches(|it| !is_printable(it)).collect::<String>(), "\n\n");
            prop_assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [given]);
        }

        #[test]
        fn text_is_printable_and_gives_the_bytes_back(bytes: Vec<u8>) {
            let shown = text(&bytes);
            prop_assert!(shown.chars().all(is_printable));
            prop_assert_eq!(unescape(shown.as_bytes()), bytes);
        }

        #[test]
        fn json_is_printable_and_gives_the_text_back(given in "(?s)(.|[\"\\\\\u{202e}\u{e0001}])*") {
            let mut out = Vec::new();
            push_json_string(&mut out, &given);
            prop_assert!(str::from_utf8(&out).unwrap().chars().all(is_printable));
            prop_assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), given);
        }
    }
}
