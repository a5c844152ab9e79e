//! When to dial one peer, and at which address.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::LinkId;
use crate::auth::Port;
use crate::link::settings::parse_host_port;
use crate::link::stats::Dialling;
use crate::net::{Backoff, Endpoint};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(2);
/// Two servers that dial each other at once can lose both links, so they must not keep in step.
const BACKOFF: Backoff = Backoff { first: PAUSE_MIN, longest: PAUSE_MAX, jitter: 0.25..1.0 };
/// A link that ends sooner counts as a failure, so that a peer that keeps closing it is left alone.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// How long a member that no setting names is dialled in vain before it is forgotten.
const FORGET_LEARNT_AFTER: Duration = Duration::from_secs(600);
const NAME_RECHECK_INTERVAL: Duration = Duration::from_secs(10);
const ALTERNATIVES_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Due(Instant),
    /// Its name stands for this server alone, for now. It looks again at this time.
    Idle(Instant),
    /// Resolving a name, or shaking hands.
    Busy,
    /// This link, which it may have made itself, leads where it would.
    Linked(LinkId, Instant),
    /// There is nothing to dial: the address is this server's own, or has been given up.
    Retired,
}

pub(super) struct Dialler {
    pub port: Port,
    pub state: State,
    pub endpoint: Endpoint,
    pub is_configured: bool,
    /// The member that gossip said is there.
    pub expected_id: Option<String>,
    /// The other members of a hub's cluster.
    alternatives: Vec<Endpoint>,
    /// 0 for `endpoint`, and from 1 for the alternatives.
    turn: usize,
    /// What the present name resolved to, and has yet to be tried.
    pub addresses: Vec<SocketAddr>,
    /// A name that the certificate at a learnt address may have in place of that address.
    certified_name: Option<String>,
    prefers_name: bool,
    /// The next attempt waits for the greeting, however slow that is.
    pub has_guessed_wrong: bool,
    failures: u32,
    failing_since: Option<Instant>,
    last_error: Option<String>,
}

impl Dialler {
    pub(super) fn configured(port: Port, endpoint: Endpoint) -> Self {
        Self {
            port,
            state: State::Due(Instant::now()),
            certified_name: name_of(&endpoint),
            endpoint,
            is_configured: true,
            expected_id: None,
            alternatives: Vec::new(),
            turn: 0,
            addresses: Vec::new(),
            prefers_name: true,
            has_guessed_wrong: false,
            failures: 0,
            failing_since: None,
            last_error: None,
        }
    }

    /// A member of this cluster. `seeds` are the configured ones.
    pub(super) fn learnt(endpoint: Endpoint, seeds: &[Endpoint]) -> Self {
        let certified_name = seeds.iter().find_map(name_of);
        Self { is_configured: false, certified_name, ..Self::configured(Port::Cluster, endpoint) }
    }

    /// Where the next connection goes.
    pub(super) fn target(&self) -> &Endpoint {
        self.turn.checked_sub(1).and_then(|at| self.alternatives.get(at)).unwrap_or(&self.endpoint)
    }

    /// The host that the certificate there must have.
    pub(super) fn certified_host(&self) -> String {
        let (target, stand_in) =
            (self.target(), self.certified_name.clone().filter(|_| self.prefers_name));
        name_of(target).or(stand_in).unwrap_or_else(|| target.host.clone())
    }

    pub(super) fn set_alternatives(&mut self, urls: &[String]) {
        let is_other = |it: &Endpoint| !it.has_same_address(&self.endpoint);
        let others = urls.iter().filter_map(|url| parse_host_port(url)).filter(is_other);
        self.alternatives = others.take(ALTERNATIVES_MAX).collect();
        // So that the leaves of a member that fails spread over the rest.
        fastrand::shuffle(&mut self.alternatives);
    }

    /// Dials shortly, unless it is busy. The wait lets a newcomer that dials us get here first.
    pub(super) fn dial_soon(&mut self, now: Instant) {
        if let State::Due(_) = self.state {
            (self.failures, self.failing_since) = (0, None);
            self.state = State::Due(now + BACKOFF.pause(0));
        }
    }

    /// Rests for as long as this link, or this handshake, lasts.
    pub(super) fn rely_on(&mut self, link: LinkId, now: Instant) {
        self.addresses.clear();
        self.state = State::Linked(link, now);
    }

    /// Acts on the end of a link, or of a handshake, that it may rely on.
    pub(super) fn link_ended(&mut self, link: LinkId, pause: Option<Duration>, now: Instant) {
        let State::Linked(relied_on, since) = self.state else { return };
        if relied_on == link {
            if now - since >= STEADY_AFTER {
                (self.failures, self.failing_since, self.last_error) = (0, None, None);
            }
            self.back_off(now);
            if let Some(pause) = pause {
                self.state = State::Due(now + pause);
            }
        }
    }

