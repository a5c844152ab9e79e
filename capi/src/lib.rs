//! The C interface of [`labelcast::remote::Subscriber`]. The comments here become those of
//! `labelcast.h`.
#![expect(clippy::missing_safety_doc, reason = "C has one rule: pointers are valid, or null")]

mod arguments;
mod error;
mod event;

use std::ffi::{CString, c_char, c_int};
use std::os::fd::AsRawFd;
use std::ptr;
use std::time::Duration;

use labelcast::remote;

pub use self::arguments::*;
use self::arguments::{endpoint, place, text};
pub use self::error::*;
use self::error::{Failure, guard};
pub use self::event::Event;

const DEFAULT_NAME: &std::ffi::CStr = c"labelcast-c";

/// A connection with one list of patterns for each tag. It gets each matching message once. If it
/// falls too far behind, messages are dropped, and a notice counts them.
pub struct Subscriber {
    inner: remote::Subscriber,
    /// The last text that it has handed out.
    lent: CString,
    /// A panic may have left it half changed.
    is_broken: bool,
}

/// Connects to a URL such as `shm:///run/labelcast.sock`, `shm://USER:PASSWORD@/run/labelcast.sock`
/// or `nats://HOST:4222`. Returns 0, or else a code, and then `*out` is null.
///
/// A user with permissions must be allowed to subscribe to `_INBOX.*`, and to publish to `$LC.>`.
/// It gets the notices of feeds only if it may subscribe to `$LC.loss`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_connect(url: *const c_char, out: *mut *mut Subscriber) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe { labelcast_connect_with(url, DEFAULT_NAME.as_ptr(), 0, out) }
}

/// The same, with the name under which the server's monitor lists it. `flags` is 0 or
/// `LABELCAST_CONFLATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_connect_with(
    url: *const c_char,
    name: *const c_char,
    flags: u32,
    out: *mut *mut Subscriber,
) -> c_int {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let (out, server, name) = unsafe {
            (place(out, "out")?.write(ptr::null_mut()), endpoint(url)?, text(name, "name")?)
        };
        let inner = match flags {
            0 => remote::Subscriber::connect(&server, name)?,
            LABELCAST_CONFLATE => remote::Subscriber::connect_conflating(&server, name)?,
            _ => return Err(Failure::argument("flags is unknown; pass 0 or LABELCAST_CONFLATE")),
        };
        *out = Box::into_raw(Box::new(Subscriber {
            inner,
            lent: CString::default(),
            is_broken: false,
        }));
        Ok(0)
    })
}

/// Moves to the server at a URL, which may be the same one, with all its tags and options. With
/// `LABELCAST_POSITIONS` it resumes there with no hole and no repeat. Wherever that cannot be whole,
/// it gets a notice, such as `outage`.
///
/// If the server cannot be reached, nothing changes. Otherwise it has moved, and `labelcast_fd` has
/// a new descriptor, even if the server rejects its tags. Its user must be allowed to set each of
/// them. The replay has the patterns that were in force for the last message that it gave, and
/// later changes follow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_reconnect(
    subscriber: *mut Subscriber,
    url: *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe { with(subscriber, |it| Ok(it.inner.reconnect(&endpoint(url)?).map(|()| 0)?)) }
}

/// Closes the connection, and frees the subscriber. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_close(subscriber: *mut Subscriber) {
    guard(|| {
        // SAFETY: it came from `labelcast_connect_with`, and the caller is done with it.
        drop((!subscriber.is_null()).then(|| unsafe { Box::from_raw(subscriber) }));
        Ok(0)
    });
}

/// Replaces a tag's patterns, which are one a line, in one step: what both lists match is neither
/// missed nor repeated. The tag may be empty or null.
///
/// Like every change, it is all or nothing, and holds when the call returns 0. Messages that arrive
/// meanwhile are kept for `labelcast_next`. It waits up to 30 s for the server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_set(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    patterns: *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe { labelcast_set_with(subscriber, tag, patterns, ptr::null()) }
}

/// The same with options, which hold for all of the subscriber's tags. Null is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_set_with(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    patterns: *const c_char,
    options: *const Options,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let (tag, lines) = (arguments::tag(tag)?, text(patterns, "patterns")?.lines());
            Ok(it.inner.set_with(tag, lines, &Options::read(options)?).map(|()| 0)?)
        })
    }
}

/// Adds patterns to a tag. One that is there already is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_add(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    patterns: *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe { labelcast_add_with(subscriber, tag, patterns, ptr::null()) }
}

/// The same with options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_add_with(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    patterns: *const c_char,
    options: *const Options,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let (tag, lines) = (arguments::tag(tag)?, text(patterns, "patterns")?.lines());
            Ok(it.inner.add_with(tag, lines, &Options::read(options)?).map(|()| 0)?)
        })
    }
}

