//! Patterns and labels as the manual words them, for text that the real parser has accepted. It
//! shares no code with that parser or with the trie.

use serde_json::Value;

/// Whether `items` are `0..count` of something, given where each item can end from each start.
fn takes_all<T>(items: &[T], count: usize, fits: impl Fn(&T, usize, usize) -> bool) -> bool {
    let ends = items.iter().fold(vec![0], |starts, item| {
        let is_end = |&end: &usize| starts.iter().any(|&at| at <= end && fits(item, at, end));
        (0..=count).filter(is_end).collect()
    });
    ends.contains(&count)
}

/// The ranges of bytes that one piece of a glob lists, and whether it takes those or the others.
/// `None` is a star.
type Piece = Option<(Vec<(u8, u8)>, bool)>;

fn pieces(mut glob: &[u8]) -> Vec<Piece> {
    fn byte(text: &mut &[u8]) -> u8 {
        let escapes = usize::from(text[0] == b'\\');
        let byte = text[escapes];
        *text = &text[escapes + 1..];
        byte
    }
    let mut pieces = Vec::new();
    while let Some(&first) = glob.first() {
        let literal = byte(&mut glob);
        pieces.push(match first {
            b'*' => None,
            b'?' => Some((Vec::new(), false)),
            b'[' => {
                let is_negated = b"!^".contains(&glob[0]);
                glob = &glob[usize::from(is_negated)..];
                let mut ranges = Vec::new();
                while ranges.is_empty() || glob[0] != b']' {
                    let low = byte(&mut glob);
                    let is_range = glob[0] == b'-' && glob[1] != b']';
                    glob = &glob[usize::from(is_range)..];
                    ranges.push((low, if is_range { byte(&mut glob) } else { low }));
                }
                glob = &glob[1..];
                Some((ranges, !is_negated))
            }
            _ => Some((vec![(literal, literal)], true)),
        });
    }
    pieces
}

fn glob_matches(glob: &str, segment: &str) -> bool {
    takes_all(&pieces(glob.as_bytes()), segment.len(), |piece, at, end| {
        piece.as_ref().is_none_or(|(ranges, takes_listed)| {
            let is_listed = |byte| ranges.iter().any(|&(low, high)| (low..=high).contains(&byte));
            end == at + 1 && is_listed(segment.as_bytes()[at]) == *takes_listed
        })
    })
}

/// `**` is zero or more segments anywhere.
fn path_matches(globs: &[&str], path: &[&str]) -> bool {
    takes_all(globs, path.len(), |&glob, at, end| {
        glob == "**" || end == at + 1 && glob_matches(glob, path[at])
    })
}

/// `None` for a filter whose glob must be respelled first.
pub(super) fn pattern_matches(pattern: &str, label: &str) -> Option<bool> {
    let segments: Vec<_> = label.split('.').collect();
    if pattern.starts_with('{') {
        return filter_matches(&serde_json::from_str(pattern).unwrap(), &segments);
    }
    let mut globs: Vec<_> = pattern.split('.').collect();
    if globs.pop_if(|last| matches!(*last, "**" | ">")).is_some() {
        globs.extend(["*", "**"]);
    }
    Some(path_matches(&globs, &segments))
}

fn filter_matches(filter: &Value, segments: &[&str]) -> Option<bool> {
    let is_reserved = |symbol: char| ". ".contains(symbol) || symbol.is_ascii_control();
    let is_spelled = |name: &&str, segment: &&str| {
        let spell = |symbol| match is_reserved(symbol) || symbol == '%' {
            true => format!("%{:02X}", symbol as u8),
            false => symbol.to_string(),
        };
        name.chars().map(spell).collect::<String>() == *segment
    };
    let names = |key: &str| -> Vec<_> {
        filter[key].as_str().unwrap_or_default().split_terminator('/').collect()
    };
    let (method, path) = segments.split_last()?;
    let (start, end) = (names("path"), names("property"));
    let has_start = match filter["pattern"].as_str() {
        Some(glob) if glob.contains(is_reserved) => return None,
        Some(_) => path_matches(&names("pattern"), path),
        None => start.len() <= path.len() && start.iter().zip(path).all(|(a, b)| is_spelled(a, b)),
    };
    let has_end = end.len() <= path.len()
        && end.iter().rev().zip(path.iter().rev()).all(|(a, b)| is_spelled(a, b));
    let has_method = filter["method"].as_str().is_none_or(|name| is_spelled(&name, method));
    Some(has_start && has_end && has_method)
}

/// A plain NATS subject.
pub(super) fn subject_matches(subject: &[u8], label: &[u8]) -> bool {
    let [tokens, segments] =
        [subject, label].map(|text| text.split(|&byte| byte == b'.').collect::<Vec<_>>());
    takes_all(&tokens, segments.len(), |&token, at, end| match token {
        b">" => end > at,
        _ => end == at + 1 && (token == b"*" || token == segments[at]),
    })
}

pub(super) fn is_label(text: &str, bytes_max: usize, segments_max: usize) -> bool {
    text.len() <= bytes_max
        && text.split('.').count() <= segments_max
        && !text.split('.').any(str::is_empty)
        && !text.contains(|symbol: char| symbol == ' ' || symbol.is_ascii_control())
}
