//! Asks a server for some patterns, in the best way that it understands and permits.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use labelcast::{Matcher, Pattern, SubscribeOptions};

use super::remark;
use crate::client::{self, Client, LOSS_LABEL, Message};

const CONFLATE: &str = "$LC.loss.conflate";
/// The response queue's, or else that of the notices. Those of patterns follow.
const FIRST_SID: u64 = 0;
/// That of the subscription that asks for conflation, when its notices are the only ones.
const NOTICE_SID: u64 = u64::MAX;
/// The same, when its notices repeat another subscription's.
const REPEAT_SID: u64 = u64::MAX - 1;
const OPTION_FLAGS: &str = "--positions, --last and --every";
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The patterns, as they were put to the server.
pub enum Selection {
    /// A tagged subscription. The server sends each message once, and notices in line.
    Tagged,
    /// A SUB for each pattern, whose sid is its value here. The server sends a copy for each.
    Plain(Box<Matcher<u64>>),
}

/// What a message from the server turns out to be.
pub enum Delivery {
    Wanted,
    Notice,
    /// A second copy.
    Ignored,
}

impl Selection {
    /// Queues the request. It is in force once a later PING is answered.
    pub fn request(
        client: &mut Client,
        patterns: &[Pattern],
        conflates: bool,
        options: &SubscribeOptions,
    ) -> Result<Self> {
        let has_options = *options != SubscribeOptions::new();
        if !client.is_labelcast() {
            ensure!(!has_options, "the server is not labelcast; drop {OPTION_FLAGS}");
            ensure!(
                !conflates,
                "the server is not labelcast, and cannot conflate; drop --conflate"
            );
            return Self::plain(client, patterns);
        }
        // These probes match no message, so none can come while it is unclear how to read it.
        client.set_patterns(FIRST_SID, "", [""; 0], &SubscribeOptions::new())?;
        let may_tag = is_permitted(client)?;
        if may_tag {
            client.set_patterns(FIRST_SID, "", [LOSS_LABEL], &SubscribeOptions::new())?;
        } else {
            let why = "this user may not both publish to $LC.set and subscribe to _INBOX.*";
            ensure!(!has_options, "{why}; have that allowed, or drop {OPTION_FLAGS}");
            remark(format_args!("{why}, so each pattern gets a SUB of its own, and cannot resume"));
            client.unsubscribe(FIRST_SID);
            client.subscribe(LOSS_LABEL.as_bytes(), FIRST_SID)?;
        }
        let has_notices = is_permitted(client)?;
        if conflates {
            client.subscribe(
                CONFLATE.as_bytes(),
                if has_notices { REPEAT_SID } else { NOTICE_SID },
            )?;
            let may_conflate = is_permitted(client)?;
            ensure!(may_conflate, "this user may not subscribe to {CONFLATE}; drop --conflate");
        } else if !has_notices {
            remark(format_args!(
                "this user may not subscribe to {LOSS_LABEL}, so loss will not be reported"
            ));
        }
        if may_tag {
            Self::tagged(client, patterns, options, has_notices)
        } else {
            Self::plain(client, patterns)
        }
    }

    fn tagged(
        client: &mut Client,
        patterns: &[Pattern],
        options: &SubscribeOptions,
        has_notices: bool,
    ) -> Result<Self> {
        let lines = patterns.iter().map(Pattern::as_str).chain(has_notices.then_some(LOSS_LABEL));
        client
            .set_patterns(FIRST_SID, "", lines, options)
            .context("the patterns do not fit in one request; give fewer")?;
        Ok(Self::Tagged)
    }

    fn plain(client: &mut Client, patterns: &[Pattern]) -> Result<Self> {
        let mut sids = Matcher::new();
        for (sid, pattern) in (FIRST_SID + 1..).zip(patterns) {
            let subject = match plain_subject(pattern.as_str()) {
                Ok(subject) => subject,
                Err(_) if client.is_labelcast() => match_subject(pattern.as_str()),
                Err(feature) => bail!(
                    "the server is not labelcast, and plain NATS has no {feature}, as in \
                     {pattern}; use only literal segments, * and a final >"
                ),
            };
            client.subscribe(subject.as_bytes(), sid)?;
            sids.insert(pattern.clone(), sid)?;
        }
        Ok(Self::Plain(Box::new(sids)))
    }

    pub fn classify(&self, message: &Message<'_>) -> Delivery {
        let is_notice = message.label == LOSS_LABEL.as_bytes();
        match self {
            _ if message.sid == NOTICE_SID => Delivery::Notice,
            _ if message.sid == REPEAT_SID => Delivery::Ignored,
            Self::Tagged if is_notice => Delivery::Notice,
            Self::Tagged => Delivery::Wanted,
            // After a reconnect, each pattern is told of the outage.
            Self::Plain(_) if is_notice && message.sid <= FIRST_SID + 1 => Delivery::Notice,
            Self::Plain(_) if is_notice => Delivery::Ignored,
            Self::Plain(sids) => {
                // Of a message's copies, the one for the earliest pattern is printed.
                let mut is_copy = false;
                sids.for_each_match(&[message.label], |_, &sid| is_copy |= sid < message.sid);
                if is_copy { Delivery::Ignored } else { Delivery::Wanted }
            }
        }
    }
}

/// Sends what is queued, and says whether the user's permissions let all of it through.
fn is_permitted(client: &mut Client) -> Result<bool, client::Error> {
    let mut is_refused = false;
    loop {
        match client.flush(PROBE_TIMEOUT, |_| {}) {
            Err(client::Error::NotPermitted(_) | client::Error::Rejected { code: 403, .. }) => {
                is_refused = true
            }
            outcome => return outcome.map(|()| !is_refused),
        }
    }
}

/// The subject that gives a SUB the full language. It can hold no space, as a signal filter may.
fn match_subject(pattern: &str) -> String {
    match pattern.parse::<serde_json::Value>() {
        Ok(filter) if filter.is_object() => format!("$LC.match.{filter}").replace(' ', r"\u0020"),
        _ => format!("$LC.match.{pattern}"),
    }
}

/// The NATS subject that means the same as a valid pattern, or else the feature that NATS lacks.
fn plain_subject(pattern: &str) -> Result<String, &'static str> {
    if pattern.starts_with('{') {
        return Err("signal filters");
    }
    let mut segments: Vec<_> = pattern.split('.').collect();
    if let Some(last @ &mut "**") = segments.last_mut() {
        *last = ">";
    }
    for &segment in &segments {
        match segment {
            "*" => {}
            "**" => return Err("** before the last segment"),
            _ if segment.contains(['*', '?', '[', '\\']) => return Err("globs within a segment"),
            _ => {}
        }
    }
    Ok(segments.join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_nats_can_express_becomes_a_subject() {
        for (pattern, subject) in [("a.*.c", "a.*.c"), ("a.>", "a.>"), ("a.**", "a.>"), ("**", ">")]
        {
            assert_eq!(plain_subject(pattern).as_deref(), Ok(subject));
        }
        for pattern in ["**.a", "a.b*", "a.?", "a.[bc]", r"a.\*", "{}"] {
            assert!(plain_subject(pattern).is_err(), "{pattern}");
        }
    }
}
