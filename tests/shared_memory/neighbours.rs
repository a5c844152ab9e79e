//! Clients that stall, are killed, or abuse what they are given, beside one that is healthy.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, IoSliceMut, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::ptr;

use labelcast::LossCause;
use labelcast::remote::Subscriber;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::common::{Process, Threads, labelcast, wait_until};
use crate::site::{Site, account_for, expect, expect_nothing, next, number, with_site};

on_both_layouts!(
    a_stalled_crowd_is_detached_and_then_gets_everything,
    killed_clients_leave_nothing_behind,
    a_vandal_harms_only_itself,
);

/// The server's descriptors, and its mappings of segments.
fn holdings(site: &Site) -> (usize, usize) {
    let process = format!("/proc/{}", site.server.process.id());
    let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().filter(|entry| {
        // The monitor may still be closing a socket.
        let target = fs::read_link(entry.as_ref().unwrap().path()).unwrap_or_default();
        !target.to_string_lossy().starts_with("socket:")
    });
    let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
    (descriptors.count(), maps.matches("memfd:labelcast").count())
}

fn a_stalled_crowd_is_detached_and_then_gets_everything(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB", "--client-buffer=256MiB"], |site| {
        let mut crowd: Vec<_> = (0..100).map(|_| site.subscriber("", &["px.*"])).collect();
        let (mut healthy, mut end) = (site.subscriber("", &["px.*"]), 1);
        let mut send_more = |healthy: &mut _| {
            site.send(end..end + 1000, 0);
            expect(healthy, end..end + 1000);
            end += 1000;
            end
        };
        wait_until("the crowd is detached", || {
            send_more(&mut healthy);
            site.server.metric("clients_detached") >= 90
        });
        // Some go on reading while they come back to the fast path.
        let (mut from, returning) = (1, &mut crowd[..3]);
        let detached = site.server.metric("clients_detached");
        wait_until("they have come back", || {
            let end = send_more(&mut healthy);
            returning.iter_mut().for_each(|subscriber| expect(subscriber, from..end));
            from = end;
            site.server.metric("clients_detached") < detached
        });
        let end = send_more(&mut healthy);
        returning.iter_mut().for_each(|subscriber| expect(subscriber, from..end));
        assert_eq!(account_for(&mut crowd[99], 1..end), 0);
    });
}

fn killed_clients_leave_nothing_behind(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB", "--local-total-buffer=1MiB"], |site| {
        let mut healthy = site.subscriber("", &["px.*"]);
        let before = holdings(site);
        // More in all than there is memory for.
        for round in 0..4 {
            let mut command = labelcast();
            command.args(["sub", "px.*", "--server", &site.url()]).stdout(Stdio::null());
            let victims = [(); 3].map(|()| Process::spawn(&mut command));
            victims.iter().for_each(|victim| drop(victim.logged_after("subscribed on ")));
            assert_ne!(holdings(site), before);
            victims[0].pause();
            site.send(1 + 2000 * round..1001 + 2000 * round, 200);
            drop(victims);
            site.send(1001 + 2000 * round..2001 + 2000 * round, 200);
            expect(&mut healthy, 1 + 2000 * round..2001 + 2000 * round);
            wait_until("all is given back", || holdings(site) == before);
        }
        site.server.wait_for_metric("buffered_bytes", 0);
    });
}

/// Shakes hands as the library does, and returns the socket and the four descriptors.
fn connect_by_hand(site: &Site) -> (UnixStream, Vec<File>) {
    let mut socket = UnixStream::connect(&site.path).unwrap();
    BufReader::new(&socket).read_line(&mut String::new()).unwrap();
    socket.write_all(b"CONNECT {\"verbose\":false,\"labelcast_shm\":true}\r\n").unwrap();
    let (mut line, mut control) = ([0; 64], nix::cmsg_space!([RawFd; 4]));
    let mut space = [IoSliceMut::new(&mut line)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut space, Some(&mut control), flags).unwrap();
    let Some(ControlMessageOwned::ScmRights(numbers)) = message.cmsgs().unwrap().next() else {
        panic!("no descriptors came");
    };
    // SAFETY: the kernel has just opened each for this call.
    (socket, numbers.into_iter().map(|number| unsafe { File::from_raw_fd(number) }).collect())
}

