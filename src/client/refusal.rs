//! What a client has asked for and has not been given.

use std::fmt;
use std::time::Instant;

use super::shortened;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    /// That of a `SUB`. `None` for a tagged request.
    pub(crate) subject: Option<String>,
    /// The cause, and its cure.
    pub(crate) cause: String,
    pub(crate) time: Instant,
}

impl Refusal {
    pub(crate) fn of_subscription(subject: &[u8], cause: impl ToString) -> Self {
        let subject = Some(shortened(&String::from_utf8_lossy(subject)));
        Self { subject, ..Self::of_request(cause) }
    }

    pub(crate) fn of_request(cause: impl ToString) -> Self {
        Self { subject: None, cause: cause.to_string(), time: Instant::now() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "SUB {subject} was refused: {}", self.cause),
            None => write!(f, "tagged request was refused: {}", self.cause),
        }
    }
}
