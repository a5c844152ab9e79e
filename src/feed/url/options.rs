//! Reads a feed's URL, and says which options each scheme takes.

use std::time::Duration;

use super::values::*;
use super::{Feed, MAX_SILENCE_DEFAULT, REORDER_BUFFER_BYTES_DEFAULT};
use crate::feed::FeedError;
use crate::feed::format::{Framing, Udp};
use crate::feed::label::{ByType, Labels, Selector, Template, TypeKey, Value};
use crate::sys::udp::Endpoint;

macro_rules! options {
    ($($own:literal),*) => {
        &[
            "name", "iface", "source", "buffer", "label", $($own,)* "label.TYPE", "max_silence",
            "b", "b_iface", "b_source", "gap_wait", "reorder_buffer", "io",
        ]
    };
}

/// The options of some schemes, and which schemes those are.
const OWNERS: [(&[&str], &str); 7] = [
    (&["skip", "seq", "seq_counts", "channel", "unsequenced"], "udp:// feeds"),
    (&["split"], "udp:// and rtp:// feeds"),
    (&["payload_type"], "rtp:// feeds"),
    (&["rerequest"], "mold:// and itch:// feeds"),
    (&["type"], "udp://, mold:// and iextp:// feeds, since other formats know their types"),
    (&["symbols"], "feeds whose format finds instruments, such as itch:// and cme://"),
    (&["directory"], "feeds that learn symbols, such as cme:// and pillar://"),
];

fn options_of(framing: &Framing) -> &'static [&'static str] {
    match framing {
        Framing::Udp(_) => {
            options!["skip", "split", "seq", "seq_counts", "channel", "unsequenced", "type"]
        }
        Framing::Mold => options!["rerequest", "type"],
        Framing::IexTp => options!["type"],
        Framing::Itch => options!["rerequest", "symbols", "directory"],
        Framing::Rtp(_) => options!["split", "payload_type", "symbols"],
        Framing::Nmea => options!["symbols"],
        _ => options!["symbols", "directory"],
    }
}

/// A feed whose options are being read.
struct Draft {
    feed: Feed,
    selector: Option<Selector>,
    template: Option<Template>,
    typed: Vec<(TypeKey, Template)>,
}

/// `own` is a program's format, which goes by whatever scheme the URL has.
pub(super) fn parse(url: &str, own: Option<Framing>) -> Result<Feed, FeedError> {
    let (scheme, rest) = url.split_once("://").ok_or_else(|| FeedError::NotUrl(url.into()))?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let framing = own
        .or_else(|| Framing::of(scheme))
        .ok_or_else(|| FeedError::UnknownScheme(scheme.into()))?;
    let address = parse_address(address).ok_or_else(|| FeedError::BadAddress(address.into()))?;
    let feed = Feed {
        url: url.into(),
        name: address.to_string(),
        endpoint: Endpoint::new(address),
        b_endpoint: None,
        directory: None,
        rerequest: None,
        gap_wait: None,
        reorder_buffer_bytes: REORDER_BUFFER_BYTES_DEFAULT,
        max_silence: MAX_SILENCE_DEFAULT,
        framing,
        labels: Labels::Carried,
        symbols: None,
        listing: None,
    };
    let mut draft = Draft { feed, selector: None, template: None, typed: Vec::new() };

    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let mut pairs: Vec<_> = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    // Some options say what others mean, and the other lines start as copies of the A line.
    pairs.sort_by_key(|&(option, _)| match option {
        "seq" | "type" => 0,
        "b" | "directory" => 2,
        "b_iface" | "b_source" => 3,
        _ => 1,
    });
    for (index, &(option, value)) in pairs.iter().enumerate() {
        if pairs[..index].iter().any(|&(earlier, _)| earlier == option) {
            return Err(FeedError::RepeatedOption(option.into()));
        }
        draft.check_place(option)?;
        draft.set(option, value)?;
    }
    draft.finish(scheme)
}

fn misplaced(option: &str, only_for: &'static str) -> FeedError {
    FeedError::MisplacedOption { option: option.into(), only_for }
}

fn bad_value(option: &str, value: impl ToString, cure: impl ToString) -> FeedError {
    FeedError::BadValue { option: option.into(), value: value.to_string(), cure: cure.to_string() }
}

