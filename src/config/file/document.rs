//! Walks a TOML document, and applies its keys.

use toml::de::DeTable;

use super::entry::{Entry, canonical, entries};
use super::source::Source;
use super::{Settings, keys, parse_servers, streams, users};
use crate::config::check::duplicate_feed;
use crate::config::setting::Setting;
use crate::config::syntax::Kind;
use crate::remote::Endpoint;
use crate::{Error, Feed, Mount, Relay};

pub(super) fn apply(source: &Source, settings: &mut Settings) -> Result<(), Error> {
    let table = DeTable::parse(&source.text).map_err(|error| syntax_fault(source, &error))?;
    for entry in entries(source, table.get_ref())? {
        let Some(setting) = Setting::find(entry.spelling) else {
            if users::KEYS.contains(&entry.name().as_str()) {
                return Err(entry.fault("it belongs to a user; move it below that [[users]]"));
            }
            if streams::keys().contains(&entry.name().as_str()) {
                return Err(entry.fault("it belongs to a stream; move it below that [[streams]]"));
            }
            return Err(entry.unknown(keys()));
        };
        match setting.key {
            "feeds" => apply_feeds(entry, settings)?,
            "mounts" => apply_mounts(entry, settings)?,
            "relays" => apply_relays(entry, settings)?,
            "last_values" | "websocket_origins" => {
                let texts = entry.items().map(Entry::string).collect::<Result<Vec<_>, _>>()?;
                settings.set_list(setting.key, texts)?;
                settings.origins.push(entry.origin(setting.key, setting.key));
            }
            "streams" => streams::apply(entry, settings)?,
            "users" => users::apply(entry, settings)?,
            key => match settings.server_list(key) {
                Some((list, default_port)) => {
                    *list = servers(entry, default_port)?;
                    settings.origins.push(entry.origin(key, key));
                }
                None => apply_single(setting, entry, settings)?,
            },
        }
    }
    Ok(())
}

fn apply_single(setting: &Setting, entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    let text = match setting.kind {
        Kind::Text | Kind::Secret | Kind::Path => entry.string()?.to_owned(),
        Kind::Switch => match entry.value.as_str() {
            Some(text) => text.to_owned(),
            None => entry.switch()?.to_string(),
        },
        Kind::Cores => {
            let items = entry.items().map(Entry::scalar).collect::<Result<Vec<_>, _>>()?;
            if items.is_empty() { "none".to_owned() } else { items.join(",") }
        }
        _ => entry.scalar()?,
    };
    setting
        .set(&mut settings.config, &text, &|path| entry.source.resolve(path))
        .map_err(|cure| entry.fault(cure))?;

    settings.forget_origin(setting.key);
    settings.origins.push(entry.origin(setting.key, setting.key));
    if setting.kind == Kind::Path {
        // An error about a file mentions its path, and not the key.
        let mut origin = entry.origin(setting.key, entry.source.resolve(text.as_ref()).display());
        origin.place = format!("{}: {}", origin.place, entry.spelling);
        settings.origins.push(origin);
    }
    Ok(())
}

fn servers(entry: Entry<'_>, default_port: u16) -> Result<Vec<Endpoint>, Error> {
    let mut servers = Vec::new();
    for item in entry.items() {
        let parsed = parse_servers(item.string()?, default_port);
        servers.extend(parsed.map_err(|cure| item.fault(cure))?);
    }
    Ok(servers)
}

fn apply_feeds(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    settings.set_feeds([]);
    for item in entry.items() {
        if item.value.is_table() {
            return Err(item.fault("give URLs, as in feeds = [\"mold://239.1.1.1:5000\"]"));
        }
        let mut feed: Feed = item.string()?.trim().parse().map_err(|error| item.fault(error))?;
        feed.resolve_paths(|path| item.source.resolve(path));
        if settings.feeds().iter().any(|earlier| earlier.name() == feed.name()) {
            return Err(item.fault(duplicate_feed(feed.name())));
        }
        settings.origins.push(item.origin("feeds", format_args!("feed {:?}", feed.name())));
        settings.config.feeds.push(feed);
    }
    Ok(())
}

fn apply_mounts(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    settings.set_mounts([]);
    for item in entry.items() {
        if item.value.is_table() {
            return Err(item.fault("give text, as in mounts = [\"site.ny=nats://HOST:4222\"]"));
        }
        let mount = Mount::parse(item.string()?.trim(), &|path| entry.source.resolve(path));
        let mount = mount.map_err(|error| item.fault(error))?;
        settings.origins.push(item.origin("mounts", format_args!("mount {}:", mount.prefix())));
        settings.config.mounts.push(mount);
    }
    Ok(())
}

fn apply_relays(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    settings.set_relays([]);
    for item in entry.items() {
        if item.value.is_table() {
            return Err(item.fault("give text, as in relays = [\"px.*=mold://239.2.1.1:6000\"]"));
        }
        let relay: Relay = item.string()?.parse().map_err(|error| item.fault(error))?;
        settings.origins.push(item.origin("relays", format_args!("relay {:?}:", relay.name())));
        settings.config.relays.push(relay);
    }
    Ok(())
}

fn syntax_fault(source: &Source, error: &toml::de::Error) -> Error {
    let span = error.span().unwrap_or_default();
    let column = source.line_before(span.start).chars().count() + 1;
    // Only a word that is a valid key is safe to repeat.
    let word = source.line_at(span.start).split('=').next().unwrap_or_default().trim();
    let name = canonical(word);
    let is_key = keys()
        .chain(users::KEYS)
        .chain(users::RULE_KEYS)
        .chain(streams::keys())
        .any(|key| key == name);
    let key = if is_key { format!("{word}: ") } else { String::new() };
    let cause = error.message();
    // Text that was pasted from a page or a chat looks right, and is not.
    let has = |lookalikes: &[char]| source.line_at(span.start).contains(lookalikes);
    let cure = if has(&['\u{a0}', '\u{200b}']) {
        "replace the no-break or zero-width space with a plain one"
    } else if has(&['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else {
        "write each key once, as key = \"value\""
    };
    source.fault(span.start, format_args!("{key}not TOML at column {column}: {cause}; {cure}"))
}
