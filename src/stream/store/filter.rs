//! Selections of subjects.

/// NATS subjects with wildcards, any of which selects a message. The default selects all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    terms: Vec<Term>,
}

#[derive(Clone, Debug)]
struct Term {
    text: Box<[u8]>,
    /// Where the first wildcard is.
    wildcard: Option<usize>,
}

impl Filter {
    pub(super) const ALL: &Self = &Self { terms: Vec::new() };

    /// No subjects, an empty one or `>` select everything.
    pub(crate) fn new<S: AsRef<[u8]>>(subjects: impl IntoIterator<Item = S>) -> Self {
        let mut terms: Vec<_> = subjects.into_iter().map(|text| Term::new(text.as_ref())).collect();
        if terms.iter().any(|term| matches!(&*term.text, b"" | b">")) {
            terms.clear();
        }
        terms.sort_by(|a, b| a.text.cmp(&b.text));
        terms.dedup_by(|a, b| a.text == b.text);
        Self { terms }
    }

    /// Selects one subject, even if it looks like a wildcard.
    pub(super) fn exactly(subject: &[u8]) -> Self {
        Self { terms: vec![Term { text: subject.into(), wildcard: None }] }
    }

    #[inline]
    pub(crate) fn matches(&self, subject: &[u8]) -> bool {
        self.is_all() || self.terms.iter().any(|term| term.matches(subject))
    }

    pub(super) fn is_all(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether its subjects are the only matches.
    pub(super) fn is_literal(&self) -> bool {
        !self.is_all() && self.terms.iter().all(|term| term.wildcard.is_none())
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = &[u8]> {
        self.terms.iter().map(|term| &*term.text)
    }

    /// What every match begins with.
    pub(super) fn prefix(&self) -> &[u8] {
        let shared = self.terms.iter().map(Term::prefix).reduce(|a, b| {
            let length = a.iter().zip(b).take_while(|(a, b)| a == b).count();
            &a[..length]
        });
        shared.unwrap_or_default()
    }
}

impl Term {
    fn new(text: &[u8]) -> Self {
        let mut offset = 0;
        let found = tokens(text).any(|token| {
            let is_wildcard = matches!(token, b"*" | b">");
            offset += if is_wildcard { 0 } else { token.len() + 1 };
            is_wildcard
        });
        Self { text: text.into(), wildcard: found.then_some(offset) }
    }

    fn prefix(&self) -> &[u8] {
        &self.text[..self.wildcard.unwrap_or(self.text.len())]
    }

    fn matches(&self, subject: &[u8]) -> bool {
        let Some(wildcard) = self.wildcard else { return *self.text == *subject };
        let Some(rest) = subject.strip_prefix(self.prefix()) else { return false };
        let mut given = tokens(rest);
        for wanted in tokens(&self.text[wildcard..]) {
            match (wanted, given.next()) {
                (b">", Some(_)) => return true,
                (b"*", Some(_)) => {}
                (_, token) if token == Some(wanted) => {}
                _ => return false,
            }
        }
        given.next().is_none()
    }
}

fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'.')
}
