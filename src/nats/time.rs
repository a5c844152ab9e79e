//! Times as the JetStream API writes them, held as nanoseconds since 1970.

use std::time::{SystemTime, UNIX_EPOCH};

/// Zero is no time, which Go writes as the year 1.
#[cfg(any(test, feature = "streams"))]
pub(crate) fn timestamp(nanos: u64) -> String {
    let time = UNIX_EPOCH + std::time::Duration::from_nanos(nanos);
    match nanos {
        0 => "0001-01-01T00:00:00Z".to_owned(),
        _ => humantime::format_rfc3339_nanos(time).to_string(),
    }
}

/// Reads RFC 3339, in any zone. Times before 1970 give zero.
pub(crate) fn parse_timestamp(text: &str) -> Option<u64> {
    let (local, ahead_minutes) = match text.strip_suffix(['Z', 'z']) {
        Some(local) => (local, 0),
        None => {
            let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
            let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_once(':')?;
            let [hours, minutes] = [hours, minutes].map(|part| part.parse::<u8>().ok());
            let minutes = i64::from(hours?) * 60 + i64::from(minutes?);
            (local, if zone.starts_with('+') { minutes } else { -minutes })
        }
    };
    if local.get(..4)?.parse::<u16>().ok()? < 1970 {
        return Some(0);
    }
    let as_utc = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    Some(nanos(as_utc).saturating_add_signed(-ahead_minutes * 60_000_000_000))
}

pub(crate) fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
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
}
