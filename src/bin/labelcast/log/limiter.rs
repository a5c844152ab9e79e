//! Limits the lines from each call site, so that one noisy cause does not hide the others.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::{Level, Metadata};

pub(super) const WINDOW: Duration = Duration::from_secs(5);
const LINES_PER_WINDOW: u32 = 50;

/// Its lock is never held across a write.
#[derive(Default)]
pub(super) struct Limiter(Mutex<HashMap<Identifier, Site>>);

struct Site {
    window_end: Instant,
    written: u32,
    report: Option<Report>,
}

/// What one call site was not allowed to say.
pub(super) struct Report {
    due: Instant,
    pub level: Level,
    pub count: u64,
    pub first_message: String,
}

pub(super) enum Verdict {
    Write,
    FirstSuppressed,
    Suppressed,
}

impl Limiter {
    pub(super) fn judge(
        &self,
        site: &Metadata<'_>,
        now: Instant,
        message: impl FnOnce() -> String,
    ) -> Verdict {
        let (mut sites, level) = (self.sites(), *site.level());
        let unused = Site { window_end: now, written: 0, report: None };
        let site = sites.entry(site.callsite()).or_insert(unused);
        if now >= site.window_end {
            (site.window_end, site.written) = (now + WINDOW, 0);
        }
        if site.written < LINES_PER_WINDOW {
            site.written += 1;
            Verdict::Write
        } else if let Some(report) = &mut site.report {
            report.count += 1;
            Verdict::Suppressed
        } else {
            let due = site.window_end;
            site.report = Some(Report { due, level, count: 1, first_message: message() });
            Verdict::FirstSuppressed
        }
    }

    pub(super) fn next_report(&self) -> Option<Instant> {
        self.sites().values().filter_map(|site| Some(site.report.as_ref()?.due)).min()
    }

    pub(super) fn take_reports(&self, until: Instant) -> Vec<Report> {
        let take = |site: &mut Site| site.report.take_if(|report| report.due <= until);
        self.sites().values_mut().filter_map(take).collect()
    }

    fn sites(&self) -> MutexGuard<'_, HashMap<Identifier, Site>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
