//! One connection to a sub-broker: its check for a loop, and then its messages.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::local_interest::Steps;
use super::loop_check::LoopCheck;
use super::remote_interest::{
    FIRST_PROBE_SID, LOSS_SID, LineLimit, QUEUE_SID, RefusalKind, RemoteInterest,
};
use super::turn::Turn;
use crate::label::{Label, Step};
use crate::link::Probe;
use crate::remote::{Client, Error, Received, Wait};

/// A sub-broker that has been silent for this long is pinged, and then has that long to answer.
const PING_AFTER: Duration = Duration::from_secs(3);
const PONG_WITHIN: Duration = Duration::from_secs(5);
/// How many patterns are split between two reads, so that no mount's messages wait for many.
const SPLITS_PER_TURN: usize = 512;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Remote(#[from] Error),
    #[error("the sub-broker has stopped answering; check it, and the network")]
    Silent,
    #[error(
        "it fell behind the sub-broker, and resumes from its history; raise client_buffer there"
    )]
    Lagged,
    #[error(
        "it would close a ring, since this server's own messages reach the sub-broker; \
         remove one of the ring's mounts or links"
    )]
    Loop,
    #[cfg(feature = "tls")]
    #[error("its certificate is no longer trusted after a reload")]
    Distrusted,
}

impl Failure {
    pub(super) fn is_line_too_long(&self) -> bool {
        matches!(self, Self::Remote(Error::Refused(why)) if why.eq_ignore_ascii_case("maximum control line exceeded"))
    }
}

pub(super) struct Connection {
    pub(super) client: Client,
    remote_interest: RemoteInterest,
    loop_check: LoopCheck,
    /// Patterns that have begun or ended here, and have yet to be split.
    backlog: VecDeque<(Steps, bool)>,
    /// How many of those were here when the loop check ended, and whether they have all been sent.
    first_unsplit: usize,
    has_sent_first: bool,
    pub(super) is_readable: bool,
    /// When silence calls for a ping or, after one, for giving up.
    silence_deadline: Instant,
    is_pinged: bool,
}

