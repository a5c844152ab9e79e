//! Gathers every page of a stream's subjects.
//!
//! A page is a range of positions in a sorted list, which is made afresh for each request. When
//! subjects leave the stream, those after them move up, and some would slip from the next page
//! into the one already read. So after a removal, a page counts only if it overlaps what is held.

use std::collections::BTreeMap;

use super::info::StreamInfo;

/// After this many steps back, a page is accepted even if it does not overlap.
const STEPS_BACK_MAX: u32 = 64;

/// What is remembered of the last page that counted.
struct LastPage {
    /// The position after its last subject.
    end: u64,
    total: u64,
    messages: u64,
    last_sequence: u64,
}

impl LastPage {
    fn has_seen_removal(&self, page: &StreamInfo) -> bool {
        let added = page.state.last_sequence.saturating_sub(self.last_sequence);
        page.matching_subjects < self.total
            || page.state.messages < self.messages.saturating_add(added)
    }
}

/// Returns the last page, with the subjects of all. `fetch` takes an offset.
pub(super) fn gather<E>(
    mut fetch: impl FnMut(u64) -> Result<StreamInfo, E>,
) -> Result<StreamInfo, E> {
    let mut subjects = BTreeMap::new();
    let mut last_page: Option<LastPage> = None;
    // No subject up to this one has been skipped.
    let mut frontier = String::new();
    let (mut offset, mut overlap, mut steps_back) = (0u64, 0u64, 0);
    loop {
        let mut page = fetch(offset)?;
        let length = page.state.subjects.len() as u64;
        let first = page.state.subjects.keys().next();
        let overlaps = offset == 0 || first.is_some_and(|first| *first <= frontier);
        let gap_after = last_page.as_ref().filter(|last| !overlaps && last.has_seen_removal(&page));

        let mut is_last = false;
        if let Some(last) = gap_after.filter(|_| steps_back < STEPS_BACK_MAX) {
            steps_back += 1;
            overlap = overlap.saturating_mul(4).max(last.end / 64 + 1);
            let shrinkage = last.total.saturating_sub(page.matching_subjects);
            offset = last.end.saturating_sub(shrinkage).saturating_sub(overlap);
        } else {
            if let Some(last) = page.state.subjects.keys().next_back().filter(|it| **it > frontier)
            {
                frontier.clone_from(last);
            }
            let (end, total, state) = (offset + length, page.matching_subjects, &page.state);
            let (messages, last_sequence) = (state.messages, state.last_sequence);
            last_page = Some(LastPage { end, total, messages, last_sequence });
            is_last = length == 0 || end >= total;
            overlap = overlap.min(length / 2);
            offset = end - overlap;
        }
        // One at a time, since `append` would rebuild the whole map for each page.
        subjects.extend(std::mem::take(&mut page.state.subjects));
        if is_last {
            page.state.subjects = subjects;
            return Ok(page);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    const PAGE: usize = 100;

    /// A stream with a message on each subject.
    struct Model {
        subjects: BTreeSet<String>,
        last_sequence: u64,
    }

    impl Model {
        fn with(numbers: impl Iterator<Item = u32>) -> Self {
            let mut model = Self { subjects: BTreeSet::new(), last_sequence: 0 };
            numbers.for_each(|number| model.add(number));
            model
        }

        fn add(&mut self, number: u32) {
            self.last_sequence += u64::from(self.subjects.insert(format!("s.{number:05}")));
        }

        fn page(&self, offset: u64) -> StreamInfo {
            let total = self.subjects.len();
            let state = json!({ "messages": total, "last_seq": self.last_sequence });
            let info = json!({ "config": {}, "state": state, "total": total });
            let mut info: StreamInfo = serde_json::from_value(info).unwrap();
            let subjects = self.subjects.iter().skip(offset as usize).take(PAGE);
            info.state.subjects = subjects.map(|subject| (subject.clone(), 1)).collect();
            info
        }
    }

    #[test]
    fn a_still_stream_takes_one_request_for_each_page() {
        for (count, expected) in [(0, &[0][..]), (100, &[0]), (250, &[0, 100, 200])] {
            let (model, mut offsets) = (Model::with(0..count), Vec::new());
            let info = gather(|offset| {
                offsets.push(offset);
                Ok::<_, ()>(model.page(offset))
            });
            assert!(info.unwrap().state.subjects.keys().eq(&model.subjects));
            assert_eq!(offsets, expected);
        }
    }

    #[test]
    fn no_subject_that_stays_is_missed_whatever_comes_and_goes() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut model = Model::with((0..rng.u32(..600)).map(|number| number * 10));
            let (mut stayed, mut ever) = (model.subjects.clone(), model.subjects.clone());
            let (arrivals_max, departures_max) = (rng.usize(..40), rng.usize(..200));
            let mut last_page = None;
            let gathered = gather(|offset| {
                for _ in 0..rng.usize(..=departures_max) {
                    if let Some(leaver) = rng.choice(&model.subjects).cloned() {
                        model.subjects.remove(&leaver);
                        stayed.remove(&leaver);
                    }
                }
                (0..rng.usize(..=arrivals_max)).for_each(|_| model.add(rng.u32(..9000)));
                ever.extend(model.subjects.iter().cloned());
                Ok::<_, ()>(last_page.insert(model.page(offset)).clone())
            });

            let (mut gathered, mut last_page) = (gathered.unwrap(), last_page.unwrap());
            let found: BTreeSet<_> = gathered.state.subjects.keys().cloned().collect();
            assert!(found.is_superset(&stayed) && found.is_subset(&ever), "seed {seed}");
            gathered.state.subjects.clear();
            last_page.state.subjects.clear();
            assert_eq!(gathered, last_page, "seed {seed}");
        }
    }
}
