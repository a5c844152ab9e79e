//! The thread that serves every mount. It waits for none of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};
use mio::{Events, Poll, Token};

use super::Mount;
use super::active::{ActiveMount, Resources};
use super::dial::Dial;
use super::stats::MountList;
use crate::router::InterestChange;
use crate::supervisor::{Phase, lock};

pub(super) const WAKER: Token = Token(0);
/// How long commands may keep the sockets waiting.
const COMMANDS_TIME_MAX: Duration = Duration::from_millis(2);

pub(super) enum MountCommand {
    /// One turn of the control thread. No request is ever split between two.
    Interest(Vec<InterestChange>),
    Install {
        mounts: Vec<Mount>,
        done: Sender<()>,
    },
    /// Whom a mount now trusts at one of its URLs.
    #[cfg(feature = "tls")]
    Review(Box<Mount>, usize, Arc<dyn rustls::client::danger::ServerCertVerifier>),
}

pub(super) struct MountAgent {
    poll: Poll,
    commands: Receiver<MountCommand>,
    resources: Resources,
    stats: Arc<MountList>,
    mounts: BTreeMap<Token, ActiveMount>,
    last_token: Token,
    /// The attempts of mounts that have been removed.
    abandoned: Vec<Dial>,
}

impl MountAgent {
    pub(super) fn new(
        poll: Poll,
        commands: Receiver<MountCommand>,
        resources: Resources,
        stats: Arc<MountList>,
    ) -> Self {
        let (mounts, abandoned) = Default::default();
        Self { poll, commands, resources, stats, mounts, last_token: WAKER, abandoned }
    }

    pub(super) fn run(mut self) {
        let mut events = Events::with_capacity(256);
        self.resources.supervisor.add_producer();
        while !self.resources.supervisor.has_reached(Phase::Draining) {
            self.run_once();
            self.wait(&mut events);
        }
        self.resources.supervisor.remove_producer();
    }

    fn run_once(&mut self) {
        // Taken first, so that time spent on commands counts against no sub-broker and no probe.
        let now = Instant::now();
        while now.elapsed() < COMMANDS_TIME_MAX
            && let Ok(command) = self.commands.try_recv()
        {
            match command {
                MountCommand::Interest(changes) => self.follow(changes),
                MountCommand::Install { mounts, done } => {
                    self.install(mounts, now);
                    _ = done.send(());
                }
                #[cfg(feature = "tls")]
                MountCommand::Review(mount, twin, verifier) => {
                    let active = self.mounts.values_mut().find(|active| active.settings == *mount);
                    let importer = &mut self.resources.importer;
                    self.abandoned
                        .extend(active.and_then(|it| it.review(twin, &*verifier, importer, now)));
                }
            }
        }
        for (&token, active) in &mut self.mounts {
            active.run_once(token, &mut self.resources, now);
        }
        self.resources.importer.report_progress();
        self.abandoned.retain(|dial| !dial.cancel());
    }

    fn wait(&mut self, events: &mut Events) {
        let now = Instant::now();
        let deadlines = self.mounts.values().filter_map(|active| active.deadline(now));
        let deadlines =
            deadlines.chain(self.resources.importer.progress_timeout().map(|it| now + it));
        let deadline = deadlines.chain((!self.commands.is_empty()).then_some(now)).min();
        // With a live poll and room for events, the only error is an interrupting signal.
        _ = self.poll.poll(events, deadline.map(|at| at.saturating_duration_since(now)));
        for event in events.iter() {
            self.mounts.get_mut(&event.token()).into_iter().for_each(ActiveMount::on_readable);
        }
    }

    fn follow(&mut self, changes: Vec<InterestChange>) {
        for InterestChange { alternatives, begins, .. } in changes {
            for steps in alternatives.into_iter().map(Into::into) {
                if self.resources.interest.count(&steps, begins) {
                    self.mounts.values_mut().for_each(|active| active.follow(&steps, begins));
                }
            }
        }
    }

    /// A mount that is the same as before is not disturbed.
    fn install(&mut self, mounts: Vec<Mount>, now: Instant) {
        let by_prefix = |(token, active): (Token, ActiveMount)| {
            (active.settings.prefix.clone(), (token, active))
        };
        let mut old: BTreeMap<_, _> =
            std::mem::take(&mut self.mounts).into_iter().map(by_prefix).collect();
        let mut listed = Vec::new();
        for mount in mounts {
            let (token, active) = match old.remove(&mount.prefix) {
                Some(kept) if kept.1.settings == mount => kept,
                replaced => {
                    if let Some((_, active)) = replaced {
                        self.resources.importer.announce_outage(&mount.prefix, None);
                        self.resources.importer.commit();
                        self.abandoned.extend(active.close());
                    }
                    self.last_token.0 += 1;
                    (self.last_token, ActiveMount::new(mount, self.resources.history, now))
                }
            };
            listed.push(Arc::clone(&active.stats));
            self.mounts.insert(token, active);
        }
        for (prefix, (_, active)) in old {
            tracing::info!(mount = prefix.as_str(), "removed a mount");
            self.abandoned.extend(active.close());
        }
        *lock(&self.stats) = listed;
    }
}
