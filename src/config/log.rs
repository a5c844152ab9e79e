//! The values of `log_level` and `log_format`. The log itself is the program's.

/// How much `labelcast serve` logs. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    /// Nothing.
    Off,
    /// Failures.
    Error,
    /// Loss, refusals and outages.
    Warn,
    /// Starts, stops and reloads.
    #[default]
    Info,
    /// Details for finding a fault.
    Debug,
    /// Everything.
    Trace,
}

/// How `labelcast serve` writes its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// The time, the level, the message, and then `key=value` pairs.
    #[default]
    Text,
    /// A JSON object a line.
    Json,
}
