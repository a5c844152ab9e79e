//! Limits how fast a peer may guess passwords, in a fixed amount of memory.
//!
//! Only a wrong secret that is new costs anything, so neither a crowd of honest clients nor a
//! client that keeps offering an outdated password uses up its neighbours' allowance.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hashlink::LruCache;

use super::{Listener, Login};

/// A token bucket's rate: `burst` at once, and then one in each `interval`.
struct Rate {
    burst: u32,
    interval: Duration,
}

/// For one user at one peer, for one peer, and for one IPv6 site.
const RATES: [Rate; 3] = [
    Rate { burst: 5, interval: Duration::from_secs(1) },
    Rate { burst: 30, interval: Duration::from_millis(250) },
    Rate { burst: 120, interval: Duration::from_millis(50) },
];
const USER: usize = 0;
const PEER: usize = 1;
/// Keys are hashed to buckets. A collision makes a limit stricter, and no flood can evict a debt.
const BUCKETS: usize = 1 << 15;
const GUESSES_REMEMBERED: usize = 1 << 14;
/// How often one wrong secret is refused at once. A client that goes on is paced.
const PROMPT_REFUSALS: u32 = 5;
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// One secret, offered for one user by one peer, under one generation of the settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Guess {
    fingerprint: u64,
    /// Of the user and the peer together.
    user_hash: u64,
    buckets: [usize; RATES.len()],
}

impl Guess {
    pub(super) fn peer(&self) -> usize {
        self.buckets[PEER]
    }
}

/// A guess that its user's bucket has been charged for.
#[derive(Default)]
struct Charged {
    /// The other buckets have been charged too.
    is_wrong: bool,
    refusals: u32,
}

pub(super) struct Throttle {
    hasher: RandomState,
    started: Instant,
    now_ms: u64,
    /// When each bucket will be free of debt.
    clear_at_ms: [Vec<u64>; RATES.len()],
    charged: LruCache<u64, Charged>,
    /// For each user's bucket, the hash of who last logged in there.
    last_admitted: Vec<u64>,
}

