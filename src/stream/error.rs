//! The API's errors. Clients branch on both numbers, which are nats-server's.

use std::borrow::Cow;

use serde::Serialize;

use super::store;

pub(super) type Result<T> = std::result::Result<T, Error>;

const OVERLAP: u16 = 10065;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Error {
    pub(super) code: u16,
    err_code: u16,
    pub(super) description: Cow<'static, str>,
}

impl Error {
    pub(super) const NO_STREAM: Self = Self::fixed(404, 10059, "stream not found");
    pub(super) const NO_CONSUMER: Self = Self::fixed(404, 10014, "consumer not found");
    pub(super) const NO_MESSAGE: Self = Self::fixed(404, 10037, "no message found");
    pub(super) const NAME_MISMATCH: Self =
        Self::fixed(400, 10056, "stream name in subject does not match request");
    pub(super) const READ_ONLY: Self =
        Self::forbidden("this user may only read streams; use one without read_only_streams");
    pub(super) const SEALED: Self = Self::fixed(400, 10109, "invalid operation on sealed stream");
    pub(super) const STORE_FAILED: Self =
        Self::fixed(503, 10077, "the store cannot use its disk; the server's log says why");

    pub(super) const fn fixed(code: u16, err_code: u16, description: &'static str) -> Self {
        Self { code, err_code, description: Cow::Borrowed(description) }
    }

    pub(super) const fn forbidden(description: &'static str) -> Self {
        Self::fixed(403, 10003, description)
    }

    pub(super) fn new(code: u16, err_code: u16, text: impl Into<Cow<'static, str>>) -> Self {
        Self { code, err_code, description: text.into() }
    }

    pub(super) fn overlap(other_stream: &str) -> Self {
        let text = format!("subjects overlap with an existing stream, {other_stream:?}");
        Self::new(400, OVERLAP, text)
    }

    pub(super) fn is_overlap(&self) -> bool {
        self.err_code == OVERLAP
    }

    pub(super) fn bad_request(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(400, 10003, text)
    }

    pub(super) fn bad_stream(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(500, 10052, text)
    }

    pub(super) fn bad_consumer(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(500, 10012, text)
    }

    /// Converts without logging. Errors of the disk name paths, so clients get a fixed text.
    pub(super) fn unlogged(error: &store::Error) -> Self {
        use store::Error::{
            TooLarge, TooManyBytes, TooManyErasures, TooManyForSubject, TooManyIds,
            TooManyMessages, TooManySubjects,
        };
        match error {
            TooManyMessages | TooManyBytes | TooManyForSubject | TooLarge | TooManyIds
            | TooManySubjects | TooManyErasures => Self::new(503, 10077, error.to_string()),
            _ => Self::STORE_FAILED,
        }
    }
}

/// Fails with the first fault whose condition is true.
pub(super) fn check_all<T>(
    faults: impl IntoIterator<Item = (bool, T)>,
) -> std::result::Result<(), T> {
    faults
        .into_iter()
        .try_for_each(|(is_faulty, fault)| if is_faulty { Err(fault) } else { Ok(()) })
}

/// What the client is not told goes to the log.
impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        let reported = Self::unlogged(&error);
        if reported == Self::STORE_FAILED {
            tracing::error!("a request to the store failed: {error}");
        }
        reported
    }
}