impl Connection {
    pub(super) fn open(
        mut client: Client,
        (registry, token): (&Registry, Token),
        (probe_wait, line_limit): (Duration, LineLimit),
        turn: &Turn<'_>,
    ) -> Result<Self, Error> {
        client.set_wait(Wait::Never)?;
        let both = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&client.as_raw_fd()), token, both)?;
        let remote_interest =
            RemoteInterest::open(&mut client, turn.server_id, line_limit, turn.now)?;
        let mut this = Self {
            loop_check: LoopCheck::new(
                remote_interest.probe_name.clone(),
                &client.server_id,
                probe_wait,
                turn.now,
            ),
            client,
            remote_interest,
            backlog: VecDeque::new(),
            first_unsplit: 0,
            has_sent_first: false,
            is_readable: true,
            silence_deadline: turn.now + PING_AFTER,
            is_pinged: false,
        };
        turn.interest.probes().for_each(|steps| this.follow(steps, true));
        Ok(this)
    }

    pub(super) fn is_live(&self) -> bool {
        self.loop_check.has_passed()
    }

    pub(super) fn is_exact(&self) -> bool {
        self.client.is_labelcast()
    }

    /// Takes a pattern that has gained its first holder here, or lost its last.
    pub(super) fn follow(&mut self, steps: &Steps, begins: bool) {
        if let Some((probe, name)) = Probe::recognise(steps) {
            self.loop_check.see_probe(name, begins);
            if self.is_live() || probe == Probe::Trial {
                self.remote_interest.count_probe(steps, begins);
            }
        } else if self.is_live() {
            self.backlog.push_back((Arc::clone(steps), begins));
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.is_readable || !self.backlog.is_empty()
    }

    pub(super) fn deadline(&self) -> Instant {
        let others = [self.loop_check.deadline(), self.remote_interest.deadline(&self.client)];
        others.into_iter().flatten().fold(self.silence_deadline, Instant::min)
    }

    /// Reads once at most, and sends what is due. Returns whether the sub-broker has answered for
    /// the patterns that were here when the loop check ended. Later ones may never stop coming.
    pub(super) fn run_once(&mut self, turn: &mut Turn<'_>) -> Result<bool, Failure> {
        if self.is_readable && !self.loop_check.has_found_loop() {
            self.read(turn)?;
        }
        if self.loop_check.has_found_loop() {
            return Err(Failure::Loop);
        }
        if turn.now >= self.silence_deadline {
            if std::mem::replace(&mut self.is_pinged, true) {
                return Err(Failure::Silent);
            }
            self.client.ping();
            self.silence_deadline = turn.now + PONG_WITHIN;
        }
        if self.loop_check.advance(!self.client.awaits_pong(), turn.now) {
            self.go_live(turn);
        }
        self.split_some(turn.prefix);
        let answered_for = self.remote_interest.send(&mut self.client, turn.now);
        turn.conclude_resume(&mut self.remote_interest);
        self.remote_interest.refusals.report(turn);
        self.client.send()?;
        let Some(count) = answered_for else { return Ok(false) };
        turn.stats.subscriptions.set(count as u64);
        if self.has_sent_first {
            turn.resume.bookmarks.end_resume();
        }
        let had_sent_first = self.has_sent_first;
        self.has_sent_first = self.is_live() && self.first_unsplit == 0;
        Ok(had_sent_first || self.has_sent_first && self.remote_interest.is_settled(&self.client))
    }

    fn split_some(&mut self, prefix: &Label) {
        let count = self.backlog.len().min(SPLITS_PER_TURN);
        for (steps, begins) in self.backlog.drain(..count) {
            self.remote_interest.count(prefix, &steps, begins);
        }
        self.first_unsplit = self.first_unsplit.saturating_sub(count);
        if self.first_unsplit == 0 {
            self.remote_interest.end_gathering();
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to(SPLITS_PER_TURN);
        }
    }

    fn go_live(&mut self, Turn { interest, resume, .. }: &mut Turn<'_>) {
        self.remote_interest.end_loop_check(resume.options());
        let is_kept = |steps: &[Step]| matches!(Probe::recognise(steps), Some((Probe::Kept, _)));
        for steps in interest.probes().filter(|steps| is_kept(steps)) {
            self.remote_interest.count_probe(steps, true);
        }
        self.backlog.extend(interest.patterns().map(|steps| (Arc::clone(steps), true)));
        self.first_unsplit = self.backlog.len();
    }

    fn read(&mut self, turn: &mut Turn<'_>) -> Result<(), Failure> {
        // After a short read too, since the end of the stream may have come with the last bytes.
        self.is_readable = self.client.receive()? != Received::Nothing;
        if !self.is_readable {
            return Ok(());
        }
        (self.silence_deadline, self.is_pinged) = (turn.now + PING_AFTER, false);
        if self.is_live() {
            turn.resume.hear(turn.now);
        }
        turn.importer.begin();
        let mut discarded = 0;
        let outcome = loop {
            match self.take_messages(turn, &mut discarded) {
                Err(Failure::Remote(Error::NotPermitted(why))) => {
                    self.loop_check.see_violation(&why);
                    self.remote_interest.subject_refused(&why, RefusalKind::Forbidden);
                }
                // These too refuse one `SUB`, and leave the connection open.
                Err(Failure::Remote(Error::Refused(why)))
                    if why == "maximum subscriptions exceeded" =>
                {
                    self.remote_interest.subject_refused(&why, RefusalKind::NoRoom)
                }
                Err(Failure::Remote(Error::Refused(why))) if why == "Invalid Subject" => {
                    self.remote_interest.subject_refused(&why, RefusalKind::Invalid)
                }
                outcome => break outcome,
            }
        };
        if discarded > 0 {
            turn.stats.discarded.add(discarded);
            turn.importer.announce_outage(turn.prefix, Some(discarded));
        }
        turn.importer.commit();
        outcome
    }

    fn take_messages(&mut self, turn: &mut Turn<'_>, discarded: &mut u64) -> Result<(), Failure> {
        let (is_live, is_labelcast) = (self.is_live(), self.is_exact());
        while let Some(message) = self.client.next_message()? {
            match message.sid {
                LOSS_SID if is_live => turn.take_notice(message.payload)?,
                QUEUE_SID if message.label == self.remote_interest.queue => {
                    self.remote_interest.answered(&message);
                    turn.conclude_resume(&mut self.remote_interest);
                }
                LOSS_SID | FIRST_PROBE_SID.. => {}
                // A stream's delivery to some inbox, which shows the label of its original.
                _ if message.reply.is_some_and(|reply| reply.starts_with(b"$JS.ACK.")) => {}
                sid => {
                    *discarded +=
                        u64::from(!turn.import(&message, is_labelcast && sid == QUEUE_SID))
                }
            }
        }
        Ok(())
    }
}