/// Gets write access by any means, if there is one. The mapping is never given back.
fn map_for_writing(file: &File) -> Option<*mut [u8]> {
    let reopened =
        File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let (file, bytes) = (reopened.ok()?, file.metadata().unwrap().len() as usize);
    // SAFETY: a new mapping overlaps nothing, and only its own range is changed.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            bytes,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        let is_writable = libc::mprotect(start, bytes, libc::PROT_READ | libc::PROT_WRITE) == 0;
        is_writable.then(|| ptr::slice_from_raw_parts_mut(start.cast(), bytes))
    }
}

fn a_vandal_harms_only_itself(threads: Threads) {
    with_site(threads, &["--local-buffer=64KiB", "--client-buffer=1MiB"], |site| {
        let mut healthy = site.subscriber("", &["px.*"]);
        let before = holdings(site);
        let (mut socket, files) = connect_by_hand(site);
        let mappings: Vec<_> = files[..3].iter().filter_map(map_for_writing).collect();
        let [cursors] = mappings[..] else { panic!("it can write {} files", mappings.len()) };
        socket.write_all(b"SUB px.* 1\r\n").unwrap();
        wait_until("it has subscribed", || site.server.metric("subscriptions") == 4);
        // A full counter, which would block whoever wrote to it.
        (&files[3]).write_all(&(u64::MAX - 1).to_ne_bytes()).unwrap();

        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..100 {
            assert!(
                files[..3].iter().all(|it| it.set_len(0).is_err() && it.set_len(1 << 30).is_err())
            );
            // SAFETY: the mapping is this test's own, and nothing else here refers to it.
            unsafe {
                assert_ne!(libc::madvise(cursors.cast(), cursors.len(), libc::MADV_REMOVE), 0);
                for word in (*cursors).chunks_mut(8) {
                    let value = random.u64(..) >> random.choice([0, 40, 46, 48, 63]).unwrap();
                    word.copy_from_slice(&value.to_ne_bytes());
                }
            }
            site.send(1 + 100 * round..101 + 100 * round, 200);
            expect(&mut healthy, 1 + 100 * round..101 + 100 * round);
        }
        // It keeps the other descriptors, and its mapping.
        drop(socket);
        wait_until("all is given back", || holdings(site) == before);
        expect_nothing(&mut healthy);
    });
}

#[test]
fn a_client_that_seals_its_cursors_first_is_closed() {
    with_site(Threads::Several, &[], |site| {
        let (mut socket, files) = connect_by_hand(site);
        // SAFETY: the call takes no pointers.
        let outcome =
            unsafe { libc::fcntl(files[1].as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SEAL) };
        assert_eq!(outcome, 0);
        socket.write_all(b"PING\r\n").unwrap();
        assert!(BufReader::new(socket).lines().next().is_none_or(|line| line.is_err()));
    });
}

#[test]
fn a_subscriber_that_conflates_ends_with_the_newest_of_each_label() {
    with_site(Threads::Several, &["--local-buffer=64KiB", "--client-buffer=256KiB"], |site| {
        let mut screen = Subscriber::connect_conflating(&site.endpoint(), "").unwrap();
        screen.set("", ["px.*"]).unwrap();
        site.send(1..5001, 200);
        let mut newest = [0; 10];
        while newest.iter().any(|&number| number <= 4990) {
            let message = next(&mut screen);
            match message.loss() {
                Some(loss) => assert_eq!(loss.cause(), LossCause::Conflated),
                None => newest[number(&message) as usize % 10] = number(&message),
            }
        }
    });
}
