//! The languages as their documentation words them: recursive, slow and easy to check by eye.
//! Nothing here shares code with the real parser or matcher.

/// One piece of a glob, with its meaning stated instead of parsed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Piece {
    Star,
    OneOf { text: &'static str, bytes: &'static [u8] },
    NoneOf { text: &'static str, bytes: &'static [u8] },
}

impl Piece {
    pub(super) fn text(&self) -> &'static str {
        match self {
            Self::Star => "*",
            Self::OneOf { text, .. } | Self::NoneOf { text, .. } => text,
        }
    }
}

pub(super) fn glob_matches(glob: &[Piece], segment: &[u8]) -> bool {
    match (glob, segment) {
        ([Piece::Star, rest @ ..], _) => {
            (0..=segment.len()).any(|taken| glob_matches(rest, &segment[taken..]))
        }
        ([Piece::OneOf { bytes, .. }, rest @ ..], [byte, unread @ ..]) => {
            bytes.contains(byte) && glob_matches(rest, unread)
        }
        ([Piece::NoneOf { bytes, .. }, rest @ ..], [byte, unread @ ..]) => {
            !bytes.contains(byte) && glob_matches(rest, unread)
        }
        _ => glob.is_empty() && segment.is_empty(),
    }
}

/// The segments that random labels and paths are made of.
pub(super) const NAMES: &[&str] = &["a", "a", "b", "ab", "a.b"];
/// The segments that random patterns are made of.
pub(super) const GLOBS: &[&str] = &["a", "b", "*", "**", "**", "a*", "?", "a%2Eb"];

fn name_matches(glob: &str, name: &str) -> bool {
    match glob {
        "*" => true,
        "a*" => name.starts_with('a'),
        "?" => name.len() == 1,
        _ => glob.replace("%2E", ".") == name,
    }
}

/// A signal filter's `pattern`, where `**` is zero or more segments anywhere.
fn path_matches(globs: &[&str], path: &[&str]) -> bool {
    match (globs, path) {
        (["**", rest @ ..], _) => (0..=path.len()).any(|taken| path_matches(rest, &path[taken..])),
        ([glob, rest @ ..], [name, unread @ ..]) => {
            name_matches(glob, name) && path_matches(rest, unread)
        }
        _ => globs.is_empty() && path.is_empty(),
    }
}

/// A dotted pattern, which differs in that a last `**` is one or more segments.
pub(super) fn pattern_matches(globs: &[&str], label: &[&str]) -> bool {
    match globs {
        [start @ .., "**" | ">"] => (0..label.len()).any(|end| path_matches(start, &label[..end])),
        _ => path_matches(globs, label),
    }
}

#[derive(Debug)]
pub(super) struct Filter {
    pub method: Option<&'static str>,
    pub path: Option<Vec<&'static str>>,
    pub property: Option<Vec<&'static str>>,
    pub pattern: Option<Vec<&'static str>>,
}

impl Filter {
    pub(super) fn matches(&self, path: &[&str], method: &str) -> bool {
        self.method.is_none_or(|wanted| wanted == method)
            && self.property.as_ref().is_none_or(|end| path.ends_with(end))
            && match &self.pattern {
                Some(globs) => path_matches(globs, path),
                None => self.path.as_ref().is_none_or(|start| path.starts_with(start)),
            }
    }

    pub(super) fn to_json(&self) -> String {
        let join = |segments: &Option<Vec<&str>>| segments.as_ref().map(|names| names.join("/"));
        serde_json::json!({
            "method": self.method,
            "path": join(&self.path),
            "property": join(&self.property),
            "pattern": join(&self.pattern),
        })
        .to_string()
    }
}