impl Draft {
    fn check_place(&self, option: &str) -> Result<(), FeedError> {
        let (valid, framing) = (options_of(&self.feed.framing), &self.feed.framing);
        let needs_numbers = [
            "b",
            "b_iface",
            "b_source",
            "gap_wait",
            "reorder_buffer",
            "seq_counts",
            "channel",
            "unsequenced",
        ];
        if option.starts_with("label.") {
            let has_types = framing.describes_messages() || self.selector.is_some();
            has_types
                .then_some(())
                .ok_or_else(|| misplaced(option, "feeds that have type=TYPE:OFFSET"))
        } else if !valid.contains(&option) {
            let owner = OWNERS.iter().find(|(options, _)| options.contains(&option));
            Err(owner.map_or(FeedError::UnknownOption { option: option.into(), valid }, |it| {
                misplaced(option, it.1)
            }))
        } else if matches!(framing, Framing::Udp(Udp { number: None, .. }))
            && needs_numbers.contains(&option)
        {
            Err(misplaced(option, "feeds that have numbers, as udp:// has with seq=TYPE:OFFSET"))
        } else {
            Ok(())
        }
    }

    fn set(&mut self, option: &str, value: &str) -> Result<(), FeedError> {
        let bad = |cure: String| bad_value(option, value, cure);
        let feed = &mut self.feed;
        let like_a = |a: &Endpoint| {
            let address = parse_address(value).ok_or_else(|| bad(ADDRESS_CURE.into()))?;
            Ok(Some(Endpoint { address, source: None, ..a.clone() }))
        };
        match (option, &mut feed.framing) {
            ("name", _) => feed.name = parse_text(value).map_err(bad)?,
            ("iface" | "source", _) => set_line(&mut feed.endpoint, option, value)?,
            ("buffer", _) => feed.endpoint.buffer_bytes = Some(parse_buffer(value).map_err(bad)?),
            ("io", _) => feed.endpoint.is_xdp = parse_is_xdp(value).map_err(bad)?,
            ("max_silence", _) => feed.max_silence = parse_max_silence(value).map_err(bad)?,
            ("b", _) => feed.b_endpoint = like_a(&feed.endpoint)?,
            ("b_iface" | "b_source", _) => {
                let b = feed
                    .b_endpoint
                    .as_mut()
                    .ok_or_else(|| misplaced(option, "feeds with a b line"))?;
                set_line(b, option, value)?;
            }
            ("gap_wait", _) => feed.gap_wait = Some(parse_gap_wait(value).map_err(bad)?),
            ("reorder_buffer", _) => {
                feed.reorder_buffer_bytes = parse_reorder_buffer(value).map_err(bad)?
            }
            ("rerequest", _) => feed.rerequest = Some(parse_host(value).map_err(bad)?),
            ("directory", _) => feed.directory = like_a(&feed.endpoint)?,
            ("symbols", _) => feed.symbols = Some(parse_text(value).map_err(bad)?.into()),
            ("split", Framing::Rtp(rtp)) => rtp.split = Some(value.parse()?),
            ("payload_type", Framing::Rtp(rtp)) => {
                rtp.payload_type = Some(parse_payload_type(value).map_err(bad)?)
            }
            ("skip", Framing::Udp(udp)) => udp.skip_bytes = parse_skip(value).map_err(bad)?,
            ("split", Framing::Udp(udp)) => udp.split = value.parse()?,
            ("seq", Framing::Udp(udp)) => udp.number = Some(parse_seq(value).map_err(bad)?),
            ("seq_counts", Framing::Udp(udp)) => {
                udp.counts_messages = parse_seq_counts(value).map_err(bad)?
            }
            ("channel", Framing::Udp(udp)) => {
                udp.channel = Some(parse_channel(value).map_err(bad)?)
            }
            ("unsequenced", Framing::Udp(udp)) => {
                udp.unsequenced = Some(parse_unsequenced(value).map_err(bad)?)
            }
            ("type", _) => self.selector = Some(parse_selector(value).map_err(bad)?),
            ("label", _) => self.template = Some(self.parse_template(value).map_err(bad)?),
            _ => self.add_typed(option, self.parse_template(value).map_err(bad)?, value)?,
        }
        Ok(())
    }