/// Removes patterns from a tag, comparing their text. One that is absent is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_remove(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    patterns: *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let (tag, lines) = (arguments::tag(tag)?, text(patterns, "patterns")?.lines());
            Ok(it.inner.remove(tag, lines).map(|()| 0)?)
        })
    }
}

/// Removes all of a tag's patterns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_clear(subscriber: *mut Subscriber, tag: *const c_char) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe { with(subscriber, |it| Ok(it.inner.clear(arguments::tag(tag)?).map(|()| 0)?)) }
}

/// Points `*out` at a tag's patterns, one a line and sorted. The text is valid until the next call
/// with this subscriber.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_list(
    subscriber: *mut Subscriber,
    tag: *const c_char,
    out: *mut *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let (out, patterns) = (place(out, "out")?, it.inner.list(arguments::tag(tag)?)?);
            out.write(it.lend(&patterns.join("\n")));
            Ok(0)
        })
    }
}

/// Points `*out` at how far `labelcast_next` has come in each feed, once `LABELCAST_POSITIONS` has
/// been asked for. Another process can hand them to `labelcast_options.after`. A feed that it has not
/// yet heard of has none, and cannot be resumed. The text is valid until the next call with this
/// subscriber.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_positions(
    subscriber: *mut Subscriber,
    out: *mut *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let positions: Vec<_> = it.inner.positions().iter().map(ToString::to_string).collect();
            place(out, "out")?.write(it.lend(&positions.join(",")));
            Ok(0)
        })
    }
}

/// Takes the next message or notice. Returns 1 if it has filled `*event`, 0 if there was none in
/// time, or a code. When the server has gone, it gives what had arrived, and then
/// `LABELCAST_ERROR_CLOSED`.
///
/// A negative timeout waits for ever. With 0 it polls, which over shared memory takes no system
/// call while the subscriber keeps up. A signal does not end the wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_next(
    subscriber: *mut Subscriber,
    event: *mut Event,
    timeout_ns: i64,
) -> c_int {
    let timeout = u64::try_from(timeout_ns).map_or(Duration::MAX, Duration::from_nanos);
    // SAFETY: the caller vouches for its pointers.
    unsafe {
        with(subscriber, |it| {
            let (event, message) = (place(event, "event")?, it.inner.recv_timeout(timeout)?);
            Ok(message.map(|message| event.write(Event::new(&message))).is_some().into())
        })
    }
}

/// Returns a descriptor for an event loop, or a code. Call `labelcast_next` with a timeout of 0 until
/// it returns 0, and then wait until the descriptor is readable. Do not read or close it.
///
/// From this call on, a `labelcast_next` that finds nothing makes a system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn labelcast_fd(subscriber: *mut Subscriber) -> c_int {
    // SAFETY: the caller vouches for its pointer.
    unsafe { with(subscriber, |it| Ok(it.inner.as_raw_fd())) }
}

/// The library's release, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn labelcast_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

impl Subscriber {
    fn lend(&mut self, text: &str) -> *const c_char {
        self.lent = c_text(text);
        self.lent.as_ptr()
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "%00")).expect("it has no zero byte")
}

/// # Safety
/// `subscriber` is null, or is open and not in use.
#[inline]
unsafe fn with(
    subscriber: *mut Subscriber,
    call: impl FnOnce(&mut Subscriber) -> Result<c_int, Failure>,
) -> c_int {
    guard(|| {
        // SAFETY: that is the caller's promise.
        let subscriber =
            unsafe { subscriber.as_mut() }.ok_or_else(|| Failure::null("subscriber"))?;
        if std::mem::replace(&mut subscriber.is_broken, true) {
            return Err(Failure::bug("an earlier call on this subscriber panicked"));
        }
        let outcome = call(subscriber);
        subscriber.is_broken = false;
        outcome
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use labelcast::{Config, Engine};

    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_ends_its_subscriber() {
        let engine = Engine::start(Config::new().listen(([127, 0, 0, 1], 0).into())).unwrap();
        let url = c_text(&engine.client_address().unwrap().to_string());
        let mut subscriber = ptr::null_mut();
        // SAFETY: every pointer is valid.
        unsafe {
            assert_eq!(labelcast_connect(url.as_ptr(), &mut subscriber), 0);
            assert_eq!(with(subscriber, |_| panic!("on purpose")), LABELCAST_ERROR_BUG);
            assert!(
                CStr::from_ptr(labelcast_last_error()).to_str().unwrap().contains("on purpose")
            );
            assert_eq!(labelcast_fd(subscriber), LABELCAST_ERROR_BUG);
            labelcast_close(subscriber);
        }
    }
}