impl Throttle {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            hasher: RandomState::new(),
            started: now,
            now_ms: 0,
            clear_at_ms: std::array::from_fn(|_| vec![0; BUCKETS]),
            charged: LruCache::new(GUESSES_REMEMBERED),
            last_admitted: vec![0; BUCKETS],
        }
    }

    pub(super) fn set_time(&mut self, now: Instant) {
        self.now_ms = (now - self.started).as_millis() as u64;
    }

    pub(super) fn guess(
        &self,
        address: IpAddr,
        listener: Listener,
        login: &Login,
        generation: u64,
    ) -> Guess {
        // One IPv6 host has a whole /64 to choose from, and one site a /48.
        let (peer, site) = match address.to_canonical() {
            IpAddr::V4(ip) => ((4, ip.to_bits().into()), (4, ip.to_bits().into())),
            IpAddr::V6(ip) => ((6, ip.to_bits() >> 64), (6, ip.to_bits() >> 80)),
        };
        let (hasher, user) = (&self.hasher, (peer, listener, login.user()));
        let hashes = [hasher.hash_one(user), hasher.hash_one(peer), hasher.hash_one(site)];
        Guess {
            fingerprint: hasher.hash_one((user, login.secret(), generation)),
            user_hash: hashes[USER],
            buckets: hashes.map(|hash| hash as usize % BUCKETS),
        }
    }

    /// Whether it may be checked now. A right guess must wait as a wrong one does, or the delay
    /// alone would show that a guess is wrong.
    pub(super) fn allows(&self, guess: &Guess) -> bool {
        // A user that comes back is not held up by guesses at its neighbours' passwords.
        let is_returning = self.last_admitted[guess.buckets[USER]] == guess.user_hash;
        let rates = if is_returning { &RATES[..=USER] } else { &RATES[..] };
        rates.iter().enumerate().all(|(level, Rate { burst, interval })| {
            let debt_max_ms = (*interval * (burst - 1)).as_millis() as u64;
            self.clear_at_ms[level][guess.buckets[level]] <= self.now_ms + debt_max_ms
        })
    }

    /// If the peer has been refused this very secret, how long it is to wait for the next refusal.
    pub(super) fn repeat_delay(&mut self, guess: &Guess) -> Option<Duration> {
        match self.charged.get(&guess.fingerprint)?.refusals {
            0 => None,
            1..PROMPT_REFUSALS => Some(Duration::ZERO),
            _ => Some(REPEAT_DELAY),
        }
    }

    /// For a check that takes time, so that parallel guesses cannot all get ahead of the first
    /// result. The peer is not charged yet: after a restart, all its honest users need a check.
    pub(super) fn begin_check(&mut self, guess: &Guess) {
        if !self.charged.contains_key(&guess.fingerprint) {
            self.charged.insert(guess.fingerprint, Charged::default());
            self.charge(guess, USER);
        }
    }

    pub(super) fn note_right(&mut self, guess: &Guess) {
        if self.charged.remove(&guess.fingerprint).is_some() {
            let clear_at_ms = &mut self.clear_at_ms[USER][guess.buckets[USER]];
            *clear_at_ms = clear_at_ms.saturating_sub(RATES[USER].interval.as_millis() as u64);
        }
    }

    pub(super) fn note_admitted(&mut self, guess: &Guess) {
        self.last_admitted[guess.buckets[USER]] = guess.user_hash;
    }

    pub(super) fn note_wrong(&mut self, guess: &Guess) {
        self.begin_check(guess);
        if let Some(charged) = self.charged.get_mut(&guess.fingerprint)
            && !std::mem::replace(&mut charged.is_wrong, true)
        {
            (PEER..RATES.len()).for_each(|level| self.charge(guess, level));
        }
    }

    pub(super) fn note_refused(&mut self, guess: &Guess) {
        self.note_wrong(guess);
        if let Some(charged) = self.charged.get_mut(&guess.fingerprint) {
            charged.refusals = charged.refusals.saturating_add(1);
        }
    }

    fn charge(&mut self, guess: &Guess, level: usize) {
        let clear_at_ms = &mut self.clear_at_ms[level][guess.buckets[level]];
        *clear_at_ms = self.now_ms.max(*clear_at_ms) + RATES[level].interval.as_millis() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(throttle: &Throttle, address: &str, user: &str, password: &str) -> Guess {
        let login = Login::new(Some(user), Some(password), None);
        throttle.guess(address.parse().unwrap(), Listener::Client, &login, 0)
    }

    /// How many of 1,000 wrong guesses a second are checked in a minute.
    fn checked(source: impl Fn(u64) -> (String, String)) -> usize {
        let start = Instant::now();
        let mut throttle = Throttle::new(start);
        let is_checked = |&n: &u64| {
            throttle.set_time(start + Duration::from_millis(n));
            let (address, user) = source(n);
            let guess = guess(&throttle, &address, &user, &n.to_string());
            throttle.allows(&guess).then(|| throttle.note_refused(&guess)).is_some()
        };
        (0..60_000).filter(is_checked).count()
    }

    #[test]
    fn changing_the_user_or_the_address_gains_a_bounded_amount() {
        let ann = || "ann".to_owned();
        assert_eq!(checked(|_| ("127.0.0.1".into(), ann())), 5 + 59);
        let spellings = ["127.0.0.1", "::ffff:127.0.0.1"];
        assert_eq!(checked(|n| (spellings[n as usize % 2].into(), ann())), 5 + 59);
        assert_eq!(checked(|n| (format!("2001:db8::{n:x}"), ann())), 5 + 59);
        assert_eq!(checked(|n| ("127.0.0.1".into(), n.to_string())), 30 + 239);
        assert_eq!(checked(|n| (format!("2001:db8:0:{n:x}::1"), ann())), 120 + 1199);
    }

    #[test]
    fn a_user_that_returns_answers_only_for_guesses_at_its_own_password() {
        let mut throttle = Throttle::new(Instant::now());
        let [ann, bob] = ["ann", "bob"].map(|user| guess(&throttle, "::1", user, "right"));
        throttle.note_admitted(&ann);
        (0..30).for_each(|n| throttle.note_refused(&guess(&throttle, "::1", &n.to_string(), "x")));
        assert_eq!([throttle.allows(&ann), throttle.allows(&bob)], [true, false]);
        (0..5).for_each(|n| throttle.note_refused(&guess(&throttle, "::1", "ann", &n.to_string())));
        assert!(!throttle.allows(&ann));
    }

    #[test]
    fn a_repeated_secret_is_charged_once_and_then_paced() {
        let mut throttle = Throttle::new(Instant::now());
        let [old, new] = ["old", "new"].map(|it| guess(&throttle, "127.0.0.1", "ann", it));
        assert_eq!(throttle.repeat_delay(&old), None);
        throttle.note_refused(&old);
        assert_eq!(throttle.repeat_delay(&old), Some(Duration::ZERO));
        (0..1000).for_each(|_| throttle.note_refused(&old));
        assert_eq!(throttle.repeat_delay(&old), Some(REPEAT_DELAY));
        assert!(throttle.allows(&new));
    }

    #[test]
    fn checks_under_way_count_and_a_right_one_forgives_only_itself() {
        let mut throttle = Throttle::new(Instant::now());
        let guesses = [0, 1, 2, 3, 4, 5].map(|n| guess(&throttle, "::1", "ann", &n.to_string()));
        guesses[..5].iter().for_each(|guess| throttle.begin_check(guess));
        assert!(!throttle.allows(&guesses[5]));
        (0..10).for_each(|_| throttle.note_right(&guesses[0]));
        assert!(throttle.allows(&guesses[5]));
        throttle.note_refused(&guesses[5]);
        assert!(!throttle.allows(&guesses[0]));
    }

    #[test]
    fn a_flood_of_other_guesses_takes_bounded_memory_and_clears_no_debt() {
        let mut throttle = Throttle::new(Instant::now());
        let guesses = [0, 1, 2, 3, 4, 5].map(|n| guess(&throttle, "::1", "ann", &n.to_string()));
        guesses[..5].iter().for_each(|guess| throttle.note_refused(guess));
        for n in 0..40_000 {
            throttle.note_refused(&guess(&throttle, &format!("2001:{n:x}::1"), "ann", "x"));
        }
        assert_eq!(throttle.charged.len(), GUESSES_REMEMBERED);
        assert!(!throttle.allows(&guesses[5]));
    }
}
