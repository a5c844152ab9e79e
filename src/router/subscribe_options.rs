//! The `LC-` headers of a tagged `add` or `set`.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::message::{header_fields, header_values};
use super::reserved_headers::is_reserved;
use crate::position::Position;

const POSITIONS: &str = "LC-Positions";
const AFTER: &str = "LC-After";
const LAST: &str = "LC-Last";
const EVERY: &str = "LC-Every";

const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(86_400);
/// Each is looked for in the history.
const POSITIONS_MAX: usize = 4096;

/// What a request asks for besides its patterns.
///
/// ```
/// use std::time::Duration;
///
/// let screen = labelcast::SubscribeOptions::new().last().every(Duration::from_millis(250));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SubscribeOptions {
    /// `None` leaves the queue as it was.
    pub(crate) positions: Option<bool>,
    pub(crate) after: Vec<Position>,
    pub(crate) last: bool,
    /// `None` leaves the queue as it was, and zero ends its interval.
    pub(crate) every: Option<Duration>,
}

impl SubscribeOptions {
    /// Asks for nothing more.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has each message from a feed carry its position and its time of receipt.
    #[must_use]
    pub fn positions(self) -> Self {
        Self { positions: Some(true), ..self }
    }

    /// Begins with what matches after these positions, one for each feed. It turns positions on.
    #[must_use]
    pub fn after(self, positions: impl IntoIterator<Item = Position>) -> Self {
        Self { after: positions.into_iter().collect(), ..self.positions() }
    }

    /// Begins with the last value of each label that the new patterns match. A pattern is new
    /// unless its tag has it already.
    #[must_use]
    pub fn last(self) -> Self {
        Self { last: true, ..self }
    }

    /// Gives the queue at most one message for each label in each interval: the first at once, and
    /// then the newest. Zero gives it every message again.
    #[must_use]
    pub fn every(self, interval: Duration) -> Self {
        Self { every: Some(interval), ..self }
    }

    /// The options as a request's header fields, each with its CR LF.
    fn headers(&self) -> String {
        let after: Vec<_> = self.after.iter().map(Position::to_string).collect();
        let every = self.every.map(|interval| match interval.is_zero() {
            true => "off".to_owned(),
            false => humantime::format_duration(interval).to_string(),
        });
        let fields = [
            (POSITIONS, self.positions.map(|is_on| if is_on { "on" } else { "off" }.to_owned())),
            (AFTER, (!after.is_empty()).then(|| after.join(","))),
            (LAST, self.last.then(|| "on".to_owned())),
            (EVERY, every),
        ];
        let mut text = String::new();
        for (name, value) in fields {
            value.into_iter().for_each(|value| _ = write!(text, "{name}: {value}\r\n"));
        }
        text
    }

    /// The same as a whole block, or nothing if there are none.
    pub(crate) fn header_block(&self) -> String {
        let fields = self.headers();
        if fields.is_empty() { fields } else { format!("NATS/1.0\r\n{fields}\r\n") }
    }

    /// Reads a request's header block. An error is one line of printable ASCII.
    pub(crate) fn parse(block: &[u8]) -> Result<Self, String> {
        let (mut options, mut seen) = (Self::new(), HashSet::new());
        for (name, value) in header_fields(block).filter(|(name, _)| is_reserved(name)) {
            let is = |known: &&str| name.eq_ignore_ascii_case(known.as_bytes());
            let name = [POSITIONS, AFTER, LAST, EVERY].into_iter().find(is).ok_or_else(|| {
                format!(
                    "unknown header {}; use {POSITIONS}, {AFTER}, {LAST} or {EVERY}",
                    quoted(name)
                )
            })?;
            if !seen.insert(name) && name != AFTER {
                return Err(format!("{name} is given twice; give it once"));
            }
            options.set(name, value).map_err(|cause| format!("{name}: {cause}"))?;
        }
        if !options.after.is_empty() && options.positions.replace(true) == Some(false) {
            return Err(format!("{AFTER} turns positions on; leave {POSITIONS} out"));
        }
        options.check().map(|()| options)
    }

    /// Whether a request's header block has `LC-Last` or `LC-Every`, of any value.
    pub(crate) fn may_ask_for_screen(block: &[u8]) -> bool {
        [LAST, EVERY].into_iter().any(|name| header_values(block, name).next().is_some())
    }

