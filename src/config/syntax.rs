//! How the values of settings are written, in a flag or in the file.

use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::Idle;
use super::log::{LogFormat, LogLevel};
use super::setting::Resolve;
use crate::auth::Secret;
use crate::error::Error;

/// An error says what to write instead. It never repeats the text, which may be a misplaced secret.
pub(super) type Parsed<T> = Result<T, String>;

/// What TOML and the command line must know of a value, short of its meaning.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A number, or text in quotes.
    Scalar,
    Text,
    /// Text that may begin with a hyphen.
    Secret,
    Path,
    Switch,
    Choice(&'static [&'static str]),
    /// A scalar, or an array of them.
    Cores,
    List {
        singular: Option<&'static str>,
    },
}

pub(super) struct Syntax<T> {
    pub(super) kind: Kind,
    /// What the help calls the value.
    pub(super) value_name: &'static str,
    parse: fn(&str) -> Parsed<T>,
    resolve: fn(T, Resolve<'_>) -> T,
}

pub(super) const COUNT: Syntax<usize> = Syntax::new(Kind::Scalar, "N", count);
pub(super) const SIZE: Syntax<usize> = Syntax::new(Kind::Scalar, "SIZE", size);
pub(super) const TIME: Syntax<Duration> = Syntax::new(Kind::Scalar, "TIME", time);
pub(super) const ADDRESS: Syntax<SocketAddr> = Syntax::new(Kind::Scalar, "ADDR", address);
pub(super) const CORES: Syntax<Vec<usize>> = Syntax::new(Kind::Cores, "LIST", cores);
pub(super) const SWITCH: Syntax<bool> = Syntax::new(Kind::Switch, "BOOL", switch);
pub(super) const NAME: Syntax<String> = Syntax::new(Kind::Text, "NAME", text);
/// An address for others to dial, which need not resolve here.
pub(super) const HOST_PORT: Syntax<String> = Syntax::new(Kind::Text, "HOST:PORT", text);
pub(super) const PASSWORD: Syntax<Secret> =
    Syntax::new(Kind::Secret, "PASSWORD", |secret| text(secret).map(Secret));
pub(super) const TOKEN: Syntax<Secret> = Syntax { value_name: "TOKEN", ..PASSWORD };
pub(super) const FILE: Syntax<PathBuf> = Syntax {
    kind: Kind::Path,
    value_name: "FILE",
    parse: |path| text(path).map(PathBuf::from),
    resolve: |path, resolve| resolve(&path),
};
pub(super) const DIRECTORY: Syntax<PathBuf> = Syntax { value_name: "DIR", ..FILE };
pub(super) const SOCKET: Syntax<PathBuf> = Syntax { value_name: "PATH", ..FILE };

macro_rules! choice {
    ($value_name:literal, $($word:literal => $value:expr),+) => {
        Syntax::new(Kind::Choice(&[$($word),+]), $value_name, |text| {
            match text.trim().to_ascii_lowercase().as_str() {
                $($word => Ok($value),)+
                _ => Err(format!("give one of {}", [$($word),+].join(", "))),
            }
        })
    };
}

pub(super) const IDLE: Syntax<Idle> = choice!("IDLE", "park" => Idle::Park, "spin" => Idle::Spin);
pub(super) const LOG_FORMAT: Syntax<LogFormat> =
    choice!("FORMAT", "text" => LogFormat::Text, "json" => LogFormat::Json);
pub(super) const LOG_LEVEL: Syntax<LogLevel> = choice!("LEVEL",
    "off" => LogLevel::Off, "error" => LogLevel::Error, "warn" => LogLevel::Warn,
    "info" => LogLevel::Info, "debug" => LogLevel::Debug, "trace" => LogLevel::Trace
);

impl<T> Syntax<T> {
    const fn new(kind: Kind, value_name: &'static str, parse: fn(&str) -> Parsed<T>) -> Self {
        Self { kind, value_name, parse, resolve: |value, _| value }
    }

    pub(super) fn parse(&self, text: &str) -> Parsed<T> {
        (self.parse)(text)
    }

    pub(super) fn read(&self, text: &str, resolve: Resolve<'_>) -> Parsed<T> {
        Ok((self.resolve)(self.parse(text)?, resolve))
    }

    /// Names the type between a builder's `impl Into<T>` and a field's `Option<T>`.
    pub(super) fn convert(&self, argument: impl Into<T>) -> T {
        argument.into()
    }
}

impl<T: PartialOrd + Debug> Syntax<T> {
    pub(super) fn check(
        &self,
        key: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Error> {
        let Some(value) = value.into().filter(|value| !range.contains(value)) else {
            return Ok(());
        };
        let (least, most) = range.into_inner();
        Err(Error::Config(format!("{key} is {value:?}; give a value from {least:?} to {most:?}")))
    }
}

fn text(text: &str) -> Parsed<String> {
    if text.is_empty() {
        return Err("it is empty; give a value, or leave it out".into());
    }
    Ok(text.into())
}

fn switch(text: &str) -> Parsed<bool> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "give true or false".into())
}

fn address(text: &str) -> Parsed<SocketAddr> {
    let cure = "give HOST:PORT with a host that resolves, such as 127.0.0.1:4222 or [::]:4222";
    let found = text.trim().to_socket_addrs().into_iter().flatten();
    Ok(found.min_by_key(SocketAddr::is_ipv6).ok_or(cure)?)
}

fn count(text: &str) -> Parsed<usize> {
    text.trim().parse().map_err(|_| "give a whole number that is not negative, such as 1000".into())
}

fn size(text: &str) -> Parsed<usize> {
    let size = text.trim().parse::<ByteSize>();
    Ok(size.map_err(|_| "give a size, such as 4096, 64KiB or 2MiB")?.as_u64() as usize)
}

fn time(text: &str) -> Parsed<Duration> {
    // Otherwise 2M would be two months.
    let time = humantime::parse_duration(&text.trim().to_lowercase());
    time.map_err(|_| "give a time with its unit, such as 500ms, 2s or 1m".into())
}

pub(super) fn cores(text: &str) -> Parsed<Vec<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let [first, last] = [first, last].map(|number| number.trim().parse::<u16>().ok());
        Some(usize::from(first?)..=usize::from(last?)).filter(|range| !range.is_empty())
    };
    if text == "none" {
        return Ok(Vec::new());
    }
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let ranges = ranges.ok_or("give core numbers and rising ranges, such as 2,4-7, or none")?;
    Ok(ranges.into_iter().flatten().collect())
}
