//! Reads what a caller passes in.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::time::Duration;

use labelcast::remote::Endpoint;
use labelcast::{Position, SubscribeOptions};

use crate::error::Failure;

/// Each message from a feed carries its position and its time of receipt.
pub const LABELCAST_POSITIONS: u32 = 1;
/// The last value of each label that the new patterns match comes first.
pub const LABELCAST_LAST: u32 = 2;
/// For `labelcast_connect_with`: once the subscriber falls behind, the server keeps only the newest
/// message of each label, and a notice counts those that it replaced.
pub const LABELCAST_CONFLATE: u32 = 4;

/// What a change asks for besides its patterns. All zeros ask for nothing more.
#[repr(C)]
pub struct Options {
    /// `LABELCAST_POSITIONS`, `LABELCAST_LAST`, or both.
    pub flags: u32,
    /// At most one message for each label in each interval of this length: the first at once, and
    /// then the newest. It is from 1 ms to 24 h. A negative one ends the interval.
    pub every_ns: i64,
    /// Positions to resume after, with commas between them, as `labelcast_positions` gives them.
    /// It turns positions on. Null or empty is none.
    pub after: *const c_char,
    /// Zeros. Later releases may give them a meaning.
    pub reserved: [u64; 4],
}

impl Options {
    /// # Safety
    /// Both it and its text are null or valid.
    pub(crate) unsafe fn read(options: *const Self) -> Result<SubscribeOptions, Failure> {
        let mut read = SubscribeOptions::new();
        // SAFETY: that is the caller's promise.
        let Some(&Self { flags, every_ns, after, reserved }) = (unsafe { options.as_ref() }) else {
            return Ok(read);
        };
        if flags & !(LABELCAST_POSITIONS | LABELCAST_LAST) != 0 || reserved != [0; 4] {
            return Err(Failure::argument(
                "options has unknown flags or fields; begin with all zeros",
            ));
        }
        if flags & LABELCAST_POSITIONS != 0 {
            read = read.positions();
        }
        if flags & LABELCAST_LAST != 0 {
            read = read.last();
        }
        if every_ns != 0 {
            read = read.every(Duration::from_nanos(every_ns.max(0).cast_unsigned()));
        }
        // SAFETY: as above.
        let after = unsafe { optional_text(after, "after") }?.trim();
        if after.is_empty() {
            return Ok(read);
        }
        let positions: Result<Vec<Position>, _> =
            after.split(',').map(|it| it.trim().parse()).collect();
        Ok(read.after(positions.map_err(|cause| Failure::argument(format!("after: {cause}")))?))
    }
}

/// # Safety
/// It is null, or ends with a zero byte and outlives `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str, Failure> {
    if start.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: that is the caller's promise.
    let text = unsafe { CStr::from_ptr(start) }.to_str();
    text.map_err(|_| Failure::argument(format!("{name} is not UTF-8; convert it")))
}

/// # Safety
/// As for [`text`].
unsafe fn optional_text<'a>(start: *const c_char, name: &str) -> Result<&'a str, Failure> {
    // SAFETY: that is the caller's promise.
    if start.is_null() { Ok("") } else { unsafe { text(start, name) } }
}

/// # Safety
/// As for [`text`].
pub(crate) unsafe fn tag<'a>(start: *const c_char) -> Result<&'a str, Failure> {
    // SAFETY: that is the caller's promise.
    unsafe { optional_text(start, "tag") }
}

/// # Safety
/// As for [`text`].
pub(crate) unsafe fn endpoint(url: *const c_char) -> Result<Endpoint, Failure> {
    // SAFETY: that is the caller's promise.
    unsafe { text(url, "url") }?.parse().map_err(|cure| Failure::argument(format!("url: {cure}")))
}

/// Where a result goes, which C need not have initialised.
///
/// # Safety
/// It is null, or may be written for `'a`.
#[inline]
pub(crate) unsafe fn place<'a, T>(
    out: *mut T,
    name: &str,
) -> Result<&'a mut MaybeUninit<T>, Failure> {
    // SAFETY: that is the caller's promise.
    unsafe { out.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| Failure::null(name))
}
