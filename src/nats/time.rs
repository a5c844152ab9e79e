//! Times and durations as nats-server writes them. A stored time is nanoseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Timestamp, civil};

/// For the JetStream API. Zero is no time, which Go writes as the year 1.
#[cfg(any(test, feature = "streams"))]
pub(crate) fn timestamp(nanos: u64) -> String {
    let time = Timestamp::UNIX_EPOCH + Duration::from_nanos(nanos);
    if nanos == 0 { "0001-01-01T00:00:00Z".to_owned() } else { format!("{time:.9}") }
}

/// For the monitor's pages.
pub(crate) fn timestamp_micros(time: SystemTime) -> String {
    format!("{:.6}", Timestamp::UNIX_EPOCH + Duration::from_nanos(nanos(time)))
}

/// Reads RFC 3339, in any zone. Times before 1970 give zero, and those after 2554 the most.
pub(crate) fn parse_timestamp(text: &str) -> Option<u64> {
    // jiff takes more of ISO 8601. A consumer's start time is shown to clients that would not.
    let punctuation = text.replace(|it: char| it.is_ascii_digit() || it == '.', "");
    matches!(&*punctuation, "--T::Z" | "--T::z" | "--T::+:" | "--T::-:").then_some(())?;
    // A `Timestamp` would refuse the last day of 9999, which clients use for never.
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let ahead = pieces.to_numeric_offset()?.duration_since(Offset::UTC);
    let since_1970 = local.duration_since(civil::date(1970, 1, 1).into()) - ahead;
    Some(since_1970.as_nanos().clamp(0, u64::MAX.into()) as u64)
}

pub(crate) fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Zero if the clock has been set back past `start`.
pub(crate) fn age(start: SystemTime) -> Duration {
    start.elapsed().unwrap_or_default()
}

/// Such as `2d0h4m9s`.
pub(crate) fn uptime(age: Duration) -> String {
    let seconds = age.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm')];
    let parts = parts.into_iter().skip_while(|&(count, _)| count == 0).chain([(seconds % 60, 's')]);
    parts.map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_same_in_every_zone() {
        for text in
            ["1970-01-02T00:00:00.5Z", "1970-01-02T05:30:00.5+05:30", "1970-01-01T16:00:00.5-08:00"]
        {
            assert_eq!(parse_timestamp(text), Some(86_400_500_000_000), "{text}");
        }
        assert_eq!(parse_timestamp(&timestamp(0)), Some(0));
        assert_eq!(parse_timestamp(&timestamp(1 << 60)), Some(1 << 60));
        for text in ["", "Z", "noon", "2024-01-01T00:00:00", "2024-13-01T00:00:00Z", "ééééééé"]
        {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }

    #[test]
    fn all_of_rfc_3339_is_read_and_no_more() {
        assert_eq!(parse_timestamp("9999-12-31T23:59:59Z"), Some(u64::MAX));
        for text in ["2024-01-01 00:00:00Z", "2024-01-01T00:00Z", "2024-01-01T00:00:00+01"] {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }

    #[test]
    fn every_digit_is_written() {
        assert_eq!(timestamp(1_500_000_000), "1970-01-01T00:00:01.500000000Z");
        let time = UNIX_EPOCH + Duration::from_nanos(1_500_000_999);
        assert_eq!(timestamp_micros(time), "1970-01-01T00:00:01.500000Z");
    }

    #[test]
    fn an_uptime_starts_at_its_largest_unit() {
        let shown = [0, 61, 3600, 173_049].map(|seconds| uptime(Duration::from_secs(seconds)));
        assert_eq!(shown, ["0s", "1m1s", "1h0m0s", "2d0h4m9s"]);
    }
}
