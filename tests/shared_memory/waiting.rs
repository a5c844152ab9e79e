//! Polling, blocking, and waiting on the descriptor.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

use labelcast::SubscribeOptions;
use labelcast::remote::{Error, Subscriber};

use crate::common::{PATIENCE, Threads, in_own_process, wait_until};
use crate::site::{expect, number, with_site};

on_both_layouts!(
    a_sleeper_is_woken_for_each_message,
    the_descriptor_is_readable_only_when_there_may_be_something,
);

pub fn is_readable(subscriber: &Subscriber, timeout: Duration) -> bool {
    let fd = subscriber.as_fd().as_raw_fd();
    let mut polled = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: the one entry outlives the call.
    unsafe { libc::poll(&mut polled, 1, timeout.as_millis() as i32) == 1 }
}

fn a_sleeper_is_woken_for_each_message(threads: Threads) {
    with_site(threads, &[], |site| {
        let mut subscriber = site.subscriber("", &["px.*"]);
        let (began, timeout) = (Instant::now(), Duration::from_millis(20));
        assert!(subscriber.recv_timeout(timeout).unwrap().is_none() && began.elapsed() >= timeout);
        let (took, taken) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                for number in 1..300 {
                    expect(&mut subscriber, [number]);
                    took.send(()).unwrap();
                }
            });
            for number in 1..300 {
                site.send(number..number + 1, 0);
                // Well before its own wait would run out, and show it the message anyway.
                taken.recv_timeout(PATIENCE / 2).unwrap();
            }
        });
    });
}

fn the_descriptor_is_readable_only_when_there_may_be_something(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB"], |site| {
        let (mut subscriber, mut expected) = (site.subscriber("", &["px.*"]), 1);
        for count in [1, 1, 50, 3000, 1] {
            wait_until("it is quiet", || {
                assert_eq!(subscriber.try_recv().unwrap(), None);
                !is_readable(&subscriber, Duration::ZERO)
            });
            let end = expected + count;
            site.send(expected..end, 200);
            while expected < end {
                assert!(is_readable(&subscriber, PATIENCE));
                while let Some(message) = subscriber.try_recv().unwrap() {
                    assert_eq!(number(&message), expected);
                    expected += 1;
                }
            }
        }
    });
}

/// From here on, any system call of this thread kills the process.
fn forbid_system_calls() {
    let kill = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut filter =
        libc::sock_filter { code: kill, jt: 0, jf: 0, k: libc::SECCOMP_RET_KILL_PROCESS };
    let program = libc::sock_fprog { len: 1, filter: &mut filter };
    // SAFETY: the program outlives the calls, which copy it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn polling_makes_no_system_call_and_still_learns_of_a_kill() {
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    const CLOSED: u64 = u64::MAX;
    in_own_process(|| {
        with_site(Threads::Several, &["--ping-interval=1ms"], |site| {
            let mut subscriber = site.subscriber("", &["px.*"]);
            thread::spawn(move || {
                // The allocator asks the kernel for a new thread's first memory.
                drop(hint::black_box(vec![0_u8; 100 << 10]));
                forbid_system_calls();
                loop {
                    match subscriber.try_recv() {
                        Ok(Some(message)) => TAKEN.store(number(&message), Release),
                        Err(Error::Closed) => TAKEN.store(CLOSED, Release),
                        other => mem::forget(other),
                    }
                }
            });
            // Several laps of its ring.
            for last in (100..=5000).step_by(100) {
                site.send(last - 99..last + 1, 100);
                wait_until("it has them", || TAKEN.load(Acquire) == last);
            }
            site.server.stop(libc::SIGKILL);
            wait_until("it knows", || TAKEN.load(Acquire) == CLOSED);
        });
    });
}

#[test]
fn the_descriptor_is_readable_after_a_change_that_has_read_messages() {
    with_site(Threads::Several, &["--last-values=px.*"], |site| {
        site.send(1..2, 0);
        for url in [site.url(), site.server.url()] {
            let mut subscriber = Subscriber::connect(&url.parse().unwrap(), "").unwrap();
            _ = subscriber.as_fd();
            assert!(subscriber.try_recv().unwrap().is_none());
            subscriber.set_with("", ["px.*"], &SubscribeOptions::new().last()).unwrap();
            assert!(is_readable(&subscriber, PATIENCE), "{url}");
            expect(&mut subscriber, [1]);
        }
    });
}
