//! Gathering more subjects than one page holds.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use serde_json::json;

use crate::common::wait_until;
use crate::site::Site;

on_both_servers!(a_quarter_of_a_million_are_gathered_even_while_others_come_and_go);

const COUNT: usize = 250_000;

fn lasting() -> impl Iterator<Item = String> {
    (0..COUNT).map(|number| format!("s.m.{number:06}"))
}

/// Stops the other thread even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn a_quarter_of_a_million_are_gathered_even_while_others_come_and_go(site: &mut Site) {
    site.add_stream("S", &["s.>"]);
    site.store(lasting().chain(["s.m.249999".into()]).map(|subject| (subject, String::new())));

    let info = site.streams().subjects("S", ">").unwrap();
    assert!(info.state.subjects.keys().cloned().eq(lasting()));
    assert_eq!((info.matching_subjects, info.state.messages), (COUNT as u64, COUNT as u64 + 1));
    assert_eq!(info.state.subjects["s.m.249999"], 2);

    // Subjects leave from before the lasting ones, which shifts every page, and arrive after them.
    let leavers = 20_000;
    site.store((0..leavers).map(|number| (format!("s.a.{number}"), String::new())));
    let (site, is_done, rounds) = (&*site, AtomicBool::new(false), AtomicU64::new(0));
    let table = thread::scope(|scope| {
        let _stop = SetOnDrop(&is_done);
        scope.spawn(|| {
            for round in (0..leavers).take_while(|_| !is_done.load(Relaxed)) {
                let request = json!({ "seq": COUNT as u64 + 2 + round, "no_erase": true });
                site.api("STREAM.MSG.DELETE.S", request);
                site.store_numbers(&format!("s.z.{round}"), [round]);
                rounds.fetch_add(1, Relaxed);
            }
        });
        wait_until("subjects come and go", || rounds.load(Relaxed) > 0);
        site.run("stream subjects S")
    });
    let subjects = table.lines().filter_map(|line| line.split(' ').next());
    assert!(subjects.filter(|subject| subject.starts_with("s.m.")).eq(lasting()));
}