    fn parse_template(&self, text: &str) -> Result<Template, String> {
        let template = Template::parse(text).map_err(|why| why.to_string())?;
        let framing = &self.feed.framing;
        let cure = template.described_fields().find_map(|field| match field {
            "talker" if *framing != Framing::Nmea => Some("{talker} is only for nmea:// feeds"),
            _ if framing.describes_messages() => None,
            "type" => self
                .selector
                .is_none()
                .then_some("for {type}, say where it is with type=TYPE:OFFSET"),
            _ => Some(
                "this scheme knows no {id} or {symbol}; read them with a field such as {u32le:8}",
            ),
        });
        cure.map_or(Ok(template), |cure| Err(cure.into()))
    }

    fn add_typed(
        &mut self,
        option: &str,
        template: Template,
        value: &str,
    ) -> Result<(), FeedError> {
        let example =
            self.selector.map_or_else(|| self.feed.framing.example_type(), Selector::example);
        let key = TypeKey::parse(&option["label.".len()..], example).ok_or_else(|| {
            let written = match example {
                Value::Number(_) => "a number, as in label.46",
                Value::Hex(_) => "two hex digits, as in label.2F",
                _ => "its text, as in label.A",
            };
            bad_value(option, value, format_args!("after `label.`, write the type as {written}"))
        })?;
        if self.selector.is_some_and(|selector| !selector.can_read(&key)) {
            let cure = "the field in `type` cannot hold this type; correct the one or the other";
            return Err(bad_value(option, value, cure));
        }
        if self.typed.iter().any(|(earlier, _)| *earlier == key) {
            return Err(FeedError::RepeatedOption(option.into()));
        }
        self.typed.push((key, template));
        Ok(())
    }

    fn finish(self, scheme: &str) -> Result<Feed, FeedError> {
        let Self { mut feed, selector, template, typed } = self;
        let default = feed.framing.default_fields().filter(|_| template.is_none()).map(|fields| {
            let text = format!("{scheme}.{fields}");
            Template::parse(&text).map_err(|why| bad_value("label", text, why))
        });
        feed.labels =
            match (template.or(default.transpose()?), selector.is_some() || !typed.is_empty()) {
                (None, false) => Labels::Carried,
                (Some(template), false) => Labels::Template(template),
                (Some(rest), true) => Labels::ByType(ByType { selector, typed, rest }),
                (None, true) => {
                    return Err(bad_value(
                        "label",
                        "",
                        "give a template for every other type, as in label=feed.{type}",
                    ));
                }
            };
        if feed.b_endpoint.as_ref() == Some(&feed.endpoint) {
            let cure = "that is the first line; give another address, b_iface or b_source";
            return Err(bad_value("b", feed.address(), cure));
        }
        if let Some(address) = feed
            .directory_address()
            .filter(|&it| it == feed.address() || Some(it) == feed.b_address())
        {
            return Err(bad_value(
                "directory",
                address,
                "a feed learns from its own lines anyway; remove it",
            ));
        }
        if feed.is_xdp() && feed.endpoint.interface.is_none() {
            return Err(bad_value("io", "xdp", "it needs an interface; add iface"));
        }
        if feed.is_xdp() && feed.lines().any(|(_, line)| line.address.ip().is_unspecified()) {
            let cure = "it cannot tell what is for this host; give the interface's own address";
            return Err(bad_value("io", "xdp", cure));
        }
        if feed.rerequest.is_some() && feed.gap_wait() == Duration::ZERO {
            return Err(bad_value(
                "gap_wait",
                0,
                "no reply could come in time; raise it, or remove rerequest",
            ));
        }
        Ok(feed)
    }
}

/// Takes a line's `iface` or `source`.
fn set_line(line: &mut Endpoint, option: &str, value: &str) -> Result<(), FeedError> {
    let (bad, group) = (|cure: String| bad_value(option, value, cure), line.address.ip());
    if option.ends_with("iface") {
        line.interface = Some(parse_text(value).map_err(bad)?);
    } else if group.is_multicast() {
        line.source = Some(parse_source(value, group).map_err(bad)?);
    } else {
        return Err(misplaced(option, "multicast groups"));
    }
    Ok(())
}
