//! A report, as tables for people.

use labelcast::tooling::escape::printable;
use labelcast::tooling::units::{format_bytes, format_count, format_nanoseconds, format_rate};

use super::analysis::{FeedReport, Notice};
use super::report::{RatedGroup, Report, format_time};
use crate::table::Column::{self, Number, Text};
use crate::table::render;

/// `top` is the most rows that a table may have.
pub fn draw(report: &Report<'_>, top: usize) -> String {
    let mut sections = vec![heading(report), groups(report, top)];
    match &report.feed {
        Some(feed) if feed.datagrams > 0 => {
            sections.extend([totals(feed), notices(feed, top), labels(feed)]);
        }
        Some(_) => {}
        None => sections.extend([proposals(report, top), samples(report, top)]),
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn heading(report: &Report<'_>) -> String {
    let summary = report.summary;
    let mut text = summary.format.to_owned();
    for (holds, words) in [
        (summary.gzipped, ", gzipped"),
        (summary.cut_short, ", cut short"),
        (summary.damage.is_some(), ", damaged"),
    ] {
        text += if holds { words } else { "" };
    }
    text += &format!(
        ": {}, {}",
        count(summary.frames, "frame"),
        count(summary.datagrams, "UDP datagram")
    );
    if summary.fragments > 0 {
        text += &format!(", {}", count(summary.fragments, "fragment"));
    }
    if let Some(start) = &report.start {
        text += &format!(", over {} from {start}", format_nanoseconds(report.seconds * 1e9));
    }
    text + "\n"
}

fn groups(report: &Report<'_>, top: usize) -> String {
    let columns = [
        Text("GROUP"),
        Number("DATAGRAMS"),
        Number("RATE"),
        Number("PEAK/MS"),
        Number("BYTES/S"),
        Number("LARGEST"),
        Text("VLAN"),
        Text("SOURCES"),
    ];
    let rows = report.groups.iter().take(top).map(|rated @ RatedGroup { group, .. }| {
        [
            group.address.to_string(),
            format_count(group.datagrams),
            rated.datagrams_per_second.map_or("-".into(), format_rate),
            format_count(group.peak_datagrams_per_millisecond),
            rated.bytes_per_second.map_or("-".into(), format_bytes),
            format_count(group.largest_bytes as u64),
            listed(&group.vlans),
            listed(&group.sources),
        ]
    });
    let mut text = table(columns, rows.collect(), report.groups.len() as u64);
    if report.unlisted_datagrams > 0 {
        let datagrams = count(report.unlisted_datagrams, "datagram");
        text += &format!("and {datagrams} to groups that came after the table was full\n");
    }
    text
}

fn proposals(report: &Report<'_>, top: usize) -> String {
    let row = |rated: &RatedGroup<'_>| {
        Some([
            rated.group.address.to_string(),
            rated.format?.into(),
            format!("--feed '{}'", rated.suggested_url.as_ref()?),
        ])
    };
    let rows = report.groups.iter().take(top).filter_map(row);
    table([Text("GROUP"), Text("CARRIES"), Text("FOR GAPS AND LABELS, ADD")], rows.collect(), 0)
}

fn samples(report: &Report<'_>, top: usize) -> String {
    const ROW_BYTES: usize = 16;
    let mut text = String::new();
    let mut unknown =
        report.groups.iter().take(top).filter(|it| it.suggested_url.is_none()).peekable();
    let example = unknown.peek().map(|it| it.group.address);
    for RatedGroup { group, .. } in unknown {
        text += &format!("{} is not recognised. Its first datagram begins:\n", group.address);
        for (row, bytes) in group.sample.chunks(ROW_BYTES).enumerate() {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
            let shown = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '.' };
            let ascii: String = bytes.iter().map(shown).collect();
            text +=
                &format!("{:4}  {hex:width$} {ascii}\n", row * ROW_BYTES, width = 3 * ROW_BYTES);
        }
    }
    let advice = |address| {
        format!(
            "For gaps and labels, add --feed 'udp://{address}?seq=TYPE:OFFSET&label=TEMPLATE'.\n"
        )
    };
    text + &example.map(advice).unwrap_or_default()
}

fn totals(feed: &FeedReport) -> String {
    let labels = feed
        .distinct_labels
        .map_or("too many labels to count".into(), |labels| count(labels as u64, "label"));
    let mut text = format!(
        "{}: {}, {labels}, {}, {}\n{}, {} missing, {}\n",
        count(feed.datagrams, "datagram"),
        count(feed.messages, "message"),
        count(feed.heartbeats, "heartbeat"),
        count(feed.repeats, "repeat"),
        count(feed.gaps, "gap"),
        count(feed.gap_messages, if feed.counts_packets() { "packet" } else { "message" }),
        count(feed.resets, "reset"),
    );
    if let Some(datagrams) = feed.unverified {
        text += &format!("unverified: {} with old numbers\n", count(datagrams.get(), "datagram"));
    }
    if let Some(messages) = feed.unlabelled {
        let messages = count(messages.get(), "message");
        text += &format!(
            "unlabelled: {messages} about an unknown order or symbol; symbols= and directory= supply symbols\n"
        );
    }
    if let Some(datagrams) = feed.ignored {
        text += &format!("ignored: {} of other types\n", count(datagrams.get(), "datagram"));
    }
    for (reason, &times) in &feed.malformed {
        text += &format!("malformed, {reason}: {}\n", format_count(times));
    }
    if feed.malformed.values().sum::<u64>() > feed.messages {
        text += "Most of it is malformed. Check the scheme, and whether the feed needs label=.\n";
    }
    text
}

fn notices(feed: &FeedReport, top: usize) -> String {
    let columns =
        [Text("NOTICE"), Text("TIME"), Text("SESSION"), Number("FIRST"), Number("MISSING")];
    let rows = feed.notices.iter().take(top).map(|Notice { cause, time, session, missing }| {
        [
            (*cause).into(),
            format_time(*time),
            session.clone(),
            missing.map_or("-".into(), |missing| missing.first.to_string()),
            missing.map_or("-".into(), |missing| format_count(missing.messages)),
        ]
    });
    table(columns, rows.collect(), feed.gaps + feed.resets)
}

fn labels(feed: &FeedReport) -> String {
    let rows = feed.labels.iter().map(|entry| {
        let share = 100.0 * entry.messages as f64 / feed.messages as f64;
        [format_count(entry.messages), format!("{share:.1}%"), printable(&entry.label)]
    });
    let columns = [Number("MESSAGES"), Number("SHARE"), Text("LABEL")];
    let mut text = table(columns, rows.collect(), feed.distinct_labels.unwrap_or(0) as u64);
    if feed.undercount_max > 0 {
        let error = format_count(feed.undercount_max);
        text += &format!("Rare labels were forgotten, so a count may be up to {error} too low.\n");
    }
    text
}

/// Nothing if there are no rows. `total` is how many there would be without a limit.
fn table<const N: usize>(columns: [Column; N], rows: Vec<[String; N]>, total: u64) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let more = total.saturating_sub(rows.len() as u64);
    let mut text = render(columns, rows);
    if more > 0 {
        text += &format!("and {} more\n", format_count(more));
    }
    text
}

fn listed(items: &[impl ToString]) -> String {
    let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
    if texts.is_empty() { "-".into() } else { texts.join(",") }
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" })
}
