//! `labelcast stream`: manages the streams of any server with the JetStream API.

mod show;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use labelcast::remote::{Keep, Storage, StreamConfig, Streams};
use labelcast::tooling::escape;
use serde::Serialize;
use serde_json::json;

use crate::client::{self, DEFAULT_URL, SecurityFlags};
use crate::exit::OutputFailed;

/// The API's numbers are signed.
const NUMBER_MAX: u64 = i64::MAX as u64;

/// Manage recorded streams, on labelcast or any JetStream server
///
/// To read one, use `labelcast sub --stream NAME --durable NAME SUBJECT`.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The server
    #[arg(long, global = true, value_name = "URL", default_value = DEFAULT_URL)]
    server: String,
    /// Print JSON, with the keys of the JetStream API
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    security: SecurityFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start recording some subjects
    Add(Add),
    /// List the streams
    #[command(alias = "list")]
    Ls,
    /// Show a stream's settings, contents and consumers
    Info {
        /// The stream
        name: String,
    },
    /// List a stream's subjects, each with its count of messages
    Subjects {
        /// The stream
        name: String,
        /// Only those that match this NATS subject
        #[arg(default_value = ">")]
        filter: String,
    },
    /// Remove a stream's messages, or some of them
    Purge(Purge),
    /// Delete a stream with all that it holds, or one of its consumers
    Rm {
        /// The stream
        name: String,
        /// Delete only this consumer
        #[arg(long, value_name = "NAME")]
        durable: Option<String>,
        /// Do not ask first; only a terminal is ever asked
        #[arg(long, short)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Add {
    /// The new stream
    name: String,
    /// What to record: NATS subjects, such as 'px.>' or 'px.*.trade'
    #[arg(value_name = "SUBJECT", required = true)]
    subjects: Vec<String>,
    /// Keep it in memory, so that it ends with the server
    #[arg(long)]
    memory: bool,
    /// Keep only this many messages, the newest
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=NUMBER_MAX))]
    max_messages: Option<u64>,
    /// Keep only this many of each subject; 1 keeps each label's last value
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=NUMBER_MAX))]
    max_per_subject: Option<u64>,
    /// Keep only this much, such as 10GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_bytes: Option<u64>,
    /// Keep a message only this long, such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    max_age: Option<Duration>,
    /// Answer no publish, so that requests are left to their services; '>' needs this
    #[arg(long)]
    no_ack: bool,
    /// Store each feed message's position and time of receipt in its headers
    #[arg(long)]
    positions: bool,
}

#[derive(clap::Args)]
struct Purge {
    /// The stream
    name: String,
    /// Only messages that match this NATS subject
    #[arg(default_value = ">")]
    filter: String,
    /// Leave this many of the newest
    #[arg(long, value_name = "N", conflicts_with = "before")]
    keep: Option<u64>,
    /// Leave those from this sequence number on
    #[arg(long, value_name = "SEQUENCE")]
    before: Option<u64>,
    /// Do not ask first; only a terminal is ever asked
    #[arg(long, short)]
    force: bool,
}

pub fn run(args: &Args) -> Result<()> {
    act(args).map_err(client::blame_usage)
}

fn act(args: &Args) -> Result<()> {
    let server = args.security.endpoint(&args.server)?;
    let connect = || client::connect_to_streams(&server, "labelcast stream");
    match &args.action {
        Action::Add(add) => {
            add.subjects.iter().try_for_each(|subject| client::check_plain(subject))?;
            let info = connect()?.create(&add.config())?;
            args.print(&info, |out| show::info(out, &info, &[]))
        }
        Action::Ls => {
            let streams = connect()?.list()?;
            args.print(&streams, |out| show::streams(out, &streams))
        }
        Action::Info { name } => print_info(args, &mut connect()?, name),
        Action::Subjects { name, filter } => {
            client::check_plain(filter)?;
            let info = connect()?.subjects(name, filter)?;
            args.print(&info, |out| show::subjects(out, &info))
        }
        Action::Purge(Purge { name, filter, keep, before, force }) => {
            client::check_plain(filter)?;
            confirm(*force, &format!("Remove messages on {filter:?} from stream {name:?}?"))?;
            let keep = keep.map(Keep::Newest).or(before.map(Keep::From)).unwrap_or_default();
            let purged = connect()?.purge(name, filter, keep)?;
            let noun = if purged == 1 { "message" } else { "messages" };
            let answer = json!({ "success": true, "purged": purged });
            args.print(&answer, |out| writeln!(out, "purged {purged} {noun}"))
        }
        Action::Rm { name, durable, force } => {
            let doomed = match durable {
                Some(durable) => format!("consumer {durable:?} of stream {name:?}"),
                None => format!("stream {name:?}"),
            };
            confirm(*force, &format!("Delete {doomed}?"))?;
            match durable {
                Some(durable) => connect()?.delete_consumer(name, durable)?,
                None => connect()?.delete(name)?,
            }
            args.print(&json!({ "success": true }), |out| writeln!(out, "deleted {doomed}"))
        }
    }
}

fn print_info(args: &Args, streams: &mut Streams, name: &str) -> Result<()> {
    let info = streams.info(name)?;
    let consumers = match info.state.consumer_count {
        0 => Vec::new(),
        _ => streams.consumers(name)?,
    };
    let mut both = json!(info);
    both["consumers"] = json!(consumers);
    args.print(&both, |out| show::info(out, &info, &consumers))
}

impl Args {
    fn print(
        &self,
        value: &impl Serialize,
        for_eyes: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let outcome = match self.json {
            true => writeln!(out, "{}", escape::printable_json(&serde_json::to_string(value)?)),
            false => for_eyes(&mut out),
        };
        Ok(outcome.and_then(|()| out.flush()).map_err(OutputFailed)?)
    }
}

impl Add {
    fn config(&self) -> StreamConfig {
        let mut config = StreamConfig::new(&self.name, &self.subjects);
        config.storage = if self.memory { Storage::Memory } else { Storage::File };
        config.max_messages = self.max_messages;
        config.max_messages_per_subject = self.max_per_subject;
        config.max_bytes = self.max_bytes;
        config.max_age = self.max_age;
        config.no_ack = self.no_ack;
        config.set_keeps_positions(self.positions);
        config
    }
}

fn confirm(is_forced: bool, question: &str) -> Result<()> {
    if is_forced || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes);
    bytes.filter(|bytes| (1..=NUMBER_MAX).contains(bytes)).ok_or("expected a size, such as 10GiB")
}

fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let age = humantime::parse_duration(text).ok();
    age.filter(|age| (1..=NUMBER_MAX.into()).contains(&age.as_nanos()))
        .ok_or("expected a time with its unit, such as 90s, 12h or 7d")
}
