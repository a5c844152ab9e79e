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
pub(super) struct Limiter(Mutex<HashMap<Identifier, CallSite>>);

struct CallSite {
    window_end: Instant,
    written: u32,
    report: Option<SuppressionReport>,
}

/// What one call site was not allowed to say.
pub(super) struct SuppressionReport {
    due: Instant,
    pub level: Level,
    pub count: u64,
    pub first_message: String,
}

pub(super) enum Decision {
    Write,
    SuppressFirst,
    Suppress,
}

impl Limiter {
    pub(super) fn admit(
        &self,
        site: &Metadata<'_>,
        now: Instant,
        message: impl FnOnce() -> String,
    ) -> Decision {
        let (mut sites, level) = (self.sites(), *site.level());
        let unused = CallSite { window_end: now, written: 0, report: None };
        let site = sites.entry(site.callsite()).or_insert(unused);
        if now >= site.window_end {
            (site.window_end, site.written) = (now + WINDOW, 0);
        }
        if site.written < LINES_PER_WINDOW {
            site.written += 1;
            Decision::Write
        } else if let Some(report) = &mut site.report {
            report.count += 1;
            Decision::Suppress
        } else {
            let due = site.window_end;
            site.report =
                Some(SuppressionReport { due, level, count: 1, first_message: message() });
            Decision::SuppressFirst
        }
    }

    pub(super) fn next_report(&self) -> Option<Instant> {
        self.sites().values().filter_map(|site| Some(site.report.as_ref()?.due)).min()
    }

    pub(super) fn take_reports(&self, until: Instant) -> Vec<SuppressionReport> {
        let take = |site: &mut CallSite| site.report.take_if(|report| report.due <= until);
        self.sites().values_mut().filter_map(take).collect()
    }

    fn sites(&self) -> MutexGuard<'_, HashMap<Identifier, CallSite>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
