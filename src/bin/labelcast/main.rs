//! The `labelcast` command.

mod check;
mod client;
mod environment;
mod exit;
mod harness;
mod inspect;
mod log;
mod manuals;
mod monitor;
mod password;
mod publish;
mod replay;
mod serve;
mod signals;
mod stream;
mod subscribe;
mod table;
mod top;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::harness::{bench, demo, soak};

/// Joins UDP multicast feeds and sends each NATS client only the labels it asked for.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 done, 1 failed, 2 bad usage.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Check(Box<check::Args>),
    Demo(demo::Args),
    Sub(subscribe::Args),
    Pub(publish::Args),
    Stream(Box<stream::Args>),
    Inspect(inspect::Args),
    Replay(replay::Args),
    Top(top::Args),
    Why(why::Args),
    Bench(bench::Args),
    Soak(soak::Args),
    HashPassword(password::Args),
    Completions(manuals::CompletionsArgs),
    Man(manuals::ManArgs),
}

fn main() -> ExitCode {
    exit::conclude(match Cli::parse().command {
        Command::Serve(args) => serve::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Sub(args) => subscribe::run(&args),
        Command::Pub(args) => publish::run(&args),
        Command::Stream(args) => stream::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Top(args) => top::run(args),
        Command::Why(args) => why::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Soak(args) => soak::run(&args),
        Command::HashPassword(args) => password::run(&args),
        Command::Completions(args) => manuals::completions(&args, Cli::command()),
        Command::Man(args) => manuals::man(&args, Cli::command()),
    })
}
