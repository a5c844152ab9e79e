//! Headers that begin with `LC-` are the server's word, so it takes them off what is published.

use super::hooks::Hooks;
use super::message::Message;

const PREFIX: &[u8] = b"LC-";

/// Some libraries end a line at a lone CR or LF.
fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    block.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_empty())
}

pub(super) fn is_reserved(line: &[u8]) -> bool {
    // Some libraries also trim white space that is not ASCII.
    let name = &line[line.iter().take_while(|byte| !byte.is_ascii_graphic()).count()..];
    name.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// A stream's delivery keeps them through any server, since no client can send its reply subject.
#[inline]
pub(super) fn has_any(message: &Message<'_>, hooks: &Hooks) -> bool {
    !message.headers.is_empty()
        && memchr::memchr_iter(b'-', message.headers)
            .any(|dash| message.headers[dash.saturating_sub(2)..=dash].eq_ignore_ascii_case(PREFIX))
        && lines(message.headers).any(is_reserved)
        && hooks.shown(message).is_none()
}

/// The same messages without them. `blocks` holds the headers that remain.
pub(super) fn remove<'a>(
    messages: &[Message<'a>],
    hooks: &Hooks,
    blocks: &'a mut Vec<Vec<u8>>,
) -> Vec<Message<'a>> {
    blocks.extend(messages.iter().filter(|message| has_any(message, hooks)).map(|message| {
        let kept = lines(message.headers).filter(|line| !is_reserved(line));
        kept.chain([&b""[..]]).flat_map(|line| [line, b"\r\n"]).flatten().copied().collect()
    }));
    let mut blocks = blocks.iter();
    let clean = |message: &Message<'a>| match has_any(message, hooks) {
        true => message.with_headers(blocks.next().expect("each has a block")),
        false => *message,
    };
    messages.iter().map(clean).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nats::jetstream::HOOKS;

    #[test]
    fn no_spelling_gets_through_and_other_headers_stay() {
        for (fields, kept) in [
            ("LC-Position: f S 1\r\nA: b\r\n", "A: b\r\n"),
            ("A: b\r\nlc-time:1\r\n \tLc-Age: 1\r\n\u{a0}LC-Loss: []\r\n", "A: b\r\n"),
            ("A: b\rLC-Time: 1\nLC-Age: 1\r\n", "A: b\r\n"),
            ("LC-Time: 1\r\n", ""),
            ("PLC-Id: LC-7\nB: c\r\n", "PLC-Id: LC-7\nB: c\r\n"),
        ] {
            let [given, expected] = [fields, kept].map(|it| format!("NATS/1.0\r\n{it}\r\n"));
            let (plain, mut blocks) = (Message::new("a", b"x"), Vec::new());
            let clean = remove(&[plain, plain.with_headers(given.as_bytes())], &HOOKS, &mut blocks);
            assert_eq!(clean, [plain, plain.with_headers(expected.as_bytes())]);
        }
    }
}