    /// Whether they can be carried out.
    pub(crate) fn check(&self) -> Result<(), String> {
        let mut feeds = HashSet::new();
        if let Some(again) = self.after.iter().find(|it| !feeds.insert(it.origin().feed())) {
            let feed = quoted(again.origin().feed());
            return Err(format!(
                "{AFTER}: the feed {feed} has two positions; give only its latest"
            ));
        }
        if self.last && !self.after.is_empty() {
            return Err(format!(
                "{AFTER} and {LAST} say different places to begin; give one of them"
            ));
        }
        match self.every {
            Some(interval) if !interval.is_zero() && !INTERVALS.contains(&interval) => {
                Err(format!("{EVERY}: give an interval from 1ms to 24h"))
            }
            _ => Ok(()),
        }
    }

    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), String> {
        let is = |word: &str| value.eq_ignore_ascii_case(word.as_bytes());
        let switch = || {
            (is("on") || is("off"))
                .then(|| is("on"))
                .ok_or_else(|| format!("{} is not a choice; give on or off", quoted(value)))
        };
        match name {
            POSITIONS => self.positions = Some(switch()?),
            LAST => self.last = switch()?,
            EVERY if is("off") => self.every = Some(Duration::ZERO),
            EVERY => self.every = Some(parse_interval(value)?),
            _ => {
                for text in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    if self.after.len() == POSITIONS_MAX {
                        return Err(format!(
                            "there are over {POSITIONS_MAX} positions; give one for each feed"
                        ));
                    }
                    let position = String::from_utf8_lossy(text).parse();
                    self.after
                        .push(position.map_err(|cause| format!("{}: {cause}", quoted(text)))?);
                }
            }
        }
        Ok(())
    }
}

pub(super) fn parse_interval(text: &[u8]) -> Result<Duration, String> {
    let interval = humantime::parse_duration(&String::from_utf8_lossy(text)).ok();
    interval.filter(|interval| INTERVALS.contains(interval)).ok_or_else(|| {
        format!("{} is not an interval from 1ms to 24h; give one such as 250ms", quoted(text))
    })
}

/// The start of a client's text, fit for a header.
pub(crate) fn quoted(text: &[u8]) -> String {
    let (shown, rest) = text.split_at(text.len().min(80));
    format!("\"{}\"{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(fields: &str) -> Result<SubscribeOptions, String> {
        SubscribeOptions::parse(format!("NATS/1.0\r\nResponse-Queue: q\r\n{fields}\r\n").as_bytes())
    }

    #[test]
    fn options_read_back_from_their_headers() {
        let (none, after) =
            (SubscribeOptions::new(), ["a S 1", "b - 2 0000000f"].map(|it| it.parse().unwrap()));
        for options in [
            none.clone(),
            none.clone().positions().last().every(Duration::from_millis(1500)),
            none.clone().after(after.clone()).every(Duration::ZERO),
        ] {
            assert_eq!(parse(&options.headers()), Ok(options));
        }
        assert_eq!(
            parse("lc-after: a S 1\r\nLC-After:  b - 2 0000000f \r\n"),
            Ok(none.after(after))
        );
    }

    #[test]
    fn a_bad_header_is_named_with_its_cure() {
        for (fields, cure) in [
            ("LC-Position: on", "use LC-Positions"),
            ("LC-Positions: yes", "give on or off"),
            ("LC-Last: on\r\nLC-Last: off", "give it once"),
            ("LC-Every: 250", "such as 250ms"),
            ("LC-Every: 0s", "from 1ms"),
            ("LC-After: ", "FEED SESSION SEQUENCE"),
            ("LC-After: a S 1,,b S 1", "FEED SESSION SEQUENCE"),
            ("LC-After: a S \u{e9}", "FEED SESSION SEQUENCE"),
            ("LC-After: a S 1,a T 2", "only its latest"),
            ("LC-After: a S 1\r\nLC-Last: on", "give one of them"),
            ("LC-After: a S 1\r\nLC-Positions: off", "leave LC-Positions out"),
        ] {
            let error = parse(&format!("{fields}\r\n")).unwrap_err();
            assert!(error.contains(cure) && error.is_ascii(), "{fields}: {error}");
        }
    }
}