    pub(super) fn fail(&mut self, cause: String, is_tls_fault: bool, now: Instant) {
        if !self.addresses.is_empty() {
            self.state = State::Due(now);
            return;
        }
        // Once for each round of addresses at first, and then only when the cause changes.
        let is_first_round = self.failures as usize <= self.alternatives.len();
        let is_new_cause = self.alternatives.is_empty() && self.last_error.as_ref() != Some(&cause);
        if is_first_round || is_new_cause {
            let (kind, url) = (self.port.dialled_kind().name(), self.target());
            tracing::warn!(kind, %url, "cannot link, and will try again: {cause}");
        }
        self.last_error = Some(cause);
        self.prefers_name ^= is_tls_fault;
        self.back_off(now);
    }

    pub(super) fn is_named(&self) -> bool {
        name_of(self.target()).is_some()
    }

    /// Ends a round that found nobody else to link to.
    pub(super) fn idle(&mut self, now: Instant) {
        self.state = State::Idle(now + NAME_RECHECK_INTERVAL);
    }

    /// `None` while it has a link, or needs none.
    pub(super) fn describe(&self) -> Option<Dialling> {
        matches!(self.state, State::Due(_) | State::Busy).then(|| Dialling {
            kind: self.port.dialled_kind().name(),
            url: self.endpoint.to_string(),
            configured: self.is_configured,
            failures: self.failures,
            error: self.last_error.clone(),
        })
    }

    fn back_off(&mut self, now: Instant) {
        let choices = self.alternatives.len() + 1;
        let rounds = self.failures / choices as u32;
        self.failures = self.failures.saturating_add(1);
        self.turn = (self.turn + 1) % choices;
        let has_waited_out = now - *self.failing_since.get_or_insert(now) > FORGET_LEARNT_AFTER;
        self.state = match has_waited_out && !self.is_configured {
            true => State::Retired,
            false => State::Due(now + BACKOFF.pause(rounds)),
        };
    }
}

fn name_of(endpoint: &Endpoint) -> Option<String> {
    endpoint.address().is_none().then(|| endpoint.host.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(dialler: &Dialler, now: Instant) -> Duration {
        let State::Due(due) = dialler.state else { panic!("{:?}", dialler.state) };
        due - now
    }

    #[test]
    fn the_pause_grows_to_a_ceiling_and_a_steady_link_resets_it() {
        let (mut dialler, now) =
            (Dialler::configured(Port::Leaf, parse_host_port("a:1").unwrap()), Instant::now());
        (0..40).for_each(|_| dialler.fail(String::new(), false, now));
        assert!((PAUSE_MAX / 4..=PAUSE_MAX).contains(&wait(&dialler, now)));
        dialler.rely_on(7, now);
        dialler.link_ended(7, None, now);
        assert!(wait(&dialler, now) >= PAUSE_MAX / 4);
        dialler.rely_on(8, now);
        dialler.link_ended(7, None, now);
        dialler.link_ended(8, None, now + STEADY_AFTER);
        assert!(wait(&dialler, now + STEADY_AFTER) <= PAUSE_MIN);
    }

    #[test]
    fn alternatives_take_turns_under_the_configured_name() {
        let mut dialler = Dialler::configured(Port::Leaf, parse_host_port("hub:1").unwrap());
        dialler.set_alternatives(&["hub:1".into(), "127.0.0.2:1".into(), "u:p@b:1".into()]);
        let mut next = |is_tls_fault| {
            dialler.fail(String::new(), is_tls_fault, Instant::now());
            format!("{} as {}", dialler.target().host, dialler.certified_host())
        };
        let turns = [false, true, false].map(&mut next);
        assert_eq!(turns, ["127.0.0.2 as hub", "hub as hub", "127.0.0.2 as 127.0.0.2"]);
    }

    #[test]
    fn only_a_learnt_member_is_given_up() {
        let (address, now) = (parse_host_port("a:1").unwrap(), Instant::now());
        let pair =
            [Dialler::learnt(address.clone(), &[]), Dialler::configured(Port::Cluster, address)];
        let retired = pair.map(|mut dialler| {
            dialler.fail(String::new(), false, now);
            dialler.fail(String::new(), false, now + 2 * FORGET_LEARNT_AFTER);
            dialler.state == State::Retired
        });
        assert_eq!(retired, [true, false]);
    }
}
