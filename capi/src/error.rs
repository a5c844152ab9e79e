//! Turns errors and panics into codes and texts.

use std::cell::RefCell;
use std::error::Error as _;
use std::ffi::{CString, c_char, c_int};
use std::panic::{self, AssertUnwindSafe};

use labelcast::remote::Error;

/// A pointer is null, or a URL, a tag, a flag or a position is malformed.
pub const LABELCAST_ERROR_ARGUMENT: c_int = -1;
/// No server is there, or this user may not open its socket.
pub const LABELCAST_ERROR_UNREACHABLE: c_int = -2;
/// The credentials are missing or wrong.
pub const LABELCAST_ERROR_UNAUTHORIZED: c_int = -3;
/// The user's permissions forbid it. Nothing has changed.
pub const LABELCAST_ERROR_NOT_PERMITTED: c_int = -4;
/// A pattern is malformed, or an option cannot be carried out. Nothing has changed.
pub const LABELCAST_ERROR_REJECTED: c_int = -5;
/// One of the server's limits has been reached. Nothing has changed.
pub const LABELCAST_ERROR_LIMIT: c_int = -6;
/// The server did not answer in time. A change may still take effect.
pub const LABELCAST_ERROR_TIMED_OUT: c_int = -7;
/// The server has gone, or has closed the connection.
pub const LABELCAST_ERROR_CLOSED: c_int = -8;
/// The server is no labelcast of a release that this library knows, or TLS has failed.
pub const LABELCAST_ERROR_PROTOCOL: c_int = -9;
/// The system has refused a descriptor or memory, or the connection has failed.
pub const LABELCAST_ERROR_SYSTEM: c_int = -10;
/// The library has a bug. The subscriber can only be closed.
pub const LABELCAST_ERROR_BUG: c_int = -11;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A few words for a code. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn labelcast_strerror(code: c_int) -> *const c_char {
    let text = match code {
        0.. => c"no error",
        LABELCAST_ERROR_ARGUMENT => c"invalid argument",
        LABELCAST_ERROR_UNREACHABLE => c"cannot reach the server",
        LABELCAST_ERROR_UNAUTHORIZED => c"wrong or missing credentials",
        LABELCAST_ERROR_NOT_PERMITTED => c"not permitted",
        LABELCAST_ERROR_REJECTED => c"the server rejected the request",
        LABELCAST_ERROR_LIMIT => c"a limit was reached",
        LABELCAST_ERROR_TIMED_OUT => c"the server did not answer in time",
        LABELCAST_ERROR_CLOSED => c"the connection has ended",
        LABELCAST_ERROR_PROTOCOL => c"cannot talk with this server",
        LABELCAST_ERROR_SYSTEM => c"a system call failed",
        LABELCAST_ERROR_BUG => c"a bug in the library",
        _ => c"unknown code",
    };
    text.as_ptr()
}

/// The cause and the cure of this thread's last failure, which are valid until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn labelcast_last_error() -> *const c_char {
    // A C++ destructor may run after this thread's own storage has gone.
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) struct Failure {
    code: c_int,
    text: String,
}

impl Failure {
    pub(crate) fn argument(text: impl Into<String>) -> Self {
        Self { code: LABELCAST_ERROR_ARGUMENT, text: text.into() }
    }

    #[cold]
    pub(crate) fn null(name: &str) -> Self {
        Self::argument(format!("{name} is null; pass a valid pointer"))
    }

    pub(crate) fn bug(what: &str) -> Self {
        let text = format!("{what}; close the subscriber, and report this as a bug");
        Self { code: LABELCAST_ERROR_BUG, text }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::BadSubject(_) => LABELCAST_ERROR_ARGUMENT,
            Error::Unreachable { .. } => LABELCAST_ERROR_UNREACHABLE,
            Error::Unauthorized(_) => LABELCAST_ERROR_UNAUTHORIZED,
            Error::NotPermitted(_) | Error::Rejected { code: 403, .. } => {
                LABELCAST_ERROR_NOT_PERMITTED
            }
            Error::PayloadTooLarge { .. } | Error::Rejected { code: 413, .. } => {
                LABELCAST_ERROR_LIMIT
            }
            Error::Refused(reason) if reason.to_lowercase().starts_with("maximum") => {
                LABELCAST_ERROR_LIMIT
            }
            Error::Rejected { .. } => LABELCAST_ERROR_REJECTED,
            Error::TimedOut => LABELCAST_ERROR_TIMED_OUT,
            Error::Closed | Error::Refused(_) => LABELCAST_ERROR_CLOSED,
            Error::Io(_) => LABELCAST_ERROR_SYSTEM,
            _ => LABELCAST_ERROR_PROTOCOL,
        };
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        Self { code, text: format!("{error}{cause}") }
    }
}

/// Runs a call so that nothing unwinds into C.
#[inline]
pub(crate) fn guard(call: impl FnOnce() -> Result<c_int, Failure>) -> c_int {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let said = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(Failure::bug(&format!("the library panicked: {}", said.unwrap_or_default())))
    });
    outcome.unwrap_or_else(|Failure { code, text }| {
        _ = LAST_ERROR.try_with(|last| last.replace(crate::c_text(&text)));
        code
    })
}
