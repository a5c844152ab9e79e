//! What the pages that list something have in common.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use serde::Serialize;

use super::query::{BadQuery, Query};
use super::stats::Stats;
use crate::nats::time::timestamp_micros;

const LIMIT_DEFAULT: usize = 1024;
/// Bounds the memory of one answer, and the time for which others wait behind it.
const LIMIT_MAX: usize = 4096;

/// One page of a list called `NAME`: its entries under that key, and their number as `num_NAME`.
#[derive(Serialize)]
pub(super) struct Listing<'a, T> {
    server_id: &'a str,
    now: String,
    #[serde(flatten)]
    count: BTreeMap<String, usize>,
    #[serde(flatten)]
    page: Page,
    #[serde(flatten)]
    entries: BTreeMap<&'a str, Vec<T>>,
}

impl<'a, T> Listing<'a, T> {
    pub(super) fn new<S>(
        stats: &'a Stats,
        name: &'a str,
        query: Query<'_>,
        all: &'a [S],
        entry: impl Fn(&'a S) -> T,
    ) -> Result<Self, BadQuery> {
        let page = Page::new(query, all.len())?;
        let entries: Vec<_> = all.iter().skip(page.offset).take(page.limit).map(entry).collect();
        Ok(Self {
            server_id: &stats.server.id,
            now: timestamp_micros(SystemTime::now()),
            count: [(format!("num_{name}"), entries.len())].into(),
            page,
            entries: [(name, entries)].into(),
        })
    }

    pub(super) fn entries(&mut self) -> &mut [T] {
        self.entries.values_mut().next().expect("it has one list")
    }
}

/// The part of a list that was asked for.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(super) struct Page {
    pub(super) total: usize,
    pub(super) offset: usize,
    pub(super) limit: usize,
}

impl Page {
    pub(super) fn new(query: Query<'_>, total: usize) -> Result<Self, BadQuery> {
        let offset = query.number("offset")?.unwrap_or(0).try_into().unwrap_or(usize::MAX);
        let limit = match query.number("limit")? {
            None | Some(0) => LIMIT_DEFAULT,
            Some(limit) => limit.min(LIMIT_MAX as u64) as usize,
        };
        Ok(Self { total, offset, limit })
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_defaults_and_a_ceiling() {
        let page = |query| Page::new(Query(query), 9).map(|page| (page.offset, page.limit));
        assert_eq!(page(""), Ok((0, LIMIT_DEFAULT)));
        assert_eq!(page("subs=1&&x&offset=&limit=0"), Ok((0, LIMIT_DEFAULT)));
        assert_eq!(page("limit=99999999999&offset=3"), Ok((3, LIMIT_MAX)));
    }
}
